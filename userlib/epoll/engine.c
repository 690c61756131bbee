// SPDX-License-Identifier: MIT
/*
 * The epoll engine. An io is tried first, and waits for an edge only if it has to. A long-lived
 * descriptor is registered once, and we remember when it has no more input, so a message costs one
 * receive and one send. Any other could be closed without our knowledge, so it is registered only
 * while something waits on it, or from an IO_READY's first wait until its cancel.
 */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "epoll/epoll.h"
#include "io/nowait.h"
#include "util/clock.h"
#include "util/socket.h"

#define MAX_EVENTS   256
#define INPUT_EVENTS (EPOLLIN | EPOLLPRI | EPOLLRDHUP)

/* The table moves, so nothing may point into it: the waiting ios are a circular list with no head. */
struct descriptor {
	struct list *waiting; /* The oldest io that waits on it. */
	uint32_t registered;  /* The events that the set has for it. */
	bool is_long_lived;
	bool is_empty; /* It had no more input, and no edge has come since. */
	/* A short receive has emptied it only if it is TCP, with no FIN, error or urgent data. */
	bool distrusts_short_reads;
};

struct epoll_engine {
	struct engine engine;
	int fd;
	bool has_pwait2;
	struct list queued;
	struct list starved; /* Receives that found no buffer. */
	struct descriptor *table;
	size_t table_size;
};

static struct epoll_engine *to_epoll(struct engine *engine)
{
	return container_of(engine, struct epoll_engine, engine);
}

static struct descriptor *known(struct epoll_engine *epoll, int fd)
{
	return (size_t)fd < epoll->table_size ? &epoll->table[fd] : NULL;
}

static int grow_table(struct epoll_engine *epoll, int fd)
{
	size_t size = 2 * (size_t)fd + 1024;
	struct descriptor *table = reallocarray(epoll->table, size, sizeof(*table));

	if (!table)
		return -ENOMEM;
	memset(table + epoll->table_size, 0, (size - epoll->table_size) * sizeof(*table));
	epoll->table = table;
	epoll->table_size = size;
	return 0;
}

/* Registering again makes the kernel report an edge if the descriptor is ready already. */
static int subscribe(struct epoll_engine *epoll, int fd, uint32_t events, bool again)
{
	struct descriptor *descriptor = &epoll->table[fd];
	struct epoll_event event = { .events = descriptor->registered | events | EPOLLET,
				     .data.fd = fd };

	if (event.events == descriptor->registered && !again)
		return 0;
	/* A registration outlives a close for as long as a copy of the descriptor does. */
	if (epoll_ctl(epoll->fd, descriptor->registered ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd,
		      &event) &&
	    (errno != EEXIST || epoll_ctl(epoll->fd, EPOLL_CTL_MOD, fd, &event)))
		return errno == EPERM ? -EINVAL : -errno;
	descriptor->registered = event.events;
	return 0;
}

static void add_waiter(struct descriptor *descriptor, struct list *link)
{
	if (descriptor->waiting)
		list_append(descriptor->waiting, link);
	else
		descriptor->waiting = link;
}

static int start_waiting(struct epoll_engine *epoll, struct io *io)
{
	bool is_exact = io_has(io, IO_OUTPUT) || io->kind == IO_READY;
	uint32_t events = io_events(io) | (is_exact ? 0 : INPUT_EVENTS);
	int err = known(epoll, io->fd) ? 0 : grow_table(epoll, io->fd);
	struct descriptor *descriptor;

	err = err ?: subscribe(epoll, io->fd, events, io_has(io, IO_ON_DEMAND));
	if (err)
		return err;
	descriptor = &epoll->table[io->fd];
	if ((io->hints & IO_LONG_LIVED) && !descriptor->is_long_lived) {
		descriptor->is_long_lived = true;
		descriptor->distrusts_short_reads |= !socket_is_tcp(io->fd);
	}
	add_waiter(descriptor, &io->task.link);
	io->state = IO_RUNNING;
	return 0;
}

static void stop_waiting(struct descriptor *descriptor, struct list *link)
{
	if (descriptor->waiting == link)
		descriptor->waiting = link->next == link ? NULL : link->next;
	list_remove(link);
}

static void unsubscribe_if_unused(struct epoll_engine *epoll, int fd)
{
	struct descriptor *descriptor = known(epoll, fd);

	if (descriptor && descriptor->registered && !descriptor->is_long_lived &&
	    !descriptor->waiting) {
		epoll_ctl(epoll->fd, EPOLL_CTL_DEL, fd, NULL);
		*descriptor = (struct descriptor){ 0 };
	}
}

