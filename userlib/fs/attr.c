// SPDX-License-Identifier: MIT
/* Reading and setting attributes, extended ones too. */
#include <linux/limits.h>

#include "fs/fs.h"

static void report_stat(const struct fs_call *call, ssize_t result)
{
	call->stat_cb(call->ctx, result ? NULL : call->args.out, (int)result);
}

#define STATX .kind = IO_STATX, .out_size = sizeof(struct statx), .report = report_stat

fin_op fin_fs_stat(struct fin_loop *loop, const char *path, fin_stat_cb cb, void *ctx)
{
	return FS_START(STATX, .args.path = path, .args.flags = AT_NO_AUTOMOUNT, .stat_cb = cb);
}

fin_op fin_fs_lstat(struct fin_loop *loop, const char *path, fin_stat_cb cb, void *ctx)
{
	return FS_START(STATX, .args.path = path,
			.args.flags = AT_NO_AUTOMOUNT | AT_SYMLINK_NOFOLLOW, .stat_cb = cb);
}

fin_op fin_fs_fstat(struct fin_loop *loop, int fd, fin_stat_cb cb, void *ctx)
{
	return FS_START(STATX, ON_FD(fd), .args.path = "", .args.flags = AT_EMPTY_PATH,
			.stat_cb = cb);
}

static void report_statfs(const struct fs_call *call, ssize_t result)
{
	call->statfs_cb(call->ctx, result ? NULL : call->args.out, (int)result);
}

fin_op fin_fs_statfs(struct fin_loop *loop, const char *path, fin_statfs_cb cb, void *ctx)
{
	return FS_START(.kind = IO_STATFS, .args.path = path, .out_size = sizeof(struct statfs),
			.report = report_statfs, .statfs_cb = cb);
}

fin_op fin_fs_access(struct fin_loop *loop, const char *path, int mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_ACCESS, .args.path = path, .args.mode = mode, .cb = cb);
}

fin_op fin_fs_chmod(struct fin_loop *loop, const char *path, mode_t mode, fin_result_cb cb,
		    void *ctx)
{
	return FS_START(.kind = IO_CHMOD, .args.path = path, .args.mode = mode, .cb = cb);
}

fin_op fin_fs_fchmod(struct fin_loop *loop, int fd, mode_t mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FCHMOD, ON_FD(fd), .args.mode = mode, .cb = cb);
}

fin_op fin_fs_chown(struct fin_loop *loop, const char *path, uid_t uid, gid_t gid, fin_result_cb cb,
		    void *ctx)
{
	return FS_START(.kind = IO_CHOWN, .args.path = path, .args.uid = uid, .args.gid = gid,
			.cb = cb);
}

fin_op fin_fs_fchown(struct fin_loop *loop, int fd, uid_t uid, gid_t gid, fin_result_cb cb,
		     void *ctx)
{
	return FS_START(.kind = IO_FCHOWN, ON_FD(fd), .args.uid = uid, .args.gid = gid, .cb = cb);
}

fin_op fin_fs_lchown(struct fin_loop *loop, const char *path, uid_t uid, gid_t gid,
		     fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_CHOWN, .args.path = path, .args.flags = AT_SYMLINK_NOFOLLOW,
			.args.uid = uid, .args.gid = gid, .cb = cb);
}

static struct timespec time_or_now(const struct timespec *times, int index)
{
	return times ? times[index] : (struct timespec){ .tv_nsec = UTIME_NOW };
}

#define TIMES(given) .args.times = { time_or_now(given, 0), time_or_now(given, 1) }

fin_op fin_fs_utime(struct fin_loop *loop, const char *path, const struct timespec times[2],
		    fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UTIME, TIMES(times), .args.path = path, .cb = cb);
}

fin_op fin_fs_futime(struct fin_loop *loop, int fd, const struct timespec times[2],
		     fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FUTIME, TIMES(times), ON_FD(fd), .cb = cb);
}

fin_op fin_fs_lutime(struct fin_loop *loop, const char *path, const struct timespec times[2],
		     fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UTIME, TIMES(times), .args.path = path,
			.args.flags = AT_SYMLINK_NOFOLLOW, .cb = cb);
}

fin_op fin_fs_statat(struct fin_loop *loop, int dirfd, const char *path, int flags, fin_stat_cb cb,
		     void *ctx)
{
	return FS_START(STATX, IN_DIR(dirfd), .args.path = path,
			.args.flags = flags | AT_NO_AUTOMOUNT, .stat_cb = cb);
}

fin_op fin_fs_accessat(struct fin_loop *loop, int dirfd, const char *path, int mode, int flags,
		       fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_ACCESS, IN_DIR(dirfd), .args.path = path, .args.mode = mode,
			.args.flags = flags, .cb = cb);
}

fin_op fin_fs_chmodat(struct fin_loop *loop, int dirfd, const char *path, mode_t mode, int flags,
		      fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_CHMOD, IN_DIR(dirfd), .args.path = path, .args.mode = mode,
			.args.flags = flags, .cb = cb);
}

fin_op fin_fs_chownat(struct fin_loop *loop, int dirfd, const char *path, uid_t uid, gid_t gid,
		      int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_CHOWN, IN_DIR(dirfd), .args.path = path, .args.uid = uid,
			.args.gid = gid, .args.flags = flags, .cb = cb);
}

fin_op fin_fs_utimeat(struct fin_loop *loop, int dirfd, const char *path,
		      const struct timespec times[2], int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UTIME, TIMES(times), IN_DIR(dirfd), .args.path = path,
			.args.flags = flags, .cb = cb);
}

/* There is room for the most that Linux returns, so one call is always enough. */
#define YIELDS(most) .out_size = (most) + 1, .report = fs_report_contents, .contents_cb = cb
#define VALUE	     .args.data = value, .args.size = (int64_t)len, .args.flags = flags

/* For an extended attribute, a call without a path is on its descriptor, and to_path is the name. */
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
