// SPDX-License-Identifier: MIT
/* A pooled connection's life: connecting, leased, idle, gone. */
#include <stdlib.h>

#include <finloop/socket.h>

#include "pool/pool.h"

/* A first write that comes later than this after the acquire's check gets another. */
#define RECHECK_AFTER_NS FIN_US(200)

static struct conn *to_conn(struct stream_owner *owner)
{
	return container_of(owner, struct conn, owner);
}

/* The one place that counts connections. A new one comes from CONN_GONE. */
static void set_state(struct conn *conn, enum conn_state state)
{
	struct fin_route *route = conn->route;

	if (conn->state != CONN_GONE) {
		tally_add(route, conns[conn->state], -1);
		list_remove(&conn->in_route);
		list_remove(&conn->in_pool);
	}
	conn->state = state;
	if (state != CONN_GONE) {
		tally_add(route, conns[state], 1);
		list_append(&route->conns[state], &conn->in_route);
		list_append(&route->pool->conns[state], &conn->in_pool);
	}
	route_update(route);
}

/* The connection stops being the pool's, and its slot is free. */
static void disown(struct conn *conn)
{
	if (conn->state == CONN_GONE)
		return;
	if (conn->watcher)
		conn->watcher->remove(conn);
	conn->owner.guarding = false;
	set_state(conn, CONN_GONE);
	fin_route_put(conn->route);
	conn->route = NULL;
}

/* Close a connection, unless it is leased: then it stays open, as its holder's. */
void conn_evict(struct conn *conn)
{
	if (conn->state == CONN_CONNECTING)
		fin_op_cancel(pool_loop(conn->route->pool), conn->connect);
	else if (conn->state == CONN_IDLE)
		fin_close(conn->stream);
	disown(conn);
}

void conn_reap(struct conn *conn)
{
	tally_add(conn->route, reaped, 1);
	fin_close(conn->stream);
}

static void stirred(struct stream_owner *owner)
{
	if (to_conn(owner)->state == CONN_IDLE)
		conn_reap(to_conn(owner));
}

/* On a connection that has never been idle, bytes are the server's greeting. */
static bool is_fit(const struct conn *conn)
{
	uint32_t flags = fin_watch_check(&conn->watch);

	if (!conn->was_idle)
		return !(flags & ~FIN_WATCH_DATA) && !conn->stream->input_end;
	return !flags && !input_is_waiting(conn->stream);
}

static int may_send(struct stream_owner *owner)
{
	struct conn *conn = to_conn(owner);

	if (fin_now() - conn->checked_ns < RECHECK_AFTER_NS && !conn->stream->input_end)
		return 0;
	return is_fit(conn) ? 0 : -FIN_ENOTSENT;
}

static void closing(struct stream_owner *owner)
{
	disown(to_conn(owner));
}

static void destroy(struct stream_owner *owner)
{
	free(to_conn(owner));
}

static const struct stream_owner_ops owner_ops = {
	.stirred = stirred,
	.may_send = may_send,
	.closing = closing,
	.destroy = destroy,
};

static void begin_lease(struct conn *conn)
{
	set_state(conn, CONN_LEASED);
	conn->owner.guarding = true;
}

/* Check an idle connection, and lease it or reap it. */
struct fin_stream *conn_lease(struct conn *conn)
{
	conn->checked_ns = fin_now();
	/* What a receive has taken from the socket, no watcher can see there. */
	if (input_is_waiting(conn->stream) || fin_watch_lease(&conn->watch)) {
		conn_reap(conn);
		return NULL;
	}
	tally_add(conn->route, reused, 1);
	begin_lease(conn);
	return conn->stream;
}

static void park(struct fin_stream *stream)
{
	struct conn *conn = to_conn(stream->owner);

	conn->owner.guarding = false;
	if (conn->state == CONN_GONE || !stream_is_sound(stream) || stream->reader) {
		fin_close(stream);
	} else if (input_is_waiting(stream) || !conn->watcher->idle(conn)) {
		conn_reap(conn);
	} else {
		conn->was_idle = true;
		set_state(conn, CONN_IDLE);
	}
}

void fin_pool_release(struct fin_stream *stream)
{
	assert(stream->owner && to_conn(stream->owner)->state != CONN_IDLE);
	if (loop_is_forked(stream_loop(stream)))
		return;
	fin_on_close(stream, NULL, NULL);
	if (stream_is_ending(stream))
		return;
	if (stream->reader)
		op_abort(&stream->reader->op, -ECANCELED);
	clock_free(stream);
	fin_ref(stream);
	fin_stream_pause(stream);
	stream->on_read = NULL;
	output_when_flushed(stream, park);
}

void fin_pool_discard(struct fin_stream *stream)
{
	fin_close(stream);
}

/* Returns false if the peer has closed it already. */
static bool adopt(struct conn *conn, struct fin_stream *stream)
{
	struct finwatcher *finwatcher = conn->route->pool->finwatcher;

	conn->stream = stream;
	stream->owner = &conn->owner;
	tally_add(conn->route, opened, 1);
	if (!finwatcher || !finwatcher_add(finwatcher, conn))
		poll_watcher_add(conn);
	conn->checked_ns = fin_now();
	return is_fit(conn);
}

static void connected(void *ctx, struct fin_stream *stream, int error)
{
	struct conn *conn = ctx;
	struct fin_route *route = conn->route;
	struct waiter *waiter;
	bool needed;

	if (conn->state == CONN_GONE) {
		fin_close(stream);
		free(conn);
		return;
	}
	waiter = route_oldest_waiter(route);
	needed = route->nr_covered == route->tally.conns[CONN_CONNECTING];

	if (stream && adopt(conn, stream)) {
		begin_lease(conn);
		if (waiter)
			waiter_finish(waiter, stream, 0);
		else
			park(stream);
		return;
	}

	/* Trying again would spin on a server that accepts and closes, so that is a failure too. */
	if (stream) {
		conn_reap(conn);
		error = -ECONNRESET;
	} else {
		disown(conn);
		free(conn);
	}
	if (needed)
		waiter_finish(waiter, NULL, error == -ETIME ? -ETIMEDOUT : error);
}

int conn_open(struct fin_route *route)
{
	struct fin_loop *loop = pool_loop(route->pool);
	struct conn *conn = calloc(1, sizeof(*conn));
	fin_op op = conn ? fin_connect(loop, &route->addr, connected, conn) : -ENOMEM;

	if (op < 0) {
		free(conn);
		return (int)op;
	}
	fin_op_deadline(loop, op, route->pool->opts.connect_timeout_ns);
	conn->connect = op;
	conn->owner.ops = &owner_ops;
	conn->route = route_hold(route);
	conn->state = CONN_GONE;
	set_state(conn, CONN_CONNECTING);
	return 0;
}
