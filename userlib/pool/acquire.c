// SPDX-License-Identifier: MIT
/*
 * An acquire, from its start to its callback, and who gets a connection.
 *
 * An acquire always joins its route's queue. After any change, route_update() finds the waiter that
 * the route could help, and ranks the route in its pool by that waiter's arrival. The pool's task
 * then calls serve_next(), which helps the oldest: with an idle connection, with a new one, or by
 * evicting one to free a slot. While nobody waits for a slot, a route may open "warm" connections
 * ahead of any acquire.
 */
#include <string.h>

#include "pool/pool.h"
#include "util/options.h"

/* The wait between two rounds of warm connections. */
#define FIRST_WARM_DELAY_NS FIN_MS(100)
#define LAST_WARM_DELAY_NS  FIN_SEC(5)

/* One call of fin_pool_acquire(). waiter.op.block is a copy of its label, or NULL. */
struct acquire {
	struct waiter waiter;
	struct fin_pool *pool;	  /* Its handle is held until the callback. */
	struct conn_group *group; /* NULL once the acquire has left the queue. */
	fin_stream_cb stream_cb;  /* At most one of the callbacks is set. */
	fin_conn_cb conn_cb;
	enum fin_acquire_stage *user_stage;
};

OP_FITS(struct acquire);

/* One acquire. */

static void join_queue(struct acquire *acquire, struct conn_group *group)
{
	group_get(group);
	acquire->group = group;
	acquire->waiter.is_matched = false;
	list_append(&group->waiters.unmatched, &acquire->waiter.op.io.task.link);
	group_count(group, pending, 1);
	route_update(group);
}

/* The caller goes on to update the route, and takes over the reference to it that this returns. */
static struct conn_group *leave_queue(struct acquire *acquire)
{
	struct conn_group *group = acquire->group;

	acquire->group = NULL;
	task_unqueue(&acquire->waiter.op.io.task);
	group->waiters.nr_matched -= acquire->waiter.is_matched;
	group_count(group, pending, -1);
	return group;
}

/* @lease is a stream or a foreign connection, or NULL after a failure. */
static void finish(struct acquire *acquire, void *lease)
{
	struct op *op = &acquire->waiter.op;
	bool is_foreign = acquire->pool->base.conn_hooks.open;
	fin_stream_cb stream_cb = acquire->stream_cb;
	fin_conn_cb conn_cb = acquire->conn_cb;
	int error = op->aborted;
	void *ctx = op->ctx;

	if (!lease && acquire->user_stage)
		*acquire->user_stage = acquire->waiter.stage;
	handle_put(&acquire->pool->base.handle);
	op_free(op);
	if (stream_cb)
		stream_cb(ctx, lease, error);
	else if (conn_cb)
		conn_cb(ctx, lease, error);
	else if (lease && is_foreign)
		fin_conn_release(lease);
	else if (lease)
		fin_pool_release(lease);
}

/* Lease a connection that has just been checked. This calls the user. */
void acquire_serve(struct waiter *waiter, struct conn *conn)
{
	struct acquire *acquire = container_of(waiter, struct acquire, waiter);
	struct conn_group *group = leave_queue(acquire);
	void *lease;

	lease = conn_begin_lease(conn, waiter->op.block);
	group_record_time(group, acquire_wait, conn->lease.latest_ns - waiter->started_ns);
	waiter->op.block = NULL;
	group_put(group);
	finish(acquire, lease);
}

static void report_failure(struct task *task)
{
	finish(op_of(task), NULL);
}

/* Every failure of an acquire ends here. A connect that it caused continues, for the next one. */
static void abort_acquire(struct op *op)
{
	struct acquire *acquire = op_of(op);
	struct waiter *waiter = &acquire->waiter;
	struct conn_group *group = leave_queue(acquire);
	const struct list *opening = &group->slots.conns[CONN_OPENING];

	if (!list_empty(opening) && (waiter->is_matched || backends_await_lookups(group))) {
		struct conn *conn = conn_in_group(opening->next);

		waiter->stage = waiter->stage ?: conn_stage(conn);
		if (op->aborted == -ETIME)
			conn_note_missed(conn);
	}
	group_count(group, timed_out, op->aborted == -ETIME);
	route_update(group);
	group_put(group);
	loop_defer(op->loop, &op->io.task);
}

