// SPDX-License-Identifier: GPL-2.0
/* Looking at the test's own process, and restricting it. */
#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

#define NOBODY 65534

int64_t must(int64_t result, const char *what, const char *file, int line)
{
	if (result >= 0)
		return result;
	fprintf(stderr, "# %s:%d: %s failed: %lld, errno %d\n", file, line, what, (long long)result,
		errno);
	abort();
}

/* A test may change settings of the whole machine only in the VM. */
bool in_test_vm(void)
{
	return !access("/finwatch.ko", F_OK) && getenv("FINLOOP_TEST_DIVISOR");
}

int count_entries(const char *path)
{
	DIR *dir = opendir(path);
	int count = -2;

	CHECK(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

int count_fds(void)
{
	return count_entries("/proc/self/fd");
}

uint64_t boot_time_ns(void)
{
	struct timespec now;

	MUST(clock_gettime(CLOCK_BOOTTIME, &now));
	return FIN_SEC(now.tv_sec) + now.tv_nsec;
}

/* The threads of children and of lookups can outlast a loop, and then close their own. */
bool await_fd_count(int count)
{
	for (uint64_t limit_ns = boot_time_ns() + WAIT_LIMIT_NS; count_fds() != count;
	     usleep(1000)) {
		if (boot_time_ns() >= limit_ns)
			return false;
	}
	return true;
}

int count_threads(const char *name_prefix)
{
	DIR *dir = opendir("/proc/self/task");
	char path[300], name[32];
	struct dirent *entry;
	int count = 0;

	CHECK(dir);
	while ((entry = readdir(dir))) {
		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", entry->d_name);
		if (entry->d_name[0] != '.' && file_read(path, name, sizeof(name)) > 0)
			count += !strncmp(name, name_prefix, strlen(name_prefix));
	}
	closedir(dir);
	return count;
}

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));
extern _Atomic ptrdiff_t bytes_in_blocks; /* from alloc.c */

size_t heap_in_use(void)
{
	struct mallinfo2 info = mallinfo2();

	if (__sanitizer_get_current_allocated_bytes)
		return __sanitizer_get_current_allocated_bytes();
	return info.uordblks + info.hblkhd + bytes_in_blocks;
}

/* Leave exactly @spare numbers free under the limit. */
void limit_fds(int spare)
{
	struct rlimit limit;
	int fd = 0;

	MUST(getrlimit(RLIMIT_NOFILE, &limit));
	for (int left = spare; left > 0; fd++)
		left -= fcntl(fd, F_GETFD) < 0;
	limit.rlim_cur = spare < 0 ? limit.rlim_max : (rlim_t)fd;
	MUST(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Does nothing unless we are root. */
void become_nobody(void)
{
	if (geteuid())
		return;
	MUST(setgid(NOBODY));
	MUST(setuid(NOBODY));
	/* The leak check traces its own process. */
	MUST(prctl(PR_SET_DUMPABLE, 1));
}

static void map_id(const char *path, unsigned int id)
{
	char line[32];

	file_write(path, line, snprintf(line, sizeof(line), "%u %u 1", id, id));
}

/* A mount or network namespace of the test's own. Call it before the loop has started a thread. */
bool enter_namespace(int kind)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(kind)) {
		if (unshare(CLONE_NEWUSER | kind))
			return false;
		file_write("/proc/self/setgroups", "deny", 4);
		map_id("/proc/self/uid_map", uid);
		map_id("/proc/self/gid_map", gid);
	}
	if (kind == CLONE_NEWNET) {
		struct ifreq lo = { .ifr_name = "lo", .ifr_flags = IFF_UP };
		int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));

		MUST(ioctl(fd, SIOCSIFFLAGS, &lo));
		close(fd);
	}
	return true;
}

void stay_on_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(MUST(sched_getcpu()), &cpus);
	MUST(sched_setaffinity(0, sizeof(cpus), &cpus));
}

void refuse_syscall_from(int number, uint32_t least_first_argument, int error)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, least_first_argument, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

void refuse_syscall(int number, int error)
{
	refuse_syscall_from(number, 0, error);
}

/* The harness does not see what fails in a child, so tests have to look. */
int exit_status(pid_t pid)
{
	int status;

	MUST(waitpid(pid, &status, 0));
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Whether net.ipv4.tcp_notsent_lowat is set. */
bool limits_unsent_bytes(void)
{
	FILE *file = fopen("/proc/sys/net/ipv4/tcp_notsent_lowat", "re");
	char text[16] = "";

	CHECK(file && fgets(text, sizeof(text), file));
	fclose(file);
	return strcmp(text, "4294967295\n") != 0;
}
