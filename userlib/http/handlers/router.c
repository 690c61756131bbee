// SPDX-License-Identifier: MIT
/* Choosing a request's handler. That takes one lookup for each segment, however many routes there are. */
#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "http/handlers/path.h"
#include "http/handlers/router.h"

#define MAX_ALLOW 256

static uint64_t hash_of(const struct prefix *parent, const char *segment)
{
	return hash_add(HASH_START ^ (uintptr_t)parent, segment);
}

static struct prefix *find_child(const struct router *router, const struct prefix *parent,
				 const char *segment)
{
	uint64_t hash = hash_of(parent, segment);
	struct hash_node *node;

	hash_for_each_possible(&router->prefixes, node, hash) {
		struct prefix *child = container_of(node, struct prefix, in_table);

		if (child->parent == parent && !strcmp(child->segment, segment))
			return child;
	}
	return NULL;
}

/* Decode the segment that follows the slash at *at. Returns false if no prefix could have it. */
static bool take_segment(const char **at, char segment[NAME_MAX + 1])
{
	size_t len = 0;

	for (++*at; **at && **at != '/' && **at != '?'; len++) {
		int byte = fin_url_decode_byte(at);

		if (byte <= 0 || len == NAME_MAX)
			return false;
		segment[len] = (char)byte;
	}
	segment[len] = '\0';
	return true;
}

/* Returns the routes of the longest prefix, or NULL, and sets *rest to what follows that prefix. */
static const struct route *longest_match(const struct router *router, const char *target,
					 const char **rest)
{
	const struct prefix *prefix = &router->root;
	const struct route *routes = prefix->routes;
	char segment[NAME_MAX + 1];

	*rest = target;
	while (router->prefixes.count && *target == '/' && take_segment(&target, segment) &&
	       (prefix = find_child(router, prefix, segment))) {
		if (prefix->routes) {
			routes = prefix->routes;
			*rest = target;
		}
	}
	return routes;
}

/*
 * A handler gets the target unchanged, and it or its backend may resolve that in its own way. So every
 * way must lead to the same prefix, or a client could reach one route's paths through another route.
 * Returns 0, or the status that refuses the target.
 */
static int check_path(const struct router *router, const char *target, const struct route *routes,
		      const char *rest)
{
	unsigned int doubts;
	char *resolved;
	int status = 0;

	if (!router->checks_paths || path_is_plain(target))
		return 0;
	if (routes && path_climbs_out(rest))
		return 400;
	resolved = fin_block_get(router->loop, RESOLVED_SIZE(strlen(target)));
	if (!resolved)
		return 503;
	doubts = path_doubts(target);
	for (unsigned int reading = 0; reading < PATH_READINGS && !status; reading++) {
		if (!(reading & ~doubts) && (!path_resolve(target, reading, resolved) ||
					     longest_match(router, resolved, &rest) != routes))
			status = 400;
	}
	fin_block_put(router->loop, resolved);
	return status;
}

static bool names_method(const struct route *route, const struct message *request)
{
	return !strcmp(route->method, request->head.method) ||
	       (request->method == METHOD_HEAD && !strcmp(route->method, "GET"));
}

/* The first of these routes that takes the exchange's method, or NULL. */
static const struct route *first_taker(const struct route *route,
				       const struct fin_exchange *exchange)
{
	while (route && route->method[0] && !names_method(route, &exchange->request))
		route = route->next;
	return route;
}

/* The route to which fin_exchange_pass() would give the exchange, or NULL. */
const struct route *route_after(const struct fin_exchange *exchange)
{
	const struct route *route = exchange->routing.route;

	return route ? first_taker(route->next, exchange) : NULL;
}

static void give(struct fin_exchange *exchange, const struct route *route)
{
	exchange_forget_handler(exchange);
	exchange->routing.route = route;
	route->handler(route->ctx, exchange, &exchange->request.head);
}

