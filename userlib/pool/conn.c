// SPDX-License-Identifier: MIT
/*
 * What every stage of a pooled connection's life needs: the one place that changes its state, what it
 * teaches of its backend, and its close. opening.c, lease.c and idle.c have the stages.
 */
#include "pool/conn.h"

/* A connection that has lived this long shows that its peer is not turning connections away. */
#define STABLE_AFTER_NS FIN_SEC(5)

/* Let other loops ask for a connection that nobody holds or waits for. */
static void offer(struct conn *conn)
{
	if (conn->state == CONN_IDLE)
		slot_offer(&conn->slot, conn->idle.since_ns);
	else if (conn->state == CONN_ORPHANED || conn_is_watched(conn) || conn_is_being_read(conn))
		slot_offer(&conn->slot, 0);
}

/* Call this after a change to the connection's state or its leases, and then tell its group. */
void conn_update_room(struct conn *conn)
{
	bool has_room = conn->state == CONN_LEASED && conn->nr_leases &&
			conn->nr_leases < conn->max_leases && !conn->is_winding_down &&
			!conn->is_reserved;
	uint32_t extra = conn->state == CONN_LEASED && conn->nr_leases ? conn->nr_leases - 1 : 0;
	int change = has_room - conn->has_room;

	conn->backend->slots.extra_leases += extra - conn->nr_extra_counted;
	conn->nr_extra_counted = extra;
	if (!change)
		return;
	conn->has_room = has_room;
	conn->backend->slots.nr_with_room += change;
	conn->group->slots.nr_with_room += change;
	if (has_room)
		list_append(&conn->backend->slots.with_room, &conn->in_with_room);
	else
		list_remove(&conn->in_with_room);
}

void conn_set_state(struct conn *conn, enum conn_state state)
{
	struct conn_group *group = conn->group;

	if (conn->state == state)
		return;
	if (conn->state != CONN_CLOSED) {
		slots_remove(&conn->backend->slots, conn->state, &conn->in_backend);
		slots_remove(&group->slots, conn->state, &conn->in_group);
		slots_remove(&group->pool->slots, conn->state, &conn->in_pool);
	}
	conn->state = state;
	if (state != CONN_CLOSED) {
		slots_add(&conn->backend->slots, state, &conn->in_backend);
		slots_add(&group->slots, state, &conn->in_group);
		slots_add(&group->pool->slots, state, &conn->in_pool);
	}
	conn_update_room(conn);
	if (conn->slot.route)
		offer(conn);
	group->ops->changed(group);
}

void conn_free_slot(struct conn *conn)
{
	if (conn->slot.route)
		share_free_slot(&conn->slot);
}

void conn_stop_watching(struct conn *conn)
{
	if (conn_uses_finwatch(conn))
		finwatcher_remove(conn->group->pool->finwatcher, &conn->watch);
	conn_set_timer(conn, FIN_NEVER);
}

/* What the connection shows of its backend. */

/* Call this before changing the estimate, and pass the result to end_change(). */
static uint64_t begin_change(struct conn *conn)
{
	backend_lock(conn->backend);
	return conn->backend->estimate.changed_ns;
}

static void end_change(struct conn *conn, uint64_t changed_ns)
{
	backend_unlock(conn->backend);
	if (conn->backend->estimate.changed_ns != changed_ns)
		group_recheck_idle(conn->group);
}

/* Tell the estimate of the connection's idle period, by one of estimate_note_*(). */
void conn_teach(struct conn *conn,
		void (*note)(struct estimate *, const struct idle_period *, uint64_t),
		uint64_t when_ns)
{
	uint64_t changed_ns = begin_change(conn);

	note(&conn->backend->estimate, &conn->idle, when_ns);
	end_change(conn, changed_ns);
}

/* As estimate_forbids(), with no lock unless that will change the estimate. */
bool conn_is_forbidden(struct conn *conn, uint64_t now_ns, uint64_t *until_ns)
{
	struct estimate *estimate = &conn->backend->estimate;
	uint64_t changed_ns;
	bool result;

	if (!estimate_is_outlived(estimate, &conn->idle, now_ns))
		return estimate_forbids(estimate, &conn->idle, now_ns, until_ns);
	changed_ns = begin_change(conn);
	result = estimate_forbids(estimate, &conn->idle, now_ns, until_ns);
	end_change(conn, changed_ns);
	return result;
}

static void end_trial(const struct conn *conn)
{
	if (conn->backend->trial == conn)
		conn->backend->trial = NULL;
}

/* The holder blames the backend. The connection may stay open, but is no longer its trial. */
void conn_report_failure(struct conn *conn)
{
	if (!conn_has_holder(conn) || conn->lease.is_reported)
		return;
	conn->lease.is_reported = true;
	conn_count(conn, reported, 1);
	end_trial(conn);
	backend_note_report(conn->backend, conn->lease.latest_ns);
}

/*
 * A lease that ends with nothing reported shows that its backend works. But one of several is released
 * even when it is given up, so then a backend that has been silent has to answer.
 */
