// SPDX-License-Identifier: MIT
/* Making an open file and its name durable, on a worker. Failures are negative errnos. */
#include <stdio.h>

#include "fs/bytes.h"
#include "fs/replace.h"

/* EINVAL means that the file has nothing to sync, as with a FIFO. */
int sync_file(int fd)
{
	return fsync(fd) && errno != EINVAL ? -errno : 0;
}

/* A file that is mounted by itself has its real name in some other directory. */
static bool has_name(const struct replacement *place, const struct stat *file)
{
	struct stat named;

	return !fstatat(place->folder, place->name, &named, AT_SYMLINK_NOFOLLOW) &&
	       is_same_file(&named, file) && !is_mount_root(place->folder, place->name);
}

/*
 * Opens the directory that has the file's name now, or returns -1. The kernel's path for the file
 * may be that of another mount namespace, so it counts only if it leads to the same file.
 */
static int open_directory_of(int fd, const struct stat *file)
{
	char link[48], path[PATH_MAX];
	struct replacement place;
	int directory = -1;
	ssize_t len;

	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
	len = readlink(link, path, sizeof(path) - 1);
	if (len < 0)
		return -1;
	path[len] = '\0';
	if (!replace_begin(&place, AT_FDCWD, path) && has_name(&place, file))
		directory = openat(place.folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	replace_end(&place);
	return directory;
}

/* Syncs a regular file's directory. Returns 1 if that cannot be found or read. */
int sync_directory_of(int fd)
{
	struct stat file;
	int directory, err;

	if (fstat(fd, &file))
		return -errno;
	if (!S_ISREG(file.st_mode) || !file.st_nlink)
		return 0;
	directory = open_directory_of(fd, &file);
	if (directory < 0)
		return 1;
	err = sync_file(directory);
	close(directory);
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
