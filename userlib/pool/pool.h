/* SPDX-License-Identifier: MIT */
/*
 * A pool of outgoing connections. A route is one destination: a target such as "host:port" or a
 * list of them, and a key of the user's. An acquire waits for a connection on a route, and the user
 * then has a lease on that connection until releasing it.
 *
 * Each file calls only those on the lines below it, and reports changes to those above through a
 * callback or a queued task.
 *
 *   pool.c                                  a pool's options, limits, drain and close
 *   metric_*.c                              reports: see metric_registry.h
 *   stats.c                                 statistics as a struct
 *   long_lease.c                            leases that last, and who waits for them
 *   route.c                                 finding, creating and freeing routes
 *   acquire.c                               an acquire, and who gets a connection
 *   handover.c                              passing connections between loops
 *   stream_lease.c                          the calls of a stream's holder
 *   unread.c                                whether a request crossed a close
 *   stream_conn.c, foreign_conn.c           the two kinds of connection
 *   lookup.c                                the addresses of a name
 *   opening.c                               any connection until it has opened,
 *   lease.c, shared_lease.c, idle.c         and after that
 *   conn.c                                  its state, and its close
 *   backend.c                               which backend a route uses
 *   health.c                                which of them are failing
 *   share.c, shared_backend.c               limits and knowledge that pools share
 *   arbiter.c                               who gets a shared slot
 *   eviction.c                              how often a route may close another's connection
 *   estimate.c, keepalive.c, finwatcher.c   a peer's timeout, its silence and its FIN
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include "pool/foreign_conn.h"
#include "pool/stream_conn.h"
#include "util/hash_table.h"
#include "util/heap.h"

struct fin_route {
	struct conn_group group;
	struct hash_node in_table;
	struct heap_node in_ready;
	struct heap_node in_reusable;
	struct alarm warm_up;
	/*
	 * The limit from fin_route_set_limits(), or 0 for the pool's default. While this or
	 * group.warm is set, the route holds a reference to itself.
	 */
	uint32_t own_max;

	void *user_state;
	fin_cb destroy_user_state;
	void *owner_state; /* For a library that is built on the pool, such as the HTTP client. */
	fin_cb destroy_owner_state;

	const char *target; /* These, and the targets of the endpoints, follow the array. */
	const char *key;
	size_t nr_endpoints;
	struct endpoint endpoints[];
};

struct fin_pool {
	struct pool_base base;
	struct hash_table routes;
	/*
	 * The routes that could serve a waiter, ordered by the arrival of that waiter. A single list
	 * of all waiters would have to be searched past those whose route is at its limit.
	 */
	struct heap ready;
	struct heap reusable; /* Those of them that have an idle connection for that waiter. */
	struct eviction_budget evictions;
	struct alarm retry_eviction;
	uint64_t arrivals; /* How many acquires there have been. */
	struct task serve; /* It is queued while a route is ready, or the pool is draining. */
	struct pool_metrics *metrics;
};

/* route.c */
void routes_for_each(const struct fin_pool *pool, void (*fn)(struct fin_route *route, void *arg),
		     void *arg);
void routes_stop(struct fin_pool *pool);
void routes_free(struct fin_pool *pool);

/* acquire.c */
void acquire_serve(struct waiter *waiter, struct conn *conn);
void route_update(struct conn_group *group);
void route_warm_up(struct alarm *alarm);
bool serve_next(struct fin_pool *pool);

static inline struct fin_route *to_route(const struct conn_group *group)
{
	return container_of(group, struct fin_route, group);
}

static inline struct fin_pool *route_pool(const struct fin_route *route)
{
	return container_of(route->group.pool, struct fin_pool, base);
}

static inline struct fin_loop *pool_loop(const struct fin_pool *pool)
{
	return pool->base.handle.loop;
}

static inline bool pool_is_ending(const struct fin_pool *pool)
{
	return pool->base.handle.closing || pool->base.drain;
}

#endif
