// SPDX-License-Identifier: MIT
/* Opening, syncing and sizing a file, and advising or bypassing the page cache. */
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
	return FS_START(.kind = IO_OPEN, IN_DIR(dirfd), .args.path = path,
			.args.flags = flags | O_CLOEXEC, .args.mode = mode, .cb = cb);
}

fin_op fin_fs_open_beneath(struct fin_loop *loop, int dirfd, const char *path, int flags,
			   mode_t mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_OPEN_BENEATH, IN_DIR(dirfd), .args.path = path,
			.args.flags = meaningful_flags(flags | O_CLOEXEC), .args.mode = mode,
			.cb = cb);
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

fin_op fin_fs_fadvise(struct fin_loop *loop, int fd, int64_t offset, int64_t len, int advice,
		      fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FADVISE, ON_FD(fd), .args.offset = offset, .args.size = len,
			.args.flags = advice, .cb = cb);
}

static ssize_t run_direct_alignment(struct fs_call *call)
{
	struct statx st;

	if (statx(call->fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &st))
		return -1;
	if (!(st.stx_mask & STATX_DIOALIGN))
		return set_errno(-EOPNOTSUPP);
	if (!st.stx_dio_offset_align)
		return set_errno(-EINVAL);
	return st.stx_dio_mem_align > st.stx_dio_offset_align ? st.stx_dio_mem_align :
								st.stx_dio_offset_align;
}

fin_op fin_fs_direct_alignment(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_direct_alignment, ON_FD(fd), .cb = cb);
}