static void finish(struct epoll_engine *epoll, struct io *io, int result)
{
	unsubscribe_if_unused(epoll, io->fd);
	io_finish(&epoll->engine.done, io, result);
}

static bool is_plain_input(const struct io *io)
{
	return (io->hints & IO_LONG_LIVED) && io_has(io, IO_INPUT);
}

static int try_call(struct epoll_engine *epoll, struct io *io)
{
	struct buffer_pool *buffers = epoll->engine.buffers;
	uint32_t asked = io->len;
	int result;

	if (!io_takes(io, IO_ARGS_LENT))
		return io_call_now(io);
	if (!buffers->nr_free)
		return -ENOBUFS;
	io->buffer_id = buffer_pool_get(buffers);
	io->buf = buffer_pool_address(buffers, io->buffer_id);
	io->len = asked ?: buffers->size;
	result = io_call_now(io);
	io->has_filled = result > 0 && (uint32_t)result == io->len;
	io->len = asked;
	if (result <= 0)
		buffer_pool_put(buffers, io->buffer_id);
	return result;
}

static bool has_emptied(const struct descriptor *descriptor, const struct io *io, int result)
{
	if (result <= 0)
		return result == -EAGAIN;
	if (io->kind == IO_RECV_LENT)
		return !io->has_filled && !descriptor->distrusts_short_reads;
	return io->hints & IO_ONE_READ_EMPTIES;
}

/* Returns the io's result, or -EAGAIN. */
static int attempt(struct epoll_engine *epoll, struct io *io)
{
	struct descriptor *descriptor = known(epoll, io->fd);
	bool tracked = descriptor && (descriptor->registered & EPOLLIN) && is_plain_input(io);
	int result;

	if (tracked && descriptor->is_empty)
		return -EAGAIN;
	result = try_call(epoll, io);
	if (tracked)
		descriptor->is_empty = has_emptied(descriptor, io, result);
	io->has_emptied = tracked && descriptor->is_empty && result > 0;
	return result;
}

/* A worker makes the call on a device, once that is ready. */
static bool leave_to_worker(struct epoll_engine *epoll, struct io *io)
{
	if (io->need != NEEDS_DEVICE || nowait_poll(io) == -EAGAIN)
		return false;
	unsubscribe_if_unused(epoll, io->fd);
	list_append(&epoll->engine.declined, &io->task.link);
	return true;
}

static void run_queued(struct epoll_engine *epoll)
{
	while (!list_empty(&epoll->queued)) {
		struct io *io = to_io(list_pop(&epoll->queued));
		int result = -EAGAIN;

		if (leave_to_worker(epoll, io))
			continue;
		if (!io_has(io, IO_ON_DEMAND) && io->need != NEEDS_DEVICE)
			result = attempt(epoll, io);
		if (result == -ENOBUFS && io_takes(io, IO_ARGS_LENT))
			list_append(&epoll->starved, &io->task.link);
		else if (result != -EAGAIN || (result = start_waiting(epoll, io)))
			finish(epoll, io, result);
	}
}

/* All the ios that make their own call try again. Those that the edge was not for are rare. */
static void wake(struct epoll_engine *epoll, const struct epoll_event *event)
{
	struct descriptor *descriptor = &epoll->table[event->data.fd];
	struct list unready;

	if (event->events & ~EPOLLOUT)
		descriptor->is_empty = false;
	descriptor->distrusts_short_reads |= !!(event->events & ~(EPOLLIN | EPOLLOUT));
	list_init(&unready);
	while (descriptor->waiting) {
		struct io *io = to_io(descriptor->waiting);
		int ready = (int)(event->events & (io_events(io) | EPOLLERR | EPOLLHUP));

		stop_waiting(descriptor, &io->task.link);
		if (!io_has(io, IO_ON_DEMAND)) {
			io->state = IO_QUEUED;
			list_append(&epoll->queued, &io->task.link);
		} else if (ready) {
			io_finish(&epoll->engine.done, io, ready);
		} else {
			list_append(&unready, &io->task.link);
		}
	}
	while (!list_empty(&unready))
		add_waiter(descriptor, list_pop(&unready));
}

