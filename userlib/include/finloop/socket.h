/* SPDX-License-Identifier: MIT */
/* Making streams from sockets, TCP or Unix, and setting their options. */
#ifndef FINLOOP_SOCKET_H
#define FINLOOP_SOCKET_H

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_listener;

/**
 * struct fin_listen_opts - Options of fin_listen().
 * @size: see FIN_OPTS()
 * @backlog: connections that may wait to be accepted (as many as net.core.somaxconn allows)
 * @flags: FIN_BIND_IPV6_ONLY and FIN_BIND_REUSE_PORT
 * @mode: the permissions of a Unix socket's file, such as 0660, whatever the umask is. They hold before
 *	anyone can connect, which takes write permission. For other addresses it must be 0.
 */
struct fin_listen_opts {
	size_t size;
	uint32_t backlog;
	uint32_t flags;
	uint64_t mode;
};

/**
 * fin_listen() - Accept connections.
 * @loop: the loop
 * @listener: receives the listener, which is a handle
 * @addr: where. With port 0 the kernel picks one: see fin_listener_addr(). The file of a Unix
 *	socket must not exist, and is removed when the listener closes.
 * @opts: options, or NULL
 * @cb: gets each connection. When descriptors or memory run out it gets that error, once; the
 *	listener then backs off, and resumes by itself. Connections that fail while they wait are skipped.
 * @ctx: its argument
 *
 * Return: 0; an error of socket(2), bind(2) or listen(2); -EINVAL, -ENOMEM, -FIN_ECLOSED or
 * -FIN_EFORKED.
 */
int fin_listen(struct fin_loop *loop, struct fin_listener **listener, const struct fin_addr *addr,
	       const struct fin_listen_opts *opts, fin_stream_cb cb, void *ctx);

/**
 * fin_listener_adopt() - As fin_listen(), on a socket that is listening already, as from systemd.
 * @loop: the loop
 * @listener: receives the listener
 * @fd: the socket, which on success is the listener's, and gets the defaults of one that
 *	fin_listen() makes: it does not block, is closed by an exec, and its connections have no delay
 * @cb: as for fin_listen()
 * @ctx: its argument
 *
 * Return: 0; -EINVAL if it is not listening; -EBADF, -ENOTSOCK, -EMFILE, -ENOMEM, -FIN_ECLOSED or
 * -FIN_EFORKED.
 */
int fin_listener_adopt(struct fin_loop *loop, struct fin_listener **listener, int fd,
		       fin_stream_cb cb, void *ctx);

/**
 * fin_listener_pause() - Leave new connections in the backlog, from this moment.
 * @listener: the listener, which is then not active
 */
void fin_listener_pause(struct fin_listener *listener);

/**
 * fin_listener_resume() - Undo fin_listener_pause().
 * @listener: the listener
 */
void fin_listener_resume(struct fin_listener *listener);

/**
 * fin_listener_drain() - As fin_close(), but first pass on the connections in the backlog.
 * @listener: the listener, paused or not
 *
 * Closing a listening socket resets the connections that wait in it, whose clients take them for
 * open. Here its callback gets them, just before the socket closes and the close callback runs.
 *
 * If a listener from fin_listen() is paused and has a backlog, it lets no new connection join that.
 * It passes the others on whenever it is resumed, and closes after the last.
 */
void fin_listener_drain(struct fin_listener *listener);

/**
 * fin_listener_addr() - Get the address that a listener is bound to, with the port that it got.
 * @listener: the listener
 * @addr: receives it
 *
 * Return: 0, or an error of getsockname(2).
 */
int fin_listener_addr(const struct fin_listener *listener, struct fin_addr *addr);

/**
 * fin_connect() - Open a connection.
 * @loop: the loop
 * @addr: where to; copied
 * @cb: gets the stream, or an error of connect(2): -EAGAIN if a Unix socket's backlog is full
 * @ctx: its argument
 *
 * Return: the operation, or an error of socket(2).
 */
fin_op fin_connect(struct fin_loop *loop, const struct fin_addr *addr, fin_stream_cb cb, void *ctx);

/**
 * fin_connect_from() - As fin_connect(), from a chosen address.
 * @loop: the loop
 * @local: where from, usually with port 0; or NULL for any
 * @addr: where to
 * @cb: as for fin_connect()
 * @ctx: its argument
 *
 * Return: the operation, or an error of socket(2) or bind(2).
 */
