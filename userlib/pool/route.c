// SPDX-License-Identifier: MIT
/*
 * The routes of a pool: finding or creating one by its target and key, and freeing it with its last
 * reference. A target is one endpoint, or several with commas between them. It is put into a plain
 * form first, so that two ways of typing it find the same route.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pool/pool.h"
#include "util/target.h"

#define MAX_ENDPOINTS 64
#define MAX_ENDPOINT_LEN \
	(sizeof(((struct target *)0)->host) + sizeof(((struct target *)0)->service))

struct target_list {
	size_t count;
	size_t size; /* Of the entries together. */
	/* The plain form of each, with its NUL. */
	char entries[MAX_ENDPOINTS * MAX_ENDPOINT_LEN];
};

/* Parse the @len bytes at @text. There is room for spaces around the longest target. */
static int parse_part(struct target *target, const char *text, size_t len)
{
	char part[2 * MAX_ENDPOINT_LEN];

	if (!text[len])
		return target_parse(target, text);
	if (len >= sizeof(part))
		return -FIN_EADDRESS;
	*(char *)mempcpy(part, text, len) = '\0';
	return target_parse(target, part);
}

static bool starts_with_target(const char *text)
{
	return !parse_part(&(struct target){ 0 }, text, strcspn(text, ","));
}

/* Returns the entry's length or an error. A path keeps any comma that no target follows. */
static ssize_t parse_entry(struct target *target, const char *text)
{
	for (size_t len = strcspn(text, ",");; len += 1 + strcspn(text + len + 1, ",")) {
		int err = parse_part(target, text, len);

		if (err)
			return err;
		if (!text[len] || target->addr.sa.sa_family != AF_UNIX ||
		    starts_with_target(text + len + 1))
			return (ssize_t)len;
	}
}

/* An entry that is there already is dropped. */
static int add_entry(struct target_list *list, const struct target *target)
{
	char plain[MAX_ENDPOINT_LEN];

	if (target->addr.len)
		fin_addr_format(&target->addr, plain);
	else
		snprintf(plain, sizeof(plain), "%s:%s", target->host, target->service);
	for (size_t at = 0; at < list->size; at += strlen(list->entries + at) + 1) {
		if (!strcmp(list->entries + at, plain))
			return 0;
	}
	if (list->count == MAX_ENDPOINTS)
		return -E2BIG;
	list->count++;
	list->size = stpcpy(list->entries + list->size, plain) + 1 - list->entries;
	return 0;
}

/* A comma at the end is allowed. */
static int target_list_parse(struct target_list *list, const char *text)
{
	list->count = 0;
	list->size = 0;
	do {
		struct target target;
		ssize_t len = parse_entry(&target, text);
		int err = len < 0 ? (int)len : add_entry(list, &target);

		if (err)
			return err;
		text += len + !!text[len];
	} while (text[strspn(text, " \t\r\n")]);
	return 0;
}

/* Write the plain form of the whole list, which takes list->size bytes. */
static void target_list_join(const struct target_list *list, char *text)
{
	for (size_t i = 0; i + 1 < list->size; i++)
		text[i] = (char)(list->entries[i] ?: ',');
	text[list->size - 1] = '\0';
}

static struct fin_route *route_in_table(struct hash_node *node)
{
	return container_of(node, struct fin_route, in_table);
}

struct visit {
	void (*fn)(struct fin_route *route, void *arg);
	void *arg;
};

static void visit_node(struct hash_node *node, void *arg)
{
	const struct visit *visit = arg;

	visit->fn(route_in_table(node), visit->arg);
}

/* @fn may free its route, and no other. */
void routes_for_each(const struct fin_pool *pool, void (*fn)(struct fin_route *route, void *arg),
		     void *arg)
{
	hash_table_for_each(&pool->routes, visit_node, &(struct visit){ fn, arg });
}

static void stop_alarms(struct fin_route *route)
{
	alarm_stop(group_loop(&route->group), &route->warm_up);
	alarm_stop(group_loop(&route->group), &route->group.recheck_idle);
	for (size_t i = 0; i < route->nr_endpoints; i++)
		alarm_stop(group_loop(&route->group), &route->endpoints[i].refresh);
}

static void stop_route(struct fin_route *route, void *arg)
{
	struct conn_group *group = &route->group;

	group_get(group);
	stop_alarms(route);
	for (size_t i = 0; i < route->nr_endpoints; i++)
		lookup_cancel(&route->endpoints[i]);
	while (wait_queue_first(&group->waiters))
		op_abort(&wait_queue_first(&group->waiters)->op, -ECANCELED);
	group_put(group);
}

