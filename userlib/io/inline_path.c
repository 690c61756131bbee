// SPDX-License-Identifier: MIT
/*
 * The inline forms of calls on a path, and of fstat and close.
 *
 * A path is first opened with O_PATH and RESOLVE_CACHED, which fails unless every step of the lookup
 * is in the kernel's cache, and which never reaches the file system. That descriptor then shows
 * whether the file is on a local mount. Closing it releases no POSIX lock.
 */
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/block_map.h"
#include "io/inline.h"
#include "io/whole_file.h"

#define READ_ONLY_FLAGS (O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW | O_NOATIME)
#define STATX_FLAGS	(AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH)

/* A file that has been looked up. */
struct probe {
	int fd;
	const struct mount *mount;
	struct statx st;
};

/* Returns a descriptor, -ENOENT if the cache shows that there is no such file, or -EAGAIN. */
static int open_cached(struct inline_context *context, const struct io *io, int flags)
{
	struct open_how how = { .flags = flags | O_CLOEXEC, .resolve = RESOLVE_CACHED };
	int fd;

	if (context->lacks_openat2)
		return -EAGAIN;
	if (io->kind == IO_OPEN_BENEATH || io->kind == IO_READ_BENEATH)
		how.resolve |= RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS;
	fd = io_result_of(syscall(SYS_openat2, io->fd, io->file->path, &how, sizeof(how)));
	context->lacks_openat2 = fd == -ENOSYS;
	return fd >= 0 || fd == -ENOENT ? fd : -EAGAIN;
}

/* If this returns 0, the file is on a local mount, and the caller closes probe->fd. */
static int probe_path(struct inline_context *context, const struct io *io, bool follows_link,
		      struct probe *probe)
{
	probe->fd = open_cached(context, io, O_PATH | (follows_link ? 0 : O_NOFOLLOW));
	if (probe->fd < 0)
		return probe->fd;
	probe->mount = mount_of(&context->mounts, probe->fd, IO_STATX_MASK, &probe->st);
	if (mount_is_local(probe->mount))
		return 0;
	close(probe->fd);
	return -EAGAIN;
}

/* As probe_path(), for a caller that has no use for the descriptor. */
static int inspect_path(struct inline_context *context, const struct io *io, bool follows_link,
			struct probe *probe)
{
	int err = probe_path(context, io, follows_link, probe);

	if (!err)
		close(probe->fd);
	return err;
}

int inline_statx(struct inline_context *context, struct io *io)
{
	const struct file_args *args = io->file;
	struct probe probe;
	int err;

	if (args->flags & ~STATX_FLAGS)
		return -EAGAIN;
	if (!args->path[0] && (args->flags & AT_EMPTY_PATH)) {
		probe.mount = mount_of(&context->mounts, io->fd, IO_STATX_MASK, args->out);
		return mount_is_local(probe.mount) ? 0 : -EAGAIN;
	}
	err = inspect_path(context, io, !(args->flags & AT_SYMLINK_NOFOLLOW), &probe);
	if (!err)
		*(struct statx *)args->out = probe.st;
	return err;
}

static int call_blocking_form(struct io *io)
{
	return io_result_of(io_kinds[io->kind].blocking(io));
}

/* Even for a missing file the call is made, since it looks the path up as the real user. */
int inline_access(struct inline_context *context, struct io *io)
{
	struct probe probe;
	int err = io->file->flags ? -EAGAIN : inspect_path(context, io, true, &probe);

	/* An overlay would go on to ask each of its layers. */
	if (err == -EAGAIN || (!err && probe.mount->storage == STORAGE_OVERLAY))
		return -EAGAIN;
	return call_blocking_form(io);
}

/* A link that takes no blocks is stored in its inode, which is in memory. */
static bool link_is_in_memory(const struct probe *probe)
{
	if (probe->mount->storage == STORAGE_MEMORY)
		return true;
	return probe->mount->storage == STORAGE_DISK && !probe->st.stx_blocks &&
	       !(probe->st.stx_attributes & STATX_ATTR_ENCRYPTED) &&
	       !read_updates_atime(probe->mount, &probe->st);
}

int inline_readlink(struct inline_context *context, struct io *io)
{
	struct probe probe;
	int err = io->file->path[0] ? inspect_path(context, io, false, &probe) : -EAGAIN;

	if (err)
		return err;
	if (S_ISLNK(probe.st.stx_mode) && !link_is_in_memory(&probe))
		return -EAGAIN;
	return call_blocking_form(io);
}

