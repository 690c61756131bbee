/* SPDX-License-Identifier: MIT */
/* The statistics of pools as structs, and a service's metrics as Prometheus text. */
#ifndef FINLOOP_METRICS_H
#define FINLOOP_METRICS_H

#include <finloop/addr.h>
#include <finloop/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_counter;
struct fin_gauge;
struct fin_group;
struct fin_metrics;

/**
 * enum fin_close_reason - Why a pooled connection was closed.
 * @FIN_CLOSED_DISCARD: its holder discarded, detached or closed it, or left it unfit
 * @FIN_CLOSED_FIN: the peer closed it
 * @FIN_CLOSED_RESET: it was reset, or keepalive gave up
 * @FIN_CLOSED_STRAY: bytes came that nobody had asked for
 * @FIN_CLOSED_IDLE: it was idle too long
 * @FIN_CLOSED_LIFETIME: it was too old, or its name no longer had its address
 * @FIN_CLOSED_ROOM: to make room for another, or because a limit was lowered
 * @FIN_CLOSED_POOL: the pool was drained or closed
 * @FIN_CLOSE_REASONS: how many there are
 */
enum fin_close_reason {
	FIN_CLOSED_DISCARD,
	FIN_CLOSED_FIN,
	FIN_CLOSED_RESET,
	FIN_CLOSED_STRAY,
	FIN_CLOSED_IDLE,
	FIN_CLOSED_LIFETIME,
	FIN_CLOSED_ROOM,
	FIN_CLOSED_POOL,
	FIN_CLOSE_REASONS
};

#define FIN_HISTOGRAM_BUCKETS 8

/**
 * struct fin_histogram - Durations.
 * @count: how many
 * @sum_ns: their sum
 * @buckets: how many were up to 10 us, how many more up to 100 us, and so on by tens to 10 s; and
 *	how many were longer
 */
struct fin_histogram {
	uint64_t count;
	uint64_t sum_ns;
	uint64_t buckets[FIN_HISTOGRAM_BUCKETS];
};

/**
 * struct fin_pool_stats - Statistics of a pool, of one route or of one backend.
 * @size: set by the caller to the size of this struct; zero means as far as @learned_timeout_ns
 * @leased: connections that callers hold
 * @available: idle connections that an acquire could get
 * @held_back: idle ones that it could not: near the peer's timeout, reserved, or with bytes being
 *	judged
 * @connecting: connections being opened or prepared
 * @max: the limit on the sum of those four, not counting those of fin_pool_reserve()
 * @pending: acquires in progress
 * @opened: connections made and prepared so far
 * @reused: leases of a connection that had been idle
 * @failed: connections that could not be made or prepared
 * @out_of_ports: those of them that found no local port
 * @timed_out: acquires that met their deadline
 * @overdue: leases that were held too long
 * @unwatched: connections that were polled because finwatch could not take them
 * @closed: opened connections that have gone, by &enum fin_close_reason
 * @acquire_wait: from an acquire to its lease
 * @fin_to_close: from the FIN on an idle connection to its close. finwatch has the kernel's time of
 *	the FIN. A poll knows only when the loop saw it, so it does not show a stall.
 * @learned_timeout_ns: the peer's idle timeout, or FIN_NEVER if not known; of several, the shortest
 * @failing: backends whose last connect has failed or was slow, or whose last lease was reported
 * @reported: leases whose holders reported a failure of the backend
 * @reclaimed: overdue leases that gave up their slots because the peer had closed
 * @unread: requests that crossed the peer's close, so that it is very unlikely to have read them
 * @late: leases that were given time for an answer that had missed its deadline
 * @moved: connections that came from another loop's pool. They count as opened only there.
 */
