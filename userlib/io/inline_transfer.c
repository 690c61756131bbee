// SPDX-License-Identifier: MIT
/*
 * The inline form of reads and writes.
 *
 * Only reads are inline. A write takes the inode's lock, even on tmpfs, and on a disk the journal's.
 *
 * RWF_NOWAIT keeps a read from waiting for its pages, but not from the rest. If they are missing it
 * starts to fetch them, which can wait for the file's map of blocks and for room in the disk's queue.
 * It also writes a new access time, and does not apply to direct I/O. So those are ruled out first.
 */
#include <fcntl.h>
#include <sys/uio.h>

#include "io/blocking.h"
#include "io/fd.h"
#include "io/inline.h"
#include "util/clock.h"
#include "util/disk.h"

#define SECTOR_SIZE 512

/* The kernel seldom reads further ahead than this. */
#define READAHEAD_REACH (4 << 20)

/*
 * The checks cost twice as much as a read of a page. So reads of one file that follow each other
 * without a pause, and with no other call between them, share a check for this long.
 */
#define SHARED_CHECK_NS FIN_US(20)

static bool has_all_pages(const struct page_counts *counts, uint64_t start, uint64_t end)
{
	uint64_t page = getpagesize();

	return counts->cached >= (end - 1) / page - start / page + 1;
}

/*
 * ext4 and XFS count the blocks of a file's map among its own. So a file that has just those of its
 * contents has its map in its inode, which is in memory. There is always room for four extents.
 */
static bool map_is_in_inode(const struct statx *st)
{
	uint64_t block = st->stx_blksize;

	return st->stx_size <= 4 * block || st->stx_blocks * SECTOR_SIZE - st->stx_size < block;
}

/* A miss can take two requests, with its readahead. */
static bool queue_has_room(const struct mount *mount)
{
	return nr_misses < mount->queue_length / 2;
}

/* Whether a read that asks the disk for pages would do no more than add to a queue that has room. */
static bool can_afford_miss(const struct known_file *file)
{
	return file->mount->storage == STORAGE_MEMORY ||
	       (queue_has_room(file->mount) && map_is_in_inode(&file->st));
}

/*
 * A read that finds its pages can set off readahead of those beyond @end, unless they are cached too, for
 * which one that is far enough ahead stands.
 */
static bool can_afford_readahead(const struct known_file *file, uint64_t end)
{
	uint64_t size = file->st.stx_size, ahead = min_size(end + READAHEAD_REACH, size - 1);
	struct page_counts counts;

	return end == size || can_afford_miss(file) ||
	       (count_pages(file->fd, ahead, 1, &counts) && counts.cached);
}

/* The kernel may not say what is cached. */
static bool may_try_read(const struct known_file *file, uint64_t start, uint64_t end)
{
	struct page_counts counts;

	if (start >= end)
		return true;
	/* On a kernel that is too old to be asked, RWF_NOWAIT starts no I/O. */
	if (!count_pages(file->fd, start, end - start, &counts))
		return errno == ENOSYS ? queue_has_room(file->mount) : can_afford_miss(file);
	return has_all_pages(&counts, start, end) && can_afford_readahead(file, end);
}

static bool updates_atime(const struct known_file *file, int flags)
{
	return !(flags & O_NOATIME) && read_updates_atime(file->mount, &file->st);
}

/*
 * For a call that has no RWF_NOWAIT, such as sendfile(). Pages count as cached while the disk is still
 * filling them, so the last is read too, as it is the one that was asked for last.
 */
bool pages_are_ready(struct inline_context *context, int fd, uint64_t start, size_t len)
{
	struct known_file file = { .fd = fd };
	struct page_counts counts;
	uint64_t end;
	char byte;
	int flags;

	file.mount = mount_of(&context->mounts, fd, STATX_BASIC_STATS, &file.st);
	if (!S_ISREG(file.st.stx_mode) || !mount_reads_inline(file.mount, fd))
		return false;
	if (file.mount->storage == STORAGE_MEMORY)
		return true;
	flags = fcntl(fd, F_GETFL);
	end = min_size(start + len, file.st.stx_size);
	return start < end && !(flags & O_DIRECT) && !updates_atime(&file, flags) &&
	       count_pages(fd, start, end - start, &counts) && has_all_pages(&counts, start, end) &&
	       can_afford_readahead(&file, end) &&
	       preadv2(fd, &(struct iovec){ &byte, 1 }, 1, (off_t)end - 1, RWF_NOWAIT) == 1;
}

/* Where a read from @start has to end, if it is to stop only at the end of the file. */
static uint64_t end_of_read(const struct known_file *file, const struct io *io, uint64_t start)
{
	return min_size(start + io_transfer_len(io), file->st.stx_size);
}

