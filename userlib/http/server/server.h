/* SPDX-License-Identifier: MIT */
/*
 * The internals of the HTTP server.
 *
 *   server.c, sockets.c              the handle, its listening sockets and its stop
 *   connection.c                     a client's connection, from its accept to its close
 *   http1.c, http1_response.c        its framing, which carries one exchange at a time
 *   http2.c, http2_stream.c          its other framing, which carries one on each stream
 *   exchange.c, request_body.c,      an exchange, which knows its framing only as a table of calls
 *   response.c, file_response.c,
 *   pump.c, upgrade.c
 *   timeout.c, progress.c            how long a client has kept the server waiting
 *   overload.c                       who gives way when others wait
 *
 * A channel is a connection, or a stream of an HTTP/2 connection. It is what the timeouts and the policy
 * for overload apply to. It has an exchange from the start of a request until the kernel has the last byte
 * of its response. The handler may hold that for longer.
 */
#ifndef HTTP_SERVER_H
#define HTTP_SERVER_H

#include <time.h>

#include "http/h1/h1.h"
#include "http/server/exchange.h"
#include "util/heap.h"

/* An unread body up to this size is read and discarded, so that its connection can be reused. */
#define MAX_DISCARD (64 << 10)

/* How a response goes to its client. The calls are made only for an exchange that has not failed. */
struct framing {
	/* A 1xx. Only a 101 has a @protocol. */
	int (*inform)(struct fin_exchange *exchange, const struct response *response,
		      const char *protocol);
	int (*respond)(struct fin_exchange *exchange, const struct response *response,
		       const void *body);
	/* If @defers, nothing is sent before the body's first piece or its end. */
	int (*begin)(struct fin_exchange *exchange, const struct response *response, bool defers);
	/* Forget a head that is still deferred. Returns false if there is none. */
	bool (*retract)(struct fin_exchange *exchange);
	/* These seven are as in struct sink_ops. The last five may be NULL. */
	int (*write)(struct fin_exchange *exchange, const void *data, size_t len);
	int (*end)(struct fin_exchange *exchange, const struct fields *trailers);
	int (*write_block)(struct fin_exchange *exchange, char **block, size_t len);
	int (*write_file)(struct fin_exchange *exchange, int fd, int64_t offset, size_t len);
	int (*flush)(struct fin_exchange *exchange);
	int (*write_pipe)(struct fin_exchange *exchange, struct fin_pipe *pipe, size_t len);
	size_t (*room)(struct fin_exchange *exchange);
	/* No more of the request is wanted. If @is_truncated, show that the response is incomplete. */
	void (*give_up)(struct fin_exchange *exchange, bool is_truncated);
	/* The handler has changed something that may let the exchange go on, or finish. */
	void (*update)(struct fin_exchange *exchange);
};

struct overload {
	struct list waiting; /* Channels that wait for room before they start. */
	struct list active;  /* Those that the next sweep looks at. */
	struct heap victims; /* Those that could give way, by the time from which they do. */
	struct heap holders; /* During a sweep, those that could give way for a resource. */
	struct fin_timer *heartbeat;
	uint32_t nr_channels;
	uint32_t nr_waiting;
	uint32_t nr_streams_waiting; /* These are among the waiting. */
	uint32_t stream_backlog;     /* How many of those the memory allows. */
	uint32_t nr_admitted;	     /* The places that are taken. */
	uint32_t nr_long_lived;
	/* The capacity of the whole process. It applies if the server has no limit of its own. */
	uint32_t capacity;
	uint64_t swept_ns;
	bool is_beating;
	uint64_t clock_read_ns; /* These two are for client_clock(). */
	uint64_t stalled_ns;
};

struct server {
	struct fin_loop *loop;
	/* Each connection holds a reference to the handle, and so does a stop. */
	void *handle;
	struct list sockets;  /* A stop keeps each until its backlog has been accepted. */
	struct fin_addr addr; /* That of the first socket. */
	bool unreferenced;    /* Its listeners do not keep the loop alive. */
	struct fin_http_server_opts opts;
	struct fin_listen_opts listen; /* The copy of opts.listen. */
	struct head_limits limits;
	struct fields headers; /* The copy of opts.headers. Its strings follow its array. */
	struct list connections;
	struct overload overload;
	char *protocols;      /* The copy of opts.upgrades that upgrade_init() makes, or NULL. */
	struct list upgraded; /* The exchanges that have a place in the limit, but no connection. */
	uint64_t max_collected; /* Bytes that fin_exchange_read_all() may hold, in all servers. */

	fin_op stop;
	uint64_t stop_ns; /* By client_clock(). */
	fin_result_cb stop_cb;
	void *stop_ctx;

	time_t date_time;
	char date[FIN_HTTP_DATE_MAX];
};

