// SPDX-License-Identifier: MIT
/*
 * A pooled connection that nobody holds, until it is taken again or evicted.
 *
 * Each has a timer for the next moment at which its state could change, so nothing sweeps the pool.
 * Since the loop may run that timer late, an acquire checks the time again.
 */
#include "pool/conn.h"

/* How long an acquire waits while idle input is read. The bytes have arrived, so this is ample. */
#define READ_WAIT_NS FIN_MS(50)

static void timer_fired(struct alarm *alarm);

static void note_survival(struct conn *conn, uint64_t now_ns)
{
	conn_teach(conn, estimate_note_survival, now_ns);
}

/* When to close the connection for being idle. The time is extended if group->warm needs it. */
static uint64_t idle_deadline(const struct conn *conn, uint64_t now_ns, bool is_partial)
{
	const struct conn_group *group = conn->group;
	uint64_t timeout_ns = group->pool->opts.idle_timeout_ns;
	uint64_t deadline_ns = time_add(conn->idle.since_ns, timeout_ns);

	if (deadline_ns <= now_ns && slots_shared(&group->slots) <= group->warm && !is_partial &&
	    !conn->is_reserved)
		deadline_ns = time_add(now_ns, timeout_ns);
	/* The peer should close first, and so be the one left with the TIME_WAIT. */
	if (conn->announced_ns != FIN_NEVER)
		deadline_ns = min_time(deadline_ns, conn->idle.since_ns + 2 * conn->announced_ns);
	return deadline_ns;
}

/*
 * Give a connection that nobody holds the state that suits its age, and set its timer. Returns
 * whether it is fit for a lease.
 */
static bool check_age(struct conn *conn, uint64_t now_ns, bool is_partial)
{
	uint64_t risky_ns = period_risky_from(&conn->idle, conn->announced_ns);
	uint64_t close_ns = min_time(idle_deadline(conn, now_ns, is_partial),
				     conn_end_of_life(conn));
	uint64_t next_ns;
	bool is_risky;

	if (close_ns <= now_ns) {
		note_survival(conn, now_ns);
		conn_close(conn, conn_end_of_life(conn) <= now_ns ? FIN_CLOSED_LIFETIME :
								    FIN_CLOSED_IDLE);
		return false;
	}
	is_risky = conn_is_forbidden(conn, now_ns, &next_ns) || risky_ns <= now_ns ||
		   (!conn->is_reserved && conn_is_left_out(conn));
	if (risky_ns > now_ns)
		next_ns = min_time(next_ns, risky_ns);
	conn_set_timer(conn, min_time(next_ns, close_ns));
	if (conn->is_reserved)
		conn_set_state(conn, is_partial ? CONN_RESERVED_PARTIAL : CONN_RESERVED);
	else
		conn_set_state(conn, is_partial ? CONN_PARTIAL :
				     is_risky	? CONN_HELD_BACK :
						  CONN_IDLE);
	return !is_partial && !is_risky;
}

/* Returns the FIN_WATCH flags of any input that has arrived already. */
static uint32_t start_watching(struct conn *conn, uint64_t now_ns)
{
	uint32_t flags = conn->ops->buffered_input(conn);

	if (flags)
		return flags;
	/* A FIN from during the lease must be found now, or it would pass for an idle timeout. */
	flags = conn_is_known_quiet(conn, now_ns) ? 0 : fin_watch_idle(&conn->watch);
	if (!conn_uses_finwatch(conn))
		conn->ops->poll(conn, !flags);
	return flags;
}

void conn_return(struct conn *conn, uint64_t now_ns)
{
	uint32_t flags;

	conn->timer.fire = timer_fired;
	if (!conn->max_leases) {
		conn_close(conn, FIN_CLOSED_DISCARD);
		return;
	}
	if (conn_is_over_limit(conn)) {
		conn_close(conn, FIN_CLOSED_ROOM);
		return;
	}
	flags = start_watching(conn, now_ns);
	if (flags)
		conn_input_arrived(conn, flags, 0);
	else
		check_age(conn, now_ns, false);
}

/* Call this once no user has the connection and its last write has been sent. */
void conn_become_idle(struct conn *conn)
{
	conn->lease.is_reuse = true;
	conn->idle.since_ns = fin_now();
	conn->idle.outlived = false;
	conn_return(conn, conn->idle.since_ns);
}

/* A connection that nobody holds has input, as @flags says. @when_ns is as for conn_reap(). */
void conn_input_arrived(struct conn *conn, uint32_t flags, uint64_t when_ns)
{
	const struct waiter *waiter = wait_queue_first(&conn->group->waiters);
	uint64_t now_ns = fin_now(), deadline_ns;

	if (flags == FIN_WATCH_DATA && conn->ops->expects_idle_input(conn))
		flags = fin_watch_claim(&conn->watch);
	if (flags) {
		conn_reap(conn, flags, when_ns);
		return;
	}
	/* Its holder has given it up, so there is nobody to keep it for. */
	if (conn->state == CONN_RESERVED_PROBING) {
		conn_close(conn, FIN_CLOSED_DISCARD);
		return;
	}
	/* A lower limit spared it for its probe, which these bytes end. */
	if (conn_is_over_limit(conn)) {
		conn_close(conn, FIN_CLOSED_ROOM);
		return;
	}
	conn->ops->read_idle_input(conn);

	/* A peer that never stops sending must not keep an acquire waiting for ever. */
	deadline_ns = (waiter ? waiter->started_ns : now_ns) + READ_WAIT_NS;
	if (now_ns >= deadline_ns || conn->is_reserved) {
		check_age(conn, now_ns, true);
		return;
	}
	conn_set_timer(conn, deadline_ns);
	conn_set_state(conn, CONN_READING);
}

