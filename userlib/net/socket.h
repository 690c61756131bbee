/* SPDX-License-Identifier: MIT */
/* What streams, listeners and UDP share: sockets, addresses, and waiting on a bound socket. */
#ifndef NET_SOCKET_H
#define NET_SOCKET_H

#include <netdb.h>

#include <finloop/addr.h>

#include "loop/handle.h"

/* "name:port" as a user typed it, taken apart. */
struct target {
	struct fin_addr addr; /* len is 0 if it needs a lookup */
	char host[256];	      /* in lower case */
	char service[32];
};

/* Calls ready() in each iteration in which the socket has input, while it is active. */
struct doorway {
	struct handle handle;
	int fd;
	int epoll_fd;
	struct io poll;
	void (*ready)(struct doorway *doorway);
};

/* addr.c */
int target_parse(struct target *target, const char *typed);
int target_parse_host(struct target *target, const char *typed);

/* socket.c */
int socket_set_nodelay(int fd);
bool socket_adopt(int fd);
int socket_open(const struct fin_addr *addr, int type);
int socket_open_bound(const struct fin_addr *addr, int type, unsigned int flags);
int socket_get(int fd, int option);
int socket_addr(int fd, struct fin_addr *addr);

/* connect_name.c */
bool connect_is_resolving(const struct fin_loop *loop, fin_op op);

/* doorway.c */
void *doorway_new(struct fin_loop *loop, const struct handle_type *type, size_t size, int fd,
		  int *err);
void doorway_arm(struct doorway *doorway);
void doorway_stop(struct handle *handle);
int doorway_fd(const struct handle *handle);
void doorway_release(struct handle *handle);

static inline bool doorway_is_open(const struct doorway *doorway)
{
	return doorway->handle.active && !loop_is_forked(doorway->handle.loop);
}

#endif
