// SPDX-License-Identifier: MIT
/*
 * A share, and what a pool's own thread does to it: joining, taking and freeing slots, publishing
 * its demand, and collecting what other loops have left for it. Each call takes the lock.
 */
#include <stdlib.h>

#include "pool/group.h"
#include "util/fork.h"

static void lock(struct fin_pool_share *share)
{
	pthread_mutex_lock(&share->lock);
}

static void unlock(struct fin_pool_share *share)
{
	pthread_mutex_unlock(&share->lock);
}

int fin_pool_share_new(struct fin_pool_share **result, uint32_t max_total, uint32_t max_per_route)
{
	struct fin_pool_share *share = calloc(1, sizeof(*share));

	if (!share)
		return -ENOMEM;
	pthread_mutex_init(&share->lock, NULL);
	share->refs = 1;
	share->fork_generation = fork_generation;
	share->quota.max = max_total ?: DEFAULT_MAX_TOTAL;
	share->quota.yield_ns = FIN_NEVER;
	share->max_per_route = max_per_route ?: DEFAULT_MAX_PER_ROUTE;
	share->is_foreign = -1;
	list_init(&share->pools);
	list_init(&share->wanting);
	*result = share;
	return 0;
}

void fin_pool_share_free(struct fin_pool_share *share)
{
	if (!share || --share->refs)
		return;
	hash_table_free(&share->routes);
	pthread_mutex_destroy(&share->lock);
	free(share);
}

/* Pools and routes. */

/* The pool gets the share's limits. The caller goes on to set up the member's tasks and its alarm. */
int share_add_pool(struct pool_base *base)
{
	struct fin_pool_share *share = base->opts.share;
	struct pool_member *pool = &base->member;
	bool is_foreign = base->conn_hooks.open;

	/* A child would take its parent's loops for stalled, and shut their sockets down. */
	if (share->fork_generation != fork_generation)
		return -FIN_EFORKED;
	*pool = (struct pool_member){
		.share = share, .loop = base->handle.loop, .due_ns = FIN_NEVER, .grace_ns = GRACE_NS
	};
	list_init(&pool->routes);
	list_init(&pool->notified);
	list_init(&pool->arrived);
	list_init(&pool->asked);
	list_init(&pool->waiting);
	list_init(&pool->owed);
	list_init(&pool->dirty);

	lock(share);
	if (share->is_foreign != !is_foreign) {
		share->is_foreign = is_foreign;
		share->refs++;
		list_append(&share->pools, &pool->in_share);
		base->share = share;
		base->slots.stats.max = share->quota.max;
	}
	unlock(share);
	return base->share ? 0 : -EINVAL;
}

/* Nothing more is sent to the pool. Returns whether its wake task has yet to run. */
bool share_close_pool(struct pool_member *pool)
{
	bool is_posted;

	lock(pool->share);
	pool->is_closed = true;
	is_posted = pool->is_posted;
	list_for_each_entry(struct route_member, member, &pool->waiting, in_waiting) {
		arbiter_set_demand(member, 0, FIN_NEVER);
		arbiter_run(member->route, member);
	}
	unlock(pool->share);
	return is_posted;
}

/* Its routes have been removed. */
void share_remove_pool(struct pool_member *pool)
{
	lock(pool->share);
	list_remove(&pool->in_share);
	unlock(pool->share);
	fin_pool_share_free(pool->share);
}

static struct shared_route *find_or_create(struct fin_pool_share *share, const char *target,
					   const char *key)
{
	uint64_t hash = hash_add(hash_add(HASH_START, target), key);
	size_t target_size = strlen(target) + 1, key_size = strlen(key) + 1;
	struct shared_route *route;
	struct hash_node *node;

	hash_for_each_possible(&share->routes, node, hash) {
		route = container_of(node, struct shared_route, in_table);
		if (node->hash == hash && !strcmp(route->target, target) &&
		    !strcmp(route->key, key))
			return route;
	}
	route = calloc(1, sizeof(*route) + target_size + key_size);
	if (!route || hash_table_add(&share->routes, &route->in_table, hash)) {
		free(route);
		return NULL;
	}
	share->refs++;
	route->share = share;
	route->quota.max = share->max_per_route;
	route->quota.yield_ns = FIN_NEVER;
	list_init(&route->members);
	list_init(&route->backends);
	route->key = memcpy(mempcpy(route->target, target, target_size), key, key_size);
	return route;
}

/* Drop a reference to @route, and release the lock. That may free the share. */
static void put_and_unlock(struct shared_route *route)
{
	struct fin_pool_share *share = route->share;
	bool is_last = !--route->refs;

	if (is_last)
		hash_table_remove(&share->routes, &route->in_table);
	unlock(share);
	if (!is_last)
		return;
	free(route);
	fin_pool_share_free(share);
}

