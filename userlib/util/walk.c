// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/walk.h"

#define MAX_LINKS 40 /* The kernel's limit. */

/* @fd is what an open has just returned. */
int walk_move_to(struct walk *walk, int fd)
{
	if (fd < 0)
		return -errno;
	if (walk->fd >= 0)
		close(walk->fd);
	walk->fd = fd;
	return 0;
}

/* Put @text before what remains. */
static int push_path(struct walk *walk, const char *text, size_t len)
{
	if (len > (size_t)(walk->rest - walk->buf))
		return -ENAMETOOLONG;
	walk->rest = memcpy(walk->rest - len, text, len);
	return *walk->rest == '/' ? walk_move_to(walk, open("/", O_PATH | O_CLOEXEC)) : 0;
}

int walk_begin(struct walk *walk, int dirfd, const char *path)
{
	int err = 0;

	walk->fd = -1;
	walk->nr_links = 0;
	walk->rest = walk->buf + sizeof(walk->buf) - 1;
	*walk->rest = '\0';
	if (path[0] != '/')
		err = walk_move_to(walk, openat(dirfd, ".", O_PATH | O_CLOEXEC));
	return err ?: push_path(walk, path, strlen(path));
}

/* Set walk->name to the next name to look up in walk->fd. Returns 1, 0 at the end, or an error. */
int walk_next(struct walk *walk)
{
	size_t len;

	walk->rest += strspn(walk->rest, "/");
	len = strcspn(walk->rest, "/");
	if (len > NAME_MAX)
		return -ENAMETOOLONG;
	*(char *)mempcpy(walk->name, walk->rest, len) = '\0';
	walk->rest += len;
	return len > 0;
}

/* A link such as /proc/PID/root leads straight to a file, which its text need not name. */
static bool is_in_proc(int fd)
{
	struct statfs fs;

	return !fstatfs(fd, &fs) && fs.f_type == PROC_SUPER_MAGIC;
}

/* Enter walk->name, or if it is a symbolic link, go on with its text. */
int walk_look_up(struct walk *walk)
{
	int fd = openat(walk->fd, walk->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	char text[PATH_MAX];
	ssize_t len;

	if (fd < 0)
		return -errno;
	len = readlinkat(fd, "", text, sizeof(text));
	if (len <= 0)
		return walk_move_to(walk, fd);
	close(fd);
	if (is_in_proc(walk->fd))
		return walk_move_to(walk, openat(walk->fd, walk->name, O_PATH | O_CLOEXEC));
	return ++walk->nr_links > MAX_LINKS ? -ELOOP : push_path(walk, text, (size_t)len);
}
