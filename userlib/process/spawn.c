// SPDX-License-Identifier: MIT
/*
 * Each child has a thread, which the caller creates for it. Landlock, seccomp filters, capabilities
 * and namespaces belong to a thread, and only a new one is sure to have all that the caller has now.
 * The thread lasts as long as the child, since its end would send the signal of PR_SET_PDEATHSIG.
 *
 * The child borrows the parent's memory until its exec, so no page table is copied, and only that
 * thread waits. This uses clone(), since the seccomp filters of containers refuse clone3().
 */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process/spawn.h"
#include "util/thread.h"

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
		child->pidfd = -1;
	}
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before, NULL, (size_t)KERNEL_SIGSET_SIZE);
}

static void wait_for_child(const struct child *child)
{
	siginfo_t info;

	if (child->pidfd >= 0)
		TEMP_FAILURE_RETRY(waitid(P_PIDFD, child->pidfd, &info, WEXITED));
}

/*
 * The caller takes one from the semaphore in spawn_start() and one in spawn_is_over(). The child may
 * not have lived to add the first, so this adds both.
 */
static void report_start(const struct child *child)
{
	const uint64_t two = 2;

	TEMP_FAILURE_RETRY(write(child->event_fd, &two, sizeof(two)));
}

static bool take_one(const struct child *child)
{
	uint64_t one;

	return read(child->event_fd, &one, sizeof(one)) > 0;
}

static void spawn_free(struct spawn *spawn)
{
	if (spawn->child.pidfd >= 0)
		close(spawn->child.pidfd);
	if (spawn->child.event_fd >= 0)
		close(spawn->child.event_fd);
	plan_free(spawn->child.plan);
	sem_destroy(&spawn->released);
	free(spawn);
}

static void *run_parent(void *arg)
{
	struct spawn *spawn = arg;
	struct child *child = &spawn->child;
	bool changes_ids = child->plan->flags & FIN_PROCESS_SET_GROUP;

	if (changes_ids)
		save_dumpable();
	clone_with_signals_blocked(child);
	if (child->error)
		wait_for_child(child);
	if (changes_ids)
		restore_dumpable();
	report_start(child);

	TEMP_FAILURE_RETRY(sem_wait(&spawn->released));
	wait_for_child(child);
	spawn_free(spawn);
	return NULL;
}

/*
 * The caller waits until the child has its own copies of the descriptors, IDs, limits, umask and
 * directories, which threads share and the caller may change next. None of that involves storage.
 */
static void create_child(struct spawn *spawn)
{
	struct child *child = &spawn->child;
	struct pollfd exists = { .fd = child->event_fd, .events = POLLIN };
	pthread_t thread;
	int err = thread_start_small(&thread, "finloop-child", run_parent, spawn);

	spawn->has_thread = !err;
	if (err) {
		child->error = err;
		child->step = "clone";
		report_start(child);
	} else {
		pthread_detach(thread);
	}
	while (!take_one(child))
		poll(&exists, 1, -1);
	plan_close_child_ends(child->plan);
}

int spawn_start(struct fin_loop *loop, struct spawn **result, const struct fin_process_opts *opts)
{
	int err = plan_check(opts);
	struct spawn *spawn;

	if (err)
		return err;
	spawn = calloc(1, sizeof(*spawn));
	if (!spawn)
		return -ENOMEM;
	sem_init(&spawn->released, 0, 0);
	spawn->child.pidfd = -1;
	spawn->child.event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	err = spawn->child.event_fd < 0 ? -errno : plan_new(loop, &spawn->child.plan, opts);
	if (err) {
		spawn_free(spawn);
		return err;
	}
	create_child(spawn);
	*result = spawn;
	return 0;
}

bool spawn_is_over(struct spawn *spawn)
{
	if (!take_one(&spawn->child))
		return false;
	plan_free(spawn->child.plan);
	spawn->child.plan = NULL;
	return true;
}

void spawn_release(struct spawn *spawn)
{
	if (spawn->has_thread)
		sem_post(&spawn->released);
	else
		spawn_free(spawn);
}
