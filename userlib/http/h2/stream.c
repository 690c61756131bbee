// SPDX-License-Identifier: MIT
/*
 * An HTTP/2 stream's two bodies. Its window opens only as its input is taken, so that is all the
 * backpressure there is, and a stream that stalls holds no more than its window.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "http/h2/h2.h"

/* A peer that takes nothing leaves this much queued, and the piece that crossed the mark. */
#define HIGH_WATER (16 << 10)

/*
 * A window limits a stream to its size for each round trip. So it grows for a reader that keeps up, while
 * the process's budget for that lasts.
 */
#define FIRST_WINDOW  NGHTTP2_INITIAL_WINDOW_SIZE
#define MAX_WINDOW    (4 << 20)
#define WINDOW_GROWTH 4

static _Atomic int64_t window_budget;

void h2_stream_open(struct h2_stream *stream, struct h2_session *session, int32_t id)
{
	stream->session = session;
	stream->id = id;
	stream->window = FIRST_WINDOW;
	list_init(&stream->in_ready);
	list_init(&stream->in_unsent);
	list_append(&session->streams, &stream->link);
	session->nr_streams++;
}

/* Have the stream advanced, from the loop. */
void h2_wake(struct h2_stream *stream)
{
	if (list_empty(&stream->in_ready))
		list_append(&stream->session->ready, &stream->in_ready);
	h2_schedule(stream->session);
}

/* From now on nothing arrives on the stream. The caller sees to it that its ID is reset. */
void h2_stream_detach(struct h2_stream *stream)
{
	stream->is_closed = true;
	nghttp2_session_set_stream_user_data(stream->session->nghttp2, stream->id, NULL);
}

/* Reset the stream unless it is closed. */
void h2_stream_reset(struct h2_stream *stream, uint32_t code)
{
	struct h2_session *session = stream->session;

	if (stream->is_closed)
		return;
	h2_stream_detach(stream);
	stream->close_code = code;
	h2_check(session,
		 nghttp2_submit_rst_stream(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id, code));
	h2_wake(stream);
}

/* As h2_stream_reset(), and free all but the stream itself. */
void h2_stream_close(struct h2_stream *stream, uint32_t code)
{
	struct fin_loop *loop = h2_loop(stream);

	h2_stream_reset(stream, code);
	stream->session->queued -= stream->output.len;
	stream->session->nr_streams--;
	if (stream->window > FIRST_WINDOW)
		window_budget += stream->window - FIRST_WINDOW;
	list_remove(&stream->link);
	list_remove(&stream->in_ready);
	list_remove(&stream->in_unsent);
	queue_free(loop, &stream->input);
	queue_free(loop, &stream->output);
	fin_block_put(loop, stream->sections.data);
	free(stream->trailers.at);
}

/* Input. */

static void find_window_budget(void)
{
	window_budget = (int64_t)(memory_limit() / 64);
}

static void grow_window(struct h2_stream *stream)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t window = min_size((size_t)WINDOW_GROWTH * stream->window, MAX_WINDOW);

	pthread_once(&once, find_window_budget);
	stream->taken_of_window = 0;
	if (window_budget < window - stream->window)
		return;
	window_budget -= window - stream->window;
	stream->window = window;
	h2_check(stream->session,
		 nghttp2_session_set_local_window_size(stream->session->nghttp2, NGHTTP2_FLAG_NONE,
						       stream->id, (int32_t)window));
}

/* Take the next piece of the body, for the caller to free. Returns NULL if none waits. */
struct chunk *h2_read(struct h2_stream *stream)
{
	struct chunk *chunk = queue_pop(&stream->input);

	if (!chunk || stream->has_input_ended || stream->is_closed)
		return chunk;
	h2_check(stream->session,
		 nghttp2_session_consume_stream(stream->session->nghttp2, stream->id, chunk->end));
	stream->taken_of_window += chunk->end;
	if (stream->taken_of_window >= stream->window && !stream->input.len &&
	    stream->window < MAX_WINDOW)
		grow_window(stream);
	return chunk;
}

/* Output. */

