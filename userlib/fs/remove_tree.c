// SPDX-License-Identifier: MIT
/*
 * Removing a tree, as one job on a worker.
 *
 * Only the directory that is being emptied is open, so the depth costs neither descriptors nor
 * stack. The way back up is "..", which must lead to the same directory as before. Every call takes
 * a single name relative to an open directory, so no symbolic link can divert it.
 *
 * A directory is listed to its end before the walk goes down from it, and the names of those to
 * enter are kept. To go on with a listing after the way back up would be quadratic on an overlay,
 * which builds the whole listing for each new descriptor.
 */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "fs/replace.h"

#define BATCH_SIZE (8 << 10)

/* A directory that has to be emptied. */
struct level {
	struct level *parent; /* NULL for the top of the tree. */
	struct level *next;   /* The one below it on the walk's stack. */
	dev_t dev;
	uint64_t ino;
	bool has_shrunk;
	char name[];
};

struct walk {
	int base;	     /* The directory that holds the top of the tree. */
	int fd;		     /* The current directory, which is base while level is NULL. */
	struct level *level; /* It describes fd. */
	struct level *stack; /* Above each directory that has been entered are those left in it. */
};

static dev_t device_of(const struct statx *st)
{
	return makedev(st->stx_dev_major, st->stx_dev_minor);
}

/* Returns a descriptor or an error. */
static int open_dir(int at, const char *name, struct statx *st)
{
	int fd = openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), err;

	if (fd < 0)
		return -errno;
	if (!statx(fd, "", AT_EMPTY_PATH, STATX_INO, st))
		return fd;
	err = -errno;
	close(fd);
	return err;
}

static void move_to(struct walk *walk, int fd, struct level *level)
{
	if (walk->level)
		close(walk->fd);
	walk->fd = fd;
	walk->level = level;
}

/* Removes an empty directory. Any other goes on the stack, if it @may_enter. */
static int remove_dir(struct walk *walk, const char *name, bool may_enter)
{
	size_t size = strlen(name) + 1;
	struct level *level;

	if (!unlinkat(walk->fd, name, AT_REMOVEDIR))
		return 0;
	if (!may_enter || (errno != ENOTEMPTY && errno != EEXIST))
		return -errno;
	level = malloc(sizeof(*level) + size);
	if (!level)
		return -ENOMEM;
	*level = (struct level){ .parent = walk->level, .next = walk->stack };
	memcpy(level->name, name, size);
	walk->stack = level;
	return 0;
}

static int remove_name(struct walk *walk, const char *name, bool is_dir)
{
	if (job_is_cancelled())
		return -ECANCELED;
	if (!is_dir && !unlinkat(walk->fd, name, 0))
		return 0;
	return is_dir || errno == EISDIR ? remove_dir(walk, name, true) : -errno;
}

static bool is_dots(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

static int remove_entries(struct walk *walk)
{
	_Alignas(struct dirent64) char batch[BATCH_SIZE];
	struct level *level = walk->level;
	ssize_t len;

	while ((len = getdents64(walk->fd, batch, sizeof(batch))) > 0) {
		for (ssize_t at = 0; at < len;) {
			const struct dirent64 *entry = (void *)(batch + at);
			int result;

			at += entry->d_reclen;
			if (is_dots(entry->d_name))
				continue;
			result = remove_name(walk, entry->d_name, entry->d_type == DT_DIR);
			level->has_shrunk |= !result;
			if (result && result != -ENOENT)
				return result;
		}
	}
	/* ENOENT means that someone else has removed the directory. */
	return len < 0 && errno != ENOENT ? -errno : 0;
}

static struct level *pop(struct walk *walk)
{
	struct level *level = walk->stack;

	walk->stack = level->next;
	return level;
}

/* Go down into the directory on top of the stack, and list it. */
static int enter(struct walk *walk)
{
	struct level *level = walk->stack;
	struct statx st = { 0 };
	int fd = job_is_cancelled() ? -ECANCELED : open_dir(walk->fd, level->name, &st);

	if (fd < 0) {
		free(pop(walk));
		return fd == -ENOENT ? 0 : fd;
	}
	move_to(walk, fd, level);
	/* The rmdir before this has refused any mount point but one that was made since. */
	if (st.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return -EBUSY;
	level->dev = device_of(&st);
	level->ino = st.stx_ino;
	return remove_entries(walk);
}

/* Returns a descriptor or an error. */
static int open_parent(const struct walk *walk)
{
	const struct level *parent = walk->level->parent;
	struct statx st = { 0 };
	int fd = parent ? open_dir(walk->fd, "..", &st) : walk->base;

	if (fd < 0 || !parent || (device_of(&st) == parent->dev && st.stx_ino == parent->ino))
		return fd;
	close(fd);
	return -ESTALE;
}

/*
 * Go up, and remove the directory that was left. Some file systems skip entries of a listing when
 * others are removed, so the directory is entered again for as long as that makes it shrink.
 */
static int leave(struct walk *walk)
{
	int fd = open_parent(walk), result;
	struct level *left;

	if (fd < 0)
		return fd;
	left = pop(walk);
	move_to(walk, fd, left->parent);
	result = job_is_cancelled() ? -ECANCELED : remove_dir(walk, left->name, left->has_shrunk);
	free(left);
	return result == -ENOENT ? 0 : result;
}

static int remove_tree(int base, const char *name, bool is_dir)
{
	struct walk walk = { .base = base, .fd = base };
	int result = remove_name(&walk, name, is_dir);

	while (walk.stack && !result)
		result = walk.stack == walk.level ? leave(&walk) : enter(&walk);
	if (walk.level)
		close(walk.fd);
	while (walk.stack)
		free(pop(&walk));
	return result;
}

/* Returns whether there were any. */
static bool cut_trailing_slashes(char *path)
{
	size_t whole = strlen(path), len = whole;

	while (len && path[len - 1] == '/')
		path[--len] = '\0';
	return len < whole;
}

static ssize_t run_remove_tree(struct fs_call *call)
{
	char *path = (char *)call->args.path;
	bool is_dir = cut_trailing_slashes(path);
	struct replacement top;
	int err;

	if ((is_dir && !*path) || is_dots(basename(path)))
		return set_errno(-EINVAL);
	err = replace_begin(&top, call->fd, path) ?: remove_tree(top.dir, top.name, is_dir);
	replace_end(&top);
	return set_errno(err);
}

fin_op fin_fs_remove_tree(struct fin_loop *loop, int dirfd, const char *path, fin_result_cb cb,
			  void *ctx)
{
	return FS_START(.run = run_remove_tree, .is_long = true, IN_DIR(dirfd), .args.path = path,
			.cb = cb);
}
