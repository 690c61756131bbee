// SPDX-License-Identifier: GPL-2.0
/* Busy routes at the total limit. Each user leases from a route at random, for a few iterations. */
#include "backend.h"

#define MAX_ROUTES 16
#define MAX_USERS  240
#define TOTAL	   80

/* Evictions are rationed by time, so the share of reuses depends on the pace of the users. */
#define ITERATION_NS FIN_US(100)

static struct user {
	struct fin_stream *stream;
	int iterations_left;
	bool is_busy; /* It is waiting, or has a lease. */
	uint64_t leases;
} users[MAX_USERS];

static struct fin_route *routes[MAX_ROUTES];
static uint64_t leases;
static int nr_routes;

static void served(void *ctx, struct fin_stream *stream, int error)
{
	struct user *user = ctx;

	if (error == -ECANCELED)
		return;
	MUST(error);
	user->stream = stream;
	user->iterations_left = 1 + random_below(4);
	user->leases++;
	leases++;
}

static void step(struct user *user)
{
	if (user->stream && !--user->iterations_left) {
		fin_pool_release(user->stream);
		user->stream = NULL;
		user->is_busy = false;
	}
	if (user->is_busy)
		return;
	user->is_busy = true;
	MUST(fin_pool_acquire(routes[random_below(nr_routes)], NULL, served, user));
}

static void run_leases(int nr_users, uint64_t count)
{
	for (count += leases; leases < count; run_iterations(1)) {
		for (int i = 0; i < nr_users; i++)
			step(&users[i]);
		skip_time(ITERATION_NS);
	}
}

static void close_at_end(void *stream, const void *data, ssize_t len)
{
	fin_close(stream);
}

static void accepted(void *ctx, struct fin_stream *stream, int error)
{
	MUST(error ?: fin_stream_read(stream, close_at_end, stream));
}

/* Returns the percentage of leases that reused a connection, once the pool had filled. */
static uint64_t measure(int route_count, int nr_users, uint64_t count)
{
	struct fin_pool_stats before, after;

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = TOTAL));
	nr_routes = route_count;
	for (int i = 0; i < nr_routes; i++)
		routes[i] = route_with_key((char[]){ 'a' + i, '\0' });
	for (int i = 0; i < MAX_USERS; i++) {
		fin_close(users[i].stream);
		users[i] = (struct user){ 0 };
	}
	run_leases(nr_users, 10 * TOTAL);
	before = stats();
	run_leases(nr_users, count);
	after = stats();
	/* One that starved would meet its deadline here. */
	for (int i = 0; i < nr_users; i++) {
		while (users[i].leases < 3 + count / nr_users / 2)
			run_leases(nr_users, 1);
	}
	return 100 * (after.reused - before.reused) /
	       (after.acquire_wait.count - before.acquire_wait.count);
}

TEST_F_TIMEOUT(pool, busy_routes_reuse_their_connections_and_no_waiter_starves, 200)
{
	static const int route_counts[] = { 1, 2, 5, 9, 16 },
			 user_counts[] = { TOTAL - 2, MAX_USERS };
	struct fin_listener *listener;

	MUST(fin_listener_adopt(loop, &listener, MUST(dup(backend)), accepted, NULL));
	for (size_t r = 0; r < ARRAY_SIZE(route_counts); r++) {
		for (size_t u = 0; u < ARRAY_SIZE(user_counts); u++) {
			uint64_t percent = measure(route_counts[r], user_counts[u], 4000);

			EXPECT_GE(percent, 95)
			TH_LOG("with %d routes and %d users", route_counts[r], user_counts[u]);
		}
	}
}

static void release_and_repeat(void *ctx, struct fin_stream *stream, int error)
{
	if (!stream)
		return;
	leases++;
	MUST(fin_pool_acquire(route, NULL, release_and_repeat, NULL));
	fin_pool_release(stream);
}

TEST_F(pool, a_route_that_is_always_busy_overtakes_another_only_so_far)
{
	struct fin_listener *listener;

	MUST(fin_listener_adopt(loop, &listener, MUST(dup(backend)), accepted, NULL));
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1));
	MUST(fin_pool_acquire(route, NULL, release_and_repeat, NULL));
	for (int i = 0; i < 40; i++) {
		uint64_t before = leases;
		struct fin_stream *stream = acquire(route_with_key("other"));

		/* The busy route pays for the eviction that brings its connection back too. */
		ASSERT_LE(leases - before, 101);
		fin_pool_discard(stream);
		RUN_UNTIL(leases > before);
	}
}

TEST_HARNESS_MAIN
