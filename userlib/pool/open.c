// SPDX-License-Identifier: MIT
/* Making a pooled connection: connecting, preparing, and handing it to whoever waits. */
#include <netinet/tcp.h>
#include <stdlib.h>

#include <finloop/socket.h>

#include "net/socket.h"
#include "pool/pool.h"

#define SLOW_NS FIN_MS(250)

static int count_failure(struct fin_route *route, int error)
{
	tally_add(route, stats.failed, 1);
	tally_add(route, stats.out_of_ports, error == -EADDRNOTAVAIL);
	return error == -EADDRNOTAVAIL ? -FIN_ENOPORTS : error;
}

enum fin_acquire_stage conn_stage(const struct conn *conn)
{
	if (conn->stream)
		return FIN_STAGE_PREPARE;
	return connect_is_resolving(pool_loop(conn->route->pool), conn->connect) ?
		       FIN_STAGE_RESOLVE :
		       FIN_STAGE_CONNECT;
}

/* The oldest waiter gets the error, unless other connections will do or another is to be tried. */
void conn_fail(struct conn *conn, int error)
{
	struct fin_route *route = conn->route;
	const uint32_t *conns = route->tally.conns;
	struct waiter *waiter = route_oldest_waiter(route);
	bool was_needed = conn->state == CONN_CONNECTING && !conn->retry_on_failure &&
			  route->nr_covered == conns[CONN_CONNECTING] + conns[CONN_JUDGING] &&
			  (!conns[CONN_IDLE] || waiter->wants_new);

	if (was_needed)
		waiter->stage = error == -FIN_ENONAME || error == -FIN_ERESOLVER ?
					FIN_STAGE_RESOLVE :
					conn_stage(conn);
	error = count_failure(route, error);
	conn_close(conn, FIN_CLOSED_DISCARD);
	if (was_needed)
		op_abort(&waiter->op, error);
}

static void took_too_long(struct alarm *alarm)
{
	conn_fail(container_of(alarm, struct conn, alarm), -ETIMEDOUT);
}

static void turned_slow(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, alarm);

	conn->slow = true;
	conn_set_alarm(conn, took_too_long, conn->expires_ns);
	route_update(conn->route);
}

/* Connections that were made together must not all have to be replaced together. */
static uint64_t jittered(uint64_t lifetime_ns, uint64_t now_ns)
{
	uint64_t noise = now_ns * UINT64_C(0x9e3779b97f4a7c15) >> 54;

	return lifetime_ns == FIN_NEVER ? FIN_NEVER : lifetime_ns - lifetime_ns / 5 / 1024 * noise;
}

static void watch(struct conn *conn)
{
	struct finwatcher *finwatcher = conn->route->pool->finwatcher;

	if (finwatcher && finwatcher_add(finwatcher, conn))
		return;
	tally_add(conn->route, stats.unwatched, finwatcher != NULL);
	poll_watcher_add(conn);
}

static void last_words(void *ctx, const void *data, ssize_t len)
{
	struct conn *conn = ctx;

	/* Only a filter that has failed knows not to do the same on the next connection. */
	conn->retry_on_failure &= len < 0;
	conn_fail(conn, len < 0 ? (int)len : -ECONNRESET);
}

static void ready(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, alarm);
	struct fin_route *route = conn->route;
	struct waiter *waiter = route_oldest_waiter(route);
	uint64_t now_ns = fin_now();

	watch(conn);
	conn->checked_ns = now_ns;
	/* A filter may find out why the peer has left, as from a TLS alert. */
	if (conn->stream->filter && !conn_is_fit(conn) &&
	    !fin_stream_read(conn->stream, last_words, conn)) {
		conn_set_alarm(conn, took_too_long, conn->expires_ns);
		return;
	}
	/* Trying again would spin on a server that accepts and closes, so that is a failure. */
	if (!stream_is_sound(conn->stream) || conn->stream->reader || !conn_is_fit(conn)) {
		conn->retry_on_failure = false;
		conn_fail(conn, -ECONNRESET);
		return;
	}
	conn->opened_ns = now_ns;
	conn->expires_ns = time_after(now_ns, jittered(route->pool->opts.lifetime_ns, now_ns));
	tally_add(route, stats.opened, 1);
	if (waiter)
		waiter_serve(waiter, conn);
	else
		conn_park(conn->stream);
}

void fin_pool_prepared(struct fin_stream *stream, int error)
{
	struct conn *conn = conn_of(stream);

	fin_on_close(stream, NULL, NULL);
	if (stream->handle.closing || loop_is_forked(stream_loop(stream)))
		return;
	assert(conn_is_opening(conn) && error <= 0);
	if (error) {
		conn_fail(conn, error);
		return;
	}
	conn_forget_user(conn);
	clock_free(stream);
	conn_set_alarm(conn, ready, 0);
}

void fin_pool_retry_on_failure(struct fin_stream *stream)
{
	conn_of(stream)->retry_on_failure = true;
}

static void set_up_tcp(struct conn *conn)
{
	struct tcp_info info;

	if (getsockopt(conn->stream->fd, IPPROTO_TCP, TCP_INFO, &info,
		       &(socklen_t){ sizeof(info) }))
		return;
	conn->spell.rtt_ns = FIN_US(info.tcpi_rtt);
	keepalive_start(conn);
}

static void connected(void *ctx, struct fin_stream *stream, int error)
{
	struct conn *conn = ctx;
	const struct fin_pool_opts *opts;

	if (conn->state != CONN_GONE && error == -EAGAIN &&
	    conn->route->addr.sa.sa_family == AF_UNIX) {
		backlog_wait(conn);
		return;
	}
	if (conn->state != CONN_GONE && !stream)
		conn_fail(conn, error);
	if (conn->state == CONN_GONE || !stream) {
		fin_close(stream);
		free(conn);
		return;
	}
	conn->stream = stream;
	stream->owner = &conn->owner;
	backlog_connected(conn);
	set_up_tcp(conn);
	opts = &conn->route->pool->opts;
	if (opts->prepare)
		opts->prepare(opts->ctx, stream);
	else
		ready(&conn->alarm);
}

int conn_connect(struct conn *conn)
{
	const struct fin_route *route = conn->route;
	struct fin_loop *loop = pool_loop(route->pool);
	fin_op op = route->addr.len ? fin_connect(loop, &route->addr, connected, conn) :
				      fin_connect_name(loop, route->name, connected, conn);

	if (op < 0)
		return (int)op;
	conn->connect = op;
	return 0;
}

int conn_open(struct fin_route *route)
{
	struct conn *conn = calloc(1, sizeof(*conn));
	uint64_t now_ns = fin_now();
	int err = 0;

	if (!conn)
		return count_failure(route, -ENOMEM);
	conn->route = route;
	list_init(&conn->in_backlog);
	if (list_empty(&route->backlog))
		err = conn_connect(conn);
	else
		backlog_wait(conn);
	if (err) {
		free(conn);
		return count_failure(route, err);
	}
	fin_route_hold(route);
	conn->owner.ops = &conn_owner_ops;
	conn->announced_ns = FIN_NEVER;
	conn->state = CONN_GONE;
	alarm_init(&conn->alarm, NULL);
	conn->expires_ns = time_after(now_ns, route->pool->opts.connect_timeout_ns);
	conn_set_alarm(conn, turned_slow, min_time(now_ns + SLOW_NS, conn->expires_ns));
	conn_set_state(conn, CONN_CONNECTING);
	return 0;
}
