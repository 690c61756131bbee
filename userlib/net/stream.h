/* SPDX-License-Identifier: MIT */
/*
 * A stream's insides. It has at most one receive and one send in flight.
 *
 *   socket -> held -> [filters] -> read callback                 input.c
 *   write -> [filter->writes -> filters] -> writes -> socket     write.c, filter.c, send.c
 */
#ifndef NET_STREAM_H
#define NET_STREAM_H

#include <sys/uio.h>

#include <finloop/filter.h>

#include "loop/handle.h"
#include "loop/op.h"

#define INPUT_EOF 1

struct stream_owner;

/* How a pool follows a stream that it has lent out. Only closed may call the user. */
struct stream_owner_ops {
	/* Input has had its turn: it has been passed on, or nobody is reading. */
	void (*delivered)(struct stream_owner *owner);
	/* While guarding: 0 if the first bytes may go out, or the error that fails the stream. */
	int (*may_send)(struct stream_owner *owner);
	void (*closing)(struct stream_owner *owner);
	void (*closed)(struct stream_owner *owner);
	void (*destroy)(struct stream_owner *owner);
};

struct stream_owner {
	const struct stream_owner_ops *ops;
	bool guarding;	/* until bytes pass, either way */
	bool receiving; /* although nobody reads */
};

/* Received, and not yet passed on. */
struct held {
	char *data; /* the engine's buffer if lent, else a block */
	uint32_t start;
	uint32_t end;
};

enum reading {
	READING_PAUSED,
	READING_FLOWING,
	READING_FINISHED, /* the callback has been told of the end */
};

struct fin_stream {
	struct handle handle;
	int fd;
	int failure;   /* ends both directions */
	int input_end; /* 0, INPUT_EOF or an error; comes after what is held */
	int output_error;
	uint8_t reading;
	bool held_is_lent : 1;
	bool shut_down : 1; /* the user has asked for it */
	bool ending : 1;    /* by fin_stream_end() */
	bool torn : 1;	    /* a write has failed after part of it went */
	bool send_took_error : 1;
	bool not_socket : 1;
	bool was_blocking : 1;
	bool into_reader : 1; /* the last receive was */
	uint32_t unreported;  /* writes whose callbacks are pending */

	struct io recv;
	struct task deliver;
	struct held held;
	fin_read_cb on_read;
	void *read_ctx;
	struct read_op *reader;

	struct io send;
	void *send_block; /* of the send in flight, if it is of several pieces */
	struct task flush;
	struct list writes;
	size_t queued;
	void (*on_flushed)(struct fin_stream *stream); /* once; may not call the user */

	struct fin_filter *filter; /* the topmost */
	struct stream_owner *owner;
	struct stream_clock *clock; /* only if it has timeouts, or is lingering */
};

struct fin_filter {
	struct fin_filter_ops ops;
	void *ctx;
	struct fin_stream *stream;
	struct fin_filter *below;
	struct list writes; /* the user's, with bytes that this filter has still to take */
	bool needs_input;   /* before it can take more of them */
	bool shut_down;
};

enum write_state {
	WRITE_FILTERING, /* on filter->writes */
	WRITE_QUEUED,	 /* on stream->writes. One that was filtered only marks its place. */
	WRITE_SENDING,	 /* there too, and part of the send in flight */
	WRITE_FINISHED,	 /* its callback is pending */
};

enum write_kind {
	WRITE_BYTES,
	WRITE_FILE,
	WRITE_SHUTDOWN,
};

/* It is linked by its task, and holds the stream. */
struct write_op {
	struct op op;
	struct fin_stream *stream;
	struct iovec *iov; /* what is left; of a file, only what has been read */
	struct iovec only;
	size_t left;
	ssize_t result;
	enum write_kind kind;
	enum write_state state;
	bool started; /* leaving out the rest would corrupt the stream */
};

OP_FITS(struct write_op);

/* It holds the stream. */
struct read_op {
	struct op op;
	struct fin_stream *stream;
	void *buf;
	size_t len;
	ssize_t result;
};

OP_FITS(struct read_op);

enum clock_hand {
	CLOCK_IDLE = 1,
	CLOCK_WRITE = 2,
};

static inline struct fin_loop *stream_loop(const struct fin_stream *stream)
{
	return stream->handle.loop;
}

/* Its user has done with it. */
static inline bool stream_is_ending(const struct fin_stream *stream)
{
	return stream->ending || stream->handle.closing;
}

static inline bool input_is_awaited(const struct fin_stream *stream)
{
	return stream->reading == READING_FLOWING || stream->reader;
}

/* Whether the receive in flight is into the reader's buffer. */
static inline bool input_is_direct(const struct fin_stream *stream)
{
	return io_is_busy(&stream->recv) && stream->into_reader;
}

static inline bool output_is_flushed(const struct fin_stream *stream)
{
	return list_empty(&stream->writes) &&
	       (!stream->filter || list_empty(&stream->filter->writes));
}

static inline bool write_needs_refill(const struct write_op *write)
{
	return write->kind == WRITE_FILE && write->left && !write->only.iov_len;
}

/* stream.c */
struct fin_stream *stream_new(struct fin_loop *loop, int fd, int *err);
void stream_fail(struct fin_stream *stream, int error);
bool stream_is_sound(const struct fin_stream *stream);

/* input.c */
void input_init(struct fin_stream *stream);
void input_stop(struct fin_stream *stream);
void input_flow(struct fin_stream *stream, fin_read_cb cb, void *ctx);
void input_begin_wait(struct fin_stream *stream);
void input_update(struct fin_stream *stream);
void input_schedule(struct fin_stream *stream);
int input_end_so_far(const struct fin_stream *stream);
bool input_is_waiting(const struct fin_stream *stream);
ssize_t input_take(struct fin_stream *stream, void *buf, size_t len);
void input_drop(struct fin_stream *stream);

/* read_into.c */
void read_finish(struct fin_stream *stream, ssize_t result);

/* write.c */
struct write_op *write_new(struct fin_stream *stream, size_t block_size, fin_result_cb cb,
			   void *ctx, int *err);
fin_op write_enqueue(struct write_op *write, size_t len);
int write_from_filter(struct fin_stream *stream, const void *data, size_t len);
void write_advance(struct write_op *write, size_t len);
void write_finish(struct write_op *write, int error);
void write_report_soon(struct write_op *write);
void write_drop(struct write_op *write);

/* send_file.c */
void file_refill(struct write_op *write);
void file_read_ahead(struct write_op *write);
bool file_release(struct write_op *write);

/* send.c */
void output_init(struct fin_stream *stream);
void output_schedule(struct fin_stream *stream);
void output_catch_up(struct fin_stream *stream);
void output_stop(struct fin_stream *stream, int error);
void output_when_flushed(struct fin_stream *stream, void (*fn)(struct fin_stream *stream));

/* filter.c */
void filters_feed(struct fin_stream *stream);
void filters_fail(struct fin_stream *stream, int error);
bool filters_have_input(const struct fin_stream *stream);
void filters_free(struct fin_stream *stream);

/* timeout.c */
void clock_restart(struct stream_clock *clock, unsigned int which);
void clock_begin_end(struct fin_stream *stream);
void clock_linger(struct fin_stream *stream);
void clock_free(struct fin_stream *stream);

#endif
