// SPDX-License-Identifier: MIT
/*
 * Who gets a shared slot. The route member with the oldest waiter is served first: with a free slot,
 * else with another loop's idle connection of its route, else by closing one of another route.
 *
 * All of this runs under the share's lock, on whichever loop has made a change. It touches another
 * loop's connection only to shut its socket down.
 */
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "pool/share.h"
#include "util/socket.h"

/* A loop's own waiter may be this much younger than another's, or every lease would be a move. */
#define OVERTAKE_NS FIN_MS(5)

/* A loop whose iterations outlast its grace would lose all that it was sent, so that doubles. */
#define MAX_GRACE_NS (32 * GRACE_NS)

/* Each takes a search of the route's slots. More are asked for as these arrive. */
#define MAX_ASKED 32

#define for_each_pool(pos, share) \
	list_for_each_entry(struct pool_member, pos, &(share)->pools, in_share)
#define for_each_member(pos, route) \
	list_for_each_entry(struct route_member, pos, &(route)->members, in_route)
#define for_each_wanting(pos, share) \
	list_for_each_entry(struct route_member, pos, &(share)->wanting, in_wanting)
#define for_each_slot(pos, member) \
	list_for_each_entry(struct shared_slot, pos, &(member)->slots, in_member)

/* Have the member's loop look at it. */
void arbiter_notify(struct route_member *member)
{
	struct pool_member *pool = member->pool;

	if (list_empty(&member->in_notified))
		list_append(&pool->notified, &member->in_notified);
	pool->due_ns = min_time(pool->due_ns, fin_now() + pool->grace_ns);
	if (!pool->is_posted && !pool->is_closed)
		pool->is_posted = mailbox_post(&pool->loop->io.workers.mailbox, &pool->wake);
}

static void reduce_wanted(struct route_member *member)
{
	if (!--member->wanted)
		list_remove(&member->in_wanting);
}

/* @count includes what has been granted or sent to the member, and not yet taken. */
void arbiter_set_demand(struct route_member *member, uint32_t count, uint64_t since_ns)
{
	struct list *wanting = &member->pool->share->wanting, *next = wanting;

	count -= min_size(count, member->nr_arriving);
	if (member->granted > count) {
		shared_route_count(member->route, -(int)(member->granted - count));
		member->granted = count;
	}
	member->wanted = count - member->granted;
	member->since_ns = since_ns;
	list_remove(&member->in_waiting);
	list_remove(&member->in_wanting);
	if (since_ns != FIN_NEVER)
		list_append(&member->pool->waiting, &member->in_waiting);
	if (!member->wanted)
		return;
	while (next->prev != wanting &&
	       container_of(next->prev, struct route_member, in_wanting)->since_ns > since_ns)
		next = next->prev;
	list_append(next, &member->in_wanting);
}

/* If the pool runs again, it publishes them anew. */
void arbiter_drop_demands(struct pool_member *pool)
{
	list_for_each_entry(struct route_member, member, &pool->waiting, in_waiting) {
		arbiter_set_demand(member, 0, FIN_NEVER);
		arbiter_notify(member);
	}
}

/* Asking for a slot. */

static void count_ask(struct shared_slot *slot, int asks)
{
	slot->member->nr_asked += asks;
	slot->member->nr_closing += slot->must_close ? asks : 0;
	slot->member->pool->nr_closing += slot->must_close ? asks : 0;
}

/* The slot is about to leave its member. */
void arbiter_end_ask(struct shared_slot *slot)
{
	if (slot->state == SLOT_ASKED)
		count_ask(slot, -1);
	list_remove(&slot->in_asked);
	list_remove(&slot->in_member);
}

/*
 * Our own sockets stay open while they have a slot. Another library may have closed its socket, and
 * the number may be another's by now, so that one is checked through a duplicate.
 */
