// SPDX-License-Identifier: MIT
/* Operations, handles and blocks for other libraries. */
#include <finloop/extend.h>

#include "loop/handle.h"
#include "loop/op.h"

struct foreign_op {
	struct op op;
	const struct fin_op_type *type; /* NULL once finished */
	ssize_t result;
};

OP_FITS(struct foreign_op);

struct foreign_handle {
	struct handle handle;
	struct handle_type as_ours;
	const struct fin_handle_type *type;
	max_align_t data[];
};

static void abort_foreign(struct op *op)
{
	const struct foreign_op *foreign = op_of(op);

	if (foreign->type && foreign->type->abort)
		foreign->type->abort(op->ctx, op->aborted);
}

static const struct op_type foreign_type = { .abort = abort_foreign };

static void report(struct task *task)
{
	struct foreign_op *foreign = op_of(task);

	op_finish(&foreign->op, foreign->result);
}

fin_op fin_op_new(struct fin_loop *loop, const struct fin_op_type *type, void *ctx)
{
	int err;
	struct foreign_op *foreign = op_new(loop, &foreign_type, report, &err);

	if (!foreign)
		return err;
	foreign->type = type;
	foreign->op.name = type->name;
	foreign->op.cb = type->done;
	foreign->op.ctx = ctx;
	return op_number(&foreign->op);
}

void fin_op_finish(struct fin_loop *loop, fin_op op, ssize_t result)
{
	struct foreign_op *foreign = op_of(op_find(loop, op, &foreign_type));

	if (!foreign || !foreign->type)
		return;
	foreign->type = NULL;
	foreign->result = result;
	task_queue(&loop->pending, &foreign->op.io.task);
}

void *fin_op_ctx(struct fin_loop *loop, fin_op op, const struct fin_op_type *type)
{
	const struct foreign_op *foreign = op_of(op_find(loop, op, &foreign_type));

	return foreign && foreign->type == type ? foreign->op.ctx : NULL;
}

static void stop_foreign(struct handle *handle)
{
	const struct fin_handle_type *type = ((struct foreign_handle *)handle)->type;

	if (type->stop)
		type->stop(fin_handle_data(handle));
}

static void destroy_foreign(struct handle *handle)
{
	((struct foreign_handle *)handle)->type->destroy(fin_handle_data(handle));
}

int fin_handle_new(struct fin_loop *loop, void **handle, const struct fin_handle_type *type)
{
	int err;
	struct foreign_handle *foreign = handle_new(loop, NULL, sizeof(*foreign) + type->data_size,
						    &err);

	if (!foreign)
		return err;
	foreign->type = type;
	foreign->as_ours = (struct handle_type){
		.name = type->name,
		.stop = stop_foreign,
		.destroy = type->destroy ? destroy_foreign : NULL,
	};
	foreign->handle.type = &foreign->as_ours;
	*handle = foreign;
	return 0;
}

void *(fin_handle_data)(const void *handle)
{
	return ((struct foreign_handle *)handle)->data;
}

void(fin_handle_hold)(void *handle)
{
	handle_hold(handle);
}

void(fin_handle_put)(void *handle)
{
	handle_put(handle);
}

void *fin_block_get(struct fin_loop *loop, size_t size)
{
	return block_get(&loop->blocks, size);
}

void fin_block_put(struct fin_loop *loop, void *block)
{
	block_put(&loop->blocks, block);
}
