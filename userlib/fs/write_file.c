// SPDX-License-Identifier: MIT
/*
 * Replacing a file atomically and durably. Every step uses the one record, so the cleaning up after
 * a failure can neither run out of memory nor be refused by a shutdown.
 */
#include <string.h>

#include "fs/fs.h"

/* In order. After a failure, the steps that give something back still run. */
enum step {
	OPEN_FOLDER,
	CREATE,
	WRITE,
	SYNC,
	CLOSE,
	RENAME,
	REMOVE, /* only after a failure */
	SYNC_FOLDER,
	CLOSE_FOLDER,
	FINISHED,
};

struct write_file {
	struct op op; /* its block is the path, cut in two at the last slash */
	const char *name;
	const void *data;
	size_t left;
	char temp[sizeof(".new-" TEMP_SUFFIX)];
	mode_t mode;
	enum step step;
	int folder;
	int fd;
	int error;
	int tries;
	bool temp_exists;
};

OP_FITS(struct write_file);

static bool is_due(const struct write_file *file)
{
	switch (file->step) {
	case WRITE:
		return !file->error && file->left;
	case CLOSE:
		return file->fd >= 0;
	case REMOVE:
		return file->temp_exists;
	case CLOSE_FOLDER:
		return file->folder >= 0;
	case FINISHED:
		return true;
	default:
		return !file->error;
	}
}

static struct io describe(struct write_file *file)
{
	switch (file->step) {
	case CREATE:
		temp_rename(file->temp);
		return (struct io){ .kind = IO_OPEN,
				    .fd = file->folder,
				    .path = file->temp,
				    .flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
				    .len = file->mode };
	case WRITE:
		return (struct io){ .kind = IO_WRITE,
				    .fd = file->fd,
				    .addr = (void *)file->data,
				    .len = min_size(file->left, IO_MAX_LEN) };
	case RENAME:
		return (struct io){ .kind = IO_RENAME,
				    .fd = file->folder,
				    .path = file->temp,
				    .addr = (void *)file->name };
	case REMOVE:
		return (struct io){ .kind = IO_UNLINK, .fd = file->folder, .path = file->temp };
	case SYNC:
	case SYNC_FOLDER:
		return (struct io){ .kind = IO_FSYNC,
				    .fd = file->step == SYNC ? file->fd : file->folder };
	default:
		return (struct io){ .kind = IO_CLOSE,
				    .fd = file->step == CLOSE ? file->fd : file->folder };
	}
}

/* Note a step's result. Returns whether the step is over. */
static bool absorb(struct write_file *file, int result)
{
	if (file->step == CREATE && result == -EEXIST && ++file->tries < TEMP_TRIES)
		return false;
	if (result < 0 || (file->step == WRITE && !result)) {
		file->error = file->error ?: result ?: -EIO;
	} else if (file->step == OPEN_FOLDER) {
		file->folder = result;
	} else if (file->step == CREATE) {
		file->fd = result;
		file->temp_exists = true;
	} else if (file->step == RENAME) {
		file->temp_exists = false;
	}
	return true;
}

static void stepped(struct task *task)
{
	struct write_file *file = op_of(task);
	struct op *op = &file->op;
	int result = op_take_result(op);

	if (file->step == WRITE && result > 0 && !op->aborted &&
	    io_advance_write(&op->io, &file->left, result)) {
		io_submit(op->loop, &op->io);
		return;
	}
	/* Once the rename is under way it is too late to cancel. */
	if (file->step < RENAME)
		file->error = file->error ?: op->aborted;
	if (absorb(file, result) || file->error) {
		do
			file->step++;
		while (!is_due(file));
	}
	if (file->step == FINISHED) {
		op_finish(op, file->error);
		return;
	}
	op->io = describe(file);
	task_init(task, stepped);
	io_submit(op->loop, &op->io);
}

static void abort_write_file(struct op *op)
{
	if (((struct write_file *)op)->step < CLOSE)
		op_cancel_io(op);
}

static const struct op_type write_file_type = {
	.name = "fin_fs_write_file",
	.abort = abort_write_file,
};

/* Returns the folder. */
static const char *split_path(struct write_file *file)
{
	char *path = file->op.block, *slash = strrchr(path, '/');

	file->name = slash ? slash + 1 : path;
	if (!slash)
		return ".";
	*slash = '\0';
	return slash == path ? "/" : path;
}

fin_op fin_fs_write_file(struct fin_loop *loop, const char *path, const void *data, size_t len,
			 mode_t mode, fin_result_cb cb, void *ctx)
{
	int err;
	struct write_file *file = op_new(loop, &write_file_type, stepped, &err);
	struct op *op = (struct op *)file;

	if (!file)
		return err;
	err = path[0] && path[strlen(path) - 1] == '/' ? -EISDIR : fs_copy_path(op, path);
	if (err) {
		op_free(op);
		return err;
	}
	*file = (struct write_file){
		.op = *op,
		.data = data,
		.left = len,
		.temp = ".new-" TEMP_SUFFIX,
		.mode = mode,
		.folder = -1,
		.fd = -1,
	};
	op->cb = cb;
	op->ctx = ctx;
	op->io.kind = IO_OPEN;
	op->io.fd = AT_FDCWD;
	op->io.path = split_path(file);
	op->io.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
	io_submit(loop, &op->io);
	return op_number(op);
}
