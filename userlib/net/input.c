// SPDX-License-Identifier: MIT
/*
 * A stream's input. A receive starts only while someone wants input and none is held, so a
 * stream never has more than one buffer of it. It goes to the read callback, or to the one
 * fin_stream_read_into() that is in progress. Bulk input that is expected can go in pipes instead: see splice.c.
 */
#include <poll.h>
#include <string.h>

#include "net/stream.h"
#include "util/socket.h"

#define FILE_PIECE_SIZE (64 << 10)
#define FILTERED_SIZE	(16 << 10)

/* The most reads from a filter in a row. One that decompresses could keep the loop for long. */
#define FILTERED_BUDGET 16

/* The most receives in a row from a socket that has more than a buffer of input. */
#define BULK_BUDGET 16

/* After a message that has ended in a pipe, only this much of the next is taken before it can follow. */
#define HEAD_SIZE 2048

/* Whose memory a receive fills. */
enum recv_target {
	RECV_INTO_LENT,	  /* One of the loop's shared buffers, which the engine picks. */
	RECV_INTO_BLOCK,  /* Memory from block_get(), which the stream owns. */
	RECV_INTO_READER, /* The buffer that was given to fin_stream_read_into(). */
	RECV_WITH_FDS,	  /* The io is a poll, and fds_receive() then fills a block. */
	RECV_INTO_PIPE,	  /* The io is a poll, and splice_deliver() then fills a pipe. */
};

static size_t held_len(const struct fin_stream *stream)
{
	return stream->held.end - stream->held.start;
}

void input_drop(struct fin_stream *stream)
{
	struct fin_loop *loop = stream_loop(stream);

	if (stream->held.is_lent)
		buffer_pool_put(&loop->buffers, stream->held.buffer_id);
	else
		block_put(&loop->blocks, stream->held.data);
	stream->held = (struct held){ 0 };
}

/*
 * Free the held buffer if it is empty. If it is one of the loop's shared buffers, which other
 * streams need, move its bytes to memory of the stream's own, unless that cannot be allocated.
 */
