// SPDX-License-Identifier: MIT
/* A struct io as a plain system call, for a worker to make when the engine cannot. */
#include <assert.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "loop/loop.h"

static int open_once(const struct io *io, int more_flags)
{
	struct open_how how;
	int fd;

	if (io->kind == IO_OPEN)
		return openat(io->fd, io->path, (int)io->flags | more_flags, io->len);
	if (io->kind == IO_OPEN_READ)
		return open(io->path, O_RDONLY | O_NOCTTY | O_CLOEXEC | more_flags);
	how = *(const struct open_how *)io->addr;
	how.flags |= more_flags;
	fd = (int)syscall(SYS_openat2, io->fd, io->path, &how, sizeof(how));
	/* If an EPERM is the file's and not a seccomp filter's, the other way meets it too. */
	if (fd < 0 && (errno == ENOSYS || errno == EPERM))
		return open_beneath_by_steps(io->fd, io->path, (int)how.flags, how.mode);
	return fd;
}

/* As the ring does it: without waiting for the other end of a FIFO, though for a lease it does. */
static int open_file(const struct io *io)
{
	int fd;

	if (io->flags & (O_NONBLOCK | O_PATH))
		return open_once(io, 0);
	fd = open_once(io, O_NONBLOCK);
	if (fd >= 0)
		fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
	return fd < 0 && errno == EAGAIN ? open_once(io, 0) : fd;
}

static ssize_t transfer(const struct io *io)
{
	bool vectored = io->kind == IO_READV || io->kind == IO_WRITEV;
	const struct iovec only = { io->addr, io->len };
	const struct iovec *iov = vectored ? io->addr : &only;
	int count = vectored ? (int)io->len : 1;

	if (io->kind == IO_READ || io->kind == IO_READV)
		return preadv2(io->fd, iov, count, (off_t)io->offset, 0);
	return pwritev2(io->fd, iov, count, (off_t)io->offset, 0);
}

static ssize_t make_call(struct io *io)
{
	switch (io->kind) {
	case IO_OPEN:
	case IO_OPEN_HOW:
		return open_file(io);
	case IO_OPEN_READ:
		io->fd = open_file(io);
		return io->fd < 0 ? -1 : 0;
	case IO_CLOSE:
		return close(io->fd);
	case IO_FSYNC:
		return fsync(io->fd);
	case IO_FDATASYNC:
		return fdatasync(io->fd);
	case IO_FTRUNCATE:
		return ftruncate(io->fd, (off_t)io->size);
	case IO_FALLOCATE:
		return fallocate(io->fd, (int)io->flags, (off_t)io->offset, (off_t)io->size);
	case IO_STATX:
		return statx(io->fd, io->path, (int)io->flags, STATX_BASIC_STATS | STATX_BTIME,
			     io->addr);
	case IO_RENAME:
		return renameat(io->fd, io->path, io->fd, io->addr);
	case IO_LINK:
		return linkat(io->fd, io->path, io->fd, io->addr, 0);
	case IO_SYMLINK:
		return symlinkat(io->path, io->fd, io->addr);
	case IO_UNLINK:
		return unlinkat(io->fd, io->path, (int)io->flags);
	case IO_MKDIR:
		return mkdirat(io->fd, io->path, io->len);
	default:
		assert(io->kind >= IO_READ && io->kind <= IO_WRITEV);
		return transfer(io);
	}
}

int io_run_blocking(struct io *io)
{
	ssize_t result;

	if (io->kind >= IO_FILE_CALL)
		return io->call(io);
	result = make_call(io);
	return result < 0 ? -errno : (int)result;
}
