// SPDX-License-Identifier: GPL-2.0
/* Several backends behind one route. They have the addresses 127.0.0.2 and up, and one port. */
#include "backend.h"

#define MAX_SERVERS 3

static struct server {
	struct fin_addr addr;
	struct fin_listener *listener;
	struct fin_stream *streams[256];
	int nr_streams;
	int silent
		[2]; /* While it drops every SYN, its socket and the connection that fills that. */
} servers[MAX_SERVERS];

static void accepted(void *ctx, struct fin_stream *stream, int error)
{
	struct server *server = ctx;

	CHECK(stream && server->nr_streams < ARRAY_SIZE(server->streams));
	server->streams[server->nr_streams++] = stream;
}

static void start_server(int index)
{
	struct server *server = &servers[index];

	MUST(fin_listen(loop, &server->listener, &server->addr, NULL, accepted, server));
}

static void close_connections(int index)
{
	while (servers[index].nr_streams)
		fin_close(servers[index].streams[--servers[index].nr_streams]);
}

static void kill_server(int index)
{
	struct outcome closed = { 0 };

	close_connections(index);
	fin_on_close(servers[index].listener, count_call, &closed);
	fin_close(servers[index].listener);
	RUN_UNTIL(closed.calls);
}

static void silence_server(int index)
{
	struct server *server = &servers[index];

	kill_server(index);
	server->silent[0] = MUST(socket(AF_INET, SOCK_STREAM, 0));
	MUST(setsockopt(server->silent[0], SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	MUST(bind(server->silent[0], &server->addr.sa, server->addr.len));
	MUST(listen(server->silent[0], 0));
	server->silent[1] = peer_connect(&server->addr);
	CHECK(await_readable(server->silent[0]));
}

static void end_silence(int index)
{
	close(servers[index].silent[0]);
	close(servers[index].silent[1]);
}

/* Start the servers, and make the route the list of the first @count. */
static void use_list(int count)
{
	char list[MAX_SERVERS * FIN_ADDR_TEXT_MAX] = "", text[FIN_ADDR_TEXT_MAX];

	for (int i = 0; i < MAX_SERVERS && !servers[i].listener; i++) {
		servers[i].addr = backend_addr;
		servers[i].addr.in.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + i);
		start_server(i);
	}
	for (int i = 0; i < count; i++)
		sprintf(strchr(list, '\0'), "%s,", fin_addr_format(&servers[i].addr, text));
	MUST(fin_pool_route(pool, &route, list, NULL));
}

static void use_name(const char *addresses)
{
	char name[64];

	use_list(1);
	set_test_name(addresses);
	snprintf(name, sizeof(name), "app.test:%u", fin_addr_port(&backend_addr));
	MUST(fin_pool_route(pool, &route, name, NULL));
}

static int server_of(struct fin_stream *stream)
{
	struct fin_addr peer;

	MUST(fin_stream_peer_addr(stream, &peer));
	return (int)(ntohl(peer.in.sin_addr.s_addr) - INADDR_LOOPBACK - 1);
}

static struct fin_pool_stats backend_stats(size_t index)
{
	struct fin_pool_stats statistics = { .size = sizeof(statistics) };

	MUST(fin_route_get_backend(route, index, NULL, &statistics));
	return statistics;
}

/* Hold @count leases at once, and return how many of them were on server @index. */
static int share_of(int index, int count)
{
	struct fin_stream *streams[16];
	int share = 0;

	for (int i = 0; i < count; i++) {
		streams[i] = acquire(route);
		share += server_of(streams[i]) == index;
	}
	for (int i = 0; i < count; i++)
		fin_pool_release(streams[i]);
	return share;
}

/* Move the clock past the time for which a backend that has failed is left out. */
static void make_trials_due(void)
{
	await_connects();
	advance_clock(FIN_SEC(5));
}

/* Acquire a lease whose first connection hangs on backend 0. */
static struct fin_stream *acquire_past_first(void)
{
	struct outcome lease = { 0 };

	MUST(start_acquire(route, &lease));
	FAST_FORWARD_UNTIL(backend_stats(0).failing);
	RUN_UNTIL(lease.calls);
	MUST(lease.result);
	return lease.stream;
}

TEST_F(pool, a_list_is_typed_freely_and_has_one_plain_form)
{
	static const char *const cases[][2] = {
		{ " A.test:80/ , 10.0.0.1:80,a.TEST:80, ", "a.test:80,10.0.0.1:80" },
		{ "unix:/a,unix:/b,[::1]:80", "unix:/a,unix:/b,[::1]:80" },
		{ "unix:/run/a,b.sock", "unix:/run/a,b.sock" },
	};
	char many[65 * 16] = "";

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_EQ(0, fin_pool_route(pool, &route, cases[i][0], NULL));
		EXPECT_STREQ(cases[i][1], fin_route_target(route));
	}
	EXPECT_EQ(0, fin_route_get_backend(route, 0, NULL, NULL));
	EXPECT_EQ(-ENOENT, fin_route_get_backend(route, 1, NULL, NULL));
	EXPECT_EQ(-FIN_EADDRESS, fin_pool_route(pool, &route, "a.test:80,b.test", NULL));
	EXPECT_EQ(-FIN_EADDRESS, fin_pool_route(pool, &route, "a.test:80,,b.test:80", NULL));
	EXPECT_EQ(-FIN_EADDRESS, fin_pool_route(pool, &route, ",", NULL));
	for (int i = 0; i < 65; i++) {
		EXPECT_EQ(i ? 0 : -FIN_EADDRESS, fin_pool_route(pool, &route, many, NULL));
		sprintf(strchr(many, '\0'), "a.test:%d,", 1 + i);
	}
	EXPECT_EQ(-E2BIG, fin_pool_route(pool, &route, many, NULL));
}

