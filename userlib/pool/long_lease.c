// SPDX-License-Identifier: MIT
/* Leases that may last for long: their part of the limits, and whether anyone is waiting for one to end. */
#include "pool/pool.h"

/* A caller that is waiting asks again well within this time. */
#define REFUSAL_LASTS_NS FIN_MS(500)

static bool fits(const struct long_leases *leases, uint64_t max)
{
	return leases->count < (max - (max / 8 ?: 1) ?: 1);
}

/* The counts of a route and of its pool, or those that they share. */
struct counts {
	struct long_leases *route, *total;
	uint64_t route_max, total_max;
	pthread_mutex_t *lock; /* It is held, unless it is NULL. */
};

static struct counts lock_counts(const struct fin_route *route)
{
	struct conn_group *group = (struct conn_group *)&route->group;
	struct shared_route *shared = group->member.route;

	if (!shared)
		return (struct counts){ &group->slots.long_leases, &group->pool->slots.long_leases,
					group->slots.stats.max, group->pool->slots.stats.max,
					NULL };
	pthread_mutex_lock(&shared->share->lock);
	return (struct counts){ &shared->quota.long_leases, &shared->share->quota.long_leases,
				shared->quota.max, shared->share->quota.max, &shared->share->lock };
}

static void unlock_counts(const struct counts *counts)
{
	if (counts->lock)
		pthread_mutex_unlock(counts->lock);
}

int fin_route_begin_long(struct fin_route *route, bool waits)
{
	struct counts counts = lock_counts(route);
	struct long_leases *full = !fits(counts.route, counts.route_max) ? counts.route :
				   !fits(counts.total, counts.total_max) ? counts.total :
									   NULL;

	if (!full) {
		counts.route->count++;
		counts.total->count++;
	} else if (waits) {
		full->refused_ns = fin_now();
	}
	unlock_counts(&counts);
	return full ? -EAGAIN : 0;
}

void fin_route_end_long(struct fin_route *route)
{
	struct counts counts = lock_counts(route);

	*counts.route = (struct long_leases){ counts.route->count - 1, 0 };
	*counts.total = (struct long_leases){ counts.total->count - 1, 0 };
	unlock_counts(&counts);
}

/* The share's lock is held. */
static uint64_t wanted_in_share(const struct shared_route *route)
{
	bool is_full = quota_remaining(&route->share->quota) <= 0;

	list_for_each_entry(struct route_member, member, &route->share->wanting, in_wanting) {
		if (member->route == route ||
		    (is_full && quota_remaining(&member->route->quota) > 0))
			return member->since_ns;
	}
	return FIN_NEVER;
}

/* Returns @first, which may be NULL, unless it is about to share a connection. */
static const struct waiter *unless_sharing(const struct conn_group *group,
					   const struct waiter *first)
{
	return first && (first->wants_new || !group->slots.nr_with_room) ? first : NULL;
}

/* A route is ready if only the pool's limit can be in its way. */
static uint64_t wanted_in_pool(const struct fin_route *route)
{
	const struct fin_pool *pool = route_pool(route);
	const struct conn_group *group = &route->group;
	struct heap_node *ready = heap_first(&pool->ready);
	int64_t total_room = slots_remaining(&pool->base.slots);
	int64_t unmatched = (int64_t)group->slots.stats.pending - group->waiters.nr_matched;
	int64_t nr_conns = slots_remaining(&group->slots) + group->slots.count[CONN_IDLE];
	const struct waiter *waiter = NULL;

	if (unmatched > 0 && (unmatched - 1) / group->leases_per_conn >= nr_conns)
		waiter = unless_sharing(group, wait_queue_first_unmatched(&group->waiters));
	if (!waiter && ready && total_room <= 0 && !pool->base.slots.count[CONN_IDLE]) {
		group = &container_of(ready, struct fin_route, in_ready)->group;
		waiter = unless_sharing(group, wait_queue_first(&group->waiters));
	}
	return waiter ? waiter->started_ns : FIN_NEVER;
}

static uint64_t last_refusal(const struct long_leases *leases)
{
	return leases->refused_ns && fin_now() - leases->refused_ns < REFUSAL_LASTS_NS ?
		       leases->refused_ns :
		       FIN_NEVER;
}

uint64_t fin_route_wanted_since(const struct fin_route *route, bool is_long)
{
	struct counts counts = lock_counts(route);
	uint64_t since_ns = wanted_in_pool(route);

	/* A pool that holds the whole of a shared limit does not tell the share of its own waiters. */
	if (counts.lock)
		since_ns = min_time(since_ns, wanted_in_share(route->group.member.route));
	if (is_long)
		since_ns = min_time(
			since_ns, min_time(last_refusal(counts.route), last_refusal(counts.total)));
	unlock_counts(&counts);
	return since_ns;
}
