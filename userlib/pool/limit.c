// SPDX-License-Identifier: MIT
/* Keeping between the limits: which connection goes when there are too many, and warming up. */
#include "pool/pool.h"

#define FIRST_WARM_DELAY_NS FIN_MS(100)
#define LAST_WARM_DELAY_NS  FIN_SEC(5)

/* Of those set aside the latest, since the earliest is closest to telling us the peer's timeout. */
static const struct list *spare_link(const struct tally *tally)
{
	if (tally->conns[CONN_STRAGGLING])
		return tally->lists[CONN_STRAGGLING].next;
	if (tally->conns[CONN_ASIDE])
		return tally->lists[CONN_ASIDE].prev;
	return tally->conns[CONN_IDLE] ? tally->lists[CONN_IDLE].next : NULL;
}

/* The connection to give up first, if any can be. */
struct conn *route_spare(const struct fin_route *route)
{
	const struct list *link = spare_link(&route->tally);

	return link ? container_of(link, struct conn, in_route) : NULL;
}

struct conn *pool_spare(const struct fin_pool *pool)
{
	const struct list *link = spare_link(&pool->tally);

	return link ? container_of(link, struct conn, in_pool) : NULL;
}

static void apply_route_limit(struct fin_route *route, void *arg)
{
	fin_route_hold(route);
	route->tally.stats.max = route->own_max ?: route->pool->opts.max_per_route;
	while (tally_room(&route->tally) < 0 && route_spare(route))
		conn_close(route_spare(route), FIN_CLOSED_ROOM);
	route_update(route);
	fin_route_put(route);
}

void fin_pool_set_limits(struct fin_pool *pool, uint32_t max_total, uint32_t max_per_route)
{
	if (loop_is_forked(pool_loop(pool)))
		return;
	pool->tally.stats.max = max_total ?: pool->tally.stats.max;
	pool->opts.max_per_route = max_per_route ?: pool->opts.max_per_route;
	routes_for_each(pool, apply_route_limit, NULL);
	while (tally_room(&pool->tally) < 0 && pool_spare(pool))
		conn_close(pool_spare(pool), FIN_CLOSED_ROOM);
}

void fin_route_set_limits(struct fin_route *route, uint32_t max, uint32_t warm)
{
	bool had_limits = route->own_max || route->warm;

	if (loop_is_forked(pool_loop(route->pool)))
		return;
	if (max || warm)
		fin_route_hold(route);
	route->own_max = max;
	route->warm = warm;
	route->warm_delay_ns = 0;
	alarm_stop(pool_loop(route->pool), &route->warm_up);
	apply_route_limit(route, NULL);
	if (had_limits)
		fin_route_put(route);
}

static bool is_too_cold(const struct fin_route *route)
{
	return route_total(route) < route->warm && tally_room(&route->tally) > 0 &&
	       !pool_is_ending(route->pool);
}

void route_keep_warm(struct fin_route *route)
{
	if (route->warm && !alarm_is_set(&route->warm_up) && is_too_cold(route))
		alarm_start(pool_loop(route->pool), &route->warm_up, route->warm_delay_ns);
}

/*
 * Warmth takes only room that nobody wants. Each round lengthens the wait for the next, until a
 * connection has been of use or has lasted.
 */
void route_warm_up(struct alarm *alarm)
{
	struct fin_route *route = container_of(alarm, struct fin_route, warm_up);
	struct fin_pool *pool = route->pool;

	route->warm_delay_ns = min_time(2 * route->warm_delay_ns ?: FIRST_WARM_DELAY_NS,
					LAST_WARM_DELAY_NS);
	while (is_too_cold(route) && tally_room(&pool->tally) > 0 && !pool->nr_turns) {
		if (conn_open(route))
			break;
	}
	alarm_stop(pool_loop(pool), alarm);
	route_keep_warm(route);
}
