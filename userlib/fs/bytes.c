// SPDX-License-Identifier: MIT
/*
 * Writing and copying bytes on a worker, in steps between which a cancel takes effect.
 * fin_fs_copy_range() does that between the caller's own descriptors.
 */
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include "fs/bytes.h"
#include "util/sync.h"

#define STEP_SIZE	(8 << 20)
#define BUFFER_SIZE	(64 << 10)
#define DIRECT_ALIGN	4096
#define CANCEL_CHECK_MS 20

enum direction {
	READ,
	WRITE
};

static void advance(struct cursor *cursor, size_t len)
{
	cursor->done += len;
	if (cursor->offset != FIN_POSITION)
		cursor->offset += len;
}

/* A cancel does not interrupt a worker's system call, so the wait is cut into short ones. */
static int wait_for_peer(int fd, enum direction direction)
{
	struct pollfd request = { .fd = fd, .events = direction == READ ? POLLIN : POLLOUT };

	do {
		int ready = poll(&request, 1, CANCEL_CHECK_MS);

		if (ready > 0)
			return 0;
		if (ready < 0 && errno != EINTR)
			return -errno;
		job_note_peer_wait();
	} while (!job_is_cancelled());
	return -ECANCELED;
}

static ssize_t transfer_at(const struct cursor *at, enum direction direction, void *buf, size_t len)
{
	ssize_t result;

	if (at->offset == FIN_POSITION)
		result = direction == READ ? read(at->fd, buf, len) : write(at->fd, buf, len);
	else if (direction == READ)
		result = pread(at->fd, buf, len, at->offset);
	else
		result = pwrite(at->fd, buf, len, at->offset);
	return result < 0 ? -errno : result;
}

/*
 * O_DIRECT refuses a piece that is not aligned, such as the end of a file, so the flag is cleared
 * for that piece. Opening the file again is no alternative: the close would drop the process's
 * record locks. The mutex keeps a worker from taking another's cleared flag for the caller's.
 */
static ssize_t transfer_unaligned(const struct cursor *at, enum direction direction, void *buf,
				  size_t len)
{
	static pthread_mutex_t flags_lock = PTHREAD_MUTEX_INITIALIZER;
	ssize_t result = -EINVAL;
	int flags;

	pthread_mutex_lock(&flags_lock);
	flags = fcntl(at->fd, F_GETFL);
	if (flags >= 0 && (flags & O_DIRECT) && !fcntl(at->fd, F_SETFL, flags & ~O_DIRECT)) {
		result = transfer_at(at, direction, buf, len);
		fcntl(at->fd, F_SETFL, flags);
	}
	pthread_mutex_unlock(&flags_lock);
	return result;
}

/* It tries once even after a cancel, because the bytes may have been taken from a terminal. */
static ssize_t transfer(struct cursor *at, enum direction direction, void *buf, size_t len)
{
	ssize_t result;

	/* A pipe that polls writable has room for this much. */
	if (at->may_block && direction == WRITE)
		len = min_size(len, PIPE_BUF);
	for (bool waits = at->may_block;; waits = true) {
		result = waits ? wait_for_peer(at->fd, direction) : 0;
		if (!result)
			result = transfer_at(at, direction, buf, len);
		if (result != -EAGAIN && result != -EINTR)
			break;
		if (job_is_cancelled())
			return -ECANCELED;
	}
	if (result == -EINVAL)
		result = transfer_unaligned(at, direction, buf, len);
	if (result > 0)
		advance(at, result);
	return result;
}

int write_bytes(struct cursor *to, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t put = transfer(to, WRITE, (char *)data + done,
				       min_size(len - done, STEP_SIZE));

		if (put <= 0)
			return put ? (int)put : -EIO;
		done += put;
		if (done < len && job_is_cancelled())
			return -ECANCELED;
	}
	return 0;
}

/* What is read from a terminal cannot be put back, so no more is read than @to can take at once. */
static ssize_t read_for(struct cursor *from, const struct cursor *to, void *buf, size_t len)
{
	if (job_is_cancelled())
		return -ECANCELED;
	if (!from->may_block || !to->may_block)
		return transfer(from, READ, buf, len);
	return wait_for_peer(to->fd, WRITE) ?: transfer(from, READ, buf, min_size(len, PIPE_BUF));
}

static int copy_through_buffer(struct cursor *from, struct cursor *to, size_t len)
{
	_Alignas(DIRECT_ALIGN) char buf[BUFFER_SIZE];

	while (len) {
		ssize_t got = read_for(from, to, buf, min_size(len, sizeof(buf)));
		size_t end = to->done + got;
		int err;

		if (got <= 0)
			return (int)got;
		err = write_bytes(to, buf, got);
		if (err) {
			/* Leave the source at the first byte that was not copied. */
			if (from->offset == FIN_POSITION)
				lseek(from->fd, -(off_t)(end - to->done), SEEK_CUR);
			return err;
		}
		len -= got;
	}
	return 0;
}

