/* SPDX-License-Identifier: MIT */
/* Opening a file beneath a directory, also where openat2() is refused. */
#ifndef UTIL_BENEATH_H
#define UTIL_BENEATH_H

#include <sys/types.h>

int open_beneath(int root, const char *path, int flags, mode_t mode);

#endif
