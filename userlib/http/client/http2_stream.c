// SPDX-License-Identifier: MIT
/*
 * One attempt of a call, as an HTTP/2 stream. Any callback may decide the call, which frees the stream. The
 * call itself lasts, so it is asked whether the stream is still there.
 */
#include "http/client/http2.h"

/* A body that the caller has whole is copied into the stream's queue in pieces of this size. */
#define PIECE_SIZE (32 << 10)

static struct http2_connection *connection_of(const struct client_stream *stream)
{
	return http2_connection_of(stream->h2.session);
}

/* Whether any call on this one's connection has is_long set. */
bool http2_has_long_call(const struct call *call)
{
	list_for_each_entry(struct client_stream, stream, &call->stream->h2.session->streams,
			    h2.link) {
		if (stream->call->is_long)
			return true;
	}
	return false;
}

/* The request. */

/*
 * A request that is refused can be sent again only from the copy of its body. So when that is full, the
 * caller waits until the server has read the head, and has not refused it.
 */
static void ask_for_receipt(struct call *call, size_t len)
{
	if (call->replay.is_whole && call->may_be_refused && !call->stream->receipt &&
	    call->replay.body.len + len >= MAX_REPLAY)
		call->stream->receipt = h2_sync(call->stream->h2.session);
}

static bool awaits_receipt(const struct call *call)
{
	return call->stream->receipt && call->may_be_refused;
}

static int write_body(struct call *call, const void *data, size_t len)
{
	struct client_stream *stream = call->stream;
	struct body_writer *body = &call->writer;

	if (len > body->left)
		return -EMSGSIZE;
	if (body->left != FIN_HTTP_UNKNOWN)
		body->left -= len;
	/* It is the server's turn. And the last bytes are the end, whether or not the caller says so. */
	if (call->stall_timeout_ns || !body->left)
		h2_wake(&stream->h2);
	ask_for_receipt(call, len);
	stream->h2.is_full |= awaits_receipt(call);
	return h2_write(&stream->h2, data, len);
}

static int end_body(struct call *call, const struct fields *trailers)
{
	struct h2_stream *h2 = &call->stream->h2;

	if (call->writer.left && call->writer.left != FIN_HTTP_UNKNOWN)
		return -ENODATA;
	call->writer.left = 0;
	if (call->stall_timeout_ns)
		h2_wake(h2);
	return h2->output_state == H2_OUTPUT_OPEN ? h2_end(h2, trailers) : 0;
}

static int queue_whole_body(struct call *call)
{
	struct client_stream *stream = call->stream;
	const struct fin_http_request *request = &call->request;
	int result = 0;

	while (!result && stream->body_queued < request->body_len) {
		size_t len = min_size(request->body_len - stream->body_queued, PIECE_SIZE);

		result = h2_write(&stream->h2, (const char *)request->body + stream->body_queued,
				  len);
		stream->body_queued += len;
	}
	if (result < 0)
		return result;
	return stream->body_queued == request->body_len ? h2_end(&stream->h2, NULL) : 0;
}

static void continue_request(struct call *call)
{
	struct client_stream *stream = call->stream;
	struct h2_stream *h2 = &stream->h2;
	int err = 0;

	if (awaits_receipt(call) && h2_is_synced(h2->session, stream->receipt)) {
		call->may_be_refused = false;
		replay_give_up(call);
	}
	if (h2->output_state != H2_OUTPUT_OPEN) {
		if (h2->has_framed_end && !call->result.head)
			call->result.stage = FIN_HTTP_WAIT;
	} else if (!call->request.on_writable) {
		err = h2_has_drained(h2) ? queue_whole_body(call) : 0;
	} else if (!call->writer.left && !call->request_body.relay) {
		err = h2_end(h2, NULL);
	}
	if (err)
		call_decide(call, err);
	else if (call->upload == UPLOAD_WAITING ||
		 (call->upload == UPLOAD_OPEN && !awaits_receipt(call) && h2_has_drained(h2)))
		upload_ask_for_more(call);
}

/* The response. */

