// SPDX-License-Identifier: MIT
/*
 * A pool as a whole: its handle and options, the task that serves its waiters, changes to its limits
 * while it runs, and its drain.
 */
#include "pool/pool.h"
#include "pool/metric_registry.h"
#include "util/options.h"

/* One call of fin_pool_drain(). It holds the pool's handle. */
struct drain_op {
	struct op op;
	struct fin_pool *pool;
};

OP_FITS(struct drain_op);

static struct fin_pool *to_pool(struct handle *handle)
{
	return container_of(handle, struct fin_pool, base.handle);
}

static void remove_all(struct fin_pool *pool, enum conn_state state)
{
	while (pool->base.slots.count[state]) {
		struct conn *conn = conn_in_pool(pool->base.slots.conns[state].next);

		/* A leased connection stays open for its user. */
		if (conn_is_held(conn))
			conn_detach(conn, FIN_CLOSED_POOL);
		else
			conn_close(conn, FIN_CLOSED_POOL);
	}
}

static bool is_drained(const struct fin_pool *pool)
{
	return !pool->base.slots.stats.pending && !pool->base.slots.count[CONN_LEASED];
}

static void check_drained(struct fin_pool *pool)
{
	if (!pool->base.drain || pool->base.slots.stats.pending)
		return;
	for (int state = 0; state < CONN_CLOSED; state++) {
		if (state != CONN_LEASED)
			remove_all(pool, state);
	}
	if (is_drained(pool))
		fin_close(pool);
}

/* Serve waiters. If work remains after LOOP_BUDGET steps, route_update() has queued this again. */
static void serve(struct task *task)
{
	struct fin_pool *pool = container_of(task, struct fin_pool, serve);
	struct fin_loop *loop = pool_loop(pool);

	for (int n = 0; n < LOOP_BUDGET && !loop_is_forked(loop); n++) {
		if (!serve_next(pool)) {
			check_drained(pool);
			task_unqueue(task);
			return;
		}
		loop_after_callback(loop);
	}
}

static void retry_eviction(struct alarm *alarm)
{
	struct fin_pool *pool = container_of(alarm, struct fin_pool, retry_eviction);

	loop_defer(pool_loop(pool), &pool->serve);
}

static void pool_stop(struct handle *handle)
{
	struct fin_pool *pool = to_pool(handle);

	if (pool->base.drain) {
		if (!is_drained(pool))
			pool->base.drain->aborted = pool->base.drain->aborted ?: -ECANCELED;
		loop_defer(handle->loop, &pool->base.drain->io.task);
	}
	task_unqueue(&pool->serve);
	alarm_stop(handle->loop, &pool->retry_eviction);
	if (pool->base.share)
		handover_stop(&pool->base);
	routes_stop(pool);
	for (int state = 0; state < CONN_CLOSED; state++)
		remove_all(pool, state);
	if (pool->base.finwatcher)
		finwatcher_stop(pool->base.finwatcher);
}

static void pool_destroy(struct handle *handle)
{
	struct fin_pool *pool = to_pool(handle);

	if (pool->base.finwatcher)
		finwatcher_close(pool->base.finwatcher);
	if (pool->metrics)
		pool_metrics_end(pool->metrics);
	routes_free(pool);
	if (pool->base.share)
		share_remove_pool(&pool->base.member);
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
	if (opts->share && (opts->max_total || opts->max_per_route))
		return -EINVAL;
	if (from_env < 0)
		return -FIN_EWATCHER;
	opts->watcher = opts->watcher ?: from_env;
	opts->max_total = opts->max_total ?: DEFAULT_MAX_TOTAL;
	opts->max_per_route = opts->max_per_route ?: DEFAULT_MAX_PER_ROUTE;
	opts->max_waiters = opts->max_waiters ?: 65536;
	opts->connect_timeout_ns = opts->connect_timeout_ns ?: FIN_SEC(10);
	opts->acquire_timeout_ns = opts->acquire_timeout_ns ?: FIN_SEC(30);
	opts->idle_timeout_ns = opts->idle_timeout_ns ?: FIN_SEC(60);
	opts->lifetime_ns = opts->lifetime_ns ?: FIN_SEC(30 * 60);
	opts->lease_timeout_ns = opts->lease_timeout_ns ?: FIN_SEC(60);
	opts->keepalive_ns = opts->keepalive_ns ?: FIN_SEC(30);
	opts->late_timeout_ns = opts->late_timeout_ns ?: FIN_MS(250);
	/* TCP takes no longer keepalive time than this. */
	return opts->keepalive_ns > FIN_SEC(32767) && opts->keepalive_ns != FIN_NEVER ? -EINVAL : 0;
}

static int read_conn_hooks(struct fin_conn_hooks *hooks, const struct fin_pool_opts *opts)
{
	int err = fin_opts_read(hooks, sizeof(*hooks), opts->conn_hooks);

	if (err || !opts->conn_hooks)
		return err;
	if (!hooks->open || !hooks->close || (hooks->flags & ~(uint64_t)FIN_CONN_MOVABLE))
		return -EINVAL;
	return opts->prepare || opts->judge || opts->overdue || opts->connect ? -EINVAL : 0;
}

