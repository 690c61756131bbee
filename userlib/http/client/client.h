/* SPDX-License-Identifier: MIT */
/*
 * The internals of the HTTP client. A call is one request, from fin_http_send() to its callback.
 * Any code may decide a call's outcome at any time, but the callback runs only after every
 * operation that the call started has ended.
 *
 * Each attempt of a call has a connection, whose framing it knows only as a table of calls. Those are in
 * http1.c and late.c, and in http2.c and http2_stream.c.
 */
#ifndef HTTP_CLIENT_H
#define HTTP_CLIENT_H

#include <finloop/http_client.h>

#include "http/client/route_cache.h"
#include "http/h1/h1.h"
#include "http/relay.h"
#include "util/list.h"

/* The copy of a streamed body holds this much, unless the server may yet refuse the request. */
#define MAX_REPLAY (64 << 10)

struct client {
	struct fin_loop *loop;
	void *handle; /* Each call holds a reference to the handle. */
	struct fin_pool *pool;
	struct fin_http_client_opts opts;
	bool has_default_tls; /* The client has loaded opts.tls itself. */
	struct head_limits limits;
	struct list calls;	/* The calls whose outcome is not decided yet. */
	struct list late_calls; /* Those that are decided, and whose response is being drained. */
	struct list upstreams;	/* Those that last, as a proxy's do. */
	struct list http2_connections; /* Those that are leased. */
	struct route_cache route_cache;
};

/* Where requests go, resolved once. */
struct upstream {
	struct client *client;	 /* It and the route are NULL once the client has closed. */
	struct fin_route *route; /* The upstream has a reference to it. */
	const char *authority; /* For Host, or NULL if each backend is addressed by its own name. */
	bool is_secure;
	/* These are only for one that lasts. */
	struct list link;
	uint32_t nr_long; /* The places that it has from fin_route_begin_long(). */
};

/*
 * The state of a pooled connection. Under shared limits an idle connection can move to another
 * client on another thread, so this points to nothing of a client or a loop.
 */
struct pooled_connection {
	/* Only a connection that is reserved for a login is in a list, and that one never moves. */
	struct list in_login;
	struct fin_stream *stream; /* It is set while the connection is in that list. */
	uint64_t requests_left;	   /* How many more the server takes. It starts at UINT64_MAX. */
	bool has_answered;
	const struct client
		*preparer; /* It is valid only until the connection has been prepared. */
	struct http2_connection *http2; /* It is NULL for HTTP/1. */
	unsigned long tls_id;		/* From tls_id() in route.c. */
	char name[];			/* As that of its route's origin, in route.c. */
};

enum call_state {
	CALL_ACQUIRING,
	CALL_CONNECTED,
	CALL_CHECKING, /* The connection is lost, and the pool checks whether the request was read. */
	CALL_RETRYING, /* The retry starts when the lost connection's writes have ended. */
	CALL_DECIDED,
};

enum upload {
	/* The head has not been written, so the request may still count as not sent. */
	UPLOAD_WAITING,
	UPLOAD_OPEN,
	UPLOAD_ENDED,
	/* A write has failed, although the server may have answered, or the connection is lost. */
	UPLOAD_BROKEN,
};

struct replay {
	struct buffer body;
	struct fields trailers; /* From fields_copy(). */
	bool is_whole;	/* True if the body is streamed, and all that was written is in the copy. */
	bool has_ended; /* True after fin_http_end(). */
};

/* A response that is being drained after its deadline: see late.c. */
struct late {
	struct list link;
	struct fin_stream *stream;
	struct fin_timer *timer;
	size_t budget; /* How many more bytes may be read. */
};

struct call;

struct call_framing {
	/* Send the request on call->output.stream, and read its response. Returns 0 or an error. */
	int (*start)(struct call *call);
	/* These three are as in struct sink_ops. The last is NULL if a body has to be copied. */
	int (*write)(struct call *call, const void *data, size_t len);
	int (*end)(struct call *call, const struct fields *trailers);
	int (*write_pipe)(struct call *call, struct fin_pipe *pipe, size_t len);
	/* How much has arrived behind the response's head, and has yet to be passed on. */
	size_t (*buffered)(const struct call *call);
	/* The response's body is no longer paused. */
	void (*resume)(struct call *call);
	/* Tell the pool that the backend has not answered. */
	void (*blame)(struct call *call);
	/* Give up the attempt, and its lease if it still has that. */
	void (*drop)(struct call *call);
};

