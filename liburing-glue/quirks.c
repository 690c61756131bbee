// SPDX-License-Identifier: MIT
/* Two things about pipes that any engine has to deal with. */
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "engine.h"

static bool wants_bytes(const struct io *io)
{
	for (uint32_t i = 0; io->kind == IO_READV && i < io->len; i++) {
		if (((const struct iovec *)io->addr)[i].iov_len)
			return true;
	}
	return io->kind == IO_READ_LENT || (io->kind == IO_READ && io->len);
}

/*
 * For an io that has returned 0. We open a FIFO without waiting for a writer, and until one comes
 * it reads as empty. Only a poll tells that from the end of the data.
 */
bool io_awaits_first_writer(const struct io *io)
{
	struct pollfd fifo = { .fd = io->fd };
	struct stat st;

	if (!wants_bytes(io) || io->offset != IO_POSITION || io->direct)
		return false;
	return !fstat(io->fd, &st) && S_ISFIFO(st.st_mode) && !poll(&fifo, 1, 0);
}

static sigset_t only_sigpipe(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGPIPE);
	return set;
}

/*
 * A write to a pipe with no reader raises SIGPIPE on this thread, and unlike a send it has no flag
 * against that. So the signal is held back, and then discarded. Returns whether to do that.
 */
bool sigpipe_hold(void)
{
	sigset_t sigpipe = only_sigpipe(), before;

	pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
	return !sigismember(&before, SIGPIPE);
}

void sigpipe_discard(void)
{
	sigset_t sigpipe = only_sigpipe();

	sigtimedwait(&sigpipe, NULL, &(struct timespec){ 0 });
	pthread_sigmask(SIG_UNBLOCK, &sigpipe, NULL);
}
