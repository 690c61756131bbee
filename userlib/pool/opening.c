// SPDX-License-Identifier: MIT
/* A pooled connection from its start until it has opened or failed, and whom it serves then. */
#include <netinet/tcp.h>
#include <stdio.h>

#include "pool/conn.h"

/* A connection that takes longer than this to open may have hung. */
#define SLOW_OPEN_NS FIN_MS(250)

/* Among several backends, one that is always slow gets twice its usual time, up to this. */
#define MAX_SLOW_OPEN_NS FIN_SEC(1)

static void check_opening(struct alarm *alarm);

/* The first connection of a backend that is failing is its trial. */
static void join_backend(struct conn *conn, struct backend *backend)
{
	conn->backend = backend;
	backend->last_turn = ++conn->group->turns;
	if (backend->health.failures && !backend->trial)
		backend->trial = conn;
}

static void expect_within(struct conn *conn, uint64_t delay_ns)
{
	conn_set_timer(conn, min_time(fin_now() + delay_ns, conn->expires_ns));
}

/*
 * How long a connect may take before it is slow, after which it can be evicted. Each eviction doubles
 * that, or else a login that is always slow would never end on a route that is full.
 */
static uint64_t time_to_open(const struct backend *backend)
{
	uint64_t usual_ns = backend->health.cut_short_ns;

	if (backend_has_healthy_peer(backend))
		usual_ns = min_time(max_time(usual_ns, backend->open_ns), MAX_SLOW_OPEN_NS / 2);
	return max_time(2 * usual_ns, SLOW_OPEN_NS);
}

/* The time that a lookup has taken says nothing of the backend, so the clock starts again after it. */
void conn_start_clock(struct conn *conn)
{
	conn->started_ns = fin_now();
	expect_within(conn, time_to_open(conn->backend));
}

/*
 * An acquire has missed its deadline waiting for this connect. One such connect may have hung, but more
 * than one show that the backend is slow.
 */
void conn_note_missed(struct conn *conn)
{
	if (!conn->backend->slots.count[CONN_ORPHANED] &&
	    fin_now() - conn->started_ns >= 2 * conn->backend->health.cut_short_ns)
		conn->is_slow = true;
}

/* Give a slot to a connection that is zeroed but for its ops. The caller goes on to connect it. */
void conn_start(struct conn *conn, struct backend *backend)
{
	conn->group = backend_group(backend);
	group_get(conn->group);
	conn->state = CONN_CLOSED;
	conn->announced_ns = FIN_NEVER;
	conn->max_leases = 1;
	list_init(&conn->in_lookup);
	alarm_init(&conn->timer, check_opening);
	join_backend(conn, backend);
	if (conn->group->member.route)
		share_fill_slot(&conn->group->member, &conn->slot);
	conn_set_state(conn, CONN_OPENING);
	conn->expires_ns = time_add(fin_now(), conn->group->pool->opts.connect_timeout_ns);
	conn_start_clock(conn);
}

/* A connection that has yet to start its connect goes to another backend of its group. */
void conn_change_backend(struct conn *conn, struct backend *backend)
{
	slots_remove(&conn->backend->slots, conn->state, &conn->in_backend);
	conn_leave_backend(conn);
	join_backend(conn, backend);
	slots_add(&backend->slots, conn->state, &conn->in_backend);
}

enum fin_acquire_stage conn_stage(const struct conn *conn)
{
	return list_empty(&conn->in_lookup) ? conn->ops->stage(conn) : FIN_STAGE_RESOLVE;
}

void conn_orphan(struct conn *conn)
{
	conn_set_state(conn, CONN_ORPHANED);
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
		backend_note_slow(conn->backend, conn->started_ns);
		if (waiter && backend_has_faster_peer(conn->backend, waiter->started_ns))
			conn_orphan(conn);
	}
	group->ops->changed(group);
}

static void check_opening(struct alarm *alarm)
{
	struct conn *conn = container_of(alarm, struct conn, timer);

	if (conn->timer.due_ns >= conn->expires_ns) {
		conn_fail(conn, -ETIMEDOUT);
		return;
	}
	conn_set_timer(conn, conn->expires_ns);
	note_slow(conn);
}

/* The waiter to fail with this opening connection, or NULL if other connections can serve all. */
static struct waiter *dependent_waiter(const struct conn *conn)
{
	const struct conn_group *group = conn->group;
	struct waiter *waiter = wait_queue_first(&group->waiters);

	if (conn->state != CONN_OPENING || conn->retries_on_failure ||
	    group->waiters.nr_matched + (uint64_t)group->leases_per_conn <= group_expected(group))
		return NULL;
	return !slots_available(&group->slots) || waiter->wants_new ? waiter : NULL;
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
	group->leases_per_conn = conn->max_leases ?: 1;
	conn->expires_ns = time_add(now_ns, add_jitter(group->pool->opts.lifetime_ns, now_ns));
	conn_count(conn, opened, 1);
	if (waiter && !conn_is_left_out(conn))
		group->ops->serve(waiter, conn);
	else
		conn_become_idle(conn);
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
		conn_free_slot(conn);
}