/* What the server is waiting for a client to send. */
enum wait {
	WAIT_NOTHING,
	WAIT_FIRST_BYTE,
	WAIT_IDLE,
	WAIT_HEAD,
	WAIT_BODY,
	WAIT_HANGUP, /* The server is not reading, so it has to poll for a hangup. */
};

/* All times are by client_clock(). */
struct timeout {
	struct fin_timer *timer;
	enum wait wait;
	uint64_t began_ns;
	uint64_t body_lag_ns; /* How far the client has fallen behind min_body_rate. */
	enum {
		ON_TIME,
		OVERDUE,
		HAD_LAST_CHANCE
	} state;
};

/* What the sweeps have seen of a client's reading. All times are by client_clock(). */
struct progress {
	uint32_t requests;   /* How many it had made at the last sweep. */
	uint64_t request_ns; /* When the latest of them was first seen. */
	uint64_t total;	     /* How much had been written. */
	uint64_t written_ns; /* When that last grew. */
	int64_t taken;	     /* About how much of it the client had. */
	uint64_t taken_ns;   /* When that last grew, or when the client fell behind. */
	bool is_behind;	     /* The kernel holds bytes that the client has yet to take. */
	bool is_settled;     /* The client is known to have all that was written. */
};

enum lifetime {
	SHORT_LIVED,
	LONG_LIVED, /* It has one of the places for such connections. */
	IN_EXCESS,  /* It is long-lived, and has found none free. */
};

struct http1 {
	struct input input;
	struct parser parser;
	struct body_writer body;
	char *head; /* A head that is deferred, or NULL. */
	size_t head_len;
	size_t head_room; /* For the start of the body, behind it. */
	uint32_t ticks;	  /* How many calls of advance() are queued. */
	uint64_t discarded;
	bool awaits_sink;    /* The stream is paused, so that the next piece can come in a pipe. */
	bool is_last;	     /* No request is read after the current one. */
	bool until_close;    /* Closing the connection marks the end of the body. */
	uint8_t login_steps; /* How often a handshake has kept it from being ended. */
};

struct channel;

struct channel_ops {
	/* It has been admitted. */
	void (*start)(struct channel *channel);
	enum wait (*wait)(const struct channel *channel);
	/* Bring its progress up to date. */
	void (*sample)(struct channel *channel, uint64_t now_ns);
	/* End it now. The handler is told from the loop. */
	void (*cut)(struct channel *channel, int error);
	/* The same, for a client that has been too slow. */
	void (*give_way)(struct channel *channel);
};

struct channel {
	const struct channel_ops *ops;
	struct connection *connection;
	struct fin_exchange *exchange; /* That of an HTTP/2 connection is always NULL. */
	uint32_t requests;
	uint64_t started_ns; /* When it was admitted, or 0 while it waits for room. */
	bool is_cut;	     /* It is about to go, though its socket is not closing. */
	struct timeout timeout;
	struct progress progress;
	enum lifetime lifetime;
	struct list in_overload; /* It is waiting, active, or on no list while it is at rest. */
	struct heap_node in_victims;
	struct heap_node in_holders;
};

struct connection {
	struct channel channel;
	struct server *server;
	struct list link;
	struct output output;
	struct http1 http1;
	struct http2 *http2;	      /* It is NULL with HTTP/1. */
	struct fin_tls *tls;	      /* It is NULL on a plain socket. */
	uint32_t nr_streams_admitted; /* The first is in the connection's own place. */
	uint8_t preface_len;	      /* How much of the first input could be the preface. */
	bool is_unix;
	bool is_misdirected; /* Its client speaks plain HTTP on a socket for TLS. */
	bool has_hung_up;
	bool has_ended;
	bool is_upgraded; /* Its stream is the handler's, and its exchange has its place. */

	struct connection_slot user_slot; /* For fin_exchange_set_connection_state(). */
	struct connection_slot proxy_slot;
	char address[INET6_ADDRSTRLEN];
};

static inline bool connection_is_over(const struct connection *connection)
{
	return connection->has_ended || fin_is_closing(connection->output.stream);
}

static inline struct server *server_of(const struct channel *channel)
{
	return channel->connection->server;
}

static inline bool channel_is_stream(const struct channel *channel)
{
	return channel != &channel->connection->channel;
}

static inline bool channel_is_closing(const struct channel *channel)
{
	return channel->is_cut || fin_is_closing(channel->connection->output.stream);
}

static inline void channel_cut(struct channel *channel, int error)
{
	channel->ops->cut(channel, error);
}

static inline void connection_cut(struct connection *connection, int error)
{
	channel_cut(&connection->channel, error);
}

static inline bool server_has_waiting_connections(const struct server *server)
{
	return server->overload.nr_waiting > server->overload.nr_streams_waiting;
}

