// SPDX-License-Identifier: MIT
/*
 * A connection that carries several leases at once. It is CONN_LEASED from the start of the first to the end
 * of the last, and only then is it idle and watched. While it has room for another, an acquire takes it
 * before an idle one, so that requests share their sends.
 */
#include "pool/conn.h"

/* Most reasons to wind a connection down can pass, while one of its leases may never end. */
#define WIND_DOWN_NS FIN_MS(100)

/* As conn_update_room(), and tell the group if it has to know. */
void conn_recount(struct conn *conn)
{
	bool had_room = conn->has_room;

	if (conn->state == CONN_CLOSED)
		return;
	conn_update_room(conn);
	if (conn->has_room != had_room)
		conn->group->ops->changed(conn->group);
}

void conn_set_max_leases(struct conn *conn, uint32_t max)
{
	conn->max_leases = max;
	if (conn->state == CONN_CLOSED)
		return;
	if (max)
		conn->group->leases_per_conn = max;
	conn_update_room(conn);
	conn->group->ops->changed(conn->group);
}

/* The leases of one iteration leave in one send, so a look at the socket serves them all. */
static bool has_peer_closed(struct conn *conn, uint64_t now_ns)
{
	const uint32_t closed = FIN_WATCH_FIN | FIN_WATCH_ERROR;
	uint64_t iteration = group_loop(conn->group)->counters.iterations;

	if (conn->ops->buffered_input(conn) & closed)
		return true;
	if (!conn_uses_finwatch(conn) && iteration == conn->looked_in &&
	    now_ns - conn->looked_ns < CHECK_LASTS_NS)
		return false;
	if (!conn_is_known_quiet(conn, now_ns) && (fin_watch_check(&conn->watch) & closed))
		return true;
	conn->looked_in = iteration;
	conn->looked_ns = now_ns;
	return false;
}

static void wind_down(struct conn *conn)
{
	struct conn_group *group = conn->group;

	conn->is_winding_down = true;
	if (!alarm_is_set(&group->recheck_idle))
		alarm_start(group_loop(group), &group->recheck_idle, WIND_DOWN_NS);
	conn_recount(conn);
}

/* Have the next acquire check again the connections that are winding down. */
void group_recheck_shared(struct conn_group *group)
{
	struct list *pos;

	list_for_each(pos, &group->slots.conns[CONN_LEASED]) {
		conn_in_group(pos)->is_winding_down = false;
		conn_recount(conn_in_group(pos));
	}
}

/*
 * Check a connection that has room, for an acquire that began at @since_ns. One that fails winds down: it
 * gets no more leases, and after its last is dealt with as any idle one. A trial has one lease at a time.
 */
bool conn_try_share(struct conn *conn, uint64_t since_ns)
{
	uint64_t now_ns = fin_now();

	if (conn_end_of_life(conn) <= now_ns || backend_is_left_out(conn->backend) ||
	    conn_is_over_limit(conn) || share_is_wanted(&conn->group->member, since_ns) ||
	    has_peer_closed(conn, now_ns)) {
		wind_down(conn);
		return false;
	}
	conn->lease.latest_ns = now_ns;
	return true;
}

/* A lease ends that is not the connection's last. If any is unanswered, it is taken to be that one. */
void conn_end_shared_lease(struct conn *conn)
{
	conn->nr_leases--;
	if (conn->lease.nr_unanswered)
		conn->lease.nr_unanswered--;
	else if (conn->state == CONN_LEASED)
		conn_note_served(conn);
	conn_recount(conn);
}