static off_t *offset_or_null(off_t *offset)
{
	return *offset == FIN_POSITION ? NULL : offset;
}

/* By the kind of file, or by a seccomp filter. */
static bool is_unsupported(int error)
{
	return error == EINVAL || error == EPERM || error == ENOSYS || error == EOPNOTSUPP;
}

/* Unlike a read, a splice takes from a pipe only what has been written. Returns 1 if refused. */
static int splice_bytes(struct cursor *from, struct cursor *to, size_t *len)
{
	while (*len) {
		size_t most = min_size(*len, to->may_block ? PIPE_BUF : STEP_SIZE);
		int err = job_is_cancelled() ? -ECANCELED : wait_for_peer(from->fd, READ);
		off_t out = to->offset;
		ssize_t step;

		if (!err && to->may_block)
			err = wait_for_peer(to->fd, WRITE);
		if (err)
			return err;
		step = splice(from->fd, NULL, to->fd, offset_or_null(&out), most,
			      SPLICE_F_NONBLOCK);
		if (step < 0 && (errno == EAGAIN || errno == EINTR))
			continue;
		if (step < 0)
			return is_unsupported(errno) ? 1 : -errno;
		if (!step)
			break;
		advance(from, step);
		advance(to, step);
		*len -= step;
	}
	return 0;
}

/* A pipe or a socket, whose bytes can be looked at before they are taken. */
struct peeker {
	struct cursor *from;
	int socket_type; /* 0 for a pipe. */
	int spare[2];	 /* A pipe is peeked at by tee() into this one. */
};

/* Returns 0 unless @fd is a socket at whose first byte a peek starts. */
static int peekable_socket_type(int fd)
{
	socklen_t len = sizeof(int);
	int type, offset;

	if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &len))
		return 0;
	return !getsockopt(fd, SOL_SOCKET, SO_PEEK_OFF, &offset, &len) && offset >= 0 ? 0 : type;
}

static bool has_messages(const struct peeker *peeker)
{
	return peeker->socket_type && peeker->socket_type != SOCK_STREAM;
}

/* Reads @len bytes that are known to be waiting. Returns 0 or an error. */
static int read_waiting(int fd, char *buf, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = read(fd, buf + done, len - done);

		if (got <= 0)
			return got ? -errno : -EIO;
		done += got;
	}
	return 0;
}

static ssize_t peek(const struct peeker *peeker, char *buf, size_t len)
{
	int flags = MSG_PEEK | MSG_DONTWAIT | (has_messages(peeker) ? MSG_TRUNC : 0);
	int fd = peeker->from->fd;
	ssize_t got;

	if (peeker->socket_type)
		got = recv(fd, buf, len, flags);
	else
		got = tee(fd, peeker->spare[1], len, SPLICE_F_NONBLOCK);
	if (got < 0)
		return -errno;
	if (peeker->socket_type)
		return (size_t)got > len ? -EMSGSIZE : got;
	return read_waiting(peeker->spare[0], buf, got) ?: got;
}

/* An error that has come since the peek is reported ahead of the message, which still has to go. */
static int take_message(int fd, char *buf, size_t len)
{
	int err = recv(fd, buf, len, MSG_DONTWAIT) < 0 ? -errno : 0;

	if (err)
		recv(fd, buf, len, MSG_DONTWAIT);
	return err;
}

/* Have the next copy write over the last @len bytes, if @to allows that. */
static void step_back(struct cursor *to, size_t len)
{
	if (fcntl(to->fd, F_GETFL) & O_APPEND)
		return;
	if (to->offset != FIN_POSITION || lseek(to->fd, -(off_t)len, SEEK_CUR) >= 0)
		to->done -= len;
}

/* Takes from the source what was @written of the @len bytes in @buf. A message goes only whole. */
static int take(const struct peeker *peeker, struct cursor *to, char *buf, size_t len,
		size_t written)
{
	int fd = peeker->from->fd;

	if (has_messages(peeker) && written < len) {
		step_back(to, written);
		return 0;
	}
	advance(peeker->from, written);
	return has_messages(peeker) ? take_message(fd, buf, len) : read_waiting(fd, buf, written);
}

/* Returns 1 if a peek is refused. */
static int peek_and_write(const struct peeker *peeker, struct cursor *to, size_t *len)
{
	_Alignas(DIRECT_ALIGN) char buf[BUFFER_SIZE];

	while (*len) {
		int err = job_is_cancelled() ? -ECANCELED : wait_for_peer(peeker->from->fd, READ);
		ssize_t got = err ?: peek(peeker, buf, min_size(*len, sizeof(buf)));
		size_t start = to->done;
		int take_err;

		if (got == -EAGAIN || got == -EINTR)
			continue;
		if (got < 0)
			return is_unsupported((int)-got) ? 1 : (int)got;
		err = write_bytes(to, buf, got);
		take_err = take(peeker, to, buf, got, to->done - start);
		if (err || take_err || !got)
			return err ?: take_err;
		*len -= got;
	}
	return 0;
}

