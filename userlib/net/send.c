// SPDX-License-Identifier: MIT
/*
 * A stream's output. Just before the loop polls, the writes at the head of the queue are gathered
 * into one send; whatever the kernel does not take stays there for the next.
 */
#include "net/stream.h"

#define MAX_GATHER    120
#define MAX_COALESCED 2048 /* Up to this size, copying pieces together costs less than sendmsg(). */

struct gather {
	struct msghdr msg;
	struct iovec iov[MAX_GATHER];
};

static struct write_op *first_write(const struct fin_stream *stream)
{
	return list_empty(&stream->writes) ? NULL : op_of(stream->writes.next);
}

static void fail_all(struct list *writes, int error)
{
	while (!list_empty(writes))
		write_finish(op_of(writes->next), error);
}

static void check_flushed(struct fin_stream *stream)
{
	void (*fn)(struct fin_stream * stream) = stream->on_flushed;

	if (!fn || !output_is_flushed(stream))
		return;
	stream->on_flushed = NULL;
	fn(stream);
}

/* Call @fn once, when no write is left, which may be now. It must not call the user. */
void output_when_flushed(struct fin_stream *stream, void (*fn)(struct fin_stream *stream))
{
	stream->on_flushed = fn;
	check_flushed(stream);
}

/* Fail every write, present and future. Only the first error is kept. */
void output_stop(struct fin_stream *stream, int error)
{
	if (!stream->output_error)
		stream->output_error = error;
	task_unqueue(&stream->flush);
	if (io_is_busy(&stream->send)) {
		io_cancel(&stream_loop(stream)->io, &stream->send);
		return;
	}
	fail_all(&stream->writes, stream->output_error);
	if (stream->filter)
		fail_all(&stream->filter->writes, stream->output_error);
	check_flushed(stream);
}

void output_schedule(struct fin_stream *stream)
{
	if (!io_is_busy(&stream->send) && !stream->output_error)
		loop_queue(stream_loop(stream), &stream_loop(stream)->flush, &stream->flush);
}

/* Finish the writes at the head that have no bytes left. A shutdown never blocks. */
static void finish_empty_writes(struct fin_stream *stream)
{
	struct write_op *write;

	while ((write = first_write(stream)) && !write->left) {
		if (write->kind == WRITE_SHUTDOWN && stream->output_error)
			return;
		write_finish(write, write->kind == WRITE_SHUTDOWN && shutdown(stream->fd, SHUT_WR) ?
					    -errno :
					    0);
	}
}

static size_t gather_writes(struct fin_stream *stream, struct iovec *iov, size_t max)
{
	struct list *pos;
	size_t count = 0;

	list_for_each(pos, &stream->writes) {
		struct write_op *write = op_of(pos);
		size_t left = write->left;

		if (count == max || write->kind == WRITE_SHUTDOWN || write_needs_refill(write) ||
		    write_has_unsent_fds(write))
			break;
		write->state = WRITE_SENDING;
		if (write->kind == WRITE_FILE && write->single_iov.iov_len < left) {
			iov[count++] = write->single_iov;
			break;
		}
		for (const struct iovec *part = write->iov; left && count < max; part++) {
			if (part->iov_len)
				iov[count++] = *part;
			left -= part->iov_len;
		}
	}
	return count;
}

static void prepare_one(struct fin_stream *stream, struct iovec bytes)
{
	stream->send.kind = stream->type != STREAM_SOCKET ? IO_WRITE : IO_SEND;
	stream->send.buf = bytes.iov_base;
	stream->send.len = min_size(bytes.iov_len, IO_MAX_LEN);
}

static void prepare_coalesced(struct fin_stream *stream, char *block)
{
	struct iovec iov[MAX_GATHER];
	size_t count = gather_writes(stream, iov, MAX_GATHER);
	char *end = block;

	for (size_t i = 0; i < count; i++)
		end = mempcpy(end, iov[i].iov_base, iov[i].iov_len);
	prepare_one(stream, (struct iovec){ block, end - block });
}

static void prepare_vector(struct fin_stream *stream, struct gather *gather)
{
	gather->msg = (struct msghdr){
		.msg_iov = gather->iov,
		.msg_iovlen = gather_writes(stream, gather->iov, MAX_GATHER),
	};
	stream->send.kind = stream->type != STREAM_SOCKET ? IO_WRITEV : IO_SENDMSG;
	stream->send.buf = stream->type != STREAM_SOCKET ? (void *)gather->iov : &gather->msg;
	stream->send.len = gather->msg.msg_iovlen;
}

/* Whether a file will follow the send that has just been prepared, with no copy and so no gathering. */
static bool precedes_zero_copy(const struct fin_stream *stream)
{
	struct list *pos;

	list_for_each(pos, &stream->writes) {
		const struct write_op *write = op_of(pos);

		if (write->state != WRITE_SENDING)
			return zero_copy_suits(write);
	}
	return false;
}

/*
 * Let a file's head share a packet with its first bytes. If those are late, the kernel sends the head
 * alone after about 200 ms. Returns false if the socket is full.
 */
