// SPDX-License-Identifier: MIT
/*
 * Bytes on an idle stream. If a filter or the user's judge hook could find them harmless, as with a
 * TLS session ticket or a heartbeat, the pool reads them as any user of the stream would.
 */
#include <string.h>

#include "pool/stream_conn.h"

#define MAX_IDLE_INPUT (16 << 10)

bool idle_input_is_expected(const struct conn *conn)
{
	return stream_has_filter(to_stream_conn(conn)->stream) || conn->group->pool->opts.judge;
}

static enum fin_verdict ask_judge(struct stream_conn *sc, const void *data, size_t len)
{
	const struct fin_pool_opts *opts = &sc->conn.group->pool->opts;

	if (!opts->judge || len > MAX_IDLE_INPUT - sc->idle_input_len)
		return FIN_VERDICT_EVICT;
	sc->idle_input = sc->idle_input ?: block_get(&sc->loop->blocks, MAX_IDLE_INPUT);
	if (!sc->idle_input)
		return FIN_VERDICT_EVICT;
	memcpy(sc->idle_input + sc->idle_input_len, data, len);
	sc->idle_input_len += len;
	return opts->judge(opts->ctx, sc->stream, sc->idle_input, sc->idle_input_len);
}

static void on_read(void *ctx, const void *data, ssize_t len)
{
	struct stream_conn *sc = ctx;
	enum fin_verdict verdict;

	if (len <= 0) {
		conn_reap(&sc->conn, len ? FIN_WATCH_ERROR : FIN_WATCH_FIN, 0);
		return;
	}
	verdict = ask_judge(sc, data, len);
	/* The hook may have closed the stream or the pool. */
	if (sc->conn.state == CONN_CLOSED || verdict == FIN_VERDICT_NEED_MORE)
		return;
	if (verdict != FIN_VERDICT_KEEP) {
		conn_reap(&sc->conn, FIN_WATCH_DATA, 0);
		return;
	}
	block_put(&sc->loop->blocks, sc->idle_input);
	sc->idle_input = NULL;
	sc->idle_input_len = 0;
}

void idle_input_start(struct conn *conn)
{
	struct stream_conn *sc = to_stream_conn(conn);

	fin_stream_read(sc->stream, on_read, sc);
	fin_unref(sc->stream);
}

/* A filter is first called before the stream's receive has fetched the bytes from the socket. */
static bool has_more_to_receive(const struct stream_conn *sc)
{
	const struct fin_watch peek = { .fd = sc->conn.watch.fd };

	return stream_is_receiving(sc->stream) && fin_watch_check(&peek);
}

/* The stream has passed on what it could of its input. */
void idle_input_check(struct stream_owner *owner)
{
	struct stream_conn *sc = stream_conn_of_owner(owner);
	struct conn *conn = &sc->conn;
	uint32_t flags;

	/* The input is from the pool's receive, or from the last user's, cancelled too late. */
	if (conn_is_watched(conn)) {
		flags = conn->ops->buffered_input(conn);
		if (flags)
			conn_input_arrived(conn, flags | fin_watch_check(&conn->watch),
					   sc->loop->figures.polled_ns);
		return;
	}
	if (!conn_is_being_read(conn))
		return;
	/* The judge hook has ended the output, or a write has failed. Queued writes still go out. */
	if (stream_is_broken(sc->stream)) {
		conn_detach(conn, FIN_CLOSED_DISCARD);
		fin_stream_end(sc->stream);
		return;
	}
	if (has_more_to_receive(sc))
		return;
	if (sc->idle_input_len || conn->ops->buffered_input(conn)) {
		conn_input_incomplete(conn);
		return;
	}
	stream_end_use(sc->stream);
	conn_input_consumed(conn);
}
