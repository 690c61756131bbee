/* SPDX-License-Identifier: MIT */
/*
 * A group is a set of interchangeable connections, with the acquires that wait for one. Each route
 * embeds a group, and a connection reaches its route and its pool only through the types here.
 */
#ifndef POOL_GROUP_H
#define POOL_GROUP_H

#include <string.h>

#include <finloop/conn.h>
#include <finloop/pool.h>
#include <finloop/socket.h>

#include "loop/op.h"
#include "pool/backend.h"
#include "pool/finwatcher.h"
#include "pool/share.h"
#include "pool/slots.h"

/* The part of a pool that all its groups share. */
struct pool_base {
	struct handle handle;
	struct fin_pool_opts opts;	  /* The defaults have been filled in. */
	struct fin_conn_hooks conn_hooks; /* They are zero in a pool of streams. */
	struct fin_connect_opts connect;
	struct slots slots;
	struct op *drain;	       /* The fin_pool_drain() in progress, if any. */
	struct finwatcher *finwatcher; /* NULL unless the finwatch kernel module is in use. */
	struct fin_pool_share *share;  /* NULL unless it shares its limits, and is a member. */
	struct pool_member member;
};

/* A waiter is queued by op.io.task.link. Aborting its operation takes it off the queue. */
struct waiter {
	struct op op;
	uint64_t arrival; /* Its place in the order of all the acquires of its pool. */
	uint64_t started_ns;
	char *message; /* The user's, or NULL. */
	enum fin_acquire_stage stage;
	bool is_matched;
	bool wants_new; /* An idle connection will not do. */
};

/*
 * The acquires that wait on one route, oldest first.
 *
 * A connection is not tied to the acquire that caused it to be opened: whichever is ready first goes
 * to the oldest. So if connections for N leases are expected, the N oldest waiters are "matched", and
 * only the others need a connection to be opened for them.
 */
struct wait_queue {
	struct list matched;
	struct list unmatched;
	uint32_t nr_matched;
};

struct group_ops {
	/* A connection has changed its state, or has turned out to be slow to open. */
	void (*changed)(struct conn_group *group);
	/* Lease a connection that has just opened to the oldest waiter. This calls the user. */
	void (*serve)(struct waiter *waiter, struct conn *conn);
	/* The last reference has gone. */
	void (*release)(struct conn_group *group);
};

struct conn_group {
	const struct group_ops *ops;
	struct pool_base *pool;
	size_t refs; /* Each connection, each waiter and each fin_route_hold() has one. */
	struct slots slots;
	struct wait_queue waiters;
	struct route_member member;

	struct list backends;
	uint32_t nr_listed; /* It is never 0. */
	uint64_t turns;	    /* How many leases and connects the backends have had. */

	uint32_t leases_per_conn; /* What its latest connection carries at once. It is never 0. */

	uint32_t warm;		/* How many connections to keep open although nobody uses them. */
	uint64_t warm_delay_ns; /* The wait before opening more of those. */

	struct alarm recheck_idle; /* It checks the connections that are idle or winding down. */
};

/* Add to a member of struct fin_pool_stats, for both the group and its pool. */
#define group_count(group, member, n) \
	((group)->slots.stats.member += (n), (group)->pool->slots.stats.member += (n))

#define group_record_time(group, member, duration_ns)              \
	(histogram_add(&(group)->slots.stats.member, duration_ns), \
	 histogram_add(&(group)->pool->slots.stats.member, duration_ns))

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define for_each_backend(group, pos)                                               \
	for (struct backend *pos = backend_at(group, (group)->backends.next); pos; \
	     pos = backend_at(group, pos->in_group.next))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void histogram_add(struct fin_histogram *histogram, uint64_t duration_ns)
{
	int bucket = 0;

	for (uint64_t bound_ns = FIN_US(10);
	     bucket < FIN_HISTOGRAM_BUCKETS - 1 && duration_ns > bound_ns; bound_ns *= 10)
		bucket++;
	histogram->buckets[bucket]++;
	histogram->count++;
	histogram->sum_ns += duration_ns;
}

/* Returns NULL at the end of the list. */
static inline struct backend *backend_at(const struct conn_group *group, const struct list *link)
{
	return link == &group->backends ? NULL : container_of(link, struct backend, in_group);
}

static inline struct waiter *wait_queue_first_unmatched(const struct wait_queue *queue)
{
	return list_empty(&queue->unmatched) ? NULL : op_of(queue->unmatched.next);
}

static inline struct waiter *wait_queue_first(const struct wait_queue *queue)
{
	return queue->nr_matched ? op_of(queue->matched.next) : wait_queue_first_unmatched(queue);
}

static inline void waiter_refuse(struct waiter *waiter, const struct refusal *refusal)
{
	waiter->stage = refusal->stage;
	if (waiter->message)
		memcpy(waiter->message, refusal->message, sizeof(refusal->message));
	op_abort(&waiter->op, refusal->error);
}

static inline struct conn_group *member_group(const struct route_member *member)
{
	return container_of(member, struct conn_group, member);
}

static inline struct fin_loop *group_loop(const struct conn_group *group)
{
	return group->pool->handle.loop;
}

static inline bool group_has_choice(const struct conn_group *group)
{
	return group->nr_listed > 1;
}

/* An estimate or the health of a backend has changed. */
static inline void group_recheck_idle(struct conn_group *group)
{
	if (!group->pool->handle.closing)
		alarm_start(group_loop(group), &group->recheck_idle, 0);
}

static inline void group_get(struct conn_group *group)
{
	group->refs++;
}

static inline void group_put(struct conn_group *group)
{
	if (!--group->refs)
		group->ops->release(group);
}

#endif
