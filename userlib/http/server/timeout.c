// SPDX-License-Identifier: MIT
/* The server's timeouts. Each connection has one timer, for whatever the server is waiting for. */
#include <poll.h>

#include "http/server/server.h"

#define HANGUP_CHECK_NS FIN_MS(250)
#define FINAL_POLL_NS	FIN_MS(1)

/* How long a stopping server waits for a connection's next request, and for its first. */
#define STOP_IDLE_NS  FIN_SEC(1)
#define STOP_FIRST_NS FIN_SEC(5)

static enum wait current_wait(const struct peer *peer)
{
	const struct fin_exchange *exchange = peer->exchange;

	if (!exchange)
		return peer->requests ? WAIT_IDLE : WAIT_FIRST_BYTE;
	if (exchange->error)
		return WAIT_NOTHING;
	if (exchange->request == REQUEST_HEAD)
		return WAIT_HEAD;
	if (peer->input.len)
		return exchange->on_failed ? WAIT_HANGUP : WAIT_NOTHING;
	if (exchange->request == REQUEST_COMPLETE)
		return WAIT_NOTHING;
	return exchange_is_reading(exchange) || (!exchange->with_handler && !peer->last) ?
		       WAIT_BODY :
		       WAIT_NOTHING;
}

/* What is left of @timeout_ns when @used_ns have passed. */
static uint64_t remaining(uint64_t timeout_ns, uint64_t used_ns)
{
	if (timeout_ns == FIN_NEVER)
		return FIN_NEVER;
	return used_ns < timeout_ns ? timeout_ns - used_ns : 0;
}

static uint64_t timeout_of(const struct peer *peer)
{
	const struct fin_http_server_opts *opts = &peer->server->opts;

	switch (peer->wait) {
	case WAIT_IDLE:
		return opts->idle_timeout_ns;
	case WAIT_FIRST_BYTE:
		return opts->head_timeout_ns;
	case WAIT_HEAD:
		/* A connection's first head is timed from the connection's start. */
		return remaining(opts->head_timeout_ns,
				 peer->requests > 1 ? 0 : peer->wait_began_ns - peer->started_ns);
	case WAIT_BODY:
		return remaining(opts->body_timeout_ns, peer->exchange->body_lag_ns);
	default:
		return HANGUP_CHECK_NS;
	}
}

/* The server is stopping, so a connection with no request has less time to begin one. */
void timeout_shorten_for_stop(struct peer *peer)
{
	uint64_t grace_ns = peer->wait == WAIT_IDLE ? STOP_IDLE_NS : STOP_FIRST_NS;

	if ((peer->wait == WAIT_IDLE || peer->wait == WAIT_FIRST_BYTE) && !peer_is_over(peer) &&
	    fin_timer_due(peer->timer) > fin_now() + grace_ns)
		fin_timer_start(peer->timer, grace_ns, 0);
}

/*
 * Restart the timer if the connection now waits for something else. When a wait ends, the timer is
 * left running, and timeout_expired() ignores it.
 */
void timeout_update(struct peer *peer)
{
	enum wait wait = current_wait(peer);

	if (wait == peer->wait)
		return;
	peer->wait = wait;
	peer->overdue = false;
	admission_note_wait(peer);
	if (wait == WAIT_NOTHING)
		return;
	peer->wait_began_ns = fin_now();
	fin_timer_start(peer->timer, timeout_of(peer), 0);
	if (peer->server->stop)
		timeout_shorten_for_stop(peer);
}

/*
 * Call this when bytes of a body have arrived, or the handler has paused. Time spent waiting adds
 * to the client's lag, and each byte subtracts the time that it may take at the minimum rate. The
 * lag never goes below zero, so a client that starts fast cannot stall later.
 */
void timeout_end_body_wait(struct peer *peer, size_t received)
{
	uint64_t rate = peer->server->opts.min_body_rate, *lag_ns;

	if (peer->wait != WAIT_BODY)
		return;
	peer->wait = WAIT_NOTHING;
	lag_ns = &peer->exchange->body_lag_ns;
	if (rate != FIN_NEVER)
		*lag_ns = remaining(*lag_ns + (fin_now() - peer->wait_began_ns),
				    FIN_SEC(received) / rate);
}

static void check_for_hangup(struct peer *peer)
{
	struct pollfd socket = { .fd = fin_stream_fd(peer->output.stream), .events = POLLRDHUP };

	if (peer->exchange->on_failed && poll(&socket, 1, 0) > 0)
		peer_cut(peer, -FIN_EHANGUP);
	else
		fin_timer_start(peer->timer, HANGUP_CHECK_NS, 0);
}

/* A client cannot send its next request before it has all of the last response. */
static bool is_stopping_too_soon(const struct peer *peer)
{
	return peer->server->stop && peer_is_still_receiving(peer) &&
	       fin_now() - peer->wait_began_ns < peer->server->opts.idle_timeout_ns;
}

void timeout_expired(void *ctx)
{
	struct peer *peer = ctx;

	if (peer_is_over(peer) || peer->wait == WAIT_NOTHING)
		return;
	if (peer->wait == WAIT_HANGUP) {
		check_for_hangup(peer);
	} else if (!peer->overdue) {
		/* Timers run before the poll, so a slow loop may have input waiting. */
		peer->overdue = true;
		fin_timer_start(peer->timer, FINAL_POLL_NS, 0);
	} else if (peer->exchange) {
		exchange_refuse(peer->exchange, 408, -ETIME);
		peer_advance(peer);
	} else if (is_stopping_too_soon(peer)) {
		peer->overdue = false;
		fin_timer_start(peer->timer, STOP_IDLE_NS, 0);
	} else {
		peer_end(peer);
	}
}
