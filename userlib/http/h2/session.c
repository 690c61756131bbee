// SPDX-License-Identifier: MIT
/* An HTTP/2 connection: what its frames do to its streams, and gathering its output into writes. */
#include <pthread.h>

#include <finloop/loop.h>

#include "http/h2/h2.h"

/*
 * A peer pays for each frame that costs work and moves no request on: a ping, settings, a priority, a
 * continuation, an empty piece of a body, a stream that ends in a reset. It earns by time and by useful
 * work, and the connection ends when it has nothing left.
 */
#define MAX_CREDIT	1000
#define NS_PER_CREDIT	FIN_MS(10)
#define USEFUL_DATA_LEN 256

/* A peer that does not read can make us queue this many frames, beyond those that its streams need. */
#define MAX_QUEUED_FRAMES 1000
#define FRAMES_PER_STREAM 4

/* Only each stream's own window holds a peer back, so a stream that stalls holds up no other. */
#define CONNECTION_WINDOW (1 << 30)

/* This is for a head that is sent. Its size is the user's to choose, and the peer's to refuse. */
#define MAX_SENT_HEAD (16 << 20)

/* A write of this size is sent at once, so that the peer reads it while other connections are served. */
#define FLUSH_LEN (16 << 10)

#define FRAME_HEADER_LEN 9

static nghttp2_session_callbacks *callbacks;
static nghttp2_option *options;

/* Take the @result of a call to nghttp2 that can fail only for want of memory. Returns 0 or -ENOMEM. */
int h2_check(struct h2_session *session, int result)
{
	if (result >= 0 || !nghttp2_is_fatal(result))
		return 0;
	session->error = session->error ?: -ENOMEM;
	h2_schedule(session);
	return -ENOMEM;
}

/* Send a GOAWAY that names the last stream that has been accepted, and nothing after it. */
void h2_terminate(struct h2_session *session, uint32_t code)
{
	h2_check(session, nghttp2_session_terminate_session(session->nghttp2, code));
}

static void earn(struct h2_session *session)
{
	session->credit += session->credit < MAX_CREDIT;
}

static void refuse_peer(struct h2_session *session, uint32_t code)
{
	h2_terminate(session, code);
	session->error = session->error ?: -FIN_EHTTP;
}

static void charge(struct h2_session *session)
{
	uint64_t earned = (fin_now() - session->credited_ns) / NS_PER_CREDIT;

	session->credited_ns += earned * NS_PER_CREDIT;
	session->credit = min_size(session->credit + earned, MAX_CREDIT);
	if (session->credit)
		session->credit--;
	else
		refuse_peer(session, NGHTTP2_ENHANCE_YOUR_CALM);
}

/* Input. */

/* Returns NULL for one that has been closed on our side. */
static struct h2_stream *find_stream(const struct h2_session *session, int32_t id)
{
	return nghttp2_session_get_stream_user_data(session->nghttp2, id);
}

static int on_begin_frame(nghttp2_session *nghttp2, const nghttp2_frame_hd *header, void *ctx)
{
	struct h2_session *session = ctx;

	switch (header->type) {
	case NGHTTP2_DATA:
		if (header->length >= USEFUL_DATA_LEN)
			earn(session);
		else if (!header->length && !(header->flags & NGHTTP2_FLAG_END_STREAM))
			charge(session);
		break;
	case NGHTTP2_RST_STREAM:
		session->resets_received++;
		break;
	case NGHTTP2_HEADERS:
	case NGHTTP2_WINDOW_UPDATE:
		break;
	case NGHTTP2_SETTINGS:
		if (!(header->flags & NGHTTP2_FLAG_ACK))
			charge(session);
		break;
	default:
		charge(session);
	}
	if (nghttp2_session_get_outbound_queue_size(nghttp2) >
	    MAX_QUEUED_FRAMES + FRAMES_PER_STREAM * (size_t)session->nr_streams)
		refuse_peer(session, NGHTTP2_ENHANCE_YOUR_CALM);
	return 0;
}

