// SPDX-License-Identifier: GPL-2.0
/* Limits that change, warm connections, running out, and draining. */
#include "backend.h"

static void own_all(int count, const int peers[])
{
	while (count)
		own(peers[--count]);
}

TEST_F(pool, raising_a_limit_serves_the_waiters)
{
	struct outcome served = { 0 };

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1, .max_per_route = 2));
	for (int i = 0; i < 5; i++)
		start_acquire(route, &served);
	RUN_UNTIL(served.calls == 1);
	fin_pool_set_limits(pool, 10, 0);
	RUN_UNTIL(served.calls == 2);
	fin_pool_set_limits(pool, 0, 3);
	RUN_UNTIL(served.calls == 3);
	fin_route_set_limits(route, 4, 0);
	RUN_UNTIL(served.calls == 4);
	run_iterations(5);
	EXPECT_TRUE(stats().leased == 4 && stats().pending == 1 && !stats().connecting);
}

TEST_F(pool, lowering_a_limit_closes_idle_connections_now_and_leased_ones_on_release)
{
	struct fin_stream *leased[2] = { acquire(route), acquire(route) };
	int fds[2], peers[2];

	make_idle(2, fds, peers);
	own_all(2, peers);
	fin_pool_set_limits(pool, 1, 0);
	EXPECT_TRUE(stats().available == 0 && stats().leased == 2);
	fin_pool_release(leased[0]);
	fin_pool_release(leased[1]);
	EXPECT_TRUE(stats().available == 1 && closed_for(FIN_CLOSED_ROOM) == 3);
}

TEST_F(pool, a_routes_own_limit_outlives_its_holders_and_the_default)
{
	struct fin_pool_stats statistics = { .size = sizeof(statistics) };
	struct fin_route *special = route_with_key("special");

	fin_route_set_limits(special, 7, 0);
	fin_route_put(special);
	fin_pool_set_limits(pool, 0, 3);
	special = route_with_key("special");
	fin_route_get_stats(special, &statistics);
	EXPECT_EQ(7, statistics.max);
	fin_route_set_limits(special, 0, 0);
	fin_route_get_stats(special, &statistics);
	EXPECT_EQ(3, statistics.max);
}

TEST_F(pool, warm_connections_are_made_kept_past_the_idle_timeout_and_replaced)
{
	int fd, peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .idle_timeout_ns = FIN_MS(5)));
	fin_route_set_limits(route, 0, 3);
	RUN_UNTIL(stats().available == 3);
	fast_forward(FIN_MS(30));
	EXPECT_TRUE(stats().available == 3 && stats().opened == 3);

	close(backend_accept());
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN));
	FAST_FORWARD_UNTIL((await_connects(), stats().opened == 4));
	fin_route_set_limits(route, 0, 1);
	FAST_FORWARD_UNTIL(stats().available == 1);
	make_idle(1, &fd, &peer);
	own(peer);
	EXPECT_EQ(4, stats().opened);
}

TEST_F(pool, a_warm_route_backs_off_while_its_backend_is_down_and_recovers_by_itself)
{
	uint64_t start_ns = fin_now();

	close(backend);
	fin_route_set_limits(route, 0, 2);
	FAST_FORWARD_UNTIL((await_connects(), stats().failed == 6));
	EXPECT_GE(fin_now() - start_ns, FIN_MS(100 + 200));
	backend = peer_listen(&backend_addr, target);
	FAST_FORWARD_UNTIL((await_connects(), stats().available == 2));
}

TEST_F(pool, warmth_gives_way_to_a_waiter_and_takes_no_room_back)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 2));
	fin_route_set_limits(route, 0, 2);
	RUN_UNTIL(stats().available == 2);
	fin_pool_release(acquire(route_with_key("other")));
	fast_forward(FIN_MS(250));
	EXPECT_TRUE(stats().opened == 3 && stats().available == 2);
}

