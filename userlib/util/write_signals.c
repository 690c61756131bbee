// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "util/write_signals.h"

void write_signals_block(struct write_signals *signals)
{
	sigset_t pending;

	sigemptyset(&signals->discard);
	sigaddset(&signals->discard, SIGPIPE);
	sigaddset(&signals->discard, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &signals->discard, &signals->mask);

	/* Only a signal that was blocked already can be pending. */
	if (!sigismember(&signals->mask, SIGPIPE) && !sigismember(&signals->mask, SIGXFSZ))
		return;
	sigpending(&pending);
	if (sigismember(&pending, SIGPIPE))
		sigdelset(&signals->discard, SIGPIPE);
	if (sigismember(&pending, SIGXFSZ))
		sigdelset(&signals->discard, SIGXFSZ);
}

void write_signals_restore(struct write_signals *signals)
{
	siginfo_t info;

	while (sigtimedwait(&signals->discard, &info, &(struct timespec){ 0 }) > 0) {
		sigdelset(&signals->discard, info.si_signo);
		/* A write's signal names us as its sender. Any other is put back. */
		if (info.si_pid != getpid())
			kill(getpid(), info.si_signo);
	}
	write_signals_unblock(signals);
}

/* As write_signals_restore(), after writes that cannot have raised a signal. */
void write_signals_unblock(const struct write_signals *signals)
{
	if (!sigismember(&signals->mask, SIGPIPE) || !sigismember(&signals->mask, SIGXFSZ))
		pthread_sigmask(SIG_SETMASK, &signals->mask, NULL);
}