/* The pool is closing, so its routes' lookups and acquires are cancelled. */
void routes_stop(struct fin_pool *pool)
{
	routes_for_each(pool, stop_route, NULL);
}

static void free_route(struct fin_route *route, void *arg)
{
	if (route->destroy_user_state)
		route->destroy_user_state(route->user_state);
	if (route->destroy_owner_state)
		route->destroy_owner_state(route->owner_state);
	backends_free(&route->group);
	if (route->group.member.route)
		share_remove_route(&route->group.member);
	free(route);
}

void routes_free(struct fin_pool *pool)
{
	routes_for_each(pool, free_route, NULL);
	hash_table_free(&pool->routes);
	heap_free(&pool->ready);
	heap_free(&pool->reusable);
}

static void release_route(struct conn_group *group)
{
	struct fin_route *route = to_route(group);

	hash_table_remove(&route_pool(route)->routes, &route->in_table);
	stop_alarms(route);
	free_route(route, NULL);
}

static const struct group_ops route_ops = {
	.changed = route_update,
	.serve = acquire_serve,
	.release = release_route,
};

static struct fin_route *find(const struct fin_pool *pool, uint64_t hash, const char *target,
			      const char *key)
{
	struct hash_node *node;

	hash_for_each_possible(&pool->routes, node, hash) {
		struct fin_route *route = route_in_table(node);

		if (node->hash == hash && !strcmp(route->target, target) &&
		    !strcmp(route->key, key))
			return route;
	}
	return NULL;
}

/* @entries has the targets of the endpoints, each with its NUL, and belongs to the route. */
static void init_endpoints(struct fin_route *route, const char *entries)
{
	for (size_t i = 0; i < route->nr_endpoints; i++, entries += strlen(entries) + 1) {
		struct target parts;

		target_parse(&parts, entries);
		endpoint_init(&route->endpoints[i], &route->group, i, entries, &parts.addr);
	}
}

static struct fin_route *create(struct fin_pool *pool, uint64_t hash,
				const struct target_list *list, const char *target, const char *key)
{
	size_t key_size = strlen(key) + 1, count = pool->routes.count + 1;
	struct fin_route *route = calloc(1, sizeof(*route) + list->count * sizeof(struct endpoint) +
						    2 * list->size + key_size);
	char *texts;

	if (!route || heap_reserve(&pool->ready, count) || heap_reserve(&pool->reusable, count) ||
	    hash_table_add(&pool->routes, &route->in_table, hash)) {
		free(route);
		return NULL;
	}
	conn_group_init(&route->group, &pool->base, &route_ops);
	if (pool->base.share && share_add_route(&route->group, target, key)) {
		hash_table_remove(&pool->routes, &route->in_table);
		free(route);
		return NULL;
	}
	alarm_init(&route->warm_up, route_warm_up);
	route->nr_endpoints = list->count;
	texts = (char *)&route->endpoints[list->count];
	init_endpoints(route, memcpy(texts, list->entries, list->size));
	route->target = memcpy(texts + list->size, target, list->size);
	route->key = memcpy(texts + 2 * list->size, key, key_size);
	return route;
}

int fin_pool_route(struct fin_pool *pool, struct fin_route **result, const char *target,
		   const char *key)
{
	struct target_list list;
	char plain[sizeof(list.entries)];
	struct fin_route *route;
	uint64_t hash;
	int err = pool->base.handle.closing ? -FIN_ECLOSED : target_list_parse(&list, target);

	if (err)
		return err;
	/* A thread that the fork has left behind may hold the share's lock. */
	if (pool->base.share && loop_is_forked(pool_loop(pool)))
		return -FIN_EFORKED;
	key = key ?: "";
	target_list_join(&list, plain);
	hash = hash_add(hash_add(HASH_START, plain), key);
	route = find(pool, hash, plain, key) ?: create(pool, hash, &list, plain, key);
	if (!route)
		return -ENOMEM;
	*result = fin_route_hold(route);
	return 0;
}

struct fin_route *fin_route_hold(struct fin_route *route)
{
	group_get(&route->group);
	return route;
}

void fin_route_put(struct fin_route *route)
{
	if (!loop_is_forked(group_loop(&route->group)))
		group_put(&route->group);
}

struct fin_route *fin_pool_route_of(const struct fin_stream *stream)
{
	const struct conn_group *group = stream_conn_of(stream)->conn.group;

	return group ? to_route(group) : NULL;
}

struct fin_route *fin_conn_route(const struct fin_conn *foreign)
{
	return foreign->conn.group ? to_route(foreign->conn.group) : NULL;
}

const char *fin_route_target(const struct fin_route *route)
{
	return route->target;
}

const char *fin_route_key(const struct fin_route *route)
{
	return route->key;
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
