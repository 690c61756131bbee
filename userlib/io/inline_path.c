// SPDX-License-Identifier: MIT
/*
 * The inline forms of calls on a path, and of fstat and close.
 *
 * A path is first opened with O_PATH and RESOLVE_CACHED, which fails unless every step of the lookup
 * is in the kernel's cache, and which never reaches the file system. That probe then shows whether
 * the file is on a local mount. Closing it releases no POSIX lock.
 */
#include <fcntl.h>
#include <time.h>

#include "io/inline.h"
#include "io/whole_file.h"
#include "util/clock.h"
#include "util/disk.h"

#define READ_ONLY_FLAGS (O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW | O_NOATIME)
#define STATX_FLAGS	(AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH)

/* The kernel starts to write a page back about half a minute after it was changed. */
#define WRITEBACK_SEC 60

#define DESCRIPTOR_SHARE 16U

static int open_cached(const struct io *io, int flags, uint64_t resolve)
{
	struct open_how how = { .flags = flags | O_CLOEXEC, .resolve = resolve | RESOLVE_CACHED };

	if (io->kind == IO_OPEN_BENEATH || io->kind == IO_READ_BENEATH)
		how.resolve |= RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS;
	return io_result_of(syscall(SYS_openat2, io->fd, io->file->path, &how, sizeof(how)));
}

/* Returns 0 if the file is on a local mount, -EAGAIN if the path is not cached, or another error. */
static int probe_path(struct inline_context *context, const struct io *io, bool follows_link,
		      struct known_file *probe)
{
	probe->fd = open_cached(io, O_PATH | (follows_link ? 0 : O_NOFOLLOW), 0);
	if (probe->fd < 0)
		return probe->fd;
	probe->mount = mount_of(&context->mounts, probe->fd, IO_STATX_MASK, &probe->st);
	close(probe->fd);
	return mount_is_local(probe->mount) ? 0 : -EREMOTE;
}

/* Any error but ENOENT may be one that the plain call would not have. */
static enum io_need lookup_failed(struct io *io, int err)
{
	return err == -ENOENT ? inline_result(io, err) : NEEDS_THREAD;
}

static enum io_need open_failed(struct io *io, int err)
{
	return err == -EAGAIN ? NEEDS_DISK : lookup_failed(io, err);
}

enum io_need inline_statx(struct inline_context *context, struct io *io)
{
	const struct file_args *args = io->file;
	struct known_file probe;
	int err;

	if (args->flags & ~STATX_FLAGS)
		return NEEDS_THREAD;
	if (!args->path[0] && (args->flags & AT_EMPTY_PATH)) {
		probe.mount = mount_of(&context->mounts, io->fd, IO_STATX_MASK, args->out);
		return mount_is_local(probe.mount) ? inline_result(io, 0) : NEEDS_THREAD;
	}
	err = probe_path(context, io, !(args->flags & AT_SYMLINK_NOFOLLOW), &probe);
	if (err)
		return lookup_failed(io, err);
	*(struct statx *)args->out = probe.st;
	return inline_result(io, 0);
}

/* Even for a missing file the call is made, since it looks the path up as the real user. */
enum io_need inline_access(struct inline_context *context, struct io *io)
{
	struct known_file probe;
	int err = io->file->flags ? -EINVAL : probe_path(context, io, true, &probe);

	/* An overlay would go on to ask each of its layers. */
	if (err ? err != -ENOENT : probe.mount->storage == STORAGE_OVERLAY)
		return NEEDS_THREAD;
	return inline_result(io, io_call_blocking(io));
}

/* A link that takes no blocks is stored in its inode, which is in memory. */
static bool link_is_in_memory(const struct known_file *link)
{
	if (link->mount->storage == STORAGE_MEMORY)
		return true;
	return link->mount->storage == STORAGE_DISK && !link->st.stx_blocks &&
	       !(link->st.stx_attributes & STATX_ATTR_ENCRYPTED) &&
	       !read_updates_atime(link->mount, &link->st);
}

