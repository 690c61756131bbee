/* SPDX-License-Identifier: MIT */
/* Filters: code between a stream's user and its socket, such as TLS or compression. */
#ifndef FINLOOP_FILTER_H
#define FINLOOP_FILTER_H

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_filter;

/**
 * struct fin_filter_ops - What a filter does. Each function gets the ctx of fin_filter_push().
 * @size: see FIN_OPTS()
 * @read: put up to @len bytes for the user in @buf, taking input from fin_filter_read(). Returns
 *	how many, 0 at the orderly end, or an error, which fails the stream.
 * @write: take up to @len bytes from the user, and pass output to fin_filter_write(). Returns how
 *	many, at least one unless @len is 0, or an error, which fails the stream. The user's write
 *	completes when that output has been sent, so hold none back.
 * @shutdown: pass on whatever ends the output, and return 0 or an error. May be NULL.
 * @has_input: whether the filter holds input that @read has not returned. May be NULL for never.
 * @close: the stream is gone: free the filter's state, and call nothing on it. May be NULL.
 * @flags: FIN_FILTER_MOVABLE, if its state refers to neither its loop nor its thread. Otherwise pools
 *	that share their limits close its stream where they would move it to another loop.
 *
 * None of them may block, or call the fin_stream functions. The first three return -EAGAIN when
 * the layer below has, and only then; they are called again, with the same bytes to write, once
 * more input has come. Any of the three may both read and write, as a handshake does. What one
 * writes before it fails, such as an alert, is sent if nothing else is waiting to be.
 */
struct fin_filter_ops {
	size_t size;
	ssize_t (*read)(void *ctx, struct fin_filter *filter, void *buf, size_t len);
	ssize_t (*write)(void *ctx, struct fin_filter *filter, const void *data, size_t len);
	int (*shutdown)(void *ctx, struct fin_filter *filter);
	bool (*has_input)(void *ctx);
	void (*close)(void *ctx);
	uint64_t flags;
};

#define FIN_FILTER_MOVABLE 0x1U

/**
 * fin_filter_push() - Put a filter on an open stream, above any that it has.
 * @stream: the stream
 * @ops: the filter's functions; copied
 * @ctx: their first argument
 *
 * It sees the writes made from now on, and the input not yet passed to the user.
 *
 * Return: 0; -EBUSY during fin_stream_read_into(), or if an earlier filter has writes still to
 * take; -EINVAL, -ENOMEM or -FIN_ECLOSED. On failure @ops->close is not called.
 */
int fin_filter_push(struct fin_stream *stream, const struct fin_filter_ops *ops, void *ctx);

/**
 * fin_filter_read() - Take input from the layer below. Only for a filter's own functions.
 * @filter: as they got it
 * @buf: where to
 * @len: at most this many bytes, and not 0
 *
 * Return: how many; 0 at the end; -EAGAIN if none have arrived; or an error.
 */
ssize_t fin_filter_read(struct fin_filter *filter, void *buf, size_t len);

/**
 * fin_filter_write() - Pass output to the layer below. Only for a filter's own functions.
 * @filter: as they got it
 * @data: the bytes; copied
 * @len: how many
 *
 * Return: how many were taken, or an error. The socket takes all; another filter may take fewer,
 * or return -EAGAIN.
 */
ssize_t fin_filter_write(struct fin_filter *filter, const void *data, size_t len);

/**
 * fin_filter_find() - Find a filter on a stream by its read function.
 * @stream: the stream
 * @ops: as given to fin_filter_push()
 *
 * Return: the ctx of the topmost such filter, or NULL.
 */
void *fin_filter_find(const struct fin_stream *stream, const struct fin_filter_ops *ops);

#ifdef __cplusplus
}
#endif

#endif
