// SPDX-License-Identifier: MIT
/*
 * Watching without the module: an idle connection keeps its receive waiting, and conn_delivered()
 * hears of whatever that brings. A lease leaves it there for the holder's response, so watching
 * costs the kernel nothing for each request.
 */
#include "pool/pool.h"

/*
 * The receive would find a FIN from during the lease too, but later, as if after a short timeout.
 */
static uint32_t poll_idle(struct conn *conn)
{
	uint32_t flags = fin_watch_idle(&conn->watch);

	conn->owner.receiving = !flags;
	input_update(conn->stream);
	return flags;
}

static void poll_remove(struct conn *conn)
{
	conn->owner.receiving = false;
}

static const struct watcher_ops poll_watcher = { .idle = poll_idle, .remove = poll_remove };

void poll_watcher_add(struct conn *conn)
{
	fin_watch_add(NULL, &conn->watch, conn->stream->fd, 0, 0);
	conn->watcher = &poll_watcher;
}
