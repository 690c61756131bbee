// SPDX-License-Identifier: MIT
/*
 * A loop's side of a share: see share.h. The sync task takes in the connections that have arrived,
 * starts to give up those that were asked for, and publishes the routes that have changed. The send
 * task passes a connection on once the loop has finished with its socket.
 */
#include "pool/conn.h"

/* Ending a receive takes a few tries. After this many, something else holds the connection. */
#define MAX_SEND_TRIES 16

static struct pool_base *to_base(const struct pool_member *member)
{
	return container_of(member, struct pool_base, member);
}

/* Another loop has asked for the connection's slot. */
static void give_up(struct conn *conn)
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
		conn_begin_move(conn);
	}
}

/* The connection is at rest. It keeps its slot, and belongs to no loop until it arrives. */
static void depart(struct conn *conn)
{
	conn_stop_watching(conn);
	keepalive_move(&conn->keepalive, NULL);
	block_put(&group_loop(conn->group)->blocks, conn->lease.label);
	conn->lease.label = NULL;
	conn->slot.endpoint = conn->backend->endpoint->index;
	conn->slot.addr = conn->backend->addr;
	conn->slot.missed_ns = conn->backend->missed_ns;
	conn->slot.missing_ns = conn->backend->missing_ns;
	conn->ops->move(conn, NULL);
	conn_set_state(conn, CONN_CLOSED);
	conn_leave_group(conn);
}

/* A loop forgets an unlisted backend with its last connection, so that brings its record along. */
static struct backend *backend_of_slot(struct conn_group *group, const struct shared_slot *slot)
{
	struct backend *backend = backend_find(group, slot->endpoint, &slot->addr);

	if (backend && !backend->is_listed && backend->missed_ns < slot->missed_ns) {
		backend->missed_ns = slot->missed_ns;
		if (backend->missing_ns < slot->missing_ns)
			backend->missing_ns = slot->missing_ns;
	}
	return backend;
}

static void arrive(struct conn *conn, struct conn_group *group)
{
	struct backend *backend = backend_of_slot(group, &conn->slot);

	group_get(group);
	conn->group = group;
	/* Without memory for its backend it is closed, and any other will do for that. */
	conn->backend = backend ?: backend_at(group, group->backends.next);
	conn->ops->move(conn, group->pool);
	keepalive_move(&conn->keepalive, group_loop(group));
	conn_count(conn, moved, 1);
	conn_set_state(conn, CONN_MOVING);
	if (!backend || group->pool->handle.closing) {
		conn_close(conn, backend ? FIN_CLOSED_POOL : FIN_CLOSED_ROOM);
		return;
	}
	conn_watch(conn, conn->slot.fd);
	conn_return(conn, fin_now());
}

static void take_slots(struct pool_member *pool)
{
	struct shared_slot *slot;

	while ((slot = share_next_slot(pool))) {
		struct conn *conn = container_of(slot, struct conn, slot);

		if (!conn->group)
			arrive(conn, member_group(slot->member));
		else
			give_up(conn);
	}
}

/* The route is updated before it is published, and again for what it has read then. */
static void sync_route(struct route_member *member)
{
	struct conn_group *group = member_group(member);
	bool is_expecting;

	group_get(group);
	group->ops->changed(group);
	is_expecting = share_publish(member);
	group->ops->changed(group);
	list_remove(&member->in_dirty);
	if (member->is_held && !is_expecting) {
		member->is_held = false;
		group_put(group);
	}
	group_put(group);
}

void handover_sync(struct pool_base *base)
{
	struct pool_member *pool = &base->member;

	if (base->handle.closing)
		return;
	take_slots(pool);
	share_collect(base);
	while (!list_empty(&pool->dirty))
		sync_route(container_of(pool->dirty.next, struct route_member, in_dirty));
	task_unqueue(&pool->sync);
	if (base->slots.count[CONN_MOVING])
		loop_defer(pool->loop, &pool->send);
}

static void run_sync(struct task *task)
{
	handover_sync(to_base(container_of(task, struct pool_member, sync)));
}

/* A pool that closes while this is posted is held for it. */
static void wake(struct task *task)
{
	struct pool_base *base = to_base(container_of(task, struct pool_member, wake));

	share_note_woken(&base->member);
	if (base->handle.closing)
		handle_put(&base->handle);
	else
		handover_sync(base);
}

static void recheck(struct alarm *alarm)
{
	struct pool_member *pool = container_of(alarm, struct pool_member, recheck);

	share_recheck(pool);
	handover_sync(to_base(pool));
}

static void send_conn(struct conn *conn)
{
	struct conn_group *group = conn->group;

	group_get(group);
	depart(conn);
	share_send(&conn->slot);
	/* It comes back here if nobody wants it any more, and its route must still exist then. */
	take_slots(&group->pool->member);
	group_put(group);
}

static void send_all(struct task *task)
{
	struct pool_member *pool = container_of(task, struct pool_member, send);
	struct slots *slots = &to_base(pool)->slots;

	/* An acquire may have found one asked for, and only the lock tells whether to send it. */
	take_slots(pool);
	for (uint32_t n = slots->count[CONN_MOVING]; n && slots->count[CONN_MOVING]; n--) {
		struct conn *conn = conn_in_pool(slots->conns[CONN_MOVING].next);

		list_move_to_end(&slots->conns[CONN_MOVING], &conn->in_pool);
		if (conn->ops->is_at_rest(conn))
			send_conn(conn);
		else if (++conn->send_tries >= MAX_SEND_TRIES)
			conn_close(conn, FIN_CLOSED_ROOM);
	}
	if (slots->count[CONN_MOVING])
		loop_defer(pool->loop, task);
}

/* Other loops post to the pool only once it has a route. */
int handover_start(struct pool_base *base)
{
	int err = share_add_pool(base);

	task_init(&base->member.wake, wake);
	task_init(&base->member.sync, run_sync);
	task_init(&base->member.send, send_all);
	alarm_init(&base->member.recheck, recheck);
	return err;
}

/* The pool is closing. Connections that were on their way here join it, to be closed with the rest. */
void handover_stop(struct pool_base *base)
{
	struct pool_member *pool = &base->member;

	if (share_close_pool(pool))
		handle_hold(&base->handle);
	take_slots(pool);
	task_unqueue(&pool->sync);
	task_unqueue(&pool->send);
	alarm_stop(pool->loop, &pool->recheck);
}
