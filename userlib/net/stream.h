/* SPDX-License-Identifier: MIT */
/*
 * The inside of a stream, for the files of net/. It has at most one receive and one send in flight.
 *
 *   socket -> held -> [filters] -> read callback                 input.c
 *   write -> [filter->writes -> filters] -> writes -> socket     output.c
 */
#ifndef NET_STREAM_H
#define NET_STREAM_H

#include <sys/uio.h>

#include <finloop/extend.h>
#include <finloop/filter.h>

#include "loop/handle.h"
#include "loop/op.h"
#include "net/owner.h"
#include "net/pipe.h"
#include "util/write_signals.h"

#define INPUT_EOF 1

#define EXPECTED_ANY UINT32_MAX

/* The hints of a send to anything but a STREAM_FILE. */
#define PEER_HINTS (IO_POLLABLE | IO_LONG_LIVED)

enum stream_type {
	STREAM_SOCKET,
	STREAM_PIPE, /* Anything else that can be polled, such as a terminal. */
	STREAM_FILE, /* A regular file or a block device. */
};

/* How far the user has gone in ending the output. */
enum stream_state {
	STREAM_OPEN,
	STREAM_SHUT_DOWN, /* fin_stream_shutdown() has been called, and not cancelled. */
	STREAM_ENDING,	  /* fin_stream_end() has been called. */
};

/* The state of the read callback. */
enum reading {
	READING_PAUSED,
	READING_FLOWING,
	READING_FINISHED, /* It has been told of the end of the input. */
};

/* Input that has been received and not yet passed on: data[start] up to data[end]. */
struct held {
	char *data;
	uint32_t start;
	uint32_t end;
	uint16_t buffer_id;
	bool is_lent; /* True if data is the shared buffer buffer_id, and false if it is a block. */
};

/* What all of a loop's streams share. */
struct stream_totals {
	unsigned int large_file_pieces; /* Those that fin_stream_send_file() holds. */
	unsigned int streams_with_room; /* Those that count on an answer of fin_stream_room(). */
	struct pipe_pool pipes;
	struct write_signals signals; /* They are blocked while the task is queued. */
	struct task unblock_signals;
};

struct fin_stream {
	struct handle handle;
	int fd;
	int input_end;	  /* 0, INPUT_EOF or an error. The user gets it after the held input. */
	int output_error; /* Once it is set, every write fails with it. */
	uint32_t pending_write_callbacks;
	uint32_t
		expected; /* Until the next delivery: EXPECTED_ANY, or no more bytes than are due. */
	enum stream_type type : 2;
	enum stream_state state : 2;
	enum reading reading : 2;
	unsigned int recv_target : 3; /* That of the latest receive: see input.c. */
	bool failed : 1; /* After stream_fail(), the user gets input_end ahead of held input. */
	bool reset_on_close : 1;
	bool is_pumped : 1;    /* A pump owns the input, even while it has no read in progress. */
	bool was_blocking : 1; /* The descriptor had no O_NONBLOCK when it was adopted. */
	bool is_bulk : 1; /* The socket gave a whole buffer or more last time, so it probably has more. */
	bool has_piped_all : 1; /* The last input went into a pipe, and was all that was due. */
	bool is_emptied : 1;	/* The input that is being delivered was all that the socket had. */
	bool counts_on_room : 1; /* fin_stream_room() has found some since the output was last empty. */

	struct io recv;
	struct task deliver;
	struct held held;
	fin_read_cb on_read;
	void *read_ctx;
	fin_pipe_cb on_pipe;	       /* It and expected are from fin_stream_expect(). */
	struct read_op *reader;	       /* The fin_stream_read_into() in progress, if any. */
	struct fd_queue *received_fds; /* NULL unless fin_stream_accept_fds() has been called. */

	struct io send;
	void *send_block; /* The send in flight has its gathered pieces, or its job, in this. */
	struct task flush;
	struct list writes;
	size_t queued;				       /* The bytes of all unfinished writes. */
	void (*on_flushed)(struct fin_stream *stream); /* See output_when_flushed(). */

	struct fin_filter *filter; /* The top of the stack of filters. */
	struct stream_owner *owner;
	struct stream_timer *timer; /* NULL unless the stream has timeouts or is ending. */
};

struct fin_filter {
	struct fin_filter_ops ops;
	void *ctx;
	struct fin_stream *stream;
	struct fin_filter *below;
	struct list writes; /* The user's writes with bytes that this filter has still to take. */
	bool needs_input;   /* It can take no more of them until the peer has sent something. */
	bool shut_down;
};

enum write_state {
	WRITE_FILTERING, /* It is on filter->writes. */
	WRITE_QUEUED,	 /* It is on stream->writes, with no bytes left if a filter took them. */
	WRITE_SENDING,	 /* It is on stream->writes, and part of the send in flight. */
	WRITE_FINISHED,	 /* Its callback is pending. */
};

