// SPDX-License-Identifier: MIT
/* HTTP/1 on a client's connection: reading its requests, whose exchanges run one after another. */
#include "http/server/server.h"

static void take_head(struct connection *connection)
{
	connection->http1.is_last |= !connection->http1.parser.keep_alive;
	exchange_take_head(connection->channel.exchange);
}

/* As request_body_count(). */
static bool count_piece(struct connection *connection, size_t len)
{
	struct http1 *http1 = &connection->http1;

	if (!connection->channel.exchange->request_body.relay) {
		http1->discarded += len;
		http1->is_last |= http1->discarded > MAX_DISCARD;
	}
	return request_body_count(connection->channel.exchange, len);
}

/* Returns false if the exchange has to wait for the client, for the handler or for a write. */
static bool read_request(struct connection *connection)
{
	struct fin_exchange *exchange = connection->channel.exchange;
	struct http1 *http1 = &connection->http1;
	int event;

	/*
	 * A client may read nothing until it has sent its whole request, so input that nobody will
	 * read is discarded.
	 */
	if (exchange->error || (http1->is_last && !exchange->with_handler &&
				exchange->response_state != RESPONSE_NONE)) {
		http1->input.len = 0;
		return false;
	}
	if (exchange->request_state == REQUEST_COMPLETE) {
		if (!exchange_is_reading(exchange))
			return false;
		relay_end(&exchange->request_body, &exchange->request.trailers.fields);
		return true;
	}
	if (exchange->with_handler && !exchange_is_reading(exchange) && http1->input.len)
		return false;
	event = parser_next(&http1->parser, &http1->input);
	if (event < 0)
		exchange_refuse(exchange, http1->parser.refusal, event);
	else if (event == PARSED_HEAD)
		take_head(connection);
	else if (event == PARSED_PIECE && count_piece(connection, http1->parser.piece_len))
		relay_push(&exchange->request_body, http1->parser.piece, http1->parser.piece_len);
	else if (event == PARSED_END)
		exchange->request_state = REQUEST_COMPLETE;
	return event;
}

static bool is_finished(const struct connection *connection, const struct fin_exchange *exchange)
{
	return (exchange->error ||
		(exchange->response_state == RESPONSE_ENDED && !exchange->with_handler)) &&
	       !connection->output.writes &&
	       (exchange->request_state == REQUEST_COMPLETE || connection->http1.is_last);
}

/* Some clients send a CRLF after a body (RFC 9112, 2.2). It does not begin a request. */
static void skip_blank_lines(struct input *input)
{
	for (; input->len && (*input->data == '\r' || *input->data == '\n'); input->len--)
		input->data++;
}

static void begin_exchange(struct connection *connection)
{
	struct server *server = connection->server;
	struct fin_exchange *exchange = exchange_new(&connection->channel, &http1_framing);
	struct http1 *http1 = &connection->http1;

	if (!exchange) {
		connection_cut(connection, -ENOMEM);
		return;
	}
	parser_init(&http1->parser, server->loop, false, &server->limits, &exchange->request);
	http1->discarded = 0;
	http1->is_last |= connection->channel.requests >= server->opts.max_requests;
}

/* Returns whether there may be another step to take. */
static bool step(struct connection *connection)
{
	struct fin_exchange *exchange = connection->channel.exchange;
	struct http1 *http1 = &connection->http1;

	if (!exchange || (exchange->request_state == REQUEST_COMPLETE && !exchange->asks_upgrade))
		skip_blank_lines(&http1->input);
	if (exchange && !is_finished(connection, exchange))
		return read_request(connection);
	if (exchange) {
		exchange_retire(exchange);
		if (http1->is_last)
			connection_end(connection);
		return true;
	}
	if (http1->input.len)
		begin_exchange(connection);
	return connection->channel.exchange;
}

/* Whether a 101 has gone, and the loop has no callback left that would be given the connection. */
static bool has_switched(const struct connection *connection)
{
	const struct fin_exchange *exchange = connection->channel.exchange;

	return exchange && exchange->response_state == RESPONSE_SWITCHING && !exchange->error &&
	       !connection->output.writes && !connection->http1.ticks;
}

static void advance(struct connection *connection);

static void received_pipe(void *ctx, struct fin_pipe *pipe, size_t len)
{
	struct connection *connection = ctx;

	parser_skip_body(&connection->http1.parser, len);
	timeout_note_input(&connection->channel, len);
	if (!connection->channel.exchange->error && count_piece(connection, len))
		relay_push_pipe(&connection->channel.exchange->request_body, pipe, len);
	advance(connection);
}

