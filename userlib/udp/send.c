// SPDX-License-Identifier: MIT
/*
 * Sending datagrams, in order. Sends that each waited for room by themselves would overtake one
 * another, so they share one queue, whose head goes to the kernel in batches before the loop polls.
 * Neighbours in the queue with one address and size form a run, which is one message with
 * UDP_SEGMENT: it crosses the network stack once, and is cut into its datagrams at the end.
 */
#include <netinet/udp.h>
#include <string.h>

#include "loop/op.h"
#include "udp/udp.h"
#include "util/socket.h"

#define MAX_MESSAGES  64
#define MAX_DATAGRAMS 256
#define MAX_RUN	      64    /* Linux 6.1 takes no more. */
#define MAX_RUN_BYTES 65000 /* With any headers, a run has to fit an IP packet. */
/* A refusal may be about one path or one size, so runs are tried again after this many datagrams. */
#define RETRY_AFTER 1024

/* A send is queued by op.io.task.link, and holds the handle. op.block is its address, or NULL. */
struct send_op {
	struct op op;
	struct handle *handle;
	struct iovec bytes;
	ssize_t result;
	bool is_queued;
};

OP_FITS(struct send_op);

/* Each datagram has one iovec, so a message's msg_iovlen is the length of its run. */
struct batch {
	struct mmsghdr messages[MAX_MESSAGES];
	struct iovec iov[MAX_DATAGRAMS];
	_Alignas(struct cmsghdr) char control[MAX_MESSAGES][CMSG_SPACE(sizeof(uint16_t))];
	unsigned int nr_messages;
	unsigned int nr_datagrams;
};

static void report(struct task *task)
{
	struct send_op *send = op_of(task);

	handle_put(send->handle);
	op_finish(&send->op, send->result);
}

static void finish(struct send_op *send, ssize_t result)
{
	send->result = result;
	send->is_queued = false;
	task_unqueue(&send->op.io.task);
	loop_defer(send->op.loop, &send->op.io.task);
}

static bool same_destination(const struct fin_addr *a, const struct fin_addr *b)
{
	if (!a || !b)
		return a == b;
	return a->len == b->len && a->len <= sizeof(a->storage) &&
	       !memcmp(&a->storage, &b->storage, a->len);
}

/* Only the last datagram of a run may be shorter than the first, and none may be empty. */
static bool continues_run(const struct msghdr *run, const struct send_op *first,
			  const struct send_op *next)
{
	size_t size = first->bytes.iov_len, len = next->bytes.iov_len, count = run->msg_iovlen;

	return len && len <= size && run->msg_iov[count - 1].iov_len == size && count < MAX_RUN &&
	       size <= MAX_RUN_BYTES && count * size + len <= MAX_RUN_BYTES &&
	       same_destination(first->op.block, next->op.block);
}

static void set_segment_size(struct msghdr *run, void *control)
{
	uint16_t size = run->msg_iov[0].iov_len;
	struct cmsghdr *header = control;

	run->msg_control = memset(control, 0, CMSG_SPACE(sizeof(size)));
	run->msg_controllen = CMSG_SPACE(sizeof(size));
	header->cmsg_len = CMSG_LEN(sizeof(size));
	header->cmsg_level = SOL_UDP;
	header->cmsg_type = UDP_SEGMENT;
	memcpy(CMSG_DATA(header), &size, sizeof(size));
}

/* Returns whether the batch has a run. */
static bool fill_batch(const struct udp_sender *tx, struct batch *batch, bool with_runs)
{
	const struct send_op *first = NULL;
	struct msghdr *message = NULL;

	batch->nr_messages = 0;
	batch->nr_datagrams = 0;
	for (struct list *pos = tx->sends.next;
	     pos != &tx->sends && batch->nr_datagrams < MAX_DATAGRAMS; pos = pos->next) {
		const struct send_op *send = op_of(pos);
		struct fin_addr *to = send->op.block;

		if (with_runs && message && continues_run(message, first, send)) {
			if (++message->msg_iovlen == 2)
				set_segment_size(message, batch->control[batch->nr_messages - 1]);
		} else if (batch->nr_messages < MAX_MESSAGES) {
			first = send;
			message = &batch->messages[batch->nr_messages++].msg_hdr;
			*message = (struct msghdr){
				.msg_name = to ? &to->sa : NULL,
				.msg_namelen = to ? to->len : 0,
				.msg_iov = &batch->iov[batch->nr_datagrams],
				.msg_iovlen = 1,
			};
		} else {
			break;
		}
		batch->iov[batch->nr_datagrams++] = send->bytes;
	}
	return batch->nr_datagrams > batch->nr_messages;
}

/*
 * A kernel that does not know UDP_SEGMENT would ignore it, and send a run as one datagram. And a
 * user who has set it on the socket expects each send to be cut to that size.
 */
static bool can_segment(struct udp_sender *tx)
{
	socklen_t len = sizeof(int);
	int size = 0;

	if (!tx->can_segment || udp_is_exposed(tx->socket))
		tx->can_segment = !getsockopt(tx->socket->fd, SOL_UDP, UDP_SEGMENT, &size, &len) &&
				  !size;
	return tx->can_segment;
}

