// SPDX-License-Identifier: MIT
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "io/thread_pool.h"
#include "util/thread.h"

#define MAX_PEER_WAITS 1024

/* A job that takes this long is presumed to be waiting, so that others gain by another worker. */
#define SLOW_JOB_NS FIN_US(20)
/* The longest that a job which proves slow holds up others. */
#define WATCHDOG_NS FIN_US(500)

/* The pool frees a worker when it joins it. One that is abandoned is detached, and frees itself. */
struct worker {
	struct list link; /* On the pool's workers or retired. */
	struct list sleep_link;
	atomic_uint is_asleep; /* A futex, which is 1 while it is on the pool's sleepers. */
	bool is_retired;       /* Under the pool's lock. */
	pthread_t thread;
	struct thread_pool *pool;
	/* Set to the job under the pool's lock. Whoever clears it, worker or pool, has the job. */
	_Atomic(struct io *) abandonable;

	/* These are the thread's own. */
	struct io *job;
	uint64_t now_ns; /* When it last read the clock. */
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

/* The lock keeps writers apart, so this needs no atomic addition. */
static void count(_Atomic uint32_t *counter, int change)
{
	atomic_store_explicit(counter, *counter + change, memory_order_relaxed);
}

static void enqueue(struct thread_pool *pool, struct io *io)
{
	io->job_state = JOB_QUEUED;
	pool->nr_slow += io_has(io, IO_SLOW);
	list_append(&pool->queue, &io->task.link);
	count(&pool->nr_queued, 1);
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

/* How long one worker would take to empty the queue. */
static uint64_t backlog_ns(const struct thread_pool *pool)
{
	return (uint64_t)pool->nr_queued * pool->job_ns;
}

/* Whether a running worker can be expected to come for the next job in a moment. */
static bool is_moving(const struct thread_pool *pool, uint64_t now_ns)
{
	return pool->last_taker && pool->job_ns < SLOW_JOB_NS &&
	       now_ns < pool->taken_ns + SLOW_JOB_NS;
}

/* Whether the queued jobs would end much sooner if one more worker were running. */
static bool needs_help(const struct thread_pool *pool, uint64_t now_ns)
{
	if (!is_moving(pool, now_ns))
		return true;
	return pool->nr_running < pool->nr_cpus &&
	       backlog_ns(pool) > pool->nr_running * WAKE_DELAY_NS * 3 / 2;
}

/* Returns false if there is no watchdog. The next worker to fall asleep then becomes it. */
static bool leave_to_watchdog(struct thread_pool *pool)
{
	pool->needs_watchdog = true;
	return pool->watchdog;
}

static void end_sleep(struct thread_pool *pool, struct worker *worker)
{
	list_remove(&worker->sleep_link);
	/* The sleeper takes the lock before it acts on this. */
	atomic_store_explicit(&worker->is_asleep, 0, memory_order_relaxed);
	if (pool->watchdog == worker)
		pool->watchdog = NULL;
	pool->nr_searching++;
}

/* The worker may have ended by now. A futex is only an address to the kernel, so that is harmless. */
static void wake(atomic_uint *futex)
{
	syscall(SYS_futex, futex, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/*
 * Whoever has changed the pool unlocks it with this. So while there is a job to take, a worker is
 * searching, or the watchdog is due to look, or no worker sleeps.
 */
static void unlock_and_wake(struct thread_pool *pool, uint64_t now_ns)
{
	atomic_uint *futex = NULL;

	if (has_job_to_take(pool) && !pool->nr_searching && !list_empty(&pool->sleepers) &&
	    (needs_help(pool, now_ns) || !leave_to_watchdog(pool))) {
		struct worker *worker = container_of(pool->sleepers.next, struct worker,
						     sleep_link);

		end_sleep(pool, worker);
		futex = &worker->is_asleep;
	}
	pthread_mutex_unlock(&pool->lock);
	if (futex)
		wake(futex);
}

/* The caller goes on to call mailbox_wake(), once it has unlocked the pool. */
static void deliver_results(struct thread_pool *pool)
{
	if (pool->nr_finished)
		mailbox_return_ios(pool->mailbox, &pool->finished);
	pool->nr_finished = 0;
}

/* The caller has the lock before and after, and counts as searching. */
static void sleep_until_woken(struct worker *worker)
{
	static const struct timespec period = { .tv_nsec = WATCHDOG_NS };
	struct thread_pool *pool = worker->pool;
	bool is_watchdog = !pool->watchdog && (pool->needs_watchdog || has_job_to_take(pool));

	pool->nr_searching--;
	atomic_store_explicit(&worker->is_asleep, 1, memory_order_relaxed);
	if (is_watchdog) {
		pool->watchdog = worker;
		pool->needs_watchdog = false;
		list_append(&pool->sleepers, &worker->sleep_link);
	} else {
		list_prepend(&pool->sleepers, &worker->sleep_link);
	}
	deliver_results(pool);
	pthread_mutex_unlock(&pool->lock);
	mailbox_wake(pool->mailbox);
	syscall(SYS_futex, &worker->is_asleep, FUTEX_WAIT_PRIVATE, 1, is_watchdog ? &period : NULL,
		NULL, 0);
	pthread_mutex_lock(&pool->lock);
	worker->now_ns = spin_now();
	if (!worker->is_asleep)
		return;
	end_sleep(pool, worker);
	/* More of the jobs behind a slow one may be slow, so have each of the next wake a worker. */
	if (has_job_to_take(pool) && !is_moving(pool, worker->now_ns))
		pool->job_ns = 2 * SLOW_JOB_NS;
}

/*
 * The caller has the lock before and after, and counts as searching. Only one worker spins, and only
 * while the loop is running, since that could not wake in time.
 */
static void spin_for_job(struct worker *worker)
{
	struct thread_pool *pool = worker->pool;

	if (!list_empty(&pool->queue) || pool->nr_searching > 1 || pool->nr_cpus == 1 ||
	    is_moving(pool, worker->now_ns) || !spin_is_allowed(&pool->spin) ||
	    pool->mailbox->is_asleep)
		return;
	deliver_results(pool);
	pthread_mutex_unlock(&pool->lock);
	mailbox_wake(pool->mailbox);
	spin_until(&pool->spin, worker->now_ns + SPIN_NS);
	while (spin_goes_on(&pool->spin) && !pool->nr_queued)
		cpu_relax();
	spin_succeeded(&pool->spin, false);
	worker->now_ns = pool->spin.now_ns;
	pthread_mutex_lock(&pool->lock);
}

/*
 * Whether the results can wait for some more. A loop that is awake gets them in two halves. One that
 * sleeps is woken in time to refill the queue, unless it would then only take the CPU from the worker.
 */
static bool can_delay_results(struct thread_pool *pool, uint64_t now_ns)
{
	bool is_early = pool->mailbox->is_asleep ? backlog_ns(pool) > SPIN_NS :
						   pool->nr_finished < pool->nr_queued;

	return is_moving(pool, now_ns) && (is_early || pool->nr_cpus == 1) &&
	       leave_to_watchdog(pool);
}

/* The caller has the lock, which this releases, and counts as searching. Returns NULL to end. */
static struct io *take_job(struct worker *worker, bool has_run_one)
{
	struct thread_pool *pool = worker->pool;
	bool delays_results = false;

	if (has_run_one)
		spin_for_job(worker);
	while (!worker->is_retired &&
	       !(has_job_to_take(pool) && (has_run_one || needs_help(pool, worker->now_ns)))) {
		sleep_until_woken(worker);
		has_run_one = false;
	}
	pool->nr_searching--;
	worker->job = worker->is_retired ? NULL : to_io(list_pop(&pool->queue));
	if (worker->job) {
		worker->job->job_state = JOB_TAKEN;
		count(&pool->nr_queued, -1);
		count(&pool->nr_running, 1);
		pool->taken_ns = worker->now_ns;
		pool->last_taker = io_has(worker->job, IO_SLOW) ? NULL : worker;
		delays_results = has_run_one && can_delay_results(pool, worker->now_ns);
	}
	if (!delays_results)
		deliver_results(pool);
	unlock_and_wake(pool, worker->now_ns);
	if (!delays_results)
		mailbox_wake(pool->mailbox);
	return worker->job;
}

/* This takes the lock. */
static void finish_job(struct worker *worker)
{
	struct thread_pool *pool = worker->pool;
	uint64_t began_ns = worker->now_ns, took_ns;

	worker->now_ns = spin_now();
	/* The cap keeps one job that was preempted from making all look slow. */
	took_ns = min_time(worker->now_ns - began_ns, 4 * SLOW_JOB_NS);
	pthread_mutex_lock(&pool->lock);
	pool->job_ns = (7 * pool->job_ns + took_ns) / 8;
	count(&pool->nr_running, -1);
	pool->nr_searching++;
	if (pool->last_taker == worker)
		pool->last_taker = NULL;
	if (worker->waits_for_peer)
		pool->nr_peer_waits--;
	else
		end_slow_job(pool, worker->job);
	worker->waits_for_peer = false;
	list_prepend(&pool->finished, &worker->job->task.link);
	pool->nr_finished++;
}

static void *run_worker(void *arg)
{
	struct worker *worker = current = arg;

	pthread_mutex_lock(&worker->pool->lock);
	worker->now_ns = spin_now();
	for (struct io *io = take_job(worker, false); io; io = take_job(worker, true)) {
		int result = io_call_blocking(io);

		if (worker->is_abandoned) {
			free(worker);
			break;
		}
		io->result = result;
		finish_job(worker);
	}
	current = NULL;
	return NULL;
}

/* The worker inherits the restrictions of the calling thread, and its CPUs. */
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
	pool->nr_searching++;
	pool->nr_cpus = thread_count_cpus();
	return 0;
}

/* Start workers until there are @nr_wanted, or as many as the limit allows. */
static int grow(struct thread_pool *pool, uint32_t nr_wanted)
{
	int err = 0;

	while (!err && pool->nr_threads < min_size(nr_wanted, thread_limit(pool)))
		err = start_worker(pool);
	return err;
}

/* Takes all of @ios, unless it fails. It does so only if it has no worker and cannot start one. */
int thread_pool_submit(struct thread_pool *pool, struct list *ios, struct hand_off *hand_off)
{
	uint64_t now_ns = spin_now();
	uint32_t nr_before;
	int err;

	pthread_mutex_lock(&pool->lock);
	nr_before = pool->nr_threads;
	hand_off->due_ns = now_ns + SPIN_NS +
			   (pool->nr_searching || pool->last_taker ? 0 : WAKE_DELAY_NS);
	err = grow(pool, 1);
	while (!err && !list_empty(ios)) {
		struct io *io = to_io(list_pop(ios));

		if (io_has(io, IO_SLOW) && !has_room_for_slow_job(pool)) {
			io->job_state = JOB_HELD;
			list_append(&pool->held, &io->task.link);
		} else {
			enqueue(pool, io);
		}
	}
	grow(pool, pool->nr_queued + pool->nr_running);
	hand_off->has_new_workers = pool->nr_threads > nr_before;
	if (pool->nr_cpus <= 1 || backlog_ns(pool) > WAKE_DELAY_NS)
		hand_off->due_ns = 0;
	unlock_and_wake(pool, now_ns);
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
		count(&pool->nr_queued, -1);
		end_slow_job(pool, io);
	} else {
		/* The job reads this without the lock. */
		__atomic_store_n(&io->job_state, JOB_CANCELLED, __ATOMIC_RELAXED);
	}
	unlock_and_wake(pool, spin_now());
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
		count(&pool->nr_running, -1);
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
	unlock_and_wake(pool, spin_now());
	return is_ours;
}

/* Retire the @nr_old oldest workers. */
static void retire(struct thread_pool *pool, uint32_t nr_old)
{
	for (pool->nr_threads -= nr_old; nr_old; nr_old--) {
		struct worker *worker = to_worker(pool->workers.next);

		worker->is_retired = true;
		list_move_to_end(&pool->retired, &worker->link);
		if (worker->is_asleep) {
			end_sleep(pool, worker);
			wake(&worker->is_asleep);
		}
	}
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
	nr_wanted = min_size(nr_old, pool->nr_queued + pool->nr_running);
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
	*pool = (struct thread_pool){
		.name = name,
		.mailbox = mailbox,
		.max_threads = max_threads,
		/* It is held for far less time than a sleep would take. */
		.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
		.job_ns = 2 * SLOW_JOB_NS,
	};
	list_init(&pool->sleepers);
	list_init(&pool->finished);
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
		grow(pool, pool->nr_queued + pool->nr_running);
	unlock_and_wake(pool, spin_now());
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
