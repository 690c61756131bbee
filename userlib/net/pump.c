// SPDX-License-Identifier: MIT
/*
 * Moving input to a file. One buffer is filled while the other is written, and nothing is read
 * while both are taken. A read or a write is in flight until the pump ends.
 */
#include <fcntl.h>

#include <finloop/extend.h>

#include "net/stream.h"

#define PUMP_BUFFER_SIZE (128 << 10)

enum pump_state {
	PUMP_READING,
	PUMP_DRAINING, /* The input has ended or failed, and what it gave is still written. */
	PUMP_STOPPING, /* A write has failed, or the pump is cancelled. */
};

/* It is the block of its operation, whose io does the writes. */
struct pump {
	struct op *op;
	struct fin_pump_source type;
	void *source;
	uint64_t limit;
	bool exact; /* The limit is the length of the input, and nothing beyond it is read. */

	enum pump_state state;
	int error;
	uint64_t received;
	fin_op read; /* 0 unless one is in flight. */
	char *filling;
	size_t filled;
	char *writing; /* NULL unless a write is in flight. */
};

static void advance(struct pump *pump);

static void end_input(struct pump *pump, int error)
{
	if (pump->state != PUMP_READING)
		return;
	pump->state = PUMP_DRAINING;
	pump->error = error;
}

static void stop(struct pump *pump, int error)
{
	if (pump->state == PUMP_STOPPING)
		return;
	pump->state = PUMP_STOPPING;
	pump->error = pump->error ?: error;
	fin_op_cancel(pump->op->loop, pump->read);
	if (pump->writing)
		op_cancel_io(pump->op);
}

static void was_read(void *ctx, ssize_t len)
{
	struct pump *pump = ctx;
	uint64_t allowed = pump->limit - pump->received;

	pump->read = 0;
	if (len > 0) {
		size_t kept = (uint64_t)len < allowed ? (size_t)len : allowed;

		pump->filled += kept;
		pump->received += kept;
		if (kept < (size_t)len)
			end_input(pump, -EMSGSIZE);
		else if (pump->exact && kept == allowed)
			end_input(pump, 0);
	} else {
		end_input(pump, !len && pump->exact ? -FIN_EHANGUP : (int)len);
	}
	advance(pump);
}

static int start_read(struct pump *pump)
{
	uint64_t allowed = pump->limit - pump->received;
	size_t len = PUMP_BUFFER_SIZE - pump->filled;
	fin_op read;

	/* One byte beyond the limit tells input that is too long from input that just fits. */
	if (allowed < len)
		len = allowed + !pump->exact;
	if (!pump->filling)
		pump->filling = block_get(&pump->op->loop->blocks, len);
	if (!pump->filling)
		return -ENOMEM;
	read = pump->type.read(pump->source, pump->filling + pump->filled, len, was_read, pump);
	if (read < 0)
		return (int)read;
	pump->read = read;
	return 0;
}

/* A short write is continued, so that the next one fails with the cause. */
static void was_written(struct task *task)
{
	struct op *op = op_of(task);
	struct pump *pump = op->block;
	int len = op_take_result(op);

	if (len > 0) {
		op->io.buf = (char *)op->io.buf + len;
		op->io.len -= len;
		if (op->io.offset != IO_POSITION)
			op->io.offset += len;
	}
	if (len > 0 && op->io.len && pump->state != PUMP_STOPPING) {
		op_submit(op);
		return;
	}
	block_put(&op->loop->blocks, pump->writing);
	pump->writing = NULL;
	if (len < 0 || op->io.len)
		stop(pump, len < 0 ? len : -EIO);
	advance(pump);
}

static void start_write(struct pump *pump)
{
	struct io *io = &pump->op->io;

	io->kind = IO_WRITE;
	io->buf = pump->writing = pump->filling;
	io->len = pump->filled;
	pump->filling = NULL;
	pump->filled = 0;
	op_submit(pump->op);
}

static bool can_write(const struct pump *pump)
{
	if (pump->writing)
		return false;
	if (pump->state == PUMP_READING)
		return pump->filled == PUMP_BUFFER_SIZE;
	return pump->state == PUMP_DRAINING && pump->filled;
}

