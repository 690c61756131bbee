/* SPDX-License-Identifier: MIT */
/*
 * The internals of the HTTP client. A call is one request, from fin_http_send() to its callback.
 * Any code may decide a call's outcome at any time, but the callback runs only after every
 * operation that the call started has ended.
 */
#ifndef HTTP_CLIENT_H
#define HTTP_CLIENT_H

#include <finloop/http_client.h>

#include "http/message.h"
#include "util/hash_table.h"
#include "util/list.h"

struct client {
	struct fin_loop *loop;
	void *handle; /* Each call holds a reference to the handle. */
	struct fin_pool *pool;
	struct fin_http_client_opts opts;
	struct head_limits limits;
	struct list calls; /* The calls whose outcome is not decided yet. */
	struct hash_table route_cache;
};

enum call_state {
	CALL_ACQUIRING,
	CALL_CONNECTED,
	CALL_RETRYING, /* The retry starts when the lost connection's writes have ended. */
	CALL_DECIDED,
};

enum upload {
	/* The head has not been written, so the request may still count as not sent. */
	UPLOAD_WAITING,
	UPLOAD_OPEN,
	UPLOAD_ENDED,
	UPLOAD_BROKEN, /* A write has failed, but the server may have answered. */
};

struct call {
	struct client *client;
	struct list link;
	fin_op op;
	fin_http_cb cb;
	void *ctx;
	struct fin_http_request request; /* Only its body and its callbacks are still valid. */
	struct fin_route *route;
	enum call_state state;
	enum upload upload;
	/* True until a streamed body is asked for, or a byte of a response arrives. */
	bool repeatable;
	bool secure;
	bool close;    /* The request has "Connection: close". */
	bool answered; /* The whole response has arrived, and the request is still being sent. */
	bool paused;
	bool resuming; /* A tick is queued that will resume reading. */

	fin_op acquire;
	enum fin_acquire_stage acquire_stage;
	enum fin_http_fate fate_before; /* The request's fate before the current attempt. */
	struct input input;
	struct parser parser;
	struct output output;
	struct buffer body;
	struct fin_http_result result;

	size_t head_len;
	char head[];
};

/* route.c */
void client_prepare(void *ctx, struct fin_stream *stream);
int client_route(struct client *client, struct fin_route **route, const struct fin_url *url,
		 const struct fin_http_request *request);
void client_free_route_cache(struct client *client);

/* call.c */
fin_op call_start(struct call *call);
struct call *call_find(struct fin_http_client *client, fin_op op);
void call_decide(struct call *call, int error);
void call_lost(struct call *call, int error);
void call_proceed(struct call *call);

/* upload.c */
int upload_begin(struct call *call, struct fin_stream *stream);
int upload_watch_for_stalls(struct call *call);
bool upload_is_complete(const struct call *call);

/* download.c */
int download_begin(struct call *call, struct fin_stream *stream);
void download_complete(struct call *call);

#endif
