// SPDX-License-Identifier: MIT
#include <stdatomic.h>
#include <stdlib.h>

#include "io/thread_pool.h"
#include "util/thread.h"

#define MAX_PEER_WAITS 1024

enum job_state {
	JOB_HELD,
	JOB_QUEUED,
	JOB_TAKEN,
	JOB_CANCELLED, /* A worker had taken it when the cancel came. */
};

/* The pool frees a worker when it joins it. One that is abandoned is detached, and frees itself. */
struct worker {
	struct list link; /* On the pool's workers or retired, under its lock. */
	bool is_retired;  /* Under that lock too. */
	pthread_t thread;
	struct thread_pool *pool;
	/* Set to the job under the pool's lock. Whoever clears it, worker or pool, has the job. */
	_Atomic(struct io *) abandonable;

	/* These are the thread's own. */
	struct io *job;
	bool waits_for_peer;
	bool is_abandoned;
};

/* The calling thread, if it is a worker. */
static _Thread_local struct worker *current;

static struct worker *to_worker(struct list *link)
{
	return container_of(link, struct worker, link);
}

static uint32_t thread_limit(const struct thread_pool *pool)
{
	return pool->max_threads + min_size(pool->nr_peer_waits, MAX_PEER_WAITS);
}

/* The jobs of retired workers count too, so the limit holds while those overlap with new ones. */
static bool has_job_to_take(const struct thread_pool *pool)
{
	return !list_empty(&pool->queue) && pool->nr_running < thread_limit(pool);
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
	bool wakes = pool->nr_sleeping && !pool->is_waking && has_job_to_take(pool);

	pool->is_waking |= wakes;
	pthread_mutex_unlock(&pool->lock);
	if (wakes)
		pthread_cond_signal(&pool->has_job);
}

/* Returns false when the worker is to end. */
static bool take_job(struct worker *worker)
{
	struct thread_pool *pool = worker->pool;

	pthread_mutex_lock(&pool->lock);
	pool->nr_running -= !!worker->job;
	worker->job = NULL;
	while (!has_job_to_take(pool) && !worker->is_retired) {
		pool->nr_sleeping++;
		pthread_cond_wait(&pool->has_job, &pool->lock);
		pool->nr_sleeping--;
		pool->is_waking = false;
	}
	if (!worker->is_retired) {
		worker->job = to_io(list_pop(&pool->queue));
		worker->job->job_state = JOB_TAKEN;
		pool->nr_running++;
	}
	unlock_and_wake(pool);
	return worker->job;
}

/* Decrement nr_jobs first, so that a job which the callback submits starts no new thread. */
static void return_job(struct worker *worker)
{
	struct thread_pool *pool = worker->pool;

	pool->nr_jobs--;
	if (worker->waits_for_peer || io_has(worker->job, IO_SLOW)) {
		pthread_mutex_lock(&pool->lock);
		if (worker->waits_for_peer)
			pool->nr_peer_waits--;
		else
			end_slow_job(pool, worker->job);
		pthread_mutex_unlock(&pool->lock);
	}
	worker->waits_for_peer = false;
	mailbox_return_io(pool->mailbox, worker->job);
}

static void *run_worker(void *arg)
{
	current = arg;
	while (take_job(current)) {
		int result = io_result_of(io_kinds[current->job->kind].blocking(current->job));

		if (current->is_abandoned) {
			free(current);
			break;
		}
		current->job->result = result;
		return_job(current);
	}
	current = NULL;
	return NULL;
}

/* The worker inherits the restrictions of the calling thread. */
static int start_worker(struct thread_pool *pool)
{
	struct worker *worker = calloc(1, sizeof(*worker));
	int err;

	if (!worker)
		return -ENOMEM;
	worker->pool = pool;
	err = thread_start(&worker->thread, pool->name, run_worker, worker);
	if (err) {
		free(worker);
		return err;
	}
	list_append(&pool->workers, &worker->link);
	pool->nr_threads++;
	return 0;
}

/* Start a worker if @nr_jobs are more than there are workers for, and the limit allows it. */
static int grow(struct thread_pool *pool, uint32_t nr_jobs)
{
	if (nr_jobs <= pool->nr_threads || pool->nr_threads >= thread_limit(pool))
		return 0;
	return start_worker(pool);
}

