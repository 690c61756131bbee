// SPDX-License-Identifier: MIT
/*
 * Reading a whole file. That is one io, unless the engine has to wait for a disk or a peer. Then it is a
 * chain of an open, reads and a close, each of which the dispatcher runs where it is best.
 *
 * The ring could link those itself, but only on a descriptor that statx() cannot see. It would then
 * know neither how much to read, nor whether it is taking bytes from a FIFO that it is about to close.
 */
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
	enum io_kind kind;
	int error; /* The result, while the file is being closed. */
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
	loop->io.context.nr_whole_files -= file->is_counted;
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

static void start_step(struct op *op, void (*run)(struct task *task))
{
	struct whole_file *file = &((struct request *)op->block)->file;
	enum io_need need = op->io.kind == IO_CLOSE ? NEEDS_UNKNOWN : file->need;

	file->need = NEEDS_UNKNOWN;
	task_init(&op->io.task, run);
	io_submit_with_need(&op->loop->io, &op->io, need);
}

static void submit(struct op *op, enum io_kind kind, int fd, void (*run)(struct task *task))
{
	op->io =
		(struct io){ .kind = kind, .fd = fd, .file = &((struct request *)op->block)->args };
	start_step(op, run);
}

static void closed(struct task *task)
{
	struct op *op = op_of(task);

	io_take(&op->io);
	report(op, ((struct request *)op->block)->error);
}

static void close_and_report(struct op *op, int error)
{
	struct request *request = op->block;

	if (request->file.fd < 0) {
		report(op, error);
		return;
	}
	request->error = error;
	fd_end_close(&op->loop->fds, request->file.fd);
	submit(op, IO_CLOSE, request->file.fd, closed);
}

static void piece_read(struct task *task);

static void read_more(struct op *op)
{
	struct whole_file *file = &((struct request *)op->block)->file;

	if (op->aborted) {
		close_and_report(op, op->aborted);
		return;
	}
	op->io = (struct io){
		.kind = IO_READ,
		.fd = file->fd,
		.buf = file->data + file->len,
		.len = whole_file_room(file),
		.offset = S_ISREG(file->st.stx_mode) ? (int64_t)file->len : IO_POSITION,
	};
	start_step(op, piece_read);
}

static void piece_read(struct task *task)
{
	struct op *op = op_of(task);
	int result = op_take_result(op);

	if (result > 0)
		result = whole_file_add(&((struct request *)op->block)->file, result);
	if (result > 0)
		read_more(op);
	else
		close_and_report(op, result);
}

static void file_read(struct task *task);

/* A worker has more ways than one to open a file, and knows which error comes first. */
static void opened(struct task *task)
{
	struct op *op = op_of(task);
	struct request *request = op->block;
	int fd = op_take_result(op);

	request->file.fd = fd;
	request->file.need = fd < 0 ? NEEDS_THREAD : NEEDS_UNKNOWN;
	if (op->aborted || fd == -ENOENT)
		close_and_report(op, op->aborted ?: fd);
	else
		submit(op, request->kind, request->dirfd, file_read);
}

static void file_read(struct task *task)
{
	struct op *op = op_of(task);
	struct request *request = op->block;
	struct whole_file *file = &request->file;
	int err = op_take_result(op);

	if (err != WHOLE_FILE_IN_STEPS || op->aborted)
		close_and_report(op, err == WHOLE_FILE_IN_STEPS ? op->aborted : err);
	else if (file->fd < 0)
		submit(op, request->kind == IO_READ_FILE ? IO_OPEN : IO_OPEN_BENEATH,
		       request->dirfd, opened);
	else if ((err = whole_file_begin(file)))
		close_and_report(op, err);
	else
		read_more(op);
}

/* A close has to run, or the descriptor would leak. */
static void abort_read(struct op *op)
{
	if (op->io.kind != IO_CLOSE)
		op_cancel_io(op);
}

static const struct op_type read_type = { .abort = abort_read };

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
					    .flags = WHOLE_FILE_FLAGS,
					    .out = &request->file };
	request->file = (struct whole_file){
		.data = request->first_buffer,
		.capacity = FIRST_CAPACITY,
		.max_len = min_size(max_len ?: DEFAULT_MAX_LEN, PTRDIFF_MAX),
		.fd = -1,
	};
	request->cb = NULL;
	request->file_cb = NULL;
	request->dirfd = dirfd;
	return op;
}

static fin_op start_read(struct op *op, enum io_kind kind, const char *name, void *ctx)
{
	struct request *request = op->block;

	op->name = name;
	op->ctx = ctx;
	request->kind = kind;
	submit(op, kind, request->dirfd, file_read);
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