static bool send_with_more(struct fin_stream *stream)
{
	const int flags = MSG_MORE | MSG_DONTWAIT | MSG_NOSIGNAL;
	struct io *io = &stream->send;
	int result = io_result_of(io->kind == IO_SEND ? send(io->fd, io->buf, io->len, flags) :
							sendmsg(io->fd, io->buf, flags));

	if (result == -EAGAIN)
		return false;
	io->cancelled = false;
	handle_hold(&stream->handle);
	io_complete_now(&stream_loop(stream)->io, io, result);
	return true;
}

static void start_send(struct fin_stream *stream)
{
	bool coalesces = stream->queued <= MAX_COALESCED;
	struct iovec only = { 0 };

	if (stream->queued > first_write(stream)->iov->iov_len)
		stream->send_block = block_get(&stream_loop(stream)->blocks,
					       coalesces ? stream->queued : sizeof(struct gather));
	/* Without the memory to gather, the pieces go one at a time. */
	if (!stream->send_block) {
		gather_writes(stream, &only, 1);
		prepare_one(stream, only);
	} else if (coalesces) {
		prepare_coalesced(stream, stream->send_block);
	} else {
		prepare_vector(stream, stream->send_block);
	}
	if (!precedes_zero_copy(stream) || !send_with_more(stream))
		handle_submit(&stream->handle, &stream->send);
}

static void start_zero_copy(struct write_op *write)
{
	if (!zero_copy_prepare(write)) {
		file_refill(write);
		return;
	}
	write->state = WRITE_SENDING;
	handle_submit(&write->stream->handle, &write->stream->send);
}

/* Descriptors go with the first byte of a send, so their write is not gathered with others. */
static void start_fds(struct write_op *write)
{
	struct fin_stream *stream = write->stream;

	write->state = WRITE_SENDING;
	stream->send.kind = IO_SENDMSG;
	stream->send.buf = fds_message(write);
	handle_submit(&stream->handle, &stream->send);
}

static int check_first_send(struct stream_owner *owner)
{
	if (!owner || !owner->checks_first_send)
		return 0;
	owner->checks_first_send = false;
	return owner->ops->before_first_send(owner);
}

static void flush(struct task *task)
{
	struct fin_stream *stream = container_of(task, struct fin_stream, flush);
	struct write_op *write;
	int err;

	finish_empty_writes(stream);
	if (stream->filter && !first_write(stream)) {
		filters_feed(stream);
		finish_empty_writes(stream);
	}
	write = first_write(stream);
	if (!write) {
		check_flushed(stream);
		return;
	}
	/* The filter's output has queued this task again. */
	task_unqueue(task);
	if (write_needs_refill(write) && !zero_copy_suits(write)) {
		file_refill(write);
		return;
	}
	err = check_first_send(stream->owner);
	if (err)
		stream_fail(stream, err);
	else if (write_needs_refill(write))
		start_zero_copy(write);
	else if (write_has_unsent_fds(write))
		start_fds(write);
	else
		start_send(stream);
}

/* Share out the bytes that the kernel took among the writes that they came from. */
static void advance_writes(struct fin_stream *stream, size_t len)
{
	struct list *pos;

	list_for_each(pos, &stream->writes) {
		struct write_op *write = op_of(pos);
		size_t share = min_size(len, write->left);

		if (write->state != WRITE_SENDING)
			break;
		write->state = WRITE_QUEUED;
		write_advance(write, share);
		len -= share;
	}
}

static void drop_aborted(struct fin_stream *stream)
{
	struct list *pos = stream->writes.next;

	while (!stream->output_error && pos != &stream->writes) {
		struct write_op *write = op_of(pos);

		pos = pos->next;
		if (write->op.aborted)
			write_drop(write);
	}
}

static void sent(struct task *task)
{
	struct fin_stream *stream = container_of(task, struct fin_stream, send.task);
	struct io *send = &stream->send;
	int result = handle_take(&stream->handle, send);

	if (send->kind == IO_FILE_JOB || send->kind == IO_POLL)
		result = zero_copy_finish(first_write(stream), result);
	block_put(&stream_loop(stream)->blocks, stream->send_block);
	stream->send_block = NULL;
	if (stream->owner && result > 0)
		stream->owner->bytes_sent += result;
	advance_writes(stream, result > 0 ? result : 0);
	finish_empty_writes(stream);
	if (stream->timer && result > 0)
		timeout_restart(stream->timer, TIMEOUT_IDLE | TIMEOUT_WRITE);
	if (stream->output_error || (result < 0 && result != -ECANCELED)) {
		output_stop(stream, result);
		return;
	}
	if (send->cancelled)
		drop_aborted(stream);
	if (first_write(stream) || stream->filter)
		output_schedule(stream);
	check_flushed(stream);
}

/* A receive has ended. If the send is done and its task is still queued, run that task now. */
void output_take_result(struct fin_stream *stream)
{
	if (!io_is_done(&stream->send)) {
		/* The reader must not take a reset for the end of the input. */
		if (!stream->recv.result && zero_copy_hides_reset(stream))
			output_stop(stream, -ECONNRESET);
		return;
	}
	task_unqueue(&stream->send.task);
	sent(&stream->send.task);
}

void output_init(struct fin_stream *stream)
{
	stream->send = (struct io){ .hints = PEER_HINTS, .fd = stream->fd, .offset = IO_POSITION };
	task_init(&stream->send.task, sent);
	task_init(&stream->flush, flush);
	list_init(&stream->writes);
}
