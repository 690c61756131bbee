// SPDX-License-Identifier: MIT
/* The table of operations, with cancel and deadline for all of them. */
#include <stdlib.h>

#include "loop/op.h"

#define CHUNK_RECORDS  64
#define MAX_GENERATION INT32_MAX /* keeps numbers positive */

union op_record {
	struct op op;
	char bytes[OP_RECORD_SIZE];
};

const struct op_type op_uncancellable = { .name = "fin_fs_close" };

static struct op *op_at(const struct op_table *table, uint32_t index)
{
	return &table->chunks[index / CHUNK_RECORDS][index % CHUNK_RECORDS].op;
}

static void make_spare(struct op_table *table, struct op *op)
{
	op->type = NULL;
	list_prepend(&table->spare, &op->io.task.link);
	ASAN_POISON_MEMORY_REGION(op + 1, OP_RECORD_SIZE - sizeof(*op));
}

static void renumber(struct op *op)
{
	op->generation = op->generation == MAX_GENERATION ? 1 : op->generation + 1;
}

static void deadline_passed(struct alarm *alarm)
{
	op_abort(container_of(alarm, struct op, deadline), -ETIME);
}

static int grow(struct fin_loop *loop)
{
	struct op_table *table = &loop->ops;
	uint32_t first = table->nr_chunks * CHUNK_RECORDS;
	union op_record *chunk;

	/* The array of chunks doubles each time that its length reaches a power of two. */
	if (!(table->nr_chunks & (table->nr_chunks - 1))) {
		void *chunks = reallocarray(table->chunks, 2 * table->nr_chunks + 1,
					    sizeof(void *));

		if (!chunks)
			return -ENOMEM;
		table->chunks = chunks;
	}
	chunk = calloc(CHUNK_RECORDS, sizeof(*chunk));
	if (!chunk)
		return -ENOMEM;
	table->chunks[table->nr_chunks++] = chunk;

	for (uint32_t i = CHUNK_RECORDS; i--;) {
		chunk[i].op.loop = loop;
		chunk[i].op.index = first + i;
		alarm_init(&chunk[i].op.deadline, deadline_passed);
		make_spare(table, &chunk[i].op);
	}
	return 0;
}

void *op_new_despite_shutdown(struct fin_loop *loop, const struct op_type *type,
			      void (*run)(struct task *task), int *err)
{
	struct op *op;

	*err = loop_is_forked(loop) ? -FIN_EFORKED : 0;
	if (!*err && list_empty(&loop->ops.spare))
		*err = grow(loop);
	if (*err)
		return NULL;

	op = op_of(list_pop(&loop->ops.spare));
	ASAN_UNPOISON_MEMORY_REGION(op, OP_RECORD_SIZE);
	op->io = (struct io){ .fd = -1 };
	task_init(&op->io.task, run);
	op->type = type;
	renumber(op);
	op->name = type->name;
	op->referenced = true;
	op->aborted = 0;
	op->block = NULL;
	op->cb = NULL;
	loop->ops.live++;
	return op;
}

void *op_new(struct fin_loop *loop, const struct op_type *type, void (*run)(struct task *task),
	     int *err)
{
	*err = loop_refusal(loop);
	return *err ? NULL : op_new_despite_shutdown(loop, type, run, err);
}

/* The operation must be on no queue. Its number means nothing from here on. */
void op_free(struct op *op)
{
	struct fin_loop *loop = op->loop;

	assert(op->type && !io_is_busy(&op->io) && list_empty(&op->io.task.link));
	alarm_stop(loop, &op->deadline);
	block_put(&loop->blocks, op->block);
	loop->ops.live--;
	loop->ops.unreferenced -= !op->referenced;
	make_spare(&loop->ops, op);
}

/* For the user it is over. The record goes on with some cleaning up, which cannot be cancelled. */
void op_disown(struct op *op)
{
	op->type = &op_uncancellable;
	alarm_stop(op->loop, &op->deadline);
	renumber(op);
}

/* Free the operation and call its fin_result_cb. Only from a task. */
void op_finish(struct op *op, ssize_t result)
{
	fin_result_cb cb = op->cb;
	void *ctx = op->ctx;

	op_free(op);
	if (cb)
		cb(ctx, result);
}

void op_abort(struct op *op, int reason)
{
	if (op->aborted || !op->type->abort)
		return;
	op->aborted = reason;
	op->type->abort(op);
}

/* The abort of an operation that is always waiting for its own io. */
void op_cancel_io(struct op *op)
{
	io_cancel(&op->loop->io, &op->io);
}

/* With a @type, only an operation of that type. */
struct op *op_find(const struct fin_loop *loop, fin_op number, const struct op_type *type)
{
	uint32_t index = (uint32_t)number;
	struct op *op;

	if (number <= 0 || index / CHUNK_RECORDS >= loop->ops.nr_chunks)
		return NULL;
	op = op_at(&loop->ops, index);
	return op->type && (!type || op->type == type) && op_number(op) == number ? op : NULL;
}

int fin_op_cancel(struct fin_loop *loop, fin_op number)
{
	struct op *op = op_find(loop, number, NULL);

	if (!op)
		return -ENOENT;
	op_abort(op, -ECANCELED);
	return 0;
}

int fin_op_deadline_at(struct fin_loop *loop, fin_op number, uint64_t time_ns)
{
	struct op *op = op_find(loop, number, NULL);

	if (!op)
		return -ENOENT;
	alarm_set(loop, &op->deadline, time_ns);
	return 0;
}

int fin_op_deadline(struct fin_loop *loop, fin_op number, uint64_t timeout_ns)
{
	return fin_op_deadline_at(loop, number, time_add(fin_now(), timeout_ns));
}

void op_unref(struct op *op)
{
	op->loop->ops.unreferenced += op->referenced;
	op->referenced = false;
	loop_notify(op->loop);
}

int fin_op_unref(struct fin_loop *loop, fin_op number)
{
	struct op *op = op_find(loop, number, NULL);

	if (!op)
		return -ENOENT;
	op_unref(op);
	return 0;
}

void ops_for_each(struct fin_loop *loop, void (*fn)(struct op *op, void *arg), void *arg)
{
	for (uint32_t index = 0; index < loop->ops.nr_chunks * CHUNK_RECORDS; index++) {
		struct op *op = op_at(&loop->ops, index);

		if (op->type)
			fn(op, arg);
	}
}

static void cancel(struct op *op, void *arg)
{
	op_abort(op, -ECANCELED);
}

void ops_cancel_all(struct fin_loop *loop)
{
	ops_for_each(loop, cancel, NULL);
}

void ops_free(struct fin_loop *loop)
{
	for (uint32_t i = 0; i < loop->ops.nr_chunks; i++)
		free(loop->ops.chunks[i]);
	free(loop->ops.chunks);
}
