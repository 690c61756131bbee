// SPDX-License-Identifier: MIT
/* A server's listening sockets. Each holds a reference to the server until its listener has closed. */
#include <stdlib.h>

#include "http/server/server.h"
#include "tls/tls.h"

struct server_socket {
	struct list link;
	struct server *server;
	struct fin_listener *listener;
	struct fin_tls *tls; /* It is NULL for plain HTTP. */
};

/* At the limit each socket has one connection that waits, so a busy one cannot starve the rest. */
static void accepted(void *ctx, struct fin_stream *stream, int error)
{
	struct server_socket *socket = ctx;

	connection_accept(socket->server, stream, error, socket->tls);
	if (server_has_waiting_connections(socket->server))
		fin_listener_pause(socket->listener);
}

static void closed(void *ctx)
{
	struct server_socket *socket = ctx;
	struct server *server = socket->server;

	list_remove(&socket->link);
	fin_tls_free(socket->tls);
	free(socket);
	server_check_stopped(server);
	fin_handle_put(server->handle);
}

/* Listen on @addr, which receives its port; or on @fd if @addr is NULL. */
int sockets_add(struct server *server, struct fin_addr *addr, int fd, enum fin_drain_mode mode,
		struct fin_tls *tls)
{
	struct server_socket *socket;
	int err;

	if (server->stop || fin_is_closing(server->handle))
		return -FIN_ECLOSED;
	if (tls && !(tls->flags & FIN_TLS_SERVER))
		return -EINVAL;
	socket = malloc(sizeof(*socket));
	if (!socket)
		return -ENOMEM;
	if (addr)
		err = fin_listen(server->loop, &socket->listener, addr, &server->listen, accepted,
				 socket);
	else
		err = fin_listener_adopt(server->loop, &socket->listener, fd, accepted, socket);
	if (err) {
		free(socket);
		return err;
	}
	if (list_empty(&server->sockets))
		fin_listener_addr(socket->listener, &server->addr);
	if (addr)
		fin_listener_addr(socket->listener, addr);
	socket->server = server;
	socket->tls = tls_hold(tls);
	list_append(&server->sockets, &socket->link);
	fin_listener_set_drain_mode(socket->listener, mode);
	if (server->unreferenced)
		fin_unref(socket->listener);
	fin_handle_hold(server->handle);
	fin_on_close(socket->listener, closed, socket);
	return 0;
}

static struct fin_listener *listener_at(struct list *link)
{
	return container_of(link, struct server_socket, link)->listener;
}

void sockets_set_referenced(void *data, bool referenced)
{
	struct server *server = data;
	struct list *pos;

	server->unreferenced = !referenced;
	list_for_each(pos, &server->sockets) {
		if (referenced)
			fin_ref(listener_at(pos));
		else
			fin_unref(listener_at(pos));
	}
}

void sockets_resume(struct server *server)
{
	struct list *pos;

	list_for_each(pos, &server->sockets)
		fin_listener_resume(listener_at(pos));
}

void sockets_drain(struct server *server)
{
	struct list *pos;

	list_for_each(pos, &server->sockets)
		fin_listener_drain(listener_at(pos));
}

void sockets_close(struct server *server)
{
	struct list *pos;

	list_for_each(pos, &server->sockets)
		fin_close(listener_at(pos));
}
