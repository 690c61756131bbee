/* SPDX-License-Identifier: MIT */
/* Directories, and the names in them. The rules at the top of fs.h hold here too. */
#ifndef FINLOOP_DIR_H
#define FINLOOP_DIR_H

#include <sys/stat.h>

#include <finloop/fs.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * fin_fs_rename() - Rename a file or a directory, replacing any that has the new name.
 * @loop: the loop
 * @from: the old path
 * @to: the new path
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_rename(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		     void *ctx);

/**
 * fin_fs_unlink() - Remove a name.
 * @loop: the loop
 * @path: the path
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_unlink(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx);

/**
 * fin_fs_mkdir() - Create a directory.
 * @loop: the loop
 * @path: the path
 * @mode: its permissions
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_mkdir(struct fin_loop *loop, const char *path, mode_t mode, fin_result_cb cb,
		    void *ctx);

/**
 * fin_fs_rmdir() - Remove an empty directory.
 * @loop: the loop
 * @path: the path
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_rmdir(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx);

/**
 * fin_fs_link() - Give a file another name.
 * @loop: the loop
 * @from: a name that it has
 * @to: the new one
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_link(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		   void *ctx);

/**
 * fin_fs_symlink() - Create a symbolic link.
 * @loop: the loop
 * @target: what it says
 * @path: where it goes
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_symlink(struct fin_loop *loop, const char *target, const char *path, fin_result_cb cb,
		      void *ctx);

/**
 * fin_fs_readlink() - Read a symbolic link.
 * @loop: the loop
 * @path: the path
 * @cb: gets what it says
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_readlink(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx);

/**
 * fin_fs_realpath() - Make a path absolute, with no symbolic link, "." or "..".
 * @loop: the loop
 * @path: the path
 * @cb: gets the result
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_realpath(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx);

/**
 * typedef fin_temp_cb - A temporary file or directory has been created, or could not be.
 * @ctx: the pointer that was given with it
 * @path: its path, valid until the callback returns; NULL on failure
 * @result: the descriptor of a file, 0 for a directory, or a negative error
 */
typedef void (*fin_temp_cb)(void *ctx, const char *path, ssize_t result);

/**
 * fin_fs_mkstemp() - Create a file with a new name, for its owner alone, and open it.
 * @loop: the loop
 * @pattern: a path that ends in XXXXXX, or else -EINVAL
 * @cb: gets the path, and a descriptor to read and write
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_mkstemp(struct fin_loop *loop, const char *pattern, fin_temp_cb cb, void *ctx);

/**
 * fin_fs_mkdtemp() - Create a directory with a new name, for its owner alone.
 * @loop: the loop
 * @pattern: a path that ends in XXXXXX, or else -EINVAL
 * @cb: gets the path
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_mkdtemp(struct fin_loop *loop, const char *pattern, fin_temp_cb cb, void *ctx);

/**
 * struct fin_dirent - One entry of a directory.
 * @name: its name
 * @inode: its inode number
 * @type: S_IFREG, S_IFDIR, S_IFLNK and so on; 0 if it vanished before that could be learnt
 */
struct fin_dirent {
	const char *name;
	uint64_t inode;
	mode_t type;
};

/**
 * typedef fin_dirents_cb - The next entries of a directory.
 * @ctx: the pointer that was given with it
 * @entries: valid until the callback returns; NULL on failure
 * @count: how many; 0 at the end; or a negative error
 */
typedef void (*fin_dirents_cb)(void *ctx, const struct fin_dirent *entries, ssize_t count);

/**
 * fin_fs_read_dir() - Read some entries of a directory, but for "." and "..". Repeat for more.
 * @loop: the loop
 * @fd: the directory, opened with O_RDONLY; its position advances
 * @cb: gets up to 32 KiB of them, so a directory of any size takes no more memory
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_read_dir(struct fin_loop *loop, int fd, fin_dirents_cb cb, void *ctx);

/**
 * fin_fs_mkdirat() - As fin_fs_mkdir(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @mode: its permissions
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_mkdirat(struct fin_loop *loop, int dirfd, const char *path, mode_t mode,
		      fin_result_cb cb, void *ctx);

/**
 * fin_fs_unlinkat() - Remove a name or an empty directory, relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @flags: AT_REMOVEDIR to remove a directory, or 0
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_unlinkat(struct fin_loop *loop, int dirfd, const char *path, int flags,
		       fin_result_cb cb, void *ctx);

#define FIN_RENAME_NOREPLACE 0x1U /* fail with -EEXIST if the new name exists */
#define FIN_RENAME_EXCHANGE  0x2U /* swap the two names, which must both exist */