static void release_held_buffer(struct fin_stream *stream)
{
	size_t len = held_len(stream);
	char *copy = NULL;

	if (len && !stream->held.is_lent)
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

/* Whether there is data, an end or an error to pass on. */
static bool has_input(const struct fin_stream *stream)
{
	return held_len(stream) || stream->input_end ||
	       (stream->filter && filters_have_input(stream));
}

/* As has_input(), but counting a receive that is done and whose task has yet to run. */
bool input_is_buffered(const struct fin_stream *stream)
{
	return has_input(stream) ||
	       (io_is_done(&stream->recv) && stream->recv.result != -ECANCELED);
}

/* Part of a filter's record does not count, since it cannot be passed on. */
bool fin_stream_has_input(const struct fin_stream *stream)
{
	return held_len(stream) || stream->input_end || io_is_done(&stream->recv) ||
	       poll(&(struct pollfd){ .fd = stream->fd, .events = POLLIN }, 1, 0) > 0;
}

/* Whether a receive is in flight into the reader's buffer. */
static bool input_is_direct(const struct fin_stream *stream)
{
	return io_is_busy(&stream->recv) && stream->recv_target == RECV_INTO_READER;
}

static enum recv_target choose_target(const struct fin_stream *stream)
{
	if (stream->received_fds)
		return RECV_WITH_FDS;
	if (stream->reader && !stream->filter)
		return RECV_INTO_READER;
	if (splice_suits(stream))
		return RECV_INTO_PIPE;
	/* An engine lends a buffer when a poll reports input, and a file cannot be polled. */
	return stream->type == STREAM_FILE ? RECV_INTO_BLOCK : RECV_INTO_LENT;
}

static void start_receive(struct fin_stream *stream)
{
	struct io *recv = &stream->recv;

	stream->recv_target = choose_target(stream);
	if (stream->recv_target == RECV_INTO_LENT) {
		recv->kind = stream->type == STREAM_SOCKET ? IO_RECV_LENT : IO_READ_LENT;
		recv->len = stream->has_piped_all ?
				    min_size(HEAD_SIZE, stream_loop(stream)->buffers.size) :
				    0;
	} else if (stream->recv_target == RECV_WITH_FDS || stream->recv_target == RECV_INTO_PIPE) {
		recv->kind = IO_POLL;
		recv->events = POLLIN;
	} else if (stream->recv_target == RECV_INTO_READER) {
		recv->kind = stream->type == STREAM_SOCKET ? IO_RECV : IO_READ;
		recv->buf = stream->reader->buf;
		recv->len = stream->reader->len;
	} else {
		recv->kind = IO_READ;
		recv->buf = block_get(&stream_loop(stream)->blocks, FILE_PIECE_SIZE);
		recv->len = FILE_PIECE_SIZE;
		if (!recv->buf) {
			stream_fail(stream, -ENOMEM);
			return;
		}
	}
	handle_submit(&stream->handle, recv);
}

static bool wants_receive(const struct fin_stream *stream)
{
	if (stream->failed)
		return false;
	/* A receive into another buffer could take more from the socket than the reader wants. */
	if (choose_target(stream) == RECV_INTO_READER && io_is_busy(&stream->recv))
		return stream->recv_target == RECV_INTO_READER;
	if (stream->recv.is_multishot && (stream->received_fds || splice_suits(stream)))
		return false;
	return input_is_awaited(stream) || (stream->filter && stream->filter->needs_input) ||
	       (stream->owner && stream->owner->wants_receive);
}

/* Start or cancel the receive, to match the stream's state. */
void input_update(struct fin_stream *stream)
{
	if (stream->handle.closing)
		return;
	handle_set_active(&stream->handle, stream->reading == READING_FLOWING);
	if (!wants_receive(stream)) {
		/* A delivery ends with another update, and until then the stream may be wanted again. */
		if (!stream->is_emptied)
			io_cancel(&stream_loop(stream)->io, &stream->recv);
	} else if (!io_is_busy(&stream->recv) && !held_len(stream) && !stream->input_end) {
		start_receive(stream);
	}
}

/* Have the loop deliver any input later, for a caller that must not run user callbacks. */
void input_schedule(struct fin_stream *stream)
{
	if (input_is_awaited(stream) && !stream->handle.closing)
		loop_defer(stream_loop(stream), &stream->deliver);
}

/* The kernel must not be receiving into the buffer. */
static void read_finish(struct fin_stream *stream, ssize_t result)
{
	struct read_op *read = stream->reader;

	stream->reader = NULL;
	read->result = result;
	loop_defer(read->op.loop, &read->op.io.task);
}

/* Input goes to the read operation if there is one, and otherwise to the read callback. */
static void pass_to_user(struct fin_stream *stream, const void *data, ssize_t len)
{
	stream->expected = 0;
	if (len > 0 && stream->owner)
		stream->owner->checks_first_send = false;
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
		pass_to_user(stream, NULL, input_take(stream, reader->buf, reader->len));
	} else if (len) {
		struct held held = stream->held;

		/* Detach the buffer, so that nothing that the callback does can free it. */
		stream->held = (struct held){ 0 };
		pass_to_user(stream, held.data + held.start, (ssize_t)len);
		held.start = held.end;
		stream->held = held;
	} else if (stream->input_end) {
		pass_to_user(stream, NULL, stream->input_end == INPUT_EOF ? 0 : stream->input_end);
	}
}

static void deliver_filtered(struct fin_stream *stream)
{
	struct fin_loop *loop = stream_loop(stream);
	char stack_buf[FILTERED_SIZE];

	for (int n = 0; n < FILTERED_BUDGET; n++) {
		struct fin_filter *filter = stream->filter;
		struct read_op *reader = stream->reader;
		void *buf = reader ? reader->buf : stack_buf;
		ssize_t len = filter->ops.read(filter->ctx, filter, buf,
					       reader ? reader->len : sizeof(stack_buf));

		if (len == -EAGAIN)
			return;
		if (len < 0)
			filters_fail(stream, (int)len);
		if (!len && !stream->input_end)
			stream->input_end = INPUT_EOF;
		pass_to_user(stream, buf, len);
		loop_after_callback(loop);
		if (stream->reading != READING_FLOWING || stream->failed || !has_input(stream) ||
		    loop_is_forked(loop))
			return;
	}
	input_schedule(stream);
}

/* Whether the reader is ready for more, and no write's callback has to come first. */
static bool can_receive_now(const struct fin_stream *stream, enum recv_target target)
{
	return stream->reading == READING_FLOWING && choose_target(stream) == target &&
	       !held_len(stream) && !stream->input_end && !io_is_busy(&stream->recv) &&
	       !stream->pending_write_callbacks && !io_is_done(&stream->send) &&
	       !loop_is_forked(stream_loop(stream));
}

/*
 * Take the next buffer of a bulk transfer without waiting for the next iteration, so that what the
 * reader writes in return leaves in one send. Returns whether there is something to deliver.
 */
static bool receive_now(struct fin_stream *stream)
{
	struct fin_loop *loop = stream_loop(stream);
	char *block;
	int len;

	loop_after_callback(loop);
	block = can_receive_now(stream, RECV_INTO_LENT) ?
			block_get(&loop->blocks, loop->buffers.size) :
			NULL;
	if (!block)
		return false;
	len = io_result_of(recv(stream->fd, block, loop->buffers.size, MSG_DONTWAIT));
	if (len > 0) {
		stream->held = (struct held){ .data = block, .end = len };
		stream->is_bulk = (uint32_t)len == loop->buffers.size;
		return true;
	}
	block_put(&loop->blocks, block);
	stream->is_bulk = false;
	/* The next receive will find an end again, but an error is reported only once. */
	if (len && len != -EAGAIN)
		stream->input_end = len;
	return stream->input_end;
}

