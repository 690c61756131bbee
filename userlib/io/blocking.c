// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/blocking.h"
#include "io/nowait.h"
#include "util/beneath.h"

/* A terminal that polls writable nearly always takes this much at once. */
#define TERMINAL_PIECE 1024

/* @flags are those of preadv2(). The plain calls are a little quicker. */
ssize_t transfer_once(const struct io *io, int flags)
{
	const struct iovec only = { io->buf, io->len };
	bool is_vector = io_takes(io, IO_ARGS_VECTOR), writes = io_has(io, IO_OUTPUT);

	if (!flags && !is_vector && io->offset >= 0)
		return writes ? pwrite(io->fd, io->buf, io->len, io->offset) :
				pread(io->fd, io->buf, io->len, io->offset);
	return (writes ? pwritev2 : preadv2)(io->fd, is_vector ? io->buf : &only,
					     is_vector ? (int)io->len : 1, io->offset, flags);
}

/*
 * A write to a terminal blocks until all of it fits, and others may depend on the flags of the file
 * that we were given. Returns one of our own with O_NONBLOCK, or -1. Opening a pty's master again
 * would make a new pty, and /dev/tty may lead to another terminal by now.
 */
static int reopen_terminal(int fd)
{
	unsigned int number, ours, theirs;
	char path[sizeof("/proc/thread-self/fd/2147483647")];
	int own;

	if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY || !ioctl(fd, TIOCGPTN, &number) ||
	    ioctl(fd, TIOCGDEV, &theirs))
		return -1;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	own = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (own < 0 || (!ioctl(own, TIOCGDEV, &ours) && ours == theirs))
		return own;
	close(own);
	return -1;
}

static void shorten_write(struct io *io, size_t most)
{
	const struct iovec *iov = io->buf;

	for (uint32_t i = 0; io->kind == IO_WRITEV && i < io->len; i++) {
		if (iov[i].iov_len)
			*io = (struct io){ .kind = IO_WRITE,
					   .fd = io->fd,
					   .offset = io->offset,
					   .buf = iov[i].iov_base,
					   .len = min_size(iov[i].iov_len, most) };
	}
	io->len = min_size(io->len, most);
}

static int transfer_at_any_offset(struct io *call)
{
	int result = io_result_of(transfer_once(call, 0));

	call->offset = IO_POSITION;
	return result == -ESPIPE ? io_result_of(transfer_once(call, 0)) : result;
}

/*
 * Returns -EAGAIN if the device is not ready, and the engine then waits for that. A write is tried in
 * any case unless it is for a terminal, since /dev/kmsg and others never poll writable.
 */
static int transfer_on_device(const struct io *io)
{
	struct io call = {
		.kind = io->kind, .fd = io->fd, .buf = io->buf, .len = io->len, .offset = io->offset
	};
	bool writes = io_has(io, IO_OUTPUT), writes_terminal = writes && isatty(io->fd);
	int events = !writes || writes_terminal ? nowait_poll(&call) : POLLOUT;
	int result, own;

	if (events == -EAGAIN)
		return -EAGAIN;
	/* The write would block for good: see io_has_lost_reader(). */
	if (writes && events == POLLHUP)
		return -EIO;
	own = writes_terminal ? reopen_terminal(io->fd) : -1;
	if (own >= 0)
		call.fd = own;
	else if (writes_terminal)
		shorten_write(&call, TERMINAL_PIECE);
	result = transfer_at_any_offset(&call);
	if (own >= 0)
		close(own);
	return result;
}

ssize_t blocking_transfer(const struct io *io)
{
	return io->need == NEEDS_DEVICE ? set_errno(transfer_on_device(io)) : transfer_once(io, 0);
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
