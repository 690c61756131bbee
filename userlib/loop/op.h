/* SPDX-License-Identifier: MIT */
/*
 * Operations: the records behind fin_op numbers. Each kind of operation is a struct that starts
 * with a struct op, and all come from one table of equal records that never move.
 */
#ifndef LOOP_OP_H
#define LOOP_OP_H

#include <assert.h>

#include "loop/loop.h"

#define OP_RECORD_SIZE 272

struct op;

struct op_type {
	const char *name;
	/*
	 * Bring the operation to an early end, without calling the user. Called at most once, with
	 * op->aborted set. NULL if it cannot be cancelled.
	 */
	void (*abort)(struct op *op);
};

extern const struct op_type op_uncancellable;

struct op {
	struct io io; /* an operation that does no I/O of its own uses only the task */
	struct fin_loop *loop;
	const struct op_type *type; /* NULL while the record is spare */
	const char *name;	    /* the type's, unless that is shared by several calls */
	uint32_t index;
	uint32_t generation;
	struct alarm deadline;
	int aborted; /* 0, -ECANCELED or -ETIME */
	bool referenced;
	void *block; /* copied arguments, freed with the record */
	fin_result_cb cb;
	void *ctx;
};

#define OP_FITS(type) static_assert(sizeof(type) <= OP_RECORD_SIZE, #type " outgrew a record")

/*
 * Return a record whose struct op is ready and whose remainder is not, or NULL with *err set.
 * @run is its task. Only an operation that frees something may ignore a shutdown.
 */
void *op_new(struct fin_loop *loop, const struct op_type *type, void (*run)(struct task *task),
	     int *err);
void *op_new_despite_shutdown(struct fin_loop *loop, const struct op_type *type,
			      void (*run)(struct task *task), int *err);
void op_free(struct op *op);
void op_disown(struct op *op);
void op_finish(struct op *op, ssize_t result);
void op_abort(struct op *op, int reason);
void op_cancel_io(struct op *op);

struct op *op_find(const struct fin_loop *loop, fin_op number, const struct op_type *type);
void op_unref(struct op *op);
void ops_for_each(struct fin_loop *loop, void (*fn)(struct op *op, void *arg), void *arg);
void ops_cancel_all(struct fin_loop *loop);
void ops_free(struct fin_loop *loop);

static inline fin_op op_number(const struct op *op)
{
	return (fin_op)op->generation << 32 | op->index;
}

/* For a task, or a task's link, that is known to be an operation's. */
static inline void *op_of(void *task)
{
	static_assert(!offsetof(struct op, io.task.link), "an operation starts with its task");
	return task;
}

static inline void op_submit(struct op *op)
{
	io_submit(&op->loop->io, &op->io);
}

/* Take the operation's io back. A cancel that won is reported as whatever asked for it. */
static inline int op_take_result(struct op *op)
{
	int result = io_take(&op->io);

	return result == -ECANCELED && op->aborted ? op->aborted : result;
}

#endif
