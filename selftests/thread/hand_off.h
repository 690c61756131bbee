/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For tests of the hand-off between a loop and its workers. Their waits have no timer and no timeout,
 * since either would make up for a lost wake-up. An alarm ends a test that hangs.
 */
#ifndef SELFTESTS_HAND_OFF_H
#define SELFTESTS_HAND_OFF_H

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rig.h"

/*
 * The hand-off times jobs and spins by CLOCK_MONOTONIC_RAW. Slowing that clock by this much makes jobs
 * count as quick even under a sanitizer or emulation.
 */
#define SLOW_CLOCK 64
static _Atomic unsigned int clock_divisor = 1;

int __real_clock_gettime(clockid_t clock, struct timespec *now);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	int err = __real_clock_gettime(clock, now);

	if (!err && clock == CLOCK_MONOTONIC_RAW) {
		uint64_t ns = (FIN_SEC(now->tv_sec) + now->tv_nsec) / clock_divisor;

		*now = (struct timespec){ (time_t)(ns / FIN_SEC(1)), (long)(ns % FIN_SEC(1)) };
	}
	return err;
}

static char hang_message[128] = "# The test hangs\n";

static void report_hang(int signal)
{
	(void)!write(STDERR_FILENO, hang_message, strlen(hang_message));
	abort();
}

static void restart_alarm(void)
{
	alarm(WAIT_LIMIT_NS / FIN_SEC(1));
}

static void hand_off_setup(void)
{
	rig_setup();
	signal(SIGALRM, report_hang);
	/* The holder of a lease gets this when a call begins to wait for it. */
	signal(SIGIO, SIG_IGN);
	restart_alarm();
}

/* The loop has a reference, so that it sleeps even while only a post is to come. */
static void open_loop(const struct fin_loop_opts *opts)
{
	rig_reopen(opts);
	fin_loop_ref(loop);
}

static void sleep_and_run(void)
{
	if (!rig_is_embedded)
		MUST(fin_loop_run(loop, FIN_RUN_ONCE));
	else if (poll(&(struct pollfd){ .fd = fin_loop_fd(loop), .events = POLLIN }, 1, -1) > 0)
		MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
}

#define SLEEP_UNTIL(cond)                \
	do {                             \
		while (!(cond))          \
			sleep_and_run(); \
	} while (0)

static void take_semaphore(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		CHECK(errno == EINTR);
}

/* A barrier is a file with a lease. While it is shut, truncate() of it blocks. */
struct barrier {
	char path[24];
	int fd;
};

static void barrier_init(struct barrier *barrier)
{
	static int count;

	snprintf(barrier->path, sizeof(barrier->path), "barrier%d", count++);
	barrier->fd = own(open(barrier->path, O_RDONLY | O_CREAT | O_CLOEXEC, 0644));
}

static void barrier_shut(const struct barrier *barrier)
{
	MUST(fcntl(barrier->fd, F_SETLEASE, F_RDLCK));
}

static void barrier_open(const struct barrier *barrier)
{
	MUST(fcntl(barrier->fd, F_SETLEASE, F_UNLCK));
}

#endif
