/* SPDX-License-Identifier: MIT */
/* The inside of a UDP socket. udp.c has the handle and its input, and udp_send.c its output. */
#ifndef NET_UDP_H
#define NET_UDP_H

#include <finloop/udp.h>

#include "net/socket.h"

#define MAX_DATAGRAM 65535

struct fin_udp {
	struct doorway doorway;
	fin_datagram_cb cb;
	void *ctx;

	struct list sends; /* Those that the kernel has not taken, oldest first. */
	struct task flush;
	struct io writable; /* A poll, in flight while sends wait for room. */

	char buf[MAX_DATAGRAM];
};

/* udp.c */
void udp_drop_reported_error(struct fin_udp *udp);

/* udp_send.c */
void udp_output_init(struct fin_udp *udp);
void udp_output_stop(struct fin_udp *udp);

#endif
