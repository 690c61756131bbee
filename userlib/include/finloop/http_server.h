/* SPDX-License-Identifier: MIT */
/* A server of HTTP/1.1 and HTTP/2. Part of libfinloop-http. */
#ifndef FINLOOP_HTTP_SERVER_H
#define FINLOOP_HTTP_SERVER_H

#include <finloop/fs.h>
#include <finloop/http.h>
#include <finloop/socket.h>
#include <finloop/tls.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_http_server;

/*
 * A request and its response. It is the handler's until exactly one of fin_exchange_reply(),
 * _respond(), _respond_file(), _end(), _end_with() or _abort(), even if the client leaves or the server closes;
 * after that call none of its callbacks come. End it before fin_loop_close() returns.
 */
struct fin_exchange;

/**
 * struct fin_http_summary - What became of a request, for a log.
 * @head: the request, or NULL if its head was refused
 * @peer: as fin_exchange_peer()
 * @status: of the response, or 0 if none was begun
 * @error: 0, or why the request was refused or the response cut short
 * @body_bytes: how much of the response's body was queued; after an error, less may have gone
 * @duration_ns: since the first byte of the request
 */
struct fin_http_summary {
	const struct fin_http_head *head;
	const char *peer;
	int status;
	int error;
	uint64_t body_bytes;
	uint64_t duration_ns;
};

/**
 * struct fin_http_server_opts - Options of fin_http_listen(). FIN_NEVER turns a time off.
 * @size: see FIN_OPTS()
 * @on_request: gets each request once its head is there. The head lasts as long as the exchange.
 * @on_done: gets each request's summary, after its last byte has gone or failed to. May be NULL.
 * @on_error: gets the error of a failed TLS handshake, with the client's address; or with NULL why
 *	no connection can be accepted for now. May be NULL.
 * @ctx: the first argument of those three
 * @listen: for fin_listen(), or NULL; copied
 * @tls: a server's settings, or NULL for plain HTTP. A socket that is added later can have others.
 * @idle_timeout_ns: between requests; announced in whole seconds, if it is at least one (60 s)
 * @head_timeout_ns: for a whole head, and on a new connection the handshake too; then 408 (10 s)
 * @body_timeout_ns: how far a body that is being read may fall behind @min_body_rate, and so the
 *	longest wait for its next piece; then 408 (30 s)
 * @write_timeout_ns: for the client to take any more of a response (60 s)
 * @max_requests: on one connection; announced (10,000)
 * @max_target: bytes in a request's target; then 414 (8 KiB)
 * @max_head: bytes in a head, or in trailers; then 431 (32 KiB)
 * @max_headers: headers in a head; then 431 (100)
 * @max_body: bytes in a request's body, or FIN_HTTP_UNKNOWN for any number; then 413 (16 MiB)
 * @min_body_rate: bytes a second that a client must send of a body, or FIN_NEVER for any (256)
 * @max_connections: most connections that are served at once, with each HTTP/2 stream beyond a
 *	connection's first. By default the process's servers share fin_http_connection_capacity(2, 0) equally.
 * @upgrades: the protocols that fin_exchange_upgrade() may switch to, such as "websocket", with
 *	commas between them; copied. If a request names one and gets no 101, its connection ends
 *	after the response, and what followed the request is discarded (none)
 * @headers: a list that is added to every final response; copied. A response's own header of the same
 *	name wins, and a failure gets none that would let it be cached. Connection, Content-Length, Date,
 *	Keep-Alive, Transfer-Encoding and Upgrade are refused (none)
 *
 * At the limit, new connections wait in the backlog, and the client that has been stalled for longest
 * gives way. Long-lived exchanges can keep seven eighths of the connections. Responses then say
 * "Connection: close". Time in which the process is stalled counts against no client.
 *
 * A 401 or 407 that carries a token of NTLM or Negotiate needs its connection for the next step. Up
 * to three such responses keep it open at the limit, and after a request for an upgrade that nothing
 * has followed.
 */
struct fin_http_server_opts {
	size_t size;
	void (*on_request)(void *ctx, struct fin_exchange *exchange,
			   const struct fin_http_head *head);
	void (*on_done)(void *ctx, const struct fin_http_summary *summary);
	void (*on_error)(void *ctx, const char *peer, int error);
	void *ctx;
	const struct fin_listen_opts *listen;
	struct fin_tls *tls;
	uint64_t idle_timeout_ns;
	uint64_t head_timeout_ns;
	uint64_t body_timeout_ns;
	uint64_t write_timeout_ns;
	uint32_t max_requests;
	uint32_t max_target;
	uint32_t max_head;
	uint32_t max_headers;
	uint64_t max_body;
	uint64_t min_body_rate;
	uint64_t max_connections;
	const char *upgrades;
	const struct fin_http_header *headers;
};

