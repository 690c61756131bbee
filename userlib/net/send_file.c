// SPDX-License-Identifier: MIT
/*
 * A write whose bytes come from a file, a piece at a time when its turn comes. Splice would save a
 * copy, but it runs on a kernel worker, which a slow reader would then keep from everyone else.
 */
#include "loop/fd.h"
#include "net/stream.h"

#define PIECE_SIZE (128 << 10)

/* The write's block. */
struct file_source {
	struct io read;
	struct write_op *write;
	char *piece;
	size_t piece_size;
};

static void piece_read(struct task *task)
{
	struct file_source *source = container_of(task, struct file_source, read.task);
	struct write_op *write = source->write;
	int len = io_take(&source->read);

	if (write->state == WRITE_FINISHED) {
		write_report_soon(write);
	} else if (len > 0) {
		source->read.offset += len;
		write->only = (struct iovec){ source->piece, len };
		output_schedule(write->stream);
	} else {
		/* What follows would take the place of the missing bytes. */
		write->op.aborted = write->op.aborted ?: len ?: -ENODATA;
		stream_fail(write->stream, -ECONNABORTED);
	}
}

/* Read the next piece, unless that is under way. The output is scheduled when it is there. */
void file_refill(struct write_op *write)
{
	struct file_source *source = write->op.block;
	struct fin_loop *loop = write->op.loop;

	if (io_is_busy(&source->read))
		return;
	source->piece = source->piece ?: block_get(&loop->blocks, source->piece_size);
	source->read.addr = source->piece;
	source->read.len = min_size(write->left, source->piece_size);
	if (source->piece)
		io_submit(loop, &source->read);
	else
		io_complete_now(loop, &source->read, -ENOMEM);
}

/* Returns false if a read is in flight: then write_report_soon() is called again at its end. */
bool file_release(struct write_op *write)
{
	struct file_source *source = write->op.block;
	struct fin_loop *loop = write->op.loop;

	if (io_is_busy(&source->read)) {
		io_cancel(loop, &source->read);
		return false;
	}
	block_put(&loop->blocks, source->piece);
	fd_put(loop, source->read.fd);
	return true;
}

fin_op fin_stream_send_file(struct fin_stream *stream, int fd, int64_t offset, size_t len,
			    fin_result_cb cb, void *ctx)
{
	int err = -EINVAL;
	struct write_op *write = NULL;
	struct file_source *source;

	if (offset >= 0 && len <= (size_t)(INT64_MAX - offset))
		write = write_new(stream, sizeof(*source), cb, ctx, &err);
	if (!write)
		return err;
	err = fd_hold(stream_loop(stream), fd);
	if (err) {
		op_free(&write->op);
		return err;
	}
	source = write->op.block;
	*source = (struct file_source){
		.read = { .kind = IO_READ, .fd = fd, .offset = offset },
		.write = write,
		.piece_size = min_size(len, PIECE_SIZE),
	};
	task_init(&source->read.task, piece_read);
	write->op.name = __func__;
	write->kind = WRITE_FILE;
	return write_enqueue(write, len);
}