TEST_F(pool, leases_go_to_the_backend_that_is_least_in_use)
{
	struct fin_stream *streams[9];

	use_list(3);
	for (int i = 0; i < 9; i++)
		streams[i] = acquire(route);
	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(3, backend_stats(i).leased);
	}
	for (int i = 0; i < 9; i++) {
		if (server_of(streams[i]) != 0)
			fin_pool_release(streams[i]);
	}
	for (int i = 0; i < 4; i++) {
		EXPECT_NE(0, server_of(acquire(route)));
	}
	EXPECT_EQ(2, backend_stats(1).leased);
}

TEST_F(pool, one_lease_at_a_time_takes_the_backends_in_turn)
{
	int share = 0;

	use_name("127.0.0.2 127.0.0.3 127.0.0.4");
	POLL_UNTIL((share_of(0, 1), stats().available == 3));
	for (int i = 0; i < 30; i++)
		share += share_of(2, 1);
	EXPECT_EQ(10, share);
	EXPECT_EQ(3, stats().opened);
}

TEST_F(pool, nothing_fails_while_one_backend_lives_whichever_that_is)
{
	use_list(3);
	kill_server(0);
	kill_server(1);
	for (int alive = 2, round = 0; round < 6; round++) {
		struct outcome outcomes[8] = { 0 };

		for (int i = 0; i < 8; i++)
			MUST(start_acquire(route, &outcomes[i]));
		for (int i = 0; i < 8; i++) {
			RUN_UNTIL(outcomes[i].calls);
			ASSERT_EQ(0, outcomes[i].result);
			EXPECT_EQ(alive, server_of(outcomes[i].stream));
		}
		for (int i = 0; i < 8; i++)
			fin_pool_discard(outcomes[i].stream);
		await_connects();
		kill_server(alive);
		RUN_UNTIL(!stats().available && !stats().held_back);
		alive = (alive + 1) % 3;
		start_server(alive);
		/* Sooner than this, the route would take its last refusal for the truth. */
		advance_clock(FIN_MS(100));
	}
}

static void refuse_login(void *ctx, struct fin_stream *stream)
{
	fin_pool_prepared(stream, -EACCES);
}

TEST_F(pool, with_all_down_each_is_tried_once_and_the_furthest_error_is_told)
{
	enum fin_acquire_stage stage;

	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = refuse_login));
	use_list(3);
	kill_server(0);
	kill_server(2);
	for (int round = 1; round <= 3; round++) {
		EXPECT_EQ(-EACCES,
			  AWAIT(fin_pool_acquire(route, FIN_OPTS(fin_acquire_opts, .stage = &stage),
						 record_stream, &waited)));
		EXPECT_EQ(FIN_STAGE_PREPARE, stage);
		EXPECT_EQ(3 * round, stats().failed);
	}
	EXPECT_EQ(3, stats().failing);
}

