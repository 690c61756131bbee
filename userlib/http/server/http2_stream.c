// SPDX-License-Identifier: MIT
/* A client's HTTP/2 stream, as the framing of one exchange. */
#include <stdlib.h>

#include "http/server/http2.h"

static struct server_stream *to_stream(const struct channel *channel)
{
	return container_of(channel, struct server_stream, channel);
}

static struct server_stream *stream_of(const struct fin_exchange *exchange)
{
	return to_stream(exchange->channel);
}

/* The response. */

static int put_head(struct fin_exchange *exchange, const struct response *response, bool has_body)
{
	struct connection *connection = exchange->connection;
	struct server *server = connection->server;
	struct server_stream *stream = stream_of(exchange);
	struct response whole = *response;
	struct field_array array;
	int err;

	/* A handshake that signs in a connection cannot go on over one that others may share. */
	if (auth_continues(response->status, response->fields)) {
		h2_stream_reset(&stream->h2, NGHTTP2_HTTP_1_1_REQUIRED);
		return 0;
	}
	if (server_has_waiting_connections(server) ||
	    fields_list_has(response->fields, TOKEN_CONNECTION, "close"))
		http2_dismiss(connection);
	if (fields_reserve(server->loop, &array,
			   1 + response->fields->count + server->headers.count))
		return -ENOMEM;
	if (!fields_have(response->fields, TOKEN_DATE))
		fields_add_known(&array.fields, TOKEN_DATE, server_date(server));
	for_each_field(field, response->fields) fields_add(&array.fields, field);
	for_each_field(header, &server->headers)
	{
		if (server_adds_header(header, response))
			fields_add(&array.fields, header);
	}
	whole.fields = &array.fields;
	err = h2_put_response(&stream->h2, &whole, has_body);
	fields_release(server->loop, &array);
	return err;
}

/* Reset the stream after an error that leaves the response beyond repair. */
static int cut_if_failed(struct fin_exchange *exchange, int result)
{
	if (result < 0)
		channel_cut(exchange->channel, result);
	return result;
}

static int inform(struct fin_exchange *exchange, const struct response *response,
		  const char *protocol)
{
	return h2_put_response(&stream_of(exchange)->h2, response, false);
}

static int respond(struct fin_exchange *exchange, const struct response *response, const void *body)
{
	struct h2_stream *h2 = &stream_of(exchange)->h2;
	bool has_body = !exchange->is_bodiless && response->length;
	int err = put_head(exchange, response, has_body);

	if (err || !has_body)
		return err;
	err = h2_write(h2, body, response->length);
	return cut_if_failed(exchange, err < 0 ? err : h2_end(h2, NULL));
}

static bool retract(struct fin_exchange *exchange)
{
	struct server_stream *stream = stream_of(exchange);

	if (!stream->head.status || !stream->defers)
		return false;
	stream->head.status = 0;
	return true;
}

/* A head that nothing follows has to end the stream itself, as gRPC demands of an error. So it waits. */
static int begin(struct fin_exchange *exchange, const struct response *response, bool defers)
{
	struct server_stream *stream = stream_of(exchange);

	if (fields_copy(&stream->head_fields, response->fields))
		return -ENOMEM;
	stream->head = (struct response){ response->status, NULL, &stream->head_fields,
					  response->length };
	stream->defers = defers;
	stream->left = exchange->is_bodiless ? 0 : response->length;
	h2_wake(&stream->h2);
	return 0;
}

static int send_waiting_head(struct fin_exchange *exchange, bool has_body)
{
	struct server_stream *stream = stream_of(exchange);
	struct response head = stream->head;

	stream->head.status = 0;
	return head.status ? cut_if_failed(exchange, put_head(exchange, &head, has_body)) : 0;
}

