/* SPDX-License-Identifier: MIT */
/* Streams: connections that carry bytes both ways. A stream is a handle, active while it reads. */
#ifndef FINLOOP_STREAM_H
#define FINLOOP_STREAM_H

#include <sys/uio.h>

#include <finloop/addr.h>
#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_stream;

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
 * fin_stream_adopt() - Make a stream of an open descriptor: a socket, a pipe, a terminal or a file.
 * @loop: the loop
 * @stream: receives it
 * @fd: blocking or not; on success it is the stream's, and has O_NONBLOCK until the stream closes
 *
 * A socket gets the defaults of the library's own: TCP has no delay, and unless it is standard input
 * or output it is closed by an exec.
 *
 * Return: 0; -EPROTOTYPE for a socket that is listening or is not a stream; -EINVAL with O_DIRECT;
 * -EBADF, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_stream_adopt(struct fin_loop *loop, struct fin_stream **stream, int fd);

/**
 * fin_stream_read() - Start reading, or change the callback.
 * @stream: the stream, which holds no buffer while it waits
 * @cb: called until the input ends, or the stream is paused or closed
 * @ctx: its argument
 *
 * The end of the input does not close the stream: it can still write.
 *
 * Return: 0; -EBUSY during fin_stream_read_into(); or -FIN_ECLOSED.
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
 * fin_stream_has_input() - Tell whether bytes, an end or an error have arrived and not been passed on.
 * @stream: the stream
 *
 * Timers run before the loop polls, so ask this before blaming a peer for a timeout. It makes a system
 * call.
 *
 * Return: true if the stream or the kernel holds any.
 */
bool fin_stream_has_input(const struct fin_stream *stream);

/**
 * fin_stream_read_into() - Read once, into the caller's buffer. No more leaves the socket.
 * @stream: the stream. With a filter, that may read ahead.
 * @buf: where to, lent until the callback
 * @len: at most this many bytes, and not 0
 * @cb: gets how many, 0 at the end of the input
 * @ctx: its argument
 *
 * Return: the operation; -EBUSY during another, or unless fin_stream_read() is paused; -EINVAL.
 */
fin_op fin_stream_read_into(struct fin_stream *stream, void *buf, size_t len, fin_result_cb cb,
			    void *ctx);

/**
 * fin_stream_pump() - Write a stream's input to a file until it ends, in bounded memory.
 * @stream: the stream. Until the callback other reads give -EBUSY, and a pool does not reuse it.
 * @fd: the file, which is not synced. fin_fs_close() waits for the callback.
 * @offset: where to, or FIN_POSITION
 * @max_len: longer input fails with -EMSGSIZE; UINT64_MAX for any length
 * @cb: gets the length, once all of it is written; or the error from reading or writing, such as
 *	-ECONNRESET or -ENOSPC; or -ECANCELED if the stream is closed before its input has ended
 * @ctx: its argument
 *
 * After an error the file has some first part of the input, and never more than @max_len bytes of
 * it. More may have left the stream.
 *
 * Return: the operation; -EBUSY as for fin_stream_read_into(); -EBADF or -EINVAL.
 */
fin_op fin_stream_pump(struct fin_stream *stream, int fd, int64_t offset, uint64_t max_len,
		       fin_result_cb cb, void *ctx);

/**
 * fin_stream_pump_exactly() - As fin_stream_pump(), for input whose length is known.
 * @stream: the stream. What follows those bytes is left for its next read.
 * @fd: the file
 * @offset: where to, or FIN_POSITION
 * @len: how many bytes
 * @cb: gets @len, or an error, which is -FIN_EHANGUP if the input ends sooner
 * @ctx: its argument
 *
 * Return: as fin_stream_pump().
 */
fin_op fin_stream_pump_exactly(struct fin_stream *stream, int fd, int64_t offset, uint64_t len,
			       fin_result_cb cb, void *ctx);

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
 * -ECONNABORTED. Closing a stream that has sent only part of a write resets the connection.
 *
 * The callback comes before any input that arrived after the last byte was taken.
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
 * fin_stream_writev() - As fin_stream_write(), from several buffers.
 * @stream: the stream
 * @iov: the buffers, lent until the callback; the array is copied
 * @count: how many
 * @cb: gets their total length
 * @ctx: its argument
 *
 * Return: as fin_stream_write().
 */
