/* SPDX-License-Identifier: MIT */
/*
 * An exchange: a request and its response, whatever their framing. This is what the library's own
 * handlers have beyond the public calls.
 *
 * A handler's calls only change state and queue writes. It is called back from the loop.
 */
#ifndef HTTP_SERVER_EXCHANGE_H
#define HTTP_SERVER_EXCHANGE_H

#include <arpa/inet.h>

#include <finloop/http_server.h>

#include "http/message.h"
#include "http/relay.h"
#include "util/list.h"

enum request_state {
	REQUEST_HEAD,
	REQUEST_BODY,
	REQUEST_COMPLETE,
};

enum response_state {
	RESPONSE_NONE,
	RESPONSE_STREAMING,
	RESPONSE_SWITCHING, /* A 101 has been written. */
	RESPONSE_ENDED,
};

enum demand {
	DEMAND_NONE,
	DEMAND_PATIENT,
	DEMAND_URGENT, /* A request will soon have waited for as long as it can. */
};

/*
 * Something that an exchange holds and that other requests may wait for, such as a connection to a
 * backend. The server fails an exchange that has to give way, and its handler must let go of it then.
 */
struct resource {
	enum demand (*demand)(struct resource *resource);
	/* The exchange is long-lived. Returns false if such exchanges have their share already. */
	bool (*keep)(struct resource *resource);
};

/* State that lasts for all the requests of a connection. */
struct connection_slot {
	void *state;
	fin_cb destroy; /* It gets the state when the connection has gone. May be NULL. */
};

/* The router's state. */
struct routing {
	struct router *router; /* The exchange has a reference to it, unless it is NULL. */
	void (*put)(struct router *router);
	const struct route *first; /* The first route of the prefix. */
	const struct route *route;
	const char *rest; /* What follows the route's prefix in the target. */
};

struct upgrade {
	fin_op op; /* The fin_exchange_upgrade() in progress, or 0. */
	fin_stream_cb cb;
	fin_cb on_stop; /* It gets ctx when the server stops or closes, after the 101. May be NULL. */
	void *ctx;
	struct fin_stream *stream; /* It is set at the handover, and held until the callback. */
	struct server *server;	   /* It is set while the exchange is on server->upgraded. */
	struct list link;
};

/* What the public calls for reading a body have joined to it. */
struct reader {
	struct sink sink;
	struct relay relay;
	fin_read_cb cb;
	fin_contents_cb contents_cb;
	void *ctx;
	struct buffer contents;
};

struct fin_exchange {
	struct fin_loop *loop;
	const struct framing *framing;
	/* Both are NULL once the exchange is retired. If the handler still has it then, it has failed. */
	struct channel *channel;
	struct connection *connection;
	unsigned int refs; /* The connection, the handler and each operation on it have one. */
	bool with_handler;
	bool is_secure;
	int error;
	uint64_t arrival_ns;
	struct routing routing;
	struct resource *resource; /* The handler's, or NULL. */
	void *data;
	struct allocation *allocations;
	fin_cb on_writable;
	fin_result_cb on_failed;
	void *ctx;

	enum request_state request_state;
	struct message request;
	struct source request_body;
	struct reader reader;
	bool was_read;
	bool is_flowing;    /* The relay of the request's body wants more. */
	bool is_paused;	    /* By fin_exchange_pause(). */
	bool has_continued; /* A 100 has been sent. */
	uint64_t received;
	fin_op pump;	   /* The fin_exchange_pump() in progress, or 0. */
	bool asks_upgrade; /* What follows the request may be another protocol. */
	struct upgrade upgrade;

	enum response_state response_state;
	struct sink response_body;
	int status;
	bool is_bodiless;
	bool is_open_ended; /* The length of the response is not known. */
	bool is_endless;
	bool was_stopped; /* A stop has ended the response, which is no failure. */
	uint64_t body_bytes;
	char address[INET6_ADDRSTRLEN];
};

/* Whose file a response is sent from. The exchange lasts until the release. */
struct file_owner {
	/* It comes before the last bytes, and answers by file_source_checked(). May be NULL. */
	void (*check)(struct file_owner *owner, struct file_source *file);
	/* A write may still name the descriptor, and fin_fs_close() waits for that. */
	void (*release)(struct file_owner *owner);
};

/* exchange.c */
void *exchange_alloc(struct fin_exchange *exchange, size_t size);
void exchange_forget_handler(struct fin_exchange *exchange);

/* connection.c */
struct connection_slot *exchange_proxy_slot(struct fin_exchange *exchange);

/* request_body.c */
int exchange_continue(struct fin_exchange *exchange);

/* response.c. Each is as the public call of the same name. */
int exchange_inform(struct fin_exchange *exchange, const struct response *response);
int exchange_begin(struct fin_exchange *exchange, const struct response *response, bool defers);
int exchange_respond(struct fin_exchange *exchange, const struct response *response,
		     const void *body);
void exchange_finish(struct fin_exchange *exchange);

/* file_response.c */
int exchange_respond_file(struct fin_exchange *exchange, const struct response *response, int fd,
			  int64_t offset, struct file_owner *owner);
void close_file(struct fin_loop *loop, int fd);

/* upgrade.c */
bool exchange_accepts_upgrade(struct fin_exchange *exchange, const char *protocol);
bool exchange_has_room_to_upgrade(const struct fin_exchange *exchange);
fin_op exchange_upgrade(struct fin_exchange *exchange, const char *protocol,
			const struct fields *fields, fin_stream_cb cb, void *ctx);
bool exchange_has_stopped(const struct fin_exchange *exchange);

/* Whether the client is waiting for a 100, and has sent none of its body. */
static inline bool exchange_awaits_continue(const struct fin_exchange *exchange)
{
	return exchange->request.expects_continue && !exchange->has_continued &&
	       !exchange->received && exchange->request_state == REQUEST_BODY;
}

#endif
