// SPDX-License-Identifier: MIT
/* From a struct io to a submission queue entry. */
#include <assert.h>
#include <poll.h>
#include <sys/socket.h>

#include "ring.h"

/*
 * A kind that is not here has IORING_OP_NOP, which is zero, and is left to a worker. Those calls need
 * a thread even when they are quick, and ours are handed a call for less than the kernel's.
 */
static const uint8_t opcodes[NR_IO_KINDS] = {
	[IO_POLL] = IORING_OP_POLL_ADD,
	[IO_CONNECT] = IORING_OP_CONNECT,
	[IO_RECV] = IORING_OP_RECV,
	[IO_RECV_LENT] = IORING_OP_RECV,
	[IO_READ_LENT] = IORING_OP_READ,
	[IO_SEND] = IORING_OP_SEND,
	[IO_SENDMSG] = IORING_OP_SENDMSG,
	[IO_READ] = IORING_OP_READ,
	[IO_WRITE] = IORING_OP_WRITE,
	[IO_READV] = IORING_OP_READV,
	[IO_WRITEV] = IORING_OP_WRITEV,
	[IO_FSYNC] = IORING_OP_FSYNC,
	[IO_FDATASYNC] = IORING_OP_FSYNC,
	[IO_OPEN] = IORING_OP_OPENAT2,
	[IO_OPEN_BENEATH] = IORING_OP_OPENAT2,
	[IO_CLOSE] = IORING_OP_CLOSE,
};

int ring_opcode(enum io_kind kind)
{
	return opcodes[kind];
}

static void prep_peer(struct io_uring_sqe *sqe, const struct io *io)
{
	switch (io->kind) {
	case IO_POLL:
		io_uring_prep_poll_add(sqe, io->fd, io->events);
		break;
	case IO_CONNECT:
		io_uring_prep_connect(sqe, io->fd, io->buf, io->len);
		break;
	case IO_RECV:
		io_uring_prep_recv(sqe, io->fd, io->buf, io->len, 0);
		break;
	case IO_SEND:
		io_uring_prep_send(sqe, io->fd, io->buf, io->len, MSG_NOSIGNAL);
		break;
	case IO_SENDMSG:
		io_uring_prep_sendmsg(sqe, io->fd, io->buf, MSG_NOSIGNAL);
		break;
	default:
		assert(false);
	}
}

/* With O_NONBLOCK, an open waits neither for the other end of a FIFO nor for a lease. */
static void prep_open(struct io_uring_sqe *sqe, const struct io *io)
{
	struct file_args *a = io->file;

	a->how = (struct open_how){ .flags = a->flags | O_NONBLOCK };
	if (io->kind == IO_OPEN_BENEATH)
		a->how.resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS;
	io_uring_prep_openat2(sqe, io->fd, a->path, &a->how);
}

static void prep_file(struct io_uring_sqe *sqe, const struct io *io)
{
	if (io_has(io, IO_RETURNS_FD))
		prep_open(sqe, io);
	else if (io->kind == IO_CLOSE)
		io_uring_prep_close(sqe, io->fd);
	else
		io_uring_prep_fsync(sqe, io->fd, io->kind == IO_FSYNC ? 0 : IORING_FSYNC_DATASYNC);
}

void ring_prep(struct io_uring_sqe *sqe, const struct io *io)
{
	if ((io->engine_flags & RING_IO_POLLING) || io_has(io, IO_ON_DEMAND))
		io_uring_prep_poll_add(sqe, io->fd, io_events(io));
	else if (io_kinds[io->kind].pool == IO_POOL_NONE)
		prep_peer(sqe, io);
	else if (io_is_transfer(io))
		io_uring_prep_rw(opcodes[io->kind], sqe, io->fd, io->buf, io->len,
				 (io->engine_flags & RING_IO_NO_OFFSET) ? IO_POSITION : io->offset);
	else
		prep_file(sqe, io);
	/* The ring would try it on this thread first, where it can wait for more than it shows. */
	if (io->need == NEEDS_DISK)
		sqe->flags |= IOSQE_ASYNC;
}
