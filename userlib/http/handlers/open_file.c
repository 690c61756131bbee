// SPDX-License-Identifier: MIT
/*
 * Opening a file. The kernel keeps each open beneath the root, whatever links say. A small file is read
 * whole, and a larger one is kept as a descriptor.
 *
 * Requests for one file that arrive in one iteration share its read or its open. All of them came
 * before that began, so unlike a cache this never serves anything stale.
 */
#include <fcntl.h>

#include <finloop/attr.h>

#include "http/handlers/files.h"

#define MAX_SMALL (32 << 10)

static struct open_file **slot_for(struct files *files, const char *path)
{
	return &files->joinable[hash_index(hash_add(HASH_START, path), JOINABLE)];
}

void open_files_close_to_joiners(void *ctx)
{
	struct files *files = ctx;

	memset(files->joinable, 0, sizeof(files->joinable));
	fin_hook_stop(files->before_poll);
}

/* @file may be NULL. */
void open_file_put(struct open_file *file)
{
	struct fin_loop *loop;

	if (!file || --file->refs)
		return;
	loop = file->loop;
	if (file->fd >= 0)
		close_file(loop, file->fd);
	fin_block_put(loop, file->contents);
	fin_block_put(loop, file);
}

/* Each waiter has a reference, so the file lasts until the last is woken. */
static void finish(struct open_file *file, int error)
{
	file->error = error;
	for (struct file_waiter *waiter = file->waiters, *next; waiter; waiter = next) {
		next = waiter->next;
		waiter->wake(waiter);
	}
}

static void examined(void *ctx, const struct statx *status, int error)
{
	struct open_file *file = ctx;

	if (!error && !S_ISREG(status->stx_mode))
		error = S_ISDIR(status->stx_mode) ? -EISDIR : -ENOENT;
	if (error) {
		finish(file, error);
		return;
	}
	file->status = *status;
	private_files_check(file, finish);
}

static void opened(void *ctx, ssize_t fd)
{
	struct open_file *file = ctx;
	fin_op op = fd < 0 ? fd : fin_fs_fstat(file->loop, (int)fd, examined, file);

	file->fd = fd < 0 ? -1 : (int)fd;
	if (op < 0)
		finish(file, (int)op);
}

/* It may have become a FIFO or a device since it was found too large, and the open must not wait. */
static void open_large_file(struct open_file *file)
{
	const struct root *root = &file->files->root;
	fin_op op = root->fd;

	file->generation = root->generation;
	if (op >= 0)
		op = fin_fs_open_beneath(file->loop, root->fd, file->path,
					 O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, opened, file);
	if (op < 0)
		finish(file, (int)op);
}

static void was_read(void *ctx, const struct statx *status, const char *data, ssize_t len)
{
	struct open_file *file = ctx, **slot = slot_for(file->files, file->path);

	if (*slot == file)
		*slot = NULL;
	if (len == -EFBIG) {
		open_large_file(file);
		return;
	}
	file->contents = len < 0 ? NULL : fin_block_get(file->loop, len);
	if (!file->contents) {
		finish(file, len < 0 ? (int)len : -ENOMEM);
		return;
	}
	memcpy(file->contents, data, len);
	file->status = *status;
	file->status.stx_size = len;
	private_files_check(file, finish);
}

static int start(struct files *files, const char *path, struct open_file **slot)
{
	size_t size = strlen(path) + 1;
	struct open_file *file;
	fin_op op;

	if (files->root.fd < 0)
		return files->root.fd;
	file = fin_block_get(files->loop, sizeof(*file) + size);
	if (!file)
		return -ENOMEM;
	file->files = files;
	file->loop = files->loop;
	file->waiters = NULL;
	file->refs = 0;
	file->generation = files->root.generation;
	file->contents = NULL;
	file->fd = -1;
	clock_gettime(CLOCK_REALTIME_COARSE, &file->began_at);
	memcpy(file->path, path, size);
	op = fin_fs_read_beneath(files->loop, files->root.fd, path, MAX_SMALL, was_read, file);
	if (op < 0) {
		fin_block_put(files->loop, file);
		return (int)op;
	}
	*slot = file;
	fin_hook_start(files->before_poll);
	return 0;
}

/* Sets *result to a reference, and wakes @waiter once that is open or has failed. Or returns an error. */
int open_file(struct files *files, const char *path, struct file_waiter *waiter,
	      struct open_file **result)
{
	struct open_file **slot = slot_for(files, path);
	int err = *slot && !strcmp((*slot)->path, path) ? 0 : start(files, path, slot);

	if (err)
		return err;
	waiter->next = (*slot)->waiters;
	(*slot)->waiters = waiter;
	(*slot)->refs++;
	*result = *slot;
	return 0;
}
