// SPDX-License-Identifier: MIT
#include "net/stream.h"

void stream_set_owner(struct fin_stream *stream, struct stream_owner *owner)
{
	stream->owner = owner;
}

struct stream_owner *stream_get_owner(const struct fin_stream *stream)
{
	return stream->owner;
}

/*
 * A user takes the stream. Unless input reaches that user first, the owner is asked before anything
 * is sent. A receive in flight is not cancelled, since the user is likely to read soon.
 */
void stream_begin_use(struct fin_stream *stream)
{
	stream->owner->sent_before_use = stream->owner->bytes_sent;
	stream->owner->checks_first_send = true;
	stream->owner->wants_receive = false;
}

/* Stop reading, and forget the user's callbacks. Queued writes go on. */
void stream_end_use(struct fin_stream *stream)
{
	fin_on_close(stream, NULL, NULL);
	fin_ref(stream);
	if (stream->reader)
		op_abort(&stream->reader->op, -ECANCELED);
	fin_stream_pause(stream);
	stream->on_read = NULL;
	stream->expected = 0;
}

/* Call @fn when no write is left, which may be now. The stream fails if the peer stalls. */
void stream_flush_then(struct fin_stream *stream, void (*fn)(struct fin_stream *stream))
{
	if (!output_is_flushed(stream))
		timeout_limit_flush(stream);
	output_when_flushed(stream, fn);
}

/* Remove the timeouts, and the check before the first send. */
void stream_clear_checks(struct fin_stream *stream)
{
	timeout_free(stream);
	stream->owner->checks_first_send = false;
}

/* Keep a receive in flight although nobody reads, so that after_input() is called for any input. */
void stream_keep_receiving(struct fin_stream *stream, bool receive)
{
	stream->owner->wants_receive = receive;
	input_update(stream);
}

/* Fail both directions with @error. Closing the stream will reset the connection. */
void stream_abort(struct fin_stream *stream, int error)
{
	stream->reset_on_close = true;
	stream_fail(stream, error);
}

bool stream_is_movable(const struct fin_stream *stream)
{
	for (const struct fin_filter *filter = stream->filter; filter; filter = filter->below) {
		if (!(filter->ops.flags & FIN_FILTER_MOVABLE))
			return false;
	}
	return !stream->received_fds;
}

/* Whether an unused stream has no io, task, timer or buffer of its loop. */
bool stream_is_at_rest(const struct fin_stream *stream)
{
	return handle_is_at_rest(&stream->handle) && list_empty(&stream->deliver.link) &&
	       list_empty(&stream->flush.link) && !stream->held.data && !stream->send_block &&
	       !stream->timer && !fd_is_held(&stream_loop(stream)->fds, stream->fd);
}

/* As handle_move(). */
void stream_move(struct fin_stream *stream, struct fin_loop *loop)
{
	struct fin_loop *old = stream_loop(stream);

	if (old) {
		stream_forget_room(stream);
		fd_forget(&old->fds, old->io.engine, stream->fd);
	}
	handle_move(&stream->handle, loop);
}

enum buffered_input stream_buffered_input(const struct fin_stream *stream)
{
	const struct io *recv = &stream->recv;

	if (io_is_done(recv) && recv->result <= 0 && recv->result != -ECANCELED)
		return recv->result ? BUFFERED_ERROR : BUFFERED_EOF;
	if (stream->input_end)
		return stream->input_end == INPUT_EOF ? BUFFERED_EOF : BUFFERED_ERROR;
	return input_is_buffered(stream) ? BUFFERED_DATA : BUFFERED_NOTHING;
}

/* Whether the receive whose input is being delivered found nothing behind that, not even a TCP FIN. */
bool stream_was_emptied(const struct fin_stream *stream)
{
	return stream->is_emptied;
}

/* Whether the engine shows, with no system call, that the socket has no input at this moment. */
bool stream_is_known_quiet(const struct fin_stream *stream)
{
	return io_is_known_to_wait(&stream_loop(stream)->io, &stream->recv);
}

/* Returns how many bytes the socket had been given when the present user took the stream. */
uint64_t stream_sent_before_use(const struct fin_stream *stream)
{
	return stream->owner->sent_before_use;
}

bool stream_is_receiving(const struct fin_stream *stream)
{
	return io_is_busy(&stream->recv);
}

bool stream_is_flushed(const struct fin_stream *stream)
{
	return output_is_flushed(stream);
}

bool stream_has_filter(const struct fin_stream *stream)
{
	return stream->filter;
}

/*
 * Whether something on our side has made the stream useless to another user. If the peer has ended
 * it, stream_buffered_input() says so instead.
 */
bool stream_is_broken(const struct fin_stream *stream)
{
	if (stream->reader || stream->is_pumped || stream->failed)
		return true;
	return !stream->input_end && (stream->output_error || stream->state != STREAM_OPEN);
}

/* Whether fin_close() or fin_stream_end() has been called. */
bool stream_is_being_closed(const struct fin_stream *stream)
{
	return stream_is_ending(stream);
}