/* Returns how many workers it started. Fails only if the pool has none and cannot start one. */
int thread_pool_submit(struct thread_pool *pool, struct io *io)
{
	int result = 0;

	pthread_mutex_lock(&pool->lock);
	if (io_has(io, IO_SLOW) && !has_room_for_slow_job(pool)) {
		io->job_state = JOB_HELD;
		list_append(&pool->held, &io->task.link);
	} else {
		uint32_t nr_before = pool->nr_threads;

		result = grow(pool, pool->nr_jobs + 1);
		if (pool->nr_threads) {
			result = (int)(pool->nr_threads - nr_before);
			enqueue(pool, io);
		}
	}
	unlock_and_wake(pool);
	return result;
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

/* Once the worker has lost its job it may free itself, so it leaves the list before that. */
static bool abandon_on(struct thread_pool *pool, struct list *workers, struct io *io)
{
	struct list *pos;

	list_for_each(pos, workers) {
		struct worker *worker = to_worker(pos);
		pthread_t thread = worker->thread;

		if (worker->abandonable != io)
			continue;
		list_remove(pos);
		if (!atomic_exchange(&worker->abandonable, NULL)) {
			list_append(workers, pos);
			return false;
		}
		pthread_detach(thread);
		pool->nr_threads -= workers == &pool->workers;
		pool->nr_running--;
		pool->nr_jobs--;
		end_slow_job(pool, io);
		return true;
	}
	return false;
}

/*
 * Take a cancelled io back from a worker that is between job_begin_abandonable() and its end. Returns
 * true if the io is then the caller's to finish. No worker takes that one's place, so this is only
 * for a pool whose other jobs are being cancelled too.
 */
bool thread_pool_abandon(struct thread_pool *pool, struct io *io)
{
	bool is_ours;

	pthread_mutex_lock(&pool->lock);
	is_ours = abandon_on(pool, &pool->workers, io) || abandon_on(pool, &pool->retired, io);
	unlock_and_wake(pool);
	return is_ours;
}

/* Retire the @count oldest workers. */
static void retire(struct thread_pool *pool, uint32_t count)
{
	for (pool->nr_threads -= count; count; count--) {
		to_worker(pool->workers.next)->is_retired = true;
		list_move_to_end(&pool->retired, pool->workers.next);
	}
	pthread_cond_broadcast(&pool->has_job);
}

/* Only the loop's thread changes the list, so it needs no lock to read it. */
static void join_retired(struct thread_pool *pool, int (*join)(pthread_t thread, void **result))
{
	for (struct list *pos = pool->retired.next, *next; pos != &pool->retired; pos = next) {
		next = pos->next;
		if (join(to_worker(pos)->thread, NULL))
			continue;
		list_remove(pos);
		free(to_worker(pos));
	}
}

/*
 * From now on, only workers that the calling thread has started since take jobs. If jobs are left
 * and no worker can be started for them, this fails and the old workers stay.
 */
int thread_pool_renew(struct thread_pool *pool)
{
	uint32_t nr_old, nr_wanted;
	int err = 0;

	join_retired(pool, pthread_tryjoin_np);
	pthread_mutex_lock(&pool->lock);
	nr_old = pool->nr_threads;
	/* A slow job that is just ending has left nr_jobs, but may yet make room for a held one. */
	nr_wanted = min_size(nr_old, pool->nr_jobs + pool->nr_slow);
	while (!err && pool->nr_threads < nr_old + nr_wanted)
		err = start_worker(pool);
	if (pool->nr_threads > nr_old)
		err = 0;
	if (!err)
		retire(pool, nr_old);
	pthread_mutex_unlock(&pool->lock);
	return err;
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
	list_init(&pool->workers);
	list_init(&pool->retired);
}

/* Join the workers. No job may be left. */
void thread_pool_stop(struct thread_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	retire(pool, pool->nr_threads);
	pthread_mutex_unlock(&pool->lock);
	join_retired(pool, pthread_join);
}

bool job_is_cancelled(void)
{
	return current &&
	       __atomic_load_n(&current->job->job_state, __ATOMIC_RELAXED) == JOB_CANCELLED;
}

/* The job waits for a peer, perhaps for ever, so the pool may start another worker in its place. */
void job_note_peer_wait(void)
{
	struct thread_pool *pool = current->pool;

	if (current->waits_for_peer)
		return;
	current->waits_for_peer = true;
	pthread_mutex_lock(&pool->lock);
	pool->nr_peer_waits++;
	end_slow_job(pool, current->job);
	/* A retired worker would hand down its own rights, and has been replaced already. */
	if (!current->is_retired)
		grow(pool, pool->nr_jobs);
	unlock_and_wake(pool);
}

/*
 * The job is about to make a call that cannot be interrupted, and that uses no memory of its loop.
 * Returns false if it has been cancelled, and then it should not make the call.
 */
bool job_begin_abandonable(void)
{
	bool goes_on;

	pthread_mutex_lock(&current->pool->lock);
	goes_on = !job_is_cancelled();
	if (goes_on)
		current->abandonable = current->job;
	pthread_mutex_unlock(&current->pool->lock);
	return goes_on;
}

/* Returns false if the job was abandoned. Its io and its loop may then have been freed. */
bool job_end_abandonable(void)
{
	current->is_abandoned = !atomic_exchange(&current->abandonable, NULL);
	return !current->is_abandoned;
}
