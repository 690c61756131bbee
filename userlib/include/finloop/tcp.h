/* SPDX-License-Identifier: MIT */
/* Making streams: TCP over IPv4 and IPv6. Nagle's algorithm is off on all of them. */
#ifndef FINLOOP_TCP_H
#define FINLOOP_TCP_H

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * struct fin_listen_opts - Options of fin_listen().
 * @size: see FIN_OPTS()
 * @backlog: connections that may wait to be accepted (as many as net.core.somaxconn allows)
 * @flags: FIN_LISTEN_IPV6_ONLY, without which "[::]" takes IPv4 connections too
 */
struct fin_listen_opts {
	size_t size;
	uint32_t backlog;
	uint32_t flags;
};

#define FIN_LISTEN_IPV6_ONLY 0x1U

/**
 * fin_listen() - Accept connections.
 * @loop: the loop
 * @listener: receives the listener, which is a handle
 * @addr: where. With port 0 the kernel picks one: see fin_listener_addr().
 * @opts: options, or NULL
 * @cb: gets each connection. When descriptors or memory run out it gets that error, once; the
 *	listener then backs off, and resumes by itself.
 * @ctx: its argument
 *
 * Return: 0; an error of socket(2), bind(2) or listen(2); -EINVAL, -ENOMEM, -FIN_ECLOSED or
 * -FIN_EFORKED.
 */
int fin_listen(struct fin_loop *loop, struct fin_listener **listener, const struct fin_addr *addr,
	       const struct fin_listen_opts *opts, fin_stream_cb cb, void *ctx);

/**
 * fin_connect() - Open a connection.
 * @loop: the loop
 * @addr: where to; copied
 * @cb: gets the stream, or an error of connect(2)
 * @ctx: its argument
 *
 * Return: the operation, or an error of socket(2).
 */
fin_op fin_connect(struct fin_loop *loop, const struct fin_addr *addr, fin_stream_cb cb, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
