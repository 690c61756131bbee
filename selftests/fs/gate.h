/* SPDX-License-Identifier: GPL-2.0 */
/* Working the gate of lib/slow_fs.h from the loop, so that it stays shut if the loop waits. */
#ifndef SELFTESTS_FS_GATE_H
#define SELFTESTS_FS_GATE_H

#include "rig.h"
#include "slow_fs.h"

static struct fin_timer *gate_timer;

static inline void let_pass(void *ctx)
{
	gate->passes++;
}

/* Each request is held until a timer of the loop has fired. */
static inline void shut_gate(void)
{
	MUST(fin_timer_new(loop, &gate_timer, let_pass, NULL));
	fin_timer_start(gate_timer, FIN_US(200), FIN_US(200));
	gate->shut = true;
}

static inline ssize_t open_gate(ssize_t result)
{
	gate->shut = false;
	fin_close(gate_timer);
	return result;
}

/* As AWAIT(), with the gate shut from before the call until after its callback. */
#define GATED(op) (shut_gate(), open_gate(AWAIT(op)))

/*
 * For a test that has set gate->shut itself, so that nothing passes. Opens the gate, and returns whether
 * the loop could fire a timer while a request was held.
 */
static inline bool loop_outruns_storage(void)
{
	POLL_UNTIL(gate->held);
	run_for(FIN_MS(1));
	gate->shut = false;
	return !gate->timed_out;
}

static inline void unmount_and_tear_down(void)
{
	slow_fs_unmount();
	rig_teardown();
	slow_fs_await_server();
}

/* The start of a FIXTURE_SETUP(). It leaves the directory "tree" for the test to fill. */
#define SLOW_SETUP(kind)                                       \
	do {                                                   \
		const char *obstacle = slow_fs_obstacle(kind); \
                                                               \
		if (obstacle)                                  \
			SKIP(return, "%s", obstacle);          \
		rig_setup();                                   \
		MUST(mkdir("tree", 0755));                     \
	} while (0)

#endif
