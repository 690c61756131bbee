// SPDX-License-Identifier: MIT
/* The one system call of an iteration, and the completions that it brings. */
#include <errno.h>
#include <sys/eventfd.h>

#include "io/nowait.h"
#include "ring.h"
#include "util/clock.h"
#include "util/write_signals.h"

/* How long to leave the kernel alone when it has no memory for a request. */
#define SHORTAGE_WAIT_NS 1000000

static void try_again(struct ring *ring, struct io *io, struct list *queue)
{
	if (io->cancelled) {
		io_finish(&ring->engine.done, io, -ECANCELED);
		return;
	}
	io->state = IO_QUEUED;
	list_append(queue, &io->task.link);
}

/*
 * Whether the kernel has left a file call undone. It answers -ECANCELED when it cannot start a worker
 * of its own, and -EAGAIN to an open that would wait for a lease. Linux 6.1 also answers -EAGAIN for
 * ever on an O_NONBLOCK file whose device has no support for not waiting, such as dm-crypt.
 */
static bool kernel_declined(const struct io *io, int result)
{
	return !io_waits_for_peer(io) &&
	       (result == -EAGAIN || (result == -ECANCELED && !io->cancelled));
}

/* The io was waiting for readiness before another try. */
static void poll_ended(struct ring *ring, struct io *io, int events)
{
	bool only_half_closed = io_has(io, IO_OUTPUT) && !(events & (POLLOUT | POLLERR | POLLHUP));

	io->engine_flags &= ~RING_IO_POLLING;
	if (io->need == NEEDS_DEVICE)
		try_again(ring, io, &ring->engine.declined);
	else if (!only_half_closed || io->cancelled || epoll_set_wait(ring, io))
		try_again(ring, io, &ring->queued);
}

static void complete(struct ring *ring, struct io *io, int result, uint32_t flags)
{
	ring->writes_running -= io_may_raise_signal(io);

	/* A stop of the process interrupts the kernel's workers, and they do not start again. */
	if (result == -EINTR && !io->cancelled && io_has(io, IO_INPUT | IO_OUTPUT | IO_RETURNS_FD))
		result = -EAGAIN;
	if (result == -EAGAIN && io_has_lost_reader(io))
		result = -EIO;
	if (result >= 0 && io_has(io, IO_RETURNS_FD) && !(io->file->flags & O_NONBLOCK))
		fcntl(result, F_SETFL, io->file->flags);
	if (io_takes(io, IO_ARGS_LENT) && !ring_take_received(ring, io, result, flags))
		return;

	if ((io->engine_flags & RING_IO_POLLING) && result >= 0) {
		poll_ended(ring, io, result);
	} else if (kernel_declined(io, result)) {
		try_again(ring, io, &ring->engine.declined);
	} else if ((result == -EAGAIN && io_has(io, IO_INPUT | IO_OUTPUT)) ||
		   (!result && io_waits_for_peer(io) && io_awaits_first_writer(io))) {
		/* The kernel stops polling for a request that loses the race too often. */
		io->engine_flags |= RING_IO_POLLING;
		try_again(ring, io, &ring->queued);
	} else if (result == -ESPIPE && io_waits_for_peer(io) && io_is_transfer(io) &&
		   !(io->engine_flags & RING_IO_NO_OFFSET)) {
		io->engine_flags |= RING_IO_NO_OFFSET;
		try_again(ring, io, &ring->queued);
	} else if (result == -ENOBUFS && io_takes(io, IO_ARGS_LENT)) {
		ring_note_shortage(ring);
		try_again(ring, io, &ring->starved);
	} else {
		/* A cancel interrupts a kernel worker as a signal would. */
		io_finish(&ring->engine.done, io,
			  result == -EINTR && io->cancelled ? -ECANCELED : result);
	}
}

static void handle_cqe(struct ring *ring, const struct io_uring_cqe *cqe)
{
	enum ring_tag tag = cqe->user_data % NR_TAGS;
	struct io *io = (struct io *)((char *)io_uring_cqe_get_data(cqe) - tag);
	int result = cqe->res;

	if (tag == TAG_FENCE)
		complete(ring, io, io->result, 0);
	else if (io_is_fenced(io))
		io->result = result;
	else
		complete(ring, io, result, cqe->flags);
}

static void harvest(struct ring *ring)
{
	struct io_uring_cqe *cqe;
	unsigned int head, seen = 0;

	io_uring_for_each_cqe(&ring->uring, head, cqe)
	{
		/* One without data is a cancel that failed. */
		if (io_uring_cqe_get_data(cqe) == &ring->set)
			epoll_set_collect(ring);
		else if (cqe->user_data)
			handle_cqe(ring, cqe);
		else if (cqe->res == -ENOENT)
			ring_repeat_cancels(ring);
		seen++;
	}
	io_uring_cq_advance(&ring->uring, seen);
}

