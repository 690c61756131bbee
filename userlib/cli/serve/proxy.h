/* SPDX-License-Identifier: MIT */
/* The internals of the proxy. A relay is one request, from its routing to its response's end. */
#ifndef CLI_PROXY_H
#define CLI_PROXY_H

#include <sys/queue.h>

#include "cli/serve/serve.h"

/* A body up to this size is read first, so that it goes with its head and can be sent again. */
#define SMALL_BODY (16 << 10)

#define MAX_RESPONSE_HEADERS 256
#define ADDED_HEADERS	     5

enum upload_state {
	UPLOAD_NONE,	  /* It has no body to stream, or that has ended. */
	UPLOAD_BUFFERING, /* It waits for a share, and meanwhile reads the start of its body. */
	UPLOAD_BUFFERED,  /* It has read SMALL_BODY bytes, and waits with the client paused. */
	UPLOAD_STREAMING, /* It has a share, and is on its way to the upstream. */
};

TAILQ_HEAD(relay_queue, relay);

struct relay {
	struct fin_exchange *exchange;
	const struct fin_http_head *head;
	const struct upstream *upstream;
	fin_op op;
	TAILQ_ENTRY(relay) forwarded_link;
	bool trusted; /* The client is within --trusted-proxy. */
	bool begun;   /* The client has been sent the head of the response. */
	bool stalled; /* The client has been cut off, to make room for another. */
	bool unfit;   /* The backend's response cannot be passed on. */

	enum upload_state upload;
	bool reading;
	struct fin_timer *timer; /* It exists only in UPLOAD_BUFFERED. */
	char *buffer;
	size_t buffered;

	/* Any worker may give the relay a share, so the lock in upload.c guards these. */
	struct upload_inbox *inbox; /* Its own worker's. */
	struct relay_queue *queue;  /* The one that it is in, or NULL. */
	TAILQ_ENTRY(relay) link;
	bool has_share;
};

/* The head of a request as the backend gets it. Some of the headers point to the texts. */
struct forwarded_head {
	struct fin_http_header headers[MAX_REQUEST_HEADERS + ADDED_HEADERS + 1];
	char chain[MAX_REQUEST_HEAD + FIN_ADDR_TEXT_MAX];
	char max_forwards[24];
};

/* proxy.c */
void relay_forward(struct relay *relay, const char *body, uint64_t len, fin_cb on_writable);
void relay_refuse(struct relay *relay, int status);

/* upload.c */
void upload_begin(struct relay *relay);
void upload_end(struct relay *relay);
uint32_t uploads_waiting(const struct upstream *upstream);

/* tunnel.c */
int tunnel_open(const struct relay *relay, const struct fin_http_header *headers,
		struct fin_stream *backend);

/* stall.c */
void stalls_add(struct relay *relay);
void stalls_remove(struct relay *relay);
void stalls_check_soon(void);

/* forwarding.c */
bool is_trusted(const char *peer);
bool has_no_forwards_left(const struct fin_http_head *head);
void forward_head(const struct relay *relay, struct forwarded_head *out);
int rewrite_locations(const struct relay *relay, struct fin_http_header *headers, char **block);

#endif
