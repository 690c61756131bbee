// SPDX-License-Identifier: MIT
/*
 * Watching without the module: a poll on each idle connection. A lease leaves the poll armed, and
 * the response ends it, which is cheaper than a cancel. So a poll that fires proves nothing, and a
 * peek decides.
 */
#include <poll.h>

#include "pool/pool.h"

static bool poll_idle(struct conn *conn)
{
	if (!io_is_busy(&conn->poll))
		handle_submit(&conn->stream->handle, &conn->poll);
	return true;
}

static void polled(struct task *task)
{
	struct conn *conn = container_of(task, struct conn, poll.task);
	int events = handle_take(&conn->stream->handle, &conn->poll);

	if (conn->state != CONN_IDLE)
		return;
	if (events < 0 || fin_watch_check(&conn->watch))
		conn_reap(conn);
	else
		poll_idle(conn);
}

static void poll_remove(struct conn *conn)
{
	io_cancel(stream_loop(conn->stream), &conn->poll);
}

static const struct watcher_ops poll_watcher = { .idle = poll_idle, .remove = poll_remove };

void poll_watcher_add(struct conn *conn)
{
	fin_watch_add(NULL, &conn->watch, conn->stream->fd, 0, 0);
	conn->poll = (struct io){ .kind = IO_POLL, .fd = conn->stream->fd, .flags = POLLIN };
	task_init(&conn->poll.task, polled);
	conn->watcher = &poll_watcher;
}
