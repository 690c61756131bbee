/* SPDX-License-Identifier: MIT */
/*
 * The parts of a UDP socket. The receiver and the sender each have state of their own, and know
 * only the socket below them. udp.c puts the three together as a struct fin_udp.
 */
#ifndef UDP_UDP_H
#define UDP_UDP_H

#include <finloop/udp.h>

#include "loop/handle.h"

struct udp_socket {
	struct handle handle;
	int fd;
	bool is_exposed; /* The user has had the descriptor, and may share it or set its options. */
};

/* The flag is atomic because fin_udp_fd() takes a const socket, so any thread may be calling it. */
static inline bool udp_is_exposed(const struct udp_socket *socket)
{
	return __atomic_load_n(&socket->is_exposed, __ATOMIC_RELAXED);
}

/*
 * With IP_RECVERR an error is both returned by the next call and kept in the socket's error queue,
 * where it keeps the socket ready until it is read. Call this when a call has just returned -EAGAIN,
 * so that the oldest error has been reported and the user has had the chance to read it. Removing
 * it makes the kernel report the next.
 */
static inline void udp_drop_reported_error(const struct udp_socket *socket)
{
	(void)recvmsg(socket->fd, &(struct msghdr){ 0 }, MSG_ERRQUEUE);
}

/* Only receive.c uses the members. */
struct udp_receiver {
	struct udp_socket *socket;
	struct io io;
	fin_datagram_cb cb;
	void *ctx;
	struct list held;     /* Packets that have left the kernel and await their callbacks. */
	struct task deliver;  /* It goes on with those after a pause, or when over the budget. */
	struct alarm backoff; /* It is set after a lack of memory, or a wait that has failed. */
	int batch_size;
	bool reads_ahead; /* If not, a batch is always one packet. */
	bool has_tried_gro;
};

void udp_receiver_init(struct udp_receiver *rx, struct udp_socket *socket, bool reads_ahead);
void udp_receiver_set_callback(struct udp_receiver *rx, fin_datagram_cb cb, void *ctx);
void udp_receiver_stop(struct udp_receiver *rx);
void udp_receiver_free(struct udp_receiver *rx);

/* Only send.c uses the members. */
struct udp_sender {
	struct udp_socket *socket;
	struct io io;	   /* It is in flight while sends wait for room in the socket. */
	struct list sends; /* Those that the kernel has not taken, oldest first. */
	struct task flush;
	bool can_segment;	  /* The kernel has UDP_SEGMENT, and the user had not set it. */
	unsigned int unsegmented; /* After a refusal, this many more datagrams go one by one. */
};

void udp_sender_init(struct udp_sender *tx, struct udp_socket *socket);
fin_op udp_sender_queue(struct udp_sender *tx, const struct fin_addr *to, const void *data,
			size_t len, fin_result_cb cb, void *ctx);
void udp_sender_stop(struct udp_sender *tx);

#endif
