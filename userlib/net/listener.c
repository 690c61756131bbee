// SPDX-License-Identifier: MIT
/* Accepting connections, and backing off when descriptors or memory run out. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <finloop/socket.h>

#include "net/stream.h"
#include "util/options.h"
#include "util/socket.h"

#define ACCEPT_BUDGET 64
#define MAX_BACKLOG   65536
#define BACKOFF_NS    FIN_MS(20)

struct fin_listener {
	struct handle handle;
	struct io accept; /* Its fd is the listening socket. */
	fin_stream_cb cb;
	void *ctx;
	int accepted; /* If not negative, a connection for whose stream there was no memory. */
	bool reported_shortage;
	/* Connections that arrived before the socket was adopted have not inherited our options. */
	bool sets_nodelay;
	enum fin_drain_mode drain_mode;
	bool drains; /* It closes once its backlog is empty. */
	struct alarm backoff;
	struct stat file; /* The file of a Unix socket that we bound, or st_ino is 0. */
};

/* These are errors of one connection, which failed while it waited: see accept(2). */
static bool is_connection_error(int error)
{
	switch (-error) {
	case ECONNABORTED:
	case ECONNRESET:
	case EHOSTDOWN:
	case EHOSTUNREACH:
	case EINTR:
	case ENETDOWN:
	case ENETUNREACH:
	case ENONET:
	case ENOPROTOOPT:
	case EOPNOTSUPP:
	case EPROTO:
	case ETIMEDOUT:
		return true;
	default:
		return false;
	}
}

static void back_off(struct fin_listener *listener, int error)
{
	alarm_start(listener->handle.loop, &listener->backoff, BACKOFF_NS);
	if (listener->reported_shortage || is_connection_error(error))
		return;
	listener->reported_shortage = true;
	listener->cb(listener->ctx, NULL, error);
}

static int accept_one(struct fin_listener *listener)
{
	struct fin_loop *loop = listener->handle.loop;
	struct fin_stream *stream;
	int err;

	if (listener->accepted < 0)
		listener->accepted = io_call_now(&listener->accept);
	if (listener->accepted < 0)
		return listener->accepted;
	stream = stream_new(loop, listener->accepted, &err);
	if (!stream)
		return err;
	if (listener->sets_nodelay)
		socket_set_nodelay(stream->fd, true);
	listener->accepted = -1;
	listener->reported_shortage = false;
	listener->cb(listener->ctx, stream, 0);
	loop_after_callback(loop);
	return 0;
}

static bool has_backlog(const struct fin_listener *listener)
{
	return poll(&(struct pollfd){ .fd = listener->accept.fd, .events = POLLIN }, 1, 0) > 0;
}

static void wait_for_connection(struct fin_listener *listener)
{
	if (listener->handle.active && !io_is_busy(&listener->accept))
		handle_submit(&listener->handle, &listener->accept);
}

/* If the last try of a batch fails, back off whatever the error, in case it never clears. */
static void accept_some(struct fin_listener *listener)
{
	int err = 0;

	for (int n = 0; n < ACCEPT_BUDGET && handle_is_live(&listener->handle); n++) {
		err = accept_one(listener);
		if (err && !is_connection_error(err))
			break;
	}
	if (err == -EAGAIN)
		listener->sets_nodelay = false;
	if (listener->drains && !has_backlog(listener))
		fin_close(listener);
	else if (err && err != -EAGAIN)
		back_off(listener, err);
	else
		wait_for_connection(listener);
}

static void connection_arrived(struct task *task)
{
	struct fin_listener *listener = container_of(task, struct fin_listener, accept.task);
	int result = handle_take(&listener->handle, &listener->accept);

	if (!listener->handle.active)
		return;
	if (result < 0)
		back_off(listener, result);
	else
		accept_some(listener);
}

static void try_again(struct alarm *alarm)
{
	accept_some(container_of(alarm, struct fin_listener, backoff));
}

static void listener_stop(struct handle *handle)
{
	struct fin_listener *listener = container_of(handle, struct fin_listener, handle);

	alarm_stop(handle->loop, &listener->backoff);
	handle_set_active(handle, false);
	io_cancel(&handle->loop->io, &listener->accept);
}

static int listener_fd(const struct handle *handle)
{
	return container_of(handle, struct fin_listener, handle)->accept.fd;
}

/* By now the path may name another file: after another bind(), or after a chdir(). */
static void remove_file(const struct fin_listener *listener)
{
	struct fin_addr addr;
	struct stat now;

	if (!socket_addr(listener->accept.fd, &addr) && !lstat(addr.un.sun_path, &now) &&
	    now.st_dev == listener->file.st_dev && now.st_ino == listener->file.st_ino)
		unlink(addr.un.sun_path);
}

