// SPDX-License-Identifier: MIT
/* Running a struct fs_call: copying its arguments, holding its descriptors, calling back. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/fs.h"
#include "loop/fd.h"

struct call_op {
	struct op op;
	ssize_t result; /* of run(), which may not fit the io's */
};

OP_FITS(struct call_op);

static const struct op_type call_type = { .abort = op_cancel_io };

/* With its NUL; 0 for none; more than PATH_MAX if it is too long. */
static size_t path_size(const char *path)
{
	return path ? strnlen(path, PATH_MAX) + 1 : 0;
}

/* Keep a copy of @path in op->block. */
int fs_copy_path(struct op *op, const char *path)
{
	size_t size = path_size(path);

	if (size > PATH_MAX)
		return -ENAMETOOLONG;
	op->block = block_copy(&op->loop->blocks, path, size);
	return op->block ? 0 : -ENOMEM;
}

static int copy_call(struct op *op, const struct fs_call *theirs)
{
	size_t size = path_size(theirs->path), size2 = path_size(theirs->path2);
	struct fs_call *call;
	char *paths;

	if (size > PATH_MAX || size2 > PATH_MAX)
		return -ENAMETOOLONG;
	call = block_get(&op->loop->blocks, sizeof(*call) + theirs->out_size + size + size2);
	if (!call)
		return -ENOMEM;
	*call = *theirs;
	call->out = call + 1;
	paths = (char *)call->out + call->out_size;
	if (call->path)
		call->path = memcpy(paths, call->path, size);
	if (call->path2)
		call->path2 = memcpy(paths + size, call->path2, size2);
	op->block = call;
	return 0;
}

static int hold_fds(struct fin_loop *loop, const struct fs_call *call)
{
	int err = call->nr_fds ? fd_hold(loop, call->fds[0]) : 0;

	if (!err && call->nr_fds == 2) {
		err = fd_hold(loop, call->fds[1]);
		if (err)
			fd_put(loop, call->fds[0]);
	}
	return err;
}

static int run_on_worker(struct io *io)
{
	struct call_op *op = op_of(io);
	struct fs_call *call = op->op.block;

	op->result = call->run(call);
	return op->result < 0 ? -errno : 0;
}

static void describe(struct io *io, const struct fs_call *call)
{
	if (call->run) {
		io->kind = IO_FILE_CALL;
		io->call = run_on_worker;
		return;
	}
	io->kind = call->kind;
	io->fd = call->nr_fds ? call->fds[0] : AT_FDCWD;
	io->flags = call->flags;
	io->len = call->mode;
	if (call->path) {
		io->path = call->path;
		io->addr = call->path2 ? (void *)call->path2 : call->out;
	} else {
		io->offset = call->offsets[0];
		io->size = call->size;
	}
}

static bool try(struct op *op, ssize_t last_result)
{
	struct fs_call *call = op->block;
	bool wanted = call->try ? call->try(call, last_result) : !call->tries;

	if (!wanted || op->aborted)
		return false;
	call->tries++;
	io_submit(op->loop, &op->io);
	return true;
}

/* Nobody wants the result. If that is a descriptor, it must not leak. */
static void discard(struct fin_loop *loop, const struct fs_call *call, ssize_t result)
{
	bool is_fd = result >= 0 && (call->kind == IO_OPEN || call->kind == IO_OPEN_HOW);

	if (is_fd && fin_fs_close(loop, (int)result, NULL, NULL) < 0)
		close((int)result);
}

static void called(struct task *task)
{
	struct call_op *op = op_of(task);
	struct fin_loop *loop = op->op.loop;
	struct fs_call *call = op->op.block;
	ssize_t result = op_take_result(&op->op) ?: op->result;

	if (result < 0 && try(&op->op, result))
		return;
	for (int i = 0; i < call->nr_fds; i++)
		fd_put(loop, call->fds[i]);
	op->op.block = NULL;
	op_free(&op->op);
	if (!call->cb)
		discard(loop, call, result);
	else if (call->report)
		call->report(call, result);
	else
		call->cb(call->ctx, result);
	block_put(&loop->blocks, call);
}

fin_op fs_start(struct fin_loop *loop, const struct fs_call *call)
{
	int err;
	struct call_op *op = op_new(loop, &call_type, called, &err);

	if (!op)
		return err;
	err = copy_call(&op->op, call) ?: hold_fds(loop, call);
	if (err) {
		op_free(&op->op);
		return err;
	}
	op->op.name = call->name;
	op->result = 0;
	describe(&op->op.io, op->op.block);
	try(&op->op, 0);
	return op_number(&op->op);
}
