/* SPDX-License-Identifier: MIT */
/* Blocking forms that need more than one system call. They fail with -1 and errno. */
#ifndef IO_BLOCKING_H
#define IO_BLOCKING_H

#include "io/io.h"

/* blocking.c */
ssize_t transfer_once(const struct io *io, int flags);
ssize_t blocking_transfer(const struct io *io);
int blocking_open(const struct io *io);
ssize_t blocking_realpath(const struct io *io);

/* beneath.c */
int open_beneath(int root, const char *path, int flags, mode_t mode);

#endif
