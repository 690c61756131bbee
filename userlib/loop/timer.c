// SPDX-License-Identifier: MIT
/* The clock, and timers: an alarm on the wheel, as a handle. */
#include <finloop/timer.h>

#include "loop/handle.h"

struct fin_timer {
	struct handle handle;
	struct alarm alarm;
	uint64_t repeat_ns;
	fin_cb cb;
	void *ctx;
};

uint64_t fin_now(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

static void set_due(struct fin_timer *timer, uint64_t due_ns)
{
	alarm_set(timer->handle.loop, &timer->alarm, due_ns);
	handle_set_active(&timer->handle, due_ns != FIN_NEVER);
}

/* The first beat of the timer's own rhythm that is still to come, so that it does not drift. */
static uint64_t next_beat(const struct fin_timer *timer)
{
	uint64_t now_ns = fin_now();

	return time_add(now_ns - (now_ns - timer->alarm.due_ns) % timer->repeat_ns,
			timer->repeat_ns);
}

static void fire(struct alarm *alarm)
{
	struct fin_timer *timer = container_of(alarm, struct fin_timer, alarm);

	set_due(timer, timer->repeat_ns ? next_beat(timer) : FIN_NEVER);
	if (timer->cb)
		timer->cb(timer->ctx);
}

static void timer_stop(struct handle *handle)
{
	fin_timer_stop(container_of(handle, struct fin_timer, handle));
}

static const struct handle_type timer_type = { .name = "timer", .stop = timer_stop };

int fin_timer_new(struct fin_loop *loop, struct fin_timer **result, fin_cb cb, void *ctx)
{
	int err;
	struct fin_timer *timer = handle_new(loop, &timer_type, sizeof(*timer), &err);

	if (!timer)
		return err;
	alarm_init(&timer->alarm, fire);
	timer->cb = cb;
	timer->ctx = ctx;
	*result = timer;
	return 0;
}

void fin_timer_start(struct fin_timer *timer, uint64_t timeout_ns, uint64_t repeat_ns)
{
	uint64_t due_ns;

	/* Reading the clock waits for earlier loads, but not for a prefetch, so the two overlap. */
	__builtin_prefetch(&timer->handle.loop);
	__builtin_prefetch(&timer->alarm);
	__builtin_prefetch(&timer->repeat_ns);
	due_ns = time_add(fin_now(), timeout_ns);
	if (timer->handle.closing)
		return;
	timer->repeat_ns = repeat_ns;
	set_due(timer, due_ns);
}

void fin_timer_stop(struct fin_timer *timer)
{
	set_due(timer, FIN_NEVER);
}

uint64_t fin_timer_due(const struct fin_timer *timer)
{
	return alarm_is_set(&timer->alarm) ? timer->alarm.due_ns : FIN_NEVER;
}