/* A read with RWF_NOWAIT also stops before a page that is not cached, and is then undone. */
static bool read_now(struct inline_context *context, const struct known_file *file, struct io *io,
		     off_t start)
{
	ssize_t len = transfer_once(io, file->mount->storage == STORAGE_DISK ? RWF_NOWAIT : 0);

	if (len >= 0 && (uint64_t)(start + len) >= end_of_read(file, io, start)) {
		context->copied += len;
		io->result = (int)len;
		return true;
	}
	if (len > 0 && io->offset == IO_POSITION)
		lseek(io->fd, start, SEEK_SET);
	return false;
}

/* For a file on tmpfs, or on a disk if the read is not direct and will leave its access time alone. */
enum io_need read_if_cached(struct inline_context *context, const struct known_file *file,
			    struct io *io)
{
	off_t start = io->offset == IO_POSITION ? lseek(io->fd, 0, SEEK_CUR) : io->offset;

	if (start < 0)
		return NEEDS_THREAD;
	if (file->mount->storage == STORAGE_DISK &&
	    !may_try_read(file, start, end_of_read(file, io, start)))
		return NEEDS_DISK;
	if (read_now(context, file, io, start))
		return NEEDS_NOTHING;
	if (file->mount->storage != STORAGE_DISK)
		return NEEDS_THREAD;
	return can_afford_miss(file) ? NEEDS_DISK_NOWAIT : NEEDS_DISK;
}

/*
 * The program may have closed the descriptor and got its number again. So the read has to fail at once
 * on a pipe, a socket or FUSE, as one with RWF_NOWAIT at an offset does. It also has to be whole.
 */
static bool read_with_last_check(struct inline_context *context, struct io *io)
{
	const struct known_file *file = &context->last_read;

	return io->fd == file->fd && context->now_ns < context->last_read_expires_ns &&
	       can_afford_miss(file) && io->kind == IO_READ && io->offset >= 0 &&
	       io->len <= MAX_INLINE_BYTES && (uint64_t)io->offset + io->len <= file->st.stx_size &&
	       (file->mount->storage == STORAGE_DISK || is_in_memory(io->fd)) &&
	       read_now(context, file, io, io->offset);
}

/* It takes two reads of one file, so a program that gives one number to many files shares nothing. */
static void keep_check(struct inline_context *context, const struct known_file *file, bool follows)
{
	follows &= context->last_read.st.stx_ino == file->st.stx_ino;
	context->last_read = *file;
	context->last_read_expires_ns = follows ? context->now_ns + SHARED_CHECK_NS : 0;
}

/*
 * What a transfer needs that is not to be inline, by its file's @mode alone.
 *
 * Without O_NONBLOCK, a device may block although it has polled ready. A terminal does that only to
 * a write, and its reads stay on this thread so that job control can stop the process. A device such
 * as /dev/urandom never waits, but takes its time over a large read.
 */
enum io_need need_of_descriptor(const struct io *io, mode_t mode)
{
	if (!S_ISCHR(mode))
		return mode_is_pollable(mode) ? NEEDS_PEER : NEEDS_THREAD;
	if (io_has(io, IO_INPUT) && isatty(io->fd))
		return NEEDS_PEER;
	if (io_transfer_len(io) > MAX_INLINE_BYTES || !(fcntl(io->fd, F_GETFL) & O_NONBLOCK))
		return NEEDS_DEVICE;
	return NEEDS_PEER;
}

/*
 * The ring loses the position of direct I/O. On a file, starting it can wait for the file's map, for the
 * journal, and for room in the disk's queue: a file system does not tell the block layer not to wait.
 */
static enum io_need need_of_direct(const struct io *io, const struct known_file *file)
{
	if (io->offset == IO_POSITION)
		return NEEDS_THREAD;
	return file->mount->storage == STORAGE_DEVICE ? NEEDS_DISK_NOWAIT : NEEDS_DISK;
}

enum io_need inline_transfer(struct inline_context *context, struct io *io)
{
	bool reads = io_has(io, IO_INPUT), follows = io->fd == context->last_read.fd;
	struct known_file file;
	enum io_need need;
	int flags = 0;

	if (read_with_last_check(context, io))
		return NEEDS_NOTHING;
	context->last_read.fd = -1;
	file.fd = io->fd;
	/* Asking for the times makes the kernel record the next write's more finely. */
	file.mount = mount_of(&context->mounts, io->fd, reads ? STATX_BASIC_STATS : 0, &file.st);
	if (file.mount->storage == STORAGE_NONE)
		return need_of_descriptor(io, file.st.stx_mode);
	if (file.mount->storage == STORAGE_DISK || file.mount->storage == STORAGE_DEVICE)
		flags = fcntl(io->fd, F_GETFL);
	if (flags & O_DIRECT)
		return need_of_direct(io, &file);
	if (!reads || !S_ISREG(file.st.stx_mode) || !mount_reads_inline(file.mount, io->fd))
		return NEEDS_THREAD;
	if (io_transfer_len(io) > MAX_INLINE_BYTES || updates_atime(&file, flags))
		return need_of_mount(file.mount);
	need = read_if_cached(context, &file, io);
	if (need == NEEDS_NOTHING)
		keep_check(context, &file, follows);
	return need;
}
