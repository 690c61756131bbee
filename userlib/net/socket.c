// SPDX-License-Identifier: MIT
/* Making sockets and setting their options: calls that never block, so they are made directly. */
#include <netinet/tcp.h>

#include "net/stream.h"

int socket_set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value)) ? -errno : 0;
}

/* Writes are gathered already, so Nagle's algorithm would only add delay. */
int socket_open(const struct fin_addr *addr)
{
	int fd = socket(addr->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -errno;
	socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	return fd;
}
