/* SPDX-License-Identifier: GPL-2.0 */
/* A million active timers, of which a tenth are restarted or stopped, in a scattered order. */
#ifndef BENCH_TIMERS_H
#define BENCH_TIMERS_H

#include "bench.h"

#define TIMERS	1000000
#define TOUCHED (TIMERS / 10)

static void *make(size_t index);
static void start(void *timer, uint64_t timeout_ms);
static void stop(void *timer);
static bool is_active(void *timer);

static inline int run_timers(int argc, char **argv)
{
	static void *timers[TIMERS], *chosen[TOUCHED];
	size_t active = 0;
	bool stopping;

	need_arguments(argc, 1, "restart|stop");
	stopping = !strcmp(argv[1], "stop");
	for (size_t i = 0; i < TIMERS; i++)
		start(timers[i] = make(i), 60000 + lrand48() % 60000);
	for (size_t i = 0; i < TOUCHED; i++)
		chosen[i] = timers[i * 611953 % TIMERS];
	meter_begin(0);
	for (size_t i = 0; i < TOUCHED; i++) {
		if (stopping)
			stop(chosen[i]);
		else
			start(chosen[i], 60000 + i * 7919 % 60000);
	}
	meter_end(TOUCHED);
	for (size_t i = 0; i < TIMERS; i++)
		active += is_active(timers[i]);
	return (int)must(active + (stopping ? TOUCHED : 0) == TIMERS ? 0 : -EBADMSG);
}

#endif
