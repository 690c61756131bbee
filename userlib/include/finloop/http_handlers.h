/* SPDX-License-Identifier: MIT */
/* A router, and the handlers for files, backends and metrics. Part of libfinloop-http. */
#ifndef FINLOOP_HTTP_HANDLERS_H
#define FINLOOP_HTTP_HANDLERS_H

#include <finloop/http_client.h>
#include <finloop/http_server.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_group;
struct fin_http_private_files;
struct fin_http_router;

/**
 * typedef fin_http_handler - Takes an exchange, and ends it or passes it on, now or later.
 * @ctx: the pointer that was given with it
 * @exchange: the exchange
 * @head: its request
 */
typedef void (*fin_http_handler)(void *ctx, struct fin_exchange *exchange,
				 const struct fin_http_head *head);

/**
 * struct fin_http_router_opts - Options of fin_http_router_new().
 * @size: see FIN_OPTS()
 * @on_error: gets one line on why a file or a backend has failed a request. May be NULL.
 * @ctx: its first argument
 * @trusted_proxies: clients whose X-Forwarded- headers are believed, such as "10.0.0.0/8, ::1, unix"
 * @https_port: if not 0, a request that came without TLS is redirected to https on this port, unless
 *	it is for /.well-known/acme-challenge/
 */
struct fin_http_router_opts {
	size_t size;
	void (*on_error)(void *ctx, const char *message);
	void *ctx;
	const char *trusted_proxies;
	uint64_t https_port;
};

/**
 * fin_http_router_new() - Create a router, which is a handle that keeps no loop alive.
 * @loop: the loop
 * @router: receives it. Close it after its servers, or leave that to fin_loop_close().
 * @opts: options, or NULL
 *
 * Return: 0; -FIN_EADDRESS for @opts->trusted_proxies; -EINVAL, -ENOMEM, -FIN_ECLOSED or
 * -FIN_EFORKED.
 */
int fin_http_router_new(struct fin_loop *loop, struct fin_http_router **router,
			const struct fin_http_router_opts *opts);

/**
 * fin_http_dispatch() - Give a request to a router. This is a &fin_http_handler.
 * @router: the router
 * @exchange: the exchange
 * @head: its request
 *
 * The longest prefix that matches whole segments of the path wins, and its first route that takes the
 * method gets the exchange. With no such prefix the answer is 404, and with no such route 405. A path
 * that could be resolved to another prefix, as by "..", "//" or "%2F", gets 400. What the caller
 * has begun on the exchange ends, as with fin_exchange_pass().
 */
void fin_http_dispatch(void *router, struct fin_exchange *exchange,
		       const struct fin_http_head *head);

/**
 * fin_http_route() - Give the requests under a prefix to a handler.
 * @router: the router
 * @method: such as "POST", or NULL or "*" for any. "GET" takes HEAD too.
 * @prefix: the start of a path, such as "/api". A final slash makes no difference.
 * @handler: the handler
 * @ctx: its first argument
 *
 * Return: 0; -FIN_EURL for a prefix with a query or a pattern; -EINVAL, -ENOMEM or -FIN_ECLOSED.
 */
int fin_http_route(struct fin_http_router *router, const char *method, const char *prefix,
		   fin_http_handler handler, void *ctx);

/**
 * fin_exchange_pass() - Give an exchange to the next route of the same prefix, or answer with 404.
 * @exchange: an exchange that a router gave to the caller, and that is no longer the caller's
 *
 * The caller's watch, its reading of the body and its pause end. A pump is cancelled, and its callback
 * must not use the exchange. If the prefix's routes name only other methods, the answer is 405.
 */
void fin_exchange_pass(struct fin_exchange *exchange);

/**
 * fin_http_private_files_new() - Name files that are never to be served, such as keys and logs.
 * @files: receives the set, which any number of threads can share
 * @paths: a list that ends with NULL; copied. The files need not exist yet.
 *
 * Whatever file one of the paths leads to, now or later, stays private under any name or link, and so
 * do copies beside it such as "access.log.1.gz". This call blocks.
 *
 * Return: 0 or -ENOMEM.
 */
int fin_http_private_files_new(struct fin_http_private_files **files, const char *const *paths);

/**
 * fin_http_private_files_refresh() - From any thread, note the files that the paths lead to now.
 * @files: the set
 *
 * Requests do this when they need to. Call it for a new file that could be renamed before the next
 * request, as after a log has been reopened. This call blocks.
 *
 * Return: 0 or -ENOMEM.
 */
