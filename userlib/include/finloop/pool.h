/* SPDX-License-Identifier: MIT */
/* A pool of connections that closes each one the moment its peer does. It knows no protocol. */
#ifndef FINLOOP_POOL_H
#define FINLOOP_POOL_H

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_pool;
struct fin_route;

/**
 * enum fin_watcher - How a pool learns that a peer has closed.
 * @FIN_WATCHER_AUTO: as FINLOOP_WATCHER says; by default finwatch if it can be opened, else poll
 * @FIN_WATCHER_FINWATCH: the kernel module, which reaps even while the process is stalled
 * @FIN_WATCHER_POLL: a poll on each idle connection, and a peek before handing it out
 */
enum fin_watcher {
	FIN_WATCHER_AUTO,
	FIN_WATCHER_FINWATCH,
	FIN_WATCHER_POLL,
};

/**
 * struct fin_pool_opts - Options of fin_pool_new().
 * @size: see FIN_OPTS()
 * @max_total: most connections in all, whether leased, idle or connecting (400)
 * @max_per_route: most on one route (100)
 * @max_waiters: most acquires in progress (65536)
 * @watcher: an &enum fin_watcher
 * @connect_timeout_ns: after which opening a connection fails with -ETIMEDOUT (10 s)
 */
struct fin_pool_opts {
	size_t size;
	uint32_t max_total;
	uint32_t max_per_route;
	uint32_t max_waiters;
	uint32_t watcher;
	uint64_t connect_timeout_ns;
};

/**
 * fin_pool_new() - Create a pool, which is a handle. Its idle connections keep no loop alive.
 * @loop: the loop
 * @pool: receives it
 * @opts: options, or NULL
 *
 * fin_close() cancels its acquires, closes its idle connections and frees its routes. Leased
 * streams stay their holders', and releasing one then closes it.
 *
 * Return: 0, -EINVAL, -ENOMEM, -FIN_EWATCHER, -FIN_ECLOSED or -FIN_EFORKED. If finwatch was asked
 * for by name, also -FIN_ENOMODULE or the error from opening the device.
 */
int fin_pool_new(struct fin_loop *loop, struct fin_pool **pool, const struct fin_pool_opts *opts);

/**
 * fin_pool_watcher() - Name the watcher that a pool uses.
 * @pool: the pool
 *
 * Return: "finwatch" or "poll".
 */
const char *fin_pool_watcher(const struct fin_pool *pool);

/**
 * fin_pool_route() - Find or create a route: the connections to one place that are interchangeable.
 * @pool: the pool
 * @route: receives it, valid until fin_route_put() or the pool's close callback
 * @target: an address, as for fin_addr_parse()
 * @key: tells apart connections to one target, such as by user; NULL is the same as ""
 *
 * Return: 0, -FIN_EADDRESS, -ENOMEM or -FIN_ECLOSED.
 */
int fin_pool_route(struct fin_pool *pool, struct fin_route **route, const char *target,
		   const char *key);

/**
 * fin_route_put() - Give up what one fin_pool_route() returned. Optional if routes are few.
 * @route: the route, which the pool frees once it has no holder, connection or acquire
 */
void fin_route_put(struct fin_route *route);

/**
 * fin_pool_acquire() - Lease a connection: the most recently used idle one, or else a new one.
 * @route: where to
 * @cb: gets the stream, or the error from connecting
 * @ctx: its argument
 *
 * At a limit, acquires wait and are served in order of arrival; at the total limit an idle
 * connection of another route makes room. Bound the wait with fin_op_deadline().
 *
 * The connection is checked just before @cb, and is not handed out if a FIN, a reset or stray bytes
 * had arrived by then. (Bytes on a new connection are a greeting, and not stray.) If time passes
 * before the first write goes out it is checked again, and that write fails with -FIN_ENOTSENT.
 *
 * Return: the operation, or -EAGAIN if max_waiters are waiting.
 */
fin_op fin_pool_acquire(struct fin_route *route, fin_stream_cb cb, void *ctx);

/**
 * fin_pool_release() - End a lease, and offer the connection for reuse.
 * @stream: from fin_pool_acquire(); not to be used again
 *
 * Its callbacks and timeouts are forgotten. Writes still queued go out first. A connection that
 * has unread input, has failed, or is shut down or closing is not kept.
 */
void fin_pool_release(struct fin_stream *stream);

/**
 * fin_pool_discard() - End a lease, and close the connection. fin_close() does the same.
 * @stream: from fin_pool_acquire()
 */
void fin_pool_discard(struct fin_stream *stream);

/**
 * struct fin_pool_stats - Figures of a pool or of one route.
 * @size: set by the caller to the size of this struct
 * @leased: connections that callers hold
 * @available: idle connections
 * @connecting: connections being opened
 * @pending: acquires in progress
 * @max: the limit on the sum of the first three
 * @opened: connections made so far
 * @reused: leases of a connection that had been idle
 * @reaped: connections that the pool closed for a FIN, a reset or stray bytes
 */
struct fin_pool_stats {
	size_t size;
	uint64_t leased;
	uint64_t available;
	uint64_t connecting;
	uint64_t pending;
	uint64_t max;
	uint64_t opened;
	uint64_t reused;
	uint64_t reaped;
};

/**
 * fin_pool_get_stats() - Read a pool's figures.
 * @pool: the pool
 * @stats: receives them
 */
void fin_pool_get_stats(const struct fin_pool *pool, struct fin_pool_stats *stats);

/**
 * fin_route_get_stats() - Read one route's figures.
 * @route: the route
 * @stats: receives them
 */
void fin_route_get_stats(const struct fin_route *route, struct fin_pool_stats *stats);

#ifdef __cplusplus
}
#endif

#endif
