// SPDX-License-Identifier: MIT
/* The client as a handle, and its pool. */
#include "http/client/client.h"
#include "tls/tls.h"

static void stop_client(void *ctx)
{
	struct client *client = ctx;

	while (!list_empty(&client->calls))
		call_decide(container_of(client->calls.next, struct call, link), -ECANCELED);
	while (!list_empty(&client->late_calls))
		late_end(container_of(client->late_calls.next, struct call, late.link));
	http2_close_all(client);
	while (!list_empty(&client->upstreams))
		upstream_close(container_of(client->upstreams.next, struct upstream, link));
	fin_close(client->pool);
}

static void destroy_client(void *ctx)
{
	struct client *client = ctx;

	route_cache_free(&client->route_cache);
	fin_tls_free(client->opts.tls);
}

static const struct fin_handle_type client_type = {
	.size = sizeof(client_type),
	.name = "http client",
	.data_size = sizeof(struct client),
	.stop = stop_client,
	.destroy = destroy_client,
};

static int open_pool(struct client *client, const struct fin_pool_opts *user_opts)
{
	uint64_t stall_ns = client->opts.stall_timeout_ns;
	struct fin_pool_opts opts;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	if (err)
		return err;
	if (opts.conn_hooks || opts.prepare || opts.judge || opts.overdue)
		return -EINVAL;
	opts.size = sizeof(opts);
	opts.prepare = client_prepare;
	opts.ctx = client;
	/* A request has a deadline of its own, which covers both the acquire and the lease. */
	opts.acquire_timeout_ns = opts.acquire_timeout_ns ?: stall_ns ?: FIN_NEVER;
	opts.lease_timeout_ns = opts.lease_timeout_ns ?: FIN_NEVER;
	return fin_pool_new(client->loop, &client->pool, &opts);
}

int fin_http_client_new(struct fin_loop *loop, struct fin_http_client **result,
			const struct fin_http_client_opts *user_opts)
{
	struct fin_http_client_opts opts;
	struct client *client;
	void *handle;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	if (!err && opts.tls && (opts.tls->flags & FIN_TLS_SERVER))
		err = -EINVAL;
	if (!err && (opts.flags & ~(uint64_t)FIN_HTTP_RETRY_UNREAD))
		err = -EINVAL;
	err = err ?: fin_handle_new(loop, &handle, &client_type);
	if (err)
		return err;
	tls_hold(opts.tls);
	opts.timeout_ns = opts.timeout_ns ?: FIN_SEC(30);
	opts.max_body = opts.max_body ?: 16 << 20;
	client = fin_handle_data(handle);
	client->loop = loop;
	client->handle = handle;
	client->opts = opts;
	client->limits = (struct head_limits){ .bytes = opts.max_head ?: 64 << 10,
					       .headers = SIZE_MAX };
	list_init(&client->calls);
	list_init(&client->late_calls);
	list_init(&client->upstreams);
	list_init(&client->http2_connections);
	route_cache_init(&client->route_cache);
	err = open_pool(client, opts.pool);
	if (err)
		fin_close(handle);
	else
		*result = handle;
	return err;
}

struct fin_pool *fin_http_client_pool(const struct fin_http_client *client)
{
	return ((struct client *)fin_handle_data(client))->pool;
}
