/* SPDX-License-Identifier: MIT */
/*
 * Finding out what holds a file, without asking its file system. Even fstat() is a request to a
 * FUSE or NFS server, but statx() with AT_STATX_DONT_SYNC answers from memory, and names the mount.
 */
#ifndef IO_MOUNT_H
#define IO_MOUNT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#ifndef STATX_MNT_ID_UNIQUE
#define STATX_MNT_ID_UNIQUE 0x4000U /* Linux has had it since 6.8. */
#endif

#define MAX_MOUNTS 64

enum storage {
	STORAGE_UNKNOWN, /* It is FUSE or unidentified, so even a poll can wait. */
	STORAGE_OTHER,	 /* Any call can wait, as on NFS or /proc. */
	STORAGE_OVERLAY, /* The file is in a local layer, but the overlay cannot tell what is cached. */
	STORAGE_DISK,	/* A local file system that honours RWF_NOWAIT for reads. */
	STORAGE_MEMORY, /* tmpfs. It can wait only for swap, as any memory can. */
	STORAGE_DEVICE, /* The file is a block device. */
	STORAGE_NONE,	/* The file can be polled: it is a pipe, a socket or the like. */
};

enum atime_rule {
	ATIME_RELATIVE, /* relatime */
	ATIME_ALWAYS,	/* strictatime */
	ATIME_NEVER,	/* noatime, or a read-only mount */
};

struct mount {
	uint64_t id;	     /* From Linux 6.8 it is never used again for another mount. */
	uint64_t attributes; /* These two tell most mounts apart if an id is used again. */
	uint32_t dev_major;
	uint32_t listed_id; /* Its id in mountinfo, which is what a plain statx() reports. */
	enum storage storage;
	enum atime_rule atime;
	bool has_unique_id;
	bool has_block_maps; /* See block_map.h. */
};

/* The mounts that a loop has met. A zeroed table is empty. */
struct mount_table {
	struct mount mounts[MAX_MOUNTS];
	unsigned int nr_added;
};

const struct mount *mount_of(struct mount_table *table, int fd, unsigned int mask,
			     struct statx *st);
bool read_updates_atime(const struct mount *mount, const struct statx *st);

/* Whether the file system keeps all that stat() reports in memory, while the file is in use. */
static inline bool mount_is_local(const struct mount *mount)
{
	return mount->storage == STORAGE_DISK || mount->storage == STORAGE_MEMORY ||
	       mount->storage == STORAGE_OVERLAY;
}

#endif