fin_op fin_connect_from(struct fin_loop *loop, const struct fin_addr *local,
			const struct fin_addr *addr, fin_stream_cb cb, void *ctx);

/**
 * fin_connect_name() - Look up a name, and connect to whichever of its addresses answers first.
 * @loop: the loop
 * @target: as for fin_resolve(), with a port
 * @cb: gets the stream; or the error of the lookup, or else of the first address tried
 * @ctx: its argument
 *
 * Addresses are tried in the resolver's order, alternating IPv6 and IPv4. Each starts when the last
 * has failed or has had 250 ms, and earlier ones go on. If the name server is slow to answer for
 * one family, the other's addresses are tried meanwhile, and the rest are added when they arrive.
 *
 * Return: the operation, or -FIN_EADDRESS.
 */
fin_op fin_connect_name(struct fin_loop *loop, const char *target, fin_stream_cb cb, void *ctx);

/**
 * struct fin_connect_opts - What to do to a socket before it connects.
 * @size: see FIN_OPTS()
 * @local: where to connect from, usually with port 0; or zeroed for any
 * @configure: gets each new socket, before it is bound, to set options such as SO_RCVBUF or SO_MARK.
 *	It returns 0, or a negative error for that connect. It is called at once, also from inside the
 *	call that connects, and must not call the library. May be NULL.
 * @ctx: its first argument
 */
struct fin_connect_opts {
	size_t size;
	struct fin_addr local;
	int (*configure)(void *ctx, int fd, const struct fin_addr *peer);
	void *ctx;
};

/**
 * fin_connect_with() - As fin_connect(), with options.
 * @loop: the loop
 * @addr: where to
 * @opts: options, or NULL
 * @cb: as for fin_connect()
 * @ctx: its argument
 *
 * Return: the operation, or an error of socket(2), bind(2) or the configure function.
 */
fin_op fin_connect_with(struct fin_loop *loop, const struct fin_addr *addr,
			const struct fin_connect_opts *opts, fin_stream_cb cb, void *ctx);

/**
 * fin_connect_name_with() - As fin_connect_name(), with options for each address that is tried.
 * @loop: the loop
 * @target: where to
 * @opts: options, or NULL; copied
 * @cb: as for fin_connect_name()
 * @ctx: its argument
 *
 * Return: the operation, or -FIN_EADDRESS.
 */
fin_op fin_connect_name_with(struct fin_loop *loop, const char *target,
			     const struct fin_connect_opts *opts, fin_stream_cb cb, void *ctx);

/**
 * fin_stream_local_addr() - Get the address of our end of a connection.
 * @stream: the stream
 * @addr: receives it
 *
 * Return: 0, or an error of getsockname(2).
 */
int fin_stream_local_addr(const struct fin_stream *stream, struct fin_addr *addr);

/**
 * fin_stream_peer_addr() - Get the address of the other end.
 * @stream: the stream
 * @addr: receives it
 *
 * Return: 0, or an error of getpeername(2).
 */
int fin_stream_peer_addr(const struct fin_stream *stream, struct fin_addr *addr);

/**
 * fin_stream_set_nodelay() - Turn Nagle's algorithm off or on.
 * @stream: a TCP stream. It starts with no delay, since writes are gathered anyway.
 * @nodelay: true for off
 *
 * Return: 0, or an error of setsockopt(2).
 */
int fin_stream_set_nodelay(struct fin_stream *stream, bool nodelay);

/**
 * fin_stream_set_keepalive() - Have TCP probe a silent peer, and fail with -ETIMEDOUT if gone.
 * @stream: a TCP stream
 * @idle_ns: silence before the first probe; FIN_NEVER for no probes
 * @interval_ns: between probes
 * @count: how many may go unanswered
 *
 * Times are rounded up to seconds. Zero leaves a setting as it is, at first the system's.
 *
 * Return: 0, or an error of setsockopt(2).
 */
int fin_stream_set_keepalive(struct fin_stream *stream, uint64_t idle_ns, uint64_t interval_ns,
			     unsigned int count);

/**
 * fin_stream_set_user_timeout() - Have TCP fail with -ETIMEDOUT if data goes unacknowledged.
 * @stream: a TCP stream
 * @timeout_ns: for this long, rounded up to milliseconds; 0 or FIN_NEVER for the system's rule
 *
 * Return: 0, or an error of setsockopt(2).
 */
int fin_stream_set_user_timeout(struct fin_stream *stream, uint64_t timeout_ns);

#ifdef __cplusplus
}
#endif

#endif
