// SPDX-License-Identifier: MIT
/*
 * A stream's input. A receive is in flight only while someone wants input and none is held, so a
 * stream never has more than one buffer of it.
 */
#include <string.h>

#include "net/stream.h"

#define FILE_PIECE_SIZE (64 << 10)
#define FILTERED_SIZE	(16 << 10)
#define FILTERED_BUDGET 16 /* reads in a row, since a filter can make much of little */

static size_t held_len(const struct fin_stream *stream)
{
	return stream->held.end - stream->held.start;
}

void input_drop(struct fin_stream *stream)
{
	struct fin_loop *loop = stream_loop(stream);

	if (stream->held_is_lent)
		loop->engine->ops->put_buffer(loop->engine, stream->held.data);
	else
		block_put(&loop->blocks, stream->held.data);
	stream->held = (struct held){ 0 };
	stream->held_is_lent = false;
}

/* The engine's buffers are for all streams, so keep one only if there is no memory for a copy. */
static void return_buffer(struct fin_stream *stream)
{
	size_t len = held_len(stream);
	char *copy = NULL;

	if (len && !stream->held_is_lent)
		return;
	if (len) {
		copy = block_copy(&stream_loop(stream)->blocks,
				  stream->held.data + stream->held.start, len);
		if (!copy)
			return;
	}
	input_drop(stream);
	stream->held = (struct held){ .data = copy, .end = len };
}

/* Copy out held input. Returns as read() does on a socket that does not block. */
ssize_t input_take(struct fin_stream *stream, void *buf, size_t len)
{
	if (!held_len(stream))
		return stream->input_end == INPUT_EOF ? 0 : stream->input_end ?: -EAGAIN;
	len = min_size(len, held_len(stream));
	memcpy(buf, stream->held.data + stream->held.start, len);
	stream->held.start += len;
	if (!held_len(stream))
		input_drop(stream);
	return (ssize_t)len;
}

static bool has_news(const struct fin_stream *stream)
{
	return held_len(stream) || stream->input_end || stream->failure ||
	       (stream->filter && filters_have_input(stream));
}

/* As input_end, but counting a failure, and a receive that has yet to be dispatched. */
int input_end_so_far(const struct fin_stream *stream)
{
	const struct io *recv = &stream->recv;

	if (recv->state == IO_DONE && recv->result <= 0 && recv->result != -ECANCELED)
		return recv->result ?: INPUT_EOF;
	return stream->input_end ?: stream->failure;
}

/* Whether anything has left the socket, or ended it, that the user has not seen. */
bool input_is_waiting(const struct fin_stream *stream)
{
	return has_news(stream) ||
	       (stream->recv.state == IO_DONE && stream->recv.result != -ECANCELED);
}

/* Only a descriptor that can be polled can wait for one of the engine's buffers. */
static bool reads_into_block(const struct fin_stream *stream)
{
	return stream->not_socket && !stream->recv.pollable && !stream->into_reader;
}

static void start_receive(struct fin_stream *stream)
{
	struct io *recv = &stream->recv;

	stream->into_reader = stream->reader && !stream->filter;
	if (stream->into_reader) {
		recv->kind = stream->not_socket ? IO_READ : IO_RECV;
		recv->addr = stream->reader->buf;
		recv->len = stream->reader->len;
	} else if (reads_into_block(stream)) {
		recv->kind = IO_READ;
		recv->addr = block_get(&stream_loop(stream)->blocks, FILE_PIECE_SIZE);
		recv->len = FILE_PIECE_SIZE;
		if (!recv->addr) {
			stream_fail(stream, -ENOMEM);
			return;
		}
	} else {
		recv->kind = stream->not_socket ? IO_READ_LENT : IO_RECV_LENT;
	}
	handle_submit(&stream->handle, recv);
}

/* Start or cancel the receive, to match the stream's state. */
void input_update(struct fin_stream *stream)
{
	bool wanted = input_is_awaited(stream) || (stream->filter && stream->filter->needs_input) ||
		      (stream->owner && stream->owner->receiving);

	if (stream->handle.closing)
		return;
	handle_set_active(&stream->handle, stream->reading == READING_FLOWING);
	/* A reader with a buffer of its own must not have more than that taken from the socket. */
	if (!wanted || stream->failure ||
	    (stream->reader && !stream->filter && !stream->into_reader &&
	     io_is_busy(&stream->recv)))
		io_cancel(stream_loop(stream), &stream->recv);
	else if (!io_is_busy(&stream->recv) && !held_len(stream) && !stream->input_end)
		start_receive(stream);
}

/* Look for input to pass on, soon but not from here. */
void input_schedule(struct fin_stream *stream)
{
	if (input_is_awaited(stream) && !stream->handle.closing)
		task_queue(&stream_loop(stream)->pending, &stream->deliver);
}

/* To the read operation if there is one, and else to the callback. */
static void hand_over(struct fin_stream *stream, const void *data, ssize_t len)
{
	if (len > 0 && stream->owner)
		stream->owner->guarding = false;
	if (stream->reader) {
		read_finish(stream, len);
		return;
	}
	if (len <= 0)
		stream->reading = READING_FINISHED;
	stream->on_read(stream->read_ctx, len > 0 ? data : NULL, len);
}