/* This stops after MAX_BACKLOG tries, since new connections may keep arriving. */
static void accept_backlog(struct fin_listener *listener)
{
	int err = 0;

	for (int n = 0; n < MAX_BACKLOG && (!err || is_connection_error(err)); n++)
		err = loop_refusal(listener->handle.loop) ?: accept_one(listener);
}

static void listener_release(struct handle *handle)
{
	struct fin_listener *listener = container_of(handle, struct fin_listener, handle);

	if (listener->file.st_ino)
		remove_file(listener);
	if (listener->drains)
		accept_backlog(listener);
	if (listener->accepted >= 0)
		close(listener->accepted);
	loop_close_fd(handle->loop, listener->accept.fd);
	listener->accept.fd = -1;
}

static const struct handle_type listener_type = {
	.name = "listener",
	.stop = listener_stop,
	.fd = listener_fd,
	.release = listener_release,
};

static void close_stream(void *ctx, struct fin_stream *stream, int error)
{
	fin_close(stream);
}

/* Takes over @fd, unless it fails. */
static int listener_new(struct fin_loop *loop, struct fin_listener **result, int fd,
			fin_stream_cb cb, void *ctx)
{
	struct fin_listener *listener;
	/* Without receive buffers it could never hand over a connection. */
	int err = buffer_pool_map(&loop->buffers);

	listener = err ? NULL : handle_new(loop, &listener_type, sizeof(*listener), &err);
	if (!listener)
		return err;
	listener->accept = (struct io){ .kind = IO_ACCEPT, .hints = IO_LONG_LIVED, .fd = fd };
	task_init(&listener->accept.task, connection_arrived);
	listener->cb = cb ?: close_stream;
	listener->ctx = ctx;
	listener->accepted = -1;
	listener->drain_mode = FIN_DRAIN_PACED;
	alarm_init(&listener->backoff, try_again);
	fin_listener_resume(listener);
	*result = listener;
	return 0;
}

int fin_listener_adopt(struct fin_loop *loop, struct fin_listener **listener, int fd,
		       fin_stream_cb cb, void *ctx)
{
	int err = socket_get(fd, SO_ACCEPTCONN);

	if (err <= 0)
		return err ?: -EINVAL;
	err = listener_new(loop, listener, fd, cb, ctx);
	if (err)
		return err;
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	(*listener)->sets_nodelay = socket_adopt(fd);
	(*listener)->drain_mode = FIN_DRAIN_AT_ONCE;
	return 0;
}

int fin_listen(struct fin_loop *loop, struct fin_listener **listener, const struct fin_addr *addr,
	       const struct fin_listen_opts *user_opts, fin_stream_cb cb, void *ctx)
{
	bool has_file = addr->sa.sa_family == AF_UNIX && addr->un.sun_path[0];
	struct fin_listen_opts opts;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);
	int fd;

	if (!err && (opts.mode & ~(uint64_t)(has_file ? ACCESSPERMS : 0)))
		err = -EINVAL;
	fd = err ?: socket_open_bound(addr, SOCK_STREAM, opts.flags);
	if (fd < 0)
		return fd;
	/* Until the listen, every connect is refused. */
	if ((opts.mode && chmod(addr->un.sun_path, opts.mode)) ||
	    listen(fd, (int)min_size(opts.backlog ?: INT_MAX, INT_MAX)))
		err = -errno;
	err = err ?: listener_new(loop, listener, fd, cb, ctx);
	if (err)
		close(fd);
	if (has_file && err)
		unlink(addr->un.sun_path);
	else if (has_file)
		lstat(addr->un.sun_path, &(*listener)->file);
	return err;
}

void fin_listener_pause(struct fin_listener *listener)
{
	handle_set_active(&listener->handle, false);
}

void fin_listener_resume(struct fin_listener *listener)
{
	struct handle *handle = &listener->handle;

	if (handle->closing)
		return;
	handle_set_active(handle, true);
	/* Another listener may have emptied the backlog that a drain is waiting to take. */
	if (listener->accepted >= 0 || listener->drains)
		alarm_start(handle->loop, &listener->backoff, 0);
	else
		wait_for_connection(listener);
}

void fin_listener_set_drain_mode(struct fin_listener *listener, enum fin_drain_mode mode)
{
	listener->drain_mode = mode;
}

/*
 * A paused listener's backlog may hold more connections than there are descriptors for, so they are
 * taken at the user's pace. With a backlog of zero the kernel keeps them, and lets no other join.
 */
void fin_listener_drain(struct fin_listener *listener)
{
	if (listener->handle.closing || loop_is_forked(listener->handle.loop))
		return;
	listener->drains = listener->drain_mode != FIN_DRAIN_NOTHING;
	if (listener->handle.active || listener->drain_mode != FIN_DRAIN_PACED ||
	    !has_backlog(listener) || listen(listener->accept.fd, 0))
		fin_close(listener);
}

int fin_listener_addr(const struct fin_listener *listener, struct fin_addr *addr)
{
	return socket_addr(listener->accept.fd, addr);
}
