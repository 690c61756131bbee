/* SPDX-License-Identifier: MIT */
/* Reading clocks, and arithmetic on times, which are nanoseconds. */
#ifndef UTIL_CLOCK_H
#define UTIL_CLOCK_H

#include <time.h>

#include <finloop/base.h>

#define NS_PER_MS  1000000
#define NS_PER_SEC 1000000000

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return FIN_SEC(now.tv_sec) + (uint64_t)now.tv_nsec;
}

static inline uint64_t min_time(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_time(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* The sum saturates at FIN_NEVER. */
static inline uint64_t time_add(uint64_t start_ns, uint64_t duration_ns)
{
	return duration_ns > FIN_NEVER - start_ns ? FIN_NEVER : start_ns + duration_ns;
}

#endif
