// SPDX-License-Identifier: MIT
/* The next-tick and microtask queues. */
#include <stdlib.h>

#include "loop/loop.h"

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
	loop->figures.budgets_hit += loop_has_ticks(loop);
}
