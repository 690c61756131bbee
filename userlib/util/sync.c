// SPDX-License-Identifier: MIT
/* Making an open file and its name durable, for file calls and for logs. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/sync.h"

/* EINVAL means that the file has nothing to sync, as with a FIFO. */
int sync_file(int fd)
{
	return fsync(fd) && errno != EINVAL ? -errno : 0;
}

/* An empty @name stands for @at itself. */
bool is_mount_root(int at, const char *name)
{
	struct statx st;

	return !statx(at, name, AT_EMPTY_PATH, 0, &st) &&
	       (st.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* A file that is mounted by itself has its real name in some other directory. */
static bool has_name(int dir, const char *name, const struct stat *file)
{
	struct stat named;

	return !fstatat(dir, name, &named, AT_SYMLINK_NOFOLLOW) && is_same_file(&named, file) &&
	       !is_mount_root(dir, name);
}

/*
 * Opens the directory that has the file's name now, or returns -1. The kernel's path for the file
 * may be that of another mount namespace, so it counts only if it leads to the same file.
 */
static int open_directory_of(int fd, const struct stat *file)
{
	char link[48], path[PATH_MAX];
	int dir;
	char *slash;
	ssize_t len;

	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
	len = readlink(link, path, sizeof(path) - 1);
	if (len < 0)
		return -1;
	path[len] = '\0';
	slash = strrchr(path, '/');
	if (!slash)
		return -1;
	*slash = '\0';
	dir = openat(AT_FDCWD, slash == path ? "/" : path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0 || has_name(dir, slash + 1, file))
		return dir;
	close(dir);
	return -1;
}

/* Syncs a regular file's directory. Returns 1 if that cannot be found or read. */
int sync_directory_of(int fd)
{
	struct stat file;
	int dir, err;

	if (fstat(fd, &file))
		return -errno;
	if (!S_ISREG(file.st_mode) || !file.st_nlink)
		return 0;
	dir = open_directory_of(fd, &file);
	if (dir < 0)
		return 1;
	err = sync_file(dir);
	close(dir);
	return err;
}

int sync_file_system(int fd)
{
	return syncfs(fd) ? -errno : 0;
}

int sync_name(int fd)
{
	int result = sync_directory_of(fd);

	return result > 0 ? sync_file_system(fd) : result;
}
