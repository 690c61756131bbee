/* SPDX-License-Identifier: MIT */
/* Moving bytes with plain system calls, on a worker. Failures are negative errnos. */
#ifndef FS_BYTES_H
#define FS_BYTES_H

#include "fs/fs.h"

/* A descriptor that is read or written in order. */
struct cursor {
	int fd;
	off_t offset;	/* Advances with each transfer, unless it is FIN_POSITION. */
	bool may_block; /* True if a transfer could wait for a peer and so miss a cancel. */
	size_t done;	/* The bytes transferred so far, even after a failure. */
};

int write_bytes(struct cursor *to, const void *data, size_t len);
int copy_bytes(struct cursor *from, struct cursor *to, size_t len);

#endif