TEST_F(pool, a_dead_backend_is_tried_ever_less_often_and_gets_its_share_when_it_is_back)
{
	use_list(2);
	kill_server(0);
	share_of(0, 1);
	for (int failed = 1; failed <= 3; failed++) {
		advance_clock((FIN_MS(50) << failed) - FIN_MS(1));
		share_of(0, 1);
		await_connects();
		EXPECT_EQ(failed, backend_stats(0).failed);
		advance_clock(FIN_MS(1));
		share_of(0, 1);
		await_connects();
		EXPECT_EQ(failed + 1, backend_stats(0).failed);
	}
	EXPECT_EQ(1, backend_stats(0).failing);
	start_server(0);
	make_trials_due();
	POLL_UNTIL(share_of(0, 8) == 4);
	EXPECT_EQ(0, stats().failing);
}

TEST_F(pool, a_silent_backend_fails_nothing_and_gets_one_connect_at_a_time)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .connect_timeout_ns = FIN_SEC(1)));
	use_list(2);
	silence_server(0);
	EXPECT_EQ(1, server_of(acquire_past_first()));
	ASSERT_EQ(0, share_of(0, 4));
	FAST_FORWARD_UNTIL(!stats().connecting);
	while (backend_stats(0).failed < 2) {
		ASSERT_EQ(0, share_of(0, 4));
		ASSERT_LE(backend_stats(0).connecting, 1);
		advance_clock(FIN_MS(50));
	}
	end_silence(0);
	start_server(0);
	make_trials_due();
	POLL_UNTIL(share_of(0, 7) == 4);
}

TEST_F(pool, an_acquire_fails_when_one_backend_is_silent_and_the_other_refuses)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .connect_timeout_ns = FIN_MS(400)));
	use_list(2);
	silence_server(0);
	kill_server(1);
	EXPECT_EQ(-ETIMEDOUT, fast_forward_to_end(start_acquire(route, &waited)));
	end_silence(0);
}

static void hold_for_an_iteration(void *ctx, struct fin_stream *stream, int error);

static void release_and_queue(void *stream, ssize_t result)
{
	if (result)
		return;
	MUST(fin_pool_acquire(route, NULL, hold_for_an_iteration, NULL));
	fin_pool_release(stream);
}

static void hold_for_an_iteration(void *ctx, struct fin_stream *stream, int error)
{
	CHECK(stream || error == -ECANCELED);
	if (stream)
		MUST(fin_immediate(loop, release_and_queue, stream));
}

static uint64_t connections_to(size_t index)
{
	struct fin_pool_stats statistics = backend_stats(index);

	return statistics.leased + statistics.available;
}

TEST_F(pool, a_restored_backend_gets_its_share_of_a_route_that_is_always_full)
{
	uint64_t opened, reused;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_per_route = 8));
	use_list(2);
	kill_server(1);
	for (int i = 0; i < 30; i++)
		MUST(fin_pool_acquire(route, NULL, hold_for_an_iteration, NULL));
	RUN_UNTIL(connections_to(0) == 8);
	start_server(1);
	make_trials_due();
	RUN_UNTIL(connections_to(0) == 4 && connections_to(1) == 4);
	opened = stats().opened;
	reused = stats().reused;
	RUN_UNTIL(stats().reused > reused + 500);
	EXPECT_EQ(opened, stats().opened);
}

static void hang_on_first_server(void *ctx, struct fin_stream *stream)
{
	if (server_of(stream) != 0)
		fin_pool_prepared(stream, 0);
}

TEST_F(pool, an_acquire_moves_on_from_a_backend_that_accepts_and_then_hangs)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = hang_on_first_server,
			     .connect_timeout_ns = FIN_NEVER));
	use_list(2);
	EXPECT_EQ(1, server_of(acquire_past_first()));
	EXPECT_EQ(1, backend_stats(0).failing);
}

static struct fin_stream *lease_on(int index)
{
	struct fin_stream *stream;

	make_trials_due();
	POLL_UNTIL(server_of(stream = acquire(route)) == index ||
		   (fin_pool_release(stream), false));
	return stream;
}

TEST_F(pool, a_reported_backend_gets_one_lease_at_a_time_until_one_succeeds)
{
	struct fin_stream *trial;

	use_list(2);
	POLL_UNTIL(share_of(0, 6) == 3);
	fin_pool_fail(lease_on(0));
	for (int round = 1; round <= 2; round++) {
		trial = lease_on(0);
		EXPECT_EQ(round, backend_stats(0).reported);
		EXPECT_EQ(0, share_of(0, 6));
		EXPECT_EQ(1, backend_stats(0).failing);
		EXPECT_GE(backend_stats(0).held_back, 1);
		(round == 1 ? fin_pool_fail : fin_pool_release)(trial);
	}
	EXPECT_EQ(0, backend_stats(0).failing);
	POLL_UNTIL(share_of(0, 6) == 3);
}

