// SPDX-License-Identifier: MIT
/* Reading a whole file. That is one io, unless the file is a pipe or the like. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fs/fs.h"
#include "io/whole_file.h"

#define DEFAULT_MAX_LEN ((size_t)1 << 30)
#define FIRST_CAPACITY	(16 << 10)

/* The block of the operation. */
struct request {
	struct file_args args;
	struct whole_file file;
	fin_contents_cb cb; /* At most one of the callbacks is set. */
	fin_file_cb file_cb;
	int dirfd; /* It is held, unless it is AT_FDCWD. */
	char first_buffer[FIRST_CAPACITY];
	char path[];
};

static void report(struct op *op, int error)
{
	struct request *request = op->block;
	struct whole_file *file = &request->file;
	struct fin_loop *loop = op->loop;
	const char *data = error ? NULL : file->data;
	ssize_t len = error ?: (ssize_t)file->len;
	void *ctx = op->ctx;

	if (request->dirfd != AT_FDCWD)
		fd_put(&loop->fds, request->dirfd);
	if (file->pollable_fd >= 0)
		loop_close_fd(loop, file->pollable_fd);
	op->block = NULL;
	op_free(op);
	if (!error)
		file->data[file->len] = '\0';
	if (request->cb)
		request->cb(ctx, data, len);
	else if (request->file_cb)
		request->file_cb(ctx, error ? NULL : &file->st, data, len);
	free(file->allocated);
	block_put(&loop->blocks, request);
}

static void read_more(struct op *op)
{
	struct whole_file *file = &((struct request *)op->block)->file;
	int err = op->aborted ?: whole_file_make_room(file);

	if (err) {
		report(op, err);
		return;
	}
	op->io.buf = file->data + file->len;
	op->io.len = min_size(file->capacity - file->len, IO_MAX_LEN);
	op_submit(op);
}

static void piece_read(struct task *task)
{
	struct op *op = op_of(task);
	int result = op_take_result(op);

	if (result <= 0) {
		report(op, result);
		return;
	}
	((struct request *)op->block)->file.len += result;
	read_more(op);
}

static void file_read(struct task *task)
{
	struct op *op = op_of(task);
	int fd = ((struct request *)op->block)->file.pollable_fd;
	int err = op_take_result(op);

	if (fd < 0) {
		report(op, err);
		return;
	}
	io_init_reader(&op->io, fd, NULL, 0, piece_read);
	read_more(op);
}

static const struct op_type read_type = { .abort = op_cancel_io };

/* Returns the operation, with its request in op->block and no callback yet, or NULL with *err set. */
static struct op *new_read(struct fin_loop *loop, int dirfd, const char *path, size_t max_len,
			   int *err)
{
	size_t size = strnlen(path, PATH_MAX) + 1;
	struct request *request;
	struct op *op;

	*err = -ENAMETOOLONG;
	op = size > PATH_MAX ? NULL : op_new(loop, &read_type, file_read, err);
	if (!op)
		return NULL;
	request = op->block = block_get(&loop->blocks, sizeof(*request) + size);
	*err = !request ? -ENOMEM : dirfd == AT_FDCWD ? 0 : fd_hold(&loop->fds, dirfd);
	if (*err) {
		op_free(op);
		return NULL;
	}
	request->args = (struct file_args){ .path = memcpy(request->path, path, size),
					    .out = &request->file };
	request->file = (struct whole_file){
		.data = request->first_buffer,
		.capacity = FIRST_CAPACITY,
		.max_len = min_size(max_len ?: DEFAULT_MAX_LEN, PTRDIFF_MAX),
		.pollable_fd = -1,
	};
	request->cb = NULL;
	request->file_cb = NULL;
	request->dirfd = op->io.fd = dirfd;
	op->io.file = &request->args;
	return op;
}

static fin_op start_read(struct op *op, enum io_kind kind, const char *name, void *ctx)
{
	op->name = name;
	op->ctx = ctx;
	op->io.kind = kind;
	op_submit(op);
	return op_number(op);
}

fin_op fin_fs_read_file(struct fin_loop *loop, const char *path, size_t max_len, fin_contents_cb cb,
			void *ctx)
{
	int err;
	struct op *op = new_read(loop, AT_FDCWD, path, max_len, &err);

	if (!op)
		return err;
	((struct request *)op->block)->cb = cb;
	return start_read(op, IO_READ_FILE, __func__, ctx);
}

fin_op fin_fs_read_beneath(struct fin_loop *loop, int dirfd, const char *path, size_t max_len,
			   fin_file_cb cb, void *ctx)
{
	int err;
	struct op *op = new_read(loop, dirfd, path, max_len, &err);

	if (!op)
		return err;
	((struct request *)op->block)->file_cb = cb;
	return start_read(op, IO_READ_BENEATH, __func__, ctx);
}
