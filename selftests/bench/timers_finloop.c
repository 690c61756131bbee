// SPDX-License-Identifier: GPL-2.0
/* timers_finloop restart|stop */
#include "lib/timers.h"

static struct fin_loop *loop;

static void fired(void *ctx)
{
	abort();
}

static void start(void *timer, uint64_t timeout_ms)
{
	fin_timer_start(timer, FIN_MS(timeout_ms), 0);
}

static void stop(void *timer)
{
	fin_timer_stop(timer);
}

static bool is_active(void *timer)
{
	return fin_timer_due(timer) != FIN_NEVER;
}

static void *make(size_t index)
{
	struct fin_timer *timer;

	must(fin_timer_new(loop, &timer, fired, NULL));
	return timer;
}

int main(int argc, char **argv)
{
	loop = new_loop();
	return run_timers(argc, argv);
}
