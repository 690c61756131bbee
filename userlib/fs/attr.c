// SPDX-License-Identifier: MIT
/* Reading and setting attributes. */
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
	return FS_START(STATX, IN_FOLDER(dirfd), .args.path = path,
			.args.flags = flags | AT_NO_AUTOMOUNT, .stat_cb = cb);
}

fin_op fin_fs_accessat(struct fin_loop *loop, int dirfd, const char *path, int mode, int flags,
		       fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_ACCESS, IN_FOLDER(dirfd), .args.path = path, .args.mode = mode,
			.args.flags = flags, .cb = cb);
}

fin_op fin_fs_chmodat(struct fin_loop *loop, int dirfd, const char *path, mode_t mode, int flags,
		      fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_CHMOD, IN_FOLDER(dirfd), .args.path = path, .args.mode = mode,
			.args.flags = flags, .cb = cb);
}

fin_op fin_fs_chownat(struct fin_loop *loop, int dirfd, const char *path, uid_t uid, gid_t gid,
		      int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_CHOWN, IN_FOLDER(dirfd), .args.path = path, .args.uid = uid,
			.args.gid = gid, .args.flags = flags, .cb = cb);
}

fin_op fin_fs_utimeat(struct fin_loop *loop, int dirfd, const char *path,
		      const struct timespec times[2], int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UTIME, TIMES(times), IN_FOLDER(dirfd), .args.path = path,
			.args.flags = flags, .cb = cb);
}
