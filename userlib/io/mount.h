/* SPDX-License-Identifier: MIT */
/*
 * Finding out what holds a file, without asking its file system. Even fstat() is a request to a
 * FUSE or NFS server, but statx() with AT_STATX_DONT_SYNC answers from memory, and names the mount.
 */
#ifndef IO_MOUNT_H
#define IO_MOUNT_H

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#ifndef STATX_MNT_ID_UNIQUE
#define STATX_MNT_ID_UNIQUE 0x4000U /* Linux has had it since 6.8. */
#endif

#define MAX_MOUNTS 64

enum storage {
	STORAGE_OTHER, /* Any call can wait, as on FUSE, NFS or /proc. */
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
	uint32_t listed_id;    /* Its id in mountinfo, which is what a plain statx() reports. */
	uint32_t queue_length; /* Of a disk. */
	enum storage storage;
	enum atime_rule atime;
	bool has_unique_id;
};

/* The mounts that a loop has met. A zeroed table is empty. */
struct mount_table {
	struct mount mounts[MAX_MOUNTS];
	unsigned int nr_added;
};

const struct mount *mount_of(struct mount_table *table, int fd, unsigned int mask,
			     struct statx *st);
const struct mount *mount_at_start(struct mount_table *table, int dirfd, const char *path);
bool was_read_since_change(const struct statx *st);
bool read_updates_atime(const struct mount *mount, const struct statx *st);

/* Whether the file system keeps all that stat() reports in memory, while the file is in use. */
static inline bool mount_is_local(const struct mount *mount)
{
	return mount->storage == STORAGE_DISK || mount->storage == STORAGE_MEMORY ||
	       mount->storage == STORAGE_OVERLAY;
}

/* An overlay has to open the file in one of its layers too. */
static inline bool mount_opens_inline(const struct mount *mount)
{
	return mount->storage == STORAGE_DISK || mount->storage == STORAGE_MEMORY;
}

/* Only files in memory have seals. */
static inline bool is_in_memory(int fd)
{
	return fcntl(fd, F_GET_SEALS) >= 0;
}

/* A read on tmpfs has no RWF_NOWAIT to guard it, so there the mount must be beyond doubt. */
static inline bool mount_reads_inline(const struct mount *mount, int fd)
{
	return mount->storage == STORAGE_DISK ||
	       (mount->storage == STORAGE_MEMORY && (mount->has_unique_id || is_in_memory(fd)));
}

#endif
