// SPDX-License-Identifier: MIT
/*
 * Finding the addresses of an endpoint that is a name. A new connection looks the name up again, and
 * shares a lookup that is in progress. If the name server is slow or down, it uses the addresses
 * that are known, or those of the family that has answered.
 *
 * A busy route may never need a new connection, so reuse has the name looked up in the background.
 */
#include "dns/resolve.h"
#include "pool/conn.h"

/* How long connections wait for a lookup, if they have an address without it. */
#define LOOKUP_WAIT_NS FIN_MS(100)

/* How long they wait for a lookup, or for its other family, if no address that is known works. */
#define MORE_WAIT_NS FIN_SEC(1)

/* While an address is missing, many answers are needed to see it again if it only rotates. */
#define QUICK_REFRESH_NS FIN_SEC(1)

/* Background lookups go on for this long after a reuse, so that rare requests follow a move too. */
#define BUSY_FOR_NS FIN_SEC(30)

static void refresh(struct alarm *alarm);

static void schedule_refresh(struct endpoint *endpoint)
{
	uint64_t due_ns = endpoint->answered_ns +
			  (endpoint_may_lose_address(endpoint) ? QUICK_REFRESH_NS : REFRESH_NS);

	if (due_ns >= endpoint->busy_until_ns || endpoint->group->pool->handle.closing)
		return;
	endpoint->refresh.fire = refresh;
	alarm_set(group_loop(endpoint->group), &endpoint->refresh, due_ns);
}

static struct conn *first_awaiting(const struct endpoint *endpoint)
{
	return list_empty(&endpoint->awaiting) ?
		       NULL :
		       container_of(endpoint->awaiting.next, struct conn, in_lookup);
}

/* Start the connects that have waited, or fail them with @error if there is no address. */
static void resume_all(struct endpoint *endpoint, int error)
{
	struct conn *conn;

	alarm_stop(group_loop(endpoint->group), &endpoint->wait_end);
	while ((conn = first_awaiting(endpoint))) {
		int err = error;

		if (!conn->backend->is_listed)
			conn_change_backend(conn, backend_to_open(endpoint->group, endpoint));
		if (endpoint_has_address(endpoint)) {
			list_remove(&conn->in_lookup);
			conn_start_clock(conn);
			err = conn->ops->connect(conn);
		}
		if (err)
			conn_fail(conn, err);
	}
	endpoint->group->ops->changed(endpoint->group);
}

static void stop_waiting(struct alarm *alarm)
{
	struct endpoint *endpoint = container_of(alarm, struct endpoint, wait_end);

	if (endpoint_has_address(endpoint))
		resume_all(endpoint, 0);
}

static int set_addresses(struct endpoint *endpoint, const struct fin_addr *addrs, size_t count,
			 bool is_partial)
{
	int err = endpoint_set_addresses(endpoint, addrs, count, is_partial);

	if (endpoint->group->slots.count[CONN_HELD_BACK])
		group_recheck_idle(endpoint->group);
	return err;
}

static void answered_early(void *ctx, const struct fin_addr *addrs, ssize_t count)
{
	struct endpoint *endpoint = ctx;

	if (!endpoint_has_address(endpoint))
		endpoint->more_due_ns = fin_now() + MORE_WAIT_NS;
	if (!set_addresses(endpoint, addrs, count, true))
		resume_all(endpoint, 0);
}

/*
 * Only an answer takes addresses away, since any other failure may be the name server's. That the
 * name does not exist is an answer for a new connection, but no reason to disturb a working route.
 */
static void answered(void *ctx, const struct fin_addr *addrs, ssize_t count)
{
	struct endpoint *endpoint = ctx;
	struct conn_group *group = endpoint->group;
	struct handle *pool = &group->pool->handle;
	int err = count < 0 ? (int)count : 0;

	endpoint->lookup = 0;
	endpoint->answered_ns = fin_now();
	endpoint->more_due_ns = 0;
	if (count > 0 || (count == -FIN_ENONAME && !endpoint->is_refreshing))
		err = set_addresses(endpoint, addrs, err ? 0 : count, false) ?: err;
	endpoint->error = err;
	schedule_refresh(endpoint);
	resume_all(endpoint, err);
	group_put(group);
	handle_put(pool);
}

