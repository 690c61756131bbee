// SPDX-License-Identifier: MIT
/* The lifetime of an exchange, and what its handler can ask of it and keep in it. */
#include <limits.h>
#include <stdalign.h>

#include "http/server/server.h"

#define MISDIRECTED "400 Bad Request: this port speaks HTTPS, and the request was plain HTTP\n"

struct allocation {
	struct allocation *next;
	alignas(max_align_t) char data[];
};

struct fin_exchange *exchange_new(struct channel *channel, const struct framing *framing)
{
	struct connection *connection = channel->connection;
	struct server *server = connection->server;
	struct fin_exchange *exchange = fin_block_get(server->loop, sizeof(*exchange));

	if (!exchange)
		return NULL;
	*exchange = (struct fin_exchange){
		.loop = server->loop,
		.framing = framing,
		.channel = channel,
		.connection = connection,
		.refs = 1,
		.is_secure = connection->tls && !connection->is_misdirected,
		.arrival_ns = fin_loop_now(server->loop),
		.request_body.ops = &request_body_ops,
		.response_body.ops = &response_body_ops,
	};
	memcpy(exchange->address, connection->address, sizeof(connection->address));
	channel->exchange = exchange;
	channel->requests++;
	channel->timeout.body_lag_ns = 0;
	overload_watch(channel);
	return exchange;
}

void exchange_put(struct fin_exchange *exchange)
{
	if (--exchange->refs)
		return;
	for (struct allocation *next; exchange->allocations; exchange->allocations = next) {
		next = exchange->allocations->next;
		fin_block_put(exchange->loop, exchange->allocations);
	}
	if (exchange->routing.router)
		exchange->routing.put(exchange->routing.router);
	message_free(exchange->loop, &exchange->request);
	fin_block_put(exchange->loop, exchange->reader.contents.data);
	fin_block_put(exchange->loop, exchange);
}

/* The framing calls this when it has the request's head. */
void exchange_take_head(struct fin_exchange *exchange)
{
	const struct server *server = exchange->connection->server;
	const struct fin_http_head *head = &exchange->request.head;

	exchange->request_state = exchange->request.has_body ? REQUEST_BODY : REQUEST_COMPLETE;
	exchange->asks_upgrade = upgrade_is_asked(server, &exchange->request);
	if (exchange->connection->is_misdirected) {
		exchange->framing->give_up(exchange, false);
		response_send_text(exchange, 400, MISDIRECTED);
		exchange_refuse(exchange, 400, -FIN_ETLS);
	} else if (head->length != FIN_HTTP_UNKNOWN && head->length > server->opts.max_body) {
		exchange_refuse(exchange, 413, -EMSGSIZE);
	} else {
		exchange->with_handler = true;
		exchange->refs++;
		server->opts.on_request(server->opts.ctx, exchange, head);
	}
}

/* Undo what a handler has set up on the exchange, so that only a pump still calls it back. */
void exchange_forget_handler(struct fin_exchange *exchange)
{
	if (exchange->pump)
		fin_op_cancel(exchange->loop, exchange->pump);
	if (exchange->request_body.relay)
		relay_stop(exchange->request_body.relay);
	exchange->is_paused = false;
	exchange->resource = NULL;
	exchange->on_writable = NULL;
	exchange->on_failed = NULL;
}

/* Call this when the handler has ended the exchange. */
void exchange_release(struct fin_exchange *exchange)
{
	exchange_forget_handler(exchange);
	upgrade_give_up_place(exchange);
	exchange->with_handler = false;
	if (exchange->connection && !exchange->upgrade.stream)
		exchange->framing->update(exchange);
	exchange_put(exchange);
}

/* Tell whoever has the exchange that it has failed. Its connection must still have it. */
void exchange_fail(struct fin_exchange *exchange, int error)
{
	fin_result_cb on_failed;
	fin_cb on_writable;

	exchange->error = exchange->error ?: error;
	relay_fail(exchange->request_body.relay, exchange->error);
	relay_fail(exchange->response_body.relay, exchange->error);
	on_failed = exchange->on_failed;
	on_writable = exchange->on_writable;
	exchange->on_failed = NULL;
	exchange->on_writable = NULL;
	if (on_failed)
		on_failed(exchange->ctx, exchange->error);
	else if (on_writable)
		on_writable(exchange->ctx);
}

