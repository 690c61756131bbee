/* SPDX-License-Identifier: MIT */
/* A client of HTTP/1.1 and HTTP/2, on the pool. Part of libfinloop-http. */
#ifndef FINLOOP_HTTP_CLIENT_H
#define FINLOOP_HTTP_CLIENT_H

#include <finloop/http.h>
#include <finloop/pool.h>
#include <finloop/tls.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_http_client;
struct fin_http_login;

/**
 * struct fin_http_client_opts - Options of fin_http_client_new(). FIN_NEVER turns a time off.
 * @size: see FIN_OPTS()
 * @pool: for its pool, without hooks. Here by default the lease timeout is off, and the acquire
 *	timeout is @stall_timeout_ns. The connect timeout holds under a longer deadline too.
 * @tls: a client's settings, for https (the system's authorities, loaded at the first use)
 * @timeout_ns: the deadline that each request starts with (30 s)
 * @stall_timeout_ns: a request also fails with -ETIME if the server takes or sends nothing
 *	for this long, when it is its turn (never)
 * @max_head: most bytes in the head of a response, and in its interim ones together (64 KiB)
 * @max_body: most bytes of a body that is collected, for want of an on_body (16 MiB)
 * @flags: FIN_HTTP_RETRY_UNREAD, for every request that does not have FIN_HTTP_NO_RETRY
 */
struct fin_http_client_opts {
	size_t size;
	const struct fin_pool_opts *pool;
	struct fin_tls *tls;
	uint64_t timeout_ns;
	uint64_t stall_timeout_ns;
	uint64_t max_head;
	uint64_t max_body;
	uint64_t flags;
};

/**
 * fin_http_client_new() - Create a client, which is a handle. Closing it cancels its requests.
 * @loop: the loop, which only its requests keep alive
 * @client: receives it
 * @opts: options, or NULL
 *
 * Return: 0, -EINVAL, or an error of fin_pool_new().
 */
int fin_http_client_new(struct fin_loop *loop, struct fin_http_client **client,
			const struct fin_http_client_opts *opts);

/**
 * fin_http_client_pool() - Get a client's pool, for its statistics and limits.
 * @client: the client, which must be open. It keeps the pool: do not close or drain that.
 *
 * A target's route with the key "" carries its plain requests, or its https requests under the
 * client's own settings, whichever come first. fin_http_client_route() finds the route of any
 * request. fin_route_set_state() is the caller's to use on all of them.
 *
 * Return: the pool.
 */
struct fin_pool *fin_http_client_pool(const struct fin_http_client *client);

/**
 * fin_http_login_new() - Create a login, which keeps the connections that one user signs in.
 * @login: receives it, for the requests of one loop
 *
 * NTLM, Negotiate, Nego2 and Kerberos sign in a connection and not a request. So a connection that
 * has carried such credentials, or such a challenge with a token, is never shared again. If the
 * request has a login, and the origin has ever named such a scheme in a response, the connection is
 * kept for that login's later requests on the same route, outside the pool's limits. Otherwise it is
 * closed. The caller makes the tokens.
 *
 * Return: 0 or -ENOMEM.
 */
int fin_http_login_new(struct fin_http_login **login);

/**
 * fin_http_login_free() - Give up a login, and close its connections, each when its request ends.
 * @login: the login, or NULL. It may outlast its clients and its loop.
 */
void fin_http_login_free(struct fin_http_login *login);

/**
 * enum fin_http_stage - How far a request had come.
 * @FIN_HTTP_ROOM: waiting for room in the pool, or at a server that has refused the request
 * @FIN_HTTP_RESOLVE: looking up the name
 * @FIN_HTTP_CONNECT: connecting
 * @FIN_HTTP_TLS: in the handshake
 * @FIN_HTTP_SEND: sending the request
 * @FIN_HTTP_WAIT: waiting for the head of the response
 * @FIN_HTTP_BODY: receiving its body
 * @FIN_HTTP_DONE: all the way
 */
enum fin_http_stage {
	FIN_HTTP_ROOM,
	FIN_HTTP_RESOLVE,
	FIN_HTTP_CONNECT,
	FIN_HTTP_TLS,
	FIN_HTTP_SEND,
	FIN_HTTP_WAIT,
	FIN_HTTP_BODY,
	FIN_HTTP_DONE,
};

/**
 * enum fin_http_fate - What the server may have seen of a request, counting a retry.
 * @FIN_HTTP_NOT_SENT: nothing, so it is safe to repeat
 * @FIN_HTTP_POSSIBLY_PROCESSED: some or all of it, and no byte of a response came
 * @FIN_HTTP_RESPONSE_BEGUN: enough to begin answering
 */
