/* SPDX-License-Identifier: MIT */
/*
 * A write raises SIGPIPE on its thread if a pipe has no reader, and SIGXFSZ if it starts past
 * RLIMIT_FSIZE. Unlike a send it has no flag against that, and the program owns the dispositions.
 * So the loop's thread blocks both while it writes, and discards what it has raised. Workers, ours
 * and the kernel's, never unblock either.
 */
#ifndef UTIL_WRITE_SIGNALS_H
#define UTIL_WRITE_SIGNALS_H

#include <signal.h>

struct write_signals {
	sigset_t mask;	  /* The thread's own mask, which is to be restored. */
	sigset_t discard; /* Those of the two signals that were not pending already. */
};

void write_signals_block(struct write_signals *signals);
void write_signals_restore(struct write_signals *signals);
void write_signals_unblock(const struct write_signals *signals);

#endif
