// SPDX-License-Identifier: MIT
/* HTTP/1 on a client's connection: writing its responses, and deciding whether it stays open. */
#include "http/server/server.h"

/* NTLM has one challenge with a token, and Negotiate may have two. This allows for one more. */
#define MAX_LOGIN_STEPS 3

/* A deferred head has room for a body of up to this size, so that the two are one write. */
#define MAX_JOINED (16 << 10)

static char *put_connection(char *out, const struct connection *connection)
{
	const struct fin_http_server_opts *opts = &connection->server->opts;

	if (connection->http1.is_last)
		return stpcpy(out, "Connection: close\r\n");
	out = stpcpy(out, "Connection: keep-alive\r\nKeep-Alive: ");
	/* Some clients take "timeout=0" to mean for ever. */
	if (opts->idle_timeout_ns >= FIN_SEC(1) && opts->idle_timeout_ns != FIN_NEVER)
		out = stpcpy(
			put_number(stpcpy(out, "timeout="), opts->idle_timeout_ns / FIN_SEC(1), 10),
			", ");
	return stpcpy(put_number(stpcpy(out, "max="),
				 opts->max_requests - connection->channel.requests, 10),
		      "\r\n");
}

/*
 * Whether to end a connection that could otherwise carry another request. A client that signs in its
 * connection could never finish on another, so it is spared for a few steps.
 */
static bool dismisses_client(const struct fin_exchange *exchange, const struct response *response)
{
	struct connection *connection = exchange->connection;
	struct http1 *http1 = &connection->http1;

	/* If an upgrade is refused, bytes that were meant for it must not be taken for a request. */
	if (connection->server->stop ||
	    (exchange->asks_upgrade && (exchange->request.has_body || http1->input.len)))
		return true;
	/* Only a response can tell a client, with no race, not to send another request. */
	if (!exchange->asks_upgrade && !connection->server->overload.nr_waiting)
		return false;
	return !auth_continues(response->status, response->fields) ||
	       ++http1->login_steps > MAX_LOGIN_STEPS;
}

static size_t head_size(const struct server *server, const struct response *response)
{
	return OWN_HEADERS_SIZE + (response->reason ? strlen(response->reason) : 0) +
	       fields_size(response->fields) + fields_size(&server->headers);
}

/* Decide how the body is framed and whether the connection stays open, and write the head. */
static char *put_head(char *out, struct fin_exchange *exchange, const struct response *response,
		      bool goes_on_reading)
{
	struct connection *connection = exchange->connection;
	struct http1 *http1 = &connection->http1;
	bool is_framed = response->length != FIN_HTTP_UNKNOWN ||
			 exchange->request.head.minor_version;

	http1->until_close = !is_framed && !exchange->is_bodiless;
	http1->is_last |= fields_list_has(response->fields, TOKEN_CONNECTION, "close") ||
			  dismisses_client(exchange, response) ||
			  exchange_abandons_body(exchange, goes_on_reading) || http1->until_close;
	http1->body.left = exchange->is_bodiless ? 0 : response->length;
	http1->body.chunked = http1->body.left == FIN_HTTP_UNKNOWN && is_framed;
	connection->output.is_full = false;
	connection->output.spare_room = 0;

	out = put_status_line(out, response);
	if (!fields_have(response->fields, TOKEN_DATE))
		out = stpcpy(stpcpy(stpcpy(out, "Date: "), server_date(connection->server)),
			     "\r\n");
	out = put_fields(out, response->fields);
	for_each_field(header, &connection->server->headers)
	{
		if (server_adds_header(header, response))
			out = put_field(out, header);
	}
	if (status_has_body(response->status) && is_framed)
		out = put_framing(out, response->length);
	return stpcpy(put_connection(out, connection), "\r\n");
}

/* Close the connection if a write was refused, because the response cannot be completed. */
static int cut_if_failed(struct fin_exchange *exchange, int result)
{
	if (result < 0 && result != -EMSGSIZE && result != -ENODATA)
		connection_cut(exchange->connection, result);
	return result;
}

static int send_block(struct fin_exchange *exchange, char *block, const char *end)
{
	return cut_if_failed(exchange,
			     output_block(&exchange->connection->output, block, end - block));
}

