// SPDX-License-Identifier: MIT
/* The lifetime of an exchange, and the delivery of its request to the handler. */
#include <stdatomic.h>
#include <unistd.h>

#include "http/server/server.h"

/* Bytes of bodies that fin_exchange_read_all() holds, in the whole process. */
static _Atomic uint64_t collected;

struct fin_exchange *exchange_new(struct peer *peer)
{
	struct server *server = peer->server;
	struct fin_exchange *exchange = fin_block_get(server->loop, sizeof(*exchange));

	if (!exchange)
		return NULL;
	*exchange = (struct fin_exchange){
		.loop = server->loop,
		.peer = peer,
		.started_ns = server->opts.on_done ? fin_now() : 0,
		.file = -1,
	};
	memcpy(exchange->address, peer->address, sizeof(peer->address));
	parser_init(&exchange->parser, server->loop, HTTP_REQUEST, &server->limits);
	peer->exchange = exchange;
	peer->last |= ++peer->requests >= server->opts.max_requests;
	return exchange;
}

void exchange_free_if_unheld(struct fin_exchange *exchange)
{
	if (exchange->peer || exchange->with_handler || exchange->pump || exchange->upgrade.op)
		return;
	parser_free(&exchange->parser);
	fin_block_put(exchange->loop, exchange->contents.data);
	fin_block_put(exchange->loop, exchange);
}

/* Call this when the handler has ended the exchange. */
void exchange_release(struct fin_exchange *exchange)
{
	if (exchange->pump)
		fin_op_cancel(exchange->loop, exchange->pump);
	upgrade_give_up_place(exchange);
	exchange->with_handler = false;
	exchange->reader = NULL;
	exchange->on_writable = NULL;
	exchange->on_failed = NULL;
	/* If a write is still in flight, its callback advances the connection instead. */
	if (exchange->peer && !exchange->upgrade.stream &&
	    (!exchange->peer->output.writes || exchange->request == REQUEST_BODY))
		peer_advance_soon(exchange->peer);
	exchange_free_if_unheld(exchange);
}

static void end_reading(struct fin_exchange *exchange, int error)
{
	fin_read_cb reader = exchange->reader;

	exchange->reader = NULL;
	if (reader)
		reader(exchange->reader_ctx, NULL, error);
}

static void tell_of_failure(struct fin_exchange *exchange)
{
	fin_result_cb on_failed;
	fin_cb on_writable;

	end_reading(exchange, exchange->error);
	on_failed = exchange->on_failed;
	on_writable = exchange->on_writable;
	exchange->on_failed = NULL;
	exchange->on_writable = NULL;
	if (on_failed)
		on_failed(exchange->ctx, exchange->error);
	else if (on_writable)
		on_writable(exchange->ctx);
}

/* Other operations may still name the descriptor, and fin_fs_close() waits for them. */
void exchange_close_file(struct fin_exchange *exchange, int fd)
{
	fin_op op = fin_fs_close(exchange->loop, fd, NULL, NULL);

	if (op < 0 && op != -EBADF)
		close(fd);
}

/*
 * Call this when the connection has finished with the exchange, and has none of its operations in
 * flight.
 */
void exchange_retire(struct fin_exchange *exchange)
{
	struct peer *peer = exchange->peer;
	const struct fin_http_server_opts *opts = &peer->server->opts;
	/* An exchange that has been upgraded has an error only to refuse further calls. */
	int error = exchange->upgrade.stream ? 0 : exchange->error;

	if (exchange->upgrade.op)
		fin_op_finish(exchange->loop, exchange->upgrade.op, error);
	if (error)
		tell_of_failure(exchange);
	if (opts->on_done)
		opts->on_done(opts->ctx, &(struct fin_http_summary){
						 .head = exchange->request == REQUEST_HEAD ?
								 NULL :
								 &exchange->parser.head,
						 .peer = exchange->address,
						 .status = exchange->status,
						 .error = error,
						 .body_bytes = exchange->body_bytes,
						 .duration_ns = fin_now() - exchange->started_ns,
					 });
	if (exchange->file >= 0)
		exchange_close_file(exchange, exchange->file);
	if (exchange->contents.len)
		collected -= exchange->contents.len;
	peer->exchange = NULL;
	exchange->peer = NULL;
	exchange_free_if_unheld(exchange);
}

/* Fail the request. The client gets @status, unless a response has already begun. */
void exchange_refuse(struct fin_exchange *exchange, int status, int error)
{
	exchange->peer->last = true;
	response_give_up(exchange, status);
	exchange->error = exchange->error ?: error;
	tell_of_failure(exchange);
}

static void take_head(struct fin_exchange *exchange)
{
	const struct fin_http_server_opts *opts = &exchange->peer->server->opts;
	struct parser *parser = &exchange->parser;

	exchange->request = parser->has_body ? REQUEST_BODY : REQUEST_COMPLETE;
	exchange->asks_upgrade = upgrade_is_asked(exchange->peer->server, &parser->head);
	exchange->peer->last |= !parser->keep_alive;
	if (parser->head.length != FIN_HTTP_UNKNOWN && parser->head.length > opts->max_body) {
		exchange_refuse(exchange, 413, -EMSGSIZE);
		return;
	}
	exchange->with_handler = true;
	opts->on_request(opts->ctx, exchange, &parser->head);
}

