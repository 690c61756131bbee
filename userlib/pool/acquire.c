// SPDX-License-Identifier: MIT
/* Acquires: their queues, and serving them in order of arrival. */
#include "pool/pool.h"

static struct waiter *first_of(const struct list *waiters)
{
	return list_empty(waiters) ? NULL : op_of(waiters->next);
}

struct waiter *route_oldest_waiter(const struct fin_route *route)
{
	return first_of(&route->covered) ?: first_of(&route->uncovered);
}

static void match_waiters_to_connects(struct fin_route *route)
{
	uint32_t connecting = route->tally.conns[CONN_CONNECTING];

	for (; route->nr_covered < connecting && first_of(&route->uncovered); route->nr_covered++) {
		first_of(&route->uncovered)->covered = true;
		list_move_to_end(&route->covered, route->uncovered.next);
	}
	for (; route->nr_covered > connecting; route->nr_covered--) {
		struct waiter *waiter = op_of(route->covered.prev);

		waiter->covered = false;
		task_unqueue(&waiter->op.io.task);
		list_prepend(&route->uncovered, &waiter->op.io.task.link);
	}
	list_remove(&route->overbooked);
	if (route->nr_covered < connecting)
		list_append(&route->pool->overbooked, &route->overbooked);
}

/* The waiter that the route could do something for, given room in the pool. */
static struct waiter *next_to_serve(const struct fin_route *route)
{
	if (route->tally.conns[CONN_IDLE])
		return route_oldest_waiter(route);
	return tally_total(&route->tally) < route->tally.max ? first_of(&route->uncovered) : NULL;
}

/* Call after any change to a route's waiters or connections. */
void route_update(struct fin_route *route)
{
	struct fin_pool *pool = route->pool;
	struct waiter *next;

	match_waiters_to_connects(route);
	next = next_to_serve(route);
	if (next)
		turns_set(route, next->arrival);
	else
		turns_remove(route);
	if (pool->nr_turns && !pool->handle.closing)
		task_queue(&pool_loop(pool)->pending, &pool->serve);
}

static void leave_queue(struct waiter *waiter)
{
	struct fin_route *route = waiter->route;

	waiter->route = NULL;
	task_unqueue(&waiter->op.io.task);
	route->nr_covered -= waiter->covered;
	tally_add(route, pending, -1);
	route_update(route);
	fin_route_put(route);
}

/* Calls the user, so only from a task. */
void waiter_finish(struct waiter *waiter, struct fin_stream *stream, int error)
{
	fin_stream_cb cb = waiter->cb;
	void *ctx = waiter->op.ctx;

	if (waiter->route)
		leave_queue(waiter);
	handle_put(&waiter->pool->handle);
	op_free(&waiter->op);
	cb(ctx, stream, error);
}

static void report_abort(struct task *task)
{
	struct waiter *waiter = op_of(task);

	waiter_finish(waiter, NULL, waiter->op.aborted);
}

/* A connect that it caused goes on: the next acquire will want it. */
static void abort_waiter(struct op *op)
{
	leave_queue(op_of(op));
	task_queue(&op->loop->pending, &op->io.task);
}

static const struct op_type waiter_type = { .name = "fin_pool_acquire", .abort = abort_waiter };

void route_cancel_waiters(struct fin_route *route)
{
	route_hold(route);
	while (route_oldest_waiter(route))
		op_abort(&route_oldest_waiter(route)->op, -ECANCELED);
	fin_route_put(route);
}

fin_op fin_pool_acquire(struct fin_route *route, fin_stream_cb cb, void *ctx)
{
	struct fin_pool *pool = route->pool;
	struct waiter *waiter;
	int err;

	if (pool->handle.closing)
		return -FIN_ECLOSED;
	if (pool->tally.pending >= pool->opts.max_waiters)
		return -EAGAIN;
	waiter = op_new(pool_loop(pool), &waiter_type, report_abort, &err);
	if (!waiter)
		return err;
	handle_hold(&pool->handle);
	waiter->pool = pool;
	waiter->route = route_hold(route);
	waiter->cb = cb;
	waiter->op.ctx = ctx;
	waiter->arrival = pool->arrivals++;
	waiter->covered = false;
	list_append(&route->uncovered, &waiter->op.io.task.link);
	tally_add(route, pending, 1);
	route_update(route);
	return op_number(&waiter->op);
}

/* Give up the connection that has been idle longest, or else a connect that nobody waits for. */
static bool make_room(struct fin_pool *pool)
{
	struct fin_route *route;

	if (pool->tally.conns[CONN_IDLE]) {
		conn_evict(container_of(pool->conns[CONN_IDLE].next, struct conn, in_pool));
		return true;
	}
	if (list_empty(&pool->overbooked))
		return false;
	route = container_of(pool->overbooked.next, struct fin_route, overbooked);
	conn_evict(container_of(route->conns[CONN_CONNECTING].prev, struct conn, in_route));
	return true;
}

/* Take one step for the route whose turn it is. Returns false if the pool has no room for any. */
static bool serve_one(struct fin_route *route)
{
	struct waiter *waiter = next_to_serve(route);
	struct fin_pool *pool = route->pool;
	struct fin_stream *stream;
	int err;

	if (route->tally.conns[CONN_IDLE]) {
		stream = conn_lease(
			container_of(route->conns[CONN_IDLE].prev, struct conn, in_route));
		if (stream)
			waiter_finish(waiter, stream, 0);
		return true;
	}
	if (tally_total(&pool->tally) >= pool->tally.max)
		return make_room(pool);
	err = conn_open(route);
	if (err)
		waiter_finish(waiter, NULL, err);
	return true;
}

/* If the budget runs out, the last step has queued this task again. */
void pool_serve(struct task *task)
{
	struct fin_pool *pool = container_of(task, struct fin_pool, serve);
	struct fin_loop *loop = pool_loop(pool);

	for (int n = 0; n < LOOP_BUDGET && !loop_is_forked(loop); n++) {
		if (!pool->nr_turns || !serve_one(pool->turns[1])) {
			task_unqueue(task);
			return;
		}
		loop_after_callback(loop);
	}
}