static int on_begin_headers(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *ctx)
{
	static const nghttp2_extpri in_turns = { .urgency = NGHTTP2_EXTPRI_DEFAULT_URGENCY,
						 .inc = 1 };
	struct h2_session *session = ctx;
	int32_t id = frame->hd.stream_id;
	struct h2_stream *stream;

	if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	stream = session->ops->accept(session);
	if (!stream)
		return h2_check(session, nghttp2_submit_rst_stream(nghttp2, NGHTTP2_FLAG_NONE, id,
								   NGHTTP2_REFUSED_STREAM));
	h2_stream_open(stream, session, id);
	/* Unless the client asks for an order, streams take turns. nghttp2 would finish the oldest first. */
	if (h2_check(session,
		     nghttp2_session_change_extpri_stream_priority(nghttp2, id, &in_turns, 0)))
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	return nghttp2_session_set_stream_user_data(nghttp2, id, stream);
}

static int on_header(nghttp2_session *nghttp2, const nghttp2_frame *frame, const uint8_t *name,
		     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags,
		     void *ctx)
{
	struct h2_stream *stream = find_stream(ctx, frame->hd.stream_id);

	/* A request that has been answered may still have trailers, and that is no error. */
	if (!stream)
		h2_check(ctx, nghttp2_submit_rst_stream(nghttp2, NGHTTP2_FLAG_NONE,
							frame->hd.stream_id, NGHTTP2_NO_ERROR));
	/* The stream is reset, and the rest of its fields are decoded without being looked at. */
	if (!stream ||
	    h2_record_field(stream, (const char *)name, name_len, (const char *)value, value_len))
		return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	return 0;
}

/* Left to itself, nghttp2 may drop a field with a forbidden character, and accept the rest. */
static int on_invalid_header(nghttp2_session *nghttp2, const nghttp2_frame *frame,
			     const uint8_t *name, size_t name_len, const uint8_t *value,
			     size_t value_len, uint8_t flags, void *ctx)
{
	return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_data(nghttp2_session *nghttp2, uint8_t flags, int32_t id, const uint8_t *data,
		   size_t len, void *ctx)
{
	struct h2_stream *stream = find_stream(ctx, id);

	if (stream && queue_append(h2_loop(stream), &stream->input, data, len))
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	if (stream)
		h2_wake(stream);
	return nghttp2_session_consume_connection(nghttp2, len);
}

static void note_settings_ack(struct h2_session *session)
{
	/* The first settings of a connection are no part of an h2_sync(). */
	if (++session->settings_acked == 1)
		return;
	list_for_each_entry(struct h2_stream, stream, &session->streams, link)
		h2_wake(stream);
}

static int on_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *ctx)
{
	struct h2_session *session = ctx;
	struct h2_stream *stream = find_stream(session, frame->hd.stream_id);
	uint8_t type = frame->hd.type;

	if (type == NGHTTP2_SETTINGS && (frame->hd.flags & NGHTTP2_FLAG_ACK))
		note_settings_ack(session);
	if (type == NGHTTP2_GOAWAY) {
		session->has_goaway = true;
		session->goaway_code = frame->goaway.error_code;
	}
	if (!stream)
		return 0;
	stream->was_reset |= type == NGHTTP2_RST_STREAM;
	if (type != NGHTTP2_HEADERS && type != NGHTTP2_DATA)
		return 0;
	if (type == NGHTTP2_HEADERS && h2_record_end(stream))
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	stream->has_input_ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
	h2_wake(stream);
	return 0;
}

static int on_stream_close(nghttp2_session *nghttp2, int32_t id, uint32_t code, void *ctx)
{
	struct h2_session *session = ctx;
	struct h2_stream *stream = find_stream(session, id);

	/* Only a client chooses how many streams there are, and only to a server does each cost a handler. */
	if (stream && stream->has_framed_end)
		earn(session);
	else if (stream && session->ops->accept && stream->output_state != H2_OUTPUT_TRUNCATED)
		charge(session);
	if (!stream)
		return 0;
	stream->is_closed = true;
	stream->close_code = code;
	h2_wake(stream);
	return 0;
}

/* The streams that this makes ready are advanced by the next h2_run(). */
void h2_feed(struct h2_session *session, const void *data, size_t len)
{
	ssize_t result;

	if (h2_is_broken(session))
		return;
	session->is_running = true;
	result = nghttp2_session_mem_recv(session->nghttp2, data, len);
	session->is_running = false;
	if (result == NGHTTP2_ERR_NOMEM || result == NGHTTP2_ERR_CALLBACK_FAILURE)
		session->error = -ENOMEM;
	else if (result == NGHTTP2_ERR_BAD_CLIENT_MAGIC)
		refuse_peer(session, NGHTTP2_PROTOCOL_ERROR);
	else if (result < 0)
		refuse_peer(session, NGHTTP2_ENHANCE_YOUR_CALM);
}

