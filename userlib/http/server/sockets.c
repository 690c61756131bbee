// SPDX-License-Identifier: MIT
/* A server's listening sockets. Each holds a reference to the server until its listener has closed. */
#include <stdlib.h>

#include "http/server/server.h"

struct server_socket {
	struct list link;
	struct server *server;
	struct fin_listener *listener;
};

/* At the limit each socket has one connection that waits, so a busy one cannot starve the rest. */
static void accepted(void *ctx, struct fin_stream *stream, int error)
{
	struct server_socket *socket = ctx;

	peer_accept(socket->server, stream, error);
	if (socket->server->admission.nr_waiting)
		fin_listener_pause(socket->listener);
}

static void closed(void *ctx)
{
	struct server_socket *socket = ctx;
	struct server *server = socket->server;

	list_remove(&socket->link);
	free(socket);
	server_check_stopped(server);
	fin_handle_put(server->handle);
}

/* Listen on @addr, or on @fd if @addr is NULL. */
int sockets_add(struct server *server, const struct fin_addr *addr, int fd,
		enum fin_drain_mode mode)
{
	struct server_socket *socket = malloc(sizeof(*socket));
	int err;

	if (!socket)
		return -ENOMEM;
	if (addr)
		err = fin_listen(server->loop, &socket->listener, addr, server->opts.listen,
				 accepted, socket);
	else
		err = fin_listener_adopt(server->loop, &socket->listener, fd, accepted, socket);
	if (err) {
		free(socket);
		return err;
	}
	if (list_empty(&server->sockets))
		fin_listener_addr(socket->listener, &server->addr);
	socket->server = server;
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