/* Fail the request. The client gets @status, unless a response has already begun. */
void exchange_refuse(struct fin_exchange *exchange, int status, int error)
{
	if (!exchange->error) {
		exchange->framing->give_up(exchange, false);
		response_give_up(exchange, status);
		exchange->error = exchange->error ?: error;
		exchange->framing->update(exchange);
	}
	exchange_fail(exchange, error);
}

/* The framing calls this when it has room again after FIN_HTTP_FULL. */
void exchange_drained(struct fin_exchange *exchange)
{
	if (exchange->error)
		return;
	if (exchange->response_body.relay)
		relay_drained(&exchange->response_body);
	else if (exchange->on_writable)
		exchange->on_writable(exchange->ctx);
}

static void summarize(const struct fin_exchange *exchange, int error)
{
	const struct fin_http_server_opts *opts = &exchange->connection->server->opts;

	opts->on_done(opts->ctx, &(struct fin_http_summary){
					 .head = exchange->request_state == REQUEST_HEAD ?
							 NULL :
							 &exchange->request.head,
					 .peer = exchange->address,
					 .status = exchange->status,
					 .error = exchange->was_stopped ? 0 : error,
					 .body_bytes = exchange->body_bytes,
					 .duration_ns = fin_now() - exchange->arrival_ns,
				 });
}

/* Call this when the channel has finished with the exchange, and has no write in flight. */
void exchange_retire(struct fin_exchange *exchange)
{
	struct channel *channel = exchange->channel;
	/* An exchange that has been upgraded has an error only to refuse further calls. */
	int error = exchange->upgrade.stream ? 0 : exchange->error;

	channel->timeout.wait = WAIT_NOTHING;
	if (exchange->upgrade.op)
		fin_op_finish(exchange->loop, exchange->upgrade.op, error);
	if (error)
		exchange_fail(exchange, error);
	if (server_of(channel)->opts.on_done)
		summarize(exchange, error);
	request_body_uncount(exchange);
	channel->exchange = NULL;
	exchange->channel = NULL;
	exchange->connection = NULL;
	exchange_put(exchange);
}

int fin_exchange_watch(struct fin_exchange *exchange, fin_cb on_writable, fin_result_cb on_failed,
		       void *ctx)
{
	struct connection *connection = exchange->connection;

	if (exchange->error)
		return exchange->error;
	exchange->on_writable = on_writable;
	exchange->on_failed = on_failed;
	exchange->ctx = ctx;
	if (on_failed && connection->has_hung_up)
		connection_cut(connection, -FIN_EHANGUP);
	else if (connection_holds_input(connection))
		timeout_update(&connection->channel);
	return 0;
}

const char *fin_exchange_peer(const struct fin_exchange *exchange)
{
	return exchange->address;
}

struct fin_stream *fin_exchange_stream(const struct fin_exchange *exchange)
{
	return exchange->error ? NULL : exchange->connection->output.stream;
}

uint64_t fin_exchange_arrival(const struct fin_exchange *exchange)
{
	return exchange->arrival_ns;
}

bool fin_exchange_is_secure(const struct fin_exchange *exchange)
{
	return exchange->is_secure;
}

void fin_exchange_set_data(struct fin_exchange *exchange, void *data)
{
	exchange->data = data;
}

void *fin_exchange_data(const struct fin_exchange *exchange)
{
	return exchange->data;
}

/* As fin_exchange_alloc(), but not zeroed. */
void *exchange_alloc(struct fin_exchange *exchange, size_t size)
{
	struct allocation *allocation =
		size < SSIZE_MAX ? fin_block_get(exchange->loop, sizeof(*allocation) + size) : NULL;

	if (!allocation)
		return NULL;
	allocation->next = exchange->allocations;
	exchange->allocations = allocation;
	return allocation->data;
}

void *fin_exchange_alloc(struct fin_exchange *exchange, size_t size)
{
	void *memory = exchange_alloc(exchange, size);

	return memory ? memset(memory, 0, size) : NULL;
}

int fin_exchange_query(struct fin_exchange *exchange, const char *name, const char **value)
{
	ssize_t len = fin_url_query(exchange->request.head.target, name, NULL, 0);
	char *text = len < 0 ? NULL : exchange_alloc(exchange, len + 1);

	*value = text;
	if (!text)
		return len < 0 ? (int)len : -ENOMEM;
	fin_url_query(exchange->request.head.target, name, text, len + 1);
	return 0;
}