enum write_kind {
	WRITE_BYTES,
	WRITE_FILE, /* From a file, or from a pipe. */
	WRITE_FDS,  /* Bytes, with descriptors attached to the first. */
	WRITE_SHUTDOWN,
};

/* A write is on its list by the link of its task, and holds the stream's handle. */
struct write_op {
	struct op op;
	struct fin_stream *stream;
	struct iovec *iov;	 /* The bytes that are left. For a file, only those read so far. */
	struct iovec single_iov; /* What iov points to, unless the write has several pieces. */
	size_t left;
	ssize_t result;
	enum write_kind kind;
	enum write_state state;
	bool started; /* Some of it has gone, so leaving out the rest would corrupt the stream. */
};

OP_FITS(struct write_op);

/* A read into the caller's buffer. It holds the stream's handle. */
struct read_op {
	struct op op;
	struct fin_stream *stream;
	void *buf;
	size_t len;
	ssize_t result;
};

OP_FITS(struct read_op);

enum stream_timeout {
	TIMEOUT_IDLE = 0x1,
	TIMEOUT_WRITE = 0x2,
};

static inline struct fin_loop *stream_loop(const struct fin_stream *stream)
{
	return stream->handle.loop;
}

struct stream_totals *stream_totals(const struct fin_stream *stream);

static inline void stream_forget_room(struct fin_stream *stream)
{
	if (stream->counts_on_room)
		stream_totals(stream)->streams_with_room--;
	stream->counts_on_room = false;
}

/* Whether fin_stream_end() or fin_close() has been called. */
static inline bool stream_is_ending(const struct fin_stream *stream)
{
	return stream->state == STREAM_ENDING || stream->handle.closing;
}

static inline bool input_is_awaited(const struct fin_stream *stream)
{
	return stream->reading == READING_FLOWING || stream->reader;
}

static inline bool output_is_flushed(const struct fin_stream *stream)
{
	return list_empty(&stream->writes) &&
	       (!stream->filter || list_empty(&stream->filter->writes));
}

/* Whether the write has to read more of its file before it can go on. */
static inline bool write_needs_refill(const struct write_op *write)
{
	return write->kind == WRITE_FILE && write->left && !write->single_iov.iov_len;
}

/* stream.c */
struct fin_stream *stream_new(struct fin_loop *loop, int fd, int *err);
void stream_fail(struct fin_stream *stream, int error);

/* input.c */
void input_init(struct fin_stream *stream);
void input_stop(struct fin_stream *stream);
void input_flow(struct fin_stream *stream, fin_read_cb cb, void *ctx);
void input_update(struct fin_stream *stream);
void input_schedule(struct fin_stream *stream);
bool input_is_buffered(const struct fin_stream *stream);
ssize_t input_take(struct fin_stream *stream, void *buf, size_t len);
void input_drop(struct fin_stream *stream);
fin_op read_start(struct fin_stream *stream, void *buf, size_t len, fin_result_cb cb, void *ctx);

/* splice.c */
bool splice_suits(const struct fin_stream *stream);
bool splice_deliver(struct fin_stream *stream);

/* output.c */
void output_init(struct fin_stream *stream);
void output_schedule(struct fin_stream *stream);
void output_sent_now(struct fin_stream *stream, int result);
void output_take_result(struct fin_stream *stream);
void output_stop(struct fin_stream *stream, int error);
void output_when_flushed(struct fin_stream *stream, void (*fn)(struct fin_stream *stream));
struct write_op *write_new(struct fin_stream *stream, size_t block_size, fin_result_cb cb,
			   void *ctx, int *err);
fin_op write_enqueue(struct write_op *write, size_t len);
int write_from_filter(struct fin_stream *stream, const void *data, size_t len);
void write_advance(struct write_op *write, size_t len);
void write_queue_callback(struct write_op *write);

/* send_file.c */
void file_refill(struct write_op *write);
void file_read_ahead(struct write_op *write);
bool file_release(struct write_op *write);

/* zero_copy.c */
bool zero_copy_suits(const struct write_op *write);
bool zero_copy_start(struct write_op *write);
int zero_copy_finish(struct write_op *write, int result);
bool zero_copy_hides_reset(const struct fin_stream *stream);
void zero_copy_unblock_signals(struct task *task);

/* unix.c */
struct msghdr *fds_message(const struct write_op *write);
void fds_release(struct write_op *write);
int fds_receive(struct fin_stream *stream, size_t max_len);
void fds_discard(struct fin_stream *stream);

/* filter.c */
void filters_feed(struct fin_stream *stream);
void filters_fail(struct fin_stream *stream, int error);
bool filters_have_input(const struct fin_stream *stream);
void filters_free(struct fin_stream *stream);

/* timeout.c */
void timeout_restart(struct fin_stream *stream, unsigned int which);
void timeout_note_progress(struct fin_stream *stream, unsigned int which);
void timeout_limit_flush(struct fin_stream *stream);
void timeout_linger(struct fin_stream *stream);
void timeout_free(struct fin_stream *stream);

#endif
