// SPDX-License-Identifier: MIT
/*
 * A write whose bytes come from a file or a pipe. When its turn comes, most of a large one goes to a socket
 * through zero_copy.c. All else is read here a piece at a time, and sent as any other bytes are.
 */
#include "net/send_file.h"

/*
 * A stalled reader keeps its piece, so a loop has only a few large ones at a time. The others leave
 * a connection under 64 KiB, with the copy and the state of a filter such as TLS if it has one.
 */
#define MAX_LARGE_PIECES 8
#define LARGE_PIECE	 (128 << 10)
#define SMALL_PIECE	 (48 << 10)
#define FILTERED_PIECE	 (16 << 10)

static void piece_read(struct task *task)
{
	struct file_source *source = container_of(task, struct file_source, read.task);
	struct write_op *write = source->write;
	int len = io_take(&source->read);

	if (write->state == WRITE_FINISHED) {
		write_queue_callback(write);
	} else if (len > 0) {
		file_source_advance(source, len);
		write->single_iov = (struct iovec){ source->piece, len };
		output_schedule(write->stream);
	} else {
		/* Later writes would be taken for the missing bytes, so the stream must fail. */
		write->op.aborted = write->op.aborted ?: len ?: -ENODATA;
		stream_fail(write->stream, -ECONNABORTED);
	}
}

static void put_piece(struct file_source *source, struct fin_loop *loop)
{
	struct stream_totals *totals = stream_totals(source->write->stream);

	totals->large_file_pieces -= source->piece && source->read.len > SMALL_PIECE;
	block_put(&loop->blocks, source->piece);
	source->piece = NULL;
}

static size_t piece_size(const struct write_op *write)
{
	if (stream_totals(write->stream)->large_file_pieces < MAX_LARGE_PIECES)
		return LARGE_PIECE;
	return write->stream->filter ? FILTERED_PIECE : SMALL_PIECE;
}

/* Read the next piece, unless that is under way. The output is scheduled when it is there. */
void file_refill(struct write_op *write)
{
	struct file_source *source = write->op.block;
	struct fin_loop *loop = write->op.loop;

	if (io_is_busy(&source->read))
		return;
	put_piece(source, loop);
	source->read.len = min_size(write->left, piece_size(write));
	source->read.buf = source->piece = block_get(&loop->blocks, source->read.len);
	stream_totals(write->stream)->large_file_pieces += source->piece &&
							   source->read.len > SMALL_PIECE;
	if (source->piece)
		io_submit(&loop->io, &source->read);
	else
		io_complete_now(&loop->io, &source->read, -ENOMEM);
}

/* Read the next piece while a filter's output is sent, unless too many large pieces are in use. */
void file_read_ahead(struct write_op *write)
{
	struct file_source *source = write->op.block;
	struct fin_loop *loop = write->op.loop;

	if (io_is_busy(&source->read))
		return;
	put_piece(source, loop);
	if (stream_totals(write->stream)->large_file_pieces < MAX_LARGE_PIECES)
		file_refill(write);
}

/* Returns false if a read is in flight: then write_queue_callback() is called again at its end. */
bool file_release(struct write_op *write)
{
	struct file_source *source = write->op.block;
	struct fin_loop *loop = write->op.loop;

	if (io_is_busy(&source->read)) {
		io_cancel(&loop->io, &source->read);
		return false;
	}
	put_piece(source, loop);
	if (source->pipe)
		pipe_put(loop, &stream_totals(write->stream)->pipes, source->pipe);
	else
		fd_put(&loop->fds, source->read.fd);
	return true;
}

static fin_op enqueue_source(struct write_op *write, struct file_source model, size_t len,
			     const char *name)
{
	struct file_source *source = write->op.block;

	*source = model;
	source->write = write;
	task_init(&source->read.task, piece_read);
	zero_copy_init(source, len);
	write->op.name = name;
	write->kind = WRITE_FILE;
	return write_enqueue(write, len);
}

fin_op fin_stream_send_file(struct fin_stream *stream, int fd, int64_t offset, size_t len,
			    fin_result_cb cb, void *ctx)
{
	int err = -EINVAL;
	struct write_op *write = NULL;

	if (offset >= 0 && len <= (size_t)(INT64_MAX - offset))
		write = write_new(stream, sizeof(struct file_source), cb, ctx, &err);
	if (!write)
		return err;
	err = fd_hold(&stream_loop(stream)->fds, fd);
	if (err) {
		op_free(&write->op);
		return err;
	}
	return enqueue_source(
		write,
		(struct file_source){ .read = { .kind = IO_READ, .fd = fd, .offset = offset } },
		len, __func__);
}

fin_op fin_stream_write_pipe(struct fin_stream *stream, struct fin_pipe *pipe, fin_result_cb cb,
			     void *ctx)
{
	struct pipe_pool *pipes = &stream_totals(stream)->pipes;
	struct file_source source = {
		.read = { .kind = IO_READ, .hints = IO_POLLABLE, .offset = IO_POSITION },
		.pipe = pipe,
	};
	int err = -EINVAL;
	struct write_op *write = pipe && pipe == pipes->offered ?
					 write_new(stream, sizeof(source), cb, ctx, &err) :
					 NULL;

	if (!write)
		return err;
	pipes->offered = NULL;
	source.read.fd = pipe->read_fd;
	return enqueue_source(write, source, pipe->len, __func__);
}
