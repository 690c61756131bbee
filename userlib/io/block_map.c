// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <time.h>

#include "io/block_map.h"
#include "util/hash.h"

#define TABLE_SIZE	 4096
#define EXTENTS_IN_INODE 4 /* On ext4. XFS has room for more. */

/* The kernel can drop a map when memory is short, so it is loaded again after this long. */
#define LIFETIME_SEC 60

/*
 * All loops and workers share this. An entry is a hash of the file's identity and of the period in
 * which its map was loaded, so it is read and written in one step. A collision costs another load.
 */
static uint64_t loaded[TABLE_SIZE];

static uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

static uint64_t *find_entry(uint64_t mount_id, const struct statx *st, uint64_t *value)
{
	uint64_t hash = mix(mix(mix(HASH_START, mount_id), st->stx_ino), st->stx_dev_minor);

	/* Adding the hash spreads the ends of the periods, so that files do not expire together. */
	*value = mix(hash, (time(NULL) + (hash >> 48)) / LIFETIME_SEC);
	return &loaded[hash_index(hash, TABLE_SIZE)];
}

/* @st needs the size and the inode number. */
bool block_map_is_loaded(const struct mount *mount, const struct statx *st)
{
	uint64_t value;
	const uint64_t *entry;

	if (!mount->has_block_maps || st->stx_size <= EXTENTS_IN_INODE * (uint64_t)st->stx_blksize)
		return true;
	entry = find_entry(mount->id, st, &value);
	return __atomic_load_n(entry, __ATOMIC_RELAXED) == value;
}

/* On a worker. Asking for no extents makes the file system visit and count them all. */
void block_map_load(int fd)
{
	struct fiemap all = { .fm_length = FIEMAP_MAX_OFFSET };
	uint64_t value, *entry;
	struct statx st;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID_UNIQUE, &st))
		return;
	entry = find_entry(st.stx_mnt_id, &st, &value);
	if (__atomic_load_n(entry, __ATOMIC_RELAXED) == value)
		return;
	ioctl(fd, FS_IOC_FIEMAP, &all);
	__atomic_store_n(entry, value, __ATOMIC_RELAXED);
}
