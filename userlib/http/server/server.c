// SPDX-License-Identifier: MIT
/* The server as a handle: listening, and stopping. */
#include <stdlib.h>

#include "http/server/server.h"
#include "tls/tls.h"

static void close_server(void *ctx)
{
	struct server *server = ctx;
	struct list *pos;

	sockets_close(server);
	admission_stop(server);
	upgrade_stop(server);
	list_for_each(pos, &server->peers)
		peer_cut(container_of(pos, struct peer, link), -ECANCELED);
	fin_op_finish(server->loop, server->stop, -ECANCELED);
}

static void destroy_server(void *server)
{
	free(((struct server *)server)->protocols);
	fin_tls_free(((struct server *)server)->opts.tls);
}

static const struct fin_handle_type server_type = {
	.size = sizeof(server_type),
	.name = "http server",
	.data_size = sizeof(struct server),
	.stop = close_server,
	.destroy = destroy_server,
	.set_referenced = sockets_set_referenced,
};

static int read_opts(struct fin_http_server_opts *opts,
		     const struct fin_http_server_opts *user_opts)
{
	int err = fin_opts_read(opts, sizeof(*opts), user_opts);

	if (err)
		return err;
	opts->idle_timeout_ns = opts->idle_timeout_ns ?: FIN_SEC(60);
	opts->head_timeout_ns = opts->head_timeout_ns ?: FIN_SEC(10);
	opts->body_timeout_ns = opts->body_timeout_ns ?: FIN_SEC(30);
	opts->write_timeout_ns = opts->write_timeout_ns ?: FIN_SEC(60);
	opts->min_body_rate = opts->min_body_rate ?: 256;
	opts->max_requests = opts->max_requests ?: 10000;
	opts->max_target = opts->max_target ?: 8 << 10;
	opts->max_head = opts->max_head ?: 32 << 10;
	opts->max_headers = opts->max_headers ?: 100;
	opts->max_body = opts->max_body ?: 16 << 20;
	return opts->on_request && (!opts->tls || (opts->tls->flags & FIN_TLS_SERVER)) ? 0 :
											 -EINVAL;
}

int fin_http_server_new(struct fin_loop *loop, struct fin_http_server **result,
			const struct fin_http_server_opts *user_opts)
{
	struct fin_http_server_opts opts;
	struct server *server;
	void *handle;
	int err = read_opts(&opts, user_opts) ?: fin_handle_new(loop, &handle, &server_type);

	if (err)
		return err;
	server = fin_handle_data(handle);
	server->loop = loop;
	server->handle = handle;
	server->opts = opts;
	server->limits = (struct head_limits){ opts.max_target, opts.max_head, opts.max_headers };
	tls_hold(opts.tls);
	list_init(&server->sockets);
	list_init(&server->peers);
	server->max_collected = memory_limit() / 8;
	list_init(&server->upgraded);
	err = admission_init(server) ?: upgrade_init(server, opts.upgrades);
	if (err)
		fin_close(handle);
	else
		*result = handle;
	return err;
}

static int open_server(struct fin_loop *loop, struct fin_http_server **result,
		       const struct fin_addr *addr, int fd, enum fin_drain_mode mode,
		       const struct fin_http_server_opts *opts)
{
	struct fin_http_server *handle;
	int err = fin_http_server_new(loop, &handle, opts);

	if (err)
		return err;
	err = sockets_add(fin_handle_data(handle), addr, fd, mode);
	if (err)
		fin_close(handle);
	else
		*result = handle;
	return err;
}

int fin_http_listen(struct fin_loop *loop, struct fin_http_server **server,
		    const struct fin_addr *addr, const struct fin_http_server_opts *opts)
{
	return open_server(loop, server, addr, -1, FIN_DRAIN_PACED, opts);
}

int fin_http_server_adopt(struct fin_loop *loop, struct fin_http_server **server, int fd,
			  const struct fin_http_server_opts *opts)
{
	return open_server(loop, server, NULL, fd, FIN_DRAIN_AT_ONCE, opts);
}

int fin_http_server_add_socket(struct fin_http_server *handle, int fd, enum fin_drain_mode mode)
{
	struct server *server = fin_handle_data(handle);

	if (server->stop || fin_is_closing(handle))
		return -FIN_ECLOSED;
	return sockets_add(server, NULL, fd, mode);
}

void fin_http_server_addr(const struct fin_http_server *server, struct fin_addr *addr)
{
	*addr = ((struct server *)fin_handle_data(server))->addr;
}

static bool has_request_in_progress(const struct server *server)
{
	struct list *pos;

	list_for_each(pos, &server->peers) {
		const struct peer *peer = container_of(pos, struct peer, link);

		if (peer->exchange || !peer->started_ns || peer_is_still_receiving(peer))
			return true;
	}
	return false;
}

static void abort_stop(void *ctx, ssize_t reason)
{
	struct server *server = ctx;

	fin_op_finish(server->loop, server->stop, has_request_in_progress(server) ? reason : 0);
	fin_close(server->handle);
}

static void report_stop(void *ctx, ssize_t result)
{
	struct server *server = ctx;

	if (server->stop_cb)
		server->stop_cb(server->stop_ctx, result);
	fin_handle_put(server->handle);
}

static const struct fin_op_type stop_type = {
	.size = sizeof(stop_type),
	.name = "fin_http_server_drain",
	.abort = abort_stop,
	.done = report_stop,
};

void server_check_stopped(struct server *server)
{
	if (server->stop && list_empty(&server->sockets) && list_empty(&server->peers))
		abort_stop(server, 0);
}

fin_op fin_http_server_drain(struct fin_http_server *handle, fin_result_cb cb, void *ctx)
{
	struct server *server = fin_handle_data(handle);
	struct list *pos;
	fin_op op;

	if (server->stop || fin_is_closing(handle))
		return -FIN_ECLOSED;
	op = fin_op_new(server->loop, &stop_type, server);
	if (op < 0)
		return op;
	fin_handle_hold(handle);
	server->stop = op;
	server->stop_cb = cb;
	server->stop_ctx = ctx;
	list_for_each(pos, &server->peers)
		timeout_shorten_for_stop(container_of(pos, struct peer, link));
	sockets_drain(server);
	server_check_stopped(server);
	return op;
}
