// SPDX-License-Identifier: MIT
/* One thread for the whole process, which exists only while there is a child for it to wait for. */
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/thread_pool.h"
#include "process/reaper.h"

/* Guards set_fd and nr_children. No other lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int set_fd = -1; /* An epoll set of pidfds, which is open while nr_children is above 0. */
static size_t nr_children;

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

static void close_set_if_empty(void)
{
	if (nr_children || set_fd < 0)
		return;
	close(set_fd);
	set_fd = -1;
}

static void forget_parents_children(void)
{
	nr_children = 0;
	close_set_if_empty();
	drop_lock();
}

static __attribute__((constructor)) void prepare_for_forks(void)
{
	pthread_atfork(take_lock, drop_lock, forget_parents_children);
}

/* Returns whether any child is left. */
static bool reap(int pidfd)
{
	siginfo_t info;
	bool has_more;

	TEMP_FAILURE_RETRY(waitid(P_PIDFD, pidfd, &info, WEXITED));
	take_lock();
	/* A close alone would leave it in the set, if a child that is starting has a copy. */
	epoll_ctl(set_fd, EPOLL_CTL_DEL, pidfd, NULL);
	close(pidfd);
	has_more = --nr_children;
	close_set_if_empty();
	drop_lock();
	return has_more;
}

static void *run_reaper(void *arg)
{
	struct epoll_event event;

	while (epoll_wait(set_fd, &event, 1, -1) != 1 || reap(event.data.fd))
		continue;
	return NULL;
}

static int add(int pidfd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = pidfd };
	pthread_t thread;
	int err;

	if (!nr_children)
		set_fd = epoll_create1(EPOLL_CLOEXEC);
	if (set_fd < 0 || epoll_ctl(set_fd, EPOLL_CTL_ADD, pidfd, &event))
		return -errno;
	if (nr_children)
		return 0;
	err = thread_start(&thread, "finloop-reaper", run_reaper, NULL);
	if (!err)
		pthread_detach(thread);
	return err;
}

int reaper_adopt(int pidfd)
{
	int err;

	take_lock();
	err = add(pidfd);
	nr_children += !err;
	close_set_if_empty();
	drop_lock();
	return err;
}
