/* SPDX-License-Identifier: MIT */
/*
 * Limits that the pools of several loops share. Each connection stays one loop's, and has a slot in
 * the share. Its owner marks that slot idle and busy with one atomic operation each, and takes no
 * lock until some loop is short of a slot.
 *
 *                  released                  another loop waits
 *   SLOT_BUSY  <-------------->  SLOT_IDLE  -------------------->  SLOT_ASKED
 *                   leased           ^                               |    |
 *                                    +-------------------------------+    | the owner has stalled
 *                                      the owner sends the connection     v
 *                                                                    SLOT_REVOKED
 *
 * A route that is short publishes its demand, and arbiter.c meets that: it grants free slots, and asks
 * other loops for idle connections. They send those over (handover.c), or close them. If a loop does
 * not answer in time, a loop that waits shuts the socket down and takes the slot.
 *
 * The share's one lock guards every member below that is not said to be the owner's. Atomic members
 * are written under it too, but for a slot's. Only a mailbox's lock is taken under it.
 */
#ifndef POOL_SHARE_H
#define POOL_SHARE_H

#include <stdatomic.h>

#include <finloop/addr.h>
#include <finloop/pool.h>

#include "loop/loop.h"
#include "pool/eviction.h"
#include "pool/slots.h"
#include "util/hash_table.h"

/* How long a loop has to answer another, and how often one that waits checks on the others. */
#define GRACE_NS FIN_MS(10)

/* One limit, for the share as a whole or for one route. */
struct quota {
	_Atomic uint32_t max;
	_Atomic uint32_t used; /* Slots, and grants of slots. */
	uint32_t late;	       /* The leases that wait for a late answer. */
	struct long_leases long_leases;
	/* An acquire that began later may have to leave its connection to another, or FIN_NEVER. */
	_Atomic uint64_t yield_ns;
};

struct fin_pool_share {
	pthread_mutex_t lock;
	atomic_size_t refs; /* Its creator, each pool and each route has one. It needs no lock. */
	unsigned int fork_generation; /* Of the process that created it. It never changes. */
	struct quota quota;
	uint32_t max_per_route;
	int is_foreign; /* The kind of its pools, or -1 before the first. */
	struct list pools;
	struct hash_table routes;
	struct list wanting; /* The route members that want a slot, by their since_ns. */

	struct eviction_budget evictions;
	uint64_t retry_ns; /* No eviction is allowed before this time. */
	bool has_no_idle;  /* The last search for a connection to evict found none. */
};

struct shared_route {
	struct hash_node in_table;
	struct fin_pool_share *share;
	size_t refs; /* Each member and each slot has one. */
	struct quota quota;
	uint32_t own_max;
	bool is_short; /* Its members want more connections than have been asked for. */
	struct list members;
	struct list backends;
	const char *key;
	char target[];
};

/* One pool's part in a share. */
struct pool_member {
	struct fin_pool_share *share;
	struct fin_loop *loop;
	struct list in_share;
	struct list routes;

	/* What other loops have left for it. They post the task, to make it look. */
	struct list notified; /* Route members. */
	struct list arrived;  /* Slots whose connections are on their way here. */
	struct list asked;    /* Slots that it has yet to learn were asked for. */
	struct task wake;
	bool is_posted;
	bool is_closed;

	struct list waiting; /* Route members that have waiters. */
	struct list owed;    /* Slots that it knows were asked for. */
	uint32_t nr_closing; /* The slots that it has been asked to close. */
	uint64_t due_ns;     /* It has stalled if it is silent until then. */
	uint64_t grace_ns;   /* This is GRACE_NS, or more if its iterations are long. */
	bool is_stalled;

	/* These are the owner's. */
	struct list dirty; /* Route members that have a change to publish. */
	struct task sync;
	struct task send;
	struct alarm recheck;
	uint64_t reuses; /* They have yet to be added to the share's budget. */
};

/* One pool's part in a shared route. */
struct route_member {
	struct shared_route *route; /* NULL if the pool shares nothing. It never changes. */
	struct pool_member *pool;
	struct list in_route;
	struct list in_pool;
	struct list in_notified;
	struct list in_waiting;
	struct list in_wanting;
	struct list slots;

	uint64_t
		since_ns; /* When its oldest waiter with no connection in sight began, or FIN_NEVER. */
	uint32_t wanted;	  /* How many more slots or connections it could use. */
	_Atomic uint32_t granted; /* Free slots that are kept for it. */
	uint32_t nr_arriving;
	uint32_t nr_asked;   /* Its slots in SLOT_ASKED, */
	uint32_t nr_closing; /* and those of them that it is to close. */
	bool has_news;	     /* What is known of a backend has changed. */

	/* These are the owner's. */
	struct list in_dirty;
	bool is_blocked; /* It has failed to take a slot, and still needs one. */
	bool is_held;	 /* It has a reference to its group, since something may arrive for it. */
};

