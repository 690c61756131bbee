// SPDX-License-Identifier: MIT
#include <netinet/tcp.h>

#include "pool/keepalive.h"
#include "util/socket.h"

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* Linux has had it since 6.15. */
#endif

#define PROBES	       3
#define RTO_MAX_MIN_NS FIN_SEC(1)
#define RTO_MAX_NS     FIN_SEC(120) /* The kernel's default, and the most that it takes. */
#define JIFFY_NS       FIN_MS(10)   /* The coarsest step of the times in TCP_INFO. */

static int read_info(const struct keepalive *keepalive, struct tcp_info *info)
{
	if (socket_cookie(keepalive->fd) != keepalive->cookie)
		return -1;
	return getsockopt(keepalive->fd, IPPROTO_TCP, TCP_INFO, info,
			  &(socklen_t){ sizeof(*info) });
}

/* An older kernel refuses this, and its window probes back off until they are 120 s apart. */
static void set_max_backoff(struct keepalive *keepalive, uint64_t max_ns)
{
	int max_ms = (int)(min_time(max_ns, RTO_MAX_NS) / FIN_MS(1));

	if (socket_cookie(keepalive->fd) == keepalive->cookie)
		setsockopt(keepalive->fd, IPPROTO_TCP, TCP_RTO_MAX_MS, &max_ms, sizeof(max_ms));
}

/* Keep window probes and retransmissions as frequent as keepalive probes. */
static void limit_backoff(struct keepalive *keepalive)
{
	uint64_t interval_ns = keepalive->idle_ns / PROBES;

	set_max_backoff(keepalive, interval_ns > RTO_MAX_MIN_NS ? interval_ns : RTO_MAX_MIN_NS);
	keepalive->backoff_limited = true;
}

/* One probe proves nothing: it may have been lost, and the next may be minutes away. */
static bool is_unanswered(const struct tcp_info *info, uint64_t silent_ns)
{
	return info->tcpi_probes > 1 ||
	       (info->tcpi_unacked && FIN_MS(info->tcpi_last_data_sent) < silent_ns);
}

/* What one check finds unanswered may only just have been sent, so a second check confirms it. */
static void check_peer(struct alarm *alarm)
{
	struct keepalive *keepalive = container_of(alarm, struct keepalive, alarm);
	uint64_t wait_ns = keepalive->idle_ns / PROBES, now_ns = fin_now(), silent_ns;
	uint64_t suspect_after_ns = 2 * keepalive->idle_ns - wait_ns;
	uint64_t suspected_ns = keepalive->suspected_ns;
	struct tcp_info info;

	if (read_info(keepalive, &info) || info.tcpi_state == TCP_CLOSE)
		return;
	if (info.tcpi_backoff && !keepalive->backoff_limited)
		limit_backoff(keepalive);
	silent_ns = min_time(FIN_MS(info.tcpi_last_ack_recv), FIN_MS(info.tcpi_last_data_recv));
	keepalive->suspected_ns = 0;
	if (silent_ns < suspect_after_ns) {
		wait_ns = min_time(suspect_after_ns - silent_ns + JIFFY_NS, keepalive->idle_ns);
	} else if (is_unanswered(&info, silent_ns)) {
		if (suspected_ns && silent_ns > now_ns - suspected_ns) {
			keepalive->timed_out(keepalive);
			return;
		}
		keepalive->suspected_ns = now_ns;
	}
	alarm_start(keepalive->loop, alarm, wait_ns);
}

/* @fd must be a TCP socket. @timed_out is called at most once. */
void keepalive_start(struct keepalive *keepalive, struct fin_loop *loop, int fd, uint64_t idle_ns,
		     void (*timed_out)(struct keepalive *keepalive))
{
	/* TCP counts this time in whole seconds. */
	idle_ns = FIN_SEC((idle_ns + FIN_SEC(1) - 1) / FIN_SEC(1));
	socket_set_keepalive(fd, idle_ns, idle_ns / PROBES, PROBES);
	*keepalive = (struct keepalive){
		.loop = loop,
		.timed_out = timed_out,
		.idle_ns = idle_ns,
		.cookie = socket_cookie(fd),
		.fd = fd,
	};
	alarm_init(&keepalive->alarm, check_peer);
	alarm_start(loop, &keepalive->alarm, idle_ns);
}

/* The connection leaves its loop if @loop is NULL, and otherwise joins that one. */
void keepalive_move(struct keepalive *keepalive, struct fin_loop *loop)
{
	if (!keepalive->idle_ns)
		return;
	if (loop) {
		alarm_set(loop, &keepalive->alarm, keepalive->moved_due_ns);
	} else {
		keepalive->moved_due_ns = alarm_is_set(&keepalive->alarm) ?
						  keepalive->alarm.due_ns :
						  FIN_NEVER;
		alarm_stop(keepalive->loop, &keepalive->alarm);
	}
	keepalive->loop = loop;
}

/* Call this before the socket is closed. A zeroed struct has nothing to stop. */
void keepalive_stop(struct keepalive *keepalive)
{
	if (!keepalive->loop)
		return;
	alarm_stop(keepalive->loop, &keepalive->alarm);
	/* The kernel gives up on a closed socket's data once the backoff has reached its limit. */
	if (keepalive->backoff_limited && !loop_is_forked(keepalive->loop))
		set_max_backoff(keepalive, RTO_MAX_NS);
}
