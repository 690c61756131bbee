// SPDX-License-Identifier: GPL-2.0
/* Making connections: a Unix socket's full backlog, and callbacks that are NULL. */
#include "backend.h"

#define BURST 30

/* Point the route at a Unix socket whose backlog holds one connection, and fill that. */
static void fill_backlog(const struct fin_pool_opts *opts)
{
	close(backend);
	backend = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
	MUST(fin_addr_parse(&backend_addr, "unix:backend"));
	MUST(bind(backend, &backend_addr.sa, backend_addr.len));
	MUST(listen(backend, 0));
	own(peer_connect(&backend_addr));
	fin_addr_format(&backend_addr, target);
	reopen_pool(opts);
}

static uint64_t iterations(void)
{
	struct fin_loop_stats statistics = { .size = sizeof(statistics) };

	fin_loop_get_stats(loop, &statistics);
	return statistics.iterations;
}

TEST_F(pool, a_burst_waits_for_room_in_a_unix_backlog_and_is_served_in_order)
{
	struct outcome outcomes[BURST] = { 0 };

	fill_backlog(FIN_OPTS(fin_pool_opts, .connect_timeout_ns = FIN_NEVER));
	for (int i = 0; i < BURST; i++)
		MUST(start_acquire(route, &outcomes[i]));
	run_iterations(5);
	for (int i = 0; i < BURST; i++) {
		int peer;

		ASSERT_EQ(0, outcomes[i].calls);
		peer = backend_accept();
		FAST_FORWARD_UNTIL(outcomes[i].calls);
		close(peer);
		ASSERT_EQ(0, outcomes[i].result);
	}
	EXPECT_EQ(0, stats().failed);
}

TEST_F(pool, a_backlog_that_stays_full_gives_the_connect_timeout_without_a_spin)
{
	struct outcome outcomes[BURST] = { 0 };
	uint64_t before;

	thaw_clock();
	fill_backlog(FIN_OPTS(fin_pool_opts, .connect_timeout_ns = FIN_MS(200)));
	before = iterations();
	for (int i = 0; i < BURST; i++)
		MUST(start_acquire(route, &outcomes[i]));
	RUN_UNTIL(outcomes[BURST - 1].calls);
	for (int i = 0; i < BURST; i++)
		EXPECT_EQ(-ETIMEDOUT, outcomes[i].result);
	EXPECT_LT(iterations() - before, 1000);
}

TEST_F(pool, a_wait_for_a_backlog_can_be_cancelled_or_closed)
{
	struct outcome cancelled = { 0 }, closed = { 0 };
	fin_op op;

	fill_backlog(NULL);
	op = MUST(start_acquire(route, &cancelled));
	MUST(start_acquire(route, &closed));
	run_iterations(5);
	fin_op_cancel(loop, op);
	RUN_UNTIL(cancelled.calls);
	fin_close(pool);
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(-ECANCELED, cancelled.result);
	EXPECT_EQ(-ECANCELED, closed.result);
}

TEST_F(pool, all_that_wait_for_a_backlog_are_refused_when_its_listener_closes)
{
	struct outcome outcomes[3] = { 0 };

	fill_backlog(NULL);
	for (int i = 0; i < 3; i++)
		MUST(start_acquire(route, &outcomes[i]));
	run_iterations(5);
	MUST(shutdown(backend, SHUT_RDWR));
	FAST_FORWARD_UNTIL(outcomes[2].calls);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(-ECONNREFUSED, outcomes[i].result);
}

TEST_F(pool, an_acquire_without_a_callback_releases_its_lease)
{
	fin_op_cancel(loop, MUST(fin_pool_acquire(route, NULL, NULL, NULL)));
	MUST(fin_pool_acquire(route, NULL, NULL, NULL));
	RUN_UNTIL(stats().available);
	EXPECT_EQ(0, stats().leased);
}

TEST_F(pool, a_connect_without_a_callback_closes_its_stream)
{
	char byte;

	MUST(fin_connect(loop, &backend_addr, NULL, NULL));
	MUST(fin_connect_name(loop, target, NULL, NULL));
	for (int i = 0; i < 2; i++) {
		int peer;

		POLL_UNTIL(is_readable(backend));
		peer = own(backend_accept());
		POLL_UNTIL(is_readable(peer));
		EXPECT_EQ(0, read(peer, &byte, 1));
	}
}

TEST_HARNESS_MAIN
