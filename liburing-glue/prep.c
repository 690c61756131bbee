// SPDX-License-Identifier: MIT
/* From a struct io to a submission queue entry. */
#include <assert.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "ring.h"

static const uint8_t opcodes[IO_ENGINE_KINDS] = {
	[IO_POLL] = IORING_OP_POLL_ADD,	      [IO_CONNECT] = IORING_OP_CONNECT,
	[IO_RECV] = IORING_OP_RECV,	      [IO_RECV_LENT] = IORING_OP_RECV,
	[IO_READ_LENT] = IORING_OP_READ,      [IO_SEND] = IORING_OP_SEND,
	[IO_SENDMSG] = IORING_OP_SENDMSG,     [IO_READ] = IORING_OP_READ,
	[IO_WRITE] = IORING_OP_WRITE,	      [IO_READV] = IORING_OP_READV,
	[IO_WRITEV] = IORING_OP_WRITEV,	      [IO_OPEN] = IORING_OP_OPENAT,
	[IO_OPEN_HOW] = IORING_OP_OPENAT2,    [IO_OPEN_READ] = IORING_OP_OPENAT,
	[IO_CLOSE] = IORING_OP_CLOSE,	      [IO_FSYNC] = IORING_OP_FSYNC,
	[IO_FDATASYNC] = IORING_OP_FSYNC,     [IO_FTRUNCATE] = RING_OP_FTRUNCATE,
	[IO_FALLOCATE] = IORING_OP_FALLOCATE, [IO_STATX] = IORING_OP_STATX,
	[IO_RENAME] = IORING_OP_RENAMEAT,     [IO_LINK] = IORING_OP_LINKAT,
	[IO_SYMLINK] = IORING_OP_SYMLINKAT,   [IO_UNLINK] = IORING_OP_UNLINKAT,
	[IO_MKDIR] = IORING_OP_MKDIRAT,
};

int ring_opcode(enum io_kind kind)
{
	return opcodes[kind];
}

/*
 * Single-shot, and with a buffer that the kernel picks once there is data: an idle connection
 * holds none, and a flood on one connection takes one at a time.
 */
static void lend_buffer(struct io_uring_sqe *sqe)
{
	sqe->flags |= IOSQE_BUFFER_SELECT;
	sqe->buf_group = RING_BUFFER_GROUP;
}

static void prep_socket(struct io_uring_sqe *sqe, const struct io *io)
{
	switch (io->kind) {
	case IO_POLL:
		io_uring_prep_poll_add(sqe, io->fd, io->flags);
		break;
	case IO_CONNECT:
		io_uring_prep_connect(sqe, io->fd, io->addr, io->len);
		break;
	case IO_RECV:
		io_uring_prep_recv(sqe, io->fd, io->addr, io->len, 0);
		break;
	case IO_RECV_LENT:
		io_uring_prep_recv(sqe, io->fd, NULL, 0, 0);
		lend_buffer(sqe);
		if (io->drained)
			sqe->ioprio |= IORING_RECVSEND_POLL_FIRST;
		break;
	case IO_READ_LENT:
		io_uring_prep_read(sqe, io->fd, NULL, 0, IO_POSITION);
		lend_buffer(sqe);
		break;
	case IO_SEND:
		io_uring_prep_send(sqe, io->fd, io->addr, io->len, MSG_NOSIGNAL);
		break;
	case IO_SENDMSG:
		io_uring_prep_sendmsg(sqe, io->fd, io->addr, MSG_NOSIGNAL);
		break;
	default:
		assert(false);
	}
}

static void prep_file(struct io_uring_sqe *sqe, const struct io *io)
{
	switch (io->kind) {
	case IO_OPEN:
		io_uring_prep_openat(sqe, io->fd, io->path, (int)io->flags, io->len);
		break;
	case IO_OPEN_HOW:
		io_uring_prep_openat2(sqe, io->fd, io->path, io->addr);
		break;
	case IO_CLOSE:
		if (io->direct)
			io_uring_prep_close_direct(sqe, io->fd);
		else
			io_uring_prep_close(sqe, io->fd);
		break;
	case IO_FSYNC:
	case IO_FDATASYNC:
		io_uring_prep_fsync(sqe, io->fd, io->kind == IO_FSYNC ? 0 : IORING_FSYNC_DATASYNC);
		break;
	case IO_FTRUNCATE:
		io_uring_prep_rw(RING_OP_FTRUNCATE, sqe, io->fd, NULL, 0, io->size);
		break;
	case IO_FALLOCATE:
		io_uring_prep_fallocate(sqe, io->fd, (int)io->flags, io->offset, io->size);
		break;
	case IO_STATX:
		io_uring_prep_statx(sqe, io->fd, io->path, (int)io->flags,
				    STATX_BASIC_STATS | STATX_BTIME, io->addr);
		break;
	case IO_RENAME:
		io_uring_prep_renameat(sqe, io->fd, io->path, io->fd, io->addr, 0);
		break;
	case IO_LINK:
		io_uring_prep_linkat(sqe, io->fd, io->path, io->fd, io->addr, 0);
		break;
	case IO_SYMLINK:
		io_uring_prep_symlinkat(sqe, io->path, io->fd, io->addr);
		break;
	case IO_UNLINK:
		io_uring_prep_unlinkat(sqe, io->fd, io->path, (int)io->flags);
		break;
	case IO_MKDIR:
		io_uring_prep_mkdirat(sqe, io->fd, io->path, io->len);
		break;
	default:
		assert(false);
	}
}

void ring_prep(struct io_uring_sqe *sqe, const struct io *io)
{
	if (io->kind < IO_READ)
		prep_socket(sqe, io);
	else if (io->kind < IO_OPEN)
		io_uring_prep_rw(opcodes[io->kind], sqe, io->fd, io->addr, io->len, io->offset);
	else
		prep_file(sqe, io);
}
