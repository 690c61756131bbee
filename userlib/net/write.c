// SPDX-License-Identifier: MIT
/* One write on a stream, from its acceptance to its callback. */
#include <string.h>

#include <finloop/extend.h>

#include "net/stream.h"
#include "util/iov.h"

static void report(struct task *task)
{
	struct write_op *write = op_of(task);

	write->stream->pending_write_callbacks--;
	handle_put(&write->stream->handle);
	op_finish(&write->op, write->result);
}

void write_queue_callback(struct write_op *write)
{
	if (write->kind == WRITE_FILE && !file_release(write))
		return;
	if (write->kind == WRITE_FDS)
		fds_release(write);
	write->stream->pending_write_callbacks++;
	if (write->op.cb)
		loop_defer(write->op.loop, &write->op.io.task);
	else
		report(&write->op.io.task);
}

/* Take a write off its queue. Callbacks come in the order of these calls. */
void write_finish(struct write_op *write, int error)
{
	task_unqueue(&write->op.io.task);
	write->stream->queued -= write->left;
	write->state = WRITE_FINISHED;
	if (output_is_flushed(write->stream))
		stream_forget_room(write->stream);
	if (error) {
		write->result = write->op.aborted ?: error;
		write->stream->reset_on_close |= write->started;
	}
	write_queue_callback(write);
}

/* The kernel or a filter has taken the write's next @len bytes. */
void write_advance(struct write_op *write, size_t len)
{
	write->started |= len > 0;
	write->left -= len;
	write->stream->queued -= len;
	/* A file has no piece while it is sent without a copy. */
	if (write->kind == WRITE_FILE && write->single_iov.iov_len)
		write->single_iov = (struct iovec){ (char *)write->single_iov.iov_base + len,
						    write->single_iov.iov_len - len };
	else if (write->kind != WRITE_FILE && write->left)
		write->iov = iov_skip(write->iov, len);
}

/* Carry out a cancel. The kernel must not be sending from this write. */
void write_drop(struct write_op *write)
{
	struct fin_stream *stream = write->stream;

	if (write->started) {
		stream_fail(stream, -ECONNABORTED);
		return;
	}
	if (write->kind == WRITE_SHUTDOWN && stream->state == STREAM_SHUT_DOWN)
		stream->state = STREAM_OPEN;
	write_finish(write, write->op.aborted);
	output_schedule(stream);
}

static void abort_write(struct op *op)
{
	struct write_op *write = op_of(op);
	struct io *send = &write->stream->send;

	if (write->state == WRITE_FINISHED)
		return;
	/* How much of this write was sent is known only when the send completes. */
	if (io_is_busy(send) &&
	    (write->state == WRITE_SENDING || (write->state == WRITE_QUEUED && write->started)))
		io_cancel(&op->loop->io, send);
	else
		write_drop(write);
}

static const struct op_type write_type = { .name = "fin_stream_write", .abort = abort_write };

static struct write_op *allocate(struct fin_stream *stream, size_t block_size, int *err)
{
	struct fin_loop *loop = stream_loop(stream);
	struct write_op *write;

	*err = stream->output_error;
	write = *err ? NULL : op_new(loop, &write_type, report, err);
	if (!write)
		return NULL;
	write->op.block = block_size ? block_get(&loop->blocks, block_size) : NULL;
	if (block_size && !write->op.block) {
		op_free(&write->op);
		*err = -ENOMEM;
		return NULL;
	}
	write->stream = stream;
	write->single_iov = (struct iovec){ 0 };
	write->iov = &write->single_iov;
	write->kind = WRITE_BYTES;
	write->started = false;
	return write;
}

/* Create a write for the user. The caller gives it its bytes, and calls write_enqueue(). */
struct write_op *write_new(struct fin_stream *stream, size_t block_size, fin_result_cb cb,
			   void *ctx, int *err)
{
	struct write_op *write;

	*err = stream_is_ending(stream) ? -FIN_ECLOSED : stream->state != STREAM_OPEN ? -EPIPE : 0;
	write = *err ? NULL : allocate(stream, block_size, err);
	if (write) {
		write->op.cb = cb;
		write->op.ctx = ctx;
	}
	return write;
}