/**
 * fin_fs_renameat() - Rename or exchange atomically, relative to directories.
 * @loop: the loop
 * @from_dirfd: the directory of @from, or AT_FDCWD
 * @from: the old path
 * @to_dirfd: the directory of @to, or AT_FDCWD
 * @to: the new path
 * @flags: FIN_RENAME_NOREPLACE, FIN_RENAME_EXCHANGE or 0. They equal those of renameat2(2).
 * @cb: gets 0; -EINVAL if the file system lacks a flag
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_renameat(struct fin_loop *loop, int from_dirfd, const char *from, int to_dirfd,
		       const char *to, unsigned int flags, fin_result_cb cb, void *ctx);

/**
 * fin_fs_linkat() - As fin_fs_link(), relative to directories.
 * @loop: the loop
 * @from_dirfd: the directory of @from, or AT_FDCWD
 * @from: the old path
 * @to_dirfd: the directory of @to, or AT_FDCWD
 * @to: the new path
 * @flags: 0, or flags of linkat(2) such as AT_SYMLINK_FOLLOW
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_linkat(struct fin_loop *loop, int from_dirfd, const char *from, int to_dirfd,
		     const char *to, int flags, fin_result_cb cb, void *ctx);

/**
 * fin_fs_symlinkat() - As fin_fs_symlink(), relative to a directory.
 * @loop: the loop
 * @target: what the link says
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_symlinkat(struct fin_loop *loop, const char *target, int dirfd, const char *path,
			fin_result_cb cb, void *ctx);

/**
 * fin_fs_readlinkat() - As fin_fs_readlink(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @cb: gets what the link says
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_readlinkat(struct fin_loop *loop, int dirfd, const char *path, fin_contents_cb cb,
			 void *ctx);

#define FIN_PUBLISH_NOREPLACE 0x1U /* fail with -EEXIST if the name exists */
#define FIN_PUBLISH_NO_SYNC \
	0x2U /* do not wait for storage; a crash may leave the file incomplete */

/**
 * fin_fs_publish() - Give a name to a file that has none, atomically and durably.
 * @loop: the loop
 * @fd: a file opened with O_TMPFILE and without O_EXCL, whose writes have ended. It stays open.
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @flags: any of FIN_PUBLISH_NOREPLACE and FIN_PUBLISH_NO_SYNC
 * @cb: gets 0 once the contents and the name are on storage; -EXDEV if @path is on another mount
 * @ctx: its argument
 *
 * Whatever has the name is replaced, unless it is a directory. Readers see the old file or the new,
 * even after a crash. The new file inherits nothing from the old. A failure or a cancel leaves the
 * old file and no other name; only if a last sync fails is the new in place despite an error.
 *
 * It needs no privilege. Before Linux 6.10, an ordinary user needs /proc to be mounted.
 *
 * Return: the operation.
 */
fin_op fin_fs_publish(struct fin_loop *loop, int fd, int dirfd, const char *path,
		      unsigned int flags, fin_result_cb cb, void *ctx);

/**
 * fin_fs_remove_tree() - Remove a file, or a directory and all that it holds.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @cb: gets 0, or the first error, at which the removal stopped
 * @ctx: its argument
 *
 * A symbolic link in the tree or at the end of @path is removed and never followed. With a trailing
 * slash, @path must itself be a directory, or else -ENOTDIR. A path that is "/", or that ends in
 * "." or "..", gives -EINVAL. A mount point is not entered, and gives -EBUSY. If a directory is
 * moved while it is being emptied, the result is -ESTALE.
 *
 * The tree may have any depth. A cancel takes effect before the next name is removed.
 *
 * Return: the operation.
 */
fin_op fin_fs_remove_tree(struct fin_loop *loop, int dirfd, const char *path, fin_result_cb cb,
			  void *ctx);

#ifdef __cplusplus
}
#endif

#endif