int fin_http_private_files_refresh(struct fin_http_private_files *files);

/**
 * fin_http_private_files_free() - Give a set up. It lasts for as long as the routes that use it.
 * @files: the set, or NULL
 */
void fin_http_private_files_free(struct fin_http_private_files *files);

/**
 * struct fin_http_files_opts - Options of fin_http_route_files().
 * @size: see FIN_OPTS()
 * @flags: FIN_FILES_HIDDEN
 * @fallback: the file, relative to the root, for a browser that navigates to a path with no file
 * @private_files: files that get 404. Those that the process's output goes to always do.
 */
struct fin_http_files_opts {
	size_t size;
	uint64_t flags;
	const char *fallback;
	struct fin_http_private_files *private_files;
};

#define FIN_FILES_HIDDEN 0x1U /* serve names that start with a dot */

/**
 * fin_http_route_files() - Answer GET and HEAD under a prefix with the files of a directory.
 * @router: the router
 * @prefix: as for fin_http_route(). What follows it in a path names the file.
 * @root: the directory. A deploy may replace it, or switch a link to it.
 * @opts: options, or NULL
 *
 * A request for which there is no file goes to the next route of the prefix, if there is one. This
 * call blocks while it looks at the directory.
 *
 * Return: as fin_http_route(); or -ENOENT, -ENOTDIR or -EACCES if @root cannot be entered. A fallback
 * gives -ENOENT if it is not a file, and -EINVAL if its name is hidden or has "..".
 */
int fin_http_route_files(struct fin_http_router *router, const char *prefix, const char *root,
			 const struct fin_http_files_opts *opts);

/**
 * struct fin_http_proxy_opts - Options of fin_http_route_proxy(). FIN_NEVER turns a time off.
 * @size: see FIN_OPTS()
 * @flags: FIN_PROXY_PRESERVE_HOST and FIN_PROXY_STRICT_LIMITS
 * @client: whose pool and TLS settings to use, and not its timeouts. By default a router's proxies
 *	share one, with up to 4,096 connections and 1,024 for each prefix.
 * @wait_timeout_ns: for a request to get a connection; then 503 (30 s)
 * @backend_timeout_ns: for a backend to take or send any more; then 504 (60 s)
 * @websocket_timeout_ns: before an idle or stalled WebSocket is closed (5 min)
 * @on_websocket_done: gets the summary of each WebSocket when it has closed. May be NULL.
 * @ctx: its first argument
 */
struct fin_http_proxy_opts {
	size_t size;
	uint64_t flags;
	struct fin_http_client *client;
	uint64_t wait_timeout_ns;
	uint64_t backend_timeout_ns;
	uint64_t websocket_timeout_ns;
	void (*on_websocket_done)(void *ctx, const struct fin_http_summary *summary);
	void *ctx;
};

#define FIN_PROXY_PRESERVE_HOST 0x1U /* send the client's Host, and not the backend's */
#define FIN_PROXY_STRICT_LIMITS 0x2U /* long-lived exchanges count against the pool's limits too */

/**
 * fin_http_route_proxy() - Pass the requests under a prefix, and their WebSockets, to backends.
 * @router: the router
 * @prefix: as for fin_http_route(). A backend gets the path unchanged, with the prefix.
 * @backends: up to 64 URLs without paths, or Unix sockets, with commas between them, such as
 *	"http://10.0.0.1:9000, unix:/run/app.sock". Either all are https or none is. The same
 *	holds for "h2c://", which is HTTP/2 in clear text.
 * @opts: options, or NULL
 *
 * Return: as fin_http_route(), with -FIN_EURL for @backends too; or an error of
 * fin_http_client_new() or fin_http_client_route().
 */
int fin_http_route_proxy(struct fin_http_router *router, const char *prefix, const char *backends,
			 const struct fin_http_proxy_opts *opts);

/**
 * fin_http_route_metrics() - Answer GET under a prefix with the text of fin_metrics_collect().
 * @router: the router
 * @prefix: as for fin_http_route(), such as "/metrics"
 * @group: as for fin_metrics_collect(), and so usually NULL
 *
 * Return: as fin_http_route().
 */
int fin_http_route_metrics(struct fin_http_router *router, const char *prefix,
			   struct fin_group *group);

#ifdef __cplusplus
}
#endif

#endif
