// SPDX-License-Identifier: MIT
#include <errno.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process/status.h"

/* The first version of struct pidfd_info in <linux/pidfd.h>, which older headers lack. */
struct exit_info {
	uint64_t mask;
	uint64_t cgroup;
	uint32_t ids[11];
	int32_t wait_status;
};

#define GET_EXIT_INFO _IOWR(0xff, 11, struct exit_info)
#define HAS_EXIT_INFO 0x8

static bool is_gone(int pidfd)
{
	struct pollfd process = { .fd = pidfd };

	return poll(&process, 1, 0) > 0;
}

/*
 * The child is not ours to wait for any more: the program ignores SIGCHLD, or has waited for it.
 * From Linux 6.15 the pidfd keeps the status, once the kernel has finished removing the process.
 * Returns 0, -EAGAIN until then, or -ECHILD.
 */
static int recover_status(int pidfd, struct fin_process_end *end)
{
	struct exit_info info = { .mask = HAS_EXIT_INFO };
	bool was_gone = is_gone(pidfd);

	if (ioctl(pidfd, GET_EXIT_INFO, &info))
		return errno == ESRCH && !was_gone ? -EAGAIN : -ECHILD;
	if (!(info.mask & HAS_EXIT_INFO))
		return was_gone ? -ECHILD : -EAGAIN;
	if (WIFEXITED(info.wait_status)) {
		end->status = WEXITSTATUS(info.wait_status);
	} else {
		end->signal = WTERMSIG(info.wait_status);
		end->dumped_core = WCOREDUMP(info.wait_status);
	}
	return 0;
}

bool status_collect(int pidfd, struct fin_process_end *end)
{
	siginfo_t info = { 0 };

	*end = (struct fin_process_end){ .status = -1 };
	/* Only the system call reports the use of resources. */
	if (syscall(SYS_waitid, P_PIDFD, pidfd, &info, WEXITED | WNOHANG, &end->usage)) {
		end->error = errno == ECHILD ? recover_status(pidfd, end) : -errno;
		end->step = end->error ? "wait" : NULL;
		return end->error != -EAGAIN;
	}
	if (info.si_code == CLD_EXITED) {
		end->status = info.si_status;
	} else {
		end->signal = info.si_status;
		end->dumped_core = info.si_code == CLD_DUMPED;
	}
	return info.si_pid;
}
