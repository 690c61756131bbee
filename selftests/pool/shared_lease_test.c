// SPDX-License-Identifier: GPL-2.0
/* Connections that carry several leases: who gets one, when it gets no more, and how it ends. */
#include "sharing.h"

static struct outcome outcomes[40];

static void start_burst(int count)
{
	for (int i = 0; i < count; i++)
		MUST(start_acquire(route, &outcomes[i]));
}

static void await_burst(int count)
{
	for (int i = 0; i < count; i++) {
		RUN_UNTIL(outcomes[i].calls);
		MUST(outcomes[i].result);
	}
}

/* Limits and waiters. */

TEST_F(pool, another_connection_opens_only_when_the_first_is_full)
{
	struct fin_stream *first;

	SHARE_BY(3);
	first = acquire_times(3);
	EXPECT_EQ(1, stats().opened);
	EXPECT_NE(first, acquire_times(3));
	fin_pool_release(first);
	EXPECT_EQ(first, acquire(route));
	EXPECT_EQ(2, stats().opened);
}

TEST_F(pool, a_connection_with_room_is_taken_before_an_idle_one)
{
	struct fin_stream *busy, *idle;

	SHARE_BY(2);
	busy = acquire_times(2);
	idle = acquire(route);
	fin_pool_release(busy);
	release_times(idle, 1);
	EXPECT_EQ(busy, acquire(route));
	EXPECT_EQ(idle, acquire(route));
}

TEST_F(pool, at_the_limit_each_release_serves_the_oldest_waiter)
{
	struct fin_stream *stream;

	SHARE_BY(2, .max_per_route = 1);
	stream = acquire_times(2);
	start_burst(5);
	for (int i = 0; i < 4; i++) {
		release_times(stream, 1);
		EXPECT_EQ(stream, outcomes[i].stream);
		EXPECT_EQ(0, outcomes[i + 1].calls);
	}
}

TEST_F(pool, a_higher_maximum_serves_as_many_waiters_as_it_has_room_for)
{
	struct fin_stream *stream;

	SHARE_BY(1, .max_per_route = 1);
	stream = acquire(route);
	start_burst(3);
	run_iterations(2);
	fin_pool_set_max_leases(stream, 3);
	await_burst(2);
	EXPECT_EQ(1, stats().pending);
}

TEST_F(pool, under_a_lower_maximum_nobody_is_served_until_enough_leases_have_ended)
{
	struct fin_stream *stream;

	SHARE_BY(4, .max_per_route = 1);
	stream = acquire_times(3);
	fin_pool_set_max_leases(stream, 2);
	start_waiting(route, &outcomes[0]);
	release_times(stream, 1);
	EXPECT_EQ(0, outcomes[0].calls);
	release_times(stream, 1);
	EXPECT_EQ(stream, outcomes[0].stream);
}

TEST_F(pool, a_burst_opens_only_the_connections_that_it_can_fill)
{
	SHARE_BY(10);
	acquire(route);
	start_burst(39);
	await_burst(39);
	EXPECT_EQ(4, stats().opened + stats().connecting);
}

TEST_F(pool, a_connect_that_hangs_does_not_hold_up_all_that_it_could_carry)
{
	SHARE_BY(10);
	acquire_times(10);
	next_hangs = true;
	start_burst(5);
	RUN_UNTIL(hung);
	fast_forward(FIN_MS(260));
	ASSERT_EQ(3, stats().opened + stats().connecting);
	await_burst(5);
}

TEST_F(pool, an_acquire_of_a_new_connection_shares_none)
{
	struct fin_stream *first;

	SHARE_BY(4);
	first = acquire(route);
	MUST(AWAIT(fin_pool_acquire(route, FIN_OPTS(fin_acquire_opts, .flags = FIN_ACQUIRE_NEW),
				    record_stream, &waited)));
	EXPECT_NE(first, waited.stream);
}

TEST_F(pool, at_the_total_limit_later_leases_do_not_starve_another_route)
{
	struct fin_stream *stream;

	SHARE_BY(4, .max_total = 1);
	stream = acquire_times(2);
	start_waiting(route_with_key("other"), &outcomes[0]);
	start_waiting(route, &outcomes[1]);
	release_times(stream, 2);
	FAST_FORWARD_UNTIL(outcomes[0].calls);
	EXPECT_EQ(0, outcomes[0].result);
}

