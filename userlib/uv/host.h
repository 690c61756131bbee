/* SPDX-License-Identifier: MIT */
/* A host is one of libuv's loops, with the finloop loop that is embedded in it, and its calls. */
#ifndef UV_HOST_H
#define UV_HOST_H

#include <assert.h>

#include <finloop/finloop.h>

#include "util/list.h"
#include "uv/libuv.h"
#include "uv/order.h"

struct host {
	const struct libuv *uv;
	uv_poll_t poll; /* It polls fin_loop_fd(). */
	struct fin_loop *loop;
	struct fin_hook *idle; /* While it is active, that descriptor stays readable. */
	bool is_kept_readable;
	bool is_collecting; /* on_readable() is running that loop, and sees to what it finishes. */

	struct list finished; /* Requests whose callbacks are due. */
	size_t inline_calls;  /* These two count from the last round of callbacks. */
	size_t inline_bytes;

	/* A pool of one thread ends each call before the next, and a worker beside it would not. */
	bool has_workers;
	bool has_several_cpus;
	sigset_t worker_signals; /* Those that a worker must not block. */
	size_t nr_requests;	 /* Those that have bypassed libuv, until their callbacks. */
	size_t nr_jobs;		 /* Those of them that the workers have. */
	uint64_t checked_ms;	 /* When workers_lag was last found out, by libuv's clock. */
	bool workers_lag;
	const struct job *last_write; /* The latest job that writes, until it has its result. */
	struct list spare_jobs;
	size_t nr_spare_jobs;
};

/* A call that can bypass libuv's thread pool. Only the arguments that its type uses are set. */
struct file_call {
	uv_fs_type type;
	const char *path;
	uv_file fd; /* It is -1 for a call on a path. */
	int flags;
	int mode;
	const uv_buf_t *bufs;
	unsigned int nbufs;
	int64_t offset;

	struct claim claim; /* What it holds, if it has to be queued. */
};

/* It lies in the request's reserved words, which libuv does not use. */
union request_state {
	struct list link; /* On its host's list of finished requests. */
	struct job *job;  /* While a worker has the call. */
	struct {	  /* While libuv has it. */
		uv_fs_cb cb;
		struct claim claim;
	};
};

static_assert(sizeof(union request_state) <= sizeof(((uv_fs_t *)NULL)->reserved), "it has to fit");

static inline union request_state *state_of(uv_fs_t *req)
{
	return (union request_state *)req->reserved;
}

/* The requests that keep libuv's loop alive are only a count. */
static inline void count_request(struct host *host, int change)
{
	host->poll.loop->active_reqs.count += change;
	host->nr_requests += change;
}

/* calls.c */
int call_libuv(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req, const struct file_call *call,
	       uv_fs_cb cb);

/* bypass.c */
bool bypass(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req, struct file_call *call,
	    uv_fs_cb cb);

/* job.c */
bool job_start(struct host *host, uv_fs_t *req, const struct file_call *call);
bool jobs_are_slow(struct host *host);
uint16_t jobs_inode_to_write(const struct host *host, int fd);
void jobs_free_spares(struct host *host);
void jobs_offer_to_libuv(const struct libuv *uv);
void jobs_put_returned_offers(void);

/* host.c */
struct host *host_get(const struct libuv *uv, uv_loop_t *loop);
void host_finish(struct host *host, uv_fs_t *req);

#endif
