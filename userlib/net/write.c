// SPDX-License-Identifier: MIT
/* One write on a stream, from its acceptance to its callback. */
#include "net/stream.h"

static void report(struct task *task)
{
	struct write_op *write = op_of(task);

	handle_put(&write->stream->handle);
	op_finish(&write->op, write->result);
}

/* Take a write off its queue. Callbacks come in the order of these calls. */
void write_finish(struct write_op *write, int error)
{
	struct task *task = &write->op.io.task;

	task_unqueue(task);
	write->stream->queued -= write->left;
	write->state = WRITE_FINISHED;
	if (error)
		write->result = write->op.aborted ?: error;
	if (write->op.cb)
		task_queue(&write->op.loop->pending, task);
	else
		report(task);
}

/* Its next @len bytes have been taken, by the kernel or by a filter. */
void write_advance(struct write_op *write, size_t len)
{
	write->started |= len > 0;
	write->left -= len;
	write->stream->queued -= len;
	while (write->left && len >= write->iov->iov_len) {
		len -= write->iov->iov_len;
		write->iov++;
	}
	if (write->left) {
		write->iov->iov_base = (char *)write->iov->iov_base + len;
		write->iov->iov_len -= len;
	}
}

/* Carry out a cancel. The kernel must not be sending from this write. */
void write_drop(struct write_op *write)
{
	struct fin_stream *stream = write->stream;

	if (write->started) {
		stream_fail(stream, -ECONNABORTED);
		return;
	}
	if (write->is_shutdown)
		stream->shut_down = false;
	write_finish(write, write->op.aborted);
	output_schedule(stream);
}

static void abort_write(struct op *op)
{
	struct write_op *write = op_of(op);
	struct io *send = &write->stream->send;

	if (write->state == WRITE_FINISHED)
		return;
	/* Only the end of the send in flight can tell how much of it has gone. */
	if (io_is_busy(send) &&
	    (write->state == WRITE_SENDING || (write->state == WRITE_QUEUED && write->started)))
		io_cancel(op->loop, send);
	else
		write_drop(write);
}

static const struct op_type write_type = { .abort = abort_write };

static struct write_op *write_new(struct fin_stream *stream, const void *data, size_t len,
				  bool copy, int *err)
{
	struct fin_loop *loop = stream_loop(stream);
	struct write_op *write;

	*err = stream->handle.closing ? -FIN_ECLOSED : stream->output_error;
	write = *err ? NULL : op_new(loop, &write_type, report, err);
	if (!write)
		return NULL;
	if (copy) {
		write->op.block = block_copy(&loop->blocks, data, len);
		if (!write->op.block) {
			op_free(&write->op);
			*err = -ENOMEM;
			return NULL;
		}
		data = write->op.block;
	}
	write->stream = stream;
	write->only = (struct iovec){ (void *)data, len };
	write->iov = &write->only;
	write->left = len;
	write->result = (ssize_t)len;
	write->started = false;
	write->is_shutdown = false;
	return write;
}

static void enqueue(struct write_op *write, struct fin_filter *filter)
{
	struct fin_stream *stream = write->stream;

	write->state = filter ? WRITE_FILTERING : WRITE_QUEUED;
	list_append(filter ? &filter->writes : &stream->writes, &write->op.io.task.link);
	stream->queued += write->left;
	handle_hold(&stream->handle);
	output_schedule(stream);
}

int write_from_filter(struct fin_stream *stream, const void *data, size_t len)
{
	int err;
	struct write_op *write = write_new(stream, data, len, true, &err);

	if (write)
		enqueue(write, NULL);
	return err;
}

static struct write_op *user_write(struct fin_stream *stream, const void *data, size_t len,
				   bool copy, fin_result_cb cb, void *ctx, int *err)
{
	struct write_op *write;

	*err = -EPIPE;
	write = stream->shut_down ? NULL : write_new(stream, data, len, copy, err);
	if (!write)
		return NULL;
	write->op.cb = cb;
	write->op.ctx = ctx;
	enqueue(write, stream->filter);
	return write;
}

fin_op fin_stream_write(struct fin_stream *stream, const void *data, size_t len, fin_result_cb cb,
			void *ctx)
{
	int err;
	struct write_op *write = user_write(stream, data, len, false, cb, ctx, &err);

	return write ? op_number(&write->op) : err;
}

fin_op fin_stream_write_copy(struct fin_stream *stream, const void *data, size_t len,
			     fin_result_cb cb, void *ctx)
{
	int err;
	struct write_op *write = user_write(stream, data, len, true, cb, ctx, &err);

	return write ? op_number(&write->op) : err;
}

fin_op fin_stream_shutdown(struct fin_stream *stream, fin_result_cb cb, void *ctx)
{
	int err;
	struct write_op *write = user_write(stream, NULL, 0, false, cb, ctx, &err);

	if (!write)
		return err;
	write->is_shutdown = true;
	stream->shut_down = true;
	return op_number(&write->op);
}

size_t fin_stream_queued(const struct fin_stream *stream)
{
	return stream->queued;
}