/* Copies so that only what has been written leaves the source. Returns 1 if it does not allow that. */
static int copy_from_peer(struct cursor *from, struct cursor *to, size_t *len)
{
	struct peeker peeker = { .from = from, .socket_type = peekable_socket_type(from->fd) };
	int result = has_messages(&peeker) ? 1 : splice_bytes(from, to, len);

	if (result <= 0)
		return result;
	if (peeker.socket_type)
		return peek_and_write(&peeker, to, len);
	if (!S_ISFIFO(fd_type(from->fd)))
		return 1;
	if (pipe2(peeker.spare, O_CLOEXEC))
		return -errno;
	result = peek_and_write(&peeker, to, len);
	close(peeker.spare[0]);
	close(peeker.spare[1]);
	return result;
}

/*
 * Copies @len bytes, or up to the end of the source. Ranges in one file must not overlap.
 *
 * File systems and seccomp filters refuse copy_file_range() with many errors, and it returns 0 for
 * some files that misstate their size. So whenever it stops early, read() and write() take over,
 * and they alone decide what is an error and where the source ends.
 */
int copy_bytes(struct cursor *from, struct cursor *to, size_t len)
{
	if (from->may_block && from->offset == FIN_POSITION) {
		int result = copy_from_peer(from, to, &len);

		if (result <= 0)
			return result;
	}
	while (len && !job_is_cancelled()) {
		off_t in = from->offset, out = to->offset;
		ssize_t step = copy_file_range(from->fd, offset_or_null(&in), to->fd,
					       offset_or_null(&out), min_size(len, STEP_SIZE), 0);

		if (step <= 0)
			break;
		advance(from, step);
		advance(to, step);
		len -= step;
	}
	return copy_through_buffer(from, to, len);
}

struct open_file {
	struct cursor cursor;
	struct stat stat;
	int flags;
};

static int inspect(struct open_file *file, int fd, off_t offset)
{
	*file = (struct open_file){ .cursor = { .fd = fd, .offset = offset },
				    .flags = fcntl(fd, F_GETFL) };
	if (file->flags < 0 || fstat(fd, &file->stat))
		return -errno;
	if (file->flags & O_PATH)
		return -EBADF;
	if (S_ISDIR(file->stat.st_mode))
		return -EISDIR;
	if (offset < FIN_POSITION)
		return -EINVAL;
	if (S_ISREG(file->stat.st_mode) || S_ISBLK(file->stat.st_mode))
		return 0;
	file->cursor.may_block = true;
	if (lseek(fd, 0, SEEK_CUR) < 0 && errno == ESPIPE)
		file->cursor.offset = FIN_POSITION;
	return 0;
}

static off_t start_of(const struct cursor *cursor)
{
	return cursor->offset == FIN_POSITION ? lseek(cursor->fd, 0, SEEK_CUR) : cursor->offset;
}

/*
 * A copy within one file must never read what it has written. The kernel checks only each step, so
 * the whole range is checked here, and *@len is cut at the present end of the file.
 */
static int check_overlap(const struct open_file *from, const struct open_file *to, size_t *len)
{
	off_t size = from->stat.st_size, in, out;

	if (!S_ISREG(from->stat.st_mode) || !is_same_file(&from->stat, &to->stat))
		return 0;
	in = start_of(&from->cursor);
	out = (to->flags & O_APPEND) ? size : start_of(&to->cursor);
	if (in < 0 || out < 0)
		return -errno;
	*len = in < size ? min_size(*len, size - in) : 0;
	return (size_t)(in < out ? out - in : in - out) < *len ? -EINVAL : 0;
}

static ssize_t copy_range(struct fs_call *call)
{
	struct open_file from, to;
	size_t len = call->args.size;
	int err;

	err = inspect(&from, call->fd, call->args.offset);
	if (err)
		return err;
	err = inspect(&to, call->args.to_fd, call->args.to_offset);
	if (err)
		return err;
	if ((from.flags & O_ACCMODE) == O_WRONLY || (to.flags & O_ACCMODE) == O_RDONLY)
		return -EBADF;
	err = check_overlap(&from, &to, &len) ?: copy_bytes(&from.cursor, &to.cursor, len);
	call->short_error = err;
	return to.cursor.done ? (ssize_t)to.cursor.done : err;
}

static ssize_t run_copy_range(struct fs_call *call)
{
	return set_errno(copy_range(call));
}

static void report_copied(const struct fs_call *call, ssize_t result)
{
	fs_set_write_error(result < 0 ? (int)result : call->short_error);
	call->cb(call->ctx, result);
}

fin_op fin_fs_copy_range(struct fin_loop *loop, int from, int64_t from_offset, int to,
			 int64_t to_offset, size_t len, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_copy_range, .is_long = true, ON_FD(from), .has_to_fd = true,
			.args.to_fd = to, .args.offset = from_offset, .args.to_offset = to_offset,
			.args.size = len, .report = report_copied, .cb = cb);
}
