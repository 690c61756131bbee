/* SPDX-License-Identifier: MIT */
/* A pool that closes a connection as soon as it sees the peer close. It knows no protocol. */
#ifndef FINLOOP_POOL_H
#define FINLOOP_POOL_H

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_pool;
struct fin_pool_share;
struct fin_route;
struct fin_conn_hooks;
struct fin_connect_opts;

/**
 * enum fin_watcher - How a pool learns that a peer has closed.
 * @FIN_WATCHER_AUTO: as FINLOOP_WATCHER says; by default finwatch if it can be opened, else poll
 * @FIN_WATCHER_FINWATCH: the kernel module, which reaps even while the process is stalled
 * @FIN_WATCHER_POLL: a receive waits on each idle connection, and it is checked before it is
 *	handed out
 */
enum fin_watcher {
	FIN_WATCHER_AUTO,
	FIN_WATCHER_FINWATCH,
	FIN_WATCHER_POLL,
};

/**
 * enum fin_verdict - What bytes on an idle connection mean.
 * @FIN_VERDICT_EVICT: close the connection
 * @FIN_VERDICT_KEEP: they are all harmless and complete: forget them
 * @FIN_VERDICT_NEED_MORE: ask again when more have come. Meanwhile the connection is not handed out.
 */
enum fin_verdict {
	FIN_VERDICT_EVICT,
	FIN_VERDICT_KEEP,
	FIN_VERDICT_NEED_MORE,
};

/**
 * typedef fin_judge_cb - As the @judge of &struct fin_pool_opts.
 * @ctx: the pool's
 * @stream: the idle connection, which it may write to
 * @data: the bytes
 * @len: how many
 *
 * Return: what they mean.
 */
typedef enum fin_verdict (*fin_judge_cb)(void *ctx, struct fin_stream *stream, const void *data,
					 size_t len);

/**
 * struct fin_pool_opts - Options of fin_pool_new(). FIN_NEVER turns any of the times off.
 * @size: see FIN_OPTS()
 * @max_total: most connections in all, whether leased, idle or connecting (400)
 * @max_per_route: most on a route that has no limit of its own (100)
 * @max_waiters: most acquires in progress (65536)
 * @watcher: an &enum fin_watcher
 * @flags: FIN_POOL_OLDEST_FIRST and FIN_POOL_NO_LEARNING
 * @connect_timeout_ns: for looking up, connecting and preparing, together; then -ETIMEDOUT (10 s)
 * @acquire_timeout_ns: the deadline that each acquire starts with; then -ETIME (30 s)
 * @idle_timeout_ns: an idle connection is closed after this, unless needed to stay warm (60 s)
 * @lifetime_ns: a connection is not used beyond a random 80 to 100% of this (30 min)
 * @lease_timeout_ns: a lease held this long is counted, and reported to @overdue. From then on, if its
 *	peer has closed, it gives up its slot and its socket is shut down for writing (60 s)
 * @keepalive_ns: TCP probes a peer that has been silent this long, rounded up to seconds. If it
 *	answers neither probes nor data for twice as long, the stream fails with -ETIMEDOUT (30 s)
 * @prepare: gets each new connection before any acquire does, to push a filter or log in. It may
 *	use the stream freely, and ends, now or later, with fin_pool_prepared(). If the pool gives
 *	up first it closes the stream, which fin_on_close() tells the hook. May be NULL.
 * @judge: gets the bytes that have come on an idle connection since its last FIN_VERDICT_KEEP, up to
 *	16 KiB, after any filter. If NULL, they evict it. Bytes that a filter consumes never do.
 * @overdue: gets a stream whose lease is too old, once, with its label or "". May be NULL.
 * @ctx: the first argument of every hook
 * @conn_hooks: makes it a pool of another library's connections, as in conn.h; copied. The three
 *	hooks for streams must then be NULL, and so must @connect.
 * @connect: what to do to each socket before it connects, as in socket.h; copied
 * @late_timeout_ns: the time that fin_pool_await_late() gives; FIN_NEVER gives none (250 ms)
 * @share: limits that it shares with other pools, in place of @max_total and @max_per_route, which
 *	must then be 0
 * @name: its "pool" label in metrics; copied. Pools with one name are added up ("default")
 */
