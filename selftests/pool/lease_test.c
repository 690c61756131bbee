// SPDX-License-Identifier: GPL-2.0
/* Routes, limits, waiters, and giving connections back. */
#include "backend.h"

TEST_F(pool, the_most_recently_used_connection_is_reused_first)
{
	int fds[3], peers[3];

	make_idle(3, fds, peers);
	for (int i = 2; i >= 0; i--) {
		own(peers[i]);
		EXPECT_EQ(fds[i], fin_stream_fd(acquire(route)));
	}
	EXPECT_TRUE(stats().opened == 3 && stats().reused == 3 && stats().leased == 3);
}

TEST_F(pool, a_route_is_its_address_however_spelt_and_its_key)
{
	struct fin_route *same, *other = route_with_key("alice");
	struct fin_pool_stats statistics = { .size = sizeof(statistics) };
	char spelt[64];

	snprintf(spelt, sizeof(spelt), " 127.0.0.1:0%u/", fin_addr_port(&backend_addr));
	MUST(fin_pool_route(pool, &same, spelt, ""));
	EXPECT_EQ(route, same);
	EXPECT_EQ(-FIN_EADDRESS, fin_pool_route(pool, &same, "127.0.0.1", NULL));

	fin_pool_release(acquire(route));
	acquire(other);
	fin_route_get_stats(other, &statistics);
	EXPECT_TRUE(statistics.leased == 1 && statistics.available == 0 && statistics.max == 100);
	EXPECT_TRUE(stats().opened == 2 && stats().available == 1 && stats().max == 400);
}

TEST_F(pool, routes_that_are_put_back_take_no_memory)
{
	size_t heap = heap_in_use();
	char key[16];

	for (int i = 0; i < 2000; i++) {
		snprintf(key, sizeof(key), "%d", i);
		fin_route_put(route_with_key(key));
	}
	EXPECT_LT(heap_in_use(), heap + (16 << 10));
}

TEST_F(pool, repeated_bursts_of_fifty_open_fifty_connections)
{
	for (int burst = 0; burst < 10; burst++) {
		struct outcome leases[50] = { 0 };

		for (int i = 0; i < 50; i++)
			start_acquire(route, &leases[i]);
		RUN_UNTIL(stats().leased == 50);
		for (int i = 0; i < 50; i++)
			fin_pool_release(leases[i].stream);
	}
	EXPECT_EQ(50, stats().opened);
}

static int served;

static void check_order(void *position, struct fin_stream *stream, int error)
{
	CHECK(stream && (intptr_t)position == served++);
	CHECK(stats().leased + stats().available + stats().connecting == 1);
	fin_pool_release(stream);
}

static void serve_in_order(intptr_t count, uint32_t nr_routes)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1));
	for (intptr_t i = 0; i < count; i++) {
		char key[] = { 'a' + random_below(nr_routes), '\0' };

		MUST(fin_pool_acquire(route_with_key(key), NULL, check_order, (void *)i));
	}
	RUN_UNTIL(served == count);
}

TEST_F(pool, a_routes_waiters_are_served_in_order_of_arrival)
{
	serve_in_order(200, 1);
}

TEST_F(pool, a_short_burst_is_served_in_order_of_arrival_across_routes)
{
	serve_in_order(16, 5);
}

TEST_F(pool, a_route_at_its_limit_holds_up_no_other)
{
	struct outcome blocked = { 0 };
	struct fin_stream *first;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_per_route = 1));
	first = acquire(route);
	start_acquire(route, &blocked);
	acquire(route_with_key("other"));
	EXPECT_TRUE(!blocked.calls && stats().pending == 1);

	fin_pool_release(first);
	EXPECT_EQ(0, blocked.calls);
	RUN_UNTIL(blocked.calls);
	EXPECT_EQ(first, blocked.stream);
}

TEST_F(pool, at_the_total_limit_the_longest_idle_makes_room)
{
	int fds[3], peers[3];

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 3));
	make_idle(3, fds, peers);
	acquire(route_with_key("other"));
	POLL_UNTIL(is_readable(peers[0]));
	EXPECT_EQ(2, stats().available);
	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(i == 0, is_readable(own(peers[i])));
	}
}

TEST_F(pool, the_queue_is_bounded_and_its_waiters_can_time_out)
{
	fin_op op;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1, .max_waiters = 1));
	acquire(route);
	op = start_acquire(route, &waited);
	EXPECT_EQ(-EAGAIN, start_acquire(route, &waited));
	fin_op_deadline(loop, op, FIN_MS(5));
	EXPECT_EQ(-ETIME, fast_forward_to_end(op));
	EXPECT_EQ(0, stats().pending);
}