static int prepare_piece(struct fin_exchange *exchange, size_t len)
{
	struct server_stream *stream = stream_of(exchange);

	if (len > stream->left)
		return -EMSGSIZE;
	if (stream->left != FIN_HTTP_UNKNOWN)
		stream->left -= len;
	if (!stream->left)
		h2_wake(&stream->h2);
	return send_waiting_head(exchange, true);
}

static int write_body(struct fin_exchange *exchange, const void *data, size_t len)
{
	struct h2_stream *h2 = &stream_of(exchange)->h2;

	return prepare_piece(exchange, len) ?: cut_if_failed(exchange, h2_write(h2, data, len));
}

static int write_block(struct fin_exchange *exchange, char **block, size_t len)
{
	struct h2_stream *h2 = &stream_of(exchange)->h2;

	return prepare_piece(exchange, len) ?:
					      cut_if_failed(exchange, h2_write_block(h2, block, len));
}

static int end_body(struct fin_exchange *exchange, const struct fields *trailers)
{
	struct server_stream *stream = stream_of(exchange);
	bool has_trailers = trailers->count && !exchange->is_bodiless;
	int err;

	if (stream->left && stream->left != FIN_HTTP_UNKNOWN)
		return -ENODATA;
	err = send_waiting_head(exchange, has_trailers);
	if (err || stream->h2.output_state != H2_OUTPUT_OPEN)
		return err;
	return cut_if_failed(exchange, h2_end(&stream->h2, has_trailers ? trailers : NULL));
}

static size_t room(struct fin_exchange *exchange)
{
	return h2_room(&stream_of(exchange)->h2);
}

static void give_up(struct fin_exchange *exchange, bool is_truncated)
{
	struct server_stream *stream = stream_of(exchange);

	stream->is_abandoned = true;
	if (is_truncated && !send_waiting_head(exchange, true))
		h2_truncate(&stream->h2);
}

static void update(struct fin_exchange *exchange)
{
	h2_wake(&stream_of(exchange)->h2);
}

static const struct framing http2_framing = {
	.inform = inform,
	.respond = respond,
	.begin = begin,
	.retract = retract,
	.write = write_body,
	.end = end_body,
	.write_block = write_block,
	.room = room,
	.give_up = give_up,
	.update = update,
};

/* A handler that has written all that it announced has answered, however long it keeps the exchange. */
static void continue_response(struct server_stream *stream, struct fin_exchange *exchange)
{
	if (h2_has_drained(&stream->h2))
		exchange_drained(exchange);
	if (exchange->error || exchange->response_state != RESPONSE_STREAMING ||
	    (stream->head.status && stream->defers))
		return;
	if (!stream->left && !exchange->response_body.relay)
		end_body(exchange, &(struct fields){ 0 });
	else
		send_waiting_head(exchange, true);
}

/* The request. */

static void pass_piece(struct fin_exchange *exchange, struct chunk *chunk)
{
	if (exchange->error || !exchange->with_handler)
		exchange->received += chunk->end;
	else if (request_body_count(exchange, chunk->end))
		relay_push(&exchange->request_body, chunk->data, chunk->end);
	chunk_free(exchange->loop, chunk);
}

static void take_end(struct server_stream *stream, struct fin_exchange *exchange)
{
	int err = stream->h2.nr_sections ? h2_take_trailers(&stream->h2, &exchange->request) : 0;

	if (err)
		exchange_refuse(exchange, err == -ENOMEM ? 503 : 431, err);
	else
		exchange->request_state = REQUEST_COMPLETE;
}

static void read_request(struct server_stream *stream, struct fin_exchange *exchange)
{
	struct h2_stream *h2 = &stream->h2;
	uint64_t arrived = exchange->received + h2->input.len;

	if (arrived > stream->arrived)
		timeout_note_input(&stream->channel, arrived - stream->arrived);
	stream->arrived = arrived;
	/* A client may read nothing until it has sent its whole request, so input for nobody is discarded. */
	while (h2->input.len &&
	       (exchange->error || !exchange->with_handler || exchange_is_reading(exchange)))
		pass_piece(exchange, h2_read(h2));
	if (!exchange->error && exchange->request_state == REQUEST_BODY && h2->has_input_ended &&
	    !h2->input.len)
		take_end(stream, exchange);
	if (!exchange->error && exchange->request_state == REQUEST_COMPLETE &&
	    exchange_is_reading(exchange))
		relay_end(&exchange->request_body, &exchange->request.trailers.fields);
}

