// SPDX-License-Identifier: GPL-2.0
/* Leases that may last for long, under limits that several loops share. */
#include "nodes.h"

TEST_F(pool, a_lease_is_wanted_by_a_waiter_on_any_loop_and_by_none_once_that_is_served)
{
	static struct caller holder, waiter;

	OPEN_NODES(2, 0, 1);
	for (int node = 0; node < 2; node++) {
		start(&holder, 0, 0);
		RUN_NODES_UNTIL(holder.lease);
		EXPECT_EQ(FIN_NEVER, fin_route_wanted_since(nodes[0].routes[0], false));
		start(&waiter, node, 0);
		run_nodes(4);
		EXPECT_GE(fin_now(), fin_route_wanted_since(nodes[0].routes[0], false));
		EXPECT_EQ(FIN_NEVER, fin_route_wanted_since(nodes[0].routes[1], false));
		release(&holder);
		RUN_NODES_UNTIL(waiter.lease);
		run_nodes(4);
		EXPECT_EQ(FIN_NEVER, fin_route_wanted_since(nodes[0].routes[0], false));
		release(&waiter);
		run_nodes(4);
	}
}

TEST_F(pool, long_leases_of_all_loops_have_seven_eighths_of_a_limit)
{
	OPEN_NODES(2, 0, 16);
	for (int i = 0; i < 14; i++)
		ASSERT_EQ(0, fin_route_begin_long(nodes[i % 2].routes[0], false));
	EXPECT_EQ(-EAGAIN, fin_route_begin_long(nodes[1].routes[0], true));
	EXPECT_NE(FIN_NEVER, fin_route_wanted_since(nodes[0].routes[0], true));
	EXPECT_EQ(FIN_NEVER, fin_route_wanted_since(nodes[0].routes[0], false));
	fin_route_end_long(nodes[0].routes[0]);
	EXPECT_EQ(0, fin_route_begin_long(nodes[1].routes[0], true));
	EXPECT_EQ(FIN_NEVER, fin_route_wanted_since(nodes[0].routes[0], true));
	for (int i = 0; i < 14; i++)
		fin_route_end_long(nodes[1].routes[0]);
}

TEST_HARNESS_MAIN