static void enqueue(struct write_op *write, size_t len, struct fin_filter *filter)
{
	struct fin_stream *stream = write->stream;
	bool first = stream->timer && output_is_flushed(stream);

	write->left = len;
	write->result = (ssize_t)len;
	write->state = filter ? WRITE_FILTERING : WRITE_QUEUED;
	list_append(filter ? &filter->writes : &stream->writes, &write->op.io.task.link);
	stream->queued += len;
	handle_hold(&stream->handle);
	output_schedule(stream);
	if (first)
		timeout_restart(stream->timer, TIMEOUT_WRITE);
}

fin_op write_enqueue(struct write_op *write, size_t len)
{
	enqueue(write, len, write->stream->filter);
	return op_number(&write->op);
}

int write_from_filter(struct fin_stream *stream, const void *data, size_t len)
{
	int err;
	struct write_op *write;

	assert(len);
	write = allocate(stream, len, &err);
	if (!write)
		return err;
	write->single_iov = (struct iovec){ memcpy(write->op.block, data, len), len };
	enqueue(write, len, NULL);
	return 0;
}

fin_op fin_stream_write(struct fin_stream *stream, const void *data, size_t len, fin_result_cb cb,
			void *ctx)
{
	int err;
	struct write_op *write = write_new(stream, 0, cb, ctx, &err);

	if (!write)
		return err;
	write->single_iov = (struct iovec){ (void *)data, len };
	return write_enqueue(write, len);
}

fin_op fin_stream_write_copy(struct fin_stream *stream, const void *data, size_t len,
			     fin_result_cb cb, void *ctx)
{
	int err;
	struct write_op *write = write_new(stream, len, cb, ctx, &err);

	if (!write)
		return err;
	if (len)
		write->single_iov = (struct iovec){ memcpy(write->op.block, data, len), len };
	return write_enqueue(write, len);
}

fin_op fin_stream_write_block(struct fin_stream *stream, void *block, size_t len, fin_result_cb cb,
			      void *ctx)
{
	int err;
	struct write_op *write = write_new(stream, 0, cb, ctx, &err);

	if (!write) {
		block_put(&stream_loop(stream)->blocks, block);
		return err;
	}
	write->op.block = block;
	write->single_iov = (struct iovec){ block, len };
	return write_enqueue(write, len);
}

fin_op fin_stream_writev(struct fin_stream *stream, const struct iovec *iov, size_t count,
			 fin_result_cb cb, void *ctx)
{
	ssize_t len = iov_total(iov, count);
	int err = (int)len;
	struct write_op *write = len < 0 ? NULL :
					   write_new(stream, count * sizeof(*iov), cb, ctx, &err);

	if (!write)
		return err;
	if (len && write->op.block)
		write->iov = iov_skip(memcpy(write->op.block, iov, count * sizeof(*iov)), 0);
	return write_enqueue(write, len);
}

fin_op fin_stream_shutdown(struct fin_stream *stream, fin_result_cb cb, void *ctx)
{
	int err = -ENOTSOCK;
	struct write_op *write = stream->type != STREAM_SOCKET ?
					 NULL :
					 write_new(stream, 0, cb, ctx, &err);

	if (!write)
		return err;
	write->op.name = __func__;
	write->kind = WRITE_SHUTDOWN;
	stream->state = STREAM_SHUT_DOWN;
	return write_enqueue(write, 0);
}

size_t fin_stream_queued(const struct fin_stream *stream)
{
	const struct io *send = &stream->send;

	/* A send that has completed may still be waiting for its callback. */
	if (io_is_done(send) && send->kind != IO_POLL && send->result > 0)
		return stream->queued - send->result;
	return stream->queued;
}
