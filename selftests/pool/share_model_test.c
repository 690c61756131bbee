// SPDX-License-Identifier: GPL-2.0
/* Seeded random steps on eight loops that share their limits, and that stall, close and come back. */
#include "pool/pool.h"

#include "nodes.h"

#define MAX_TOTAL  32
#define NR_CALLERS 96

static struct caller callers[NR_CALLERS];
static bool is_late[NR_CALLERS];
static uint32_t route_max[NR_ROUTES];
static int full_rests, stalled_rests;

/* A late lease is no longer counted, since it loses its slot when its time is up. */
static uint32_t count_leases(int route)
{
	uint32_t count = 0;

	for (int i = 0; i < NR_CALLERS; i++)
		count += callers[i].lease && !is_late[i] &&
			 (route < 0 || callers[i].route == route);
	return count;
}

/* Every slot that the share counts is a connection's or a grant. */
static void check_slots(void)
{
	uint32_t total = 0;

	for (int i = 0; i < NR_ROUTES; i++) {
		struct shared_route *route = nodes[0].routes[i]->group.member.route;
		uint32_t used = 0;

		list_for_each_entry(struct route_member, member, &route->members, in_route) {
			uint32_t asked = 0;

			used += member->granted;
			list_for_each_entry(struct shared_slot, slot, &member->slots, in_member) {
				used += !slot_is_revoked(slot);
				asked += slot->state == SLOT_ASKED;
			}
			CHECK(asked == member->nr_asked);
		}
		CHECK(used == route->quota.used && used <= route_max[i]);
		CHECK(count_leases(i) <= route_max[i]);
		total += used;
	}
	CHECK(total == share->quota.used && total <= MAX_TOTAL && count_leases(-1) <= MAX_TOTAL);
}

/* A stalled loop keeps its leases, and the connections that it is opening. */
static uint32_t count_in_use(int route)
{
	uint32_t count = count_leases(route);

	for (struct node *node = nodes; node < nodes + NR_NODES; node++) {
		const struct slots *slots = route < 0 ? &node->pool->base.slots :
							&node->routes[route]->group.slots;

		count += node->is_stalled ?
				 slots->count[CONN_OPENING] + slots->count[CONN_ORPHANED] :
				 0;
	}
	return count;
}

static bool waits_needlessly(const struct caller *caller)
{
	return caller->op && !caller->node->is_stalled &&
	       count_in_use(caller->route) < route_max[caller->route] &&
	       count_in_use(-1) < MAX_TOTAL;
}

/* If every loop runs, no time has to pass but for the ration of evictions between routes. */
static void come_to_rest(void)
{
	bool has_stalled = false;

	for (int i = 0; i < NR_NODES; i++)
		has_stalled |= nodes[i].is_stalled;
	for (int i = 0; i < NR_CALLERS; i++) {
		if (callers[i].lease && is_late[i] && !callers[i].node->is_stalled)
			discard(&callers[i]);
	}
	for (int i = 0, steps = 0; i < NR_CALLERS; i++) {
		for (; waits_needlessly(&callers[i]); steps++) {
			CHECK(steps < 200);
			pass_time(steps < 20 ? 0 : FIN_MS(10));
			check_slots();
		}
	}
	run_nodes(4);
	/* A stalled loop has yet to close the sockets that it has discarded. */
	CHECK(has_stalled || count_peers() <= MAX_TOTAL);
	full_rests += count_leases(-1) == MAX_TOTAL;
	stalled_rests += has_stalled && count_leases(-1) == MAX_TOTAL;
}

static void move(int index, uint32_t nr_routes)
{
	struct caller *caller = &callers[index];
	uint32_t choice = random_below(20), node = random_below(1 + random_below(NR_NODES));

	if (caller->op || caller->lease)
		node = caller->node - nodes;
	if (nodes[node].is_stalled)
		return;
	if (caller->op) {
		if (choice < 3)
			fin_op_cancel(caller->node->loop, caller->op);
	} else if (!caller->lease) {
		is_late[index] = false;
		start_with(caller, node, random_below(nr_routes),
			   FIN_OPTS(fin_acquire_opts, .flags = choice ? 0 : FIN_ACQUIRE_NEW));
	} else if (!choice) {
		is_late[index] |= await_late(caller) != 0;
	} else {
		(choice == 1 ? discard : release)(caller);
	}
}

static void reopen(struct node *node)
{
	close_node(node);
	for (struct caller *caller = callers; caller < callers + NR_CALLERS; caller++) {
		if (caller->node == node)
			*caller = (struct caller){ 0 };
	}
	open_node(node, (struct fin_pool_opts){ .acquire_timeout_ns = FIN_NEVER,
						.lease_timeout_ns = FIN_NEVER });
}

static void take_step(uint32_t nr_callers, uint32_t nr_routes)
{
	struct node *node = &nodes[random_below(NR_NODES)];
	uint32_t choice = random_below(1000);

	frozen_ns += FIN_US(50);
	if (choice < 500) {
		move(random_below(nr_callers), nr_routes);
	} else if (choice < 970) {
		if (!node->is_stalled)
			MUST(fin_loop_run(node->loop, FIN_RUN_NOWAIT));
	} else if (choice < 985) {
		node->is_stalled = !random_below(5);
	} else if (choice < 995) {
		if (count_peers())
			shutdown(peers[random_below(nr_peers)], SHUT_WR);
	} else if (choice < 996) {
		reopen(node);
	} else {
		come_to_rest();
	}
	check_slots();
}

static void run_model(uint32_t nr_routes, uint32_t max_per_route)
{
	OPEN_NODES(NR_NODES, MAX_TOTAL, max_per_route, .acquire_timeout_ns = FIN_NEVER,
		   .lease_timeout_ns = FIN_NEVER);
	for (int i = 0; i < NR_ROUTES; i++)
		route_max[i] = max_per_route;
	for (int step = 0; step < rounds(20000) || full_rests < 3 || !stalled_rests; step++)
		take_step(step / 1000 % 2 ? NR_CALLERS : 40, nr_routes);
}

TEST_F_TIMEOUT(pool, one_route_has_all_32_leases_that_it_wants_and_never_33, 200)
{
	run_model(1, MAX_TOTAL);
}

TEST_F_TIMEOUT(pool, three_routes_have_all_32_leases_that_they_want_and_never_33, 200)
{
	run_model(NR_ROUTES, 14);
}

TEST_HARNESS_MAIN
