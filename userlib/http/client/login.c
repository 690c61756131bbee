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

/* This is the pool's state of a connection while that is reserved. */
struct kept {
	struct list link;
	struct fin_stream *stream;
	void *state; /* Its state during a lease. */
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

static void forget(void *ctx)
{
	struct kept *kept = ctx;

	list_remove(&kept->link);
	free(kept);
}

static struct fin_stream *take_out(struct kept *kept)
{
	struct fin_stream *stream = kept->stream;

	fin_pool_set_state(stream, kept->state, NULL);
	forget(kept);
	return stream;
}

void fin_http_login_free(struct fin_http_login *login)
{
	if (!login)
		return;
	while (!list_empty(&login->kept))
		fin_close(take_out(container_of(list_pop(&login->kept), struct kept, link)));
	login->is_freed = true;
	login_put(login);
}

/* End a lease, and keep its connection. Returns false if the caller has to close that instead. */
bool login_keep(struct fin_http_login *login, struct fin_stream *stream, uint64_t timeout_ns)
{
	struct kept *kept = login && !login->is_freed ? malloc(sizeof(*kept)) : NULL;

	if (!kept)
		return false;
	*kept = (struct kept){ .stream = stream, .state = fin_pool_state(stream) };
	list_prepend(&login->kept, &kept->link);
	fin_pool_set_state(stream, kept, forget);
	fin_pool_reserve(stream, timeout_ns);
	return true;
}

/* Lease one of the login's connections on @route. Returns NULL if none is fit for a request. */
struct fin_stream *login_take(struct fin_http_login *login, const struct fin_route *route)
{
	if (!login)
		return NULL;
	for (struct list *link = login->kept.next; link != &login->kept;) {
		struct kept *kept = container_of(link, struct kept, link);
		struct fin_stream *stream = kept->stream;

		link = link->next;
		if (fin_pool_route_of(stream) == route && !fin_pool_take_reserved(take_out(kept)))
			return stream;
	}
	return NULL;
}
