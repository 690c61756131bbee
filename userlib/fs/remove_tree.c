// SPDX-License-Identifier: MIT
/*
 * Removing a tree, as one job on a worker.
 *
 * Only the folder that is being emptied is open, so the depth costs neither descriptors nor stack.
 * The way back up is "..", which must lead to the same folder as before. Every call takes a single
 * name relative to an open folder, so no symbolic link can divert it.
 */
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "fs/replace.h"

#define BATCH_SIZE (8 << 10)
#define ENTERED	   1 /* As a result: the walk has gone down into a folder. */

/* A folder that the walk has entered. */
struct level {
	struct level *parent; /* NULL for the top of the tree. */
	dev_t dev;
	uint64_t ino;
	off_t position; /* Its listing goes on from here. */
	bool has_shrunk;
	char name[];
};

struct walk {
	int base;	     /* The folder that holds the top of the tree. */
	int fd;		     /* The current folder, which is base while level is NULL. */
	struct level *level; /* It describes fd. */
};

static dev_t device_of(const struct statx *st)
{
	return makedev(st->stx_dev_major, st->stx_dev_minor);
}

/* Returns a descriptor or an error. */
static int open_folder(int at, const char *name, struct statx *st)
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

static int enter(struct walk *walk, const char *name)
{
	size_t size = strlen(name) + 1;
	struct statx st = { 0 };
	int fd = open_folder(walk->fd, name, &st);
	struct level *level;

	if (fd < 0)
		return fd;
	/* The rmdir before this has refused any mount point but one that was made since. */
	if (st.stx_attributes & STATX_ATTR_MOUNT_ROOT) {
		close(fd);
		return -EBUSY;
	}
	level = malloc(sizeof(*level) + size);
	if (!level) {
		close(fd);
		return -ENOMEM;
	}
	*level = (struct level){ .parent = walk->level, .dev = device_of(&st), .ino = st.stx_ino };
	memcpy(level->name, name, size);
	move_to(walk, fd, level);
	return ENTERED;
}

/* Returns 0, ENTERED if the folder has to be emptied first, or an error. */
static int remove_folder(struct walk *walk, const char *name, bool may_enter)
{
	if (!unlinkat(walk->fd, name, AT_REMOVEDIR))
		return 0;
	return may_enter && (errno == ENOTEMPTY || errno == EEXIST) ? enter(walk, name) : -errno;
}

static int remove_name(struct walk *walk, const char *name, bool is_folder)
{
	if (job_is_cancelled())
		return -ECANCELED;
	if (!is_folder && !unlinkat(walk->fd, name, 0))
		return 0;
	return is_folder || errno == EISDIR ? remove_folder(walk, name, true) : -errno;
}

static bool is_dots(const char *name)
{
	return !strcmp(name, ".") || !strcmp(name, "..");
}

/* Returns 0 at the end of the current folder's listing, ENTERED, or an error. */
static int remove_entries(struct walk *walk)
{
	_Alignas(struct dirent64) char batch[BATCH_SIZE];
	struct level *level = walk->level;
	ssize_t len;

	if (level->position && lseek(walk->fd, level->position, SEEK_SET) < 0)
		return -errno;
	while ((len = getdents64(walk->fd, batch, sizeof(batch))) > 0) {
		for (ssize_t at = 0; at < len;) {
			const struct dirent64 *entry = (void *)(batch + at);
			int result;

			at += entry->d_reclen;
			level->position = entry->d_off;
			if (is_dots(entry->d_name))
				continue;
			result = remove_name(walk, entry->d_name, entry->d_type == DT_DIR);
			level->has_shrunk |= result >= 0;
			if (result && result != -ENOENT)
				return result;
		}
	}
	/* ENOENT means that someone else has removed the folder. */
	return len < 0 && errno != ENOENT ? -errno : 0;
}

/* Returns a descriptor or an error. */
static int open_parent(const struct walk *walk)
{
	const struct level *parent = walk->level->parent;
	struct statx st = { 0 };
	int fd = parent ? open_folder(walk->fd, "..", &st) : walk->base;

	if (fd < 0 || !parent || (device_of(&st) == parent->dev && st.stx_ino == parent->ino))
		return fd;
	close(fd);
	return -ESTALE;
}

/*
 * Go up, and remove the folder that was left. Some file systems skip entries of a listing when
 * others are removed, so the folder is entered again for as long as that makes it shrink.
 */
static int leave(struct walk *walk)
{
	struct level *left = walk->level;
	int fd = open_parent(walk), result;

	if (fd < 0)
		return fd;
	move_to(walk, fd, left->parent);
	result = job_is_cancelled() ? -ECANCELED :
				      remove_folder(walk, left->name, left->has_shrunk);
	free(left);
	return result == -ENOENT ? 0 : result;
}

static int remove_tree(int base, const char *name, bool is_folder)
{
	struct walk walk = { .base = base, .fd = base };
	int result = remove_name(&walk, name, is_folder);

	while (walk.level && result >= 0)
		result = remove_entries(&walk) ?: leave(&walk);
	if (walk.level)
		close(walk.fd);
	while (walk.level) {
		struct level *level = walk.level;

		walk.level = level->parent;
		free(level);
	}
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
	bool is_folder = cut_trailing_slashes(path);
	struct replacement top;
	int err;

	if ((is_folder && !*path) || is_dots(basename(path)))
		return set_errno(-EINVAL);
	err = replace_begin(&top, call->fd, path) ?: remove_tree(top.folder, top.name, is_folder);
	replace_end(&top);
	return set_errno(err);
}

fin_op fin_fs_remove_tree(struct fin_loop *loop, int dirfd, const char *path, fin_result_cb cb,
			  void *ctx)
{
	return FS_START(.run = run_remove_tree, .is_long = true, IN_FOLDER(dirfd),
			.args.path = path, .cb = cb);
}
