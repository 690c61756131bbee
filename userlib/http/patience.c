// SPDX-License-Identifier: MIT
/* How long the server waits for a client. */
#include <poll.h>

#include "http/server.h"

#define DEPARTURE_CHECK_NS FIN_MS(250)
#define LAST_LOOK_NS	   FIN_MS(1)
#define STOP_GRACE_NS	   FIN_MS(50) /* for a request that is on its way */

static enum wait what_is_awaited(const struct peer *peer)
{
	const struct fin_exchange *exchange = peer->exchange;

	if (!exchange)
		return peer->requests || peer->last ? WAIT_IDLE : WAIT_HEAD;
	if (exchange->error)
		return WAIT_NOTHING;
	if (exchange->request == REQUEST_HEAD)
		return WAIT_HEAD;
	if (peer->input.len)
		return exchange->on_failed ? WAIT_DEPARTURE : WAIT_NOTHING;
	if (exchange->request == REQUEST_COMPLETE)
		return WAIT_NOTHING;
	return exchange_is_reading(exchange) || (!exchange->with_handler && !peer->last) ?
		       WAIT_BODY :
		       WAIT_NOTHING;
}

/* A wait that goes on keeps its time. The timer may outlast one that has ended. */
void patience_update(struct peer *peer)
{
	const struct fin_http_server_opts *opts = &peer->server->opts;
	const uint64_t timeouts_ns[] = {
		[WAIT_IDLE] = opts->idle_timeout_ns,
		[WAIT_HEAD] = opts->head_timeout_ns,
		[WAIT_BODY] = opts->body_timeout_ns,
		[WAIT_DEPARTURE] = DEPARTURE_CHECK_NS,
	};
	enum wait wait = what_is_awaited(peer);

	if (wait == peer->wait)
		return;
	peer->wait = wait;
	peer->overdue = false;
	if (wait != WAIT_NOTHING)
		fin_timer_start(peer->timer, timeouts_ns[wait], 0);
}

static void look_for_departure(struct peer *peer)
{
	struct pollfd socket = { .fd = fin_stream_fd(peer->output.stream), .events = POLLRDHUP };

	if (peer->exchange->on_failed && poll(&socket, 1, 0) > 0)
		peer_cut(peer, -FIN_EHANGUP);
	else
		fin_timer_start(peer->timer, DEPARTURE_CHECK_NS, 0);
}

void patience_expired(void *ctx)
{
	struct peer *peer = ctx;

	if (peer_is_over(peer) || peer->wait == WAIT_NOTHING)
		return;
	if (peer->wait == WAIT_DEPARTURE) {
		look_for_departure(peer);
	} else if (!peer->overdue) {
		/* It may be the loop that was slow, and timers run before it polls. */
		peer->overdue = true;
		fin_timer_start(peer->timer, LAST_LOOK_NS, 0);
	} else if (peer->exchange) {
		exchange_refuse(peer->exchange, 408, -ETIME);
		peer_advance(peer);
	} else {
		peer_end(peer);
	}
}

/* The server is stopping. A request that begins in time gets the usual patience. */
void patience_shorten(struct peer *peer)
{
	if (peer->exchange || peer_is_over(peer))
		return;
	peer->wait = WAIT_IDLE;
	peer->overdue = false;
	fin_timer_start(peer->timer, STOP_GRACE_NS, 0);
}
