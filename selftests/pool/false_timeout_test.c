// SPDX-License-Identifier: GPL-2.0
/* At a limit, a timeout that restarts have taught ends, and a true one stays. */
#include "pool/pool.h"

#include "caller.h"

/* A Unix socket has no round trip, and delivers a close at once. */
#define TARGET	   "unix:backend"
#define TIMEOUT_NS FIN_SEC(1)
#define MAX_BURST  8

static int listener, peers[512], nr_peers;
static uint64_t longest_wait_ns;

/* The peer's true timeout, if it has one, and when it last answered. */
static uint64_t peer_timeout_ns = FIN_NEVER, answered_ns;

static void close_peers(void)
{
	while (is_readable(listener))
		peers[nr_peers++] = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	while (nr_peers)
		close(peers[--nr_peers]);
	SPIN_UNTIL(!stats().available && !stats().held_back);
}

static void pass(uint64_t span_ns)
{
	uint64_t idle_ns = fin_now() - answered_ns;

	if (idle_ns < peer_timeout_ns && idle_ns + span_ns >= peer_timeout_ns) {
		advance_clock(peer_timeout_ns - idle_ns);
		close_peers();
		span_ns -= peer_timeout_ns - idle_ns;
	}
	advance_clock(span_ns);
}

/* Time passes only while the pool keeps an acquire waiting and opens nothing for it. */
static void await_call(const struct caller *caller)
{
	uint64_t waited_ns = 0;

	for (run_iterations(3); !caller->is_served; run_iterations(3)) {
		if (stats().connecting || !stats().held_back)
			continue;
		pass(FIN_MS(1));
		waited_ns += FIN_MS(1);
	}
	if (waited_ns > longest_wait_ns)
		longest_wait_ns = waited_ns;
}

/* Hold @count leases at once. Returns how many of them were on reused connections. */
static int burst(int count)
{
	struct caller callers[MAX_BURST];
	int reused = 0;

	for (int i = 0; i < count; i++)
		start_call(&callers[i], route);
	for (int i = 0; i < count; i++)
		await_call(&callers[i]);
	for (int i = 0; i < count; i++) {
		reused += callers[i].was_idle;
		end_call(&callers[i]);
	}
	answered_ns = fin_now();
	return reused;
}

static void teach(int count, struct fin_pool_opts opts)
{
	struct fin_addr addr;

	if (listener)
		close_peers();
	else
		listener = own(peer_listen(&addr, TARGET));
	open_pool(TARGET, opts);
	for (int i = 0; i < 3; i++) {
		burst(count);
		advance_clock(TIMEOUT_NS);
		close_peers();
	}
	CHECK(stats().learned_timeout_ns / FIN_MS(1) == TIMEOUT_NS / FIN_MS(1));
	burst(count);
}

#define TEACH(count, ...) teach(count, (struct fin_pool_opts){ __VA_ARGS__ })

/* How many of 20 bursts, @gap_ns apart, had to open a connection. */
static int count_reconnects(int count, uint64_t gap_ns)
{
	int reconnects = 0;

	for (int i = 0; i < 20; i++) {
		pass(gap_ns);
		reconnects += burst(count) < count;
	}
	return reconnects;
}

static const uint64_t gaps_ms[] = { 801, 900, 997, 999, 1000, 1001, 1100, 1999 };

TEST_F(pool, a_false_timeout_ends_on_a_route_of_one_connection_whatever_the_pause)
{
	for (size_t i = 0; i < ARRAY_SIZE(gaps_ms); i++) {
		TEACH(1, .max_per_route = 1);
		EXPECT_GE(5, count_reconnects(1, FIN_MS(gaps_ms[i])));
	}
	EXPECT_GE(FIN_MS(5), longest_wait_ns);
}

TEST_F(pool, a_false_timeout_ends_under_bursts_that_fill_the_pool)
{
	for (size_t i = 0; i < ARRAY_SIZE(gaps_ms); i++) {
		TEACH(MAX_BURST, .max_total = MAX_BURST);
		EXPECT_GE(5, count_reconnects(MAX_BURST, FIN_MS(gaps_ms[i])));
	}
	EXPECT_GE(FIN_MS(5), longest_wait_ns);
}

TEST_F(pool, a_false_timeout_that_is_plainly_outlived_is_dropped_and_nothing_waits)
{
	TEACH(4, .max_per_route = 4);
	EXPECT_EQ(2, count_reconnects(4, TIMEOUT_NS * 3 / 2));
	EXPECT_EQ(FIN_NEVER, stats().learned_timeout_ns);
	EXPECT_EQ(0, longest_wait_ns);
}

