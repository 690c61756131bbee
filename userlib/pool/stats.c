// SPDX-License-Identifier: MIT
/* The statistics of a pool, a route or a backend, as a struct. */
#include "pool/pool.h"
#include "util/options.h"

/* count_backend() supplies learned_timeout_ns and failing. */
static struct fin_pool_stats stats_of(const struct slots *slots)
{
	struct fin_pool_stats stats = slots->stats;
	const uint32_t *count = slots->count;

	stats.leased = count[CONN_LEASED];
	stats.available = count[CONN_IDLE];
	stats.held_back = count[CONN_HELD_BACK] + count[CONN_RESERVED] +
			  count[CONN_RESERVED_PROBING] + count[CONN_RESERVED_PARTIAL] +
			  count[CONN_PROBING] + count[CONN_READING] + count[CONN_PARTIAL] +
			  count[CONN_MOVING];
	stats.connecting = count[CONN_OPENING] + count[CONN_ORPHANED];
	stats.learned_timeout_ns = FIN_NEVER;
	return stats;
}

static void count_backend(const struct backend *backend, struct fin_pool_stats *stats)
{
	stats->learned_timeout_ns = min_time(stats->learned_timeout_ns,
					     backend->estimate.timeout_ns);
	stats->failing += backend->is_listed && backend->health.failures;
}

static void count_backends(struct fin_route *route, void *stats)
{
	for_each_backend(&route->group, backend) {
		if (backend->is_listed || backend->slots.used)
			count_backend(backend, stats);
	}
}

static void write_stats(struct fin_pool_stats *user_stats, const struct fin_pool_stats *stats)
{
	if (user_stats->size < sizeof(size_t))
		user_stats->size = offsetofend(struct fin_pool_stats, learned_timeout_ns);
	options_write(user_stats, stats, sizeof(*stats));
}

void fin_pool_get_stats(const struct fin_pool *pool, struct fin_pool_stats *user_stats)
{
	struct fin_pool_stats stats = stats_of(&pool->base.slots);

	routes_for_each(pool, count_backends, &stats);
	write_stats(user_stats, &stats);
}

void fin_route_get_stats(const struct fin_route *route, struct fin_pool_stats *user_stats)
{
	struct fin_pool_stats stats = stats_of(&route->group.slots);

	count_backends((struct fin_route *)route, &stats);
	write_stats(user_stats, &stats);
}

int fin_route_get_backend(const struct fin_route *route, size_t index, struct fin_addr *addr,
			  struct fin_pool_stats *user_stats)
{
	for_each_backend(&route->group, backend) {
		struct fin_pool_stats stats;

		if (!backend->addr.len || index--)
			continue;
		stats = stats_of(&backend->slots);
		count_backend(backend, &stats);
		if (addr)
			*addr = backend->addr;
		if (user_stats)
			write_stats(user_stats, &stats);
		return 0;
	}
	return -ENOENT;
}
