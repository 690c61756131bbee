// SPDX-License-Identifier: MIT
/* A client's connection to the server: accepting it, securing it, and closing it. */
#include <poll.h>
#include <stdlib.h>

#include <finloop/event.h>

#include "http/server/server.h"
#include "tls/tls.h"

/* This much of the preface of HTTP/2 is a request's line that HTTP/1 could only refuse. */
#define PREFACE "PRI * HTTP/2"

/* Close the connection now. The close callback tells the handler. */
static void cut(struct channel *channel, int error)
{
	struct connection *connection = channel->connection;
	struct fin_exchange *exchange = connection->channel.exchange;

	if (exchange)
		exchange->error = exchange->error ?: error;
	/* If a close marks the end of the body, only a reset tells the client that it is incomplete. */
	if (exchange && connection->http1.until_close && !connection_is_over(connection))
		fin_stream_reset(connection->output.stream);
	else
		fin_close(connection->output.stream);
}

/*
 * End the connection between exchanges. Before the first exchange it is simply closed, because an
 * orderly end would wait for an unfinished handshake.
 */
void connection_end(struct connection *connection)
{
	connection->has_ended = true;
	connection->channel.timeout.wait = WAIT_NOTHING;
	if (connection->http2)
		http2_end(connection);
	if (connection->channel.requests || connection->http2)
		fin_stream_end(connection->output.stream);
	else
		fin_close(connection->output.stream);
}

/* A reset frees what the kernel holds for a client that does not read. */
void connection_give_way(struct channel *channel)
{
	if (channel->progress.is_behind)
		fin_stream_reset(channel->connection->output.stream);
	channel_cut(channel, -ETIME);
}

/*
 * Only the kernel knows whether bytes are leaving, since its buffers hide that for seconds. Its count
 * includes the overhead of TLS or of a Unix socket. A client that has made another request since the last
 * sweep costs no system call.
 */
void connection_sample(struct channel *channel, uint64_t now_ns)
{
	const struct output *output = &channel->connection->output;
	struct progress *progress = &channel->progress;
	size_t in_kernel;

	progress_note_written(progress, output->total, now_ns);
	if (progress_note_requests(channel, now_ns) || progress->is_settled)
		return;
	in_kernel = socket_undelivered(output->stream);
	progress_note_taken(
		progress, (int64_t)(output->total - fin_stream_queued(output->stream) - in_kernel),
		in_kernel > channel->connection->has_ended, now_ns);
	progress->is_settled = !progress->is_behind && !output->writes;
}

/* The kernel may still be sending a response that has ended. */
bool connection_is_still_receiving(const struct connection *connection)
{
	return connection->channel.requests &&
	       socket_undelivered(connection->output.stream) > connection->has_ended;
}

static void empty_slot(const struct connection_slot *slot)
{
	if (slot->destroy)
		slot->destroy(slot->state);
}

/* Its stream has closed, or has been upgraded. */
void connection_free(struct connection *connection)
{
	struct server *server = connection->server;

	list_remove(&connection->link);
	overload_remove(&connection->channel);
	empty_slot(&connection->user_slot);
	empty_slot(&connection->proxy_slot);
	timeout_free(&connection->channel);
	send_budget_release(&connection->output);
	http1_free(connection);
	fin_tls_free(connection->tls);
	free(connection);
	server_check_stopped(server);
	fin_handle_put(server->handle);
}

static void closed(void *ctx)
{
	struct connection *connection = ctx;

	connection->has_ended = true;
	if (connection->channel.exchange) {
		connection->channel.exchange->error = connection->channel.exchange->error ?:
							      -ECANCELED;
		exchange_retire(connection->channel.exchange);
	}
	if (connection->http2)
		http2_free(connection);
	connection_free(connection);
}

/* Save the client's address now, because the kernel no longer reports it after a reset. */
static void note_address(struct connection *connection)
{
	struct fin_addr addr = { 0 };
	const struct in6_addr *in6 = &addr.in6.sin6_addr;

	fin_stream_peer_addr(connection->output.stream, &addr);
	connection->is_unix = addr.sa.sa_family == AF_UNIX;
	if (addr.sa.sa_family == AF_INET)
		inet_ntop(AF_INET, &addr.in.sin_addr, connection->address,
			  sizeof(connection->address));
	else if (addr.sa.sa_family != AF_INET6)
		stpcpy(connection->address, connection->is_unix ? "unix" : "unknown");
	else if (IN6_IS_ADDR_V4MAPPED(in6))
		inet_ntop(AF_INET, &in6->s6_addr32[3], connection->address,
			  sizeof(connection->address));
	else
		inet_ntop(AF_INET6, in6, connection->address, sizeof(connection->address));
}

