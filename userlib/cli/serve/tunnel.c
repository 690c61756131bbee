// SPDX-License-Identifier: MIT
/*
 * A WebSocket after its handshake. The bytes are passed on unread. Each direction pauses its source
 * while its sink is full, and ends by itself, so that either peer can half-close.
 */
#include "cli/serve/proxy.h"

/* A peer that stops reading leaves this much queued, and the piece that crossed the mark. */
#define HIGH_WATER (16 << 10)

/* Each queued write takes memory of its own, so it counts for more than its bytes. */
#define WRITE_OVERHEAD 256

/* One of the two connections. */
struct side {
	struct tunnel *tunnel;
	struct side *other;
	struct fin_stream
		*stream; /* NULL before it has been handed over, and once it has closed. */
	uint64_t bytes_written;
	uint32_t writes;
	bool output_ended; /* It has been shut down, or a write to it has failed. */
};

struct tunnel {
	LIST_ENTRY(tunnel) link;
	struct fin_exchange
		*exchange; /* It holds the client's place in the limit on connections. */
	const struct fin_http_head *head;
	fin_op upgrade; /* This is 0 once the 101 has gone, or has failed to. */
	struct side client;
	struct side backend;
	uint64_t opened_ns;
	int error; /* The first, for the log. */
};

static _Thread_local LIST_HEAD(, tunnel) tunnels;
static _Thread_local bool is_stopping;

static void free_if_closed(struct tunnel *tunnel)
{
	if (tunnel->upgrade || tunnel->client.stream || tunnel->backend.stream)
		return;
	access_log_add_tunnel(&(struct fin_http_summary){
		.head = tunnel->head,
		.peer = fin_exchange_peer(tunnel->exchange),
		.status = 101,
		.error = tunnel->error,
		.body_bytes = tunnel->client.bytes_written,
		.duration_ns = fin_now() - tunnel->opened_ns,
	});
	fin_exchange_end(tunnel->exchange);
	fin_gauge_add(worker.counts.tunnels, -1);
	LIST_REMOVE(tunnel, link);
	free(tunnel);
}

/* Close both connections, each after what is queued for it has been delivered. */
static void finish(struct tunnel *tunnel, int error)
{
	tunnel->error = tunnel->error ?: error;
	if (tunnel->client.stream)
		fin_stream_end(tunnel->client.stream);
	if (tunnel->backend.stream)
		fin_stream_end(tunnel->backend.stream);
}

/* Even after a failed write the peer's last bytes may be waiting, so the other direction goes on. */
static void output_ended(void *ctx, ssize_t result)
{
	struct side *sink = ctx;
	struct tunnel *tunnel = sink->tunnel;

	sink->output_ended = true;
	tunnel->error = tunnel->error ?: (int)result;
	if (sink->other->output_ended)
		finish(tunnel, 0);
	else if (sink->other->stream)
		fin_stream_pause(sink->other->stream);
}

static void written(void *ctx, ssize_t result)
{
	struct side *sink = ctx;

	sink->writes--;
	if (result < 0) {
		output_ended(sink, result);
		return;
	}
	sink->bytes_written += result;
	if (!sink->writes && !sink->output_ended && sink->other->stream)
		fin_stream_resume(sink->other->stream);
}

static void received(void *ctx, const void *data, ssize_t len)
{
	struct side *source = ctx, *sink = source->other;
	fin_op op;

	if (len < 0 || !sink->stream) {
		finish(source->tunnel, len < 0 ? (int)len : -ECANCELED);
		return;
	}
	op = len ? fin_stream_write_copy(sink->stream, data, len, written, sink) :
		   fin_stream_shutdown(sink->stream, output_ended, sink);
	if (op == -ENOMEM)
		finish(source->tunnel, -ENOMEM);
	else if (op < 0)
		output_ended(sink, op);
	else if (len &&
		 fin_stream_queued(sink->stream) + WRITE_OVERHEAD * ++sink->writes >= HIGH_WATER)
		fin_stream_pause(source->stream);
}

static void closed(void *ctx)
{
	struct side *side = ctx;

	side->stream = NULL;
	free_if_closed(side->tunnel);
}

static void attach(struct side *side, struct fin_stream *stream)
{
	side->stream = stream;
	fin_on_close(stream, closed, side);
}

static int start_reading(struct side *side)
{
	uint64_t timeout_ns = config.websocket_timeout_ns;

	if (!side->stream)
		return -ECANCELED;
	return fin_stream_set_timeouts(side->stream, timeout_ns, timeout_ns) ?:
		       fin_stream_read(side->stream, received, side);
}

/* Close both connections now. */
static void cut(struct tunnel *tunnel, int error)
{
	tunnel->error = tunnel->error ?: error;
	fin_op_cancel(worker.loop, tunnel->upgrade);
	fin_close(tunnel->client.stream);
	fin_close(tunnel->backend.stream);
}

static void upgraded(void *ctx, struct fin_stream *stream, int error)
{
	struct tunnel *tunnel = ctx;

	tunnel->upgrade = 0;
	if (stream) {
		attach(&tunnel->client, stream);
		error = start_reading(&tunnel->client) ?: start_reading(&tunnel->backend);
	}
	if (error)
		cut(tunnel, error);
	free_if_closed(tunnel);
}

/*
 * Send the client a 101 with @headers, and join it to @backend. On success this takes over that
 * stream and the relay's exchange.
 */
int tunnel_open(const struct relay *relay, const struct fin_http_header *headers,
		struct fin_stream *backend)
{
	struct tunnel *tunnel;
	fin_op op;

	if (is_stopping)
		return -FIN_ECLOSED;
	tunnel = malloc(sizeof(*tunnel));
	op = tunnel ? fin_exchange_upgrade(relay->exchange, WEBSOCKET, headers, upgraded, tunnel) :
		      -ENOMEM;
	if (op < 0) {
		free(tunnel);
		return (int)op;
	}
	*tunnel = (struct tunnel){
		.exchange = relay->exchange,
		.head = relay->head,
		.upgrade = op,
		.client = { .tunnel = tunnel, .other = &tunnel->backend },
		.backend = { .tunnel = tunnel, .other = &tunnel->client },
		.opened_ns = fin_now(),
	};
	attach(&tunnel->backend, backend);
	LIST_INSERT_HEAD(&tunnels, tunnel, link);
	fin_gauge_add(worker.counts.tunnels, 1);
	return 0;
}

/* A WebSocket has no end to wait for, and its place may be needed to answer the backlog. */
void tunnels_stop(void)
{
	is_stopping = true;
	for (struct tunnel *tunnel = LIST_FIRST(&tunnels); tunnel; tunnel = LIST_NEXT(tunnel, link))
		cut(tunnel, -ECANCELED);
}
