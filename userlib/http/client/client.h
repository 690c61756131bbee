/* SPDX-License-Identifier: MIT */
/*
 * The client's insides. A call is one request from fin_http_send() to its callback. Its outcome is
 * decided at once, from anywhere; the callback waits until nothing that it started is under way.
 */
#ifndef HTTP_CLIENT_H
#define HTTP_CLIENT_H

#include <finloop/http_client.h>

#include "http/message.h"
#include "util/hash_table.h"
#include "util/list.h"

struct client {
	struct fin_loop *loop;
	void *handle; /* each call holds it */
	struct fin_pool *pool;
	struct fin_http_client_opts opts;
	struct head_limits limits;
	struct list calls; /* those not yet decided */
	struct hash_table route_cache;
};

enum call_state {
	CALL_ACQUIRING,
	CALL_CONNECTED,
	CALL_RETRYING, /* once the lost connection's writes are back */
	CALL_DECIDED,
};

enum upload {
	UPLOAD_WAITING, /* for the head to go: until then it may turn out to be "not sent" */
	UPLOAD_OPEN,
	UPLOAD_ENDED,
	UPLOAD_BROKEN, /* the server may have answered even so */
};

struct call {
	struct client *client;
	struct list link;
	fin_op op;
	fin_http_cb cb;
	void *ctx;
	struct fin_http_request request; /* of which only the body and the callbacks still hold */
	struct fin_route *route;
	enum call_state state;
	enum upload upload;
	bool repeatable; /* until a streamed body is asked for, or a byte of a response comes */
	bool secure;
	bool close;    /* the request says so */
	bool answered; /* in full, and the request is still being sent */
	bool paused;
	bool resuming; /* a tick is queued */

	fin_op acquire;
	enum fin_acquire_stage acquire_stage;
	enum fin_http_fate fate_before; /* this try */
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
