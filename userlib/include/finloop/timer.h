/* SPDX-License-Identifier: MIT */
/* Timers. */
#ifndef FINLOOP_TIMER_H
#define FINLOOP_TIMER_H

#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_timer;

/**
 * fin_timer_new() - Create a timer, which is a handle. It starts stopped.
 * @loop: the loop
 * @timer: receives it
 * @cb: called each time that it fires
 * @ctx: its argument
 *
 * Return: 0, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_timer_new(struct fin_loop *loop, struct fin_timer **timer, fin_cb cb, void *ctx);

/**
 * fin_timer_start() - Start or restart a timer, in constant time. Does nothing if it is closing.
 * @timer: the timer
 * @timeout_ns: from this call, by the real clock. FIN_NEVER stops the timer.
 * @repeat_ns: the period after that, or 0 to fire once. Periods that the loop misses are skipped.
 *
 * No timer fires early. Timers fire in the order of their expiry, then in the order started.
 */
void fin_timer_start(struct fin_timer *timer, uint64_t timeout_ns, uint64_t repeat_ns);

/**
 * fin_timer_stop() - Stop a timer, even one that is due in this iteration.
 * @timer: the timer
 */
void fin_timer_stop(struct fin_timer *timer);

/**
 * fin_timer_due() - Tell when a timer fires next.
 * @timer: the timer
 *
 * Return: a time to compare with fin_now(), or FIN_NEVER if it is stopped.
 */
uint64_t fin_timer_due(const struct fin_timer *timer);

#ifdef __cplusplus
}
#endif

#endif
