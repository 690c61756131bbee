// SPDX-License-Identifier: MIT
/*
 * Finding the addresses of an endpoint that is a name. A new connection looks the name up again, and
 * shares a lookup that is in progress. If the name server is slow or down, it uses the addresses
 * that are known, or those of the family that has answered.
 */
#include "net/resolve.h"
#include "pool/conn.h"

/* How long connections wait for a lookup, if they have an address without it. */
#define LOOKUP_WAIT_NS FIN_MS(100)

/* How long they wait for a lookup, or for its other family, if no address that is known works. */
#define MORE_WAIT_NS FIN_SEC(1)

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
			conn_move(conn, backend_to_open(endpoint->group, endpoint));
		if (endpoint_has_address(endpoint)) {
			list_remove(&conn->in_lookup);
			conn_start_clock(conn);
			err = conn->ops->connect(conn);
		}
		if (err)
			conn_fail(conn, err);
	}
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

/* Only an answer takes addresses away. Any other failure may be the name server's. */
static void answered(void *ctx, const struct fin_addr *addrs, ssize_t count)
{
	struct endpoint *endpoint = ctx;
	struct conn_group *group = endpoint->group;
	struct handle *pool = &group->pool->handle;
	int err = count < 0 ? (int)count : 0;

	endpoint->lookup = 0;
	endpoint->answered_ns = fin_now();
	endpoint->more_due_ns = 0;
	if (count > 0 || count == -FIN_ENONAME)
		err = set_addresses(endpoint, addrs, err ? 0 : count, false) ?: err;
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
	if (endpoint_has_address(endpoint))
		endpoint->more_due_ns = fin_now() + MORE_WAIT_NS;
	group_get(group);
	handle_hold(&group->pool->handle);
	alarm_init(&endpoint->wait_end, stop_waiting);
	alarm_start(loop, &endpoint->wait_end, LOOKUP_WAIT_NS);
	return 0;
}

/* An acquire that moves on from one address to the next needs no second lookup. */
static bool is_fresh(const struct endpoint *endpoint)
{
	const struct waiter *oldest = wait_queue_first(&endpoint->group->waiters);

	return endpoint_has_address(endpoint) && oldest &&
	       oldest->started_ns < endpoint->answered_ns;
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
	int err;

	if (needs_more(conn->backend))
		alarm_set(group_loop(conn->group), &endpoint->wait_end, endpoint->more_due_ns);
	else if (!endpoint_is_name(endpoint) || is_fresh(endpoint))
		return conn->ops->connect(conn);
	err = endpoint->lookup ? 0 : start_lookup(endpoint);
	if (endpoint_has_address(endpoint) && !alarm_is_set(&endpoint->wait_end))
		return conn->ops->connect(conn);
	if (!err)
		list_append(&endpoint->awaiting, &conn->in_lookup);
	return err;
}

/* The pool is closing. */
void lookup_cancel(struct endpoint *endpoint)
{
	fin_op_cancel(group_loop(endpoint->group), endpoint->lookup);
}
