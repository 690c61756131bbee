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

#ifdef __cplusplus
}
#endif

#endif
