// SPDX-License-Identifier: MIT
/* UDP. A datagram is received just before its callback, so stopping loses none. */
#include <unistd.h>

#include "net/udp.h"

#define RECEIVE_BUDGET 64

static struct fin_udp *to_udp(const struct handle *handle)
{
	return container_of(handle, struct fin_udp, handle);
}

static void wait_for_datagram(struct fin_udp *udp)
{
	if (udp->handle.active && !io_is_busy(&udp->recv))
		handle_submit(&udp->handle, &udp->recv);
}

/* Returns the length of the datagram, which is in udp->buf, or an error. */
static int receive_one(struct fin_udp *udp, struct fin_addr *from)
{
	struct msghdr message = {
		.msg_name = &from->storage,
		.msg_namelen = sizeof(from->storage),
		.msg_iov = &(struct iovec){ udp->buf, MAX_DATAGRAM },
		.msg_iovlen = 1,
	};
	int len;

	udp->recv.buf = &message;
	len = io_call_now(&udp->recv);
	udp->recv.buf = NULL;
	from->len = message.msg_namelen;
	return len;
}

static void receive_some(struct fin_udp *udp)
{
	bool had_error = false;

	for (int n = 0; n < RECEIVE_BUDGET && handle_is_live(&udp->handle); n++) {
		struct fin_addr from = { 0 };
		int len = receive_one(udp, &from);

		if (len == -EAGAIN) {
			if (!n || had_error)
				udp_drop_reported_error(udp);
			break;
		}
		had_error |= len < 0;
		udp->cb(udp->ctx, len < 0 ? NULL : udp->buf, len, len < 0 ? NULL : &from);
		loop_after_callback(udp->handle.loop);
	}
}

static void datagram_arrived(struct task *task)
{
	struct fin_udp *udp = container_of(task, struct fin_udp, recv.task);
	int result = handle_take(&udp->handle, &udp->recv);

	if (result < 0 && udp->handle.active)
		udp->cb(udp->ctx, NULL, result, NULL);
	receive_some(udp);
	wait_for_datagram(udp);
}

static void udp_stop(struct handle *handle)
{
	handle_set_active(handle, false);
	io_cancel(&handle->loop->io, &to_udp(handle)->recv);
	udp_output_stop(to_udp(handle));
}

static int udp_fd(const struct handle *handle)
{
	return to_udp(handle)->fd;
}

static void udp_release(struct handle *handle)
{
	loop_close_fd(handle->loop, to_udp(handle)->fd);
	to_udp(handle)->fd = -1;
}

static const struct handle_type udp_type = {
	.name = "udp",
	.stop = udp_stop,
	.fd = udp_fd,
	.release = udp_release,
};

int fin_udp_new(struct fin_loop *loop, struct fin_udp **result, const struct fin_addr *addr,
		unsigned int flags)
{
	int err = -EAFNOSUPPORT;
	int fd = addr->sa.sa_family == AF_UNIX ? err : socket_open_bound(addr, SOCK_DGRAM, flags);
	struct fin_udp *udp;

	if (fd < 0)
		return fd;
	udp = handle_new(loop, &udp_type, sizeof(*udp), &err);
	if (!udp) {
		close(fd);
		return err;
	}
	udp->fd = fd;
	udp->recv = (struct io){ .kind = IO_RECVMSG, .hints = IO_LONG_LIVED, .fd = fd };
	task_init(&udp->recv.task, datagram_arrived);
	udp_output_init(udp);
	*result = udp;
	return 0;
}

void fin_udp_receive(struct fin_udp *udp, fin_datagram_cb cb, void *ctx)
{
	udp->cb = cb;
	udp->ctx = ctx;
	handle_set_active(&udp->handle, cb && !udp->handle.closing);
	wait_for_datagram(udp);
}

int fin_udp_connect(struct fin_udp *udp, const struct fin_addr *peer)
{
	const struct fin_addr nobody = { .sa.sa_family = AF_UNSPEC, .len = sizeof(nobody.sa) };

	peer = peer ?: &nobody;
	return connect(udp->fd, &peer->sa, peer->len) ? -errno : 0;
}

int fin_udp_set_membership(struct fin_udp *udp, const struct fin_addr *group, unsigned int ifindex,
			   bool member)
{
	const struct group_req request = { .gr_interface = ifindex, .gr_group = group->storage };
	int level = group->sa.sa_family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP;
	int option = member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP;

	return setsockopt(udp->fd, level, option, &request, sizeof(request)) ? -errno : 0;
}

int fin_udp_addr(const struct fin_udp *udp, struct fin_addr *addr)
{
	return socket_addr(udp->fd, addr);
}

int fin_udp_fd(const struct fin_udp *udp)
{
	return udp->fd;
}