/* Whether it has stopped reading, since it has input that cannot be passed on yet. */
static inline bool connection_holds_input(const struct connection *connection)
{
	return connection->http1.input.block || connection->http1.awaits_sink;
}

static inline bool exchange_is_reading(const struct fin_exchange *exchange)
{
	return exchange->is_flowing && !exchange->is_paused;
}

/* server.c */
void server_check_stopped(struct server *server);
const char *server_date(struct server *server);
bool server_adds_header(const struct field *header, const struct response *response);

/* sockets.c */
int sockets_add(struct server *server, struct fin_addr *addr, int fd, enum fin_drain_mode mode,
		struct fin_tls *tls);
void sockets_set_referenced(void *data, bool referenced);
void sockets_resume(struct server *server);
void sockets_drain(struct server *server);
void sockets_close(struct server *server);

/* connection.c */
void connection_accept(struct server *server, struct fin_stream *stream, int error,
		       struct fin_tls *tls);
void connection_sample(struct channel *channel, uint64_t now_ns);
void connection_give_way(struct channel *channel);
void connection_end(struct connection *connection);
bool connection_is_still_receiving(const struct connection *connection);
void connection_free(struct connection *connection);

/* http1.c */
void http1_start(struct connection *connection, const char *matched, size_t matched_len,
		 const void *data, ssize_t len);
enum wait http1_wait(const struct channel *channel);
void http1_update(struct fin_exchange *exchange);
void http1_free(struct connection *connection);

/* http1_response.c */
extern const struct framing http1_framing;

/* http2.c */
void http2_start(struct connection *connection, size_t matched, const void *data, size_t len);
void http2_dismiss(struct connection *connection);
void http2_end(struct connection *connection);
uint32_t http2_count_streams(const struct connection *connection);
bool http2_has_request_in_progress(const struct connection *connection);
void http2_free(struct connection *connection);

/* exchange.c */
struct fin_exchange *exchange_new(struct channel *channel, const struct framing *framing);
void exchange_put(struct fin_exchange *exchange);
void exchange_take_head(struct fin_exchange *exchange);
void exchange_fail(struct fin_exchange *exchange, int error);
void exchange_refuse(struct fin_exchange *exchange, int status, int error);
void exchange_drained(struct fin_exchange *exchange);
void exchange_retire(struct fin_exchange *exchange);
void exchange_release(struct fin_exchange *exchange);

/* request_body.c */
extern const struct source_ops request_body_ops;
bool request_body_count(struct fin_exchange *exchange, size_t len);
int request_body_join(struct fin_exchange *exchange, struct relay *relay, struct sink *sink,
		      void (*done)(struct relay *relay, int error));
bool exchange_abandons_body(const struct fin_exchange *exchange, bool goes_on_reading);
void request_body_uncount(const struct fin_exchange *exchange);

/* response.c */
extern const struct sink_ops response_body_ops;
int response_import(struct fin_exchange *exchange, const struct fin_http_response *theirs,
		    struct response *response, struct field_array *array, const void **body);
int response_send_text(struct fin_exchange *exchange, int status, const char *text);
void response_give_up(struct fin_exchange *exchange, int status);
void response_fail(struct fin_exchange *exchange, int error);
int response_conclude(struct fin_exchange *exchange, int err);

/* upgrade.c */
int upgrade_init(struct server *server, const char *list);
void upgrade_stop(struct server *server, bool is_closing);
bool upgrade_is_asked(const struct server *server, const struct message *request);
void upgrade_hand_over(struct connection *connection);
void upgrade_give_up_place(struct fin_exchange *exchange);

/* timeout.c */
void timeout_update(struct channel *channel);
void timeout_note_input(struct channel *channel, size_t received);
void timeout_end_body_wait(struct channel *channel, size_t received);
void timeout_free(struct channel *channel);
void timeout_schedule(struct channel *channel);

/* progress.c */
uint64_t client_clock(struct server *server);
uint64_t client_clock_at_poll(struct server *server);
void progress_note_written(struct progress *progress, uint64_t total, uint64_t now_ns);
bool progress_note_requests(struct channel *channel, uint64_t now_ns);
void progress_note_taken(struct progress *progress, int64_t taken, bool is_behind, uint64_t now_ns);
uint64_t progress_stalls_at(const struct channel *channel, enum demand demand);
bool progress_is_long_lived(const struct channel *channel, uint64_t now_ns);

/* overload.c */
int overload_init(struct server *server);
void overload_stop(struct server *server);
void overload_free(struct server *server);
int overload_add(struct channel *channel);
void overload_admit_stream(struct channel *channel);
void overload_watch(struct channel *channel);
void overload_remove(struct channel *channel);
bool overload_has_long_lived_place(const struct channel *channel);
void overload_keep_place(struct channel *channel);
void overload_free_place(struct server *server);
void overload_free_descriptor(struct server *server);

#endif
