// SPDX-License-Identifier: MIT
/*
 * Receiving datagrams, in batches. Each packet of a batch gets a block that fits any datagram, from
 * the loop's cache, and gives it back after its callback. What a pause leaves over is held in order.
 */
#include <netinet/udp.h>
#include <string.h>

#include "udp/udp.h"

#define MAX_PACKET 65535
#define MIN_BATCH  2 /* A batch with room to spare shows that the socket is empty. */
#define MAX_BATCH  32
/* After this many callbacks, the socket is not read again until the loop has polled. */
#define RECEIVE_BUDGET 64
#define BACKOFF_NS     FIN_MS(20)
/* Every timestamp and counter that a user can ask for comes before UDP_GRO, and all must fit. */
#define CONTROL_SIZE 320

/* One datagram, or with UDP_GRO several from one sender, all of one size but for the last. */
struct packet {
	struct list link;
	uint32_t len;
	uint32_t datagram_len;
	uint32_t delivered; /* This many of its bytes have had their callback. */
	bool is_shrunk;
	struct fin_addr from;
	_Alignas(max_align_t) char data[];
};

struct batch {
	struct mmsghdr messages[MAX_BATCH];
	struct iovec iov[MAX_BATCH];
	struct packet *packets[MAX_BATCH];
	_Alignas(struct cmsghdr) char control[MAX_BATCH][CONTROL_SIZE];
};

static struct packet *to_packet(struct list *link)
{
	return container_of(link, struct packet, link);
}

static void free_packet(struct fin_udp *udp, struct packet *packet)
{
	list_remove(&packet->link);
	block_put(&udp->handle.loop->blocks, packet);
}

/* Returns how many packets there was memory for. */
static int prepare_batch(struct fin_udp *udp, struct batch *batch)
{
	int count;

	for (count = 0; count < udp->batch_size; count++) {
		struct packet *packet = block_get(&udp->handle.loop->blocks,
						  sizeof(*packet) + MAX_PACKET);

		if (!packet)
			break;
		batch->packets[count] = packet;
		batch->iov[count] = (struct iovec){ packet->data, MAX_PACKET };
		batch->messages[count].msg_hdr = (struct msghdr){
			.msg_name = &packet->from.storage,
			.msg_namelen = sizeof(packet->from.storage),
			.msg_iov = &batch->iov[count],
			.msg_iovlen = 1,
			.msg_control = batch->control[count],
			.msg_controllen = CONTROL_SIZE,
		};
	}
	return count;
}

/* Someone else may have set UDP_GRO, so this looks even if we have not. */
static uint32_t datagram_len(struct mmsghdr *message)
{
	struct msghdr *header = &message->msg_hdr;
	int len = 0;

	for (struct cmsghdr *each = CMSG_FIRSTHDR(header); each; each = CMSG_NXTHDR(header, each)) {
		if (each->cmsg_level == SOL_UDP && each->cmsg_type == UDP_GRO &&
		    each->cmsg_len == CMSG_LEN(sizeof(len)))
			memcpy(&len, CMSG_DATA(each), sizeof(len));
	}
	return len > 0 ? (uint32_t)len : message->msg_len;
}

static void hold_packet(struct fin_udp *udp, struct packet *packet, struct mmsghdr *message)
{
	socklen_t name_len = message->msg_hdr.msg_namelen;

	packet->len = message->msg_len;
	packet->datagram_len = datagram_len(message);
	packet->delivered = 0;
	packet->is_shrunk = false;
	packet->from.len = name_len;
	memset((char *)&packet->from.storage + name_len, 0,
	       sizeof(packet->from.storage) - name_len);
	list_append(&udp->held, &packet->link);
}

/*
 * UDP_GRO changes what every reader of the socket gets, so it is only for one that nobody else can
 * name. It is never cleared: packets that were queued would stay joined, with their size unknown.
 */
static void try_gro(struct fin_udp *udp)
{
	if (udp->has_tried_gro || udp_is_exposed(udp))
		return;
	udp->has_tried_gro = true;
	(void)setsockopt(udp->fd, SOL_UDP, UDP_GRO, &(int){ 1 }, sizeof(int));
}

/* Preparing a packet has a cost, so batches are only as large as the traffic calls for. */
static void adapt(struct fin_udp *udp, int received)
{
	if (udp->is_adopted || received <= 0)
		return;
	if (received == udp->batch_size && udp->batch_size < MAX_BATCH)
		udp->batch_size *= 2;
	else if (received <= udp->batch_size / 4 && udp->batch_size > MIN_BATCH)
		udp->batch_size /= 2;
	if (received > 1)
		try_gro(udp);
}

/* Returns how many packets it has added to udp->held, or an error; 0 if there is no memory. */
static int receive_batch(struct fin_udp *udp, bool *emptied)
{
	struct batch batch;
	int room = prepare_batch(udp, &batch), received;

	if (!room)
		return 0;
	udp->recv.buf = batch.messages;
	udp->recv.len = room;
	received = io_call_now(&udp->recv);
	udp->recv.buf = NULL;
	for (int i = 0; i < received; i++)
		hold_packet(udp, batch.packets[i], &batch.messages[i]);
	for (int i = room - 1; i >= 0 && i >= received; i--)
		block_put(&udp->handle.loop->blocks, batch.packets[i]);
	*emptied = received > 0 && received < room;
	adapt(udp, received);
	return received;
}

