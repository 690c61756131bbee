// SPDX-License-Identifier: GPL-2.0
/* Reserved connections stand apart from the shared ones in limits, warmth, shares and health. */
#include "caller.h"

static struct outcome destroyed;
static struct fin_addr addrs[2];
static int listeners[2];
static char both[2 * FIN_ADDR_TEXT_MAX];

FIXTURE(reserved){};

FIXTURE_SETUP(reserved)
{
	char texts[2][FIN_ADDR_TEXT_MAX];

	freeze_clock();
	rig_setup();
	for (int i = 0; i < 2; i++) {
		listeners[i] = own(peer_listen(&addrs[i], i ? "unix:second" : "unix:first"));
		fin_addr_format(&addrs[i], texts[i]);
	}
	snprintf(both, sizeof(both), "%s,%s", texts[0], texts[1]);
}

FIXTURE_TEARDOWN(reserved)
{
	thaw_clock();
	rig_teardown();
}

static struct fin_stream *lease(void)
{
	struct caller caller;

	start_call(&caller, route);
	SPIN_UNTIL(caller.is_served);
	return caller.stream;
}

static struct fin_stream *reserve_new(void)
{
	struct fin_stream *stream = lease();

	fin_pool_set_state(stream, &destroyed, count_call);
	fin_pool_reserve(stream, 0);
	return stream;
}

static int backend_of(const struct fin_stream *stream)
{
	struct fin_addr peer = { .len = sizeof(peer.storage) };

	MUST(getpeername(fin_stream_fd(stream), &peer.sa, &peer.len));
	return peer.len == addrs[1].len;
}

/* Three restarts of the first backend, each after a second. */
static void teach_false_timeout(void)
{
	for (int restart = 0; restart < 3; restart++) {
		reserve_new();
		advance_clock(FIN_SEC(1));
		while (is_readable(listeners[0]))
			close(accept(listeners[0], NULL, NULL));
		SPIN_UNTIL(!stats().held_back);
	}
	CHECK(stats().learned_timeout_ns != FIN_NEVER);
}

TEST_F(reserved, a_false_timeout_ends_on_a_route_that_has_no_other_connection)
{
	static const uint64_t pauses_ms[] = { 900, 1500 };

	for (size_t i = 0; i < ARRAY_SIZE(pauses_ms); i++) {
		struct fin_stream *stream;
		int nr_lost = 0;

		OPEN_POOL("unix:first", 0);
		teach_false_timeout();
		stream = reserve_new();
		for (int round = 0; round < 20; round++) {
			advance_clock(FIN_MS(pauses_ms[i]));
			if (fin_pool_take_reserved(stream)) {
				nr_lost++;
				stream = lease();
			}
			fin_pool_reserve(stream, 0);
			/* This ends a probe. */
			advance_clock(FIN_MS(5));
		}
		EXPECT_GE(5, nr_lost);
	}
}

TEST_F(reserved, it_is_not_one_of_the_warm_connections)
{
	OPEN_POOL("unix:first", .idle_timeout_ns = FIN_SEC(5));
	reserve_new();
	fin_route_set_limits(route, 0, 1);
	advance_clock(FIN_SEC(1));
	SPIN_UNTIL(!stats().connecting);
	EXPECT_EQ(1, stats().available);
	advance_clock(FIN_SEC(5));
	EXPECT_EQ(0, stats().held_back);
	EXPECT_EQ(1, stats().available);
}

TEST_F(reserved, its_backend_still_gets_a_share_of_the_leases)
{
	int leases[2] = { 0 };

	OPEN_POOL(both, 0);
	reserve_new();
	for (int i = 0; i < 20; i++) {
		struct fin_stream *stream = lease();

		leases[backend_of(stream)]++;
		fin_pool_release(stream);
		SPIN_UNTIL(!stats().connecting);
	}
	EXPECT_TRUE(leases[0] >= 8 && leases[1] >= 8);
}

TEST_F(reserved, another_leases_failure_does_not_end_it)
{
	struct fin_stream *stream, *other;

	OPEN_POOL(both, 0);
	stream = reserve_new();
	do
		other = lease();
	while (backend_of(other) != backend_of(stream));
	fin_pool_fail(other);
	run_iterations(3);
	EXPECT_EQ(0, fin_pool_take_reserved(stream));
}

TEST_F(reserved, a_lower_limit_does_not_end_it)
{
	struct fin_stream *stream;

	OPEN_POOL("unix:first", 0);
	stream = reserve_new();
	lease();
	lease();
	fin_pool_set_limits(pool, 0, 1);
	MUST(fin_pool_take_reserved(stream));
	fin_pool_reserve(stream, 0);
	run_iterations(3);
	EXPECT_EQ(0, destroyed.calls);
}

static int nr_judged;

static enum fin_verdict want_more(void *ctx, struct fin_stream *stream, const void *data,
				  size_t len)
{
	nr_judged++;
	return FIN_VERDICT_NEED_MORE;
}

TEST_F(reserved, it_is_not_evicted_in_the_middle_of_a_message)
{
	OPEN_POOL("unix:first", .judge = want_more, .max_per_route = 1);
	reserve_new();
	lease();
	MUST(write(own(accept(listeners[0], NULL, NULL)), "x", 1));
	SPIN_UNTIL(nr_judged);
	MUST(fin_pool_acquire(route, NULL, NULL, NULL));
	advance_clock(FIN_SEC(1));
	EXPECT_EQ(0, destroyed.calls);
}

static enum fin_verdict keep(void *ctx, struct fin_stream *stream, const void *data, size_t len)
{
	return FIN_VERDICT_KEEP;
}

TEST_F(reserved, harmless_input_does_not_revive_one_that_was_given_up)
{
	int peer = -1;

	OPEN_POOL("unix:first", .judge = keep);
	teach_false_timeout();
	/* The last of these is left open for a probe. */
	while (!stats().held_back) {
		struct fin_stream *stream = reserve_new();

		peer = own(accept(listeners[0], NULL, NULL));
		advance_clock(FIN_MS(900));
		ASSERT_EQ(-FIN_ECLOSED, fin_pool_take_reserved(stream));
	}
	MUST(write(peer, "x", 1));
	run_iterations(10);
	advance_clock(FIN_MS(10));
	EXPECT_EQ(0, stats().held_back);
}

TEST_F(reserved, a_drain_refuses_its_next_lease)
{
	struct fin_stream *stream;

	OPEN_POOL("unix:first", 0);
	stream = reserve_new();
	MUST(fin_pool_drain(pool, NULL, NULL));
	EXPECT_EQ(-FIN_ECLOSED, fin_pool_take_reserved(stream));
}

TEST_HARNESS_MAIN
