/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For fixtures that freeze the clock, so that no stall can set off a timeout. The rig's waits then
 * see I/O and no timers, and the calls here run the timers.
 *
 * The kernel does not follow. Where the library reads a time from it, as from TCP_INFO or from the
 * module's events, a test has to let real time pass.
 */
#ifndef SELFTESTS_FAST_FORWARD_H
#define SELFTESTS_FAST_FORWARD_H

#include <sys/timerfd.h>

#include "frozen_clock.h"

/* An embedded loop sets its timer to a time on our clock, so give the kernel the time that is left. */
int timerfd_settime(int fd, int flags, const struct itimerspec *timer, struct itimerspec *old)
{
	uint64_t due_ns = FIN_SEC(timer->it_value.tv_sec) + timer->it_value.tv_nsec;
	uint64_t now_ns = fin_now(), left_ns = due_ns > now_ns ? due_ns - now_ns : 1;
	struct itimerspec relative = *timer;

	if (due_ns && (flags & TFD_TIMER_ABSTIME))
		relative.it_value = (struct timespec){ left_ns / FIN_SEC(1), left_ns % FIN_SEC(1) };
	return (int)syscall(SYS_timerfd_settime, fd, 0, &relative, old);
}

/* Unlike thaw_clock(), this rejoins the kernel's clock. Ours must not have been moved ahead of it. */
static inline void use_real_clock(void)
{
	CHECK(frozen_ns <= real_now());
	frozen_ns = 0;
	skew_ns = 0;
}

/* Move the clock without running the loop, as if a callback had blocked it. */
static inline void skip_time(uint64_t span_ns)
{
	CHECK(frozen_ns);
	await_sent_packets();
	frozen_ns += span_ns;
}

/* The steps grow, so that a long wait takes few and still ends close to the right time. */
static inline void step_clock(uint64_t began_ns, uint64_t end_ns)
{
	uint64_t step_ns = FIN_MS(1) + (frozen_ns - began_ns) / 16;

	CHECK(frozen_ns && frozen_ns < end_ns);
	advance_clock(step_ns < end_ns - frozen_ns ? step_ns : end_ns - frozen_ns);
}

/* As run_for(), in no real time. */
static inline void fast_forward(uint64_t span_ns)
{
	for (uint64_t began_ns = frozen_ns; frozen_ns < began_ns + span_ns;)
		step_clock(began_ns, began_ns + span_ns);
}

/* @cond may need timers and loopback. The clock would outrun another thread, or a slower link. */
#define FAST_FORWARD_UNTIL(cond)                                      \
	do {                                                          \
		const uint64_t from_ns = frozen_ns;                   \
		while (!(cond))                                       \
			step_clock(from_ns, from_ns + WAIT_LIMIT_NS); \
	} while (0)

/* As AWAIT(), for an operation that a timer ends. */
static inline ssize_t fast_forward_to_end(fin_op op)
{
	MUST(op);
	FAST_FORWARD_UNTIL(waited.calls);
	CHECK(waited.calls == 1);
	waited.calls = 0;
	return waited.result;
}

#endif
