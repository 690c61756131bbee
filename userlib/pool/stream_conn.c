// SPDX-License-Identifier: MIT
/*
 * A pooled connection that is a stream. conn.c decides what happens to it, and this file does that
 * to the stream: it connects, runs the prepare hook, lends the stream out and takes it back, reads
 * what arrives while it is idle, and closes it.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include <finloop/socket.h>

#include "pool/stream_conn.h"

/* How long a connect waits before it tries a full backlog again. */
#define FIRST_BACKLOG_DELAY_NS FIN_US(100)
#define LAST_BACKLOG_DELAY_NS  FIN_MS(20)

#define MAX_IDLE_INPUT (16 << 10)

static void connected(void *ctx, struct fin_stream *stream, int error);

static uint32_t buffered_input(const struct conn *conn)
{
	static const uint32_t flags[] = {
		[BUFFERED_DATA] = FIN_WATCH_DATA,
		[BUFFERED_EOF] = FIN_WATCH_FIN,
		[BUFFERED_ERROR] = FIN_WATCH_ERROR,
	};

	return flags[stream_buffered_input(to_stream_conn(conn)->stream)];
}

/* A lease mostly ends on the last bytes of a response, and their receive has seen what is behind them. */
static bool is_known_quiet(const struct conn *conn, uint64_t now_ns)
{
	const struct stream_conn *sc = to_stream_conn(conn);

	if (stream_was_emptied(sc->stream) && conn->state == CONN_LEASED)
		return now_ns - sc->loop->counters.polled_ns < CHECK_LASTS_NS;
	return stream_is_known_quiet(sc->stream);
}

/* Connecting, in turn if the backlog of a Unix socket is full. */

static int start_connect(struct stream_conn *sc)
{
	fin_op op = fin_connect_with(sc->loop, &sc->conn.backend->addr,
				     &sc->conn.group->pool->connect, connected, sc);

	if (op < 0)
		return (int)op;
	sc->connect = op;
	return 0;
}

/* The backlog is taken to be full for as long as any connect is waiting. */
static bool backlog_is_full(const struct backlog_queue *queue)
{
	return !list_empty(&queue->connects);
}

static bool is_first_in_queue(const struct stream_conn *sc)
{
	return sc->backlog->connects.next == &sc->in_backlog;
}

static void retry_first_connect(struct alarm *alarm)
{
	struct backlog_queue *queue = container_of(alarm, struct backlog_queue, retry);
	struct stream_conn *sc = container_of(queue->connects.next, struct stream_conn, in_backlog);
	int err = start_connect(sc);

	if (err)
		conn_fail(&sc->conn, err);
}

static void retry_after(struct stream_conn *sc, uint64_t delay_ns)
{
	sc->backlog->retry.fire = retry_first_connect;
	alarm_start(sc->loop, &sc->backlog->retry, delay_ns);
}

/* The connect has found the backlog full, or is new and must not overtake those that have. */
static void wait_for_backlog(struct stream_conn *sc)
{
	struct backlog_queue *queue = sc->backlog;

	/* One that has tried again keeps its place. */
	if (list_empty(&sc->in_backlog))
		list_append(&queue->connects, &sc->in_backlog);
	if (!is_first_in_queue(sc))
		return;
	queue->delay_ns = min_time(2 * queue->delay_ns ?: FIRST_BACKLOG_DELAY_NS,
				   LAST_BACKLOG_DELAY_NS);
	retry_after(sc, queue->delay_ns);
}

/* Returns true if @sc was the first in the queue and another has taken its place. */
static bool leave_backlog_queue(struct stream_conn *sc)
{
	bool was_first = is_first_in_queue(sc);

	list_remove(&sc->in_backlog);
	if (!was_first)
		return false;
	sc->backlog->delay_ns = 0;
	alarm_stop(sc->loop, &sc->backlog->retry);
	return backlog_is_full(sc->backlog);
}

static int connect_in_turn(struct conn *conn)
{
	struct stream_conn *sc = to_stream_conn(conn);

	sc->backlog = &conn->backend->endpoint->backlog;
	if (!backlog_is_full(sc->backlog))
		return start_connect(sc);
	wait_for_backlog(sc);
	return 0;
}

static enum fin_acquire_stage opening_stage(const struct conn *conn)
{
	return to_stream_conn(conn)->stream ? FIN_STAGE_PREPARE : FIN_STAGE_CONNECT;
}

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
	/* There may be room in the backlog for the next too. */
	if (leave_backlog_queue(sc))
		retry_first_connect(&sc->backlog->retry);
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
		wait_for_backlog(sc);
	} else {
		conn_fail(&sc->conn, error);
	}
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

/* A lease. The calls of its holder are in stream_lease.c. */

static void *begin_use(struct conn *conn)
{
	if (conn->state != CONN_LEASED)
		stream_begin_use(to_stream_conn(conn)->stream);
	return to_stream_conn(conn)->stream;
}

