// SPDX-License-Identifier: MIT
/* A struct io as a system call that does not block. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "epoll/epoll.h"

static int result_of(ssize_t result)
{
	return result < 0 ? -errno : (int)result;
}

static int poll_now(int fd, unsigned int events)
{
	struct pollfd ready = { .fd = fd, .events = (short)events };

	if (poll(&ready, 1, 0) < 0)
		return -errno;
	return ready.revents & POLLNVAL ? -EBADF : ready.revents ?: -EAGAIN;
}

/* Asking again gives the outcome, and is not fooled by an event that was meant for another. */
static int try_connect(const struct io *io)
{
	int result = result_of(connect(io->fd, io->addr, io->len));

	if (result == -EINPROGRESS || result == -EALREADY)
		return -EAGAIN;
	return result == -EISCONN ? 0 : result;
}

static int read_or_write(const struct io *io, const struct iovec *iov, int count, off_t offset)
{
	bool held;
	int result;

	if (!io_is_output(io))
		return result_of(preadv2(io->fd, iov, count, offset, 0));
	held = sigpipe_hold();
	result = result_of(pwritev2(io->fd, iov, count, offset, 0));
	if (held)
		sigpipe_discard();
	return result;
}

static int try_transfer(const struct io *io, struct iovec only)
{
	bool vectored = io->kind == IO_READV || io->kind == IO_WRITEV;
	const struct iovec *iov = vectored ? io->addr : &only;
	int count = vectored ? (int)io->len : 1, result;

	for (; count && !iov->iov_len; count--)
		iov++;
	/* A descriptor of the caller's may block. Once it is ready it takes PIPE_BUF bytes at least. */
	if (count && !io->lasting && !(fcntl(io->fd, F_GETFL) & O_NONBLOCK)) {
		result = poll_now(io->fd, io_is_output(io) ? POLLOUT : POLLIN);
		if (result < 0)
			return result;
		if (io_is_output(io)) {
			only = (struct iovec){ iov->iov_base,
					       iov->iov_len < PIPE_BUF ? iov->iov_len : PIPE_BUF };
			iov = &only;
			count = 1;
		}
	}
	result = read_or_write(io, iov, count, (off_t)io->offset);
	if (result == -ESPIPE)
		result = read_or_write(io, iov, count, -1);
	return !result && io_awaits_first_writer(io) ? -EAGAIN : result;
}

/* Returns the io's result, or -EAGAIN. @lent is the buffer for the kinds that need one. */
int io_attempt(const struct io *io, void *lent, size_t lent_size)
{
	switch (io->kind) {
	case IO_POLL:
		return poll_now(io->fd, io->flags);
	case IO_CONNECT:
		return try_connect(io);
	case IO_RECV:
		return result_of(recv(io->fd, io->addr, io->len, MSG_DONTWAIT));
	case IO_RECV_LENT:
		return result_of(recv(io->fd, lent, lent_size, MSG_DONTWAIT));
	case IO_READ_LENT:
		return try_transfer(io, (struct iovec){ lent, lent_size });
	case IO_SEND:
		return result_of(send(io->fd, io->addr, io->len, MSG_DONTWAIT | MSG_NOSIGNAL));
	case IO_SENDMSG:
		return result_of(sendmsg(io->fd, io->addr, MSG_DONTWAIT | MSG_NOSIGNAL));
	default:
		return try_transfer(io, (struct iovec){ io->addr, io->len });
	}
}