static void begin_exchange(struct server_stream *stream)
{
	struct fin_exchange *exchange = exchange_new(&stream->channel, &http2_framing);
	int err, refusal;

	if (!exchange) {
		h2_stream_reset(&stream->h2, NGHTTP2_REFUSED_STREAM);
		return;
	}
	exchange->arrival_ns = stream->arrival_ns;
	err = h2_take_request(&stream->h2, &exchange->request, &refusal);
	if (err)
		exchange_refuse(exchange, refusal, err);
	else
		exchange_take_head(exchange);
}

/* The stream as a channel. */

static enum wait wait_of(const struct channel *channel)
{
	const struct server_stream *stream = to_stream(channel);
	const struct fin_exchange *exchange = channel->exchange;

	if (exchange->error || stream->h2.has_input_ended || stream->h2.input.len ||
	    (exchange_awaits_continue(exchange) && exchange->response_state == RESPONSE_NONE))
		return WAIT_NOTHING;
	/* In a conversation, as gRPC has them, a client need not have anything to say. */
	if (exchange->response_state == RESPONSE_STREAMING && exchange->is_open_ended &&
	    exchange->request.head.length == FIN_HTTP_UNKNOWN)
		return WAIT_NOTHING;
	/* A client may stop sending a body that nobody wants as soon as it sees the response begin. */
	if (!exchange->with_handler)
		return stream->h2.is_sent ? WAIT_BODY : WAIT_NOTHING;
	return exchange_is_reading(exchange) ? WAIT_BODY : WAIT_NOTHING;
}

/* A stream that only waits for its turn moves whenever another does. */
static void sample(struct channel *channel, uint64_t now_ns)
{
	const struct h2_stream *h2 = &to_stream(channel)->h2;
	bool is_behind = h2->output.len || (h2->output_state && !h2->has_framed_end);

	progress_note_written(&channel->progress,
			      channel->exchange ? channel->exchange->body_bytes : 0, now_ns);
	progress_note_requests(channel, now_ns);
	progress_note_taken(&channel->progress,
			    (int64_t)(h2_has_window(h2) ? h2->session->body_bytes : h2->framed_at),
			    is_behind, now_ns);
	channel->progress.is_settled = !is_behind;
}

static void reset(struct channel *channel, int error, uint32_t code)
{
	if (channel->exchange && !channel->exchange->error)
		channel->exchange->error = error;
	channel->is_cut = true;
	h2_stream_reset(&to_stream(channel)->h2, code);
	h2_wake(&to_stream(channel)->h2);
}

static void cut(struct channel *channel, int error)
{
	reset(channel, error, NGHTTP2_INTERNAL_ERROR);
}

static void give_way(struct channel *channel)
{
	reset(channel, -ETIME, NGHTTP2_CANCEL);
}

static void start(struct channel *channel)
{
	h2_wake(&to_stream(channel)->h2);
}

static const struct channel_ops stream_channel_ops = { start, wait_of, sample, cut, give_way };

/* Its life. */

struct h2_stream *stream_accept(struct h2_session *session)
{
	struct http2 *http2 = container_of(session, struct http2, session);
	struct connection *connection = http2->connection;
	struct server *server = connection->server;
	struct server_stream *stream;