/**
 * fin_http_connection_capacity() - Estimate how many connections the process has room to serve.
 * @descriptors_each: how many a connection needs: its socket, and any file or backend's connection
 * @reserved: descriptors to set aside, beyond those that are open now
 *
 * It goes by RLIMIT_NOFILE, of which it leaves an eighth, and by the memory of the machine or the
 * cgroup, at 256 KiB a connection.
 *
 * Return: the count, which is at least 1.
 */
uint32_t fin_http_connection_capacity(unsigned int descriptors_each, unsigned int reserved);

/**
 * fin_http_listen() - Serve HTTP.
 * @loop: the loop
 * @server: receives the server, which is a handle. Closing it cuts off all its connections.
 * @addr: where, as for fin_listen()
 * @opts: options
 *
 * Pipelined requests reach the handler one at a time, each when the last response has gone. Those of an
 * HTTP/2 connection run at once. There, what would end a connection ends only the exchange's stream, and
 * GOAWAY takes the place of "Connection: close".
 *
 * Return: 0, -EINVAL, or an error of fin_listen().
 */
int fin_http_listen(struct fin_loop *loop, struct fin_http_server **server,
		    const struct fin_addr *addr, const struct fin_http_server_opts *opts);

/**
 * fin_http_server_adopt() - As fin_http_listen(), on a socket that is listening already.
 * @loop: the loop
 * @server: receives the server
 * @fd: as for fin_listener_adopt()
 * @opts: options
 *
 * Return: 0, -EINVAL, or an error of fin_listener_adopt().
 */
int fin_http_server_adopt(struct fin_loop *loop, struct fin_http_server **server, int fd,
			  const struct fin_http_server_opts *opts);

/**
 * fin_http_server_new() - As fin_http_listen(), with no socket yet.
 * @loop: the loop
 * @server: receives the server
 * @opts: options
 *
 * Return: 0, -EINVAL, -FIN_EHEADER, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_http_server_new(struct fin_loop *loop, struct fin_http_server **server,
			const struct fin_http_server_opts *opts);

/**
 * fin_http_server_add_socket() - Serve one more listening socket, under the same limits.
 * @server: the server
 * @fd: as for fin_listener_adopt(). To share a socket among loops, give each a dup() of it.
 * @mode: what fin_http_server_drain() does with its backlog: see fin_listener_set_drain_mode()
 *
 * Return: 0, -FIN_ECLOSED if the server is stopping, or an error of fin_listener_adopt().
 */
int fin_http_server_add_socket(struct fin_http_server *server, int fd, enum fin_drain_mode mode);

/**
 * fin_http_server_add_socket_with() - As fin_http_server_add_socket(), with TLS settings of its own.
 * @server: the server
 * @fd: the socket
 * @mode: as for fin_http_server_add_socket()
 * @tls: a server's settings, or NULL for plain HTTP
 *
 * Return: as fin_http_server_add_socket(), or -EINVAL.
 */
int fin_http_server_add_socket_with(struct fin_http_server *server, int fd,
				    enum fin_drain_mode mode, struct fin_tls *tls);

/**
 * fin_http_server_listen() - Serve one more address, with TLS settings of its own.
 * @server: the server, whose listen options apply
 * @addr: where. If its port is 0, it receives the one that the socket got.
 * @tls: a server's settings, or NULL for plain HTTP
 *
 * Return: 0, -EINVAL, -FIN_ECLOSED if the server is stopping, or an error of fin_listen().
 */
int fin_http_server_listen(struct fin_http_server *server, struct fin_addr *addr,
			   struct fin_tls *tls);

/**
 * fin_http_server_addr() - Get the address of a server's first socket, with the port that it got.
 * @server: the server
 * @addr: receives it
 */
void fin_http_server_addr(const struct fin_http_server *server, struct fin_addr *addr);

