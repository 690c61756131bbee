// SPDX-License-Identifier: MIT
/* A pooled connection: its state, its lease and its end. open.c and idle.c have the rest. */
#include <stdlib.h>

#include "pool/pool.h"

/*
 * A first write that comes later than this after the acquire's check gets another. Less would be
 * false precision: a busy iteration takes as long to hand the kernel its sends.
 */
#define RECHECK_AFTER_NS FIN_MS(1)

/* A connection that has lived this long shows that its peer is not turning them away. */
#define LASTING_NS FIN_SEC(5)

static struct conn *to_conn(struct stream_owner *owner)
{
	return container_of(owner, struct conn, owner);
}

/* The one place that counts connections. A new one comes from CONN_GONE. */
void conn_set_state(struct conn *conn, enum conn_state state)
{
	struct fin_route *route = conn->route;

	if (conn->state == state)
		return;
	if (conn->state != CONN_GONE) {
		tally_add(route, conns[conn->state], -1);
		list_remove(&conn->in_route);
		list_remove(&conn->in_pool);
	}
	conn->state = state;
	if (state != CONN_GONE) {
		tally_add(route, conns[state], 1);
		list_append(&route->tally.lists[state], &conn->in_route);
		list_append(&route->pool->tally.lists[state], &conn->in_pool);
	}
	route_update(route);
}

void conn_set_alarm(struct conn *conn, void (*ring)(struct alarm *alarm), uint64_t due_ns)
{
	conn->alarm.ring = ring;
	wheel_set(&pool_loop(conn->route->pool)->wheel, &conn->alarm, due_ns);
}

/* The connection stops being the pool's, and its slot is free. */
void conn_disown(struct conn *conn, enum fin_close_reason reason)
{
	struct fin_route *route = conn->route;

	if (conn->watcher)
		conn->watcher->remove(conn);
	conn_set_alarm(conn, NULL, FIN_NEVER);
	conn->owner.guarding = false;
	conn->listening = false;
	if (conn->opened_ns) {
		tally_add(route, stats.closed[reason], 1);
		if (fin_now() - conn->opened_ns > LASTING_NS)
			route->warm_delay_ns = 0;
	}
	conn_set_state(conn, CONN_GONE);
	conn->route = NULL;
	fin_route_put(route);
}

void conn_close(struct conn *conn, enum fin_close_reason reason)
{
	if (!conn->stream) {
		fin_op_cancel(pool_loop(conn->route->pool), conn->connect);
		backlog_remove(conn);
	}
	conn_disown(conn, reason);
	if (conn->connect)
		fin_close(conn->stream);
	else
		free(conn);
}

/* What the stream has taken from the socket, where no watcher can see it: FIN_WATCH flags. */
uint32_t conn_news(const struct conn *conn)
{
	int end = input_end_so_far(conn->stream);

	if (end)
		return end == INPUT_EOF ? FIN_WATCH_FIN : FIN_WATCH_ERROR;
	return input_is_waiting(conn->stream) ? FIN_WATCH_DATA : 0;
}

/* For a leased or new connection. On one that has never been idle, bytes are a greeting. */
bool conn_is_fit(const struct conn *conn)
{
	uint32_t flags = conn_news(conn) | fin_watch_check(&conn->watch);

	return !(conn->was_idle ? flags : flags & ~FIN_WATCH_DATA);
}

static int may_send(struct stream_owner *owner)
{
	struct conn *conn = to_conn(owner);

	if (fin_now() - conn->checked_ns < RECHECK_AFTER_NS && !conn_news(conn))
		return 0;
	return conn_is_fit(conn) ? 0 : -FIN_ENOTSENT;
}

/* Someone else has closed the stream. */
static void closing(struct stream_owner *owner)
{
	struct conn *conn = to_conn(owner);

	keepalive_stop(conn);
	if (conn_is_opening(conn))
		conn_fail(conn, -ECONNABORTED);
	else if (conn->state != CONN_GONE)
		conn_disown(conn, FIN_CLOSED_DISCARD);
}

static void closed(struct stream_owner *owner)
{
	struct conn *conn = to_conn(owner);

	if (conn->destroy_user_state)
		conn->destroy_user_state(conn->user_state);
	conn->user_state = NULL;
}

static void destroy(struct stream_owner *owner)
{
	struct conn *conn = to_conn(owner);
	struct block_cache *blocks = &stream_loop(conn->stream)->blocks;

	block_put(blocks, conn->label);
	block_put(blocks, conn->stray);
	free(conn);
}

const struct stream_owner_ops conn_owner_ops = {
	.delivered = conn_delivered,
	.may_send = may_send,
	.closing = closing,
	.closed = closed,
	.destroy = destroy,
};

static void lease_overdue(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, alarm);
	const struct fin_pool_opts *opts = &conn->route->pool->opts;

	tally_add(conn->route, stats.overdue, 1);
	if (opts->overdue)
		opts->overdue(opts->ctx, conn->stream, conn->label ?: "");
}

/* Takes over @label. */
void conn_begin_lease(struct conn *conn, char *label)
{
	struct fin_route *route = conn->route;

	block_put(&pool_loop(route->pool)->blocks, conn->label);
	conn->label = label;
	conn->owner.guarding = true;
	conn->owner.receiving = false;
	route->warm_delay_ns = 0;
	tally_add(route, stats.reused, conn->was_idle);
	conn_set_alarm(conn, lease_overdue,
		       time_after(conn->checked_ns, route->pool->opts.lease_timeout_ns));
	conn_set_state(conn, CONN_LEASED);
}

/* Undo what a holder, or the prepare hook, has set up for itself. */
void conn_forget_user(struct conn *conn)
{
	struct fin_stream *stream = conn->stream;

	fin_on_close(stream, NULL, NULL);
	fin_ref(stream);
	if (stream->reader)
		op_abort(&stream->reader->op, -ECANCELED);
	fin_stream_pause(stream);
	stream->on_read = NULL;
}

void fin_pool_release_for(struct fin_stream *stream, uint64_t timeout_ns)
{
	struct conn *conn = conn_of(stream);

	assert(conn->state == CONN_LEASED || conn->state == CONN_GONE);
	fin_on_close(stream, NULL, NULL);
	if (loop_is_forked(stream_loop(stream)) || stream_is_ending(stream))
		return;
	conn_forget_user(conn);
	conn->announced_ns = !timeout_ns || timeout_ns > FIN_NEVER / 4 ? FIN_NEVER : timeout_ns;
	if (conn->route)
		conn_set_alarm(conn, NULL, FIN_NEVER);
	if (!output_is_flushed(stream))
		clock_begin_end(stream);
	output_when_flushed(stream, conn_park);
}

void fin_pool_release(struct fin_stream *stream)
{
	fin_pool_release_for(stream, FIN_NEVER);
}

void fin_pool_discard(struct fin_stream *stream)
{
	fin_close(stream);
}

void fin_pool_set_state(struct fin_stream *stream, void *state, fin_cb destroy_state)
{
	conn_of(stream)->user_state = state;
	conn_of(stream)->destroy_user_state = destroy_state;
}

void *fin_pool_state(const struct fin_stream *stream)
{
	return conn_of(stream)->user_state;
}

struct fin_route *fin_pool_route_of(const struct fin_stream *stream)
{
	return conn_of(stream)->route;
}

bool fin_pool_was_idle(const struct fin_stream *stream)
{
	return conn_of(stream)->was_idle;
}
