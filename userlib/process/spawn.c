// SPDX-License-Identifier: MIT
/*
 * The child borrows the parent's memory until its exec, so no page table is copied, and only the
 * calling thread waits. This uses clone(), since the seccomp filters of containers refuse clone3().
 */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process/spawn.h"

#define CHILD_STACK_SIZE (32 << 10)

/* This is glibc's other name for clone(). TSan wraps the usual one, and takes it for a fork. */
int __clone(int (*fn)(void *arg), void *stack, int flags, void *arg, ...);

/*
 * When a child changes its IDs, the kernel marks the shared memory as not dumpable, so that the new
 * user cannot trace it. That would also end the parent's core dumps for good. So the mark is taken
 * off when the last such child has let go, unless the parent has changed its own IDs meanwhile.
 */
static struct {
	pthread_mutex_t lock; /* Guards the other members. No other lock is taken under it. */
	unsigned int nr_children;
	bool was_set;
	uid_t uid;
	gid_t gid;
} dumpable = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void lock_dumpable(void)
{
	pthread_mutex_lock(&dumpable.lock);
}

static void unlock_dumpable(void)
{
	pthread_mutex_unlock(&dumpable.lock);
}

static void forget_parents_children(void)
{
	dumpable.nr_children = 0;
	unlock_dumpable();
}

static __attribute__((constructor)) void prepare_for_forks(void)
{
	pthread_atfork(lock_dumpable, unlock_dumpable, forget_parents_children);
}

static void save_dumpable(void)
{
	lock_dumpable();
	if (!dumpable.nr_children++) {
		dumpable.was_set = prctl(PR_GET_DUMPABLE) == 1;
		dumpable.uid = geteuid();
		dumpable.gid = getegid();
	}
	unlock_dumpable();
}

static void restore_dumpable(void)
{
	lock_dumpable();
	if (!--dumpable.nr_children && dumpable.was_set && dumpable.uid == geteuid() &&
	    dumpable.gid == getegid())
		prctl(PR_SET_DUMPABLE, 1L);
	unlock_dumpable();
}

/* Unlike pthread_sigmask(), the system call also blocks the C library's own signals. */
static void clone_with_signals_blocked(struct child *child)
{
	_Alignas(16) char stack[CHILD_STACK_SIZE];
	sigset_t all, before;

	memset(&all, 0xff, sizeof(all));
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, (size_t)KERNEL_SIGSET_SIZE);
	child->pid = __clone(child_main, stack + sizeof(stack),
			     CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD, child, &child->pidfd);
	if (child->pid < 0) {
		child->error = -errno;
		child->step = "clone";
	}
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, (size_t)KERNEL_SIGSET_SIZE);
}

void spawn(struct child *child)
{
	bool changes_ids = child->plan->flags & FIN_PROCESS_SET_GROUP;
	siginfo_t info;

	if (changes_ids)
		save_dumpable();
	clone_with_signals_blocked(child);
	if (child->error && child->pid > 0) {
		TEMP_FAILURE_RETRY(waitid(P_PIDFD, child->pidfd, &info, WEXITED));
		close(child->pidfd);
	}
	if (child->error)
		child->pidfd = -1;
	if (changes_ids)
		restore_dumpable();
	plan_close_fds(child->plan);
}
