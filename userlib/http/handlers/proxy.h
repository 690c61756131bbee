/* SPDX-License-Identifier: MIT */
/* The internals of the proxy. */
#ifndef HTTP_HANDLERS_PROXY_H
#define HTTP_HANDLERS_PROXY_H

#include <finloop/metrics.h>

#include "http/client/client.h"
#include "http/handlers/router.h"

/* The only protocol that is passed on. Another, such as h2c, could carry requests past the routes. */
#define WEBSOCKET "websocket"

#define MAX_RESPONSE_HEADERS 256

/* One route to backends. */
struct proxy {
	struct router *router;
	struct fin_http_proxy_opts opts;
	struct upstream upstream;
	struct fin_url *backends; /* Their paths are not used. */
	size_t nr_backends;
	bool is_h2c;
	char *label; /* The backends, for messages. */
	struct fin_gauge *websockets;

	/* Both lists are of struct forward, with the oldest first. */
	struct list waiting;	 /* Uploads that wait for a place among the long leases. */
	struct list expecting;	 /* Those whose backend has yet to answer their Expect. */
	struct fin_timer *timer; /* It is NULL once the router has closed. */
};

/* One request, from its routing to the end of its response. It is in its exchange's memory. */
struct forward {
	struct proxy *proxy;
	struct fin_exchange *exchange;
	struct client_view client;
	struct call
		*call; /* From when the request is on its way, only its end frees the exchange. */
	fin_op op;
	struct relay download;
	struct resource connection; /* The backend's, as the server's overload policy sees it. */
	bool is_websocket;
	bool is_unfit;	/* The backend's response cannot be passed on. */
	bool has_place; /* Among the pool's long leases. */

	struct relay upload;
	bool passes_expect;
	struct sink read_ahead;
	struct buffer start; /* What has been read of a body that had to wait. */
	struct list link;
	uint64_t due_ns; /* When its time on that list is over. */
};

/* What a header of a request says on the client's behalf. */
enum claim {
	CLAIM_NONE,
	CLAIM_FOR,	 /* X-Forwarded-For */
	CLAIM_HOST,	 /* X-Forwarded-Host */
	CLAIM_PROTO,	 /* X-Forwarded-Proto */
	CLAIM_OTHER,	 /* It is passed on only from a trusted proxy. */
	CLAIM_FORBIDDEN, /* It is never passed on. */
};

/* proxy.c */
void proxy_serve(void *proxy, struct fin_exchange *exchange, const struct fin_http_head *head);
void forward_send(struct forward *forward, const char *body, size_t len, fin_cb on_writable);
void forward_refuse(struct forward *forward, int status);

/* upload.c */
void upload_start(struct forward *forward);
void upload_stop(struct forward *forward);
void upload_stop_expecting(struct forward *forward);
void forward_give_up_place(struct forward *forward);
void uploads_check(void *proxy);

/* tunnel.c */
int tunnel_open(const struct forward *forward, const struct fields *fields,
		struct fin_stream *backend);

/* forwarding.c */
bool has_no_forwards_left(const struct message *request);
int forward_request_fields(const struct forward *forward, struct field_array *array);
int forward_response_fields(const struct forward *forward, const struct fields *theirs,
			    struct field_array *array);
void drop_claims(struct fields *trailers);

/* client_claims.c */
enum claim claim_of(const struct field *field);

/* location.c */
const char *location_path(const char *location, const struct fin_url *backend, bool client_tls);

#endif
