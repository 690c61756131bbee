// SPDX-License-Identifier: MIT
/* One attempt of a call, on an HTTP/1 connection that it has to itself. */
#include "http/client/client.h"

static void release_and_decide(struct call *call);

/* The request. */

/* Whether the kernel has taken the request's last byte. */
bool http1_has_sent_all(const struct call *call)
{
	return !call->writer.left && !call->output.writes && call->upload != UPLOAD_BROKEN;
}

/*
 * A failed write does not decide the call, because the read will find either a response or the same
 * failure.
 */
static void written(void *ctx, ssize_t result)
{
	struct call *call = ctx;

	call->output.writes--;
	if (call->state != CALL_CONNECTED) {
		call_proceed(call);
		return;
	}
	if (result < 0)
		call->upload = UPLOAD_BROKEN;
	if (call->answered && http1_has_sent_all(call)) {
		release_and_decide(call);
		return;
	}
	if (call->result.stage == FIN_HTTP_SEND && http1_has_sent_all(call))
		call->result.stage = FIN_HTTP_WAIT;
	if (call->upload == UPLOAD_WAITING ||
	    (call->upload == UPLOAD_OPEN && output_has_drained(&call->output)))
		upload_ask_for_more(call);
}

static int send_head(struct call *call)
{
	const char *authority;
	struct fin_url url;
	char *block, *end;
	int err = call_authority(call, &authority, &url);

	if (err)
		return err;
	block = fin_block_get(call->client->loop,
			      request_head_size(&call->head) + strlen(authority));
	if (!block)
		return -ENOMEM;
	end = put_request_line(block, &call->head);
	if (!fields_have(&call->fields, TOKEN_HOST))
		end = stpcpy(stpcpy(stpcpy(end, "Host: "), authority), "\r\n");
	end = put_request_fields(end, &call->head, call->close);
	return output_block(&call->output, block, end - block);
}

/*
 * Restart the stall timeout. The server is not expected to send anything while the caller has more
 * to write.
 */
static int watch_for_stalls(struct call *call)
{
	uint64_t stall_ns = call->stall_timeout_ns;

	if (!stall_ns)
		return 0;
	return call->writer.left ?
		       fin_stream_set_timeouts(call->output.stream, FIN_NEVER, stall_ns) :
		       fin_stream_set_timeouts(call->output.stream, stall_ns, FIN_NEVER);
}

static int send_request(struct call *call)
{
	const struct fin_http_request *request = &call->request;
	int err = watch_for_stalls(call) ?: send_head(call);

	if (err)
		return err;
	if (!call->body_begun)
		return request->body ?
			       output_lent(&call->output, request->body, request->body_len) :
			       0;
	err = replay_send(call);
	replay_give_up(call);
	/* The caller may be waiting for on_writable, which is called when a full output drains. */
	call->output.is_full = true;
	return err;
}

static int note_progress(struct call *call, int result)
{
	if (result >= 0 && !call->writer.left)
		watch_for_stalls(call);
	return result;
}

static int write_body(struct call *call, const void *data, size_t len)
{
	return note_progress(call, write_piece(&call->writer, &call->output, data, len));
}

static int end_body(struct call *call, const struct fields *trailers)
{
	return note_progress(call, write_end(&call->writer, &call->output, trailers));
}

static int write_body_pipe(struct call *call, struct fin_pipe *pipe, size_t len)
{
	return note_progress(call, write_pipe(&call->writer, &call->output, pipe, len));
}

/* The response. */

/* Count a response, which has @announced how many more may follow. Returns whether any may. */
static bool take_one_request(struct fin_stream *stream, uint64_t announced)
{
	struct pooled_connection *connection = fin_pool_state(stream);

	connection->has_answered = true;
	if (announced < --connection->requests_left)
		connection->requests_left = announced;
	return connection->requests_left;
}

/* Whether the response is a step of a handshake that the request's login can continue. */
static bool continues_login(const struct call *call)
{
	return call->request.login &&
	       auth_continues(call->response.head.status, &call->response.headers.fields);
}

static bool can_reuse(const struct call *call)
{
	return call->parser.keep_alive && !call->close && !call->input.len &&
	       http1_has_sent_all(call) && (!call->request.upgrade || continues_login(call));
}

/*
 * Returns false if the connection has to be closed instead. A login's connections are outside the
 * pool's limits, so credentials alone, which any client of a proxy can send, do not earn one.
 */
static bool give_back(struct call *call, struct fin_stream *stream, uint64_t timeout_ns)
{
	if (call->is_private)
		return *route_offers_sign_in(call->route) &&
		       login_keep(call->request.login, stream, timeout_ns);
	fin_pool_release_for(stream, timeout_ns);
	return true;
}

/* The response is complete. Returns false if the caller has to close its connection. */
bool http1_release(struct call *call, struct fin_stream *stream)
{
	struct keep_alive announced =
		keep_alive_parse(fields_value(&call->response.headers.fields, TOKEN_KEEP_ALIVE));

	return can_reuse(call) && announced.timeout_ns && take_one_request(stream, announced.max) &&
	       give_back(call, stream, announced.timeout_ns);
}

static void release_and_decide(struct call *call)
{
	if (http1_release(call, call->output.stream))
		call->output.stream = NULL;
	call_decide(call, 0);
}

/*
 * A server that answers early with success, and keeps the connection open, still expects the rest
 * of the request (RFC 9112, 9.5). A handshake too can go on only if the request is finished.
 */
static void complete(struct call *call)
{
	call->answered = (call->response.head.status < 300 || continues_login(call)) &&
			 call->parser.keep_alive && !call->input.len &&
			 call->upload != UPLOAD_BROKEN && !http1_has_sent_all(call);
	if (call->answered)
		call->result.stage = FIN_HTTP_SEND;
	else
		release_and_decide(call);
}