TEST_F(pool, running_out_of_ports_is_named_and_counted_and_passes)
{
	static struct outcome leases[250];
	int refused = 0;

	if (!enter_namespace(CLONE_NEWNET))
		SKIP(return, "needs a network namespace: %s", strerror(errno));
	file_write("/proc/sys/net/ipv4/ip_local_port_range", "20000 20199", 11);
	close(backend);
	snprintf(target, sizeof(target), "127.0.0.1:8000");
	backend = peer_listen(&backend_addr, target);
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_per_route = 250));

	for (int i = 0; i < 250; i++)
		start_acquire(route, &leases[i]);
	RUN_UNTIL(!stats().pending);
	run_iterations(1);
	for (int i = 0; i < 250; i++)
		refused += leases[i].result == -FIN_ENOPORTS;
	EXPECT_TRUE(refused == 50 && stats().out_of_ports == 50 && stats().leased == 200);

	peer_reset(backend_accept());
	await_sent_packets();
	EXPECT_EQ(0, AWAIT(start_acquire(route, &waited)));
}

TEST_F_TIMEOUT(pool, connections_beyond_the_modules_table_are_polled, 100)
{
	static struct outcome leases[1030];

	fin_pool_set_limits(pool, 1030, 1030);
	for (int i = 0; i < 1030; i++)
		start_acquire(route, &leases[i]);
	RUN_UNTIL(stats().leased == 1030);
	EXPECT_EQ(!strcmp(variant->watcher, "finwatch") ? 1030 - 1024 : 0, stats().unwatched);
	for (int i = 0; i < 1030; i++)
		fin_pool_release(leases[i].stream);
	for (int i = 0; i < 1030; i++)
		close(backend_accept());
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN) == 1030);
}

TEST_F(pool, a_drain_serves_the_waiters_and_ends_with_the_last_lease)
{
	struct outcome waiter = { 0 }, closed = { 0 };
	struct fin_stream *first;
	fin_op op;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_per_route = 1));
	fin_pool_release(acquire(route_with_key("idle")));
	first = acquire(route);
	start_acquire(route, &waiter);
	fin_on_close(pool, count_call, &closed);
	op = fin_pool_drain(pool, record, &waited);
	EXPECT_EQ(-FIN_ECLOSED, start_acquire(route, &waiter));
	EXPECT_EQ(-FIN_ECLOSED, fin_pool_drain(pool, NULL, NULL));

	fin_pool_release(first);
	RUN_UNTIL(waiter.calls);
	run_iterations(2);
	EXPECT_TRUE(waiter.stream == first && !stats().available && !waited.calls);
	fin_pool_release(first);
	EXPECT_EQ(0, AWAIT(op));
	RUN_UNTIL(closed.calls);
}

TEST_F(pool, a_drain_that_meets_its_deadline_closes_the_pool_and_not_the_lease)
{
	struct fin_stream *stream = acquire(route);
	fin_op op = fin_pool_drain(pool, record, &waited);

	fin_op_deadline(loop, op, FIN_MS(5));
	EXPECT_EQ(-ETIME, fast_forward_to_end(op));
	EXPECT_EQ(NULL, fin_pool_route_of(stream));
	EXPECT_EQ(1, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
}

static enum fin_verdict lower_limit(void *ctx, struct fin_stream *stream, const void *data,
				    size_t len)
{
	fin_route_set_limits(route, 1, 0);
	return FIN_VERDICT_NEED_MORE;
}

TEST_F(pool, a_lower_limit_closes_a_connection_whose_idle_input_is_being_read)
{
	int fd, peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .judge = lower_limit));
	acquire(route);
	own(backend_accept());
	make_idle(1, &fd, &peer);
	MUST(write(own(peer), "?", 1));
	RUN_UNTIL(closed_for(FIN_CLOSED_ROOM));
	EXPECT_EQ(0, stats().held_back);
}

TEST_F(pool, an_exempt_lease_leaves_its_slot_to_a_waiter_and_is_closed_when_it_ends)
{
	struct outcome waiter = { 0 };
	struct fin_stream *endless;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1));
	endless = acquire(route);
	MUST(start_acquire(route, &waiter));
	run_iterations(3);
	EXPECT_NE(FIN_NEVER, fin_route_wanted_since(route, false));
	fin_pool_exempt(endless);
	RUN_UNTIL(waiter.stream);
	fin_pool_release(endless);
	fin_pool_release(waiter.stream);
	run_iterations(3);
	EXPECT_EQ(1, stats().available);
	CHECK(await_readable(own(backend_accept())));
}

TEST_HARNESS_MAIN
