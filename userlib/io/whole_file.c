// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/fd.h"
#include "io/thread_pool.h"
#include "io/whole_file.h"
#include "util/beneath.h"

#define LARGEST_PAGE (64 << 10) /* A file in /sys claims to be one page long, whatever it holds. */
#define MAX_PIECE    (8 << 20)	/* A cancel takes effect between pieces. */

/* Make room for @len bytes and one more, which shows the end of the file and then holds a NUL. */
static int reserve(struct whole_file *file, size_t len)
{
	char *data;

	if (len < file->capacity)
		return 0;
	data = reallocarray(file->allocated, len + 1, 1);
	if (!data)
		return -ENOMEM;
	if (!file->allocated)
		memcpy(data, file->data, file->len);
	file->data = file->allocated = data;
	file->capacity = len + 1;
	return 0;
}

/* The size is only a hint, since the file may change, and those in /proc claim to be empty. */
int whole_file_begin(struct whole_file *file)
{
	return reserve(file, min_size(file->st.stx_size, file->max_len));
}

/* How much the next read asks for. */
size_t whole_file_room(const struct whole_file *file)
{
	return min_size(file->capacity - file->len, MAX_PIECE);
}

/* After a read of @len bytes. Returns 1 if another has to follow, 0 at the end, or an error. */
int whole_file_add(struct whole_file *file, size_t len)
{
	bool had_more_room = len < whole_file_room(file);

	file->len += len;
	if (file->len > file->max_len)
		return -EFBIG;
	if (had_more_room && file->len == file->st.stx_size)
		return 0;
	if (file->len < file->capacity)
		return 1;
	return reserve(file, min_size(2 * file->len, file->max_len)) ?: 1;
}

static int read_to_end(struct whole_file *file)
{
	int result = whole_file_begin(file) ?: 1;

	while (result > 0) {
		result =
			io_result_of(read(file->fd, file->data + file->len, whole_file_room(file)));
		if (result == -EAGAIN && (fcntl(file->fd, F_GETFL) & O_NONBLOCK))
			result = fcntl(file->fd, F_SETFL, 0) ? -EAGAIN : 1;
		else if (result > 0)
			result = job_is_cancelled() ? -ECANCELED : whole_file_add(file, result);
	}
	return result;
}

/*
 * Why the file is refused, or 0. An IO_READ_BENEATH takes only regular files. For the others the size
 * proves little, unless it is large.
 */
int whole_file_refusal(const struct io *io, const struct statx *st)
{
	const struct whole_file *file = io->file->out;
	bool is_strict = io->kind == IO_READ_BENEATH;

	if (!S_ISREG(st->stx_mode))
		return S_ISDIR(st->stx_mode) ? -EISDIR : is_strict ? -ENXIO : 0;
	return st->stx_size > file->max_len && (is_strict || st->stx_size > LARGEST_PAGE) ? -EFBIG :
											    0;
}

static int open_file(const struct io *io, int flags)
{
	if (io->kind == IO_READ_BENEATH)
		return io_result_of(open_beneath(io->fd, io->file->path, flags, 0));
	return io_result_of(openat(io->fd, io->file->path, flags));
}

/*
 * With O_NONBLOCK a FIFO opens without a writer, but a file that someone has a lease on does not. An
 * IO_READ_BENEATH reports a refusal before a lack of permission, so it looks at the file in any case.
 */
static int open_whole(const struct io *io, struct whole_file *file)
{
	int fd = open_file(io, WHOLE_FILE_FLAGS);

	if (fd == -EAGAIN)
		fd = open_file(io, WHOLE_FILE_FLAGS & ~O_NONBLOCK);
	file->fd = fd;
	if (fd < 0 && fd != -ENOENT && io->kind == IO_READ_BENEATH)
		file->fd = open_file(io, O_PATH | O_CLOEXEC);
	return fd < 0 ? fd : 0;
}

int blocking_read_file(const struct io *io)
{
	struct whole_file *file = io->file->out;
	int open_err = file->fd < 0 ? open_whole(io, file) : 0, err;

	if (file->fd < 0)
		return (int)set_errno(file->fd);
	err = io_result_of(statx(file->fd, "", AT_EMPTY_PATH, IO_STATX_MASK, &file->st));
	err = err ?: whole_file_refusal(io, &file->st) ?: open_err;
	if (!err && mode_is_pollable(file->st.stx_mode))
		return (int)set_errno(WHOLE_FILE_IN_STEPS);
	if (!err)
		err = read_to_end(file);
	close(file->fd);
	file->fd = -1;
	return (int)set_errno(err);
}
