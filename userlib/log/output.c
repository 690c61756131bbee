// SPDX-License-Identifier: MIT
/* Opening a log's output, finding out what kind it is, and syncing and closing it. */
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "fs/bytes.h"
#include "log/log.h"

#define MAX_LINKS 8

static enum output_kind kind_of(int fd, mode_t mode)
{
	socklen_t len = sizeof(int);
	int type;

	if (S_ISREG(mode))
		return OUTPUT_FILE;
	if (S_ISSOCK(mode) && !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &len) &&
	    type != SOCK_STREAM)
		return OUTPUT_DATAGRAM;
	return OUTPUT_STREAM;
}

/* AT_STATX_DONT_SYNC keeps this from waiting for a file server, so the loop can call it. */
static int take_descriptor(struct output *out, int fd, bool inherited)
{
	const unsigned int wanted = STATX_TYPE | STATX_INO | STATX_SIZE;
	int flags = fcntl(fd, F_GETFL);
	struct statx st;

	if (flags < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &st))
		return -errno;
	if ((flags & O_ACCMODE) == O_RDONLY)
		return -EBADF;
	if (S_ISREG(st.stx_mode))
		flags |= O_APPEND;
	if (!inherited)
		flags &= ~O_NONBLOCK;
	if ((S_ISREG(st.stx_mode) || !inherited) && fcntl(fd, F_SETFL, flags))
		return -errno;
	*out = NO_OUTPUT;
	out->fd = fd;
	out->kind = kind_of(fd, st.stx_mode);
	out->dev = makedev(st.stx_dev_major, st.stx_dev_minor);
	out->ino = st.stx_ino;
	out->size = (off_t)st.stx_size;
	out->inherited = inherited;
	out->is_storage = S_ISREG(st.stx_mode) || S_ISBLK(st.stx_mode);
	out->name_unsynced = S_ISREG(st.stx_mode);
	return 0;
}

int output_adopt(struct output *out, int fd)
{
	return take_descriptor(out, fd, true);
}

/* Returns the descriptor that @path names, or -1. */
static int parse_descriptor(const char *path)
{
	static const char *const folders[] = { "/dev/fd/", "/proc/self/fd/" };

	if (!strcmp(path, "/dev/stdout"))
		return STDOUT_FILENO;
	if (!strcmp(path, "/dev/stderr"))
		return STDERR_FILENO;
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		size_t len = strlen(folders[i]);
		char *end;
		long fd;

		if (strncmp(path, folders[i], len) != 0 || !isdigit((unsigned char)path[len]))
			continue;
		fd = strtol(path + len, &end, 10);
		if (!*end && fd <= INT_MAX)
			return (int)fd;
	}
	return -1;
}

/* The same through symbolic links, since container images link log files to /dev/stdout. */
static int find_descriptor(const char *path)
{
	char name[PATH_MAX], target[PATH_MAX];

	snprintf(name, sizeof(name), "%s", path);
	for (int links = 0; links < MAX_LINKS && parse_descriptor(name) < 0; links++) {
		ssize_t len = readlink(name, target, sizeof(target));
		char *slash = strrchr(name, '/');
		size_t kept;

		if (len <= 0)
			return -1;
		kept = slash && target[0] != '/' ? (size_t)(slash + 1 - name) : 0;
		if (kept + len >= sizeof(name))
			return -1;
		memcpy(name + kept, target, len);
		name[kept + len] = '\0';
	}
	return parse_descriptor(name);
}

/* An eventfd and its like have no file type, and are no output. */
static bool is_writable(int fd)
{
	int flags = fcntl(fd, F_GETFL);
	struct stat st;

	return flags >= 0 && (flags & O_ACCMODE) != O_RDONLY && !fstat(fd, &st) &&
	       (st.st_mode & S_IFMT);
}

/* The kernel may refuse a link whose text names a descriptor. Without /proc it finds no file. */
static bool leads_to(const char *path, int fd, int open_error)
{
	struct stat named, file;

	if (open_error == -ENOENT || parse_descriptor(path) == fd)
		return true;
	return !stat(path, &named) && !fstat(fd, &file) && is_same_file(&named, &file);
}

/*
 * Linux opens /dev/stdout and its like afresh, which it refuses for a socket and for another
 * user's pipe, terminal or file. A copy of the descriptor works for all of those.
 */
static int copy_descriptor(const char *path, int open_error)
{
	int fd = find_descriptor(path);

	if (fd < 0 || !is_writable(fd) || !leads_to(path, fd, open_error))
		return open_error;
	fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return fd < 0 ? -errno : fd;
}

int output_open(struct output *out, const char *path, mode_t mode)
{
	/* O_NONBLOCK is for the open alone, which must not wait for a FIFO's reader. */
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
		      mode);
	bool inherited = fd < 0;
	int err;

	if (inherited)
		fd = copy_descriptor(path, -errno);
	if (fd < 0)
		return fd;
	err = take_descriptor(out, fd, inherited);
	if (err)
		close(fd);
	return err;
}

/*
 * A sync of the whole file system can take long, and most logs never ask for durability. So a rotation
 * leaves that to the next output, which makes it only for a durable flush.
 */
static int sync_names(struct output *out)
{
	int err = 0;

	if (out->has_successor) {
		if (out->name_unsynced && sync_directory_of(out->fd))
			out->owes_syncfs = true;
		return 0;
	}
	if (out->owes_syncfs)
		err = sync_file_system(out->fd);
	else if (out->name_unsynced)
		err = sync_name(out->fd);
	if (!err)
		out->name_unsynced = out->owes_syncfs = false;
	return err;
}

/* A sync that fails leaves the pages marked clean, so another would prove nothing about them. */
int output_sync(struct output *out)
{
	int err = out->unsynced && fdatasync(out->fd) ? -errno : 0;

	out->unsynced = false;
	return err ? err : sync_names(out);
}

/* No later flush can reach this output, so it is synced. Some file systems fail only the close. */
int output_close(struct output *out)
{
	int err;

	output_mend(out);
	err = out->unsynced || out->owes_syncfs ? output_sync(out) : 0;
	if (close(out->fd) && !err)
		err = -errno;
	out->fd = -1;
	return err;
}