	/* nghttp2 refuses none until the last GOAWAY has left, and that says this one was not served. */
	if (http2->state == HTTP2_CLOSED)
		return NULL;
	/* A stream that the client has finished with may still have its handler. */
	if (session->nr_streams >= 4 * H2_MAX_STREAMS)
		return NULL;
	stream = fin_block_get(server->loop, sizeof(*stream));
	if (!stream)
		return NULL;
	*stream = (struct server_stream){
		.channel = { .ops = &stream_channel_ops, .connection = connection },
		.arrival_ns = fin_loop_now(server->loop),
	};
	connection->channel.timeout.wait = WAIT_NOTHING;
	overload_watch(&connection->channel);
	if (++connection->channel.requests >= server->opts.max_requests)
		http2_dismiss(connection);
	return &stream->h2;
}

/* The connection's own place is free again, and is for its streams alone. */
static void admit_next(struct http2 *http2)
{
	for_each_stream(stream, http2)
	{
		if (stream->has_head) {
			overload_admit_stream(&stream->channel);
			return;
		}
	}
}

/* Free the stream. Its exchange fails with @error, unless that is 0 or it has an error already. */
void stream_retire(struct server_stream *stream, int error)
{
	struct connection *connection = stream->channel.connection;
	struct fin_exchange *exchange = stream->channel.exchange;

	if (exchange) {
		if (!exchange->error && (exchange->with_handler || !stream->h2.is_sent))
			exchange->error = error;
		exchange_retire(exchange);
	}
	h2_stream_close(&stream->h2, NGHTTP2_NO_ERROR);
	if (stream->has_head)
		overload_remove(&stream->channel);
	if (!connection->nr_streams_admitted)
		admit_next(connection->http2);
	timeout_free(&stream->channel);
	free(stream->head_fields.at);
	fin_block_put(connection->server->loop, stream);
}

/* Returns 0 unless the stream has been reset before the exchange was done with it. */
static int reset_error(const struct server_stream *stream)
{
	const struct h2_stream *h2 = &stream->h2;
	const struct fin_exchange *exchange = stream->channel.exchange;

	if (stream->channel.is_cut)
		return -ECONNABORTED;
	if (!h2->is_closed ||
	    (exchange && h2->has_framed_end && (h2->has_input_ended || !exchange->with_handler)))
		return 0;
	if (h2->was_reset)
		return -FIN_EHANGUP;
	return h2->close_code == NGHTTP2_PROTOCOL_ERROR ? -FIN_EHTTP : -ECONNABORTED;
}

static bool is_finished(const struct server_stream *stream, const struct fin_exchange *exchange)
{
	return stream->h2.is_sent && (exchange->error || !exchange->with_handler) &&
	       (exchange->request_state == REQUEST_COMPLETE || stream->h2.is_closed ||
		stream->is_abandoned || exchange_abandons_body(exchange, false));
}

/* A request that is reset in the same read as its head never reaches a handler. */
static void await_admission(struct server_stream *stream)
{
	if (!stream->has_head && stream->h2.nr_sections) {
		stream->has_head = !overload_add(&stream->channel);
		if (!stream->has_head)
			h2_stream_reset(&stream->h2, NGHTTP2_REFUSED_STREAM);
	}
	if (stream->channel.started_ns)
		begin_exchange(stream);
}

void stream_advance(struct h2_stream *h2)
{
	struct server_stream *stream = container_of(h2, struct server_stream, h2);
	struct fin_exchange *exchange;

	if (connection_is_over(stream->channel.connection) || h2->session->error)
		return;
	if (!stream->channel.exchange && !h2->is_closed)
		await_admission(stream);
	exchange = stream->channel.exchange;
	if (reset_error(stream)) {
		stream_retire(stream, reset_error(stream));
	} else if (exchange) {
		read_request(stream, exchange);
		continue_response(stream, exchange);
		if (!is_finished(stream, exchange)) {
			timeout_update(&stream->channel);
			return;
		}
		if (!h2->is_closed)
			http2_linger(exchange->connection->http2, h2);
		stream_retire(stream, 0);
	}
}