enum io_need inline_readlink(struct inline_context *context, struct io *io)
{
	struct known_file probe;
	int err = io->file->path[0] ? probe_path(context, io, false, &probe) : -EINVAL;

	if (err)
		return lookup_failed(io, err);
	if (S_ISLNK(probe.st.stx_mode) && !link_is_in_memory(&probe))
		return NEEDS_THREAD;
	return inline_result(io, io_call_blocking(io));
}

/* Opening other files may read a key, a hash tree, a directory's first block or an overlay's layer. */
static bool opens_without_io(const struct known_file *file)
{
	return S_ISREG(file->st.stx_mode) && file->mount->storage != STORAGE_OVERLAY &&
	       !(file->st.stx_attributes & (STATX_ATTR_ENCRYPTED | STATX_ATTR_VERITY));
}

static uint64_t change_time_ns(const struct statx *st)
{
	return FIN_SEC(st->stx_ctime.tv_sec) + st->stx_ctime.tv_nsec;
}

/* Whoever read the file before this open, and after its last change, has presumably closed it too. */
static void note_open(struct inline_context *context, int fd, const struct statx *st)
{
	if (was_read_since_change(st) && st->stx_atime.tv_sec <= time(NULL) + 1)
		context->closed_since[fd % RECENT_OPENS] =
			(struct file_version){ st->stx_ino, change_time_ns(st) };
}

/* Without O_NONBLOCK the open would wait for any other process to give up its lease on the file. */
enum io_need inline_open(struct inline_context *context, struct io *io)
{
	int flags = io->file->flags, err, fd;
	struct known_file probe;

	if (flags & ~READ_ONLY_FLAGS)
		return NEEDS_THREAD;
	err = probe_path(context, io, !(flags & O_NOFOLLOW), &probe);
	if (err || !opens_without_io(&probe))
		return open_failed(io, err);
	fd = open_cached(io, flags | O_NONBLOCK, 0);
	if (fd < 0)
		return open_failed(io, fd);
	if (!(flags & O_NONBLOCK))
		fcntl(fd, F_SETFL, flags);
	note_open(context, fd, &probe.st);
	return inline_result(io, fd);
}

/*
 * For a descriptor that is open only for reading. Closing a deleted file frees its blocks. And if a file
 * has been truncated and written again, the first close by anyone starts to write it back. So a file
 * that has changed lately must be small, and either clean or known to have been closed since.
 */
static bool closes_at_once(const struct inline_context *context, const struct known_file *file)
{
	const struct file_version *closed = &context->closed_since[file->fd % RECENT_OPENS];
	const struct statx *st = &file->st;
	struct page_counts counts;

	if (!st->stx_nlink)
		return false;
	if (file->mount->storage == STORAGE_MEMORY || !S_ISREG(st->stx_mode) ||
	    time(NULL) - st->stx_ctime.tv_sec > WRITEBACK_SEC)
		return true;
	if (st->stx_size > MAX_INLINE_BYTES || file->mount->storage != STORAGE_DISK)
		return false;
	return (closed->inode == st->stx_ino && closed->changed_ns == change_time_ns(st)) ||
	       (count_pages(file->fd, 0, 0, &counts) && !counts.dirty);
}

enum io_need inline_close(struct inline_context *context, struct io *io)
{
	struct known_file file;

	file.fd = io->fd;
	file.mount = mount_of(&context->mounts, io->fd, STATX_BASIC_STATS, &file.st);
	if (!mount_is_local(file.mount) || (file.mount->storage != STORAGE_MEMORY &&
					    (fcntl(io->fd, F_GETFL) & O_ACCMODE) != O_RDONLY))
		return NEEDS_THREAD;
	if (closes_at_once(context, &file))
		return inline_result(io, io_call_blocking(io));
	return file.st.stx_nlink ? need_of_mount(file.mount) : NEEDS_THREAD;
}