struct fin_pool_opts {
	size_t size;
	uint32_t max_total;
	uint32_t max_per_route;
	uint32_t max_waiters;
	uint16_t watcher;
	uint16_t flags;
	uint64_t connect_timeout_ns;
	uint64_t acquire_timeout_ns;
	uint64_t idle_timeout_ns;
	uint64_t lifetime_ns;
	uint64_t lease_timeout_ns;
	uint64_t keepalive_ns;
	void (*prepare)(void *ctx, struct fin_stream *stream);
	enum fin_verdict (*judge)(void *ctx, struct fin_stream *stream, const void *data,
				  size_t len);
	void (*overdue)(void *ctx, struct fin_stream *stream, const char *label);
	void *ctx;
	const struct fin_conn_hooks *conn_hooks;
	const struct fin_connect_opts *connect;
	uint64_t late_timeout_ns;
	struct fin_pool_share *share;
	const char *name;
};

#define FIN_POOL_OLDEST_FIRST 0x1U /* reuse the longest idle, not the most recently used */
#define FIN_POOL_NO_LEARNING  0x2U /* do not learn the peer's idle timeout */

/**
 * fin_pool_share_new() - Create limits for several pools together, such as one on each loop of a group.
 * @share: receives them, for the @share of &struct fin_pool_opts. Any thread may use it.
 * @max_total: as in &struct fin_pool_opts, for all the pools together; 0 gives the default
 * @max_per_route: the same, for their routes that have one target and key
 *
 * Any of the pools can use the whole of a limit. At a limit, an idle connection moves to the loop that
 * waits for one, with its TLS and its state, so the pools must prepare their connections alike. What
 * one of them learns of a backend's timeout and health, all know.
 *
 * Return: 0 or -ENOMEM.
 */
int fin_pool_share_new(struct fin_pool_share **share, uint32_t max_total, uint32_t max_per_route);

/**
 * fin_pool_share_free() - Give a share up. It lasts for as long as its pools do.
 * @share: the share, or NULL
 */
void fin_pool_share_free(struct fin_pool_share *share);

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
 * fin_pool_drain() - Refuse new acquires, serve those that wait, let the leases end, and close.
 * @pool: the pool
 * @cb: gets 0; or the error of a cancel or deadline, which closes the pool at once
 * @ctx: its argument
 *
 * Return: the operation, or -FIN_ECLOSED if the pool is draining or closing already.
 */
fin_op fin_pool_drain(struct fin_pool *pool, fin_result_cb cb, void *ctx);

/**
 * fin_pool_watcher() - Name the watcher that a pool uses.
 * @pool: the pool. Connections that finwatch cannot take, such as Unix ones, are polled anyway.
 *
 * Return: "finwatch" or "poll".
 */
const char *fin_pool_watcher(const struct fin_pool *pool);

/**
 * fin_pool_set_limits() - Change a pool's limits. Connections over them close as they become idle.
 * @pool: the pool
 * @max_total: as in &struct fin_pool_opts; 0 leaves it
 * @max_per_route: the same
 *
 * If the pool has a share, this changes the share's limits.
 */
void fin_pool_set_limits(struct fin_pool *pool, uint32_t max_total, uint32_t max_per_route);

/**
 * fin_pool_route() - Find or create a route: the connections that are interchangeable.
 * @pool: the pool
 * @route: receives it, valid until fin_route_put() or the pool's close callback
 * @target: as for fin_connect_name(), or up to 64 such with commas between them. Each address, and
 *	each address of a name, is a backend. A new connection looks its name up again, and so does
 *	a busy route, whose traffic leaves an address within 30 s after the name has lost it.
 * @key: tells apart connections to one target, such as by user; NULL is the same as "". It shows in
 *	the metrics, so it should be no secret.
 *
 * Return: 0, -FIN_EADDRESS, -E2BIG, -ENOMEM or -FIN_ECLOSED.
 */
int fin_pool_route(struct fin_pool *pool, struct fin_route **route, const char *target,
		   const char *key);

