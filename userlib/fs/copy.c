// SPDX-License-Identifier: MIT
/* Copying a whole file, as one job on a worker. Results are lengths or negative errnos. */
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "fs/bytes.h"
#include "fs/replace.h"
#include "util/sync.h"

#define LOOKUP_TRIES 100

struct copy {
	unsigned int flags;
	int from;
	struct stat source;
	mode_t mode; /* The source's permissions. Its owner and set-ID bits are not copied. */
	int to;	     /* The existing destination, open for writing, or -1. */
	struct old_file old;
	struct replacement new;
};

static ssize_t length_of(int fd)
{
	struct stat st;

	return fstat(fd, &st) ? -errno : st.st_size;
}

/* Finds the first data from @at on. What the file system cannot tell counts as data. */
static void find_data(int fd, off_t at, off_t size, off_t *start, off_t *end)
{
	*start = lseek(fd, at, SEEK_DATA);
	if (*start < at)
		*start = *start < 0 && errno == ENXIO ? size : at;
	*end = *start < size ? lseek(fd, *start, SEEK_HOLE) : size;
	if (*end <= *start || *end > size)
		*end = size;
}

static ssize_t copy_around_holes(int from_fd, int to_fd, off_t size)
{
	off_t start, end = 0, size_now;

	while (end < size) {
		struct cursor from = { .fd = from_fd }, to = { .fd = to_fd };
		int err;

		find_data(from_fd, end, size, &start, &end);
		if (start >= size)
			break;
		from.offset = to.offset = start;
		err = copy_bytes(&from, &to, end - start);
		if (err)
			return err;
		if (to.offset < end)
			size = to.offset;
	}
	/* To SEEK_DATA, a tail that was cut off during the copy looks like a hole. */
	size_now = length_of(from_fd);
	if (size_now < 0)
		return size_now;
	if (size_now < size)
		size = size_now;
	return ftruncate(to_fd, size) ? -errno : size;
}

static bool has_holes(const struct copy *copy)
{
	char byte;

	/* A file in /sys has no blocks either, and less to read than its size says. */
	return copy->source.st_blocks * 512 < copy->source.st_size &&
	       pread(copy->from, &byte, 1, copy->source.st_size - 1) == 1;
}

/* @fd is an empty regular file, or else a node, which must be given every byte. */
static ssize_t copy_contents(const struct copy *copy, int fd, bool regular)
{
	struct cursor from = { .fd = copy->from, .offset = FIN_POSITION };
	struct cursor to = { .fd = fd, .offset = FIN_POSITION };

	if (regular && !ioctl(fd, FICLONE, copy->from))
		return length_of(fd);
	if (copy->flags & FIN_COPY_CLONE_ONLY)
		return regular ? -errno : -EINVAL;
	if (regular && has_holes(copy))
		return copy_around_holes(copy->from, fd, copy->source.st_size);
	return copy_bytes(&from, &to, SIZE_MAX) ?: (ssize_t)to.done;
}

static int empty_destination(const struct copy *copy)
{
	const struct stat *old = &copy->old.stat;
	int err;

	if (job_is_cancelled())
		return -ECANCELED;
	/*
	 * A clone that is not supported must fail before the old contents go. EINVAL only says that
	 * the source's last block cannot be shared with the middle of a longer file.
	 */
	if ((copy->flags & FIN_COPY_CLONE_ONLY) && ioctl(copy->to, FICLONE, copy->from) &&
	    (errno != EINVAL || old->st_size <= copy->source.st_size))
		return -errno;
	/* Until the copy is whole, the file allows only what both versions allow. */
	err = try_chmod(copy->to, old->st_mode & (copy->mode | S_IRWXU) & 0777);
	if (err)
		return err;
	return old->st_size && ftruncate(copy->to, 0) ? -errno : 0;
}

static ssize_t copy_in_place(struct copy *copy)
{
	bool regular = S_ISREG(copy->old.stat.st_mode);
	ssize_t len;
	int err;

	replace_discard(&copy->new);
	err = regular ? empty_destination(copy) : 0;
	if (err)
		return err;
	len = copy_contents(copy, copy->to, regular);
	if (len < 0)
		return len;
	err = regular ? try_chmod(copy->to, copy->mode) : 0;
	if (close(copy->to) && !err)
		err = -errno;
	copy->to = -1;
	return err ?: len;
}

static bool is_replaceable(const struct copy *copy)
{
	if (!S_ISREG(copy->old.stat.st_mode) || copy->old.stat.st_nlink > 1 || copy->new.in_proc)
		return false;
	return !is_mount_root(copy->to, "") && !replace_is_forbidden(&copy->new);
}

