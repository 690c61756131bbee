// SPDX-License-Identifier: MIT
/* Acquires: their queues, and serving them in order of arrival. */
#include <string.h>

#include "loop/options.h"
#include "pool/pool.h"

static struct waiter *first_of(const struct list *waiters)
{
	return list_empty(waiters) ? NULL : op_of(waiters->next);
}

struct waiter *route_oldest_waiter(const struct fin_route *route)
{
	return first_of(&route->covered) ?: first_of(&route->uncovered);
}

static void match_waiters_to_supply(struct fin_route *route)
{
	uint32_t coming = route->tally.conns[CONN_CONNECTING] + route->tally.conns[CONN_JUDGING];

	for (; route->nr_covered < coming && first_of(&route->uncovered); route->nr_covered++) {
		first_of(&route->uncovered)->covered = true;
		list_move_to_end(&route->covered, route->uncovered.next);
	}
	for (; route->nr_covered > coming; route->nr_covered--) {
		struct waiter *waiter = op_of(route->covered.prev);

		waiter->covered = false;
		task_unqueue(&waiter->op.io.task);
		list_prepend(&route->uncovered, &waiter->op.io.task.link);
	}
}

/* The oldest connect, if there are more of them than waiters. */
static struct conn *orphan(const struct fin_route *route)
{
	if (route->nr_covered >= route->tally.conns[CONN_CONNECTING])
		return NULL;
	return container_of(route->tally.lists[CONN_CONNECTING].next, struct conn, in_route);
}

/* The waiter that the route could do something for, given room in the pool. */
static struct waiter *next_to_serve(const struct fin_route *route)
{
	struct list *pos;

	if (route->tally.conns[CONN_IDLE]) {
		list_for_each(pos, &route->covered) {
			if (!((struct waiter *)op_of(pos))->wants_new)
				return op_of(pos);
		}
	}
	return tally_room(&route->tally) > 0 || route_spare(route) ? first_of(&route->uncovered) :
								     NULL;
}

/* Call after any change to a route's waiters, connections or limits. */
void route_update(struct fin_route *route)
{
	struct fin_pool *pool = route->pool;
	struct waiter *next;

	match_waiters_to_supply(route);
	next = next_to_serve(route);
	if (next)
		turns_set(route, next->arrival);
	else
		turns_remove(route);
	route_keep_warm(route);
	if ((pool->nr_turns || pool->drain) && !pool->handle.closing)
		task_queue(&pool_loop(pool)->pending, &pool->serve);
	/* It may have hung, and later acquires must not wait for it in turn. */
	if (orphan(route) && orphan(route)->slow)
		conn_set_state(orphan(route), CONN_STRAGGLING);
}

static void leave_queue(struct waiter *waiter)
{
	struct fin_route *route = waiter->route;

	waiter->route = NULL;
	task_unqueue(&waiter->op.io.task);
	route->nr_covered -= waiter->covered;
	tally_add(route, stats.pending, -1);
	route_update(route);
	fin_route_put(route);
}

static void finish(struct waiter *waiter, struct fin_stream *stream)
{
	int error = waiter->op.aborted;
	fin_stream_cb cb = waiter->cb;
	void *ctx = waiter->op.ctx;

	if (!stream && waiter->user_stage)
		*waiter->user_stage = waiter->stage;
	handle_put(&waiter->pool->handle);
	op_free(&waiter->op);
	if (cb)
		cb(ctx, stream, error);
	else if (stream)
		fin_pool_release(stream);
}

/* Lease a connection that has just been checked. Calls the user, so only from a task. */
void waiter_serve(struct waiter *waiter, struct conn *conn)
{
	tally_time(waiter->route, acquire_wait, conn->checked_ns - waiter->started_ns);
	conn_begin_lease(conn, waiter->op.block);
	waiter->op.block = NULL;
	leave_queue(waiter);
	finish(waiter, conn->stream);
}

static void report_failure(struct task *task)
{
	finish(op_of(task), NULL);
}

/* Any failure comes this way. A connect that the waiter caused goes on: the next will want it. */
static void abort_waiter(struct op *op)
{
	struct waiter *waiter = op_of(op);
	const struct list *connects = &waiter->route->tally.lists[CONN_CONNECTING];

	if (waiter->covered && !list_empty(connects)) {
		struct conn *conn = container_of(connects->next, struct conn, in_route);

		waiter->stage = waiter->stage ?: conn_stage(conn);
		conn->slow |= op->aborted == -ETIME;
	}
	tally_add(waiter->route, stats.timed_out, op->aborted == -ETIME);
	leave_queue(waiter);
	task_queue(&op->loop->pending, &op->io.task);
}

