// SPDX-License-Identifier: GPL-2.0
/* Timers: never early, in order, and safe to change from any callback. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(timer);

struct probe {
	struct fin_timer *timer;
	uint64_t not_before_ns;
	uint64_t due_ns;
};

static int fired, early, out_of_order;

static void probe_fired(void *ctx)
{
	static uint64_t last_due_ns;
	struct probe *probe = ctx;

	fired++;
	early += fin_now() < probe->not_before_ns;
	out_of_order += probe->due_ns < last_due_ns;
	last_due_ns = probe->due_ns;
}

static void probe_start(struct probe *probe, uint64_t timeout_ns)
{
	if (!probe->timer)
		MUST(fin_timer_new(loop, &probe->timer, probe_fired, probe));
	probe->not_before_ns = fin_now() + timeout_ns;
	fin_timer_start(probe->timer, timeout_ns, 0);
	probe->due_ns = fin_timer_due(probe->timer);
}

TEST_F(timer, a_thousand_below_a_millisecond_fire_in_order_and_none_early)
{
	static struct probe probes[1000];

	for (int i = 0; i < 1000; i++)
		probe_start(&probes[i], random_below(FIN_MS(1)));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1000, fired);
	EXPECT_EQ(0, early);
	EXPECT_EQ(0, out_of_order);
}

static void block_then_start(void *probe)
{
	usleep(20000);
	probe_start(probe, FIN_MS(10));
}

TEST_F(timer, a_timeout_counts_from_the_call_even_after_a_stall)
{
	struct probe probe = { 0 };

	fin_next_tick(loop, block_then_start, &probe);
	RUN_UNTIL(fired);
	EXPECT_EQ(0, early);
}

TEST_F(timer, a_restart_replaces_the_timeout)
{
	struct probe probe = { 0 };

	probe_start(&probe, 0);
	probe_start(&probe, FIN_MS(10));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, fired);
	EXPECT_EQ(0, early);
	EXPECT_EQ(FIN_NEVER, fin_timer_due(probe.timer));
}

TEST_F(timer, a_timeout_beyond_the_clock_never_fires)
{
	struct probe probe = { 0 };

	probe_start(&probe, FIN_NEVER - 1);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, fired);
}

static struct fin_timer *pair[2];

static void close_both(void *ctx)
{
	fired++;
	fin_close(pair[0]);
	fin_close(pair[1]);
	fin_timer_start(pair[0], 0, 0);
}

TEST_F(timer, a_callback_can_close_its_own_timer_and_another_that_is_due)
{
	struct outcome closed = { 0 };

	for (int i = 0; i < 2; i++) {
		MUST(fin_timer_new(loop, &pair[i], close_both, NULL));
		fin_on_close(pair[i], count_call, &closed);
		fin_timer_start(pair[i], 0, FIN_US(1));
	}
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, fired);
	EXPECT_EQ(2, closed.calls);
}

TEST_F(timer, a_repeating_timer_keeps_its_beat_and_skips_what_it_missed)
{
	struct outcome beats = { 0 };
	struct fin_timer *timer;
	uint64_t first_ns, stalled_until_ns;

	MUST(fin_timer_new(loop, &timer, count_call, &beats));
	fin_timer_start(timer, FIN_MS(1), FIN_MS(3));
	first_ns = fin_timer_due(timer);
	RUN_UNTIL(beats.calls == 3);

	usleep(20000);
	stalled_until_ns = fin_now();
	run_iterations(1);
	EXPECT_EQ(4, beats.calls);
	EXPECT_GT(fin_timer_due(timer), stalled_until_ns);
	EXPECT_EQ(0, (fin_timer_due(timer) - first_ns) % FIN_MS(3));
}

TEST_HARNESS_MAIN
