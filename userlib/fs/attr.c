// SPDX-License-Identifier: MIT
/* Reading and setting attributes. Of these only stat has an opcode. */
#include "fs/fs.h"

static void report_stat(const struct fs_call *call, ssize_t result)
{
	call->stat_cb(call->ctx, result ? NULL : call->out, (int)result);
}

#define STATX .kind = IO_STATX, .out_size = sizeof(struct statx), .report = report_stat

fin_op fin_fs_stat(struct fin_loop *loop, const char *path, fin_stat_cb cb, void *ctx)
{
	return FS_START(STATX, .path = path, .flags = AT_NO_AUTOMOUNT, .stat_cb = cb);
}

fin_op fin_fs_lstat(struct fin_loop *loop, const char *path, fin_stat_cb cb, void *ctx)
{
	return FS_START(STATX, .path = path, .flags = AT_NO_AUTOMOUNT | AT_SYMLINK_NOFOLLOW,
			.stat_cb = cb);
}

fin_op fin_fs_fstat(struct fin_loop *loop, int fd, fin_stat_cb cb, void *ctx)
{
	return FS_START(STATX, ON_FD(fd), .path = "", .flags = AT_EMPTY_PATH, .stat_cb = cb);
}

static ssize_t run_statfs(struct fs_call *call)
{
	return statfs(call->path, call->out);
}

static void report_statfs(const struct fs_call *call, ssize_t result)
{
	call->statfs_cb(call->ctx, result ? NULL : call->out, (int)result);
}

fin_op fin_fs_statfs(struct fin_loop *loop, const char *path, fin_statfs_cb cb, void *ctx)
{
	return FS_START(.run = run_statfs, .path = path, .out_size = sizeof(struct statfs),
			.report = report_statfs, .statfs_cb = cb);
}

static ssize_t run_access(struct fs_call *call)
{
	return access(call->path, (int)call->mode);
}

fin_op fin_fs_access(struct fin_loop *loop, const char *path, int mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_access, .path = path, .mode = mode, .cb = cb);
}

static ssize_t run_chmod(struct fs_call *call)
{
	return call->nr_fds ? fchmod(call->fds[0], call->mode) : chmod(call->path, call->mode);
}

fin_op fin_fs_chmod(struct fin_loop *loop, const char *path, mode_t mode, fin_result_cb cb,
		    void *ctx)
{
	return FS_START(.run = run_chmod, .path = path, .mode = mode, .cb = cb);
}

fin_op fin_fs_fchmod(struct fin_loop *loop, int fd, mode_t mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_chmod, ON_FD(fd), .mode = mode, .cb = cb);
}

static ssize_t run_chown(struct fs_call *call)
{
	if (call->nr_fds)
		return fchown(call->fds[0], call->uid, call->gid);
	return fchownat(AT_FDCWD, call->path, call->uid, call->gid, (int)call->flags);
}

fin_op fin_fs_chown(struct fin_loop *loop, const char *path, uid_t uid, gid_t gid, fin_result_cb cb,
		    void *ctx)
{
	return FS_START(.run = run_chown, .path = path, .uid = uid, .gid = gid, .cb = cb);
}

fin_op fin_fs_fchown(struct fin_loop *loop, int fd, uid_t uid, gid_t gid, fin_result_cb cb,
		     void *ctx)
{
	return FS_START(.run = run_chown, ON_FD(fd), .uid = uid, .gid = gid, .cb = cb);
}

fin_op fin_fs_lchown(struct fin_loop *loop, const char *path, uid_t uid, gid_t gid,
		     fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_chown, .path = path, .flags = AT_SYMLINK_NOFOLLOW, .uid = uid,
			.gid = gid, .cb = cb);
}

static ssize_t run_utime(struct fs_call *call)
{
	if (call->nr_fds)
		return futimens(call->fds[0], call->times);
	return utimensat(AT_FDCWD, call->path, call->times, (int)call->flags);
}

static struct timespec time_or_now(const struct timespec *times, int index)
{
	return times ? times[index] : (struct timespec){ .tv_nsec = UTIME_NOW };
}

#define UTIME(given) .run = run_utime, .times = { time_or_now(given, 0), time_or_now(given, 1) }

fin_op fin_fs_utime(struct fin_loop *loop, const char *path, const struct timespec times[2],
		    fin_result_cb cb, void *ctx)
{
	return FS_START(UTIME(times), .path = path, .cb = cb);
}

fin_op fin_fs_futime(struct fin_loop *loop, int fd, const struct timespec times[2],
		     fin_result_cb cb, void *ctx)
{
	return FS_START(UTIME(times), ON_FD(fd), .cb = cb);
}

fin_op fin_fs_lutime(struct fin_loop *loop, const char *path, const struct timespec times[2],
		     fin_result_cb cb, void *ctx)
{
	return FS_START(UTIME(times), .path = path, .flags = AT_SYMLINK_NOFOLLOW, .cb = cb);
}
