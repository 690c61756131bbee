/* SPDX-License-Identifier: MIT */
/* Folders, and the names in them. The rules at the top of fs.h hold here too. */
#ifndef FINLOOP_DIR_H
#define FINLOOP_DIR_H

#include <sys/stat.h>

#include <finloop/fs.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * fin_fs_rename() - Rename a file or a folder, replacing any that has the new name.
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
 * fin_fs_mkdir() - Create a folder.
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
 * fin_fs_rmdir() - Remove an empty folder.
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
 * typedef fin_temp_cb - A temporary file or folder has been created, or could not be.
 * @ctx: the pointer that was given with it
 * @path: its path, valid until the callback returns; NULL on failure
 * @result: the descriptor of a file, 0 for a folder, or a negative error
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
 * fin_fs_mkdtemp() - Create a folder with a new name, for its owner alone.
 * @loop: the loop
 * @pattern: a path that ends in XXXXXX, or else -EINVAL
 * @cb: gets the path
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_mkdtemp(struct fin_loop *loop, const char *pattern, fin_temp_cb cb, void *ctx);

/**
 * struct fin_dirent - One entry of a folder.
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
 * typedef fin_dirents_cb - The next entries of a folder.
 * @ctx: the pointer that was given with it
 * @entries: valid until the callback returns; NULL on failure
 * @count: how many; 0 at the end; or a negative error
 */
typedef void (*fin_dirents_cb)(void *ctx, const struct fin_dirent *entries, ssize_t count);

/**
 * fin_fs_read_dir() - Read some entries of a folder, but for "." and "..". Repeat for more.
 * @loop: the loop
 * @fd: the folder, opened with O_RDONLY; its position advances
 * @cb: gets up to 32 KiB of them, so a folder of any size takes no more memory
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_read_dir(struct fin_loop *loop, int fd, fin_dirents_cb cb, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
