// SPDX-License-Identifier: MIT
/*
 * The client's routes: one for each target and each way of securing it.
 *
 * A user who looks up a target in the pool gives no key, so the key "" goes to the target's
 * ordinary requests: plain ones, or https to the target's own name under the client's settings,
 * whichever come first. Other requests get a key that says how they are secured.
 *
 * A route that has HTTP/2 gets a second one for the requests that need HTTP/1.
 */
#include <stdio.h>
#include <stdlib.h>

#include "http/client/client.h"
#include "http/h2/h2.h"
#include "tls/tls.h"

/* If a server does not answer a resumed handshake within this time, a full handshake is tried. */
#define RESUME_TIMEOUT_NS FIN_SEC(3)

/* This stands for the name of whichever backend a connection goes to. No host has it. */
#define OWN_NAME "*"

/* This stands for the name where there is no TLS, and the server is known to speak HTTP/2. */
#define H2C "h2c"

#define KEY_SIZE (sizeof(((struct fin_url *)0)->host) + 48)

/* A route's owner state. It is set by the first request or by fin_http_client_route(). */
struct origin {
	bool offers_sign_in;  /* A response has named a scheme that signs in a connection. */
	uint32_t max_streams; /* What a server has last allowed, or 0 if it had no HTTP/2. */
	/* In a route for HTTP/1 alone, the one that it stands in for. It is only compared. */
	const struct fin_route *main;
	struct fin_tls *tls;
	unsigned long tls_id;
	char name[]; /* The name that the certificate must have; or "" or H2C without TLS. */
};

static void free_origin(void *ctx)
{
	struct origin *origin = ctx;

	fin_tls_free(origin->tls);
	free(origin);
}

/* Settings that clients load by default are all alike, so they have one number, as no TLS does. */
static unsigned long tls_id(const struct client *client, const struct fin_tls *tls)
{
	return !tls || (client->has_default_tls && tls == client->opts.tls) ? 0 : tls->serial;
}

static int set_origin(const struct client *client, struct fin_route *route, struct fin_tls *tls,
		      const char *name)
{
	struct origin *origin = malloc(sizeof(*origin) + strlen(name) + 1);

	if (!origin)
		return -ENOMEM;
	*origin = (struct origin){ .max_streams = !tls && *name ? H2_MAX_STREAMS : 0,
				   .tls = tls_hold(tls),
				   .tls_id = tls_id(client, tls) };
	stpcpy(origin->name, name);
	fin_route_set_owner_state(route, origin, free_origin);
	return 0;
}

static bool is_secured_by(const struct origin *origin, const struct fin_tls *tls, const char *name)
{
	return origin->tls == tls && !strcmp(origin->name, name);
}

/* Fills in the host and port of @url. Returns false if the target is not a host and a port. */
static bool parse_target(const struct fin_route *route, struct fin_url *url)
{
	char text[sizeof("https://") + sizeof(url->target)];

	return snprintf(text, sizeof(text), "https://%s", fin_route_target(route)) <
		       (int)sizeof(text) &&
	       !fin_url_parse(url, text) && strcmp(url->host, "unix") != 0;
}

/*
 * Whether a connection is secured as its route's requests demand. It may have been opened as a warm
 * one, before a request had shown the scheme, or by a client that gave the key "" to another kind of
 * request. @route must be from client_route(), here and below.
 */
bool route_accepts(const struct fin_route *route, const struct fin_stream *stream)
{
	const struct pooled_connection *connection = fin_pool_state(stream);
	const struct origin *origin = fin_route_owner_state(route);

	return connection->tls_id == origin->tls_id && !strcmp(connection->name, origin->name);
}

bool *route_offers_sign_in(const struct fin_route *route)
{
	return &((struct origin *)fin_route_owner_state(route))->offers_sign_in;
}

/* These two take any route of the client's, or NULL. */
uint32_t route_max_streams(const struct fin_route *route)
{
	const struct origin *origin = route ? fin_route_owner_state(route) : NULL;

	return origin ? origin->max_streams : 0;
}

void route_note_max_streams(const struct fin_route *route, uint32_t max)
{
	struct origin *origin = route ? fin_route_owner_state(route) : NULL;

	if (origin)
		origin->max_streams = max;
}

