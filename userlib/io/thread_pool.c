// SPDX-License-Identifier: MIT
#include <signal.h>
#include <stdlib.h>

#include "io/thread_pool.h"

/* A main thread usually has this much. */
#define MIN_STACK_SIZE ((size_t)8 << 20)

#define MAX_PEER_WAITS 1024

enum job_state {
	JOB_HELD,
	JOB_QUEUED,
	JOB_TAKEN,
	JOB_CANCELLED, /* A worker had taken it when the cancel came. */
};

/* What the calling thread is doing, if it is a worker. */
static _Thread_local struct {
	struct thread_pool *pool;
	const struct io *job;
	bool waits_for_peer;
} current;

/* The default stack follows RLIMIT_STACK, which may be too small to use or too large to map. */
static int create_thread(pthread_t *thread, void *(*run)(void *arg), void *arg)
{
	pthread_attr_t attr;
	size_t size;
	int err;

	pthread_attr_init(&attr);
	pthread_attr_getstacksize(&attr, &size);
	err = size > MIN_STACK_SIZE ? pthread_create(thread, &attr, run, arg) : EAGAIN;
	if (err) {
		pthread_attr_setstacksize(&attr, MIN_STACK_SIZE);
		err = pthread_create(thread, &attr, run, arg);
	}
	pthread_attr_destroy(&attr);
	return err;
}

/* The new thread blocks all signals but those that report its own faults. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
	static const int own[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF };
	sigset_t all, before;
	int err;

	sigfillset(&all);
	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		sigdelset(&all, own[i]);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = create_thread(thread, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return -err;
}

static void enqueue(struct thread_pool *pool, struct io *io)
{
	io->job_state = JOB_QUEUED;
	pool->nr_jobs++;
	pool->nr_slow += io_has(io, IO_SLOW);
	list_append(&pool->queue, &io->task.link);
}

/* Slow jobs leave a quarter of the workers, rounded up, for the others. A single worker is shared. */
static bool has_room_for_slow_job(const struct thread_pool *pool)
{
	return !pool->nr_slow || pool->nr_slow < pool->max_threads * 3 / 4;
}

/* @io no longer takes up a worker. If it is slow, the next such job can take its place. */
static void end_slow_job(struct thread_pool *pool, const struct io *io)
{
	if (!io_has(io, IO_SLOW))
		return;
	pool->nr_slow--;
	if (!list_empty(&pool->held))
		enqueue(pool, to_io(list_pop(&pool->held)));
}

/* Wake one worker, which wakes the next if jobs remain. Short jobs are often finished by then. */
static void unlock_and_wake(struct thread_pool *pool)
{
	bool wakes = pool->nr_sleeping && !pool->is_waking && !list_empty(&pool->queue);

	pool->is_waking |= wakes;
	pthread_mutex_unlock(&pool->lock);
	if (wakes)
		pthread_cond_signal(&pool->has_job);
}

/* Returns NULL when the pool stops. */
static struct io *take_job(struct thread_pool *pool)
{
	struct io *io = NULL;

	pthread_mutex_lock(&pool->lock);
	while (list_empty(&pool->queue) && !pool->is_stopping) {
		pool->nr_sleeping++;
		pthread_cond_wait(&pool->has_job, &pool->lock);
		pool->nr_sleeping--;
		pool->is_waking = false;
	}
	if (!pool->is_stopping) {
		io = to_io(list_pop(&pool->queue));
		io->job_state = JOB_TAKEN;
	}
	unlock_and_wake(pool);
	return io;
}

/* Decrement nr_jobs first, so that a job which the callback submits starts no new thread. */
static void return_job(struct thread_pool *pool, struct io *io)
{
	pool->nr_jobs--;
	if (current.waits_for_peer || io_has(io, IO_SLOW)) {
		pthread_mutex_lock(&pool->lock);
		if (current.waits_for_peer)
			pool->nr_peer_waits--;
		else
			end_slow_job(pool, io);
		pthread_mutex_unlock(&pool->lock);
	}
	current.waits_for_peer = false;
	mailbox_return_io(pool->mailbox, io);
}