/* No route wants the exchange. Answer 405 if the prefix's routes name only other methods, or else 404. */
static void refuse(struct fin_exchange *exchange)
{
	const struct route *route = exchange->routing.first;
	char allow[MAX_ALLOW] = "", *end = allow;

	for (; route && !names_method(route, &exchange->request); route = route->next) {
		if (!route->method[0] || fin_http_has_token(allow, route->method) ||
		    end + MAX_METHOD + sizeof(", , HEAD") >= allow + sizeof(allow))
			continue;
		end = stpcpy(stpcpy(end, end > allow ? ", " : ""), route->method);
		if (!strcmp(route->method, "GET") && !fin_http_has_token(allow, "HEAD"))
			end = stpcpy(end, ", HEAD");
	}
	if (route || end == allow)
		fin_exchange_reply(exchange, 404, NULL);
	else
		fin_exchange_respond(exchange,
				     FIN_OPTS(fin_http_response, .status = 405,
					      .headers = FIN_HEADERS({ "Allow", allow })));
}

void fin_exchange_pass(struct fin_exchange *exchange)
{
	const struct route *next = route_after(exchange);

	if (!next)
		refuse(exchange);
	else if (exchange->routing.router->is_closed)
		fin_exchange_reply(exchange, 503, NULL);
	else
		give(exchange, next);
}

void fin_http_dispatch(void *handle, struct fin_exchange *exchange,
		       const struct fin_http_head *head)
{
	struct routing *routing = &exchange->routing;
	struct router *router = router_of(handle);
	const struct route *routes, *taker;
	int status;

	if (head->target[0] == '*') {
		fin_exchange_respond(exchange, NULL);
		return;
	}
	if (router->opts.https_port && redirect_to_https(router, exchange))
		return;
	router->refs++;
	if (routing->router)
		router_put(routing->router);
	*routing = (struct routing){ .router = router, .put = router_put };
	routes = longest_match(router, head->target, &routing->rest);
	status = router->is_closed ? 503 : check_path(router, head->target, routes, routing->rest);
	taker = first_taker(routes, exchange);
	routing->first = routes;
	if (status)
		fin_exchange_reply(exchange, status, NULL);
	else if (taker)
		give(exchange, taker);
	else
		refuse(exchange);
}

void router_report(const struct router *router, const char *format, ...)
{
	char line[1024];
	va_list args;

	if (!router->opts.on_error)
		return;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	router->opts.on_error(router->opts.ctx, line);
}

/* Adding routes. */

static struct prefix *add_child(struct router *router, const struct prefix *parent,
				const char *segment)
{
	size_t size = strlen(segment) + 1;
	struct prefix *child = calloc(1, sizeof(*child) + size);

	if (!child ||
	    hash_table_add(&router->prefixes, &child->in_table, hash_of(parent, segment))) {
		free(child);
		return NULL;
	}
	child->parent = parent;
	child->segment = memcpy(child + 1, segment, size);
	return child;
}

/* Other routers take "*", "{id}" and ":id" for patterns. Here they would quietly match nothing. */
static bool decode_prefix(const char *text, char path[PATH_MAX])
{
	char typed[PATH_MAX];
	size_t len;

	text += strspn(text, " \t");
	for (len = strlen(text); len && strchr(" \t", text[len - 1]); len--)
		continue;
	return snprintf(typed, sizeof(typed), "/%.*s/", (int)len, text) < (int)sizeof(typed) &&
	       !strpbrk(typed, "?#*{") && !strstr(typed, "/:") &&
	       !fin_url_decode_path(typed, path, PATH_MAX);
}

static int find_or_add_prefix(struct router *router, const char *text, struct prefix **result)
{
	char path[PATH_MAX], *position;

	if (!decode_prefix(text, path))
		return -FIN_EURL;
	*result = &router->root;
	for (const char *segment = strtok_r(path, "/", &position); segment;
	     segment = strtok_r(NULL, "/", &position)) {
		if (strlen(segment) > NAME_MAX)
			return -FIN_EURL;
		*result = find_child(router, *result, segment) ?:
								 add_child(router, *result, segment);
		if (!*result)
			return -ENOMEM;
	}
	return 0;
}

