// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/fd.h"
#include "io/nowait.h"
#include "util/write_signals.h"

/* Returns the events that are ready, or -EAGAIN if none is. */
static int poll_now(int fd, unsigned int events)
{
	struct pollfd ready = { .fd = fd, .events = (short)events };

	if (poll(&ready, 1, 0) < 0)
		return -errno;
	if (ready.revents & POLLNVAL)
		return -EBADF;
	return ready.revents ?: -EAGAIN;
}

/* The ring reports POLLRDHUP whether or not it was asked for, so this does too. */
int nowait_poll(struct io *io)
{
	return poll_now(io->fd, io_events(io) | POLLRDHUP);
}

/* Calling connect() again gives the outcome, even after a wake-up that had another cause. */
int nowait_connect(struct io *io)
{
	int result = io_result_of(connect(io->fd, io->buf, io->len));

	if (result == -EINPROGRESS || result == -EALREADY)
		return -EAGAIN;
	return result == -EISCONN ? 0 : result;
}

/* The listening socket must have O_NONBLOCK. */
int nowait_accept(struct io *io)
{
	return io_result_of(accept4(io->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

int nowait_recv(struct io *io)
{
	return io_result_of(recv(io->fd, io->buf, io->len, MSG_DONTWAIT));
}

int nowait_recvmmsg(struct io *io)
{
	return io_result_of(recvmmsg(io->fd, io->buf, io->len, MSG_DONTWAIT, NULL));
}

int nowait_send(struct io *io)
{
	return io_result_of(send(io->fd, io->buf, io->len, MSG_DONTWAIT | MSG_NOSIGNAL));
}

int nowait_sendmsg(struct io *io)
{
	return io_result_of(sendmsg(io->fd, io->buf, MSG_DONTWAIT | MSG_NOSIGNAL));
}

int nowait_sendmmsg(struct io *io)
{
	return io_result_of(sendmmsg(io->fd, io->buf, io->len, MSG_DONTWAIT | MSG_NOSIGNAL));
}

/* A pipe or a socket has no offset, so there the io's is ignored. */
static int read_or_write(const struct io *io, const struct iovec *iov, int count, int flags)
{
	bool writes = io_has(io, IO_OUTPUT);
	__typeof__(preadv2) *call = writes ? pwritev2 : preadv2;
	struct write_signals signals;
	int result;

	if (writes)
		write_signals_block(&signals);
	result = io_result_of(call(io->fd, iov, count, io->offset, flags));
	if (result == -ESPIPE)
		result = io_result_of(call(io->fd, iov, count, -1, flags));
	if (writes)
		write_signals_restore(&signals);
	return result;
}

/* A pipe that polls writable takes PIPE_BUF bytes without blocking, and in one piece. */
static int write_when_ready(const struct io *io, const struct iovec *iov, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };
	int result = io_result_of(sendmsg(io->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL)), fit = 0;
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
	bool writes = io_has(io, IO_OUTPUT);
	int result;

	if (fcntl(io->fd, F_GETFL) & O_NONBLOCK)
		return read_or_write(io, iov, count, 0);
	result = poll_now(io->fd, writes ? POLLOUT : POLLIN);
	if (result < 0)
		return result;
	return writes ? write_when_ready(io, iov, count) : read_or_write(io, iov, count, 0);
}

static bool wants_input(const struct io *io)
{
	if (!io_has(io, IO_INPUT) || io_kinds[io->kind].nowait != nowait_transfer)
		return false;
	if (!io_takes(io, IO_ARGS_VECTOR))
		return io_takes(io, IO_ARGS_LENT) || io->len;
	for (uint32_t i = 0; i < io->len; i++) {
		if (((const struct iovec *)io->buf)[i].iov_len)
			return true;
	}
	return false;
}

/*
 * For a read that has returned 0. We open a FIFO without waiting for a writer, and until one comes
 * the FIFO reads as empty. Only a poll tells that from the end of its data.
 */
bool io_awaits_first_writer(const struct io *io)
{
	return wants_input(io) && io->offset == IO_POSITION && S_ISFIFO(fd_type(io->fd)) &&
	       poll_now(io->fd, 0) == -EAGAIN;
}

/*
 * For a transfer that has found its descriptor not ready. A pty's master whose slave has closed stays
 * full, and polls as hung up, but the kernel does not fail a write to it as it does a read.
 */
bool io_has_lost_reader(const struct io *io)
{
	return io_has(io, IO_OUTPUT) && io_kinds[io->kind].nowait == nowait_transfer &&
	       isatty(io->fd) && poll_now(io->fd, POLLOUT) == POLLHUP;
}

/* For a descriptor that can be polled. */
int nowait_transfer(struct io *io)
{
	const struct iovec only = { io->buf, io->len };
	const struct iovec *iov = io_takes(io, IO_ARGS_VECTOR) ? io->buf : &only;
	int count = io_takes(io, IO_ARGS_VECTOR) ? (int)io->len : 1;
	int result = read_or_write(io, iov, count, RWF_NOWAIT);

	if (result == -EOPNOTSUPP)
		result = transfer_if_ready(io, iov, count);
	if (result == -EAGAIN && io_has_lost_reader(io))
		return -EIO;
	return !result && io_awaits_first_writer(io) ? -EAGAIN : result;
}
