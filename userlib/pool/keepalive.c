// SPDX-License-Identifier: MIT
/*
 * Ending a TCP connection whose peer has been silent for twice the keepalive time.
 *
 * The kernel sends no keepalive probes while it has data to deliver, and retransmits for a quarter
 * of an hour. TCP_USER_TIMEOUT would end that, but it also ends a connection whose peer is alive
 * and keeps its window shut. So each connection has a timer that reads TCP_INFO about once in each
 * keepalive time. It runs whether or not the connection is leased, so a lease does not touch it.
 */
#include <netinet/tcp.h>

#include <finloop/socket.h>

#include "pool/pool.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* since Linux 6.15 */
#endif

#define PROBES	       3
#define RTO_MAX_MIN_NS FIN_SEC(1)
#define RTO_MAX_NS     FIN_SEC(120) /* the kernel's default, and the most that it takes */
#define JIFFY_NS       FIN_MS(10)   /* the coarsest step of the times in TCP_INFO */

static int read_info(const struct conn *conn, struct tcp_info *info)
{
	return getsockopt(conn->stream->fd, IPPROTO_TCP, TCP_INFO, info,
			  &(socklen_t){ sizeof(*info) });
}

/* An older kernel refuses this, and its window probes back off until they are 120 s apart. */
static void set_max_backoff(struct conn *conn, uint64_t max_ns)
{
	int max_ms = (int)(min_time(max_ns, RTO_MAX_NS) / FIN_MS(1));

	setsockopt(conn->stream->fd, IPPROTO_TCP, TCP_RTO_MAX_MS, &max_ms, sizeof(max_ms));
}

/* Keep window probes and retransmissions as frequent as keepalive probes. */
static void limit_backoff(struct conn *conn)
{
	uint64_t interval_ns = conn->keepalive.idle_ns / PROBES;

	set_max_backoff(conn, interval_ns > RTO_MAX_MIN_NS ? interval_ns : RTO_MAX_MIN_NS);
	conn->keepalive.backoff_limited = true;
}

/* One probe proves nothing: it may have been lost, and the next may be minutes away. */
static bool is_unanswered(const struct tcp_info *info, uint64_t silent_ns)
{
	return info->tcpi_probes > 1 ||
	       (info->tcpi_unacked && FIN_MS(info->tcpi_last_data_sent) < silent_ns);
}

static void time_out(struct conn *conn)
{
	const struct linger reset = { .l_onoff = 1 };

	/* After a plain close the kernel would still try to deliver a request that has failed. */
	setsockopt(conn->stream->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	if (conn->state == CONN_IDLE || conn->state == CONN_JUDGING || conn->state == CONN_ASIDE)
		conn_close(conn, FIN_CLOSED_RESET);
	else
		stream_fail(conn->stream, -ETIMEDOUT);
}

/* What one check finds unanswered may only just have been sent, so a second has to confirm it. */
static void check_peer(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, keepalive.alarm);
	struct keepalive *keepalive = &conn->keepalive;
	uint64_t wait_ns = keepalive->idle_ns / PROBES, now_ns = fin_now(), silent_ns;
	uint64_t suspect_after_ns = 2 * keepalive->idle_ns - wait_ns;
	uint64_t suspected_ns = keepalive->suspected_ns;
	struct tcp_info info;

	if (read_info(conn, &info) || info.tcpi_state == TCP_CLOSE)
		return;
	if (info.tcpi_backoff && !keepalive->backoff_limited)
		limit_backoff(conn);
	silent_ns = min_time(FIN_MS(info.tcpi_last_ack_recv), FIN_MS(info.tcpi_last_data_recv));
	keepalive->suspected_ns = 0;
	if (silent_ns < suspect_after_ns) {
		wait_ns = min_time(suspect_after_ns - silent_ns + JIFFY_NS, keepalive->idle_ns);
	} else if (is_unanswered(&info, silent_ns)) {
		if (suspected_ns && silent_ns > now_ns - suspected_ns) {
			time_out(conn);
			return;
		}
		keepalive->suspected_ns = now_ns;
	}
	alarm_start(stream_loop(conn->stream), alarm, wait_ns);
}

/* For a connection that has just got its stream, which is a TCP socket. */
void keepalive_start(struct conn *conn)
{
	uint64_t idle_ns = conn->route->pool->opts.keepalive_ns;

	if (idle_ns == FIN_NEVER)
		return;
	/* TCP counts this time in whole seconds. */
	idle_ns = FIN_SEC((idle_ns + FIN_SEC(1) - 1) / FIN_SEC(1));
	fin_stream_set_keepalive(conn->stream, idle_ns, idle_ns / PROBES, PROBES);
	conn->keepalive.idle_ns = idle_ns;
	alarm_init(&conn->keepalive.alarm, check_peer);
	alarm_start(stream_loop(conn->stream), &conn->keepalive.alarm, idle_ns);
}

/* The stream is closing. */
void keepalive_stop(struct conn *conn)
{
	struct fin_loop *loop = stream_loop(conn->stream);

	if (!conn->keepalive.idle_ns)
		return;
	alarm_stop(loop, &conn->keepalive.alarm);
	/* The kernel gives up on a closed socket's data once the backoff has reached its limit. */
	if (conn->keepalive.backoff_limited && !loop_is_forked(loop))
		set_max_backoff(conn, RTO_MAX_NS);
}
