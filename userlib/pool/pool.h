/* SPDX-License-Identifier: MIT */
/*
 * A pool's insides. Acquires wait on their route, and connections are not tied to the acquire that
 * caused them: whichever is ready first goes to the oldest. Connections and acquires each hold
 * their route.
 */
#ifndef POOL_POOL_H
#define POOL_POOL_H

#include <finloop/metrics.h>
#include <finloop/watch.h>

#include "net/stream.h"
#include "pool/estimate.h"

enum conn_state {
	CONN_CONNECTING, /* or being prepared */
	CONN_STRAGGLING, /* the same, but slow and with no waiter: nobody counts on it */
	CONN_LEASED,	 /* also after a release, until its last writes have gone */
	CONN_IDLE,
	CONN_JUDGING, /* bytes have come, and it will be idle or gone in an iteration or two */
	CONN_ASIDE,   /* idle, and not to be used: near the peer's timeout, or amid a message */
	CONN_GONE,    /* no longer the pool's, and not counted */
};

/* Kept alike for each route and for the whole pool. */
struct tally {
	uint32_t conns[CONN_GONE];
	struct list lists[CONN_GONE]; /* in the order that they came into the state */
	struct fin_pool_stats stats;  /* but for what conns and the estimate say */
};

#define tally_add(route, field, n) ((route)->tally.field += (n), (route)->pool->tally.field += (n))

struct keepalive {
	struct alarm alarm;
	uint64_t idle_ns;      /* 0 if the peer is not checked */
	uint64_t suspected_ns; /* the time of the last check if the peer owed an answer, or 0 */
	bool backoff_limited;
};

struct conn {
	struct stream_owner owner;
	struct fin_route *route; /* NULL once gone */
	enum conn_state state;
	struct list in_route;
	struct list in_pool;
	struct alarm alarm; /* whatever is due next in this state */
	struct list in_backlog;
	fin_op connect; /* 0 while it waits for room in a backlog */
	/* The stream frees the conn. Without one the connect does, or else conn_close(). */
	struct fin_stream *stream;
	bool slow; /* to connect */
	bool retry_on_failure;
	struct keepalive keepalive;
	uint64_t opened_ns;
	uint64_t expires_ns; /* of the connect, and then of the connection */
	void *user_state;
	fin_cb destroy_user_state;

	/* Of the lease. */
	uint64_t checked_ns;
	char *label; /* a block */
	bool was_idle;

	/* While idle. */
	struct idle_spell spell;
	uint64_t announced_ns;
	bool listening; /* we read it ourselves, and the watcher does not watch */
	char *stray;	/* a block, with what the judge has not accepted */
	size_t stray_len;

	const struct watcher_ops *watcher;
	struct fin_watch watch;
};

/* An acquire. It is linked by its task, and its block is its label. */
struct waiter {
	struct op op;
	struct fin_pool *pool;	 /* held until the callback */
	struct fin_route *route; /* NULL once it has left the queue */
	fin_stream_cb cb;
	uint64_t arrival;
	uint64_t started_ns;
	enum fin_acquire_stage stage;
	enum fin_acquire_stage *user_stage;
	bool covered;
	bool wants_new;
};

OP_FITS(struct waiter);

struct fin_route {
	struct fin_pool *pool;
	struct fin_route *next_in_bucket;
	uint64_t hash;
	size_t holds;
	struct tally tally;

	/* One queue in two parts: the oldest, one for each connection on its way, and the rest. */
	struct list covered;
	struct list uncovered;
	uint32_t nr_covered;

	uint64_t turn;	   /* the arrival of the waiter that it can serve next */
	size_t heap_index; /* in pool->turns, or 0 if it can serve none */

	/* While either is set, the route holds itself. */
	uint32_t own_max;
	uint32_t warm;
	struct alarm warm_up;
	uint64_t warm_delay_ns;

	struct estimate estimate;
	struct alarm review; /* of its idle connections, after the estimate has changed */

	/* The connections that wait for room in a Unix socket's backlog, oldest first. */
	struct list backlog;
	struct alarm backlog_retry;
	uint64_t backlog_delay_ns;

	void *user_state;
	fin_cb destroy_user_state;
	void *owner_state;
	fin_cb destroy_owner_state;

	struct fin_addr addr; /* len is 0 for a name */
	char name[];	      /* the target, a NUL, the key */
};

struct fin_pool {
	struct handle handle;
	struct fin_pool_opts opts; /* with the defaults filled in */
	struct tally tally;

	struct fin_route **buckets;
	struct fin_route **turns; /* a heap from index 1, earliest turn first */
	size_t capacity;	  /* of both, and a power of two */
	size_t nr_routes;
	size_t nr_turns;

	struct task serve;
	uint64_t arrivals;
	struct op *drain;
	struct finwatcher *finwatcher; /* NULL when polling */
};