static const struct op_type waiter_type = { .name = "fin_pool_acquire", .abort = abort_waiter };

static struct waiter *waiter_new(struct fin_pool *pool, const struct fin_acquire_opts *user_opts,
				 int *err)
{
	struct fin_acquire_opts opts;
	struct waiter *waiter;

	*err = fin_opts_read(&opts, sizeof(opts), user_opts);
	if (!*err && (opts.flags & ~(uint64_t)FIN_ACQUIRE_NEW))
		*err = -EINVAL;
	waiter = *err ? NULL : op_new(pool_loop(pool), &waiter_type, report_failure, err);
	if (!waiter)
		return NULL;
	if (opts.label)
		waiter->op.block = block_copy(&pool_loop(pool)->blocks, opts.label,
					      strlen(opts.label) + 1);
	if (opts.label && !waiter->op.block) {
		op_free(&waiter->op);
		*err = -ENOMEM;
		return NULL;
	}
	waiter->stage = FIN_STAGE_ROOM;
	waiter->user_stage = opts.stage;
	waiter->wants_new = opts.flags & FIN_ACQUIRE_NEW;
	return waiter;
}

fin_op fin_pool_acquire(struct fin_route *route, const struct fin_acquire_opts *opts,
			fin_stream_cb cb, void *ctx)
{
	struct fin_pool *pool = route->pool;
	struct waiter *waiter;
	int err;

	if (pool_is_ending(pool))
		return -FIN_ECLOSED;
	if (pool->tally.stats.pending >= pool->opts.max_waiters)
		return -EAGAIN;
	waiter = waiter_new(pool, opts, &err);
	if (!waiter)
		return err;
	handle_hold(&pool->handle);
	waiter->pool = pool;
	waiter->route = fin_route_hold(route);
	waiter->cb = cb;
	waiter->op.ctx = ctx;
	waiter->arrival = pool->arrivals++;
	waiter->started_ns = fin_now();
	waiter->covered = false;
	wheel_set(&pool_loop(pool)->wheel, &waiter->op.deadline,
		  time_after(waiter->started_ns, pool->opts.acquire_timeout_ns));
	list_append(&route->uncovered, &waiter->op.io.task.link);
	tally_add(route, stats.pending, 1);
	route_update(route);
	return op_number(&waiter->op);
}

static struct conn *next_idle(const struct fin_route *route)
{
	const struct list *idle = &route->tally.lists[CONN_IDLE];

	return container_of(route->pool->opts.flags & FIN_POOL_OLDEST_FIRST ? idle->next :
									      idle->prev,
			    struct conn, in_route);
}

/* Take one step for the route whose turn it is. Returns false if the pool has no room for any. */
static bool serve_one(struct fin_route *route)
{
	struct waiter *waiter = next_to_serve(route);
	struct conn *conn;
	int err;

	if (route->tally.conns[CONN_IDLE] && !waiter->wants_new) {
		conn = next_idle(route);
		if (conn_take(conn))
			waiter_serve(waiter, conn);
		return true;
	}
	if (tally_room(&route->tally) <= 0 || tally_room(&route->pool->tally) <= 0) {
		conn = tally_room(&route->tally) <= 0 ? route_spare(route) :
							pool_spare(route->pool);
		if (!conn)
			return false;
		conn_close(conn, FIN_CLOSED_ROOM);
		return true;
	}
	err = conn_open(route);
	if (err) {
		waiter->stage = FIN_STAGE_CONNECT;
		op_abort(&waiter->op, err);
	}
	return true;
}

/* If the budget runs out, the last step has queued this task again. */
void pool_serve(struct task *task)
{
	struct fin_pool *pool = container_of(task, struct fin_pool, serve);
	struct fin_loop *loop = pool_loop(pool);

	for (int n = 0; n < LOOP_BUDGET && !loop_is_forked(loop); n++) {
		if (!pool->nr_turns || !serve_one(pool->turns[1])) {
			pool_check_drained(pool);
			task_unqueue(task);
			return;
		}
		loop_after_callback(loop);
	}
}
