// SPDX-License-Identifier: MIT
/*
 * Sending a file to a socket with sendfile(2), or a pipe with splice(2). If the bytes are in memory, the
 * loop makes the call. Otherwise it may wait for storage, and a file worker makes it. The socket does not
 * block, and it is the engine that waits for room, so neither waits for a peer. The job and the wait each
 * take the place of the stream's send.
 *
 * These calls raise SIGPIPE, which the kernel sends to the calling thread alone. Workers block it.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/sendfile.h>

#include "io/thread_pool.h"
#include "net/send_file.h"
#include "util/socket.h"

/* Below these, the checks or the trip to a worker cost as much as the copies that they save. */
#define MIN_ZERO_COPY (32 << 10)
#define MIN_PER_JOB   (64 << 10)

#define MAX_PER_CALL (2 << 20) /* A cancel takes effect between calls, and the loop goes on. */
#define MAX_PER_JOB  (8 << 20) /* Then other jobs get the worker. */

#define MIN_LOOPBACK_SEGMENT (32 << 10) /* No other link's are so large. */

/*
 * A worker leaves the end of a write to the loop. If it sent that, the peer's answer could reach the
 * loop before the worker's result, and so be reported ahead of the write's callback.
 */
#define COPIED_TAIL 512

/* The stream's send_block, while the job is its send. */
struct sendfile_job {
	int file;
	off_t offset; /* It is IO_POSITION for a pipe. */
	bool is_on_worker;
	int stopped_by; /* 0, or the errno that ended it early. */
};

/*
 * BBR sets a timer for each segment that is queued behind another, which costs more than sending it. Only
 * on loopback is its pace so high that a segment in a call of its own is due at once, and needs no timer.
 */
static size_t splice_len(int socket, size_t len)
{
	size_t segment = len > 4 * MIN_LOOPBACK_SEGMENT ? socket_segment_size(socket) : 0;

	return segment >= MIN_LOOPBACK_SEGMENT && socket_uses_bbr(socket) ? segment : len;
}

static ssize_t send_once(int socket, struct sendfile_job *job, size_t len)
{
	if (job->offset == IO_POSITION)
		return splice(job->file, NULL, socket, NULL, len, SPLICE_F_NONBLOCK);
	return sendfile(socket, job->file, &job->offset, len);
}

static ssize_t run_job(struct io *io)
{
	struct sendfile_job *job = container_of(io, struct fin_stream, send)->send_block;
	size_t per_call = job->offset == IO_POSITION ? splice_len(io->fd, io->len) : MAX_PER_CALL;
	ssize_t total = 0;

	while (total < io->len && !(job->is_on_worker && job_is_cancelled())) {
		ssize_t len = socket_would_block(io->fd) ?
				      set_errno(-EINVAL) :
				      send_once(io->fd, job, min_size(io->len - total, per_call));

		if (len <= 0) {
			job->stopped_by = len ? errno : ENODATA;
			break;
		}
		total += len;
	}
	return total;
}

void zero_copy_unblock_signals(struct task *task)
{
	write_signals_unblock(&container_of(task, struct stream_totals, unblock_signals)->signals);
}

/*
 * The signal stays blocked for the streams that are flushed next. A call that has raised it is followed
 * by one that fails, and not for want of room.
 */
static void run_job_now(struct fin_stream *stream, const struct sendfile_job *job)
{
	struct stream_totals *totals = stream_totals(stream);
	struct fin_loop *loop = stream_loop(stream);

	if (list_empty(&totals->unblock_signals.link)) {
		write_signals_block(&totals->signals);
		loop_queue(loop, &loop->flush, &totals->unblock_signals);
	}
	output_sent_now(stream, (int)run_job(&stream->send));
	if (job->stopped_by && job->stopped_by != EAGAIN) {
		task_unqueue(&totals->unblock_signals);
		write_signals_restore(&totals->signals);
	}
}

/*
 * The socket refers to a file's pages until the peer has them, which can be after the callback. A
 * caller that can write to the file may well fill it again by then, so its bytes are copied.
 */
static bool can_refer_to(struct file_source *source, size_t len)
{
	int seals;

	if (source->pipe || len < MIN_ZERO_COPY)
		return source->pipe;
	seals = fcntl(source->read.fd, F_GET_SEALS);
	source->is_sealed = seals >= 0 && (seals & F_SEAL_WRITE);
	return source->is_sealed || (fcntl(source->read.fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
}

void zero_copy_init(struct file_source *source, size_t len)
{
	source->next = source->write->stream->type == STREAM_SOCKET &&
				       !source->write->stream->filter && can_refer_to(source, len) ?
			       FILE_SENDFILE :
			       FILE_COPY;
}

/* Whether the write's next bytes go without a copy. It must be on stream->writes. */
bool zero_copy_suits(const struct write_op *write)
{
	const struct file_source *source = write->op.block;

	return write->kind == WRITE_FILE && source->next != FILE_COPY &&
	       write->left >= (source->pipe || source->is_sealed ? 1 : MIN_ZERO_COPY);
}

/* Make the write's next step the stream's send. Returns false if the write must be copied. */
bool zero_copy_start(struct write_op *write)
{
	struct file_source *source = write->op.block;
	struct fin_stream *stream = write->stream;
	size_t len = min_size(write->left, MAX_PER_CALL);
	struct sendfile_job *job = NULL;
	bool is_in_memory;

	if (source->next == FILE_AWAIT_ROOM) {
		stream->send.kind = IO_POLL;
		stream->send.events = POLLOUT;
		handle_submit(&stream->handle, &stream->send);
		return true;
	}
	is_in_memory = source->pipe || source->is_sealed ||
		       io_pages_are_ready(&write->op.loop->io, source->read.fd, source->read.offset,
					  len);
	if (is_in_memory || write->left >= MIN_PER_JOB)
		job = block_get(&write->op.loop->blocks, sizeof(*job));
	if (!job) {
		source->next = FILE_COPY;
		return false;
	}
	*job = (struct sendfile_job){ source->read.fd, source->read.offset,
				      .is_on_worker = !is_in_memory };
	stream->send_block = job;
	stream->send.kind = IO_FILE_JOB;
	stream->send.hints = 0;
	stream->send.job = run_job;
	stream->send.len = is_in_memory ? len : min_size(write->left - COPIED_TAIL, MAX_PER_JOB);
	if (is_in_memory)
		run_job_now(stream, job);
	else
		handle_submit(&stream->handle, &stream->send);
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
		/* A call that has sent something takes the error and returns its count. */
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
	file_source_advance(source, result);
	return result;
}