static void deliver_one(struct fin_udp *udp)
{
	struct packet *packet = to_packet(udp->held.next);
	size_t len = min_size(packet->datagram_len, packet->len - packet->delivered);
	char *data = packet->data + packet->delivered;

	/*
	 * A user may cast the bytes to a struct, so each datagram is aligned. It is moved back over
	 * bytes that have been delivered.
	 */
	if (packet->delivered % _Alignof(uint64_t))
		data = memmove(packet->data, data, len);
	udp->cb(udp->ctx, data, (ssize_t)len, &packet->from);
	packet->delivered += len;
	if (packet->delivered == packet->len)
		free_packet(udp, packet);
}

/* A pause may be long, so what is held moves to blocks of its own size, where memory allows. */
static void shrink_held(struct fin_udp *udp)
{
	for (struct list *pos = udp->held.next; pos != &udp->held; pos = pos->next) {
		struct packet *old = to_packet(pos), *packet;

		if (old->is_shrunk)
			continue;
		packet = block_copy(&udp->handle.loop->blocks, old, sizeof(*old) + old->len);
		if (!packet)
			return;
		packet->is_shrunk = true;
		list_append(pos, &packet->link);
		free_packet(udp, old);
		pos = &packet->link;
	}
}

static void wait_for_datagram(struct fin_udp *udp)
{
	struct handle *handle = &udp->handle;

	if (!handle->active)
		return;
	if (!list_empty(&udp->held))
		loop_defer(handle->loop, &udp->deliver);
	else if (!io_is_busy(&udp->recv) && !alarm_is_set(&udp->backoff))
		handle_submit(handle, &udp->recv);
}

/* Returns how many callbacks it has made, which is at most @budget. */
static int deliver_held(struct fin_udp *udp, int budget)
{
	int n;

	for (n = 0; n < budget && !list_empty(&udp->held) && handle_is_live(&udp->handle); n++) {
		deliver_one(udp);
		loop_after_callback(udp->handle.loop);
	}
	return n;
}

static void receive_some(struct fin_udp *udp)
{
	struct fin_loop *loop = udp->handle.loop;
	bool had_error = false, emptied = false;
	int n = deliver_held(udp, LOOP_BUDGET);

	while (n < RECEIVE_BUDGET && !emptied && handle_is_live(&udp->handle)) {
		int result = receive_batch(udp, &emptied);

		if (!result) {
			alarm_start(loop, &udp->backoff, BACKOFF_NS);
			break;
		}
		if (result == -EAGAIN) {
			if (!n || had_error)
				udp_drop_reported_error(udp);
			break;
		}
		if (result > 0) {
			n += deliver_held(udp, LOOP_BUDGET - n);
			continue;
		}
		had_error = true;
		n++;
		udp->cb(udp->ctx, NULL, result, NULL);
		loop_after_callback(loop);
	}
	wait_for_datagram(udp);
}

static void shrink_if_paused(struct fin_udp *udp)
{
	if (!udp->handle.active && !udp->handle.closing)
		shrink_held(udp);
}

static void datagram_arrived(struct task *task)
{
	struct fin_udp *udp = container_of(task, struct fin_udp, recv.task);
	int result = handle_take(&udp->handle, &udp->recv);

	/* The engine could not wait for the socket, and would fail again at once. */
	if (result < 0 && udp->handle.active) {
		alarm_start(udp->handle.loop, &udp->backoff, BACKOFF_NS);
		udp->cb(udp->ctx, NULL, result, NULL);
	}
	receive_some(udp);
	shrink_if_paused(udp);
}

static void deliver(struct task *task)
{
	struct fin_udp *udp = container_of(task, struct fin_udp, deliver);

	deliver_held(udp, LOOP_BUDGET);
	wait_for_datagram(udp);
	shrink_if_paused(udp);
}

static void try_again(struct alarm *alarm)
{
	wait_for_datagram(container_of(alarm, struct fin_udp, backoff));
}

void udp_input_init(struct fin_udp *udp)
{
	udp->recv = (struct io){ .kind = IO_RECVMMSG, .hints = IO_LONG_LIVED, .fd = udp->fd };
	task_init(&udp->recv.task, datagram_arrived);
	task_init(&udp->deliver, deliver);
	alarm_init(&udp->backoff, try_again);
	list_init(&udp->held);
	/* What is read ahead is lost to the socket's other readers if this one pauses or closes. */
	udp->batch_size = udp->is_adopted ? 1 : MIN_BATCH;
}

void udp_input_stop(struct fin_udp *udp)
{
	handle_set_active(&udp->handle, false);
	task_unqueue(&udp->deliver);
	alarm_stop(udp->handle.loop, &udp->backoff);
	io_cancel(&udp->handle.loop->io, &udp->recv);
}

void udp_input_free(struct fin_udp *udp)
{
	while (!list_empty(&udp->held))
		free_packet(udp, to_packet(udp->held.next));
}

void fin_udp_receive(struct fin_udp *udp, fin_datagram_cb cb, void *ctx)
{
	udp->cb = cb;
	udp->ctx = ctx;
	handle_set_active(&udp->handle, cb && !udp->handle.closing);
	wait_for_datagram(udp);
}
