// SPDX-License-Identifier: MIT
/*
 * The ring polls one epoll set, for two kinds of wait that it does badly itself.
 *
 * One must not hold its descriptor open, as a request on the ring does until its cancel has reached
 * the kernel. A poller's owner may close the descriptor at once. And a ring outlives its process by
 * some milliseconds, which is long enough for a restarted server to find its port taken. Such a
 * descriptor stays in the set between waits, since its owner usually waits again at once.
 *
 * The other is for room to write to a peer that has half-closed. The ring adds POLLRDHUP to every
 * poll, so each would end at once.
 */
#include <sys/epoll.h>

#include "ring.h"

#define MAX_EVENTS 64

static void leave_set(struct ring *ring, struct io *io)
{
	if (io->engine_flags & RING_IO_IN_SET)
		epoll_ctl(ring->set.fd, EPOLL_CTL_DEL, io->fd, NULL);
	io->engine_flags &= ~RING_IO_IN_SET;
}

/* The io must be in IO_RUNNING. */
int epoll_set_wait(struct ring *ring, struct io *io)
{
	struct epoll_event event = { .events = io_events(io), .data.ptr = io };

	if (!(io->engine_flags & RING_IO_IN_SET) &&
	    epoll_ctl(ring->set.fd, EPOLL_CTL_ADD, io->fd, &event))
		return -errno;
	io->engine_flags |= RING_IO_IN_SET;
	ring->set.nr_waiting++;
	return 0;
}

/* The io may be in any state. */
void epoll_set_cancel(struct ring *ring, struct io *io)
{
	leave_set(ring, io);
	io->cancelled = io_is_busy(io);
	ring->set.nr_waiting -= io->state == IO_RUNNING;
	if (io->state == IO_QUEUED || io->state == IO_RUNNING)
		io_finish(&ring->engine.done, io, -ECANCELED);
}

/* There must be room for one entry in the submission queue. */
void epoll_set_start_poll(struct ring *ring)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

	io_uring_prep_poll_add(sqe, ring->set.fd, POLLIN);
	io_uring_sqe_set_data(sqe, &ring->set);
	ring->set.is_polled = true;
}

/* That poll has completed. A socket that is ready while nobody waits would keep the set ready. */
void epoll_set_collect(struct ring *ring)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(ring->set.fd, events, MAX_EVENTS, 0);

	ring->set.is_polled = false;
	for (int i = 0; i < count; i++) {
		struct io *io = events[i].data.ptr;

		if (io->state != IO_RUNNING) {
			leave_set(ring, io);
			continue;
		}
		ring->set.nr_waiting--;
		if (io_waits_in_set(io)) {
			io_finish(&ring->engine.done, io, (int)events[i].events);
		} else {
			leave_set(ring, io);
			ring_submit(&ring->engine, io);
		}
	}
}