/* Whether a connection of @other, which may be NULL, can carry a request of @route. */
bool route_serves(const struct fin_route *other, const struct fin_route *route)
{
	const struct origin *theirs = other ? fin_route_owner_state(other) : NULL;
	const struct origin *ours = fin_route_owner_state(route);

	return other == route ||
	       (theirs && theirs->main == route && is_secured_by(theirs, ours->tls, ours->name) &&
		!strcmp(fin_route_target(other), fin_route_target(route)));
}

/* Fill in the host and the authority by which FIN_HTTP_OWN_NAMES addresses a stream's backend. */
int backend_url(const struct fin_stream *stream, bool secure, struct fin_url *url)
{
	const char *scheme = secure ? "https" : "http";
	char text[sizeof("https://") + sizeof(url->target)];
	struct fin_addr addr;
	const char *target = fin_pool_backend_of(stream, &addr);

	if (!target)
		return -FIN_ECLOSED;
	/* The target may have the name of a service for its port. */
	if (addr.sa.sa_family == AF_UNIX)
		snprintf(text, sizeof(text), "%s://localhost", scheme);
	else
		snprintf(text, sizeof(text), "%s://%.*s:%u", scheme,
			 (int)(strrchr(target, ':') - target), target, fin_addr_port(&addr));
	return fin_url_parse(url, text);
}

static int load_default_tls(struct client *client)
{
	if (client->opts.tls)
		return 0;
	client->has_default_tls = true;
	return fin_tls_new(&client->opts.tls, NULL);
}

static void secured(void *stream, ssize_t result)
{
	const char *selected = result ? NULL : fin_tls_alpn(stream);

	if (selected && !strcmp(selected, "h2") && !fin_is_closing(stream))
		result = http2_prepare(
			((struct pooled_connection *)fin_pool_state(stream))->preparer, stream);
	else if (!result)
		route_note_max_streams(fin_pool_route_of(stream), 0);
	fin_pool_prepared(stream, (int)result);
}

static void secure(struct fin_stream *stream, struct fin_tls *tls, const char *name, bool is_http1)
{
	fin_op op = tls_start(stream, tls, name, is_http1 ? HTTP1_ALPN : HTTP_ALPN, is_http1,
			      secured, stream);

	if (op < 0) {
		fin_pool_prepared(stream, (int)op);
	} else if (tls_ticket_is_unproven(stream)) {
		/* A failure drops the ticket, so the next handshake is a full one and is final. */
		fin_pool_retry_on_failure(stream);
		fin_stream_set_timeouts(stream, FIN_NEVER, RESUME_TIMEOUT_NS);
	}
}

static void free_connection(void *ctx)
{
	struct pooled_connection *connection = ctx;

	list_remove(&connection->in_login);
	http2_free_connection(connection->http2);
	free(connection);
}

static int attach_connection(const struct client *client, struct fin_stream *stream,
			     unsigned long id, const char *name)
{
	struct pooled_connection *connection = malloc(sizeof(*connection) + strlen(name) + 1);

	if (!connection)
		return -ENOMEM;
	*connection = (struct pooled_connection){ .requests_left = UINT64_MAX,
						  .preparer = client,
						  .tls_id = id };
	list_init(&connection->in_login);
	stpcpy(connection->name, name);
	fin_pool_set_state(stream, connection, free_connection);
	return 0;
}

/* @tls is NULL for plain HTTP. */
static void prepare_as(const struct client *client, struct fin_stream *stream, struct fin_tls *tls,
		       const char *name, bool is_http1)
{
	bool has_own_name = !strcmp(name, OWN_NAME);
	int err = attach_connection(client, stream, tls_id(client, tls), name);
	struct fin_url url;

	if (!err && has_own_name)
		err = backend_url(stream, true, &url);
	if (!err && !tls && *name && !is_http1)
		err = http2_prepare(client, stream);
	if (err || !tls)
		fin_pool_prepared(stream, err);
	else
		secure(stream, tls, has_own_name ? url.host : name, is_http1);
}

/*
 * The pool's prepare hook. A route that is kept warm before its first request has no origin, so
 * its port decides. A call checks each connection that it gets, in case that was the wrong guess.
 */
