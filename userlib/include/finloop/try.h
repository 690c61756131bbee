/* SPDX-License-Identifier: MIT */
/*
 * File calls that finish before they return, or else do nothing. They are for a runtime that has a
 * thread pool of its own, and wants to skip it when it can.
 *
 * Each gives the system call's result if the kernel shows that the call will not wait for storage.
 * Otherwise it returns -EAGAIN, and the caller makes the call in some other way. The loop is there to
 * remember what is known of mounts, and need not run.
 */
#ifndef FINLOOP_TRY_H
#define FINLOOP_TRY_H

#include <finloop/attr.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * fin_fs_try_open() - Open a regular file for reading, if that cannot wait.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @flags: as for open(2). O_CLOEXEC is added.
 *
 * Return: the descriptor, -ENOENT, or -EAGAIN.
 */
int fin_fs_try_open(struct fin_loop *loop, int dirfd, const char *path, int flags);

/**
 * fin_fs_try_close() - Close a file, if that cannot wait and no operation names it.
 * @loop: the loop
 * @fd: the file
 *
 * Return: 0; -EAGAIN, and then it is still open; or another error of close(2).
 */
int fin_fs_try_close(struct fin_loop *loop, int fd);

/**
 * fin_fs_try_read() - Read from a regular file, if all that is asked for is in memory.
 * @loop: the loop
 * @fd: the file
 * @buf: receives the bytes. It may have been written to even if the call fails.
 * @len: the most to read. More than 256 KiB always gives -EAGAIN.
 * @offset: where from, or FIN_POSITION
 *
 * Where the kernel does not say what is cached, a try that fails has asked the disk for the pages. So
 * stop trying while dozens of the reads that failed are in flight, or they fill the disk's queue.
 *
 * Return: how many bytes, which is less than @len only at the end of the file; or -EAGAIN.
 */
ssize_t fin_fs_try_read(struct fin_loop *loop, int fd, void *buf, size_t len, int64_t offset);

/**
 * fin_fs_try_stat() - Get a file's status, if that cannot wait.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD; or the file itself, with "" and AT_EMPTY_PATH
 * @path: relative to it
 * @flags: any of AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH
 * @st: receives the basic fields and the birth time
 *
 * Return: 0, -ENOENT, or -EAGAIN.
 */
int fin_fs_try_stat(struct fin_loop *loop, int dirfd, const char *path, int flags,
		    struct statx *st);

/**
 * fin_fs_try_access() - Check the real user's access to a file, if that cannot wait.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @mode: F_OK, or any of R_OK, W_OK and X_OK
 *
 * Return: 0, an error of access(2), or -EAGAIN.
 */
int fin_fs_try_access(struct fin_loop *loop, int dirfd, const char *path, int mode);

/**
 * fin_fs_try_readlink() - Read a symbolic link, if that cannot wait.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @target: receives the text and a NUL. It must have room for PATH_MAX bytes.
 *
 * Return: the length of the text, an error of readlink(2), or -EAGAIN.
 */
int fin_fs_try_readlink(struct fin_loop *loop, int dirfd, const char *path, char *target);

#ifdef __cplusplus
}
#endif

#endif
