/* SPDX-License-Identifier: GPL-2.0 */
/* Mounts of a test's own. */
#ifndef SELFTESTS_FS_MOUNTS_H
#define SELFTESTS_FS_MOUNTS_H

#include <sys/mount.h>

#include "files.h"

/* Makes the directory @path and mounts a tmpfs there. As file_bind(), it is false if refused. */
static inline bool mount_tmpfs(const char *path, unsigned long flags, const char *options)
{
	MUST(mkdir(path, 0755));
	if (!file_bind(path, path))
		return false;
	MUST(umount(path));
	MUST(mount("tmpfs", path, "tmpfs", flags, options));
	return true;
}

static inline void unmount(const char *path)
{
	MUST(umount2(path, MNT_DETACH));
}

#endif
