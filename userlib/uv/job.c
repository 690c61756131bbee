// SPDX-License-Identifier: MIT
/*
 * A call that could wait for storage is a job for one of finloop's workers. They take it more cheaply
 * than libuv's pool does, and have no hashes or lookups to do. A worker makes libuv's own synchronous
 * call, so the results and errors are libuv's.
 *
 * A loop's jobs start in order. So that no call in libuv's queue overtakes them, they are first put in
 * that queue too. Whichever thread comes to a job first makes the call, and the worker reports it.
 */
#include <stdlib.h>
#include <string.h>

#include "uv/host.h"

#define MAX_SPARE_JOBS 256

/* A job that has taken this long is waiting for storage, or is behind others that are. */
#define LAG_MS 2

struct job {
	struct list link;
	struct host *host;
	uv_fs_t *req;
	fin_op op;
	uint64_t queued_ms;
	atomic_uint refs; /* Its host has one, and so has its offer to libuv. */

	pthread_mutex_t lock; /* It is held during the call, and guards the changes to is_taken. */
	atomic_bool is_taken;
	struct file_call call;
	uv_fs_t outcome;

	uv_work_t offer;
	uv_work_t stand_in; /* For a worker that could not be started. */
	uv_buf_t bufs[];
};

/* The jobs of all loops, oldest first. */
static struct {
	pthread_mutex_t lock; /* Guards the lists. It is taken before the lock of a job. */
	struct list fresh;
	struct list offered; /* Those that no call in libuv's queue can overtake. */
	/*
	 * An offer may outlast the job, and must not keep a program's loop from closing. So offers
	 * belong to this one, which is only what libuv's threads need to return work: a list, its lock
	 * and a wake-up that is always pending.
	 */
	uv_loop_t sink;
} jobs;

static struct list *returned_offers(void)
{
	return (struct list *)&jobs.sink.wq;
}

/* A child of fork() must not repeat its parent's writes. */
static void init_jobs(void)
{
	pthread_mutex_init(&jobs.lock, NULL);
	list_init(&jobs.fresh);
	list_init(&jobs.offered);
	list_init(returned_offers());
	pthread_mutex_init(&jobs.sink.wq_mutex, NULL);
	jobs.sink.wq_async.pending = 1;
}

static void set_up(void)
{
	init_jobs();
	pthread_atfork(NULL, NULL, init_jobs);
}

/* A constructor would be too late for the calls that other libraries make in theirs. */
static void lock_jobs(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, set_up);
	pthread_mutex_lock(&jobs.lock);
}

static struct job *to_job(struct list *link)
{
	return container_of(link, struct job, link);
}

/* Every job has room for one buffer. */
static struct job *get_job(struct host *host, unsigned int nbufs)
{
	if (nbufs > 1 || !host->nr_spare_jobs)
		return malloc(sizeof(struct job) + (nbufs ?: 1) * sizeof(uv_buf_t));
	host->nr_spare_jobs--;
	return to_job(list_pop(&host->spare_jobs));
}

/* @host is NULL for an offer, which may outlive the job's host. */
static void put_job(struct host *host, struct job *job)
{
	if (--job->refs)
		return;
	if (!host || host->nr_spare_jobs == MAX_SPARE_JOBS) {
		free(job);
		return;
	}
	list_prepend(&host->spare_jobs, &job->link);
	host->nr_spare_jobs++;
}

void jobs_free_spares(struct host *host)
{
	while (host->nr_spare_jobs)
		free(get_job(host, 0));
}

/* The caller has the job's lock, which this releases. */
static void call_once_and_unlock(struct job *job)
{
	if (!atomic_exchange(&job->is_taken, true)) {
		int err = call_libuv(job->host->uv, NULL, &job->outcome, &job->call, NULL);

		if (!job->outcome.result)
			job->outcome.result = err;
	}
	pthread_mutex_unlock(&job->lock);
}

/* When this returns, the call has been made or cancelled. */
static void see_through(struct job *job)
{
	pthread_mutex_lock(&job->lock);
	call_once_and_unlock(job);
}

static ssize_t run(void *ctx)
{
	static _Thread_local bool has_signals;
	struct job *job = ctx;

	if (!has_signals)
		pthread_sigmask(SIG_UNBLOCK, &job->host->worker_signals, NULL);
	has_signals = true;
	see_through(job);
	return 0;
}

/* Only its address is used. In a request's work_req, it tells uv_cancel() that there is a job. */
static void job_mark(struct uv__work *work, int status)
{
}

static void finish(struct job *job)
{
	uv_fs_t *req = job->req;

	req->work_req.done = NULL;
	req->result = job->outcome.result;
	req->ptr = job->outcome.ptr;
	if (req->ptr == &job->outcome.statbuf) {
		req->statbuf = job->outcome.statbuf;
		req->ptr = &req->statbuf;
	}
	lock_jobs();
	list_remove(&job->link);
	pthread_mutex_unlock(&jobs.lock);
	claim_release(job->call.claim);
	if (job->host->last_write == job)
		job->host->last_write = NULL;
	host_finish(job->host, req);
	put_job(job->host, job);
}

static void run_stand_in(uv_work_t *work)
{
	see_through(container_of(work, struct job, stand_in));
}

static void stand_in_ended(uv_work_t *work, int status)
{
	finish(container_of(work, struct job, stand_in));
}

