/* SPDX-License-Identifier: MIT */
/* What the two ways of sending a file share: send_file.c copies it, and zero_copy.c does not. */
#ifndef NET_SEND_FILE_H
#define NET_SEND_FILE_H

#include "net/stream.h"

/* How a write's next bytes go. Only zero_copy.c changes it, and never back from FILE_COPY. */
enum file_step {
	FILE_SENDFILE,
	FILE_AWAIT_ROOM, /* The socket is full. */
	FILE_HAS_ROOM,	 /* As FILE_SENDFILE, straight after a wait for room. */
	FILE_COPY,
};

/* The block of a WRITE_FILE. */
struct file_source {
	/* Its fd is the file, and its offset the first byte not yet read or sent. */
	struct io read;
	struct write_op *write;
	char *piece;
	struct fin_pipe *pipe; /* If it is not NULL, it stands in for the file. */
	enum file_step next;
	bool is_sealed; /* The file is in memory, and can never change. */
};

void zero_copy_init(struct file_source *source, size_t len);

/* The next @len bytes have been read or sent. */
static inline void file_source_advance(struct file_source *source, size_t len)
{
	if (source->pipe)
		source->pipe->len -= len;
	else
		source->read.offset += (int64_t)len;
}

#endif