enum fin_http_fate {
	FIN_HTTP_NOT_SENT,
	FIN_HTTP_POSSIBLY_PROCESSED,
	FIN_HTTP_RESPONSE_BEGUN,
};

/**
 * struct fin_http_result - How a request ended.
 * @error: 0 if a whole response came, whatever its status. -ETIME for a deadline, -FIN_EHANGUP if
 *	the server closed too soon, -FIN_EHTTP for a malformed response, -EMSGSIZE for one over a
 *	limit, -FIN_EREFUSED, or an error of the pool, of TLS or of the socket.
 * @stage: where it ended
 * @fate: whether a failed request may have had an effect
 * @retried: whether it was tried again
 * @message: the error, the stage and the fate in one line; "" on success
 * @head: of the response, or NULL if that did not come
 * @body: the body and then a NUL; "" on failure, or if on_body has had it
 * @body_len: its length
 * @unread: true if the request failed, and TCP showed that the server had closed before it arrived,
 *	each time that it was sent. That is strong evidence and not proof, so @fate is still
 *	FIN_HTTP_POSSIBLY_PROCESSED. See fin_pool_check_unread().
 * @stream: after a 101, the connection, which is now the caller's to close; otherwise NULL. It has
 *	left the pool and has no timeouts. Its first read gives what followed the head.
 * @trailers: those of the response, as a list that may be empty
 */
struct fin_http_result {
	int error;
	enum fin_http_stage stage;
	enum fin_http_fate fate;
	bool retried;
	const char *message;
	const struct fin_http_head *head;
	const char *body;
	size_t body_len;
	bool unread;
	struct fin_stream *stream;
	const struct fin_http_header *trailers;
};

/**
 * typedef fin_http_cb - The end of a request. No other callback of the request follows it.
 * @ctx: the pointer that was given with it
 * @result: valid, with all that it points to, until the callback returns
 */
typedef void (*fin_http_cb)(void *ctx, const struct fin_http_result *result);

/**
 * struct fin_http_request - A request. All but @url is optional, and all but @body is copied.
 * @size: see FIN_OPTS()
 * @method: such as "POST" ("GET")
 * @url: as for fin_url_parse(). Spaces and bytes beyond ASCII in its path are percent-encoded.
 * @target: a path and query, or "*", to send in place of the URL's
 * @headers: a list. Host is the URL's unless it is given here.
 * @body: lent until the last callback; NULL with @on_writable
 * @body_len: its length, which with @on_writable may be FIN_HTTP_UNKNOWN
 * @flags: FIN_HTTP_IDEMPOTENT, FIN_HTTP_OWN_NAMES, FIN_HTTP_CLOSE_AT_DEADLINE, and
 *	FIN_HTTP_NO_RETRY or FIN_HTTP_RETRY_UNREAD; FIN_HTTP_H2C
 * @tls: other settings than the client's. Connections are shared only under the same ones.
 * @connect_to: where to connect in place of the URL's host and port, such as "unix:/run/app.sock".
 *	It may be a list, as for fin_pool_route(). Host and the name for TLS are still the URL's, or
 *	with FIN_HTTP_OWN_NAMES those of the entry that is chosen ("localhost" for a Unix socket).
 * @on_writable: makes the body a streamed one. Called when fin_http_write() can begin, and when it
 *	can go on after FIN_HTTP_FULL.
 * @on_interim: gets each 1xx head but a 101, valid until it returns
 * @on_head: gets the head of the response, valid until the last callback returns
 * @on_body: gets each piece of the response's body, valid until it returns
 * @upgrade: a protocol to ask for, such as "websocket". The request can then have no body and no
 *	Upgrade header of its own. If the answer is not a 101, the connection is closed after it,
 *	unless the answer is a step of a handshake for @login.
 * @login: from fin_http_login_new(). The request takes an idle connection of that login if there is
 *	one, and otherwise one on which nobody has signed in.
 */
struct fin_http_request {
	size_t size;
	const char *method;
	const char *url;
	const char *target;
	const struct fin_http_header *headers;
	const void *body;
	uint64_t body_len;
	uint64_t flags;
	struct fin_tls *tls;
	const char *connect_to;
	fin_cb on_writable;
	void (*on_interim)(void *ctx, const struct fin_http_head *head);
	void (*on_head)(void *ctx, const struct fin_http_head *head);
	void (*on_body)(void *ctx, const void *data, size_t len);
	const char *upgrade;
	struct fin_http_login *login;
};

#define FIN_HTTP_IDEMPOTENT 0x1U /* safe to repeat, like GET, HEAD, PUT, DELETE, OPTIONS, TRACE */
#define FIN_HTTP_NO_RETRY   0x2U /* not to be repeated once sent, whatever the method */