/* A connection that closes without sending anything is only a port scan or a health check. */
static void secured(void *ctx, ssize_t result)
{
	const struct connection *connection = ctx;
	const struct fin_http_server_opts *opts = &connection->server->opts;

	if (result < 0 && result != -ECANCELED && result != -FIN_EHANGUP && result != -ECONNRESET &&
	    opts->on_error)
		opts->on_error(opts->ctx, connection->address, (int)result);
}

static bool may_speak_http2(const struct connection *connection)
{
	const char *selected = connection->tls ? fin_tls_alpn(connection->output.stream) : "h2";

	return selected && !strcmp(selected, "h2");
}

/* The first bytes choose the framing. */
static void received(void *ctx, const void *data, ssize_t len)
{
	struct connection *connection = ctx;
	size_t matched = connection->preface_len;
	size_t count = len > 0 ? min_size(len, strlen(PREFACE) - matched) : 0;

	if (!count || memcmp(data, &PREFACE[matched], count) != 0 || !may_speak_http2(connection))
		http1_start(connection, PREFACE, matched, data, len);
	else if (matched + count == strlen(PREFACE))
		http2_start(connection, matched, data, len);
	else
		connection->preface_len += count;
}

/* A method begins with a capital, and no record of TLS does. The byte stays in the socket. */
static void first_byte_arrived(void *ctx, ssize_t result)
{
	struct connection *connection = ctx;
	struct fin_stream *stream = connection->output.stream;
	char byte = 0;

	if (result >= 0 && !fin_is_closing(stream)) {
		recv(fin_stream_fd(stream), &byte, 1, MSG_PEEK | MSG_DONTWAIT);
		connection->is_misdirected = byte >= 'A' && byte <= 'Z';
		if (!connection->is_misdirected)
			result = tls_start(stream, connection->tls, NULL, HTTP_ALPN, false, secured,
					   connection);
	}
	if (result < 0 || fin_stream_read(stream, received, connection))
		fin_close(stream);
	else if (connection->is_misdirected)
		secured(connection, -FIN_ETLS);
}

static int begin_reading(struct connection *connection)
{
	fin_op op;

	if (!connection->tls)
		return fin_stream_read(connection->output.stream, received, connection);
	op = fin_poll(connection->server->loop, fin_stream_fd(connection->output.stream), POLLIN,
		      first_byte_arrived, connection);
	return op < 0 ? (int)op : 0;
}

static void start(struct channel *channel)
{
	if (begin_reading(channel->connection))
		fin_close(channel->connection->output.stream);
	else
		timeout_update(channel);
}

static const struct channel_ops channel_ops = { start, http1_wait, connection_sample, cut,
						connection_give_way };

static int add(struct server *server, struct fin_stream *stream, struct fin_tls *tls)
{
	struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return -ENOMEM;
	connection->channel = (struct channel){ .ops = &channel_ops, .connection = connection };
	connection->server = server;
	connection->tls = tls;
	connection->output = (struct output){
		.loop = server->loop, .stream = stream, .ctx = connection, .is_budgeted = true
	};
	note_address(connection);
	if (overload_add(&connection->channel)) {
		free(connection);
		return -ENOMEM;
	}
	tls_hold(tls);
	list_append(&server->connections, &connection->link);
	fin_handle_hold(server->handle);
	fin_on_close(stream, closed, connection);
	return 0;
}

/* After an error the listener tries again by itself. @tls is NULL for a plain socket. */
void connection_accept(struct server *server, struct fin_stream *stream, int error,
		       struct fin_tls *tls)
{
	/* A stop that was cut short leaves the listener to empty its backlog. */
	if (fin_is_closing(server->handle)) {
		fin_close(stream);
		return;
	}
	error = stream ? add(server, stream, tls) : error;
	if (!error)
		return;
	fin_close(stream);
	overload_free_descriptor(server);
	if (server->opts.on_error)
		server->opts.on_error(server->opts.ctx, NULL, error);
}

int fin_exchange_set_connection_state(struct fin_exchange *exchange, void *state, fin_cb destroy)
{
	if (exchange->error)
		return exchange->error;
	exchange->connection->user_slot = (struct connection_slot){ state, destroy };
	return 0;
}

void *fin_exchange_connection_state(const struct fin_exchange *exchange)
{
	return exchange->error ? NULL : exchange->connection->user_slot.state;
}

/* Returns NULL if the exchange has failed, or if its connection may carry the requests of several users. */
struct connection_slot *exchange_proxy_slot(struct fin_exchange *exchange)
{
	return exchange->error || exchange->connection->http2 ? NULL :
								&exchange->connection->proxy_slot;
}
