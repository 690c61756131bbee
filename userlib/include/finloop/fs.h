/* SPDX-License-Identifier: MIT */
/*
 * Files. Each call starts an operation, whose result is that of the system call of the same name.
 * Paths are copied; buffers are lent until the callback. Operations in flight together run in any
 * order. A bad argument, such as a descriptor that is not open, may be reported by refusal instead
 * of by callback.
 */
#ifndef FINLOOP_FS_H
#define FINLOOP_FS_H

#include <fcntl.h>

#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As an offset: use and advance the descriptor's own position, as read() and write() do. */
#define FIN_POSITION ((int64_t)-1)

/**
 * fin_fs_open() - Open a file.
 * @loop: the loop
 * @path: its path
 * @flags: as for open(2). O_CLOEXEC is always added.
 * @mode: permissions of a file that is created
 * @cb: gets the descriptor, which is then the caller's, even after a cancel that came too late
 * @ctx: its argument
 *
 * Opening a FIFO does not wait for the other end: a read waits for the first writer instead, and
 * opening for writing fails with -ENXIO if there is no reader.
 *
 * Return: the operation.
 */
fin_op fin_fs_open(struct fin_loop *loop, const char *path, int flags, mode_t mode,
		   fin_result_cb cb, void *ctx);

/**
 * fin_fs_close() - Close a descriptor, once every operation that names it has ended.
 * @loop: the loop
 * @fd: the descriptor, which must not be used again
 * @cb: gets 0 or an error. Either way the descriptor is gone.
 * @ctx: its argument
 *
 * Those operations are not cancelled. Neither can this one be.
 *
 * Return: the operation. If it is refused, the descriptor stays open.
 */
fin_op fin_fs_close(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx);

/**
 * fin_fs_read() - Read from a file.
 * @loop: the loop
 * @fd: the file
 * @buf: where to
 * @len: at most this many bytes
 * @offset: where from, or FIN_POSITION
 * @cb: gets the bytes read, 0 at the end of the file
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_read(struct fin_loop *loop, int fd, void *buf, size_t len, int64_t offset,
		   fin_result_cb cb, void *ctx);

/**
 * fin_fs_write() - Write to a file, going on after a short write. Never raises SIGPIPE.
 * @loop: the loop
 * @fd: the file
 * @buf: the bytes
 * @len: how many
 * @offset: where to, or FIN_POSITION
 * @cb: gets the bytes written, fewer than @len only if an error or a cancel came after the first
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_write(struct fin_loop *loop, int fd, const void *buf, size_t len, int64_t offset,
		    fin_result_cb cb, void *ctx);

/**
 * fin_fs_fsync() - Flush a file's finished writes and its metadata to storage.
 * @loop: the loop
 * @fd: the file
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fsync(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx);

/**
 * typedef fin_contents_cb - The end of an operation that yields bytes or text.
 * @ctx: the pointer that was given with it
 * @data: the bytes and then a NUL, valid until the callback returns; NULL on failure
 * @len: how many, without the NUL, or a negative error
 */
typedef void (*fin_contents_cb)(void *ctx, const char *data, ssize_t len);

/**
 * fin_fs_read_file() - Open a file, read it to its end and close it.
 * @loop: the loop
 * @path: its path. Pipes, and files in /proc that claim to be empty, work too.
 * @max_len: a longer file fails with -EFBIG. 0 means 1 GiB.
 * @cb: gets the contents
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_read_file(struct fin_loop *loop, const char *path, size_t max_len, fin_contents_cb cb,
			void *ctx);

#ifdef __cplusplus
}
#endif

#endif
