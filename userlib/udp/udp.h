/* SPDX-License-Identifier: MIT */
/* The inside of a UDP socket. udp.c has the handle, udp_receive.c its input, and udp_send.c its output. */
#ifndef NET_UDP_H
#define NET_UDP_H

#include <finloop/udp.h>

#include "io/socket.h"
#include "loop/handle.h"

struct fin_udp {
	struct handle handle;
	int fd;
	bool is_adopted;
	bool is_exposed; /* The user has had the descriptor, and may share it or set its options. */

	struct io recv;
	fin_datagram_cb cb;
	void *ctx;
	struct list held;     /* Packets that have left the kernel and await their callbacks. */
	struct task deliver;  /* It goes on with those after a pause, or when over the budget. */
	struct alarm backoff; /* It is set after a lack of memory, or a wait that has failed. */
	int batch_size;
	bool has_tried_gro;

	struct io send;	   /* It is in flight while sends wait for room in the socket. */
	struct list sends; /* Those that the kernel has not taken, oldest first. */
	struct task flush;
	bool can_segment;	  /* The kernel has UDP_SEGMENT, and the user had not set it. */
	unsigned int unsegmented; /* After a refusal, this many more datagrams go one by one. */
};

/* The flag is atomic because fin_udp_fd() takes a const socket, so any thread may be calling it. */
static inline bool udp_is_exposed(const struct fin_udp *udp)
{
	return __atomic_load_n(&udp->is_exposed, __ATOMIC_RELAXED);
}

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

/* udp_receive.c */
void udp_input_init(struct fin_udp *udp);
void udp_input_stop(struct fin_udp *udp);
void udp_input_free(struct fin_udp *udp);

/* udp_send.c */
void udp_output_init(struct fin_udp *udp);
void udp_output_stop(struct fin_udp *udp);

#endif