/* Returns whether there was input, and its socket probably has more. */
static bool deliver_held(struct fin_stream *stream)
{
	bool is_bulk = held_len(stream) && stream->is_bulk;

	/* During a direct receive the reader's buffer is the kernel's. */
	if (input_is_awaited(stream) && !input_is_direct(stream)) {
		if (stream->failed)
			pass_to_user(stream, NULL, stream->input_end);
		else if (stream->filter)
			deliver_filtered(stream);
		else
			deliver_plain(stream);
	}
	release_held_buffer(stream);
	return is_bulk;
}

/*
 * A peer may hold back the end of a message until what it has sent is acknowledged, while the kernel
 * delays that in the hope of an answer. So a wait for bytes that are due begins with an acknowledgement.
 */
static void deliver(struct fin_stream *stream)
{
	bool got_input = held_len(stream) || stream->is_bulk, is_empty;

	for (int n = 1; deliver_held(stream) && n < BULK_BUDGET && receive_now(stream); n++)
		continue;
	is_empty = stream->expected && can_receive_now(stream, RECV_INTO_PIPE) ?
			   splice_deliver(stream) :
			   !stream->is_bulk;
	if (is_empty && stream->expected && stream->expected != EXPECTED_ANY &&
	    !stream->handle.closing)
		socket_acknowledge_now(stream->fd);
	stream->is_emptied = false;
	/* The reader waits from now, however long the callbacks have taken. */
	if (got_input && stream->timer)
		timeout_restart(stream, TIMEOUT_IDLE);
	if (stream->owner && !loop_is_forked(stream_loop(stream)))
		stream->owner->ops->after_input(stream->owner);
	input_update(stream);
}

static void run_deliver(struct task *task)
{
	deliver(container_of(task, struct fin_stream, deliver));
}

/* The kernel reports a reset or a timeout once. If a send got it, a receive finds only an EOF. */
static int end_of_input(const struct fin_stream *stream)
{
	bool send_got_error = stream->output_error == -ECONNRESET ||
			      stream->output_error == -ETIMEDOUT;

	return send_got_error ? stream->output_error : INPUT_EOF;
}

/* A multishot receive has brought more before the last was passed on. */
static void hold_more(struct fin_stream *stream, uint32_t len)
{
	struct fin_loop *loop = stream_loop(stream);
	size_t old_len = held_len(stream);
	char *block = block_get(&loop->blocks, old_len + len);

	if (block) {
		input_take(stream, block, old_len);
		memcpy(block + old_len, buffer_pool_address(&loop->buffers, stream->recv.buffer_id),
		       len);
		stream->held = (struct held){ .data = block, .end = old_len + len };
	} else {
		stream_fail(stream, -ENOMEM);
	}
	buffer_pool_put(&loop->buffers, stream->recv.buffer_id);
}

static void hold_received(struct fin_stream *stream, uint32_t len)
{
	struct held *held = &stream->held;

	stream->has_piped_all = false;
	stream->is_bulk = stream->recv.kind == IO_RECV_LENT && stream->recv.has_filled;
	if (!stream->failed && stream->recv.error_behind) {
		stream->input_end = stream->recv.error_behind;
		input_schedule(stream);
	}
	if (held_len(stream)) {
		hold_more(stream, len);
		return;
	}
	*held = (struct held){ .data = stream->recv.buf, .end = len };
	if (stream->recv_target != RECV_INTO_LENT)
		return;
	held->is_lent = true;
	held->buffer_id = stream->recv.buffer_id;
	held->data = buffer_pool_address(&stream_loop(stream)->buffers, held->buffer_id);
}

/* The poll may have ended just before the stream was paused or closed. */
static int receive_with_fds(struct fin_stream *stream)
{
	if (stream->handle.closing || !wants_receive(stream))
		return -ECANCELED;
	return fds_receive(stream,
			   stream->reader && !stream->filter ? stream->reader->len : SIZE_MAX);
}

