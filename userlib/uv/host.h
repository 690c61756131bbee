/* SPDX-License-Identifier: MIT */
/* A host is one of libuv's loops, with the finloop loop that is embedded in it. */
#ifndef UV_HOST_H
#define UV_HOST_H

#include <finloop/finloop.h>

#include "uv/request.h"

struct host {
	const struct libuv *uv;
	uv_poll_t poll; /* It polls fin_loop_fd(). */
	struct fin_loop *loop;
	struct fin_hook *idle; /* While it is active, that descriptor stays readable. */
	bool is_kept_readable;

	struct list finished; /* Requests whose callbacks are due. */
	size_t inline_calls;  /* These two count from the last round of callbacks. */
	size_t inline_bytes;

	/* A pool of one thread ends each call before the next, and a worker beside it would not. */
	bool has_workers;
	bool has_several_cpus;
	struct list jobs; /* Those that a worker may have yet to start, oldest first. */
	size_t nr_jobs;	  /* All that finloop has. */
};

/* host.c */
struct host *host_find(const struct libuv *uv, uv_loop_t *loop);
struct host *host_get(const struct libuv *uv, uv_loop_t *loop);
void host_add_finished(struct host *host, uv_fs_t *req);
void host_wake(struct host *host);

/* inline.c */
bool finish_inline(struct host *host, uv_fs_t *req, const struct file_call *call);

/* job.c */
int job_start(struct host *host, uv_fs_t *req, const struct file_call *call);
void jobs_move_to_libuv(const struct libuv *uv, uv_loop_t *loop);

/* The requests that keep libuv's loop alive are only a count. */
static inline void count_active_request(uv_loop_t *loop, int change)
{
	loop->active_reqs.count += change;
}

#endif
