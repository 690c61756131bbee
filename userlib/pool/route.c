// SPDX-License-Identifier: MIT
/* The table of a pool's routes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/socket.h"
#include "pool/pool.h"

/* FNV-1a, over the string and its NUL. */
static uint64_t hash_text(uint64_t hash, const char *text)
{
	do {
		hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
	} while (*text++);
	return hash;
}

static struct fin_route **bucket_of(const struct fin_pool *pool, uint64_t hash)
{
	return &pool->buckets[(hash ^ hash >> 32) & (pool->capacity - 1)];
}

static void link_route(struct fin_route *route, void *arg)
{
	struct fin_route **bucket = bucket_of(route->pool, route->hash);

	route->next_in_bucket = *bucket;
	*bucket = route;
}

static void each_in(struct fin_route **buckets, size_t count,
		    void (*fn)(struct fin_route *route, void *arg), void *arg)
{
	for (size_t i = 0; i < count; i++) {
		for (struct fin_route *route = buckets[i], *next; route; route = next) {
			next = route->next_in_bucket;
			fn(route, arg);
		}
	}
}

/* @fn may free its route, and no other. */
void routes_for_each(const struct fin_pool *pool, void (*fn)(struct fin_route *route, void *arg),
		     void *arg)
{
	each_in(pool->buckets, pool->capacity, fn, arg);
}

/* The heap grows here too, so that taking a turn never has to allocate. */
static int grow(struct fin_pool *pool)
{
	struct fin_route **old = pool->buckets, **turns, **buckets;
	size_t old_capacity = pool->capacity, capacity = 2 * old_capacity ?: 8;

	turns = reallocarray(pool->turns, capacity + 1, sizeof(void *));
	if (!turns)
		return -ENOMEM;
	pool->turns = turns;
	buckets = calloc(capacity, sizeof(void *));
	if (!buckets)
		return -ENOMEM;
	pool->buckets = buckets;
	pool->capacity = capacity;
	each_in(old, old_capacity, link_route, NULL);
	free(old);
	return 0;
}

static struct fin_route *find(const struct fin_pool *pool, uint64_t hash, const char *target,
			      const char *key)
{
	struct fin_route *route = pool->capacity ? *bucket_of(pool, hash) : NULL;

	for (; route; route = route->next_in_bucket) {
		if (route->hash == hash && !strcmp(route->name, target) &&
		    !strcmp(fin_route_key(route), key))
			break;
	}
	return route;
}

static struct fin_route *create(struct fin_pool *pool, uint64_t hash, const char *target,
				const char *key)
{
	size_t target_size = strlen(target) + 1, key_size = strlen(key) + 1;
	struct fin_route *route;

	if (pool->nr_routes == pool->capacity && grow(pool))
		return NULL;
	route = calloc(1, sizeof(*route) + target_size + key_size);
	if (!route)
		return NULL;
	route->pool = pool;
	route->hash = hash;
	tally_init(&route->tally, pool->opts.max_per_route);
	alarm_init(&route->warm_up, route_warm_up);
	alarm_init(&route->review, route_review);
	alarm_init(&route->backlog_retry, backlog_retry);
	list_init(&route->backlog);
	estimate_init(&route->estimate);
	list_init(&route->covered);
	list_init(&route->uncovered);
	memcpy(route->name, target, target_size);
	memcpy(route->name + target_size, key, key_size);
	link_route(route, NULL);
	pool->nr_routes++;
	return route;
}

int fin_pool_route(struct fin_pool *pool, struct fin_route **result, const char *target,
		   const char *key)
{
	struct fin_route *route;
	struct target parts;
	char canonical[sizeof(parts.host) + sizeof(parts.service)];
	uint64_t hash;
	int err = pool->handle.closing ? -FIN_ECLOSED : target_parse(&parts, target);

	if (err)
		return err;
	key = key ?: "";
	if (parts.addr.len)
		fin_addr_format(&parts.addr, canonical);
	else
		snprintf(canonical, sizeof(canonical), "%s:%s", parts.host, parts.service);
	hash = hash_text(hash_text(UINT64_C(0xcbf29ce484222325), canonical), key);
	route = find(pool, hash, canonical, key) ?: create(pool, hash, canonical, key);
	if (!route)
		return -ENOMEM;
	route->addr = parts.addr;
	*result = fin_route_hold(route);
	return 0;
}

struct fin_route *fin_route_hold(struct fin_route *route)
{
	route->holds++;
	return route;
}

const char *fin_route_target(const struct fin_route *route)
{
	return route->name;
}

const char *fin_route_key(const struct fin_route *route)
{
	return route->name + strlen(route->name) + 1;
}

void fin_route_set_state(struct fin_route *route, void *state, fin_cb destroy)
{
	route->user_state = state;
	route->destroy_user_state = destroy;
}

void *fin_route_state(const struct fin_route *route)
{
	return route->user_state;
}

void fin_route_set_owner_state(struct fin_route *route, void *state, fin_cb destroy)
{
	route->owner_state = state;
	route->destroy_owner_state = destroy;
}

void *fin_route_owner_state(const struct fin_route *route)
{
	return route->owner_state;
}

static void free_route(struct fin_route *route, void *arg)
{
	if (route->destroy_user_state)
		route->destroy_user_state(route->user_state);
	if (route->destroy_owner_state)
		route->destroy_owner_state(route->owner_state);
	free(route);
}

void route_stop_alarms(struct fin_route *route)
{
	alarm_stop(pool_loop(route->pool), &route->warm_up);
	alarm_stop(pool_loop(route->pool), &route->review);
}

void fin_route_put(struct fin_route *route)
{
	struct fin_route **link;

	if (--route->holds)
		return;
	link = bucket_of(route->pool, route->hash);
	while (*link != route)
		link = &(*link)->next_in_bucket;
	*link = route->next_in_bucket;
	route->pool->nr_routes--;
	route_stop_alarms(route);
	free_route(route, NULL);
}

void routes_free(struct fin_pool *pool)
{
	routes_for_each(pool, free_route, NULL);
	free(pool->buckets);
	free(pool->turns);
}
