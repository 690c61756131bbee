// SPDX-License-Identifier: MIT
/*
 * The server's own keys and logs, which it never serves. They are known by their inodes, so no link
 * or rename makes a difference, and one stays private after another has taken its path. Logs that
 * were rotated in an earlier run, or copied or compressed, are known by their names.
 */
#include <libgen.h>
#include <sys/sysmacros.h>

#include "cli/serve/files.h"

#define REFRESH_NS FIN_MS(500)

struct file_id {
	dev_t dev;
	ino_t ino;
	struct statx_timestamp born; /* It tells the file from a later one with the same number. */
};

/* The array is sorted. Each worker has its own, so that no request takes a lock. */
static _Thread_local struct file_id *known;
static _Thread_local size_t nr_known;
static _Thread_local uint64_t refresh_due_ns;
static _Thread_local time_t refreshed_at;

static int compare(const void *left, const void *right)
{
	const struct file_id *a = left, *b = right;

	if (a->ino != b->ino)
		return a->ino < b->ino ? -1 : 1;
	return (a->dev > b->dev) - (a->dev < b->dev);
}

static struct file_id *find(const struct file_id *id)
{
	return nr_known ? bsearch(id, known, nr_known, sizeof(*known), compare) : NULL;
}

/* Returns false unless it is a regular file. An empty @path stands for @fd itself. */
static bool identify(struct file_id *id, int fd, const char *path)
{
	struct statx st;

	if (statx(fd, path, AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &st))
		return false;
	*id = (struct file_id){ .dev = makedev(st.stx_dev_major, st.stx_dev_minor),
				.ino = st.stx_ino };
	if (st.stx_mask & STATX_BTIME)
		id->born = st.stx_btime;
	return S_ISREG(st.stx_mode);
}

static int remember(int fd, const char *path)
{
	struct file_id id, *slot;

	if (!identify(&id, fd, path))
		return 0;
	slot = find(&id);
	if (slot) {
		*slot = id;
		return 0;
	}
	slot = reallocarray(known, nr_known + 1, sizeof(*known));
	if (!slot)
		return -ENOMEM;
	known = slot;
	known[nr_known++] = id;
	qsort(known, nr_known, sizeof(*known), compare);
	return 0;
}

/* Note the files that the private paths lead to now. The output may be a log too. */
int private_files_refresh(void)
{
	int err = remember(STDOUT_FILENO, "") ?: remember(STDERR_FILENO, "");

	for (size_t i = 0; i < config.nr_private_paths && !err; i++)
		err = remember(AT_FDCWD, config.private_paths[i]);
	refreshed_at = time(NULL);
	refresh_due_ns = err ? 0 : fin_now() + REFRESH_NS;
	return err;
}

void private_files_free(void)
{
	free(known);
	known = NULL;
	nr_known = 0;
}

static const char *name_in(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

static bool stat_folder_of(int fd, const char *path, struct stat *st)
{
	char copy[PATH_MAX];

	snprintf(copy, sizeof(copy), "%s", path);
	return !fstatat(fd, dirname(copy), st, 0);
}

/* Whether @path, beneath the root, is @private itself or a copy beside it such as "log.1.gz". */
static bool is_named_after(const char *path, const char *private)
{
	struct stat ours, theirs;

	if (!is_copy_name(name_in(path), name_in(private)))
		return false;
	if (!stat_folder_of(root_fd(), path, &theirs))
		return true;
	return stat_folder_of(AT_FDCWD, private, &ours) && ours.st_dev == theirs.st_dev &&
	       ours.st_ino == theirs.st_ino;
}

/* A file that was made or renamed since the last refresh may have taken a private path. */
static bool may_be_new(const struct stat *st)
{
	return st->st_ctime + 1 >= refreshed_at || fin_now() >= refresh_due_ns;
}

/* @fd is the open file, and @path is its path beneath the root. */
bool is_private_file(const char *path, int fd, const struct stat *st)
{
	struct file_id id = { .dev = st->st_dev, .ino = st->st_ino };
	const struct file_id *match;

	for (size_t i = 0; i < config.nr_private_paths; i++) {
		if (is_named_after(path, config.private_paths[i]))
			return true;
	}
	if (config.nr_private_paths && may_be_new(st) && private_files_refresh())
		return true;
	match = find(&id);
	if (!match || !identify(&id, fd, ""))
		return match;
	return id.born.tv_sec == match->born.tv_sec && id.born.tv_nsec == match->born.tv_nsec;
}
