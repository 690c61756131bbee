// SPDX-License-Identifier: MIT
/* UDP. A datagram leaves the kernel only on its way to the callback, so stopping holds none. */
#include <unistd.h>

#include <finloop/udp.h>

#include "loop/op.h"
#include "net/socket.h"

#define MAX_DATAGRAM   65535
#define RECEIVE_BUDGET 64

struct fin_udp {
	struct doorway doorway;
	fin_datagram_cb cb;
	void *ctx;
	struct list sends;
	char buf[MAX_DATAGRAM];
};

struct message {
	struct msghdr msg;
	struct iovec iov;
	struct fin_addr to;
};

/* Holds the socket. */
struct send_op {
	struct op op; /* its block is the message */
	struct fin_udp *udp;
	struct list link;
};

OP_FITS(struct send_op);

static void receive_some(struct doorway *doorway)
{
	struct fin_udp *udp = container_of(doorway, struct fin_udp, doorway);

	for (int n = 0; n < RECEIVE_BUDGET && doorway_is_open(doorway); n++) {
		struct fin_addr from = { .len = sizeof(from.storage) };
		ssize_t len = recvfrom(doorway->fd, udp->buf, MAX_DATAGRAM, 0, &from.sa, &from.len);

		if (len >= 0)
			udp->cb(udp->ctx, udp->buf, len, &from);
		else if (errno != EAGAIN)
			udp->cb(udp->ctx, NULL, -errno, NULL);
		else
			break;
		loop_after_callback(doorway->handle.loop);
	}
	doorway_arm(doorway);
}

static void udp_stop(struct handle *handle)
{
	struct list *pos;

	doorway_stop(handle);
	list_for_each(pos, &((struct fin_udp *)handle)->sends)
		op_abort(&container_of(pos, struct send_op, link)->op, -ECANCELED);
}

static const struct handle_type udp_type = {
	.name = "udp",
	.stop = udp_stop,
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
	list_init(&udp->sends);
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

static void sent(struct task *task)
{
	struct send_op *send = op_of(task);

	list_remove(&send->link);
	handle_put(&send->udp->doorway.handle);
	op_finish(&send->op, op_take_result(&send->op));
}

static const struct op_type send_type = { .name = "fin_udp_send", .abort = op_cancel_io };

fin_op fin_udp_send(struct fin_udp *udp, const struct fin_addr *to, const void *data, size_t len,
		    fin_result_cb cb, void *ctx)
{
	struct handle *handle = &udp->doorway.handle;
	int err = -FIN_ECLOSED;
	struct send_op *send = handle->closing ? NULL :
						 op_new(handle->loop, &send_type, sent, &err);
	struct message *message;

	if (!send)
		return err;
	message = block_get(&handle->loop->blocks, sizeof(*message));
	if (!message) {
		op_free(&send->op);
		return -ENOMEM;
	}
	message->iov = (struct iovec){ (void *)data, len };
	message->msg = (struct msghdr){ .msg_iov = &message->iov, .msg_iovlen = 1 };
	if (to) {
		message->to = *to;
		message->msg.msg_name = &message->to;
		message->msg.msg_namelen = to->len;
	}
	send->udp = udp;
	list_append(&udp->sends, &send->link);
	send->op.block = message;
	send->op.cb = cb;
	send->op.ctx = ctx;
	send->op.io.kind = IO_SENDMSG;
	send->op.io.fd = udp->doorway.fd;
	send->op.io.addr = message;
	handle_submit(handle, &send->op.io);
	return op_number(&send->op);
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
