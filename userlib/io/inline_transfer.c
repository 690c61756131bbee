// SPDX-License-Identifier: MIT
/*
 * The inline form of reads and writes.
 *
 * A program can close a descriptor and get its number again without our knowledge. So facts from an
 * earlier round only pick the call to try, and that call must fail at once on any other kind of file.
 */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/block_map.h"
#include "io/inline.h"
#include "util/clock.h"

#define SECTOR_SIZE   512
#define MIN_PAGE_SIZE 4096

/*
 * A burst of reads looks at its file's times and map of blocks this often. Looking before each read
 * would double its cost, and this adds a fiftieth.
 */
#define TIMES_LIFETIME_NS FIN_US(100)

/* Neither safety nor a result depends on flags that are this old. */
#define FLAGS_LIFETIME_NS FIN_MS(10)

#define READ_MASK (STATX_ATIME | STATX_MTIME | STATX_CTIME | STATX_SIZE | STATX_INO)

/* Asking for the times makes the kernel record the next write's more finely, so a write does not. */
void facts_refresh(struct inline_context *context, const struct io *io, struct fd_facts *facts)
{
	bool reads = io_has(io, IO_INPUT);
	const struct mount *mount;
	struct statx st;

	if (facts->refreshed_round == context->round &&
	    (!reads || facts->times_ns == context->now_ns))
		return;
	if (facts->is_certain && facts->storage != STORAGE_DISK)
		return;
	mount = mount_of(&context->mounts, io->fd, reads ? READ_MASK : 0, &st);
	facts->refreshed_round = context->round;
	facts->is_certain = facts->is_held;
	facts->storage = mount->storage;
	facts->needs_block_map = reads && !block_map_is_loaded(mount, &st);
	facts->times_ns = reads ? context->now_ns : 0;
	facts->updates_atime = reads && mount->storage == STORAGE_DISK &&
			       read_updates_atime(mount, &st) &&
			       !(fcntl(io->fd, F_GETFL) & O_NOATIME);
}

/* Whether the io is direct I/O, which comes in whole sectors. */
bool facts_say_direct(struct inline_context *context, const struct io *io, struct fd_facts *facts,
		      bool must_be_exact)
{
	if (io_transfer_len(io) % SECTOR_SIZE)
		return false;
	if (context->now_ns - facts->flags_ns >= (must_be_exact ? 1 : FLAGS_LIFETIME_NS)) {
		facts->is_direct = fcntl(io->fd, F_GETFL) & O_DIRECT;
		facts->flags_ns = context->now_ns;
	}
	return facts->is_direct;
}

static ssize_t transfer(const struct io *io, int flags)
{
	const struct iovec only = { io->buf, io->len };
	bool is_vector = io_takes(io, IO_ARGS_VECTOR);

	return (io_has(io, IO_OUTPUT) ? pwritev2 : preadv2)(io->fd, is_vector ? io->buf : &only,
							    is_vector ? (int)io->len : 1,
							    io->offset, flags);
}

/* Only files in memory have seals. */
static bool is_in_memory(struct inline_context *context, int fd, struct fd_facts *facts)
{
	if (facts->storage != STORAGE_MEMORY)
		return false;
	if (facts->confirmed_round != context->round && fcntl(fd, F_GET_SEALS) < 0)
		return false;
	facts->confirmed_round = context->round;
	return true;
}

/* Direct I/O waits despite RWF_NOWAIT. A first byte that goes elsewhere makes it fail instead. */
static ssize_t read_unless_direct(const struct io *io, char *first)
{
	const struct iovec iov[] = { { first, 1 }, { (char *)io->buf + 1, io->len - 1 } };

	return preadv2(io->fd, iov, 2, io->offset, RWF_NOWAIT);
}

/*
 * A read with RWF_NOWAIT is short at the end of the file, but also before a page that is not cached.
 * In that case this undoes it.
 */
static bool keep_short_read(const struct io *io, ssize_t len)
{
	off_t end = io->offset == IO_POSITION ? lseek(io->fd, 0, SEEK_CUR) : io->offset + len;
	struct statx st;

	if (len && end % MIN_PAGE_SIZE)
		return true;
	if (!statx(io->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &st) &&
	    S_ISREG(st.stx_mode) && (uint64_t)end >= st.stx_size)
		return true;
	if (io->offset == IO_POSITION)
		lseek(io->fd, -len, SEEK_CUR);
	return false;
}

static bool has_recent_times(const struct inline_context *context, const struct fd_facts *facts)
{
	return context->now_ns - facts->times_ns < TIMES_LIFETIME_NS &&
	       context->now_ns - context->changed_ns >= TIMES_LIFETIME_NS;
}

/* Only a plain read at an offset fails on a pipe, and has its own defence against O_DIRECT. */
static bool is_self_checking(const struct io *io)
{
	return io->kind == IO_READ && io->offset >= 0;
}

static ssize_t read_from_disk(struct inline_context *context, struct io *io, struct fd_facts *facts)
{
	bool is_split = is_self_checking(io) && io->len % SECTOR_SIZE == 0;
	char first;
	ssize_t len;

	if (facts->updates_atime || facts->needs_block_map ||
	    facts_say_direct(context, io, facts, !is_self_checking(io)))
		return -1;
	len = is_split ? read_unless_direct(io, &first) : transfer(io, RWF_NOWAIT);
	/* If only the first byte has come, the caller's buffer may be a bad address. */
	if (len < 0 || (is_split && len == 1) ||
	    ((size_t)len < io_transfer_len(io) && !keep_short_read(io, len)))
		return -1;
	if (is_split && len)
		*(char *)io->buf = first;
	facts->confirmed_round = context->round;
	return len;
}

/* A write beyond RLIMIT_FSIZE would raise SIGXFSZ, which the threads of the other tiers block. */
static bool has_size_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur != RLIM_INFINITY;
}

/* A write to a disk is never tried: even with RWF_NOWAIT it can wait, as after chattr +S. */
static ssize_t try_transfer(struct inline_context *context, struct io *io, struct fd_facts *facts)
{
	bool reads = io_has(io, IO_INPUT);

	if (!is_in_memory(context, io->fd, facts) &&
	    !(facts->storage == STORAGE_DISK && is_self_checking(io) &&
	      has_recent_times(context, facts)))
		facts_refresh(context, io, facts);
	if (facts->storage == STORAGE_DISK)
		return reads ? read_from_disk(context, io, facts) : -1;
	if (!is_in_memory(context, io->fd, facts) || (!reads && has_size_limit()))
		return -1;
	return is_self_checking(io) ? pread(io->fd, io->buf, io->len, io->offset) : transfer(io, 0);
}

int inline_transfer(struct inline_context *context, struct io *io, struct fd_facts *facts)
{
	size_t wanted = io_transfer_len(io);
	ssize_t len = wanted && wanted <= MAX_INLINE_BYTES ? try_transfer(context, io, facts) : -1;

	if (len < 0)
		return -EAGAIN;
	context->copied += len;
	return (int)len;
}
