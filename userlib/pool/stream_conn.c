// SPDX-License-Identifier: MIT
/* A pooled stream from its lease to its close. stream_open.c opens it. */
#include <stdlib.h>
#include <sys/socket.h>

#include "pool/stream_conn.h"

/*
 * If the first write of a lease comes later than this after the acquire's check, the connection is
 * checked again. A shorter time gains nothing, since a busy loop takes this long to start a send.
 */
#define RECHECK_AFTER_NS FIN_MS(1)

static enum fin_acquire_stage opening_stage(const struct conn *conn)
{
	return to_stream_conn(conn)->stream ? FIN_STAGE_PREPARE : FIN_STAGE_CONNECT;
}

static uint32_t buffered_input(const struct conn *conn)
{
	static const uint32_t flags[] = {
		[BUFFERED_DATA] = FIN_WATCH_DATA,
		[BUFFERED_EOF] = FIN_WATCH_FIN,
		[BUFFERED_ERROR] = FIN_WATCH_ERROR,
	};

	return flags[stream_buffered_input(to_stream_conn(conn)->stream)];
}

/*
 * An idle stream keeps a receive in flight, and a lease leaves it there for the response. So this
 * way of watching costs the kernel nothing for each request.
 */
static void poll_socket(struct conn *conn, bool enable)
{
	stream_keep_receiving(to_stream_conn(conn)->stream, enable);
}

static void *begin_use(struct conn *conn)
{
	stream_begin_use(to_stream_conn(conn)->stream);
	return to_stream_conn(conn)->stream;
}

static void report_overdue(struct conn *conn)
{
	const struct fin_pool_opts *opts = &conn->group->pool->opts;

	if (opts->overdue)
		opts->overdue(opts->ctx, to_stream_conn(conn)->stream, conn->lease.label ?: "");
}

/* A peer that has only half-closed may still be reading. */
static bool answer_fin(struct conn *conn)
{
	struct fin_stream *stream = to_stream_conn(conn)->stream;

	if (!stream_is_flushed(stream))
		return false;
	shutdown(fin_stream_fd(stream), SHUT_WR);
	return true;
}

static void close_conn(struct conn *conn)
{
	struct stream_conn *sc = to_stream_conn(conn);

	if (sc->stream) {
		fin_close(sc->stream);
		return;
	}
	if (sc->backlog)
		backlog_remove(sc->backlog, &sc->reconnect);
	if (sc->connect)
		fin_op_cancel(sc->loop, sc->connect);
	else
		free(sc);
}

static const struct conn_ops stream_conn_ops = {
	.connect = stream_conn_connect,
	.stage = opening_stage,
	.buffered_input = buffered_input,
	.poll = poll_socket,
	.expects_idle_input = idle_input_is_expected,
	.read_idle_input = idle_input_start,
	.begin_use = begin_use,
	.overdue = report_overdue,
	.answer_fin = answer_fin,
	.close = close_conn,
};

static int check_before_first_send(struct stream_owner *owner)
{
	const struct conn *conn = &stream_conn_of_owner(owner)->conn;

	if (conn->state == CONN_CLOSED ||
	    (fin_now() - conn->lease.checked_ns < RECHECK_AFTER_NS && !buffered_input(conn)))
		return 0;
	return conn_is_usable(conn) ? 0 : -FIN_ENOTSENT;
}

static void stream_closing(struct stream_owner *owner)
{
	struct stream_conn *sc = stream_conn_of_owner(owner);

	alarm_stop(sc->loop, &sc->prepared);
	conn_closed_by_user(&sc->conn);
}

static void stream_closed(struct stream_owner *owner)
{
	struct stream_conn *sc = stream_conn_of_owner(owner);

	if (sc->destroy_user_state)
		sc->destroy_user_state(sc->user_state);
	sc->user_state = NULL;
}

static void stream_destroyed(struct stream_owner *owner)
{
	struct stream_conn *sc = stream_conn_of_owner(owner);

	block_put(&sc->loop->blocks, sc->conn.lease.label);
	block_put(&sc->loop->blocks, sc->idle_input);
	free(sc);
}

