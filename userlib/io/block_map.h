/* SPDX-License-Identifier: MIT */
/*
 * Which files have their map of blocks in memory.
 *
 * On recent kernels a read with RWF_NOWAIT starts readahead, and to do so the file system may read
 * the file's map from the disk, and wait for it. The map of a small file is in its inode. For a
 * larger one, a worker makes the first read, and loads the whole map before it does.
 */
#ifndef IO_BLOCK_MAP_H
#define IO_BLOCK_MAP_H

#include "io/mount.h"

bool block_map_is_loaded(const struct mount *mount, const struct statx *st);
void block_map_load(int fd);

#endif