/* A 101 must answer the whole request, name only the protocol that was asked for, and have no body. */
static bool is_valid_switch(const struct call *call)
{
	const struct fields *fields = &call->response.headers.fields;
	uint64_t length = call->response.head.length;

	for_each_field_named(field, fields, TOKEN_UPGRADE)
	{
		if (strcasecmp(field->value, call->request.upgrade) != 0)
			return false;
	}
	return message_upgrades_to(&call->response, call->request.upgrade) &&
	       http1_has_sent_all(call) && !fields_have(fields, TOKEN_TRANSFER_ENCODING) &&
	       (!length || length == FIN_HTTP_UNKNOWN);
}

/* The result holds the stream until it is reported. */
static int switch_protocols(struct call *call)
{
	struct fin_stream *stream = call->output.stream;
	int err;

	if (!is_valid_switch(call))
		return -FIN_EHTTP;
	call->result.head = &call->response.head;
	if (call->request.on_head)
		call->request.on_head(call->ctx, call->result.head);
	if (call->state != CALL_CONNECTED)
		return 0;
	err = input_give_back(&call->input, stream);
	if (err)
		return err;
	fin_pool_detach(stream);
	fin_handle_hold(stream);
	call->result.stream = stream;
	call->output.stream = NULL;
	call_decide(call, 0);
	return 0;
}

static int take_head(struct call *call)
{
	const struct fin_http_head *head = &call->response.head;
	int err;

	if (head->status == 101)
		return switch_protocols(call);
	if (head->status < 200) {
		if (call->request.on_interim)
			call->request.on_interim(call->ctx, head);
		parser_skip_interim(&call->parser);
		return 0;
	}
	err = download_head(call);
	if (!call->response.has_body && call->state == CALL_CONNECTED)
		complete(call);
	return err;
}

/*
 * A pause holds back only the body's bytes, so that a complete response still releases its
 * connection.
 */
static bool is_held_back(const struct call *call)
{
	return call->paused && call->result.head && call->input.len;
}

static void parse(struct call *call);

static void received_pipe(void *ctx, struct fin_pipe *pipe, size_t len)
{
	struct call *call = ctx;

	if (call->writer.left)
		watch_for_stalls(call);
	parser_skip_body(&call->parser, len);
	relay_push_pipe(&call->response_body, pipe, len);
	parse(call);
}

/* All the input has been parsed or is held back, and the response is not complete. */
static void await_more(struct call *call)
{
	uint64_t due = call->input.len ? 0 : parser_plain_len(&call->parser);

	if (due)
		fin_stream_expect(call->output.stream, due,
				  relay_takes_pipes(&call->response_body) ? received_pipe : NULL);
	/* The next piece can wait in the kernel and not in our memory. */
	if (call->paused && call->result.head)
		fin_stream_pause(call->output.stream);
}

static void parse(struct call *call)
{
	int event = PARSED_HEAD;

	while (event > 0 && call->state == CALL_CONNECTED && !call->answered &&
	       !is_held_back(call)) {
		event = parser_next(&call->parser, &call->input);
		if (event == PARSED_HEAD)
			event = take_head(call) ?: event;
		else if (event == PARSED_PIECE)
			event = download_piece(call, call->parser.piece, call->parser.piece_len) ?:
					event;
		else if (event == PARSED_END && download_end(call))
			complete(call);
	}
	if (event >= 0 && call->state == CALL_CONNECTED)
		event = input_settle(call->client->loop, &call->input, call->output.stream);
	if (event < 0)
		call_decide(call, event);
	else if (call->state == CALL_CONNECTED && !call->answered)
		await_more(call);
}

static void received(void *ctx, const void *data, ssize_t len)
{
	struct call *call = ctx;

	if (call->answered) {
		call_decide(call, len == -ETIME ? -ETIME : 0);
	} else if (len > 0) {
		if (call->writer.left)
			watch_for_stalls(call);
		download_note_answer(call);
		call->input = (struct input){ .data = data, .len = len };
		parse(call);
	} else if (!len && parser_ends_at_eof(&call->parser)) {
		download_end(call);
		call_decide(call, 0);
	} else {
		call_lost(call, (int)len ?: -FIN_EHANGUP);
	}
}

static void resumed(void *ctx)
{
	struct call *call = ctx;

	call->resuming = false;
	parse(call);
	call_proceed(call);
}

static size_t buffered(const struct call *call)
{
	return call->input.len;
}

static void resume(struct call *call)
{
	int err;

	if (!call->input.block)
		fin_stream_resume(call->output.stream);
	if (!call->input.block || call->resuming)
		return;
	err = fin_next_tick(call->client->loop, resumed, call);
	call->resuming = !err;
	if (err)
		call_decide(call, err);
}

static int start(struct call *call)
{
	call->output.written = written;
	call->output.ctx = call;
	parser_init(&call->parser, call->client->loop, true, &call->client->limits,
		    &call->response);
	call->parser.answers_head = call->head.method_id == METHOD_HEAD;
	call->parser.expects_upgrade = call->head.upgrade;
	return send_request(call) ?: fin_stream_read(call->output.stream, received, call);
}

static void blame(struct call *call)
{
	fin_pool_unanswered(call->output.stream);
}

static void drop(struct call *call)
{
	fin_close(call->output.stream);
}

const struct call_framing http1_call_framing = {
	.start = start,
	.write = write_body,
	.end = end_body,
	.write_pipe = write_body_pipe,
	.buffered = buffered,
	.resume = resume,
	.blame = blame,
	.drop = drop,
};
