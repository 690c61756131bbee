/* SPDX-License-Identifier: MIT */
/* What the two files of the server's HTTP/2 share. */
#ifndef HTTP_SERVER_HTTP2_H
#define HTTP_SERVER_HTTP2_H

#include "http/h2/h2.h"
#include "http/server/server.h"

struct http2 {
	struct h2_session session;
	struct connection *connection;
	enum {
		HTTP2_OPEN,
		HTTP2_NOTIFIED, /* The client has been asked to open no more streams. */
		HTTP2_CLOSED,	/* Any that it still opens is refused. */
	} state;
	uint64_t notice; /* From h2_sync(). */
	uint64_t notified_ns;

	/* The streams that have been answered, and whose requests are to be stopped when the timer fires. */
	struct fin_timer *timer; /* It is NULL until it is needed. */
	uint32_t nr_lingering;
	uint32_t nr_due; /* The first so many. The rest wait for one more period. */
	int32_t lingering[H2_MAX_STREAMS];
};

/* It has its exchange from when the overload policy has admitted it. */
struct server_stream {
	struct h2_stream h2;
	struct channel channel;
	uint64_t arrival_ns;
	bool has_head;	   /* From then on the overload policy knows of it. */
	bool is_abandoned; /* The rest of the request is not waited for. */

	struct response head;	   /* It is waiting to be sent, unless its status is 0. */
	struct fields head_fields; /* From fields_copy(). */
	bool defers;
	uint64_t left;	  /* Of the response's body, or FIN_HTTP_UNKNOWN. */
	uint64_t arrived; /* How much of the request's body the timeout has been told of. */
};

#define for_each_stream(pos, http2) \
	list_for_each_entry(struct server_stream, pos, &(http2)->session.streams, h2.link)

/* http2.c */
void http2_linger(struct http2 *http2, struct h2_stream *stream);

/* http2_stream.c */
struct h2_stream *stream_accept(struct h2_session *session);
void stream_advance(struct h2_stream *h2);
void stream_retire(struct server_stream *stream, int error);

#endif