static void record_result(struct fin_stream *stream, int result)
{
	bool direct = stream->recv_target == RECV_INTO_READER;

	if (result > 0 && stream->recv_target == RECV_INTO_PIPE)
		return;
	if (result > 0 && stream->recv_target == RECV_WITH_FDS)
		result = receive_with_fds(stream);
	if (result > 0 && direct)
		pass_to_user(stream, NULL, result);
	else if (result > 0)
		hold_received(stream, result);
	else if (result != -ECANCELED && !stream->failed)
		stream->input_end = result ?: end_of_input(stream);
	if (result <= 0 && stream->recv_target == RECV_INTO_BLOCK)
		block_put(&stream_loop(stream)->blocks, stream->recv.buf);
	if (direct && stream->reader && stream->reader->op.aborted)
		read_finish(stream, stream->reader->op.aborted);
}

static void received(struct task *task)
{
	struct fin_stream *stream = container_of(task, struct fin_stream, recv.task);

	output_take_result(stream);
	record_result(stream, io_take(&stream->recv));
	if (stream->recv.is_multishot)
		io_submit(&stream_loop(stream)->io, &stream->recv);
	else
		handle_put(&stream->handle);
	if (stream->handle.closing) {
		io_cancel(&stream_loop(stream)->io, &stream->recv);
		input_drop(stream);
		return;
	}
	if (stream->timer && stream->recv.result > 0)
		timeout_note_progress(stream, TIMEOUT_IDLE);
	if (stream->filter && stream->filter->needs_input) {
		stream->filter->needs_input = false;
		output_schedule(stream);
	}
	stream->is_emptied = stream->recv.result > 0 && stream->recv_target == RECV_INTO_LENT &&
			     stream->recv.has_emptied;
	/* Report a request's write before its response, whose callback may free the request. */
	if (stream->pending_write_callbacks)
		list_move_to_end(&stream_loop(stream)->pending, &stream->deliver.link);
	else
		deliver(stream);
}

void input_init(struct fin_stream *stream)
{
	stream->recv = (struct io){ .hints = IO_POLLABLE | IO_LONG_LIVED,
				    .fd = stream->fd,
				    .offset = IO_POSITION };
	task_init(&stream->recv.task, received);
	task_init(&stream->deliver, run_deliver);
}

void input_stop(struct fin_stream *stream)
{
	stream->reading = READING_FINISHED;
	if (stream->reader)
		op_abort(&stream->reader->op, -ECANCELED);
	task_unqueue(&stream->deliver);
	io_cancel(&stream_loop(stream)->io, &stream->recv);
}

/* A reader has begun to wait. */
static void input_begin_wait(struct fin_stream *stream)
{
	/* Call a filter even without input, since its handshake may start by writing. */
	if (stream->filter || has_input(stream))
		input_schedule(stream);
	if (stream->timer)
		timeout_restart(stream, TIMEOUT_IDLE);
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
	if (stream->reader || stream->is_pumped)
		return -EBUSY;
	stream->expected = 0;
	input_flow(stream, cb ?: drop_input, ctx);
	return 0;
}

void fin_stream_pause(struct fin_stream *stream)
{
	if (stream->reading != READING_FLOWING || stream->state == STREAM_ENDING)
		return;
	stream->reading = READING_PAUSED;
	input_update(stream);
}

void fin_stream_resume(struct fin_stream *stream)
{
	if (stream->reading == READING_PAUSED && stream->on_read && !stream_is_ending(stream) &&
	    !stream->reader && !stream->is_pumped)
		input_flow(stream, stream->on_read, stream->read_ctx);
}

static void report_read(struct task *task)
{
	struct read_op *read = op_of(task);

	handle_put(&read->stream->handle);
	op_finish(&read->op, read->result);
}

static void abort_read(struct op *op)
{
	struct fin_stream *stream = ((struct read_op *)op)->stream;

	if (stream->reader != (struct read_op *)op)
		return;
	if (input_is_direct(stream)) {
		io_cancel(&op->loop->io, &stream->recv);
		return;
	}
	read_finish(stream, op->aborted);
	input_update(stream);
}

static const struct op_type read_type = { .name = "fin_stream_read_into", .abort = abort_read };

fin_op read_start(struct fin_stream *stream, void *buf, size_t len, fin_result_cb cb, void *ctx)
{
	struct read_op *read;
	int err;

	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	if (input_is_awaited(stream))
		return -EBUSY;
	if (!len)
		return -EINVAL;
	read = op_new(stream_loop(stream), &read_type, report_read, &err);
	if (!read)
		return err;
	read->stream = stream;
	read->buf = buf;
	read->len = min_size(len, IO_MAX_LEN);
	read->op.cb = cb;
	read->op.ctx = ctx;
	handle_hold(&stream->handle);
	stream->reader = read;
	input_begin_wait(stream);
	return op_number(&read->op);
}

fin_op fin_stream_read_into(struct fin_stream *stream, void *buf, size_t len, fin_result_cb cb,
			    void *ctx)
{
	if (stream->is_pumped && !stream_is_ending(stream))
		return -EBUSY;
	return read_start(stream, buf, len, cb, ctx);
}
