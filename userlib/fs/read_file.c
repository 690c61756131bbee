// SPDX-License-Identifier: MIT
/* Reading a whole file: open, read until the end, close. */
#include <string.h>
#include <sys/stat.h>

#include "fs/fs.h"

#define DEFAULT_MAX_LEN ((size_t)1 << 30)
#define UNKNOWN_SIZE	4095 /* the first guess */

/* op.block holds the path until the file is open, and then its contents. */
struct read_file {
	struct op op;
	fin_contents_cb cb;
	size_t max_len;
	size_t expected; /* the size of a regular file, or 0 */
	size_t capacity;
	size_t len;
	int error;
};

OP_FITS(struct read_file);

static void report(struct read_file *file)
{
	struct fin_loop *loop = file->op.loop;
	ssize_t result = file->error ?: (ssize_t)file->len;
	fin_contents_cb cb = file->cb;
	char *data = file->op.block;
	void *ctx = file->op.ctx;

	file->op.block = NULL;
	op_free(&file->op);
	if (result >= 0)
		data[result] = '\0';
	cb(ctx, result >= 0 ? data : NULL, result);
	block_put(&loop->blocks, data);
}

static void closed(struct task *task)
{
	struct read_file *file = op_of(task);

	io_take(&file->op.io);
	report(file);
}

static void close_file(struct read_file *file, int error)
{
	file->error = error;
	file->op.io.kind = IO_CLOSE;
	file->op.io.task.run = closed;
	io_submit(file->op.loop, &file->op.io);
}

/* One byte more than @len, to see the end of the file by and then to hold the NUL. */
static int make_room(struct read_file *file, size_t len)
{
	struct block_cache *blocks = &file->op.loop->blocks;
	size_t capacity = min_size(len, file->max_len) + 1;
	char *data = block_get(blocks, capacity);

	if (!data)
		return -ENOMEM;
	memcpy(data, file->op.block, file->len);
	block_put(blocks, file->op.block);
	file->op.block = data;
	file->capacity = capacity;
	return 0;
}

static void read_more(struct read_file *file)
{
	struct io *io = &file->op.io;
	int err = file->op.aborted;

	if (!err && (file->len > file->max_len || file->expected > file->max_len))
		err = -EFBIG;
	if (!err && file->len == file->capacity)
		err = make_room(file, file->len ? 2 * file->len : file->expected ?: UNKNOWN_SIZE);
	if (err) {
		close_file(file, err);
		return;
	}
	io->addr = (char *)file->op.block + file->len;
	io->len = min_size(file->capacity - file->len, IO_MAX_LEN);
	io_submit(file->op.loop, io);
}

static void was_read(struct task *task)
{
	struct read_file *file = op_of(task);
	int result = op_take_result(&file->op);

	if (result <= 0) {
		close_file(file, result);
		return;
	}
	file->len += result;
	/* A read that had room for more, and stopped at the file's size, has seen its end. */
	if (file->len == file->expected && (uint32_t)result < file->op.io.len)
		close_file(file, 0);
	else
		read_more(file);
}

static void opened(struct task *task)
{
	struct read_file *file = op_of(task);
	struct io *io = &file->op.io;
	int fd = op_take_result(&file->op);
	struct stat st;

	if (fd < 0) {
		file->error = fd;
		report(file);
		return;
	}
	/* The open has just loaded the inode, and the ring would hand a statx to a worker. */
	if (!fstat(fd, &st) && S_ISREG(st.st_mode))
		file->expected = st.st_size;
	*io = (struct io){ .kind = IO_READ, .fd = fd, .offset = IO_POSITION };
	task_init(&io->task, was_read);
	read_more(file);
}

static void abort_read_file(struct op *op)
{
	if (op->io.kind != IO_CLOSE)
		op_cancel_io(op);
}

static const struct op_type read_file_type = { .abort = abort_read_file };

fin_op fin_fs_read_file(struct fin_loop *loop, const char *path, size_t max_len, fin_contents_cb cb,
			void *ctx)
{
	int err;
	struct read_file *file = op_new(loop, &read_file_type, opened, &err);

	if (!file)
		return err;
	err = fs_copy_path(&file->op, path);
	if (err) {
		op_free(&file->op);
		return err;
	}
	file->cb = cb;
	file->op.ctx = ctx;
	file->max_len = min_size(max_len ?: DEFAULT_MAX_LEN, PTRDIFF_MAX);
	file->expected = 0;
	file->capacity = 0;
	file->len = 0;

	file->op.io.kind = IO_OPEN;
	file->op.io.fd = AT_FDCWD;
	file->op.io.addr = file->op.block;
	file->op.io.flags = O_RDONLY | O_CLOEXEC | O_NOCTTY;
	io_submit(loop, &file->op.io);
	return op_number(&file->op);
}