fin_op fin_stream_writev(struct fin_stream *stream, const struct iovec *iov, size_t count,
			 fin_result_cb cb, void *ctx);

/**
 * fin_stream_send_file() - As fin_stream_write(), from a file, in bounded memory.
 * @stream: the stream
 * @fd: the file. It must stay open until the callback; fin_fs_close() waits for that.
 * @offset: where from; the file's own position is not used
 * @len: how many bytes
 * @cb: gets @len; or the error from reading, which is -ENODATA if the file is too short. That fails
 *	the stream, as cancelling a partly sent write does.
 * @ctx: its argument
 *
 * If @fd is open only for reading, a socket may refer to the file's cached pages until the peer has
 * the bytes, which can be after the callback. To change such a file, rename another over it.
 *
 * Return: as fin_stream_write(); or -EBADF or -EINVAL.
 */
fin_op fin_stream_send_file(struct fin_stream *stream, int fd, int64_t offset, size_t len,
			    fin_result_cb cb, void *ctx);

/**
 * fin_stream_flush() - Start sending what has been written now, and not when the loop next polls.
 * @stream: the stream
 *
 * The peer can then read one large batch while the program prepares others. It costs a system call, which
 * the ring would have shared among all its streams. The call never waits, and it does nothing until the loop has
 * seen the end of an earlier send, or if a file is next. Callbacks come as they would have.
 */
void fin_stream_flush(struct fin_stream *stream);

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
 * fin_stream_room() - Estimate how many more bytes the kernel would take without waiting.
 * @stream: the stream
 *
 * A writer can queue this much for one large send. Unless the kernel is short of memory, a peer
 * that stops reading then leaves none of it in the process. To bound what is left even then, only 16
 * of a loop's streams are told of room at a time. A stream gives up its place when its output has
 * next been sent, or when it closes. The call makes up to three system calls.
 *
 * Return: a low estimate, from which what is queued has not been subtracted. It is 0 for less than
 * 64 KiB, if no place is free, or if the stream is not a socket.
 */
size_t fin_stream_room(struct fin_stream *stream);

/**
 * fin_stream_shutdown() - End the output, after the writes made so far. Reading goes on.
 * @stream: the stream
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: as fin_stream_write(); or -ENOTSOCK, since only closing a pipe ends it.
 */
fin_op fin_stream_shutdown(struct fin_stream *stream, fin_result_cb cb, void *ctx);

/**
 * fin_stream_end() - Close once the writes made so far have reached the peer, or failed.
 * @stream: the stream, which from now on refuses reads and writes with -FIN_ECLOSED
 *
 * After the writes it sends a FIN, and discards input until the peer closes or has acknowledged
 * everything: closing sooner could reset the connection, and lose the last bytes. A peer that
 * keeps sending gets 5 s more. It gives up on a peer that takes nothing for the stream's write
 * timeout, or 30 s if that is shorter.
 */
void fin_stream_end(struct fin_stream *stream);

/**
 * fin_stream_reset() - As fin_close(), but TCP ends the connection with a reset in place of a FIN.
 * @stream: the stream. What the kernel has yet to deliver is thrown away, and there is no TIME_WAIT.
 */
void fin_stream_reset(struct fin_stream *stream);

/**
 * fin_stream_set_timeouts() - Fail a stream that stalls: its reader and writes get -ETIME.
 * @stream: the stream
 * @idle_ns: how long a reader may wait with no byte moving either way; 0 or FIN_NEVER for ever
 * @write_ns: how long writes may wait with no byte leaving; 0 or FIN_NEVER for ever
 *
 * Both count from now at the earliest. They cost no timer operation for each message.
 *
 * Return: 0, -ENOMEM or -FIN_ECLOSED.
 */
int fin_stream_set_timeouts(struct fin_stream *stream, uint64_t idle_ns, uint64_t write_ns);

/**
 * fin_stream_fd() - Get a stream's descriptor, for socket options and the like.
 * @stream: the stream, which keeps it: do not read, write or close it
 *
 * Return: the descriptor.
 */
int fin_stream_fd(const struct fin_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