TEST_F(pool, with_a_limit_of_one_a_cancel_at_any_stage_leaves_room_for_the_next)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1));
	for (int steps = 0; steps < 4; steps++) {
		struct outcome outcome = { 0 };
		fin_op op = start_acquire(route, &outcome);

		run_iterations(steps);
		fin_op_cancel(loop, op);
		RUN_UNTIL(outcome.calls);
		EXPECT_TRUE(outcome.result == -ECANCELED || (steps && outcome.stream));
		if (outcome.stream)
			fin_pool_discard(outcome.stream);
		fin_close(acquire(route));
	}
}

TEST_F(pool, with_a_limit_of_one_a_failure_at_any_stage_leaves_room_for_the_next)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1));
	limit_fds(0);
	EXPECT_EQ(-EMFILE, AWAIT(start_acquire(route, &waited)));
	limit_fds(-1);
	fail_allocations(1);
	EXPECT_EQ(-ENOMEM, AWAIT(start_acquire(route, &waited)));
	fail_allocations(0);
	close(backend);
	EXPECT_EQ(-ECONNREFUSED, AWAIT(start_acquire(route, &waited)));
	backend = peer_listen(&backend_addr, target);
	EXPECT_EQ(0, AWAIT(start_acquire(route, &waited)));
}

TEST_F(pool, a_connect_that_gets_no_answer_times_out)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .connect_timeout_ns = FIN_MS(20)));
	backend_go_silent();
	EXPECT_EQ(-ETIMEDOUT, fast_forward_to_end(start_acquire(route, &waited)));
	EXPECT_EQ(0, stats().connecting);
}

TEST_F(pool, a_connect_that_nobody_waits_for_gives_way_to_another_route)
{
	struct fin_route *healthy;
	struct fin_addr addr;
	char text[FIN_ADDR_TEXT_MAX];
	fin_op op;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1, .connect_timeout_ns = FIN_NEVER));
	backend_go_silent();
	op = start_acquire(route, &waited);
	RUN_UNTIL(stats().connecting);
	fin_op_cancel(loop, op);
	EXPECT_EQ(-ECANCELED, AWAIT(op));

	fast_forward(FIN_SEC(1));
	own(peer_listen(&addr, "[::1]:0"));
	MUST(fin_pool_route(pool, &healthy, fin_addr_format(&addr, text), NULL));
	EXPECT_EQ(0, AWAIT(start_acquire(healthy, &waited)));
}

TEST_F(pool, a_released_connection_overtakes_a_slow_connect)
{
	struct fin_stream *first = acquire(route);
	fin_op op;

	own(backend_accept());
	backend_go_silent();
	op = start_acquire(route, &waited);
	RUN_UNTIL(stats().connecting);
	fin_pool_release(first);
	EXPECT_EQ(0, AWAIT(op));
	EXPECT_EQ(first, waited.stream);
}

TEST_F(pool, a_release_lets_queued_writes_finish_first)
{
	struct fin_stream *stream = acquire(route);

	fin_stream_write(stream, "last", 4, NULL, NULL);
	fin_pool_release(stream);
	EXPECT_EQ(0, stats().available);
	EXPECT_TRUE(peer_receives(own(backend_accept()), "last"));
	POLL_UNTIL(stats().available);
}

TEST_F(pool, a_connection_that_was_shut_down_or_closed_is_not_kept)
{
	struct fin_stream *stream = acquire(route);

	fin_stream_shutdown(stream, NULL, NULL);
	fin_pool_release(stream);
	stream = acquire(route);
	fin_close(stream);
	fin_pool_release(stream);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, stats().available + stats().leased);
}

TEST_F(pool, a_release_forgets_the_holders_callbacks)
{
	struct fin_stream *stream = acquire(route);
	struct outcome closed = { 0 };
	struct sink sink = { 0 };

	fin_on_close(stream, count_call, &closed);
	fin_stream_read(stream, collect, &sink);
	run_iterations(1);
	fin_pool_release(stream);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	close(backend_accept());
	RUN_UNTIL(reaped());
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, closed.calls + sink.ends);
}

TEST_F(pool, closing_it_ends_all_but_the_leased_connections)
{
	struct outcome waiter = { 0 }, closed = { 0 };
	struct fin_stream *leased = acquire(route);
	int leased_peer = own(backend_accept()), fd, peer;

	make_idle(1, &fd, &peer);
	backend_go_silent();
	start_acquire(route_with_key("connecting"), &waiter);
	RUN_UNTIL(stats().connecting);
	fin_on_close(pool, count_call, &closed);
	fin_close(pool);
	EXPECT_EQ(-FIN_ECLOSED, start_acquire(route, &waiter));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_TRUE(closed.calls == 1 && waiter.calls == 1 && waiter.result == -ECANCELED);
	EXPECT_TRUE(await_readable(own(peer)));

	fin_stream_write(leased, "still", 5, NULL, NULL);
	fin_pool_release(leased);
	EXPECT_TRUE(peer_receives(leased_peer, "still"));
	POLL_UNTIL(is_readable(leased_peer));
}

