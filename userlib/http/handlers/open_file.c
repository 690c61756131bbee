// SPDX-License-Identifier: MIT
/*
 * Opening a file. The kernel keeps each open beneath the root, whatever links say. A small file is read
 * whole, and a larger one is kept as a descriptor.
 *
 * Requests for one file that arrive in one iteration share its read or its open, since all of them came
 * before that began. Later ones can share it only through the cache.
 */
#include <fcntl.h>

#include <finloop/attr.h>

#include "http/handlers/files.h"

#define MAX_SMALL (32 << 10)

static struct open_file **slot_for(struct files *files, uint64_t hash)
{
	return &files->joinable[hash_index(hash, JOINABLE)];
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
	if (file->snapshot_fd >= 0)
		close_file(loop, file->snapshot_fd);
	cache_uncharge(file->charge);
	fin_block_put(loop, file->contents);
	fin_block_put(loop, file);
}

/* Drop the cache's reference. @file may be NULL. */
void open_file_uncache(struct open_file *file)
{
	if (!file)
		return;
	*file->place = NULL;
	file->place = NULL;
	open_file_put(file);
}

/* A descriptor would keep its mount from being unmounted, as that of the root does already. */
static bool can_keep(struct open_file *file)
{
	if (file->error)
		return file->fd < 0 && !file->contents &&
		       (file->error == -ENOENT || file->error == -ENOTDIR ||
			file->error == -EISDIR);
	if (file->contents)
		return cache_charge(&file->charge, file->status.stx_size, false);
	return file->status.stx_mnt_id == file->files->root.status.stx_mnt_id &&
	       cache_charge(&file->charge, 0, true);
}

/* Each waiter has a reference, so the file lasts until the last is woken. */
static void finish(struct open_file *file, int error)
{
	file->is_done = true;
	file->error = error;
	if (!error)
		describe_file(file);
	if (file->place && !can_keep(file))
		open_file_uncache(file);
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
	struct open_file *file = ctx, **slot = slot_for(file->files, file->hash);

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

static int start(struct files *files, const char *path, uint64_t hash)
{
	size_t size = strlen(path) + 1;
	struct open_file *file;
	fin_op op;

	if (files->root.fd < 0)
		return files->root.fd;
	file = fin_block_get(files->loop, sizeof(*file) + size);
	if (!file)
		return -ENOMEM;
	*file = (struct open_file){ .files = files,
				    .loop = files->loop,
				    .hash = hash,
				    .generation = files->root.generation,
				    .fd = -1,
				    .snapshot_fd = -1 };
	clock_gettime(CLOCK_REALTIME_COARSE, &file->began_at);
	memcpy(file->path, path, size);
	op = fin_fs_read_beneath(files->loop, files->root.fd, path, MAX_SMALL, was_read, file);
	if (op < 0) {
		fin_block_put(files->loop, file);
		return (int)op;
	}
	*slot_for(files, hash) = file;
	fin_hook_start(files->before_poll);
	return 0;
}

/* For a large file that is cached. The answer comes from memory. */
bool open_file_was_written(const struct open_file *file)
{
	struct statx now;

	return statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_CTIME, &now) ||
	       timestamp_ns(now.stx_ctime) != timestamp_ns(file->status.stx_ctime);
}

/*
 * A write through a mapping is not reported, but it can change a large file's times, and the check before
 * its last bytes would then fail every response.
 */
static bool is_still_good(const struct open_file *file)
{
	if (fin_loop_now(file->loop) >= file->expires_ns)
		return false;
	return file->error ||
	       (private_files_still_allow(file) &&
		(file->contents || file->snapshot_fd >= 0 || !open_file_was_written(file)));
}

/* Begin an open, or join one of this iteration. A new one is also put in @place, if that is empty. */
static int join(struct files *files, const char *path, uint64_t hash, struct open_file **place)
{
	struct open_file **slot = slot_for(files, hash);
	int err;

	if (*slot && !strcmp((*slot)->path, path))
		return 0;
	err = start(files, path, hash);
	if (!err && place && !*place) {
		*place = *slot;
		(*place)->place = place;
		(*place)->refs++;
		(*place)->expires_ns = fin_loop_now(files->loop) + KEPT_NS;
	}
	return err;
}

/*
 * Sets *result to a reference, and wakes @waiter once that is open or has failed, which may be now. Or
 * returns an error.
 */
int open_file(struct files *files, const char *path, struct file_waiter *waiter,
	      struct open_file **result)
{
	uint64_t hash = hash_add(HASH_START, path);
	struct open_file **place = cache_place_of(files, path, hash), *file = place ? *place : NULL;
	int err;

	if (file && file->is_done) {
		if (is_still_good(file)) {
			file->refs++;
			*result = file;
			waiter->wake(waiter);
			return 0;
		}
		open_file_uncache(file);
	}
	err = join(files, path, hash, place);
	if (err)
		return err;
	*result = file = *slot_for(files, hash);
	file->refs++;
	waiter->next = file->waiters;
	file->waiters = waiter;
	return 0;
}
