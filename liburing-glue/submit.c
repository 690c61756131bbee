// SPDX-License-Identifier: MIT
/* The queue of ios and cancels that wait for room in the submission queue. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "ring.h"

void ring_submit(struct engine *engine, struct io *io)
{
	io->state = io->is_multishot ? IO_RUNNING : IO_QUEUED;
	if (io->is_multishot)
		return;
	io->engine_flags &= ~RING_IO_POLLING;
	if (io->need == NEEDS_DEVICE)
		io->engine_flags |= RING_IO_POLLING;
	list_append(&to_ring(engine)->queued, &io->task.link);
}

void ring_cancel(struct engine *engine, struct io *io)
{
	struct ring *ring = to_ring(engine);

	if (io_waits_in_set(io) || (io->engine_flags & RING_IO_IN_SET)) {
		epoll_set_cancel(ring, io);
		return;
	}
	if (io->state == IO_IDLE || io->cancelled)
		return;
	io->cancelled = true;
	if (io->state == IO_QUEUED)
		io_finish(&ring->engine.done, io, -ECANCELED);
	else if (io->state == IO_RUNNING)
		list_append(&ring->cancels, &io->task.link);
}

static void add_fence(struct ring *ring, struct io *io, struct io_uring_sqe *sqe)
{
	sqe->flags |= IOSQE_IO_HARDLINK;
	sqe = io_uring_get_sqe(&ring->uring);
	io_uring_prep_nop(sqe);
	ring_tag(sqe, io, TAG_FENCE);
}

/* A close on the ring completes a moment before it releases the file's locks. */
static bool may_hold_lock(int fd)
{
	char text[512];
	ssize_t len;
	int info;

	snprintf(text, sizeof(text), "/proc/thread-self/fdinfo/%d", fd);
	info = open(text, O_RDONLY | O_CLOEXEC);
	if (info < 0)
		return true;
	len = read(info, text, sizeof(text));
	close(info);
	return len <= 0 || memmem(text, len, "\nlock:", strlen("\nlock:"));
}

static void start(struct ring *ring, struct io *io)
{
	struct io_uring_sqe *sqe;

	io->state = IO_RUNNING;
	if (io_waits_in_set(io)) {
		int err = epoll_set_wait(ring, io);

		if (err)
			io_finish(&ring->engine.done, io, err);
		return;
	}
	if (io->kind == IO_CLOSE && may_hold_lock(io->fd)) {
		list_append(&ring->engine.declined, &io->task.link);
		return;
	}
	sqe = io_uring_get_sqe(&ring->uring);
	if (io_takes(io, IO_ARGS_LENT) && !(io->engine_flags & RING_IO_POLLING))
		ring_prep_receive(ring, sqe, io);
	else
		ring_prep(sqe, io);
	ring_tag(sqe, io, TAG_MAIN);
	ring->writes_running += io_may_raise_signal(io);
	if (io_is_fenced(io))
		add_fence(ring, io, sqe);
}

/*
 * A cancel names the io by its address. It cannot hit a later use of that address, because the
 * later use enters the queue behind it.
 */
static void start_cancel(struct ring *ring, struct io *io)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

	io_uring_prep_cancel(sqe, io, 0);
	io_uring_sqe_set_data(sqe, NULL);
	sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
	if (io_waits_for_peer(io))
		list_append(&ring->cancelling, &io->task.link);
}

/*
 * A cancel has not found its request. Either that has completed, or the kernel was between two tries
 * of it, and it could go on to wait for ever. A request for storage ends by itself, and one that is at
 * the device would never be found.
 */
void ring_repeat_cancels(struct ring *ring)
{
	list_append_all(&ring->cancels, &ring->cancelling);
}

/* Copy as much as fits into the submission queue. Returns whether that was everything. */
bool ring_fill(struct ring *ring)
{
	while (io_uring_sq_space_left(&ring->uring) >= RING_MAX_SQES) {
		if (!list_empty(&ring->cancels))
			start_cancel(ring, to_io(list_pop(&ring->cancels)));
		else if (!list_empty(&ring->queued))
			start(ring, to_io(list_pop(&ring->queued)));
		else if (epoll_set_needs_poll(ring))
			epoll_set_start_poll(ring);
		else
			return true;
	}
	return false;
}
