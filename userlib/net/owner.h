/* SPDX-License-Identifier: MIT */
/*
 * All that the owner of a stream may do beyond the public calls. An owner, such as a pool, keeps a
 * stream for longer than any one user has it, and needs to know what passes on it in between.
 */
#ifndef NET_OWNER_H
#define NET_OWNER_H

#include <finloop/stream.h>

struct stream_owner;

/* Of these, only closed() may run arbitrary user callbacks. */
struct stream_owner_ops {
	/* The stream has passed on what it could of its input, which is none if nobody is reading. */
	void (*after_input)(struct stream_owner *owner);
	/* See stream_begin_use(). Returns 0, or an error with which the stream then fails. */
	int (*before_first_send)(struct stream_owner *owner);
	/* fin_close() has been called. */
	void (*closing)(struct stream_owner *owner);
	/* The user's close callback has returned. */
	void (*closed)(struct stream_owner *owner);
	/* The stream's memory is about to be freed. */
	void (*destroy)(struct stream_owner *owner);
};

/* The owner embeds this, zeroed but for ops. Only the stream's code uses the other members. */
struct stream_owner {
	const struct stream_owner_ops *ops;
	uint64_t bytes_sent;	  /* What the kernel has taken, after any filters. */
	uint64_t sent_before_use; /* The value of bytes_sent at stream_begin_use(). */
	bool checks_first_send;
	bool wants_receive;
};

/* What the stream has taken from its socket that no user has seen. A peek would miss it. */
enum buffered_input {
	BUFFERED_NOTHING,
	BUFFERED_DATA,
	BUFFERED_EOF, /* Data may come before it, and before an error. */
	BUFFERED_ERROR,
};

void stream_set_owner(struct fin_stream *stream, struct stream_owner *owner);
struct stream_owner *stream_get_owner(const struct fin_stream *stream);

void stream_begin_use(struct fin_stream *stream);
void stream_end_use(struct fin_stream *stream);
void stream_flush_then(struct fin_stream *stream, void (*fn)(struct fin_stream *stream));
void stream_clear_checks(struct fin_stream *stream);
void stream_keep_receiving(struct fin_stream *stream, bool receive);
void stream_abort(struct fin_stream *stream, int error);

int stream_prepare_loop(struct fin_loop *loop);
bool stream_is_movable(const struct fin_stream *stream);
bool stream_is_at_rest(const struct fin_stream *stream);
void stream_move(struct fin_stream *stream, struct fin_loop *loop);

enum buffered_input stream_buffered_input(const struct fin_stream *stream);
bool stream_was_emptied(const struct fin_stream *stream);
bool stream_is_known_quiet(const struct fin_stream *stream);
uint64_t stream_sent_before_use(const struct fin_stream *stream);
bool stream_is_receiving(const struct fin_stream *stream);
bool stream_is_flushed(const struct fin_stream *stream);
bool stream_has_filter(const struct fin_stream *stream);
bool stream_is_broken(const struct fin_stream *stream);
bool stream_is_being_closed(const struct fin_stream *stream);

#endif
