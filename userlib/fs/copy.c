// SPDX-License-Identifier: MIT
/* Copying, on a worker. Functions here fail as system calls do, with -1 and errno. */
#include <linux/fs.h>
#include <sys/ioctl.h>

#include <finloop/thread.h>

#include "fs/fs.h"

#define STEP_SIZE   (8 << 20) /* between looks for a cancel */
#define BUFFER_SIZE (64 << 10)

struct copy {
	int from, to;
	off_t *from_offset, *to_offset; /* NULL for the descriptor's position */
	size_t done;
};

static int fail(int error)
{
	errno = error;
	return -1;
}

static ssize_t step_by_hand(struct copy *copy, size_t len)
{
	char buf[BUFFER_SIZE];
	struct iovec iov = { buf, min_size(len, sizeof(buf)) };
	ssize_t got = preadv2(copy->from, &iov, 1, copy->from_offset ? *copy->from_offset : -1, 0);
	ssize_t put;

	if (got <= 0)
		return got;
	iov.iov_len = got;
	put = pwritev2(copy->to, &iov, 1, copy->to_offset ? *copy->to_offset : -1, 0);
	if (put < got && !copy->from_offset)
		lseek(copy->from, (put > 0 ? put : 0) - got, SEEK_CUR);
	if (put > 0 && copy->from_offset)
		*copy->from_offset += put;
	if (put > 0 && copy->to_offset)
		*copy->to_offset += put;
	return put;
}

/* Up to @len bytes or the end of the source. The kernel will not copy between file systems. */
static int copy_bytes(struct copy *copy, size_t len)
{
	bool by_hand = false;

	while (len) {
		ssize_t step;

		if (fin_work_is_cancelled())
			return fail(ECANCELED);
		step = by_hand ? step_by_hand(copy, len) :
				 copy_file_range(copy->from, copy->from_offset, copy->to,
						 copy->to_offset, min_size(len, STEP_SIZE), 0);
		if (step < 0 && !by_hand && (errno == EXDEV || errno == EOPNOTSUPP)) {
			by_hand = true;
			continue;
		}
		if (step <= 0)
			return (int)step;
		copy->done += step;
		len -= step;
	}
	return 0;
}

static ssize_t copy_around_holes(int from, int to, off_t size)
{
	off_t start, hole = 0;

	while ((start = lseek(from, hole, SEEK_DATA)) >= 0) {
		off_t from_offset = start, to_offset = start;
		struct copy copy = { from, to, &from_offset, &to_offset, 0 };

		hole = lseek(from, start, SEEK_HOLE);
		if (hole < 0 || copy_bytes(&copy, hole - start))
			return -1;
	}
	return errno != ENXIO || ftruncate(to, size) ? -1 : size;
}

static ssize_t copy_contents(int from, int to, const struct stat *source, unsigned int flags)
{
	struct copy copy = { .from = from, .to = to };
	struct stat dest;
	bool cloned;
	char byte;

	if (fstat(to, &dest))
		return -1;
	if (!S_ISREG(dest.st_mode) ||
	    (dest.st_dev == source->st_dev && dest.st_ino == source->st_ino))
		return fail(EINVAL);
	cloned = !ioctl(to, FICLONE, from);
	if (!cloned && (flags & FIN_COPY_CLONE_ONLY))
		return -1;
	/* Before the bytes, which may be secret. The owner is not copied, nor is set-user-ID. */
	if (fchmod(to, source->st_mode & 0777))
		return -1;
	if (cloned)
		return ftruncate(to, source->st_size) ?: source->st_size;
	if (dest.st_size && ftruncate(to, 0))
		return -1;
	/* A file in /sys has no blocks either, and less to read than its size says. */
	if (source->st_blocks * 512 < source->st_size &&
	    pread(from, &byte, 1, source->st_size - 1) == 1)
		return copy_around_holes(from, to, source->st_size);
	return copy_bytes(&copy, SIZE_MAX) ?: (ssize_t)copy.done;
}

static ssize_t copy_to_path(int from, const struct fs_call *call)
{
	const int flags = O_WRONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	struct stat source;
	ssize_t result;
	bool created;
	int to, error;

	if (fstat(from, &source))
		return -1;
	if (!S_ISREG(source.st_mode))
		return fail(S_ISDIR(source.st_mode) ? EISDIR : EINVAL);
	to = open(call->path2, flags | O_CREAT | O_EXCL, 0600);
	created = to >= 0;
	if (!created && errno == EEXIST && !(call->flags & FIN_COPY_EXCL))
		to = open(call->path2, flags);
	if (to < 0)
		return -1;

	result = copy_contents(from, to, &source, call->flags);
	error = result < 0 ? errno : 0;
	if (close(to) && !error)
		error = errno;
	if (error && created)
		unlink(call->path2);
	return error ? fail(error) : result;
}

static ssize_t run_copy(struct fs_call *call)
{
	int from = open(call->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY), error;
	ssize_t result;

	if (from < 0)
		return -1;
	result = copy_to_path(from, call);
	error = errno;
	close(from);
	return result < 0 ? fail(error) : result;
}

fin_op fin_fs_copy(struct fin_loop *loop, const char *from, const char *to, unsigned int flags,
		   fin_result_cb cb, void *ctx)
{
	if (flags & ~(FIN_COPY_EXCL | FIN_COPY_CLONE_ONLY))
		return -EINVAL;
	return FS_START(.run = run_copy, .path = from, .path2 = to, .flags = flags, .cb = cb);
}

static ssize_t run_copy_range(struct fs_call *call)
{
	off_t offsets[2] = { call->offsets[0], call->offsets[1] };
	struct copy copy = {
		.from = call->fds[0],
		.to = call->fds[1],
		.from_offset = offsets[0] == FIN_POSITION ? NULL : &offsets[0],
		.to_offset = offsets[1] == FIN_POSITION ? NULL : &offsets[1],
	};
	int result = copy_bytes(&copy, call->size);

	return copy.done ? (ssize_t)copy.done : result;
}

fin_op fin_fs_copy_range(struct fin_loop *loop, int from, int64_t from_offset, int to,
			 int64_t to_offset, size_t len, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_copy_range, .nr_fds = 2, .fds = { from, to },
			.offsets = { from_offset, to_offset }, .size = len, .cb = cb);
}
