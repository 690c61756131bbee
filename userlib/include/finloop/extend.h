/* SPDX-License-Identifier: MIT */
/*
 * For libraries built on finloop, as libfinloop-http is: operations, handles and options of their
 * own that behave like the loop's, and the loop's recycled memory.
 */
#ifndef FINLOOP_EXTEND_H
#define FINLOOP_EXTEND_H

#include <finloop/handle_check.h>
#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * struct fin_op_type - A kind of operation. It must outlive the loop.
 * @size: the size of this struct, which can grow as those of FIN_OPTS() do
 * @name: for fin_loop_list_alive()
 * @abort: gets -ECANCELED or -ETIME, at most once, from inside the cancel. It must not call the
 *	library's user, and must see to it that fin_op_finish() is called, now or later. If NULL,
 *	the operation cannot be cancelled.
 * @done: gets the result of fin_op_finish(), from the loop. By then the number names nothing.
 */
struct fin_op_type {
	size_t size;
	const char *name;
	fin_result_cb abort;
	fin_result_cb done;
};

/**
 * fin_op_new() - Begin an operation, which keeps the loop alive and takes cancels and deadlines.
 * @loop: the loop
 * @type: its kind
 * @ctx: the argument of @type's functions
 *
 * Return: the operation.
 */
fin_op fin_op_new(struct fin_loop *loop, const struct fin_op_type *type, void *ctx);

/**
 * fin_op_finish() - End an operation from fin_op_new(). Its done function runs after this returns.
 * @loop: its loop
 * @op: the operation. If it has been finished already, nothing happens.
 * @result: for the done function
 */
void fin_op_finish(struct fin_loop *loop, fin_op op, ssize_t result);

/**
 * fin_op_ctx() - Find the ctx of an operation from fin_op_new().
 * @loop: its loop
 * @op: the operation
 * @type: the kind that it must be
 *
 * Return: the ctx, or NULL if the operation has been finished or is of another kind.
 */
void *fin_op_ctx(struct fin_loop *loop, fin_op op, const struct fin_op_type *type);

/**
 * struct fin_handle_type - A kind of handle. It must outlive the loop.
 * @size: the size of this struct, which can grow as those of FIN_OPTS() do
 * @name: for fin_loop_list_alive()
 * @data_size: bytes that each handle has for fin_handle_data(); they start as zero
 * @stop: gets that data from inside fin_close(). It must not call the library's user, and must see
 *	to it that every hold is put, now or later. May be NULL.
 * @destroy: gets the data just before it is freed. May be NULL.
 * @set_referenced: gets the data from inside fin_ref() and fin_unref(), to pass that on to the
 *	handles that this one is made of. May be NULL.
 */
struct fin_handle_type {
	size_t size;
	const char *name;
	size_t data_size;
	fin_cb stop;
	fin_cb destroy;
	void (*set_referenced)(void *data, bool referenced);
};

/**
 * fin_handle_new() - Create a handle, which fin_close() and fin_loop_close() close like any other.
 * @loop: the loop, which the handle keeps alive only while it closes
 * @handle: receives it
 * @type: its kind
 *
 * Return: 0, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_handle_new(struct fin_loop *loop, void **handle, const struct fin_handle_type *type);

/**
 * fin_handle_data() - Get the data of a handle from fin_handle_new().
 * @handle: the handle
 *
 * Return: the data.
 */
void *fin_handle_data(const void *handle);

/**
 * fin_handle_hold() - Put off the close callback of any handle, and its freeing. This is a count.
 * @handle: the handle, which is open or held
 */
void fin_handle_hold(void *handle);

/**
 * fin_handle_put() - Undo one fin_handle_hold().
 * @handle: the handle, which stays valid at least until the running callback returns
 */
void fin_handle_put(void *handle);

/* These make it a compile error to pass a loop, a route or anything else known to be no handle. */
#define fin_handle_data(...) fin_handle_data(FINLOOP_HANDLE(const void, __VA_ARGS__))
#define fin_handle_hold(...) fin_handle_hold(FINLOOP_HANDLE(void, __VA_ARGS__))
#define fin_handle_put(...)  fin_handle_put(FINLOOP_HANDLE(void, __VA_ARGS__))

/**
 * fin_loop_now() - Tell when the loop last came back from polling, with no read of the clock.
 * @loop: the loop, which has run
 *
 * That is about when the input arrived that a callback is given. A callback may have taken long since,
 * so do not start a timeout from it.
 *
 * Return: a time of fin_now().
 */
