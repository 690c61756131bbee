/* SPDX-License-Identifier: MIT */
/* Events from outside the library: signals, and descriptors that other code reads and writes. */
#ifndef FINLOOP_EVENT_H
#define FINLOOP_EVENT_H

#include <poll.h>

#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_signal;
struct fin_poller;

/**
 * typedef fin_signal_cb - A signal has come, once or more since the last call.
 * @ctx: the pointer that was given with it
 * @signo: the signal
 */
typedef void (*fin_signal_cb)(void *ctx, int signo);

/**
 * fin_signal_new() - Create a handle that calls a function, on the loop, when a signal comes.
 * @loop: the loop
 * @signal: receives it; it is active
 * @signo: the signal; it may be ignored, or blocked in the calling thread, and no mask is changed
 * @cb: the function
 * @ctx: its argument
 *
 * Every handle for the signal is called, on every loop. The signal's earlier disposition returns
 * when the last is closed, and in a child of fork().
 *
 * Return: 0; -EINVAL if it cannot be caught; -EMFILE, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_signal_new(struct fin_loop *loop, struct fin_signal **signal, int signo, fin_signal_cb cb,
		   void *ctx);

/**
 * fin_poll() - Wait, once, until a descriptor is ready.
 * @loop: the loop
 * @fd: the descriptor. It must stay open until the callback. fin_fs_close() waits for that, and
 *	closing a handle that owns the descriptor cancels the poll.
 * @events: any of POLLIN, POLLOUT, POLLPRI and POLLRDHUP
 * @cb: gets the events that are ready, among which may be POLLERR, POLLHUP and POLLRDHUP
 * @ctx: its argument
 *
 * Return: the operation, or -EINVAL or -EBADF.
 */
fin_op fin_poll(struct fin_loop *loop, int fd, unsigned int events, fin_result_cb cb, void *ctx);

/**
 * fin_poller_new() - Create a handle that reports whenever a descriptor is ready. It starts stopped.
 * @loop: the loop
 * @poller: receives it
 * @cb: gets the events that are ready, among which may be POLLERR and POLLHUP, in every iteration in
 *	which there are any. Or it gets a negative error, such as -EBADF, and the poller has stopped.
 * @ctx: its argument
 *
 * It never reads, writes or closes the descriptor, and leaves its flags alone. As with poll(2), the
 * descriptor may have stopped being ready by the time that @cb uses it.
 *
 * Return: 0, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_poller_new(struct fin_loop *loop, struct fin_poller **poller, fin_result_cb cb, void *ctx);

/**
 * fin_poller_start() - Start a poller, or change what it waits for.
 * @poller: the poller
 * @fd: the descriptor, which must stay open until the poller is stopped, closed or given another.
 *	fin_fs_close() waits for that, and closing a handle that owns @fd stops the poller.
 * @events: any of POLLIN, POLLOUT, POLLPRI and POLLRDHUP; 0 stops the poller
 *
 * The change takes effect at once, so no event of an earlier mask or descriptor is reported.
 *
 * Return: 0; -EEXIST if another poller of this loop has @fd; -EINVAL, -EBADF, -ENOMEM, -FIN_ECLOSED
 * or -FIN_EFORKED. After an error the poller goes on as it was.
 */
int fin_poller_start(struct fin_poller *poller, int fd, unsigned int events);

/**
 * fin_poller_stop() - Stop a poller, and let go of its descriptor.
 * @poller: the poller
 *
 * The descriptor may be closed as soon as this returns, and its peer sees that at once. The same is
 * true of fin_close() on a poller.
 */
void fin_poller_stop(struct fin_poller *poller);

#ifdef __cplusplus
}
#endif

#endif
