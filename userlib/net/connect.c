// SPDX-License-Identifier: MIT
/* Connecting to an address. */
#include <finloop/socket.h>

#include "net/socket.h"
#include "net/stream.h"

struct connect_op {
	struct op op;
	fin_stream_cb cb;
};

OP_FITS(struct connect_op);

static const struct op_type connect_type = { .name = "fin_connect", .abort = op_cancel_io };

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
		loop_close_fd(op->loop, op->io.fd);
	op_free(op);
	if (cb)
		cb(ctx, stream, err == -FIN_ECLOSED ? -ECANCELED : err);
	else
		fin_close(stream);
}

/* A Unix socket connects or fails at once, and with a full backlog has nothing to wait for. */
static void start(struct op *op, const struct fin_addr *addr)
{
	if (addr->sa.sa_family == AF_UNIX) {
		io_complete_now(&op->loop->io, &op->io,
				connect(op->io.fd, &addr->sa, addr->len) ? -errno : 0);
		return;
	}
	op->io.kind = IO_CONNECT;
	op->io.buf = op->block;
	op->io.len = addr->len;
	op_submit(op);
}

fin_op fin_connect_from(struct fin_loop *loop, const struct fin_addr *local,
			const struct fin_addr *addr, fin_stream_cb cb, void *ctx)
{
	int fd;
	struct connect_op *connect = op_new(loop, &connect_type, connected, &fd);
	struct op *op = (struct op *)connect;

	if (!connect)
		return fd;
	op->block = block_copy(&loop->blocks, addr, sizeof(*addr));
	if (!op->block)
		fd = -ENOMEM;
	else
		fd = local ? socket_open_bound(local, SOCK_STREAM, 0) :
			     socket_open(addr, SOCK_STREAM);
	if (fd < 0) {
		op_free(op);
		return fd;
	}
	connect->cb = cb;
	op->ctx = ctx;
	op->io.fd = fd;
	start(op, addr);
	return op_number(op);
}

fin_op fin_connect(struct fin_loop *loop, const struct fin_addr *addr, fin_stream_cb cb, void *ctx)
{
	return fin_connect_from(loop, NULL, addr, cb, ctx);
}
