// SPDX-License-Identifier: GPL-2.0
/* timers_finloop restart|stop */
#include "lib/timers.h"

static struct fin_timer *timers[TIMERS];

static void fired(void *ctx)
{
	abort();
}

static void start(size_t index, uint64_t timeout_ms)
{
	fin_timer_start(timers[index], FIN_MS(timeout_ms), 0);
}

static void stop(size_t index)
{
	fin_timer_stop(timers[index]);
}

static bool is_active(size_t index)
{
	return fin_timer_due(timers[index]) != FIN_NEVER;
}

int main(int argc, char **argv)
{
	struct fin_loop *loop = new_loop();

	for (size_t i = 0; i < TIMERS; i++)
		must(fin_timer_new(loop, &timers[i], fired, NULL));
	return run_timers(argc, argv);
}
