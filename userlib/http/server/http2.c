// SPDX-License-Identifier: MIT
/*
 * HTTP/2 on a client's connection: its start, its input, and its end. Its streams are in http2_stream.c.
 *
 * An orderly end takes two steps (RFC 9113, 6.8). The first GOAWAY only asks the client to open no more
 * streams. The second comes when the client has shown that it knows, so no request is on its way.
 */
#include <stdlib.h>

#include "http/server/http2.h"

/* How long a client that goes on without answering the first GOAWAY can put off the second. */
#define NOTICE_NS FIN_SEC(1)

/* How long the last write of a connection that gives way may take. */
#define LAST_WRITE_NS FIN_SEC(1)

/*
 * A client that cancels often would reach the limits on resets, ours or nghttp2's, and lose its other
 * streams. So after this many it is asked to go on with a new connection.
 */
#define MAX_CANCELS 750

/* curl drops a response if the reset that stops its upload comes right behind it. */
#define LINGER_NS FIN_MS(250)

static void reset_lingering(void *ctx)
{
	struct http2 *http2 = ctx;
	struct h2_session *session = &http2->session;

	for (uint32_t i = 0; i < http2->nr_due; i++) {
		int32_t id = http2->lingering[i];

		if (nghttp2_session_find_stream(session->nghttp2, id))
			h2_check(session,
				 nghttp2_submit_rst_stream(session->nghttp2, NGHTTP2_FLAG_NONE, id,
							   NGHTTP2_NO_ERROR));
	}
	http2->nr_lingering -= http2->nr_due;
	memmove(http2->lingering, http2->lingering + http2->nr_due,
		http2->nr_lingering * sizeof(*http2->lingering));
	http2->nr_due = http2->nr_lingering;
	if (http2->nr_due)
		fin_timer_start(http2->timer, LINGER_NS, 0);
	h2_schedule(session);
}

/* The stream's response has gone, and the rest of its request is not wanted. Put its reset off, if possible. */
void http2_linger(struct http2 *http2, struct h2_stream *stream)
{
	if (!http2->timer && !fin_timer_new(h2_loop(stream), &http2->timer, reset_lingering, http2))
		fin_handle_hold(http2->timer);
	if (!http2->timer)
		return;
	if (http2->nr_lingering == ARRAY_SIZE(http2->lingering))
		reset_lingering(http2);
	http2->lingering[http2->nr_lingering++] = stream->id;
	h2_stream_detach(stream);
	if (!http2->nr_due) {
		http2->nr_due = 1;
		fin_timer_start(http2->timer, LINGER_NS, 0);
	}
}

/* Begin the orderly end. The streams that are open go on. */
void http2_dismiss(struct connection *connection)
{
	struct http2 *http2 = connection->http2;
	struct h2_session *session = &http2->session;

	if (http2->state != HTTP2_OPEN || connection_is_over(connection))
		return;
	http2->state = HTTP2_NOTIFIED;
	http2->notified_ns = fin_now();
	h2_check(session, nghttp2_submit_shutdown_notice(session->nghttp2));
	http2->notice = h2_sync(session);
}

/* The first GOAWAY may still be on its way, behind what a slow client has yet to read. */
static bool has_had_notice(const struct http2 *http2)
{
	return h2_is_synced(&http2->session, http2->notice) ||
	       (!http2->connection->channel.progress.is_behind &&
		fin_now() - http2->notified_ns > NOTICE_NS);
}

static void refuse_more_streams(struct http2 *http2)
{
	nghttp2_session *nghttp2 = http2->session.nghttp2;

	http2->state = HTTP2_CLOSED;
	h2_check(&http2->session,
		 nghttp2_submit_goaway(nghttp2, NGHTTP2_FLAG_NONE,
				       nghttp2_session_get_last_proc_stream_id(nghttp2),
				       NGHTTP2_NO_ERROR, NULL, 0));
	h2_schedule(&http2->session);
}

static void write_last_frame(struct connection *connection)
{
	struct h2_session *session = &connection->http2->session;

	h2_terminate(session, NGHTTP2_NO_ERROR);
	h2_send(session);
	session->is_stopped = true;
}

static void retire_streams(struct http2 *http2, int error)
{
	while (http2->session.nr_streams)
		stream_retire(
			container_of(http2->session.streams.prev, struct server_stream, h2.link),
			http2->session.error ?: error);
}

/* Write a GOAWAY, and fail any stream that is left. This calls the user. */
void http2_end(struct connection *connection)
{
	write_last_frame(connection);
	retire_streams(connection->http2, -ETIME);
}

