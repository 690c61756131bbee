// SPDX-License-Identifier: MIT
/*
 * The thread of a log whose output has a reader. Only O_NONBLOCK keeps a write to a terminal or a
 * FIFO from blocking, and on an inherited descriptor that flag is not ours to set or to rely on.
 * A file worker will not do: a few stalled readers would stop all of the loop's file calls.
 */
#include <sys/eventfd.h>
#include <unistd.h>

#include "log/thread.h"
#include "util/thread.h"

static void *run_jobs(void *arg)
{
	struct log_thread *thread = arg;

	for (;;) {
		if (sem_wait(&thread->has_job))
			continue;
		if (!thread->job)
			return NULL;
		thread->result = thread->job(thread->io);
		__atomic_store_n(&thread->done, true, __ATOMIC_RELEASE);
		eventfd_write(thread->event_fd, 1);
	}
}

/* Does nothing if the thread is running. It blocks signals, SIGPIPE among them. */
int log_thread_start(struct log_thread *thread)
{
	int err;

	if (thread->started)
		return 0;
	thread->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (thread->event_fd < 0)
		return -errno;
	sem_init(&thread->has_job, 0, 0);
	err = thread_start(&thread->id, "finloop-log", run_jobs, thread);
	if (err)
		close(thread->event_fd);
	thread->started = !err;
	return err;
}

/* Start @job, and prepare @io, which the caller submits, to wait for its end. */
void log_thread_run(struct log_thread *thread, struct io *io, int (*job)(struct io *io),
		    void (*done)(struct task *task))
{
	io_init_reader(io, thread->event_fd, &thread->event_count, sizeof(thread->event_count),
		       done);
	thread->job = job;
	thread->io = io;
	__atomic_store_n(&thread->done, false, __ATOMIC_RELAXED);
	sem_post(&thread->has_job);
}

/* Returns false if the job is still running, which means that the wait itself has failed. */
bool log_thread_result(struct log_thread *thread, int *result)
{
	if (!__atomic_load_n(&thread->done, __ATOMIC_ACQUIRE))
		return false;
	*result = thread->result;
	return true;
}

/* No job may be running. */
void log_thread_stop(struct log_thread *thread, struct fin_loop *loop)
{
	if (!thread->started)
		return;
	thread->job = NULL;
	sem_post(&thread->has_job);
	pthread_join(thread->id, NULL);
	sem_destroy(&thread->has_job);
	loop_close_fd(loop, thread->event_fd);
}
