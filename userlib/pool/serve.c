// SPDX-License-Identifier: MIT
/* Finding a connection for the oldest waiter that can be helped. */
#include "pool/pool.h"

static bool has_room(const struct conn_group *group)
{
	return slots_remaining(&group->slots) > 0 && slots_remaining(&group->pool->slots) > 0;
}

/* Without room, the busier backend gives a connection up, unless that would only reverse the two. */
static bool make_room_for(const struct backend *backend, const struct backend *busier)
{
	const struct conn_group *group = backend_group(backend);
	struct conn *victim = conn_in_group(slots_first_to_evict(&group->slots));

	if (victim->state == CONN_IDLE) {
		if (!backend->health.failures &&
		    slots_shared(&busier->slots) <= slots_shared(&backend->slots) + 1)
			return false;
		victim = conn_in_backend(busier->slots.conns[CONN_IDLE].next);
	}
	conn_evict(victim, group);
	return has_room(group);
}

/*
 * A backend that has no idle connection would never get a lease while the others have enough. So it
 * gets a new connection, which the present waiter does not have to wait for.
 */
static void spread_connections(const struct conn_group *group)
{
	struct backend *backend = backend_to_open(group, NULL);
	const struct backend *busier = backend_to_reuse(group);

	if (backend_lacks_share(backend, busier) &&
	    (has_room(group) || make_room_for(backend, busier)))
		route_open(backend, NULL);
}

/* The route's next waiter can take an idle connection. This may call the user. */
static void reuse(struct fin_route *route)
{
	struct conn_group *group = &route->group;
	struct waiter *waiter = route_next_to_serve(route);
	const struct list *idle;
	struct conn *conn;

	if (group_has_choice(group))
		spread_connections(group);
	if (!group->slots.count[CONN_IDLE])
		return;
	idle = &backend_to_reuse(group)->slots.conns[CONN_IDLE];
	conn = conn_in_backend(group->pool->opts.flags & FIN_POOL_OLDEST_FIRST ? idle->next :
										 idle->prev);
	if (!conn_try_take(conn))
		return;
	lookup_note_reuse(conn);
	eviction_note_reuse(&route_pool(route)->evictions);
	acquire_serve(waiter, conn);
}

/* Close a connection to free a slot for @group. If that has to wait, let a later waiter go first. */
static bool evict_for(struct fin_pool *pool, const struct conn_group *group,
		      const struct waiter *waiter)
{
	struct conn *victim = eviction_victim(group);
	struct heap_node *later = heap_first(&pool->reusable);
	uint64_t retry_ns;

	if (!victim)
		return false;
	retry_ns = eviction_request(&pool->evictions, victim, group, waiter);
	if (!retry_ns)
		conn_evict(victim, group);
	else if (later)
		reuse(container_of(later, struct fin_route, in_reusable));
	else
		alarm_set(pool_loop(pool), &pool->retry_eviction, retry_ns);
	return !retry_ns || later;
}

/*
 * Take one step: give a waiter an idle connection, free a slot, or open a connection. This may call
 * the user. Returns false if there is nothing to do.
 */
bool serve_next(struct fin_pool *pool)
{
	struct heap_node *first = heap_first(&pool->ready);
	struct fin_route *route;
	struct waiter *waiter;

	if (!first)
		return false;
	route = container_of(first, struct fin_route, in_ready);
	waiter = route_next_to_serve(route);
	if (waiter_can_reuse(&route->group, waiter))
		reuse(route);
	else if (has_room(&route->group))
		route_open(backend_to_open(&route->group, NULL), waiter);
	else
		return evict_for(pool, &route->group, waiter);
	return true;
}