struct fin_pool_stats {
	size_t size;
	uint64_t leased;
	uint64_t available;
	uint64_t held_back;
	uint64_t connecting;
	uint64_t max;
	uint64_t pending;
	uint64_t opened;
	uint64_t reused;
	uint64_t failed;
	uint64_t out_of_ports;
	uint64_t timed_out;
	uint64_t overdue;
	uint64_t unwatched;
	uint64_t closed[16];
	struct fin_histogram acquire_wait;
	struct fin_histogram fin_to_close;
	uint64_t learned_timeout_ns;
	uint64_t failing;
	uint64_t reported;
	uint64_t reclaimed;
	uint64_t unread;
	uint64_t late;
	uint64_t moved;
};

/**
 * fin_pool_get_stats() - Read a pool's statistics.
 * @pool: the pool
 * @stats: receives them
 */
void fin_pool_get_stats(const struct fin_pool *pool, struct fin_pool_stats *stats);

/**
 * fin_route_get_stats() - Read one route's statistics.
 * @route: the route
 * @stats: receives them
 */
void fin_route_get_stats(const struct fin_route *route, struct fin_pool_stats *stats);

/**
 * fin_route_get_backend() - Read the address and the statistics of one of a route's backends.
 * @route: the route
 * @index: which, from 0. The order holds until the loop next runs.
 * @addr: receives its address, or NULL
 * @stats: receives its statistics, or NULL. Those of acquires that wait, and the limit, are 0.
 *
 * A name has no backend until it has been looked up. An address that the name no longer has stays
 * until its last connection has closed.
 *
 * Return: 0, or -ENOENT if the route has no more.
 */
int fin_route_get_backend(const struct fin_route *route, size_t index, struct fin_addr *addr,
			  struct fin_pool_stats *stats);

/**
 * struct fin_metrics_opts - Options of fin_metrics_collect().
 * @size: see FIN_OPTS()
 * @wait_ns: how long to wait for a loop before it counts as stalled, or FIN_NEVER (1 s)
 * @max_routes: the most routes to list for each pool name, and the most backends, or SIZE_MAX for
 *	all. The busiest are listed, and the rest summed as route="other" (100)
 */
struct fin_metrics_opts {
	size_t size;
	uint64_t wait_ns;
	size_t max_routes;
};

/**
 * typedef fin_metrics_cb - The end of fin_metrics_collect(). May be NULL.
 * @ctx: the pointer that was given with it
 * @text: Prometheus's text format, with a NUL, valid until the callback returns; NULL on error
 * @len: its length; or -ENOMEM, or the error of a cancel or deadline
 */
typedef void (*fin_metrics_cb)(void *ctx, const char *text, ssize_t len);

/**
 * fin_metrics_collect() - Gather the metrics of all of a group's loops, or of one loop.
 * @loop: the caller's loop, which need not be in the group
 * @group: the group. NULL means the group that @loop is in or, if it is in none, @loop alone. The
 *	group may be joined while the operation is in progress.
 * @opts: options, or NULL
 * @cb: gets the text
 * @ctx: its argument
 *
 * The text has every pool of those loops, the loops' own statistics, and the program's counters and
 * gauges. A loop that is stalled appears as it was when it last answered. A pool that has closed
 * and a loop that has stopped leave their counters in the sums, so that those never fall.
 *
 * Each loop's statistics are read as by fin_loop_get_stats(), which starts its max_lag_ns anew.
 *
 * Return: the operation.
 */
fin_op fin_metrics_collect(struct fin_loop *loop, struct fin_group *group,
			   const struct fin_metrics_opts *opts, fin_metrics_cb cb, void *ctx);

/**
 * struct fin_label - One label of a counter or gauge. A list of them ends with a NULL name.
 * @name: ASCII letters, digits and "_", not starting with a digit or with "__"
 * @value: any text, which is escaped. As in Prometheus, an empty one is the same as no label.
 */
struct fin_label {
	const char *name;
	const char *value;
};

/* A list of labels in place, for C: FIN_LABELS({ "method", "GET" }, { "code", code }). */
#define FIN_LABELS(...) ((const struct fin_label[]){ __VA_ARGS__, { NULL, NULL } })