/* The group must have no backend yet. */
int share_add_route(struct conn_group *group, const char *target, const char *key)
{
	struct route_member *member = &group->member;
	struct pool_member *pool = &group->pool->member;

	member->pool = pool;
	member->since_ns = FIN_NEVER;
	list_init(&member->in_notified);
	list_init(&member->in_waiting);
	list_init(&member->in_wanting);
	list_init(&member->slots);
	list_init(&member->in_dirty);

	lock(pool->share);
	member->route = find_or_create(pool->share, target, key);
	if (member->route) {
		member->route->refs++;
		list_append(&member->route->members, &member->in_route);
		list_append(&pool->routes, &member->in_pool);
		group->slots.stats.max = member->route->quota.max;
	}
	unlock(pool->share);
	return member->route ? 0 : -ENOMEM;
}

/* The member has no slot and no demand. */
void share_remove_route(struct route_member *member)
{
	list_remove(&member->in_dirty);
	lock(member->pool->share);
	list_remove(&member->in_route);
	list_remove(&member->in_pool);
	list_remove(&member->in_notified);
	put_and_unlock(member->route);
}

/* Limits. */

static void apply_limit(struct hash_node *node, void *arg)
{
	struct shared_route *route = container_of(node, struct shared_route, in_table);

	route->quota.max = route->own_max ?: route->share->max_per_route;
	list_for_each_entry(struct route_member, member, &route->members, in_route)
		arbiter_notify(member);
}

static void enforce_limit(struct hash_node *node, void *arg)
{
	arbiter_run(container_of(node, struct shared_route, in_table), NULL);
}

/* A limit of 0 stays as it is. */
void share_set_limits(struct fin_pool_share *share, uint32_t max_total, uint32_t max_per_route)
{
	lock(share);
	if (max_total)
		share->quota.max = max_total;
	share->max_per_route = max_per_route ?: share->max_per_route;
	hash_table_for_each(&share->routes, apply_limit, NULL);
	hash_table_for_each(&share->routes, enforce_limit, NULL);
	unlock(share);
}

void share_set_route_limit(struct route_member *member, uint32_t max)
{
	lock(member->pool->share);
	member->route->own_max = max;
	apply_limit(&member->route->in_table, NULL);
	arbiter_run(member->route, member);
	unlock(member->pool->share);
}

/* Demand. */

/* The lock is held. While the member has a demand, its group lives and its pool checks on the others. */
static void publish(struct route_member *member)
{
	struct conn_group *group = member_group(member);
	const struct waiter *first = wait_queue_first_unmatched(&group->waiters);
	struct pool_member *pool = member->pool;
	uint32_t count = 0;

	if (pool->is_closed)
		first = NULL;
	if (first && member->is_blocked) {
		count = group->slots.stats.pending - group->waiters.nr_matched;
		count -= first->wants_new ? 0 : min_size(count, slots_available(&group->slots));
		count = count ? (count - 1) / group->leases_per_conn + 1 : 0;
	}
	arbiter_set_demand(member, count, first ? first->started_ns : FIN_NEVER);
	if (first && !member->is_held) {
		member->is_held = true;
		group_get(group);
	}
	pool->share->evictions.reuses += pool->reuses;
	pool->reuses = 0;
	arbiter_note_alive(pool);
	arbiter_run(member->route, member);
	if (first && !alarm_is_set(&pool->recheck))
		alarm_start(pool->loop, &pool->recheck, GRACE_NS);
}

/*
 * Publish the member's demand, offer its idle connections, and read its limit and what is known of
 * its backends. Returns whether anything can still arrive for it.
 */
bool share_publish(struct route_member *member)
{
	struct conn_group *group = member_group(member);
	bool is_expecting;

	lock(member->pool->share);
	group->slots.stats.max = member->route->quota.max;
	if (member->has_news)
		backends_read_shared(group);
	member->has_news = false;
	publish(member);
	is_expecting = member->since_ns != FIN_NEVER || member->nr_arriving;
	unlock(member->pool->share);
	return is_expecting;
}

/* Slots. */

/* Take a slot, for share_fill_slot() or share_give_back(). Returns false if there is none. */
bool share_take(struct route_member *member)
{
	bool is_taken = true;

	if (!member->granted && !shared_route_has_room(member->route))
		return false;
	lock(member->pool->share);
	if (member->granted) {
		member->granted--;
		member->pool->grace_ns = GRACE_NS;
	} else if (shared_route_has_room(member->route)) {
		/* No member waits for it, or it would have been granted. */
		shared_route_count(member->route, 1);
	} else {
		is_taken = false;
	}
	unlock(member->pool->share);
	return is_taken;
}

