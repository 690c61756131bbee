// SPDX-License-Identifier: MIT
/*
 * A stream's output: each write from its acceptance to its callback, and the sends that carry them.
 * Just before the loop polls, the writes at the head of the queue are gathered into one send;
 * whatever the kernel does not take stays there for the next.
 */
#include <string.h>

#include <finloop/extend.h>

#include "net/stream.h"
#include "util/iov.h"

#define MAX_GATHER    120
#define MAX_COALESCED 2048 /* Up to this size, copying pieces together costs less than sendmsg(). */

struct gather {
	struct msghdr msg;
	struct iovec iov[MAX_GATHER];
};

void output_schedule(struct fin_stream *stream)
{
	if (!io_is_busy(&stream->send) && !stream->output_error)
		loop_queue(stream_loop(stream), &stream_loop(stream)->flush, &stream->flush);
}

/* One write. */

static void report(struct task *task)
{
	struct write_op *write = op_of(task);

	write->stream->pending_write_callbacks--;
	handle_put(&write->stream->handle);
	op_finish(&write->op, write->result);
}

void write_queue_callback(struct write_op *write)
{
	if (write->kind == WRITE_FILE && !file_release(write))
		return;
	if (write->kind == WRITE_FDS)
		fds_release(write);
	write->stream->pending_write_callbacks++;
	if (write->op.cb)
		loop_defer(write->op.loop, &write->op.io.task);
	else
		report(&write->op.io.task);
}

/* Take a write off its queue. Callbacks come in the order of these calls. */
static void write_finish(struct write_op *write, int error)
{
	task_unqueue(&write->op.io.task);
	write->stream->queued -= write->left;
	write->state = WRITE_FINISHED;
	if (output_is_flushed(write->stream))
		stream_forget_room(write->stream);
	if (error) {
		write->result = write->op.aborted ?: error;
		write->stream->reset_on_close |= write->started;
	}
	write_queue_callback(write);
}

/* The kernel or a filter has taken the write's next @len bytes. */
void write_advance(struct write_op *write, size_t len)
{
	write->started |= len > 0;
	write->left -= len;
	write->stream->queued -= len;
	/* A file has no piece while it is sent without a copy. */
	if (write->kind == WRITE_FILE && write->single_iov.iov_len)
		write->single_iov = (struct iovec){ (char *)write->single_iov.iov_base + len,
						    write->single_iov.iov_len - len };
	else if (write->kind != WRITE_FILE && write->left)
		write->iov = iov_skip(write->iov, len);
}

/* Carry out a cancel. The kernel must not be sending from this write. */
static void write_drop(struct write_op *write)
{
	struct fin_stream *stream = write->stream;

	if (write->started) {
		stream_fail(stream, -ECONNABORTED);
		return;
	}
	if (write->kind == WRITE_SHUTDOWN && stream->state == STREAM_SHUT_DOWN)
		stream->state = STREAM_OPEN;
	write_finish(write, write->op.aborted);
	output_schedule(stream);
}

static void abort_write(struct op *op)
{
	struct write_op *write = op_of(op);
	struct io *send = &write->stream->send;

	if (write->state == WRITE_FINISHED)
		return;
	/* How much of this write was sent is known only when the send completes. */
	if (io_is_busy(send) &&
	    (write->state == WRITE_SENDING || (write->state == WRITE_QUEUED && write->started)))
		io_cancel(&op->loop->io, send);
	else
		write_drop(write);
}

static const struct op_type write_type = { .name = "fin_stream_write", .abort = abort_write };

static struct write_op *allocate(struct fin_stream *stream, size_t block_size, int *err)
{
	struct fin_loop *loop = stream_loop(stream);
	struct write_op *write;

	*err = stream->output_error;
	write = *err ? NULL : op_new(loop, &write_type, report, err);
	if (!write)
		return NULL;
	write->op.block = block_size ? block_get(&loop->blocks, block_size) : NULL;
	if (block_size && !write->op.block) {
		op_free(&write->op);
		*err = -ENOMEM;
		return NULL;
	}
	write->stream = stream;
	write->single_iov = (struct iovec){ 0 };
	write->iov = &write->single_iov;
	write->kind = WRITE_BYTES;
	write->started = false;
	return write;
}

/* Create a write for the user. The caller gives it its bytes, and calls write_enqueue(). */
struct write_op *write_new(struct fin_stream *stream, size_t block_size, fin_result_cb cb,
			   void *ctx, int *err)
{
	struct write_op *write;

	*err = stream_is_ending(stream) ? -FIN_ECLOSED : stream->state != STREAM_OPEN ? -EPIPE : 0;
	write = *err ? NULL : allocate(stream, block_size, err);
	if (write) {
		write->op.cb = cb;
		write->op.ctx = ctx;
	}
	return write;
}

static void enqueue(struct write_op *write, size_t len, struct fin_filter *filter)
{
	struct fin_stream *stream = write->stream;
	bool first = stream->timer && output_is_flushed(stream);

	write->left = len;
	write->result = (ssize_t)len;
	write->state = filter ? WRITE_FILTERING : WRITE_QUEUED;
	list_append(filter ? &filter->writes : &stream->writes, &write->op.io.task.link);
	stream->queued += len;
	handle_hold(&stream->handle);
	output_schedule(stream);
	if (first)
		timeout_restart(stream, TIMEOUT_WRITE);
}

fin_op write_enqueue(struct write_op *write, size_t len)
{
	enqueue(write, len, write->stream->filter);
	return op_number(&write->op);
}

