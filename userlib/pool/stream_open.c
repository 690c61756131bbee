// SPDX-License-Identifier: MIT
/* Opening a pooled stream: connecting, and running the user's prepare hook. */
#include <stdlib.h>

#include <finloop/socket.h>

#include "pool/stream_conn.h"

static void got_reason_for_close(void *ctx, const void *data, ssize_t len)
{
	struct conn *conn = ctx;

	/* Retry only after an error, from which the filter can learn for the next connection. */
	conn->retries_on_failure &= len < 0;
	conn_fail(conn, len < 0 ? (int)len : -ECONNRESET);
}

static void finish_opening(struct alarm *alarm)
{
	struct stream_conn *sc = container_of(alarm, struct stream_conn, prepared);
	struct conn *conn = &sc->conn;

	conn_watch(conn, fin_stream_fd(sc->stream));
	/* A filter may find out why the peer has left, as from a TLS alert. */
	if (stream_has_filter(sc->stream) && !conn_is_usable(conn) &&
	    !fin_stream_read(sc->stream, got_reason_for_close, conn))
		return;
	/* Trying again would spin on a server that accepts and closes, so that is a failure. */
	if (stream_is_broken(sc->stream) || !conn_is_usable(conn)) {
		conn->retries_on_failure = false;
		conn_fail(conn, -ECONNRESET);
		return;
	}
	conn_opened(conn);
}

void fin_pool_prepared(struct fin_stream *stream, int error)
{
	struct stream_conn *sc = stream_conn_of(stream);

	fin_on_close(stream, NULL, NULL);
	if (sc->conn.state == CONN_CLOSED || loop_is_forked(sc->loop))
		return;
	assert(conn_is_opening(&sc->conn) && error <= 0);
	if (error || stream_is_being_closed(stream)) {
		conn_fail(&sc->conn, error ?: -ECONNABORTED);
		return;
	}
	stream_end_use(stream);
	stream_clear_checks(stream);
	/* The time 0 puts this ahead of the connect timeout, even if that is due as well. */
	alarm_set(sc->loop, &sc->prepared, 0);
}

void fin_pool_retry_on_failure(struct fin_stream *stream)
{
	stream_conn_of(stream)->conn.retries_on_failure = true;
}

static void peer_timed_out(struct keepalive *keepalive)
{
	struct stream_conn *sc = container_of(keepalive, struct stream_conn, conn.keepalive);

	/* After a plain close the kernel would still try to deliver a request that has failed. */
	stream_abort(sc->stream, -ETIMEDOUT);
	if (conn_is_watched(&sc->conn) || conn_is_being_read(&sc->conn))
		conn_close(&sc->conn, FIN_CLOSED_RESET);
}

static void prepare(struct stream_conn *sc, struct fin_stream *stream)
{
	const struct fin_pool_opts *opts = &sc->conn.group->pool->opts;

	sc->stream = stream;
	stream_set_owner(stream, &sc->owner);
	backlog_connected(sc->backlog, &sc->reconnect);
	conn_set_up_tcp(&sc->conn, fin_stream_fd(stream), peer_timed_out);
	if (opts->prepare)
		opts->prepare(opts->ctx, stream);
	else
		finish_opening(&sc->prepared);
}

static void connected(void *ctx, struct fin_stream *stream, int error)
{
	struct stream_conn *sc = ctx;

	sc->connect = 0;
	if (sc->conn.state == CONN_CLOSED) {
		fin_close(stream);
		free(sc);
	} else if (stream) {
		prepare(sc, stream);
	} else if (error == -EAGAIN && sc->conn.backend->addr.sa.sa_family == AF_UNIX) {
		backlog_wait(sc->backlog, &sc->reconnect);
	} else {
		conn_fail(&sc->conn, error);
	}
}

static int start_connect(struct stream_conn *sc)
{
	fin_op op = fin_connect_with(sc->loop, &sc->conn.backend->addr,
				     &sc->conn.group->pool->connect, connected, sc);

	if (op < 0)
		return (int)op;
	sc->connect = op;
	return 0;
}

static void reconnect(struct task *task)
{
	struct stream_conn *sc = container_of(task, struct stream_conn, reconnect);
	int err = start_connect(sc);

	if (err)
		conn_fail(&sc->conn, err);
}

int stream_conn_connect(struct conn *conn)
{
	struct stream_conn *sc = to_stream_conn(conn);

	sc->backlog = &conn->backend->endpoint->backlog;
	if (!backlog_is_full(sc->backlog))
		return start_connect(sc);
	backlog_wait(sc->backlog, &sc->reconnect);
	return 0;
}

void stream_conn_init_opening(struct stream_conn *sc, const struct pool_base *pool)
{
	sc->loop = pool->handle.loop;
	task_init(&sc->reconnect, reconnect);
	alarm_init(&sc->prepared, finish_opening);
}
