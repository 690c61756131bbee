// SPDX-License-Identifier: GPL-2.0
/* Polling a foreign descriptor, a loop's statistics, and the list of what keeps it alive. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(insight);

static struct fin_loop_stats stats(void)
{
	struct fin_loop_stats result = { .size = sizeof(result) };

	fin_loop_get_stats(loop, &result);
	return result;
}

TEST_F(insight, a_poll_reports_readiness_and_consumes_nothing)
{
	int fds[2];
	fin_op op;

	MUST(pipe(fds));
	op = fin_poll(loop, own(fds[0]), POLLIN, record, &waited);
	fin_op_deadline(loop, op, FIN_MS(2));
	EXPECT_EQ(-ETIME, AWAIT(op));
	EXPECT_EQ(POLLOUT, AWAIT(fin_poll(loop, fds[1], POLLOUT, record, &waited)));
	ASSERT_EQ(1, write(fds[1], "x", 1));
	EXPECT_EQ(POLLIN, AWAIT(fin_poll(loop, fds[0], POLLIN, record, &waited)));
	close(fds[1]);
	EXPECT_EQ(POLLIN | POLLHUP, AWAIT(fin_poll(loop, fds[0], POLLIN, record, &waited)));
	EXPECT_EQ(-EINVAL, fin_poll(loop, fds[0], 1U << 30, record, &waited));
	EXPECT_EQ(-EBADF, AWAIT(fin_poll(loop, fds[1], POLLIN, record, &waited)));
}

static void block(void *ctx)
{
	usleep(30000);
}

TEST_F(insight, time_is_split_into_busy_and_idle_and_a_stall_shows_as_lag)
{
	uint64_t start_ns = fin_now();
	struct fin_loop_stats before, after;

	/* Any time without a CPU outside the poll is busy time too, and takes longer to outweigh. */
	do {
		ASSERT_LT(fin_now() - start_ns, WAIT_LIMIT_NS);
		run_for(FIN_MS(20));
		before = stats();
	} while (before.idle_ns <= before.busy_ns);
	fin_next_tick(loop, block, NULL);
	run_iterations(1);

	after = stats();
	EXPECT_EQ(before.iterations + 1, after.iterations);
	EXPECT_GE(after.busy_ns, FIN_MS(30));
	EXPECT_LE(after.busy_ns + after.idle_ns, fin_now() - start_ns);
	EXPECT_GE(after.lag_ns, FIN_MS(30));
	EXPECT_EQ(after.lag_ns, after.max_lag_ns);
	EXPECT_EQ(0, stats().max_lag_ns);
}

TEST_F(insight, operations_and_budgets_are_counted)
{
	for (int i = 0; i < 2500; i++)
		fin_immediate(loop, NULL, NULL);
	EXPECT_EQ(2500, stats().ops_in_flight);
	fin_loop_run(loop, FIN_RUN_DEFAULT);
	EXPECT_EQ(0, stats().ops_in_flight);
	EXPECT_EQ(2, stats().budgets_hit);
}

static char names[256];
static struct fin_alive last;

static void list_name(void *ctx, const struct fin_alive *alive)
{
	snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s ", alive->name);
	last = *alive;
}

static const char *alive(void)
{
	names[0] = '\0';
	fin_loop_list_alive(loop, list_name, NULL);
	return names;
}

TEST_F(insight, the_list_has_all_that_keeps_the_loop_alive_and_nothing_else)
{
	static char byte;
	struct fin_timer *timer;
	int fds[2];
	fin_op op;

	MUST(pipe(fds));
	own(fds[1]);
	MUST(fin_timer_new(loop, &timer, NULL, NULL));
	EXPECT_STREQ("", alive());
	fin_timer_start(timer, FIN_SEC(100), 0);
	EXPECT_STREQ("timer ", alive());
	EXPECT_EQ(timer, last.handle);
	op = fin_fs_read(loop, own(fds[0]), &byte, 1, FIN_POSITION, NULL, NULL);
	EXPECT_STREQ("timer fin_fs_read ", alive());
	EXPECT_EQ(op, last.op);

	fin_unref(timer);
	fin_op_unref(loop, op);
	fin_loop_ref(loop);
	EXPECT_STREQ("fin_loop_ref ", alive());
	fin_loop_unref(loop);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_STREQ("", alive());
}

TEST_F(insight, a_zeroed_struct_of_statistics_is_filled_in)
{
	struct fin_loop_stats of_loop = { 0 };
	struct fin_pool_stats of_pool = { 0 }, of_route = { 0 };
	struct fin_route *route;
	struct fin_pool *pool;

	run_iterations(3);
	fin_loop_get_stats(loop, &of_loop);
	EXPECT_EQ(3, of_loop.iterations);
	MUST(fin_pool_new(loop, &pool, NULL));
	MUST(fin_pool_route(pool, &route, "127.0.0.1:1", NULL));
	fin_pool_get_stats(pool, &of_pool);
	fin_route_get_stats(route, &of_route);
	EXPECT_EQ(400, of_pool.max);
	EXPECT_EQ(FIN_NEVER, of_route.learned_timeout_ns);
}

TEST_HARNESS_MAIN
