// SPDX-License-Identifier: GPL-2.0
/* A busy route follows its names. The server has all of 127.0.0.N, and a lease is known by its N. */
#include "pool/pool.h"

#include "caller.h"
#include "private_port.h"

#define BOUND_S 30

static char name[64];
static uint16_t port;

static void listen_on_hosts(void)
{
	port = private_port();
	for (int host = 1; host <= 9; host++) {
		struct fin_addr addr;
		char where[32];

		snprintf(where, sizeof(where), "127.0.0.%d:%u", host, port);
		own(peer_listen(&addr, where));
	}
	snprintf(name, sizeof(name), "app.test:%u", port);
}

static void name_host(int host)
{
	char text[16];

	snprintf(text, sizeof(text), "127.0.0.%d", host);
	set_test_name(text);
}

static int host_of(const struct caller *caller)
{
	struct sockaddr_in peer;

	MUST(getpeername(caller->fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }));
	return (int)(ntohl(peer.sin_addr.s_addr) & 0xff);
}

static void hold(struct caller *caller)
{
	start_call(caller, route);
	SPIN_UNTIL(caller->is_served);
}

static int call(void)
{
	struct caller caller;
	int host;

	hold(&caller);
	host = host_of(&caller);
	end_call(&caller);
	return host;
}

/* No public call tells of a lookup in the background, and the clock must not run ahead of it. */
static void pass_seconds(int seconds)
{
	while (seconds--) {
		advance_clock(FIN_SEC(1));
		for (size_t i = 0; i < route->nr_endpoints; i++)
			SPIN_UNTIL(!route->endpoints[i].lookup);
		SPIN_UNTIL(!stats().connecting);
	}
}

/* Make a call every @gap seconds. Returns the hosts that were called, as a mask. */
static int call_for(int seconds, int gap)
{
	int hosts = 0;

	for (; seconds > 0; seconds -= gap) {
		hosts |= 1 << call();
		pass_seconds(gap);
	}
	return hosts;
}

static void start_on_host_2(void)
{
	listen_on_hosts();
	name_host(2);
	OPEN_POOL(name, .idle_timeout_ns = FIN_NEVER);
	call_for(20, 1);
}

TEST_F(pool, traffic_follows_a_name_that_moves_however_far_apart_the_calls)
{
	static const int gaps[] = { 1, 3, 10, 15 };

	start_on_host_2();
	for (size_t i = 0; i < ARRAY_SIZE(gaps); i++) {
		name_host(3 + (int)i);
		call_for(BOUND_S, gaps[i]);
		EXPECT_EQ(1 << (3 + i), call_for(BOUND_S, gaps[i]));
	}
	EXPECT_EQ(1 + ARRAY_SIZE(gaps), stats().opened);
	EXPECT_EQ(-ENOENT, fin_route_get_backend(route, 1, NULL, NULL));
}

TEST_F(pool, a_lease_on_a_lost_address_goes_on_and_is_the_last)
{
	struct caller slow;

	start_on_host_2();
	hold(&slow);
	call();
	name_host(3);
	call_for(BOUND_S, 1);
	EXPECT_EQ(1 << 3, call_for(3, 1));
	EXPECT_EQ(1, send(slow.fd, "x", 1, MSG_NOSIGNAL));
	EXPECT_EQ(2, host_of(&slow));
	end_call(&slow);
	EXPECT_EQ(1 << 3, call_for(3, 1));
	EXPECT_EQ(2, stats().closed[FIN_CLOSED_LIFETIME]);
}

TEST_F(pool, only_the_name_that_has_moved_loses_connections_in_a_list)
{
	char list[128];

	listen_on_hosts();
	snprintf(list, sizeof(list), "127.0.0.9:%u,%s", port, name);
	set_test_name("127.0.0.2 127.0.0.3");
	OPEN_POOL(list, 0);
	ASSERT_EQ(1 << 2 | 1 << 3 | 1 << 9, call_for(20, 1));
	set_test_name("127.0.0.4 127.0.0.3");
	call_for(BOUND_S, 1);
	EXPECT_EQ(1 << 3 | 1 << 4 | 1 << 9, call_for(10, 1));
	EXPECT_EQ(4, stats().opened);
}

TEST_F(pool, an_address_that_rotates_through_the_answers_keeps_its_connection)
{
	int lookups;

	start_on_host_2();
	lookups = test_lookups();
	for (int i = 0; i < 120; i++) {
		name_host(1 + (test_lookups() - lookups + 2) % 9);
		call_for(1, 1);
	}
	EXPECT_EQ(1, stats().opened);
	EXPECT_LT(lookups + 18, test_lookups());
}