TEST_F(pool, a_connection_that_has_passed_its_trial_is_held_back_at_the_next_failure)
{
	struct fin_stream *trial, *first, *second;

	use_list(2);
	fin_pool_fail(lease_on(0));
	trial = lease_on(0);
	fin_pool_release(trial);
	first = lease_on(0);
	while (server_of(second = acquire(route)) != 0)
		;
	fin_pool_release(first == trial ? first : second);
	fin_pool_fail(first == trial ? second : first);
	run_iterations(3);
	EXPECT_EQ(1, backend_stats(0).held_back);
	EXPECT_EQ(0, backend_stats(0).available);
}

TEST_F(pool, the_only_backend_is_never_left_out)
{
	int fds[2], peers[2];

	make_idle(2, fds, peers);
	fin_pool_fail(acquire(route));
	EXPECT_TRUE(fin_pool_was_idle(acquire(route)));
	own(peers[0]);
	own(peers[1]);
}

TEST_F(pool, each_backend_learns_its_own_timeout)
{
	learning = true;
	reopen_pool(NULL);
	use_list(2);
	for (int i = 0; i < 3; i++) {
		POLL_UNTIL(share_of(0, 2) == 1 && servers[0].nr_streams);
		await_connects();
		/* The module dates the FIN by the kernel's clock. */
		use_real_clock();
		run_for(FIN_MS(5));
		close_connections(0);
		RUN_UNTIL(!backend_stats(0).available && !backend_stats(0).held_back);
		freeze_clock();
	}
	EXPECT_NE(FIN_NEVER, backend_stats(0).learned_timeout_ns);
	EXPECT_EQ(FIN_NEVER, backend_stats(1).learned_timeout_ns);
	EXPECT_EQ(backend_stats(0).learned_timeout_ns, stats().learned_timeout_ns);
}

TEST_F(pool, connections_that_start_together_share_a_lookup_and_spread)
{
	struct outcome leases = { 0 };

	use_name("127.0.0.2 127.0.0.3");
	for (int i = 0; i < 10; i++)
		MUST(start_acquire(route, &leases));
	RUN_UNTIL(leases.calls == 10);
	EXPECT_EQ(5, backend_stats(0).leased);
	EXPECT_EQ(5, backend_stats(1).leased);
	EXPECT_LE(test_lookups(), 3);
}

TEST_F(pool, an_address_that_a_name_has_lost_stays_until_its_last_connection_closes)
{
	struct fin_stream *old;

	use_name("127.0.0.2");
	old = acquire(route);
	set_test_name("127.0.0.3");
	POLL_UNTIL(
		(fin_pool_discard(acquire(route)), !fin_route_get_backend(route, 1, NULL, NULL)));
	EXPECT_EQ(1, server_of(acquire(route)));
	fin_pool_discard(old);
	EXPECT_EQ(-ENOENT, fin_route_get_backend(route, 1, NULL, NULL));
	set_test_name("");
	POLL_UNTIL(AWAIT(start_acquire(route, &waited)) == -FIN_ENONAME);
}

TEST_F(pool, a_name_with_new_addresses_at_each_lookup_does_not_cause_a_connect_for_each_lease)
{
	char addresses[64], where[64];
	struct fin_addr addr;

	use_name("");
	for (int i = 1; i <= 50; i++) {
		for (int net = 1; net <= 2; net++) {
			snprintf(where, sizeof(where), "127.0.%d.%d:%u", net, i,
				 fin_addr_port(&backend_addr));
			own(peer_listen(&addr, where));
		}
		snprintf(addresses, sizeof(addresses), "127.0.1.%d 127.0.2.%d", i, i);
		set_test_name(addresses);
		fin_pool_release(acquire(route));
		await_connects();
	}
	EXPECT_EQ(2, stats().opened);
}

TEST_F(pool, known_addresses_are_used_while_the_name_server_hangs)
{
	use_name("127.0.0.2");
	acquire(route);
	stall_resolver(true);
	thaw_clock();
	for (int i = 0; i < 5; i++)
		acquire(route);
	stall_resolver(false);
	EXPECT_EQ(6, stats().opened);
}

