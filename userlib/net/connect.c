// SPDX-License-Identifier: MIT
/* Connecting to an address. */
#include <unistd.h>

#include <finloop/extend.h>
#include <finloop/socket.h>

#include "net/stream.h"
#include "util/socket.h"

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

static int open_socket(const struct fin_addr *addr, const struct fin_connect_opts *user_opts)
{
	struct fin_connect_opts opts;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);
	int fd = err ?: socket_open(opts.local.len ? &opts.local : addr, SOCK_STREAM);

	if (fd < 0)
		return fd;
	if (opts.configure)
		err = opts.configure(opts.ctx, fd, addr);
	if (err >= 0 && opts.local.len)
		err = socket_bind(fd, &opts.local, SOCK_STREAM, 0);
	if (err >= 0)
		return fd;
	close(fd);
	return err;
}

fin_op fin_connect_with(struct fin_loop *loop, const struct fin_addr *addr,
			const struct fin_connect_opts *opts, fin_stream_cb cb, void *ctx)
{
	int fd;
	struct connect_op *connect = op_new(loop, &connect_type, connected, &fd);
	struct op *op = (struct op *)connect;

	if (!connect)
		return fd;
	op->block = block_copy(&loop->blocks, addr, sizeof(*addr));
	fd = op->block ? open_socket(addr, opts) : -ENOMEM;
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

fin_op fin_connect_from(struct fin_loop *loop, const struct fin_addr *local,
			const struct fin_addr *addr, fin_stream_cb cb, void *ctx)
{
	return fin_connect_with(
		loop, addr, local ? FIN_OPTS(fin_connect_opts, .local = *local) : NULL, cb, ctx);
}

fin_op fin_connect(struct fin_loop *loop, const struct fin_addr *addr, fin_stream_cb cb, void *ctx)
{
	return fin_connect_with(loop, addr, NULL, cb, ctx);
}
