// SPDX-License-Identifier: MIT
/* A request's body as a source, and the sinks that give it to the handler's callbacks. */
#include <stdatomic.h>

#include "http/server/server.h"

/* Bytes of bodies that fin_exchange_read_all() holds, in the whole process. */
static _Atomic uint64_t collected;

/* Time during a pause does not count against the client. */
static void note_change(struct fin_exchange *exchange, bool was_reading)
{
	if (exchange->error || was_reading == exchange_is_reading(exchange))
		return;
	if (was_reading)
		timeout_end_body_wait(exchange->channel, 0);
	else
		exchange->framing->update(exchange);
}

static void set_flowing(struct source *source, bool is_flowing)
{
	struct fin_exchange *exchange = container_of(source, struct fin_exchange, request_body);
	bool was_reading = exchange_is_reading(exchange);

	exchange->is_flowing = is_flowing;
	note_change(exchange, was_reading);
}

static void resume_body(struct source *source)
{
	set_flowing(source, true);
}

static void pause_body(struct source *source)
{
	set_flowing(source, false);
}

const struct source_ops request_body_ops = { resume_body, pause_body };

static void set_paused(struct fin_exchange *exchange, bool is_paused)
{
	bool was_reading = exchange_is_reading(exchange);

	exchange->is_paused = is_paused;
	note_change(exchange, was_reading);
}

void fin_exchange_pause(struct fin_exchange *exchange)
{
	set_paused(exchange, true);
}

void fin_exchange_resume(struct fin_exchange *exchange)
{
	set_paused(exchange, false);
}

/* The framing calls this for each piece. Returns whether that is to be pushed, and not dropped. */
bool request_body_count(struct fin_exchange *exchange, size_t len)
{
	exchange->received += len;
	if (exchange->received <= exchange->connection->server->opts.max_body)
		return exchange->request_body.relay;
	exchange_refuse(exchange, 413, -EMSGSIZE);
	return false;
}

/* Whether the rest of the request's body is too much to wait for, or may never be sent. */
bool exchange_abandons_body(const struct fin_exchange *exchange, bool goes_on_reading)
{
	return exchange->request_state == REQUEST_BODY &&
	       (exchange_awaits_continue(exchange) ||
		(!goes_on_reading &&
		 exchange->request.head.length - exchange->received > MAX_DISCARD));
}

/* Send "100 Continue", if the client is waiting for that. */
int exchange_continue(struct fin_exchange *exchange)
{
	if (!exchange_awaits_continue(exchange) || exchange->response_state != RESPONSE_NONE)
		return exchange->error;
	return exchange_inform(
		exchange, &(struct response){ .status = 100, .fields = &(struct fields){ 0 } });
}

/* The start of each public call that reads the body. */
int request_body_join(struct fin_exchange *exchange, struct relay *relay, struct sink *sink,
		      void (*done)(struct relay *relay, int error))
{
	int err = exchange->error ?: exchange->was_read ? -EBUSY : exchange_continue(exchange);

	if (err)
		return err;
	exchange->was_read = true;
	relay_start(relay, &exchange->request_body, sink, done);
	return 0;
}

const struct fin_http_header *fin_exchange_trailers(const struct fin_exchange *exchange)
{
	return message_trailers(&exchange->request);
}

static int pass_piece(struct sink *sink, const void *data, size_t len)
{
	const struct reader *reader = container_of(sink, struct reader, sink);

	if (reader->cb)
		reader->cb(reader->ctx, data, (ssize_t)len);
	return 0;
}

static void pass_end(struct relay *relay, int error)
{
	const struct reader *reader = container_of(relay, struct reader, relay);

	if (reader->cb)
		reader->cb(reader->ctx, NULL, error);
}

int fin_exchange_read(struct fin_exchange *exchange, fin_read_cb cb, void *ctx)
{
	static const struct sink_ops ops = { .write = pass_piece };
	struct reader *reader = &exchange->reader;
	int err = request_body_join(exchange, &reader->relay, &reader->sink, pass_end);

	if (err)
		return err;
	reader->sink.ops = &ops;
	reader->cb = cb;
	reader->ctx = ctx;
	return 0;
}

/* The bodies of all clients share one memory limit. A body is always accepted if it is the only one. */
static int keep_piece(struct sink *sink, const void *data, size_t len)
{
	struct fin_exchange *exchange = container_of(sink, struct fin_exchange, reader.sink);
	struct buffer *contents = &exchange->reader.contents;

	if ((collected > contents->len &&
	     collected + len > exchange->connection->server->max_collected) ||
	    buffer_append(exchange->loop, contents, data, len))
		exchange_refuse(exchange, 503, -ENOMEM);
	else
		collected += len;
	return 0;
}

static void pass_contents(struct relay *relay, int error)
{
	struct reader *reader = container_of(relay, struct reader, relay);

	if (error)
		reader->contents_cb(reader->ctx, NULL, error);
	else
		reader->contents_cb(reader->ctx, buffer_string(&reader->contents),
				    (ssize_t)reader->contents.len);
}

int fin_exchange_read_all(struct fin_exchange *exchange, fin_contents_cb cb, void *ctx)
{
	static const struct sink_ops ops = { .write = keep_piece };
	struct reader *reader = &exchange->reader;
	int err;

	if (!cb)
		return fin_exchange_read(exchange, NULL, NULL);
	err = request_body_join(exchange, &reader->relay, &reader->sink, pass_contents);
	if (err)
		return err;
	reader->sink.ops = &ops;
	reader->contents_cb = cb;
	reader->ctx = ctx;
	return 0;
}

/* Call this when the exchange is retired. */
void request_body_uncount(const struct fin_exchange *exchange)
{
	if (exchange->reader.contents.len)
		collected -= exchange->reader.contents.len;
}
