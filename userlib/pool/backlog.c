// SPDX-License-Identifier: MIT
/*
 * Waiting for room in the backlog of a Unix socket. The kernel has no event for that, so a route's
 * connections queue, and only the first of them tries again. Each success starts the next at once.
 */
#include "pool/pool.h"

#define FIRST_DELAY_NS FIN_US(100)
#define LAST_DELAY_NS  FIN_MS(20)

static struct conn *first_queued(const struct fin_route *route)
{
	if (list_empty(&route->backlog))
		return NULL;
	return container_of(route->backlog.next, struct conn, in_backlog);
}

/* @conn has found the backlog full, or is new and must not overtake those that have. */
void backlog_wait(struct conn *conn)
{
	struct fin_route *route = conn->route;

	conn->connect = 0;
	if (list_empty(&conn->in_backlog))
		list_append(&route->backlog, &conn->in_backlog);
	if (conn != first_queued(route))
		return;
	route->backlog_delay_ns = min_time(2 * route->backlog_delay_ns ?: FIRST_DELAY_NS,
					   LAST_DELAY_NS);
	alarm_start(pool_loop(route->pool), &route->backlog_retry, route->backlog_delay_ns);
}

/* Returns true if @conn was the first in the queue and another has taken its place. */
static bool dequeue(struct conn *conn)
{
	struct fin_route *route = conn->route;
	bool was_first = conn == first_queued(route);

	list_remove(&conn->in_backlog);
	if (!was_first)
		return false;
	route->backlog_delay_ns = 0;
	alarm_stop(pool_loop(route->pool), &route->backlog_retry);
	return first_queued(route);
}

void backlog_retry(struct alarm *alarm)
{
	struct conn *conn = first_queued(container_of(alarm, struct fin_route, backlog_retry));
	int err = conn_connect(conn);

	if (err)
		conn_fail(conn, err);
}

/* @conn has connected, so there may be room for the next too. It need not have been queued. */
void backlog_connected(struct conn *conn)
{
	if (dequeue(conn))
		backlog_retry(&conn->route->backlog_retry);
}

/* @conn is closing, perhaps with all the others, so the next starts from the timer. */
void backlog_remove(struct conn *conn)
{
	if (dequeue(conn))
		alarm_start(pool_loop(conn->route->pool), &conn->route->backlog_retry, 0);
}
