// SPDX-License-Identifier: MIT
/*
 * Opening a file beneath a directory. Functions here fail as system calls do, with -1 and errno.
 *
 * Where openat2() is refused, as it is under systemd's RestrictSUIDSGID=, we walk the path. The
 * kernel is given one name at a time and never follows a link, and a ".." must lead back to the very
 * directory that the walk came from. So no rename or link that is made meanwhile can lead outside.
 * The walk refuses the links that the kernel would. It cannot ask, since that would follow them.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/beneath.h"

#define MAX_LINKS 40 /* As in the kernel. */
#define MAX_DEPTH (PATH_MAX / 2)
#define MAX_TRIES 16

#ifndef ST_NOSYMFOLLOW
#define ST_NOSYMFOLLOW 0x2000
#endif

struct dir_id {
	dev_t dev;
	ino_t ino;
};

struct walk {
	int dir;    /* The directory that the walk has reached. */
	char *rest; /* What is left to resolve. It ends where text does. */
	int links;
	int depth;
	struct dir_id ancestors[MAX_DEPTH]; /* The directories from the root to this one. */
	char text[3 * PATH_MAX];
};

static int fail(int error)
{
	errno = error;
	return -1;
}

/* Move into the directory @name, and set *id to what that is. */
static int enter(struct walk *walk, int from, const char *name, struct dir_id *id)
{
	int fd = openat(from, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;

	if (fd < 0)
		return -1;
	if (walk->dir >= 0)
		close(walk->dir);
	walk->dir = fd;
	if (fstat(fd, &st))
		return -1;
	*id = (struct dir_id){ st.st_dev, st.st_ino };
	return 0;
}

/* Like the kernel, it gives up with EAGAIN if the directory has been moved. */
static int go_up(struct walk *walk)
{
	const struct dir_id *parent;
	struct dir_id id;

	if (!walk->depth)
		return fail(EXDEV);
	if (enter(walk, walk->dir, "..", &id))
		return -1;
	parent = &walk->ancestors[--walk->depth];
	return id.dev == parent->dev && id.ino == parent->ino ? 0 : fail(EAGAIN);
}

static int go_down(struct walk *walk, const char *name)
{
	if (walk->depth + 1 == MAX_DEPTH)
		return fail(ENAMETOOLONG);
	return enter(walk, walk->dir, name, &walk->ancestors[++walk->depth]);
}

/* If the setting cannot be read, it counts as on, as distributions have it. */
static bool links_are_protected(void)
{
	int fd = open("/proc/sys/fs/protected_symlinks", O_RDONLY | O_CLOEXEC);
	char setting;
	bool is_off;

	if (fd < 0)
		return true;
	is_off = read(fd, &setting, 1) == 1 && setting == '0';
	close(fd);
	return !is_off;
}

/* fs.protected_symlinks refuses a stranger's link at the end of a path, in a directory like /tmp. */
static int check_link_owner(const struct walk *walk, const char *name)
{
	const mode_t shared = S_ISVTX | S_IWOTH;
	struct stat dir, link;

	if (walk->rest[strspn(walk->rest, "/")])
		return 0;
	if (fstat(walk->dir, &dir))
		return -1;
	if ((dir.st_mode & shared) != shared)
		return 0;
	if (fstatat(walk->dir, name, &link, AT_SYMLINK_NOFOLLOW))
		return -1;
	if (link.st_uid == geteuid() || link.st_uid == dir.st_uid)
		return 0;
	return links_are_protected() ? fail(EACCES) : 0;
}

/* The text of a magic link is an absolute path, or like "pipe:[7]". That of /proc/self is neither. */
static int check_link_mount(const struct walk *walk, const char *target, size_t len)
{
	struct statfs fs;
	bool is_magic;

	if (fstatfs(walk->dir, &fs))
		return -1;
	is_magic = fs.f_type == PROC_SUPER_MAGIC && (target[0] == '/' || memchr(target, ':', len));
	return is_magic || (fs.f_flags & ST_NOSYMFOLLOW) ? fail(ELOOP) : 0;
}

/* If @name is a link, put its target before the rest and return 1. Returns 0 if it is none. */
static int expand_link(struct walk *walk, const char *name)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(walk->dir, name, target, sizeof(target));

	if (len <= 0)
		return 0;
	if (++walk->links > MAX_LINKS)
		return fail(ELOOP);
	if (check_link_owner(walk, name) || check_link_mount(walk, target, len))
		return -1;
	if (target[0] == '/')
		return fail(EXDEV);
	if (len > walk->rest - walk->text)
		return fail(ENAMETOOLONG);
	walk->rest = memcpy(walk->rest - len, target, len);
	return 1;
}

static bool is_only_slashes(const char *text)
{
	return text[0] && !text[strspn(text, "/")];
}

/* Walk to the directory that holds the path's last name, and set @name to that. */
static int walk_to_last(struct walk *walk, int flags, char name[NAME_MAX + 1])
{
	bool follows_last = !(flags & O_NOFOLLOW) && (~flags & (O_CREAT | O_EXCL));

	for (;;) {
		size_t len = strcspn(walk->rest += strspn(walk->rest, "/"), "/");
		int step;

		if (len > NAME_MAX)
			return fail(ENAMETOOLONG);
		*(char *)mempcpy(name, len ? walk->rest : ".", len ?: 1) = '\0';
		walk->rest += len;
		if (!strcmp(name, "..")) {
			step = go_up(walk);
		} else if ((flags & O_CREAT) && strcmp(name, ".") != 0 &&
			   is_only_slashes(walk->rest)) {
			step = fail(EISDIR);
		} else {
			step = *walk->rest || follows_last ? expand_link(walk, name) : 0;
			if (!step && !*walk->rest)
				return 0;
			if (!step && strcmp(name, ".") != 0)
				step = go_down(walk, name);
		}
		if (step < 0)
			return -1;
	}
}

static int open_by_steps(int root, const char *path, int flags, mode_t mode)
{
	size_t size = strlen(path) + 1;
	char name[NAME_MAX + 1];
	struct walk walk;
	int fd = -1, error;

	if (!path[0] || path[0] == '/')
		return fail(path[0] ? EXDEV : ENOENT);
	walk.dir = -1;
	walk.links = walk.depth = 0;
	walk.rest = memcpy(walk.text + sizeof(walk.text) - size, path, size);
	if (!enter(&walk, root, ".", &walk.ancestors[0]) && !walk_to_last(&walk, flags, name))
		fd = openat(walk.dir, name, flags | O_NOFOLLOW, mode);
	error = errno;
	if (walk.dir >= 0)
		close(walk.dir);
	return fd < 0 ? fail(error) : fd;
}

/*
 * As openat2() with RESOLVE_BENEATH. @path is shorter than PATH_MAX. The kernel gives up on a ".."
 * if anything at all was renamed or mounted meanwhile, and the walk only if its own directories were.
 */
int open_beneath(int root, const char *path, int flags, mode_t mode)
{
	bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
	struct open_how how = { .flags = flags,
				.mode = creates ? mode & 07777 : 0,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS };
	int fd, tries = 0;

	do {
		fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
		/* EPERM may come from a seccomp filter. If it comes from the file, the walk fails too. */
		if (fd < 0 && (errno == ENOSYS || errno == EPERM || errno == EAGAIN))
			fd = open_by_steps(root, path, flags, how.mode);
	} while (fd < 0 && errno == EAGAIN && ++tries < MAX_TRIES);
	return fd;
}
