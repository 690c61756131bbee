// SPDX-License-Identifier: MIT
/* Creating and closing a pool, and reading its figures. */
#include "pool/pool.h"
#include "loop/options.h"

static const char *const watcher_names[] = {
	[FIN_WATCHER_AUTO] = "auto",
	[FIN_WATCHER_FINWATCH] = "finwatch",
	[FIN_WATCHER_POLL] = "poll",
	NULL,
};

static struct fin_pool *to_pool(struct handle *handle)
{
	return container_of(handle, struct fin_pool, handle);
}

static void pool_stop(struct handle *handle)
{
	struct fin_pool *pool = to_pool(handle);

	task_unqueue(&pool->serve);
	routes_for_each(pool, route_cancel_waiters);
	for (int state = 0; state < CONN_GONE; state++) {
		while (!list_empty(&pool->conns[state]))
			conn_evict(container_of(pool->conns[state].next, struct conn, in_pool));
	}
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

static const struct handle_type pool_type = { .name = "pool",
					      .stop = pool_stop,
					      .destroy = pool_destroy };

static int read_opts(struct fin_pool_opts *opts, const struct fin_pool_opts *user_opts)
{
	int err = options_read(opts, sizeof(*opts), user_opts);
	int from_env = options_env_choice("FINLOOP_WATCHER", watcher_names);

	if (err)
		return err;
	if (opts->watcher > FIN_WATCHER_POLL)
		return -EINVAL;
	if (from_env < 0)
		return -FIN_EWATCHER;
	opts->watcher = opts->watcher ?: (uint32_t)from_env;
	opts->max_total = opts->max_total ?: 400;
	opts->max_per_route = opts->max_per_route ?: 100;
	opts->max_waiters = opts->max_waiters ?: 65536;
	opts->connect_timeout_ns = opts->connect_timeout_ns ?: FIN_SEC(10);
	return 0;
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
	pool->tally.max = opts.max_total;
	for (int state = 0; state < CONN_GONE; state++)
		list_init(&pool->conns[state]);
	list_init(&pool->overbooked);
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

static void get_stats(const struct tally *tally, struct fin_pool_stats *user_stats)
{
	struct fin_pool_stats stats = {
		.leased = tally->conns[CONN_LEASED],
		.available = tally->conns[CONN_IDLE],
		.connecting = tally->conns[CONN_CONNECTING],
		.pending = tally->pending,
		.max = tally->max,
		.opened = tally->opened,
		.reused = tally->reused,
		.reaped = tally->reaped,
	};

	options_write(user_stats, &stats, sizeof(stats));
}

void fin_pool_get_stats(const struct fin_pool *pool, struct fin_pool_stats *stats)
{
	get_stats(&pool->tally, stats);
}

void fin_route_get_stats(const struct fin_route *route, struct fin_pool_stats *stats)
{
	get_stats(&route->tally, stats);
}