static void take_piece(struct fin_exchange *exchange, const char *data, size_t len)
{
	exchange->received += len;
	if (exchange->received > exchange->peer->server->opts.max_body) {
		exchange_refuse(exchange, 413, -EMSGSIZE);
	} else if (exchange->reader) {
		exchange->reader(exchange->reader_ctx, data, (ssize_t)len);
	} else {
		exchange->discarded += len;
		exchange->peer->last |= exchange->discarded > MAX_DISCARD;
	}
}

/* Returns false if the exchange has to wait for the client, for the handler or for a write. */
bool exchange_step(struct fin_exchange *exchange)
{
	struct input *input = &exchange->peer->input;
	struct parser *parser = &exchange->parser;
	int event;

	/*
	 * A client may read nothing until it has sent its whole request, so input that nobody will
	 * read is discarded.
	 */
	if (exchange->error || (exchange->response == RESPONSE_ENDED && exchange->peer->last)) {
		input->len = 0;
		return false;
	}
	if (exchange->request == REQUEST_COMPLETE) {
		if (!exchange_is_reading(exchange))
			return false;
		end_reading(exchange, 0);
		return true;
	}
	if (exchange->with_handler && !exchange_is_reading(exchange) && input->len)
		return false;
	event = parser_next(parser, input);
	if (event < 0)
		exchange_refuse(exchange, parser->refusal, event);
	else if (event == PARSED_HEAD)
		take_head(exchange);
	else if (event == PARSED_PIECE)
		take_piece(exchange, parser->piece, parser->piece_len);
	else if (event == PARSED_END)
		exchange->request = REQUEST_COMPLETE;
	return event;
}

int fin_exchange_watch(struct fin_exchange *exchange, fin_cb on_writable, fin_result_cb on_failed,
		       void *ctx)
{
	if (exchange->error)
		return exchange->error;
	exchange->on_writable = on_writable;
	exchange->on_failed = on_failed;
	exchange->ctx = ctx;
	if (on_failed && exchange->peer->has_hung_up)
		peer_cut(exchange->peer, -FIN_EHANGUP);
	else if (exchange->peer->input.block)
		timeout_update(exchange->peer);
	return 0;
}

static void drop_body(void *ctx, const void *data, ssize_t len)
{
}

int fin_exchange_read(struct fin_exchange *exchange, fin_read_cb cb, void *ctx)
{
	if (exchange->error || exchange->was_read)
		return exchange->error ?: -EBUSY;
	if (exchange->parser.expects_continue && exchange->request == REQUEST_BODY &&
	    exchange->response == RESPONSE_NONE && fin_exchange_inform(exchange, 100, NULL))
		return exchange->error ?: -ENOMEM;
	exchange->was_read = true;
	exchange->reader = cb ?: drop_body;
	exchange->reader_ctx = ctx;
	peer_advance_soon(exchange->peer);
	return 0;
}

/*
 * The bodies of all clients share one memory limit. A body is always accepted if it is the only
 * one.
 */
static int keep_piece(struct fin_exchange *exchange, const void *data, size_t len)
{
	struct server *server = exchange->peer->server;

	if (collected > exchange->contents.len && collected + len > server->max_collected)
		return -ENOMEM;
	if (buffer_append(exchange->loop, &exchange->contents, data, len))
		return -ENOMEM;
	collected += len;
	return 0;
}

static void collect(void *ctx, const void *data, ssize_t len)
{
	struct fin_exchange *exchange = ctx;
	struct buffer *contents = &exchange->contents;

	if (len < 0)
		exchange->contents_cb(exchange->contents_ctx, NULL, len);
	else if (!len)
		exchange->contents_cb(exchange->contents_ctx, buffer_string(contents),
				      (ssize_t)contents->len);
	else if (keep_piece(exchange, data, len))
		exchange_refuse(exchange, 503, -ENOMEM);
}

int fin_exchange_read_all(struct fin_exchange *exchange, fin_contents_cb cb, void *ctx)
{
	int err = fin_exchange_read(exchange, cb ? collect : NULL, exchange);

	if (!err) {
		exchange->contents_cb = cb;
		exchange->contents_ctx = ctx;
	}
	return err;
}

void fin_exchange_pause(struct fin_exchange *exchange)
{
	exchange->paused = true;
	/* Time during a pause does not count against the client. */
	if (exchange->peer)
		timeout_end_body_wait(exchange->peer, 0);
}

void fin_exchange_resume(struct fin_exchange *exchange)
{
	if (exchange->paused && !exchange->error)
		peer_advance_soon(exchange->peer);
	exchange->paused = false;
}

const char *fin_exchange_peer(const struct fin_exchange *exchange)
{
	return exchange->address;
}

struct fin_stream *fin_exchange_stream(const struct fin_exchange *exchange)
{
	return exchange->error ? NULL : exchange->peer->output.stream;
}