/**
 * fin_http_server_drain() - Stop listening, answer the clients that are connected, and close.
 * @server: the server
 * @cb: gets 0; or the error of a cancel or deadline, which closes the server at once, if that cut a
 *	request short
 * @ctx: its argument
 *
 * Connections in the backlog are accepted first. Every response from now on says
 * "Connection: close". A connection has 1 s to begin its next request, or 5 s to begin its first.
 * An event stream is ended after 1 s, and any other response of unknown length is cut once it has been
 * silent for 5 s. Their handlers get -FIN_ECLOSED, and the drain succeeds.
 *
 * Return: the operation, or -FIN_ECLOSED if the server is stopping or closing already.
 */
fin_op fin_http_server_drain(struct fin_http_server *server, fin_result_cb cb, void *ctx);

/**
 * struct fin_http_response - A response. All of it is copied.
 * @size: see FIN_OPTS()
 * @status: from 200 to 599 (200)
 * @reason: the phrase after it (the usual one)
 * @headers: a list, or NULL. Date is added unless it is given here.
 * @body: for fin_exchange_respond()
 * @body_len: the length of the body. In answer to HEAD it is announced and no body is sent, nor is
 *	one with 204 or 304.
 */
struct fin_http_response {
	size_t size;
	int status;
	const char *reason;
	const struct fin_http_header *headers;
	const void *body;
	uint64_t body_len;
};

/**
 * fin_exchange_respond() - Send a whole response, and end the exchange, whatever this returns.
 * @exchange: the exchange
 * @response: the response
 *
 * Return: 0; -FIN_EHEADER, -EINVAL or -ENOMEM, and then the client gets a 500; or the error with
 * which the exchange had failed.
 */
int fin_exchange_respond(struct fin_exchange *exchange, const struct fin_http_response *response);

/**
 * fin_exchange_reply() - As fin_exchange_respond(), with plain text.
 * @exchange: the exchange
 * @status: the status
 * @text: the body, or NULL for a line that names the status
 *
 * Return: as fin_exchange_respond().
 */
int fin_exchange_reply(struct fin_exchange *exchange, int status, const char *text);

/**
 * fin_exchange_respond_file() - As fin_exchange_respond(), with the body from a file.
 * @exchange: the exchange
 * @response: the response, with the length to send
 * @fd: the file, which is closed afterwards, whatever this returns
 * @offset: where from
 *
 * Return: as fin_exchange_respond().
 */
int fin_exchange_respond_file(struct fin_exchange *exchange,
			      const struct fin_http_response *response, int fd, int64_t offset);

/**
 * fin_exchange_begin() - Send the head of a response whose body will come by fin_exchange_write().
 * @exchange: the exchange
 * @response: the response, whose body_len may be FIN_HTTP_UNKNOWN
 *
 * Return: 0; -FIN_EHEADER, -EINVAL or -ENOMEM, and then nothing is sent; or the error with which
 * the exchange had failed.
 */
int fin_exchange_begin(struct fin_exchange *exchange, const struct fin_http_response *response);

/**
 * fin_exchange_write() - Send a piece of a response's body.
 * @exchange: the exchange
 * @data: the bytes; copied
 * @len: how many
 *
 * Return: 0; FIN_HTTP_FULL; -EMSGSIZE beyond the announced length; -ENODATA if the response has no
 * body, as for HEAD; -EINVAL before fin_exchange_begin(); or the error with which the exchange has
 * failed. After any error, go on to fin_exchange_end().
 */
int fin_exchange_write(struct fin_exchange *exchange, const void *data, size_t len);

/**
 * fin_exchange_end() - End a response's body, and the exchange.
 * @exchange: the exchange. If its body is shorter than announced, this is fin_exchange_abort().
 */
void fin_exchange_end(struct fin_exchange *exchange);

/**
 * fin_exchange_end_with() - As fin_exchange_end(), with trailers.
 * @exchange: the exchange
 * @trailers: a list, or NULL. With HTTP/1.1 they are sent only if the body's length is
 *	FIN_HTTP_UNKNOWN, and with HTTP/1.0 never.
 *
 * Return: 0; or an error such as -FIN_EHEADER, and then this was fin_exchange_abort().
 */
int fin_exchange_end_with(struct fin_exchange *exchange, const struct fin_http_header *trailers);

/**
 * fin_exchange_abort() - End an exchange so that the client sees that it failed.
 * @exchange: the exchange. If no response was begun, the client gets a 500.
 */
void fin_exchange_abort(struct fin_exchange *exchange);

