// SPDX-License-Identifier: MIT
/* What any engine has to know of the file behind a descriptor. */
#include <poll.h>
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

/*
 * Whether an io that the engine cannot carry out goes to a worker, or else waits for readiness. A
 * regular file or a block device always polls ready, and a worker must never wait on a peer.
 */
bool io_needs_worker(const struct io *io)
{
	struct stat st;

	if (io->kind >= IO_OPEN)
		return true;
	if (io->kind < IO_READ || io->pollable)
		return false;
	return fstat(io->fd, &st) || !(S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode) ||
				       S_ISCHR(st.st_mode) || !(st.st_mode & S_IFMT));
}
