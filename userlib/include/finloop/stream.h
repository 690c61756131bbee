/* SPDX-License-Identifier: MIT */
/* Streams: connections that carry bytes both ways. A stream is a handle, active while it reads. */
#ifndef FINLOOP_STREAM_H
#define FINLOOP_STREAM_H

#include <finloop/addr.h>
#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_stream;
struct fin_listener;

/**
 * typedef fin_stream_cb - A stream has been accepted, connected or acquired, or could not be.
 * @ctx: the pointer that was given with it
 * @stream: now the caller's, to close or release; NULL on failure
 * @error: 0, or why there is none
 */
typedef void (*fin_stream_cb)(void *ctx, struct fin_stream *stream, int error);

/**
 * typedef fin_read_cb - Bytes have arrived, or the input has ended.
 * @ctx: the pointer that was given with it
 * @data: the bytes, valid until the callback returns
 * @len: how many; or, once and last, 0 for the peer's orderly end or a negative error
 */
typedef void (*fin_read_cb)(void *ctx, const void *data, ssize_t len);

/**
 * fin_stream_read() - Start reading, or change the callback.
 * @stream: the stream, which holds no buffer while it waits
 * @cb: called until the input ends, or the stream is paused or closed
 * @ctx: its argument
 *
 * The end of the input does not close the stream: it can still write.
 *
 * Return: 0 or -FIN_ECLOSED.
 */
int fin_stream_read(struct fin_stream *stream, fin_read_cb cb, void *ctx);

/**
 * fin_stream_pause() - Stop calling the read callback, from this moment.
 * @stream: the stream
 *
 * It keeps at most one buffer of input. The rest stays with the kernel, which holds the peer back.
 */
void fin_stream_pause(struct fin_stream *stream);

/**
 * fin_stream_resume() - Undo fin_stream_pause(). Does nothing unless the stream is paused.
 * @stream: the stream
 */
void fin_stream_resume(struct fin_stream *stream);

/**
 * fin_stream_write() - Send bytes, whole, after those written before. Never raises SIGPIPE.
 * @stream: the stream
 * @data: the bytes, lent until the callback
 * @len: how many. A write of none completes when all before it have.
 * @cb: gets @len once the kernel has taken the last byte
 * @ctx: its argument
 *
 * Writes made in one iteration go out together, when the loop polls. fin_close() cancels those not
 * yet sent; fin_stream_end() waits for them. A write that fails takes all later ones with it.
 * Cancelling one that is partly sent fails the stream: its other writes and its reader get
 * -ECONNABORTED, and closing it resets the connection.
 *
 * Return: the operation; -EPIPE after a shutdown; or the error with which an earlier write failed.
 */
fin_op fin_stream_write(struct fin_stream *stream, const void *data, size_t len, fin_result_cb cb,
			void *ctx);

/**
 * fin_stream_write_copy() - As fin_stream_write(), but the bytes are the caller's again at once.
 * @stream: the stream
 * @data: the bytes
 * @len: how many
 * @cb: gets @len once the kernel has taken the last byte
 * @ctx: its argument
 *
 * Return: as fin_stream_write().
 */
fin_op fin_stream_write_copy(struct fin_stream *stream, const void *data, size_t len,
			     fin_result_cb cb, void *ctx);

/**
 * fin_stream_queued() - Count the bytes written that the kernel has not yet taken.
 * @stream: the stream
 *
 * This is the signal for backpressure: pause the source of the bytes while it is high, and resume
 * from a write's callback.
 *
 * Return: the count.
 */
size_t fin_stream_queued(const struct fin_stream *stream);

/**
 * fin_stream_shutdown() - End the output, after the writes made so far. Reading goes on.
 * @stream: the stream
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: as fin_stream_write().
 */
fin_op fin_stream_shutdown(struct fin_stream *stream, fin_result_cb cb, void *ctx);

/**
 * fin_stream_end() - Stop reading, and close once the writes made so far have gone out or failed.
 * @stream: the stream
 */
void fin_stream_end(struct fin_stream *stream);

/**
 * fin_stream_fd() - Get a stream's descriptor, for socket options and the like.
 * @stream: the stream, which keeps it: do not read, write or close it
 *
 * Return: the descriptor.
 */
int fin_stream_fd(const struct fin_stream *stream);

/**
 * fin_listener_addr() - Get the address that a listener is bound to, with the port that it got.
 * @listener: the listener
 * @addr: receives it
 *
 * Return: 0, or an error of getsockname(2).
 */
int fin_listener_addr(const struct fin_listener *listener, struct fin_addr *addr);

#ifdef __cplusplus
}
#endif

#endif