static int take_head(struct call *call)
{
	struct message *response = &call->response;
	int err;

	download_note_answer(call);
	((struct pooled_connection *)fin_pool_state(call->output.stream))->has_answered = true;
	err = h2_take_response(&call->stream->h2, response, call->head.method_id == METHOD_HEAD);
	if (err || response->head.status >= 200)
		return err ?: download_head(call);
	if (call->request.on_interim)
		call->request.on_interim(call->ctx, &response->head);
	message_free(call->client->loop, response);
	*response = (struct message){ 0 };
	return 0;
}

static int take_piece(struct call *call)
{
	struct chunk *chunk = h2_read(&call->stream->h2);
	int err = download_piece(call, chunk->data, chunk->end);

	chunk_free(call->client->loop, chunk);
	return err;
}

/* A server that has answered with success, and has not reset the stream, still expects the rest. */
static int take_end(struct call *call)
{
	struct h2_stream *h2 = &call->stream->h2;
	int err = h2->nr_sections ? h2_take_trailers(h2, &call->response) : 0;

	if (err || (call->response.has_body && !download_end(call)))
		return err;
	call->answered = true;
	if (call->response.head.status < 300)
		call->result.stage = FIN_HTTP_SEND;
	else
		call_decide(call, 0);
	return 0;
}

/* Returns 1 if it has passed something on, 0 if there is nothing, or an error. */
static int read_response(struct call *call)
{
	const struct h2_stream *h2 = &call->stream->h2;

	if (!call->result.head)
		return h2->nr_sections ? take_head(call) ?: 1 : 0;
	if (h2->input.len)
		return call->paused ? 0 : take_piece(call) ?: 1;
	return h2->has_input_ended && !call->answered ? take_end(call) ?: 1 : 0;
}

/* Whether the stream can get no further, although it may have input to pass on. */
static bool is_over(const struct call *call)
{
	const struct http2_connection *connection = connection_of(call->stream);
	const struct h2_stream *h2 = &call->stream->h2;

	if (connection->loss)
		return true;
	/* The caller may close the loop once it has its result, so the kernel must have the request. */
	if (call->answered && h2->has_framed_end)
		return h2->is_sent;
	/* After the limit has fallen, nghttp2 would keep the head until other streams have ended. */
	return h2->is_closed ||
	       (!h2->has_framed_head && h2->session->nr_streams > http2_max_streams(connection));
}

/* Why a stream has closed. Our side resets one with an internal error if it cannot record a field. */
static int close_error(const struct h2_stream *h2)
{
	if (h2->was_reset)
		return -ECONNRESET;
	if (h2->close_code != NGHTTP2_INTERNAL_ERROR)
		return -FIN_EHTTP;
	return h2->section_size > h2->session->limits->bytes ? -EMSGSIZE : -ENOMEM;
}

/* The stream is over, and all that it had received has been passed on. */
static void fail(struct call *call)
{
	const struct h2_stream *h2 = &call->stream->h2;
	int loss = connection_of(call->stream)->loss;
	bool was_sent = h2->has_framed_head && loss != -FIN_ENOTSENT;

	call->needs_http1 = h2->session->goaway_code == NGHTTP2_HTTP_1_1_REQUIRED;
	if (!h2->is_closed && !was_sent) {
		call_refused(call, false);
	} else if (!h2->is_closed) {
		call_lost(call, loss);
	} else if (call->result.fate != FIN_HTTP_RESPONSE_BEGUN &&
		   (h2->close_code == NGHTTP2_REFUSED_STREAM ||
		    h2->close_code == NGHTTP2_HTTP_1_1_REQUIRED)) {
		/* That asks for the request again, but does not promise that it had no effect. */
		if (h2->close_code == NGHTTP2_HTTP_1_1_REQUIRED) {
			call->needs_http1 = true;
			call->fate_before = FIN_HTTP_POSSIBLY_PROCESSED;
		}
		call_refused(call, was_sent);
	} else {
		call_lost(call, close_error(h2));
	}
}

/* The server is not expected to send anything while the caller has more to write, or has paused. */
static void watch_for_stalls(struct call *call, bool has_moved)
{
	struct client_stream *stream = call->stream;
	const struct h2_stream *h2 = &stream->h2;
	bool is_servers_turn = h2->output.len || awaits_receipt(call) ||
			       (!call->writer.left && !h2->input.len);
	uint64_t now_ns = fin_now();

	if (!is_servers_turn)
		stream->moved_ns = 0;
	else if (has_moved || !stream->moved_ns || stream->framed_at != h2->framed_at)
		stream->moved_ns = now_ns;
	stream->framed_at = h2->framed_at;
	if (!is_servers_turn || call->stall_timeout_ns > FIN_NEVER - now_ns)
		return;
	if (now_ns - stream->moved_ns < call->stall_timeout_ns)
		http2_wake_by(connection_of(stream), stream->moved_ns + call->stall_timeout_ns);
	else
		call_lost(call, -ETIME);
}

