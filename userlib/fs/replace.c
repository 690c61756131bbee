// SPDX-License-Identifier: MIT
/*
 * Putting a new file in the place of a name: finding the destination's directory, staging a file in
 * it, and publishing or discarding that file. fin_fs_publish() does so for the caller's O_TMPFILE.
 */
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>

#include "fs/replace.h"
#include "util/sync.h"

#define MAX_LINKS 40 /* as in the kernel */

/* Makes @path, which is relative to the directory @at, the destination. */
static int locate(struct replacement *new, int at, const char *path)
{
	const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
	int dir;

	if (!*name)
		return slash ? -EISDIR : -ENOENT;
	/* The buffer for the name holds the directory's path first. */
	memcpy(new->name, path, name - path);
	new->name[name - path] = '\0';
	dir = openat(at, slash ? new->name : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0)
		return -errno;
	if (new->dir >= 0)
		close(new->dir);
	new->dir = dir;
	memcpy(new->name, name, strlen(name) + 1);
	return 0;
}

/* @path is relative to the directory @at. It must fit in PATH_MAX, which fs_start() has checked. */
int replace_begin(struct replacement *new, int at, const char *path)
{
	*new = (struct replacement){ .dir = -1, .fd = -1 };
	return locate(new, at, path);
}

/*
 * Moves the destination to the end of its chain of symbolic links. It stops in /proc, because a
 * link there, such as the one behind /dev/stdout, stands for an open file and not for a name.
 */
int replace_follow(struct replacement *new)
{
	char target[PATH_MAX];

	for (; new->links <= MAX_LINKS; new->links++) {
		struct statfs fs;
		ssize_t len;
		int err;

		if (fstatfs(new->dir, &fs))
			return -errno;
		new->in_proc = fs.f_type == PROC_SUPER_MAGIC;
		if (new->in_proc)
			return 0;
		len = readlinkat(new->dir, new->name, target, sizeof(target) - 1);
		if (len < 0)
			return errno == EINVAL || errno == ENOENT ? 0 : -errno;
		target[len] = '\0';
		err = locate(new, new->dir, target);
		if (err)
			return err;
	}
	return -ELOOP;
}

/* In an append-only directory, a staged file could be neither renamed nor removed. */
bool replace_is_forbidden(const struct replacement *new)
{
	struct statx dir;

	return !statx(new->dir, "", AT_EMPTY_PATH, 0, &dir) &&
	       (dir.stx_attributes & STATX_ATTR_APPEND);
}