enum slot_state {
	SLOT_BUSY,  /* Only the owner changes this state. */
	SLOT_IDLE,  /* The owner makes it busy, or another loop asks for it, whichever is first. */
	SLOT_ASKED, /* The owner has to send the connection, or close it. */
	SLOT_REVOKED, /* The socket has been shut down, and no longer counts. */
};

struct shared_slot {
	_Atomic int state;
	/* When it became idle; 0 if it cannot be leased; a later time if it is spoken for until then. */
	_Atomic uint64_t idle_ns;
	struct shared_route *route;  /* NULL if the connection has no slot. */
	struct route_member *member; /* NULL for a lease that has outlasted its pool. */
	struct list in_member;
	struct list in_arrived;
	struct list in_asked; /* It is on the asked or the owed list of its pool. */
	bool must_close;
	bool is_late;

	/* The owner sets these. */
	int fd; /* It is -1 until the connection has opened, and is set while the slot is busy. */
	uint64_t cookie; /* It is 0 unless another library may close the socket. */

	/* These are for the loop that the connection moves to. */
	uint32_t endpoint;
	struct fin_addr addr;
	uint64_t missed_ns; /* These two are as in struct backend. */
	uint64_t missing_ns;
};

struct backend;
struct conn_group;
struct pool_base;

/* share.c */
int share_add_pool(struct pool_base *base);
bool share_close_pool(struct pool_member *pool);
void share_remove_pool(struct pool_member *pool);
int share_add_route(struct conn_group *group, const char *target, const char *key);
void share_remove_route(struct route_member *member);
void share_set_limits(struct fin_pool_share *share, uint32_t max_total, uint32_t max_per_route);
void share_set_route_limit(struct route_member *member, uint32_t max);

bool share_take(struct route_member *member);
void share_give_back(struct route_member *member);
void share_fill_slot(struct route_member *member, struct shared_slot *slot);
void share_disown_slot(struct shared_slot *slot);
void share_free_slot(struct shared_slot *slot);
bool share_set_late(struct shared_slot *slot, bool is_late);

bool share_publish(struct route_member *member);
struct shared_slot *share_next_slot(struct pool_member *pool);
void share_note_woken(struct pool_member *pool);
void share_collect(struct pool_base *base);
void share_send(struct shared_slot *slot);
void share_recheck(struct pool_member *pool);

/* handover.c */
int handover_start(struct pool_base *base);
void handover_sync(struct pool_base *base);
void handover_stop(struct pool_base *base);

/* shared_backend.c */
void backend_share(struct backend *backend);
void backend_unshare(struct backend *backend);
void backend_lock(struct backend *backend);
void backend_unlock(struct backend *backend);
void backends_read_shared(struct conn_group *group);

/* arbiter.c. The caller holds the lock. */
void arbiter_notify(struct route_member *member);
void arbiter_set_demand(struct route_member *member, uint32_t count, uint64_t since_ns);
void arbiter_drop_demands(struct pool_member *pool);
void arbiter_end_ask(struct shared_slot *slot);
void arbiter_deliver(struct shared_slot *slot);
void arbiter_note_alive(struct pool_member *pool);
void arbiter_find_stalled(struct fin_pool_share *share);
void arbiter_run(struct shared_route *route, struct route_member *caller);

/* It is negative for a while after the limit is lowered. */
static inline int64_t quota_remaining(const struct quota *quota)
{
	return (int64_t)quota->max - quota->used;
}

static inline bool shared_route_has_room(const struct shared_route *route)
{
	return quota_remaining(&route->quota) > 0 && quota_remaining(&route->share->quota) > 0;
}

static inline void shared_route_count(struct shared_route *route, int slots)
{
	route->quota.used += slots;
	route->share->quota.used += slots;
}

/*
 * The owner stores SLOT_IDLE and then loads yield_ns. A loop that is short stores yield_ns and then
 * loads the slots. All four are sequentially consistent, so one of the two sees the other.
 */
static inline void slot_offer(struct shared_slot *slot, uint64_t idle_ns)
{
	atomic_store_explicit(&slot->idle_ns, idle_ns, memory_order_relaxed);
	if (atomic_load_explicit(&slot->state, memory_order_relaxed) == SLOT_BUSY)
		slot->state = SLOT_IDLE;
}

/* Whether an acquire that began at @since_ns may have to leave an idle connection to an older one. */
static inline bool share_is_wanted(const struct route_member *member, uint64_t since_ns)
{
	return member->route && (member->route->quota.yield_ns < since_ns ||
				 member->pool->share->quota.yield_ns < since_ns);
}

/* Keep other loops from asking for the slot. Returns false if one has. */
static inline bool slot_claim(struct shared_slot *slot)
{
	int state = SLOT_IDLE;

	return !slot->route || atomic_compare_exchange_strong(&slot->state, &state, SLOT_BUSY) ||
	       state == SLOT_BUSY;
}

static inline bool slot_is_revoked(const struct shared_slot *slot)
{
	return slot->state == SLOT_REVOKED;
}

#endif
