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
	uint64_t started_ns;
	ssize_t result;

	set_test_name("::1 127.0.0.1");
	/* On a busy machine, the answer can come after the second for which the pool waits. */
	do {
		fin_op op;

		reopen_pool(NULL);
		stall_lookups("", AF_INET);
		started_ns = fin_now();
		op = start_acquire(route_to("app.test", 0), &waited);
		RUN_UNTIL(stats().failed);
		stall_resolver(false);
		result = fin_op_deadline(loop, op, FIN_NEVER) ?: AWAIT(op);
	} while (result && fin_now() - started_ns > FIN_SEC(1));
	EXPECT_EQ(0, result);
}

TEST_F(pool, the_wait_for_the_other_family_ends_and_makes_few_connects)
{
	set_test_name("::1 127.0.0.2");
	stall_lookups("", AF_INET6);
	EXPECT_EQ(-ECONNREFUSED, AWAIT(start_acquire(route_to("app.test", 0), &waited)));
	EXPECT_LE(stats().failed, 2);
	stall_resolver(false);
}

TEST_F(pool, an_early_answer_replaces_only_the_addresses_of_its_family)
{
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_addr addr;

	route = route_to("app.test", 0);
	set_test_name("::1 127.0.0.1");
	fin_pool_discard(acquire(route));
	set_test_name("::1 127.0.0.2");
	stall_lookups("", AF_INET6);
	fin_pool_discard(acquire(route));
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