/* Opening other files may read a key, a hash tree, a directory's first block or an overlay's layer. */
static bool opens_without_io(const struct probe *probe)
{
	return S_ISREG(probe->st.stx_mode) && probe->mount->storage != STORAGE_OVERLAY &&
	       !(probe->st.stx_attributes & (STATX_ATTR_ENCRYPTED | STATX_ATTR_VERITY));
}

/* Without O_NONBLOCK the open would wait for any other process to give up its lease on the file. */
int inline_open(struct inline_context *context, struct io *io)
{
	int flags = io->file->flags, err, fd;
	struct probe probe;

	if (flags & ~READ_ONLY_FLAGS)
		return -EAGAIN;
	err = inspect_path(context, io, !(flags & O_NOFOLLOW), &probe);
	if (err)
		return err;
	fd = opens_without_io(&probe) ? open_cached(context, io, flags | O_NONBLOCK) : -EAGAIN;
	if (fd >= 0 && !(flags & O_NONBLOCK))
		fcntl(fd, F_SETFL, flags);
	return fd;
}

/* Closing a deleted file frees its blocks, and closing a written one may start its writeback. */
int inline_close(struct inline_context *context, struct io *io)
{
	struct statx st;
	const struct mount *mount = mount_of(&context->mounts, io->fd, STATX_NLINK, &st);

	if (!mount_is_local(mount) || !st.stx_nlink)
		return -EAGAIN;
	if (mount->storage != STORAGE_MEMORY && (fcntl(io->fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
		return -EAGAIN;
	return call_blocking_form(io);
}

static void close_both(int first, int second)
{
	if (second == first + 1 && !syscall(SYS_close_range, first, second, 0))
		return;
	close(first);
	close(second);
}

/* The buffer has room for one byte more than the size, so a read of just the size found the end. */
static int read_whole(int fd, const struct probe *probe, struct whole_file *file)
{
	const struct iovec iov = { file->data, file->capacity };
	bool is_memory = probe->mount->storage == STORAGE_MEMORY;
	ssize_t len;

	if (is_memory && !probe->mount->has_unique_id && fcntl(fd, F_GET_SEALS) < 0)
		return -EAGAIN;
	len = preadv2(fd, &iov, 1, 0, is_memory ? 0 : RWF_NOWAIT);
	if (len < 0 || (size_t)len != probe->st.stx_size)
		return -EAGAIN;
	file->len = len;
	return 0;
}

static bool can_read_whole(const struct probe *probe, struct whole_file *file)
{
	if (!opens_without_io(probe) ||
	    probe->st.stx_size > min_size(file->max_len, MAX_INLINE_BYTES))
		return false;
	file->loads_block_map = !block_map_is_loaded(probe->mount, &probe->st);
	return !file->loads_block_map && !read_updates_atime(probe->mount, &probe->st);
}

/* The name is looked up twice, and may have gone to another file in between. */
static bool is_probed_file(int fd, const struct probe *probe, struct statx *st)
{
	return !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, IO_STATX_MASK, st) &&
	       st->stx_ino == probe->st.stx_ino && st->stx_dev_major == probe->st.stx_dev_major &&
	       st->stx_dev_minor == probe->st.stx_dev_minor;
}

/* Closes probe->fd. */
static int open_and_read(struct inline_context *context, struct io *io, const struct probe *probe)
{
	struct whole_file *file = io->file->out;
	int fd = -EAGAIN, err = -EAGAIN;

	if (can_read_whole(probe, file) && !whole_file_reserve(file, probe->st.stx_size))
		fd = open_cached(context, io, WHOLE_FILE_FLAGS);
	if (fd < 0) {
		close(probe->fd);
		return -EAGAIN;
	}
	if (io->kind != IO_READ_BENEATH || is_probed_file(fd, probe, &file->st))
		err = read_whole(fd, probe, file);
	context->copied += file->len;
	close_both(probe->fd, fd);
	return err;
}

int inline_read_file(struct inline_context *context, struct io *io)
{
	struct probe probe;

	return probe_path(context, io, true, &probe) ?: open_and_read(context, io, &probe);
}

int inline_read_beneath(struct inline_context *context, struct io *io)
{
	struct probe probe;
	int err = probe_path(context, io, true, &probe);

	if (err)
		return err;
	err = whole_file_check_regular(io->file->out, &probe.st);
	if (!err)
		return open_and_read(context, io, &probe);
	close(probe.fd);
	return err;
}
