/* SPDX-License-Identifier: MIT */
/*
 * Counting connections against a limit. Each connection takes one slot of its route and one of its
 * pool, so both have one of these. So does its backend, for the statistics.
 */
#ifndef POOL_SLOTS_H
#define POOL_SLOTS_H

#include <finloop/metrics.h>

#include "pool/conn_state.h"
#include "util/list.h"

#define DEFAULT_MAX_TOTAL     400
#define DEFAULT_MAX_PER_ROUTE 100

/* What fin_route_begin_long() has counted against one limit. */
struct long_leases {
	uint32_t count;
	uint64_t refused_ns; /* When it last refused a caller that waits, or 0. */
};

struct slots {
	uint32_t used;
	uint32_t reserved; /* Those of the used that count against no limit. */
	uint32_t late;	   /* The leases that wait for a late answer. */
	struct long_leases long_leases;
	/* These three are for connections that carry several leases: see shared_lease.c. */
	uint32_t nr_with_room; /* A pool's is always 0, and only a backend has the other two. */
	uint32_t extra_leases; /* Those beyond the first of each connection. */
	struct list with_room;
	uint32_t count[CONN_CLOSED];
	struct list conns[CONN_CLOSED]; /* Each is in the order of entering that state. */
	struct fin_pool_stats stats;	/* The limit, which is stats.max, and the counters. */
};

static inline void slots_init(struct slots *slots, uint32_t max)
{
	for (int state = 0; state < CONN_CLOSED; state++)
		list_init(&slots->conns[state]);
	list_init(&slots->with_room);
	slots->stats.max = max;
}

static inline void slots_add(struct slots *slots, enum conn_state state, struct list *link)
{
	slots->used += state != CONN_DEAD;
	slots->count[state]++;
	list_append(&slots->conns[state], link);
}

static inline void slots_remove(struct slots *slots, enum conn_state state, struct list *link)
{
	slots->used -= state != CONN_DEAD;
	slots->count[state]--;
	list_remove(link);
}

/* Whether another lease may wait for a late answer. The rest of a limit is for those on time. */
static inline bool late_fits(uint32_t late, uint64_t max)
{
	return late < max / 2;
}

/* The connections that acquires share. */
static inline uint32_t slots_shared(const struct slots *slots)
{
	return slots->used - slots->reserved;
}

/* How many more connections fit. It is negative for a while after the limit is lowered. */
static inline int64_t slots_remaining(const struct slots *slots)
{
	return (int64_t)slots->stats.max - slots_shared(slots);
}

/* How many connections an acquire could have now. */
static inline uint32_t slots_available(const struct slots *slots)
{
	return slots->count[CONN_IDLE] + slots->nr_with_room;
}

/* The link of the connection to close first when a slot is needed, or NULL if all are in use. */
static inline struct list *slots_first_to_evict(const struct slots *slots)
{
	if (slots->count[CONN_ORPHANED])
		return slots->conns[CONN_ORPHANED].next;
	/* Take the newest: the peer will close the oldest soonest, which gives a timeout sample. */
	if (slots->count[CONN_PARTIAL])
		return slots->conns[CONN_PARTIAL].prev;
	if (slots->count[CONN_HELD_BACK])
		return slots->conns[CONN_HELD_BACK].prev;
	return slots->count[CONN_IDLE] ? slots->conns[CONN_IDLE].next : NULL;
}

#endif
