/* SPDX-License-Identifier: MIT */
/* The attributes of files. The rules at the top of fs.h hold here too. */
#ifndef FINLOOP_ATTR_H
#define FINLOOP_ATTR_H

#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include <linux/stat.h>

#include <finloop/fs.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * typedef fin_stat_cb - The end of a stat.
 * @ctx: the pointer that was given with it
 * @stat: valid until the callback returns; NULL on failure. It has the basic fields, and the
 *	time of birth if its stx_mask says so.
 * @error: 0, or why there is none
 */
typedef void (*fin_stat_cb)(void *ctx, const struct statx *stat, int error);

/**
 * fin_fs_stat() - Get the attributes of a file, following symbolic links.
 * @loop: the loop
 * @path: the path
 * @cb: gets them
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_stat(struct fin_loop *loop, const char *path, fin_stat_cb cb, void *ctx);

/**
 * fin_fs_lstat() - Get the attributes of a file, or of a symbolic link itself.
 * @loop: the loop
 * @path: the path
 * @cb: gets them
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_lstat(struct fin_loop *loop, const char *path, fin_stat_cb cb, void *ctx);

/**
 * fin_fs_fstat() - Get the attributes of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @cb: gets them
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fstat(struct fin_loop *loop, int fd, fin_stat_cb cb, void *ctx);

/**
 * typedef fin_statfs_cb - The end of a statfs.
 * @ctx: the pointer that was given with it
 * @statfs: valid until the callback returns; NULL on failure
 * @error: 0, or why there is none
 */
typedef void (*fin_statfs_cb)(void *ctx, const struct statfs *statfs, int error);