static void *run_worker(void *arg)
{
	struct io *io;

	current.pool = arg;
	while ((io = take_job(current.pool))) {
		current.job = io;
		io->result = io_result_of(io_kinds[io->kind].blocking(io));
		return_job(current.pool, io);
	}
	return NULL;
}

/* Start a worker if @nr_jobs are more than there are workers for, and the limit allows it. */
static int grow(struct thread_pool *pool, uint32_t nr_jobs)
{
	pthread_t *threads;
	int err;

	if (nr_jobs <= pool->nr_threads ||
	    pool->nr_threads >= pool->max_threads + min_size(pool->nr_peer_waits, MAX_PEER_WAITS))
		return 0;
	threads = reallocarray(pool->threads, pool->nr_threads + 1, sizeof(*threads));
	if (!threads)
		return -ENOMEM;
	pool->threads = threads;
	err = thread_start(&threads[pool->nr_threads], pool->name, run_worker, pool);
	pool->nr_threads += !err;
	return err;
}

/* Fails only if the pool has no worker and cannot start one. */
int thread_pool_submit(struct thread_pool *pool, struct io *io)
{
	int err = 0;

	pthread_mutex_lock(&pool->lock);
	if (io_has(io, IO_SLOW) && !has_room_for_slow_job(pool)) {
		io->job_state = JOB_HELD;
		list_append(&pool->held, &io->task.link);
	} else {
		err = grow(pool, pool->nr_jobs + 1);
		if (pool->nr_threads) {
			err = 0;
			enqueue(pool, io);
		}
	}
	unlock_and_wake(pool);
	return err;
}

/* Returns true if no worker had taken the io, which is then the caller's to finish. */
bool thread_pool_cancel(struct thread_pool *pool, struct io *io)
{
	enum job_state state;

	pthread_mutex_lock(&pool->lock);
	state = io->job_state;
	if (state == JOB_HELD) {
		list_remove(&io->task.link);
	} else if (state == JOB_QUEUED) {
		list_remove(&io->task.link);
		pool->nr_jobs--;
		end_slow_job(pool, io);
	} else {
		/* The job reads this without the lock. */
		__atomic_store_n(&io->job_state, JOB_CANCELLED, __ATOMIC_RELAXED);
	}
	unlock_and_wake(pool);
	return state == JOB_HELD || state == JOB_QUEUED;
}

bool job_is_cancelled(void)
{
	return current.job &&
	       __atomic_load_n(&current.job->job_state, __ATOMIC_RELAXED) == JOB_CANCELLED;
}

/* The job waits for a peer, perhaps for ever, so the pool may start another worker in its place. */
void job_note_peer_wait(void)
{
	struct thread_pool *pool = current.pool;

	if (current.waits_for_peer)
		return;
	current.waits_for_peer = true;
	pthread_mutex_lock(&pool->lock);
	pool->nr_peer_waits++;
	end_slow_job(pool, current.job);
	grow(pool, pool->nr_jobs);
	unlock_and_wake(pool);
}

void thread_pool_init(struct thread_pool *pool, const char *name, uint32_t max_threads,
		      struct mailbox *mailbox)
{
	*pool = (struct thread_pool){ .name = name,
				      .mailbox = mailbox,
				      .max_threads = max_threads };
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->has_job, NULL);
	list_init(&pool->queue);
	list_init(&pool->held);
}

/* Join the workers. No job may be left. */
void thread_pool_stop(struct thread_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->is_stopping = true;
	pthread_cond_broadcast(&pool->has_job);
	pthread_mutex_unlock(&pool->lock);
	while (pool->nr_threads)
		pthread_join(pool->threads[--pool->nr_threads], NULL);
	free(pool->threads);
	pool->threads = NULL;
}
