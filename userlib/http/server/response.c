// SPDX-License-Identifier: MIT
/* Writing a response. */
#include <stdio.h>

#include "http/server/server.h"

/* A file up to this size goes in one send with its head. */
#define SMALL_FILE (32 << 10)

/* NTLM has one challenge with a token, and Negotiate may have two. This allows for one more. */
#define MAX_LOGIN_STEPS 3

static const char *date_header(struct server *server)
{
	time_t now = time(NULL);

	if (now != server->date_time) {
		char date[FIN_HTTP_DATE_MAX];

		server->date_time = now;
		snprintf(server->date, sizeof(server->date), "Date: %s\r\n",
			 fin_http_date_format(now, date));
	}
	return server->date;
}

static char *put_status_line(char *out, int status, const char *reason)
{
	return stpcpy(stpcpy(stpcpy(put_number(stpcpy(out, "HTTP/1.1 "), status, 10), " "), reason),
		      "\r\n");
}

static char *put_connection(char *out, const struct peer *peer)
{
	const struct fin_http_server_opts *opts = &peer->server->opts;

	if (peer->last)
		return stpcpy(out, "Connection: close\r\n");
	out = stpcpy(out, "Connection: keep-alive\r\nKeep-Alive: ");
	/* Some clients take "timeout=0" to mean for ever. */
	if (opts->idle_timeout_ns >= FIN_SEC(1) && opts->idle_timeout_ns != FIN_NEVER)
		out = stpcpy(
			put_number(stpcpy(out, "timeout="), opts->idle_timeout_ns / FIN_SEC(1), 10),
			", ");
	return stpcpy(put_number(stpcpy(out, "max="), opts->max_requests - peer->requests, 10),
		      "\r\n");
}

/* Whether the rest of the request's body is too much to wait for, or may never be sent. */
static bool abandons_body(const struct fin_exchange *exchange, bool streaming)
{
	if (exchange->request != REQUEST_BODY || (streaming && exchange->reader))
		return false;
	return (exchange->parser.expects_continue && !exchange->was_read) ||
	       exchange->parser.head.length - exchange->received > MAX_DISCARD;
}

/*
 * Whether to end a connection that could otherwise carry another request. A client that signs in its
 * connection could never finish on another, so it is spared for a few steps.
 */
static bool dismisses_client(struct fin_exchange *exchange, const struct fin_http_header *headers)
{
	struct peer *peer = exchange->peer;

	/* If an upgrade is refused, bytes that were meant for it must not be taken for a request. */
	if (exchange->asks_upgrade && (exchange->parser.has_body || peer->input.len))
		return true;
	/* Only a response can tell a client, with no race, not to send another request. */
	if (!exchange->asks_upgrade && !peer->server->admission.nr_waiting)
		return false;
	return !auth_continues(exchange->status, headers) || ++peer->login_steps > MAX_LOGIN_STEPS;
}

static bool has_no_body(int status)
{
	return status == 204 || status == 304;
}

/*
 * Decide how the body is framed and whether the connection stays open, and write the headers that
 * say so.
 */
static char *put_own_headers(char *out, struct fin_exchange *exchange, uint64_t len, bool streaming)
{
	struct peer *peer = exchange->peer;
	bool until_close = len == FIN_HTTP_UNKNOWN && !exchange->parser.head.minor_version;

	exchange->until_close = until_close && !exchange->bodiless;
	peer->last |= abandons_body(exchange, streaming) || exchange->until_close;
	peer->output.left = exchange->bodiless ? 0 : len;
	peer->output.chunked = peer->output.left == FIN_HTTP_UNKNOWN && !until_close;
	peer->output.full = false;
	peer->output.spare_room = 0;
	if (!has_no_body(exchange->status) && !until_close)
		out = put_framing(out, len);
	return stpcpy(put_connection(out, peer), "\r\n");
}

/*
 * Build the head in a block, with @room bytes after it if a body is sent. Returns the head's
 * length.
 */