static const struct op_type acquire_type = { .name = "fin_pool_acquire", .abort = abort_acquire };

static struct acquire *acquire_new(struct fin_pool *pool, const struct fin_acquire_opts *user_opts,
				   int *err)
{
	struct fin_acquire_opts opts;
	struct acquire *acquire;
	struct op *op;

	*err = fin_opts_read(&opts, sizeof(opts), user_opts);
	if (!*err && (opts.flags & ~(uint64_t)FIN_ACQUIRE_NEW))
		*err = -EINVAL;
	acquire = *err ? NULL : op_new(pool_loop(pool), &acquire_type, report_failure, err);
	if (!acquire)
		return NULL;
	op = &acquire->waiter.op;
	if (opts.label)
		op->block = block_copy(&op->loop->blocks, opts.label, strlen(opts.label) + 1);
	if (opts.label && !op->block) {
		op_free(op);
		*err = -ENOMEM;
		return NULL;
	}
	handle_hold(&pool->base.handle);
	acquire->pool = pool;
	acquire->user_stage = opts.stage;
	acquire->waiter.message = opts.message;
	if (opts.message)
		opts.message[0] = '\0';
	acquire->waiter.arrival = pool->arrivals++;
	acquire->waiter.started_ns = fin_now();
	acquire->waiter.stage = FIN_STAGE_ROOM;
	acquire->waiter.wants_new = opts.flags & FIN_ACQUIRE_NEW;
	return acquire;
}

static fin_op start(struct fin_route *route, const struct fin_acquire_opts *opts,
		    fin_stream_cb stream_cb, fin_conn_cb conn_cb, void *ctx)
{
	struct fin_pool *pool = route_pool(route);
	struct acquire *acquire;
	struct waiter *waiter;
	int err;

	if (pool_is_ending(pool))
		return -FIN_ECLOSED;
	if (pool->base.slots.stats.pending >= pool->base.opts.max_waiters)
		return -EAGAIN;
	acquire = acquire_new(pool, opts, &err);
	if (!acquire)
		return err;
	waiter = &acquire->waiter;
	acquire->stream_cb = stream_cb;
	acquire->conn_cb = conn_cb;
	waiter->op.ctx = ctx;
	alarm_set(pool_loop(pool), &waiter->op.deadline,
		  time_add(waiter->started_ns, pool->base.opts.acquire_timeout_ns));
	join_queue(acquire, &route->group);
	return op_number(&waiter->op);
}

fin_op fin_pool_acquire(struct fin_route *route, const struct fin_acquire_opts *opts,
			fin_stream_cb cb, void *ctx)
{
	return route->group.pool->conn_hooks.open ? -EINVAL : start(route, opts, cb, NULL, ctx);
}

fin_op fin_conn_acquire(struct fin_route *route, const struct fin_acquire_opts *opts,
			fin_conn_cb cb, void *ctx)
{
	return route->group.pool->conn_hooks.open ? start(route, opts, NULL, cb, ctx) : -EINVAL;
}

/* What a route can do next. */

/* Match as many of the oldest waiters as the expected connections can serve. */
static void match_waiters(struct wait_queue *queue, uint64_t nr_expected)
{
	for (; queue->nr_matched < nr_expected && !list_empty(&queue->unmatched);
	     queue->nr_matched++) {
		wait_queue_first_unmatched(queue)->is_matched = true;
		list_move_to_end(&queue->matched, queue->unmatched.next);
	}
	for (; queue->nr_matched > nr_expected; queue->nr_matched--) {
		struct waiter *waiter = op_of(queue->matched.prev);

		waiter->is_matched = false;
		task_unqueue(&waiter->op.io.task);
		list_prepend(&queue->unmatched, &waiter->op.io.task.link);
	}
}

/* The oldest matched waiter that would take an idle connection, or NULL. */
static struct waiter *first_for_idle(const struct wait_queue *queue)
{
	struct list *pos;

	list_for_each(pos, &queue->matched) {
		struct waiter *waiter = op_of(pos);

		if (!waiter->wants_new)
			return waiter;
	}
	return NULL;
}

