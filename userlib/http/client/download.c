// SPDX-License-Identifier: MIT
/* Receiving a response, and giving its connection back. */
#include "http/client/client.h"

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
	       upload_is_complete(call) && (!call->request.upgrade || continues_login(call));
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
bool download_release(struct call *call, struct fin_stream *stream)
{
	struct keep_alive announced =
		keep_alive_parse(fields_value(&call->response.headers.fields, TOKEN_KEEP_ALIVE));

	return can_reuse(call) && announced.timeout_ns && take_one_request(stream, announced.max) &&
	       give_back(call, stream, announced.timeout_ns);
}

void download_complete(struct call *call)
{
	if (download_release(call, call->output.stream))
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
			 call->upload != UPLOAD_BROKEN && !upload_is_complete(call);
	if (call->answered)
		call->result.stage = FIN_HTTP_SEND;
	else
		download_complete(call);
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
	       upload_is_complete(call) && !fields_have(fields, TOKEN_TRANSFER_ENCODING) &&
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

/* Call this with the final head, which may show that the connection can be signed in. */
void download_note_sign_in(struct call *call)
{
	const struct fin_http_head *head = &call->response.head;

	if ((call->signs_in || head->status == 401 || head->status == 407) &&
	    auth_is_offered(&call->response.headers.fields)) {
		*route_offers_sign_in(call->route) = true;
		call->is_private |= auth_continues(head->status, &call->response.headers.fields);
	}
}

static int take_head(struct call *call)
{
	const struct fin_http_request *request = &call->request;
	const struct fin_http_head *head = &call->response.head;

	if (head->status == 101)
		return switch_protocols(call);
	if (head->status < 200) {
		if (request->on_interim)
			request->on_interim(call->ctx, head);
		parser_skip_interim(&call->parser);
		return 0;
	}
	download_note_sign_in(call);
	call->result.head = head;
	call->result.stage = FIN_HTTP_BODY;
	if (request->on_head)
		request->on_head(call->ctx, head);
	if (!call->response.has_body && call->state == CALL_CONNECTED)
		complete(call);
	if (request->on_body || call->response_body.relay || !call->response.has_body)
		return 0;
	return head->length != FIN_HTTP_UNKNOWN && head->length > call->client->opts.max_body ?
		       -EMSGSIZE :
		       0;
}

static int take_piece(struct call *call)
{
	const char *data = call->parser.piece;
	size_t len = call->parser.piece_len;

	if (call->response_body.relay) {
		relay_push(&call->response_body, data, len);
		return 0;
	}
	if (call->request.on_body) {
		call->request.on_body(call->ctx, data, len);
		return 0;
	}
	if (len > call->client->opts.max_body - call->body.len)
		return -EMSGSIZE;
	return buffer_append(call->client->loop, &call->body, data, len);
}

/* Returns false if the relay's owner has cancelled the call. */
static bool take_end(struct call *call)
{
	if (call->response_body.relay)
		relay_end(&call->response_body, &call->response.trailers.fields);
	return call->state == CALL_CONNECTED;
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
		upload_watch_for_stalls(call);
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
			event = take_piece(call) ?: event;
		else if (event == PARSED_END && take_end(call))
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
			upload_watch_for_stalls(call);
		if (call->result.fate != FIN_HTTP_RESPONSE_BEGUN)
			fin_pool_answered(call->output.stream);
		call->result.fate = FIN_HTTP_RESPONSE_BEGUN;
		call->repeatable = false;
		if (call->replay.is_whole)
			replay_give_up(call);
		call->input = (struct input){ .data = data, .len = len };
		parse(call);
	} else if (!len && parser_ends_at_eof(&call->parser)) {
		take_end(call);
		call_decide(call, 0);
	} else {
		call_lost(call, (int)len ?: -FIN_EHANGUP);
	}
}

int download_begin(struct call *call, struct fin_stream *stream)
{
	int err = fin_stream_read(stream, received, call);

	if (err)
		return err;
	call->fate_before = call->result.fate;
	call->sent_ns = fin_now();
	call->unread_before = call->result.unread;
	call->result.fate = FIN_HTTP_POSSIBLY_PROCESSED;
	call->result.unread = false;
	return 0;
}

static void pause_body(struct source *source)
{
	container_of(source, struct call, response_body)->paused = true;
}

static void resumed(void *ctx)
{
	struct call *call = ctx;

	call->resuming = false;
	parse(call);
	call_proceed(call);
}

static void resume_body(struct source *source)
{
	struct call *call = container_of(source, struct call, response_body);
	int err;

	if (!call->paused || call->state == CALL_DECIDED)
		return;
	call->paused = false;
	if (!call->input.block && call->state == CALL_CONNECTED)
		fin_stream_resume(call->output.stream);
	if (!call->input.block || call->resuming)
		return;
	err = fin_next_tick(call->client->loop, resumed, call);
	call->resuming = !err;
	if (err)
		call_decide(call, err);
}

const struct source_ops download_ops = { resume_body, pause_body };

void fin_http_pause(struct fin_http_client *client, fin_op op)
{
	struct call *call = call_find(client, op);

	if (call)
		pause_body(&call->response_body);
}

void fin_http_resume(struct fin_http_client *client, fin_op op)
{
	struct call *call = call_find(client, op);

	if (call)
		resume_body(&call->response_body);
}