static void ended(void *ctx, ssize_t result)
{
	struct job *job = ctx;
	struct host *host = job->host;

	host->nr_jobs--;
	if (!result || result == -ECANCELED) {
		finish(job);
		return;
	}
	recount_call(WAY_WORKER, WAY_LIBUV);
	host->uv->queue_work(job->req->loop, &job->stand_in, run_stand_in, stand_in_ended);
}

/* @req has been filled in. Returns false, with nothing done, for lack of memory. */
bool job_start(struct host *host, uv_fs_t *req, const struct file_call *call)
{
	struct job *job = get_job(host, call->nbufs);

	if (!job)
		return false;
	job->host = host;
	job->req = req;
	job->queued_ms = req->loop->time;
	atomic_init(&job->refs, 1);
	pthread_mutex_init(&job->lock, NULL);
	atomic_init(&job->is_taken, false);
	job->call = *call;
	job->call.path = req->path;
	if (call->nbufs)
		job->call.bufs = memcpy(job->bufs, call->bufs, call->nbufs * sizeof(uv_buf_t));
	job->op = fin_work(host->loop, run, ended, job);
	if (job->op < 0) {
		free(job);
		return false;
	}
	req->work_req.done = job_mark;
	state_of(req)->job = job;
	host->nr_jobs++;
	if (call->type == UV_FS_WRITE)
		host->last_write = job;
	count_call(WAY_WORKER);
	claim_hold(call->claim);
	lock_jobs();
	list_append(&jobs.fresh, &job->link);
	pthread_mutex_unlock(&jobs.lock);
	return true;
}

/*
 * The index of @fd's inode if the latest write is for @fd and has yet to begin, and otherwise 0. After
 * that write a worker may close the descriptor, before the loop has heard of either.
 */
uint16_t jobs_inode_to_write(const struct host *host, int fd)
{
	const struct job *last = host->last_write;

	return last && last->call.fd == fd && !last->is_taken ? last->call.claim.inode : 0;
}

static bool oldest_job_lags(const struct host *host, const struct list *list)
{
	struct list *pos;

	list_for_each(pos, list) {
		if (to_job(pos)->host == host)
			return host->checked_ms - to_job(pos)->queued_ms >= LAG_MS;
	}
	return false;
}

/* Whether a new job might wait for a worker. The answer stands until libuv's clock moves. */
bool jobs_are_slow(struct host *host)
{
	if (host->checked_ms != host->poll.loop->time) {
		host->checked_ms = host->poll.loop->time;
		lock_jobs();
		host->workers_lag = oldest_job_lags(host, &jobs.offered) ||
				    oldest_job_lags(host, &jobs.fresh);
		pthread_mutex_unlock(&jobs.lock);
	}
	return host->workers_lag;
}

static void run_offer(uv_work_t *work)
{
	struct job *job = container_of(work, struct job, offer);

	if (!pthread_mutex_trylock(&job->lock))
		call_once_and_unlock(job);
}

/* When a call in libuv's queue ends, so have nearly all the offers that were made ahead of it. */
void jobs_put_returned_offers(void)
{
	pthread_mutex_lock(&jobs.sink.wq_mutex);
	while (!list_empty(returned_offers()))
		put_job(NULL, container_of((void *)list_pop(returned_offers()), struct job,
					   offer.work_req.wq));
	pthread_mutex_unlock(&jobs.sink.wq_mutex);
}

void jobs_offer_to_libuv(const struct libuv *uv)
{
	lock_jobs();
	while (!list_empty(&jobs.fresh)) {
		struct job *job = to_job(jobs.fresh.next);

		list_move_to_end(&jobs.offered, &job->link);
		if (job->is_taken)
			continue;
		job->refs++;
		uv->queue_work(&jobs.sink, &job->offer, run_offer, NULL);
	}
	pthread_mutex_unlock(&jobs.lock);
}

static int cancel(struct job *job)
{
	bool was_taken;

	if (pthread_mutex_trylock(&job->lock))
		return UV_EBUSY;
	was_taken = atomic_exchange(&job->is_taken, true);
	if (!was_taken) {
		job->outcome.result = UV_ECANCELED;
		job->outcome.ptr = NULL;
	}
	pthread_mutex_unlock(&job->lock);
	if (was_taken)
		return UV_EBUSY;
	fin_op_cancel(job->host->loop, job->op);
	return 0;
}

int uv_cancel(uv_req_t *req)
{
	const struct libuv *uv = CALLERS_LIBUV();

	if (uv->is_known && req->type == UV_FS && ((uv_fs_t *)req)->work_req.done == job_mark)
		return cancel(state_of((uv_fs_t *)req)->job);
	return uv->cancel(req);
}

static void finish_writes_in(struct list *list)
{
	struct list *pos;

	list_for_each(pos, list) {
		if (to_job(pos)->call.type == UV_FS_WRITE)
			see_through(to_job(pos));
	}
}

/* At exit, libuv's threads empty their queue. Of our jobs, only the writes outlast the process. */
static __attribute__((destructor)) void finish_writes(void)
{
	if (!any_write_in_flight())
		return;
	lock_jobs();
	finish_writes_in(&jobs.offered);
	finish_writes_in(&jobs.fresh);
	pthread_mutex_unlock(&jobs.lock);
}

void uv_library_shutdown(void)
{
	finish_writes();
	CALLERS_LIBUV()->library_shutdown();
}