uint64_t fin_loop_now(const struct fin_loop *loop);

/**
 * fin_opts_read() - Copy in an option struct, by the rules of FIN_OPTS().
 * @ours: receives it
 * @size: the size of @ours
 * @theirs: from the user, or NULL
 *
 * Return: 0, -EINVAL or -E2BIG.
 */
int fin_opts_read(void *ours, size_t size, const void *theirs);

/**
 * fin_block_get() - Take short-lived memory, which the loop recycles.
 * @loop: the loop, whose thread this must be
 * @size: how many bytes
 *
 * Return: the block, not zeroed, or NULL.
 */
void *fin_block_get(struct fin_loop *loop, size_t size);

/**
 * fin_block_put() - Give back a block, before fin_loop_close() returns.
 * @loop: its loop
 * @block: the block, or NULL
 */
void fin_block_put(struct fin_loop *loop, void *block);

/**
 * fin_stream_write_block() - As fin_stream_write(), and give back the block afterwards.
 * @stream: the stream
 * @block: from fin_block_get(), or NULL if @len is 0. It is taken even if the write is refused.
 * @len: how many bytes, from its start
 * @cb: gets @len once the kernel has taken the last byte
 * @ctx: its argument
 *
 * Return: as fin_stream_write().
 */
fin_op fin_stream_write_block(struct fin_stream *stream, void *block, size_t len, fin_result_cb cb,
			      void *ctx);

struct fin_pipe;

/**
 * typedef fin_pipe_cb - Bytes have arrived, in a pipe and not in memory.
 * @ctx: the argument of the stream's read callback
 * @pipe: the bytes, for one fin_stream_write_pipe() before the callback returns; or else they are dropped
 * @len: how many, which is not 0
 */
typedef void (*fin_pipe_cb)(void *ctx, struct fin_pipe *pipe, size_t len);

/**
 * fin_stream_expect() - Say that a message has more bytes to come, and offer to take them uncopied.
 * @stream: the stream, which has a read callback
 * @len: how many are due, or UINT64_MAX for all of the input; 0 withdraws an earlier call
 * @cb: may get up to @len bytes in place of the read callback. May be NULL.
 *
 * This holds until either callback is next called, or fin_stream_read() is. Pipes are used for bulk input
 * from a socket with no filter, while the process has one to spare. If a known number of bytes are due
 * when the socket is empty, TCP acknowledges at once, since the peer may be waiting for that.
 */
void fin_stream_expect(struct fin_stream *stream, uint64_t len, fin_pipe_cb cb);

/**
 * fin_stream_write_pipe() - As fin_stream_write(), with the bytes that a &fin_pipe_cb has been given.
 * @stream: a stream of the same loop. Unless it is a socket with no filter, the bytes are copied after all.
 * @pipe: the bytes. They stay in the kernel, and take one of the process's few pipes until the callback.
 * @cb: gets their length
 * @ctx: its argument
 *
 * Return: as fin_stream_write(); or -EINVAL if they have been written already.
 */
fin_op fin_stream_write_pipe(struct fin_stream *stream, struct fin_pipe *pipe, fin_result_cb cb,
			     void *ctx);

/**
 * struct fin_pump_source - A kind of input for fin_pump().
 * @size: see FIN_OPTS()
 * @read: start an operation that behaves as fin_stream_read_into() does. The pump has one in flight
 *	at most, and may cancel it.
 * @release: gets the source just before the pump's callback, and not if the pump is refused. May be
 *	NULL.
 */
struct fin_pump_source {
	size_t size;
	fin_op (*read)(void *source, void *buf, size_t len, fin_result_cb cb, void *ctx);
	fin_cb release;
};

/**
 * fin_pump() - As fin_stream_pump(), from any source, such as a message of your own protocol.
 * @loop: the loop
 * @type: the source's functions; copied
 * @source: their first argument
 * @fd: the file
 * @offset: where to, or FIN_POSITION
 * @max_len: longer input fails with -EMSGSIZE; UINT64_MAX for any length
 * @cb: gets the length, or an error
 * @ctx: its argument
 *
 * Return: the operation; -EBADF or -EINVAL; or the error with which the first read was refused.
 */
fin_op fin_pump(struct fin_loop *loop, const struct fin_pump_source *type, void *source, int fd,
		int64_t offset, uint64_t max_len, fin_result_cb cb, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
