/* SPDX-License-Identifier: MIT */
/* A file call's arguments, and what this library keeps in its uv_fs_t until the callback. */
#ifndef UV_REQUEST_H
#define UV_REQUEST_H

#include <assert.h>

#include "util/list.h"
#include "uv/libuv.h"
#include "uv/order.h"

/* A call that can bypass libuv's thread pool. Only the members that its type uses are set. */
struct file_call {
	uv_fs_type type;
	const char *path;
	uv_file fd; /* It is -1 for a call on a path. */
	int flags;
	int mode;
	uv_buf_t buf;
	int64_t offset;
};

/* It lies in the request's reserved words, which libuv does not use. */
struct request_state {
	struct list link; /* On its host's list of finished requests. */
	uv_fs_cb cb;	  /* The program's callback, while libuv has ours. */
	struct claim claim;
};

static_assert(sizeof(struct request_state) <= sizeof(((uv_fs_t *)NULL)->reserved), "it has to fit");

static inline struct request_state *state_of(uv_fs_t *req)
{
	return (struct request_state *)req->reserved;
}

/* request.c */
int request_init(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req,
		 const struct file_call *call, uv_fs_cb cb);
void request_discard(const struct libuv *uv, uv_fs_t *req);
int call_libuv(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req, const struct file_call *call,
	       uv_fs_cb cb);
int pass_to_libuv(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req,
		  const struct file_call *call, uv_fs_cb cb);
void release_claim_and_call_back(uv_fs_t *req);
int track_request(uv_fs_t *req, uv_fs_cb cb, struct claim claim, int err);

#endif
