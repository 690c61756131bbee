// SPDX-License-Identifier: MIT
/* Running a struct fs_call: copying its arguments, holding its descriptors, calling back. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/fs.h"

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

static int copy_call(struct op *op, const struct fs_call *theirs)
{
	size_t size = path_size(theirs->args.path), size2 = path_size(theirs->args.to_path);
	struct fs_call *call;
	char *paths;

	if (size > PATH_MAX || size2 > PATH_MAX)
		return -ENAMETOOLONG;
	call = block_get(&op->loop->blocks, sizeof(*call) + theirs->out_size + size + size2);
	if (!call)
		return -ENOMEM;
	*call = *theirs;
	call->args.out = call + 1;
	paths = (char *)call->args.out + call->out_size;
	if (call->args.path)
		call->args.path = memcpy(paths, call->args.path, size);
	if (call->args.to_path)
		call->args.to_path = memcpy(paths + size, call->args.to_path, size2);
	op->block = call;
	return 0;
}

static int hold_fds(struct fd_table *fds, const struct fs_call *call)
{
	int err = call->has_fd ? fd_hold(fds, call->fd) : 0;

	if (err || !call->has_to_fd)
		return err;
	err = fd_hold(fds, call->args.to_fd);
	if (err && call->has_fd)
		fd_put(fds, call->fd);
	return err;
}

static void put_fds(struct fd_table *fds, const struct fs_call *call)
{
	if (call->has_fd)
		fd_put(fds, call->fd);
	if (call->has_to_fd)
		fd_put(fds, call->args.to_fd);
}

static ssize_t run_on_worker(struct io *io)
{
	struct call_op *op = op_of(io);
	struct fs_call *call = op->op.block;

	op->result = call->run(call);
	return op->result < 0 ? -1 : 0;
}

static void describe(struct io *io, struct fs_call *call)
{
	if (!call->has_to_fd)
		call->args.to_fd = AT_FDCWD;
	io->fd = call->has_fd ? call->fd : AT_FDCWD;
	if (call->run) {
		io->kind = call->is_long ? IO_LONG_JOB : IO_FILE_JOB;
		io->job = run_on_worker;
	} else {
		io->kind = call->kind;
		io->file = &call->args;
	}
}

static bool try(struct op *op, ssize_t last_result)
{
	struct fs_call *call = op->block;
	bool wanted = call->try ? call->try(call, last_result) : !call->tries;

	if (!wanted || op->aborted)
		return false;
	call->tries++;
	op_submit(op);
	return true;
}

/* Nobody wants the result. If that is a descriptor, it must not leak. */
static void discard(struct fin_loop *loop, const struct fs_call *call, ssize_t result)
{
	bool is_fd = result >= 0 && !call->run && (io_kinds[call->kind].traits & IO_RETURNS_FD);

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
	if (call->short_error == -ECANCELED && op->op.aborted)
		call->short_error = op->op.aborted;
	put_fds(&loop->fds, call);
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
	err = copy_call(&op->op, call) ?: hold_fds(&loop->fds, call);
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

/* The report of a call that leaves @len bytes in args.out, which has room for a NUL after them. */
void fs_report_contents(const struct fs_call *call, ssize_t len)
{
	if (len >= 0)
		((char *)call->args.out)[len] = '\0';
	call->contents_cb(call->ctx, len < 0 ? NULL : call->args.out, len);
}