/**
 * fin_exchange_inform() - Send an interim response, such as 103. An HTTP/1.0 client gets none.
 * @exchange: the exchange
 * @status: 100, or from 102 to 199
 * @headers: a list, or NULL
 *
 * Return: as fin_exchange_begin().
 */
int fin_exchange_inform(struct fin_exchange *exchange, int status,
			const struct fin_http_header *headers);

/**
 * fin_exchange_can_upgrade() - Tell whether fin_exchange_upgrade() can switch to a protocol.
 * @exchange: the exchange
 * @protocol: such as "websocket", whatever its letter case
 *
 * Return: true if it is among the server's upgrades, an HTTP/1.1 request without a body has asked
 * for it with Connection and Upgrade, no response has begun, and the exchange has not failed.
 */
bool fin_exchange_can_upgrade(const struct fin_exchange *exchange, const char *protocol);

/**
 * fin_exchange_upgrade() - Answer with 101, and take over the connection.
 * @exchange: the exchange. Its watch ends, since @cb tells of a failure.
 * @protocol: for the Upgrade header
 * @headers: a list of further ones, or NULL
 * @cb: gets the stream once the 101 has gone; or the error with which the exchange has failed. The
 *	stream has no timeouts, and its first read gives what followed the request's head.
 * @ctx: its argument
 *
 * The handler still has to call fin_exchange_end(), in @cb or later. Until then the connection counts
 * against max_connections, and the head stays valid. The summary comes just before @cb. From then on
 * neither closing the server nor draining it touches the stream or waits for it.
 *
 * Return: the operation; -EINVAL unless fin_exchange_can_upgrade(), -EBUSY if long-lived exchanges
 * have their share of max_connections, -FIN_EHEADER or -ENOMEM, and then nothing is sent;
 * or the error with which the exchange had failed.
 */
fin_op fin_exchange_upgrade(struct fin_exchange *exchange, const char *protocol,
			    const struct fin_http_header *headers, fin_stream_cb cb, void *ctx);

/**
 * fin_exchange_watch() - Ask for an exchange's events.
 * @exchange: the exchange
 * @on_writable: called when there is room again after FIN_HTTP_FULL; and, if @on_failed is NULL,
 *	when the exchange fails, so that the next write tells. May be NULL.
 * @on_failed: gets the error, once, if the client leaves, its body is refused, or the server
 *	closes. With this set, a client that ends its output counts as having left. May be NULL.
 * @ctx: their argument
 *
 * Return: 0, or the error with which the exchange has failed already; then neither is called.
 */
int fin_exchange_watch(struct fin_exchange *exchange, fin_cb on_writable, fin_result_cb on_failed,
		       void *ctx);

/**
 * fin_exchange_read() - Read a request's body, sending "100 Continue" if the client waits for that.
 * @exchange: the exchange
 * @cb: gets each piece, and then 0; or an error, when the exchange has failed
 * @ctx: its argument
 *
 * Call it before the response is begun, or no 100 can be sent. A body that nobody reads is
 * discarded if it has a Content-Length of up to 64 KiB, and otherwise ends the connection.
 *
 * Return: 0; -EBUSY the second time; or the error with which the exchange has failed.
 */
int fin_exchange_read(struct fin_exchange *exchange, fin_read_cb cb, void *ctx);

/**
 * fin_exchange_read_all() - As fin_exchange_read(), in one piece.
 * @exchange: the exchange
 * @cb: gets the body, which lasts as long as the exchange; or an error
 * @ctx: its argument
 *
 * A process holds such bodies up to an eighth of the memory at hand. Beyond that the client gets 503,
 * and @cb -ENOMEM.
 *
 * Return: as fin_exchange_read().
 */
int fin_exchange_read_all(struct fin_exchange *exchange, fin_contents_cb cb, void *ctx);

/**
 * fin_exchange_pump() - As fin_exchange_read(), into a file, in bounded memory.
 * @exchange: the exchange, which the pump pauses and resumes. Ending it cancels the pump.
 * @fd: the file, which is not synced. fin_fs_close() waits for the callback.
 * @offset: where to, or FIN_POSITION
 * @max_len: a longer body fails with -EMSGSIZE; UINT64_MAX leaves only the server's max_body
 * @cb: gets the body's length, once all of it is written; or the error from writing, such as
 *	-ENOSPC; or that of the exchange, such as -FIN_EHANGUP for a body that is cut short
 * @ctx: its argument
 *
 * The handler still has to end the exchange. Unless that has failed, it can answer after an error.
 *
 * Return: the operation; -EMSGSIZE if Content-Length exceeds @max_len; -EBADF or -EINVAL; or an
 * error of fin_exchange_read(). A pump that is refused sends no "100 Continue".
 */