static const struct mount *first_mount(struct inline_context *context, const struct io *io)
{
	return mount_at_start(&context->mounts, io->fd, io->file->path);
}

/*
 * A lookup that starts on a local mount and may not leave it needs no probe. If it fails, the kernel
 * does not say whether the path leads to another mount. So that is taken from the last path.
 */
static int open_whole_file(struct inline_context *context, const struct io *io)
{
	bool tries_first_mount = !context->paths_cross_mounts;
	struct known_file probe;
	int result;

	if (tries_first_mount && mount_opens_inline(first_mount(context, io))) {
		result = open_cached(io, WHOLE_FILE_FLAGS, RESOLVE_NO_XDEV);
		if (result >= 0 || result == -ENOENT)
			return result;
	}
	result = probe_path(context, io, true, &probe);
	if (result)
		return result;
	result = opens_without_io(&probe) ? open_cached(io, WHOLE_FILE_FLAGS, 0) : -EREMOTE;
	if (tries_first_mount || probe.mount->id != context->last_mount_id) {
		context->last_mount_id = probe.mount->id;
		context->paths_cross_mounts = !mount_opens_inline(probe.mount) ||
					      first_mount(context, io)->id !=
						      context->last_mount_id;
	}
	return result;
}

/* The buffer has room for one byte more than the size, so a read of just the size found the end. */
static enum io_need read_whole_file(struct inline_context *context, const struct known_file *file,
				    struct whole_file *whole)
{
	uint64_t size = file->st.stx_size;
	struct io read = { .kind = IO_READ, .fd = file->fd, .len = size + 1 };
	enum io_need need;

	if (size > MAX_INLINE_BYTES || read_updates_atime(file->mount, &file->st) ||
	    !closes_at_once(context, file))
		return need_of_mount(file->mount);
	if (size > whole->max_len || whole_file_begin(whole))
		return NEEDS_THREAD;
	read.buf = whole->data;
	need = read_if_cached(context, file, &read);
	if (need != NEEDS_NOTHING)
		return need;
	if ((uint64_t)read.result != size)
		return NEEDS_THREAD;
	whole->len = size;
	return NEEDS_NOTHING;
}

/* A file that this has opened and cannot finish stays open, since closing it may wait. */
static enum io_need open_and_read(struct inline_context *context, struct io *io)
{
	struct whole_file *whole = io->file->out;
	struct known_file file;
	enum io_need need;
	int err;

	if (whole->fd < 0)
		whole->fd = open_whole_file(context, io);
	if (whole->fd < 0)
		return open_failed(io, whole->fd);
	file.fd = whole->fd;
	file.mount = mount_of(&context->mounts, file.fd, IO_STATX_MASK, &file.st);
	if (!mount_reads_inline(file.mount, file.fd))
		return NEEDS_THREAD;
	note_open(context, file.fd, &file.st);
	whole->st = file.st;
	err = whole_file_refusal(io, &file.st);
	if (err)
		need = closes_at_once(context, &file) ? NEEDS_NOTHING : NEEDS_THREAD;
	else
		need = read_whole_file(context, &file, whole);
	if (need != NEEDS_NOTHING)
		return need;
	close(file.fd);
	whole->fd = -1;
	return inline_result(io, err);
}

/* Beyond a share of the process's descriptors, files are left to the workers, which have one each. */
enum io_need inline_read_file(struct inline_context *context, struct io *io)
{
	struct whole_file *whole = io->file->out;
	enum io_need need;

	if (whole->is_counted)
		return open_and_read(context, io);
	if (context->nr_whole_files &&
	    context->nr_whole_files >= getdtablesize() / DESCRIPTOR_SHARE)
		return NEEDS_THREAD;
	need = open_and_read(context, io);
	whole->is_counted = whole->fd >= 0 || need == NEEDS_DISK;
	context->nr_whole_files += whole->is_counted;
	return need;
}