/* Output. */

static bool is_batch_full(const struct h2_session *session)
{
	return session->batch.len + fin_stream_queued(session->output->stream) >= H2_BATCH;
}

static int on_send_data(nghttp2_session *nghttp2, nghttp2_frame *frame, const uint8_t *header,
			size_t len, nghttp2_data_source *source, void *ctx)
{
	struct h2_session *session = ctx;
	struct h2_stream *stream = find_stream(session, frame->hd.stream_id);
	struct buffer *batch = &session->batch;
	size_t expected = min_size(session->queued, H2_BATCH - min_size(batch->len, H2_BATCH));

	if (buffer_reserve(h2_loop(stream), batch,
			   FRAME_HEADER_LEN + (expected > len ? expected : len)))
		return NGHTTP2_ERR_CALLBACK_FAILURE;
	queue_move(h2_loop(stream), &stream->output,
		   mempcpy(batch->data + batch->len, header, FRAME_HEADER_LEN), len);
	batch->len += FRAME_HEADER_LEN + len;
	session->queued -= len;
	stream->framed_at = session->body_bytes += len;
	/* gRPC's peers may answer each piece with a ping, however small it is. */
	earn(session);
	if (stream->is_full && !stream->output.len)
		h2_wake(stream);
	return is_batch_full(session) ? NGHTTP2_ERR_PAUSE : 0;
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *ctx)
{
	struct h2_session *session = ctx;
	struct h2_stream *stream = find_stream(session, frame->hd.stream_id);

	if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code)
		session->error = session->error ?: -FIN_EHTTP;
	if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
		return 0;
	stream->has_framed_head = true;
	if (!(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
		return 0;
	stream->has_framed_end = true;
	stream->last_batch = session->nr_batches + 1;
	list_append(&session->unsent, &stream->in_unsent);
	return 0;
}

/* A stream would wait for ever behind a head that cannot be sent. */
static int on_frame_not_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error,
			     void *ctx)
{
	struct h2_stream *stream = find_stream(ctx, frame->hd.stream_id);

	if (stream && frame->hd.type == NGHTTP2_HEADERS && error == NGHTTP2_ERR_FRAME_SIZE_ERROR)
		h2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
	return 0;
}

/*
 * Ask the peer to show that it has read all the frames but DATA that are queued now. This uses empty
 * settings, since gRPC's servers end a connection that pings. Returns a mark for h2_is_synced().
 */
uint64_t h2_sync(struct h2_session *session)
{
	session->wants_sync = true;
	h2_schedule(session);
	return session->settings_sent + 1;
}

/* nghttp2 would send settings ahead of the frames that are queued. */
static void submit_sync(struct h2_session *session)
{
	if (!session->wants_sync || nghttp2_session_get_outbound_queue_size(session->nghttp2))
		return;
	session->wants_sync = false;
	session->settings_sent++;
	h2_check(session, nghttp2_submit_settings(session->nghttp2, NGHTTP2_FLAG_NONE, NULL, 0));
}

static int fill_batch(struct h2_session *session)
{
	while (!is_batch_full(session)) {
		const uint8_t *frame;
		ssize_t len;

		submit_sync(session);
		len = nghttp2_session_mem_send(session->nghttp2, &frame);
		if (len <= 0)
			return len ? -ENOMEM : 0;
		if (buffer_append(session->output->loop, &session->batch, frame, len))
			return -ENOMEM;
	}
	return 0;
}

/* Write the frames that can go now. After an error of the peer's, that is a GOAWAY. */
void h2_send(struct h2_session *session)
{
	struct output *output = session->output;
	bool was_running = session->is_running;
	int err;

	if (session->error && session->error != -FIN_EHTTP)
		return;
	session->is_running = true;
	err = fill_batch(session);
	session->is_running = was_running;
	if (!err && session->batch.len) {
		err = output_block(output, session->batch.data, session->batch.len);
		session->nr_batches += !err;
		if (session->batch.len >= FLUSH_LEN)
			fin_stream_flush(output->stream);
	} else {
		fin_block_put(output->loop, session->batch.data);
	}
	session->batch = (struct buffer){ 0 };
	session->error = err ?: session->error;
}