TEST_F(pool, a_false_timeout_ends_under_pauses_that_vary)
{
	int reconnects = 0;

	TEACH(1, .max_per_route = 1);
	for (int i = 0; i < 100; i++) {
		pass(FIN_MS(500 + random_below(1000)));
		reconnects += !burst(1);
	}
	EXPECT_GE(8, reconnects);
}

/* Other routes always want a slot, and their idle connections last longer than our pauses. */
TEST_F(pool, a_false_timeout_ends_while_other_routes_evict_at_the_total_limit)
{
	int reconnects = 0;

	TEACH(1, .max_total = 10);
	for (int i = 1; i <= 20 * 5; i++) {
		struct fin_route *other;
		struct caller caller;
		char key[16];

		pass(FIN_MS(300));
		snprintf(key, sizeof(key), "%d", i);
		MUST(fin_pool_route(pool, &other, TARGET, key));
		start_call(&caller, other);
		SPIN_UNTIL(caller.is_served);
		end_call(&caller);
		if (i % 5 == 0)
			reconnects += !burst(1);
	}
	EXPECT_GE(8, reconnects);
	EXPECT_EQ(FIN_NEVER, stats().learned_timeout_ns);
}

/* The connection is open whenever it is needed, and every request on it would cross the close. */
TEST_F(pool, a_true_timeout_stays_when_each_pause_ends_just_before_it)
{
	TEACH(1, .max_per_route = 1);
	peer_timeout_ns = TIMEOUT_NS;
	for (int i = 0; i < 5; i++) {
		EXPECT_EQ(20, count_reconnects(1, TIMEOUT_NS - FIN_US(1500)));
	}
	EXPECT_GE(FIN_MS(5), longest_wait_ns);
}

TEST_F(pool, a_true_timeout_stays_under_pauses_on_both_sides_of_it)
{
	TEACH(2, .max_per_route = 2);
	peer_timeout_ns = TIMEOUT_NS;
	for (int i = 0; i < 300; i++) {
		uint64_t gap_ns = TIMEOUT_NS - FIN_MS(20) + FIN_US(random_below(22000));

		pass(gap_ns);
		ASSERT_TRUE(!burst(2) || gap_ns < TIMEOUT_NS - FIN_MS(1));
	}
}

TEST_F(pool, a_close_that_the_loop_has_not_seen_is_no_sign_of_a_false_timeout)
{
	TEACH(1, .max_per_route = 1);
	for (int i = 0; i < 6; i++) {
		struct caller caller;

		advance_clock(TIMEOUT_NS * 3 / 2);
		while (is_readable(listener))
			close(MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC)));
		start_call(&caller, route);
		SPIN_UNTIL(caller.is_served);
		end_call(&caller);
		ASSERT_NE(FIN_NEVER, stats().learned_timeout_ns);
	}
}

TEST_F(pool, a_lease_that_fails_close_to_the_timeout_restores_the_margin)
{
	struct caller caller;

	TEACH(1, .max_per_route = 1);
	ASSERT_GE(5, count_reconnects(1, FIN_MS(900)));
	pass(FIN_MS(900));
	start_call(&caller, route);
	await_call(&caller);
	ASSERT_TRUE(caller.was_idle);
	fail_call(&caller);
	burst(1);
	pass(FIN_MS(900));
	EXPECT_EQ(0, burst(1));
}

static enum fin_verdict want_more(void *ctx, struct fin_stream *stream, const void *data,
				  size_t len)
{
	return FIN_VERDICT_NEED_MORE;
}

static bool is_probing(void)
{
	return route->group.slots.count[CONN_PROBING];
}

TEST_F(pool, bytes_during_a_probe_keep_no_connection_over_a_lowered_limit)
{
	struct caller holder, waiter;

	TEACH(2, .max_per_route = 2, .judge = want_more);
	for (;;) {
		start_call(&holder, route);
		await_call(&holder);
		pass(FIN_MS(900));
		start_call(&waiter, route);
		SPIN_UNTIL(waiter.is_served || is_probing());
		if (is_probing())
			break;
		end_call(&waiter);
		end_call(&holder);
	}
	fin_route_set_limits(route, 1, 0);
	while (is_readable(listener))
		send(own(accept4(listener, NULL, NULL, SOCK_CLOEXEC)), "half a", 6, MSG_NOSIGNAL);
	SPIN_UNTIL(!is_probing());
	EXPECT_EQ(0, stats().available + stats().held_back);
	fail_call(&holder);
	await_call(&waiter);
}

TEST_HARNESS_MAIN
