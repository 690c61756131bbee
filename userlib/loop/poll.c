// SPDX-License-Identifier: MIT
/* Waiting for a descriptor that someone else reads and writes. */
#include <finloop/event.h>

#include "loop/op.h"

#define KNOWN_EVENTS (POLLIN | POLLOUT | POLLPRI | POLLRDHUP | POLLERR | POLLHUP)

struct poll_op {
	struct op op;
	struct fd_waiter waiter;
};

OP_FITS(struct poll_op);

static const struct op_type poll_type = { .name = "fin_poll", .abort = op_cancel_io };

static void cancel_poll(struct fd_waiter *waiter)
{
	op_abort(&container_of(waiter, struct poll_op, waiter)->op, -ECANCELED);
}

static void polled(struct task *task)
{
	struct poll_op *poll = op_of(task);
	struct op *op = &poll->op;
	int result = op_take_result(op);

	list_remove(&poll->waiter.link);
	fd_put(&op->loop->fds, op->io.fd);
	op_finish(op, result);
}

fin_op fin_poll(struct fin_loop *loop, int fd, unsigned int events, fin_result_cb cb, void *ctx)
{
	int err = -EINVAL;
	struct poll_op *poll = events & ~KNOWN_EVENTS ? NULL :
							op_new(loop, &poll_type, polled, &err);
	struct op *op = (struct op *)poll;

	if (!poll)
		return err;
	err = fd_hold(&loop->fds, fd);
	if (err) {
		op_free(op);
		return err;
	}
	poll->waiter.cancel = cancel_poll;
	fd_add_waiter(&loop->fds, fd, &poll->waiter);
	op->cb = cb;
	op->ctx = ctx;
	op->io.kind = IO_POLL;
	op->io.fd = fd;
	op->io.events = events;
	op_submit(op);
	return op_number(op);
}
