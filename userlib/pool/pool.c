// SPDX-License-Identifier: MIT
/* Creating, draining and closing a pool. */
#include "pool/pool.h"
#include "loop/options.h"

/* Holds the pool. */
struct drain_op {
	struct op op;
	struct fin_pool *pool;
};

OP_FITS(struct drain_op);

static struct fin_pool *to_pool(struct handle *handle)
{
	return container_of(handle, struct fin_pool, handle);
}

static void stop_route(struct fin_route *route, void *arg)
{
	fin_route_hold(route);
	route_stop_alarms(route);
	while (route_oldest_waiter(route))
		op_abort(&route_oldest_waiter(route)->op, -ECANCELED);
	fin_route_put(route);
}

static void end_all(struct fin_pool *pool, enum conn_state state)
{
	while (pool->tally.conns[state]) {
		struct conn *conn = container_of(pool->tally.lists[state].next, struct conn,
						 in_pool);

		/* A leased one stays open, as its holder's. */
		(state == CONN_LEASED ? conn_disown : conn_close)(conn, FIN_CLOSED_POOL);
	}
}

static bool is_drained(const struct fin_pool *pool)
{
	return !pool->tally.stats.pending && !pool->tally.conns[CONN_LEASED];
}

static void pool_stop(struct handle *handle)
{
	struct fin_pool *pool = to_pool(handle);

	if (pool->drain) {
		if (!is_drained(pool))
			pool->drain->aborted = pool->drain->aborted ?: -ECANCELED;
		task_queue(&handle->loop->pending, &pool->drain->io.task);
	}
	task_unqueue(&pool->serve);
	routes_for_each(pool, stop_route, NULL);
	for (int state = 0; state < CONN_GONE; state++)
		end_all(pool, state);
	if (pool->finwatcher)
		finwatcher_stop(pool->finwatcher);
}

static void pool_destroy(struct handle *handle)
{
	struct fin_pool *pool = to_pool(handle);

	if (pool->finwatcher)
		finwatcher_close(pool->finwatcher);
	routes_free(pool);
}

static const struct handle_type pool_type = {
	.name = "pool",
	.stop = pool_stop,
	.destroy = pool_destroy,
};

static int read_opts(struct fin_pool_opts *opts, const struct fin_pool_opts *user_opts)
{
	int err = fin_opts_read(opts, sizeof(*opts), user_opts);
	int from_env = options_env_choice("FINLOOP_WATCHER", watcher_names);

	if (err)
		return err;
	if (opts->watcher > FIN_WATCHER_POLL ||
	    (opts->flags & ~(FIN_POOL_OLDEST_FIRST | FIN_POOL_NO_LEARNING)))
		return -EINVAL;
	if (from_env < 0)
		return -FIN_EWATCHER;
	opts->watcher = opts->watcher ?: from_env;
	opts->max_total = opts->max_total ?: 400;
	opts->max_per_route = opts->max_per_route ?: 100;
	opts->max_waiters = opts->max_waiters ?: 65536;
	opts->connect_timeout_ns = opts->connect_timeout_ns ?: FIN_SEC(10);
	opts->acquire_timeout_ns = opts->acquire_timeout_ns ?: FIN_SEC(30);
	opts->idle_timeout_ns = opts->idle_timeout_ns ?: FIN_SEC(60);
	opts->lifetime_ns = opts->lifetime_ns ?: FIN_SEC(30 * 60);
	opts->lease_timeout_ns = opts->lease_timeout_ns ?: FIN_SEC(60);
	opts->keepalive_ns = opts->keepalive_ns ?: FIN_SEC(30);
	/* The most that TCP takes. */
	return opts->keepalive_ns > FIN_SEC(32767) && opts->keepalive_ns != FIN_NEVER ? -EINVAL : 0;
}

int fin_pool_new(struct fin_loop *loop, struct fin_pool **result,
		 const struct fin_pool_opts *user_opts)
{
	struct fin_pool_opts opts;
	struct fin_pool *pool;
	int err = read_opts(&opts, user_opts);

	if (err)
		return err;
	pool = handle_new(loop, &pool_type, sizeof(*pool), &err);
	if (!pool)
		return err;
	pool->opts = opts;
	tally_init(&pool->tally, opts.max_total);
	task_init(&pool->serve, pool_serve);

	if (opts.watcher != FIN_WATCHER_POLL)
		err = finwatcher_open(pool);
	if (err && opts.watcher == FIN_WATCHER_FINWATCH) {
		handle_abandon(&pool->handle);
		return err;
	}
	*result = pool;
	return 0;
}

const char *fin_pool_watcher(const struct fin_pool *pool)
{
	return watcher_names[pool->finwatcher ? FIN_WATCHER_FINWATCH : FIN_WATCHER_POLL];
}

void pool_check_drained(struct fin_pool *pool)
{
	if (!pool->drain || pool->tally.stats.pending)
		return;
	for (int state = 0; state < CONN_GONE; state++) {
		if (state != CONN_LEASED)
			end_all(pool, state);
	}
	if (is_drained(pool))
		fin_close(pool);
}

static void report_drain(struct task *task)
{
	struct drain_op *drain = op_of(task);

	drain->pool->drain = NULL;
	handle_put(&drain->pool->handle);
	op_finish(&drain->op, drain->op.aborted);
}

static void abort_drain(struct op *op)
{
	struct fin_pool *pool = ((struct drain_op *)op)->pool;

	/* If it was drained already, the cancel has come too late. */
	if (pool->handle.closing)
		op->aborted = 0;
	fin_close(pool);
}

static const struct op_type drain_type = { .name = "fin_pool_drain", .abort = abort_drain };

fin_op fin_pool_drain(struct fin_pool *pool, fin_result_cb cb, void *ctx)
{
	int err = -FIN_ECLOSED;
	struct drain_op *drain = pool_is_ending(pool) ?
					 NULL :
					 op_new(pool_loop(pool), &drain_type, report_drain, &err);

	if (!drain)
		return err;
	handle_hold(&pool->handle);
	drain->pool = pool;
	drain->op.cb = cb;
	drain->op.ctx = ctx;
	pool->drain = &drain->op;
	task_queue(&pool_loop(pool)->pending, &pool->serve);
	return op_number(&drain->op);
}