TEST_F(pool, under_a_lower_limit_the_connection_that_is_left_is_shared_again)
{
	struct fin_stream *first, *second;

	SHARE_BY(2);
	first = acquire_times(2);
	second = acquire(route);
	fin_pool_release(first);
	fin_pool_set_limits(pool, 0, 1);
	start_waiting(route, &outcomes[0]);
	release_times(first, 1);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_ROOM));
	FAST_FORWARD_UNTIL(outcomes[0].calls);
	EXPECT_EQ(second, outcomes[0].stream);
}

TEST_F(pool, acquires_that_are_about_to_share_a_connection_do_not_make_it_wanted)
{
	SHARE_BY(3, .max_total = 1, .max_per_route = 1);
	acquire(route);
	start_burst(2);
	EXPECT_EQ(FIN_NEVER, fin_route_wanted_since(route, false));
	await_burst(2);
	start_waiting(route, &outcomes[2]);
	EXPECT_NE(FIN_NEVER, fin_route_wanted_since(route, false));
}

TEST_F(pool, reserving_a_full_connection_frees_its_slot_at_once)
{
	struct fin_stream *stream;

	SHARE_BY(2, .max_per_route = 1);
	stream = acquire_times(2);
	start_waiting(route, &outcomes[0]);
	fin_pool_reserve(stream, FIN_NEVER);
	run_iterations(2);
	ASSERT_EQ(2, stats().opened + stats().connecting);
	await_burst(1);
	EXPECT_NE(stream, outcomes[0].stream);
}

TEST_F(pool, an_exempt_connection_gets_no_more_leases)
{
	struct fin_stream *stream;

	SHARE_BY(4, .max_per_route = 1);
	stream = acquire_times(2);
	fin_pool_exempt(stream);
	EXPECT_NE(stream, acquire(route));
}

/* Another loop may shut down a connection that is late, and the other leases would end with it. */
TEST_F(pool, a_shared_connection_gets_no_time_for_a_late_answer)
{
	SHARE_BY(4);
	EXPECT_EQ(0, fin_pool_await_late(acquire_times(2)));
}

/* A connection that gets no more leases. */

TEST_F(pool, a_connection_is_not_shared_after_its_lifetime_and_ends_with_its_leases)
{
	struct fin_stream *stream;

	SHARE_BY(4, .lifetime_ns = FIN_SEC(1));
	stream = acquire_times(2);
	skip_time(FIN_SEC(1));
	EXPECT_NE(stream, acquire(route));
	release_times(stream, 1);
	EXPECT_EQ(0, closed_for(FIN_CLOSED_LIFETIME));
	release_times(stream, 1);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_LIFETIME));
}

TEST_F(pool, a_maximum_of_zero_closes_the_connection_with_its_last_lease)
{
	struct fin_stream *stream;
	int peer;

	SHARE_BY(4);
	stream = acquire_times(2);
	peer = own(backend_accept());
	fin_pool_set_max_leases(stream, 0);
	release_times(stream, 1);
	EXPECT_NE(stream, acquire(route));
	EXPECT_FALSE(is_readable(peer));
	release_times(stream, 1);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_DISCARD));
}

TEST_F(pool, a_connection_whose_peer_has_closed_is_never_shared)
{
	SHARE_BY(8);
	for (int round = 0; round < 8; round++) {
		struct fin_stream *stream = acquire_times(2), *next;
		bool is_reset = round & 1, has_data = round & 2, is_read = round & 4;
		struct sink sink = { 0 };
		int peer = backend_accept();

		if (is_read)
			MUST(fin_stream_read(stream, collect, &sink));
		run_iterations(1);
		if (has_data)
			MUST(write(peer, "bye", 3));
		if (is_reset)
			peer_reset(peer);
		else
			close(peer);
		ASSERT_TRUE(
			await_state(fin_stream_fd(stream), is_reset ? TCP_CLOSE : TCP_CLOSE_WAIT));
		next = acquire(route);
		ASSERT_NE(stream, next) TH_LOG("round %d", round);
		close(backend_accept());
		fin_close(next);
		release_times(stream, 2);
		EXPECT_EQ(0, stats().available);
	}
}

static int closing_peer;

static void close_peer_and_stall(void *outcome, struct fin_stream *stream, int error)
{
	close(closing_peer);
	CHECK(await_state(fin_stream_fd(stream), TCP_CLOSE_WAIT));
	skip_time(FIN_MS(1));
	record_stream(outcome, stream, error);
}

