// SPDX-License-Identifier: MIT
/*
 * Clients that have stalled, by reading no more of a response or sending no more of a body, each
 * hold a backend's connection. While other requests wait for one, such clients are cut off.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "cli/serve/proxy.h"

#define STALLED_MS 2000
#define CHECK_NS   FIN_MS(250)

/* The relays that are on their way to a backend, oldest first. */
static _Thread_local TAILQ_HEAD(, relay) forwarded;
static _Thread_local uint32_t nr_forwarded, least_limit;
static _Thread_local struct fin_timer *timer;

/* Only the kernel knows whether bytes are moving, since its buffers hide that for seconds. */
static bool has_stalled(const struct relay *relay, bool in_upload)
{
	struct fin_stream *stream = fin_exchange_stream(relay->exchange);
	struct tcp_info info;
	int queued = 0;

	if (!stream || getsockopt(fin_stream_fd(stream), IPPROTO_TCP, TCP_INFO, &info,
				  &(socklen_t){ sizeof(info) }))
		return false;
	ioctl(fin_stream_fd(stream), in_upload ? SIOCINQ : SIOCOUTQ, &queued);
	if (in_upload)
		return !queued && info.tcpi_last_data_recv >= STALLED_MS;
	return queued && info.tcpi_last_data_sent >= STALLED_MS;
}

static uint64_t waiting_for_room(const struct fin_pool_stats *stats)
{
	return stats->pending > stats->connecting ? stats->pending - stats->connecting : 0;
}

/* How many requests would go on if connections to @upstream were freed. */
static uint64_t connections_wanted(const struct upstream *upstream)
{
	const struct fin_http_request request = upstream_request(upstream);
	struct fin_pool_stats stats = { .size = sizeof(stats) };
	struct fin_route *route;

	fin_pool_get_stats(fin_http_client_pool(worker.client), &stats);
	if (stats.leased + stats.connecting >= stats.max)
		return waiting_for_room(&stats);
	if (fin_http_client_route(worker.client, &route, &request))
		return 0;
	fin_route_get_stats(route, &stats);
	fin_route_put(route);
	return waiting_for_room(&stats);
}

/* Returns whether any request is waiting. */
static bool cut_stalled(const struct upstream *upstream)
{
	uint64_t connections = connections_wanted(upstream), shares = uploads_waiting(upstream);
	bool is_wanted = connections || shares;
	struct relay *relay;

	TAILQ_FOREACH(relay, &forwarded, forwarded_link)
	{
		bool in_upload = relay->upload == UPLOAD_STREAMING && relay->reading &&
				 !relay->begun;

		if (relay->upstream != upstream || !(connections || (in_upload && shares)) ||
		    !has_stalled(relay, in_upload))
			continue;
		connections -= !!connections;
		shares -= in_upload && shares;
		relay->stalled = true;
		fin_op_cancel(worker.loop, relay->op);
	}
	return is_wanted;
}

static void check(void *ctx)
{
	bool is_wanted = false;

	for (size_t i = 0; i < config.nr_upstreams && worker.client; i++)
		is_wanted |= cut_stalled(&config.upstreams[i]);
	if (is_wanted)
		stalls_check_soon();
}

/* Call this when a request may have to wait for a connection. */
void stalls_check_soon(void)
{
	if (fin_timer_due(timer) == FIN_NEVER)
		fin_timer_start(timer, CHECK_NS, 0);
}

void stalls_add(struct relay *relay)
{
	TAILQ_INSERT_TAIL(&forwarded, relay, forwarded_link);
	if (++nr_forwarded > least_limit)
		stalls_check_soon();
}

void stalls_remove(struct relay *relay)
{
	TAILQ_REMOVE(&forwarded, relay, forwarded_link);
	nr_forwarded--;
}

/* No request waits for a connection while at most @limit are on their way. */
int stalls_start(uint32_t limit)
{
	TAILQ_INIT(&forwarded);
	least_limit = limit;
	return fin_timer_new(worker.loop, &timer, check, NULL);
}
