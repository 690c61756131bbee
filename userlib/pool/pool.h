/* SPDX-License-Identifier: MIT */
/*
 * A pool's insides. Acquires wait on their route, and connections are not tied to the acquire that
 * caused them: whichever is ready first goes to the oldest. Connections and acquires each hold
 * their route.
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include <finloop/pool.h>
#include <finloop/watch.h>

#include "net/stream.h"

enum conn_state {
	CONN_CONNECTING,
	CONN_LEASED, /* also after a release, until its last writes have gone */
	CONN_IDLE,
	CONN_GONE, /* no longer the pool's, and not counted */
};

/* Kept alike for each route and for the whole pool. */
struct tally {
	uint32_t conns[CONN_GONE];
	uint32_t pending;
	uint32_t max;
	uint64_t opened;
	uint64_t reused;
	uint64_t reaped;
};

#define tally_add(route, field, n) ((route)->tally.field += (n), (route)->pool->tally.field += (n))

struct conn {
	struct stream_owner owner;
	struct fin_route *route; /* NULL once gone */
	enum conn_state state;
	struct list in_route; /* on the lists for its state, in the order that it got there */
	struct list in_pool;
	fin_op connect;
	struct fin_stream *stream; /* frees the conn; until there is one, the connect does */
	bool was_idle;
	uint64_t checked_ns;

	const struct watcher_ops *watcher;
	struct fin_watch watch;
	struct io poll;
};

/* An acquire. It is linked by its task. */
struct waiter {
	struct op op;
	struct fin_pool *pool;	 /* held until the callback */
	struct fin_route *route; /* NULL once it has left the queue */
	fin_stream_cb cb;
	uint64_t arrival;
	bool covered;
};

OP_FITS(struct waiter);

struct fin_route {
	struct fin_pool *pool;
	struct fin_route *next_in_bucket;
	uint64_t hash;
	size_t holds;
	struct tally tally;
	struct list conns[CONN_GONE];

	/* One queue in two parts: the oldest, one for each connect under way, and the rest. */
	struct list covered;
	struct list uncovered;
	uint32_t nr_covered;

	uint64_t turn;		/* the arrival of the waiter that it can serve next */
	size_t heap_index;	/* in pool->turns, or 0 if it can serve none */
	struct list overbooked; /* on the pool's list while it has more connects than waiters */

	struct fin_addr addr;
	char name[]; /* the target, a NUL, the key */
};

struct fin_pool {
	struct handle handle;
	struct fin_pool_opts opts; /* with the defaults filled in */
	struct tally tally;
	struct list conns[CONN_GONE];

	struct fin_route **buckets;
	struct fin_route **turns; /* a heap from index 1, earliest turn first */
	size_t capacity;	  /* of both, and a power of two */
	size_t nr_routes;
	size_t nr_turns;

	struct task serve;
	struct list overbooked;
	uint64_t arrivals;
	struct finwatcher *finwatcher; /* NULL when polling */
};

/*
 * A watcher calls conn_reap() when an idle connection stirs. Leasing and checking are the same for
 * both, through conn->watch.
 */
struct watcher_ops {
	/* The connection has become idle. Returns false if it has stirred already. */
	bool (*idle)(struct conn *conn);
	void (*remove)(struct conn *conn);
};

static inline uint32_t tally_total(const struct tally *tally)
{
	return tally->conns[CONN_CONNECTING] + tally->conns[CONN_LEASED] + tally->conns[CONN_IDLE];
}

static inline struct fin_loop *pool_loop(const struct fin_pool *pool)
{
	return pool->handle.loop;
}

/* route.c */
struct fin_route *route_hold(struct fin_route *route);
void routes_for_each(struct fin_pool *pool, void (*fn)(struct fin_route *route));
void routes_free(struct fin_pool *pool);

/* turns.c */
void turns_set(struct fin_route *route, uint64_t turn);
void turns_remove(struct fin_route *route);

/* acquire.c */
void route_update(struct fin_route *route);
void route_cancel_waiters(struct fin_route *route);
struct waiter *route_oldest_waiter(const struct fin_route *route);
void waiter_finish(struct waiter *waiter, struct fin_stream *stream, int error);
void pool_serve(struct task *task);

/* conn.c */
int conn_open(struct fin_route *route);
struct fin_stream *conn_lease(struct conn *conn);
void conn_reap(struct conn *conn);
void conn_evict(struct conn *conn);

/* poll_watcher.c */
void poll_watcher_add(struct conn *conn);

/* finwatcher.c */
int finwatcher_open(struct fin_pool *pool);
bool finwatcher_add(struct finwatcher *finwatcher, struct conn *conn);
void finwatcher_stop(struct finwatcher *finwatcher);
void finwatcher_close(struct finwatcher *finwatcher);

#endif
