// SPDX-License-Identifier: MIT
/*
 * Bytes on an idle connection. If a filter or the user's hook could find them harmless, we take the
 * connection from its watcher and read them like any user.
 */
#include <string.h>

#include "pool/pool.h"

#define MAX_STRAY (16 << 10)

/* How long an acquire waits for verdicts. The bytes are there, so this is ample. */
#define PATIENCE_NS FIN_MS(50)

static enum fin_verdict ask_judge(struct conn *conn, const void *data, size_t len)
{
	const struct fin_pool_opts *opts = &conn->route->pool->opts;

	if (!opts->judge || len > MAX_STRAY - conn->stray_len)
		return FIN_VERDICT_EVICT;
	conn->stray = conn->stray ?: block_get(&stream_loop(conn->stream)->blocks, MAX_STRAY);
	if (!conn->stray)
		return FIN_VERDICT_EVICT;
	memcpy(conn->stray + conn->stray_len, data, len);
	conn->stray_len += len;
	return opts->judge(opts->ctx, conn->stream, conn->stray, conn->stray_len);
}

static void heard(void *ctx, const void *data, ssize_t len)
{
	struct conn *conn = ctx;
	enum fin_verdict verdict = len > 0 ? ask_judge(conn, data, len) : FIN_VERDICT_EVICT;

	/* The hook may have closed anything. */
	if (conn->state == CONN_GONE || verdict == FIN_VERDICT_NEED_MORE)
		return;
	if (verdict != FIN_VERDICT_KEEP) {
		conn_reap(conn,
			  len > 0 ? FIN_WATCH_DATA :
			  len	  ? FIN_WATCH_ERROR :
				    FIN_WATCH_FIN,
			  0);
		return;
	}
	block_put(&stream_loop(conn->stream)->blocks, conn->stray);
	conn->stray = NULL;
	conn->stray_len = 0;
}

static void lost_patience(struct alarm *alarm)
{
	conn_review(container_of(alarm, struct conn, alarm), fin_now());
}

/* Something has come on a connection that nobody holds. @when_ns is as for conn_reap(). */
void conn_stirred(struct conn *conn, uint32_t flags, uint64_t when_ns)
{
	bool may_be_harmless = conn->stream->filter || conn->route->pool->opts.judge;
	uint64_t now_ns = fin_now(), patience_ns;
	const struct waiter *waiter;

	if (flags == FIN_WATCH_DATA && may_be_harmless)
		flags = fin_watch_claim(&conn->watch);
	if (flags) {
		conn_reap(conn, flags, when_ns);
		return;
	}
	conn->listening = true;
	fin_stream_read(conn->stream, heard, conn);
	fin_unref(conn->stream);

	/* A peer that never stops talking must not keep an acquire waiting for ever. */
	waiter = route_oldest_waiter(conn->route);
	patience_ns = (waiter ? waiter->started_ns : now_ns) + PATIENCE_NS;
	if (now_ns >= patience_ns) {
		conn_review(conn, now_ns);
		return;
	}
	conn_set_alarm(conn, lost_patience, patience_ns);
	conn_set_state(conn, CONN_JUDGING);
}

/* The stream has passed on what it could of its input. */
void conn_delivered(struct stream_owner *owner)
{
	struct conn *conn = container_of(owner, struct conn, owner);

	/* The watcher's receive; or one that the last holder left, which has beaten its cancel. */
	if (conn_is_watched(conn) && conn_news(conn)) {
		conn_stirred(conn, conn_news(conn) | fin_watch_check(&conn->watch),
			     stream_loop(conn->stream)->figures.polled_ns);
		return;
	}
	/* A filter gets its first turn before the receive has brought the bytes. */
	if (!conn->listening || (io_is_busy(&conn->stream->recv) &&
				 fin_watch_check(&(struct fin_watch){ .fd = conn->stream->fd })))
		return;
	if (conn->stray_len || conn_news(conn)) {
		conn_review(conn, fin_now());
		return;
	}
	conn->listening = false;
	conn_forget_user(conn);
	conn_rest(conn, fin_now());
}
