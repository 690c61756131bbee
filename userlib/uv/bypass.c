// SPDX-License-Identifier: MIT
/*
 * The calls that can bypass libuv's thread pool. Each starts before it returns, as libuv's does:
 * inline if it cannot wait, or else on a worker of finloop's. The workers also take most of a burst.
 */
#include <limits.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "uv/host.h"
#include "uv/passed.h"

/* What may run inline between two rounds of callbacks. */
#define MAX_INLINE_CALLS 1024
#define MAX_INLINE_BYTES (4 << 20)

/* After this many in a round the loop's thread is the bottleneck, and another CPU is faster. */
#define MAX_INLINE_BATCH 8

static uv_timespec_t to_timespec(struct statx_timestamp time)
{
	return (uv_timespec_t){ time.tv_sec, time.tv_nsec };
}

static int try_stat(struct host *host, uv_fs_t *req, int dirfd, const char *path, int flags)
{
	struct statx st;
	int err = fin_fs_try_stat(host->loop, dirfd, path, flags, &st);

	if (err)
		return err;
	if (inode_is_claimed(st.stx_ino))
		return -EAGAIN;
	req->statbuf = (uv_stat_t){
		.st_dev = makedev(st.stx_dev_major, st.stx_dev_minor),
		.st_mode = st.stx_mode,
		.st_nlink = st.stx_nlink,
		.st_uid = st.stx_uid,
		.st_gid = st.stx_gid,
		.st_rdev = makedev(st.stx_rdev_major, st.stx_rdev_minor),
		.st_ino = st.stx_ino,
		.st_size = st.stx_size,
		.st_blksize = st.stx_blksize,
		.st_blocks = st.stx_blocks,
		.st_atim = to_timespec(st.stx_atime),
		.st_mtim = to_timespec(st.stx_mtime),
		.st_ctim = to_timespec(st.stx_ctime),
		.st_birthtim = to_timespec(st.stx_btime),
	};
	req->ptr = &req->statbuf;
	return 0;
}

static int try_readlink(struct host *host, uv_fs_t *req)
{
	char target[PATH_MAX];
	int len = fin_fs_try_readlink(host->loop, AT_FDCWD, req->path, target);

	if (len < 0)
		return len;
	req->ptr = host->uv->malloc(len + 1);
	if (!req->ptr)
		return -EAGAIN;
	memcpy(req->ptr, target, len + 1);
	return 0;
}

static ssize_t try_read(struct host *host, const struct file_call *call)
{
	ssize_t len = fin_fs_try_read(host->loop, call->fd, call->buf.base, call->buf.len,
				      call->offset < 0 ? FIN_POSITION : call->offset);

	if (len > 0)
		host->inline_bytes += len;
	return len;
}

/* Returns the call's result, or -EAGAIN. */
static ssize_t try_inline(struct host *host, uv_fs_t *req, const struct file_call *call)
{
	if (host->inline_calls >= MAX_INLINE_CALLS || host->inline_bytes >= MAX_INLINE_BYTES)
		return -EAGAIN;
	switch (call->type) {
	case UV_FS_OPEN:
		return fin_fs_try_open(host->loop, AT_FDCWD, call->path, call->flags);
	case UV_FS_CLOSE:
		return fin_fs_try_close(host->loop, call->fd);
	case UV_FS_READ:
		return try_read(host, call);
	case UV_FS_STAT:
		return try_stat(host, req, AT_FDCWD, call->path, 0);
	case UV_FS_LSTAT:
		return try_stat(host, req, AT_FDCWD, call->path, AT_SYMLINK_NOFOLLOW);
	case UV_FS_FSTAT:
		return try_stat(host, req, call->fd, "", AT_EMPTY_PATH);
	case UV_FS_ACCESS:
		return fin_fs_try_access(host->loop, AT_FDCWD, call->path, call->flags);
	default:
		return try_readlink(host, req);
	}
}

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

static bool finish_inline(struct host *host, uv_fs_t *req, const struct file_call *call)
{
	ssize_t result = try_inline(host, req, call);

	if (result == -EAGAIN)
		return false;
	req->result = result;
	host->inline_calls++;
	host_add_finished(host, req);
	host_wake(host);
	count_call(WAY_INLINE);
	return true;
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
	forget_descriptor(file);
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
