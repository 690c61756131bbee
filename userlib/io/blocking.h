/* SPDX-License-Identifier: MIT */
/* The blocking forms that are more than one system call. They fail with -1 and errno, as those do. */
#ifndef IO_BLOCKING_H
#define IO_BLOCKING_H

#include "io/io.h"

/* blocking.c */
ssize_t blocking_transfer(const struct io *io);
int blocking_open(const struct io *io);
int blocking_open_read(const struct io *io);
ssize_t blocking_realpath(const struct io *io);

/* beneath.c */
int open_beneath_by_steps(int root, const char *path, int flags, mode_t mode);

#endif
