// SPDX-License-Identifier: MIT
/* Reading, writing and closing. These are the hot path, so they do without a struct fs_call. */
#include <limits.h>

#include "fs/fs.h"
#include "util/iov.h"

struct transfer {
	struct op op;
	size_t done;
	size_t left;
};

OP_FITS(struct transfer);

static const struct op_type transfer_type = { .abort = op_cancel_io };

/* Why a write stopped short. Its callback has room only for the count. */
static _Thread_local int last_write_error;

/* Call this on the loop's thread, just before the callback. */
void fs_set_write_error(int error)
{
	last_write_error = error;
}

int fin_fs_write_error(void)
{
	return last_write_error;
}

/* Step an IO_WRITE or IO_WRITEV past what was written. Returns whether any is left. */
static bool io_advance_write(struct io *io, size_t *left, size_t written)
{
	*left -= written;
	if (io->offset != IO_POSITION)
		io->offset += (int64_t)written;
	if (io->kind == IO_WRITE) {
		io->buf = (char *)io->buf + written;
		io->len = min_size(*left, IO_MAX_LEN);
	} else if (*left) {
		struct iovec *rest = iov_skip(io->buf, written);

		io->len -= rest - (struct iovec *)io->buf;
		io->buf = rest;
	}
	return *left;
}

static int write_error(const struct transfer *transfer, int last_result)
{
	if (last_result < 0)
		return last_result;
	if (!transfer->left)
		return 0;
	return transfer->op.aborted ?: -EIO;
}

static void transferred(struct task *task)
{
	struct transfer *transfer = op_of(task);
	struct op *op = &transfer->op;
	int result = op_take_result(op);

	if (result > 0) {
		transfer->done += result;
		if (transfer->left && io_advance_write(&op->io, &transfer->left, result) &&
		    !op->aborted) {
			op_submit(op);
			return;
		}
	}
	fd_put(&op->loop->fds, op->io.fd);
	if (io_has(&op->io, IO_OUTPUT))
		fs_set_write_error(write_error(transfer, result));
	op_finish(op, transfer->done ? (ssize_t)transfer->done : result);
}

static int describe(struct transfer *transfer, enum io_kind kind, const void *addr, size_t len)
{
	struct op *op = &transfer->op;
	ssize_t total = (ssize_t)len;

	op->io.kind = kind;
	op->io.buf = (void *)addr;
	op->io.len = min_size(len, IO_MAX_LEN);
	if (kind == IO_READV || kind == IO_WRITEV) {
		total = len > IOV_MAX ? -EINVAL : iov_total(addr, len);
		if (total < 0)
			return (int)total;
		op->block = block_copy(&op->loop->blocks, addr, len * sizeof(struct iovec));
		if (!op->block)
			return -ENOMEM;
		op->io.buf = op->block;
	}
	transfer->done = 0;
	transfer->left = kind == IO_WRITE || kind == IO_WRITEV ? total : 0;
	return 0;
}

static fin_op start(struct fin_loop *loop, const char *name, enum io_kind kind, int fd,
		    const void *addr, size_t len, int64_t offset, fin_result_cb cb, void *ctx)
{
	int err;
	struct transfer *transfer = op_new(loop, &transfer_type, transferred, &err);
	struct op *op = (struct op *)transfer;

	if (!transfer)
		return err;
	op->io.fd = fd;
	op->io.offset = offset;
	err = describe(transfer, kind, addr, len) ?: fd_hold(&loop->fds, fd);
	if (err) {
		op_free(op);
		return err;
	}
	op->name = name;
	op->cb = cb;
	op->ctx = ctx;
	op_submit(op);
	return op_number(op);
}

fin_op fin_fs_read(struct fin_loop *loop, int fd, void *buf, size_t len, int64_t offset,
		   fin_result_cb cb, void *ctx)
{
	return start(loop, __func__, IO_READ, fd, buf, len, offset, cb, ctx);
}

fin_op fin_fs_write(struct fin_loop *loop, int fd, const void *buf, size_t len, int64_t offset,
		    fin_result_cb cb, void *ctx)
{
	return start(loop, __func__, IO_WRITE, fd, buf, len, offset, cb, ctx);
}

fin_op fin_fs_readv(struct fin_loop *loop, int fd, const struct iovec *iov, size_t count,
		    int64_t offset, fin_result_cb cb, void *ctx)
{
	return start(loop, __func__, IO_READV, fd, iov, count, offset, cb, ctx);
}

fin_op fin_fs_writev(struct fin_loop *loop, int fd, const struct iovec *iov, size_t count,
		     int64_t offset, fin_result_cb cb, void *ctx)
{
	return start(loop, __func__, IO_WRITEV, fd, iov, count, offset, cb, ctx);
}

static void closed(struct task *task)
{
	struct op *op = op_of(task);

	op_finish(op, io_take(&op->io));
}

static void submit_close(void *ctx)
{
	struct op *op = ctx;

	fd_end_close(&op->loop->fds, op->io.fd);
	op_submit(op);
}

fin_op fin_fs_close(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx)
{
	int err;
	struct op *op = op_new_despite_shutdown(loop, &op_uncancellable, closed, &err);

	if (!op)
		return err;
	op->io.kind = IO_CLOSE;
	op->io.fd = fd;
	op->cb = cb;
	op->ctx = ctx;
	err = fd_begin_close(&loop->fds, fd, submit_close, op);
	if (!err) {
		submit_close(op);
	} else if (err != -EINPROGRESS) {
		op_free(op);
		return err;
	}
	return op_number(op);
}
