// SPDX-License-Identifier: MIT
/*
 * Choosing the way for a call that can bypass libuv's thread pool. It is made at once, on the loop's
 * thread, if it cannot wait and has no call to follow. Otherwise it is a job for a worker.
 */
#include <limits.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "uv/host.h"

/* What may run inline between two rounds of callbacks. */
#define MAX_INLINE_CALLS 1024
#define MAX_INLINE_BYTES (4 << 20)

/* With this many calls in flight the loop's thread is the bottleneck, and another CPU is faster. */
#define MIN_BURST 8

/*
 * A read that is tried inline and misses may start readahead, which waits if the disk's queue is
 * full. So no read is tried while this many such are in flight. Those that were not tried do not
 * count, and so reads return to the loop's thread as soon as the misses have ended.
 */
#define MAX_MISSES 16

static uv_timespec_t to_timespec(struct statx_timestamp time)
{
	return (uv_timespec_t){ time.tv_sec, time.tv_nsec };
}

/* Only the result shows which file it is. Meanwhile, another loop may see a write to it end. */
static int try_stat(struct host *host, uv_fs_t *req, int dirfd, const char *path, int flags)
{
	unsigned int nr_ended = writes_ended();
	struct statx st;
	int err = fin_fs_try_stat(host->loop, dirfd, path, flags, &st);

	if (err)
		return err;
	if (inode_is_claimed(index_of(st.stx_ino)) || writes_ended() != nr_ended)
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

/* A write holds up only the calls on its own file. Otherwise a server's log would hold up all. */
static bool is_being_written(int fd)
{
	return any_write_in_flight() && inode_is_claimed(index_of_regular_file(fd));
}

/* Whether a call in flight, other than a change, may have to come first. */
static bool has_call_to_follow(const struct file_call *call)
{
	switch (call->type) {
	case UV_FS_WRITE:
		return true;
	case UV_FS_CLOSE:
		return descriptor_is_claimed(call->fd);
	case UV_FS_READ:
		return (call->offset < 0 && descriptor_is_claimed(call->fd)) ||
		       is_being_written(call->fd);
	case UV_FS_FSTAT:
		return is_being_written(call->fd);
	case UV_FS_STAT:
	case UV_FS_LSTAT:
		return any_write_in_flight();
	default:
		return false;
	}
}

/* A read at an offset fails on a pipe or a terminal, so there is no need to ask. */
static bool reads_file(const struct file_call *call)
{
	return call->offset >= 0 || index_of_regular_file(call->fd);
}

static ssize_t try_read(struct host *host, struct file_call *call)
{
	ssize_t len;

	if (call->nbufs > 1 || misses_in_flight() >= MAX_MISSES || has_call_to_follow(call))
		return -EAGAIN;
	len = fin_fs_try_read(host->loop, call->fd, call->bufs->base, call->bufs->len,
			      call->offset < 0 ? FIN_POSITION : call->offset);
	if (len > 0)
		host->inline_bytes += len;
	call->claim.is_miss = len < 0 && reads_file(call);
	return len;
}

/* Returns the call's result, or -EAGAIN. */
static ssize_t try_inline(struct host *host, uv_fs_t *req, struct file_call *call)
{
	if (host->inline_calls >= MAX_INLINE_CALLS || host->inline_bytes >= MAX_INLINE_BYTES)
		return -EAGAIN;
	switch (call->type) {
	case UV_FS_OPEN:
		return fin_fs_try_open(host->loop, AT_FDCWD, call->path, call->flags);
	case UV_FS_CLOSE:
		return has_call_to_follow(call) ? -EAGAIN : fin_fs_try_close(host->loop, call->fd);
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
	case UV_FS_READLINK:
		return try_readlink(host, req);
	default:
		return -EAGAIN;
	}
}

static bool finish_inline(struct host *host, uv_fs_t *req, struct file_call *call)
{
	ssize_t result = try_inline(host, req, call);

	if (result == -EAGAIN)
		return false;
	req->result = result;
	host->inline_calls++;
	host_finish(host, req);
	count_call(WAY_INLINE);
	return true;
}

/* Calls that cannot wait are better inline than behind those that do. */
static bool is_in_burst(struct host *host)
{
	return host->has_several_cpus && host->nr_requests >= MIN_BURST && !jobs_are_slow(host);
}

/* A call that could wait for a peer for ever is left to libuv. */
static bool suits_worker(const struct host *host, struct file_call *call)
{
	if (call->type != UV_FS_WRITE)
		return call->type != UV_FS_READ || reads_file(call);
	call->claim.inode = jobs_inode_to_write(host, call->fd) ?: index_of_regular_file(call->fd);
	return call->claim.inode;
}

/* A job follows the earlier jobs of its own loop, but not the calls in any other queue. */
static bool start_on_worker(struct host *host, uv_fs_t *req, struct file_call *call)
{
	if (!host->has_workers || (calls_in_flight() != host->nr_jobs && has_call_to_follow(call)))
		return false;
	return suits_worker(host, call) && job_start(host, req, call);
}

/* Give @req the fields that libuv's has at its callback, apart from the result. */
static int request_init(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req,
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

/* Returns false, with nothing done, if the call has to go to libuv. */
bool bypass(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req, struct file_call *call,
	    uv_fs_cb cb)
{
	struct host *host = any_change_in_flight() ? NULL : host_get(uv, loop);
	bool started;

	if (!host || request_init(uv, loop, req, call, cb))
		return false;
	if (is_in_burst(host))
		started = start_on_worker(host, req, call) || finish_inline(host, req, call);
	else
		started = finish_inline(host, req, call) || start_on_worker(host, req, call);
	if (started)
		count_request(host, 1);
	else if (req->path)
		uv->free((void *)req->path);
	return started;
}
