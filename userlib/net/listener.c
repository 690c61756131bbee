// SPDX-License-Identifier: MIT
/* Accepting connections, and backing off when descriptors or memory run out. */
#include <limits.h>
#include <unistd.h>

#include <finloop/tcp.h>

#include "loop/options.h"
#include "net/stream.h"

/* Accepts in flight, and so the most connections that one iteration takes. */
#define ACCEPTS 16

/* Out of descriptors, accept fails at once even if nobody is connecting. */
#define BACKOFF_NS FIN_MS(20)

struct acceptor {
	struct io io;
	struct fin_listener *listener;
	int fd; /* a connection that has no stream yet, or -1 */
};

struct fin_listener {
	struct handle handle;
	int fd;
	bool exhausted; /* and the user has been told */
	fin_stream_cb cb;
	void *ctx;
	struct alarm backoff;
	struct acceptor acceptors[ACCEPTS];
};

static void back_off(struct fin_listener *listener, int error)
{
	alarm_start(listener->handle.loop, &listener->backoff, BACKOFF_NS);
	if (listener->exhausted)
		return;
	listener->exhausted = true;
	listener->cb(listener->ctx, NULL, error);
}

/* Pass on the acceptor's connection, if it has one, and accept the next. */
static void proceed(struct acceptor *acceptor)
{
	struct fin_listener *listener = acceptor->listener;
	struct fin_stream *stream = NULL;
	int err;

	if (listener->handle.closing)
		return;
	if (acceptor->fd >= 0) {
		stream = stream_new(listener->handle.loop, acceptor->fd, &err);
		if (!stream) {
			back_off(listener, err);
			return;
		}
		acceptor->fd = -1;
		listener->exhausted = false;
	}
	handle_submit(&listener->handle, &acceptor->io);
	if (stream)
		listener->cb(listener->ctx, stream, 0);
}

static void accepted(struct task *task)
{
	struct acceptor *acceptor = container_of(task, struct acceptor, io.task);
	struct fin_listener *listener = acceptor->listener;
	int result = handle_take(&listener->handle, &acceptor->io);

	if (result >= 0)
		acceptor->fd = result;
	/* A connection that was reset while it waited is no fault of the listener's. */
	if (result >= 0 || result == -ECONNABORTED)
		proceed(acceptor);
	else if (!listener->handle.closing)
		back_off(listener, result);
}

static void resume(struct alarm *alarm)
{
	struct fin_listener *listener = container_of(alarm, struct fin_listener, backoff);

	for (int i = 0; i < ACCEPTS; i++) {
		if (!io_is_busy(&listener->acceptors[i].io))
			proceed(&listener->acceptors[i]);
		loop_after_callback(listener->handle.loop);
	}
}

static void listener_stop(struct handle *handle)
{
	struct fin_listener *listener = container_of(handle, struct fin_listener, handle);

	alarm_stop(handle->loop, &listener->backoff);
	for (int i = 0; i < ACCEPTS; i++)
		io_cancel(handle->loop, &listener->acceptors[i].io);
}

/* Connections accepted too late go the way of those still in the backlog. */
static void listener_release(struct handle *handle)
{
	struct fin_listener *listener = container_of(handle, struct fin_listener, handle);

	for (int i = 0; i < ACCEPTS; i++) {
		if (listener->acceptors[i].fd >= 0)
			close(listener->acceptors[i].fd);
	}
	close(listener->fd);
	listener->fd = -1;
}

static const struct handle_type listener_type = {
	.stop = listener_stop,
	.release = listener_release,
};

static int bind_and_listen(int fd, const struct fin_addr *addr, const struct fin_listen_opts *opts)
{
	int err = socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);

	if (!err && addr->sa.sa_family == AF_INET6)
		err = socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY,
				 !!(opts->flags & FIN_LISTEN_IPV6_ONLY));
	if (err)
		return err;
	if (bind(fd, &addr->sa, addr->len) ||
	    listen(fd, (int)min_size(opts->backlog ?: INT_MAX, INT_MAX)))
		return -errno;
	return 0;
}

static void start(struct fin_listener *listener)
{
	alarm_init(&listener->backoff, resume);
	for (int i = 0; i < ACCEPTS; i++) {
		struct acceptor *acceptor = &listener->acceptors[i];

		acceptor->io = (struct io){ .kind = IO_ACCEPT, .fd = listener->fd };
		task_init(&acceptor->io.task, accepted);
		acceptor->listener = listener;
		acceptor->fd = -1;
		proceed(acceptor);
	}
	handle_set_active(&listener->handle, true);
}

int fin_listen(struct fin_loop *loop, struct fin_listener **result, const struct fin_addr *addr,
	       const struct fin_listen_opts *user_opts, fin_stream_cb cb, void *ctx)
{
	struct fin_listener *listener = NULL;
	struct fin_listen_opts opts;
	int fd, err = options_read(&opts, sizeof(opts), user_opts);

	if (err)
		return err;
	if (opts.flags & ~FIN_LISTEN_IPV6_ONLY)
		return -EINVAL;
	fd = socket_open(addr);
	if (fd < 0)
		return fd;
	err = bind_and_listen(fd, addr, &opts);
	if (!err)
		listener = handle_new(loop, &listener_type, sizeof(*listener), &err);
	if (!listener) {
		close(fd);
		return err;
	}
	listener->fd = fd;
	listener->cb = cb;
	listener->ctx = ctx;
	start(listener);
	*result = listener;
	return 0;
}

int fin_listener_addr(const struct fin_listener *listener, struct fin_addr *addr)
{
	*addr = (struct fin_addr){ .len = sizeof(addr->storage) };
	return getsockname(listener->fd, &addr->sa, &addr->len) ? -errno : 0;
}
