// SPDX-License-Identifier: MIT
/* The server as a handle: listening, and stopping. */
#include <stdlib.h>

#include "http/server/server.h"
#include "tls/tls.h"

static void close_server(void *ctx)
{
	struct server *server = ctx;

	sockets_close(server);
	overload_stop(server);
	upgrade_stop(server, true);
	list_for_each_entry(struct connection, connection, &server->connections, link)
		connection_cut(connection, -ECANCELED);
	fin_op_finish(server->loop, server->stop, -ECANCELED);
}

static void destroy_server(void *ctx)
{
	struct server *server = ctx;

	overload_free(server);
	free(server->headers.at);
	free(server->protocols);
	fin_tls_free(server->opts.tls);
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

static int keep_headers(struct server *server, const struct fin_http_header *list)
{
	const uint64_t own = TOKEN_BIT(TOKEN_CONNECTION) | TOKEN_BIT(TOKEN_KEEP_ALIVE) |
			     TOKEN_BIT(TOKEN_DATE) | TOKEN_BIT(TOKEN_UPGRADE);
	struct field_array array;
	int err = fields_import(server->loop, &array, list);

	if (!err)
		err = array.fields.tokens & own ? -FIN_EHEADER :
						  fields_copy(&server->headers, &array.fields);
	fields_release(server->loop, &array);
	return err;
}

/* Whether one of the server's own headers goes into a response. No failure may be kept in a cache. */
bool server_adds_header(const struct field *header, const struct response *response)
{
	if (header->token == TOKEN_VARY || header->token == TOKEN_LINK ||
	    header->token == TOKEN_SET_COOKIE)
		return true;
	if ((header->token == TOKEN_CACHE_CONTROL || header->token == TOKEN_EXPIRES) &&
	    response->status >= 400 && !fin_http_has_token(header->value, "no-store") &&
	    !fin_http_has_token(header->value, "no-cache"))
		return false;
	for_each_field(field, response->fields)
	{
		if (field->name_len == header->name_len && !strcasecmp(field->name, header->name))
			return false;
	}
	return true;
}

const char *server_date(struct server *server)
{
	time_t now = time(NULL);

	if (now != server->date_time)
		fin_http_date_format(now, server->date);
	server->date_time = now;
	return server->date;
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
	list_init(&server->connections);
	server->max_collected = memory_limit() / 8;
	list_init(&server->upgraded);
	err = overload_init(server) ?: upgrade_init(server, opts.upgrades);
	err = err ?: fin_opts_read(&server->listen, sizeof(server->listen), opts.listen);
	server->listen.size = sizeof(server->listen);
	err = err ?: keep_headers(server, opts.headers);
	if (err)
		fin_close(handle);
	else
		*result = handle;
	return err;
}

static int open_server(struct fin_loop *loop, struct fin_http_server **result,
		       struct fin_addr *addr, int fd, enum fin_drain_mode mode,
		       const struct fin_http_server_opts *opts)
{
	struct fin_http_server *handle;
	struct server *server;
	int err = fin_http_server_new(loop, &handle, opts);

	if (err)
		return err;
	server = fin_handle_data(handle);
	err = sockets_add(server, addr, fd, mode, server->opts.tls);
	if (err)
		fin_close(handle);
	else
		*result = handle;
	return err;
}

int fin_http_listen(struct fin_loop *loop, struct fin_http_server **server,
		    const struct fin_addr *addr, const struct fin_http_server_opts *opts)
{
	struct fin_addr copy = *addr;

	return open_server(loop, server, &copy, -1, FIN_DRAIN_PACED, opts);
}

int fin_http_server_adopt(struct fin_loop *loop, struct fin_http_server **server, int fd,
			  const struct fin_http_server_opts *opts)
{
	return open_server(loop, server, NULL, fd, FIN_DRAIN_AT_ONCE, opts);
}

int fin_http_server_add_socket(struct fin_http_server *handle, int fd, enum fin_drain_mode mode)
{
	struct server *server = fin_handle_data(handle);

	return sockets_add(server, NULL, fd, mode, server->opts.tls);
}

int fin_http_server_add_socket_with(struct fin_http_server *server, int fd,
				    enum fin_drain_mode mode, struct fin_tls *tls)
{
	return sockets_add(fin_handle_data(server), NULL, fd, mode, tls);
}

int fin_http_server_listen(struct fin_http_server *server, struct fin_addr *addr,
			   struct fin_tls *tls)
{
	return sockets_add(fin_handle_data(server), addr, -1, FIN_DRAIN_PACED, tls);
}

void fin_http_server_addr(const struct fin_http_server *server, struct fin_addr *addr)
{
	*addr = ((struct server *)fin_handle_data(server))->addr;
}

static bool has_request_in_progress(const struct server *server)
{
	list_for_each_entry(struct connection, connection, &server->connections, link) {
		if (connection->http2 && http2_has_request_in_progress(connection))
			return true;
		if (connection->channel.exchange ?
			    !connection->channel.exchange->is_endless :
			    !connection->channel.started_ns ||
				    connection_is_still_receiving(connection))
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
	if (server->stop && list_empty(&server->sockets) && list_empty(&server->connections))
		abort_stop(server, 0);
}

fin_op fin_http_server_drain(struct fin_http_server *handle, fin_result_cb cb, void *ctx)
{
	struct server *server = fin_handle_data(handle);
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
	server->stop_ns = client_clock(server);
	list_for_each_entry(struct connection, connection, &server->connections, link) {
		if (connection->http2)
			http2_dismiss(connection);
		timeout_schedule(&connection->channel);
	}
	upgrade_stop(server, false);
	sockets_drain(server);
	server_check_stopped(server);
	return op;
}
