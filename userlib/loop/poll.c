// SPDX-License-Identifier: MIT
/*
 * Waiting for a descriptor that someone else reads and writes: once, as an operation, or for as long
 * as a poller is started. A poller's wait is an IO_READY, which an engine has let go of by the time
 * that its cancel returns.
 */
#include <finloop/event.h>

#include "loop/handle.h"
#include "loop/op.h"

#define WAITED_EVENTS (POLLIN | POLLOUT | POLLPRI | POLLRDHUP)
#define ALWAYS_EVENTS (POLLERR | POLLHUP)
#define KNOWN_EVENTS  (WAITED_EVENTS | ALWAYS_EVENTS)

struct poll_op {
	struct op op;
	struct fd_waiter waiter;
};

OP_FITS(struct poll_op);

static const struct op_type poll_type = { .name = "fin_poll", .abort = op_cancel_io };

static void cancel_poll(struct fd_waiter *waiter)
{
	op_abort(&container_of(waiter, struct poll_op, waiter)->op, -ECANCELED);
}

static void polled(struct task *task)
{
	struct poll_op *poll = op_of(task);
	struct op *op = &poll->op;
	int result = op_take_result(op);

	list_remove(&poll->waiter.link);
	fd_put(&op->loop->fds, op->io.fd);
	op_finish(op, result);
}

fin_op fin_poll(struct fin_loop *loop, int fd, unsigned int events, fin_result_cb cb, void *ctx)
{
	int err = -EINVAL;
	struct poll_op *poll = events & ~KNOWN_EVENTS ? NULL :
							op_new(loop, &poll_type, polled, &err);
	struct op *op = (struct op *)poll;

	if (!poll)
		return err;
	err = fd_hold(&loop->fds, fd);
	if (err) {
		op_free(op);
		return err;
	}
	poll->waiter.cancel = cancel_poll;
	fd_add_waiter(&loop->fds, fd, &poll->waiter);
	op->cb = cb;
	op->ctx = ctx;
	op->io.kind = IO_POLL;
	op->io.fd = fd;
	op->io.events = events;
	op_submit(op);
	return op_number(op);
}

struct fin_poller {
	struct handle handle;
	struct io io; /* While it is being cancelled, it still has the previous fd and events. */
	struct fd_waiter waiter;
	int fd; /* It is held while the handle is active. */
	unsigned int events;
	fin_result_cb cb;
	void *ctx;
};

static void describe(struct fin_poller *poller)
{
	poller->io.fd = poller->fd;
	poller->io.events = poller->events;
}

static void wait_for_events(struct fin_poller *poller)
{
	if (!handle_is_live(&poller->handle) || io_is_busy(&poller->io))
		return;
	describe(poller);
	handle_submit(&poller->handle, &poller->io);
}

/*
 * Ask the kernel directly if the engine's @result is no answer. An engine refuses a regular file,
 * which is always ready. And a mask that changed in every iteration would never finish a wait.
 */
static int current_events(struct fin_poller *poller, int result)
{
	if (poller->io.cancelled || result < 0) {
		int polled;

		describe(poller);
		polled = io_call_now(&poller->io);
		if (polled != -EAGAIN)
			result = polled;
		else if (poller->io.cancelled)
			result = 0;
	}
	return result < 0 ? result : result & (int)(poller->events | ALWAYS_EVENTS);
}

static void wait_ended(struct task *task)
{
	struct fin_poller *poller = container_of(task, struct fin_poller, io.task);
	int result = handle_take(&poller->handle, &poller->io);

	if (!poller->handle.active)
		return;
	result = current_events(poller, result);
	if (result < 0)
		fin_poller_stop(poller);
	if (result && poller->cb)
		poller->cb(poller->ctx, result);
	wait_for_events(poller);
}

void fin_poller_stop(struct fin_poller *poller)
{
	struct fin_loop *loop = poller->handle.loop;

	if (!poller->handle.active)
		return;
	handle_set_active(&poller->handle, false);
	io_cancel(&loop->io, &poller->io);
	list_remove(&poller->waiter.link);
	fd_put(&loop->fds, poller->fd);
}

static void owner_closed(struct fd_waiter *waiter)
{
	fin_poller_stop(container_of(waiter, struct fin_poller, waiter));
}

static int move_to(struct fin_poller *poller, int fd)
{
	struct fd_table *fds = &poller->handle.loop->fds;
	int err = fd_has_waiter(fds, fd, owner_closed) ? -EEXIST : fd_hold(fds, fd);

	if (err)
		return err;
	fin_poller_stop(poller);
	poller->fd = fd;
	fd_add_waiter(fds, fd, &poller->waiter);
	handle_set_active(&poller->handle, true);
	return 0;
}

int fin_poller_start(struct fin_poller *poller, int fd, unsigned int events)
{
	int err = poller->handle.closing ? -FIN_ECLOSED : loop_refusal(poller->handle.loop);

	if (events & ~KNOWN_EVENTS)
		return -EINVAL;
	if (!events) {
		fin_poller_stop(poller);
		return 0;
	}
	if (err)
		return err;
	if (!poller->handle.active || fd != poller->fd)
		err = move_to(poller, fd);
	else if (events != poller->events)
		io_cancel(&poller->handle.loop->io, &poller->io);
	if (err)
		return err;
	poller->events = events;
	wait_for_events(poller);
	return 0;
}

static void poller_stop(struct handle *handle)
{
	fin_poller_stop(container_of(handle, struct fin_poller, handle));
}

static const struct handle_type poller_type = { .name = "poller", .stop = poller_stop };

int fin_poller_new(struct fin_loop *loop, struct fin_poller **result, fin_result_cb cb, void *ctx)
{
	int err;
	struct fin_poller *poller = handle_new(loop, &poller_type, sizeof(*poller), &err);

	if (!poller)
		return err;
	poller->io.kind = IO_READY;
	task_init(&poller->io.task, wait_ended);
	poller->waiter.cancel = owner_closed;
	poller->cb = cb;
	poller->ctx = ctx;
	*result = poller;
	return 0;
}
