/* SPDX-License-Identifier: MIT */
/* Datagram sockets. One is a handle, active while it receives. */
#ifndef FINLOOP_UDP_H
#define FINLOOP_UDP_H

#include <finloop/addr.h>
#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_udp;

/**
 * typedef fin_datagram_cb - A datagram has arrived, or an error. Either way more may follow.
 * @ctx: the pointer that was given with it
 * @data: its bytes, valid until the callback returns; NULL with an error
 * @len: how many, which may be 0; or an error, such as -ECONNREFUSED on a connected socket
 * @from: the sender; NULL with an error
 *
 * With IP_RECVERR set on fin_udp_fd(), the callback may read the error's details with MSG_ERRQUEUE.
 * If it does not, they are discarded.
 */
typedef void (*fin_datagram_cb)(void *ctx, const void *data, ssize_t len,
				const struct fin_addr *from);

/**
 * fin_udp_new() - Create a UDP socket.
 * @loop: the loop
 * @udp: receives it
 * @addr: what to bind it to; port 0 for any
 * @flags: FIN_BIND_IPV6_ONLY, FIN_BIND_REUSE_PORT, FIN_BIND_BROADCAST or 0
 *
 * Return: 0; an error of socket(2) or bind(2); -EINVAL, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_udp_new(struct fin_loop *loop, struct fin_udp **udp, const struct fin_addr *addr,
		unsigned int flags);

/**
 * fin_udp_adopt() - As fin_udp_new(), on a socket that is open already, as from systemd.
 * @loop: the loop
 * @udp: receives it
 * @fd: the socket, blocking or not, which on success is the handle's. Unless it is a standard
 *	descriptor, it is closed by an exec.
 *
 * Other processes may go on using the socket. Its options and O_NONBLOCK stay as they are, and
 * nothing is read ahead of the callback, so a pause or a close leaves the rest to them.
 *
 * Return: 0; -EPROTOTYPE if it is not UDP; -EBADF, -ENOTSOCK, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_udp_adopt(struct fin_loop *loop, struct fin_udp **udp, int fd);

/**
 * fin_udp_receive() - Start or stop receiving.
 * @udp: the socket
 * @cb: gets each datagram, whole; NULL stops that from this moment, and they wait in order: the
 *	rest of the current batch in the handle, and later ones in the kernel
 * @ctx: its argument
 */
void fin_udp_receive(struct fin_udp *udp, fin_datagram_cb cb, void *ctx);

/**
 * fin_udp_send() - Send a datagram, after those sent before on the same socket.
 * @udp: the socket
 * @to: where; copied. NULL on a connected socket.
 * @data: the bytes, lent until the callback
 * @len: how many
 * @cb: gets @len, or an error of sendmsg(2)
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_udp_send(struct fin_udp *udp, const struct fin_addr *to, const void *data, size_t len,
		    fin_result_cb cb, void *ctx);

/**
 * fin_udp_connect() - Send to one peer by default, and receive only from it.
 * @udp: the socket
 * @peer: the peer, or NULL to undo that, which also gives up a port that the kernel picked
 *
 * Return: 0, or an error of connect(2).
 */
int fin_udp_connect(struct fin_udp *udp, const struct fin_addr *peer);

/**
 * fin_udp_set_membership() - Join or leave a multicast group.
 * @udp: the socket
 * @group: its address; the port is ignored
 * @ifindex: on which interface, or 0 for the kernel to choose
 * @member: true to join
 *
 * Return: 0, or an error of setsockopt(2).
 */
int fin_udp_set_membership(struct fin_udp *udp, const struct fin_addr *group, unsigned int ifindex,
			   bool member);

/**
 * fin_udp_addr() - Get the address that a socket is bound to, with the port that it got.
 * @udp: the socket
 * @addr: receives it
 *
 * Return: 0, or an error of getsockname(2).
 */
int fin_udp_addr(const struct fin_udp *udp, struct fin_addr *addr);

/**
 * fin_udp_fd() - Get the descriptor, for other socket options.
 * @udp: the socket, which keeps it
 *
 * After this call the library does not set UDP_GRO on the socket. So if anything else is to read
 * the socket, get the descriptor before the loop first receives from it.
 *
 * Return: the descriptor.
 */
int fin_udp_fd(const struct fin_udp *udp);

#ifdef __cplusplus
}
#endif

#endif
