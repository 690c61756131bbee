// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/block_map.h"
#include "io/blocking.h"
#include "io/fd.h"
#include "io/thread_pool.h"
#include "io/whole_file.h"

#define LARGEST_PAGE (64 << 10) /* A file in /sys claims to be one page long, whatever it holds. */
#define MAX_PIECE    (8 << 20)	/* A cancel takes effect between pieces. */

/* Make room for @len bytes and one more, which shows the end of the file and then holds a NUL. */
int whole_file_reserve(struct whole_file *file, size_t len)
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

/* Call this before each read. Fails with -EFBIG if the file has proved too long. */
int whole_file_make_room(struct whole_file *file)
{
	if (file->len > file->max_len)
		return -EFBIG;
	if (file->len < file->capacity)
		return 0;
	return whole_file_reserve(file, min_size(2 * file->len, file->max_len));
}

/* @size is only a hint, since the file may change, and those in /proc claim to be empty. */
static int read_to_end(int fd, struct whole_file *file, size_t size)
{
	int err = whole_file_reserve(file, min_size(size, file->max_len));

	while (!err) {
		size_t room = min_size(file->capacity - file->len, MAX_PIECE);
		ssize_t len = read(fd, file->data + file->len, room);

		if (len < 0 && errno == EAGAIN && (fcntl(fd, F_GETFL) & O_NONBLOCK) &&
		    !fcntl(fd, F_SETFL, 0))
			continue;
		if (len <= 0)
			return io_result_of(len);
		file->len += len;
		err = job_is_cancelled() ? -ECANCELED : whole_file_make_room(file);
		/* A read that had room for more, and stopped at the file's size, has seen its end. */
		if (file->len == size && (size_t)len < room)
			break;
	}
	return err;
}

/* With O_NONBLOCK a FIFO opens without a writer, but a file that someone has a lease on does not. */
int blocking_read_file(const struct io *io)
{
	struct whole_file *file = io->file->out;
	int err, fd = openat(io->fd, io->file->path, WHOLE_FILE_FLAGS);
	struct stat st;

	if (fd < 0 && errno == EAGAIN)
		fd = openat(io->fd, io->file->path, WHOLE_FILE_FLAGS & ~O_NONBLOCK);
	if (fd < 0)
		return -1;
	if (file->loads_block_map)
		block_map_load(fd);
	if (fstat(fd, &st)) {
		err = -errno;
	} else if (mode_is_pollable(st.st_mode)) {
		file->pollable_fd = fd;
		return 0;
	} else if (!S_ISREG(st.st_mode)) {
		err = read_to_end(fd, file, 0);
	} else if ((size_t)st.st_size > file->max_len && st.st_size > LARGEST_PAGE) {
		err = -EFBIG;
	} else {
		err = read_to_end(fd, file, st.st_size);
	}
	close(fd);
	return (int)set_errno(err);
}

/* Why an IO_READ_BENEATH refuses a file, or 0. This comes before the check of permissions. */
int whole_file_check_regular(const struct whole_file *file, const struct statx *st)
{
	if (!S_ISREG(st->stx_mode))
		return S_ISDIR(st->stx_mode) ? -EISDIR : -ENXIO;
	return st->stx_size > file->max_len ? -EFBIG : 0;
}

int blocking_read_beneath(const struct io *io)
{
	struct whole_file *file = io->file->out;
	const char *path = io->file->path;
	int fd = open_beneath(io->fd, path, WHOLE_FILE_FLAGS, 0);
	int open_err = 0, err;

	if (fd < 0 && errno == EAGAIN)
		fd = open_beneath(io->fd, path, WHOLE_FILE_FLAGS & ~O_NONBLOCK, 0);
	if (fd < 0 && errno != ENOENT) {
		open_err = -errno;
		fd = open_beneath(io->fd, path, O_PATH | O_CLOEXEC, 0);
	}
	if (fd < 0)
		return -1;
	err = io_result_of(statx(fd, "", AT_EMPTY_PATH, IO_STATX_MASK, &file->st));
	err = err ?: whole_file_check_regular(file, &file->st) ?: open_err;
	if (!err && file->loads_block_map)
		block_map_load(fd);
	err = err ?: read_to_end(fd, file, file->st.stx_size);
	close(fd);
	return (int)set_errno(err);
}