static const struct stream_owner_ops stream_conn_owner_ops = {
	.after_input = idle_input_check,
	.before_first_send = check_before_first_send,
	.closing = stream_closing,
	.closed = stream_closed,
	.destroy = stream_destroyed,
};

/* Returns NULL if there is no memory. */
struct conn *stream_conn_new(const struct pool_base *pool)
{
	struct stream_conn *sc = calloc(1, sizeof(*sc));

	if (!sc)
		return NULL;
	sc->conn.ops = &stream_conn_ops;
	sc->owner.ops = &stream_conn_owner_ops;
	stream_conn_init_opening(sc, pool);
	return &sc->conn;
}

static void last_write_done(struct fin_stream *stream)
{
	struct conn *conn = &stream_conn_of(stream)->conn;

	if (conn->state != CONN_LEASED || stream_is_broken(stream)) {
		fin_close(stream);
		return;
	}
	stream_clear_checks(stream);
	conn_become_idle(conn);
}

void fin_pool_release_for(struct fin_stream *stream, uint64_t timeout_ns)
{
	struct stream_conn *sc = stream_conn_of(stream);

	assert(conn_is_held(&sc->conn) || sc->conn.state == CONN_CLOSED);
	fin_on_close(stream, NULL, NULL);
	if (loop_is_forked(sc->loop) || stream_is_being_closed(stream))
		return;
	stream_end_use(stream);
	if (sc->conn.state == CONN_LEASED)
		conn_end_lease(&sc->conn, timeout_ns);
	stream_flush_then(stream, last_write_done);
}

void fin_pool_release(struct fin_stream *stream)
{
	fin_pool_release_for(stream, FIN_NEVER);
}

void fin_pool_reserve(struct fin_stream *stream, uint64_t timeout_ns)
{
	struct conn *conn = &stream_conn_of(stream)->conn;

	if (conn->state == CONN_LEASED)
		conn_set_reserved(conn, true);
	fin_pool_release_for(stream, timeout_ns);
}

int fin_pool_take_reserved(struct fin_stream *stream)
{
	struct stream_conn *sc = stream_conn_of(stream);

	if (loop_is_forked(sc->loop))
		return -FIN_EFORKED;
	/* A drain would never end if its leases could begin again. */
	if (sc->conn.state != CONN_CLOSED && sc->conn.group->pool->drain)
		conn_close(&sc->conn, FIN_CLOSED_POOL);
	if (!conn_try_take_reserved(&sc->conn))
		return -FIN_ECLOSED;
	lookup_note_reuse(&sc->conn);
	conn_begin_lease(&sc->conn, NULL);
	return 0;
}

void fin_pool_discard(struct fin_stream *stream)
{
	fin_close(stream);
}

void fin_pool_detach(struct fin_stream *stream)
{
	struct stream_conn *sc = stream_conn_of(stream);

	assert(conn_is_held(&sc->conn) || sc->conn.state == CONN_CLOSED);
	fin_on_close(stream, NULL, NULL);
	if (loop_is_forked(sc->loop) || stream_is_being_closed(stream))
		return;
	stream_end_use(stream);
	stream_clear_checks(stream);
	if (sc->conn.state != CONN_CLOSED)
		conn_detach(&sc->conn, FIN_CLOSED_DISCARD);
}

void fin_pool_fail(struct fin_stream *stream)
{
	conn_report_failure(&stream_conn_of(stream)->conn);
	fin_close(stream);
}

void fin_pool_set_state(struct fin_stream *stream, void *state, fin_cb destroy_state)
{
	stream_conn_of(stream)->user_state = state;
	stream_conn_of(stream)->destroy_user_state = destroy_state;
}

void *fin_pool_state(const struct fin_stream *stream)
{
	return stream_conn_of(stream)->user_state;
}

const char *fin_pool_backend_of(const struct fin_stream *stream, struct fin_addr *addr)
{
	const struct backend *backend = stream_conn_of(stream)->conn.backend;

	if (backend && addr)
		*addr = backend->addr;
	return backend ? backend->endpoint->target : NULL;
}

bool fin_pool_was_idle(const struct fin_stream *stream)
{
	return stream_conn_of(stream)->conn.lease.is_reuse;
}
