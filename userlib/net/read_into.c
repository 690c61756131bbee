// SPDX-License-Identifier: MIT
/* The operation of fin_stream_read_into(): its start, cancel and callback. input.c receives. */
#include "net/stream.h"

static void report(struct task *task)
{
	struct read_op *read = op_of(task);

	handle_put(&read->stream->handle);
	op_finish(&read->op, read->result);
}

/* The kernel must not be receiving into the buffer. */
void read_finish(struct fin_stream *stream, ssize_t result)
{
	struct read_op *read = stream->reader;

	stream->reader = NULL;
	read->result = result;
	loop_defer(read->op.loop, &read->op.io.task);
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
	read = op_new(stream_loop(stream), &read_type, report, &err);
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