/**
 * fin_route_hold() - As fin_pool_route(), for a route that is at hand.
 * @route: the route
 *
 * Return: @route.
 */
struct fin_route *fin_route_hold(struct fin_route *route);

/**
 * fin_route_put() - Give up what one fin_pool_route() returned. Optional if routes are few.
 * @route: the route. With no holder, connection, acquire or limits of its own, it is freed, and its
 *	statistics and what it has learnt go with it.
 */
void fin_route_put(struct fin_route *route);

/**
 * fin_route_set_limits() - Give a route limits of its own.
 * @route: the route
 * @max: most connections, or 0 for the pool's max_per_route. It holds for all the pools of a share.
 * @warm: how many this pool keeps open, leased or not, while there is room. If the peer refuses or closes
 *	them, the pool tries again after 100 ms, doubling up to 5 s.
 */
void fin_route_set_limits(struct fin_route *route, uint32_t max, uint32_t warm);

/**
 * fin_route_expect_leases() - Say how many leases a route's next connection is likely to carry at once.
 * @route: the route
 * @count: how many; 0 stands for 1
 *
 * A burst of acquires opens as many connections as it needs at that rate. Without this call the rate is 1
 * at first. Each connection that opens, and fin_pool_set_max_leases(), correct it.
 */
void fin_route_expect_leases(struct fin_route *route, uint32_t count);

/**
 * fin_route_target() - Get a route's target.
 * @route: the route
 *
 * Return: its plain form, valid as long as the route.
 */
const char *fin_route_target(const struct fin_route *route);

/**
 * fin_route_key() - Get a route's key.
 * @route: the route
 *
 * Return: the key, valid as long as the route.
 */
const char *fin_route_key(const struct fin_route *route);

/**
 * fin_route_set_state() - Attach the caller's state to a route, as the pool's hooks may need.
 * @route: the route
 * @state: the state. An earlier one is the caller's again.
 * @destroy: gets it when the route is freed, and must not call the pool; may be NULL
 */
void fin_route_set_state(struct fin_route *route, void *state, fin_cb destroy);

/**
 * fin_route_state() - Get what fin_route_set_state() attached.
 * @route: the route
 *
 * Return: the state, or NULL.
 */
void *fin_route_state(const struct fin_route *route);

/**
 * fin_route_set_owner_state() - As fin_route_set_state(), in a second slot for the pool's owner.
 * @route: a route of a pool that the caller has created
 * @state: the state. An earlier one is the caller's again.
 * @destroy: gets it when the route is freed, and must not call the pool; may be NULL
 *
 * A library that shows its pool to its users, as the HTTP client does, keeps its state here and
 * leaves fin_route_set_state() to them.
 */
void fin_route_set_owner_state(struct fin_route *route, void *state, fin_cb destroy);

/**
 * fin_route_owner_state() - Get what fin_route_set_owner_state() attached.
 * @route: the route
 *
 * Return: the state, or NULL.
 */
void *fin_route_owner_state(const struct fin_route *route);

/**
 * enum fin_acquire_stage - What an acquire was waiting for when it failed.
 * @FIN_STAGE_ROOM: room in the pool
 * @FIN_STAGE_RESOLVE: the lookup of a name
 * @FIN_STAGE_CONNECT: a connect
 * @FIN_STAGE_PREPARE: the prepare hook
 */
enum fin_acquire_stage {
	FIN_STAGE_ROOM,
	FIN_STAGE_RESOLVE,
	FIN_STAGE_CONNECT,
	FIN_STAGE_PREPARE,
};

/**
 * struct fin_acquire_opts - Options of fin_pool_acquire().
 * @size: see FIN_OPTS()
 * @label: names the caller if the lease is overdue; copied
 * @flags: FIN_ACQUIRE_NEW, to insist on a connection that has just been made, as for a retry
 * @stage: receives how far it had come, if it fails; lent until the callback
 * @message: FIN_MESSAGE_MAX bytes, which receive the text of fin_conn_refused() or else ""; lent
 *	until the callback
 */