/* The hidden name does not contain the destination's, which may be as long as a name can be. */
int replace_stage(struct replacement *new, mode_t mode)
{
	char name[] = STAGED_NAME;

	for (int tries = 0; tries < TEMP_TRIES; tries++) {
		temp_rename(name);
		new->fd = openat(new->dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		if (new->fd >= 0) {
			memcpy(new->staged, name, sizeof(name));
			return 0;
		}
		if (errno != EEXIST)
			break;
	}
	return -errno;
}

/* Where RENAME_NOREPLACE is missing, as on NFS, an empty file claims the name first. */
static int claim_and_rename(const struct replacement *new)
{
	int fd = openat(new->dir, new->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), err;

	if (fd < 0)
		return -errno;
	close(fd);
	if (!renameat(new->dir, new->staged, new->dir, new->name))
		return 0;
	err = -errno;
	unlinkat(new->dir, new->name, 0);
	return err;
}

static int rename_staged(const struct replacement *new, unsigned int flags)
{
	if (!renameat2(new->dir, new->staged, new->dir, new->name, flags))
		return 0;
	return flags && is_refusal(-errno) ? claim_and_rename(new) : -errno;
}

/* This is the last moment at which a cancel takes effect. */
int replace_publish(struct replacement *new, unsigned int rename_flags)
{
	/* Some file systems report a failed write only at the close. */
	int err = close(new->fd) ? -errno : 0;

	new->fd = -1;
	if (err)
		return err;
	if (job_is_cancelled())
		return -ECANCELED;
	err = rename_staged(new, rename_flags);
	if (!err)
		new->staged[0] = '\0';
	return err;
}

/* If the file cannot be removed now, replace_end() tries again. */
void replace_discard(struct replacement *new)
{
	if (new->fd >= 0)
		close(new->fd);
	new->fd = -1;
	if (new->staged[0] && !unlinkat(new->dir, new->staged, 0))
		new->staged[0] = '\0';
}

void replace_end(struct replacement *new)
{
	replace_discard(new);
	if (new->dir >= 0)
		close(new->dir);
}

/* Linux answers ENOENT to an ordinary user's AT_EMPTY_PATH before 6.10, and in some cases since. */
static int link_open_file(int fd, int dir, const char *name)
{
	char path[48];

	if (!linkat(fd, "", dir, name, AT_EMPTY_PATH))
		return 0;
	if (errno != ENOENT)
		return -errno;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return linkat(AT_FDCWD, path, dir, name, AT_SYMLINK_FOLLOW) ? -errno : 0;
}

static int link_hidden(struct replacement *new, int fd)
{
	char name[] = STAGED_NAME;
	int err = -EEXIST;

	for (int tries = 0; tries < TEMP_TRIES && err == -EEXIST; tries++) {
		temp_rename(name);
		err = link_open_file(fd, new->dir, name);
	}
	if (!err)
		memcpy(new->staged, name, sizeof(name));
	return err;
}

/*
 * A link cannot replace a name, so the file gets a hidden one first. A file that has lost its last
 * name can never be linked again, so the failures that can be foreseen are checked before that.
 */
static int link_over(struct replacement *new, int fd)
{
	struct stat old;
	int err;

	if (!fstatat(new->dir, new->name, &old, AT_SYMLINK_NOFOLLOW) && S_ISDIR(old.st_mode))
		return -EISDIR;
	err = replace_is_forbidden(new) ? -EPERM : link_hidden(new, fd);
	if (!err && renameat(new->dir, new->staged, new->dir, new->name))
		err = -errno;
	/* A rename onto another name of the same file succeeds, and leaves both names. */
	replace_discard(new);
	return err;
}

/* This is the last moment at which a cancel takes effect. */
static int give_name(struct replacement *new, const struct fs_call *call)
{
	int err = job_is_cancelled() ? -ECANCELED : link_open_file(call->fd, new->dir, new->name);

	if (err != -EEXIST || (call->args.flags & FIN_PUBLISH_NOREPLACE))
		return err;
	return link_over(new, call->fd);
}

/*
 * The file is synced twice: for its contents before it has a name, and for its link count after.
 * A directory that we may not read cannot be opened for a sync, so its whole file system is synced.
 */
static int give_name_durably(struct replacement *new, const struct fs_call *call)
{
	int dir = openat(new->dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), err;

	if (dir < 0 && errno != EACCES)
		return -errno;
	err = sync_file(call->fd) ?: give_name(new, call);
	if (dir < 0)
		return err ?: io_result_of(syncfs(call->fd));
	if (!err)
		err = sync_file(call->fd) ?: sync_file(dir);
	close(dir);
	return err;
}

static ssize_t run_publish(struct fs_call *call)
{
	struct replacement new;
	int err = replace_begin(&new, call->args.to_fd, call->args.path);

	if (!err && (call->args.flags & FIN_PUBLISH_NO_SYNC))
		err = give_name(&new, call);
	else if (!err)
		err = give_name_durably(&new, call);
	replace_end(&new);
	return set_errno(err);
}

fin_op fin_fs_publish(struct fin_loop *loop, int fd, int dirfd, const char *path,
		      unsigned int flags, fin_result_cb cb, void *ctx)
{
	if (flags & ~(FIN_PUBLISH_NOREPLACE | FIN_PUBLISH_NO_SYNC))
		return -EINVAL;
	return FS_START(.run = run_publish, .is_long = !(flags & FIN_PUBLISH_NO_SYNC), ON_FD(fd),
			TO_DIR(dirfd), .args.path = path, .args.flags = (int)flags, .cb = cb);
}