/**
 * fin_fs_statfs() - Get the statistics of a file system.
 * @loop: the loop
 * @path: anything on it
 * @cb: gets them
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_statfs(struct fin_loop *loop, const char *path, fin_statfs_cb cb, void *ctx);

/**
 * fin_fs_access() - Check whether the real user may use a file.
 * @loop: the loop
 * @path: the path
 * @mode: F_OK, or any of R_OK, W_OK and X_OK
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_access(struct fin_loop *loop, const char *path, int mode, fin_result_cb cb,
		     void *ctx);

/**
 * fin_fs_chmod() - Set the permissions of a file.
 * @loop: the loop
 * @path: the path
 * @mode: the permissions
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_chmod(struct fin_loop *loop, const char *path, mode_t mode, fin_result_cb cb,
		    void *ctx);

/**
 * fin_fs_fchmod() - Set the permissions of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @mode: the permissions
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fchmod(struct fin_loop *loop, int fd, mode_t mode, fin_result_cb cb, void *ctx);

/**
 * fin_fs_chown() - Set the owner of a file.
 * @loop: the loop
 * @path: the path
 * @uid: the user, or -1 to keep it
 * @gid: the group, or -1 to keep it
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_chown(struct fin_loop *loop, const char *path, uid_t uid, gid_t gid, fin_result_cb cb,
		    void *ctx);

/**
 * fin_fs_fchown() - Set the owner of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @uid: the user, or -1 to keep it
 * @gid: the group, or -1 to keep it
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fchown(struct fin_loop *loop, int fd, uid_t uid, gid_t gid, fin_result_cb cb,
		     void *ctx);

/**
 * fin_fs_lchown() - Set the owner of a file, or of a symbolic link itself.
 * @loop: the loop
 * @path: the path
 * @uid: the user, or -1 to keep it
 * @gid: the group, or -1 to keep it
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_lchown(struct fin_loop *loop, const char *path, uid_t uid, gid_t gid,
		     fin_result_cb cb, void *ctx);

/**
 * fin_fs_utime() - Set the times of a file.
 * @loop: the loop
 * @path: the path
 * @times: of access and of modification, as for utimensat(2); NULL for now
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_utime(struct fin_loop *loop, const char *path, const struct timespec times[2],
		    fin_result_cb cb, void *ctx);

/**
 * fin_fs_futime() - Set the times of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @times: of access and of modification, as for utimensat(2); NULL for now
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_futime(struct fin_loop *loop, int fd, const struct timespec times[2],
		     fin_result_cb cb, void *ctx);

/**
 * fin_fs_lutime() - Set the times of a file, or of a symbolic link itself.
 * @loop: the loop
 * @path: the path
 * @times: of access and of modification, as for utimensat(2); NULL for now
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_lutime(struct fin_loop *loop, const char *path, const struct timespec times[2],
		     fin_result_cb cb, void *ctx);

/**
 * fin_fs_statat() - As fin_fs_stat(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @flags: 0, or flags of statx(2) such as AT_SYMLINK_NOFOLLOW. AT_NO_AUTOMOUNT is always added.
 * @cb: gets the attributes
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_statat(struct fin_loop *loop, int dirfd, const char *path, int flags, fin_stat_cb cb,
		     void *ctx);

/**
 * fin_fs_accessat() - As fin_fs_access(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @mode: F_OK, or any of R_OK, W_OK and X_OK
 * @flags: 0, or flags of faccessat(2) such as AT_EACCESS
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_accessat(struct fin_loop *loop, int dirfd, const char *path, int mode, int flags,
		       fin_result_cb cb, void *ctx);

/**
 * fin_fs_chmodat() - As fin_fs_chmod(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @mode: the permissions
 * @flags: AT_SYMLINK_NOFOLLOW or 0
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_chmodat(struct fin_loop *loop, int dirfd, const char *path, mode_t mode, int flags,
		      fin_result_cb cb, void *ctx);

/**
 * fin_fs_chownat() - As fin_fs_chown(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @uid: the user, or -1 to keep it
 * @gid: the group, or -1 to keep it
 * @flags: 0, or flags of fchownat(2) such as AT_SYMLINK_NOFOLLOW
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_chownat(struct fin_loop *loop, int dirfd, const char *path, uid_t uid, gid_t gid,
		      int flags, fin_result_cb cb, void *ctx);

/**
 * fin_fs_utimeat() - As fin_fs_utime(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @times: of access and of modification, as for utimensat(2); NULL for now
 * @flags: AT_SYMLINK_NOFOLLOW or 0
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_utimeat(struct fin_loop *loop, int dirfd, const char *path,
		      const struct timespec times[2], int flags, fin_result_cb cb, void *ctx);

/**
 * fin_fs_getxattr() - Read an extended attribute of a file, following symbolic links.
 * @loop: the loop
 * @path: the path
 * @name: the name with its namespace, such as "user.etag"
 * @cb: gets the value; -ENODATA if there is none
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_getxattr(struct fin_loop *loop, const char *path, const char *name,
		       fin_contents_cb cb, void *ctx);

/**
 * fin_fs_fgetxattr() - Read an extended attribute of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @name: the name with its namespace, such as "user.etag"
 * @cb: gets the value; -ENODATA if there is none
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fgetxattr(struct fin_loop *loop, int fd, const char *name, fin_contents_cb cb,
			void *ctx);

/**
 * fin_fs_setxattr() - Set an extended attribute of a file, following symbolic links.
 * @loop: the loop
 * @path: the path
 * @name: the name with its namespace, such as "user.etag"
 * @value: the bytes, lent until the callback
 * @len: how many
 * @flags: XATTR_CREATE, XATTR_REPLACE or 0
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_setxattr(struct fin_loop *loop, const char *path, const char *name, const void *value,
		       size_t len, int flags, fin_result_cb cb, void *ctx);

/**
 * fin_fs_fsetxattr() - Set an extended attribute of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @name: the name with its namespace, such as "user.etag"
 * @value: the bytes, lent until the callback
 * @len: how many
 * @flags: XATTR_CREATE, XATTR_REPLACE or 0
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fsetxattr(struct fin_loop *loop, int fd, const char *name, const void *value,
			size_t len, int flags, fin_result_cb cb, void *ctx);

/**
 * fin_fs_listxattr() - List the extended attributes of a file, following symbolic links.
 * @loop: the loop
 * @path: the path
 * @cb: gets their names, each followed by a NUL
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_listxattr(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx);

/**
 * fin_fs_flistxattr() - List the extended attributes of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @cb: gets their names, each followed by a NUL
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_flistxattr(struct fin_loop *loop, int fd, fin_contents_cb cb, void *ctx);

/**
 * fin_fs_removexattr() - Remove an extended attribute of a file, following symbolic links.
 * @loop: the loop
 * @path: the path
 * @name: the name with its namespace, such as "user.etag"
 * @cb: gets 0; -ENODATA if there is none
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_removexattr(struct fin_loop *loop, const char *path, const char *name,
			  fin_result_cb cb, void *ctx);

/**
 * fin_fs_fremovexattr() - Remove an extended attribute of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @name: the name with its namespace, such as "user.etag"
 * @cb: gets 0; -ENODATA if there is none
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fremovexattr(struct fin_loop *loop, int fd, const char *name, fin_result_cb cb,
			   void *ctx);

#ifdef __cplusplus
}
#endif

#endif
