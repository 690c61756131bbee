// SPDX-License-Identifier: GPL-2.0
/* The pool's deadlines, and keeping clear of the peer's. */
#include "backend.h"

TEST_F(pool, an_idle_connection_goes_at_its_timeout_and_not_before)
{
	int fd, peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .idle_timeout_ns = FIN_MS(30)));
	make_idle(1, &fd, &peer);
	advance_clock(FIN_MS(29));
	EXPECT_EQ(1, stats().available);
	advance_clock(FIN_MS(1));
	EXPECT_EQ(1, closed_for(FIN_CLOSED_IDLE));
	POLL_UNTIL(is_readable(peer));
	close(peer);
	EXPECT_EQ(0, count_threads("finloop"));
}

TEST_F(pool, a_loop_that_is_late_still_hands_out_nothing_past_its_time)
{
	struct fin_stream *stream;

	reopen_pool(FIN_OPTS(fin_pool_opts, .lifetime_ns = FIN_MS(20)));
	stream = acquire(route);
	skip_time(FIN_MS(20));
	EXPECT_EQ(1, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
	fin_pool_release(stream);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_LIFETIME));

	fin_pool_release(acquire(route));
	skip_time(FIN_MS(20));
	EXPECT_FALSE(fin_pool_was_idle(acquire(route)));
}

TEST_F(pool, lifetimes_are_spread_out)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .lifetime_ns = FIN_SEC(1)));
	fin_route_set_limits(route, 0, 50);
	RUN_UNTIL(stats().available == 50);
	fin_route_set_limits(route, 0, 0);
	advance_clock(FIN_MS(799));
	EXPECT_EQ(50, stats().available);
	advance_clock(FIN_MS(101));
	EXPECT_TRUE(stats().available > 0 && stats().available < 50);
	advance_clock(FIN_MS(100));
	EXPECT_EQ(50, closed_for(FIN_CLOSED_LIFETIME));
}

TEST_F(pool, under_load_traffic_follows_a_name_that_moves_within_the_lifetime)
{
	char name[32], text[FIN_ADDR_TEXT_MAX];
	struct fin_route *named;
	struct fin_addr addr;

	snprintf(text, sizeof(text), "127.0.0.2:%u", fin_addr_port(&backend_addr));
	own(peer_listen(&addr, text));
	snprintf(name, sizeof(name), "App.test:%u", fin_addr_port(&backend_addr));
	reopen_pool(FIN_OPTS(fin_pool_opts, .lifetime_ns = FIN_MS(200)));
	MUST(fin_pool_route(pool, &named, name, NULL));
	EXPECT_EQ(-FIN_ENONAME, AWAIT(start_acquire(named, &waited)));
	set_test_name("127.0.0.1");
	fin_pool_release(acquire(named));

	set_test_name("127.0.0.2");
	for (int i = 0; i < 20; i++) {
		advance_clock(FIN_MS(10));
		MUST(fin_stream_peer_addr(acquire(named), &addr));
		fin_pool_release(waited.stream);
	}
	EXPECT_STREQ(text, fin_addr_format(&addr, (char[FIN_ADDR_TEXT_MAX]){ 0 }));
	EXPECT_GT(stats().reused, 0);
}

static char overdue_label[32];

static void note_overdue(void *outcome, struct fin_stream *stream, const char *label)
{
	snprintf(overdue_label, sizeof(overdue_label), "%s", label);
	record_stream(outcome, stream, 0);
}

TEST_F(pool, a_forgotten_lease_is_reported_once_by_its_label_and_waiters_time_out)
{
	struct outcome overdue = { 0 };
	char label[] = "checkout.c:42";
	struct fin_stream *forgotten;
	fin_op op;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1, .lease_timeout_ns = FIN_MS(10),
			     .acquire_timeout_ns = FIN_MS(300), .overdue = note_overdue,
			     .ctx = &overdue));
	fin_pool_release(acquire(route));
	op = fin_pool_acquire(route, FIN_OPTS(fin_acquire_opts, .label = label), record_stream,
			      &waited);
	label[0] = 'X';
	MUST(AWAIT(op));
	forgotten = waited.stream;

	EXPECT_EQ(-ETIME, fast_forward_to_end(start_acquire(route, &waited)));
	EXPECT_TRUE(overdue.calls == 1 && overdue.stream == forgotten);
	EXPECT_STREQ("checkout.c:42", overdue_label);
	EXPECT_TRUE(stats().overdue == 1 && stats().timed_out == 1);
}

