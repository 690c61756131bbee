// SPDX-License-Identifier: MIT
/* The statistics of a pool or a route, as a struct fin_pool_stats. */
#include "pool/pool.h"
#include "util/options.h"

static void get_stats(const struct slots *slots, uint64_t learned_ns,
		      struct fin_pool_stats *user_stats)
{
	struct fin_pool_stats stats;

	slots_get_stats(slots, &stats);
	stats.learned_timeout_ns = learned_ns;
	if (user_stats->size < sizeof(size_t))
		user_stats->size = offsetofend(struct fin_pool_stats, learned_timeout_ns);
	options_write(user_stats, &stats, sizeof(stats));
}

static void note_shortest(struct fin_route *route, void *shortest_ns)
{
	*(uint64_t *)shortest_ns = min_time(*(uint64_t *)shortest_ns,
					    route->group.estimate.timeout_ns);
}

void fin_pool_get_stats(const struct fin_pool *pool, struct fin_pool_stats *stats)
{
	uint64_t shortest_ns = FIN_NEVER;

	routes_for_each(pool, note_shortest, &shortest_ns);
	get_stats(&pool->base.slots, shortest_ns, stats);
}

void fin_route_get_stats(const struct fin_route *route, struct fin_pool_stats *stats)
{
	get_stats(&route->group.slots, route->group.estimate.timeout_ns, stats);
}