struct fin_acquire_opts {
	size_t size;
	const char *label;
	uint64_t flags;
	enum fin_acquire_stage *stage;
	char *message;
};

#define FIN_ACQUIRE_NEW 0x1U
#define FIN_MESSAGE_MAX 256

/**
 * fin_pool_acquire() - Lease a connection: an idle one, or else a new one.
 * @route: where to
 * @opts: options, or NULL
 * @cb: gets the stream; or the error from looking up, connecting or preparing, -FIN_ENOPORTS, or
 *	-ETIME. fin_op_deadline() replaces the pool's acquire timeout. If NULL, the lease is
 *	released at once.
 * @ctx: its argument
 *
 * The backend that is least in use gets the lease, and a connect that fails moves on to the next. At
 * a limit, a route's acquires wait and are served in order of arrival; at the total limit an idle
 * connection of another route makes room. A Unix socket whose backlog is full is waited for, within
 * the connect timeout. While every backend keeps refusing, one connect is tried at least every
 * 100 ms, and the acquires in between fail at once with its error.
 *
 * The connection is checked just before @cb, and is not handed out if a FIN, a reset or stray bytes
 * had arrived by then. (Bytes on a new connection are a greeting, and not stray.) If time passes
 * before the first write goes out it is checked again, and that write fails with -FIN_ENOTSENT.
 *
 * Return: the operation; -EAGAIN if max_waiters are waiting; or -EINVAL.
 */
fin_op fin_pool_acquire(struct fin_route *route, const struct fin_acquire_opts *opts,
			fin_stream_cb cb, void *ctx);

/**
 * fin_pool_release() - End a lease, and offer the connection for reuse.
 * @stream: from fin_pool_acquire(); not to be used again
 *
 * Its read and close callbacks and its timeouts are forgotten; its filters and state stay. Writes
 * still queued go out first, within the time that fin_stream_end() allows, and get their callbacks.
 * A connection that has failed, is shut down or closing, or is in a fin_stream_read_into(), is not
 * kept. Unread input counts as arriving while idle.
 */
void fin_pool_release(struct fin_stream *stream);

/**
 * fin_pool_release_for() - As fin_pool_release(), when the peer has announced its idle timeout.
 * @stream: from fin_pool_acquire()
 * @timeout_ns: that timeout, or 0. The connection is not reused from 80% of it, less a round trip.
 */
void fin_pool_release_for(struct fin_stream *stream, uint64_t timeout_ns);

/**
 * fin_pool_reserve() - As fin_pool_release_for(), but keep the connection for the caller alone.
 * @stream: from fin_pool_acquire(). Until fin_pool_take_reserved(), it may only be closed or asked
 *	for its route and its state.
 * @timeout_ns: as for fin_pool_release_for()
 *
 * This is for a connection that carries one user's state, such as a login. The pool watches it and
 * closes it as it does any idle one, which the destroy function of fin_pool_set_state() tells. From
 * now on no acquire gets it, however its later leases end, and it counts against no limit.
 */
void fin_pool_reserve(struct fin_stream *stream, uint64_t timeout_ns);

/**
 * fin_pool_take_reserved() - Lease a reserved connection again, if it passes an acquire's checks.
 * @stream: from fin_pool_reserve()
 *
 * It does not wait, so a connection fails if it is near the peer's idle timeout, or has input that has
 * yet to be judged. It also fails once the pool is draining.
 *
 * Return: 0; -FIN_ECLOSED, and then the pool closes the stream; or -FIN_EFORKED.
 */
int fin_pool_take_reserved(struct fin_stream *stream);

/**
 * fin_pool_exempt() - Stop counting a lease against the limits, as one for an endless stream.
 * @stream: from fin_pool_acquire(). The lease goes on, and the connection is closed when it ends.
 */
void fin_pool_exempt(struct fin_stream *stream);

/**
 * fin_route_begin_long() - Ask for one of the places for leases that may last for long.
 * @route: the route. Hold it until fin_route_end_long().
 * @waits: whether the caller, if refused, asks again within half a second until it succeeds
 *
 * Such places are seven eighths of the route's limit and of the pool's, in all the pools of a share.
 * A caller that has one before it acquires leaves the rest to short leases.
 *
 * Return: 0, or -EAGAIN if there is none.
 */