static ssize_t make_head(struct fin_exchange *exchange, const struct fin_http_response *response,
			 size_t room, bool streaming, char **block)
{
	int status = response->status ?: 200;
	const char *reason = response->reason ?: status_reason(status);
	struct header_notes notes;
	char *out;

	if (exchange->error)
		return exchange->error;
	if (exchange->response != RESPONSE_NONE || status < 200 || status > 599 ||
	    (response->body_len > INT64_MAX &&
	     !(streaming && response->body_len == FIN_HTTP_UNKNOWN)))
		return -EINVAL;
	if (headers_check(response->headers, &notes) || !is_field_text(reason))
		return -FIN_EHEADER;
	exchange->bodiless = has_no_body(status) || exchange->parser.is_head_request;
	*block = fin_block_get(exchange->loop, OWN_HEADERS_SIZE + strlen(reason) + notes.bytes +
						       (exchange->bodiless ? 0 : room));
	if (!*block)
		return -ENOMEM;
	exchange->status = status;
	exchange->response = streaming ? RESPONSE_STREAMING : RESPONSE_ENDED;
	exchange->peer->last |= notes.close || exchange->peer->server->stop ||
				dismisses_client(exchange, response->headers);
	out = put_status_line(*block, status, reason);
	if (!notes.has_date)
		out = stpcpy(out, date_header(exchange->peer->server));
	return put_own_headers(put_headers(out, response->headers), exchange, response->body_len,
			       streaming) -
	       *block;
}

/* Close the connection if a write was refused, because the response cannot be completed. */
static int cut_if_failed(struct fin_exchange *exchange, int result)
{
	if (result < 0)
		peer_cut(exchange->peer, result);
	return result;
}

static int send_block(struct fin_exchange *exchange, char *block, size_t len)
{
	return cut_if_failed(exchange, output_block(&exchange->peer->output, block, len));
}

static int send_whole(struct fin_exchange *exchange, const struct fin_http_response *response)
{
	char *block = NULL;
	ssize_t len = make_head(exchange, response, response->body ? response->body_len : 0, false,
				&block);

	if (!block)
		return (int)len;
	exchange->body_bytes = exchange->peer->output.left;
	if (exchange->body_bytes && !response->body) {
		fin_block_put(exchange->loop, block);
		exchange->response = RESPONSE_NONE;
		return -EINVAL;
	}
	if (exchange->body_bytes)
		memcpy(block + len, response->body, exchange->body_bytes);
	return send_block(exchange, block, len + exchange->body_bytes);
}

static int send_text(struct fin_exchange *exchange, int status, const char *text)
{
	char line[64];

	if (!text)
		snprintf(line, sizeof(line), "%d %s\n", status, status_reason(status));
	return send_whole(exchange, &(struct fin_http_response){
					    .status = status,
					    .headers = FIN_HEADERS({ "Content-Type",
								     "text/plain; charset=utf-8" }),
					    .body = text ?: line,
					    .body_len = strlen(text ?: line),
				    });
}

/*
 * Answer with @status. If a response has already begun, end it so that the client sees that it is
 * incomplete.
 */
void response_give_up(struct fin_exchange *exchange, int status)
{
	struct peer *peer = exchange->peer;

	if (exchange->error || exchange->response == RESPONSE_ENDED)
		return;
	if (exchange->response == RESPONSE_NONE) {
		cut_if_failed(exchange, send_text(exchange, status, NULL));
		return;
	}
	exchange->response = RESPONSE_ENDED;
	peer->last = true;
	if (exchange->until_close)
		peer_cut(peer, -ECONNABORTED);
}

/* Every public function that ends the exchange returns through here. */
static int conclude(struct fin_exchange *exchange, int err)
{
	if (err && !exchange->error) {
		bool begun = exchange->response != RESPONSE_NONE;

		response_give_up(exchange, 500);
		if (begun)
			exchange->error = err;
	}
	exchange_release(exchange);
	return err;
}

int fin_exchange_respond(struct fin_exchange *exchange,
			 const struct fin_http_response *user_response)
{
	struct fin_http_response response;

	return conclude(exchange, fin_opts_read(&response, sizeof(response), user_response) ?:
					  send_whole(exchange, &response));
}

int fin_exchange_reply(struct fin_exchange *exchange, int status, const char *text)
{
	return conclude(exchange, send_text(exchange, status, text));
}

static void small_file_read(void *ctx, ssize_t result)
{
	struct fin_exchange *exchange = ctx;
	struct peer *peer = exchange->peer;

	if ((uint64_t)result == exchange->body_bytes) {
		send_block(exchange, exchange->file_block, exchange->file_block_len);
	} else {
		fin_block_put(exchange->loop, exchange->file_block);
		exchange->response = RESPONSE_NONE;
		response_give_up(exchange, 500);
	}
	peer->output.writes--;
	fin_handle_put(peer->output.stream);
	peer_advance(peer);
}

