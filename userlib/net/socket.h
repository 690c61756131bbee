/* SPDX-License-Identifier: MIT */
/* What streams, listeners and UDP share: addresses, and making sockets. */
#ifndef NET_SOCKET_H
#define NET_SOCKET_H

#include <netdb.h>

#include <finloop/addr.h>

#include "loop/handle.h"

/* "name:port" as a user typed it, taken apart. */
struct target {
	struct fin_addr addr; /* Its len is 0 if the host is a name, which needs a lookup. */
	char host[256];	      /* It is in lower case. */
	char service[32];
};

/* addr.c */
int target_parse(struct target *target, const char *input);
int target_parse_host(struct target *target, const char *input);
bool addr_equal(const struct fin_addr *a, const struct fin_addr *b);

/* socket.c */
int socket_set_nodelay(int fd);
bool socket_adopt(int fd);
int socket_open(const struct fin_addr *addr, int type);
int socket_bind(int fd, const struct fin_addr *addr, int type, unsigned int flags);
int socket_open_bound(const struct fin_addr *addr, int type, unsigned int flags);
int socket_set_keepalive(int fd, uint64_t idle_ns, uint64_t interval_ns, unsigned int count);
void socket_reset_on_close(int fd);
int socket_get(int fd, int option);
uint64_t socket_cookie(int fd);
int socket_addr(int fd, struct fin_addr *addr);

#endif