/* Each new connection has the name looked up, but too seldom to see an address come round. */
TEST_F(pool, a_rotating_address_is_kept_on_a_route_that_also_opens_connections)
{
	struct caller kept, extra;

	listen_on_hosts();
	OPEN_POOL(name, 0);
	for (int i = 0; i < 60; i++) {
		name_host(1 + test_lookups() % 9);
		hold(&kept);
		ASSERT_EQ(1, host_of(&kept));
		if (i % 4 == 1) {
			hold(&extra);
			fail_call(&extra);
		}
		end_call(&kept);
		pass_seconds(1);
	}
	EXPECT_EQ(0, stats().closed[FIN_CLOSED_LIFETIME]);
}

TEST_F(pool, lookups_that_fail_find_no_name_or_hang_drop_nothing)
{
	int lookups;

	start_on_host_2();
	lookups = test_lookups();
	fail_lookups(true);
	call_for(60, 1);
	fail_lookups(false);
	set_test_name("");
	call_for(60, 1);
	EXPECT_LT(lookups + 10, test_lookups());
	stall_resolver(true);
	for (int i = 0; i < 60; i++) {
		call();
		advance_clock(FIN_SEC(1));
	}
	EXPECT_TRUE(stats().opened == 1 && !stats().failed);

	name_host(3);
	stall_resolver(false);
	call_for(BOUND_S, 1);
	EXPECT_EQ(3, call());
}

TEST_F(pool, a_name_that_vanishes_in_the_background_keeps_its_known_address)
{
	struct caller first, second;

	start_on_host_2();
	set_test_name("");
	call_for(10, 1);
	fail_lookups(true);
	hold(&first);
	hold(&second);
	EXPECT_EQ(2, host_of(&second));
}

TEST_F(pool, a_hung_lookup_in_the_background_does_not_keep_the_loop_running)
{
	int lookups;

	start_on_host_2();
	lookups = test_lookups();
	stall_resolver(true);
	advance_clock(FIN_SEC(10));
	ASSERT_NE(0, route->endpoints[0].lookup);
	SPIN_UNTIL(test_lookups() > lookups);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
}

TEST_F(pool, an_idle_route_makes_no_lookups_and_follows_its_name_once_it_is_busy)
{
	int lookups;

	start_on_host_2();
	pass_seconds(BOUND_S + 1);
	lookups = test_lookups();
	name_host(3);
	pass_seconds(300);
	EXPECT_EQ(lookups, test_lookups());
	call_for(BOUND_S, 1);
	EXPECT_EQ(1 << 3, call_for(3, 1));
}

TEST_F(pool, a_short_visit_makes_one_lookup_and_steady_traffic_few)
{
	listen_on_hosts();
	name_host(2);
	OPEN_POOL(name, .idle_timeout_ns = FIN_NEVER);
	call_for(3, 1);
	pass_seconds(60);
	EXPECT_EQ(1, test_lookups());
	call_for(100, 1);
	EXPECT_GE(22, test_lookups());
}

/* By the time that the peer closes, a later answer has replaced the connection's address. */
TEST_F(pool, a_timeout_is_learned_from_addresses_that_have_left_the_answers)
{
	listen_on_hosts();
	OPEN_POOL(name, .watcher = FIN_WATCHER_POLL);
	for (int i = 0; i < 3; i++) {
		struct caller first, second;

		name_host(1 + 2 * i);
		hold(&first);
		name_host(2 + 2 * i);
		hold(&second);
		fail_call(&second);
		end_call(&first);
		pass_seconds(1);
		MUST(shutdown(first.fd, SHUT_RD));
		SPIN_UNTIL(!stats().available);
	}
	name_host(9);
	call();
	EXPECT_NE(FIN_NEVER, stats().learned_timeout_ns);
}

TEST_F(pool, a_reserved_connection_to_a_lost_address_is_closed)
{
	struct caller caller;

	start_on_host_2();
	hold(&caller);
	if (is_foreign)
		end_call(&caller);
	else
		fin_pool_reserve(caller.stream, 0);
	call_for(2, 1);
	name_host(3);
	call_for(BOUND_S, 1);
	EXPECT_EQ(-ENOENT, fin_route_get_backend(route, 1, NULL, NULL));
}

TEST_F(pool, background_lookups_that_hang_leave_threads_for_a_new_name)
{
	struct fin_route *hung[8], *fresh;
	char target[64];

	rig_reopen(FIN_OPTS(fin_loop_opts, .resolver_workers = ARRAY_SIZE(hung)));
	listen_on_hosts();
	name_host(2);
	OPEN_POOL(name, 0);
	fresh = route;
	for (size_t i = 0; i < ARRAY_SIZE(hung); i++) {
		snprintf(target, sizeof(target), "hung%zu.test:%u", i, port);
		MUST(fin_pool_route(pool, &hung[i], target, NULL));
		route = hung[i];
		call();
	}
	stall_lookups("hung", EVERY_FAMILY);
	advance_clock(FIN_SEC(6));
	for (size_t i = 0; i < ARRAY_SIZE(hung); i++) {
		route = hung[i];
		call();
	}
	advance_clock(FIN_MS(10));
	route = fresh;
	EXPECT_EQ(2, call());
}

TEST_HARNESS_MAIN
