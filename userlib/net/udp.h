/* SPDX-License-Identifier: MIT */
/* The inside of a UDP socket. udp.c has the handle and its input, and udp_send.c its output. */
#ifndef NET_UDP_H
#define NET_UDP_H

#include <finloop/udp.h>

#include "net/socket.h"

#define MAX_DATAGRAM 65535

struct fin_udp {
	struct handle handle;
	int fd;

	struct io recv;
	fin_datagram_cb cb;
	void *ctx;

	struct io send;	   /* It is in flight while sends wait for room in the socket. */
	struct list sends; /* Those that the kernel has not taken, oldest first. */
	struct task flush;

	char buf[MAX_DATAGRAM];
};

/*
 * With IP_RECVERR an error is both returned by the next call and kept in the socket's error queue,
 * where it keeps the socket ready until it is read. Call this when a call has just returned -EAGAIN,
 * so that the oldest error has been reported and the user has had the chance to read it. Removing
 * it makes the kernel report the next.
 */
static inline void udp_drop_reported_error(struct fin_udp *udp)
{
	(void)recvmsg(udp->fd, &(struct msghdr){ 0 }, MSG_ERRQUEUE);
}

/* udp_send.c */
void udp_output_init(struct fin_udp *udp);
void udp_output_stop(struct fin_udp *udp);

#endif
