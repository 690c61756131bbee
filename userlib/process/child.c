// SPDX-License-Identifier: MIT
/*
 * This code runs in the child, but in the parent's memory and with the thread-local storage of the
 * thread that waits for it. So it calls nothing but syscall(): the C library's setuid() would
 * signal the parent's threads, and a sanitizer's wrappers would change the parent's records.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "process/child.h"

#define IN_CHILD __attribute__((no_sanitize("address", "thread", "undefined")))

/* Where there are both, the calls without the suffix take IDs of 16 bits. */
#ifdef SYS_setresuid32
#define ID_CALL(name) SYS_##name##32
#else
#define ID_CALL(name) SYS_##name
#endif

/* All zeros are SIG_DFL with no flags, and an empty set, in the layout of any architecture. */
static const uint64_t zeros[8];

/* The functions below fail as a system call does. */

static IN_CHILD long place_fd(struct plan_fd *fd, struct plan_fd *end)
{
	int number = fd->wanted.number;

	for (struct plan_fd *later = fd + 1; later < end; later++) {
		if (later->moved_to != number)
			continue;
		/* The new number is a free one, so it is none of those that are in place. */
		later->moved_to = (int)syscall(SYS_dup, number);
		if (later->moved_to < 0)
			return -1;
	}
	if (fd->source < 0)
		fd->moved_to = (int)syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
	if (fd->moved_to < 0)
		return -1;
	if (fd->moved_to == number)
		return syscall(SYS_fcntl, number, F_SETFD, 0);
	if (syscall(SYS_dup3, fd->moved_to, number, 0) < 0)
		return -1;
	/* An inherited descriptor may be wanted under a later number too. */
	if (fd->wanted.kind != FIN_CHILD_INHERIT)
		syscall(SYS_close, fd->moved_to);
	return 0;
}

static IN_CHILD long place_fds(struct plan *plan)
{
	struct plan_fd *end = plan->fds + plan->nr_fds;

	for (struct plan_fd *fd = plan->fds; fd < end; fd++)
		fd->moved_to = fd->source;
	for (struct plan_fd *fd = plan->fds; fd < end; fd++) {
		if (place_fd(fd, end))
			return -1;
	}
	return 0;
}

static IN_CHILD long close_ranges(const struct plan *plan)
{
	for (size_t i = 0; i < plan->nr_fds; i++) {
		unsigned int first = plan->fds[i].wanted.number + 1U;
		unsigned int last = i + 1 < plan->nr_fds ? plan->fds[i + 1].wanted.number - 1U :
							   ~0U;

		if (first <= last && syscall(SYS_close_range, first, last, 0))
			return -1;
	}
	return 0;
}

static IN_CHILD void close_if_stray(const struct plan *plan, const char *name, int listing)
{
	int fd = 0;

	if (*name == '.')
		return;
	while (*name)
		fd = fd * 10 + (*name++ - '0');
	for (size_t i = 0; i < plan->nr_fds; i++) {
		if (plan->fds[i].wanted.number == fd)
			return;
	}
	if (fd != listing)
		syscall(SYS_close, fd);
}

/* This is for a seccomp filter that refuses close_range(), as those of older containers do. */
static IN_CHILD long close_listed(const struct plan *plan)
{
	int listing = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[2048];
	const struct dirent64 *entry;
	long len;

	if (listing < 0)
		return -1;
	while ((len = syscall(SYS_getdents64, listing, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < len; at += entry->d_reclen) {
			entry = (const struct dirent64 *)(entries + at);
			close_if_stray(plan, entry->d_name, listing);
		}
	}
	return len;
}

/* Dropping the groups needs a privilege even if there are none. */
static IN_CHILD long drop_groups(void)
{
	return syscall(ID_CALL(getgroups), 0, NULL) ? syscall(ID_CALL(setgroups), 0, NULL) : 0;
}

/* The kernel clears the ambient capabilities itself only if the old user is root. */
static IN_CHILD long set_user(uid_t uid)
{
	if (syscall(ID_CALL(setresuid), uid, uid, uid))
		return -1;
	return syscall(SYS_prctl, PR_CAP_AMBIENT, (long)PR_CAP_AMBIENT_CLEAR_ALL, 0L, 0L, 0L);
}

/* The thread has blocked every signal, so that none of the parent's handlers runs before this. */
static IN_CHILD void reset_signals(void)
{
	for (int signo = 1; signo < NSIG; signo++)
		syscall(SYS_rt_sigaction, signo, zeros, NULL, (size_t)KERNEL_SIGSET_SIZE);
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, zeros, NULL, (size_t)KERNEL_SIGSET_SIZE);
}

/* A file that may not be run does not end the search, but is the error if nothing else is found. */
static IN_CHILD void execute(const struct plan *plan)
{
	bool was_denied = false;

	for (char **path = plan->paths; *path; path++) {
		syscall(SYS_execve, *path, plan->args, plan->env);
		if (errno == EACCES)
			was_denied = true;
		else if (errno != ENOENT && errno != ENOTDIR)
			return;
	}
	if (was_denied)
		errno = EACCES;
}

/* Returns only after a failure, with the name of the step and with errno set. */
static IN_CHILD const char *run_steps(struct child *child)
{
	struct plan *plan = child->plan;
	bool sets_group = plan->flags & FIN_PROCESS_SET_GROUP;

	if (place_fds(plan))
		return "dup";
	/* Left until the exec, the parent's connections would stay open while storage is slow. */
	if (close_ranges(plan) && close_listed(plan))
		return "close";
	/* Under a sanitizer an atomic store is a call, which the child must not make. */
	*(volatile bool *)&child->has_closed_fds = true;
	if ((plan->flags & FIN_PROCESS_NEW_SESSION) && syscall(SYS_setsid) < 0)
		return "setsid";
	if (sets_group && drop_groups())
		return "setgroups";
	if (sets_group && syscall(ID_CALL(setresgid), plan->gid, plan->gid, plan->gid))
		return "setgid";
	if ((plan->flags & FIN_PROCESS_SET_USER) && set_user(plan->uid))
		return "setuid";
	if (plan->dir && syscall(SYS_chdir, plan->dir))
		return "chdir";
	reset_signals();
	execute(plan);
	return "exec";
}

IN_CHILD int child_main(void *arg)
{
	static const uint64_t one = 1;
	struct child *child = arg;

	syscall(SYS_write, child->event_fd, &one, sizeof(one));
	child->step = run_steps(child);
	child->error = -errno;
	return 127;
}
