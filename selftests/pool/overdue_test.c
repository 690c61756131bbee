// SPDX-License-Identifier: GPL-2.0
/* Leases that are never released. */
#include "backend.h"

#define LEAKS 20

TEST_F(pool, leaked_leases_whose_peers_have_closed_leave_close_wait_and_free_their_slots)
{
	struct fin_stream *leaked[LEAKS];
	struct outcome next = { 0 };

	reopen_pool(
		FIN_OPTS(fin_pool_opts, .max_per_route = LEAKS, .lease_timeout_ns = FIN_MS(20)));
	for (int i = 0; i < LEAKS; i++) {
		int peer;

		leaked[i] = acquire(route);
		peer = backend_accept();
		MUST(write(peer, "answer", 6));
		close(peer);
		ASSERT_TRUE(await_state(fin_stream_fd(leaked[i]), TCP_CLOSE_WAIT));
	}
	MUST(start_acquire(route, &next));
	advance_clock(FIN_MS(20));
	RUN_UNTIL(next.calls && stats().reclaimed == LEAKS);
	EXPECT_EQ(0, next.result);
	EXPECT_EQ(1, stats().leased);
	EXPECT_EQ(LEAKS, closed_for(FIN_CLOSED_FIN));

	for (int i = 0; i < LEAKS; i++) {
		struct sink sink = { 0 };

		EXPECT_TRUE(await_state(fin_stream_fd(leaked[i]), TCP_CLOSE));
		EXPECT_EQ(route, fin_pool_route_of(leaked[i]));
		MUST(fin_stream_read(leaked[i], collect, &sink));
		RUN_UNTIL(sink.ends);
		EXPECT_STREQ("answer", sink.text);
		EXPECT_EQ(0, sink.end);
		(i % 2 ? fin_pool_release : fin_pool_discard)(leaked[i]);
	}
	EXPECT_EQ(0, stats().available);
	EXPECT_EQ(LEAKS, reaped() + closed_for(FIN_CLOSED_DISCARD));
}

TEST_F(pool, an_overdue_lease_keeps_its_slot_until_its_peer_closes)
{
	struct fin_stream *stream;
	int peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .lease_timeout_ns = FIN_MS(1)));
	stream = acquire(route);
	peer = backend_accept();
	FAST_FORWARD_UNTIL(stats().overdue);
	MUST(fin_stream_write(stream, "late", 4, NULL, NULL));
	EXPECT_TRUE(peer_receives(peer, "late"));
	EXPECT_EQ(1, stats().leased);
	peer_reset(peer);
	ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE));
	FAST_FORWARD_UNTIL(stats().reclaimed);
	EXPECT_EQ(1, stats().overdue);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_RESET));
}

TEST_F(pool, a_lease_that_is_not_overdue_may_write_to_a_peer_that_has_half_closed)
{
	struct fin_stream *stream = acquire(route);
	int peer = own(backend_accept());

	MUST(fin_stream_write(stream, "a", 1, NULL, NULL));
	EXPECT_TRUE(peer_receives(peer, "a"));
	MUST(shutdown(peer, SHUT_WR));
	ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE_WAIT));
	fast_forward(FIN_SEC(1));
	MUST(fin_stream_write(stream, "b", 1, NULL, NULL));
	EXPECT_TRUE(peer_receives(peer, "b"));
}

TEST_F(pool, an_overdue_lease_finishes_its_writes_first)
{
	static char upload[1 << 20];
	struct outcome written = { 0 };
	struct fin_stream *stream;
	size_t received = 0;
	int peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .lease_timeout_ns = FIN_MS(1)));
	stream = acquire(route);
	peer = own(backend_accept());
	shrink_buffers(fin_stream_fd(stream), peer);
	pattern_fill(upload, sizeof(upload), 0);
	MUST(fin_stream_write(stream, upload, sizeof(upload), record, &written));
	POLL_UNTIL(is_readable(peer));
	MUST(shutdown(peer, SHUT_WR));
	ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE_WAIT));
	fast_forward(FIN_SEC(1));
	EXPECT_EQ(0, stats().reclaimed);
	thaw_clock();
	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(sizeof(upload), received);
	EXPECT_EQ(1, stats().reclaimed);
}

TEST_F(pool, a_drain_does_not_wait_for_such_a_lease)
{
	struct fin_stream *stream;

	reopen_pool(FIN_OPTS(fin_pool_opts, .lease_timeout_ns = FIN_MS(1)));
	stream = acquire(route);
	close(backend_accept());
	ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE_WAIT));
	EXPECT_EQ(0, fast_forward_to_end(fin_pool_drain(pool, record, &waited)));
	run_iterations(2);
	EXPECT_FALSE(fin_is_closing(stream));
	fin_pool_release(stream);
	EXPECT_TRUE(fin_is_closing(stream));
}

TEST_HARNESS_MAIN