fin_op fin_exchange_pump(struct fin_exchange *exchange, int fd, int64_t offset, uint64_t max_len,
			 fin_result_cb cb, void *ctx);

/**
 * fin_exchange_pause() - Stop passing on the body, from this moment. That holds the client back.
 * @exchange: the exchange
 */
void fin_exchange_pause(struct fin_exchange *exchange);

/**
 * fin_exchange_resume() - Undo fin_exchange_pause().
 * @exchange: the exchange
 */
void fin_exchange_resume(struct fin_exchange *exchange);

/**
 * fin_exchange_peer() - Get the client's address.
 * @exchange: the exchange
 *
 * Return: its IP address without the port, or "unix"; valid as long as the exchange.
 */
const char *fin_exchange_peer(const struct fin_exchange *exchange);

/**
 * fin_exchange_is_secure() - Tell whether a request came over TLS.
 * @exchange: the exchange
 *
 * Return: true if so.
 */
bool fin_exchange_is_secure(const struct fin_exchange *exchange);

/**
 * fin_exchange_arrival() - Get the time at which the server saw a request's first byte.
 * @exchange: the exchange
 *
 * Return: a time to compare with fin_now(), as for fin_op_deadline_at().
 */
uint64_t fin_exchange_arrival(const struct fin_exchange *exchange);

/**
 * fin_exchange_trailers() - Get a request's trailers, once its whole body has been read.
 * @exchange: the exchange
 *
 * Return: a list, which may be empty, and is valid as long as the exchange.
 */
const struct fin_http_header *fin_exchange_trailers(const struct fin_exchange *exchange);

/**
 * fin_exchange_query() - Get a parameter of a request's query string, as fin_url_query() does.
 * @exchange: the exchange
 * @name: its name
 * @value: receives the decoded value, valid as long as the exchange; or NULL on failure
 *
 * Return: 0, -ENOENT, -FIN_EURL or -ENOMEM.
 */
int fin_exchange_query(struct fin_exchange *exchange, const char *name, const char **value);

/**
 * fin_exchange_alloc() - Take memory that lasts until the handler ends the exchange.
 * @exchange: the exchange
 * @size: how many bytes
 *
 * Return: the memory, zeroed, or NULL.
 */
void *fin_exchange_alloc(struct fin_exchange *exchange, size_t size);

/**
 * fin_exchange_set_data() - Attach a pointer of the handler's to an exchange.
 * @exchange: the exchange
 * @data: the pointer. The library's own handlers leave it alone.
 */
void fin_exchange_set_data(struct fin_exchange *exchange, void *data);

/**
 * fin_exchange_data() - Get what fin_exchange_set_data() attached.
 * @exchange: the exchange
 *
 * Return: the pointer, or NULL.
 */
void *fin_exchange_data(const struct fin_exchange *exchange);

/**
 * fin_exchange_stream() - Get an exchange's connection, for its addresses or fin_tls_openssl().
 * @exchange: the exchange. With HTTP/2, others may have the same connection at the same time.
 *
 * Return: the stream, which is not to be read, written or kept; NULL if the exchange has failed.
 */
struct fin_stream *fin_exchange_stream(const struct fin_exchange *exchange);

/**
 * fin_exchange_set_connection_state() - Attach the handler's state to an exchange's connection.
 * @exchange: the exchange
 * @state: the state, for all the connection's requests, which with HTTP/2 can run at once. An earlier
 *	one is the caller's again.
 * @destroy: gets it when the connection has closed or been upgraded, which may be before the handler
 *	has ended its last exchange; may be NULL
 *
 * Return: 0; or the error with which the exchange has failed, and then nothing is attached.
 */
int fin_exchange_set_connection_state(struct fin_exchange *exchange, void *state, fin_cb destroy);

/**
 * fin_exchange_connection_state() - Get what fin_exchange_set_connection_state() attached.
 * @exchange: any exchange of that connection
 *
 * Return: the state; NULL if there is none, or if the exchange has failed.
 */
void *fin_exchange_connection_state(const struct fin_exchange *exchange);

#ifdef __cplusplus
}
#endif

#endif
