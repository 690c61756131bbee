// SPDX-License-Identifier: MIT
/*
 * The life of a pooled connection, of either kind, in its order: it opens, is leased, lies idle, is
 * taken again or evicted, and closes. Every change to its state is made here: see conn_state.h.
 *
 * Each connection has a timer for the next moment at which its state could change, so nothing
 * sweeps the pool. Since the loop may run that timer late, an acquire checks the time again.
 */
#include <netinet/tcp.h>
#include <stdio.h>

#include "pool/conn.h"

/* A connection that takes longer than this to open may have hung. */
#define SLOW_OPEN_NS FIN_MS(250)

/* Among several backends, one that is always slow gets twice its usual time, up to this. */
#define MAX_SLOW_OPEN_NS FIN_SEC(1)

/* How often an overdue lease is checked for a FIN. Its socket is its holder's to poll. */
#define OVERDUE_CHECK_NS FIN_MS(250)

/* How long an acquire waits while idle input is read. The bytes have arrived, so this is ample. */
#define READ_WAIT_NS FIN_MS(50)

/* A connection that has lived this long shows that its peer is not turning connections away. */
#define STABLE_AFTER_NS FIN_SEC(5)

static void timer_fired(struct alarm *alarm);

/* Let other loops ask for a connection that nobody holds or waits for. */
static void offer(struct conn *conn)
{
	if (conn->state == CONN_IDLE)
		slot_offer(&conn->slot, conn->idle.since_ns);
	else if (conn->state == CONN_ORPHANED || conn_is_watched(conn) || conn_is_being_read(conn))
		slot_offer(&conn->slot, 0);
}

static void set_state(struct conn *conn, enum conn_state state)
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
	if (conn->slot.route)
		offer(conn);
	group->ops->changed(group);
}

static void free_slot(struct conn *conn)
{
	if (conn->slot.route)
		share_free_slot(&conn->slot);
}

static void set_timer(struct conn *conn, uint64_t due_ns)
{
	alarm_set(group_loop(conn->group), &conn->timer, due_ns);
}

static bool is_watched_by_module(const struct conn *conn)
{
	return conn->watch.word;
}

static void stop_watching(struct conn *conn)
{
	if (is_watched_by_module(conn))
		finwatcher_remove(conn->group->pool->finwatcher, &conn->watch);
	set_timer(conn, FIN_NEVER);
}

/* Opening. */

/* The first connection of a backend that is failing is its trial. */
static void join_backend(struct conn *conn, struct backend *backend)
{
	conn->backend = backend;
	backend->last_turn = ++conn->group->turns;
	if (backend->health.failures && !backend->trial)
		backend->trial = conn;
}

static void leave_backend(struct conn *conn)
{
	if (conn->backend->trial == conn)
		conn->backend->trial = NULL;
	backend_free_if_unused(conn->backend);
	conn->backend = NULL;
}

static void expect_within(struct conn *conn, uint64_t delay_ns)
{
	set_timer(conn, min_time(fin_now() + delay_ns, conn->expires_ns));
}

/* The time that a lookup has taken says nothing of the backend, so the clock starts again after it. */
void conn_start_clock(struct conn *conn)
{
	uint64_t slow_ns = SLOW_OPEN_NS;

	if (group_has_choice(conn->group) && 2 * conn->backend->open_ns > slow_ns)
		slow_ns = min_time(2 * conn->backend->open_ns, MAX_SLOW_OPEN_NS);
	conn->started_ns = fin_now();
	expect_within(conn, slow_ns);
}

/* Give a slot to a connection that is zeroed but for its ops. The caller goes on to connect it. */
void conn_start(struct conn *conn, struct backend *backend)
{
	conn->group = backend_group(backend);
	group_get(conn->group);
	conn->state = CONN_CLOSED;
	conn->announced_ns = FIN_NEVER;
	list_init(&conn->in_lookup);
	alarm_init(&conn->timer, timer_fired);
	join_backend(conn, backend);
	if (conn->group->member.route)
		share_fill_slot(&conn->group->member, &conn->slot);
	set_state(conn, CONN_OPENING);
	conn->expires_ns = time_add(fin_now(), conn->group->pool->opts.connect_timeout_ns);
	conn_start_clock(conn);
}