struct call {
	struct client *client;
	struct list link;
	unsigned int holds; /* One until the last callback, and one during a drain. */
	fin_op op;
	fin_http_cb cb;
	void *ctx;
	struct fin_http_request request; /* Only body, upgrade, login and callbacks stay valid. */
	struct fin_route *route;
	uint64_t timeout_ns; /* These three are the client's, unless the caller changes them */
	uint64_t stall_timeout_ns; /* before call_start(). A wait timeout of 0 is the pool's. */
	uint64_t wait_timeout_ns;
	uint64_t sent_ns; /* When the current attempt got its connection. */
	bool has_blamed;  /* The request has counted against a backend. */
	bool has_retried; /* It has used its one retry after a loss. */
	uint8_t refusals; /* How often a server has said that it did not process it. */
	bool may_be_refused;
	bool needs_http1;
	const struct call_framing *framing; /* It is NULL until the first attempt. */
	enum call_state state;
	enum upload upload;
	/* True until a streamed body is asked for, or a byte of a response arrives. */
	bool repeatable;
	bool replays_body;   /* It stays repeatable for as long as the copy of its body is whole. */
	bool retries_unread; /* FIN_HTTP_RETRY_UNREAD applies. */
	bool body_begun;     /* The caller has been asked for a streamed body. */
	bool secure;
	bool close;	 /* The request has "Connection: close". */
	bool signs_in;	 /* The request has credentials that sign in its connection. */
	bool is_private; /* The current connection may be signed in, so it is not to be shared. */
	bool is_exempt;	 /* It counts against no limit of the pool. */
	bool is_long;	 /* Its caller has a place among the long leases for it, until it ends. */
	bool answered;	 /* The whole response has arrived, and the request is still being sent. */
	bool paused;
	bool resuming; /* A tick is queued that will resume reading. */

	fin_op acquire;
	enum fin_acquire_stage acquire_stage;
	enum fin_http_fate fate_before; /* The request's fate before the current attempt. */
	bool unread_before;		/* The same for result.unread. */
	fin_op check;
	fin_op backoff;
	int loss; /* In CALL_CHECKING, the error with which the connection ended. */
	struct replay replay;
	struct client_stream *stream; /* That of the current attempt, with HTTP/2. */
	struct input input;
	struct parser parser;
	struct body_writer writer;
	struct output output;
	struct sink
		request_body; /* While these have relays, on_writable and on_body are not called. */
	struct source response_body;
	struct message response;
	struct buffer body;
	struct fin_http_result result;
	struct late late;

	struct request head;
	const char *authority; /* As the upstream's. */
	struct fields fields;
	struct field field_array[]; /* The head's strings follow it, unless they are lent. */
};

/* request.c */
struct call *call_new(const struct upstream *upstream, const struct request *head,
		      const struct fin_http_request *request, bool is_lent);
int call_authority(const struct call *call, const char **authority, struct fin_url *url);

/* upstream.c */
int upstream_resolve(struct upstream *upstream, struct client *client, const struct fin_url *url,
		     const struct fin_http_request *request);
void upstream_keep(struct upstream *upstream);
void upstream_close(struct upstream *upstream);
bool upstream_begin_long(struct upstream *upstream, bool waits);
void upstream_end_long(struct upstream *upstream);

/* route.c */
void client_prepare(void *ctx, struct fin_stream *stream);
int client_route(struct client *client, struct fin_route **route, const struct fin_url *url,
		 const struct fin_http_request *request);
int route_for_http1(struct client *client, struct fin_route *route, struct fin_route **result);
bool route_serves(const struct fin_route *other, const struct fin_route *route);
uint32_t route_max_streams(const struct fin_route *route);
void route_note_max_streams(const struct fin_route *route, uint32_t max);
bool route_accepts(const struct fin_route *route, const struct fin_stream *stream);
bool *route_offers_sign_in(const struct fin_route *route);
int backend_url(const struct fin_stream *stream, bool secure, struct fin_url *url);

/* login.c. Each takes NULL for a request that has no login. */
void login_hold(struct fin_http_login *login);
void login_put(struct fin_http_login *login);
bool login_keep(struct fin_http_login *login, struct fin_stream *stream, uint64_t timeout_ns);
struct fin_stream *login_take(struct fin_http_login *login, const struct fin_route *route);

/* call.c */
fin_op call_start(struct call *call, fin_http_cb cb, void *ctx);
struct call *call_find(struct fin_http_client *client, fin_op op);
void call_put(struct call *call);
void call_decide(struct call *call, int error);
void call_lost(struct call *call, int error);
void call_refused(struct call *call, bool was_sent);
void call_proceed(struct call *call);

/* upload.c */
extern const struct sink_ops upload_ops;
void upload_ask_for_more(struct call *call);

/* replay.c */
void replay_give_up(struct call *call);
void replay_record(struct call *call, const void *data, size_t len);
bool replay_is_holding(const struct call *call);
int replay_hold(struct call *call, const void *data, size_t len);
void replay_record_end(struct call *call, const struct fields *trailers);
int replay_hold_end(struct call *call, const struct fields *trailers);
int replay_send(struct call *call);

/* download.c */
extern const struct source_ops download_ops;
void download_note_answer(struct call *call);
void download_note_sign_in(struct call *call);
int download_head(struct call *call);
int download_piece(struct call *call, const char *data, size_t len);
bool download_end(struct call *call);

/* http1.c */
extern const struct call_framing http1_call_framing;
bool http1_has_sent_all(const struct call *call);
bool http1_release(struct call *call, struct fin_stream *stream);

/* http2.c */
int http2_prepare(const struct client *client, struct fin_stream *stream);
void http2_close_all(struct client *client);
void http2_free_connection(struct http2_connection *connection);

/* http2_stream.c */
extern const struct call_framing http2_call_framing;
bool http2_has_long_call(const struct call *call);

/* late.c */
void late_begin(struct call *call);
void late_end(struct call *call);

#endif
