// SPDX-License-Identifier: MIT
/* The calls that always go to libuv, each with the claim that it holds there. */
#include "uv/passed.h"

/* A change must not overtake the earlier calls that are waiting for one of our workers. */
struct claim prepare_to_pass(const struct libuv *uv, uv_loop_t *loop, struct claim claim)
{
	if (claim.is_change || claim.inode || claim.descriptor)
		jobs_move_to_libuv(uv, loop);
	count_call(WAY_LIBUV);
	return claim;
}

int uv_fs_write(uv_loop_t *loop, uv_fs_t *req, uv_file file, const uv_buf_t bufs[],
		unsigned int nbufs, int64_t offset, uv_fs_cb cb)
{
	return PASS(fs_write, claim_write(file), file, bufs, nbufs, offset);
}

int uv_fs_fsync(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return PASS(fs_fsync, claim_descriptor(file), file);
}

int uv_fs_fdatasync(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return PASS(fs_fdatasync, claim_descriptor(file), file);
}

int uv_fs_ftruncate(uv_loop_t *loop, uv_fs_t *req, uv_file file, int64_t offset, uv_fs_cb cb)
{
	return PASS(fs_ftruncate, CLAIM_CHANGE, file, offset);
}

int uv_fs_sendfile(uv_loop_t *loop, uv_fs_t *req, uv_file out_fd, uv_file in_fd, int64_t in_offset,
		   size_t length, uv_fs_cb cb)
{
	return PASS(fs_sendfile, CLAIM_CHANGE, out_fd, in_fd, in_offset, length);
}

int uv_fs_unlink(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_unlink, CLAIM_CHANGE, path);
}

int uv_fs_copyfile(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, int flags,
		   uv_fs_cb cb)
{
	return PASS(fs_copyfile, CLAIM_CHANGE, path, new_path, flags);
}

int uv_fs_mkdir(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb)
{
	return PASS(fs_mkdir, CLAIM_CHANGE, path, mode);
}

int uv_fs_mkdtemp(uv_loop_t *loop, uv_fs_t *req, const char *tpl, uv_fs_cb cb)
{
	return PASS(fs_mkdtemp, CLAIM_CHANGE, tpl);
}

int uv_fs_mkstemp(uv_loop_t *loop, uv_fs_t *req, const char *tpl, uv_fs_cb cb)
{
	return PASS(fs_mkstemp, CLAIM_CHANGE, tpl);
}

int uv_fs_rmdir(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_rmdir, CLAIM_CHANGE, path);
}

int uv_fs_rename(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, uv_fs_cb cb)
{
	return PASS(fs_rename, CLAIM_CHANGE, path, new_path);
}

int uv_fs_link(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, uv_fs_cb cb)
{
	return PASS(fs_link, CLAIM_CHANGE, path, new_path);
}

int uv_fs_symlink(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, int flags,
		  uv_fs_cb cb)
{
	return PASS(fs_symlink, CLAIM_CHANGE, path, new_path, flags);
}

int uv_fs_chmod(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb)
{
	return PASS(fs_chmod, CLAIM_CHANGE, path, mode);
}

int uv_fs_fchmod(uv_loop_t *loop, uv_fs_t *req, uv_file file, int mode, uv_fs_cb cb)
{
	return PASS(fs_fchmod, CLAIM_CHANGE, file, mode);
}

int uv_fs_chown(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_uid_t uid, uv_gid_t gid,
		uv_fs_cb cb)
{
	return PASS(fs_chown, CLAIM_CHANGE, path, uid, gid);
}

int uv_fs_fchown(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_uid_t uid, uv_gid_t gid,
		 uv_fs_cb cb)
{
	return PASS(fs_fchown, CLAIM_CHANGE, file, uid, gid);
}

int uv_fs_lchown(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_uid_t uid, uv_gid_t gid,
		 uv_fs_cb cb)
{
	return PASS(fs_lchown, CLAIM_CHANGE, path, uid, gid);
}

int uv_fs_utime(uv_loop_t *loop, uv_fs_t *req, const char *path, double atime, double mtime,
		uv_fs_cb cb)
{
	return PASS(fs_utime, CLAIM_CHANGE, path, atime, mtime);
}

int uv_fs_futime(uv_loop_t *loop, uv_fs_t *req, uv_file file, double atime, double mtime,
		 uv_fs_cb cb)
{
	return PASS(fs_futime, CLAIM_CHANGE, file, atime, mtime);
}

int uv_fs_lutime(uv_loop_t *loop, uv_fs_t *req, const char *path, double atime, double mtime,
		 uv_fs_cb cb)
{
	return PASS(fs_lutime, CLAIM_CHANGE, path, atime, mtime);
}

int uv_fs_scandir(uv_loop_t *loop, uv_fs_t *req, const char *path, int flags, uv_fs_cb cb)
{
	return PASS(fs_scandir, NO_CLAIM, path, flags);
}

int uv_fs_opendir(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_opendir, NO_CLAIM, path);
}

int uv_fs_readdir(uv_loop_t *loop, uv_fs_t *req, uv_dir_t *dir, uv_fs_cb cb)
{
	return PASS(fs_readdir, NO_CLAIM, dir);
}

int uv_fs_closedir(uv_loop_t *loop, uv_fs_t *req, uv_dir_t *dir, uv_fs_cb cb)
{
	return PASS(fs_closedir, NO_CLAIM, dir);
}

int uv_fs_realpath(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_realpath, NO_CLAIM, path);
}

int uv_fs_statfs(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_statfs, NO_CLAIM, path);
}