static int start_lookup(struct endpoint *endpoint)
{
	struct conn_group *group = endpoint->group;
	struct fin_loop *loop = group_loop(group);
	fin_op op = resolve_with_early(loop, endpoint->target, answered_early, answered, endpoint);

	if (op < 0)
		return (int)op;
	fin_op_unref(loop, op);
	endpoint->lookup = op;
	endpoint->asked_ns = fin_now();
	if (endpoint_has_address(endpoint))
		endpoint->more_due_ns = fin_now() + MORE_WAIT_NS;
	group_get(group);
	handle_hold(&group->pool->handle);
	alarm_stop(loop, &endpoint->refresh);
	alarm_init(&endpoint->wait_end, stop_waiting);
	alarm_start(loop, &endpoint->wait_end, LOOKUP_WAIT_NS);
	return 0;
}

/* It gives way to lookups that someone waits for. If it cannot start, the next reuse tries again. */
static void refresh(struct alarm *alarm)
{
	struct endpoint *endpoint = container_of(alarm, struct endpoint, refresh);
	struct fin_loop *loop = group_loop(endpoint->group);

	if (!resolver_is_busy(loop))
		endpoint->is_refreshing = endpoint->group->slots.used && !start_lookup(endpoint);
	else if (fin_now() < endpoint->busy_until_ns)
		alarm_start(loop, alarm, QUICK_REFRESH_NS);
}

/* An idle connection has passed its check for a lease. */
void lookup_note_reuse(const struct conn *conn)
{
	struct endpoint *endpoint = conn->backend->endpoint;
	uint64_t now_ns = conn->lease.checked_ns;

	if (!endpoint_is_name(endpoint))
		return;
	/* A few requests in a row, as from a crawler, do not make a route busy. */
	if (now_ns >= endpoint->busy_until_ns && now_ns < endpoint->answered_ns + REFRESH_NS &&
	    !endpoint_may_lose_address(endpoint))
		return;
	endpoint->busy_until_ns = now_ns + BUSY_FOR_NS;
	if (!endpoint->lookup && !alarm_is_set(&endpoint->refresh))
		schedule_refresh(endpoint);
}

/* Whether the last answer came after the oldest waiter, which then needs no second lookup. */
static bool is_fresh(const struct endpoint *endpoint)
{
	const struct waiter *oldest = wait_queue_first(&endpoint->group->waiters);

	return oldest && oldest->started_ns < endpoint->answered_ns;
}

/* The waiters take this one connection in turn, so the time that they have waited counts too. */
static int await_first_address(struct conn *conn)
{
	struct endpoint *endpoint = conn->backend->endpoint;
	const struct waiter *oldest = wait_queue_first(&conn->group->waiters);
	uint64_t since_ns;
	int err = 0;

	list_append(&endpoint->awaiting, &conn->in_lookup);
	if (!endpoint->lookup)
		err = is_fresh(endpoint) ? endpoint->error : start_lookup(endpoint);
	if (err || !oldest)
		return err;
	since_ns = oldest->started_ns > endpoint->asked_ns ? oldest->started_ns :
							     endpoint->asked_ns;
	conn->expires_ns = time_add(since_ns, conn->group->pool->opts.connect_timeout_ns);
	conn_start_clock(conn);
	return 0;
}

/* Whether the best backend has refused since the wait for more addresses began. */
static bool needs_more(const struct backend *backend)
{
	return endpoint_awaits_more(backend->endpoint) && !backend_is_left_out(backend) &&
	       backend->health.refused_ns + MORE_WAIT_NS >= backend->endpoint->more_due_ns;
}

/* Start the connect of a new connection, now or once its name has been looked up. */
int lookup_and_connect(struct conn *conn)
{
	struct endpoint *endpoint = conn->backend->endpoint;

	endpoint->is_refreshing = false;
	if (!endpoint_has_address(endpoint))
		return await_first_address(conn);
	if (needs_more(conn->backend))
		alarm_set(group_loop(conn->group), &endpoint->wait_end, endpoint->more_due_ns);
	else if (!endpoint_is_name(endpoint) || is_fresh(endpoint))
		return conn->ops->connect(conn);
	/* If no lookup can be started, the known address will do. */
	if (!endpoint->lookup)
		start_lookup(endpoint);
	if (!alarm_is_set(&endpoint->wait_end))
		return conn->ops->connect(conn);
	list_append(&endpoint->awaiting, &conn->in_lookup);
	return 0;
}

/* The pool is closing. */
void lookup_cancel(struct endpoint *endpoint)
{
	fin_op_cancel(group_loop(endpoint->group), endpoint->lookup);
}
