// SPDX-License-Identifier: MIT
/*
 * An iteration and its phases. A callback may fork(), so each phase stops as soon as it finds
 * itself in the child: what is left is the parent's.
 */
#include <assert.h>

#include "loop/loop.h"

#define TRIM_PERIOD_NS FIN_MS(500)

static void run_task(struct list *queue)
{
	struct task *task = container_of(list_pop(queue), struct task, link);

	task->run(task);
}

/* Run what the queue holds now. Tasks over the budget stay ahead of those queued meanwhile. */
static void run_batch(struct fin_loop *loop, struct list *queue)
{
	struct list batch;

	list_init(&batch);
	list_prepend_all(&batch, queue);
	for (int n = 0; n < LOOP_BUDGET && !list_empty(&batch) && !loop_is_forked(loop); n++) {
		run_task(&batch);
		loop_after_callback(loop);
	}
	loop->counters.budgets_hit += !list_empty(&batch);
	list_prepend_all(queue, &batch);
}

/* Most queues are empty in most iterations. */
static inline void run_queue(struct fin_loop *loop, struct list *queue)
{
	if (!list_empty(queue))
		run_batch(loop, queue);
}

/* Returns whether any fired. */
static bool run_timers(struct fin_loop *loop)
{
	uint64_t now_ns = wheel_next(&loop->wheel) == FIN_NEVER ? 0 : clock_ns(CLOCK_MONOTONIC);
	int n;

	for (n = 0; n < LOOP_BUDGET && !loop_is_forked(loop); n++) {
		struct alarm *alarm = wheel_pop(&loop->wheel, now_ns);

		if (!alarm)
			break;
		alarm->fire(alarm);
		loop_after_callback(loop);
	}
	loop->counters.budgets_hit += n == LOOP_BUDGET;
	return n;
}

static bool loop_is_alive(const struct fin_loop *loop)
{
	/* A shutdown has to see even the unreferenced operations out. */
	return loop->ops.live > (loop->shutting_down ? 0 : loop->ops.unreferenced) ||
	       loop->busy_handles || loop->refs || loop_has_ready_callbacks(loop) ||
	       dispatcher_is_stopping(&loop->io);
}

static uint64_t poll_timeout(struct fin_loop *loop, uint64_t now_ns)
{
	uint64_t due_ns;

	if (loop->stopping || !loop_is_alive(loop) || loop_has_ready_callbacks(loop) ||
	    !list_empty(&loop->idle))
		return 0;
	due_ns = wheel_next(&loop->wheel);
	if (due_ns == FIN_NEVER)
		return FIN_NEVER;
	return due_ns > now_ns ? due_ns - now_ns : 0;
}

static int wait_for_io(struct fin_loop *loop, bool may_wait)
{
	struct loop_counters *counters = &loop->counters;
	uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
	int err;

	counters->iterations++;
	counters->poll_began_ns = now_ns;
	counters->lag_ns = now_ns - counters->polled_ns - counters->in_host_ns;
	counters->in_host_ns = 0;
	counters->between_polls_ns += counters->lag_ns;
	if (counters->lag_ns > counters->max_lag_ns)
		counters->max_lag_ns = counters->lag_ns;
	err = dispatcher_wait(&loop->io, now_ns, may_wait ? poll_timeout(loop, now_ns) : 0);
	counters->polled_ns = clock_ns(CLOCK_MONOTONIC);
	return err;
}

static int run_poll(struct fin_loop *loop, bool may_wait)
{
	int err;

	if (loop_is_forked(loop))
		return -FIN_EFORKED;
	while (!list_empty(&loop->flush))
		run_task(&loop->flush);
	if (block_cache_has_surplus(&loop->blocks) && !alarm_is_set(&loop->trim_blocks))
		alarm_start(loop, &loop->trim_blocks,
			    loop->blocks.is_trimming ? 0 : TRIM_PERIOD_NS);
	err = wait_for_io(loop, may_wait);
	run_queue(loop, &loop->io.engine->done);
	/* What those completions have settled, such as writes, need not wait an iteration. */
	run_queue(loop, &loop->pending);
	return err;
}

static int iterate(struct fin_loop *loop, enum fin_run_mode mode)
{
	bool progressed = loop_has_ready_callbacks(loop);
	int err;

	loop_after_callback(loop);
	progressed |= run_timers(loop);
	run_queue(loop, &loop->pending);
	run_queue(loop, &loop->idle);
	run_queue(loop, &loop->prepare);
	err = run_poll(loop, mode == FIN_RUN_DEFAULT || (mode == FIN_RUN_ONCE && !progressed));
	run_queue(loop, &loop->immediates);
	run_queue(loop, &loop->check);
	run_queue(loop, &loop->closed);

	/* If it was a timer that ended the wait, the caller expects it to have fired. */
	if (mode == FIN_RUN_ONCE && !progressed)
		run_timers(loop);
	return loop_is_forked(loop) ? -FIN_EFORKED : err;
}

int loop_check_caller(const struct fin_loop *loop)
{
	return loop_check_thread(loop) ?: loop->running ? -EBUSY : 0;
}

int fin_loop_run(struct fin_loop *loop, enum fin_run_mode mode)
{
	int err = loop_check_caller(loop);

	if (err)
		return err;
	if (loop_is_embedded(loop))
		embedding_enter(loop);
	if (!loop->has_thread) {
		loop->thread = pthread_self();
		loop->has_thread = true;
		counters_start(&loop->counters);
	}

	loop->running = true;
	do {
		err = iterate(loop, mode);
		/* A post may have come since the poll. */
		if (!err && !loop_is_alive(loop))
			dispatcher_collect(&loop->io);
	} while (!err && mode == FIN_RUN_DEFAULT && !loop->stopping && loop_is_alive(loop));
	loop->running = false;
	loop->stopping = false;
	if (loop_is_embedded(loop) && !loop_is_forked(loop))
		embedding_leave(loop);
	else if (!err && !loop_is_alive(loop))
		block_cache_rest(&loop->blocks);
	return err ?: loop_is_alive(loop);
}

void fin_loop_stop(struct fin_loop *loop)
{
	loop->stopping = true;
}

void fin_loop_ref(struct fin_loop *loop)
{
	loop->refs += !loop->shutting_down;
}

void fin_loop_unref(struct fin_loop *loop)
{
	assert(loop->refs || loop->shutting_down);
	loop->refs -= !loop->shutting_down;
	if (!loop->refs)
		loop_notify(loop);
}
