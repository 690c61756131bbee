// SPDX-License-Identifier: MIT
/* The handle of a child: the waits for its start and for its end, its status, and signals to it. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop/handle.h"
#include "process/spawn.h"
#include "util/options.h"

#define RETRY_NS       FIN_MS(20)
#define CLOSE_RETRY_NS FIN_MS(1)

/* The first version of struct pidfd_info in <linux/pidfd.h>, which older headers lack. */
struct exit_info {
	uint64_t mask;
	uint64_t cgroup;
	uint32_t ids[11];
	int32_t wait_status;
};

#define GET_EXIT_INFO _IOWR(0xff, 11, struct exit_info)
#define HAS_EXIT_INFO 0x8

/* In the first two, either the poll is in flight or the retry is set. */
enum process_state {
	PROCESS_STARTING, /* The loop goes on for this, even if the handle is unreferenced. */
	PROCESS_RUNNING,
	PROCESS_OVER, /* The child has ended, never started, or is left to its thread. */
};

/* Until its state is PROCESS_OVER, it holds its own handle and has a spawn. */
struct fin_process {
	struct handle handle;
	enum process_state state;
	struct spawn *spawn;
	uint8_t *early_signals; /* Those that it is to get once it has started, in order. */
	size_t nr_early_signals;
	struct io poll;
	struct alarm retry;
	fin_result_cb on_start;
	fin_process_cb cb;
	void *ctx;
};

static void polled(struct task *task);

static void poll_fd(struct fin_process *process, int fd)
{
	process->poll = (struct io){ .kind = IO_POLL, .fd = fd, .events = POLLIN };
	task_init(&process->poll.task, polled);
	io_submit(&process->handle.loop->io, &process->poll);
}

static void close_fd(struct fin_process *process, int *fd)
{
	if (*fd >= 0)
		loop_close_fd(process->handle.loop, *fd);
	*fd = -1;
}

static int send_signal(struct fin_process *process, int signo)
{
	int pidfd = process->spawn->child.pidfd;

	return io_result_of(syscall(SYS_pidfd_send_signal, pidfd, signo, NULL, 0));
}

static int add_early_signal(struct fin_process *process, int signo)
{
	uint8_t *signals = reallocarray(process->early_signals, process->nr_early_signals + 1, 1);

	if (!signals)
		return -ENOMEM;
	signals[process->nr_early_signals++] = signo;
	process->early_signals = signals;
	return 0;
}

static void set_state(struct fin_process *process, enum process_state state)
{
	if (process->state == PROCESS_STARTING) {
		for (size_t i = 0; i < process->nr_early_signals; i++)
			send_signal(process, process->early_signals[i]);
		free(process->early_signals);
		fin_loop_unref(process->handle.loop);
	}
	process->state = state;
}

static void release(struct fin_process *process)
{
	set_state(process, PROCESS_OVER);
	spawn_release(process->spawn);
	handle_set_active(&process->handle, false);
	handle_put(&process->handle);
}

static void report_end(struct fin_process *process, const struct fin_process_end *end)
{
	close_fd(process, &process->spawn->child.pidfd);
	release(process);
	if (!process->handle.closing && process->cb)
		process->cb(process->ctx, process, end);
}

static void report_start(struct fin_process *process)
{
	struct child *child = &process->spawn->child;

	close_fd(process, &child->event_fd);
	if (child->error) {
		report_end(process, &(struct fin_process_end){ .error = child->error,
							       .step = child->step,
							       .status = -1 });
		return;
	}
	if (process->handle.closing) {
		release(process);
		return;
	}
	set_state(process, PROCESS_RUNNING);
	poll_fd(process, child->pidfd);
	if (process->on_start)
		process->on_start(process->ctx, child->pid);
}

static bool stops_a_process(int signo)
{
	return signo == SIGSTOP || signo == SIGTSTP || signo == SIGTTIN || signo == SIGTTOU;
}

/*
 * A close need not wait for the exec. But the child must not keep the program's sockets open, nor
 * get a signal that would stop it while it is still in the program's memory.
 */
static bool can_leave_starting_child(const struct fin_process *process)
{
	bool stays_stopped = false;

	for (size_t i = 0; i < process->nr_early_signals; i++) {
		int signo = process->early_signals[i];

		if (stops_a_process(signo))
			stays_stopped = true;
		else if (signo == SIGCONT || signo == SIGKILL)
			stays_stopped = false;
	}
	return !stays_stopped &&
	       __atomic_load_n(&process->spawn->child.has_closed_fds, __ATOMIC_RELAXED);
}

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

/* Wait for the child without blocking. Returns false if there is nothing to report yet. */
static bool collect_status(int pidfd, struct fin_process_end *end)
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

/*
 * The poll has ended. Besides a close, there are three reasons to look again later: the poll failed,
 * a debugger has yet to let go of a child that has ended, or the kernel has yet to record its status.
 */
static void check(struct fin_process *process)
{
	bool is_starting = process->state == PROCESS_STARTING, is_closing = process->handle.closing;
	struct fin_process_end end;

	if (is_starting && spawn_is_over(process->spawn))
		report_start(process);
	else if (!is_starting && collect_status(process->spawn->child.pidfd, &end))
		report_end(process, &end);
	else if (is_closing && (!is_starting || can_leave_starting_child(process)))
		release(process);
	else
		alarm_start(process->handle.loop, &process->retry,
			    is_closing ? CLOSE_RETRY_NS : RETRY_NS);
}

static void polled(struct task *task)
{
	struct fin_process *process = container_of(task, struct fin_process, poll.task);

	io_take(&process->poll);
	check(process);
}

static void retry(struct alarm *alarm)
{
	check(container_of(alarm, struct fin_process, retry));
}

static void process_stop(struct handle *handle)
{
	io_cancel(&handle->loop->io, &container_of(handle, struct fin_process, handle)->poll);
}

static const struct handle_type process_type = { .name = "process", .stop = process_stop };

int fin_process_spawn(struct fin_loop *loop, struct fin_process **result,
		      const struct fin_process_opts *user_opts, fin_process_cb cb, void *ctx)
{
	struct fin_process_opts opts;
	struct fin_process *process;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	process = err ? NULL : handle_new(loop, &process_type, sizeof(*process), &err);
	if (!process)
		return err;
	err = spawn_start(loop, &process->spawn, &opts);
	if (err) {
		handle_abandon(&process->handle);
		return err;
	}
	alarm_init(&process->retry, retry);
	process->on_start = opts.on_start;
	process->cb = cb;
	process->ctx = ctx;
	handle_hold(&process->handle);
	handle_set_active(&process->handle, true);
	fin_loop_ref(loop);
	poll_fd(process, process->spawn->child.event_fd);
	*result = process;
	return 0;
}

int fin_process_kill(struct fin_process *process, int signo)
{
	if (loop_is_forked(process->handle.loop))
		return -FIN_EFORKED;
	if (process->handle.closing)
		return -FIN_ECLOSED;
	if (signo < 0 || signo >= NSIG)
		return -EINVAL;
	if (process->state == PROCESS_STARTING)
		return add_early_signal(process, signo);
	return process->state == PROCESS_RUNNING ? send_signal(process, signo) : -ESRCH;
}
