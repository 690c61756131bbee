// SPDX-License-Identifier: MIT
/* Between threads: the user's own work on a worker, and posts to a loop. */
#include <stdlib.h>

#include <finloop/thread.h>

#include "loop/op.h"

struct work_op {
	struct op op;
	fin_work_fn fn;
	ssize_t result; /* It may not fit the io's. */
};

OP_FITS(struct work_op);

static const struct op_type work_type = { .name = "fin_work", .abort = op_cancel_io };

static ssize_t run_work(struct io *io)
{
	struct work_op *work = op_of(io);

	work->result = work->fn ? work->fn(work->op.ctx) : 0;
	return set_errno(work->result == -ECANCELED ? -ECANCELED : 0);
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
	work->op.io.kind = IO_CPU_JOB;
	work->op.io.job = run_work;
	op_submit(&work->op);
	return op_number(&work->op);
}

bool fin_work_is_cancelled(void)
{
	return job_is_cancelled();
}

int fin_loop_renew_workers(struct fin_loop *loop)
{
	int err = loop_check_thread(loop);

	return err ? err : dispatcher_renew_workers(&loop->io);
}

struct post {
	struct task task;
	fin_cb cb;
	void *ctx;
};

/* From any thread. */
int loop_post(struct fin_loop *loop, struct task *task)
{
	if (loop_is_forked(loop))
		return -FIN_EFORKED;
	return mailbox_post(&loop->io.mailbox, task) ? 0 : -FIN_ECLOSED;
}

static void run_post(struct task *task)
{
	struct post post = *container_of(task, struct post, task);

	free(task);
	if (post.cb)
		post.cb(post.ctx);
}

int fin_post(struct fin_loop *loop, fin_cb cb, void *ctx)
{
	struct post *post = malloc(sizeof(*post));
	int err;

	if (!post)
		return -ENOMEM;
	*post = (struct post){ .task.run = run_post, .cb = cb, .ctx = ctx };
	err = loop_post(loop, &post->task);
	if (err)
		free(post);
	return err;
}
