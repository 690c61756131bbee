// SPDX-License-Identifier: MIT
/* A pooled connection while a user has it: what that user reports, and a lease that lasts too long. */
#include "pool/conn.h"

/* How often an overdue lease is checked for a FIN. Its socket is its holder's to poll. */
#define OVERDUE_CHECK_NS FIN_MS(250)

/* Its holder may have forgotten it, and then it must not block its route or stay in CLOSE_WAIT. */
static void check_overdue_lease(struct conn *conn)
{
	uint32_t flags = conn->ops->buffered_input(conn) | fin_watch_check(&conn->watch);

	if (!(flags & (FIN_WATCH_FIN | FIN_WATCH_ERROR)) || !conn->ops->answer_fin(conn)) {
		alarm_start(group_loop(conn->group), &conn->timer, OVERDUE_CHECK_NS);
		return;
	}
	conn_count(conn, reclaimed, 1);
	conn_give_up_slot(conn, flags);
}

static void lease_timed_out(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, timer);

	if (conn->lease.is_overdue) {
		check_overdue_lease(conn);
		return;
	}
	conn->lease.is_overdue = true;
	conn_count(conn, overdue, 1);
	conn_set_timer(conn, 0);
	conn->ops->overdue(conn);
}

/* The connection must just have been checked. Takes over @label, and returns what the user gets. */
void *conn_begin_lease(struct conn *conn, char *label)
{
	struct conn_group *group = conn->group;
	bool is_first = conn->state != CONN_LEASED;
	void *handle = conn->ops->begin_use(conn);

	if (is_first) {
		conn->lease.latest_ns = conn->lease.checked_ns;
		conn->lease.nr_unanswered = 0;
		conn->is_winding_down = false;
	}
	conn->nr_leases = is_first ? 1 : conn->nr_leases + 1;
	block_put(&group_loop(group)->blocks, conn->lease.label);
	conn->lease.label = label;
	conn->lease.is_overdue = false;
	conn->lease.is_unanswered = false;
	conn->lease.is_reported = false;
	conn->lease.turn = ++group->turns;
	conn->backend->last_turn = conn->lease.turn;
	group->warm_delay_ns = 0;
	conn_count(conn, reused, conn->lease.is_reuse || !is_first);
	conn->timer.fire = lease_timed_out;
	conn_set_timer(conn, time_add(conn->lease.latest_ns, group->pool->opts.lease_timeout_ns));
	if (is_first) {
		conn_set_state(conn, CONN_LEASED);
	} else {
		conn_update_room(conn);
		group->ops->changed(group);
	}
	return handle;
}

/* A backend that always answers too late must be left out, so a late answer does not count. */
void conn_note_answer(struct conn *conn)
{
	if (conn_has_holder(conn) && !conn->lease.is_unanswered)
		backend_note_answer(conn->backend);
}

/* The lease that began in @turn has had no answer. */
void conn_note_silence_in(struct conn *conn, uint64_t turn)
{
	if (!conn_has_holder(conn))
		return;
	conn->lease.nr_unanswered++;
	if (backend_note_silence(conn->backend, turn))
		conn_report_failure(conn);
}

void conn_note_silence(struct conn *conn)
{
	if (!conn_has_holder(conn) || conn->lease.is_unanswered)
		return;
	conn->lease.is_unanswered = true;
	conn_note_silence_in(conn, conn->lease.turn);
}

static bool take_room_for_late(struct conn *conn)
{
	const struct slots *route = &conn->group->slots, *total = &conn->group->pool->slots;

	if (conn->slot.route)
		return share_set_late(&conn->slot, true);
	return late_fits(route->late, route->stats.max) && late_fits(total->late, total->stats.max);
}

uint64_t conn_await_late(struct conn *conn)
{
	const struct pool_base *pool;

	if (conn->state != CONN_LEASED || !conn_has_holder(conn) || conn->lease.is_late)
		return 0;
	/* Another loop may shut a late connection down, which would end its other leases too. */
	if (conn->nr_leases > 1 || conn->max_leases > 1)
		return 0;
	pool = conn->group->pool;
	if (pool->opts.late_timeout_ns == FIN_NEVER || pool->drain || conn->is_reserved ||
	    !take_room_for_late(conn))
		return 0;
	conn_set_late(conn, true);
	conn_count(conn, late, 1);
	/* After that time the holder has discarded it, unless its loop has stalled. */
	if (conn->slot.route)
		slot_offer(&conn->slot, time_add(fin_now(), pool->opts.late_timeout_ns));
	return pool->opts.late_timeout_ns;
}

/* The connection stays in CONN_LEASED until conn_become_idle(), but cannot become overdue. */
void conn_end_lease(struct conn *conn, uint64_t announced_ns)
{
	conn->announced_ns = !announced_ns || announced_ns > FIN_NEVER / 4 ? FIN_NEVER :
									     announced_ns;
	conn_note_served(conn);
	conn_set_late(conn, false);
	conn_set_timer(conn, FIN_NEVER);
	conn->nr_leases = 0;
	conn_recount(conn);
}
