// SPDX-License-Identifier: GPL-2.0
/* Connections that are kept for one holder. */
#include "backend.h"

static struct outcome destroyed;

static struct fin_stream *reserve_new(uint64_t timeout_ns, int *peer)
{
	struct fin_stream *stream = acquire(route);

	*peer = backend_accept();
	fin_pool_set_state(stream, &destroyed, count_call);
	fin_pool_reserve(stream, timeout_ns);
	return stream;
}

TEST_F(pool, a_reserved_connection_goes_to_no_acquire_and_leaves_the_limits_whole)
{
	struct outcome next = { 0 };
	struct fin_stream *reserved;
	int peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1, .max_per_route = 1));
	reserved = acquire(route);
	peer = own(backend_accept());
	MUST(start_acquire(route, &next));
	fin_pool_reserve(reserved, 0);
	RUN_UNTIL(next.calls);
	EXPECT_NE(reserved, next.stream);
	ASSERT_EQ(0, fin_pool_take_reserved(reserved));
	fin_pool_release(reserved);
	EXPECT_TRUE(stats().leased == 1 && stats().held_back == 1 && !stats().available);

	fin_close(reserved);
	POLL_UNTIL(is_readable(peer));
	MUST(start_acquire(route, &next));
	run_iterations(3);
	EXPECT_TRUE(stats().pending == 1 && !stats().connecting && stats().opened == 2);
	fin_pool_release(next.stream);
	RUN_UNTIL(next.calls == 2);
}

TEST_F(pool, a_reserved_connection_is_reaped_when_its_peer_closes)
{
	int peer;

	reserve_new(0, &peer);
	close(peer);
	RUN_UNTIL(destroyed.calls);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_FIN));
}

TEST_F(pool, a_reserved_connection_is_not_leased_after_a_fin_that_the_loop_has_not_seen)
{
	int peer;
	struct fin_stream *stream = reserve_new(0, &peer);

	close(peer);
	CHECK(await_readable(fin_stream_fd(stream)));
	EXPECT_EQ(-FIN_ECLOSED, fin_pool_take_reserved(stream));
	RUN_UNTIL(destroyed.calls);
}

TEST_F(pool, a_reserved_connection_is_not_leased_near_the_peers_timeout)
{
	int peer;
	struct fin_stream *stream = reserve_new(FIN_MS(100), &peer);

	own(peer);
	skip_time(FIN_MS(80));
	EXPECT_EQ(-FIN_ECLOSED, fin_pool_take_reserved(stream));
	RUN_UNTIL(destroyed.calls);
}

TEST_F(pool, a_reserved_connection_is_no_overdue_lease_and_holds_up_no_drain)
{
	int peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .lease_timeout_ns = FIN_MS(1)));
	reserve_new(0, &peer);
	own(peer);
	advance_clock(FIN_MS(5));
	EXPECT_EQ(0, stats().overdue);
	EXPECT_EQ(0, AWAIT(fin_pool_drain(pool, record, &waited)));
	RUN_UNTIL(destroyed.calls);
}

TEST_HARNESS_MAIN
