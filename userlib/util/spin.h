/* SPDX-License-Identifier: MIT */
/*
 * Polling for another thread briefly, before sleeping.
 *
 * Nearly all the cost of a hand-off is two sleeps and two wake-ups, and a short spin saves them. But
 * a spin that fails is pure waste, so each side keeps an account. A spin is charged the time that it
 * took, and if it succeeds, it earns what the sleep would have cost. When the account is empty, the
 * thread does not spin until it has slept a number of times, which doubles each time. So it spins only
 * while that saves CPU time, whatever may spoil it: work between calls, busy CPUs or a quota.
 */
#ifndef UTIL_SPIN_H
#define UTIL_SPIN_H

#include <stdbool.h>

#include "util/clock.h"

/* The longest spin for a thread that is running, and how much longer one that was asleep may take. */
#define SPIN_NS	      FIN_US(12)
#define WAKE_DELAY_NS FIN_US(25)

/* A zeroed one has a full account, and no spin. */
struct spin {
	uint64_t began_ns; /* It is 0 until the thread has had to wait. */
	uint64_t now_ns;   /* When it last looked. */
	uint64_t ends_ns;  /* It is 0 while there is no spin. */
	int64_t spent_ns;
	uint32_t sleeps_to_wait;
	uint32_t nr_failures; /* How often the account has run empty since it was last full. */
};

bool spin_goes_on(struct spin *spin);
void spin_succeeded(struct spin *spin, bool expects_more);

/* Ask this once for each sleep that a spin could save. */
static inline bool spin_is_allowed(struct spin *spin)
{
	return !spin->sleeps_to_wait || !--spin->sleeps_to_wait;
}

/* Start a spin, or extend the present one. */
static inline void spin_until(struct spin *spin, uint64_t ends_ns)
{
	spin->ends_ns = ends_ns;
}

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