/* Call this when a write has ended, after counting it off. */
void h2_written(struct h2_session *session)
{
	uint64_t nr_sent = session->nr_batches - session->output->writes;

	session->is_running = true;
	list_for_each_entry(struct h2_stream, stream, &session->unsent, in_unsent) {
		if (stream->last_batch > nr_sent)
			break;
		stream->is_sent = true;
		list_remove(&stream->in_unsent);
		h2_wake(stream);
	}
	h2_run(session);
}

/* Running. */

/* Call this only from the loop, since it calls the user. */
void h2_run(struct h2_session *session)
{
	session->is_running = true;
	do {
		while (!list_empty(&session->ready))
			session->ops->advance(container_of(list_pop(&session->ready),
							   struct h2_stream, in_ready));
		h2_send(session);
	} while (!list_empty(&session->ready));
	session->is_running = false;
	session->ops->settle(session);
}

static void run_scheduled(void *ctx, ssize_t error)
{
	struct h2_session *session = ctx;

	session->immediate = 0;
	fin_handle_put(session->output->stream);
	if (error)
		fin_close(session->output->stream);
	else if (!session->is_stopped)
		h2_run(session);
}

/* Run the session after the loop has dealt with all the input of its poll, so that one write has it all. */
void h2_schedule(struct h2_session *session)
{
	fin_op op;

	if (session->is_running || session->immediate || session->is_stopped)
		return;
	op = fin_immediate(session->output->loop, run_scheduled, session);
	if (op < 0) {
		session->error = session->error ?: (int)op;
		fin_close(session->output->stream);
		return;
	}
	session->immediate = op;
	fin_handle_hold(session->output->stream);
}

/* Setting up. */

static int make_shared_state(void)
{
	if ((!options && nghttp2_option_new(&options)) || nghttp2_session_callbacks_new(&callbacks))
		return -ENOMEM;
	nghttp2_option_set_no_auto_window_update(options, 1);
	nghttp2_option_set_no_closed_streams(options, 1);
	nghttp2_option_set_peer_max_concurrent_streams(options, H2_MAX_STREAMS);
	nghttp2_option_set_max_send_header_block_length(options, MAX_SENT_HEAD);
	/* Spaces around a value are dropped, as in HTTP/1. */
	nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
	nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
	nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
	nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_header);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
	nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
	nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
	nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
	return 0;
}

static int new_nghttp2(struct h2_session *session)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int err;

	pthread_mutex_lock(&lock);
	err = callbacks ? 0 : make_shared_state();
	pthread_mutex_unlock(&lock);
	if (err)
		return err;
	if (session->ops->accept)
		return nghttp2_session_server_new2(&session->nghttp2, callbacks, session, options);
	return nghttp2_session_client_new2(&session->nghttp2, callbacks, session, options);
}

/* The session must be zeroed but for its limits. Returns 0 or -ENOMEM. Call h2_free() in any case. */
int h2_init(struct h2_session *session, const struct h2_ops *ops, struct output *output)
{
	const nghttp2_settings_entry settings[] = {
		{ NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, H2_MAX_STREAMS },
		{ NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1 },
		{ NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
	};

	session->ops = ops;
	session->output = output;
	session->settings_sent = 1;
	session->credit = MAX_CREDIT;
	session->credited_ns = fin_now();
	list_init(&session->streams);
	list_init(&session->ready);
	list_init(&session->unsent);
	/* Only a client has a say on pushes. */
	if (new_nghttp2(session) ||
	    nghttp2_submit_settings(session->nghttp2, NGHTTP2_FLAG_NONE, settings,
				    ARRAY_SIZE(settings) - !!ops->accept) ||
	    nghttp2_session_set_local_window_size(session->nghttp2, NGHTTP2_FLAG_NONE, 0,
						  CONNECTION_WINDOW))
		return -ENOMEM;
	return 0;
}

/* Its streams must have been closed. */
void h2_free(struct h2_session *session)
{
	nghttp2_session_del(session->nghttp2);
}