static ssize_t copy_over_old(struct copy *copy)
{
	struct replacement *new = &copy->new;
	mode_t mode = copy->mode;
	ssize_t len;
	int err;

	if (is_same_file(&copy->source, &copy->old.stat))
		return -EINVAL;
	if (!is_replaceable(copy))
		return copy_in_place(copy);
	err = replace_stage(new, 0600) ?: inherit_attrs(new->fd, &copy->old, &mode);
	if (err ? is_refusal(err) : copy->old.attrs_lost)
		return copy_in_place(copy);
	if (err)
		return err;
	len = copy_contents(copy, new->fd, true);
	if (len < 0)
		return len;
	/* Without the sync, a crash could leave the name on a file whose data was never stored. */
	err = sync_file(new->fd) ?: replace_publish(new, 0);
	/* Only the rename finds a mount that statx() cannot see, or a policy against renaming. */
	if (err == -EBUSY || err == -EPERM || err == -EACCES)
		return lseek(copy->from, 0, SEEK_SET) ? err : copy_in_place(copy);
	return err ?: len;
}

static ssize_t copy_to_new(struct copy *copy)
{
	struct replacement *new = &copy->new;
	ssize_t len;
	int err;

	if (replace_is_forbidden(new)) {
		copy->to = openat(new->dir, new->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				  0600);
		if (copy->to < 0 || fstat(copy->to, &copy->old.stat))
			return -errno;
		return copy_in_place(copy);
	}
	err = replace_stage(new, 0600) ?: try_chmod(new->fd, copy->mode);
	if (err)
		return err;
	len = copy_contents(copy, new->fd, true);
	if (len < 0)
		return len;
	return replace_publish(new, (copy->flags & FIN_COPY_EXCL) ? RENAME_NOREPLACE : 0) ?: len;
}

/*
 * The open lets the kernel decide whether we may follow the links and write the file. The name at
 * the end of the links is trusted only if it is that same file: -ESTALE says that it is not.
 */
static int open_old(struct copy *copy)
{
	struct replacement *new = &copy->new;
	struct stat named;
	int err;

	copy->to = open(copy->old.path, O_WRONLY | OPEN_FLAGS);
	if (copy->to < 0 || fstat(copy->to, &copy->old.stat))
		return -errno;
	err = replace_follow(new);
	if (err || !new->links || new->in_proc)
		return err;
	if (fstatat(new->dir, new->name, &named, AT_SYMLINK_NOFOLLOW))
		return -errno;
	return is_same_file(&named, &copy->old.stat) ? 0 : -ESTALE;
}

/* Leaves copy->to at -1 if the destination does not exist. */
static int look_up(struct copy *copy)
{
	struct replacement *new = &copy->new;
	int err = replace_begin(new, AT_FDCWD, copy->old.path);
	struct stat st;

	copy->to = -1;
	if (err)
		return err;
	if (fstatat(new->dir, new->name, &st, AT_SYMLINK_NOFOLLOW))
		return errno == ENOENT ? 0 : -errno;
	return (copy->flags & FIN_COPY_EXCL) ? -EEXIST : open_old(copy);
}

static void release_destination(struct copy *copy)
{
	replace_end(&copy->new);
	if (copy->to >= 0)
		close(copy->to);
}

static ssize_t copy_from_source(struct copy *copy)
{
	ssize_t result;

	if (fstat(copy->from, &copy->source))
		return -errno;
	if (!S_ISREG(copy->source.st_mode))
		return S_ISDIR(copy->source.st_mode) ? -EISDIR : -EINVAL;
	copy->mode = copy->source.st_mode & 0777;
	result = narrow_by_acl(copy->from, &copy->mode);
	if (result)
		return result;

	/* Another copy may replace the file behind a link while we look. */
	for (int tries = 1; (result = look_up(copy)) == -ESTALE && tries < LOOKUP_TRIES; tries++)
		release_destination(copy);
	if (!result)
		result = copy->to < 0 ? copy_to_new(copy) : copy_over_old(copy);
	release_destination(copy);
	return result;
}

static ssize_t run_copy(struct fs_call *call)
{
	struct copy copy = { .flags = call->args.flags, .old.path = call->args.to_path };
	ssize_t result;

	copy.from = open(call->args.path, O_RDONLY | OPEN_FLAGS);
	if (copy.from < 0)
		return -1;
	result = copy_from_source(&copy);
	close(copy.from);
	return set_errno(result);
}

fin_op fin_fs_copy(struct fin_loop *loop, const char *from, const char *to, unsigned int flags,
		   fin_result_cb cb, void *ctx)
{
	if (flags & ~(FIN_COPY_EXCL | FIN_COPY_CLONE_ONLY))
		return -EINVAL;
	return FS_START(.run = run_copy, .is_long = true, .args.path = from, .args.to_path = to,
			.args.flags = flags, .cb = cb);
}
