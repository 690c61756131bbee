// SPDX-License-Identifier: MIT
/* Opening, closing, syncing and sizing a file. */
#include <linux/openat2.h>

#include "fs/fs.h"
#include "loop/fd.h"

#define BENEATH_TRIES 16

fin_op fin_fs_open(struct fin_loop *loop, const char *path, int flags, mode_t mode,
		   fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_OPEN, .path = path, .flags = flags | O_CLOEXEC, .mode = mode,
			.cb = cb);
}

/* The kernel gives up on a ".." if anything at all was renamed meanwhile. */
static bool try_beneath(struct fs_call *call, ssize_t last_result)
{
	bool creates = (call->flags & O_CREAT) || (call->flags & O_TMPFILE) == O_TMPFILE;

	*(struct open_how *)call->out = (struct open_how){
		.flags = call->flags,
		.mode = creates ? call->mode & 07777 : 0,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS,
	};
	return !call->tries || (last_result == -EAGAIN && call->tries < BENEATH_TRIES);
}

fin_op fin_fs_open_beneath(struct fin_loop *loop, int dirfd, const char *path, int flags,
			   mode_t mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_OPEN_HOW, .nr_fds = dirfd != AT_FDCWD, .fds = { dirfd },
			.path = path, .flags = flags | O_CLOEXEC, .mode = mode,
			.out_size = sizeof(struct open_how), .try = try_beneath, .cb = cb);
}

static void closed(struct task *task)
{
	struct op *op = op_of(task);

	op_finish(op, io_take(&op->io));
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
	err = fd_close_when_unused(loop, op);
	if (err) {
		op_free(op);
		return err;
	}
	return op_number(op);
}

fin_op fin_fs_fsync(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FSYNC, ON_FD(fd), .cb = cb);
}

fin_op fin_fs_fdatasync(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FDATASYNC, ON_FD(fd), .cb = cb);
}

fin_op fin_fs_ftruncate(struct fin_loop *loop, int fd, int64_t len, fin_result_cb cb, void *ctx)
{
	if (len < 0)
		return -EINVAL;
	return FS_START(.kind = IO_FTRUNCATE, ON_FD(fd), .size = len, .cb = cb);
}

static ssize_t run_truncate(struct fs_call *call)
{
	return truncate(call->path, (off_t)call->size);
}

fin_op fin_fs_truncate(struct fin_loop *loop, const char *path, int64_t len, fin_result_cb cb,
		       void *ctx)
{
	return FS_START(.run = run_truncate, .path = path, .size = len, .cb = cb);
}

fin_op fin_fs_fallocate(struct fin_loop *loop, int fd, int mode, int64_t offset, int64_t len,
			fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FALLOCATE, ON_FD(fd), .flags = mode, .offsets = { offset },
			.size = len, .cb = cb);
}