/* Tell the stream what the request's body has still to bring. */
static void expect_body(struct connection *connection)
{
	const struct fin_exchange *exchange = connection->channel.exchange;
	struct fin_stream *stream = connection->output.stream;
	struct http1 *http1 = &connection->http1;
	uint64_t due = exchange && !exchange->error && !http1->input.len ?
			       parser_plain_len(&http1->parser) :
			       0;
	bool takes_pipes = due && !connection->tls && relay_takes_pipes(&exchange->request_body);
	bool awaits_sink = takes_pipes && !exchange_is_reading(exchange);

	if (due || http1->parser.part == PART_BODY)
		fin_stream_expect(stream, due, takes_pipes ? received_pipe : NULL);
	if (awaits_sink)
		fin_stream_pause(stream);
	else if (http1->awaits_sink && !http1->input.len)
		fin_stream_resume(stream);
	http1->awaits_sink = awaits_sink;
}

/* After an upgrade this frees the connection, so the caller must not use that again. */
static void advance(struct connection *connection)
{
	struct fin_stream *stream = connection->output.stream;
	struct input *input = &connection->http1.input;
	bool switches;

	while (!connection_is_over(connection) && step(connection))
		continue;
	if (connection_is_over(connection)) {
		input->len = 0;
		return;
	}
	switches = has_switched(connection);
	if (switches ? input_give_back(input, stream) :
		       input_settle(connection->server->loop, input, stream)) {
		connection_cut(connection, -ENOMEM);
	} else if (switches) {
		upgrade_hand_over(connection);
	} else {
		expect_body(connection);
		timeout_update(&connection->channel);
	}
}

static void advance_held(void *ctx)
{
	struct connection *connection = ctx;

	connection->http1.ticks--;
	fin_handle_put(connection->output.stream);
	advance(connection);
}

void http1_update(struct fin_exchange *exchange)
{
	struct connection *connection = exchange->connection;
	int err;

	/* The callback of a write that is in flight advances the connection too. */
	if (connection->http1.ticks || (connection->output.writes && !exchange->with_handler &&
					exchange->request_state == REQUEST_COMPLETE))
		return;
	err = connection_is_over(connection) ?
		      -FIN_ECLOSED :
		      fin_next_tick(exchange->loop, advance_held, connection);
	if (err) {
		connection_cut(connection, err);
		return;
	}
	connection->http1.ticks++;
	fin_handle_hold(connection->output.stream);
}

static void written(void *ctx, ssize_t result)
{
	struct connection *connection = ctx;

	connection->output.writes--;
	if (result < 0)
		connection_cut(connection, (int)result);
	if (output_has_drained(&connection->output))
		exchange_drained(connection->channel.exchange);
	advance(connection);
}

/* A FIN may mean that the client has left, or that it has half-closed and still wants its response. */
static void input_ended(struct connection *connection, int error)
{
	const struct fin_exchange *exchange = connection->channel.exchange;

	connection->http1.is_last = connection->has_hung_up = true;
	/* A write has failed the stream, and its callback has the cause. */
	if (error == -ECONNABORTED && connection->output.writes)
		return;
	if (!exchange && !error)
		connection_end(connection);
	else if (error || exchange->on_failed ||
		 (exchange->request_state != REQUEST_COMPLETE &&
		  (exchange->with_handler || exchange->response_state == RESPONSE_NONE)))
		connection_cut(connection, error ?: -FIN_EHANGUP);
}

static void received(void *ctx, const void *data, ssize_t len)
{
	struct connection *connection = ctx;

	if (len > 0)
		connection->http1.input = (struct input){ .data = data, .len = len };
	else
		input_ended(connection, (int)len);
	timeout_note_input(&connection->channel, len > 0 ? len : 0);
	advance(connection);
}

/* The first input is @matched, which is a part of a request's line or empty, and then as for received(). */
void http1_start(struct connection *connection, const char *matched, size_t matched_len,
		 const void *data, ssize_t len)
{
	int err = fin_stream_read(connection->output.stream, received, connection);

	connection->output.written = written;
	if (err)
		connection_cut(connection, err);
	if (matched_len)
		received(connection, matched, (ssize_t)matched_len);
	received(connection, data, len);
}

enum wait http1_wait(const struct channel *channel)
{
	const struct connection *connection = channel->connection;
	const struct fin_exchange *exchange = connection->channel.exchange;

	if (!exchange)
		return connection->channel.requests ? WAIT_IDLE : WAIT_FIRST_BYTE;
	if (exchange->error)
		return WAIT_NOTHING;
	if (exchange->request_state == REQUEST_HEAD)
		return WAIT_HEAD;
	if (connection->http1.input.len || connection->http1.awaits_sink)
		return exchange->on_failed ? WAIT_HANGUP : WAIT_NOTHING;
	if (exchange->request_state == REQUEST_COMPLETE ||
	    (exchange_awaits_continue(exchange) && exchange->response_state == RESPONSE_NONE))
		return WAIT_NOTHING;
	return exchange_is_reading(exchange) ||
			       (!exchange->with_handler && !connection->http1.is_last) ?
		       WAIT_BODY :
		       WAIT_NOTHING;
}

void http1_free(struct connection *connection)
{
	input_free(connection->server->loop, &connection->http1.input);
	fin_block_put(connection->server->loop, connection->http1.head);
}
