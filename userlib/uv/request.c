// SPDX-License-Identifier: MIT
/* Filling in a request as libuv would, and passing one to libuv. */
#include <string.h>

#include "uv/request.h"

/* Give @req the fields that libuv's has at its callback, apart from the result. */
int request_init(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req,
		 const struct file_call *call, uv_fs_cb cb)
{
	size_t size = call->path ? strlen(call->path) + 1 : 0;
	char *path = size ? uv->malloc(size) : NULL;

	if (size && !path)
		return UV_ENOMEM;
	req->type = UV_FS;
	req->fs_type = call->type;
	req->loop = loop;
	req->cb = cb;
	req->result = 0;
	req->ptr = NULL;
	req->path = size ? memcpy(path, call->path, size) : NULL;
	req->new_path = NULL;
	req->file = call->fd;
	req->flags = call->flags;
	req->mode = call->mode;
	req->nbufs = 0;
	req->bufs = NULL;
	req->off = call->offset;
	/* uv_cancel() takes work that has no function for work that has run, and answers UV_EBUSY. */
	req->work_req = (struct uv__work){ .loop = loop };
	return 0;
}

/* Undo request_init(). */
void request_discard(const struct libuv *uv, uv_fs_t *req)
{
	if (req->path)
		uv->free((void *)req->path);
}

/* Without @cb the call is synchronous, and any thread may make it. */
int call_libuv(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req, const struct file_call *call,
	       uv_fs_cb cb)
{
	switch (call->type) {
	case UV_FS_OPEN:
		return uv->fs_open(loop, req, call->path, call->flags, call->mode, cb);
	case UV_FS_CLOSE:
		return uv->fs_close(loop, req, call->fd, cb);
	case UV_FS_READ:
		return uv->fs_read(loop, req, call->fd, &call->buf, 1, call->offset, cb);
	case UV_FS_STAT:
		return uv->fs_stat(loop, req, call->path, cb);
	case UV_FS_LSTAT:
		return uv->fs_lstat(loop, req, call->path, cb);
	case UV_FS_FSTAT:
		return uv->fs_fstat(loop, req, call->fd, cb);
	case UV_FS_ACCESS:
		return uv->fs_access(loop, req, call->path, call->flags, cb);
	default:
		assert(call->type == UV_FS_READLINK);
		return uv->fs_readlink(loop, req, call->path, cb);
	}
}

/* This is the callback that libuv gets, for a request that track_request() is then given. */
void release_claim_and_call_back(uv_fs_t *req)
{
	claim_release(state_of(req)->claim);
	req->cb = state_of(req)->cb;
	req->cb(req);
}

/* Hold @claim until the request's callback, unless libuv has refused it. Returns @err. */
int track_request(uv_fs_t *req, uv_fs_cb cb, struct claim claim, int err)
{
	claim_hold(claim);
	if (err) {
		claim_release(claim);
		req->cb = cb;
		return err;
	}
	state_of(req)->cb = cb;
	state_of(req)->claim = claim;
	return 0;
}

int pass_to_libuv(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req,
		  const struct file_call *call, uv_fs_cb cb)
{
	if (call->fd < 0)
		return call_libuv(uv, loop, req, call, cb);
	return track_request(req, cb, claim_descriptor(call->fd),
			     call_libuv(uv, loop, req, call, release_claim_and_call_back));
}
