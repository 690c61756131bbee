/* SPDX-License-Identifier: MIT */
/* IO_READ_FILE and IO_READ_BENEATH, which open a file, read it to its end and close it. */
#ifndef IO_WHOLE_FILE_H
#define IO_WHOLE_FILE_H

#include <fcntl.h>

#include "io/io.h"

#define WHOLE_FILE_FLAGS (O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)

/* The io's file->out points to this. */
struct whole_file {
	char *data; /* At first the owner's buffer. If that is too small, it becomes allocated. */
	char *allocated; /* From malloc(), or NULL. The owner frees it. */
	size_t capacity;
	size_t len;
	size_t max_len;
	/* It starts as -1. A file that can be polled is left open here, for the owner to read. */
	int pollable_fd;
	bool loads_block_map; /* The worker loads the map, so that the next read can be inline. */
	struct statx st;      /* An IO_READ_BENEATH sets it, from the descriptor that it reads. */
};

int whole_file_reserve(struct whole_file *file, size_t len);
int whole_file_make_room(struct whole_file *file);
int whole_file_check_regular(const struct whole_file *file, const struct statx *st);
int blocking_read_file(const struct io *io);
int blocking_read_beneath(const struct io *io);

#endif
