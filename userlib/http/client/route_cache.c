// SPDX-License-Identifier: MIT
/*
 * The cache holds a reference to each of its routes, so that what the pool has learned about a
 * route outlasts the route's connections. It must keep any number of origins that are in use, but
 * not all that a crawler has ever seen, and the two differ only in whether they come back.
 *
 * So a route starts as a newcomer, and those are limited. One that is pushed out leaves a trace of
 * its hash. If it comes back, or if it has learned a timeout already, it is a regular. Regulars are
 * not limited, and are dropped only after a long time without a request.
 *
 * A lookup only marks its entry. All ageing is done when a route is added, so there is no timer.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/metrics.h>

#include "http/client/route_cache.h"

#define MAX_NEWCOMERS	1024
#define UNUSED_AFTER_NS FIN_SEC(10 * 60)
#define CHECKS_PER_ADD	16 /* It spreads the work when many regulars have fallen out of use. */
#define TRACE_SETS	16384
#define TRACES_PER_SET	4

struct entry {
	struct hash_node node;
	struct list link;
	struct fin_route *route;
	bool was_used;	     /* Since it went to the end of its list. */
	uint64_t checked_ns; /* When a regular did that. */
	struct route_key key;
	char texts[];
};

static uint64_t hash_of(const struct route_key *key)
{
	return hash_add(hash_add(HASH_START, key->target), key->name) + key->tls_serial;
}

static struct entry *oldest(const struct list *list)
{
	return container_of(list->next, struct entry, link);
}

/* It is never 0, which marks a free place. */
static uint32_t trace_of(uint64_t hash)
{
	return (uint32_t)(hash >> 32) | 1;
}

static uint32_t *trace_set(const struct route_cache *cache, uint64_t hash)
{
	return &cache->traces[hash_index(hash, TRACE_SETS) * TRACES_PER_SET];
}

/* Returns false if the set of @hash does not have @old. */
static bool replace_trace(struct route_cache *cache, uint64_t hash, uint32_t old, uint32_t trace)
{
	for (int i = 0; cache->traces && i < TRACES_PER_SET; i++) {
		if (trace_set(cache, hash)[i] == old) {
			trace_set(cache, hash)[i] = trace;
			return true;
		}
	}
	return false;
}

/* In a full set the loser is random. By any fixed rule, origins in turn could all keep losing. */
static void leave_trace(struct route_cache *cache, uint64_t hash)
{
	if (!cache->traces)
		cache->traces = calloc(TRACE_SETS, TRACES_PER_SET * sizeof(*cache->traces));
	if (!cache->traces || replace_trace(cache, hash, 0, trace_of(hash)))
		return;
	cache->noise = cache->noise * UINT64_C(6364136223846793005) + 1;
	trace_set(cache, hash)[(cache->noise >> 48) % TRACES_PER_SET] = trace_of(hash);
}

static void drop(struct route_cache *cache, struct entry *entry)
{
	leave_trace(cache, entry->node.hash);
	hash_table_remove(&cache->table, &entry->node);
	list_remove(&entry->link);
	fin_route_put(entry->route);
	free(entry);
}

static void requeue(struct list *list, struct entry *entry)
{
	entry->was_used = false;
	list_move_to_end(list, &entry->link);
}

static void keep_as_regular(struct route_cache *cache, struct entry *entry)
{
	entry->checked_ns = fin_now();
	requeue(&cache->regulars, entry);
}

static bool has_learned(const struct fin_route *route)
{
	struct fin_pool_stats stats = { .size = sizeof(stats) };

	fin_route_get_stats(route, &stats);
	return stats.learned_timeout_ns != FIN_NEVER;
}

static void push_out_newcomer(struct route_cache *cache)
{
	struct entry *entry;

	while ((entry = oldest(&cache->newcomers))->was_used)
		requeue(&cache->newcomers, entry);
	cache->nr_newcomers--;
	if (has_learned(entry->route))
		keep_as_regular(cache, entry);
	else
		drop(cache, entry);
}

static void drop_unused_regulars(struct route_cache *cache)
{
	for (int i = 0; i < CHECKS_PER_ADD && !list_empty(&cache->regulars); i++) {
		struct entry *entry = oldest(&cache->regulars);

		if (fin_now() - entry->checked_ns < UNUSED_AFTER_NS)
			return;
		if (entry->was_used)
			keep_as_regular(cache, entry);
		else
			drop(cache, entry);
	}
}

/* @cache must be zeroed. */
void route_cache_init(struct route_cache *cache)
{
	list_init(&cache->newcomers);
	list_init(&cache->regulars);
}

/* Returns a new reference, or NULL. */
struct fin_route *route_cache_find(const struct route_cache *cache, const struct route_key *key)
{
	uint64_t hash = hash_of(key);
	struct hash_node *node;

	hash_for_each_possible(&cache->table, node, hash) {
		struct entry *entry = container_of(node, struct entry, node);

		if (node->hash == hash && entry->key.tls_serial == key->tls_serial &&
		    !strcmp(entry->key.target, key->target) &&
		    !strcmp(entry->key.name, key->name)) {
			entry->was_used = true;
			return fin_route_hold(entry->route);
		}
	}
	return NULL;
}

/* @key is copied, and must not be in the cache. Returns 0 or -ENOMEM. */
int route_cache_add(struct route_cache *cache, const struct route_key *key, struct fin_route *route)
{
	struct entry *entry = calloc(1,
				     sizeof(*entry) + strlen(key->target) + strlen(key->name) + 2);
	uint64_t hash = hash_of(key);
	char *name;

	if (!entry || hash_table_add(&cache->table, &entry->node, hash)) {
		free(entry);
		return -ENOMEM;
	}
	name = stpcpy(entry->texts, key->target) + 1;
	stpcpy(name, key->name);
	entry->key = (struct route_key){ entry->texts, name, key->tls_serial };
	entry->route = fin_route_hold(route);
	list_init(&entry->link);

	drop_unused_regulars(cache);
	if (replace_trace(cache, hash, trace_of(hash), 0)) {
		keep_as_regular(cache, entry);
		return 0;
	}
	if (cache->nr_newcomers == MAX_NEWCOMERS)
		push_out_newcomer(cache);
	cache->nr_newcomers++;
	list_append(&cache->newcomers, &entry->link);
	return 0;
}

static void free_entry(struct hash_node *node, void *unused)
{
	free(container_of(node, struct entry, node));
}

/* The references are not dropped, because a pool that closes frees all of its routes. */
void route_cache_free(struct route_cache *cache)
{
	hash_table_for_each(&cache->table, free_entry, NULL);
	hash_table_free(&cache->table);
	free(cache->traces);
}
