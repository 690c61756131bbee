// SPDX-License-Identifier: MIT
/* Making, removing and following names. */
#include <limits.h>

#include "fs/fs.h"

fin_op fin_fs_rename(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		     void *ctx)
{
	return FS_START(.kind = IO_RENAME, .args.path = from, .args.to_path = to, .cb = cb);
}

fin_op fin_fs_unlink(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, .args.path = path, .cb = cb);
}

fin_op fin_fs_mkdir(struct fin_loop *loop, const char *path, mode_t mode, fin_result_cb cb,
		    void *ctx)
{
	return FS_START(.kind = IO_MKDIR, .args.path = path, .args.mode = mode, .cb = cb);
}

fin_op fin_fs_rmdir(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, .args.path = path, .args.flags = AT_REMOVEDIR, .cb = cb);
}

fin_op fin_fs_link(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		   void *ctx)
{
	return FS_START(.kind = IO_LINK, .args.path = from, .args.to_path = to, .cb = cb);
}

fin_op fin_fs_symlink(struct fin_loop *loop, const char *target, const char *path, fin_result_cb cb,
		      void *ctx)
{
	return FS_START(.kind = IO_SYMLINK, .args.path = target, .args.to_path = path, .cb = cb);
}

fin_op fin_fs_readlink(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.kind = IO_READLINK, .args.path = path, .out_size = PATH_MAX + 1,
			.report = fs_report_contents, .contents_cb = cb);
}

fin_op fin_fs_realpath(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.kind = IO_REALPATH, .args.path = path, .out_size = PATH_MAX,
			.report = fs_report_contents, .contents_cb = cb);
}

fin_op fin_fs_mkdirat(struct fin_loop *loop, int dirfd, const char *path, mode_t mode,
		      fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_MKDIR, IN_FOLDER(dirfd), .args.path = path, .args.mode = mode,
			.cb = cb);
}

fin_op fin_fs_unlinkat(struct fin_loop *loop, int dirfd, const char *path, int flags,
		       fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, IN_FOLDER(dirfd), .args.path = path, .args.flags = flags,
			.cb = cb);
}

fin_op fin_fs_renameat(struct fin_loop *loop, int from_dirfd, const char *from, int to_dirfd,
		       const char *to, unsigned int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_RENAME, IN_FOLDER(from_dirfd), .args.path = from,
			TO_FOLDER(to_dirfd), .args.to_path = to, .args.flags = (int)flags,
			.cb = cb);
}

fin_op fin_fs_linkat(struct fin_loop *loop, int from_dirfd, const char *from, int to_dirfd,
		     const char *to, int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_LINK, IN_FOLDER(from_dirfd), .args.path = from,
			TO_FOLDER(to_dirfd), .args.to_path = to, .args.flags = flags, .cb = cb);
}

fin_op fin_fs_symlinkat(struct fin_loop *loop, const char *target, int dirfd, const char *path,
			fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_SYMLINK, .args.path = target, IN_FOLDER(dirfd),
			.args.to_path = path, .cb = cb);
}

fin_op fin_fs_readlinkat(struct fin_loop *loop, int dirfd, const char *path, fin_contents_cb cb,
			 void *ctx)
{
	return FS_START(.kind = IO_READLINK, IN_FOLDER(dirfd), .args.path = path,
			.out_size = PATH_MAX + 1, .report = fs_report_contents, .contents_cb = cb);
}