/* @waiter may be NULL. */
static bool waiter_can_reuse(const struct conn_group *group, const struct waiter *waiter)
{
	return waiter && !waiter->wants_new && slots_available(&group->slots);
}

/* While a route is down, its waiters share the result of one connect, unless that may have hung. */
static bool awaits_trial(const struct conn_group *group)
{
	return group->slots.count[CONN_OPENING] &&
	       !conn_in_group(group->slots.conns[CONN_OPENING].prev)->is_slow &&
	       backends_are_down(group);
}

static bool may_open(const struct conn_group *group)
{
	return (slots_remaining(&group->slots) > 0 || slots_first_to_evict(&group->slots)) &&
	       !backends_await_lookups(group) && !awaits_trial(group);
}

/* Whether only another loop can make room for the route. */
static bool awaits_share(const struct conn_group *group)
{
	return group->member.is_blocked && !group->member.granted &&
	       !slots_first_to_evict(&group->slots);
}

/* The waiter that the route could do something for, if the pool has a slot for it. */
static struct waiter *next_to_serve(const struct fin_route *route)
{
	const struct conn_group *group = &route->group;
	struct waiter *waiter = NULL;

	if (slots_available(&group->slots))
		waiter = first_for_idle(&group->waiters);
	if (waiter)
		return waiter;
	waiter = wait_queue_first_unmatched(&group->waiters);
	if (!waiter || waiter_can_reuse(group, waiter))
		return waiter;
	return may_open(group) && !awaits_share(group) ? waiter : NULL;
}

static void set_in_heap(struct heap *heap, struct heap_node *node, const struct waiter *waiter)
{
	if (waiter)
		heap_set(heap, node, waiter->arrival);
	else
		heap_remove(heap, node);
}

static bool needs_warm_conn(const struct fin_route *route)
{
	const struct slots *slots = &route->group.slots;

	return slots_shared(slots) < route->group.warm && slots_remaining(slots) > 0 &&
	       !backends_await_lookups(&route->group) && !pool_is_ending(route_pool(route));
}

static void schedule_warm_up(struct fin_route *route)
{
	if (needs_warm_conn(route) && !alarm_is_set(&route->warm_up))
		alarm_start(group_loop(&route->group), &route->warm_up, route->group.warm_delay_ns);
}

/* A slow connect may have hung. It is relied on only by its own waiter, for want of a better. */
static void orphan_slow_conn(const struct conn_group *group)
{
	struct conn *oldest;

	if (!group->slots.count[CONN_OPENING])
		return;
	oldest = conn_in_group(group->slots.conns[CONN_OPENING].next);
	if (oldest->is_slow &&
	    (group->waiters.nr_matched <=
		     (group->slots.count[CONN_OPENING] - 1) * (uint64_t)group->leases_per_conn ||
	     backend_is_left_out(oldest->backend)))
		conn_orphan(oldest);
}

/* A route has something to publish if it waits for its share, or has what another loop may want. */
static void update_member(struct conn_group *group)
{
	struct route_member *member = &group->member;

	if (member->is_blocked)
		member->is_blocked = wait_queue_first_unmatched(&group->waiters) && may_open(group);
	if (group->pool->handle.closing ||
	    !(member->is_blocked || member->is_held ||
	      (slots_first_to_evict(&group->slots) && share_is_wanted(member, FIN_NEVER))))
		return;
	list_move_to_end(&member->pool->dirty, &member->in_dirty);
	loop_defer(group_loop(group), &member->pool->sync);
}

/* Call this after any change to a route's waiters, connections or limits. */
void route_update(struct conn_group *group)
{
	struct fin_route *route = to_route(group);
	struct fin_pool *pool = route_pool(route);
	struct waiter *next;

	match_waiters(&group->waiters, group_expected(group));
	next = next_to_serve(route);
	set_in_heap(&pool->ready, &route->in_ready, next);
	set_in_heap(&pool->reusable, &route->in_reusable,
		    waiter_can_reuse(group, next) ? next : NULL);
	schedule_warm_up(route);
	if ((pool->ready.count || pool->base.drain) && !pool->base.handle.closing)
		loop_defer(pool_loop(pool), &pool->serve);
	if (group->member.route)
		update_member(group);
	orphan_slow_conn(group);
}

