/* SPDX-License-Identifier: MIT */
/* Making an open file and its name durable. These calls block, and fail with negative errnos. */
#ifndef UTIL_SYNC_H
#define UTIL_SYNC_H

#include <stdbool.h>
#include <sys/stat.h>

static inline bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool is_mount_root(int at, const char *name);

int sync_file(int fd);
int sync_directory_of(int fd);
int sync_file_system(int fd);
int sync_name(int fd);

#endif
