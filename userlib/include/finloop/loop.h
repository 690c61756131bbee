/* SPDX-License-Identifier: MIT */
/* The loop, the operations on it, and callbacks for later. */
#ifndef FINLOOP_LOOP_H
#define FINLOOP_LOOP_H

#include <finloop/base.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_loop;
struct fin_hook;

/**
 * enum fin_engine - What carries out a loop's I/O. The same promises hold on either.
 * @FIN_ENGINE_AUTO: as FINLOOP_ENGINE says; by default the ring, or epoll where that is refused
 * @FIN_ENGINE_URING: the ring, or an error
 * @FIN_ENGINE_EPOLL: epoll; file calls that cannot be made inline go to workers
 */
enum fin_engine {
	FIN_ENGINE_AUTO,
	FIN_ENGINE_URING,
	FIN_ENGINE_EPOLL,
};

/**
 * struct fin_loop_opts - Options of fin_loop_new().
 * @size: see FIN_OPTS()
 * @ring_entries: length of the submission queue (256, from 8 to 16384). It does not limit how many
 *	operations can be in flight. Under a low RLIMIT_MEMLOCK the loop takes fewer.
 * @buffer_count: receive buffers, shared by all streams (512, a power of two up to 32768). A loop
 *	has none until its first stream or listener.
 * @buffer_size: bytes in each (17 KiB, which holds a whole TLS record; at most 1 MiB)
 * @kernel_workers: most threads that the kernel starts for file calls that block (64, at most
 *	1024). Loops that run on one thread share them.
 * @cpu_workers: most threads for fin_work() (FINLOOP_THREADPOOL_SIZE, or 4; at most 1024)
 * @file_workers: most threads for file calls that run neither inline nor on the ring (16, at most
 *	1024). Copies and syncs leave a quarter of them, rounded up, for other calls.
 * @resolver_workers: most threads for looking up names (128, at most 1024). A quarter of them,
 *	rounded up, are kept for names whose last lookup succeeded promptly.
 * @flags: FIN_LOOP_FILES_ON_WORKERS runs every file call on those threads, and none inline or on
 *	the ring, for tests and comparisons. FIN_LOOP_ANY_THREAD lets threads take turns at using the
 *	loop, for a host that moves between them. Such a loop uses epoll, since a ring cannot move.
 *	With FIN_LOOP_FIXED_RIGHTS, workers keep the rights that they started with until
 *	fin_loop_renew_workers(), which saves up to three system calls for each job.
 * @engine: an &enum fin_engine
 */
struct fin_loop_opts {
	size_t size;
	uint32_t ring_entries;
	uint32_t buffer_count;
	uint32_t buffer_size;
	uint32_t kernel_workers;
	uint32_t cpu_workers;
	uint32_t file_workers;
	uint32_t resolver_workers;
	uint32_t flags;
	uint64_t engine;
};

#define FIN_LOOP_FILES_ON_WORKERS 0x1U
#define FIN_LOOP_ANY_THREAD	  0x2U
#define FIN_LOOP_FIXED_RIGHTS	  0x4U

/**
 * fin_loop_new() - Create a loop.
 * @loop: receives it
 * @opts: options, or NULL
 *
 * The loop belongs to the thread that first runs it, and so does everything on it. A child of
 * fork() cannot use it, and makes its own.
 *
 * Return: 0; -EINVAL for an option out of range; -FIN_EENGINE, -FIN_EWATCHER or -FIN_EPOOLSIZE for
 * a bad variable; -FIN_ESECCOMP, -FIN_ESYSCTL, -FIN_EKERNEL or -FIN_EMEMLOCK if the ring was asked
 * for by name and is refused; -ENOMEM or -EMFILE.
 */
int fin_loop_new(struct fin_loop **loop, const struct fin_loop_opts *opts);

/**
 * fin_loop_close() - End everything on a loop, and free it.
 * @loop: the loop, or NULL
 *
 * Cancels every operation, closes every handle, and runs until all their callbacks have been
 * called. Meanwhile new work is refused with -FIN_ECLOSED, except for fin_fs_close() and
 * fin_log_write(); and handles stay valid, so those callbacks may close them in any order.
 *
 * Return: 0, or an error of fin_loop_run(), and then the loop is not freed.
 */
int fin_loop_close(struct fin_loop *loop);

/**
 * enum fin_run_mode - How long fin_loop_run() goes on.
 * @FIN_RUN_DEFAULT: until nothing keeps the loop alive, or fin_loop_stop()
 * @FIN_RUN_ONCE: one iteration, which waits if nothing is ready. It may end with no callback.
 * @FIN_RUN_NOWAIT: one iteration, which does not wait
 */
enum fin_run_mode {
	FIN_RUN_DEFAULT,
	FIN_RUN_ONCE,
	FIN_RUN_NOWAIT,
};

/**
 * fin_loop_run() - Run a loop.
 * @loop: the loop
 * @mode: for how long
 *
 * A loop is alive while it has an operation, a queued callback, a closing handle, or a handle that
 * is both active and referenced.
 *
 * Return: 1 if it is still alive, 0 if not; -EBUSY from one of its own callbacks; -FIN_ETHREAD;
 * -FIN_EFORKED; or the errno with which the kernel refused to wait.
 */
int fin_loop_run(struct fin_loop *loop, enum fin_run_mode mode);

