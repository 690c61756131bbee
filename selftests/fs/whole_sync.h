/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The library's calls of syncfs() come here, since a real one would wait for all that other programs
 * have written. Include this in one file of a program.
 */
#ifndef SELFTESTS_FS_WHOLE_SYNC_H
#define SELFTESTS_FS_WHOLE_SYNC_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static _Atomic int nr_whole_syncs;

int syncfs(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	/* The kernel refuses these too. */
	if (flags < 0 || (flags & O_PATH)) {
		errno = EBADF;
		return -1;
	}
	nr_whole_syncs++;
	return 0;
}

#endif