static bool kernel_flag(const struct ring *ring, unsigned int flags)
{
	return IO_URING_READ_ONCE(*ring->uring.sq.kflags) & flags;
}

/* liburing's own calls cannot pass the flag that keeps an idle loop out of iowait. */
static int enter(struct ring *ring, unsigned int to_submit, uint64_t timeout_ns)
{
	struct __kernel_timespec timeout = {
		.tv_sec = (int64_t)(timeout_ns / NS_PER_SEC),
		.tv_nsec = (int64_t)(timeout_ns % NS_PER_SEC),
	};
	struct io_uring_getevents_arg arg = { 0 };
	unsigned int flags = ring->enter_flags | IORING_ENTER_GETEVENTS;
	int fd = ring->uring.enter_ring_fd;

	if (!timeout_ns || timeout_ns == UINT64_MAX)
		return io_uring_enter2(fd, to_submit, !!timeout_ns, flags, NULL, 0);
	arg.ts = (uintptr_t)&timeout;
	return io_uring_enter2(fd, to_submit, 1, flags | IORING_ENTER_EXT_ARG, (sigset_t *)&arg,
			       sizeof(arg));
}

static int submit_and_wait(struct ring *ring, uint64_t timeout_ns)
{
	struct io_uring_sq *sq = &ring->uring.sq;
	unsigned int to_submit;
	int ret;

	sq->sqe_head = sq->sqe_tail;
	io_uring_smp_store_release(sq->ktail, sq->sqe_tail);
	to_submit = io_uring_sq_ready(&ring->uring);
	if (!to_submit && !timeout_ns &&
	    !kernel_flag(ring, IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW))
		return 0;

	ret = enter(ring, to_submit, timeout_ns);
	/* The entries stay in the queue, for the next try. */
	if (ret == -EAGAIN || ret == -EBUSY || ret == -ENOMEM)
		ret = enter(ring, 0, SHORTAGE_WAIT_NS);
	return ret >= 0 || ret == -ETIME || ret == -EINTR ? 0 : ret;
}

static bool can_feed_starved(const struct ring *ring)
{
	return !list_empty(&ring->starved) &&
	       (ring->provided.count || ring->engine.buffers->nr_free);
}

static bool may_sleep(const struct ring *ring)
{
	return list_empty(&ring->engine.done) && list_empty(&ring->engine.declined) &&
	       !can_feed_starved(ring);
}

static int submit_all_and_wait(struct ring *ring, uint64_t timeout_ns)
{
	/* One round, unless either queue was too small. */
	for (;;) {
		bool all_in = ring_fill(ring);
		uint64_t wait_ns = all_in && may_sleep(ring) ? timeout_ns : 0;
		struct write_signals signals;
		int err;

		if (ring->writes_running)
			write_signals_block(&signals);
		err = submit_and_wait(ring, wait_ns);
		if (ring->writes_running)
			write_signals_restore(&signals);
		harvest(ring);

		if (err)
			return err;
		if (kernel_flag(ring, IORING_SQ_CQ_OVERFLOW))
			timeout_ns = 0;
		else if (all_in || io_uring_sq_ready(&ring->uring))
			return 0;
	}
}

int ring_wait(struct engine *engine, uint64_t timeout_ns)
{
	struct ring *ring = to_ring(engine);
	int err = ring->enabled ? 0 : ring_enable(ring);
	eventfd_t count;

	if (err)
		return err;
	ring_provide(ring);
	err = submit_all_and_wait(ring, timeout_ns);
	if (ring->event_fd >= 0)
		eventfd_read(ring->event_fd, &count);
	return err;
}

/* An event on a descriptor that the ring waits for sets the flag, before the call that causes it returns. */
bool ring_is_quiet(const struct engine *engine)
{
	const struct ring *ring = container_of(engine, const struct ring, engine);

	return !kernel_flag(ring, IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW) &&
	       !io_uring_cq_ready(&ring->uring) && !io_uring_sq_ready(&ring->uring);
}

/* The flag can stay set after its work has run, and then only a poll of the ring tells. */
static bool has_deferred_work(const struct ring *ring)
{
	return kernel_flag(ring, IORING_SQ_TASKRUN) &&
	       poll(&(struct pollfd){ .fd = ring->uring.ring_fd, .events = POLLIN }, 1, 0);
}

/*
 * The kernel sets its flag or posts its completion before it signals the eventfd. So whatever signal
 * ring_wait() has cleared too early, this sees its cause.
 */
bool ring_has_work(const struct engine *engine)
{
	const struct ring *ring = container_of(engine, const struct ring, engine);

	return !list_empty(&ring->queued) || !list_empty(&ring->cancels) ||
	       can_feed_starved(ring) || epoll_set_needs_poll(ring) ||
	       io_uring_sq_ready(&ring->uring) || io_uring_cq_ready(&ring->uring) ||
	       kernel_flag(ring, IORING_SQ_CQ_OVERFLOW) || has_deferred_work(ring);
}
