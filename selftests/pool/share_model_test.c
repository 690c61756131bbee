// SPDX-License-Identifier: GPL-2.0
/* Seeded random steps on eight loops that share their limits, and that stall, close and come back. */
#include "pool/pool.h"

#include "nodes.h"

#define MAX_TOTAL  32
#define NR_CALLERS 96

static const struct fin_pool_opts patient = { .acquire_timeout_ns = FIN_NEVER,
					      .lease_timeout_ns = FIN_NEVER };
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
	open_node(node, patient);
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

/* The old pool's leases go on. */
static void replace_pool(struct node *node)
{
	if (random_below(2))
		fin_close(node->pool);
	else
		MUST(fin_pool_drain(node->pool, NULL, NULL));
	open_pool_on(node, patient);
}

static void renew_route(struct node *node, int route)
{
	fin_route_put(node->routes[route]);
	MUST(fin_pool_route(node->pool, &node->routes[route], target, (char[]){ 'a' + route, 0 }));
}

/* The stream stays open until its loop closes, or its peer does. */
static void take_out_of_pool(struct caller *caller)
{
	if (kind != STREAMS || !caller->lease || caller->node->is_stalled)
		return;
	if (random_below(2))
		fin_pool_detach(caller->lease);
	else
		fin_pool_reserve(caller->lease, FIN_NEVER);
	caller->lease = NULL;
}

static void disturb(struct node *node)
{
	uint32_t choice = random_below(1000), route = random_below(NR_ROUTES);

	if (choice < 20)
		node->is_stalled = !random_below(5);
	if (node->is_stalled)
		return;
	if (choice < 500) {
		move(random_below(NR_CALLERS), NR_ROUTES);
	} else if (choice < 940) {
		fail_allocations(kind == STREAMS ? 10 : 0);
		MUST(fin_loop_run(node->loop, FIN_RUN_NOWAIT));
		fail_allocations(0);
	} else if (choice < 960) {
		renew_route(node, route);
	} else if (choice < 970) {
		frozen_ns += FIN_MS(random_below(100));
	} else if (choice < 980) {
		if (count_peers())
			shutdown(peers[random_below(nr_peers)], SHUT_WR);
	} else if (choice < 985) {
		fin_pool_set_limits(node->pool, random_below(MAX_TOTAL), random_below(MAX_TOTAL));
	} else if (choice < 990) {
		fin_route_set_limits(node->routes[route], random_below(8), random_below(3));
	} else if (choice < 994) {
		take_out_of_pool(&callers[random_below(NR_CALLERS)]);
	} else if (choice < 998) {
		replace_pool(node);
	} else {
		reopen(node);
	}
}

/* Whatever the limits are by now, every acquire ends if the leases do. */
static void end_all_calls(void)
{
	for (int i = 0; i < NR_NODES; i++)
		nodes[i].is_stalled = false;
	for (int busy = 1, steps = 0; busy; steps++) {
		CHECK(steps < 1000);
		busy = 0;
		for (struct caller *caller = callers; caller < callers + NR_CALLERS; caller++) {
			busy += caller->op || caller->lease;
			if (caller->lease)
				release(caller);
		}
		pass_time(FIN_MS(10));
		count_peers();
	}
}

static void take_whole_limit(int node)
{
	for (int i = 0; i < NR_ROUTES; i++) {
		for (int other = 0; other < NR_NODES; other++)
			fin_route_set_limits(nodes[other].routes[i], 0, 0);
		route_max[i] = MAX_TOTAL;
	}
	fin_pool_set_limits(nodes[node].pool, MAX_TOTAL, MAX_TOTAL);
	memset(is_late, 0, sizeof(is_late));
	for (int i = 0; i <= MAX_TOTAL; i++)
		start(&callers[i], node, 0);
	for (int steps = 0; count_leases(-1) < MAX_TOTAL; steps++) {
		CHECK(steps < 200);
		pass_time(FIN_MS(10));
	}
	run_nodes(4);
	check_slots();
}

TEST_F_TIMEOUT(pool, new_limits_drains_and_a_lack_of_memory_strand_no_slot, 200)
{
	OPEN_NODES(NR_NODES, MAX_TOTAL, 0, .acquire_timeout_ns = FIN_NEVER,
		   .lease_timeout_ns = FIN_NEVER);
	for (int round = 0; round <= rounds(10); round++) {
		for (int step = 0; step < 2000; step++) {
			frozen_ns += FIN_US(50);
			disturb(&nodes[random_below(NR_NODES)]);
		}
		end_all_calls();
		take_whole_limit(round % NR_NODES);
	}
}

TEST_HARNESS_MAIN