/* The bytes themselves are taken when nghttp2 has made the frame's header. */
static ssize_t offer_output(nghttp2_session *nghttp2, int32_t id, uint8_t *buf, size_t room,
			    uint32_t *flags, nghttp2_data_source *source, void *ctx)
{
	struct h2_stream *stream = nghttp2_session_get_stream_user_data(nghttp2, id);

	if (!stream)
		return NGHTTP2_ERR_DEFERRED;
	*flags = NGHTTP2_DATA_FLAG_NO_COPY;
	if (stream->output_state == H2_OUTPUT_ENDED && stream->output.len <= room) {
		*flags |= NGHTTP2_DATA_FLAG_EOF;
		if (stream->trailers.count)
			*flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
		if (stream->trailers.count && h2_put_trailers(stream))
			return NGHTTP2_ERR_CALLBACK_FAILURE;
	} else if (!stream->output.len) {
		stream->is_deferred = stream->output_state == H2_OUTPUT_OPEN;
		return stream->is_deferred ? NGHTTP2_ERR_DEFERRED :
					     NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
	}
	return (ssize_t)min_size(stream->output.len, room);
}

const nghttp2_data_provider h2_body_provider = { .read_callback = offer_output };

static int resume_output(struct h2_stream *stream)
{
	struct h2_session *session = stream->session;
	bool was_deferred = stream->is_deferred;

	stream->is_deferred = false;
	h2_schedule(session);
	if (!was_deferred || stream->is_closed)
		return 0;
	return h2_check(session, nghttp2_session_resume_data(session->nghttp2, stream->id));
}

static int32_t send_window(const struct h2_stream *stream)
{
	return nghttp2_session_get_stream_remote_window_size(stream->session->nghttp2, stream->id);
}

/* Whether the peer would take more on this stream, as far as its own window goes. */
bool h2_has_window(const struct h2_stream *stream)
{
	return send_window(stream) > 0;
}

/* How much of all the streams' output the next write can take. */
static size_t session_room(const struct h2_session *session)
{
	size_t taken = min_size(fin_stream_queued(session->output->stream), H2_BATCH);

	return min_size(H2_BATCH - taken, nghttp2_session_get_remote_window_size(session->nghttp2));
}

/* The stream's share of the next write, as far as the peer would take it. */
size_t h2_room(const struct h2_stream *stream)
{
	const struct h2_session *session = stream->session;
	int32_t window = send_window(stream);

	return window > 0 ? min_size(window, session_room(session) / session->nr_streams) : 0;
}

/* The mark does not apply while the next write can take all that is queued. */
static bool is_full(const struct h2_stream *stream)
{
	return stream->output.len >= HIGH_WATER &&
	       ((ssize_t)stream->output.len >= send_window(stream) ||
		stream->session->queued >= session_room(stream->session));
}

/* The output was @before bytes long, until an append that returned @err. */
static int note_appended(struct h2_stream *stream, size_t before, int err)
{
	stream->session->queued += stream->output.len - before;
	if (err || (stream->output.len > before && resume_output(stream)))
		return -ENOMEM;
	stream->is_full = stream->is_full || is_full(stream);
	return stream->is_full ? FIN_HTTP_FULL : 0;
}

/* Returns 0, FIN_HTTP_FULL or -ENOMEM. */
int h2_write(struct h2_stream *stream, const void *data, size_t len)
{
	size_t before = stream->output.len;

	return note_appended(stream, before,
			     queue_append(h2_loop(stream), &stream->output, data, len));
}

/* As h2_write(), without a copy. It sets *@block to NULL if it has taken that. */
int h2_write_block(struct h2_stream *stream, char **block, size_t len)
{
	size_t before = stream->output.len;

	return note_appended(stream, before,
			     queue_append_block(h2_loop(stream), &stream->output, block, len));
}

/* @trailers may be NULL. Returns 0 or -ENOMEM. */
int h2_end(struct h2_stream *stream, const struct fields *trailers)
{
	if (trailers && fields_copy(&stream->trailers, trailers))
		return -ENOMEM;
	stream->output_state = H2_OUTPUT_ENDED;
	return resume_output(stream);
}

/* Let what is queued go, and then show the peer that the body is incomplete. */
void h2_truncate(struct h2_stream *stream)
{
	if (stream->output_state != H2_OUTPUT_OPEN)
		return;
	stream->output_state = H2_OUTPUT_TRUNCATED;
	resume_output(stream);
}

/* Returns true once each time that a full stream has drained. */
bool h2_has_drained(struct h2_stream *stream)
{
	if (!stream->is_full || stream->output.len)
		return false;
	stream->is_full = false;
	return true;
}
