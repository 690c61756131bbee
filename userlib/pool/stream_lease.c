// SPDX-License-Identifier: MIT
/* What the holder of a pooled stream can ask and report, and the ways to end its lease. */
#include "pool/stream_conn.h"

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

static void last_write_done(struct fin_stream *stream)
{
	struct conn *conn = &stream_conn_of(stream)->conn;

	if (conn->state != CONN_LEASED || conn->lease.is_exempt || stream_is_broken(stream)) {
		fin_close(stream);
		return;
	}
	stream_clear_checks(stream);
	to_stream_conn(conn)->released_in = to_stream_conn(conn)->loop->counters.iterations;
	conn_become_idle(conn);
}

void fin_pool_release_for(struct fin_stream *stream, uint64_t timeout_ns)
{
	struct stream_conn *sc = stream_conn_of(stream);

	assert(conn_is_held(&sc->conn) || sc->conn.state == CONN_CLOSED);
	if (sc->conn.nr_leases > 1 && !loop_is_forked(sc->loop)) {
		conn_end_shared_lease(&sc->conn);
		return;
	}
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

/* Other leases may keep the connection in its state, so the route is told of the free slot here. */
static void leave_limits(struct conn *conn)
{
	conn_set_reserved(conn, true);
	conn_update_room(conn);
	conn->group->ops->changed(conn->group);
}

void fin_pool_reserve(struct fin_stream *stream, uint64_t timeout_ns)
{
	struct conn *conn = &stream_conn_of(stream)->conn;

	if (conn->state == CONN_LEASED && conn_has_holder(conn))
		leave_limits(conn);
	fin_pool_release_for(stream, timeout_ns);
}

void fin_pool_exempt(struct fin_stream *stream)
{
	struct conn *conn = &stream_conn_of(stream)->conn;

	if (conn->state != CONN_LEASED || !conn_has_holder(conn) || conn->is_reserved)
		return;
	conn->lease.is_exempt = true;
	leave_limits(conn);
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

void fin_pool_detach(struct fin_stream *stream)
{
	struct stream_conn *sc = stream_conn_of(stream);

	assert(conn_is_held(&sc->conn) || sc->conn.state == CONN_CLOSED);
	fin_on_close(stream, NULL, NULL);
	if (loop_is_forked(sc->loop) || stream_is_being_closed(stream))
		return;
	stream_end_use(stream);
	stream_clear_checks(stream);
	if (sc->conn.state == CONN_CLOSED)
		conn_free_slot(&sc->conn);
	else
		conn_detach(&sc->conn, FIN_CLOSED_DISCARD);
}

void fin_pool_discard(struct fin_stream *stream)
{
	fin_close(stream);
}

void fin_pool_fail(struct fin_stream *stream)
{
	conn_report_failure(&stream_conn_of(stream)->conn);
	fin_close(stream);
}

void fin_pool_answered(struct fin_stream *stream)
{
	conn_note_answer(&stream_conn_of(stream)->conn);
}

void fin_pool_unanswered(struct fin_stream *stream)
{
	conn_note_silence(&stream_conn_of(stream)->conn);
}

uint64_t fin_pool_await_late(struct fin_stream *stream)
{
	return conn_await_late(&stream_conn_of(stream)->conn);
}

void fin_pool_set_max_leases(struct fin_stream *stream, uint32_t max)
{
	if (!loop_is_forked(stream_conn_of(stream)->loop))
		conn_set_max_leases(&stream_conn_of(stream)->conn, max);
}

void fin_pool_set_judge(struct fin_stream *stream, fin_judge_cb judge)
{
	stream_conn_of(stream)->judge = judge;
}

uint64_t fin_pool_lease(const struct fin_stream *stream)
{
	return stream_conn_of(stream)->conn.lease.turn;
}

void fin_pool_lease_unanswered(struct fin_stream *stream, uint64_t lease)
{
	conn_note_silence_in(&stream_conn_of(stream)->conn, lease);
}