/**
 * fin_metrics_counter() - Find or create a loop's part of one of the program's counters.
 * @loop: the loop, whose thread this must be
 * @counter: receives it. It starts at 0, and is valid until fin_loop_close() returns.
 * @name: ASCII letters, digits and "_", not starting with a digit. By custom it ends in "_total".
 * @help: any text, or NULL. The first that is given for a name is the one shown.
 * @labels: a list in any order, or NULL
 *
 * All arguments are copied. fin_metrics_collect() adds up the counters that have the same name and
 * labels on a group's loops. This call takes a lock, so on a hot path keep its result.
 *
 * Return: 0; -EINVAL if the name or a label's name is malformed, or a label is repeated or has a
 * NULL value; -EEXIST if the name is a gauge's, or starts with "finloop_pool_" or "finloop_loop";
 * -ENOMEM, -FIN_ETHREAD or -FIN_EFORKED.
 */
int fin_metrics_counter(struct fin_loop *loop, struct fin_counter **counter, const char *name,
			const char *help, const struct fin_label *labels);

/**
 * fin_counter_add() - Add to a counter. This takes no lock, and touches nothing of another loop's.
 * @counter: the counter, whose loop's thread this must be
 * @amount: how much
 */
void fin_counter_add(struct fin_counter *counter, uint64_t amount);

/**
 * fin_metrics_gauge() - As fin_metrics_counter(), for a value that can fall.
 * @loop: the loop, whose thread this must be
 * @gauge: receives it. It leaves the sum when its loop is closed.
 * @name: its name
 * @help: any text, or NULL
 * @labels: a list in any order, or NULL
 *
 * Return: as fin_metrics_counter(), with -EEXIST if the name is a counter's.
 */
int fin_metrics_gauge(struct fin_loop *loop, struct fin_gauge **gauge, const char *name,
		      const char *help, const struct fin_label *labels);

/**
 * fin_gauge_add() - Raise or lower a loop's part of a gauge.
 * @gauge: the gauge, whose loop's thread this must be
 * @amount: how much, which may be negative
 */
void fin_gauge_add(struct fin_gauge *gauge, int64_t amount);

/**
 * fin_gauge_set() - Set a loop's part of a gauge.
 * @gauge: the gauge, whose loop's thread this must be
 * @value: the value
 */
void fin_gauge_set(struct fin_gauge *gauge, int64_t value);

/**
 * fin_metrics_new() - Begin one report, on pools that the caller picks. It belongs to no thread.
 * @metrics: receives it
 *
 * Return: 0 or -ENOMEM.
 */
int fin_metrics_new(struct fin_metrics **metrics);

/**
 * fin_metrics_set_limit() - Say how many routes a report lists.
 * @metrics: the report
 * @limit: the most routes for each pool name, and the most backends. It is 100 at first, and can
 *	be 0, or SIZE_MAX for all. The busiest are listed, and the rest summed as route="other".
 */
void fin_metrics_set_limit(struct fin_metrics *metrics, size_t limit);

/**
 * fin_metrics_add() - Copy the statistics of a pool, its routes and their backends into a report.
 * @metrics: the report; several threads may add to it at once
 * @pool: the pool, whose thread this must be
 * @name: its "pool" label. Pools with one name, such as one on each loop, are added up. With NULL it
 *	is the name in the pool's options.
 *
 * Return: 0, or -ENOMEM, and then fin_metrics_text() fails too.
 */
int fin_metrics_add(struct fin_metrics *metrics, const struct fin_pool *pool, const char *name);

/**
 * fin_metrics_text() - Write a report in Prometheus's text format.
 * @metrics: the report
 * @text: receives the text, for the caller to free()
 *
 * Return: its length, or -ENOMEM.
 */
ssize_t fin_metrics_text(struct fin_metrics *metrics, char **text);

/**
 * fin_metrics_free() - Free a report.
 * @metrics: the report, or NULL
 */
void fin_metrics_free(struct fin_metrics *metrics);

#ifdef __cplusplus
}
#endif

#endif
