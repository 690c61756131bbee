// SPDX-License-Identifier: MIT
/* Watching with the module: one read of its events for the whole pool. */
#include <stdlib.h>

#include "pool/pool.h"

#define MIN_SLOTS 1024 /* one page of the table */
#define MAX_SLOTS 65536
#define RETRY_NS  FIN_MS(10)

struct finwatcher {
	struct fin_pool *pool;
	struct fin_watchset *set;
	struct io read;
	struct alarm retry;
	struct fin_watch_event events[64];
	struct conn *by_slot[];
};

static struct finwatcher *finwatcher_of(const struct conn *conn)
{
	return conn->route->pool->finwatcher;
}

static uint32_t finwatcher_idle(struct conn *conn)
{
	return fin_watch_idle(&conn->watch);
}

static void finwatcher_remove(struct conn *conn)
{
	finwatcher_of(conn)->by_slot[conn->watch.slot] = NULL;
	fin_watch_remove(finwatcher_of(conn)->set, &conn->watch);
}

static const struct watcher_ops finwatcher_ops = {
	.idle = finwatcher_idle,
	.remove = finwatcher_remove,
};

/* Returns false if the module does not take the connection. */
bool finwatcher_add(struct finwatcher *finwatcher, struct conn *conn)
{
	if (fin_watch_add(finwatcher->set, &conn->watch, conn->stream->fd, FIN_WATCH_REAP, 0))
		return false;
	finwatcher->by_slot[conn->watch.slot] = conn;
	conn->watcher = &finwatcher_ops;
	return true;
}

/* Since the event was read its bytes may have been dealt with, so the word has the last say. */
static void handle_event(struct finwatcher *finwatcher, const struct fin_watch_event *event)
{
	struct conn *conn = finwatcher->by_slot[event->slot];
	uint32_t flags;

	if (!conn || conn->watch.generation != event->generation || !conn_is_watched(conn))
		return;
	flags = fin_watch_check(&conn->watch);
	if (flags)
		conn_stirred(conn, flags, event->time_ns);
}

static void read_events(struct finwatcher *finwatcher)
{
	handle_submit(&finwatcher->pool->handle, &finwatcher->read);
}

static void events_read(struct task *task)
{
	struct finwatcher *finwatcher = container_of(task, struct finwatcher, read.task);
	struct handle *handle = &finwatcher->pool->handle;
	int len = handle_take(handle, &finwatcher->read);

	if (handle->closing)
		return;
	if (len <= 0) {
		alarm_start(handle->loop, &finwatcher->retry, RETRY_NS);
		return;
	}
	for (size_t i = 0; i < len / sizeof(finwatcher->events[0]); i++)
		handle_event(finwatcher, &finwatcher->events[i]);
	read_events(finwatcher);
}

static void retry(struct alarm *alarm)
{
	read_events(container_of(alarm, struct finwatcher, retry));
}

int finwatcher_open(struct fin_pool *pool)
{
	size_t slots = min_size(pool->opts.max_total > MIN_SLOTS ? pool->opts.max_total : MIN_SLOTS,
				MAX_SLOTS);
	struct finwatcher *finwatcher = calloc(1, sizeof(*finwatcher) + slots * sizeof(void *));
	int err = finwatcher ? fin_watchset_open(&finwatcher->set, slots) : -ENOMEM;

	if (err) {
		free(finwatcher);
		return err;
	}
	finwatcher->pool = pool;
	io_init_reader(&finwatcher->read, fin_watchset_fd(finwatcher->set), finwatcher->events,
		       sizeof(finwatcher->events), events_read);
	alarm_init(&finwatcher->retry, retry);
	pool->finwatcher = finwatcher;
	read_events(finwatcher);
	return 0;
}

void finwatcher_stop(struct finwatcher *finwatcher)
{
	alarm_stop(pool_loop(finwatcher->pool), &finwatcher->retry);
	io_cancel(pool_loop(finwatcher->pool), &finwatcher->read);
}

void finwatcher_close(struct finwatcher *finwatcher)
{
	io_forget(pool_loop(finwatcher->pool), finwatcher->read.fd);
	fin_watchset_close(finwatcher->set);
	free(finwatcher);
}
