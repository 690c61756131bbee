// SPDX-License-Identifier: MIT
/* A pool's figures, as structs. */
#include "loop/options.h"
#include "pool/pool.h"

void histogram_add(struct fin_histogram *histogram, uint64_t duration_ns)
{
	int bucket = 0;

	for (uint64_t bound_ns = FIN_US(10);
	     bucket < FIN_HISTOGRAM_BUCKETS - 1 && duration_ns > bound_ns; bound_ns *= 10)
		bucket++;
	histogram->buckets[bucket]++;
	histogram->count++;
	histogram->sum_ns += duration_ns;
}

static void get_stats(const struct tally *tally, uint64_t learned_ns,
		      struct fin_pool_stats *user_stats)
{
	struct fin_pool_stats stats = tally->stats;

	stats.leased = tally->conns[CONN_LEASED];
	stats.available = tally->conns[CONN_IDLE];
	stats.held_back = tally->conns[CONN_JUDGING] + tally->conns[CONN_ASIDE];
	stats.connecting = tally->conns[CONN_CONNECTING] + tally->conns[CONN_STRAGGLING];
	stats.learned_timeout_ns = learned_ns;
	if (user_stats->size < sizeof(size_t))
		user_stats->size = offsetofend(struct fin_pool_stats, learned_timeout_ns);
	options_write(user_stats, &stats, sizeof(stats));
}

static void note_shortest(struct fin_route *route, void *shortest_ns)
{
	*(uint64_t *)shortest_ns = min_time(*(uint64_t *)shortest_ns, route->estimate.timeout_ns);
}

void fin_pool_get_stats(const struct fin_pool *pool, struct fin_pool_stats *stats)
{
	uint64_t shortest_ns = FIN_NEVER;

	routes_for_each(pool, note_shortest, &shortest_ns);
	get_stats(&pool->tally, shortest_ns, stats);
}

void fin_route_get_stats(const struct fin_route *route, struct fin_pool_stats *stats)
{
	get_stats(&route->tally, route->estimate.timeout_ns, stats);
}
