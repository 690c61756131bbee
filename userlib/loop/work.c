// SPDX-License-Identifier: MIT
/* The user's own work, on a worker. */
#include <finloop/thread.h>

#include "loop/op.h"

struct work_op {
	struct op op;
	fin_work_fn fn;
	ssize_t result;
};

OP_FITS(struct work_op);

static const struct op_type work_type = { .name = "fin_work", .abort = op_cancel_io };

static int run_work(struct io *io)
{
	struct work_op *work = op_of(io);

	work->result = work->fn ? work->fn(work->op.ctx) : 0;
	return work->result == -ECANCELED ? -ECANCELED : 0;
}

static void worked(struct task *task)
{
	struct work_op *work = op_of(task);

	op_finish(&work->op, op_take_result(&work->op) ?: work->result);
}

fin_op fin_work(struct fin_loop *loop, fin_work_fn fn, fin_result_cb cb, void *ctx)
{
	int err;
	struct work_op *work = op_new(loop, &work_type, worked, &err);

	if (!work)
		return err;
	work->fn = fn;
	work->op.cb = cb;
	work->op.ctx = ctx;
	work->op.io.kind = IO_CPU_CALL;
	work->op.io.call = run_work;
	io_submit(loop, &work->op.io);
	return op_number(&work->op);
}
