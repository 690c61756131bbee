// SPDX-License-Identifier: MIT
/* Operations, handles and blocks for other libraries. */
#include <string.h>

#include <finloop/extend.h>

#include "loop/handle.h"
#include "loop/op.h"

struct foreign_op {
	struct op op;
	const struct fin_op_type
		*type; /* It only identifies the kind, and is NULL once finished. */
	fin_result_cb abort;
	ssize_t result;
};

OP_FITS(struct foreign_op);

struct foreign_handle {
	struct handle handle;
	struct handle_type as_ours;
	struct fin_handle_type type;
	max_align_t data[];
};

/* Copy in a type by the rules of FIN_OPTS(), but take a size of zero for that of the first release. */
static int read_type(void *ours, size_t size, const void *theirs, size_t first_size)
{
	if (*(const size_t *)theirs)
		return fin_opts_read(ours, size, theirs);
	memcpy(memset(ours, 0, size), theirs, first_size);
	return 0;
}

static void abort_foreign(struct op *op)
{
	const struct foreign_op *foreign = op_of(op);

	if (foreign->type && foreign->abort)
		foreign->abort(op->ctx, op->aborted);
}

static const struct op_type foreign_type = { .abort = abort_foreign };

static void report(struct task *task)
{
	struct foreign_op *foreign = op_of(task);

	op_finish(&foreign->op, foreign->result);
}

fin_op fin_op_new(struct fin_loop *loop, const struct fin_op_type *user_type, void *ctx)
{
	struct fin_op_type type;
	int err = read_type(&type, sizeof(type), user_type, offsetofend(struct fin_op_type, done));
	struct foreign_op *foreign = err ? NULL : op_new(loop, &foreign_type, report, &err);

	if (!foreign)
		return err;
	foreign->type = user_type;
	foreign->abort = type.abort;
	foreign->op.name = type.name;
	foreign->op.cb = type.done;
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
	loop_defer(loop, &foreign->op.io.task);
}

void *fin_op_ctx(struct fin_loop *loop, fin_op op, const struct fin_op_type *type)
{
	const struct foreign_op *foreign = op_of(op_find(loop, op, &foreign_type));

	return foreign && foreign->type == type ? foreign->op.ctx : NULL;
}

static void stop_foreign(struct handle *handle)
{
	const struct fin_handle_type *type = &((struct foreign_handle *)handle)->type;

	if (type->stop)
		type->stop(fin_handle_data(handle));
}

static void destroy_foreign(struct handle *handle)
{
	((struct foreign_handle *)handle)->type.destroy(fin_handle_data(handle));
}

static void set_foreign_referenced(struct handle *handle, bool referenced)
{
	((struct foreign_handle *)handle)->type.set_referenced(fin_handle_data(handle), referenced);
}

int fin_handle_new(struct fin_loop *loop, void **handle, const struct fin_handle_type *user_type)
{
	struct foreign_handle *foreign;
	struct fin_handle_type type;
	int err = read_type(&type, sizeof(type), user_type,
			    offsetofend(struct fin_handle_type, destroy));

	foreign = err ? NULL : handle_new(loop, NULL, sizeof(*foreign) + type.data_size, &err);
	if (!foreign)
		return err;
	foreign->type = type;
	foreign->as_ours = (struct handle_type){
		.name = type.name,
		.stop = stop_foreign,
		.destroy = type.destroy ? destroy_foreign : NULL,
		.set_referenced = type.set_referenced ? set_foreign_referenced : NULL,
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

uint64_t fin_loop_now(const struct fin_loop *loop)
{
	return loop->counters.polled_ns;
}
