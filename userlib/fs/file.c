// SPDX-License-Identifier: MIT
/* Opening, reading, writing, syncing and closing a file. */
#include <limits.h>
#include <string.h>

#include "fs/fs.h"
#include "loop/fd.h"

struct file_op {
	struct op op;
	size_t done; /* bytes written so far */
	size_t left;
};

OP_FITS(struct file_op);

static const struct op_type file_type = { .abort = op_cancel_io };

/* Keep a copy of @path in op->block. */
int fs_copy_path(struct op *op, const char *path)
{
	size_t len = strnlen(path, PATH_MAX);

	if (len == PATH_MAX)
		return -ENAMETOOLONG;
	op->block = block_copy(&op->loop->blocks, path, len + 1);
	return op->block ? 0 : -ENOMEM;
}

static void report(struct task *task)
{
	struct op *op = op_of(task);

	op_finish(op, op_take_result(op));
}

static void put_fd_and_report(struct task *task)
{
	struct op *op = op_of(task);

	fd_put(op->loop, op->io.fd);
	report(task);
}

static fin_op start(struct op *op, fin_result_cb cb, void *ctx)
{
	op->cb = cb;
	op->ctx = ctx;
	io_submit(op->loop, &op->io);
	return op_number(op);
}

/* @run must end with fd_put(). */
static struct file_op *new_on_fd(struct fin_loop *loop, enum io_kind kind, int fd,
				 void (*run)(struct task *task), int *err)
{
	struct file_op *file = op_new(loop, &file_type, run, err);

	if (!file)
		return NULL;
	*err = fd_hold(loop, fd);
	if (*err) {
		op_free(&file->op);
		return NULL;
	}
	file->op.io.kind = kind;
	file->op.io.fd = fd;
	return file;
}

fin_op fin_fs_open(struct fin_loop *loop, const char *path, int flags, mode_t mode,
		   fin_result_cb cb, void *ctx)
{
	int err;
	struct op *op = op_new(loop, &file_type, report, &err);

	if (!op)
		return err;
	err = fs_copy_path(op, path);
	if (err) {
		op_free(op);
		return err;
	}
	op->io.kind = IO_OPEN;
	op->io.fd = AT_FDCWD;
	op->io.addr = op->block;
	op->io.flags = flags | O_CLOEXEC;
	op->io.len = mode;
	return start(op, cb, ctx);
}

fin_op fin_fs_close(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx)
{
	int err;
	struct op *op = op_new_despite_shutdown(loop, &op_uncancellable, report, &err);

	if (!op)
		return err;
	op->io.kind = IO_CLOSE;
	op->io.fd = fd;
	op->cb = cb;
	op->ctx = ctx;
	err = fd_close_when_unused(loop, &op->io);
	if (err) {
		op_free(op);
		return err;
	}
	return op_number(op);
}

static fin_op transfer(struct file_op *file, const void *buf, size_t len, int64_t offset,
		       fin_result_cb cb, void *ctx)
{
	file->done = 0;
	file->left = len;
	file->op.io.addr = (void *)buf;
	file->op.io.len = min_size(len, IO_MAX_LEN);
	file->op.io.offset = offset;
	return start(&file->op, cb, ctx);
}

fin_op fin_fs_read(struct fin_loop *loop, int fd, void *buf, size_t len, int64_t offset,
		   fin_result_cb cb, void *ctx)
{
	int err;
	struct file_op *file = new_on_fd(loop, IO_READ, fd, put_fd_and_report, &err);

	return file ? transfer(file, buf, len, offset, cb, ctx) : err;
}

static void wrote(struct task *task)
{
	struct file_op *file = op_of(task);
	struct io *io = &file->op.io;
	int result = op_take_result(&file->op);

	if (result > 0) {
		file->done += result;
		file->left -= result;
	}
	if (result > 0 && file->left && !file->op.aborted) {
		io->addr = (char *)io->addr + result;
		io->len = min_size(file->left, IO_MAX_LEN);
		if (io->offset != IO_POSITION)
			io->offset += result;
		io_submit(file->op.loop, io);
		return;
	}
	fd_put(file->op.loop, io->fd);
	op_finish(&file->op, file->done ? (ssize_t)file->done : result);
}

fin_op fin_fs_write(struct fin_loop *loop, int fd, const void *buf, size_t len, int64_t offset,
		    fin_result_cb cb, void *ctx)
{
	int err;
	struct file_op *file = new_on_fd(loop, IO_WRITE, fd, wrote, &err);

	return file ? transfer(file, buf, len, offset, cb, ctx) : err;
}

fin_op fin_fs_fsync(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx)
{
	int err;
	struct file_op *file = new_on_fd(loop, IO_FSYNC, fd, put_fd_and_report, &err);

	return file ? start(&file->op, cb, ctx) : err;
}
