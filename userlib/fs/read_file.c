// SPDX-License-Identifier: MIT
/* Reading a whole file. For a small cached one, a single step opens it and finds its end. */
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "fs/fs.h"

#define DEFAULT_MAX_LEN ((size_t)1 << 30)
#define LARGEST_PAGE	(64 << 10) /* files in /sys claim one page, whatever they hold */
#define FIRST_CAPACITY	(16 << 10)

struct opening {
	struct file_args args;
	struct open_read result;
	char path[];
};

struct read_file {
	struct op op; /* Its block is a struct opening. */
	fin_contents_cb cb;
	char *data;
	size_t capacity;
	size_t len;
	size_t max_len;
	size_t expected; /* by stat(), and only a hint */
};

OP_FITS(struct read_file);

static void closed(struct task *task)
{
	struct op *op = op_of(task);

	io_take(&op->io);
	op_free(op);
}

/* The callback need not wait for the close, which then shares a system call with its work. */
static void report(struct read_file *file, int error)
{
	struct op *op = &file->op;
	struct fin_loop *loop = op->loop;
	ssize_t len = error ?: file->len > file->max_len ? -EFBIG : (ssize_t)file->len;
	fin_contents_cb cb = file->cb;
	char *data = file->data;
	void *ctx = op->ctx;

	if (op->io.kind == IO_OPEN_READ) {
		op_free(op);
	} else {
		op_disown(op);
		block_put(&loop->blocks, op->block);
		op->block = NULL;
		op->io.kind = IO_CLOSE;
		op->io.task.run = closed;
		op_submit(op);
	}
	if (len >= 0)
		data[len] = '\0';
	if (cb)
		cb(ctx, len < 0 ? NULL : data, len);
	block_put(&loop->blocks, data);
}

/* One byte more than the file should need, to see its end by and then to hold the NUL. */
static int make_room(struct read_file *file)
{
	size_t wanted = file->expected > file->len ? file->expected : 2 * file->len;
	size_t capacity = min_size(wanted, file->max_len) + 1;
	char *data = block_get(&file->op.loop->blocks, capacity);

	if (!data)
		return -ENOMEM;
	memcpy(data, file->data, file->len);
	block_put(&file->op.loop->blocks, file->data);
	file->data = data;
	file->capacity = capacity;
	return 0;
}

static void was_read(struct task *task);

static void read_more(struct read_file *file)
{
	struct io *io = &file->op.io;
	int err = file->op.aborted;

	if (!err && (file->len > file->max_len ||
		     (file->expected > file->max_len && file->expected > LARGEST_PAGE)))
		err = -EFBIG;
	if (!err && (file->len == file->capacity || file->expected >= file->capacity))
		err = make_room(file);
	if (err) {
		report(file, err);
		return;
	}
	io->kind = IO_READ;
	io->task.run = was_read;
	io->buf = file->data + file->len;
	io->len = min_size(file->capacity - file->len, IO_MAX_LEN);
	io->offset = IO_POSITION;
	io_submit(&file->op.loop->io, io);
}

static void was_read(struct task *task)
{
	struct read_file *file = op_of(task);
	int result = op_take_result(&file->op);

	if (result <= 0) {
		report(file, result);
		return;
	}
	file->len += result;
	/* A read that had room for more, and stopped at the file's size, has seen its end. */
	if (file->len == file->expected && (uint32_t)result < file->op.io.len)
		report(file, 0);
	else
		read_more(file);
}

static void writer_came(struct task *task)
{
	struct read_file *file = op_of(task);

	io_take(&file->op.io);
	read_more(file);
}

/* The open has just cached the path, and the ring would hand a statx to a kernel worker. */
static void size_up(struct read_file *file)
{
	struct io *io = &file->op.io;
	struct stat st;

	if (stat(((struct opening *)file->op.block)->path, &st))
		st.st_mode = 0;
	if (S_ISREG(st.st_mode))
		file->expected = st.st_size;
	if (!S_ISFIFO(st.st_mode) || file->op.aborted) {
		read_more(file);
		return;
	}
	/* Until its first writer comes, a FIFO reads as empty. */
	io->kind = IO_POLL;
	io->events = POLLIN;
	io->task.run = writer_came;
	io_submit(&file->op.loop->io, io);
}

static void opened(struct task *task)
{
	struct read_file *file = op_of(task);
	const struct opening *opening = file->op.block;
	int result = op_take_result(&file->op);

	if (result < 0) {
		report(file, result);
		return;
	}
	file->op.io.kind = IO_READ;
	file->op.io.fd = opening->result.fd;
	file->op.io.hints = opening->result.hints;
	file->len = result;
	if (opening->result.at_end)
		report(file, 0);
	else
		size_up(file);
}

static const struct op_type read_file_type = { .name = "fin_fs_read_file", .abort = op_cancel_io };

fin_op fin_fs_read_file(struct fin_loop *loop, const char *path, size_t max_len, fin_contents_cb cb,
			void *ctx)
{
	size_t size = strnlen(path, PATH_MAX) + 1;
	int err = -ENAMETOOLONG;
	struct read_file *file = size > PATH_MAX ? NULL :
						   op_new(loop, &read_file_type, opened, &err);
	struct opening *opening;

	if (!file)
		return err;
	opening = file->op.block = block_get(&loop->blocks, sizeof(*opening) + size);
	file->data = opening ? block_get(&loop->blocks, FIRST_CAPACITY) : NULL;
	if (!file->data) {
		op_free(&file->op);
		return -ENOMEM;
	}
	file->cb = cb;
	file->op.ctx = ctx;
	file->capacity = FIRST_CAPACITY;
	file->len = 0;
	file->max_len = min_size(max_len ?: DEFAULT_MAX_LEN, PTRDIFF_MAX);
	file->expected = 0;

	file->op.io.kind = IO_OPEN_READ;
	file->op.io.fd = AT_FDCWD;
	file->op.io.file = &opening->args;
	opening->result = (struct open_read){ .data = file->data };
	opening->args = (struct file_args){ .path = memcpy(opening->path, path, size),
					    .flags = O_RDONLY | O_NOCTTY | O_CLOEXEC,
					    .size = FIRST_CAPACITY,
					    .out = &opening->result };
	io_submit(&loop->io, &file->op.io);
	return op_number(&file->op);
}
