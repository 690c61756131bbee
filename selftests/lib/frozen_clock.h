/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A monotonic clock that only the test moves. Include this in one file of a program. Other threads
 * keep the real clock, and so does the kernel, so the rig's waits see no timer fire.
 */
#ifndef SELFTESTS_FROZEN_CLOCK_H
#define SELFTESTS_FROZEN_CLOCK_H

#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "rig.h"

static __thread uint64_t frozen_ns, skew_ns;

static inline uint64_t real_now(void)
{
	struct timespec now;

	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	return FIN_SEC(now.tv_sec) + now.tv_nsec;
}

int clock_gettime(clockid_t id, struct timespec *now)
{
	uint64_t now_ns;

	if (id != CLOCK_MONOTONIC)
		return (int)syscall(SYS_clock_gettime, id, now);
	/* The pool tells the order of events by their times, so no two readings are the same. */
	now_ns = frozen_ns ? ++frozen_ns : real_now() + skew_ns;
	*now = (struct timespec){ now_ns / FIN_SEC(1), now_ns % FIN_SEC(1) };
	return 0;
}

/* This also keeps the thread on its CPU, on which await_sent_packets() depends. */
static inline void freeze_clock(void)
{
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET(sched_getcpu(), &here);
	MUST(sched_setaffinity(0, sizeof(here), &here));
	frozen_ns = fin_now();
}

/* Let the clock run on from where it stands. */
static inline void thaw_clock(void)
{
	skew_ns = fin_now() - real_now();
	frozen_ns = 0;
}

/* A UDP socket that sends to itself. It is opened before any test counts or limits descriptors. */
static int echo_fd;

static __attribute__((constructor)) void open_echo_socket(void)
{
	struct fin_addr addr;

	echo_fd = MUST(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(bind(echo_fd, &addr.sa, addr.len));
	MUST(getsockname(echo_fd, &addr.sa, &addr.len));
	MUST(connect(echo_fd, &addr.sa, addr.len));
}

/*
 * Loopback mostly delivers a packet within the call that sends it. But the kernel can leave that to
 * ksoftirqd, which may not run until this thread sleeps, and a test could move the clock by seconds
 * before that. A CPU delivers its packets in order, so this waits for one more. The answers to the
 * others may take a second call.
 */
static inline void await_sent_packets(void)
{
	char byte = 0;

	CHECK(write(echo_fd, &byte, 1) == 1);
	CHECK(TEMP_FAILURE_RETRY(read(echo_fd, &byte, 1)) == 1);
}

/* Move the clock, and run the timers that are due and those that they set off. */
static inline void advance_clock(uint64_t span_ns)
{
	await_sent_packets();
	frozen_ns += span_ns;
	run_iterations(3);
}

/*
 * If @cond never comes true, the harness's timeout ends the test. A longer wait is for another
 * thread, so it sleeps. A yield would cost a whole time slice on a busy machine.
 */
#define SPIN_UNTIL(cond)                                     \
	do {                                                 \
		for (uint64_t spins = 0; !(cond); spins++) { \
			if (spins > 8)                       \
				usleep(10);                  \
			run_iterations(1);                   \
		}                                            \
	} while (0)

#endif
