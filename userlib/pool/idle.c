// SPDX-License-Identifier: MIT
/*
 * An idle connection: when it may be used, and when it goes. Each has an alarm for the next moment
 * at which that changes, so nothing sweeps; and since the loop may be late, an acquire looks again.
 */
#include "pool/pool.h"

static void review_if_changed(struct fin_route *route, uint64_t timeout_before_ns)
{
	if (route->estimate.timeout_ns != timeout_before_ns)
		alarm_start(pool_loop(route->pool), &route->review, 0);
}

/* The peer has ended it. @when_ns is when, or 0 if all we know is that it was before now. */
void conn_reap(struct conn *conn, uint32_t flags, uint64_t when_ns)
{
	struct fin_route *route = conn->route;
	uint64_t now_ns = fin_now(), before_ns = route->estimate.timeout_ns;

	/* A 408 or a close_notify is sent for the same reason as the FIN behind it. */
	if (!(route->pool->opts.flags & FIN_POOL_NO_LEARNING))
		estimate_note_close(&route->estimate, &conn->spell, when_ns ?: now_ns);
	review_if_changed(route, before_ns);
	if (when_ns && when_ns <= now_ns && (flags & FIN_WATCH_FIN))
		tally_time(route, fin_to_close, now_ns - when_ns);

	if (flags & FIN_WATCH_ERROR)
		conn_close(conn, FIN_CLOSED_RESET);
	else
		conn_close(conn, flags & FIN_WATCH_FIN ? FIN_CLOSED_FIN : FIN_CLOSED_STRAY);
}

static uint64_t idle_limit(const struct conn *conn, uint64_t now_ns)
{
	const struct fin_route *route = conn->route;
	uint64_t timeout_ns = route->pool->opts.idle_timeout_ns;
	uint64_t limit_ns = time_after(conn->spell.since_ns, timeout_ns);

	if (limit_ns <= now_ns && route_total(route) <= route->warm && !conn->listening)
		limit_ns = time_after(now_ns, timeout_ns);
	/* The peer should close first, and so be the one left with the TIME_WAIT. */
	if (conn->announced_ns != FIN_NEVER)
		limit_ns = min_time(limit_ns, conn->spell.since_ns + 2 * conn->announced_ns);
	return limit_ns;
}

static void review_now(struct alarm *alarm)
{
	conn_review(container_of(alarm, struct conn, alarm), fin_now());
}

/* Make it idle, set it aside or close it, as the time demands. */
void conn_review(struct conn *conn, uint64_t now_ns)
{
	struct fin_route *route = conn->route;
	uint64_t risky_ns = spell_risky_from(&conn->spell, conn->announced_ns);
	uint64_t limit_ns = min_time(idle_limit(conn, now_ns), conn->expires_ns);
	uint64_t before_ns = route->estimate.timeout_ns, next_ns;
	bool forbidden;

	if (limit_ns <= now_ns) {
		estimate_note_survival(&route->estimate, &conn->spell, now_ns);
		review_if_changed(route, before_ns);
		conn_close(conn,
			   conn->expires_ns <= now_ns ? FIN_CLOSED_LIFETIME : FIN_CLOSED_IDLE);
		return;
	}
	forbidden = estimate_forbids(&route->estimate, &conn->spell, now_ns, &next_ns);
	review_if_changed(route, before_ns);
	if (risky_ns > now_ns)
		next_ns = min_time(next_ns, risky_ns);
	conn_set_alarm(conn, review_now, min_time(next_ns, limit_ns));
	conn_set_state(conn,
		       forbidden || risky_ns <= now_ns || conn->listening ? CONN_ASIDE : CONN_IDLE);
}

/* By their own alarms, since a review can move a connection between the lists, or end the route. */
void route_review(struct alarm *alarm)
{
	struct fin_route *route = container_of(alarm, struct fin_route, review);
	struct list *pos;

	list_for_each(pos, &route->tally.lists[CONN_IDLE])
		conn_set_alarm(container_of(pos, struct conn, in_route), review_now, 0);
	list_for_each(pos, &route->tally.lists[CONN_ASIDE])
		conn_set_alarm(container_of(pos, struct conn, in_route), review_now, 0);
}

/* Hand it to its watcher, at the start of its idle spell or after bytes that were harmless. */
void conn_rest(struct conn *conn, uint64_t now_ns)
{
	uint32_t flags;

	if (tally_room(&conn->route->tally) < 0 || tally_room(&conn->route->pool->tally) < 0) {
		conn_close(conn, FIN_CLOSED_ROOM);
		return;
	}
	flags = conn_news(conn) ?: conn->watcher->idle(conn);
	if (flags)
		conn_stirred(conn, flags, 0);
	else
		conn_review(conn, now_ns);
}

/* Nobody holds it any more, and its last write has gone. */
void conn_park(struct fin_stream *stream)
{
	struct conn *conn = conn_of(stream);

	if (conn->state == CONN_GONE || stream->reader ||
	    (!stream_is_sound(stream) && !stream->input_end)) {
		fin_close(stream);
		return;
	}
	clock_free(stream);
	conn->owner.guarding = false;
	conn->was_idle = true;
	conn->spell.since_ns = fin_now();
	conn->spell.outlived = false;
	conn_rest(conn, conn->spell.since_ns);
}

/* Check an idle connection for an acquire. If it fails, it is no longer idle. */
bool conn_take(struct conn *conn)
{
	uint32_t flags;

	conn->checked_ns = fin_now();
	/* First, so that one that died while the loop was busy does not count as having lasted. */
	flags = conn_news(conn) ?: fin_watch_check(&conn->watch);
	if (!flags) {
		conn_review(conn, conn->checked_ns);
		if (conn->state != CONN_IDLE)
			return false;
		/* With the module that check was only a load; without, it is all there is. */
		flags = conn->watch.word ? fin_watch_lease(&conn->watch) : 0;
	}
	if (flags)
		conn_stirred(conn, flags, 0);
	return !flags;
}
