// SPDX-License-Identifier: GPL-2.0
/* The order of callbacks, the budgets, and how long a loop runs. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(phase);

static char trace[64];

static void note(void *letter)
{
	trace[strlen(trace)] = *(char *)letter;
}

static void note_result(void *letter, ssize_t result)
{
	note(letter);
}

static struct fin_hook *start_hook(enum fin_phase phase, fin_cb cb, void *ctx)
{
	struct fin_hook *hook;

	MUST(fin_hook_new(loop, &hook, phase, cb, ctx));
	fin_hook_start(hook);
	return hook;
}

static struct fin_timer *start_timer(uint64_t timeout_ns, fin_cb cb, void *ctx)
{
	struct fin_timer *timer;

	MUST(fin_timer_new(loop, &timer, cb, ctx));
	fin_timer_start(timer, timeout_ns, 0);
	return timer;
}

static void note_read(void *letter, const void *data, ssize_t len)
{
	note(letter);
}

TEST_F(phase, an_iteration_runs_the_phases_in_order)
{
	int peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");
	struct fin_timer *closed = start_timer(FIN_SEC(1), note, "?");

	ASSERT_EQ(1, write(own(peer), "x", 1));
	ASSERT_TRUE(await_readable(fin_stream_fd(stream)));

	fin_on_close(closed, note, "8");
	fin_close(closed);
	start_hook(FIN_PHASE_CHECK, note, "7");
	fin_immediate(loop, note_result, "6");
	fin_stream_read(stream, note_read, "5");
	start_hook(FIN_PHASE_PREPARE, note, "4");
	start_hook(FIN_PHASE_IDLE, note, "3");
	fin_op_cancel(loop, fin_stream_write(stream, "y", 1, note_result, "2"));
	start_timer(0, note, "1");
	fin_next_tick(loop, note, "0");

	EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_NOWAIT));
	EXPECT_STREQ("012345678", trace);
}

static void microtask_that_queues(void *ctx)
{
	note("m");
	fin_next_tick(loop, note, "U");
	fin_microtask(loop, note, "n");
}

static void tick_that_queues(void *ctx)
{
	note("t");
	fin_next_tick(loop, note, "T");
}

static void immediate_that_queues(void *ctx, ssize_t result)
{
	note("1");
	fin_immediate(loop, note_result, "3");
	fin_microtask(loop, microtask_that_queues, NULL);
	fin_next_tick(loop, tick_that_queues, NULL);
}

TEST_F(phase, ticks_then_microtasks_drain_after_each_callback)
{
	fin_immediate(loop, immediate_that_queues, NULL);
	fin_immediate(loop, note_result, "2");
	start_hook(FIN_PHASE_CHECK, note, "|");

	run_iterations(2);
	EXPECT_STREQ("1tTmnU2|3|", trace);
}

static void tick_for_ever(void *ctx)
{
	fin_next_tick(loop, tick_for_ever, NULL);
}

static void microtask_for_ever(void *ctx)
{
	fin_microtask(loop, microtask_for_ever, NULL);
}

static void immediate_for_ever(void *ctx, ssize_t result)
{
	fin_immediate(loop, immediate_for_ever, NULL);
}

static void timer_for_ever(void *timer)
{
	fin_timer_start(*(struct fin_timer **)timer, 0, 0);
}

TEST_F(phase, callbacks_that_queue_themselves_for_ever_let_all_else_through)
{
	static struct fin_timer *timer;
	struct outcome microtask = { 0 };
	char byte;

	tick_for_ever(NULL);
	microtask_for_ever(NULL);
	immediate_for_ever(NULL, 0);
	timer = start_timer(0, timer_for_ever, &timer);
	fin_microtask(loop, count_call, &microtask);

	EXPECT_EQ(1, AWAIT(fin_fs_read(loop, own(open("/dev/zero", O_RDONLY)), &byte, 1, 0, record,
				       &waited)));
	EXPECT_EQ(1, microtask.calls);
}

TEST_F(phase, each_phase_stops_at_its_budget_and_carries_the_rest_over)
{
	struct outcome timers = { 0 }, reads = { 0 }, immediates = { 0 }, closes = { 0 };
	int zero = own(open("/dev/zero", O_RDONLY));
	char byte;

	for (int i = 0; i < 1500; i++) {
		struct fin_timer *closed = start_timer(0, NULL, NULL);

		fin_on_close(closed, count_call, &closes);
		fin_close(closed);
		start_timer(0, count_call, &timers);
		fin_op_cancel(loop, fin_fs_read(loop, zero, &byte, 1, 0, record, &reads));
		fin_immediate(loop, record, &immediates);
	}
	run_iterations(1);
	EXPECT_EQ(1024, timers.calls);
	EXPECT_EQ(1024, reads.calls);
	EXPECT_EQ(1024, immediates.calls);
	EXPECT_EQ(1024, closes.calls);

	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(4 * 1500, timers.calls + reads.calls + immediates.calls + closes.calls);
}

TEST_F(phase, ticks_over_the_budget_do_not_wait_for_io)
{
	struct outcome ticks = { 0 };

	for (int i = 0; i < 10000; i++)
		fin_next_tick(loop, count_call, &ticks);
	RUN_UNTIL(ticks.calls == 10000);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
}

TEST_F(phase, an_idle_hook_keeps_the_loop_from_sleeping_until_stopped)
{
	struct outcome idle = { 0 };
	struct fin_hook *hook = start_hook(FIN_PHASE_IDLE, count_call, &idle);

	RUN_UNTIL(idle.calls == 100);
	fin_hook_stop(hook);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(100, idle.calls);
}

TEST_F(phase, once_waits_for_a_timer_and_nowait_does_not)
{
	struct outcome fired = { 0 };
	struct fin_timer *timer = start_timer(FIN_SEC(100), count_call, &fired);

	EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_NOWAIT));
	EXPECT_EQ(0, fired.calls);
	fin_timer_start(timer, FIN_MS(5), 0);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_ONCE));
	EXPECT_EQ(1, fired.calls);
}

static void stop_loop(void *ctx)
{
	fin_loop_stop(loop);
}

TEST_F(phase, stop_ends_one_run_and_not_the_next)
{
	struct outcome later = { 0 };
	struct fin_timer *timer = start_timer(FIN_SEC(100), count_call, &later);

	start_timer(0, stop_loop, NULL);
	EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_DEFAULT));
	fin_timer_start(timer, FIN_MS(2), 0);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, later.calls);
}

TEST_F(phase, an_unreferenced_handle_works_but_keeps_nothing_alive)
{
	struct outcome fired = { 0 };
	struct fin_timer *timer = start_timer(FIN_SEC(100), count_call, &fired);

	fin_unref(timer);
	fin_unref(timer);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	fin_ref(timer);
	EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_NOWAIT));

	fin_unref(timer);
	fin_timer_start(timer, FIN_MS(1), 0);
	RUN_UNTIL(fired.calls);
}

static void run_again(void *outcome)
{
	CHECK(fin_loop_close(loop) == -EBUSY);
	record(outcome, fin_loop_run(loop, FIN_RUN_NOWAIT));
}

TEST_F(phase, a_callback_cannot_run_or_close_its_loop)
{
	struct outcome nested = { 0 };

	fin_next_tick(loop, run_again, &nested);
	run_iterations(1);
	EXPECT_EQ(-EBUSY, nested.result);
}

TEST_HARNESS_MAIN
