// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "util/socket.h"

static int socket_set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value)) ? -errno : 0;
}

int socket_get(int fd, int option)
{
	socklen_t len = sizeof(int);
	int value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &len) ? -errno : value;
}

bool socket_is_tcp(int fd)
{
	return socket_get(fd, SO_PROTOCOL) == IPPROTO_TCP;
}

/* A number that no other socket has had since the system started, or 0 if @fd is no socket. */
uint64_t socket_cookie(int fd)
{
	uint64_t cookie;

	return getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) }) ?
		       0 :
		       cookie;
}

int socket_addr(int fd, struct fin_addr *addr)
{
	*addr = (struct fin_addr){ .len = sizeof(addr->storage) };
	return getsockname(fd, &addr->sa, &addr->len) ? -errno : 0;
}

int socket_peer_addr(int fd, struct fin_addr *addr)
{
	*addr = (struct fin_addr){ .len = sizeof(addr->storage) };
	return getpeername(fd, &addr->sa, &addr->len) ? -errno : 0;
}

/* Fails unless it is TCP. Our sockets start with it set, because writes are gathered already. */
int socket_set_nodelay(int fd, bool nodelay)
{
	return socket_set(fd, IPPROTO_TCP, TCP_NODELAY, nodelay);
}

/* Returns 0 unless it is TCP. */
size_t socket_segment_size(int fd)
{
	int size;

	return getsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &size, &(socklen_t){ sizeof(size) }) ? 0 :
											      size;
}

bool socket_uses_bbr(int fd)
{
	char name[3];

	return !getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){ sizeof(name) }) &&
	       !memcmp(name, "bbr", sizeof(name));
}

/* Send any acknowledgement that TCP is delaying. With an even value, later ones are delayed as before. */
void socket_acknowledge_now(int fd)
{
	socket_set(fd, IPPROTO_TCP, TCP_QUICKACK, 2);
}

/* For calls that have no MSG_DONTWAIT. Anyone who has a copy of the descriptor can clear the flag. */
bool socket_would_block(int fd)
{
	return !(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

/* Make close() send a reset, and discard what the kernel has yet to deliver. */
void socket_reset_on_close(int fd)
{
	const struct linger reset = { .l_onoff = 1 };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
}

/*
 * Give someone else's stream socket the defaults of socket_open(). Standard input and output stay
 * open across an exec, as children expect. Returns whether it is TCP.
 */
bool socket_adopt(int fd)
{
	if (fd > STDERR_FILENO)
		fcntl(fd, F_SETFD, FD_CLOEXEC);
	return !socket_set_nodelay(fd, true);
}

int socket_open(const struct fin_addr *addr, int type)
{
	int fd = socket(addr->sa.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -errno;
	if (type == SOCK_STREAM && addr->sa.sa_family != AF_UNIX)
		socket_set_nodelay(fd, true);
	return fd;
}

int socket_bind(int fd, const struct fin_addr *addr, int type, unsigned int flags)
{
	/* For TCP this only lets a port in TIME_WAIT be bound again. For UDP it would share it. */
	int err = type == SOCK_STREAM ? socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) : 0;

	if (!err && addr->sa.sa_family == AF_INET6)
		err = socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, !!(flags & FIN_BIND_IPV6_ONLY));
	if (!err && (flags & FIN_BIND_REUSE_PORT))
		err = socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	if (!err && (flags & FIN_BIND_BROADCAST))
		err = socket_set(fd, SOL_SOCKET, SO_BROADCAST, 1);
	return err ?: bind(fd, &addr->sa, addr->len) ? -errno : 0;
}

int socket_open_bound(const struct fin_addr *addr, int type, unsigned int flags)
{
	int fd, err;

	if (flags & ~(FIN_BIND_IPV6_ONLY | FIN_BIND_REUSE_PORT | FIN_BIND_BROADCAST))
		return -EINVAL;
	fd = socket_open(addr, type);
	if (fd < 0)
		return fd;
	err = socket_bind(fd, addr, type, flags);
	if (err)
		close(fd);
	return err ?: fd;
}

static int in_units(uint64_t time_ns, uint64_t unit_ns)
{
	uint64_t units = time_ns / unit_ns + !!(time_ns % unit_ns);

	return units > INT_MAX ? INT_MAX : (int)units;
}

static int set_unless_zero(int fd, int option, int value)
{
	return value ? socket_set(fd, IPPROTO_TCP, option, value) : 0;
}

int socket_set_keepalive(int fd, uint64_t idle_ns, uint64_t interval_ns, unsigned int count)
{
	int err;

	if (idle_ns == FIN_NEVER)
		return socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 0);
	err = set_unless_zero(fd, TCP_KEEPIDLE, in_units(idle_ns, FIN_SEC(1)));
	err = err ?: set_unless_zero(fd, TCP_KEEPINTVL, in_units(interval_ns, FIN_SEC(1)));
	err = err ?: set_unless_zero(fd, TCP_KEEPCNT, (int)count);
	return err ?: socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

int socket_set_user_timeout(int fd, uint64_t timeout_ns)
{
	return socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT,
			  timeout_ns == FIN_NEVER ? 0 : in_units(timeout_ns, FIN_MS(1)));
}
