// SPDX-License-Identifier: MIT
/*
 * Sending datagrams, in order. Sends that each waited for room by themselves would overtake one
 * another, so they share one queue, whose head goes to the kernel in batches before the loop polls.
 */
#include "loop/op.h"
#include "net/udp.h"

#define MAX_BATCH 64

/* A send is queued by op.io.task.link, and holds the handle. op.block is its address, or NULL. */
struct send_op {
	struct op op;
	struct fin_udp *udp;
	struct iovec bytes;
	ssize_t result;
	bool is_queued;
};

OP_FITS(struct send_op);

static void report(struct task *task)
{
	struct send_op *send = op_of(task);

	handle_put(&send->udp->handle);
	op_finish(&send->op, send->result);
}

static void finish(struct send_op *send, ssize_t result)
{
	send->result = result;
	send->is_queued = false;
	task_unqueue(&send->op.io.task);
	loop_defer(send->op.loop, &send->op.io.task);
}

static unsigned int fill_batch(const struct fin_udp *udp, struct mmsghdr batch[MAX_BATCH])
{
	unsigned int count = 0;

	for (struct list *pos = udp->sends.next; pos != &udp->sends && count < MAX_BATCH;
	     pos = pos->next) {
		struct send_op *send = op_of(pos);
		struct fin_addr *to = send->op.block;

		batch[count++].msg_hdr = (struct msghdr){
			.msg_name = to ? &to->sa : NULL,
			.msg_namelen = to ? to->len : 0,
			.msg_iov = &send->bytes,
			.msg_iovlen = 1,
		};
	}
	return count;
}

/* Returns how many sends have ended: 0 if the socket has no room. */
static int send_batch(struct fin_udp *udp)
{
	struct mmsghdr batch[MAX_BATCH];
	int sent;

	udp->send.buf = batch;
	udp->send.len = fill_batch(udp, batch);
	sent = io_call_now(&udp->send);
	udp->send.buf = NULL;
	if (sent == -EAGAIN)
		return 0;
	if (sent < 0) {
		finish(op_of(udp->sends.next), sent);
		return 1;
	}
	for (int i = 0; i < sent; i++)
		finish(op_of(udp->sends.next), batch[i].msg_len);
	return sent;
}

/* Returns whether any send has ended. */
static bool send_queued(struct fin_udp *udp)
{
	int total = 0, count = 1;

	while (count && total < LOOP_BUDGET && !list_empty(&udp->sends)) {
		count = send_batch(udp);
		total += count;
	}
	if (!list_empty(&udp->sends))
		handle_submit(&udp->handle, &udp->send);
	return total;
}

static void flush(struct task *task)
{
	struct fin_udp *udp = container_of(task, struct fin_udp, flush);

	if (!io_is_busy(&udp->send))
		send_queued(udp);
}

static void became_writable(struct task *task)
{
	struct fin_udp *udp = container_of(task, struct fin_udp, send.task);
	int result = handle_take(&udp->handle, &udp->send);

	if (result < 0 && !list_empty(&udp->sends))
		finish(op_of(udp->sends.next), result);
	/* If there is no room after all, the socket was ready because of its error queue. */
	if (!send_queued(udp) && !list_empty(&udp->sends) && result >= 0)
		udp_drop_reported_error(udp);
}

void udp_output_init(struct fin_udp *udp)
{
	list_init(&udp->sends);
	task_init(&udp->flush, flush);
	udp->send = (struct io){ .kind = IO_SENDMMSG, .hints = IO_LONG_LIVED, .fd = udp->fd };
	task_init(&udp->send.task, became_writable);
}

void udp_output_stop(struct fin_udp *udp)
{
	while (!list_empty(&udp->sends))
		op_abort(op_of(udp->sends.next), -ECANCELED);
	task_unqueue(&udp->flush);
	io_cancel(&udp->handle.loop->io, &udp->send);
}

static void abort_send(struct op *op)
{
	struct send_op *send = op_of(op);

	if (send->is_queued)
		finish(send, op->aborted);
}

static const struct op_type send_type = { .name = "fin_udp_send", .abort = abort_send };

fin_op fin_udp_send(struct fin_udp *udp, const struct fin_addr *to, const void *data, size_t len,
		    fin_result_cb cb, void *ctx)
{
	struct handle *handle = &udp->handle;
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
	send->udp = udp;
	send->bytes = (struct iovec){ (void *)data, len };
	send->is_queued = true;
	send->op.cb = cb;
	send->op.ctx = ctx;
	handle_hold(handle);
	list_append(&udp->sends, &send->op.io.task.link);
	loop_queue(loop, &loop->flush, &udp->flush);
	return op_number(&send->op);
}
