// SPDX-License-Identifier: MIT
/* An acquire, from its start to its callback. */
#include <string.h>

#include "pool/pool.h"
#include "util/options.h"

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

static void leave_queue(struct acquire *acquire)
{
	struct conn_group *group = acquire->group;

	acquire->group = NULL;
	wait_queue_remove(&group->waiters, &acquire->waiter);
	group_count(group, pending, -1);
	route_update(group);
	group_put(group);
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
	void *lease;

	group_record_time(acquire->group, acquire_wait,
			  conn->lease.checked_ns - waiter->started_ns);
	lease = conn_begin_lease(conn, waiter->op.block);
	waiter->op.block = NULL;
	leave_queue(acquire);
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
	const struct list *opening = &acquire->group->slots.conns[CONN_OPENING];

	if (!list_empty(opening) &&
	    (waiter->is_matched || backends_await_lookups(acquire->group))) {
		struct conn *conn = conn_in_group(opening->next);

		waiter->stage = waiter->stage ?: conn_stage(conn);
		conn->is_slow |= op->aborted == -ETIME;
	}
	group_count(acquire->group, timed_out, op->aborted == -ETIME);
	leave_queue(acquire);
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
	struct conn_group *group = &route->group;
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
	group_get(group);
	acquire->group = group;
	acquire->stream_cb = stream_cb;
	acquire->conn_cb = conn_cb;
	waiter->op.ctx = ctx;
	alarm_set(pool_loop(pool), &waiter->op.deadline,
		  time_add(waiter->started_ns, pool->base.opts.acquire_timeout_ns));
	wait_queue_add(&group->waiters, waiter);
	group_count(group, pending, 1);
	route_update(group);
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
