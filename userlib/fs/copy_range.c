// SPDX-License-Identifier: MIT
/* Copying between the caller's descriptors, on a worker. */
#include "fs/bytes.h"
#include "io/sync.h"

struct open_file {
	struct cursor cursor;
	struct stat stat;
	int flags;
};

static int inspect(struct open_file *file, int fd, off_t offset)
{
	*file = (struct open_file){ .cursor = { .fd = fd, .offset = offset },
				    .flags = fcntl(fd, F_GETFL) };
	if (file->flags < 0 || fstat(fd, &file->stat))
		return -errno;
	if (file->flags & O_PATH)
		return -EBADF;
	if (S_ISDIR(file->stat.st_mode))
		return -EISDIR;
	if (offset < FIN_POSITION)
		return -EINVAL;
	if (S_ISREG(file->stat.st_mode) || S_ISBLK(file->stat.st_mode))
		return 0;
	file->cursor.may_block = true;
	if (lseek(fd, 0, SEEK_CUR) < 0 && errno == ESPIPE)
		file->cursor.offset = FIN_POSITION;
	return 0;
}

static off_t start_of(const struct cursor *cursor)
{
	return cursor->offset == FIN_POSITION ? lseek(cursor->fd, 0, SEEK_CUR) : cursor->offset;
}

/*
 * A copy within one file must never read what it has written. The kernel checks only each step, so
 * the whole range is checked here, and *@len is cut at the present end of the file.
 */
static int check_overlap(const struct open_file *from, const struct open_file *to, size_t *len)
{
	off_t size = from->stat.st_size, in, out;

	if (!S_ISREG(from->stat.st_mode) || !is_same_file(&from->stat, &to->stat))
		return 0;
	in = start_of(&from->cursor);
	out = (to->flags & O_APPEND) ? size : start_of(&to->cursor);
	if (in < 0 || out < 0)
		return -errno;
	*len = in < size ? min_size(*len, size - in) : 0;
	return (size_t)(in < out ? out - in : in - out) < *len ? -EINVAL : 0;
}

static ssize_t copy_range(struct fs_call *call)
{
	struct open_file from, to;
	size_t len = call->args.size;
	int err;

	err = inspect(&from, call->fd, call->args.offset);
	if (err)
		return err;
	err = inspect(&to, call->args.to_fd, call->args.to_offset);
	if (err)
		return err;
	if ((from.flags & O_ACCMODE) == O_WRONLY || (to.flags & O_ACCMODE) == O_RDONLY)
		return -EBADF;
	err = check_overlap(&from, &to, &len) ?: copy_bytes(&from.cursor, &to.cursor, len);
	call->short_error = err;
	return to.cursor.done ? (ssize_t)to.cursor.done : err;
}

static ssize_t run_copy_range(struct fs_call *call)
{
	return set_errno(copy_range(call));
}

static void report_copied(const struct fs_call *call, ssize_t result)
{
	fs_set_write_error(result < 0 ? (int)result : call->short_error);
	call->cb(call->ctx, result);
}

fin_op fin_fs_copy_range(struct fin_loop *loop, int from, int64_t from_offset, int to,
			 int64_t to_offset, size_t len, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_copy_range, .is_long = true, ON_FD(from), .has_to_fd = true,
			.args.to_fd = to, .args.offset = from_offset, .args.to_offset = to_offset,
			.args.size = len, .report = report_copied, .cb = cb);
}