/* Methods are written in capitals, so one in another case is a slip. */
static bool copy_method(struct route *route, const char *method)
{
	size_t len = strlen(method);

	if (len > MAX_METHOD || !is_token(method, len))
		return false;
	for (size_t i = 0; i < len; i++)
		route->method[i] = (char)toupper((unsigned char)method[i]);
	return true;
}

/* On failure, route.ctx stays the caller's. */
int router_add(struct router *router, const char *method, const char *text, struct route route)
{
	struct prefix *prefix;
	struct route **end;
	int err;

	if (router->is_closed)
		return -FIN_ECLOSED;
	if (!text || !route.handler || (method && !copy_method(&route, method)))
		return -EINVAL;
	err = find_or_add_prefix(router, text, &prefix);
	if (err)
		return err;
	for (end = &prefix->routes; *end; end = &(*end)->next)
		continue;
	*end = malloc(sizeof(route));
	if (!*end)
		return -ENOMEM;
	**end = route;
	router->checks_paths |= route.passes_paths_on || prefix != &router->root;
	return 0;
}

int fin_http_route(struct fin_http_router *router, const char *method, const char *prefix,
		   fin_http_handler handler, void *ctx)
{
	return router_add(router_of(router), method && !strcmp(method, "*") ? NULL : method, prefix,
			  (struct route){ .handler = handler, .ctx = ctx });
}

/* The router as a handle. */

static void stop_routes(struct hash_node *node, void *unused)
{
	for (struct route *route = container_of(node, struct prefix, in_table)->routes; route;
	     route = route->next) {
		if (route->stop)
			route->stop(route->ctx);
	}
}

static void free_routes(struct prefix *prefix)
{
	for (struct route *route = prefix->routes, *next; route; route = next) {
		next = route->next;
		if (route->destroy)
			route->destroy(route->ctx);
		free(route);
	}
}

static void free_prefix(struct hash_node *node, void *unused)
{
	struct prefix *prefix = container_of(node, struct prefix, in_table);

	free_routes(prefix);
	free(prefix);
}

void router_put(struct router *router)
{
	if (--router->refs)
		return;
	free_routes(&router->root);
	hash_table_for_each(&router->prefixes, free_prefix, NULL);
	hash_table_free(&router->prefixes);
	free(router->trusted.at);
	free(router);
}

static void stop_router(void *data)
{
	struct router *router = *(struct router **)data;

	router->is_closed = true;
	stop_routes(&router->root.in_table, NULL);
	hash_table_for_each(&router->prefixes, stop_routes, NULL);
	fin_close(router->client);
}

static void destroy_router(void *data)
{
	router_put(*(struct router **)data);
}

static const struct fin_handle_type router_type = {
	.size = sizeof(router_type),
	.name = "http router",
	.data_size = sizeof(struct router *),
	.stop = stop_router,
	.destroy = destroy_router,
};

int fin_http_router_new(struct fin_loop *loop, struct fin_http_router **result,
			const struct fin_http_router_opts *opts)
{
	struct router *router = calloc(1, sizeof(*router));
	void *handle;
	int err;

	if (!router)
		return -ENOMEM;
	router->loop = loop;
	router->refs = 1;
	err = fin_opts_read(&router->opts, sizeof(router->opts), opts);
	if (!err && router->opts.https_port > UINT16_MAX)
		err = -EINVAL;
	err = err ?: networks_parse(&router->trusted, router->opts.trusted_proxies);
	err = err ?: fin_handle_new(loop, &handle, &router_type);
	if (err) {
		router_put(router);
		return err;
	}
	*(struct router **)fin_handle_data(handle) = router;
	*result = handle;
	return 0;
}