/* A connection that has yet to start its connect goes to another backend of its group. */
void conn_move(struct conn *conn, struct backend *backend)
{
	slots_remove(&conn->backend->slots, conn->state, &conn->in_backend);
	leave_backend(conn);
	join_backend(conn, backend);
	slots_add(&backend->slots, conn->state, &conn->in_backend);
}

enum fin_acquire_stage conn_stage(const struct conn *conn)
{
	return list_empty(&conn->in_lookup) ? conn->ops->stage(conn) : FIN_STAGE_RESOLVE;
}

void conn_orphan(struct conn *conn)
{
	set_state(conn, CONN_ORPHANED);
}

/* The connect goes on. But if another backend could do better, acquires no longer wait for it. */
static void note_slow(struct conn *conn)
{
	struct conn_group *group = conn->group;
	const struct waiter *waiter = wait_queue_first(&group->waiters);
	bool has_peer = group->nr_listed > conn->backend->is_listed;
	uint64_t taken_ns = fin_now() - conn->started_ns;

	conn->is_slow = true;
	if (!has_peer && endpoint_is_name(conn->backend->endpoint)) {
		/* A lookup may yet find another address. */
		expect_within(conn, SLOW_OPEN_NS);
	} else if (has_peer && conn_stage(conn) == FIN_STAGE_PREPARE &&
		   taken_ns < MAX_SLOW_OPEN_NS) {
		/* The backend has answered, and a login takes several round trips. */
		expect_within(conn, MAX_SLOW_OPEN_NS - taken_ns);
	} else if (has_peer) {
		/* A full route evicts a slow trial, so the next one gets more time. */
		if (conn->backend->trial == conn)
			conn->backend->open_ns = taken_ns;
		backend_note_slow(conn->backend, conn->started_ns);
		if (waiter && backend_has_faster_peer(conn->backend, waiter->started_ns))
			conn_orphan(conn);
	}
	group->ops->changed(group);
}

static void check_opening(struct conn *conn)
{
	if (conn->timer.due_ns >= conn->expires_ns) {
		conn_fail(conn, -ETIMEDOUT);
		return;
	}
	set_timer(conn, conn->expires_ns);
	note_slow(conn);
}

/* The waiter to fail with this opening connection, or NULL if other connections can serve all. */
static struct waiter *dependent_waiter(const struct conn *conn)
{
	const struct conn_group *group = conn->group;
	struct waiter *waiter = wait_queue_first(&group->waiters);

	if (conn->state != CONN_OPENING || conn->retries_on_failure ||
	    group->waiters.nr_matched < slots_expected(&group->slots))
		return NULL;
	return !group->slots.count[CONN_IDLE] || waiter->wants_new ? waiter : NULL;
}

/* Whether the cause is on this host, so that another backend would do no better. */
static bool is_local_error(int error)
{
	return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS ||
	       error == -ECANCELED || error == -FIN_ECLOSED;
}

static void fail(struct conn *conn, int error, const char *message, struct waiter *waiter)
{
	struct refusal refusal = { .error = error == -EADDRNOTAVAIL ? -FIN_ENOPORTS : error,
				   .stage = conn_stage(conn) };

	snprintf(refusal.message, sizeof(refusal.message), "%s", message);
	conn_count(conn, failed, 1);
	conn_count(conn, out_of_ports, error == -EADDRNOTAVAIL);
	if (!is_local_error(error) && !conn->retries_on_failure) {
		backend_note_refusal(conn->backend, conn->started_ns, &refusal);
		if (waiter && backends_all_refused(conn->backend, waiter->started_ns))
			refusal = *backends_furthest_refusal(conn->group, &refusal);
		else
			waiter = NULL;
	}
	conn_close(conn, FIN_CLOSED_DISCARD);
	if (waiter)
		waiter_refuse(waiter, &refusal);
}

/* The connection could not be opened. @waiter fails too, unless it is NULL or can try elsewhere. */
void conn_fail_for(struct conn *conn, int error, struct waiter *waiter)
{
	fail(conn, error, "", waiter);
}

void conn_fail_with(struct conn *conn, int error, const char *message)
{
	fail(conn, error, message, dependent_waiter(conn));
}

void conn_fail(struct conn *conn, int error)
{
	conn_fail_with(conn, error, "");
}