TEST_F(pool, near_an_announced_timeout_a_connection_is_kept_open_and_not_used)
{
	struct fin_stream *stream = acquire(route);
	int peer = backend_accept();

	fin_pool_release_for(stream, FIN_SEC(10));
	advance_clock(FIN_SEC(6));
	EXPECT_EQ(stream, acquire(route));
	fin_pool_release_for(stream, FIN_SEC(10));
	advance_clock(FIN_SEC(8));
	EXPECT_EQ(1, stats().held_back);
	EXPECT_FALSE(fin_pool_was_idle(acquire(route)));
	EXPECT_FALSE(is_readable(peer));
	close(peer);
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN));
}

TEST_F(pool, an_announced_timeout_does_not_limit_the_next_lease_and_is_not_waited_out_for_ever)
{
	struct fin_stream *stream = acquire(route);

	fin_pool_release_for(stream, FIN_SEC(10));
	EXPECT_EQ(stream, acquire(route));
	advance_clock(FIN_SEC(21));
	EXPECT_EQ(1, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
	fin_pool_release_for(stream, FIN_MS(5));
	advance_clock(FIN_MS(10));
	EXPECT_EQ(1, closed_for(FIN_CLOSED_IDLE));
}

static void teach_timeout(uint64_t timeout_ns)
{
	for (int i = 0; i < 3; i++) {
		int fd, peer;

		CHECK(stats().learned_timeout_ns == FIN_NEVER);
		make_idle(1, &fd, &peer);
		time_out_idle(peer, timeout_ns);
	}
}

static uint64_t round_trip_ns(int fd)
{
	struct tcp_info info;

	MUST(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
	return FIN_US(info.tcpi_rtt);
}

TEST_F(pool, it_learns_the_peers_timeout_and_sets_connections_aside_between_08_and_2_of_it)
{
	uint64_t timeout_ns, released_ns;
	int fd, peer;

	learning = true;
	reopen_pool(NULL);
	teach_timeout(FIN_MS(50));
	timeout_ns = stats().learned_timeout_ns;
	ASSERT_TRUE(timeout_ns >= FIN_MS(50) && timeout_ns != FIN_NEVER);

	released_ns = fin_now();
	make_idle(1, &fd, &peer);
	while (!stats().held_back)
		advance_clock(timeout_ns / 100);
	EXPECT_GE(fin_now() - released_ns + round_trip_ns(fd), timeout_ns / 100 * 80);
	EXPECT_LE(fin_now() - released_ns, timeout_ns / 100 * 82);
	EXPECT_FALSE(fin_pool_was_idle(acquire(route)));
	advance_clock(released_ns + timeout_ns / 100 * 199 - fin_now());
	EXPECT_EQ(0, stats().available);
	advance_clock(timeout_ns / 100 * 2);
	EXPECT_EQ(fd, fin_stream_fd(acquire(route)));
	close(peer);
}

TEST_F(pool, a_connection_set_aside_gives_up_its_slot_on_demand)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_per_route = 1));
	fin_pool_release_for(acquire(route), FIN_MS(500));
	advance_clock(FIN_MS(400));
	ASSERT_EQ(1, stats().held_back);
	EXPECT_FALSE(fin_pool_was_idle(acquire(route)));
	EXPECT_EQ(1, closed_for(FIN_CLOSED_ROOM));
}

TEST_F(pool, a_fin_from_during_the_lease_teaches_it_nothing)
{
	use_real_clock();
	learning = true;
	reopen_pool(NULL);
	for (uint64_t i = 0; i < 4; i++) {
		struct fin_stream *stream = acquire(route);

		close(backend_accept());
		ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE_WAIT));
		fin_pool_release(stream);
		usleep(3000);
		RUN_UNTIL(closed_for(FIN_CLOSED_FIN) > i);
	}
	EXPECT_EQ(FIN_NEVER, stats().learned_timeout_ns);
}

TEST_HARNESS_MAIN
