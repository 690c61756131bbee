// SPDX-License-Identifier: MIT
/* A route to backends: reading their list, and its defaults. */
#include <stdio.h>
#include <stdlib.h>

#include "http/handlers/proxy.h"

/* This is the most that the target of a pool's route can list. */
#define MAX_BACKENDS 64

/* A backend on a Unix socket has no name, so it is sent this one. */
#define UNIX_URL "http://localhost"

#define DEFAULT_MAX_TOTAL	 4096
#define DEFAULT_MAX_PER_UPSTREAM 1024

#define TARGET_SIZE sizeof(((struct fin_url *)0)->target)

#define MAX_BACKEND_TEXT (2 * TARGET_SIZE)

static bool is_h2c(const char *backend)
{
	return !strncasecmp(backend, "h2c://", strlen("h2c://"));
}

/* Sets @url, and @target to the entry for the pool. */
static bool read_backend(const char *text, struct fin_url *url, char *target)
{
	char as_http[MAX_BACKEND_TEXT + 1];
	struct fin_addr addr;

	if (!strncasecmp(text, "unix:", strlen("unix:")))
		return !fin_addr_parse(&addr, text) && fin_addr_format(&addr, target) &&
		       !fin_url_parse(url, UNIX_URL);
	if (is_h2c(text)) {
		stpcpy(stpcpy(as_http, "http"), text + strlen("h2c"));
		text = as_http;
	}
	/* As a route's target, "unix:80" would be a socket in the current directory. */
	if (fin_url_parse(url, text) || !strcmp(url->host, "unix") ||
	    strspn(url->path, "/") < url->path_len)
		return false;
	stpcpy(target, url->target);
	return true;
}

/* @targets receives the list for the pool. */
static int read_backends(struct proxy *proxy, const char *list, char *targets)
{
	struct element element;
	char *end = targets;

	while (list_next(&list, &element)) {
		struct fin_url *url = reallocarray(proxy->backends, proxy->nr_backends + 1,
						   sizeof(*url));
		char text[MAX_BACKEND_TEXT];

		if (!url)
			return -ENOMEM;
		proxy->backends = url;
		url += proxy->nr_backends;
		if (++proxy->nr_backends > MAX_BACKENDS || element.len >= sizeof(text))
			return -FIN_EURL;
		*(char *)mempcpy(text, element.text, element.len) = '\0';
		end = stpcpy(end, end > targets ? "," : "");
		if (url == proxy->backends)
			proxy->is_h2c = is_h2c(text);
		if (!read_backend(text, url, end) || url->tls != proxy->backends[0].tls ||
		    is_h2c(text) != proxy->is_h2c)
			return -FIN_EURL;
		end += strlen(end);
	}
	return proxy->nr_backends ? 0 : -FIN_EURL;
}

static int find_client(struct router *router, struct fin_http_client **client)
{
	const struct fin_pool_opts *pool = FIN_OPTS(fin_pool_opts, .name = "proxy",
						    .max_total = DEFAULT_MAX_TOTAL,
						    .max_per_route = DEFAULT_MAX_PER_UPSTREAM);
	int err = 0;

	if (*client)
		return fin_is_closing(*client) ? -FIN_ECLOSED : 0;
	if (!router->client)
		err = fin_http_client_new(router->loop, &router->client,
					  FIN_OPTS(fin_http_client_opts, .pool = pool));
	*client = router->client;
	return err;
}

static int resolve(struct proxy *proxy, const char *list)
{
	char targets[MAX_BACKENDS * (TARGET_SIZE + 1)];
	struct fin_http_request request = { .connect_to = targets };
	int err = read_backends(proxy, list, targets) ?:
			  find_client(proxy->router, &proxy->opts.client);

	if (err)
		return err;
	request.flags = proxy->nr_backends > 1 ? FIN_HTTP_OWN_NAMES : 0;
	request.flags |= proxy->is_h2c ? FIN_HTTP_H2C : 0;
	err = upstream_resolve(&proxy->upstream, fin_handle_data(proxy->opts.client),
			       &proxy->backends[0], &request);
	if (!err)
		upstream_keep(&proxy->upstream);
	return err;
}

static void stop_proxy(void *ctx)
{
	struct proxy *proxy = ctx;

	fin_close(proxy->timer);
	proxy->timer = NULL;
	upstream_close(&proxy->upstream);
	uploads_check(proxy);
}

static void free_proxy(void *ctx)
{
	struct proxy *proxy = ctx;

	free(proxy->backends);
	free(proxy->label);
	free(proxy);
}

static int set_up(struct proxy *proxy, const char *backends,
		  const struct fin_http_proxy_opts *theirs)
{
	struct fin_http_proxy_opts *opts = &proxy->opts;
	struct fin_loop *loop = proxy->router->loop;
	int err = fin_opts_read(opts, sizeof(*opts), theirs);

	if (err || !backends ||
	    (opts->flags & ~(uint64_t)(FIN_PROXY_PRESERVE_HOST | FIN_PROXY_STRICT_LIMITS)))
		return err ?: -EINVAL;
	opts->wait_timeout_ns = opts->wait_timeout_ns ?: FIN_SEC(30);
	opts->backend_timeout_ns = opts->backend_timeout_ns ?: FIN_SEC(60);
	opts->websocket_timeout_ns = opts->websocket_timeout_ns ?: FIN_SEC(5 * 60);
	proxy->label = strdup(backends);
	if (!proxy->label)
		return -ENOMEM;
	err = resolve(proxy, backends);
	err = err   ?:
		      fin_metrics_gauge(loop, &proxy->websockets, "finloop_websockets",
					"WebSockets that are open.", NULL);
	return err ?: fin_timer_new(loop, &proxy->timer, uploads_check, proxy);
}

int fin_http_route_proxy(struct fin_http_router *handle, const char *prefix, const char *backends,
			 const struct fin_http_proxy_opts *opts)
{
	struct router *router = router_of(handle);
	struct proxy *proxy = calloc(1, sizeof(*proxy));
	int err;

	if (!proxy)
		return -ENOMEM;
	proxy->router = router;
	list_init(&proxy->waiting);
	list_init(&proxy->expecting);
	err = router->is_closed ? -FIN_ECLOSED : set_up(proxy, backends, opts);
	err = err   ?:
		      router_add(router, NULL, prefix,
				 (struct route){ .handler = proxy_serve,
						 .ctx = proxy,
						 .stop = stop_proxy,
						 .destroy = free_proxy,
						 .passes_paths_on = true });
	if (err) {
		stop_proxy(proxy);
		free_proxy(proxy);
	}
	return err;
}
