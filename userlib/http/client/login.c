// SPDX-License-Identifier: MIT
/*
 * A login: the connections on which one user has signed in. Between its requests they are reserved
 * in their pool, which watches them and may close them at any time.
 */
#include <stdlib.h>

#include "http/client/client.h"

struct fin_http_login {
	struct list kept; /* The most recently used comes first. */
	size_t holds;	  /* The user has one until it frees the login, and so does each call. */
	bool is_freed;
};

int fin_http_login_new(struct fin_http_login **result)
{
	struct fin_http_login *login = malloc(sizeof(*login));

	if (!login)
		return -ENOMEM;
	*login = (struct fin_http_login){ .holds = 1 };
	list_init(&login->kept);
	*result = login;
	return 0;
}

void login_hold(struct fin_http_login *login)
{
	if (login)
		login->holds++;
}

void login_put(struct fin_http_login *login)
{
	if (login && !--login->holds)
		free(login);
}

static struct pooled_connection *connection_at(struct list *link)
{
	return container_of(link, struct pooled_connection, in_login);
}

void fin_http_login_free(struct fin_http_login *login)
{
	if (!login)
		return;
	while (!list_empty(&login->kept))
		fin_close(connection_at(list_pop(&login->kept))->stream);
	login->is_freed = true;
	login_put(login);
}

/* End a lease, and keep its connection. Returns false if the caller has to close that instead. */
bool login_keep(struct fin_http_login *login, struct fin_stream *stream, uint64_t timeout_ns)
{
	struct pooled_connection *connection = fin_pool_state(stream);

	if (!login || login->is_freed)
		return false;
	connection->stream = stream;
	list_prepend(&login->kept, &connection->in_login);
	fin_pool_reserve(stream, timeout_ns);
	return true;
}

/* Lease one of the login's connections on @route. Returns NULL if none is fit for a request. */
struct fin_stream *login_take(struct fin_http_login *login, const struct fin_route *route)
{
	if (!login)
		return NULL;
	for (struct list *link = login->kept.next; link != &login->kept;) {
		struct pooled_connection *connection = connection_at(link);
		struct fin_stream *stream = connection->stream;

		link = link->next;
		if (!route_serves(fin_pool_route_of(stream), route))
			continue;
		list_remove(&connection->in_login);
		if (!fin_pool_take_reserved(stream))
			return stream;
	}
	return NULL;
}
