/* SPDX-License-Identifier: MIT */
/* What a router offers to the library's own handlers. */
#ifndef HTTP_HANDLERS_ROUTER_H
#define HTTP_HANDLERS_ROUTER_H

#include <finloop/http_handlers.h>

#include "http/handlers/cidr.h"
#include "http/server/exchange.h"
#include "util/hash_table.h"

struct route {
	struct route *next; /* The next one of the same prefix. */
	fin_http_handler handler;
	void *ctx;
	fin_cb stop;	/* It gets ctx from inside the router's fin_close(). May be NULL. */
	fin_cb destroy; /* It gets ctx after that, once the router has no exchange. May be NULL. */
	bool passes_paths_on;	     /* Something behind it resolves paths in a way of its own. */
	char method[MAX_METHOD + 1]; /* It is empty for any. */
};

/* A prefix is a node in a tree of path segments. */
struct prefix {
	struct hash_node in_table;
	const struct prefix *parent;
	struct route *routes; /* It is NULL if this only leads to longer prefixes. */
	const char *segment;  /* It is decoded, and follows the struct. */
};

struct router {
	struct fin_loop *loop;
	size_t refs; /* The handle has one, and so does each exchange that was given to a route. */
	bool is_closed;
	struct fin_http_router_opts opts;
	struct networks trusted;
	struct prefix root;
	struct hash_table prefixes; /* All but the root, by their parent and their segment. */
	bool checks_paths;	    /* A path that is read in two ways could reach another route. */
	struct fin_http_client *client; /* For the proxies that are given none, or NULL. */
};

/* router.c */
void router_put(struct router *router);
int router_add(struct router *router, const char *method, const char *prefix, struct route route);
const struct route *route_after(const struct fin_exchange *exchange);
__attribute__((format(printf, 2, 3))) void router_report(const struct router *router,
							 const char *format, ...);

/* client_view.c */
struct client_view {
	const char *host;   /* What the client asked for, which may be "". */
	const char *scheme; /* After a trusted proxy, these two may be lists. */
	bool is_secure;
	bool is_trusted; /* The peer is a trusted proxy. */
};

struct client_view client_view(const struct router *router, const struct fin_exchange *exchange);
bool redirect_to_https(const struct router *router, struct fin_exchange *exchange);

static inline struct router *router_of(const struct fin_http_router *handle)
{
	return *(struct router **)fin_handle_data(handle);
}

static inline bool is_shortage(int error)
{
	return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

#endif