#define FIN_HTTP_RETRY_UNREAD 0x4U /* to be repeated if the server had closed before it arrived */
#define FIN_HTTP_OWN_NAMES    0x8U /* each entry of connect_to is addressed by its own name */

#define FIN_HTTP_CLOSE_AT_DEADLINE \
	0x10U /* a missed deadline closes the connection, as a cancel does */

#define FIN_HTTP_H2C 0x20U /* the server of an http URL is known to speak HTTP/2 */

/**
 * fin_http_send() - Make a request.
 * @client: the client
 * @request: the request
 * @cb: its last callback; may be NULL
 * @ctx: the argument of all its callbacks
 *
 * If the connection is lost it is tried once more, on a new one: when nothing was sent, or when it
 * is idempotent, on_writable has not been called and no byte of a response came. With
 * FIN_HTTP_RETRY_UNREAD, so is any request that fin_pool_check_unread() finds unread, unless more
 * than 64 KiB of a streamed body had been written. fin_op_deadline() replaces the client's timeout,
 * and covers every stage and the retry. Redirects are not followed.
 *
 * If the deadline passes after the whole request was sent, @cb gets -ETIME at once. The client then
 * reads and drops up to 64 KiB of the response, in the time that fin_pool_await_late() gives, and
 * reuses the connection. That keeps no loop alive. To tell the server to stop, close the connection
 * with fin_op_cancel() or FIN_HTTP_CLOSE_AT_DEADLINE.
 *
 * HTTP/2 is used if TLS selects it, or with FIN_HTTP_H2C, except for an upgrade or a login. There a
 * deadline or a cancel resets the request's stream and keeps the connection. A request that the server
 * says it has not processed is sent again whatever its method, unless it has FIN_HTTP_NO_RETRY.
 *
 * Return: the operation; -FIN_EURL; -FIN_EHEADER for a bad method, target, header or protocol;
 * -EINVAL; or an error of fin_pool_route().
 */
fin_op fin_http_send(struct fin_http_client *client, const struct fin_http_request *request,
		     fin_http_cb cb, void *ctx);

/**
 * fin_http_client_route() - Find or create the route that a request would take, and send nothing.
 * @client: the client
 * @route: receives it, valid until fin_route_put() or until the client is closed
 * @request: of which only the url, tls, connect_to, FIN_HTTP_OWN_NAMES and FIN_HTTP_H2C count
 *
 * Use it for the route's limits and statistics. Connections that are kept warm for an https URL
 * have done their handshake.
 *
 * Return: 0, -FIN_EURL, -EINVAL, or an error of fin_pool_route() or fin_tls_new().
 */
int fin_http_client_route(struct fin_http_client *client, struct fin_route **route,
			  const struct fin_http_request *request);

/**
 * fin_http_get() - Fetch a URL.
 * @client: the client
 * @url: the URL
 * @cb: gets the whole response
 * @ctx: its argument
 *
 * Return: as fin_http_send().
 */
fin_op fin_http_get(struct fin_http_client *client, const char *url, fin_http_cb cb, void *ctx);

/**
 * fin_http_write() - Send a piece of a streamed body.
 * @client: the client
 * @op: the request
 * @data: the bytes; copied
 * @len: how many
 *
 * Return: 0; FIN_HTTP_FULL; -EAGAIN before on_writable; -EMSGSIZE beyond the announced length;
 * -EINVAL if the body is not open; or -EPIPE if no more is wanted, and the last callback tells why.
 */
int fin_http_write(struct fin_http_client *client, fin_op op, const void *data, size_t len);

/**
 * fin_http_end() - End a streamed body.
 * @client: the client
 * @op: the request, which fails with -ENODATA if its body is shorter than announced
 *
 * Return: as fin_http_write().
 */
int fin_http_end(struct fin_http_client *client, fin_op op);

/**
 * fin_http_end_with() - As fin_http_end(), with trailers.
 * @client: the client
 * @op: the request
 * @trailers: a list, or NULL. With HTTP/1.1 they are sent only if the body's length is
 *	FIN_HTTP_UNKNOWN.
 *
 * Return: as fin_http_end(); or -FIN_EHEADER or -ENOMEM, and then the body is still open.
 */
int fin_http_end_with(struct fin_http_client *client, fin_op op,
		      const struct fin_http_header *trailers);

/**
 * fin_http_pause() - Stop calling on_body, from this moment. That holds the server back.
 * @client: the client
 * @op: the request, whose deadline runs on. If it has ended, nothing happens.
 */
void fin_http_pause(struct fin_http_client *client, fin_op op);

/**
 * fin_http_resume() - Undo fin_http_pause().
 * @client: the client
 * @op: the request. If it has ended, nothing happens.
 */
void fin_http_resume(struct fin_http_client *client, fin_op op);

#ifdef __cplusplus
}
#endif

#endif
