/* SPDX-License-Identifier: MIT */
/* IO_READ_FILE and IO_READ_BENEATH, which open a file, read it to its end and close it. */
#ifndef IO_WHOLE_FILE_H
#define IO_WHOLE_FILE_H

#include <fcntl.h>

#include "io/io.h"

#define WHOLE_FILE_FLAGS (O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)

/*
 * The result if the rest is for the engine, because it waits for a disk or a peer. If the file is open,
 * the owner reads and closes it with ios of its own. Otherwise it opens it, and submits this io again.
 */
#define WHOLE_FILE_IN_STEPS (-EINPROGRESS)

/* The io's file->out points to this. */
struct whole_file {
	char *data; /* At first the owner's buffer. If that is too small, it becomes allocated. */
	char *allocated; /* From malloc(), or NULL. The owner frees it. */
	size_t capacity;
	size_t len;
	size_t max_len;
	/* It is negative until the file is open. If a tier leaves it open, the next goes on from there. */
	int fd;
	uint8_t need;	 /* What the next step needs, if that is known. */
	bool is_counted; /* It is among the loop's nr_whole_files, until its owner takes it off. */
	struct statx st; /* Of that descriptor. */
};

int whole_file_begin(struct whole_file *file);
size_t whole_file_room(const struct whole_file *file);
int whole_file_add(struct whole_file *file, size_t len);
int whole_file_refusal(const struct io *io, const struct statx *st);
int blocking_read_file(const struct io *io);

#endif