/* The read counts as a write, and holds the stream as one would. */
static int send_small_file(struct fin_exchange *exchange, char *block, size_t head_len,
			   int64_t offset)
{
	struct output *output = &exchange->peer->output;
	int err = output_count(output,
			       fin_fs_read(exchange->loop, exchange->file, block + head_len,
					   output->left, offset, small_file_read, exchange));

	if (err) {
		fin_block_put(exchange->loop, block);
		exchange->response = RESPONSE_NONE;
		return err;
	}
	exchange->file_block = block;
	exchange->file_block_len = head_len + output->left;
	fin_handle_hold(output->stream);
	return 0;
}

static int send_file(struct fin_exchange *exchange, const struct fin_http_response *response,
		     int64_t offset)
{
	bool small = response->body_len <= SMALL_FILE;
	struct output *output = &exchange->peer->output;
	char *block = NULL;
	ssize_t len = offset < 0 ? -EINVAL :
				   make_head(exchange, response, small ? response->body_len : 0,
					     false, &block);
	int err;

	if (len < 0)
		return (int)len;
	exchange->body_bytes = output->left;
	if (small && output->left)
		return send_small_file(exchange, block, len, offset);
	err = send_block(exchange, block, len);
	if (err || !output->left)
		return err;
	return cut_if_failed(
		exchange, output_count(output, fin_stream_send_file(output->stream, exchange->file,
								    offset, output->left,
								    output->written, output->ctx)));
}

int fin_exchange_respond_file(struct fin_exchange *exchange,
			      const struct fin_http_response *user_response, int fd, int64_t offset)
{
	struct fin_http_response response;

	if (exchange->error) {
		exchange_close_file(exchange, fd);
		return conclude(exchange, exchange->error);
	}
	exchange->file = fd;
	return conclude(exchange, fin_opts_read(&response, sizeof(response), user_response) ?:
					  send_file(exchange, &response, offset));
}

int fin_exchange_begin(struct fin_exchange *exchange, const struct fin_http_response *user_response)
{
	struct fin_http_response response;
	char *block = NULL;
	ssize_t len = fin_opts_read(&response, sizeof(response), user_response) ?:
			      make_head(exchange, &response, 0, true, &block);

	return len < 0 ? (int)len : send_block(exchange, block, len);
}

int fin_exchange_write(struct fin_exchange *exchange, const void *data, size_t len)
{
	int result;

	if (exchange->error || exchange->response != RESPONSE_STREAMING)
		return exchange->error ?: -EINVAL;
	/* The error stops a producer that would otherwise write for ever. */
	if (exchange->bodiless)
		return -ENODATA;
	result = output_piece(&exchange->peer->output, data, len);
	if (result >= 0)
		exchange->body_bytes += len;
	return result == -EMSGSIZE ? result : cut_if_failed(exchange, result);
}

void fin_exchange_end(struct fin_exchange *exchange)
{
	int err = exchange->error ?:
			  exchange->response != RESPONSE_STREAMING ?
			  -EINVAL :
			  output_end(&exchange->peer->output);

	if (!err)
		exchange->response = RESPONSE_ENDED;
	conclude(exchange, err);
}

void fin_exchange_abort(struct fin_exchange *exchange)
{
	conclude(exchange, -ECONNABORTED);
}

/* Send a 101. This takes over @block, which has room for it. */
void response_switch(struct fin_exchange *exchange, char *block, const char *protocol,
		     const struct fin_http_header *headers)
{
	char *end = put_upgrade(put_status_line(block, 101, status_reason(101)), protocol);

	exchange->status = 101;
	exchange->response = RESPONSE_SWITCHING;
	send_block(exchange, block, stpcpy(put_headers(end, headers), "\r\n") - block);
}

int fin_exchange_inform(struct fin_exchange *exchange, int status,
			const struct fin_http_header *headers)
{
	struct header_notes notes;
	char *block, *end;

	if (exchange->error || exchange->response != RESPONSE_NONE || status < 100 ||
	    status == 101 || status > 199)
		return exchange->error ?: -EINVAL;
	if (headers_check(headers, &notes))
		return -FIN_EHEADER;
	if (!exchange->parser.head.minor_version)
		return 0;
	block = fin_block_get(exchange->loop, OWN_HEADERS_SIZE + notes.bytes);
	if (!block)
		return -ENOMEM;
	end = stpcpy(put_headers(put_status_line(block, status, status_reason(status)), headers),
		     "\r\n");
	return send_block(exchange, block, end - block);
}
