// SPDX-License-Identifier: GPL-2.0
/* The far end of a connection: plain sockets on loopback. */
#include <errno.h>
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

/* Bind @fd to any free port of @held, and set *addr to that port of @offered. */
static int reserve_port(int fd, const char *held, const char *offered, struct fin_addr *addr)
{
	struct fin_addr bound;

	MUST(fin_addr_parse(&bound, held));
	MUST(bind(fd, &bound.sa, bound.len));
	MUST(getsockname(fd, &bound.sa, &bound.len));
	MUST(fin_addr_parse(addr, offered));
	addr->in.sin_port = htons(fin_addr_port(&bound));
	return fd;
}

/* The socket never listens, so nothing reaches it, and a listener that names the port can share it. */
int reserve_tcp_port(struct fin_addr *addr)
{
	int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bool has_ipv6 = fd >= 0;

	if (has_ipv6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	else
		fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	reserve_port(fd, has_ipv6 ? "[::]:0" : "0.0.0.0:0", "127.0.0.1:0", addr);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	return fd;
}

/*
 * A bound socket would take the datagrams. So it holds the port on the usual address, and the test
 * gets one on which nobody asks for a free port.
 */
int reserve_udp_port(struct fin_addr *addr)
{
	int fd = MUST(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	return reserve_port(fd, "127.0.0.1:0", "127.0.0.254:0", addr);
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

static bool get_ends(int fd, struct fin_addr *local, struct fin_addr *remote)
{
	*local = *remote = (struct fin_addr){ .len = sizeof(local->storage) };
	return !getsockname(fd, &local->sa, &local->len) &&
	       !getpeername(fd, &remote->sa, &remote->len);
}

/* One address is not enough, since a UDP socket can have the same port. */
int other_end_of(int fd)
{
	struct fin_addr ours, theirs, local, remote;

	if (!get_ends(fd, &ours, &theirs))
		return -ENOENT;
	for (int other = 0; other < 1024; other++) {
		if (get_ends(other, &local, &remote) &&
		    !memcmp(&local.sa, &theirs.sa, theirs.len) &&
		    !memcmp(&remote.sa, &ours.sa, ours.len))
			return other;
	}
	return -ENOENT;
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
