// SPDX-License-Identifier: MIT
/* Opening, closing, syncing and sizing a file. */
#include "fs/fs.h"

#define PATH_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define OTHER_FLAGS                                                                           \
	(O_ACCMODE | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_APPEND | O_NONBLOCK | O_SYNC | \
	 O_ASYNC | O_DIRECT | O_NOATIME | O_LARGEFILE)

/* open() ignores the flags that mean nothing, where openat2() refuses them. */
static int meaningful_flags(int flags)
{
	int known = PATH_FLAGS;

	if (!(flags & O_PATH))
		known |= OTHER_FLAGS | O_TMPFILE;
	return flags & known;
}

fin_op fin_fs_open(struct fin_loop *loop, const char *path, int flags, mode_t mode,
		   fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_OPEN, .args.path = path, .args.flags = flags | O_CLOEXEC,
			.args.mode = mode, .cb = cb);
}

fin_op fin_fs_openat(struct fin_loop *loop, int dirfd, const char *path, int flags, mode_t mode,
		     fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_OPEN, IN_FOLDER(dirfd), .args.path = path,
			.args.flags = flags | O_CLOEXEC, .args.mode = mode, .cb = cb);
}

fin_op fin_fs_open_beneath(struct fin_loop *loop, int dirfd, const char *path, int flags,
			   mode_t mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_OPEN_BENEATH, IN_FOLDER(dirfd), .args.path = path,
			.args.flags = meaningful_flags(flags | O_CLOEXEC), .args.mode = mode,
			.cb = cb);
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
	return FS_START(.kind = IO_FTRUNCATE, ON_FD(fd), .args.size = len, .cb = cb);
}

fin_op fin_fs_truncate(struct fin_loop *loop, const char *path, int64_t len, fin_result_cb cb,
		       void *ctx)
{
	return FS_START(.kind = IO_TRUNCATE, .args.path = path, .args.size = len, .cb = cb);
}

fin_op fin_fs_fallocate(struct fin_loop *loop, int fd, int mode, int64_t offset, int64_t len,
			fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FALLOCATE, ON_FD(fd), .args.flags = mode, .args.offset = offset,
			.args.size = len, .cb = cb);
}