int write_from_filter(struct fin_stream *stream, const void *data, size_t len)
{
	int err;
	struct write_op *write;

	assert(len);
	write = allocate(stream, len, &err);
	if (!write)
		return err;
	write->single_iov = (struct iovec){ memcpy(write->op.block, data, len), len };
	enqueue(write, len, NULL);
	return 0;
}

fin_op fin_stream_write(struct fin_stream *stream, const void *data, size_t len, fin_result_cb cb,
			void *ctx)
{
	int err;
	struct write_op *write = write_new(stream, 0, cb, ctx, &err);

	if (!write)
		return err;
	write->single_iov = (struct iovec){ (void *)data, len };
	return write_enqueue(write, len);
}

fin_op fin_stream_write_copy(struct fin_stream *stream, const void *data, size_t len,
			     fin_result_cb cb, void *ctx)
{
	int err;
	struct write_op *write = write_new(stream, len, cb, ctx, &err);

	if (!write)
		return err;
	if (len)
		write->single_iov = (struct iovec){ memcpy(write->op.block, data, len), len };
	return write_enqueue(write, len);
}

fin_op fin_stream_write_block(struct fin_stream *stream, void *block, size_t len, fin_result_cb cb,
			      void *ctx)
{
	int err;
	struct write_op *write = write_new(stream, 0, cb, ctx, &err);

	if (!write) {
		block_put(&stream_loop(stream)->blocks, block);
		return err;
	}
	write->op.block = block;
	write->single_iov = (struct iovec){ block, len };
	return write_enqueue(write, len);
}

fin_op fin_stream_writev(struct fin_stream *stream, const struct iovec *iov, size_t count,
			 fin_result_cb cb, void *ctx)
{
	ssize_t len = iov_total(iov, count);
	int err = (int)len;
	struct write_op *write = len < 0 ? NULL :
					   write_new(stream, count * sizeof(*iov), cb, ctx, &err);

	if (!write)
		return err;
	if (len && write->op.block)
		write->iov = iov_skip(memcpy(write->op.block, iov, count * sizeof(*iov)), 0);
	return write_enqueue(write, len);
}

fin_op fin_stream_shutdown(struct fin_stream *stream, fin_result_cb cb, void *ctx)
{
	int err = -ENOTSOCK;
	struct write_op *write = stream->type != STREAM_SOCKET ?
					 NULL :
					 write_new(stream, 0, cb, ctx, &err);

	if (!write)
		return err;
	write->op.name = __func__;
	write->kind = WRITE_SHUTDOWN;
	stream->state = STREAM_SHUT_DOWN;
	return write_enqueue(write, 0);
}

size_t fin_stream_queued(const struct fin_stream *stream)
{
	const struct io *send = &stream->send;

	/* A send that has completed may still be waiting for its callback. */
	if (io_is_done(send) && send->kind != IO_POLL && send->result > 0)
		return stream->queued - send->result;
	return stream->queued;
}

/* The queue of writes, and the send in flight. */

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

static bool write_has_unsent_fds(const struct write_op *write)
{
	return write->kind == WRITE_FDS && !write->started;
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

/* The call that stream->send describes has been made here, and not submitted. */
void output_sent_now(struct fin_stream *stream, int result)
{
	stream->send.cancelled = false;
	handle_hold(&stream->handle);
	io_complete_now(&stream_loop(stream)->io, &stream->send, result);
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

/* Make the send that has been prepared here, and not by the engine. Returns false if the socket is full. */
static bool try_send(struct fin_stream *stream, int more_flags)
{
	const int flags = more_flags | MSG_DONTWAIT | MSG_NOSIGNAL;
	struct io *io = &stream->send;
	int result = io_result_of(io->kind == IO_SEND ? send(io->fd, io->buf, io->len, flags) :
							sendmsg(io->fd, io->buf, flags));

	if (result == -EAGAIN)
		return false;
	output_sent_now(stream, result);
	return true;
}

/*
 * A file's head shares a packet with its first bytes, which follow before the loop polls. If those are late,
 * the kernel sends the head alone after about 200 ms.
 */
static void submit_send(struct fin_stream *stream, bool is_urgent)
{
	if (precedes_zero_copy(stream) && try_send(stream, MSG_MORE))
		output_take_result(stream);
	else if (!is_urgent || stream->type != STREAM_SOCKET || !try_send(stream, 0))
		handle_submit(&stream->handle, &stream->send);
}

static void start_send(struct fin_stream *stream, bool is_urgent)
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
	submit_send(stream, is_urgent);
}

static void start_zero_copy(struct write_op *write)
{
	if (zero_copy_start(write))
		write->state = WRITE_SENDING;
	else
		file_refill(write);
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

static void flush(struct fin_stream *stream, bool is_urgent)
{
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
	/* The filter's output has queued the task again. */
	task_unqueue(&stream->flush);
	if (is_urgent && write_needs_refill(write)) {
		output_schedule(stream);
		return;
	}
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
		start_send(stream, is_urgent);
}

static void flush_before_poll(struct task *task)
{
	flush(container_of(task, struct fin_stream, flush), false);
}

void fin_stream_flush(struct fin_stream *stream)
{
	if (list_empty(&stream->flush.link) || loop_is_forked(stream_loop(stream)))
		return;
	task_unqueue(&stream->flush);
	flush(stream, true);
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
		timeout_note_progress(stream, TIMEOUT_IDLE | TIMEOUT_WRITE);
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
	task_init(&stream->flush, flush_before_poll);
	list_init(&stream->writes);
}
