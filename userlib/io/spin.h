/* SPDX-License-Identifier: MIT */
/*
 * Whether a loop and its workers may poll for each other before they sleep.
 *
 * Nearly all the cost of a hand-off is two sleeps and two wake-ups, and a short spin saves them. But
 * a spin that fails is pure waste, so all spins draw on one account. One that succeeds pays in what
 * the sleep would have cost, and each is charged the time that it took. When the account is empty,
 * nobody spins until a number of sleeps have passed, which doubles each time. So spinning goes on only
 * while it saves CPU time, whatever keeps it from that: work between calls, busy CPUs or a quota.
 */
#ifndef IO_SPIN_H
#define IO_SPIN_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/clock.h"

/* The CPU time of a sleep and a wake-up. On an idle machine it is about twice this. */
#define SLEEP_COST_NS FIN_US(6)
/* The longest spin, for a thread that is running. */
#define SPIN_NS (2 * SLEEP_COST_NS)
/* How long a thread that has been woken may take to run. */
#define WAKE_DELAY_NS FIN_US(25)

/* Updates are not atomic as a whole. One that is lost only shifts the account a little. */
struct spin_account {
	_Atomic int64_t spent_ns; /* The balance, counted down from full. */
	_Atomic uint32_t sleeps_to_wait;
	_Atomic uint32_t nr_failures; /* How often it has run empty since it was last full. */
};

bool spin_is_allowed(struct spin_account *account);
void spin_ended(struct spin_account *account, uint64_t spun_ns, bool has_saved_sleep);

/* The clock of the hand-off. */
static inline uint64_t spin_now(void)
{
	return clock_ns(CLOCK_MONOTONIC_RAW);
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

#endif
