// SPDX-License-Identifier: MIT
/* A pump as the sink of a request's body. The sink is full except while the pump reads. */
#include "http/server/server.h"

struct pump_sink {
	struct sink sink;
	struct relay relay;
	struct fin_exchange *exchange;
	/* The end of a piece that did not fit in the last read. Its first rest_taken bytes have gone. */
	struct buffer rest;
	size_t rest_taken;
	bool started;
	bool ended;
	int error;

	fin_op read; /* It is 0 unless a read is waiting for input. */
	char *buf;
	size_t len;
	size_t filled;
	fin_result_cb cb;
	void *ctx;
};

static void finish_read(struct pump_sink *body, ssize_t result)
{
	fin_op_finish(body->exchange->loop, body->read, result);
	body->read = 0;
	if (body->sink.relay)
		relay_settle(&body->relay, FIN_HTTP_FULL);
}

/* Copy into the waiting read as much as fits, and return how much that is. */
static size_t fill(struct pump_sink *body, const char *data, size_t len)
{
	size_t room = body->read ? body->len - body->filled : 0;

	len = len < room ? len : room;
	if (len)
		memcpy(body->buf + body->filled, data, len);
	body->filled += len;
	return len;
}

static void finish_read_if_ready(struct pump_sink *body)
{
	if (!body->read || body->ended || body->filled == body->len)
		finish_read(body, (ssize_t)body->filled ?: body->error);
}

static int take_piece(struct sink *sink, const void *data, size_t len)
{
	struct pump_sink *body = container_of(sink, struct pump_sink, sink);
	size_t taken = fill(body, data, len);

	if (taken < len && buffer_append(body->exchange->loop, &body->rest,
					 (const char *)data + taken, len - taken))
		return -ENOMEM;
	finish_read_if_ready(body);
	return 0;
}

static const struct sink_ops pump_ops = { .write = take_piece };

static void take_end(struct relay *relay, int error)
{
	struct pump_sink *body = container_of(relay, struct pump_sink, relay);

	body->ended = true;
	body->error = error;
	finish_read_if_ready(body);
}

static void take_rest(struct pump_sink *body)
{
	struct buffer *rest = &body->rest;

	if (!rest->len)
		return;
	body->rest_taken += fill(body, rest->data + body->rest_taken, rest->len - body->rest_taken);
	if (body->rest_taken == rest->len)
		body->rest_taken = rest->len = 0;
}

static void abort_read(void *body, ssize_t reason)
{
	finish_read(body, reason);
}

static void report_read(void *ctx, ssize_t result)
{
	struct pump_sink *body = ctx;

	body->cb(body->ctx, result);
}

static const struct fin_op_type read_type = {
	.size = sizeof(read_type),
	.name = "fin_exchange_pump",
	.abort = abort_read,
	.done = report_read,
};

static fin_op read_body(void *source, void *buf, size_t len, fin_result_cb cb, void *ctx)
{
	struct pump_sink *body = source;
	fin_op read = fin_op_new(body->exchange->loop, &read_type, body);

	if (read < 0)
		return read;
	body->read = read;
	body->buf = buf;
	body->len = len;
	body->filled = 0;
	body->cb = cb;
	body->ctx = ctx;
	/* Only a pump that has been accepted may send "100 Continue". */
	if (!body->started) {
		body->started = true;
		body->error = request_body_join(body->exchange, &body->relay, &body->sink,
						take_end);
		body->ended = body->error;
		fin_exchange_resume(body->exchange);
	}
	take_rest(body);
	finish_read_if_ready(body);
	if (body->read)
		relay_drained(&body->sink);
	return read;
}

static void release_body(void *source)
{
	struct pump_sink *body = source;
	struct fin_exchange *exchange = body->exchange;

	relay_stop(&body->relay);
	fin_block_put(exchange->loop, body->rest.data);
	exchange->pump = 0;
	exchange_put(exchange);
}

static const struct fin_pump_source body_type = {
	.size = sizeof(body_type),
	.read = read_body,
	.release = release_body,
};

fin_op fin_exchange_pump(struct fin_exchange *exchange, int fd, int64_t offset, uint64_t max_len,
			 fin_result_cb cb, void *ctx)
{
	uint64_t length = exchange->request.head.length;
	struct pump_sink *body;
	fin_op op;

	if (exchange->error || exchange->was_read)
		return exchange->error ?: -EBUSY;
	if (length != FIN_HTTP_UNKNOWN && length > max_len)
		return -EMSGSIZE;
	body = exchange_alloc(exchange, sizeof(*body));
	if (!body)
		return -ENOMEM;
	*body = (struct pump_sink){ .sink.ops = &pump_ops, .exchange = exchange };
	/* A small body then needs only a small buffer. */
	if (length < max_len)
		max_len = length;
	op = fin_pump(exchange->loop, &body_type, body, fd, offset, max_len, cb, ctx);
	if (op < 0)
		return op;
	exchange->pump = op;
	exchange->refs++;
	return op;
}
