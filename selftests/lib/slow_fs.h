/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Storage that is as slow as a test likes: a FUSE mount whose server holds requests at a gate, and
 * ext4 and an overlay on a disk image on that mount.
 */
#ifndef SELFTESTS_SLOW_FS_H
#define SELFTESTS_SLOW_FS_H

#include "support.h"

/* The server keeps the kernel from caching this file, so that all of the disk's I/O reaches it. */
#define SLOW_IMAGE "disk.img"

/* The test and the server share this memory. */
struct gate {
	/* While it is set, each request is held until @passes changes. */
	_Atomic bool shut;
	_Atomic unsigned int passes;
	/* How many requests have been held. */
	_Atomic unsigned int held;
	/* The opcode of a request that nobody let pass. The server has held none since. */
	_Atomic unsigned int timed_out;
};

/* fuse_server.c: serve the directory @root on @device, until it is unmounted. */
void fuse_serve(int device, const char *root, struct gate *gate);

/* slow_fs.c */
enum slow_kind {
	SLOW_FUSE,
	SLOW_EXT4,
	SLOW_OVERLAY
};

extern struct gate *gate;

/* Returns why this machine cannot mount that kind, or NULL if it can. */
const char *slow_fs_obstacle(enum slow_kind kind);
/*
 * Enters a mount namespace, so call it before the loop has started a thread. The contents of the
 * directory "tree" appear in "slow", with nothing cached.
 */
void slow_fs_mount(enum slow_kind kind);
/* Write the disk's metadata back, and drop as much of it from the cache as is not in use. */
void slow_fs_drop_metadata(void);
void slow_fs_unmount(void);
/* The server ends once the last file on the mounts is closed and the loop device is free. */
void slow_fs_await_server(void);

#endif
