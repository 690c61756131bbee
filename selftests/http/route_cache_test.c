// SPDX-License-Identifier: GPL-2.0
/* Which routes the client keeps between requests. What the pool has learned goes with a route. */
#include "scripted.h"

#define ORIGINS 3000

static int created, freed;

static void count_freed(void *state)
{
	freed++;
}

/* Take a request's route and give it back, and send nothing. Returns whether it had been kept. */
static bool visit_target(const char *connect_to)
{
	struct fin_route *route;
	bool was_kept;

	MUST(fin_http_client_route(
		client, &route, FIN_OPTS(fin_http_request, .url = url, .connect_to = connect_to)));
	was_kept = fin_route_state(route);
	created += !was_kept;
	fin_route_set_state(route, &created, count_freed);
	fin_route_put(route);
	return was_kept;
}

/* Returns how many of the origins had been kept. */
static int visit(const char *kind, int count)
{
	int kept = 0;

	for (int i = 0; i < count; i++) {
		char target[64];

		snprintf(target, sizeof(target), "%s%d.test:80", kind, i);
		kept += visit_target(target);
	}
	return kept;
}

TEST_F(client, a_few_hundred_origins_are_kept_from_their_first_request)
{
	visit("app", 500);
	EXPECT_EQ(500, visit("app", 500));
}

TEST_F(client, thousands_of_origins_in_turn_are_kept_from_their_second_request)
{
	visit("app", ORIGINS);
	visit("app", ORIGINS);
	EXPECT_EQ(ORIGINS, visit("app", ORIGINS));
}

TEST_F(client, an_origin_that_has_come_back_outlasts_any_crawl)
{
	visit("app", 100);
	visit("once", ORIGINS);
	visit("app", 100);
	visit("more", ORIGINS);
	EXPECT_EQ(100, visit("app", 100));
}

TEST_F(client, an_origin_in_steady_use_is_never_dropped_during_a_crawl)
{
	visit("app", 1);
	for (char kind[] = "a"; kind[0] < 'i'; kind[0]++) {
		visit(kind, 500);
		EXPECT_EQ(1, visit("app", 1));
	}
}

TEST_F(client, origins_that_are_visited_once_take_bounded_memory)
{
	visit("once", 2 * ORIGINS);
	EXPECT_GE(1024, created - freed);
}

TEST_F(client, origins_that_fall_out_of_use_make_way_for_new_ones)
{
	for (int i = 0; i < 3; i++)
		visit("app", ORIGINS);
	for (int i = 0; i < 3; i++) {
		skip_time(FIN_SEC(11 * 60));
		EXPECT_EQ(100, visit("app", 100));
		visit((char[]){ (char)('a' + i), 0 }, 1100);
	}
	EXPECT_GE(1024 + 100, created - freed);
}

TEST_F(client, a_learned_timeout_outlasts_a_crawl)
{
	fin_close(client);
	MUST(fin_http_client_new(
		loop, &client,
		FIN_OPTS(fin_http_client_opts,
			 .pool = FIN_OPTS(fin_pool_opts, .watcher = FIN_WATCHER_POLL))));
	for (int i = 0; i < 3; i++) {
		int fd = make_idle(OK);

		advance_clock(FIN_SEC(1));
		close(fd);
		SPIN_UNTIL(!stats().available);
	}
	ASSERT_NE(FIN_NEVER, stats().learned_timeout_ns);
	visit("once", 2 * ORIGINS);
	EXPECT_NE(FIN_NEVER, stats().learned_timeout_ns);
}

TEST_F(client, two_spellings_of_a_target_are_both_found_without_an_allocation)
{
	size_t before;

	visit_target("app.test:80");
	EXPECT_TRUE(visit_target("APP.test:80"));
	before = allocations;
	visit_target("app.test:80");
	visit_target("APP.test:80");
	EXPECT_EQ(before, allocations);
}

TEST_HARNESS_MAIN