TEST_F(pool, a_fin_that_comes_during_a_slow_callback_is_seen_by_the_next_acquire)
{
	struct fin_stream *stream;

	SHARE_BY(8);
	stream = acquire(route);
	closing_peer = backend_accept();
	MUST(fin_pool_acquire(route, NULL, close_peer_and_stall, &outcomes[0]));
	MUST(start_acquire(route, &outcomes[1]));
	await_burst(2);
	EXPECT_EQ(stream, outcomes[0].stream);
	EXPECT_NE(stream, outcomes[1].stream);
}

TEST_F(pool, an_unread_answer_to_one_lease_does_not_stop_the_next)
{
	struct fin_stream *stream;

	SHARE_BY(2);
	stream = acquire(route);
	MUST(write(own(backend_accept()), "answer", 6));
	ASSERT_TRUE(await_readable(fin_stream_fd(stream)));
	EXPECT_EQ(stream, acquire(route));
}

TEST_F(pool, forgotten_leases_give_up_their_slot_once_the_peer_has_closed)
{
	struct fin_stream *stream;

	SHARE_BY(2, .max_per_route = 1, .lease_timeout_ns = FIN_SEC(1));
	stream = acquire_times(2);
	close(backend_accept());
	FAST_FORWARD_UNTIL(stats().reclaimed);
	EXPECT_NE(stream, acquire(route));
	release_times(stream, 2);
	EXPECT_EQ(1, stats().leased);
	EXPECT_EQ(0, stats().available);
}

/* The last release. */

TEST_F(pool, reading_goes_on_while_leases_begin_and_end)
{
	struct fin_stream *stream;
	struct sink sink = { 0 };

	SHARE_BY(2);
	stream = acquire(route);
	MUST(fin_stream_read(stream, collect, &sink));
	release_times(acquire(route), 1);
	MUST(write(own(backend_accept()), "answer", 6));
	RUN_UNTIL(sink.len == 6);
}

TEST_F(pool, the_statistics_count_connections_and_each_further_lease_as_a_reuse)
{
	struct fin_stream *stream;

	SHARE_BY(4);
	stream = acquire_times(3);
	EXPECT_EQ(3, stats().acquire_wait.count);
	EXPECT_EQ(2, stats().reused);
	release_times(stream, 2);
	EXPECT_EQ(1, stats().leased);
	EXPECT_EQ(0, stats().available);
	release_times(stream, 1);
	EXPECT_EQ(0, stats().leased);
	EXPECT_EQ(1, stats().available);
}

TEST_F(pool, a_connection_that_has_been_shared_is_reaped_once_idle)
{
	SHARE_BY(4);
	release_times(acquire_times(3), 3);
	close(backend_accept());
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN));
	EXPECT_EQ(0, stats().available);
}

TEST_F(pool, the_learned_timeout_counts_from_the_last_release)
{
	uint64_t longest_ns = 0;

	learning = true;
	SHARE_BY(4);
	while (stats().learned_timeout_ns == FIN_NEVER) {
		struct fin_stream *stream = acquire_times(2);
		uint64_t released_ns;

		ASSERT_LT(stats().opened, 10);
		release_times(stream, 1);
		use_real_clock();
		run_for(FIN_MS(30));
		released_ns = fin_now();
		release_times(stream, 1);
		time_out_idle(backend_accept(), FIN_MS(30));
		if (fin_now() - released_ns > longest_ns)
			longest_ns = fin_now() - released_ns;
	}
	EXPECT_LE(stats().learned_timeout_ns, longest_ns);
	EXPECT_GE(stats().learned_timeout_ns, FIN_MS(15));
}

static int judged;

static enum fin_verdict keep(void *ctx, struct fin_stream *stream, const void *data, size_t len)
{
	judged++;
	if (*(const char *)data == '0')
		fin_pool_set_max_leases(stream, 0);
	return FIN_VERDICT_KEEP;
}

static enum fin_verdict evict(void *ctx, struct fin_stream *stream, const void *data, size_t len)
{
	return FIN_VERDICT_EVICT;
}

/* Leave a connection idle with @judge as its own, and have its peer send @text. */
static void send_to_judge(fin_judge_cb judge, const char *text)
{
	struct fin_stream *stream = acquire(route);

	fin_pool_set_judge(stream, keep);
	fin_pool_set_judge(stream, judge);
	release_times(stream, 1);
	MUST(write(own(backend_accept()), text, strlen(text)));
	RUN_UNTIL(judged || reaped());
	run_iterations(2);
}

TEST_F(pool, a_connections_own_judge_takes_the_place_of_the_pools)
{
	SHARE_BY(2, .judge = evict);
	send_to_judge(keep, "ping");
	EXPECT_EQ(1, stats().available);
}

