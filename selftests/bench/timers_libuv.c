// SPDX-License-Identifier: GPL-2.0
/* timers_libuv restart|stop */
#include <uv.h>

#include "lib/timers.h"

static void fired(uv_timer_t *timer)
{
	abort();
}

static void start(void *timer, uint64_t timeout_ms)
{
	uv_timer_start(timer, fired, timeout_ms, 0);
}

static void stop(void *timer)
{
	uv_timer_stop(timer);
}

static bool is_active(void *timer)
{
	return uv_is_active(timer);
}

static void *make(size_t index)
{
	static uv_timer_t timers[TIMERS];

	must(uv_timer_init(uv_default_loop(), &timers[index]));
	return &timers[index];
}

int main(int argc, char **argv)
{
	return run_timers(argc, argv);
}
