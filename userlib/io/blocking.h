/* SPDX-License-Identifier: MIT */
/* Blocking forms that need more than one system call. They fail with -1 and errno. */
#ifndef IO_BLOCKING_H
#define IO_BLOCKING_H

#include "io/io.h"

ssize_t transfer_once(const struct io *io, int flags);
ssize_t blocking_transfer(const struct io *io);
int blocking_open(const struct io *io);
ssize_t blocking_realpath(const struct io *io);

#endif
