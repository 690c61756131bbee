// SPDX-License-Identifier: MIT
/*
 * The calls that can bypass libuv's thread pool. Each starts before it returns, as libuv's does:
 * inline if it cannot wait, or else on a worker of finloop's. The workers also take most of a burst.
 */
#include "uv/host.h"
#include "uv/passed.h"

/* After this many in a round the loop's thread is the bottleneck, and another CPU is faster. */
#define MAX_INLINE_BATCH 8

static bool is_free_regular_file(int fd)
{
	uint64_t inode;

	return find_regular_inode(fd, &inode) && !inode_is_claimed(inode);
}

/* Whether a call in flight has to come first: see order.h. try_stat() checks its own result. */
static bool must_queue(const struct file_call *call)
{
	bool reads = call->type == UV_FS_READ;

	if (any_change_in_flight())
		return true;
	if ((call->type == UV_FS_CLOSE || (reads && call->offset < 0)) &&
	    descriptor_is_claimed(call->fd))
		return true;
	return reads && any_write_in_flight() && !is_free_regular_file(call->fd);
}

/* A read of anything else may wait for ever, and a stat may be of a file that is being written. */
static bool suits_worker(const struct file_call *call)
{
	switch (call->type) {
	case UV_FS_READ:
		return is_free_regular_file(call->fd);
	case UV_FS_STAT:
	case UV_FS_LSTAT:
		return !any_write_in_flight();
	case UV_FS_FSTAT:
		return !any_write_in_flight() || is_free_regular_file(call->fd);
	default:
		return true;
	}
}

static bool start_on_worker(struct host *host, uv_fs_t *req, const struct file_call *call)
{
	return host->has_workers && suits_worker(call) && !job_start(host, req, call);
}

/* Returns false, with nothing done, if the call has to go to libuv. */
static bool bypass(struct host *host, uv_loop_t *loop, uv_fs_t *req, const struct file_call *call,
		   uv_fs_cb cb)
{
	bool started;

	if (request_init(host->uv, loop, req, call, cb))
		return false;
	if (host->has_several_cpus && host->inline_calls >= MAX_INLINE_BATCH)
		started = start_on_worker(host, req, call) || finish_inline(host, req, call);
	else
		started = finish_inline(host, req, call) || start_on_worker(host, req, call);
	if (started)
		count_active_request(loop, 1);
	else
		request_discard(host->uv, req);
	return started;
}

static int start(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req,
		 const struct file_call *call, uv_fs_cb cb)
{
	if (!is_tracked(uv, req, cb) || (call->fd < 0 && !call->path))
		return call_libuv(uv, loop, req, call, count_untracked(cb));
	if (must_queue(call)) {
		jobs_move_to_libuv(uv, loop);
	} else {
		struct host *host = host_get(uv, loop);

		if (host && bypass(host, loop, req, call, cb))
			return 0;
	}
	count_call(WAY_LIBUV);
	return pass_to_libuv(uv, loop, req, call, cb);
}

#define START(...)    start(CALLERS_LIBUV(), loop, req, &(struct file_call){ __VA_ARGS__ }, cb)
#define ON_PATH(kind) .type = (kind), .fd = -1, .path = path

int uv_fs_open(uv_loop_t *loop, uv_fs_t *req, const char *path, int flags, int mode, uv_fs_cb cb)
{
	if (flags & (O_CREAT | O_TRUNC))
		return PASS(fs_open, CLAIM_CHANGE, path, flags, mode);
	if (flags & O_ACCMODE)
		return PASS(fs_open, NO_CLAIM, path, flags, mode);
	return START(ON_PATH(UV_FS_OPEN), .flags = flags, .mode = mode);
}

int uv_fs_close(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return START(.type = UV_FS_CLOSE, .fd = file);
}

int uv_fs_read(uv_loop_t *loop, uv_fs_t *req, uv_file file, const uv_buf_t bufs[],
	       unsigned int nbufs, int64_t offset, uv_fs_cb cb)
{
	if (!bufs || nbufs != 1)
		return PASS(fs_read, claim_descriptor(file), file, bufs, nbufs, offset);
	return START(.type = UV_FS_READ, .fd = file, .buf = bufs[0], .offset = offset);
}

int uv_fs_stat(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_STAT));
}

int uv_fs_lstat(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_LSTAT));
}

int uv_fs_fstat(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return START(.type = UV_FS_FSTAT, .fd = file);
}

int uv_fs_access(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_ACCESS), .flags = mode);
}

int uv_fs_readlink(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_READLINK));
}