int fin_route_begin_long(struct fin_route *route, bool waits);

/**
 * fin_route_end_long() - Give back what one fin_route_begin_long() has given.
 * @route: the route
 */
void fin_route_end_long(struct fin_route *route);

/**
 * fin_route_wanted_since() - Tell whether anyone waits who would be served if one of its leases ended.
 * @route: the route. The acquire that waits may be another route's, or another pool's in its share.
 * @is_long: whether that lease has a place from fin_route_begin_long(), which others may wait for too
 *
 * Return: when the wait began, to compare with fin_now(); or FIN_NEVER if nobody waits.
 */
uint64_t fin_route_wanted_since(const struct fin_route *route, bool is_long);

/**
 * fin_pool_discard() - End a lease, and close the connection. fin_close() does the same.
 * @stream: from fin_pool_acquire()
 */
void fin_pool_discard(struct fin_stream *stream);

/**
 * fin_pool_detach() - End a lease, and keep the connection. The pool gives up its slot.
 * @stream: from fin_pool_acquire(); from now on an ordinary stream, for the caller to close
 *
 * It is paused, and its read and close callbacks and its timeouts are forgotten. Its filters, its
 * unread input and the pool's keepalive stay. The pool counts it as discarded.
 */
void fin_pool_detach(struct fin_stream *stream);

/**
 * fin_pool_fail() - As fin_pool_discard(), and report that the connection's backend is failing.
 * @stream: from fin_pool_acquire()
 *
 * While the route has another backend that is healthy, this one is left out. After a delay it gets
 * one lease at a time, until one of them ends without this call.
 */
void fin_pool_fail(struct fin_stream *stream);

/**
 * fin_pool_answered() - Report that the backend has begun to answer a lease's request.
 * @stream: from fin_pool_acquire(). The lease goes on.
 *
 * It does nothing after fin_pool_unanswered() in the same lease, so a late answer does not count.
 */
void fin_pool_answered(struct fin_stream *stream);

/**
 * fin_pool_unanswered() - Report that a lease's request has timed out or was dropped.
 * @stream: from fin_pool_acquire(). The lease goes on.
 *
 * One such request may be to blame itself. After two in a row, with no fin_pool_answered() since they
 * began, the backend is left out as by fin_pool_fail(), until it answers a request in time.
 */
void fin_pool_unanswered(struct fin_stream *stream);

/**
 * fin_pool_set_max_leases() - Say how many leases a connection can carry at once.
 * @stream: as a hook got it, or from fin_pool_acquire()
 * @max: how many, which is 1 at first; or 0 to have it closed when the leases that it has have ended
 *
 * While it has room, an acquire gets the same stream again, before any idle connection. Its holders
 * share its reading and writing, and each calls fin_pool_release(). Only the last release makes it idle.
 * Closing or detaching it ends all its leases. The limits and the statistics go on counting connections.
 *
 * It gets no more leases once its peer has closed or its lifetime is over, nor while its backend is left
 * out or its slot is needed elsewhere. It is overdue when its latest lease is.
 * Acquires in one iteration and one millisecond share one look at its socket.
 */
void fin_pool_set_max_leases(struct fin_stream *stream, uint32_t max);

/**
 * fin_pool_lease() - Get the number of a connection's latest lease.
 * @stream: from fin_pool_acquire(), in whose callback this is that acquire's lease
 *
 * Return: the number.
 */
uint64_t fin_pool_lease(const struct fin_stream *stream);

/**
 * fin_pool_lease_unanswered() - As fin_pool_unanswered(), for one of a connection's several leases.
 * @stream: from fin_pool_acquire()
 * @lease: from fin_pool_lease(). Report it once, and report no answer to it afterwards.
 */
void fin_pool_lease_unanswered(struct fin_stream *stream, uint64_t lease);

/**
 * fin_pool_set_judge() - Give one connection a judge hook of its own, as for the protocol that it has chosen.
 * @stream: as the prepare hook got it, or from fin_pool_acquire()
 * @judge: the hook, or NULL for the pool's
 */