TEST_F(pool, an_acquire_moves_on_from_a_silent_address_after_a_slow_lookup)
{
	struct outcome lease = { 0 };

	reopen_pool(FIN_OPTS(fin_pool_opts, .connect_timeout_ns = FIN_NEVER));
	use_name("127.0.0.2 127.0.0.3");
	silence_server(0);
	stall_resolver(true);
	MUST(start_acquire(route, &lease));
	fast_forward(FIN_MS(300));
	stall_resolver(false);
	thaw_clock();
	RUN_UNTIL(lease.calls);
	EXPECT_EQ(1, server_of(lease.stream));
	end_silence(0);
}

TEST_F(pool, an_acquire_moves_on_from_a_silent_address_that_a_slow_lookup_replaces)
{
	struct outcome lease = { 0 };

	reopen_pool(FIN_OPTS(fin_pool_opts, .connect_timeout_ns = FIN_NEVER));
	use_name("127.0.0.2");
	fin_pool_discard(acquire(route));
	silence_server(0);
	set_test_name("127.0.0.3");
	stall_resolver(true);
	MUST(start_acquire(route, &lease));
	fast_forward(FIN_MS(400));
	stall_resolver(false);
	thaw_clock();
	RUN_UNTIL(lease.calls);
	EXPECT_EQ(1, server_of(lease.stream));
	end_silence(0);
}

TEST_F(pool, an_acquire_waits_for_a_slow_lookup_if_the_known_address_refuses)
{
	struct outcome lease = { 0 };

	use_name("127.0.0.2");
	kill_server(0);
	ASSERT_EQ(-ECONNREFUSED, AWAIT(start_acquire(route, &waited)));
	set_test_name("127.0.0.3");
	stall_resolver(true);
	MUST(start_acquire(route, &lease));
	fast_forward(FIN_MS(150));
	RUN_UNTIL(stats().failed > 1);
	stall_resolver(false);
	RUN_UNTIL(lease.calls);
	EXPECT_EQ(0, lease.result);
}

TEST_F(pool, a_name_that_hangs_does_not_hold_up_the_rest_of_its_list)
{
	char list[2 * FIN_ADDR_TEXT_MAX];

	snprintf(list, sizeof(list), "hung.test:80,%s", target);
	MUST(fin_pool_route(pool, &route, list, NULL));
	stall_resolver(true);
	thaw_clock();
	EXPECT_EQ(0, AWAIT(start_acquire(route, &waited)));
	fin_close(pool);
	run_iterations(2);
	stall_resolver(false);
}

TEST_F(pool, acquires_for_a_name_that_hangs_take_one_slot_and_time_out_together)
{
	struct outcome hung = { 0 };
	struct fin_route *healthy;
	enum fin_acquire_stage stage;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 4, .connect_timeout_ns = FIN_SEC(2),
			     .acquire_timeout_ns = FIN_NEVER));
	healthy = route;
	use_name("127.0.0.2");
	stall_resolver(true);
	for (int i = 0; i < 20; i++)
		MUST(fin_pool_acquire(route, FIN_OPTS(fin_acquire_opts, .stage = &stage),
				      record_stream, &hung));
	for (int i = 0; i < 3; i++)
		acquire(healthy);
	EXPECT_EQ(0, hung.calls);
	FAST_FORWARD_UNTIL(hung.calls == 20);
	stall_resolver(false);
	EXPECT_EQ(-ETIMEDOUT, hung.result);
	EXPECT_EQ(FIN_STAGE_RESOLVE, stage);
}

TEST_F(pool, acquires_for_a_name_that_does_not_exist_share_the_answer)
{
	struct outcome refused = { 0 };

	use_name("");
	for (int i = 0; i < 20; i++)
		MUST(start_acquire(route, &refused));
	RUN_UNTIL(refused.calls == 20);
	EXPECT_EQ(-FIN_ENONAME, refused.result);
	EXPECT_EQ(1, test_lookups());
}

TEST_F(pool, a_unix_socket_can_be_in_a_list)
{
	MUST(fin_addr_parse(&servers[0].addr, "unix:app.sock"));
	start_server(0);
	MUST(fin_pool_route(pool, &route, "unix:absent.sock, unix:app.sock", NULL));
	acquire(route);
	EXPECT_EQ(1, backend_stats(0).failed);
	EXPECT_EQ(1, backend_stats(1).leased);
}

TEST_HARNESS_MAIN
