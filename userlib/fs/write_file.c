// SPDX-License-Identifier: MIT
/* Replacing a file atomically and durably, as one job on a worker. */
#include "fs/bytes.h"
#include "fs/replace.h"
#include "util/sync.h"

static int write_contents(int fd, const struct fs_call *call)
{
	struct cursor to = { .fd = fd, .offset = FIN_POSITION };

	return write_bytes(&to, call->args.data, call->args.size);
}

static int write_in_place(const struct fs_call *call)
{
	int fd = open(call->args.path, O_WRONLY | O_TRUNC | OPEN_FLAGS), err;

	if (fd < 0)
		return -errno;
	err = write_contents(fd, call);
	if (!err)
		err = sync_file(fd) ?: sync_name(fd);
	return close(fd) && !err ? -errno : err;
}

/*
 * Takes from *@mode what the umask or the directory's default ACL takes from a new file. umask()
 * can read the mask only by changing it for every thread, so an empty file is made to see. That
 * file cannot serve as the staged one, because the wrong group may have opened it.
 */
static int apply_umask(struct replacement *new, mode_t *mode)
{
	int err = replace_stage(new, *mode & 0777);
	struct stat probe;

	if (err)
		return err;
	if (fstat(new->fd, &probe))
		return -errno;
	*mode &= probe.st_mode | ~0777;
	replace_discard(new);
	return new->staged[0] ? -errno : 0;
}

static int fill_over_old(struct replacement *new, struct old_file *old, const struct fs_call *call)
{
	mode_t mode = call->args.mode & (old->stat.st_mode | S_IRWXU) & 07777;
	int err;

	err = apply_umask(new, &mode) ?: replace_stage(new, 0600);
	if (err)
		return err;
	err = inherit_attrs(new->fd, old, &mode) ?: write_contents(new->fd, call);
	if (err)
		return err;
	return (mode & (S_ISUID | S_ISGID)) ? try_chmod(new->fd, mode) : 0;
}

/* A directory that we may not read cannot be opened for a sync, so its whole file system is synced. */
static int publish_and_sync_all(struct replacement *new)
{
	int fd = fcntl(new->fd, F_DUPFD_CLOEXEC, 0), err;

	if (fd < 0)
		return -errno;
	err = replace_publish(new, 0);
	if (!err && syncfs(fd))
		err = -errno;
	close(fd);
	return err;
}

/* The directory is opened first, so that a failure to do so changes nothing. */
static int publish_durably(struct replacement *new)
{
	int dir = openat(new->dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), err;

	if (dir < 0)
		return errno == EACCES ? publish_and_sync_all(new) : -errno;
	err = replace_publish(new, 0) ?: sync_file(dir);
	close(dir);
	return err;
}

/* @old is NULL if there is no file to inherit from. */
static int write_and_publish(struct replacement *new, struct old_file *old,
			     const struct fs_call *call)
{
	int err;

	if (replace_is_forbidden(new))
		return -EPERM;
	if (old)
		err = fill_over_old(new, old, call);
	else
		err = replace_stage(new, call->args.mode) ?: write_contents(new->fd, call);
	err = err ?: sync_file(new->fd);
	return err ?: publish_durably(new);
}

static bool is_node(mode_t mode)
{
	return !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode);
}

static bool leads_nowhere(int err)
{
	return err == -ENOENT || err == -ENOTDIR || err == -ELOOP || err == -ENAMETOOLONG;
}

/* Returns 1 if it does, 0 if it does not, or an error. */
static int leads_into_proc(const char *path)
{
	struct replacement end;
	int err = replace_begin(&end, AT_FDCWD, path) ?: replace_follow(&end);

	replace_end(&end);
	if (leads_nowhere(err) || err == -EACCES || err == -EISDIR)
		return 0;
	return err ?: end.in_proc;
}

/* @old describes the link. Its target decides whether it is replaced, and with what access. */
static int write_to_link(struct replacement *new, struct old_file *old, const struct fs_call *call)
{
	int in_proc = leads_into_proc(call->args.path), err;
	struct stat target;

	if (in_proc)
		return in_proc < 0 ? in_proc : write_in_place(call);
	err = fstatat(new->dir, new->name, &target, 0) ? -errno : 0;
	if (err == -EACCES) {
		/* A target that we may not look at counts as private. */
		old->stat.st_mode = S_IRWXU;
		return write_and_publish(new, old, call);
	}
	if (err)
		return leads_nowhere(err) ? write_and_publish(new, NULL, call) : err;
	if (is_node(target.st_mode))
		return write_in_place(call);
	old->stat = target;
	return write_and_publish(new, S_ISREG(target.st_mode) ? old : NULL, call);
}

static int write_to_name(struct replacement *new, const struct fs_call *call)
{
	struct old_file old = { .path = call->args.path };

	if (fstatat(new->dir, new->name, &old.stat, AT_SYMLINK_NOFOLLOW))
		return errno == ENOENT ? write_and_publish(new, NULL, call) : -errno;
	if (S_ISDIR(old.stat.st_mode))
		return -EISDIR;
	if (S_ISLNK(old.stat.st_mode))
		return write_to_link(new, &old, call);
	if (is_node(old.stat.st_mode))
		return write_in_place(call);
	return write_and_publish(new, &old, call);
}

static ssize_t run_write_file(struct fs_call *call)
{
	struct replacement new;
	int err = replace_begin(&new, AT_FDCWD, call->args.path) ?: write_to_name(&new, call);

	replace_end(&new);
	return set_errno(err);
}

fin_op fin_fs_write_file(struct fin_loop *loop, const char *path, const void *data, size_t len,
			 mode_t mode, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_write_file, .is_long = true, .args.path = path,
			.args.data = data, .args.size = len, .args.mode = mode, .cb = cb);
}
