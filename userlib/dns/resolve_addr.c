// SPDX-License-Identifier: MIT
/*
 * Finding the name of an address. The resolver cannot be interrupted, so the user's operation is
 * one record and the worker's job another: a cancel ends the first, and leaves the second to finish
 * unreported.
 */
#include <finloop/resolve.h>

#include "dns/resolver_call.h"
#include "loop/op.h"

struct reverse_query {
	struct fin_addr addr;
	char name[NI_MAXHOST];
};

/* The user's operation, or the job. Each points to the other until one of them ends. */
struct reverse_lookup {
	struct op op; /* In the job, op.block is a struct reverse_query. */
	struct reverse_lookup *other;
	fin_contents_cb cb;
};

OP_FITS(struct reverse_lookup);

static ssize_t run_query(struct io *io)
{
	struct reverse_query *query = ((struct op *)op_of(io))->block;

	return set_errno(resolver_find_name(&query->addr, query->name));
}

static void report(struct reverse_lookup *user, const char *name, int result)
{
	fin_contents_cb cb = user->cb;
	void *ctx = user->op.ctx;

	op_free(&user->op);
	if (cb)
		cb(ctx, name, result);
}

static void answered(struct task *task)
{
	struct reverse_lookup *job = op_of(task);
	const struct reverse_query *query = job->op.block;
	int result = io_take(&job->op.io);

	if (job->other)
		report(job->other, result < 0 ? NULL : query->name, result);
	op_free(&job->op);
}

static void report_abort(struct task *task)
{
	struct reverse_lookup *user = op_of(task);

	report(user, NULL, user->op.aborted);
}

static void abort_lookup(struct op *op)
{
	struct reverse_lookup *job = ((struct reverse_lookup *)op)->other;

	job->other = NULL;
	op_cancel_io(&job->op);
	loop_defer(op->loop, &op->io.task);
}

static const struct op_type lookup_type = { .name = "fin_resolve", .abort = abort_lookup };

fin_op fin_resolve_addr(struct fin_loop *loop, const struct fin_addr *addr, fin_contents_cb cb,
			void *ctx)
{
	int err;
	struct reverse_lookup *user = op_new(loop, &lookup_type, report_abort, &err);
	struct reverse_lookup *job = user ? op_new(loop, &resolver_call_type, answered, &err) :
					    NULL;
	struct reverse_query *query = job ? block_get(&loop->blocks, sizeof(*query)) : NULL;

	if (!query) {
		if (job)
			op_free(&job->op);
		if (user)
			op_free(&user->op);
		return err ?: -ENOMEM;
	}
	query->addr = *addr;
	user->other = job;
	user->cb = cb;
	user->op.ctx = ctx;
	job->other = user;
	job->op.block = query;
	job->op.io.kind = IO_RESOLVER_JOB;
	job->op.io.job = run_query;
	op_unref(&job->op);
	op_submit(&job->op);
	return op_number(&user->op);
}