static void free_resources(struct pump *pump)
{
	block_put(&pump->op->loop->blocks, pump->filling);
	fd_put(&pump->op->loop->fds, pump->op->io.fd);
}

static void advance(struct pump *pump)
{
	if (can_write(pump))
		start_write(pump);
	if (pump->state == PUMP_READING && !pump->read && pump->filled < PUMP_BUFFER_SIZE) {
		int err = start_read(pump);

		if (err)
			end_input(pump, err);
		if (can_write(pump))
			start_write(pump);
	}
	if (pump->read || pump->writing)
		return;
	free_resources(pump);
	if (pump->type.release)
		pump->type.release(pump->source);
	op_finish(pump->op, pump->error ?: (ssize_t)pump->received);
}

static void abort_pump(struct op *op)
{
	stop(op->block, op->aborted);
}

static const struct op_type pump_type = { .name = "fin_pump", .abort = abort_pump };

static int begin(struct pump *pump)
{
	if (!pump->exact || pump->limit)
		return start_read(pump);
	/* There is nothing to read, so an empty write brings the callback. */
	pump->filling = block_get(&pump->op->loop->blocks, 1);
	if (!pump->filling)
		return -ENOMEM;
	end_input(pump, 0);
	start_write(pump);
	return 0;
}

static bool is_direct(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags >= 0 && (flags & O_DIRECT) && !S_ISFIFO(fd_type(fd));
}

static fin_op start(struct fin_loop *loop, struct pump *model, int fd, int64_t offset,
		    fin_result_cb cb, void *ctx)
{
	int err = -EINVAL;
	/* The last piece, at least, would not be aligned for direct I/O. */
	bool is_valid = offset >= IO_POSITION && !is_direct(fd);
	struct op *op = !is_valid ? NULL : op_new(loop, &pump_type, was_written, &err);

	if (!op)
		return err;
	model->op = op;
	op->io.fd = fd;
	op->io.offset = offset;
	op->cb = cb;
	op->ctx = ctx;
	op->block = block_copy(&loop->blocks, model, sizeof(*model));
	err = op->block ? fd_hold(&loop->fds, fd) : -ENOMEM;
	if (!err) {
		err = begin(op->block);
		if (!err)
			return op_number(op);
		free_resources(op->block);
	}
	op_free(op);
	return err;
}

fin_op fin_pump(struct fin_loop *loop, const struct fin_pump_source *type, void *source, int fd,
		int64_t offset, uint64_t max_len, fin_result_cb cb, void *ctx)
{
	struct pump pump = { .source = source, .limit = max_len };
	int err = fin_opts_read(&pump.type, sizeof(pump.type), type);

	if (err || !pump.type.read)
		return err ?: -EINVAL;
	return start(loop, &pump, fd, offset, cb, ctx);
}

static fin_op read_stream(void *stream, void *buf, size_t len, fin_result_cb cb, void *ctx)
{
	/* A close between two reads gives what a close during one does. */
	if (stream_is_ending(stream))
		return -ECANCELED;
	return read_start(stream, buf, len, cb, ctx);
}

static void release_stream(void *source)
{
	struct fin_stream *stream = source;

	stream->is_pumped = false;
	handle_put(&stream->handle);
}

static fin_op pump_stream(struct fin_stream *stream, int fd, int64_t offset, uint64_t limit,
			  bool exact, fin_result_cb cb, void *ctx)
{
	struct pump pump = { .type = { .read = read_stream, .release = release_stream },
			     .source = stream,
			     .limit = limit,
			     .exact = exact };
	fin_op op;

	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	if (stream->is_pumped)
		return -EBUSY;
	op = start(stream_loop(stream), &pump, fd, offset, cb, ctx);
	if (op < 0)
		return op;
	handle_hold(&stream->handle);
	stream->is_pumped = true;
	return op;
}

fin_op fin_stream_pump(struct fin_stream *stream, int fd, int64_t offset, uint64_t max_len,
		       fin_result_cb cb, void *ctx)
{
	return pump_stream(stream, fd, offset, max_len, false, cb, ctx);
}

fin_op fin_stream_pump_exactly(struct fin_stream *stream, int fd, int64_t offset, uint64_t len,
			       fin_result_cb cb, void *ctx)
{
	return pump_stream(stream, fd, offset, len, true, cb, ctx);
}