/* What refuses the ring may refuse epoll_pwait2() too. Without it, waits are in milliseconds. */
static int wait_for_edges(struct epoll_engine *epoll, struct epoll_event *events,
			  uint64_t timeout_ns)
{
	struct timespec timeout = { (time_t)(timeout_ns / NS_PER_SEC),
				    (long)(timeout_ns % NS_PER_SEC) };
	uint64_t timeout_ms = timeout_ns / NS_PER_MS + !!(timeout_ns % NS_PER_MS);

	if (epoll->has_pwait2 && timeout_ns && timeout_ns != UINT64_MAX) {
		int count = (int)syscall(SYS_epoll_pwait2, epoll->fd, events, MAX_EVENTS, &timeout,
					 NULL, 0);

		if (count >= 0 || (errno != ENOSYS && errno != EPERM))
			return count;
		epoll->has_pwait2 = false;
	}
	return epoll_wait(epoll->fd, events, MAX_EVENTS,
			  timeout_ns == UINT64_MAX ? -1 :
			  timeout_ms > INT_MAX	   ? INT_MAX :
						     (int)timeout_ms);
}

static int epoll_engine_wait(struct engine *engine, uint64_t timeout_ns)
{
	struct epoll_engine *epoll = to_epoll(engine);
	struct epoll_event events[MAX_EVENTS];
	int count;

	list_prepend_all(&epoll->queued, &epoll->starved);
	run_queued(epoll);
	if (!list_empty(&engine->done) || !list_empty(&engine->declined))
		timeout_ns = 0;
	count = wait_for_edges(epoll, events, timeout_ns);
	if (count < 0)
		return errno == EINTR ? 0 : -errno;
	for (int i = 0; i < count; i++)
		wake(epoll, &events[i]);
	run_queued(epoll);
	return 0;
}

static void epoll_engine_submit(struct engine *engine, struct io *io)
{
	io->state = IO_QUEUED;
	list_append(&to_epoll(engine)->queued, &io->task.link);
}

static void epoll_engine_cancel(struct engine *engine, struct io *io)
{
	struct epoll_engine *epoll = to_epoll(engine);

	io->cancelled |= io_is_busy(io);
	if (io->state == IO_RUNNING)
		stop_waiting(&epoll->table[io->fd], &io->task.link);
	if (io->state == IO_RUNNING || io->state == IO_QUEUED)
		finish(epoll, io, -ECANCELED);
	else if (io->kind == IO_READY)
		unsubscribe_if_unused(epoll, io->fd);
}

/*
 * A copy, as in a child or a peer that it was passed to, would keep it in the set after the close.
 * Its events would then wake the loop, and be taken for those of the number's next owner.
 */
static void epoll_engine_forget(struct engine *engine, int fd)
{
	struct epoll_engine *epoll = to_epoll(engine);
	struct descriptor *descriptor = known(epoll, fd);

	if (!descriptor)
		return;
	if (descriptor->registered)
		epoll_ctl(epoll->fd, EPOLL_CTL_DEL, fd, NULL);
	*descriptor = (struct descriptor){ .waiting = descriptor->waiting };
}

static int epoll_engine_expose(struct engine *engine, int set_fd)
{
	return add_to_set(set_fd, to_epoll(engine)->fd);
}

static bool epoll_engine_has_work(const struct engine *engine)
{
	const struct epoll_engine *epoll = container_of(engine, const struct epoll_engine, engine);

	return !list_empty(&epoll->queued) ||
	       (!list_empty(&epoll->starved) && engine->buffers->nr_free);
}

static void epoll_engine_destroy(struct engine *engine)
{
	struct epoll_engine *epoll = to_epoll(engine);

	if (epoll->fd >= 0)
		close(epoll->fd);
	free(epoll->table);
	free(epoll);
}

static const struct engine_ops epoll_ops = {
	.name = "epoll",
	.submit = epoll_engine_submit,
	.cancel = epoll_engine_cancel,
	.wait = epoll_engine_wait,
	.expose = epoll_engine_expose,
	.has_work = epoll_engine_has_work,
	.forget = epoll_engine_forget,
	.destroy = epoll_engine_destroy,
};

int epoll_engine_create(struct engine **engine, struct buffer_pool *buffers)
{
	struct epoll_engine *epoll = calloc(1, sizeof(*epoll));
	int err;

	if (!epoll)
		return -ENOMEM;
	epoll->fd = epoll_create1(EPOLL_CLOEXEC);
	err = epoll->fd < 0 ? -errno : grow_table(epoll, 0);
	if (err) {
		epoll_engine_destroy(&epoll->engine);
		return err;
	}
	engine_init(&epoll->engine, &epoll_ops, buffers);
	epoll->engine.reads_only_if_ready = true;
	epoll->has_pwait2 = true;
	list_init(&epoll->queued);
	list_init(&epoll->starved);
	*engine = &epoll->engine;
	return 0;
}
