// SPDX-License-Identifier: MIT
/* From a struct io to a submission queue entry. */
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "ring.h"

static const uint8_t opcodes[IO_NR_KINDS] = {
	[IO_OPEN] = IORING_OP_OPENAT,	  [IO_OPEN_READ] = IORING_OP_OPENAT,
	[IO_CLOSE] = IORING_OP_CLOSE,	  [IO_READ] = IORING_OP_READ,
	[IO_WRITE] = IORING_OP_WRITE,	  [IO_FSYNC] = IORING_OP_FSYNC,
	[IO_POLL] = IORING_OP_POLL_ADD,	  [IO_ACCEPT] = IORING_OP_ACCEPT,
	[IO_CONNECT] = IORING_OP_CONNECT, [IO_RECV_LENT] = IORING_OP_RECV,
	[IO_SEND] = IORING_OP_SEND,	  [IO_SENDMSG] = IORING_OP_SENDMSG,
};

int ring_opcode(enum io_kind kind)
{
	return opcodes[kind];
}

void ring_submit(struct engine *engine, struct io *io)
{
	assert(io->state == IO_IDLE);
	io->state = IO_QUEUED;
	io->cancelled = false;
	io->polling = false;
	list_append(&to_ring(engine)->queued, &io->task.link);
}

void ring_cancel(struct engine *engine, struct io *io)
{
	struct ring *ring = to_ring(engine);

	if (io->state == IO_IDLE || io->cancelled)
		return;
	io->cancelled = true;
	if (io->state == IO_QUEUED)
		ring_finish(ring, io, -ECANCELED);
	else if (io->state == IO_RUNNING)
		list_append(&ring->cancels, &io->task.link);
}

/*
 * Single-shot, and with a buffer that the kernel picks once there is data: an idle connection
 * holds none, and a flood on one connection takes one at a time.
 */
static void prep_recv_lent(struct io_uring_sqe *sqe, const struct io *io)
{
	io_uring_prep_recv(sqe, io->fd, NULL, 0, 0);
	sqe->flags |= IOSQE_BUFFER_SELECT;
	sqe->buf_group = RING_BUFFER_GROUP;
	if (io->drained)
		sqe->ioprio |= IORING_RECVSEND_POLL_FIRST;
}

static void prep(struct io_uring_sqe *sqe, const struct io *io)
{
	switch ((enum io_kind)io->kind) {
	case IO_OPEN:
		io_uring_prep_openat(sqe, io->fd, io->addr, (int)io->flags, io->len);
		break;
	case IO_CLOSE:
		if (io->direct)
			io_uring_prep_close_direct(sqe, io->fd);
		else
			io_uring_prep_close(sqe, io->fd);
		break;
	case IO_READ:
	case IO_WRITE:
		io_uring_prep_rw(opcodes[io->kind], sqe, io->fd, io->addr, io->len, io->offset);
		break;
	case IO_FSYNC:
		io_uring_prep_fsync(sqe, io->fd, 0);
		break;
	case IO_POLL:
		io_uring_prep_poll_add(sqe, io->fd, io->flags);
		break;
	case IO_ACCEPT:
		io_uring_prep_accept(sqe, io->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		break;
	case IO_CONNECT:
		io_uring_prep_connect(sqe, io->fd, io->addr, io->len);
		break;
	case IO_RECV_LENT:
		prep_recv_lent(sqe, io);
		break;
	case IO_SEND:
		io_uring_prep_send(sqe, io->fd, io->addr, io->len, MSG_NOSIGNAL);
		break;
	case IO_SENDMSG:
		io_uring_prep_sendmsg(sqe, io->fd, io->addr, MSG_NOSIGNAL);
		break;
	case IO_OPEN_READ:
	case IO_NR_KINDS:
		assert(false);
	}
}

static void start(struct ring *ring, struct io *io)
{
	struct io_uring_sqe *sqe;

	io->state = IO_RUNNING;
	if (io->kind == IO_OPEN_READ) {
		ring_start_open_read(ring, io);
		return;
	}
	sqe = io_uring_get_sqe(&ring->uring);
	if (io->polling)
		io_uring_prep_poll_add(sqe, io->fd, POLLIN);
	else
		prep(sqe, io);
	if (io->direct && io->kind != IO_CLOSE)
		sqe->flags |= IOSQE_FIXED_FILE;
	ring_tag(sqe, io, TAG_MAIN);
	ring->writes_running += io_may_raise_sigpipe(io);

	if (io_is_fenced(io)) {
		sqe->flags |= IOSQE_IO_HARDLINK;
		sqe = io_uring_get_sqe(&ring->uring);
		io_uring_prep_nop(sqe);
		ring_tag(sqe, io, TAG_FENCE);
	}
}

/*
 * A cancel names the io by its address. It cannot hit a later use of that address, because the
 * later use enters the queue behind it.
 */
static void start_cancel(struct io_uring_sqe *sqe, struct io *io)
{
	io_uring_prep_cancel(sqe, io, 0);
	io_uring_sqe_set_data(sqe, NULL);
	sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
}

/* Copy as much as fits into the submission queue. Returns whether that was everything. */
bool ring_fill(struct ring *ring)
{
	while (!list_empty(&ring->cancels) || !list_empty(&ring->queued)) {
		if (io_uring_sq_space_left(&ring->uring) < RING_MOST_SQES)
			return false;
		if (!list_empty(&ring->cancels))
			start_cancel(io_uring_get_sqe(&ring->uring),
				     to_io(list_pop(&ring->cancels)));
		else
			start(ring, to_io(list_pop(&ring->queued)));
	}
	return true;
}
