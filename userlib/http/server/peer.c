// SPDX-License-Identifier: MIT
/*
 * A client's connection to the server: accepting it, running its exchanges in order, and closing
 * it.
 */
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "http/server/server.h"
#include "tls/tls.h"

/* A client of HTTP/1.0 may offer only that. */
#define DEFAULT_ALPN "\x08http/1.1\x08http/1.0"

/* Close the connection now. The close callback tells the handler. */
void peer_cut(struct peer *peer, int error)
{
	struct fin_exchange *exchange = peer->exchange;

	if (exchange)
		exchange->error = exchange->error ?: error;
	/*
	 * If a close marks the end of the body, only a reset tells the client that the body is
	 * incomplete.
	 */
	if (exchange && exchange->until_close && !peer_is_over(peer))
		setsockopt(fin_stream_fd(peer->output.stream), SOL_SOCKET, SO_LINGER,
			   &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
	fin_close(peer->output.stream);
}

/*
 * End the connection between exchanges. Before the first exchange it is simply closed, because an
 * orderly end would wait for an unfinished handshake.
 */
void peer_end(struct peer *peer)
{
	peer->ended = true;
	list_remove(&peer->admission_link);
	fin_timer_stop(peer->timer);
	if (peer->requests)
		fin_stream_end(peer->output.stream);
	else
		fin_close(peer->output.stream);
}

/* The kernel may still be sending a response that has ended. It counts a FIN as one byte. */
bool peer_is_still_receiving(const struct peer *peer)
{
	int unsent = 0;

	ioctl(fin_stream_fd(peer->output.stream), SIOCOUTQ, &unsent);
	return peer->requests && unsent > peer->ended;
}

static bool is_finished(const struct peer *peer, const struct fin_exchange *exchange)
{
	return (exchange->response == RESPONSE_ENDED || exchange->error) && !peer->output.writes &&
	       (exchange->request == REQUEST_COMPLETE || peer->last);
}

/* Some clients send a CRLF after a body (RFC 9112, 2.2). It does not begin a request. */
static void skip_blank_lines(struct input *input)
{
	for (; input->len && (*input->data == '\r' || *input->data == '\n'); input->len--)
		input->data++;
}

/* Returns whether there may be another step to take. */
static bool step(struct peer *peer)
{
	struct fin_exchange *exchange = peer->exchange;

	if (!exchange || (exchange->request == REQUEST_COMPLETE && !exchange->asks_upgrade))
		skip_blank_lines(&peer->input);
	if (exchange && !is_finished(peer, exchange))
		return exchange_step(exchange);
	if (exchange) {
		exchange_retire(exchange);
		peer->wait = WAIT_NOTHING;
		if (peer->last)
			peer_end(peer);
		return true;
	}
	if (peer->input.len && !exchange_new(peer))
		peer_cut(peer, -ENOMEM);
	return peer->exchange;
}

/* After an upgrade this frees the peer, so the caller must not use that again. */
void peer_advance(struct peer *peer)
{
	while (!peer_is_over(peer) && step(peer))
		continue;
	if (peer_is_over(peer))
		peer->input.len = 0;
	else if (upgrade_is_ready(peer))
		upgrade_hand_over(peer);
	else if (input_settle(peer->server->loop, &peer->input, peer->output.stream))
		peer_cut(peer, -ENOMEM);
	else
		timeout_update(peer);
}

static void advance_held(void *ctx)
{
	struct peer *peer = ctx;

	peer->ticks--;
	fin_handle_put(peer->output.stream);
	peer_advance(peer);
}

void peer_advance_soon(struct peer *peer)
{
	int err = peer_is_over(peer) ? -FIN_ECLOSED :
				       fin_next_tick(peer->server->loop, advance_held, peer);

	if (err) {
		peer_cut(peer, err);
		return;
	}
	peer->ticks++;
	fin_handle_hold(peer->output.stream);
}

static void written(void *ctx, ssize_t result)
{
	struct peer *peer = ctx;
	struct fin_exchange *exchange = peer->exchange;

	peer->output.writes--;
	if (result < 0)
		peer_cut(peer, (int)result);
	if (output_has_drained(&peer->output) && exchange->on_writable && !exchange->error)
		exchange->on_writable(exchange->ctx);
	peer_advance(peer);
}

/*
 * A FIN may mean that the client has left, or that it has half-closed and still wants its response.
 */
static void input_ended(struct peer *peer, int error)
{
	const struct fin_exchange *exchange = peer->exchange;

	peer->last = peer->has_hung_up = true;
	/* A write has failed the stream, and its callback has the cause. */
	if (error == -ECONNABORTED && peer->output.writes)
		return;
	if (!exchange && !error)
		peer_end(peer);
	else if (error || exchange->on_failed ||
		 (exchange->request != REQUEST_COMPLETE && exchange->response != RESPONSE_ENDED))
		peer_cut(peer, error ?: -FIN_EHANGUP);
}

static void received(void *ctx, const void *data, ssize_t len)
{
	struct peer *peer = ctx;

	if (len > 0)
		peer->input = (struct input){ .data = data, .len = len };
	else
		input_ended(peer, (int)len);
	timeout_end_body_wait(peer, len > 0 ? len : 0);
	peer_advance(peer);
}

/* The peer must have left the server's lists. */
void peer_free(struct peer *peer)
{
	struct server *server = peer->server;

	if (peer->destroy_state)
		peer->destroy_state(peer->state);
	fin_close(peer->timer);
	input_free(server->loop, &peer->input);
	free(peer);
	server_check_stopped(server);
	fin_handle_put(server->handle);
}

static void closed(void *ctx)
{
	struct peer *peer = ctx;

	peer->ended = true;
	if (peer->exchange) {
		peer->exchange->error = peer->exchange->error ?: -ECANCELED;
		exchange_retire(peer->exchange);
	}
	list_remove(&peer->link);
	admission_remove(peer);
	peer_free(peer);
}

/* Save the client's address now, because the kernel no longer reports it after a reset. */
static void note_address(struct peer *peer)
{
	struct fin_addr addr = { 0 };
	const struct in6_addr *in6 = &addr.in6.sin6_addr;

	fin_stream_peer_addr(peer->output.stream, &addr);
	if (addr.sa.sa_family == AF_INET)
		inet_ntop(AF_INET, &addr.in.sin_addr, peer->address, sizeof(peer->address));
	else if (addr.sa.sa_family != AF_INET6)
		stpcpy(peer->address, addr.sa.sa_family == AF_UNIX ? "unix" : "unknown");
	else if (IN6_IS_ADDR_V4MAPPED(in6))
		inet_ntop(AF_INET, &in6->s6_addr32[3], peer->address, sizeof(peer->address));
	else
		inet_ntop(AF_INET6, in6, peer->address, sizeof(peer->address));
}

/* A connection that closes without sending anything is only a port scan or a health check. */
static void secured(void *ctx, ssize_t result)
{
	const struct peer *peer = ctx;
	const struct fin_http_server_opts *opts = &peer->server->opts;

	if (result < 0 && result != -ECANCELED && result != -FIN_EHANGUP && result != -ECONNRESET &&
	    opts->on_error)
		opts->on_error(opts->ctx, peer->address, (int)result);
}

/* Start serving a connection that has been admitted. */
void peer_start(struct peer *peer)
{
	struct fin_stream *stream = peer->output.stream;
	struct server *server = peer->server;

	peer->started_ns = fin_now();
	if (fin_timer_new(server->loop, &peer->timer, timeout_expired, peer) ||
	    fin_stream_set_timeouts(stream, FIN_NEVER, server->opts.write_timeout_ns) ||
	    (server->opts.tls &&
	     tls_start(stream, server->opts.tls, NULL, DEFAULT_ALPN, secured, peer) < 0) ||
	    fin_stream_read(stream, received, peer))
		fin_close(stream);
	else
		timeout_update(peer);
}

/* After an error the listener tries again by itself. */
void peer_accept(void *ctx, struct fin_stream *stream, int error)
{
	struct server *server = ctx;
	struct peer *peer;

	/* A stop that was cut short leaves the listener to empty its backlog. */
	if (fin_is_closing(server->handle)) {
		fin_close(stream);
		return;
	}
	peer = stream ? calloc(1, sizeof(*peer)) : NULL;
	if (!peer) {
		fin_close(stream);
		admission_free_descriptor(server);
		if (server->opts.on_error)
			server->opts.on_error(server->opts.ctx, NULL, error ?: -ENOMEM);
		return;
	}
	peer->server = server;
	peer->output = (struct output){
		.loop = server->loop, .stream = stream, .written = written, .ctx = peer
	};
	note_address(peer);
	list_append(&server->peers, &peer->link);
	fin_handle_hold(server->handle);
	fin_on_close(stream, closed, peer);
	admission_add(peer);
}

int fin_exchange_set_connection_state(struct fin_exchange *exchange, void *state, fin_cb destroy)
{
	if (exchange->error)
		return exchange->error;
	exchange->peer->state = state;
	exchange->peer->destroy_state = destroy;
	return 0;
}

void *fin_exchange_connection_state(const struct fin_exchange *exchange)
{
	return exchange->error ? NULL : exchange->peer->state;
}