static int inform(struct fin_exchange *exchange, const struct response *response,
		  const char *protocol)
{
	char *block, *end;

	if (!exchange->request.head.minor_version)
		return 0;
	block = fin_block_get(exchange->loop, head_size(exchange->connection->server, response) +
						      (protocol ? strlen(protocol) : 0));
	if (!block)
		return -ENOMEM;
	end = put_status_line(block, response);
	if (protocol)
		end = put_upgrade(end, protocol);
	return send_block(exchange, block, stpcpy(put_fields(end, response->fields), "\r\n"));
}

static int respond(struct fin_exchange *exchange, const struct response *response, const void *body)
{
	size_t len = exchange->is_bodiless ? 0 : response->length;
	char *block = fin_block_get(exchange->loop,
				    head_size(exchange->connection->server, response) + len);
	char *end;

	if (!block)
		return -ENOMEM;
	end = put_head(block, exchange, response, false);
	return send_block(exchange, block, len ? mempcpy(end, body, len) : end);
}

static int send_deferred_head(struct fin_exchange *exchange)
{
	struct http1 *http1 = &exchange->connection->http1;
	char *head = http1->head;

	http1->head = NULL;
	return head ? send_block(exchange, head, head + http1->head_len) : 0;
}

static int begin(struct fin_exchange *exchange, const struct response *response, bool defers)
{
	struct connection *connection = exchange->connection;
	struct http1 *http1 = &connection->http1;

	http1->head_room = defers && response->length <= MAX_JOINED ? response->length : 0;
	http1->head = fin_block_get(exchange->loop,
				    head_size(connection->server, response) + http1->head_room);
	if (!http1->head)
		return -ENOMEM;
	http1->head_len = put_head(http1->head, exchange, response,
				   !defers && exchange->request_body.relay) -
			  http1->head;
	return defers ? 0 : send_deferred_head(exchange);
}

static bool retract(struct fin_exchange *exchange)
{
	struct http1 *http1 = &exchange->connection->http1;
	bool is_deferred = http1->head;

	fin_block_put(exchange->loop, http1->head);
	http1->head = NULL;
	return is_deferred;
}

static int write_body(struct fin_exchange *exchange, const void *data, size_t len)
{
	struct connection *connection = exchange->connection;
	struct http1 *http1 = &connection->http1;

	if (http1->head && len <= http1->head_room && len <= http1->body.left) {
		memcpy(http1->head + http1->head_len, data, len);
		http1->head_len += len;
		http1->body.left -= len;
		return send_deferred_head(exchange);
	}
	return send_deferred_head(exchange) ?:
		       cut_if_failed(exchange, write_piece(&connection->http1.body,
							   &connection->output, data, len));
}

static int write_body_pipe(struct fin_exchange *exchange, struct fin_pipe *pipe, size_t len)
{
	struct connection *connection = exchange->connection;

	return send_deferred_head(exchange) ?:
		       cut_if_failed(exchange, write_pipe(&connection->http1.body,
							  &connection->output, pipe, len));
}

static int end_body(struct fin_exchange *exchange, const struct fields *trailers)
{
	struct connection *connection = exchange->connection;

	return send_deferred_head(exchange) ?:
		       cut_if_failed(exchange, write_end(&connection->http1.body,
							 &connection->output, trailers));
}

/* A Unix socket refers to a file's pages until its peer reads them, which no flush can wait for. */
static int write_file(struct fin_exchange *exchange, int fd, int64_t offset, size_t len)
{
	struct connection *connection = exchange->connection;
	struct body_writer *body = &connection->http1.body;

	if (connection->is_unix && !connection->tls && len < body->left)
		return -EOPNOTSUPP;
	body->left -= len;
	return send_deferred_head(exchange) ?:
		       cut_if_failed(exchange, output_file(&connection->output, fd, offset, len));
}

/* TLS has copied the file, so it is enough that the socket has taken all of it. */
static int flush(struct fin_exchange *exchange)
{
	struct output *output = &exchange->connection->output;

	if (!exchange->is_secure)
		return cut_if_failed(exchange, output_flush(output));
	output->is_full = true;
	return FIN_HTTP_FULL;
}

static void give_up(struct fin_exchange *exchange, bool is_truncated)
{
	struct connection *connection = exchange->connection;

	connection->http1.is_last = true;
	if (is_truncated && connection->http1.until_close)
		connection_cut(connection, -ECONNABORTED);
}

const struct framing http1_framing = {
	.inform = inform,
	.respond = respond,
	.begin = begin,
	.retract = retract,
	.write = write_body,
	.end = end_body,
	.write_file = write_file,
	.flush = flush,
	.write_pipe = write_body_pipe,
	.give_up = give_up,
	.update = http1_update,
};
