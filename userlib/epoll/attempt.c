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

static int read_or_write(const struct io *io, const struct iovec *iov, int count, int flags)
{
	__typeof__(preadv2) *call = io_is_output(io) ? pwritev2 : preadv2;
	struct write_signals signals;
	int result;

	if (io_is_output(io))
		write_signals_block(&signals);
	result = result_of(call(io->fd, iov, count, (off_t)io->offset, flags));
	if (result == -ESPIPE)
		result = result_of(call(io->fd, iov, count, -1, flags));
	if (io_is_output(io))
		write_signals_restore(&signals);
	return result;
}

/* A pipe that is ready takes PIPE_BUF bytes without blocking, and in one piece. */
static int write_some(const struct io *io, const struct iovec *iov, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };
	int result = result_of(sendmsg(io->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)), fit = 0;
	size_t total = 0;

	if (result != -ENOTSOCK)
		return result;
	for (; fit < count && total + iov[fit].iov_len <= PIPE_BUF; fit++)
		total += iov[fit].iov_len;
	if (total || fit == count)
		return read_or_write(io, iov, fit, 0);
	return read_or_write(io, &(struct iovec){ iov[fit].iov_base, PIPE_BUF }, 1, 0);
}

/* Terminals and FIFOs have no RWF_NOWAIT, and anyone who shares one can clear its O_NONBLOCK. */
static int transfer_if_ready(const struct io *io, const struct iovec *iov, int count)
{
	int result;

	if (fcntl(io->fd, F_GETFL) & O_NONBLOCK)
		return read_or_write(io, iov, count, 0);
	result = poll_now(io->fd, io_is_output(io) ? POLLOUT : POLLIN);
	if (result < 0)
		return result;
	return io_is_output(io) ? write_some(io, iov, count) : read_or_write(io, iov, count, 0);
}

static int try_transfer(const struct io *io, struct iovec only)
{
	bool vectored = io->kind == IO_READV || io->kind == IO_WRITEV;
	const struct iovec *iov = vectored ? io->addr : &only;
	int count = vectored ? (int)io->len : 1;
	int result = read_or_write(io, iov, count, RWF_NOWAIT);

	if (result == -EOPNOTSUPP)
		result = transfer_if_ready(io, iov, count);
	return !result && io_awaits_first_writer(io) ? -EAGAIN : result;
}

/* Returns the io's result, or -EAGAIN. @lent is the buffer for the kinds that need one. */
int io_attempt(const struct io *io, void *lent, size_t lent_size)
{
	switch (io->kind) {
	case IO_POLL:
		/* The ring always reports this one. */
		return poll_now(io->fd, io->flags | POLLRDHUP);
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
