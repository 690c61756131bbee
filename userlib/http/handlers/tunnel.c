// SPDX-License-Identifier: MIT
/*
 * A WebSocket after its handshake: a relay in each direction, which passes the bytes on unread. Each
 * ends by itself, so that either peer can half-close.
 */
#include <finloop/tls.h>

#include "http/handlers/proxy.h"

/* One of the two connections. */
struct side {
	struct tunnel *tunnel;
	struct source source;
	struct sink sink;
	struct relay relay;   /* From this side to the other. */
	struct output output; /* Its stream is NULL before the handover, and once it has closed. */
	uint64_t bytes_written;
	bool is_secure;
};

/* It is in its exchange's memory, and the exchange holds the client's place in the server's limit. */
struct tunnel {
	const struct proxy *proxy;
	struct fin_exchange *exchange;
	fin_op upgrade; /* This is 0 once the 101 has gone, or has failed to. */
	struct side client;
	struct side backend;
	uint64_t opened_ns;
	int error; /* The first, for the log. */
};

static void end_if_closed(struct tunnel *tunnel)
{
	const struct fin_http_proxy_opts *opts = &tunnel->proxy->opts;

	if (tunnel->upgrade || tunnel->client.output.stream || tunnel->backend.output.stream)
		return;
	if (opts->on_websocket_done)
		opts->on_websocket_done(opts->ctx,
					&(struct fin_http_summary){
						.head = &tunnel->exchange->request.head,
						.peer = tunnel->exchange->address,
						.status = 101,
						.error = tunnel->error,
						.body_bytes = tunnel->client.bytes_written,
						.duration_ns = fin_now() - tunnel->opened_ns,
					});
	fin_gauge_add(tunnel->proxy->websockets, -1);
	fin_exchange_end(tunnel->exchange);
}

/* Close both connections, each after what is queued for it has been delivered. */
static void finish(struct tunnel *tunnel, int error)
{
	tunnel->error = tunnel->error ?: error;
	relay_stop(&tunnel->client.relay);
	relay_stop(&tunnel->backend.relay);
	if (tunnel->client.output.stream)
		fin_stream_end(tunnel->client.output.stream);
	if (tunnel->backend.output.stream)
		fin_stream_end(tunnel->backend.output.stream);
}

/* Even after a failed write the peer's last bytes may be waiting, so the other direction goes on. */
static void direction_ended(struct relay *relay, int error)
{
	struct tunnel *tunnel = container_of(relay, struct side, relay)->tunnel;

	tunnel->error = tunnel->error ?: error;
	if (error == -ENOMEM || (!tunnel->client.relay.source && !tunnel->backend.relay.source))
		finish(tunnel, 0);
}

static void received_pipe(void *ctx, struct fin_pipe *pipe, size_t len)
{
	struct side *side = ctx;

	fin_stream_expect(side->output.stream, UINT64_MAX, received_pipe);
	relay_push_pipe(&side->source, pipe, len);
}

static void received(void *ctx, const void *data, ssize_t len)
{
	struct side *side = ctx;

	if (len > 0 && relay_takes_pipes(&side->source))
		fin_stream_expect(side->output.stream, UINT64_MAX, received_pipe);
	if (len < 0)
		finish(side->tunnel, (int)len);
	else if (len)
		relay_push(&side->source, data, len);
	else
		relay_end(&side->source, &(struct fields){ 0 });
}

static void resume_side(struct source *source)
{
	fin_stream_resume(container_of(source, struct side, source)->output.stream);
}

static void pause_side(struct source *source)
{
	fin_stream_pause(container_of(source, struct side, source)->output.stream);
}

static int write_side(struct sink *sink, const void *data, size_t len)
{
	struct output *output = &container_of(sink, struct side, sink)->output;
	char *block = fin_block_get(output->loop, len);

	return block ? output_piece(output, memcpy(block, data, len), len) : -ENOMEM;
}

static int end_side(struct sink *sink, const struct fields *trailers)
{
	fin_op op = fin_stream_shutdown(container_of(sink, struct side, sink)->output.stream, NULL,
					NULL);

	return op < 0 ? (int)op : 0;
}

static bool side_takes_pipes(struct sink *sink)
{
	return !container_of(sink, struct side, sink)->is_secure;
}

