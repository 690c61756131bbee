/* SPDX-License-Identifier: MIT */
/* What the two files of the client's HTTP/2 share. */
#ifndef HTTP_CLIENT_HTTP2_H
#define HTTP_CLIENT_HTTP2_H

#include "http/client/client.h"
#include "http/h2/h2.h"

/*
 * Each stream has a lease of the connection. When the last has gone, one lease is kept until the connection
 * has nothing left to send or to wait for. With no lease it is the pool's, and may move to another loop.
 */
struct http2_connection {
	struct h2_session session;
	struct output output;
	uint32_t nr_leases;
	uint32_t max_leases; /* What the pool has been told. */
	uint32_t nr_resets;  /* By us. */
	bool is_retired;     /* It takes no more streams. */
	bool has_blamed;     /* Its loss has counted against its backend. */
	int loss;	     /* Why it has ended, or 0. */

	/* These are only for while it has a lease. */
	struct list link;
	struct fin_timer *timer; /* It is NULL until it is needed. */
	uint64_t probe;		 /* From the h2_sync() that has followed a reset, or 0. */
	uint64_t probe_due_ns;
};

struct client_stream {
	struct h2_stream h2;
	struct call *call;
	uint64_t lease;	    /* From fin_pool_lease(). */
	size_t body_queued; /* How much of a body that is not streamed. */
	uint64_t receipt;   /* From an h2_sync() that has followed the head, or 0. */
	uint64_t moved_ns;  /* Since when the server has stalled, or 0 if it is not its turn. */
	uint64_t framed_at; /* What h2.framed_at was then. */
};

static inline struct http2_connection *http2_connection_of(const struct h2_session *session)
{
	return container_of(session, struct http2_connection, session);
}

/* http2.c */
int http2_begin_lease(struct http2_connection *connection, struct client *client);
void http2_end_leases(struct http2_connection *connection);
uint32_t http2_max_streams(const struct http2_connection *connection);
void http2_retire(struct http2_connection *connection);
void http2_count_reset(struct http2_connection *connection);
void http2_probe(struct http2_connection *connection);
void http2_wake_by(struct http2_connection *connection, uint64_t due_ns);

/* http2_stream.c */
void client_stream_advance(struct h2_stream *h2);

#endif
