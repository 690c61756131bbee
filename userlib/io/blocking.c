// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/block_map.h"
#include "io/blocking.h"

ssize_t blocking_transfer(const struct io *io)
{
	const struct iovec only = { io->buf, io->len };
	const struct iovec *iov = io_takes(io, IO_ARGS_VECTOR) ? io->buf : &only;
	int count = io_takes(io, IO_ARGS_VECTOR) ? (int)io->len : 1;

	if (io->loads_block_map)
		block_map_load(io->fd);
	if (io->kind == IO_READ && io->offset >= 0)
		return pread(io->fd, io->buf, io->len, io->offset);
	return (io_has(io, IO_OUTPUT) ? pwritev2 : preadv2)(io->fd, iov, count, io->offset, 0);
}

static int open_once(const struct io *io, int more_flags)
{
	const struct file_args *args = io->file;

	if (io->kind == IO_OPEN_BENEATH)
		return open_beneath(io->fd, args->path, args->flags | more_flags, args->mode);
	return openat(io->fd, args->path, args->flags | more_flags, args->mode);
}

/* This does not wait for the other end of a FIFO, but does wait for a file lease (F_SETLEASE). */
int blocking_open(const struct io *io)
{
	int fd;

	if (io->file->flags & (O_NONBLOCK | O_PATH))
		return open_once(io, 0);
	fd = open_once(io, O_NONBLOCK);
	if (fd >= 0)
		fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
	return fd < 0 && errno == EAGAIN ? open_once(io, 0) : fd;
}

ssize_t blocking_realpath(const struct io *io)
{
	return realpath(io->file->path, io->file->out) ? (ssize_t)strlen(io->file->out) : -1;
}
