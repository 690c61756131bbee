/* SPDX-License-Identifier: GPL-2.0 */
/* Stopping a file worker before each of its system calls, to decide what becomes of the call. */
#ifndef SELFTESTS_WORKER_TRAP_H
#define SELFTESTS_WORKER_TRAP_H

#include <linux/seccomp.h>

#include "support.h"

/* Without the second flag, a call that a signal interrupts is restarted and gets a second verdict. */
#define TRAP_FILTER_FLAGS \
	(SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)

/* A verdict is one of these, or a negative errno with which the call fails. */
enum {
	TRAP_PASS,
	TRAP_CANCEL,  /* Cancel the operation, and then let the call go on. */
	TRAP_SHORTEN, /* Move only some of the bytes, if the call moves any. */
	TRAP_ZERO,    /* Return 0 without making the call. */
};

typedef fin_op (*trap_start_fn)(struct fin_loop *loop, fin_result_cb cb, void *ctx);
/* Runs on the test's thread while the worker waits. Steps count from 0. */
typedef int (*trap_verdict_fn)(int step, const struct seccomp_data *call);

/* Runs one operation on a loop of its own, and returns its result. It binds the caller to a CPU. */
ssize_t run_trapped(trap_start_fn start, trap_verdict_fn verdict);

#endif