void client_prepare(void *ctx, struct fin_stream *stream)
{
	const struct fin_route *route = fin_pool_route_of(stream);
	const struct origin *origin = fin_route_owner_state(route);
	struct client *client = ctx;
	struct fin_url url;
	int err;

	if (origin) {
		prepare_as(client, stream, origin->tls, origin->name, origin->main);
		return;
	}
	if (*fin_route_key(route) || !parse_target(route, &url) || url.port != 443) {
		prepare_as(client, stream, NULL, "", false);
		return;
	}
	err = load_default_tls(client);
	if (err)
		fin_pool_prepared(stream, err);
	else
		prepare_as(client, stream, client->opts.tls, url.host, false);
}

static bool may_use_keyless(const struct client *client, const struct fin_route *keyless,
			    const struct fin_tls *tls, const char *name)
{
	const struct origin *origin = fin_route_owner_state(keyless);
	struct fin_url url;

	if (origin)
		return is_secured_by(origin, tls, name);
	return !tls ||
	       (tls == client->opts.tls && parse_target(keyless, &url) && !strcmp(url.host, name));
}

static char *put_key(char key[KEY_SIZE], const struct client *client, const struct fin_tls *tls,
		     const char *name)
{
	if (tls)
		return key + sprintf(key, "tls%lu %s", tls_id(client, tls), name);
	return stpcpy(key, *name ? H2C : "plain");
}

/* Find the route for those of @route's requests that need HTTP/1. The caller must drop the reference. */
int route_for_http1(struct client *client, struct fin_route *route, struct fin_route **result)
{
	const struct origin *origin = fin_route_owner_state(route);
	struct fin_route *other;
	char key[KEY_SIZE];
	int err;

	stpcpy(put_key(key, client, origin->tls, origin->name), " http/1.1");
	err = fin_pool_route(client->pool, &other, fin_route_target(route), key);
	if (err)
		return err;
	err = fin_route_owner_state(other) ? 0 :
					     set_origin(client, other, origin->tls, origin->name);
	if (err) {
		fin_route_put(other);
		return err;
	}
	((struct origin *)fin_route_owner_state(other))->main = route;
	*result = other;
	return 0;
}

static int find_route(struct client *client, struct fin_route **result, const char *target,
		      struct fin_tls *tls, const char *name)
{
	char key[KEY_SIZE];
	struct fin_route *keyed, *keyless, *route;
	int err;

	put_key(key, client, tls, name);
	err = fin_pool_route(client->pool, &keyed, target, key);
	if (err)
		return err;
	route = keyed;
	if (!fin_route_owner_state(keyed)) {
		err = fin_pool_route(client->pool, &keyless, target, NULL);
		if (!err) {
			route = may_use_keyless(client, keyless, tls, name) ? keyless : keyed;
			fin_route_put(route == keyed ? keyless : keyed);
		}
	}
	if (!err && !fin_route_owner_state(route)) {
		err = set_origin(client, route, tls, name);
		if (route_max_streams(route))
			fin_route_expect_leases(route, route_max_streams(route));
	}
	if (err)
		fin_route_put(route);
	else
		*result = route;
	return err;
}

static const char *origin_name(const struct fin_url *url, uint64_t flags)
{
	if (!url->tls)
		return flags & FIN_HTTP_H2C ? H2C : "";
	return flags & FIN_HTTP_OWN_NAMES ? OWN_NAME : url->host;
}

/* Find the route for a request. The caller must drop the reference with fin_route_put(). */
int client_route(struct client *client, struct fin_route **route, const struct fin_url *url,
		 const struct fin_http_request *request)
{
	const char *name = origin_name(url, request->flags);
	const char *target = request->connect_to ?: url->target;
	int err = url->tls && !request->tls ? load_default_tls(client) : 0;
	struct fin_route *found;
	struct route_key key;
	struct fin_tls *tls;

	if (err)
		return err;
	tls = url->tls ? request->tls ?: client->opts.tls : NULL;
	key = (struct route_key){ target, name, tls ? tls->serial : 0 };
	found = route_cache_find(&client->route_cache, &key);
	if (found) {
		*route = found;
		return 0;
	}
	err = find_route(client, &found, target, tls, name);
	if (err)
		return err;
	err = route_cache_add(&client->route_cache, &key, found);
	if (err)
		fin_route_put(found);
	else
		*route = found;
	return err;
}
