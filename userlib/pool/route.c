// SPDX-License-Identifier: MIT
/* What a route does next: serve a waiter, or open "warm" connections ahead of any acquire. */
#include "pool/pool.h"

#define FIRST_WARM_DELAY_NS FIN_MS(100)
#define LAST_WARM_DELAY_NS  FIN_SEC(5)

/* The waiter that the route could do something for, if the pool has a slot for it. */
struct waiter *route_next_to_serve(const struct fin_route *route)
{
	const struct conn_group *group = &route->group;
	struct waiter *waiter = NULL;

	if (group->slots.count[CONN_IDLE])
		waiter = wait_queue_first_for_idle(&group->waiters);
	if (!waiter && (slots_remaining(&group->slots) > 0 || slots_first_to_evict(&group->slots)))
		waiter = wait_queue_first_unmatched(&group->waiters);
	return waiter;
}

static bool needs_warm_conn(const struct fin_route *route)
{
	const struct slots *slots = &route->group.slots;

	return slots->used < route->group.warm && slots_remaining(slots) > 0 &&
	       !pool_is_ending(route_pool(route));
}

static void schedule_warm_up(struct fin_route *route)
{
	if (needs_warm_conn(route) && !alarm_is_set(&route->warm_up))
		alarm_start(group_loop(&route->group), &route->warm_up, route->group.warm_delay_ns);
}

/*
 * Open warm connections only while no acquire is waiting for a slot. Each round doubles the wait for
 * the next, until a connection has been leased or has stayed open for long.
 */
void route_warm_up(struct alarm *alarm)
{
	struct fin_route *route = container_of(alarm, struct fin_route, warm_up);
	struct conn_group *group = &route->group;
	struct fin_pool *pool = route_pool(route);

	group->warm_delay_ns = min_time(2 * group->warm_delay_ns ?: FIRST_WARM_DELAY_NS,
					LAST_WARM_DELAY_NS);
	while (needs_warm_conn(route) && slots_remaining(&pool->base.slots) > 0 &&
	       !pool->ready.count) {
		if (stream_conn_open(group))
			break;
	}
	alarm_stop(pool_loop(pool), alarm);
	schedule_warm_up(route);
}

/* A slow connect whose waiter has gone may have hung, so later acquires must not rely on it. */
static void orphan_slow_conn(const struct conn_group *group)
{
	struct conn *oldest;

	if (group->waiters.nr_matched >= group->slots.count[CONN_OPENING])
		return;
	oldest = conn_in_group(group->slots.conns[CONN_OPENING].next);
	if (oldest->is_slow)
		conn_orphan(oldest);
}

/* Call this after any change to a route's waiters, connections or limits. */
void route_update(struct conn_group *group)
{
	struct fin_route *route = to_route(group);
	struct fin_pool *pool = route_pool(route);
	struct waiter *next;

	wait_queue_match(&group->waiters, slots_expected(&group->slots));
	next = route_next_to_serve(route);
	if (next)
		heap_set(&pool->ready, &route->in_ready, next->arrival);
	else
		heap_remove(&pool->ready, &route->in_ready);
	schedule_warm_up(route);
	if ((pool->ready.count || pool->drain) && !pool->base.handle.closing)
		loop_defer(pool_loop(pool), &pool->serve);
	orphan_slow_conn(group);
}
