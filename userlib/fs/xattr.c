// SPDX-License-Identifier: MIT
/* Extended attributes. A call without a path is on its descriptor, and to_path holds the name. */
#include <linux/limits.h>

#include "fs/fs.h"

/* There is room for the most that Linux returns, so one call is always enough. */
#define YIELDS(most) .out_size = (most) + 1, .report = fs_report_contents, .contents_cb = cb
#define VALUE	     .args.data = value, .args.size = (int64_t)len, .args.flags = flags

static ssize_t run_get(struct fs_call *call)
{
	const struct file_args *a = &call->args;

	if (call->has_fd)
		return fgetxattr(call->fd, a->to_path, a->out, XATTR_SIZE_MAX);
	return getxattr(a->path, a->to_path, a->out, XATTR_SIZE_MAX);
}

static ssize_t run_set(struct fs_call *call)
{
	const struct file_args *a = &call->args;

	if (call->has_fd)
		return fsetxattr(call->fd, a->to_path, a->data, a->size, a->flags);
	return setxattr(a->path, a->to_path, a->data, a->size, a->flags);
}

static ssize_t run_list(struct fs_call *call)
{
	if (call->has_fd)
		return flistxattr(call->fd, call->args.out, XATTR_LIST_MAX);
	return listxattr(call->args.path, call->args.out, XATTR_LIST_MAX);
}

static ssize_t run_remove(struct fs_call *call)
{
	if (call->has_fd)
		return fremovexattr(call->fd, call->args.to_path);
	return removexattr(call->args.path, call->args.to_path);
}

fin_op fin_fs_getxattr(struct fin_loop *loop, const char *path, const char *name,
		       fin_contents_cb cb, void *ctx)
{
	return FS_START(.run = run_get, .args.path = path, .args.to_path = name,
			YIELDS(XATTR_SIZE_MAX));
}

fin_op fin_fs_fgetxattr(struct fin_loop *loop, int fd, const char *name, fin_contents_cb cb,
			void *ctx)
{
	return FS_START(.run = run_get, ON_FD(fd), .args.to_path = name, YIELDS(XATTR_SIZE_MAX));
}

fin_op fin_fs_setxattr(struct fin_loop *loop, const char *path, const char *name, const void *value,
		       size_t len, int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_set, .args.path = path, .args.to_path = name, VALUE, .cb = cb);
}

fin_op fin_fs_fsetxattr(struct fin_loop *loop, int fd, const char *name, const void *value,
			size_t len, int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_set, ON_FD(fd), .args.to_path = name, VALUE, .cb = cb);
}

fin_op fin_fs_listxattr(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.run = run_list, .args.path = path, YIELDS(XATTR_LIST_MAX));
}

fin_op fin_fs_flistxattr(struct fin_loop *loop, int fd, fin_contents_cb cb, void *ctx)
{
	return FS_START(.run = run_list, ON_FD(fd), YIELDS(XATTR_LIST_MAX));
}

fin_op fin_fs_removexattr(struct fin_loop *loop, const char *path, const char *name,
			  fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_remove, .args.path = path, .args.to_path = name, .cb = cb);
}

fin_op fin_fs_fremovexattr(struct fin_loop *loop, int fd, const char *name, fin_result_cb cb,
			   void *ctx)
{
	return FS_START(.run = run_remove, ON_FD(fd), .args.to_path = name, .cb = cb);
}