static void deliver_plain(struct fin_stream *stream)
{
	struct read_op *reader = stream->reader;
	size_t len = held_len(stream);

	if (len && reader) {
		hand_over(stream, NULL, input_take(stream, reader->buf, reader->len));
	} else if (len) {
		struct held held = stream->held;
		bool lent = stream->held_is_lent;

		/* Out of the stream's sight, so that nothing the callback does can free it. */
		stream->held = (struct held){ 0 };
		stream->held_is_lent = false;
		hand_over(stream, held.data + held.start, (ssize_t)len);
		stream->held = (struct held){ .data = held.data };
		stream->held_is_lent = lent;
	} else if (stream->input_end) {
		hand_over(stream, NULL, stream->input_end == INPUT_EOF ? 0 : stream->input_end);
	}
}

static void deliver_filtered(struct fin_stream *stream)
{
	struct fin_loop *loop = stream_loop(stream);
	char ours[FILTERED_SIZE];

	for (int n = 0; n < FILTERED_BUDGET; n++) {
		struct fin_filter *filter = stream->filter;
		struct read_op *reader = stream->reader;
		void *buf = reader ? reader->buf : ours;
		ssize_t len = filter->ops.read(filter->ctx, filter, buf,
					       reader ? reader->len : sizeof(ours));

		if (len == -EAGAIN)
			return;
		if (len < 0)
			filters_fail(stream, (int)len);
		if (!len && !stream->input_end)
			stream->input_end = INPUT_EOF;
		hand_over(stream, buf, len);
		loop_after_callback(loop);
		if (stream->reading != READING_FLOWING || stream->failure || !has_news(stream) ||
		    loop_is_forked(loop))
			return;
	}
	input_schedule(stream);
}

static void deliver(struct fin_stream *stream)
{
	/* During a direct receive the reader's buffer is the kernel's. */
	if (input_is_awaited(stream) && !input_is_direct(stream)) {
		if (stream->failure)
			hand_over(stream, NULL, stream->failure);
		else if (stream->filter)
			deliver_filtered(stream);
		else
			deliver_plain(stream);
	}
	return_buffer(stream);
	if (stream->owner && !loop_is_forked(stream_loop(stream)))
		stream->owner->ops->delivered(stream->owner);
	input_update(stream);
}

static void run_deliver(struct task *task)
{
	deliver(container_of(task, struct fin_stream, deliver));
}

static void absorb(struct fin_stream *stream, int result, bool direct)
{
	if (result > 0 && direct) {
		hand_over(stream, NULL, result);
	} else if (result > 0) {
		stream->held = (struct held){ .data = stream->recv.addr, .end = result };
		stream->held_is_lent = !reads_into_block(stream);
	} else if (result != -ECANCELED) {
		/* A reset is told once. If a send heard it, a receive finds only an end. */
		stream->input_end = result			    ?:
					    stream->send_took_error ? stream->output_error :
								      INPUT_EOF;
	}
	if (result <= 0 && reads_into_block(stream))
		block_put(&stream_loop(stream)->blocks, stream->recv.addr);
	if (direct && stream->reader && stream->reader->op.aborted)
		read_finish(stream, stream->reader->op.aborted);
}

static void received(struct task *task)
{
	struct fin_stream *stream = container_of(task, struct fin_stream, recv.task);
	bool direct = input_is_direct(stream);

	output_catch_up(stream);
	absorb(stream, handle_take(&stream->handle, &stream->recv), direct);
	if (stream->handle.closing) {
		input_drop(stream);
		return;
	}
	if (stream->clock && stream->recv.result > 0)
		clock_restart(stream->clock, CLOCK_IDLE);
	if (stream->filter && stream->filter->needs_input) {
		stream->filter->needs_input = false;
		output_schedule(stream);
	}
	/* A request's callback comes before its response, which may free what that uses. */
	if (stream->unreported)
		list_move_to_end(&stream_loop(stream)->pending, &stream->deliver.link);
	else
		deliver(stream);
}

void input_init(struct fin_stream *stream)
{
	stream->recv = (struct io){ .lasting = true, .fd = stream->fd, .offset = IO_POSITION };
	task_init(&stream->recv.task, received);
	task_init(&stream->deliver, run_deliver);
}

void input_stop(struct fin_stream *stream)
{
	stream->reading = READING_FINISHED;
	if (stream->reader)
		op_abort(&stream->reader->op, -ECANCELED);
	task_unqueue(&stream->deliver);
	io_cancel(stream_loop(stream), &stream->recv);
}

/* A reader has begun to wait. */
void input_begin_wait(struct fin_stream *stream)
{
	/* A filter gets a turn even without input: its handshake may start by writing. */
	if (stream->filter || has_news(stream))
		input_schedule(stream);
	if (stream->clock)
		clock_restart(stream->clock, CLOCK_IDLE);
	input_update(stream);
}

void input_flow(struct fin_stream *stream, fin_read_cb cb, void *ctx)
{
	stream->on_read = cb;
	stream->read_ctx = ctx;
	stream->reading = READING_FLOWING;
	input_begin_wait(stream);
}

static void drop_input(void *ctx, const void *data, ssize_t len)
{
}

int fin_stream_read(struct fin_stream *stream, fin_read_cb cb, void *ctx)
{
	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	if (stream->reader)
		return -EBUSY;
	input_flow(stream, cb ?: drop_input, ctx);
	return 0;
}

void fin_stream_pause(struct fin_stream *stream)
{
	if (stream->reading != READING_FLOWING || stream->ending)
		return;
	stream->reading = READING_PAUSED;
	input_update(stream);
}

void fin_stream_resume(struct fin_stream *stream)
{
	if (stream->reading == READING_PAUSED && stream->on_read)
		fin_stream_read(stream, stream->on_read, stream->read_ctx);
}