/* The socket has connected. If it is TCP, @timed_out is called if its peer falls silent. */
void conn_set_up_tcp(struct conn *conn, int fd, void (*timed_out)(struct keepalive *keepalive))
{
	uint64_t keepalive_ns = conn->group->pool->opts.keepalive_ns;
	struct tcp_info info;

	if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }))
		return;
	conn->idle.rtt_ns = FIN_US(info.tcpi_rtt);
	if (keepalive_ns != FIN_NEVER)
		keepalive_start(&conn->keepalive, group_loop(conn->group), fd, keepalive_ns,
				timed_out);
}

/* Start watching the socket of an opening connection. conn_is_usable() needs this to be done. */
void conn_watch(struct conn *conn, int fd)
{
	struct finwatcher *finwatcher = conn->group->pool->finwatcher;

	if (!finwatcher)
		fin_watch_add(NULL, &conn->watch, fd, 0, 0);
	else if (finwatcher_add(finwatcher, &conn->watch, fd))
		conn_count(conn, unwatched, 1);
}

/*
 * Whether a new or leased connection can carry a request. Unread bytes rule that out only if it has
 * been idle, since on a new connection they are the server's greeting.
 */
bool conn_is_usable(const struct conn *conn)
{
	uint32_t flags = conn->ops->buffered_input(conn) | fin_watch_check(&conn->watch);

	return !(conn->lease.is_reuse ? flags : flags & ~FIN_WATCH_DATA);
}

/* Take up to a fifth off, so that connections that were opened together do not expire together. */
static uint64_t add_jitter(uint64_t lifetime_ns, uint64_t now_ns)
{
	uint64_t noise = now_ns * UINT64_C(0x9e3779b97f4a7c15) >> 54;

	return lifetime_ns == FIN_NEVER ? FIN_NEVER : lifetime_ns - lifetime_ns / 5 / 1024 * noise;
}

/* Lease a new connection that has passed conn_is_usable(), or make it idle. May call the user. */
void conn_opened(struct conn *conn)
{
	struct conn_group *group = conn->group;
	struct waiter *waiter = wait_queue_first(&group->waiters);
	uint64_t now_ns;

	backend_note_opened(conn->backend);
	if (!slot_claim(&conn->slot)) {
		conn_close(conn, FIN_CLOSED_ROOM);
		return;
	}
	conn->slot.fd = conn->watch.fd;
	now_ns = fin_now();
	conn->backend->open_ns = now_ns - conn->started_ns;
	conn->lease.checked_ns = now_ns;
	conn->opened_ns = now_ns;
	conn->expires_ns = time_add(now_ns, add_jitter(group->pool->opts.lifetime_ns, now_ns));
	conn_count(conn, opened, 1);
	if (waiter && !conn_is_left_out(conn))
		group->ops->serve(waiter, conn);
	else
		conn_become_idle(conn);
}

/* A lease. */

/* The connection must just have been checked. Takes over @label, and returns what the user gets. */
void *conn_begin_lease(struct conn *conn, char *label)
{
	struct conn_group *group = conn->group;
	void *handle = conn->ops->begin_use(conn);

	block_put(&group_loop(group)->blocks, conn->lease.label);
	conn->lease.label = label;
	conn->lease.is_overdue = false;
	conn->lease.is_unanswered = false;
	conn->lease.is_reported = false;
	conn->lease.turn = ++group->turns;
	conn->backend->last_turn = conn->lease.turn;
	group->warm_delay_ns = 0;
	conn_count(conn, reused, conn->lease.is_reuse);
	set_timer(conn, time_add(conn->lease.checked_ns, group->pool->opts.lease_timeout_ns));
	set_state(conn, CONN_LEASED);
	return handle;
}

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

/* Whether the pool takes reports from the connection's holder. */
static bool has_holder(const struct conn *conn)
{
	return conn_is_held(conn) && !loop_is_forked(group_loop(conn->group));
}

/* The holder blames the backend. */
void conn_report_failure(struct conn *conn)
{
	if (!has_holder(conn) || conn->lease.is_reported)
		return;
	conn->lease.is_reported = true;
	conn_count(conn, reported, 1);
	backend_note_report(conn->backend, conn->lease.checked_ns);
}

