/* SPDX-License-Identifier: MIT */
/*
 * A body has a source and a sink, and a relay joins them. The source pushes pieces until the sink is
 * full, and is then paused until the sink has drained.
 *
 *	sources: a request on the server, a response in the client, a file, a stream
 *	sinks:   a response on the server, a request in the client, a pump, a stream, a callback
 *
 * A piece is in memory, in a file, or in a pipe if it goes from one plain socket to another.
 *
 * A source pushes from the loop, except that a file begins inside relay_start(), and may even end
 * there. Only a sink that calls the user can find its relay stopped in the middle of a write.
 */
#ifndef HTTP_RELAY_H
#define HTTP_RELAY_H

#include "http/fields.h"

struct sink;
struct source;

struct source_ops {
	/* Push pieces from now on, and then the end. A source begins paused. */
	void (*resume)(struct source *source);
	/* Push no piece from this moment. The end or an error may still come. */
	void (*pause)(struct source *source);
};

/* Each returns 0, FIN_HTTP_FULL or an error. After FIN_HTTP_FULL the sink calls relay_drained(). */
struct sink_ops {
	int (*write)(struct sink *sink, const void *data, size_t len);
	/* As write, and it sets *@block to NULL if it takes that. Only a file as the source uses it. */
	int (*write_block)(struct sink *sink, char **block, size_t len);
	/* @trailers may be empty, and are dropped if the sink has no place for them. May be NULL. */
	int (*end)(struct sink *sink, const struct fields *trailers);
	/* As write, without a copy. It may be NULL, or return -EOPNOTSUPP. */
	int (*write_file)(struct sink *sink, int fd, int64_t offset, size_t len);
	/* Be full until the kernel has transmitted all that write_file gave it. */
	int (*flush)(struct sink *sink);
	/* How large a piece it could pass on at once; or 0 if it cannot tell. May be NULL. */
	size_t (*room)(struct sink *sink);
	/* Whether write_pipe would save a copy now. Both may be NULL. */
	bool (*takes_pipes)(struct sink *sink);
	int (*write_pipe)(struct sink *sink, struct fin_pipe *pipe, size_t len);
};

struct source {
	const struct source_ops *ops;
	struct relay *relay; /* It is NULL unless the source is in one. */
};

struct sink {
	const struct sink_ops *ops;
	struct relay *relay; /* It is NULL unless the sink is in one. */
};

/* A zeroed relay is stopped. */
struct relay {
	struct source *source;
	struct sink *sink;
	/* It gets 0 once the sink has the end, or the first error. The relay has stopped by then. */
	void (*done)(struct relay *relay, int error);
	/* It may mark trailers as being for one hop, before the sink gets them. May be NULL. */
	void (*filter)(struct fields *trailers);
};

/*
 * Part of a file. With a check, the last bytes are held back until the rest can no longer change on its
 * way, and the check has passed. So a file that is overwritten meanwhile is never sent whole.
 */
struct file_source {
	struct source source;
	struct fin_loop *loop;
	int fd;
	int64_t offset;
	uint64_t left;
	/* It calls file_source_checked(), now or later. May be NULL. */
	void (*check)(struct file_source *file);
	/* It is called when the source has left its relay, and has nothing in flight. */
	void (*release)(struct file_source *file);

	enum file_state {
		FILE_IDLE,
		FILE_READING,
		FILE_CHECKING
	} state;
	bool is_paused;
	bool is_whole; /* All that was left has been read as one large piece. */
	fin_op read;
	char *piece;
	size_t piece_len;
};

/* relay.c */
void relay_start(struct relay *relay, struct source *source, struct sink *sink,
		 void (*done)(struct relay *relay, int error));
void relay_stop(struct relay *relay);
void relay_fail(struct relay *relay, int error);
void relay_settle(struct relay *relay, int result);
void relay_push(struct source *source, const void *data, size_t len);
bool relay_takes_pipes(const struct source *source);
void relay_push_pipe(struct source *source, struct fin_pipe *pipe, size_t len);
void relay_end(struct source *source, struct fields *trailers);
void relay_drained(struct sink *sink);

/* file_source.c */
void file_source_init(struct file_source *file);
void file_source_checked(struct file_source *file, int error);
void file_source_stop(struct file_source *file);

#endif
