/* SPDX-License-Identifier: GPL-2.0 */
/* Another library, for a pool of foreign connections. Its object is a socket. */
#ifndef SELFTESTS_POOL_LIBRARY_H
#define SELFTESTS_POOL_LIBRARY_H

#include "rig.h"

struct client {
	struct fin_conn *conn;
	int fd;
	fin_op connect; /* The close hook has to wait for this. */
	bool is_closing;
};

static struct {
	uint64_t opens;
	uint64_t closes;
	uint64_t inputs;
	uint32_t refuses_one_in; /* That many logins fail with -EACCES. */
} library;

static inline int fd_of(const struct fin_conn *conn)
{
	return ((struct client *)fin_conn_object(conn))->fd;
}

static inline void finish_close(void *ctx, ssize_t result)
{
	struct client *client = ctx;

	if (client->fd >= 0)
		MUST(close(client->fd));
	library.closes++;
	fin_conn_closed(client->conn);
	free(client);
}

static inline void client_connected(void *ctx, ssize_t events)
{
	struct client *client = ctx;
	int error = 0;

	client->connect = 0;
	if (client->is_closing) {
		finish_close(client, 0);
		return;
	}
	MUST(getsockopt(client->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) }));
	if (library.refuses_one_in && !random_below(library.refuses_one_in))
		error = EACCES;
	fin_conn_opened(client->conn, events < 0 ? (int)events : error ? -error : client->fd);
}

static inline void client_open(void *ctx, struct fin_conn *conn, const struct fin_addr *addr)
{
	struct client *client = calloc(1, sizeof(*client));

	library.opens++;
	client->conn = conn;
	client->fd = MUST(socket(addr->sa.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0));
	fin_conn_set_object(conn, client);
	if (connect(client->fd, &addr->sa, addr->len) && errno != EINPROGRESS)
		fin_conn_opened(conn, -errno);
	else
		client->connect =
			MUST(fin_poll(loop, client->fd, POLLOUT, client_connected, client));
}

static inline void client_close(void *ctx, struct fin_conn *conn)
{
	struct client *client = fin_conn_object(conn);

	CHECK(!client->is_closing);
	client->is_closing = true;
	if (client->connect)
		fin_op_cancel(loop, client->connect);
	else if (fin_immediate(loop, finish_close, client) < 0)
		finish_close(client, 0);
}

/* Its messages are lines. One that ends in '!' is a goodbye. */
static inline enum fin_verdict client_input(void *ctx, struct fin_conn *conn)
{
	char bytes[64];
	ssize_t len = read(fd_of(conn), bytes, sizeof(bytes));

	library.inputs++;
	if (len <= 0 || bytes[len - 1] == '!')
		return FIN_VERDICT_EVICT;
	return bytes[len - 1] == '\n' ? FIN_VERDICT_KEEP : FIN_VERDICT_NEED_MORE;
}

#define CLIENT_HOOKS(...) \
	FIN_OPTS(fin_conn_hooks, .open = client_open, .close = client_close, __VA_ARGS__)

#endif