/* If the first write of a lease comes long after the acquire's check, the connection is checked again. */
static int check_before_first_send(struct stream_owner *owner)
{
	const struct conn *conn = &stream_conn_of_owner(owner)->conn;

	if (conn->state == CONN_CLOSED ||
	    (!buffered_input(conn) && (stream_is_known_quiet(to_stream_conn(conn)->stream) ||
				       fin_now() - conn->lease.checked_ns < CHECK_LASTS_NS)))
		return 0;
	return conn_is_usable(conn) ? 0 : -FIN_ENOTSENT;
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

/* Input that arrives while the connection is idle. */

/*
 * An idle stream keeps a receive in flight, and a lease leaves it there for the response. So this
 * way of watching costs the kernel nothing for each request.
 */
static void poll_socket(struct conn *conn, bool enable)
{
	stream_keep_receiving(to_stream_conn(conn)->stream, enable);
}

static fin_judge_cb judge_of(const struct stream_conn *sc)
{
	return sc->judge ?: sc->conn.group->pool->opts.judge;
}

/*
 * If a filter or the user's judge hook could find bytes on an idle stream harmless, as with a TLS
 * session ticket or a heartbeat, the pool reads them as any user of the stream would.
 */
static bool expects_idle_input(const struct conn *conn)
{
	return stream_has_filter(to_stream_conn(conn)->stream) || judge_of(to_stream_conn(conn));
}

static enum fin_verdict ask_judge(struct stream_conn *sc, const void *data, size_t len)
{
	const struct fin_pool_opts *opts = &sc->conn.group->pool->opts;

	if (!judge_of(sc) || len > MAX_IDLE_INPUT - sc->idle_input_len)
		return FIN_VERDICT_EVICT;
	sc->idle_input = sc->idle_input ?: block_get(&sc->loop->blocks, MAX_IDLE_INPUT);
	if (!sc->idle_input)
		return FIN_VERDICT_EVICT;
	memcpy(sc->idle_input + sc->idle_input_len, data, len);
	sc->idle_input_len += len;
	return judge_of(sc)(opts->ctx, sc->stream, sc->idle_input, sc->idle_input_len);
}

static void got_idle_input(void *ctx, const void *data, ssize_t len)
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

static void read_idle_input(struct conn *conn)
{
	struct stream_conn *sc = to_stream_conn(conn);

	fin_stream_read(sc->stream, got_idle_input, sc);
	fin_unref(sc->stream);
}

/* A filter is first called before the stream's receive has fetched the bytes from the socket. */
static bool has_more_to_receive(const struct stream_conn *sc)
{
	const struct fin_watch peek = { .fd = sc->conn.watch.fd };

	return stream_is_receiving(sc->stream) && fin_watch_check(&peek);
}

/*
 * When the input arrived that the last poll has brought. If the first poll after
 * a release finds it at once, it may have come during the lease, and must not pass for an idle timeout.
 */
static uint64_t arrival_time(const struct stream_conn *sc)
{
	const struct loop_counters *counters = &sc->loop->counters;
	bool was_waiting = counters->iterations == sc->released_in + 1 &&
			   counters->polled_ns - counters->poll_began_ns < CHECK_LASTS_NS;

	return was_waiting ? sc->conn.idle.since_ns : counters->polled_ns;
}

/* The stream has passed on what it could of its input. */
static void check_idle_input(struct stream_owner *owner)
{
	struct stream_conn *sc = stream_conn_of_owner(owner);
	struct conn *conn = &sc->conn;
	uint32_t flags;

	/* The input is from the pool's receive, or from the last user's, cancelled too late. */
	if (conn_is_watched(conn)) {
		flags = buffered_input(conn);
		if (flags)
			conn_input_arrived(conn, flags | fin_watch_check(&conn->watch),
					   arrival_time(sc));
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
	if (sc->idle_input_len || buffered_input(conn)) {
		conn_input_incomplete(conn);
		return;
	}
	stream_end_use(sc->stream);
	conn_input_consumed(conn);
}

/* Closing. */

static void close_conn(struct conn *conn)
{
	struct stream_conn *sc = to_stream_conn(conn);

	if (sc->stream) {
		fin_close(sc->stream);
		return;
	}
	/* The other connects may be given up too, so the next starts from the timer. */
	if (sc->backlog && leave_backlog_queue(sc))
		retry_after(sc, 0);
	if (sc->connect)
		fin_op_cancel(sc->loop, sc->connect);
	else
		free(sc);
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

static bool is_movable(const struct conn *conn)
{
	return stream_is_movable(to_stream_conn(conn)->stream);
}

static bool is_at_rest(const struct conn *conn)
{
	return stream_is_at_rest(to_stream_conn(conn)->stream);
}

static void move(struct conn *conn, const struct pool_base *pool)
{
	struct stream_conn *sc = to_stream_conn(conn);

	sc->loop = pool ? pool->handle.loop : NULL;
	stream_move(sc->stream, sc->loop);
}

static const struct conn_ops stream_conn_ops = {
	.connect = connect_in_turn,
	.stage = opening_stage,
	.buffered_input = buffered_input,
	.is_known_quiet = is_known_quiet,
	.poll = poll_socket,
	.expects_idle_input = expects_idle_input,
	.read_idle_input = read_idle_input,
	.begin_use = begin_use,
	.overdue = report_overdue,
	.answer_fin = answer_fin,
	.close = close_conn,
	.is_movable = is_movable,
	.is_at_rest = is_at_rest,
	.move = move,
};

static const struct stream_owner_ops stream_conn_owner_ops = {
	.after_input = check_idle_input,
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
	sc->loop = pool->handle.loop;
	list_init(&sc->in_backlog);
	alarm_init(&sc->prepared, finish_opening);
	return &sc->conn;
}
