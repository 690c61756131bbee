// SPDX-License-Identifier: MIT
/* Giving a name to an O_TMPFILE, as one job on a worker. */
#include <stdio.h>
#include <string.h>

#include "fs/replace.h"
#include "io/sync.h"

/* Linux answers ENOENT to an ordinary user's AT_EMPTY_PATH before 6.10, and in some cases since. */
static int link_open_file(int fd, int folder, const char *name)
{
	char path[48];

	if (!linkat(fd, "", folder, name, AT_EMPTY_PATH))
		return 0;
	if (errno != ENOENT)
		return -errno;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return linkat(AT_FDCWD, path, folder, name, AT_SYMLINK_FOLLOW) ? -errno : 0;
}

static int link_hidden(struct replacement *new, int fd)
{
	char name[] = STAGED_NAME;
	int err = -EEXIST;

	for (int tries = 0; tries < TEMP_TRIES && err == -EEXIST; tries++) {
		temp_rename(name);
		err = link_open_file(fd, new->folder, name);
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

	if (!fstatat(new->folder, new->name, &old, AT_SYMLINK_NOFOLLOW) && S_ISDIR(old.st_mode))
		return -EISDIR;
	err = replace_is_forbidden(new) ? -EPERM : link_hidden(new, fd);
	if (!err && renameat(new->folder, new->staged, new->folder, new->name))
		err = -errno;
	/* A rename onto another name of the same file succeeds, and leaves both names. */
	replace_discard(new);
	return err;
}

/* This is the last moment at which a cancel takes effect. */
static int give_name(struct replacement *new, const struct fs_call *call)
{
	int err = job_is_cancelled() ? -ECANCELED :
				       link_open_file(call->fd, new->folder, new->name);

	if (err != -EEXIST || (call->args.flags & FIN_PUBLISH_NOREPLACE))
		return err;
	return link_over(new, call->fd);
}

/*
 * The file is synced twice: for its contents before it has a name, and for its link count after.
 * A folder that we may not read cannot be opened for a sync, so its whole file system is synced.
 */
static int give_name_durably(struct replacement *new, const struct fs_call *call)
{
	int folder = openat(new->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), err;

	if (folder < 0 && errno != EACCES)
		return -errno;
	err = sync_file(call->fd) ?: give_name(new, call);
	if (folder < 0)
		return err ?: io_result_of(syncfs(call->fd));
	if (!err)
		err = sync_file(call->fd) ?: sync_file(folder);
	close(folder);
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
			TO_FOLDER(dirfd), .args.path = path, .args.flags = (int)flags, .cb = cb);
}
