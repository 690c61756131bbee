// SPDX-License-Identifier: MIT
/*
 * Watching without the module: a poll on each idle connection. A lease leaves the poll armed, and
 * the response ends it, which is cheaper than a cancel. So a poll that fires proves nothing, and a
 * peek decides.
 */
#include <poll.h>

#include "pool/pool.h"

static void arm(struct conn *conn)
{
	if (!io_is_busy(&conn->poll))
		handle_submit(&conn->stream->handle, &conn->poll);
}

/* The poll would find a FIN from during the lease too, but later, as if after a short timeout. */
static uint32_t poll_idle(struct conn *conn)
{
	uint32_t flags = fin_watch_idle(&conn->watch);

	if (!flags)
		arm(conn);
	return flags;
}

static void polled(struct task *task)
{
	struct conn *conn = container_of(task, struct conn, poll.task);
	int events = handle_take(&conn->stream->handle, &conn->poll);
	uint32_t flags;

	if (!conn_is_watched(conn))
		return;
	flags = events < 0 ? FIN_WATCH_ERROR : conn_news(conn) ?: fin_watch_check(&conn->watch);
	if (flags)
		conn_stirred(conn, flags, stream_loop(conn->stream)->figures.polled_ns);
	else
		arm(conn);
}

static void poll_remove(struct conn *conn)
{
	io_cancel(stream_loop(conn->stream), &conn->poll);
}

static const struct watcher_ops poll_watcher = { .idle = poll_idle, .remove = poll_remove };

void poll_watcher_add(struct conn *conn)
{
	fin_watch_add(NULL, &conn->watch, conn->stream->fd, 0, 0);
	conn->poll = (struct io){
		.kind = IO_POLL, .lasting = true, .fd = conn->stream->fd, .flags = POLLIN
	};
	task_init(&conn->poll.task, polled);
	conn->watcher = &poll_watcher;
}
