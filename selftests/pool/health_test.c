// SPDX-License-Identifier: GPL-2.0
/* A route whose every backend refuses, and backends that answer late or not at all. */
#include "nodes.h"

static struct caller callers[50];

/* One pool, which shares nothing. */
static void open_pool(void)
{
	open_node(&nodes[0], (struct fin_pool_opts){ 0 });
}

static void stop_backend(void)
{
	MUST(unlink("backend"));
}

static void start_backend(void)
{
	close(listener);
	listen_on("unix:backend");
}

/* Returns how many of @count acquires at once succeeded. The clock stands still meanwhile. */
static int burst(int count)
{
	int served = 0;

	for (int i = 0; i < count; i++)
		start(&callers[i], 0, 0);
	for (int i = 0; i < count; i++)
		RUN_NODES_UNTIL(!callers[i].op);
	for (int i = 0; i < count; i++) {
		CHECK(callers[i].lease || callers[i].error == -ENOENT);
		served += !!callers[i].lease;
		if (callers[i].lease)
			release(&callers[i]);
	}
	return served;
}

TEST_F(pool, half_a_second_of_acquires_on_a_dead_route_makes_a_few_connects)
{
	open_pool();
	stop_backend();
	for (int i = 0; i < 1000; i++) {
		ASSERT_EQ(0, burst(1));
		pass_time(FIN_US(500));
	}
	EXPECT_LE(7, stats_of(0).failed);
	EXPECT_GE(12, stats_of(0).failed);
}

TEST_F(pool, a_burst_shares_one_trial_whether_that_fails_or_succeeds)
{
	uint64_t failed;

	open_pool();
	stop_backend();
	ASSERT_EQ(0, burst(3));
	for (int i = 0; i < 20; i++) {
		failed = stats_of(0).failed;
		pass_time(FIN_MS(100));
		ASSERT_EQ(0, burst(50));
		ASSERT_EQ(failed + 1, stats_of(0).failed);
	}
	start_backend();
	pass_time(FIN_MS(100));
	EXPECT_EQ(50, burst(50));
}

TEST_F(pool, two_refusals_do_not_delay_the_next_connect)
{
	open_pool();
	stop_backend();
	ASSERT_EQ(0, burst(1) + burst(1));
	start_backend();
	EXPECT_EQ(1, burst(1));
}

TEST_F(pool, a_route_that_is_back_takes_three_more_refusals_to_be_down)
{
	open_pool();
	stop_backend();
	ASSERT_EQ(0, burst(3));
	start_backend();
	pass_time(FIN_MS(100));
	start(&callers[1], 0, 0);
	RUN_NODES_UNTIL(callers[1].lease);
	stop_backend();
	ASSERT_EQ(0, burst(1) + burst(1));
	start_backend();
	EXPECT_EQ(1, burst(1));
}

TEST_F(pool, a_trial_that_hangs_holds_the_other_acquires_up_only_until_it_is_slow)
{
	next_hangs = true;
	open_pool();
	stop_backend();
	ASSERT_EQ(0, burst(3));
	start_backend();
	pass_time(FIN_MS(100));
	start(&callers[0], 0, 0);
	start(&callers[1], 0, 0);
	RUN_NODES_UNTIL(hung);
	pass_time(FIN_MS(249));
	ASSERT_EQ(1, count_peers());
	pass_time(FIN_MS(1));
	RUN_NODES_UNTIL(callers[0].lease);
}

TEST_F(pool, a_refusal_carries_its_stage_and_message_to_acquires_that_fail_at_once)
{
	open_pool();
	stop_backend();
	for (int i = 0; i < 6; i++) {
		enum fin_acquire_stage stage = FIN_STAGE_ROOM;
		char message[FIN_MESSAGE_MAX] = "stale";

		start_with(&callers[0], 0, 0,
			   FIN_OPTS(fin_acquire_opts, .stage = &stage, .message = message));
		RUN_NODES_UNTIL(!callers[0].op);
		EXPECT_EQ(FIN_STAGE_CONNECT, stage);
		EXPECT_STREQ(kind == STREAMS ? "" : "not today", message);
	}
	EXPECT_EQ(3, stats_of(0).failed);
}

static void take(int count)
{
	for (int i = 0; i < count; i++) {
		start(&callers[i], 0, 0);
		RUN_NODES_UNTIL(callers[i].lease);
	}
}

static void answer(const struct caller *caller)
{
	if (kind == STREAMS)
		fin_pool_answered(caller->lease);
	else
		fin_conn_answered(caller->lease);
}

static void stay_silent(const struct caller *caller)
{
	if (kind == STREAMS)
		fin_pool_unanswered(caller->lease);
	else
		fin_conn_unanswered(caller->lease);
}

TEST_F(pool, it_takes_two_unanswered_requests_with_no_answer_since_they_began)
{
	open_pool();
	take(3);
	answer(&callers[2]);
	stay_silent(&callers[0]);
	stay_silent(&callers[1]);
	EXPECT_EQ(0, stats_of(0).failing);
	take(2);
	stay_silent(&callers[0]);
	stay_silent(&callers[0]);
	EXPECT_EQ(0, stats_of(0).failing);
	stay_silent(&callers[1]);
	EXPECT_EQ(1, stats_of(0).failing);
}

TEST_F(pool, neither_a_late_answer_nor_a_cancel_restores_a_silent_backend)
{
	open_pool();
	for (int i = 0; i < 3; i++) {
		take(1);
		stay_silent(&callers[0]);
		answer(&callers[0]);
		release(&callers[0]);
	}
	take(1);
	discard(&callers[0]);
	EXPECT_EQ(1, stats_of(0).failing);
	take(1);
	answer(&callers[0]);
	discard(&callers[0]);
	EXPECT_EQ(0, stats_of(0).failing);
}

TEST_F(pool, late_leases_get_half_of_either_limit_until_they_end)
{
	open_node(&nodes[0], (struct fin_pool_opts){ .max_per_route = 5, .max_total = 6 });
	take(4);
	EXPECT_EQ(FIN_MS(250), await_late(&callers[0]));
	EXPECT_EQ(FIN_MS(250), await_late(&callers[1]));
	EXPECT_EQ(0, await_late(&callers[2]));
	for (int i = 4; i < 6; i++) {
		start(&callers[i], 0, 1);
		RUN_NODES_UNTIL(callers[i].lease);
		EXPECT_EQ(i == 4, !!await_late(&callers[i]));
	}
	release(&callers[0]);
	discard(&callers[1]);
	EXPECT_TRUE(await_late(&callers[2]) && await_late(&callers[3]));
	EXPECT_EQ(5, stats_of(0).late);
}

TEST_F(pool, no_lease_waits_for_a_late_answer_if_that_is_turned_off)
{
	open_node(&nodes[0], (struct fin_pool_opts){ .late_timeout_ns = FIN_NEVER });
	take(1);
	EXPECT_EQ(0, await_late(&callers[0]));
}

TEST_HARNESS_MAIN
