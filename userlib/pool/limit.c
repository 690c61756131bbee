// SPDX-License-Identifier: MIT
/* Changing the limits of a pool or a route. Connections over a limit close once they are unused. */
#include "pool/pool.h"

static struct list *excess_conn(const struct slots *slots)
{
	if (slots_remaining(slots) >= 0)
		return NULL;
	return slots->count[CONN_READING] ? slots->conns[CONN_READING].next :
					    slots_first_to_evict(slots);
}

static void apply_route_limit(struct fin_route *route, void *arg)
{
	struct conn_group *group = &route->group;

	group_get(group);
	group->slots.stats.max = route->own_max ?: group->pool->opts.max_per_route;
	while (excess_conn(&group->slots))
		conn_close(conn_in_group(excess_conn(&group->slots)), FIN_CLOSED_ROOM);
	route_update(group);
	group_put(group);
}

void fin_pool_set_limits(struct fin_pool *pool, uint32_t max_total, uint32_t max_per_route)
{
	struct pool_base *base = &pool->base;

	if (loop_is_forked(pool_loop(pool)))
		return;
	base->slots.stats.max = max_total ?: base->slots.stats.max;
	base->opts.max_per_route = max_per_route ?: base->opts.max_per_route;
	routes_for_each(pool, apply_route_limit, NULL);
	while (excess_conn(&base->slots))
		conn_close(conn_in_pool(excess_conn(&base->slots)), FIN_CLOSED_ROOM);
}

void fin_route_set_limits(struct fin_route *route, uint32_t max, uint32_t warm)
{
	struct conn_group *group = &route->group;
	bool had_limits = route->own_max || group->warm;

	if (loop_is_forked(group_loop(group)))
		return;
	if (max || warm)
		group_get(group);
	route->own_max = max;
	group->warm = warm;
	group->warm_delay_ns = 0;
	alarm_stop(group_loop(group), &route->warm_up);
	apply_route_limit(route, NULL);
	if (had_limits)
		group_put(group);
}
