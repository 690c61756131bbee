// SPDX-License-Identifier: GPL-2.0
/* The far end of a connection: plain sockets on loopback. */
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "support.h"

void set_option(int fd, int level, int option, int value)
{
	MUST(setsockopt(fd, level, option, &value, sizeof(value)));
}

int peer_listen(struct fin_addr *addr, const char *where)
{
	int fd;

	MUST(fin_addr_parse(addr, where));
	fd = MUST(socket(addr->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (addr->sa.sa_family != AF_UNIX)
		set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	MUST(bind(fd, &addr->sa, addr->len));
	MUST(listen(fd, 4096));
	MUST(getsockname(fd, &addr->sa, &addr->len));
	return fd;
}

int peer_connect(const struct fin_addr *addr)
{
	int fd = MUST(socket(addr->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));

	if (addr->sa.sa_family != AF_UNIX)
		set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	MUST(connect(fd, &addr->sa, addr->len));
	return fd;
}

void peer_pair(int fds[2], const char *where)
{
	struct fin_addr addr;
	int listener = peer_listen(&addr, where);

	fds[0] = peer_connect(&addr);
	fds[1] = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	close(listener);
}

void peer_reset(int fd)
{
	const struct linger reset = { .l_onoff = 1 };

	MUST(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)));
	close(fd);
}

/*
 * The receiver's buffer still holds a whole loopback segment. With less, TCP would stall on its
 * timers.
 */
void shrink_buffers(int sender, int receiver)
{
	set_option(sender, SOL_SOCKET, SO_SNDBUF, 4096);
	set_option(receiver, SOL_SOCKET, SO_RCVBUF, 128 << 10);
}

int tcp_state(int fd)
{
	struct tcp_info info;
	socklen_t len = sizeof(info);

	MUST(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len));
	return info.tcpi_state;
}

/* No event tells of a change of state. */
bool await_state(int fd, int state)
{
	uint64_t start_ns = fin_now();

	while (tcp_state(fd) != state && fin_now() - start_ns < WAIT_LIMIT_NS)
		usleep(200);
	return tcp_state(fd) == state;
}

bool await_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, WAIT_LIMIT_NS / FIN_MS(1)) >
	       0;
}

bool is_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}
