// SPDX-License-Identifier: MIT
/* Looking into a loop: its statistics, and what keeps it alive. */
#include <finloop/stats.h>

#include "loop/handle.h"
#include "loop/op.h"
#include "util/options.h"

static uint64_t thread_cpu_ns(void)
{
	return clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

void counters_start(struct loop_counters *counters)
{
	counters->started_ns = fin_now();
	counters->started_cpu_ns = thread_cpu_ns();
	counters->polled_ns = counters->started_ns;
	counters->in_host_ns = 0;
}

/*
 * The kernel does most of the I/O inside the poll, so time there is not all idle; and a callback
 * can block, so CPU time is not all that is busy. Each alone is too low, and we take the higher.
 */
static void split_time(const struct fin_loop *loop, struct fin_loop_stats *stats)
{
	const struct loop_counters *counters = &loop->counters;
	bool shares_thread = loop_is_embedded(loop) || loop->any_thread;
	uint64_t cpu_ns = shares_thread ? 0 : thread_cpu_ns() - counters->started_cpu_ns;
	uint64_t now_ns = fin_now();
	uint64_t end_ns = loop_is_embedded(loop) && !loop->running ? loop->embedding.left_ns :
								     now_ns;
	uint64_t outside_ns = counters->between_polls_ns +
			      (end_ns - counters->polled_ns - counters->in_host_ns);
	uint64_t total_ns = now_ns - counters->started_ns;

	stats->busy_ns = cpu_ns > outside_ns ? cpu_ns : outside_ns;
	stats->idle_ns = total_ns > stats->busy_ns ? total_ns - stats->busy_ns : 0;
}

void fin_loop_get_stats(struct fin_loop *loop, struct fin_loop_stats *user_stats)
{
	struct fin_loop_stats stats = {
		.iterations = loop->counters.iterations,
		.ops_in_flight = loop->ops.live,
		.lag_ns = loop->counters.lag_ns,
		.max_lag_ns = loop->counters.max_lag_ns,
		.budgets_hit = loop->counters.budgets_hit,
		.file_calls_inline = loop->io.file_calls[TIER_INLINE],
		.file_calls_on_ring = loop->io.file_calls[TIER_ENGINE],
		.file_calls_on_workers = loop->io.file_calls[TIER_WORKER],
	};

	if (loop->has_thread)
		split_time(loop, &stats);
	loop->counters.max_lag_ns = 0;
	if (user_stats->size < sizeof(size_t))
		user_stats->size = offsetofend(struct fin_loop_stats, budgets_hit);
	options_write(user_stats, &stats, sizeof(stats));
}

struct walk {
	fin_alive_cb cb;
	void *ctx;
};

static void show_op(struct op *op, void *arg)
{
	const struct fin_alive alive = { .name = op->name, .op = op_number(op) };
	const struct walk *walk = arg;

	if (op->referenced)
		walk->cb(walk->ctx, &alive);
}

static void show_handles(const struct list *handles, const struct walk *walk)
{
	struct list *pos;

	list_for_each(pos, handles) {
		struct handle *handle = container_of(pos, struct handle, task.link);
		const struct fin_alive alive = { .name = handle->type->name, .handle = handle };

		if (keeps_loop_alive(handle))
			walk->cb(walk->ctx, &alive);
	}
}

void fin_loop_list_alive(struct fin_loop *loop, fin_alive_cb cb, void *ctx)
{
	struct walk walk = { cb, ctx };

	if (!cb)
		return;
	show_handles(&loop->handles, &walk);
	show_handles(&loop->closing, &walk);
	show_handles(&loop->closed, &walk);
	ops_for_each(loop, show_op, &walk);
	if (loop->refs)
		cb(ctx, &(struct fin_alive){ .name = "fin_loop_ref" });
	if (loop->next_ticks.count)
		cb(ctx, &(struct fin_alive){ .name = "fin_next_tick" });
	if (loop->microtasks.count)
		cb(ctx, &(struct fin_alive){ .name = "fin_microtask" });
}
