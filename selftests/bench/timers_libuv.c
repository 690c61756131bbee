// SPDX-License-Identifier: GPL-2.0
/* timers_libuv restart|stop */
#include <uv.h>

#include "lib/timers.h"

static uv_timer_t timers[TIMERS];

static void fired(uv_timer_t *timer)
{
	abort();
}

static void start(size_t index, uint64_t timeout_ms)
{
	uv_timer_start(&timers[index], fired, timeout_ms, 0);
}

static void stop(size_t index)
{
	uv_timer_stop(&timers[index]);
}

static bool is_active(size_t index)
{
	return uv_is_active((uv_handle_t *)&timers[index]);
}

int main(int argc, char **argv)
{
	for (size_t i = 0; i < TIMERS; i++)
		must(uv_timer_init(uv_default_loop(), &timers[i]));
	return run_timers(argc, argv);
}
