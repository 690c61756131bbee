// SPDX-License-Identifier: MIT
/*
 * Callbacks tied to a point of an iteration: hooks in every one, immediates once, and next ticks and
 * microtasks as soon as the running callback has returned.
 */
#include <stdlib.h>

#include "loop/handle.h"
#include "loop/op.h"

struct fin_hook {
	struct handle handle;
	struct task task;
	struct list *queue;
	fin_cb cb;
	void *ctx;
};

static void run_hook(struct task *task)
{
	struct fin_hook *hook = container_of(task, struct fin_hook, task);

	task_queue(hook->queue, task);
	if (hook->cb)
		hook->cb(hook->ctx);
}

static void hook_stop(struct handle *handle)
{
	fin_hook_stop(container_of(handle, struct fin_hook, handle));
}

static const struct handle_type hook_type = { .name = "hook", .stop = hook_stop };

int fin_hook_new(struct fin_loop *loop, struct fin_hook **result, enum fin_phase phase, fin_cb cb,
		 void *ctx)
{
	struct list *queues[] = {
		[FIN_PHASE_IDLE] = &loop->idle,
		[FIN_PHASE_PREPARE] = &loop->prepare,
		[FIN_PHASE_CHECK] = &loop->check,
	};
	struct fin_hook *hook;
	int err;

	if ((size_t)phase >= ARRAY_SIZE(queues))
		return -EINVAL;
	hook = handle_new(loop, &hook_type, sizeof(*hook), &err);
	if (!hook)
		return err;
	task_init(&hook->task, run_hook);
	hook->queue = queues[phase];
	hook->cb = cb;
	hook->ctx = ctx;
	*result = hook;
	return 0;
}

void fin_hook_start(struct fin_hook *hook)
{
	if (hook->handle.closing)
		return;
	loop_queue(hook->handle.loop, hook->queue, &hook->task);
	handle_set_active(&hook->handle, true);
}

void fin_hook_stop(struct fin_hook *hook)
{
	task_unqueue(&hook->task);
	handle_set_active(&hook->handle, false);
}

static void run_immediate(struct task *task)
{
	struct op *op = op_of(task);

	op_finish(op, op->aborted);
}

/* Its turn is about to come anyway, and then it reports op->aborted. */
static void abort_immediate(struct op *op)
{
}

static const struct op_type immediate_type = { .name = "fin_immediate", .abort = abort_immediate };

fin_op fin_immediate(struct fin_loop *loop, fin_result_cb cb, void *ctx)
{
	int err;
	struct op *op = op_new(loop, &immediate_type, run_immediate, &err);

	if (!op)
		return err;
	op->cb = cb;
	op->ctx = ctx;
	loop_queue(loop, &loop->immediates, &op->io.task);
	return op_number(op);
}

static struct tick *tick_at(const struct tick_queue *queue, size_t index)
{
	return &queue->ticks[(queue->head + index) & (queue->capacity - 1)];
}

static int grow(struct tick_queue *queue)
{
	size_t capacity = queue->capacity ? 2 * queue->capacity : 64;
	struct tick *ticks = calloc(capacity, sizeof(*ticks));

	if (!ticks)
		return -ENOMEM;
	for (size_t i = 0; i < queue->count; i++)
		ticks[i] = *tick_at(queue, i);
	free(queue->ticks);
	*queue = (struct tick_queue){ .ticks = ticks, .capacity = capacity, .count = queue->count };
	return 0;
}

static int push(struct fin_loop *loop, struct tick_queue *queue, fin_cb cb, void *ctx)
{
	int err = loop_refusal(loop);

	if (!err && queue->count == queue->capacity)
		err = grow(queue);
	if (err)
		return err;
	*tick_at(queue, queue->count++) = (struct tick){ cb, ctx };
	loop_notify(loop);
	return 0;
}

int fin_next_tick(struct fin_loop *loop, fin_cb cb, void *ctx)
{
	return push(loop, &loop->next_ticks, cb, ctx);
}

int fin_microtask(struct fin_loop *loop, fin_cb cb, void *ctx)
{
	return push(loop, &loop->microtasks, cb, ctx);
}

/* Returns whether anything ran. */
static bool drain(struct fin_loop *loop, struct tick_queue *queue, int *budget)
{
	int before = *budget;

	for (; *budget && queue->count && !loop_is_forked(loop); --*budget) {
		struct tick tick = *tick_at(queue, 0);

		queue->head++;
		queue->count--;
		if (tick.cb)
			tick.cb(tick.ctx);
	}
	return *budget != before;
}

/* Each queue has a budget of its own, so that an endless one cannot starve the other. */
void ticks_drain(struct fin_loop *loop)
{
	int tick_budget = LOOP_BUDGET, microtask_budget = LOOP_BUDGET;

	do {
		drain(loop, &loop->next_ticks, &tick_budget);
	} while (drain(loop, &loop->microtasks, &microtask_budget));
	loop->counters.budgets_hit += loop_has_ticks(loop);
}