/* A client that is told of the close can send again whatever has crossed it. */
static void give_way(struct channel *channel)
{
	struct connection *connection = channel->connection;

	if (channel->progress.is_behind || connection->has_ended) {
		connection_give_way(channel);
		return;
	}
	channel->is_cut = connection->has_ended = true;
	write_last_frame(connection);
	if (!connection->output.writes ||
	    fin_stream_set_timeouts(connection->output.stream, FIN_NEVER, LAST_WRITE_NS))
		fin_close(connection->output.stream);
}

static void cut(struct channel *channel, int error)
{
	struct connection *connection = channel->connection;

	connection->http2->session.is_stopped = true;
	for_each_stream(stream, connection->http2)
	{
		struct fin_exchange *exchange = stream->channel.exchange;

		if (exchange && !exchange->error && !stream->h2.is_sent)
			exchange->error = error;
	}
	fin_close(connection->output.stream);
}

static enum wait wait_of(const struct channel *channel)
{
	const struct h2_session *session = &channel->connection->http2->session;
	const struct server_stream *last;

	if (!session->nr_streams)
		return channel->requests ? WAIT_IDLE : WAIT_FIRST_BYTE;
	/* No other frame can come in the middle of a head. */
	last = container_of(session->streams.prev, struct server_stream, h2.link);
	return last->has_head ? WAIT_NOTHING : WAIT_HEAD;
}

static const struct channel_ops http2_channel_ops = {
	.wait = wait_of,
	.sample = connection_sample,
	.cut = cut,
	.give_way = give_way,
};

static void settle(struct h2_session *session)
{
	struct http2 *http2 = container_of(session, struct http2, session);
	struct connection *connection = http2->connection;

	if (connection_is_over(connection))
		return;
	if (session->error && session->error != -FIN_EHTTP) {
		connection_cut(connection, session->error);
	} else if (session->error || (!session->nr_streams && h2_has_ended(session))) {
		connection_end(connection);
	} else {
		if (session->resets_received >= MAX_CANCELS)
			http2_dismiss(connection);
		if (http2->state == HTTP2_NOTIFIED && has_had_notice(http2))
			refuse_more_streams(http2);
		timeout_update(&connection->channel);
	}
}

static void written(void *ctx, ssize_t result)
{
	struct connection *connection = ctx;

	connection->output.writes--;
	if (result < 0)
		connection_cut(connection, (int)result);
	else if (!connection_is_over(connection))
		h2_written(&connection->http2->session);
	else if (connection->channel.is_cut && !connection->output.writes)
		fin_close(connection->output.stream);
}

/* A client of HTTP/2 has to answer, so one that has ended its output has left. */
static void received(void *ctx, const void *data, ssize_t len)
{
	struct connection *connection = ctx;
	struct h2_session *session = &connection->http2->session;

	if (connection_is_over(connection))
		return;
	if (len > 0) {
		timeout_note_input(&connection->channel, len);
		h2_feed(session, data, len);
		h2_run(session);
	} else if (len || session->nr_streams) {
		connection_cut(connection, (int)len ?: -FIN_EHANGUP);
	} else {
		connection_end(connection);
	}
}

/* The client has sent the first @matched bytes of the preface, and then @data. */
void http2_start(struct connection *connection, size_t matched, const void *data, size_t len)
{
	static const struct h2_ops ops = { stream_accept, stream_advance, settle };
	struct http2 *http2 = calloc(1, sizeof(*http2));

	if (!http2) {
		connection_cut(connection, -ENOMEM);
		return;
	}
	connection->http2 = http2;
	connection->channel.ops = &http2_channel_ops;
	connection->output.written = written;
	http2->connection = connection;
	http2->session.limits = &connection->server->limits;
	if (h2_init(&http2->session, &ops, &connection->output) ||
	    fin_stream_read(connection->output.stream, received, connection)) {
		connection_cut(connection, -ENOMEM);
		return;
	}
	if (connection->server->stop)
		http2_dismiss(connection);
	h2_feed(&http2->session, NGHTTP2_CLIENT_MAGIC, matched);
	received(connection, data, (ssize_t)len);
}

uint32_t http2_count_streams(const struct connection *connection)
{
	return connection->http2->session.nr_streams;
}

bool http2_has_request_in_progress(const struct connection *connection)
{
	for_each_stream(stream, connection->http2)
	{
		if (!stream->channel.exchange || !stream->channel.exchange->is_endless)
			return true;
	}
	return false;
}

/* The connection has closed. */
void http2_free(struct connection *connection)
{
	struct http2 *http2 = connection->http2;

	http2->session.is_stopped = true;
	retire_streams(http2, -ECANCELED);
	if (http2->timer) {
		fin_close(http2->timer);
		fin_handle_put(http2->timer);
	}
	h2_free(&http2->session);
	free(http2);
	connection->http2 = NULL;
}
