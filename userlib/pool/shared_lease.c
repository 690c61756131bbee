// SPDX-License-Identifier: MIT
/*
 * A connection that carries several leases at once. It is CONN_LEASED from the start of the first to the end
 * of the last, and only then is it idle and watched. While it has room for another, an acquire takes it
 * before an idle one, so that requests share their sends.
 */
#include "pool/conn.h"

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
	uint64_t iteration = group_loop(conn->group)->counters.iterations;
	uint32_t flags = conn->ops->buffered_input(conn);

	if (conn_uses_finwatch(conn) || iteration != conn->looked_in ||
	    now_ns - conn->looked_ns >= CHECK_LASTS_NS) {
		conn->looked_in = iteration;
		conn->looked_ns = now_ns;
		flags |= conn_is_known_quiet(conn, now_ns) ? 0 : fin_watch_check(&conn->watch);
	}
	return flags & (FIN_WATCH_FIN | FIN_WATCH_ERROR);
}

/*
 * Check a connection that has room, for an acquire that began at @since_ns. One that fails gets no more
 * leases until its last has ended, and is then dealt with as any idle one.
 */
bool conn_try_share(struct conn *conn, uint64_t since_ns)
{
	uint64_t now_ns = fin_now();

	conn->lease.latest_ns = now_ns;
	conn->is_winding_down = conn_end_of_life(conn) <= now_ns || conn_is_left_out(conn) ||
				conn_is_over_limit(conn) ||
				share_is_wanted(&conn->group->member, since_ns) ||
				has_peer_closed(conn, now_ns);
	if (conn->is_winding_down)
		conn_recount(conn);
	return !conn->is_winding_down;
}

/* A lease ends that is not the connection's last. */
void conn_end_shared_lease(struct conn *conn)
{
	conn->nr_leases--;
	if (conn->state == CONN_LEASED)
		conn_note_served(conn);
	conn_recount(conn);
}