void share_give_back(struct route_member *member)
{
	lock(member->pool->share);
	shared_route_count(member->route, -1);
	arbiter_run(member->route, member);
	unlock(member->pool->share);
}

/* @slot must be zeroed. */
void share_fill_slot(struct route_member *member, struct shared_slot *slot)
{
	slot->route = member->route;
	slot->member = member;
	slot->fd = -1;
	list_init(&slot->in_arrived);
	list_init(&slot->in_asked);
	lock(member->pool->share);
	member->route->refs++;
	list_append(&member->slots, &slot->in_member);
	unlock(member->pool->share);
}

static void count_late(struct shared_slot *slot, bool is_late)
{
	slot->route->quota.late += is_late - slot->is_late;
	slot->route->share->quota.late += is_late - slot->is_late;
	slot->is_late = is_late;
}

/* Returns false if such leases have their part of a limit already. */
bool share_set_late(struct shared_slot *slot, bool is_late)
{
	const struct quota *route = &slot->route->quota, *total = &slot->route->share->quota;

	lock(slot->route->share);
	count_late(slot, is_late && late_fits(route->late, route->max) &&
				 late_fits(total->late, total->max));
	unlock(slot->route->share);
	return slot->is_late == is_late;
}

/* A lease outlasts its pool. Its slot, which is busy, counts until it is freed. */
void share_disown_slot(struct shared_slot *slot)
{
	lock(slot->route->share);
	arbiter_end_ask(slot);
	slot->member = NULL;
	unlock(slot->route->share);
}

/*
 * The member's own waiters are in line for the slot too, so its demand is published first. They have
 * yet to ask for one if the member has held the whole limit.
 */
void share_free_slot(struct shared_slot *slot)
{
	struct shared_route *route = slot->route;

	lock(route->share);
	if (slot->member && !shared_route_has_room(route))
		slot->member->is_blocked =
			wait_queue_first_unmatched(&member_group(slot->member)->waiters);
	if (!slot_is_revoked(slot))
		shared_route_count(route, -1);
	count_late(slot, false);
	arbiter_end_ask(slot);
	if (slot->member)
		publish(slot->member);
	else
		arbiter_run(route, NULL);
	slot->route = NULL;
	slot->state = SLOT_BUSY;
	put_and_unlock(route);
}

/* Between loops. */

/* Returns a slot whose connection has arrived, or else one that has been asked for, or NULL. */
struct shared_slot *share_next_slot(struct pool_member *pool)
{
	struct shared_slot *slot = NULL;

	lock(pool->share);
	if (!list_empty(&pool->arrived)) {
		slot = container_of(list_pop(&pool->arrived), struct shared_slot, in_arrived);
		slot->member->nr_arriving--;
		if (slot->state == SLOT_IDLE)
			pool->grace_ns = GRACE_NS;
	} else if (!list_empty(&pool->asked)) {
		slot = container_of(pool->asked.next, struct shared_slot, in_asked);
		list_move_to_end(&pool->owed, &slot->in_asked);
	}
	unlock(pool->share);
	return slot;
}

/* The wake task is running. */
void share_note_woken(struct pool_member *pool)
{
	lock(pool->share);
	pool->is_posted = false;
	unlock(pool->share);
}

/* Make the routes that have been notified dirty, and read the total limit. */
void share_collect(struct pool_base *base)
{
	struct pool_member *pool = &base->member;

	lock(pool->share);
	list_for_each_entry(struct route_member, member, &pool->notified, in_notified) {
		list_remove(&member->in_notified);
		list_move_to_end(&pool->dirty, &member->in_dirty);
	}
	base->slots.stats.max = pool->share->quota.max;
	arbiter_note_alive(pool);
	unlock(pool->share);
}

/* The connection of a slot that was asked for has left its loop. It is not the caller's any more. */
void share_send(struct shared_slot *slot)
{
	struct route_member *member = slot->member;

	lock(member->pool->share);
	arbiter_deliver(slot);
	publish(member);
	unlock(member->pool->share);
}

/* The pool has had waiters for GRACE_NS. Their routes become dirty, and so look for slots again. */
void share_recheck(struct pool_member *pool)
{
	lock(pool->share);
	arbiter_note_alive(pool);
	arbiter_find_stalled(pool->share);
	list_for_each_entry(struct route_member, member, &pool->waiting, in_waiting)
		list_move_to_end(&pool->dirty, &member->in_dirty);
	unlock(pool->share);
}
