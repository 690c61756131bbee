// SPDX-License-Identifier: MIT
/* A UDP socket: the handle, and every public call on it. */
#include <unistd.h>

#include "udp/udp.h"
#include "util/socket.h"

struct fin_udp {
	struct udp_socket socket;
	struct udp_receiver rx;
	struct udp_sender tx;
};

static struct fin_udp *to_udp(const struct handle *handle)
{
	return container_of(handle, struct fin_udp, socket.handle);
}

static void udp_stop(struct handle *handle)
{
	udp_receiver_stop(&to_udp(handle)->rx);
	udp_sender_stop(&to_udp(handle)->tx);
}

static int udp_fd(const struct handle *handle)
{
	return to_udp(handle)->socket.fd;
}

static void udp_release(struct handle *handle)
{
	udp_receiver_free(&to_udp(handle)->rx);
	loop_close_fd(handle->loop, to_udp(handle)->socket.fd);
	to_udp(handle)->socket.fd = -1;
}

static const struct handle_type udp_type = {
	.name = "udp",
	.stop = udp_stop,
	.fd = udp_fd,
	.release = udp_release,
};

/* Takes over @fd, unless it fails. */
static int udp_new(struct fin_loop *loop, struct fin_udp **result, int fd, bool is_adopted)
{
	int err;
	struct fin_udp *udp = handle_new(loop, &udp_type, sizeof(*udp), &err);

	if (!udp)
		return err;
	udp->socket.fd = fd;
	udp->socket.is_exposed = is_adopted;
	/* What is read ahead is lost to the socket's other readers if this one pauses or closes. */
	udp_receiver_init(&udp->rx, &udp->socket, !is_adopted);
	udp_sender_init(&udp->tx, &udp->socket);
	*result = udp;
	return 0;
}

int fin_udp_new(struct fin_loop *loop, struct fin_udp **udp, const struct fin_addr *addr,
		unsigned int flags)
{
	int err = -EAFNOSUPPORT;
	int fd = addr->sa.sa_family == AF_UNIX ? err : socket_open_bound(addr, SOCK_DGRAM, flags);

	if (fd < 0)
		return fd;
	err = udp_new(loop, udp, fd, false);
	if (err)
		close(fd);
	return err;
}

/* Every call on the socket has MSG_DONTWAIT, so O_NONBLOCK, which its other users share, is left. */
int fin_udp_adopt(struct fin_loop *loop, struct fin_udp **udp, int fd)
{
	int family = socket_get(fd, SO_DOMAIN), err;

	if (family < 0)
		return family;
	if ((family != AF_INET && family != AF_INET6) || socket_get(fd, SO_TYPE) != SOCK_DGRAM ||
	    socket_get(fd, SO_PROTOCOL) != IPPROTO_UDP)
		return -EPROTOTYPE;
	err = udp_new(loop, udp, fd, true);
	if (!err)
		socket_adopt(fd);
	return err;
}

void fin_udp_receive(struct fin_udp *udp, fin_datagram_cb cb, void *ctx)
{
	udp_receiver_set_callback(&udp->rx, cb, ctx);
}

fin_op fin_udp_send(struct fin_udp *udp, const struct fin_addr *to, const void *data, size_t len,
		    fin_result_cb cb, void *ctx)
{
	return udp_sender_queue(&udp->tx, to, data, len, cb, ctx);
}

int fin_udp_connect(struct fin_udp *udp, const struct fin_addr *peer)
{
	const struct fin_addr nobody = { .sa.sa_family = AF_UNSPEC, .len = sizeof(nobody.sa) };

	peer = peer ?: &nobody;
	return connect(udp->socket.fd, &peer->sa, peer->len) ? -errno : 0;
}

int fin_udp_set_membership(struct fin_udp *udp, const struct fin_addr *group, unsigned int ifindex,
			   bool member)
{
	const struct group_req request = { .gr_interface = ifindex, .gr_group = group->storage };
	int level = group->sa.sa_family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP;
	int option = member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP;

	return setsockopt(udp->socket.fd, level, option, &request, sizeof(request)) ? -errno : 0;
}

int fin_udp_addr(const struct fin_udp *udp, struct fin_addr *addr)
{
	return socket_addr(udp->socket.fd, addr);
}

int fin_udp_fd(const struct fin_udp *udp)
{
	__atomic_store_n(&((struct fin_udp *)udp)->socket.is_exposed, true, __ATOMIC_RELAXED);
	return udp->socket.fd;
}