/**
 * fin_loop_fd() - Get the descriptor by which another event loop can run this one.
 * @loop: the loop
 *
 * The descriptor is readable whenever fin_loop_run() with FIN_RUN_NOWAIT has something to do: a
 * completion, a due timer, a post, or anything that was started outside a callback. So the host
 * polls it, level-triggered, and makes that call whenever it is readable. The host needs no timeout.
 *
 * The descriptor is the loop's own. Do not read or close it, and stop polling it before
 * fin_loop_close(). Every call returns the same one.
 *
 * Return: the descriptor; -EMFILE, -ENOMEM, -FIN_ETHREAD or -FIN_EFORKED.
 */
int fin_loop_fd(struct fin_loop *loop);

/**
 * fin_loop_stop() - Make fin_loop_run() return at the end of this iteration, or of its next one.
 * @loop: the loop, which can be run again afterwards
 */
void fin_loop_stop(struct fin_loop *loop);

/**
 * fin_loop_ref() - Keep a loop alive with nothing to do, as while it waits for fin_post().
 * @loop: the loop. This is a count, and only for the loop's thread.
 */
void fin_loop_ref(struct fin_loop *loop);

/**
 * fin_loop_unref() - Undo one fin_loop_ref().
 * @loop: the loop
 */
void fin_loop_unref(struct fin_loop *loop);

/**
 * fin_loop_engine() - Name what carries out a loop's I/O.
 * @loop: the loop
 *
 * Return: "uring" or "epoll".
 */
const char *fin_loop_engine(const struct fin_loop *loop);

/**
 * fin_loop_ring_error() - Tell why a loop fell back to epoll.
 * @loop: the loop
 *
 * Return: -FIN_ESECCOMP, -FIN_ESYSCTL, -FIN_EKERNEL, -FIN_EMEMLOCK, or a security module's -EPERM
 * or -EACCES; 0 if it has the ring, or epoll was asked for.
 */
int fin_loop_ring_error(const struct fin_loop *loop);

/**
 * fin_op_cancel() - Ask an operation to end early.
 * @loop: its loop
 * @op: the operation
 *
 * Its callback still comes: with -ECANCELED, or with the real result if it was too late.
 *
 * Return: 0, or -ENOENT if the callback has been called.
 */
int fin_op_cancel(struct fin_loop *loop, fin_op op);

/**
 * fin_op_deadline() - Cancel an operation if it takes too long, with -ETIME as its result.
 * @loop: its loop
 * @op: the operation
 * @timeout_ns: from now. Replaces an earlier deadline; FIN_NEVER removes it.
 *
 * Return: 0, or -ENOENT if the callback has been called.
 */
int fin_op_deadline(struct fin_loop *loop, fin_op op, uint64_t timeout_ns);

/**
 * fin_op_deadline_at() - As fin_op_deadline(), at a time that several operations can share.
 * @loop: its loop
 * @op: the operation
 * @time_ns: a time of fin_now(), which may have passed
 *
 * Return: 0, or -ENOENT if the callback has been called.
 */
int fin_op_deadline_at(struct fin_loop *loop, fin_op op, uint64_t time_ns);

/**
 * fin_op_unref() - Let the loop end although this operation is in flight.
 * @loop: its loop
 * @op: the operation, which still gets its callback, at the latest in fin_loop_close()
 *
 * Return: 0, or -ENOENT if the callback has been called.
 */
int fin_op_unref(struct fin_loop *loop, fin_op op);

/**
 * fin_next_tick() - Call a function as soon as the current callback returns.
 * @loop: the loop
 * @cb: the function
 * @ctx: its argument
 *
 * After every callback the next-tick queue drains, then the microtask queue, and again until both
 * are empty. Each stops after 1024 calls, and carries the rest over.
 *
 * Return: 0, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_next_tick(struct fin_loop *loop, fin_cb cb, void *ctx);

/**
 * fin_microtask() - Call a function once the next-tick queue is empty.
 * @loop: the loop
 * @cb: the function
 * @ctx: its argument
 *
 * Return: as fin_next_tick().
 */
int fin_microtask(struct fin_loop *loop, fin_cb cb, void *ctx);

/**
 * fin_immediate() - Call a function in the next check phase to begin, after polling for I/O.
 * @loop: the loop
 * @cb: gets 0, or the error of a cancel
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_immediate(struct fin_loop *loop, fin_result_cb cb, void *ctx);

/**
 * enum fin_phase - When in an iteration a hook runs.
 * @FIN_PHASE_IDLE: after timers and pending callbacks. The loop does not wait while it has one.
 * @FIN_PHASE_PREPARE: just before polling
 * @FIN_PHASE_CHECK: just after polling
 */
enum fin_phase {
	FIN_PHASE_IDLE,
	FIN_PHASE_PREPARE,
	FIN_PHASE_CHECK,
};

/**
 * fin_hook_new() - Create a handle that calls a function in every iteration. It starts stopped.
 * @loop: the loop
 * @hook: receives it
 * @phase: when
 * @cb: the function
 * @ctx: its argument
 *
 * Return: 0, -EINVAL, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_hook_new(struct fin_loop *loop, struct fin_hook **hook, enum fin_phase phase, fin_cb cb,
		 void *ctx);

/**
 * fin_hook_start() - Make a hook active. Does nothing if it is, or if it is closing.
 * @hook: the hook
 */
void fin_hook_start(struct fin_hook *hook);

/**
 * fin_hook_stop() - Stop calling a hook's function.
 * @hook: the hook
 */
void fin_hook_stop(struct fin_hook *hook);

#ifdef __cplusplus
}
#endif

#endif