/* If this returns true, the caller must go on to open_conn(). */
static bool take_slot(struct conn_group *group)
{
	if (group->member.route)
		return share_take(&group->member);
	return slots_remaining(&group->slots) > 0 && slots_remaining(&group->pool->slots) > 0;
}

/* Start a connection, for @waiter unless that is NULL. Returns false if it has failed at once. */
static bool open_conn(struct backend *backend, struct waiter *waiter)
{
	struct conn_group *group = backend_group(backend);
	const struct pool_base *pool = group->pool;
	struct conn *conn = pool->conn_hooks.open ? foreign_conn_new(pool) : stream_conn_new(pool);
	int err;

	if (!conn) {
		if (group->member.route)
			share_give_back(&group->member);
		group_count(group, failed, 1);
		if (waiter) {
			waiter->stage = FIN_STAGE_CONNECT;
			op_abort(&waiter->op, -ENOMEM);
		}
		return false;
	}
	conn_start(conn, backend);
	err = lookup_and_connect(conn);
	if (err)
		conn_fail_for(conn, err, waiter);
	return !err;
}

/*
 * Open warm connections only while no acquire is waiting for a slot. Each round doubles the wait for
 * the next, until a connection has been leased or has stayed open for long.
 */
void route_warm_up(struct alarm *alarm)
{
	struct fin_route *route = container_of(alarm, struct fin_route, warm_up);
	struct conn_group *group = &route->group;
	struct fin_pool *pool = route_pool(route);

	group->warm_delay_ns = min_time(2 * group->warm_delay_ns ?: FIRST_WARM_DELAY_NS,
					LAST_WARM_DELAY_NS);
	while (needs_warm_conn(route) && !pool->ready.count && take_slot(group)) {
		if (!open_conn(backend_to_open(group, NULL), NULL))
			break;
	}
	alarm_stop(pool_loop(pool), alarm);
	schedule_warm_up(route);
}

/* Without room, the busier backend gives a connection up, unless that would only reverse the two. */
static bool make_room_for(const struct backend *backend, const struct backend *busier)
{
	struct conn_group *group = backend_group(backend);
	struct conn *victim = conn_in_group(slots_first_to_evict(&group->slots));

	if (!victim)
		return false;
	if (victim->state == CONN_IDLE) {
		if (!busier->slots.count[CONN_IDLE] ||
		    (!backend->health.failures &&
		     slots_shared(&busier->slots) <= slots_shared(&backend->slots) + 1))
			return false;
		victim = conn_in_backend(busier->slots.conns[CONN_IDLE].next);
	}
	conn_evict(victim, group);
	return take_slot(group);
}

/*
 * A backend that has no idle connection would never get a lease while the others have enough. So it
 * gets a new connection, which the present waiter does not have to wait for.
 */
static void spread_connections(struct conn_group *group)
{
	struct backend *backend = backend_to_open(group, NULL);
	const struct backend *busier = backend_to_reuse(group);

	if (backend_lacks_share(backend, busier) &&
	    (take_slot(group) || make_room_for(backend, busier)))
		open_conn(backend, NULL);
}

/* Returns NULL if the connection that was to be taken has failed its check. */
static struct conn *take_from(const struct backend *backend, const struct waiter *waiter)
{
	const struct list *idle = &backend->slots.conns[CONN_IDLE];
	struct conn *conn;

	if (backend->slots.nr_with_room) {
		conn = container_of(backend->slots.with_room.next, struct conn, in_with_room);
		return conn_try_share(conn, waiter->started_ns) ? conn : NULL;
	}
	conn = conn_in_backend(backend_group(backend)->pool->opts.flags & FIN_POOL_OLDEST_FIRST ?
				       idle->next :
				       idle->prev);
	return conn_try_take(conn) ? conn : NULL;
}

/* The route's next waiter can take a connection that is open. This may call the user. */
static void reuse(struct fin_route *route, struct waiter *waiter)
{
	struct conn_group *group = &route->group;
	struct conn *conn;

	if (share_is_wanted(&group->member, waiter->started_ns))
		share_publish(&group->member);
	if (group_has_choice(group))
		spread_connections(group);
	conn = slots_available(&group->slots) ? take_from(backend_to_reuse(group), waiter) : NULL;
	if (!conn)
		return;
	lookup_note_reuse(conn);
	/* Each reuse earns a part of an eviction. */
	route_pool(route)->evictions.reuses++;
	group->pool->member.reuses++;
	acquire_serve(waiter, conn);
}

