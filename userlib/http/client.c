// SPDX-License-Identifier: MIT
/* The client as a handle: its pool, and a route for each place and each way of securing it. */
#include <stdio.h>
#include <stdlib.h>

#include "http/client.h"
#include "tls/tls.h"

/* A route's state. */
struct origin {
	struct fin_tls *tls;
	char *name; /* for the certificate */
	char target[];
};

static void free_origin(void *ctx)
{
	struct origin *origin = ctx;

	fin_tls_free(origin->tls);
	free(origin);
}

static void secured(void *stream, ssize_t result)
{
	fin_pool_prepared(stream, (int)result);
}

static void prepare(void *ctx, struct fin_stream *stream)
{
	const struct origin *origin = fin_route_state(fin_pool_route_of(stream));
	fin_op op = origin->tls ?
			    fin_tls_start(stream, origin->tls, origin->name, secured, stream) :
			    0;

	if (op <= 0)
		fin_pool_prepared(stream, (int)op);
}

static int find_route(struct client *client, struct fin_route **route, const char *target,
		      struct fin_tls *tls, const char *name)
{
	char key[sizeof(((struct fin_url *)0)->host) + 32] = "";
	struct origin *origin;
	int err;

	if (tls)
		snprintf(key, sizeof(key), "tls%lu %s", tls->serial, name);
	err = fin_pool_route(client->pool, route, target, key);
	if (err || fin_route_state(*route))
		return err;
	origin = malloc(sizeof(*origin) + strlen(target) + strlen(name) + 2);
	if (!origin) {
		fin_route_put(*route);
		return -ENOMEM;
	}
	origin->tls = tls_hold(tls);
	origin->name = stpcpy(origin->target, target) + 1;
	stpcpy(origin->name, name);
	fin_route_set_state(*route, origin, free_origin);
	return 0;
}

static bool is_for(const struct origin *origin, const char *target, const struct fin_tls *tls,
		   const char *name)
{
	return origin->tls == tls && !strcmp(origin->target, target) && !strcmp(origin->name, name);
}

/* The route is the caller's, to put. */
int client_route(struct client *client, struct fin_route **route, const struct fin_url *url,
		 const struct fin_http_request *request)
{
	const char *target = request->connect_to ?: url->target, *name = url->tls ? url->host : "";
	struct fin_route **cached;
	struct fin_tls *tls;
	int err = 0;

	if (url->tls && !request->tls && !client->opts.tls)
		err = fin_tls_new(&client->opts.tls, NULL);
	if (err)
		return err;
	tls = url->tls ? request->tls ?: client->opts.tls : NULL;
	cached = &client->routes[(hash_string(target) + hash_string(name) +
				  (tls ? tls->serial : 0)) %
				 CACHED_ROUTES];
	if (!*cached || !is_for(fin_route_state(*cached), target, tls, name)) {
		err = find_route(client, route, target, tls, name);
		if (err)
			return err;
		if (*cached)
			fin_route_put(*cached);
		*cached = *route;
	}
	*route = fin_route_hold(*cached);
	return 0;
}

static void stop_client(void *ctx)
{
	struct client *client = ctx;

	while (!list_empty(&client->calls))
		call_decide(container_of(client->calls.next, struct call, link), -ECANCELED);
	fin_close(client->pool);
}

static void destroy_client(void *client)
{
	fin_tls_free(((struct client *)client)->opts.tls);
}

static const struct fin_handle_type client_type = {
	.size = sizeof(client_type),
	.name = "http client",
	.data_size = sizeof(struct client),
	.stop = stop_client,
	.destroy = destroy_client,
};

static int open_pool(struct fin_loop *loop, struct fin_pool **pool,
		     const struct fin_pool_opts *user_opts, uint64_t stall_ns)
{
	struct fin_pool_opts opts;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	if (err)
		return err;
	if (opts.prepare || opts.judge || opts.overdue)
		return -EINVAL;
	opts.size = sizeof(opts);
	opts.prepare = prepare;
	/* A request's own deadline covers both. */
	opts.acquire_timeout_ns = opts.acquire_timeout_ns ?: stall_ns ?: FIN_NEVER;
	opts.lease_timeout_ns = opts.lease_timeout_ns ?: FIN_NEVER;
	return fin_pool_new(loop, pool, &opts);
}

int fin_http_client_new(struct fin_loop *loop, struct fin_http_client **result,
			const struct fin_http_client_opts *user_opts)
{
	struct fin_http_client_opts opts;
	struct fin_pool *pool = NULL;
	struct client *client;
	void *handle;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	if (!err && opts.tls && (opts.tls->flags & FIN_TLS_SERVER))
		err = -EINVAL;
	err = err ?: open_pool(loop, &pool, opts.pool, opts.stall_timeout_ns);
	err = err ?: fin_handle_new(loop, &handle, &client_type);
	if (err) {
		fin_close(pool);
		return err;
	}
	tls_hold(opts.tls);
	opts.timeout_ns = opts.timeout_ns ?: FIN_SEC(30);
	opts.max_body = opts.max_body ?: 16 << 20;
	client = fin_handle_data(handle);
	client->loop = loop;
	client->handle = handle;
	client->pool = pool;
	client->opts = opts;
	client->limits = (struct head_limits){ .bytes = opts.max_head ?: 64 << 10,
					       .headers = SIZE_MAX };
	list_init(&client->calls);
	*result = handle;
	return 0;
}

struct fin_pool *fin_http_client_pool(const struct fin_http_client *client)
{
	return ((struct client *)fin_handle_data(client))->pool;
}