/* These are about the destination, or come from ICMP, so a single datagram would get the same. */
static bool is_destination_error(int error)
{
	switch (-error) {
	case EACCES:
	case ECONNREFUSED:
	case EHOSTDOWN:
	case EHOSTUNREACH:
	case ENETUNREACH:
	case ENONET:
	case ENOPROTOOPT:
	case EPROTO:
		return true;
	default:
		return false;
	}
}

/* Returns how many messages the kernel has taken, or the error of the first datagram. */
static int send_messages(struct udp_sender *tx, struct batch *batch)
{
	int sent;

	tx->io.buf = batch->messages;
	tx->io.len = batch->nr_messages;
	sent = io_call_now(&tx->io);
	tx->io.buf = NULL;
	return sent;
}

/*
 * As send_messages(), for the head of the queue. A path refuses a run if its MTU is too small or it
 * cannot compute checksums. Nothing has been sent then, and each datagram gets its own answer.
 */
static int send_head(struct udp_sender *tx, struct batch *batch)
{
	int result;

	if (!fill_batch(tx, batch, !tx->unsegmented))
		return send_messages(tx, batch);
	if (can_segment(tx)) {
		if (batch->messages[0].msg_hdr.msg_iovlen == 1)
			return send_messages(tx, batch);
		/* An EMSGSIZE from ICMP is for the next send, and would be taken for a refusal. */
		result = socket_get(tx->socket->fd, SO_ERROR);
		if (result > 0)
			return -result;
		result = send_messages(tx, batch);
		if (result >= 0 || result == -EAGAIN || is_destination_error(result))
			return result;
	}
	tx->unsegmented = RETRY_AFTER;
	fill_batch(tx, batch, false);
	return send_messages(tx, batch);
}

/* Returns how many sends have ended: 0 if the socket has no room. */
static int send_batch(struct udp_sender *tx)
{
	struct batch batch;
	int sent = send_head(tx, &batch), ended = 0;

	if (sent == -EAGAIN)
		return 0;
	if (sent < 0) {
		finish(op_of(tx->sends.next), sent);
		return 1;
	}
	for (int i = 0; i < sent; i++)
		ended += (int)batch.messages[i].msg_hdr.msg_iovlen;
	for (int i = 0; i < ended; i++) {
		struct send_op *send = op_of(tx->sends.next);

		finish(send, (ssize_t)send->bytes.iov_len);
	}
	tx->unsegmented -= min_size(tx->unsegmented, ended);
	return ended;
}

/* Returns whether any send has ended. */
static bool send_queued(struct udp_sender *tx)
{
	int total = 0, count = 1;

	while (count && total < LOOP_BUDGET && !list_empty(&tx->sends)) {
		count = send_batch(tx);
		total += count;
	}
	if (!list_empty(&tx->sends))
		handle_submit(&tx->socket->handle, &tx->io);
	return total;
}

static void flush(struct task *task)
{
	struct udp_sender *tx = container_of(task, struct udp_sender, flush);

	if (!io_is_busy(&tx->io))
		send_queued(tx);
}

static void became_writable(struct task *task)
{
	struct udp_sender *tx = container_of(task, struct udp_sender, io.task);
	int result = handle_take(&tx->socket->handle, &tx->io);

	if (result < 0 && !list_empty(&tx->sends))
		finish(op_of(tx->sends.next), result);
	/* If there is no room after all, the socket was ready because of its error queue. */
	if (!send_queued(tx) && !list_empty(&tx->sends) && result >= 0)
		udp_drop_reported_error(tx->socket);
}

void udp_sender_init(struct udp_sender *tx, struct udp_socket *socket)
{
	tx->socket = socket;
	list_init(&tx->sends);
	task_init(&tx->flush, flush);
	tx->io = (struct io){ .kind = IO_SENDMMSG, .hints = IO_LONG_LIVED, .fd = socket->fd };
	task_init(&tx->io.task, became_writable);
}

static void abort_send(struct op *op)
{
	struct send_op *send = op_of(op);

	if (send->is_queued)
		finish(send, op->aborted);
}

static const struct op_type send_type = { .name = "fin_udp_send", .abort = abort_send };

fin_op udp_sender_queue(struct udp_sender *tx, const struct fin_addr *to, const void *data,
			size_t len, fin_result_cb cb, void *ctx)
{
	struct handle *handle = &tx->socket->handle;
	struct fin_loop *loop = handle->loop;
	int err = -FIN_ECLOSED;
	struct send_op *send = handle->closing ? NULL : op_new(loop, &send_type, report, &err);

	if (!send)
		return err;
	send->op.block = to ? block_copy(&loop->blocks, to, sizeof(*to)) : NULL;
	if (to && !send->op.block) {
		op_free(&send->op);
		return -ENOMEM;
	}
	send->handle = handle;
	send->bytes = (struct iovec){ (void *)data, len };
	send->is_queued = true;
	send->op.cb = cb;
	send->op.ctx = ctx;
	handle_hold(handle);
	list_append(&tx->sends, &send->op.io.task.link);
	loop_queue(loop, &loop->flush, &tx->flush);
	return op_number(&send->op);
}

void udp_sender_stop(struct udp_sender *tx)
{
	while (!list_empty(&tx->sends))
		op_abort(op_of(tx->sends.next), -ECANCELED);
	task_unqueue(&tx->flush);
	io_cancel(&tx->socket->handle.loop->io, &tx->io);
}
