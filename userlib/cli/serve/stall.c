// SPDX-License-Identifier: MIT
/*
 * Clients that have stalled, by reading no more of a response or sending no more of a body, each
 * hold a backend's connection. While other requests wait for one, such clients are cut off.
 *
 * The request that waits and the client that has stalled may be on different workers. So each worker
 * that has requests on their way posts its needs at intervals, and meets what it can of anyone's.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/ioctl.h>

#include "cli/serve/proxy.h"

#define STALLED_MS 2000
#define CHECK_NS   FIN_MS(250)

/* What one worker has and lacks of one upstream. Whoever cuts a client off counts a need down. */
struct usage {
	atomic_uint in_use;
	atomic_uint needs_connections;
	atomic_uint needs_shares; /* For uploads. */
};

static struct usage *usages;

/* The relays that are on their way to a backend, oldest first. */
static _Thread_local TAILQ_HEAD(, relay) forwarded;
static _Thread_local struct fin_timer *timer;

static struct usage *usage_of(const struct upstream *upstream, unsigned int worker_index)
{
	return &usages[(upstream - config.upstreams) * config.workers + worker_index];
}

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

/* Returns whether any of this worker's requests is waiting. */
static bool post_usage(const struct upstream *upstream)
{
	const struct fin_http_request request = upstream_request(upstream);
	struct usage *usage = usage_of(upstream, worker.index);
	struct fin_pool_stats stats = { .size = sizeof(stats) };
	uint32_t shares = uploads_waiting(upstream);
	struct fin_route *route;

	if (worker.client && !fin_http_client_route(worker.client, &route, &request)) {
		fin_route_get_stats(route, &stats);
		fin_route_put(route);
	}
	usage->in_use = stats.leased + stats.connecting;
	usage->needs_connections = stats.pending - min_size(stats.pending, stats.connecting);
	usage->needs_shares = shares;
	return shares || stats.pending;
}

/* A run of usages, whose needs one client's connection could meet. */
struct span {
	struct usage *first;
	size_t count;
};

struct totals {
	uint64_t in_use;
	uint64_t needs_connections;
	uint64_t needs_shares;
};

static struct totals add_up(struct span span)
{
	struct totals sum = { 0 };

	for (size_t i = 0; i < span.count; i++) {
		sum.in_use += span.first[i].in_use;
		sum.needs_connections += span.first[i].needs_connections;
		sum.needs_shares += span.first[i].needs_shares;
	}
	return sum;
}

/* Returns false if no need of that kind is left. */
static bool claim_need(struct span span, bool of_share)
{
	for (struct usage *usage = span.first; usage < span.first + span.count; usage++) {
		atomic_uint *need = of_share ? &usage->needs_shares : &usage->needs_connections;
		unsigned int seen = *need;

		while (seen) {
			if (atomic_compare_exchange_weak(need, &seen, seen - 1))
				return true;
		}
	}
	return false;
}

/* @full_pool is all the usages if the pool is full, since any connection then makes room. */
static void cut_stalled(const struct upstream *upstream, const struct span *full_pool)
{
	const struct span own = { usage_of(upstream, 0), config.workers };
	const struct span waiters = full_pool ? *full_pool : own;
	bool connections = add_up(waiters).needs_connections, shares = add_up(own).needs_shares;
	struct relay *relay;

	TAILQ_FOREACH(relay, &forwarded, forwarded_link)
	{
		bool in_upload = relay->upload == UPLOAD_STREAMING && relay->reading &&
				 !relay->begun;

		if (relay->upstream != upstream || !(connections || (in_upload && shares)) ||
		    !has_stalled(relay, in_upload))
			continue;
		connections = connections && claim_need(waiters, false);
		shares = shares && (!in_upload || claim_need(own, true));
		if (connections || (in_upload && shares)) {
			relay->stalled = true;
			fin_op_cancel(worker.loop, relay->op);
		}
	}
}

/* The last check of a worker that has fallen idle posts that it has and needs nothing. */
static void check(void *ctx)
{
	const struct span all = { usages, config.nr_upstreams * config.workers };
	bool is_busy = !TAILQ_EMPTY(&forwarded), is_full;

	for (size_t i = 0; i < config.nr_upstreams; i++)
		is_busy |= post_usage(&config.upstreams[i]);
	is_full = add_up(all).in_use >= config.pool_max;
	for (size_t i = 0; i < config.nr_upstreams; i++)
		cut_stalled(&config.upstreams[i], is_full ? &all : NULL);
	if (is_busy)
		stalls_check_soon();
}

/* Call this when a request may come to hold a connection, or to wait for one. */
void stalls_check_soon(void)
{
	if (fin_timer_due(timer) == FIN_NEVER)
		fin_timer_start(timer, CHECK_NS, 0);
}

void stalls_add(struct relay *relay)
{
	TAILQ_INSERT_TAIL(&forwarded, relay, forwarded_link);
	stalls_check_soon();
}

void stalls_remove(struct relay *relay)
{
	TAILQ_REMOVE(&forwarded, relay, forwarded_link);
}

void stalls_init(void)
{
	usages = must_have(calloc(config.nr_upstreams * config.workers + 1, sizeof(*usages)));
}

int stalls_start(void)
{
	int err = fin_timer_new(worker.loop, &timer, check, NULL);

	TAILQ_INIT(&forwarded);
	if (!err)
		fin_unref(timer);
	return err;
}

void stalls_free(void)
{
	free(usages);
}
