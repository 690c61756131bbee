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

static struct fin_loop *loop_of(const struct udp_receiver *rx)
{
	return rx->socket->handle.loop;
}

static struct packet *to_packet(struct list *link)
{
	return container_of(link, struct packet, link);
}

static void free_packet(struct udp_receiver *rx, struct packet *packet)
{
	list_remove(&packet->link);
	block_put(&loop_of(rx)->blocks, packet);
}

/* Returns how many packets there was memory for. */
static int prepare_batch(struct udp_receiver *rx, struct batch *batch)
{
	int count;

	for (count = 0; count < rx->batch_size; count++) {
		struct packet *packet = block_get(&loop_of(rx)->blocks,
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

static void hold_packet(struct udp_receiver *rx, struct packet *packet, struct mmsghdr *message)
{
	socklen_t name_len = message->msg_hdr.msg_namelen;

	packet->len = message->msg_len;
	packet->datagram_len = datagram_len(message);
	packet->delivered = 0;
	packet->is_shrunk = false;
	packet->from.len = name_len;
	memset((char *)&packet->from.storage + name_len, 0,
	       sizeof(packet->from.storage) - name_len);
	list_append(&rx->held, &packet->link);
}

/*
 * UDP_GRO changes what every reader of the socket gets, so it is only for one that nobody else can
 * name. It is never cleared: packets that were queued would stay joined, with their size unknown.
 */
static void try_gro(struct udp_receiver *rx)
{
	if (rx->has_tried_gro || udp_is_exposed(rx->socket))
		return;
	rx->has_tried_gro = true;
	(void)setsockopt(rx->socket->fd, SOL_UDP, UDP_GRO, &(int){ 1 }, sizeof(int));
}

/* Preparing a packet has a cost, so batches are only as large as the traffic calls for. */
static void adapt(struct udp_receiver *rx, int received)
{
	if (!rx->reads_ahead || received <= 0)
		return;
	if (received == rx->batch_size && rx->batch_size < MAX_BATCH)
		rx->batch_size *= 2;
	else if (received <= rx->batch_size / 4 && rx->batch_size > MIN_BATCH)
		rx->batch_size /= 2;
	if (received > 1)
		try_gro(rx);
}

/* Returns how many packets it has added to rx->held, or an error; 0 if there is no memory. */
static int receive_batch(struct udp_receiver *rx, bool *emptied)
{
	struct batch batch;
	int room = prepare_batch(rx, &batch), received;

	if (!room)
		return 0;
	rx->io.buf = batch.messages;
	rx->io.len = room;
	received = io_call_now(&rx->io);
	rx->io.buf = NULL;
	for (int i = 0; i < received; i++)
		hold_packet(rx, batch.packets[i], &batch.messages[i]);
	for (int i = room - 1; i >= 0 && i >= received; i--)
		block_put(&loop_of(rx)->blocks, batch.packets[i]);
	*emptied = received > 0 && received < room;
	adapt(rx, received);
	return received;
}

static void deliver_one(struct udp_receiver *rx)
{
	struct packet *packet = to_packet(rx->held.next);
	size_t len = min_size(packet->datagram_len, packet->len - packet->delivered);
	char *data = packet->data + packet->delivered;

	/*
	 * A user may cast the bytes to a struct, so each datagram is aligned. It is moved back over
	 * bytes that have been delivered.
	 */
	if (packet->delivered % _Alignof(uint64_t))
		data = memmove(packet->data, data, len);
	rx->cb(rx->ctx, data, (ssize_t)len, &packet->from);
	packet->delivered += len;
	if (packet->delivered == packet->len)
		free_packet(rx, packet);
}

/* A pause may be long, so what is held moves to blocks of its own size, where memory allows. */
static void shrink_held(struct udp_receiver *rx)
{
	for (struct list *pos = rx->held.next; pos != &rx->held; pos = pos->next) {
		struct packet *old = to_packet(pos), *packet;

		if (old->is_shrunk)
			continue;
		packet = block_copy(&loop_of(rx)->blocks, old, sizeof(*old) + old->len);
		if (!packet)
			return;
		packet->is_shrunk = true;
		list_append(pos, &packet->link);
		free_packet(rx, old);
		pos = &packet->link;
	}
}

static void wait_for_datagram(struct udp_receiver *rx)
{
	struct handle *handle = &rx->socket->handle;

	if (!handle->active)
		return;
	if (!list_empty(&rx->held))
		loop_defer(handle->loop, &rx->deliver);
	else if (!io_is_busy(&rx->io) && !alarm_is_set(&rx->backoff))
		handle_submit(handle, &rx->io);
}

/* Returns how many callbacks it has made, which is at most @budget. */
static int deliver_held(struct udp_receiver *rx, int budget)
{
	int n;

	for (n = 0; n < budget && !list_empty(&rx->held) && handle_is_live(&rx->socket->handle);
	     n++) {
		deliver_one(rx);
		loop_after_callback(loop_of(rx));
	}
	return n;
}

static void receive_some(struct udp_receiver *rx)
{
	struct fin_loop *loop = loop_of(rx);
	bool had_error = false, emptied = false;
	int n = deliver_held(rx, LOOP_BUDGET);

	while (n < RECEIVE_BUDGET && !emptied && handle_is_live(&rx->socket->handle)) {
		int result = receive_batch(rx, &emptied);

		if (!result) {
			alarm_start(loop, &rx->backoff, BACKOFF_NS);
			break;
		}
		if (result == -EAGAIN) {
			if (!n || had_error)
				udp_drop_reported_error(rx->socket);
			break;
		}
		if (result > 0) {
			n += deliver_held(rx, LOOP_BUDGET - n);
			continue;
		}
		had_error = true;
		n++;
		rx->cb(rx->ctx, NULL, result, NULL);
		loop_after_callback(loop);
	}
	wait_for_datagram(rx);
}

static void shrink_if_paused(struct udp_receiver *rx)
{
	if (!rx->socket->handle.active && !rx->socket->handle.closing)
		shrink_held(rx);
}

static void datagram_arrived(struct task *task)
{
	struct udp_receiver *rx = container_of(task, struct udp_receiver, io.task);
	int result = handle_take(&rx->socket->handle, &rx->io);

	/* The engine could not wait for the socket, and would fail again at once. */
	if (result < 0 && rx->socket->handle.active) {
		alarm_start(loop_of(rx), &rx->backoff, BACKOFF_NS);
		rx->cb(rx->ctx, NULL, result, NULL);
	}
	receive_some(rx);
	shrink_if_paused(rx);
}

static void deliver(struct task *task)
{
	struct udp_receiver *rx = container_of(task, struct udp_receiver, deliver);

	deliver_held(rx, LOOP_BUDGET);
	wait_for_datagram(rx);
	shrink_if_paused(rx);
}

static void try_again(struct alarm *alarm)
{
	wait_for_datagram(container_of(alarm, struct udp_receiver, backoff));
}

void udp_receiver_init(struct udp_receiver *rx, struct udp_socket *socket, bool reads_ahead)
{
	rx->socket = socket;
	rx->io = (struct io){ .kind = IO_RECVMMSG, .hints = IO_LONG_LIVED, .fd = socket->fd };
	task_init(&rx->io.task, datagram_arrived);
	task_init(&rx->deliver, deliver);
	alarm_init(&rx->backoff, try_again);
	list_init(&rx->held);
	rx->reads_ahead = reads_ahead;
	rx->batch_size = reads_ahead ? MIN_BATCH : 1;
}

void udp_receiver_set_callback(struct udp_receiver *rx, fin_datagram_cb cb, void *ctx)
{
	rx->cb = cb;
	rx->ctx = ctx;
	handle_set_active(&rx->socket->handle, cb && !rx->socket->handle.closing);
	wait_for_datagram(rx);
}

void udp_receiver_stop(struct udp_receiver *rx)
{
	handle_set_active(&rx->socket->handle, false);
	task_unqueue(&rx->deliver);
	alarm_stop(loop_of(rx), &rx->backoff);
	io_cancel(&loop_of(rx)->io, &rx->io);
}

void udp_receiver_free(struct udp_receiver *rx)
{
	while (!list_empty(&rx->held))
		free_packet(rx, to_packet(rx->held.next));
}