/*
 * A watcher calls conn_stirred() for a watched connection. Leasing and checking are the same for
 * both, through conn->watch.
 */
struct watcher_ops {
	/* The connection has become idle. Returns the FIN_WATCH flags if it has stirred already. */
	uint32_t (*idle)(struct conn *conn);
	void (*remove)(struct conn *conn);
};

static inline void tally_init(struct tally *tally, uint32_t max)
{
	for (int state = 0; state < CONN_GONE; state++)
		list_init(&tally->lists[state]);
	tally->stats.max = max;
}

/* How many more connections fit; below zero after a limit was lowered. */
static inline int64_t tally_room(const struct tally *tally)
{
	int64_t room = (int64_t)tally->stats.max;

	for (int state = 0; state < CONN_GONE; state++)
		room -= tally->conns[state];
	return room;
}

static inline uint64_t route_total(const struct fin_route *route)
{
	return route->tally.stats.max - tally_room(&route->tally);
}

static inline struct fin_loop *pool_loop(const struct fin_pool *pool)
{
	return pool->handle.loop;
}

static inline bool pool_is_ending(const struct fin_pool *pool)
{
	return pool->handle.closing || pool->drain;
}

static inline struct conn *conn_of(const struct fin_stream *stream)
{
	assert(stream->owner);
	return container_of(stream->owner, struct conn, owner);
}

static inline bool conn_is_opening(const struct conn *conn)
{
	return conn->state == CONN_CONNECTING || conn->state == CONN_STRAGGLING;
}

static inline bool conn_is_watched(const struct conn *conn)
{
	return (conn->state == CONN_IDLE || conn->state == CONN_ASIDE) && !conn->listening;
}

/* route.c */
void routes_for_each(const struct fin_pool *pool, void (*fn)(struct fin_route *route, void *arg),
		     void *arg);
void route_stop_alarms(struct fin_route *route);
void routes_free(struct fin_pool *pool);

/* turns.c */
void turns_set(struct fin_route *route, uint64_t turn);
void turns_remove(struct fin_route *route);

/* acquire.c */
void route_update(struct fin_route *route);
struct waiter *route_oldest_waiter(const struct fin_route *route);
void waiter_serve(struct waiter *waiter, struct conn *conn);
void pool_serve(struct task *task);

/* limit.c */
struct conn *route_spare(const struct fin_route *route);
struct conn *pool_spare(const struct fin_pool *pool);
void route_keep_warm(struct fin_route *route);
void route_warm_up(struct alarm *alarm);

/* pool.c */
void pool_check_drained(struct fin_pool *pool);

/* conn.c */
extern const struct stream_owner_ops conn_owner_ops;
void conn_set_state(struct conn *conn, enum conn_state state);
void conn_set_alarm(struct conn *conn, void (*ring)(struct alarm *alarm), uint64_t due_ns);
void conn_disown(struct conn *conn, enum fin_close_reason reason);
void conn_close(struct conn *conn, enum fin_close_reason reason);
uint32_t conn_news(const struct conn *conn);
bool conn_is_fit(const struct conn *conn);
void conn_forget_user(struct conn *conn);
void conn_begin_lease(struct conn *conn, char *label);

/* open.c */
int conn_open(struct fin_route *route);
int conn_connect(struct conn *conn);
enum fin_acquire_stage conn_stage(const struct conn *conn);
void conn_fail(struct conn *conn, int error);

/* backlog.c */
void backlog_wait(struct conn *conn);
void backlog_retry(struct alarm *alarm);
void backlog_connected(struct conn *conn);
void backlog_remove(struct conn *conn);

/* keepalive.c */
void keepalive_start(struct conn *conn);
void keepalive_stop(struct conn *conn);

/* idle.c */
void conn_park(struct fin_stream *stream);
void conn_rest(struct conn *conn, uint64_t now_ns);
void conn_review(struct conn *conn, uint64_t now_ns);
bool conn_take(struct conn *conn);
void conn_reap(struct conn *conn, uint32_t flags, uint64_t when_ns);
void route_review(struct alarm *alarm);

/* judge.c */
void conn_stirred(struct conn *conn, uint32_t flags, uint64_t when_ns);
void conn_delivered(struct stream_owner *owner);

/* stats.c */
void histogram_add(struct fin_histogram *histogram, uint64_t duration_ns);

#define tally_time(route, field, duration_ns)                     \
	(histogram_add(&(route)->tally.stats.field, duration_ns), \
	 histogram_add(&(route)->pool->tally.stats.field, duration_ns))

/* poll_watcher.c */
void poll_watcher_add(struct conn *conn);

/* finwatcher.c */
int finwatcher_open(struct fin_pool *pool);
bool finwatcher_add(struct finwatcher *finwatcher, struct conn *conn);
void finwatcher_stop(struct finwatcher *finwatcher);
void finwatcher_close(struct finwatcher *finwatcher);

#endif