void fin_pool_set_judge(struct fin_stream *stream, fin_judge_cb judge);

/**
 * fin_pool_await_late() - Ask for time to read an answer that nobody waits for any more.
 * @stream: from fin_pool_acquire(), whose request has missed its deadline
 *
 * If the holder reads the whole answer within that time, it can release the connection, which saves
 * a new one. Otherwise it discards it. Such leases get at most half of any limit, and a connection
 * that can carry several gets no time.
 *
 * Return: the time in nanoseconds; or 0, and then the holder discards the connection now.
 */
uint64_t fin_pool_await_late(struct fin_stream *stream);

/**
 * fin_pool_check_unread() - Find out whether the peer had closed before a lease's request arrived.
 * @stream: from fin_pool_acquire(), after it has ended without an answer. The lease goes on, and
 *	ending it before @cb cancels the check.
 * @cb: gets 1 if a FIN came, then a reset, and nothing that this lease sent was acknowledged. That
 *	is counted as unread. It gets 0 if TCP does not show that, as always on a Unix socket.
 * @ctx: its argument
 *
 * The reset is waited for up to four round trips, but at least 50 ms and at most 1 s. A result of 1
 * is strong evidence and not proof: a peer that shuts down its sending side, then reads the request
 * and aborts, looks the same.
 *
 * Return: the operation, or -FIN_ECLOSED.
 */
fin_op fin_pool_check_unread(struct fin_stream *stream, fin_result_cb cb, void *ctx);

/**
 * fin_pool_backend_of() - Tell which backend a pooled stream is connected to.
 * @stream: from fin_pool_acquire(), or as a hook got it
 * @addr: receives the backend's address, even after a reset; or NULL
 *
 * Return: the entry of the route's target, such as "db.internal:5432", valid as long as the route;
 * or NULL, with @addr unchanged, if the stream or the pool is closing.
 */
const char *fin_pool_backend_of(const struct fin_stream *stream, struct fin_addr *addr);

/**
 * fin_pool_prepared() - End the work of a pool's prepare hook.
 * @stream: as the hook got it, and perhaps closing by now; not to be used again. Its callbacks and
 *	timeouts are forgotten, the close callback too.
 * @error: 0; or a negative error for an acquire, and then the stream is closed
 */
void fin_pool_prepared(struct fin_stream *stream, int error);

/**
 * fin_pool_retry_on_failure() - Have the pool open another connection if preparing this one fails.
 * @stream: as the prepare hook got it, before fin_pool_prepared()
 *
 * This is for a hook that tries a shortcut, such as a cached credential. No acquire gets the error
 * if the hook reports one, the connect timeout passes, or a filter fails before the connection is
 * handed out. The hook must then do without the shortcut and without this call, or the pool goes
 * on trying until the acquire times out.
 */
void fin_pool_retry_on_failure(struct fin_stream *stream);

/**
 * fin_pool_set_state() - Attach the caller's state to a pooled connection, for all its leases.
 * @stream: the connection
 * @state: the state. An earlier one is the caller's again. If the pool has a share, it can move to
 *	another loop with the idle connection, so it must not refer to its loop.
 * @destroy: gets it after the connection has closed; may be NULL
 */
void fin_pool_set_state(struct fin_stream *stream, void *state, fin_cb destroy);

/**
 * fin_pool_state() - Get what fin_pool_set_state() attached.
 * @stream: a pooled connection
 *
 * Return: the state, or NULL.
 */
void *fin_pool_state(const struct fin_stream *stream);

/**
 * fin_pool_route_of() - Get the route of a pooled connection, as a hook may need to.
 * @stream: the connection
 *
 * Return: the route, valid while the connection is open; NULL if it or the pool is closing.
 */
struct fin_route *fin_pool_route_of(const struct fin_stream *stream);

/**
 * fin_pool_was_idle() - Tell whether a leased connection has been idle, or has just been made.
 * @stream: the connection
 *
 * Return: true if it has been idle, so that a FIN could have been on its way.
 */
bool fin_pool_was_idle(const struct fin_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
