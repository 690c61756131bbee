// SPDX-License-Identifier: MIT
/* Connecting to an address. */
#include <unistd.h>

#include <finloop/tcp.h>

#include "net/stream.h"

struct connect_op {
	struct op op;
	fin_stream_cb cb;
};

OP_FITS(struct connect_op);

static const struct op_type connect_type = { .abort = op_cancel_io };

static void connected(struct task *task)
{
	struct connect_op *connect = op_of(task);
	struct op *op = &connect->op;
	struct fin_stream *stream = NULL;
	fin_stream_cb cb = connect->cb;
	int err = op_take_result(op);
	void *ctx = op->ctx;

	if (!err)
		stream = stream_new(op->loop, op->io.fd, &err);
	if (!stream)
		close(op->io.fd);
	op_free(op);
	cb(ctx, stream, err == -FIN_ECLOSED ? -ECANCELED : err);
}

fin_op fin_connect(struct fin_loop *loop, const struct fin_addr *addr, fin_stream_cb cb, void *ctx)
{
	int fd;
	struct connect_op *connect = op_new(loop, &connect_type, connected, &fd);
	struct op *op = (struct op *)connect;

	if (!connect)
		return fd;
	op->block = block_copy(&loop->blocks, addr, sizeof(*addr));
	fd = op->block ? socket_open(addr) : -ENOMEM;
	if (fd < 0) {
		op_free(op);
		return fd;
	}
	connect->cb = cb;
	op->ctx = ctx;
	op->io.kind = IO_CONNECT;
	op->io.fd = fd;
	op->io.addr = op->block;
	op->io.len = addr->len;
	io_submit(loop, &op->io);
	return op_number(op);
}