/* Closing another route's idle connection, to make room. */

/*
 * The connection whose slot @group should get, or NULL if all are in use. One that is held back by an
 * estimate in doubt can settle that doubt if it stays open, so it outranks an older, unwanted one.
 */
static struct conn *eviction_victim(const struct conn_group *group)
{
	const struct slots *slots = &group->pool->slots;
	struct conn *victim, *oldest;

	if (slots_remaining(&group->slots) <= 0)
		return conn_in_group(slots_first_to_evict(&group->slots));
	victim = conn_in_pool(slots_first_to_evict(slots));
	if (!slots->count[CONN_IDLE] || victim->state != CONN_HELD_BACK ||
	    !estimate_is_doubted(&victim->backend->estimate))
		return victim;
	oldest = conn_in_pool(slots->conns[CONN_IDLE].next);
	if (oldest->idle.since_ns < min_time(victim->idle.since_ns, fin_now() - UNWANTED_AFTER_NS))
		return oldest;
	return victim;
}

static bool expects_release(const struct conn_group *group)
{
	return group->slots.count[CONN_LEASED] || group_expected(group);
}

static bool is_free_to_evict(const struct conn *victim, const struct conn_group *group)
{
	if (victim->state != CONN_IDLE || victim->group == group)
		return true;
	return !expects_release(group) && !wait_queue_first(&victim->group->waiters);
}

static struct fin_route *reusable_route(struct heap_node *node)
{
	return container_of(node, struct fin_route, in_reusable);
}

/* Close a connection to free a slot for @group. If that has to wait, let a later waiter go first. */
static bool evict_for(struct fin_pool *pool, const struct conn_group *group,
		      const struct waiter *waiter)
{
	struct conn *victim = eviction_victim(group);
	struct heap_node *later = heap_first(&pool->reusable);
	uint64_t retry_ns = 0;

	if (!victim)
		return false;
	if (!is_free_to_evict(victim, group))
		retry_ns = eviction_request(&pool->evictions, victim->idle.since_ns,
					    waiter->started_ns, expects_release(group));
	if (!retry_ns)
		conn_evict(victim, group);
	else if (later)
		reuse(reusable_route(later), next_to_serve(reusable_route(later)));
	else
		alarm_set(pool_loop(pool), &pool->retry_eviction, retry_ns);
	return !retry_ns || later;
}

/* The share makes room among the loops and routes. This route's own connections are for it to close. */
static void ask_share(struct conn_group *group)
{
	struct conn *victim = conn_in_group(slots_first_to_evict(&group->slots));

	group->member.is_blocked = true;
	if (victim)
		conn_evict(victim, group);
	else
		route_update(group);
}

/* Take a step toward a new connection for @waiter. Returns false if it has to wait. */
static bool open_for(struct fin_route *route, struct waiter *waiter)
{
	struct conn_group *group = &route->group;
	struct backend *backend = backends_are_down(group) ? backend_for_trial(group) :
							     backend_to_open(group, NULL);

	if (!backend)
		waiter_refuse(waiter, backends_furthest_refusal(group, NULL));
	else if (take_slot(group))
		open_conn(backend, waiter);
	else if (group->member.route)
		ask_share(group);
	else
		return evict_for(route_pool(route), group, waiter);
	return true;
}

/*
 * Take one step: give a waiter an idle connection, free a slot, or open a connection. This may call
 * the user. Returns false if there is nothing to do.
 */
bool serve_next(struct fin_pool *pool)
{
	struct heap_node *first = heap_first(&pool->ready);
	struct fin_route *route;
	struct waiter *waiter;

	if (!first)
		return false;
	route = container_of(first, struct fin_route, in_ready);
	waiter = next_to_serve(route);
	if (!waiter)
		route_update(&route->group); /* Another loop has taken a grant back. */
	else if (waiter_can_reuse(&route->group, waiter))
		reuse(route, waiter);
	else
		return open_for(route, waiter);
	return true;
}
