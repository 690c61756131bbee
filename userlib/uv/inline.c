// SPDX-License-Identifier: MIT
/* Making a call on the loop's thread, if it cannot wait. */
#include <limits.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "uv/host.h"

/* What may run inline between two rounds of callbacks. */
#define MAX_INLINE_CALLS 1024
#define MAX_INLINE_BYTES (4 << 20)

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

/* Returns false, with nothing done, if the call could wait. @req has been through request_init(). */
bool finish_inline(struct host *host, uv_fs_t *req, const struct file_call *call)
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