static bool shut_down(const struct shared_slot *slot)
{
	int fd;

	if (!slot->cookie) {
		shutdown(slot->fd, SHUT_RDWR);
		return true;
	}
	if (socket_cookie(slot->fd) != slot->cookie)
		return true;
	fd = fcntl(slot->fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return false;
	if (socket_cookie(fd) == slot->cookie)
		shutdown(fd, SHUT_RDWR);
	close(fd);
	return true;
}

/* The state changes first, so that the owner does not take the end of its input for the peer's. */
static void revoke_slot(struct shared_slot *slot)
{
	if (slot->state != SLOT_ASKED || slot->fd < 0)
		return;
	slot->state = SLOT_REVOKED;
	if (!shut_down(slot)) {
		slot->state = SLOT_ASKED;
		return;
	}
	count_ask(slot, -1);
	shared_route_count(slot->route, -1);
}

static bool is_on_offer(const struct shared_slot *slot, uint64_t now_ns)
{
	return slot->state == SLOT_IDLE && slot->idle_ns <= now_ns;
}

/* Returns whether a slot or a connection will come of it. */
static bool ask(struct shared_slot *slot, bool must_close)
{
	struct pool_member *pool = slot->member->pool;

	if (!atomic_compare_exchange_strong(&slot->state, &(int){ SLOT_IDLE }, SLOT_ASKED))
		return false;
	slot->must_close = must_close;
	count_ask(slot, 1);
	list_append(&pool->asked, &slot->in_asked);
	arbiter_notify(slot->member);
	if (pool->is_stalled)
		revoke_slot(slot);
	return !pool->is_stalled || slot_is_revoked(slot);
}

/* Ask for up to @count of the member's idle slots. Returns how many it got. */
static int64_t ask_member(struct route_member *member, int64_t count, bool must_close)
{
	uint64_t now_ns = count > 0 ? fin_now() : 0;
	int64_t asked = 0;

	for_each_slot(slot, member) {
		if (asked >= count)
			break;
		asked += is_on_offer(slot, now_ns) && ask(slot, must_close);
	}
	return asked;
}

/* Loops that stall. */

/* A pool that has waiters or owes a slot shows this at least once in each GRACE_NS. */
void arbiter_note_alive(struct pool_member *pool)
{
	bool is_expected = !list_empty(&pool->waiting) || !list_empty(&pool->notified) ||
			   !list_empty(&pool->asked) || !list_empty(&pool->owed);

	pool->is_stalled = false;
	pool->due_ns = is_expected ? fin_now() + GRACE_NS + pool->grace_ns : FIN_NEVER;
}

/* Take back what has been granted to pools that are overdue, and what they have been asked for. */
void arbiter_find_stalled(struct fin_pool_share *share)
{
	uint64_t now_ns = fin_now();

	for_each_pool(pool, share) {
		if (now_ns < pool->due_ns)
			continue;
		if (!list_empty(&pool->waiting))
			pool->grace_ns = min_time(2 * pool->grace_ns, MAX_GRACE_NS);
		pool->is_stalled = true;
		arbiter_drop_demands(pool);
		list_append_all(&pool->asked, &pool->owed);
		list_for_each_entry(struct shared_slot, slot, &pool->asked, in_asked)
			revoke_slot(slot);
	}
	share->has_no_idle = false;
}

/* Meeting the demand. */

static void grant_free_slots(struct fin_pool_share *share)
{
	for_each_wanting(member, share) {
		if (quota_remaining(&share->quota) <= 0)
			break;
		while (member->wanted && shared_route_has_room(member->route)) {
			shared_route_count(member->route, 1);
			member->granted++;
			reduce_wanted(member);
			arbiter_notify(member);
		}
	}
}

/* Every lease reads this, so it is written only when it changes. */
static void set_yield(struct quota *quota, uint64_t yield_ns)
{
	if (quota->yield_ns != yield_ns)
		quota->yield_ns = yield_ns;
}

/* The member of @route that has the oldest waiter and wants a slot, or NULL. */
static struct route_member *oldest_wanting(struct shared_route *route)
{
	struct route_member *oldest = NULL;

	for_each_member(member, route) {
		if (member->wanted && (!oldest || member->since_ns < oldest->since_ns))
			oldest = member;
	}
	return oldest;
}

/* Close idle connections over a limit that was lowered. Returns false if some are still in use. */
static bool trim_route(struct shared_route *route)
{
	int64_t excess = -quota_remaining(&route->quota);

	if (excess <= 0)
		return true;
	set_yield(&route->quota, 0);
	for_each_member(member, route)
		excess -= member->pool->is_stalled ? 0 : member->nr_closing;
	for_each_member(member, route)
		excess -= ask_member(member, excess, true);
	return excess <= 0;
}

/* Of @oldest and the member's slots, the one to take for a waiter that began at @since_ns. */
static struct shared_slot *longest_idle(struct route_member *member, struct shared_slot *oldest,
					uint64_t since_ns, uint64_t now_ns)
{
	if (member->since_ns <= since_ns + OVERTAKE_NS)
		return oldest;
	for_each_slot(slot, member) {
		if (is_on_offer(slot, now_ns) && (!oldest || slot->idle_ns < oldest->idle_ns))
			oldest = slot;
	}
	return oldest;
}

/* Members that have waiters give one at a time, or connections would swing to and fro. */
static struct shared_slot *slot_to_move(struct shared_route *route, uint64_t since_ns,
					uint32_t nr_asked)
{
	struct shared_slot *slot = NULL;
	uint64_t now_ns = fin_now();

	for_each_member(member, route) {
		if (member->since_ns == FIN_NEVER || !nr_asked)
			slot = longest_idle(member, slot, since_ns, now_ns);
	}
	return slot;
}

/* Ask the route's members for the idle connections that its other members want. */
static void balance_route(struct shared_route *route)
{
	const struct route_member *oldest = oldest_wanting(route);
	uint32_t wanted = 0, asked = 0;

	route->is_short = false;
	if (!trim_route(route))
		return;
	for_each_member(member, route) {
		wanted += member->wanted;
		asked += member->pool->is_stalled ? 0 : member->nr_asked - member->nr_closing;
	}
	while (oldest && asked < min_size(wanted, MAX_ASKED)) {
		struct shared_slot *slot;

		set_yield(&route->quota, oldest->since_ns + OVERTAKE_NS);
		slot = slot_to_move(route, oldest->since_ns, asked);
		if (!slot) {
			route->is_short = true;
			return;
		}
		asked += ask(slot, false);
	}
	set_yield(&route->quota, FIN_NEVER);
}

/* If the last search found nothing, only the member that has just changed can have something. */
static struct shared_slot *find_victim(struct fin_pool_share *share, struct route_member *caller,
				       uint64_t since_ns, uint64_t now_ns)
{
	struct shared_slot *victim = NULL;

	if (share->has_no_idle)
		return caller ? longest_idle(caller, NULL, since_ns, now_ns) : NULL;
	for_each_pool(pool, share) {
		list_for_each_entry(struct route_member, member, &pool->routes, in_pool) {
			victim = longest_idle(member, victim, since_ns, now_ns);
			if (victim && victim->idle_ns + UNWANTED_AFTER_NS <= now_ns)
				return victim;
		}
	}
	return victim;
}

/* The oldest member that only the total limit keeps from a slot, or NULL. */
static const struct route_member *oldest_short_of_total(struct fin_pool_share *share)
{
	if (quota_remaining(&share->quota) > 0)
		return NULL;
	for_each_wanting(member, share) {
		if (member->route->is_short && quota_remaining(&member->route->quota) > 0)
			return member;
	}
	return NULL;
}

/* Returns whether a connection of another route has been asked to make room for @member. */
static bool evict_for(const struct route_member *member, struct route_member *caller)
{
	struct fin_pool_share *share = member->pool->share;
	uint64_t now_ns = fin_now(), yield_ns = member->since_ns + OVERTAKE_NS, retry_ns = 0;
	bool expects_release = member->route->quota.used;
	struct shared_slot *victim;

	if (now_ns < share->retry_ns)
		return false;
	set_yield(&share->quota, yield_ns);
	victim = find_victim(share, caller, member->since_ns, now_ns);
	share->has_no_idle = !victim;
	if (!victim)
		return false;
	if (expects_release || victim->member->since_ns != FIN_NEVER)
		retry_ns = eviction_request(&share->evictions, victim->idle_ns, member->since_ns,
					    expects_release);
	if (!retry_ns)
		return ask(victim, true);
	share->retry_ns = min_time(retry_ns, now_ns + GRACE_NS);
	set_yield(&share->quota, yield_ns > share->retry_ns ? yield_ns : share->retry_ns);
	return false;
}

/* As trim_route(), for the total limit. @excess leaves out those that are being closed. */
static bool trim_total(struct fin_pool_share *share, int64_t excess, struct route_member *caller)
{
	set_yield(&share->quota, 0);
	if (share->has_no_idle && caller)
		return excess <= ask_member(caller, excess, true);
	for_each_pool(pool, share) {
		list_for_each_entry(struct route_member, member, &pool->routes, in_pool)
			excess -= ask_member(member, excess, true);
	}
	share->has_no_idle = excess > 0;
	return excess <= 0;
}

/* Evictions go one at a time. Returns whether one has freed a slot at once. */
static bool balance_total(struct fin_pool_share *share, struct route_member *caller)
{
	int64_t excess = -quota_remaining(&share->quota), closing = 0;
	const struct route_member *oldest = NULL;

	if (excess >= 0) {
		for_each_pool(pool, share)
			closing += pool->is_stalled ? 0 : pool->nr_closing;
	}
	if (excess > closing && !trim_total(share, excess - closing, caller))
		return false;
	if (!excess && !closing)
		oldest = oldest_short_of_total(share);
	if (oldest)
		return evict_for(oldest, caller) && quota_remaining(&share->quota) > 0;
	share->has_no_idle = false;
	set_yield(&share->quota, FIN_NEVER);
	return false;
}

/* Call this after any change to @route. @caller is the member that has changed, or NULL. */
void arbiter_run(struct shared_route *route, struct route_member *caller)
{
	struct fin_pool_share *share = route->share;

	grant_free_slots(share);
	balance_route(route);
	/* Slots that were asked of a stalled loop are free at once. */
	do
		grant_free_slots(share);
	while (balance_total(share, caller));
}

/*
 * The connection of @slot has left its loop. It goes to the route's oldest waiter, or back to its own
 * pool if it has been revoked or nobody wants it any more.
 */
void arbiter_deliver(struct shared_slot *slot)
{
	struct route_member *taker = slot_is_revoked(slot) ? NULL : oldest_wanting(slot->route);

	arbiter_end_ask(slot);
	if (taker) {
		reduce_wanted(taker);
		slot->member = taker;
	}
	if (!slot_is_revoked(slot)) {
		slot->idle_ns = fin_now() + slot->member->pool->grace_ns;
		slot->state = SLOT_IDLE;
	}
	slot->member->nr_arriving++;
	list_append(&slot->member->slots, &slot->in_member);
	list_append(&slot->member->pool->arrived, &slot->in_arrived);
	arbiter_notify(slot->member);
}
