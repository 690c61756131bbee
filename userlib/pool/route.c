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
	if (!waiter &&
	    (slots_remaining(&group->slots) > 0 || slots_first_to_evict(&group->slots)) &&
	    (group->slots.count[CONN_IDLE] || !backends_await_lookups(group)))
		waiter = wait_queue_first_unmatched(&group->waiters);
	return waiter;
}

/* Start a connection, for @waiter unless that is NULL. Returns false if it has failed at once. */
bool route_open(struct backend *backend, struct waiter *waiter)
{
	struct conn_group *group = backend_group(backend);
	const struct pool_base *pool = group->pool;
	struct conn *conn = pool->conn_hooks.open ? foreign_conn_new(pool) : stream_conn_new(pool);
	int err;

	if (!conn) {
		group_count(group, failed, 1);
		if (waiter) {
			waiter->stage = FIN_STAGE_CONNECT;
			op_abort(&waiter->op, -ENOMEM);
		}
		return false;
	}
	conn_start(conn, backend);
	err = lookup_and_connect(conn);
	if (err)
		conn_fail_for(conn, err, waiter);
	return !err;
}

static bool needs_warm_conn(const struct fin_route *route)
{
	const struct slots *slots = &route->group.slots;

	return slots_shared(slots) < route->group.warm && slots_remaining(slots) > 0 &&
	       !backends_await_lookups(&route->group) && !pool_is_ending(route_pool(route));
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
		if (!route_open(backend_to_open(group, NULL), NULL))
			break;
	}
	alarm_stop(pool_loop(pool), alarm);
	schedule_warm_up(route);
}

/* A slow connect may have hung. It is relied on only by its own waiter, for want of a better. */
static void orphan_slow_conn(const struct conn_group *group)
{
	struct conn *oldest;

	if (!group->slots.count[CONN_OPENING])
		return;
	oldest = conn_in_group(group->slots.conns[CONN_OPENING].next);
	if (oldest->is_slow && (group->waiters.nr_matched < group->slots.count[CONN_OPENING] ||
				backend_is_left_out(oldest->backend)))
		conn_orphan(oldest);
}

static void set_in_heap(struct heap *heap, struct heap_node *node, const struct waiter *waiter)
{
	if (waiter)
		heap_set(heap, node, waiter->arrival);
	else
		heap_remove(heap, node);
}

/* Call this after any change to a route's waiters, connections or limits. */
void route_update(struct conn_group *group)
{
	struct fin_route *route = to_route(group);
	struct fin_pool *pool = route_pool(route);
	struct waiter *next;

	wait_queue_match(&group->waiters, slots_expected(&group->slots));
	next = route_next_to_serve(route);
	set_in_heap(&pool->ready, &route->in_ready, next);
	set_in_heap(&pool->reusable, &route->in_reusable,
		    waiter_can_reuse(group, next) ? next : NULL);
	schedule_warm_up(route);
	if ((pool->ready.count || pool->base.drain) && !pool->base.handle.closing)
		loop_defer(pool_loop(pool), &pool->serve);
	orphan_slow_conn(group);
}
