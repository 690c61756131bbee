/* SPDX-License-Identifier: MIT */
/*
 * The internals of the HTTP server. A connection has one exchange at a time, from the first byte of
 * a request until the kernel has the last byte of its response. The handler may hold it for longer.
 *
 * The handler's calls only change state and queue writes. It is called back from peer_advance() and
 * the close callback, which only the loop calls.
 */
#ifndef HTTP_SERVER_H
#define HTTP_SERVER_H

#include <arpa/inet.h>
#include <time.h>

#include <finloop/http_server.h>
#include <finloop/timer.h>

#include "http/message.h"
#include "util/list.h"

/* An unread body up to this size is read and discarded, so that its connection can be reused. */
#define MAX_DISCARD (64 << 10)

enum eviction_list {
	EVICT_IDLE,
	EVICT_SLOW_HEAD,
	EVICT_SLOW_BODY,
	NR_EVICTION_LISTS
};

/* The lists hold connections by their admission_link, oldest first. */
struct admission {
	struct list waiting; /* These are accepted, and wait for room before they start. */
	struct list evictable[NR_EVICTION_LISTS];
	struct fin_timer *retry;
	uint32_t nr_waiting;
	uint32_t nr_admitted;
	/* The capacity of the whole process. It applies if the server has no limit of its own. */
	uint32_t capacity;
};

struct server {
	struct fin_loop *loop;
	/* Each connection holds a reference to the handle, and so does a stop. */
	void *handle;
	struct list sockets;  /* A stop keeps each until its backlog has been accepted. */
	struct fin_addr addr; /* That of the first socket. */
	bool unreferenced;    /* Its listeners do not keep the loop alive. */
	struct fin_http_server_opts opts;
	struct head_limits limits;
	struct list peers;
	struct admission admission;
	char *protocols;	/* The copy of opts.upgrades that upgrade_init() makes, or NULL. */
	struct list upgraded;	/* The exchanges that have a place in the limit, but no peer. */
	uint64_t max_collected; /* Bytes that fin_exchange_read_all() may hold, in all servers. */

	fin_op stop;
	fin_result_cb stop_cb;
	void *stop_ctx;

	time_t date_time;
	char date[48]; /* The whole Date header, as of date_time. */
};

/* What a connection's timer is for. */
enum wait {
	WAIT_NOTHING,
	WAIT_FIRST_BYTE,
	WAIT_IDLE,
	WAIT_HEAD,
	WAIT_BODY,
	WAIT_HANGUP, /* The server is not reading, so it has to poll for a hangup. */
};

/* A client's connection. */
struct peer {
	struct server *server;
	struct list link;
	struct list admission_link;
	struct fin_timer *timer;
	struct fin_exchange *exchange;
	struct input input;
	struct output output;
	uint32_t requests;
	uint32_t ticks; /* How many calls peer_advance_soon() has queued. */
	enum wait wait;
	uint64_t wait_began_ns;
	uint64_t started_ns; /* When it was admitted, or 0 while it waits for room. */
	bool overdue;	     /* The timeout has passed, and the loop polls once more for input. */
	bool last;	     /* No request is read after the current one. */
	bool has_hung_up;
	bool ended;
	uint8_t login_steps; /* How often a handshake has kept it from being ended. */
	void *state;	     /* From fin_exchange_set_connection_state(). */
	fin_cb destroy_state;
	char address[INET6_ADDRSTRLEN];
};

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

struct upgrade {
	fin_op op; /* The fin_exchange_upgrade() in progress, which holds the exchange; or 0. */
	fin_stream_cb cb;
	void *ctx;
	struct fin_stream *stream; /* It is set at the handover, and held until the callback. */
	struct server *server;	   /* It is set while the exchange is on server->upgraded. */
	struct list link;
};

struct fin_exchange {
	struct fin_loop *loop;
	/* NULL once the exchange is retired. If the handler still has it then, it has failed. */
	struct peer *peer;
	bool with_handler;
	enum request_state request;
	enum response_state response;
	int error;
	uint64_t started_ns;

	fin_cb on_writable;
	fin_result_cb on_failed;
	void *ctx;

	struct parser parser;
	fin_read_cb reader; /* It is reset to NULL once it has been told of the body's end. */
	void *reader_ctx;
	bool was_read;
	bool paused;
	uint64_t received;
	uint64_t body_lag_ns; /* How far the client has fallen behind min_body_rate. */
	uint64_t discarded;
	fin_contents_cb contents_cb;
	void *contents_ctx;
	struct buffer contents;
	fin_op pump; /* The fin_exchange_pump() in progress, which holds the exchange; or 0. */
	bool asks_upgrade; /* What follows the request may be another protocol. */
	struct upgrade upgrade;

	int status;
	bool bodiless;
	bool until_close; /* Closing the connection marks the end of the body. */
	uint64_t body_bytes;
	int file;
	char *file_block; /* The response's head, with room after it for a small file. */
	size_t file_block_len;
	char address[INET6_ADDRSTRLEN];
};

static inline bool peer_is_over(const struct peer *peer)
{
	return peer->ended || fin_is_closing(peer->output.stream);
}

static inline bool exchange_is_reading(const struct fin_exchange *exchange)
{
	return exchange->reader && !exchange->paused;
}

/* server.c */
void server_check_stopped(struct server *server);

/* sockets.c */
int sockets_add(struct server *server, const struct fin_addr *addr, int fd,
		enum fin_drain_mode mode);
void sockets_set_referenced(void *data, bool referenced);
void sockets_resume(struct server *server);
void sockets_drain(struct server *server);
void sockets_close(struct server *server);

/* admission.c */
int admission_init(struct server *server);
void admission_stop(struct server *server);
void admission_add(struct peer *peer);
void admission_remove(struct peer *peer);
void admission_free_place(struct server *server);
void admission_note_wait(struct peer *peer);
void admission_free_descriptor(struct server *server);

/* capacity.c */
uint64_t memory_limit(void);

/* peer.c */
void peer_start(struct peer *peer);
void peer_accept(void *server, struct fin_stream *stream, int error);
void peer_advance(struct peer *peer);
void peer_advance_soon(struct peer *peer);
void peer_cut(struct peer *peer, int error);
bool peer_is_still_receiving(const struct peer *peer);
void peer_end(struct peer *peer);
void peer_free(struct peer *peer);

/* timeout.c */
void timeout_update(struct peer *peer);
void timeout_end_body_wait(struct peer *peer, size_t received);
void timeout_expired(void *peer);
void timeout_shorten_for_stop(struct peer *peer);

/* exchange.c */
struct fin_exchange *exchange_new(struct peer *peer);
void exchange_free_if_unheld(struct fin_exchange *exchange);
bool exchange_step(struct fin_exchange *exchange);
void exchange_refuse(struct fin_exchange *exchange, int status, int error);
void exchange_close_file(struct fin_exchange *exchange, int fd);
void exchange_retire(struct fin_exchange *exchange);
void exchange_release(struct fin_exchange *exchange);

/* response.c */
void response_give_up(struct fin_exchange *exchange, int status);
void response_switch(struct fin_exchange *exchange, char *block, const char *protocol,
		     const struct fin_http_header *headers);

/* upgrade.c */
int upgrade_init(struct server *server, const char *list);
void upgrade_stop(struct server *server);
bool upgrade_is_asked(const struct server *server, const struct fin_http_head *head);
bool upgrade_is_ready(const struct peer *peer);
void upgrade_hand_over(struct peer *peer);
void upgrade_give_up_place(struct fin_exchange *exchange);

/* status.c */
const char *status_reason(int status);

#endif
