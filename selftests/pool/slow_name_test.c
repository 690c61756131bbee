// SPDX-License-Identifier: GPL-2.0
/* Routes whose names hang, or answer for one family only. */
#include "backend.h"

static struct fin_route *route_to(const char *name, int key)
{
	struct fin_route *result;
	char where[64], text[16];

	snprintf(where, sizeof(where), "%s:%u", name, fin_addr_port(&backend_addr));
	snprintf(text, sizeof(text), "%d", key);
	MUST(fin_pool_route(pool, &result, where, text));
	return result;
}

static int count_backends(const struct fin_route *of)
{
	int count = 0;

	while (!fin_route_get_backend(of, count, NULL, NULL))
		count++;
	return count;
}

/* A lookup that takes this long asks for each family on its own. */
#define SLOW_LOOKUP_NS FIN_MS(250)

/*
 * The first connect needs an answer from another thread, and then a timer. The clock waits ever
 * longer for that thread, and so uses up little of the time for which the pool awaits more.
 */
static void await_first_refusal(void)
{
	fast_forward(SLOW_LOOKUP_NS);
	for (useconds_t pause_us = 500; !stats().failed; pause_us *= 2) {
		usleep(pause_us);
		advance_clock(FIN_MS(50));
	}
}

TEST_F(pool, acquires_for_a_hung_name_do_not_hold_up_a_healthy_one)
{
	struct outcome hung = { 0 };

	rig_reopen(FIN_OPTS(fin_loop_opts, .resolver_workers = 8));
	pool = NULL;
	reopen_pool(NULL);
	set_test_name("127.0.0.1");
	stall_lookups("hung", EVERY_FAMILY);
	for (int i = 0; i < 20; i++)
		MUST(start_acquire(route_to("hung.test", i), &hung));
	fast_forward(SLOW_LOOKUP_NS);
	POLL_UNTIL(test_family_lookups() == 2);
	acquire(route_to("app.test", 0));
	EXPECT_EQ(0, hung.calls);
	EXPECT_EQ(2, test_lookups());
	stall_resolver(false);
	RUN_UNTIL(hung.calls == 20);
	EXPECT_EQ(0, hung.result);
}

TEST_F(pool, acquires_go_on_with_the_family_that_has_answered)
{
	thaw_clock();
	route = route_to("app.test", 0);
	set_test_name("::1 127.0.0.1");
	stall_lookups("", AF_INET6);
	acquire(route);
	acquire(route);
	EXPECT_EQ(1, count_backends(route));
	EXPECT_EQ(1, test_lookups());
	stall_resolver(false);
	POLL_UNTIL(count_backends(route) == 2);
}

TEST_F(pool, an_acquire_waits_for_the_other_family_if_the_first_refuses)
{
	struct outcome lease = { 0 };

	set_test_name("::1 127.0.0.1");
	stall_lookups("", AF_INET);
	MUST(start_acquire(route_to("app.test", 0), &lease));
	await_first_refusal();
	stall_resolver(false);
	RUN_UNTIL(lease.calls);
	EXPECT_EQ(0, lease.result);
}

TEST_F(pool, the_wait_for_the_other_family_ends_and_makes_few_connects)
{
	struct outcome lease = { 0 };

	set_test_name("::1 127.0.0.2");
	stall_lookups("", AF_INET6);
	MUST(start_acquire(route_to("app.test", 0), &lease));
	await_first_refusal();
	fast_forward(FIN_SEC(2));
	RUN_UNTIL(lease.calls);
	EXPECT_EQ(-ECONNREFUSED, lease.result);
	EXPECT_LE(stats().failed, 2);
	stall_resolver(false);
}

TEST_F(pool, an_early_answer_replaces_only_the_addresses_of_its_family)
{
	struct outcome lease = { 0 };
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_addr addr;

	route = route_to("app.test", 0);
	set_test_name("::1 127.0.0.1");
	fin_pool_discard(acquire(route));
	set_test_name("::1 127.0.0.2");
	stall_lookups("", AF_INET6);
	MUST(start_acquire(route, &lease));
	/* By now the acquire has stopped waiting for the lookup, and uses the known addresses. */
	fast_forward(FIN_MS(150));
	RUN_UNTIL(lease.calls);
	ASSERT_EQ(0, lease.result);
	fin_pool_discard(lease.stream);
	thaw_clock();
	POLL_UNTIL(!fin_route_get_backend(route, 1, &addr, NULL) &&
		   strstr(fin_addr_format(&addr, text), "127.0.0.2"));
	EXPECT_EQ(2, count_backends(route));
	MUST(fin_route_get_backend(route, 0, &addr, NULL));
	EXPECT_EQ(AF_INET6, addr.sa.sa_family);
	stall_resolver(false);
}

TEST_F(pool, known_addresses_serve_while_the_name_server_fails)
{
	route = route_to("app.test", 0);
	set_test_name("127.0.0.1");
	acquire(route);
	fail_lookups(true);
	acquire(route);
	POLL_UNTIL(test_lookups() == 2);
	acquire(route);
	EXPECT_EQ(-FIN_ERESOLVER, AWAIT(start_acquire(route_to("new.test", 0), &waited)));
}

TEST_HARNESS_MAIN
