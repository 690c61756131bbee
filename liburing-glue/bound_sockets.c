// SPDX-License-Identifier: MIT
/*
 * Waiting for connections and datagrams on sockets that are bound to a port.
 *
 * A request on the ring holds its socket open, and a ring outlives its process by some milliseconds.
 * That is long enough for a restarted server to find its port taken. An epoll set holds nothing
 * open, so these sockets wait in one, and the ring polls that set.
 *
 * A socket stays in the set between waits, since its owner usually waits again at once.
 */
#include <poll.h>
#include <sys/epoll.h>

#include "ring.h"

#define MAX_EVENTS 64

static void leave_set(struct ring *ring, struct io *io)
{
	if (io->engine_flags & RING_IO_IN_SET)
		epoll_ctl(ring->bound.epoll_fd, EPOLL_CTL_DEL, io->fd, NULL);
	io->engine_flags &= ~RING_IO_IN_SET;
}

void bound_socket_wait(struct ring *ring, struct io *io)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = io };

	if (!(io->engine_flags & RING_IO_IN_SET) &&
	    epoll_ctl(ring->bound.epoll_fd, EPOLL_CTL_ADD, io->fd, &event)) {
		io_finish(&ring->engine.done, io, -errno);
		return;
	}
	io->engine_flags |= RING_IO_IN_SET;
	ring->bound.nr_waiting++;
}

/* The io may be in any state. */
void bound_socket_cancel(struct ring *ring, struct io *io)
{
	leave_set(ring, io);
	ring->bound.nr_waiting -= io->state == IO_RUNNING;
	if (io->state == IO_QUEUED || io->state == IO_RUNNING)
		io_finish(&ring->engine.done, io, -ECANCELED);
}

/* There must be room for one entry in the submission queue. */
void bound_sockets_start_poll(struct ring *ring)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

	io_uring_prep_poll_add(sqe, ring->bound.epoll_fd, POLLIN);
	io_uring_sqe_set_data(sqe, &ring->bound);
	ring->bound.is_polled = true;
}

/* That poll has completed. A socket that is ready while nobody waits would keep the set ready. */
void bound_sockets_collect(struct ring *ring)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(ring->bound.epoll_fd, events, MAX_EVENTS, 0);

	ring->bound.is_polled = false;
	for (int i = 0; i < count; i++) {
		struct io *io = events[i].data.ptr;

		if (io->state != IO_RUNNING) {
			leave_set(ring, io);
			continue;
		}
		ring->bound.nr_waiting--;
		io_finish(&ring->engine.done, io, 0);
	}
}
