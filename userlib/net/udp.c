// SPDX-License-Identifier: MIT
/* UDP. A datagram leaves the kernel only on its way to the callback, so stopping holds none. */
#include <unistd.h>

#include "net/udp.h"

#define RECEIVE_BUDGET 64

/*
 * With IP_RECVERR an error is both returned by the next call and kept in the socket's error queue,
 * where it keeps the socket ready until it is read. Call this when a call has just returned -EAGAIN,
 * so that the oldest has been reported and the user has had the chance to read it. Taking it makes
 * the kernel report the next.
 */
void udp_drop_reported_error(struct fin_udp *udp)
{
	recvmsg(udp->doorway.fd, &(struct msghdr){ 0 }, MSG_ERRQUEUE);
}

static void receive_some(struct doorway *doorway)
{
	struct fin_udp *udp = container_of(doorway, struct fin_udp, doorway);
	bool had_error = false;

	for (int n = 0; n < RECEIVE_BUDGET && doorway_is_open(doorway); n++) {
		struct fin_addr from = { .len = sizeof(from.storage) };
		ssize_t len = recvfrom(doorway->fd, udp->buf, MAX_DATAGRAM, 0, &from.sa, &from.len);

		if (len < 0 && errno == EAGAIN) {
			if (!n || had_error)
				udp_drop_reported_error(udp);
			break;
		}
		had_error |= len < 0;
		if (len < 0)
			udp->cb(udp->ctx, NULL, -errno, NULL);
		else
			udp->cb(udp->ctx, udp->buf, len, &from);
		loop_after_callback(doorway->handle.loop);
	}
	doorway_arm(doorway);
}

static void udp_stop(struct handle *handle)
{
	doorway_stop(handle);
	udp_output_stop((struct fin_udp *)handle);
}

static const struct handle_type udp_type = {
	.name = "udp",
	.stop = udp_stop,
	.fd = doorway_fd,
	.release = doorway_release,
};

int fin_udp_new(struct fin_loop *loop, struct fin_udp **result, const struct fin_addr *addr,
		unsigned int flags)
{
	int err = -EAFNOSUPPORT;
	int fd = addr->sa.sa_family == AF_UNIX ? err : socket_open_bound(addr, SOCK_DGRAM, flags);
	struct fin_udp *udp;

	if (fd < 0)
		return fd;
	udp = doorway_new(loop, &udp_type, sizeof(*udp), fd, &err);
	if (!udp) {
		close(fd);
		return err;
	}
	udp->doorway.ready = receive_some;
	udp_output_init(udp);
	*result = udp;
	return 0;
}

void fin_udp_receive(struct fin_udp *udp, fin_datagram_cb cb, void *ctx)
{
	udp->cb = cb;
	udp->ctx = ctx;
	handle_set_active(&udp->doorway.handle, cb && !udp->doorway.handle.closing);
	doorway_arm(&udp->doorway);
}

int fin_udp_connect(struct fin_udp *udp, const struct fin_addr *peer)
{
	const struct fin_addr nobody = { .sa.sa_family = AF_UNSPEC, .len = sizeof(nobody.sa) };

	peer = peer ?: &nobody;
	return connect(udp->doorway.fd, &peer->sa, peer->len) ? -errno : 0;
}

int fin_udp_set_membership(struct fin_udp *udp, const struct fin_addr *group, unsigned int ifindex,
			   bool member)
{
	const struct group_req request = { .gr_interface = ifindex, .gr_group = group->storage };
	int level = group->sa.sa_family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP;
	int option = member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP;

	return setsockopt(udp->doorway.fd, level, option, &request, sizeof(request)) ? -errno : 0;
}

int fin_udp_addr(const struct fin_udp *udp, struct fin_addr *addr)
{
	return socket_addr(udp->doorway.fd, addr);
}

int fin_udp_fd(const struct fin_udp *udp)
{
	return udp->doorway.fd;
}
