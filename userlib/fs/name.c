// SPDX-License-Identifier: MIT
/* Making, removing and following names. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "fs/fs.h"

fin_op fin_fs_rename(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		     void *ctx)
{
	return FS_START(.kind = IO_RENAME, .path = from, .path2 = to, .cb = cb);
}

fin_op fin_fs_unlink(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, .path = path, .cb = cb);
}

fin_op fin_fs_mkdir(struct fin_loop *loop, const char *path, mode_t mode, fin_result_cb cb,
		    void *ctx)
{
	return FS_START(.kind = IO_MKDIR, .path = path, .mode = mode, .cb = cb);
}

fin_op fin_fs_rmdir(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, .path = path, .flags = AT_REMOVEDIR, .cb = cb);
}

fin_op fin_fs_link(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		   void *ctx)
{
	return FS_START(.kind = IO_LINK, .path = from, .path2 = to, .cb = cb);
}

fin_op fin_fs_symlink(struct fin_loop *loop, const char *target, const char *path, fin_result_cb cb,
		      void *ctx)
{
	return FS_START(.kind = IO_SYMLINK, .path = target, .path2 = path, .cb = cb);
}

static void report_text(const struct fs_call *call, ssize_t len)
{
	if (len >= 0)
		((char *)call->out)[len] = '\0';
	call->contents_cb(call->ctx, len < 0 ? NULL : call->out, len);
}

static ssize_t run_readlink(struct fs_call *call)
{
	return readlink(call->path, call->out, PATH_MAX);
}

fin_op fin_fs_readlink(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.run = run_readlink, .path = path, .out_size = PATH_MAX + 1,
			.report = report_text, .contents_cb = cb);
}

static ssize_t run_realpath(struct fs_call *call)
{
	return realpath(call->path, call->out) ? (ssize_t)strlen(call->out) : -1;
}

fin_op fin_fs_realpath(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.run = run_realpath, .path = path, .out_size = PATH_MAX,
			.report = report_text, .contents_cb = cb);
}
