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

static void report_text(const struct fs_call *call, ssize_t len)
{
	if (len >= 0)
		((char *)call->args.out)[len] = '\0';
	call->contents_cb(call->ctx, len < 0 ? NULL : call->args.out, len);
}

fin_op fin_fs_readlink(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.kind = IO_READLINK, .args.path = path, .out_size = PATH_MAX + 1,
			.report = report_text, .contents_cb = cb);
}

fin_op fin_fs_realpath(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.kind = IO_REALPATH, .args.path = path, .out_size = PATH_MAX,
			.report = report_text, .contents_cb = cb);
}
