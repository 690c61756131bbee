// SPDX-License-Identifier: MIT
/*
 * A call that would wait for storage is a job for one of finloop's workers, so that it does not queue
 * behind the hashes and lookups in libuv's pool. The worker makes libuv's own synchronous call.
 */
#include "uv/host.h"

struct job {
	struct list link;
	struct host *host;
	uv_fs_t *req; /* NULL once the call has been taken back from the workers. */
	struct file_call call;
	atomic_bool is_taken; /* Whoever sets it, a worker or the loop, makes the call. */
	uv_fs_t outcome;
};

static struct claim claim_of(const struct job *job)
{
	return job->call.fd < 0 ? NO_CLAIM : claim_descriptor(job->call.fd);
}

static ssize_t run(void *ctx)
{
	struct job *job = ctx;

	if (!atomic_exchange(&job->is_taken, true))
		call_libuv(job->host->uv, NULL, &job->outcome, &job->call, NULL);
	return 0;
}

static void copy_outcome(uv_fs_t *req, const uv_fs_t *outcome)
{
	req->result = outcome->result;
	req->ptr = outcome->ptr;
	if (outcome->ptr == &outcome->statbuf) {
		req->statbuf = outcome->statbuf;
		req->ptr = &req->statbuf;
	}
}

static void move_to_libuv(struct job *job)
{
	const struct libuv *uv = job->host->uv;
	uv_fs_t *req = job->req;
	int err;

	/* libuv initialises the request again, with a new copy of the path. */
	job->req = NULL;
	err = pass_to_libuv(uv, req->loop, req, &job->call, req->cb);
	claim_release(claim_of(job));
	if (err) {
		req->path = job->call.path;
		req->result = err;
		host_add_finished(job->host, req);
		host_wake(job->host);
		return;
	}
	count_active_request(req->loop, -1);
	count_call(WAY_LIBUV);
	if (job->call.path)
		uv->free((void *)job->call.path);
}

/* It has not run if no worker could be started. */
static void ended(void *ctx, ssize_t result)
{
	struct job *job = ctx;
	struct host *host = job->host;

	if (!job->is_taken) {
		move_to_libuv(job);
	} else if (job->req) {
		count_call(WAY_WORKER);
		claim_release(claim_of(job));
		copy_outcome(job->req, &job->outcome);
		host_add_finished(host, job->req);
	}
	list_remove(&job->link);
	host->nr_jobs--;
	fin_block_put(host->loop, job);
}

/* @req has been through request_init(). */
int job_start(struct host *host, uv_fs_t *req, const struct file_call *call)
{
	struct job *job = fin_block_get(host->loop, sizeof(*job));
	fin_op op;

	if (!job)
		return -ENOMEM;
	job->host = host;
	job->req = req;
	job->call = *call;
	job->call.path = req->path;
	atomic_init(&job->is_taken, false);
	op = fin_work(host->loop, run, ended, job);
	if (op < 0) {
		fin_block_put(host->loop, job);
		return (int)op;
	}
	claim_hold(claim_of(job));
	list_append(&host->jobs, &job->link);
	host->nr_jobs++;
	return 0;
}

/*
 * Put the jobs that have not started in libuv's queue, so that the next call there follows them. One
 * that cannot wait is made now instead, since libuv's pool may be busy with other work.
 */
void jobs_move_to_libuv(const struct libuv *uv, uv_loop_t *loop)
{
	struct host *host = host_find(uv, loop);

	while (host && !list_empty(&host->jobs)) {
		struct job *job = container_of(list_pop(&host->jobs), struct job, link);

		if (atomic_exchange(&job->is_taken, true))
			continue;
		if (finish_inline(host, job->req, &job->call)) {
			job->req = NULL;
			claim_release(claim_of(job));
		} else {
			move_to_libuv(job);
		}
	}
}

/* Only libuv can cancel a call that has not started, and tell at once whether it did. */
int uv_cancel(uv_req_t *req)
{
	const struct libuv *uv = CALLERS_LIBUV();

	if (uv->is_known && req->type == UV_FS && ((uv_fs_t *)req)->loop)
		jobs_move_to_libuv(uv, ((uv_fs_t *)req)->loop);
	return uv->cancel(req);
}