/* A backend that always answers too late must be left out, so a late answer does not count. */
void conn_note_answer(struct conn *conn)
{
	if (has_holder(conn) && !conn->lease.is_unanswered)
		backend_note_answer(conn->backend);
}

void conn_note_silence(struct conn *conn)
{
	if (!has_holder(conn) || conn->lease.is_unanswered)
		return;
	conn->lease.is_unanswered = true;
	if (backend_note_silence(conn->backend, conn->lease.turn))
		conn_report_failure(conn);
}

static void set_late(struct conn *conn, bool is_late)
{
	conn->group->slots.late += is_late - conn->lease.is_late;
	conn->group->pool->slots.late += is_late - conn->lease.is_late;
	if (conn->lease.is_late && conn->slot.route)
		share_set_late(&conn->slot, false);
	conn->lease.is_late = is_late;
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

	if (conn->state != CONN_LEASED || !has_holder(conn) || conn->lease.is_late)
		return 0;
	pool = conn->group->pool;
	if (pool->opts.late_timeout_ns == FIN_NEVER || pool->drain || conn->is_reserved ||
	    !take_room_for_late(conn))
		return 0;
	set_late(conn, true);
	conn_count(conn, late, 1);
	/* After that time the holder has discarded it, unless its loop has stalled. */
	if (conn->slot.route)
		slot_offer(&conn->slot, time_add(fin_now(), pool->opts.late_timeout_ns));
	return pool->opts.late_timeout_ns;
}

/* A lease that ends with nothing reported shows that its backend works. */
static void note_served(struct conn *conn)
{
	if (!conn->lease.is_unanswered)
		backend_note_served(conn->backend, conn->lease.checked_ns);
}

/* A change of state must follow, which tells the route of the room. */
void conn_set_reserved(struct conn *conn, bool is_reserved)
{
	conn->backend->slots.reserved += is_reserved - conn->is_reserved;
	conn->group->slots.reserved += is_reserved - conn->is_reserved;
	conn->group->pool->slots.reserved += is_reserved - conn->is_reserved;
	conn->is_reserved = is_reserved;
	if (is_reserved)
		free_slot(conn);
}

/* The connection stays in CONN_LEASED until conn_become_idle(), but cannot become overdue. */
void conn_end_lease(struct conn *conn, uint64_t announced_ns)
{
	conn->announced_ns = !announced_ns || announced_ns > FIN_NEVER / 4 ? FIN_NEVER :
									     announced_ns;
	note_served(conn);
	set_late(conn, false);
	set_timer(conn, FIN_NEVER);
}

/* Idle, until it is taken again. */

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
static void teach(struct conn *conn,
		  void (*note)(struct estimate *, const struct idle_period *, uint64_t),
		  uint64_t when_ns)
{
	uint64_t changed_ns = begin_change(conn);

	note(&conn->backend->estimate, &conn->idle, when_ns);
	end_change(conn, changed_ns);
}

static void note_survival(struct conn *conn, uint64_t now_ns)
{
	teach(conn, estimate_note_survival, now_ns);
}

/* As estimate_forbids(), with no lock unless that will change the estimate. */
static bool is_forbidden(struct conn *conn, uint64_t now_ns, uint64_t *until_ns)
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

static uint64_t end_of_life(const struct conn *conn)
{
	return backend_is_lost(conn->backend) ? 0 : conn->expires_ns;
}

/*
 * Give a connection that nobody holds the state that suits its age, and set its timer. Returns
 * whether it is fit for a lease.
 */
static bool check_age(struct conn *conn, uint64_t now_ns, bool is_partial)
{
	uint64_t risky_ns = period_risky_from(&conn->idle, conn->announced_ns);
	uint64_t close_ns = min_time(idle_deadline(conn, now_ns, is_partial), end_of_life(conn));
	uint64_t next_ns;
	bool is_risky;

	if (close_ns <= now_ns) {
		note_survival(conn, now_ns);
		conn_close(conn,
			   end_of_life(conn) <= now_ns ? FIN_CLOSED_LIFETIME : FIN_CLOSED_IDLE);
		return false;
	}
	is_risky = is_forbidden(conn, now_ns, &next_ns) || risky_ns <= now_ns ||
		   (!conn->is_reserved && conn_is_left_out(conn));
	if (risky_ns > now_ns)
		next_ns = min_time(next_ns, risky_ns);
	set_timer(conn, min_time(next_ns, close_ns));
	if (conn->is_reserved)
		set_state(conn, is_partial ? CONN_RESERVED_PARTIAL : CONN_RESERVED);
	else
		set_state(conn, is_partial ? CONN_PARTIAL : is_risky ? CONN_HELD_BACK : CONN_IDLE);
	return !is_partial && !is_risky;
}

