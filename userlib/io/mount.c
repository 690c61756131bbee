// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "io/fd.h"
#include "io/mount.h"
#include "util/disk.h"

#define FROM_MEMORY (AT_EMPTY_PATH | AT_STATX_DONT_SYNC)
#define SEC_PER_DAY 86400

static const struct {
	const char *name;
	enum storage storage;
} known_types[] = {
	{ "ext2", STORAGE_DISK },    { "ext3", STORAGE_DISK },	     { "ext4", STORAGE_DISK },
	{ "xfs", STORAGE_DISK },     { "btrfs", STORAGE_DISK },	     { "f2fs", STORAGE_DISK },
	{ "tmpfs", STORAGE_MEMORY }, { "overlay", STORAGE_OVERLAY },
};

/*
 * The local file systems all support the flags of chattr(1), and FUSE and those on a network do not.
 * An overlay passes on the answer of the layer that has the file.
 */
static bool supports_chattr(const struct mount *mount)
{
	return mount->attributes & STATX_ATTR_NODUMP;
}

static void set_type(struct mount *mount, const char *type)
{
	for (size_t i = 0; i < ARRAY_SIZE(known_types) && supports_chattr(mount); i++) {
		if (!strcmp(type, known_types[i].name))
			mount->storage = known_types[i].storage;
	}
}

/* The options start with "ro" or "rw". The kernel escapes any space within a field. */
static bool parse_mountinfo_line(struct mount *mount, const char *line)
{
	const char *separator = strstr(line, " - ");
	char options[128], type[32];

	if (strtoul(line, NULL, 10) != mount->listed_id || !separator ||
	    sscanf(line, "%*s %*s %*s %*s %*s %127s", options) != 1 ||
	    sscanf(separator, " - %31s", type) != 1)
		return false;
	set_type(mount, type);
	if (!strncmp(options, "ro", 2) || strstr(options, ",noatime"))
		mount->atime = ATIME_NEVER;
	else if (!strstr(options, ",relatime"))
		mount->atime = ATIME_ALWAYS;
	return true;
}

/* Returns 1 if the mount is listed, 0 if it is not, or the error from opening the list. */
static int find_in_mountinfo(struct mount *mount)
{
	FILE *file = fopen("/proc/thread-self/mountinfo", "re");
	bool is_found = false;
	char *line = NULL;
	size_t size;

	if (!file)
		return -errno;
	while (!is_found && getline(&line, &size, file) > 0)
		is_found = parse_mountinfo_line(mount, line);
	free(line);
	fclose(file);
	return is_found;
}

/* Returns false if a shortage has kept it from finding out, so that a later try may do better. */
static bool identify(struct mount *mount, int fd, const char *path)
{
	struct statx st;
	int found;

	if (statx(fd, path, FROM_MEMORY, STATX_MNT_ID, &st))
		return false;
	mount->listed_id = st.stx_mnt_id;
	found = find_in_mountinfo(mount);
	if (found == -EMFILE || found == -ENFILE || found == -ENOMEM)
		return false;
	if (found > 0)
		return true;
	/* The mount of a memfd is not listed, nor is the one that holds the root of a chroot. */
	if (!path[0] && is_in_memory(fd))
		mount->storage = STORAGE_MEMORY;
	else if (supports_chattr(mount) && mount->dev_major)
		mount->storage = STORAGE_DISK;
	return true;
}

/* Returns NULL if the mount cannot be identified now. */
static const struct mount *look_up(struct mount_table *table, int fd, const char *path,
				   const struct statx *st)
{
	struct mount *mount = table->mounts, new;

	for (; mount < table->mounts + min_size(table->nr_added, MAX_MOUNTS); mount++) {
		if (mount->id == st->stx_mnt_id && mount->attributes == st->stx_attributes_mask &&
		    mount->dev_major == st->stx_dev_major)
			return mount;
	}
	new = (struct mount){
		.id = st->stx_mnt_id,
		.attributes = st->stx_attributes_mask,
		.dev_major = st->stx_dev_major,
		.has_unique_id = st->stx_mask & STATX_MNT_ID_UNIQUE,
	};
	if (!identify(&new, fd, path))
		return NULL;
	if (new.storage == STORAGE_DISK)
		new.queue_length = disk_queue_length(st->stx_dev_major, st->stx_dev_minor);
	mount = &table->mounts[table->nr_added++ % MAX_MOUNTS];
	*mount = new;
	return mount;
}

static const struct mount *find_mount(struct mount_table *table, int fd, const char *path,
				      unsigned int mask, struct statx *st)
{
	static const struct mount unknown, device = { .storage = STORAGE_DEVICE },
					   none = { .storage = STORAGE_NONE };
	const struct mount *mount;

	if (statx(fd, path, FROM_MEMORY, mask | STATX_TYPE | STATX_MNT_ID_UNIQUE, st))
		return &unknown;
	if (mode_is_pollable(st->stx_mode))
		return &none;
	if (S_ISBLK(st->stx_mode))
		return &device;
	if (!(st->stx_mask & (STATX_MNT_ID | STATX_MNT_ID_UNIQUE)))
		return &unknown;
	mount = look_up(table, fd, path, st);
	if (!mount)
		return &unknown;
	st->stx_mask = (st->stx_mask & ~STATX_MNT_ID_UNIQUE) | STATX_MNT_ID;
	st->stx_mnt_id = mount->listed_id;
	return mount;
}

/*
 * Fill in @st as statx() would for @mask, if the mount is local. On any other, its contents may be
 * out of date. Returns what holds the file, which is valid until the next call on the table.
 */
const struct mount *mount_of(struct mount_table *table, int fd, unsigned int mask, struct statx *st)
{
	return find_mount(table, fd, "", mask, st);
}

/* The mount at which a lookup of @path starts. */
const struct mount *mount_at_start(struct mount_table *table, int dirfd, const char *path)
{
	struct statx st;

	return find_mount(table, dirfd, path[0] == '/' ? "/" : "", 0, &st);
}

static bool is_later(struct statx_timestamp a, struct statx_timestamp b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* Whether its access time shows that the file has been read since it was last changed. */
bool was_read_since_change(const struct statx *st)
{
	return is_later(st->stx_atime, st->stx_mtime) && is_later(st->stx_atime, st->stx_ctime);
}

/* A new access time goes through the journal, which can wait for the disk despite RWF_NOWAIT. */
bool read_updates_atime(const struct mount *mount, const struct statx *st)
{
	if (mount->storage == STORAGE_MEMORY || mount->atime == ATIME_NEVER)
		return false;
	return mount->atime == ATIME_ALWAYS || !was_read_since_change(st) ||
	       time(NULL) - st->stx_atime.tv_sec >= SEC_PER_DAY;
}
