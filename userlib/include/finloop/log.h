/* SPDX-License-Identifier: MIT */
/* Logs: files that are appended to in order, in batches, from bounded memory. */
#ifndef FINLOOP_LOG_H
#define FINLOOP_LOG_H

#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_log;

/**
 * struct fin_log_opts - Options of fin_log_new().
 * @size: see FIN_OPTS()
 * @max_queued: most bytes that may wait to be written (4 MiB)
 * @mode: permissions of a file that is created (0644)
 * @on_error: gets the error of each batch that lost records, and of each sync or close that failed
 * @ctx: the argument of both callbacks
 * @on_lost: gets the number of records that an error has lost, if any, just before @on_error gets
 *	the error. A failed sync or close counts all that were written since the sync before it.
 */
struct fin_log_opts {
	size_t size;
	size_t max_queued;
	size_t mode;
	fin_result_cb on_error;
	void *ctx;
	fin_result_cb on_lost;
};

/**
 * fin_log_new() - Create a log, which is a handle. Call fin_log_open() next.
 * @loop: the loop
 * @log: receives it
 * @opts: options, or NULL
 *
 * The calls on a log take effect in the order made, and none needs to wait for another. Closing it,
 * or its loop, first writes out all that it has accepted.
 *
 * Return: 0, -EINVAL, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_log_new(struct fin_loop *loop, struct fin_log **log, const struct fin_log_opts *opts);

/**
 * fin_log_open() - Send later writes to a file, which is created if need be. Call again to rotate.
 * @log: the log
 * @path: the file
 * @cb: gets 0, or the error from opening; then the log goes on with the file that it had
 * @ctx: its argument
 *
 * The path may also name a FIFO that has a reader, or a device. /dev/stdout, /dev/stderr,
 * /dev/fd/N and /proc/self/fd/N work for any descriptor that is open for writing, a socket too.
 *
 * Return: the operation, which cannot be cancelled.
 */
fin_op fin_log_open(struct fin_log *log, const char *path, fin_result_cb cb, void *ctx);

/**
 * fin_log_adopt() - Send a new log's writes to an open descriptor, such as a copy of the output.
 * @log: the log
 * @fd: on success the log's. It may be of any kind, and blocking or not.
 *
 * A regular file gets O_APPEND, so that others who share it overwrite nothing. No other flag is
 * changed. Any other output needs a thread and a descriptor, which the log keeps until it closes.
 *
 * Return: 0; -EBUSY if the log has been given a file before; -EAGAIN, -EMFILE, -ENFILE or -ENOMEM
 * if it cannot have those; -EBADF, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_log_adopt(struct fin_log *log, int fd);

/**
 * fin_log_write() - Append a record, in one piece, so that loops can share a file.
 * @log: the log
 * @data: the bytes; copied
 * @len: how many
 *
 * On a pipe or a stream socket that holds only for records, or lines, of up to PIPE_BUF bytes. On
 * a datagram socket each record is one datagram.
 *
 * Return: 0; -ENOBUFS if it would exceed max_queued; -EBADF before it has a file; -ENOMEM,
 * -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_log_write(struct fin_log *log, const void *data, size_t len);

/**
 * fin_log_flush() - Wait until the kernel has all the records so far.
 * @log: the log
 * @durably: also until they are on storage, and so is the name of each file that has them
 * @cb: gets 0, or the error that lost a record that the flush covers
 * @ctx: its argument
 *
 * A flush covers every record accepted before this call, except those whose loss the callback of
 * another flush had been told of by then. So all flushes that wait on a lost record get the error,
 * and later ones start afresh. A flush that is cancelled, or has no callback, tells nobody.
 *
 * A sync or a close that fails, in a rotation too, loses the records written since the last sync.
 * Durable flushes cover that loss until the callback of a durable flush that covers all those
 * records has been told of it.
 *
 * Durable flushes that are queued together share one sync.
 *
 * Return: the operation.
 */
fin_op fin_log_flush(struct fin_log *log, bool durably, fin_result_cb cb, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