/* Returns the FIN_WATCH flags of any input that has arrived already. */
static uint32_t start_watching(struct conn *conn)
{
	uint32_t flags = conn->ops->buffered_input(conn);

	if (flags)
		return flags;
	/* A FIN from during the lease must be found now, or it would pass for an idle timeout. */
	flags = fin_watch_idle(&conn->watch);
	if (!is_watched_by_module(conn))
		conn->ops->poll(conn, !flags);
	return flags;
}

static bool is_over_limit(const struct conn *conn)
{
	if (conn->slot.route)
		return slot_is_revoked(&conn->slot);
	return !conn->is_reserved && (slots_remaining(&conn->group->slots) < 0 ||
				      slots_remaining(&conn->group->pool->slots) < 0);
}

static void return_to_pool(struct conn *conn, uint64_t now_ns)
{
	uint32_t flags;

	if (is_over_limit(conn)) {
		conn_close(conn, FIN_CLOSED_ROOM);
		return;
	}
	flags = start_watching(conn);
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
	return_to_pool(conn, conn->idle.since_ns);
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
	if (is_over_limit(conn)) {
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
	set_timer(conn, deadline_ns);
	set_state(conn, CONN_READING);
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
	return_to_pool(conn, fin_now());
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

static void begin_move(struct conn *conn)
{
	conn->ops->poll(conn, false);
	conn->send_tries = 0;
	set_timer(conn, FIN_NEVER);
	set_state(conn, CONN_MOVING);
}

/* Check an idle connection for an acquire. If it fails the check, it is not in CONN_IDLE. */
bool conn_try_take(struct conn *conn)
{
	uint32_t flags;

	conn->lease.checked_ns = fin_now();
	/* Look for a FIN first, or a dead connection could count as outliving the estimate. */
	flags = check_input(conn);
	if (!flags) {
		if (!check_age(conn, conn->lease.checked_ns, false))
			return false;
		if (!slot_claim(&conn->slot)) {
			begin_move(conn);
			return false;
		}
		/* finwatch may shut an idle socket down at any moment, until it is leased. */
		flags = is_watched_by_module(conn) ? fin_watch_lease(&conn->watch) : 0;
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
	set_timer(conn, now_ns + probe_ns);
	set_state(conn, conn->is_reserved ? CONN_RESERVED_PROBING : CONN_PROBING);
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

/* Between the loops of a share. */

/* Another loop has asked for the connection's slot. */
void conn_give_up(struct conn *conn)
{
	if (conn->state == CONN_LEASED) {
		/* It waits for a late answer, and its time is up. */
		conn->ops->answer_fin(conn);
		conn_give_up_slot(conn, 0);
	} else if (conn->slot.must_close || slot_is_revoked(&conn->slot) ||
		   (conn->state != CONN_IDLE && conn->state != CONN_HELD_BACK &&
		    conn->state != CONN_MOVING) ||
		   !conn->ops->is_movable(conn)) {
		conn_close(conn, FIN_CLOSED_ROOM);
	} else if (conn->state != CONN_MOVING) {
		begin_move(conn);
	}
}

static void leave_group(struct conn *conn)
{
	struct conn_group *group = conn->group;

	leave_backend(conn);
	conn->group = NULL;
	group_put(group);
}

/* The connection is at rest. It keeps its slot, and belongs to no loop until conn_arrive(). */
void conn_depart(struct conn *conn)
{
	stop_watching(conn);
	keepalive_move(&conn->keepalive, NULL);
	block_put(&group_loop(conn->group)->blocks, conn->lease.label);
	conn->lease.label = NULL;
	conn->slot.endpoint = conn->backend->endpoint->index;
	conn->slot.addr = conn->backend->addr;
	conn->ops->move(conn, NULL);
	set_state(conn, CONN_CLOSED);
	leave_group(conn);
}

void conn_arrive(struct conn *conn, struct conn_group *group)
{
	struct backend *backend = backend_find(group, conn->slot.endpoint, &conn->slot.addr);

	group_get(group);
	conn->group = group;
	/* Without memory for its backend it is closed, and any other will do for that. */
	conn->backend = backend ?: backend_at(group, group->backends.next);
	conn->ops->move(conn, group->pool);
	keepalive_move(&conn->keepalive, group_loop(group));
	conn_count(conn, moved, 1);
	set_state(conn, CONN_MOVING);
	if (!backend || group->pool->handle.closing) {
		conn_close(conn, backend ? FIN_CLOSED_POOL : FIN_CLOSED_ROOM);
		return;
	}
	conn_watch(conn, conn->slot.fd);
	return_to_pool(conn, fin_now());
}

/* Closing. */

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

/* Stop watching, and count the close if that has not been done. */
static void retire(struct conn *conn, enum fin_close_reason reason)
{
	stop_watching(conn);
	conn_set_reserved(conn, false);
	set_late(conn, false);
	if (!conn->opened_ns)
		return;
	if (conn->state == CONN_LEASED && conn->lease.is_reuse)
		teach(conn, estimate_note_discard, conn->lease.checked_ns);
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
	if (conn->backend->trial == conn)
		conn->backend->trial = NULL;
	retire(conn, reason_for(flags, FIN_CLOSED_DISCARD));
	set_state(conn, CONN_DEAD);
	free_slot(conn);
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
		note_served(conn);
	retire(conn, reason);
	list_remove(&conn->in_lookup);
	set_state(conn, CONN_CLOSED);
	if (keeps_slot)
		share_disown_slot(&conn->slot);
	else
		free_slot(conn);
	leave_group(conn);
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
		teach(conn, estimate_note_close, when_ns ?: now_ns);
	if (when_ns && when_ns <= now_ns && (flags & FIN_WATCH_FIN)) {
		histogram_add(&conn->backend->slots.stats.fin_to_close, now_ns - when_ns);
		group_record_time(group, fin_to_close, now_ns - when_ns);
	}
	conn_close(conn, reason_for(flags, FIN_CLOSED_STRAY));
}

/* The handle of a connection is closing. Unless it has left the pool already, a user closed it. */
void conn_closed_by_user(struct conn *conn)
{
	keepalive_stop(&conn->keepalive);
	if (conn_is_opening(conn))
		conn_fail(conn, -ECONNABORTED);
	else if (conn->state != CONN_CLOSED)
		conn_detach(conn, FIN_CLOSED_DISCARD);
	else
		free_slot(conn);
}

static void timer_fired(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, timer);

	if (conn_is_opening(conn)) {
		check_opening(conn);
	} else if (conn_is_probing(conn)) {
		end_probe(conn);
	} else if (conn->state != CONN_LEASED) {
		check_age(conn, fin_now(), conn_is_being_read(conn));
	} else if (conn->lease.is_overdue) {
		check_overdue_lease(conn);
	} else {
		conn->lease.is_overdue = true;
		conn_count(conn, overdue, 1);
		set_timer(conn, 0);
		conn->ops->overdue(conn);
	}
}

/* Fire each idle connection's timer. A direct check could change these lists or free the group. */
static void check_all_ages(struct alarm *alarm)
{
	struct conn_group *group = container_of(alarm, struct conn_group, recheck_idle);
	static const enum conn_state states[] = { CONN_IDLE, CONN_HELD_BACK, CONN_RESERVED };
	struct list *pos;

	for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
		list_for_each(pos, &group->slots.conns[states[i]])
			set_timer(conn_in_group(pos), 0);
	}
}

/* @group must be zeroed. The caller goes on to give it at least one endpoint. */
void conn_group_init(struct conn_group *group, struct pool_base *pool, const struct group_ops *ops)
{
	group->ops = ops;
	group->pool = pool;
	slots_init(&group->slots, pool->opts.max_per_route);
	list_init(&group->waiters.matched);
	list_init(&group->waiters.unmatched);
	list_init(&group->backends);
	alarm_init(&group->recheck_idle, check_all_ages);
}