static int write_pipe_to_side(struct sink *sink, struct fin_pipe *pipe, size_t len)
{
	return output_pipe(&container_of(sink, struct side, sink)->output, pipe, len);
}

static const struct source_ops source_ops = { resume_side, pause_side };
static const struct sink_ops sink_ops = {
	.write = write_side,
	.end = end_side,
	.takes_pipes = side_takes_pipes,
	.write_pipe = write_pipe_to_side,
};

static void written(void *ctx, ssize_t result)
{
	struct side *side = ctx;

	side->output.writes--;
	if (result < 0) {
		side->tunnel->error = side->tunnel->error ?: (int)result;
		relay_fail(side->sink.relay, (int)result);
		return;
	}
	side->bytes_written += result;
	if (output_has_drained(&side->output))
		relay_drained(&side->sink);
}

static void closed(void *ctx)
{
	struct side *side = ctx;
	struct tunnel *tunnel = side->tunnel;

	finish(tunnel, side->source.relay || side->sink.relay ? -ECANCELED : 0);
	send_budget_release(&side->output);
	side->output.stream = NULL;
	end_if_closed(tunnel);
}

static void attach(struct tunnel *tunnel, struct side *side, struct fin_stream *stream)
{
	*side = (struct side){
		.tunnel = tunnel,
		.source.ops = &source_ops,
		.sink.ops = &sink_ops,
		.is_secure = fin_tls_openssl(stream),
		.output = { .loop = tunnel->exchange->loop,
			    .stream = stream,
			    .written = written,
			    .ctx = side,
			    .is_budgeted = true },
	};
	fin_on_close(stream, closed, side);
}

static int start_direction(struct side *from, struct side *to)
{
	uint64_t timeout_ns = from->tunnel->proxy->opts.websocket_timeout_ns;
	struct fin_stream *stream = from->output.stream;
	int err = fin_stream_set_timeouts(stream, timeout_ns, timeout_ns) ?:
			  fin_stream_read(stream, received, from);

	if (!err)
		relay_start(&from->relay, &from->source, &to->sink, direction_ended);
	return err;
}

/* Close both connections now. */
static void cut(struct tunnel *tunnel, int error)
{
	tunnel->error = tunnel->error ?: error;
	fin_close(tunnel->client.output.stream);
	fin_close(tunnel->backend.output.stream);
}

/* A WebSocket has no end to wait for, and its place may be needed to answer the backlog. */
static void server_stopped(void *tunnel)
{
	cut(tunnel, -ECANCELED);
}

static void upgraded(void *ctx, struct fin_stream *stream, int error)
{
	struct tunnel *tunnel = ctx;

	tunnel->upgrade = 0;
	if (stream)
		attach(tunnel, &tunnel->client, stream);
	if (!error && (!tunnel->backend.output.stream || exchange_has_stopped(tunnel->exchange)))
		error = -ECANCELED;
	error = error ?: start_direction(&tunnel->client, &tunnel->backend);
	error = error ?: start_direction(&tunnel->backend, &tunnel->client);
	if (error)
		cut(tunnel, error);
	end_if_closed(tunnel);
}

/*
 * Send the client a 101 with @fields, and join it to @backend. On success this takes over that stream
 * and the exchange.
 */
int tunnel_open(const struct forward *forward, const struct fields *fields,
		struct fin_stream *backend)
{
	struct fin_exchange *exchange = forward->exchange;
	struct tunnel *tunnel = exchange_alloc(exchange, sizeof(*tunnel));
	fin_op op;

	if (!tunnel || exchange_has_stopped(exchange))
		return tunnel ? -FIN_ECLOSED : -ENOMEM;
	op = exchange_upgrade(exchange, WEBSOCKET, fields, upgraded, tunnel);
	if (op < 0)
		return (int)op;
	exchange->upgrade.on_stop = server_stopped;
	*tunnel = (struct tunnel){
		.proxy = forward->proxy, .exchange = exchange, .upgrade = op, .opened_ns = fin_now()
	};
	attach(tunnel, &tunnel->backend, backend);
	fin_gauge_add(tunnel->proxy->websockets, 1);
	return 0;
}