TEST_F(pool, a_judge_of_null_brings_back_the_pools)
{
	SHARE_BY(2, .judge = evict);
	send_to_judge(NULL, "ping");
	EXPECT_EQ(1, closed_for(FIN_CLOSED_STRAY));
}

TEST_F(pool, an_idle_connection_closes_when_its_judge_sets_a_maximum_of_zero)
{
	SHARE_BY(2);
	send_to_judge(keep, "0");
	EXPECT_EQ(0, stats().available);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_DISCARD));
}

/* Ending with leases out. */

TEST_F(pool, closing_or_detaching_a_connection_ends_all_its_leases)
{
	SHARE_BY(4, .max_per_route = 1);
	fin_close(acquire_times(3));
	EXPECT_EQ(0, stats().leased);
	fin_pool_detach(acquire_times(3));
	EXPECT_EQ(0, stats().leased);
	acquire_times(4);
	EXPECT_EQ(3, stats().opened);
}

TEST_F(pool, a_drain_serves_those_who_wait_and_ends_with_the_last_lease)
{
	struct outcome drained = { 0 };
	struct fin_stream *stream;

	SHARE_BY(2, .max_per_route = 1);
	stream = acquire_times(2);
	start_waiting(route, &outcomes[0]);
	MUST(fin_pool_drain(pool, record, &drained));
	release_times(stream, 1);
	EXPECT_EQ(stream, outcomes[0].stream);
	release_times(stream, 1);
	EXPECT_EQ(0, drained.calls);
	fin_pool_release(stream);
	RUN_UNTIL(drained.calls);
	EXPECT_EQ(0, drained.result);
}

TEST_F(pool, leases_outlast_their_pool_and_the_last_closes_the_connection)
{
	struct fin_stream *stream;
	uint64_t lease;
	int peer;

	SHARE_BY(4);
	stream = acquire_times(3);
	lease = fin_pool_lease(stream);
	peer = own(backend_accept());
	fin_close(pool);
	run_iterations(3);
	fin_pool_set_max_leases(stream, 8);
	fin_pool_lease_unanswered(stream, lease);
	release_times(stream, 2);
	MUST(fin_stream_write(stream, "last", 4, NULL, NULL));
	EXPECT_TRUE(peer_receives(peer, "last"));
	fin_pool_release(stream);
	POLL_UNTIL(tcp_state(peer) == TCP_CLOSE_WAIT);
}

/* Two loops with one limit. */

static struct fin_loop *other_loop;
static struct fin_route *other_route;

static void open_two_loops(uint32_t max_per_route)
{
	struct fin_pool_share *share;
	struct fin_pool *other;

	MUST(fin_pool_share_new(&share, 0, max_per_route));
	SHARE_BY(4, .share = share);
	MUST(fin_loop_new(&other_loop, FIN_OPTS(fin_loop_opts, .buffer_count = 8)));
	MUST(fin_pool_new(other_loop, &other,
			  FIN_OPTS(fin_pool_opts, .share = share, .prepare = prepare_to_share)));
	MUST(fin_pool_route(other, &other_route, target, NULL));
	fin_pool_share_free(share);
}

static void run_both(int milliseconds)
{
	while (milliseconds--) {
		MUST(fin_loop_run(other_loop, FIN_RUN_NOWAIT));
		advance_clock(FIN_MS(1));
	}
}

TEST_F(pool, a_connection_that_another_loop_waits_for_winds_down_and_is_shared_there)
{
	struct fin_stream *stream;

	open_two_loops(1);
	stream = acquire_times(2);
	for (int i = 0; i < 3; i++)
		MUST(start_acquire(other_route, &outcomes[i]));
	run_both(200);
	start_waiting(route, &outcomes[3]);
	release_times(stream, 2);
	POLL_UNTIL((run_both(1), outcomes[2].calls));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(stream, outcomes[i].stream);
	EXPECT_EQ(0, outcomes[3].calls);
	MUST(fin_loop_close(other_loop));
}

TEST_F(pool, a_connection_is_shared_again_once_no_other_loop_waits)
{
	struct fin_stream *stream;
	fin_op op;

	open_two_loops(1);
	stream = acquire(route);
	op = MUST(start_acquire(other_route, &outcomes[0]));
	run_both(200);
	start_waiting(route, &outcomes[1]);
	fin_op_cancel(other_loop, op);
	run_both(200);
	EXPECT_EQ(stream, outcomes[1].stream);
	MUST(fin_loop_close(other_loop));
}

TEST_HARNESS_MAIN