static int join_share(struct pool_base *pool)
{
	if (!pool->opts.share)
		return 0;
	/* A stream that arrives from another loop cannot be refused. */
	return (pool->conn_hooks.open ? 0 : stream_prepare_loop(pool->handle.loop)) ?:
		       handover_start(pool);
}

static int open_watcher(struct pool_base *pool)
{
	int err = 0;

	if (pool->opts.watcher != FIN_WATCHER_POLL)
		err = finwatcher_open(&pool->finwatcher, &pool->handle, pool->slots.stats.max,
				      conn_watch_event);
	return pool->opts.watcher == FIN_WATCHER_FINWATCH ? err : 0;
}

int fin_pool_new(struct fin_loop *loop, struct fin_pool **result,
		 const struct fin_pool_opts *user_opts)
{
	struct fin_pool_opts opts;
	struct fin_connect_opts connect;
	struct fin_conn_hooks hooks;
	struct fin_pool *pool;
	int err = read_opts(&opts, user_opts) ?: read_conn_hooks(&hooks, &opts);

	err = err ?: fin_opts_read(&connect, sizeof(connect), opts.connect);
	if (err)
		return err;
	pool = handle_new(loop, &pool_type, sizeof(*pool), &err);
	if (!pool)
		return err;
	pool->base.opts = opts;
	pool->base.conn_hooks = hooks;
	pool->base.connect = connect;
	pool->base.connect.size = sizeof(connect);
	alarm_init(&pool->retry_eviction, retry_eviction);
	slots_init(&pool->base.slots, opts.max_total);
	task_init(&pool->serve, serve);

	pool->metrics = pool_metrics_start(loop, pool, opts.name);
	err = pool->metrics ? join_share(&pool->base) : -ENOMEM;
	err = err ?: open_watcher(&pool->base);
	if (err) {
		pool_destroy(&pool->base.handle);
		handle_abandon(&pool->base.handle);
		return err;
	}
	*result = pool;
	return 0;
}

const char *fin_pool_watcher(const struct fin_pool *pool)
{
	return watcher_names[pool->base.finwatcher ? FIN_WATCHER_FINWATCH : FIN_WATCHER_POLL];
}

/* The next connection to close for being over a limit, or NULL. Those in use close later. */
static struct list *excess_conn(const struct slots *slots)
{
	if (slots_remaining(slots) >= 0)
		return NULL;
	return slots->count[CONN_READING] ? slots->conns[CONN_READING].next :
					    slots_first_to_evict(slots);
}

static void apply_route_limit(struct fin_route *route, void *arg)
{
	struct conn_group *group = &route->group;

	group_get(group);
	group->slots.stats.max = route->own_max ?: group->pool->opts.max_per_route;
	while (excess_conn(&group->slots))
		conn_close(conn_in_group(excess_conn(&group->slots)), FIN_CLOSED_ROOM);
	route_update(group);
	group_put(group);
}

void fin_pool_set_limits(struct fin_pool *pool, uint32_t max_total, uint32_t max_per_route)
{
	struct pool_base *base = &pool->base;

	if (loop_is_forked(pool_loop(pool)))
		return;
	if (base->share) {
		share_set_limits(base->share, max_total, max_per_route);
		handover_sync(base);
		return;
	}
	base->slots.stats.max = max_total ?: base->slots.stats.max;
	base->opts.max_per_route = max_per_route ?: base->opts.max_per_route;
	routes_for_each(pool, apply_route_limit, NULL);
	while (excess_conn(&base->slots))
		conn_close(conn_in_pool(excess_conn(&base->slots)), FIN_CLOSED_ROOM);
}

void fin_route_expect_leases(struct fin_route *route, uint32_t count)
{
	if (loop_is_forked(group_loop(&route->group)))
		return;
	route->group.leases_per_conn = count ?: 1;
	route_update(&route->group);
}

void fin_route_set_limits(struct fin_route *route, uint32_t max, uint32_t warm)
{
	struct conn_group *group = &route->group;
	bool had_limits = route->own_max || group->warm;

	if (loop_is_forked(group_loop(group)))
		return;
	if (max || warm)
		group_get(group);
	route->own_max = max;
	group->warm = warm;
	group->warm_delay_ns = 0;
	alarm_stop(group_loop(group), &route->warm_up);
	if (group->member.route) {
		share_set_route_limit(&group->member, max);
		handover_sync(group->pool);
	} else {
		apply_route_limit(route, NULL);
	}
	if (had_limits)
		group_put(group);
}

static void report_drain(struct task *task)
{
	struct drain_op *drain = op_of(task);

	drain->pool->base.drain = NULL;
	handle_put(&drain->pool->base.handle);
	op_finish(&drain->op, drain->op.aborted);
}

static void abort_drain(struct op *op)
{
	struct fin_pool *pool = ((struct drain_op *)op)->pool;

	/* If it was drained already, the cancel has come too late. */
	if (pool->base.handle.closing)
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
	handle_hold(&pool->base.handle);
	drain->pool = pool;
	drain->op.cb = cb;
	drain->op.ctx = ctx;
	pool->base.drain = &drain->op;
	loop_defer(pool_loop(pool), &pool->serve);
	return op_number(&drain->op);
}
