// SPDX-License-Identifier: MIT
/* The inline tier on its own, with no operation and no callback. */
#include <limits.h>

#include <finloop/try.h>

#include "loop/loop.h"

static int try_io(struct fin_loop *loop, struct io *io)
{
	return loop_is_forked(loop) ? -EAGAIN : io_try_inline(&loop->io, io, fin_now());
}

static int try_path(struct fin_loop *loop, enum io_kind kind, int dirfd, struct file_args args)
{
	return try_io(loop, &(struct io){ .kind = kind, .fd = dirfd, .file = &args });
}

int fin_fs_try_open(struct fin_loop *loop, int dirfd, const char *path, int flags)
{
	return try_path(loop, IO_OPEN, dirfd, (struct file_args){ .path = path, .flags = flags });
}

int fin_fs_try_close(struct fin_loop *loop, int fd)
{
	if (fd_is_held(&loop->fds, fd))
		return -EAGAIN;
	fd_end_close(&loop->fds, fd);
	return try_io(loop, &(struct io){ .kind = IO_CLOSE, .fd = fd });
}

ssize_t fin_fs_try_read(struct fin_loop *loop, int fd, void *buf, size_t len, int64_t offset)
{
	struct io io = { .kind = IO_READ, .fd = fd, .buf = buf, .len = len, .offset = offset };

	return len > MAX_INLINE_BYTES || offset < FIN_POSITION ? -EAGAIN : try_io(loop, &io);
}

int fin_fs_try_stat(struct fin_loop *loop, int dirfd, const char *path, int flags, struct statx *st)
{
	return try_path(loop, IO_STATX, dirfd,
			(struct file_args){ .path = path, .flags = flags, .out = st });
}

int fin_fs_try_access(struct fin_loop *loop, int dirfd, const char *path, int mode)
{
	return try_path(loop, IO_ACCESS, dirfd, (struct file_args){ .path = path, .mode = mode });
}

int fin_fs_try_readlink(struct fin_loop *loop, int dirfd, const char *path, char *target)
{
	int len = try_path(loop, IO_READLINK, dirfd,
			   (struct file_args){ .path = path, .out = target });

	if (len >= PATH_MAX)
		return -EAGAIN;
	if (len >= 0)
		target[len] = '\0';
	return len;
}