void conn_note_served(struct conn *conn)
{
	if (!conn->lease.nr_unanswered &&
	    (conn->max_leases == 1 || !conn->backend->health.is_silent))
		backend_note_served(conn->backend, conn->lease.latest_ns);
}

/* What it counts against. */

/* A change of state must follow, which tells the route of the room. */
void conn_set_reserved(struct conn *conn, bool is_reserved)
{
	conn->backend->slots.reserved += is_reserved - conn->is_reserved;
	conn->group->slots.reserved += is_reserved - conn->is_reserved;
	conn->group->pool->slots.reserved += is_reserved - conn->is_reserved;
	conn->is_reserved = is_reserved;
	if (is_reserved)
		conn_free_slot(conn);
}

void conn_set_late(struct conn *conn, bool is_late)
{
	conn->group->slots.late += is_late - conn->lease.is_late;
	conn->group->pool->slots.late += is_late - conn->lease.is_late;
	if (conn->lease.is_late && conn->slot.route)
		share_set_late(&conn->slot, false);
	conn->lease.is_late = is_late;
}

/* Closing. */

void conn_leave_backend(struct conn *conn)
{
	end_trial(conn);
	backend_free_if_unused(conn->backend);
	conn->backend = NULL;
}

void conn_leave_group(struct conn *conn)
{
	struct conn_group *group = conn->group;

	conn_leave_backend(conn);
	conn->group = NULL;
	group_put(group);
}

/* Stop watching, and count the close if that has not been done. */
static void retire(struct conn *conn, enum fin_close_reason reason)
{
	conn_stop_watching(conn);
	conn_set_reserved(conn, false);
	conn_set_late(conn, false);
	if (!conn->opened_ns)
		return;
	if (conn->state == CONN_LEASED && conn->lease.is_reuse)
		conn_teach(conn, estimate_note_discard, conn->lease.checked_ns);
	conn_count(conn, closed[reason], 1);
	if (fin_now() - conn->opened_ns > STABLE_AFTER_NS)
		conn->group->warm_delay_ns = 0;
	conn->opened_ns = 0;
}

static enum fin_close_reason reason_for(uint32_t flags, enum fin_close_reason otherwise)
{
	if (flags & FIN_WATCH_ERROR)
		return FIN_CLOSED_RESET;
	return flags & FIN_WATCH_FIN ? FIN_CLOSED_FIN : otherwise;
}

/* A leased connection has ended, as @flags says. It stays its holder's, and stays on its route. */
void conn_give_up_slot(struct conn *conn, uint32_t flags)
{
	end_trial(conn);
	retire(conn, reason_for(flags, FIN_CLOSED_DISCARD));
	conn_set_state(conn, CONN_DEAD);
	conn_free_slot(conn);
}

/* The connection stops being the pool's, and its slot is free. Its socket stays open. */
void conn_detach(struct conn *conn, enum fin_close_reason reason)
{
	/* A lease that outlasts its pool still counts against the limits that others share. */
	bool keeps_slot = reason == FIN_CLOSED_POOL && conn->state == CONN_LEASED &&
			  conn->slot.route && slot_claim(&conn->slot);

	if (reason == FIN_CLOSED_DISCARD && conn->backend->health.is_silent)
		conn_report_failure(conn);
	else if (conn->state == CONN_LEASED)
		conn_note_served(conn);
	else if (conn->state == CONN_ORPHANED && reason == FIN_CLOSED_ROOM)
		backend_note_cut_short(conn->backend, conn->started_ns);
	retire(conn, reason);
	list_remove(&conn->in_lookup);
	conn_set_state(conn, CONN_CLOSED);
	if (keeps_slot)
		share_disown_slot(&conn->slot);
	else
		conn_free_slot(conn);
	conn_leave_group(conn);
}

void conn_close(struct conn *conn, enum fin_close_reason reason)
{
	struct conn_group *group = conn->group;

	group_get(group);
	conn_detach(conn, reason);
	conn->ops->close(conn);
	group_put(group);
}

/*
 * Close an idle connection that its peer has ended or sent stray bytes on. @when_ns is when that
 * happened, or 0 if all we know is that it was before now.
 */
void conn_reap(struct conn *conn, uint32_t flags, uint64_t when_ns)
{
	struct conn_group *group = conn->group;
	uint64_t now_ns = fin_now();

	/* It was another loop that shut it down. */
	if (slot_is_revoked(&conn->slot)) {
		conn_close(conn, FIN_CLOSED_ROOM);
		return;
	}
	/* Stray bytes count too: a 408 or a close_notify has the same cause as the FIN behind it. */
	if (!(group->pool->opts.flags & FIN_POOL_NO_LEARNING))
		conn_teach(conn, estimate_note_close, when_ns ?: now_ns);
	if (when_ns && when_ns <= now_ns && (flags & FIN_WATCH_FIN)) {
		histogram_add(&conn->backend->slots.stats.fin_to_close, now_ns - when_ns);
		group_record_time(group, fin_to_close, now_ns - when_ns);
	}
	conn_close(conn, reason_for(flags, FIN_CLOSED_STRAY));
}
