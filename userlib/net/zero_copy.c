// SPDX-License-Identifier: MIT
/*
 * Sending a file to a socket with sendfile(2). The call may wait for storage, so a file worker
 * makes it. The socket does not block, and it is the engine that waits for room, so no worker waits
 * for a peer. The job and the wait each take the place of the stream's send.
 *
 * Workers block SIGPIPE, which the kernel sends to the calling thread alone.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>

#include "io/thread_pool.h"
#include "net/send_file.h"

/* Below this, the trip to a worker costs as much as the copies that it saves. */
#define MIN_ZERO_COPY (64 << 10)
#define MAX_PER_CALL  (2 << 20) /* A cancel takes effect between calls. */
#define MAX_PER_JOB   (8 << 20) /* Then other jobs get the worker. */

/*
 * The end of a write is copied, and sent by the engine. If a worker sent it, the peer's answer could
 * reach the loop before the worker's result, and so be reported ahead of the write's callback.
 */
#define COPIED_TAIL 512

/* The stream's send_block, while a worker has its send. */
struct sendfile_job {
	int file;
	off_t offset;
	int stopped_by; /* 0, or the errno that ended it early. */
};

/* Anyone who has a copy of the descriptor can clear the flag. */
static bool would_block(int socket)
{
	return !(fcntl(socket, F_GETFL) & O_NONBLOCK);
}

static ssize_t run_job(struct io *io)
{
	struct sendfile_job *job = container_of(io, struct fin_stream, send)->send_block;
	ssize_t total = 0;

	while (total < io->len && !job_is_cancelled()) {
		ssize_t len = would_block(io->fd) ?
				      set_errno(-EINVAL) :
				      sendfile(io->fd, job->file, &job->offset,
					       min_size(io->len - total, MAX_PER_CALL));

		if (len <= 0) {
			job->stopped_by = len ? errno : ENODATA;
			break;
		}
		total += len;
	}
	return total;
}

/*
 * The socket refers to the file's pages until the peer has them, which can be after the callback. A
 * caller that can write to the file may well fill it again by then, so its bytes are copied.
 */
bool zero_copy_can_start(const struct fin_stream *stream, int fd, size_t len)
{
	return stream->type == STREAM_SOCKET && len >= MIN_ZERO_COPY &&
	       (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
}

/* Whether the write's next bytes go without a copy. It must be on stream->writes. */
bool zero_copy_suits(const struct write_op *write)
{
	const struct file_source *source = write->op.block;

	return write->kind == WRITE_FILE && source->next != FILE_COPY &&
	       write->left >= MIN_ZERO_COPY;
}

/* Make the stream's send the write's next step. Returns false if the write must be copied. */
bool zero_copy_prepare(struct write_op *write)
{
	struct file_source *source = write->op.block;
	struct fin_stream *stream = write->stream;
	struct sendfile_job *job;

	if (source->next == FILE_AWAIT_ROOM) {
		stream->send.kind = IO_POLL;
		stream->send.events = POLLOUT;
		return true;
	}
	job = block_get(&write->op.loop->blocks, sizeof(*job));
	if (!job) {
		source->next = FILE_COPY;
		return false;
	}
	*job = (struct sendfile_job){ .file = source->read.fd, .offset = source->read.offset };
	stream->send_block = job;
	stream->send.kind = IO_FILE_JOB;
	stream->send.hints = 0;
	stream->send.job = run_job;
	stream->send.len = min_size(write->left - COPIED_TAIL, MAX_PER_JOB);
	return true;
}

/* Whether the connection is gone. A write is queued, so our own side has not been shut down. */
static bool is_hung_up(int socket)
{
	struct pollfd state = { .fd = socket };

	return poll(&state, 1, 0) > 0 && (state.revents & POLLHUP);
}

/*
 * A socket reports its error only once, so this cannot be left for a later send to find. A file on
 * a network can fail with the same errors, but does not hang the socket up.
 */
static int socket_error(int socket, int sent, int stopped_by)
{
	switch (stopped_by) {
	case EPIPE:
		/* A sendfile() that has sent something takes the error and returns its count. */
		return sent && is_hung_up(socket) ? -ECONNRESET : -EPIPE;
	case ECONNRESET:
	case ECONNABORTED:
	case ECONNREFUSED:
	case ETIMEDOUT:
	case EHOSTUNREACH:
	case ENETUNREACH:
		return is_hung_up(socket) ? -stopped_by : 0;
	default:
		return 0;
	}
}

/* Whether a job that has yet to report may have taken the error of a broken connection. */
bool zero_copy_hides_reset(const struct fin_stream *stream)
{
	return io_is_busy(&stream->send) && stream->send.kind == IO_FILE_JOB &&
	       is_hung_up(stream->fd);
}

/*
 * Copying takes over after any other failure. It either succeeds, or meets the failure again in a call
 * that names only the file or only the socket. It also takes over if a wait for room was no use, as
 * happens once the peer has half-closed: from then on every poll ends at once.
 */
static enum file_step step_after_job(enum file_step step, int sent, int stopped_by)
{
	if (!stopped_by)
		return FILE_SENDFILE;
	if (stopped_by == EAGAIN && (sent || step != FILE_HAS_ROOM))
		return FILE_AWAIT_ROOM;
	return FILE_COPY;
}

/* Turn the @result of a step into that of a send: a count, which may be 0, or the socket's error. */
int zero_copy_finish(struct write_op *write, int result)
{
	struct file_source *source = write->op.block;
	struct fin_stream *stream = write->stream;
	const struct sendfile_job *job = stream->send_block;
	int err;

	stream->send.hints = PEER_HINTS;
	if (result < 0) {
		source->next = FILE_COPY;
		return 0;
	}
	if (stream->send.kind == IO_POLL) {
		source->next = FILE_HAS_ROOM;
		return 0;
	}
	err = socket_error(stream->fd, result, job->stopped_by);
	if (err) {
		write->started |= result > 0;
		return err;
	}
	source->next = step_after_job(source->next, result, job->stopped_by);
	source->read.offset += result;
	return result;
}