void client_stream_advance(struct h2_stream *h2)
{
	struct call *call = container_of(h2, struct client_stream, h2)->call;
	bool has_moved = false;
	int result = 0;

	while (call->state == CALL_CONNECTED && (result = read_response(call)) > 0)
		has_moved = true;
	if (result < 0)
		call_decide(call, result);
	if (call->state != CALL_CONNECTED)
		return;
	if (!is_over(call)) {
		continue_request(call);
		if (call->state == CALL_CONNECTED && call->stall_timeout_ns)
			watch_for_stalls(call, has_moved);
	} else if (call->answered) {
		call_decide(call, 0);
	} else if (!h2->input.len) {
		fail(call);
	}
}

/* The framing. */

static int open_stream(struct call *call, struct http2_connection *connection)
{
	struct client_stream *stream = fin_block_get(call->client->loop, sizeof(*stream));
	const char *authority;
	struct fin_url url;
	int err = stream ? call_authority(call, &authority, &url) : -ENOMEM;

	if (!err) {
		*stream = (struct client_stream){ .call = call,
						  .lease = fin_pool_lease(call->output.stream) };
		err = h2_put_request(&connection->session, &stream->h2, &call->head, authority,
				     call->secure);
	}
	if (err)
		fin_block_put(call->client->loop, stream);
	else
		call->stream = stream;
	return err;
}

static int start(struct call *call)
{
	struct pooled_connection *pooled = fin_pool_state(call->output.stream);
	struct http2_connection *connection = pooled->http2;
	int err = http2_begin_lease(connection, call->client) ?: open_stream(call, connection);

	http2_end_leases(connection);
	if (err || call->close)
		http2_retire(connection);
	if (err)
		h2_schedule(&connection->session);
	if (err == -FIN_EREFUSED)
		call_refused(call, false);
	if (err)
		return err == -FIN_EREFUSED ? 0 : err;
	if (call->stall_timeout_ns)
		h2_wake(&call->stream->h2);
	call->may_be_refused = !(call->request.flags & FIN_HTTP_NO_RETRY);
	if (!call->request.on_writable)
		return call->head.has_body ? queue_whole_body(call) : 0;
	h2_wake(&call->stream->h2);
	if (!call->body_begun) {
		call->replay.is_whole |= call->may_be_refused;
		return 0;
	}
	/* The caller may be waiting for on_writable, which is called when a full stream drains. */
	err = replay_send(call);
	call->stream->h2.is_full = true;
	return err;
}

static size_t buffered(const struct call *call)
{
	return call->stream->h2.input.len;
}

static void resume(struct call *call)
{
	h2_wake(&call->stream->h2);
}

/* A server that resets a stream is not silent, and a lost connection counts once for all its streams. */
static void blame(struct call *call)
{
	struct http2_connection *connection = connection_of(call->stream);

	if (call->stream->h2.was_reset || connection->has_blamed)
		return;
	connection->has_blamed = connection->loss;
	fin_pool_lease_unanswered(call->output.stream, call->stream->lease);
}

static void drop(struct call *call)
{
	struct client_stream *stream = call->stream;
	struct http2_connection *connection;

	if (!stream)
		return;
	connection = connection_of(stream);
	if (stream->h2.has_framed_head && !stream->h2.is_closed) {
		http2_count_reset(connection);
		if (!stream->h2.has_input_ended)
			http2_probe(connection);
	}
	h2_stream_close(&stream->h2, NGHTTP2_CANCEL);
	fin_block_put(call->client->loop, stream);
	call->stream = NULL;
	http2_end_leases(connection);
	h2_schedule(&connection->session);
}

const struct call_framing http2_call_framing = {
	.start = start,
	.write = write_body,
	.end = end_body,
	.buffered = buffered,
	.resume = resume,
	.blame = blame,
	.drop = drop,
};
