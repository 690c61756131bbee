/* SPDX-License-Identifier: MIT */
/*
 * The framing of HTTP/2, on nghttp2, as far as a client and a server have it in common.
 *
 *   session.c   a connection: its input, its output, and the limits on a peer's frames
 *   stream.c    a stream's two bodies, and its flow control
 *   head.c      its headers and trailers, in both directions
 *   queue.c     bytes that wait
 *
 * nghttp2's callbacks only record in a stream what has happened, and mark it as ready. Each ready stream
 * is advanced once nghttp2 has returned, so no user callback runs inside it. Then the frames of all the
 * streams leave in one write.
 */
#ifndef HTTP_H2_H
#define HTTP_H2_H

#include <nghttp2/nghttp2.h>

#include "http/message.h"
#include "http/output.h"
#include "util/list.h"

/* How many streams a server allows at once, and a client assumes until it has been told. */
#define H2_MAX_STREAMS 100

/* A write has about this much at most. With the frame that crosses the mark, it fits in 128 KiB. */
#define H2_BATCH (110 << 10)

struct chunk {
	struct chunk *next;
	uint32_t start;
	uint32_t end;
	uint32_t capacity;
	char *data; /* It is either the space below, or a block that the chunk owns. */
	char space[];
};

struct byte_queue {
	struct chunk *first;
	struct chunk *last;
	size_t len;
};

struct h2_stream {
	struct h2_session *session;
	int32_t id;
	struct list link;
	struct list in_ready;
	struct list in_unsent; /* It is on that list from has_framed_end until is_sent. */

	struct buffer sections; /* Heads and trailers that have yet to be taken: see head.c. */
	size_t sections_taken;	/* Where the first of them begins. */
	uint32_t nr_sections;	/* How many are complete. */
	size_t section_size;	/* That of the latest, with the interim heads before it. */
	bool is_interim;	/* The latest is an interim head. */
	struct byte_queue input;
	bool has_input_ended;
	uint32_t window;
	uint32_t taken_of_window; /* How much has been taken since the window last grew. */

	struct byte_queue output;
	struct fields trailers; /* From fields_copy(). */
	enum {
		H2_OUTPUT_OPEN,
		H2_OUTPUT_ENDED,
		H2_OUTPUT_TRUNCATED, /* A reset follows what is queued. */
	} output_state;
	bool is_deferred; /* nghttp2 has found no output, and does not ask until it is told to. */
	bool is_full;
	bool has_framed_head;
	bool has_framed_end;
	bool is_sent;	     /* The kernel has its last frame. */
	uint64_t last_batch; /* The number of the write that has that frame. */
	uint64_t framed_at;  /* The session's body_bytes when it last had a frame of its body. */

	bool is_closed;
	bool was_reset; /* By the peer. */
	uint32_t close_code;
};

struct h2_ops {
	/* The peer opens a stream. Returns zeroed memory for it, or NULL to refuse it. A client has none. */
	struct h2_stream *(*accept)(struct h2_session *session);
	/* Something has happened to the stream. It may be closed from here. */
	void (*advance)(struct h2_stream *stream);
	/* No stream is ready, and what could be sent has been written. */
	void (*settle)(struct h2_session *session);
};

struct h2_session {
	nghttp2_session *nghttp2;
	const struct h2_ops *ops;
	const struct head_limits *limits;
	/* Its callback must call h2_written(). With no stream and no write, nothing else is its loop's. */
	struct output *output;
	struct list streams;
	struct list ready;
	struct list unsent;
	uint32_t nr_streams;
	fin_op immediate;
	bool is_running;
	bool is_stopped; /* Nothing more is scheduled. */
	int error;	 /* Why it cannot go on, or 0. */
	bool has_goaway; /* The peer has sent one. */
	uint32_t goaway_code;

	struct buffer batch;
	uint64_t nr_batches; /* How many have been written. */
	size_t queued;	     /* The output of all the streams. */
	uint64_t body_bytes; /* How much of it has been framed. */

	uint32_t credit; /* For frames that do no useful work. */
	uint64_t credited_ns;
	uint64_t resets_received;

	bool wants_sync; /* These three are for h2_sync(). */
	uint64_t settings_sent;
	uint64_t settings_acked;
};

/* queue.c */
int queue_append(struct fin_loop *loop, struct byte_queue *queue, const void *data, size_t len);
int queue_append_block(struct fin_loop *loop, struct byte_queue *queue, char **block, size_t len);
struct chunk *queue_pop(struct byte_queue *queue);
void chunk_free(struct fin_loop *loop, struct chunk *chunk);
void queue_move(struct fin_loop *loop, struct byte_queue *queue, char *to, size_t len);
void queue_free(struct fin_loop *loop, struct byte_queue *queue);

/* session.c */
int h2_init(struct h2_session *session, const struct h2_ops *ops, struct output *output);
void h2_free(struct h2_session *session);
void h2_feed(struct h2_session *session, const void *data, size_t len);
void h2_send(struct h2_session *session);
void h2_run(struct h2_session *session);
void h2_schedule(struct h2_session *session);
void h2_written(struct h2_session *session);
uint64_t h2_sync(struct h2_session *session);
void h2_terminate(struct h2_session *session, uint32_t code);
int h2_check(struct h2_session *session, int result);

/* stream.c */
extern const nghttp2_data_provider h2_body_provider;
void h2_stream_open(struct h2_stream *stream, struct h2_session *session, int32_t id);
void h2_stream_detach(struct h2_stream *stream);
void h2_stream_reset(struct h2_stream *stream, uint32_t code);
void h2_stream_close(struct h2_stream *stream, uint32_t code);
void h2_wake(struct h2_stream *stream);
struct chunk *h2_read(struct h2_stream *stream);
size_t h2_room(const struct h2_stream *stream);
int h2_write(struct h2_stream *stream, const void *data, size_t len);
int h2_write_block(struct h2_stream *stream, char **block, size_t len);
int h2_end(struct h2_stream *stream, const struct fields *trailers);
void h2_truncate(struct h2_stream *stream);
bool h2_has_drained(struct h2_stream *stream);
bool h2_has_window(const struct h2_stream *stream);

/* head.c */
int h2_record_field(struct h2_stream *stream, const char *name, size_t name_len, const char *value,
		    size_t value_len);
int h2_record_end(struct h2_stream *stream);
int h2_take_request(struct h2_stream *stream, struct message *request, int *refusal);
int h2_take_response(struct h2_stream *stream, struct message *response, bool answers_head);
int h2_take_trailers(struct h2_stream *stream, struct message *message);
int h2_put_request(struct h2_session *session, struct h2_stream *stream,
		   const struct request *request, const char *authority, bool is_secure);
int h2_put_response(struct h2_stream *stream, const struct response *response, bool has_body);
int h2_put_trailers(struct h2_stream *stream);

static inline struct fin_loop *h2_loop(const struct h2_stream *stream)
{
	return stream->session->output->loop;
}

/* Whether the peer has answered the h2_sync() that returned @mark. */
static inline bool h2_is_synced(const struct h2_session *session, uint64_t mark)
{
	return session->settings_acked >= mark;
}

/* Whether it has an error that is not only its output's, so that it takes no more input. */
static inline bool h2_is_broken(const struct h2_session *session)
{
	return session->error == -FIN_EHTTP || session->error == -ENOMEM;
}

/* Whether either side has said that it is over, and nothing is left to do. */
static inline bool h2_has_ended(const struct h2_session *session)
{
	return !nghttp2_session_want_read(session->nghttp2) &&
	       !nghttp2_session_want_write(session->nghttp2);
}

#endif
