// SPDX-License-Identifier: GPL-2.0
/* Shared leases on a route with two backends: their balance, and their health. */
#include "sharing.h"

static struct fin_stream *good, *bad;

static bool is_to_bad(const struct fin_stream *stream)
{
	return !strncmp(fin_pool_backend_of(stream, NULL), "127.0.0.2", strlen("127.0.0.2"));
}

/* Leave one lease on a connection to each backend. */
static void open_backends(void)
{
	unsigned int port = fin_addr_port(&backend_addr);
	struct fin_addr addr;
	char text[64];

	SHARE_BY(100);
	snprintf(text, sizeof(text), "127.0.0.2:%u", port);
	own(peer_listen(&addr, text));
	snprintf(text, sizeof(text), "127.0.0.1:%u,127.0.0.2:%u", port, port);
	MUST(fin_pool_route(pool, &route, text, NULL));
	good = acquire(route);
	release_times(acquire(route), 1);
	await_connects();
	bad = acquire(route);
	CHECK(is_to_bad(bad) && !is_to_bad(good));
}

/* Take @count leases, and keep them. Returns how many are of the second backend, and sets @bad. */
static int count_bad_in(int count)
{
	int nr_bad = 0;

	while (count--) {
		struct fin_stream *stream = acquire(route);

		nr_bad += is_to_bad(stream);
		bad = is_to_bad(stream) ? stream : bad;
		await_connects();
	}
	return nr_bad;
}

/* Returns the number of one more lease on @bad. */
static uint64_t lease_bad(void)
{
	while (acquire(route) != bad)
		continue;
	return fin_pool_lease(bad);
}

static void leave_unanswered(int count)
{
	uint64_t leases[2];

	for (int i = 0; i < count; i++)
		leases[i] = lease_bad();
	for (int i = 0; i < count; i++)
		fin_pool_lease_unanswered(bad, leases[i]);
}

TEST_F(pool, leases_are_spread_evenly_over_one_connection_to_each_backend)
{
	open_backends();
	EXPECT_EQ(20, count_bad_in(40));
	EXPECT_EQ(2, stats().opened);
}

TEST_F(pool, the_backend_with_fewer_leases_gets_the_next)
{
	open_backends();
	count_bad_in(10);
	release_times(bad, 4);
	EXPECT_EQ(4, count_bad_in(4));
}

TEST_F(pool, one_unanswered_lease_leaves_no_backend_out)
{
	open_backends();
	leave_unanswered(1);
	EXPECT_EQ(0, stats().failing);
}

TEST_F(pool, a_backend_that_leaves_two_leases_unanswered_gets_no_more)
{
	open_backends();
	leave_unanswered(2);
	EXPECT_EQ(1, stats().failing);
	EXPECT_EQ(0, count_bad_in(10));
}

TEST_F(pool, unanswered_leases_do_not_count_if_another_was_answered_after_they_began)
{
	uint64_t first, second;

	open_backends();
	first = lease_bad();
	second = lease_bad();
	fin_pool_answered(bad);
	lease_bad();
	fin_pool_lease_unanswered(bad, first);
	fin_pool_lease_unanswered(bad, second);
	EXPECT_EQ(0, stats().failing);
}

TEST_F(pool, a_lease_from_before_a_failure_does_not_restore_its_backend)
{
	open_backends();
	leave_unanswered(2);
	release_times(bad, 2);
	count_bad_in(4);
	release_times(bad, 1);
	EXPECT_EQ(1, stats().failing);
}

/* Have the second backend fail, and wait until it is due for a trial. */
static void fail_bad(void)
{
	open_backends();
	fin_pool_fail(bad);
	fast_forward(FIN_MS(150));
}

TEST_F(pool, a_trial_carries_one_lease_until_that_has_ended_well)
{
	fail_bad();
	ASSERT_EQ(1, count_bad_in(10));
	release_times(bad, 1);
	EXPECT_EQ(0, stats().failing);
	EXPECT_EQ(5, count_bad_in(5));
}

TEST_F(pool, a_trial_that_is_unanswered_does_not_restore_its_backend)
{
	fail_bad();
	ASSERT_EQ(1, count_bad_in(2));
	fin_pool_lease_unanswered(bad, fin_pool_lease(bad));
	release_times(bad, 1);
	EXPECT_EQ(1, stats().failing);
}

/* An unanswered lease leaves a shared connection open, so its close cannot be what ends a trial. */
TEST_F(pool, after_a_trial_that_has_failed_the_backend_waits_for_its_next)
{
	open_backends();
	leave_unanswered(2);
	fin_close(bad);
	fast_forward(FIN_MS(150));
	ASSERT_EQ(1, count_bad_in(2));
	fin_pool_lease_unanswered(bad, fin_pool_lease(bad));
	release_times(bad, 1);
	EXPECT_EQ(0, count_bad_in(10));
	fast_forward(FIN_MS(250));
	EXPECT_EQ(1, count_bad_in(10));
}

TEST_HARNESS_MAIN
