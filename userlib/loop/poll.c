// SPDX-License-Identifier: MIT
/* Waiting for a descriptor that someone else reads and writes. */
#include <finloop/event.h>

#include "loop/fd.h"
#include "loop/op.h"

#define KNOWN_EVENTS (POLLIN | POLLOUT | POLLPRI | POLLRDHUP | POLLERR | POLLHUP)

static const struct op_type poll_type = { .name = "fin_poll", .abort = op_cancel_io };

static void polled(struct task *task)
{
	struct op *op = op_of(task);
	int result = op_take_result(op);

	fd_put(op->loop, op->io.fd);
	op_finish(op, result);
}

fin_op fin_poll(struct fin_loop *loop, int fd, unsigned int events, fin_result_cb cb, void *ctx)
{
	int err = -EINVAL;
	struct op *op = events & ~KNOWN_EVENTS ? NULL : op_new(loop, &poll_type, polled, &err);

	if (!op)
		return err;
	err = fd_hold(loop, fd);
	if (err) {
		op_free(op);
		return err;
	}
	op->cb = cb;
	op->ctx = ctx;
	op->io.kind = IO_POLL;
	op->io.fd = fd;
	op->io.flags = events;
	io_submit(loop, &op->io);
	return op_number(op);
}