/* The event may be old, and its bytes read since, so the watch's current flags decide. */
void conn_watch_event(struct fin_watch *watch, uint64_t time_ns)
{
	struct conn *conn = container_of(watch, struct conn, watch);
	uint32_t flags = conn_is_watched(conn) ? fin_watch_check(watch) : 0;

	if (flags)
		conn_input_arrived(conn, flags, time_ns);
}

/* All the input has been read, and it ends in the middle of a message. */
void conn_input_incomplete(struct conn *conn)
{
	check_age(conn, fin_now(), true);
}

/* All the input has been read, and it was harmless. */
void conn_input_consumed(struct conn *conn)
{
	conn_return(conn, fin_now());
}

/* Returns the FIN_WATCH flags of any input that has arrived. */
static uint32_t check_input(const struct conn *conn)
{
	return conn->ops->buffered_input(conn) ?: fin_watch_check(&conn->watch);
}

/* Returns false, having dealt with it, if an idle connection has input that the loop has not seen. */
static bool is_quiet(struct conn *conn)
{
	uint32_t flags = check_input(conn);

	if (flags)
		conn_input_arrived(conn, flags, 0);
	return !flags;
}

void conn_begin_move(struct conn *conn)
{
	conn->ops->poll(conn, false);
	conn->send_tries = 0;
	conn_set_timer(conn, FIN_NEVER);
	conn_set_state(conn, CONN_MOVING);
}

/* Check an idle connection for an acquire. If it fails the check, it is not in CONN_IDLE. */
bool conn_try_take(struct conn *conn)
{
	uint64_t now_ns = fin_now();
	uint32_t flags;

	conn->lease.checked_ns = now_ns;
	/* Look for a FIN first, or a dead connection could count as outliving the estimate. */
	flags = conn_is_known_quiet(conn, now_ns) ? conn->ops->buffered_input(conn) :
						    check_input(conn);
	if (!flags) {
		if (!check_age(conn, now_ns, false))
			return false;
		if (!slot_claim(&conn->slot)) {
			conn_begin_move(conn);
			return false;
		}
		/* finwatch may shut an idle socket down at any moment, until it is leased. */
		flags = conn_uses_finwatch(conn) ? fin_watch_lease(&conn->watch) : 0;
	}
	if (flags)
		conn_input_arrived(conn, flags, 0);
	return !flags;
}

static bool start_probe(struct conn *conn, uint64_t now_ns)
{
	uint64_t probe_ns = estimate_probe_time(&conn->backend->estimate, &conn->idle, now_ns);

	/* Whatever the probe showed, the backend's next connection would be held back too. */
	if (!probe_ns || conn->announced_ns != FIN_NEVER || conn_is_left_out(conn))
		return false;
	conn_set_timer(conn, now_ns + probe_ns);
	conn_set_state(conn, conn->is_reserved ? CONN_RESERVED_PROBING : CONN_PROBING);
	return true;
}

static void end_probe(struct conn *conn)
{
	uint64_t now_ns = fin_now();

	if (!is_quiet(conn))
		return;
	note_survival(conn, now_ns);
	conn_close(conn, FIN_CLOSED_ROOM);
}

/*
 * Check a reserved connection for its holder's next lease. One that fails is closed, at once or after
 * a probe. If that is for its age, its survival counts against the estimate, as in an eviction.
 */
bool conn_try_take_reserved(struct conn *conn)
{
	if (conn->state == CONN_RESERVED && conn_try_take(conn))
		return true;
	if (conn->state == CONN_RESERVED) {
		if (start_probe(conn, conn->lease.checked_ns))
			return false;
		note_survival(conn, conn->lease.checked_ns);
	}
	if (conn->state != CONN_CLOSED)
		conn_close(conn, FIN_CLOSED_DISCARD);
	return false;
}

/*
 * @group needs the slot of a connection that nobody holds. If that is held back, its survival so
 * far counts against the estimate. It may then be kept for an acquire, or be closed a little later.
 */
void conn_evict(struct conn *conn, const struct conn_group *group)
{
	uint64_t now_ns = fin_now();

	if (conn->state == CONN_HELD_BACK) {
		if (!is_quiet(conn) || (conn->group == group && start_probe(conn, now_ns)))
			return;
		note_survival(conn, now_ns);
		check_age(conn, now_ns, false);
		if (conn->state != CONN_HELD_BACK)
			return;
	}
	conn_close(conn, FIN_CLOSED_ROOM);
}

static void timer_fired(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, timer);

	if (conn_is_probing(conn))
		end_probe(conn);
	else
		check_age(conn, fin_now(), conn_is_being_read(conn));
}

/* Fire each idle connection's timer. A direct check could change these lists or free the group. */
static void check_all_ages(struct alarm *alarm)
{
	struct conn_group *group = container_of(alarm, struct conn_group, recheck_idle);
	static const enum conn_state states[] = { CONN_IDLE, CONN_HELD_BACK, CONN_RESERVED };
	struct list *pos;

	for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
		list_for_each(pos, &group->slots.conns[states[i]])
			conn_set_timer(conn_in_group(pos), 0);
	}
	group_recheck_shared(group);
}

/* @group must be zeroed. The caller goes on to give it at least one endpoint. */
void conn_group_init(struct conn_group *group, struct pool_base *pool, const struct group_ops *ops)
{
	group->ops = ops;
	group->pool = pool;
	group->leases_per_conn = 1;
	slots_init(&group->slots, pool->opts.max_per_route);
	list_init(&group->waiters.matched);
	list_init(&group->waiters.unmatched);
	list_init(&group->backends);
	alarm_init(&group->recheck_idle, check_all_ages);
}