static void close_pool(void *outcome, struct fin_stream *stream, int error)
{
	record_stream(outcome, stream, error);
	fin_close(pool);
}

TEST_F(pool, an_acquires_callback_can_close_the_pool)
{
	struct outcome first = { 0 }, second = { 0 };
	int fds[2], peers[2];

	make_idle(2, fds, peers);
	own(peers[0]);
	own(peers[1]);
	fin_pool_acquire(route, NULL, close_pool, &first);
	start_acquire(route, &second);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_NE(NULL, first.stream);
	EXPECT_EQ(-ECANCELED, second.result);
}

TEST_F(pool, oldest_first_is_an_option)
{
	int fds[3], peers[3];

	reopen_pool(FIN_OPTS(fin_pool_opts, .flags = FIN_POOL_OLDEST_FIRST));
	make_idle(3, fds, peers);
	for (int i = 0; i < 3; i++) {
		own(peers[i]);
		EXPECT_EQ(fds[i], fin_stream_fd(acquire(route)));
	}
}

TEST_F(pool, an_acquire_can_insist_on_a_new_connection_even_at_the_limit)
{
	const struct fin_acquire_opts *insist = FIN_OPTS(fin_acquire_opts,
							 .flags = FIN_ACQUIRE_NEW);
	struct outcome ordinary = { 0 };
	int fds[2], peers[2];

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_per_route = 2));
	make_idle(2, fds, peers);
	own(peers[0]);
	own(peers[1]);
	fin_pool_acquire(route, insist, record_stream, &waited);
	start_acquire(route, &ordinary);
	RUN_UNTIL(waited.calls && ordinary.calls);
	EXPECT_FALSE(fin_pool_was_idle(waited.stream));
	EXPECT_TRUE(fin_pool_was_idle(ordinary.stream));
	EXPECT_EQ(1, closed_for(FIN_CLOSED_ROOM));
	EXPECT_EQ(-EINVAL,
		  fin_pool_acquire(route, FIN_OPTS(fin_acquire_opts, .flags = 2), NULL, NULL));
}

TEST_F(pool, a_unix_route_is_pooled_and_reaped_too)
{
	struct fin_route *local;
	struct fin_addr addr;
	int fd = own(socket(AF_UNIX, SOCK_STREAM, 0));

	MUST(fin_addr_parse(&addr, "unix:backend"));
	MUST(bind(fd, &addr.sa, addr.len));
	MUST(listen(fd, 8));
	MUST(fin_pool_route(pool, &local, "unix:backend", "alice"));
	fin_pool_release(acquire(local));
	fin_pool_release(acquire(local));
	EXPECT_EQ(1, stats().reused);
	close(accept(fd, NULL, NULL));
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN));
}

TEST_F(pool, a_connection_keeps_its_state_until_after_it_has_closed)
{
	struct fin_stream *stream = acquire(route_with_key("alice"));
	struct outcome destroyed = { 0 };

	EXPECT_EQ(NULL, fin_pool_state(stream));
	EXPECT_STREQ("alice", fin_route_key(fin_pool_route_of(stream)));
	EXPECT_STREQ(target, fin_route_target(fin_pool_route_of(stream)));
	fin_pool_set_state(stream, &destroyed, count_call);
	fin_pool_release(stream);
	stream = acquire(route_with_key("alice"));
	EXPECT_EQ(&destroyed, fin_pool_state(stream));
	fin_pool_release(stream);
	EXPECT_EQ(0, destroyed.calls);
	close(backend_accept());
	RUN_UNTIL(destroyed.calls);
}

TEST_F(pool, a_release_does_not_wait_for_ever_on_a_peer_that_reads_nothing)
{
	static char large[16 << 20];
	struct fin_stream *stream = acquire(route);

	use_real_clock();
	fin_stream_set_timeouts(stream, 0, FIN_MS(20));
	fin_stream_write(stream, large, sizeof(large), NULL, NULL);
	fin_pool_release(stream);
	RUN_UNTIL(!stats().leased);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_DISCARD));
}

static void close_timer(void *timer)
{
	CHECK(fin_is_closing(timer));
	fin_close(timer);
	count_call(&waited);
}

TEST_F(pool, a_states_destructor_may_use_handles_during_a_shutdown)
{
	struct fin_timer *timer;

	MUST(fin_timer_new(loop, &timer, NULL, NULL));
	fin_pool_set_state(acquire(route), timer, close_timer);
	rig_close_loop();
	EXPECT_EQ(1, waited.calls);
}

TEST_HARNESS_MAIN
