// SPDX-License-Identifier: MIT
/* What the proxy changes in the head of a request, and in that of its response. */
#include <stdlib.h>

#include "http/handlers/proxy.h"

/* Host, Max-Forwards, Expect, Via and three of X-Forwarded-. */
#define ADDED_HEADERS 7

#define WITH_URL \
	(TOKEN_BIT(TOKEN_LOCATION) | TOKEN_BIT(TOKEN_CONTENT_LOCATION) | TOKEN_BIT(TOKEN_REFRESH))

/* How many more proxies a request may pass (RFC 9110, 7.6.2), or -1 for any number. */
static int64_t forwards_left(const struct message *request)
{
	const char *value;

	if (request->method != METHOD_OPTIONS && request->method != METHOD_TRACE)
		return -1;
	value = fields_value(&request->headers.fields, TOKEN_MAX_FORWARDS);
	if (!value || !value[0] || value[strspn(value, "0123456789")])
		return -1;
	return strtoll(value, NULL, 10);
}

bool has_no_forwards_left(const struct message *request)
{
	return !forwards_left(request);
}

/* Returns the addresses that a trusted proxy has named and then the peer's; NULL if memory is short. */
static const char *forwarded_for(const struct forward *forward)
{
	struct fin_exchange *exchange = forward->exchange;
	const struct fields *fields = &exchange->request.headers.fields;
	char *chain, *end;

	if (!forward->client.is_trusted || !fields_have(fields, TOKEN_X_FORWARDED_FOR))
		return exchange->address;
	/* Each name is longer than the separator that takes its place. */
	chain = end = exchange_alloc(exchange, fields->text_len + sizeof(exchange->address));
	if (!chain)
		return NULL;
	for_each_field_named(field, fields, TOKEN_X_FORWARDED_FOR)
	{
		if (field->value_len && !field->is_for_one_hop)
			end = stpcpy(stpcpy(end, field->value), ", ");
	}
	stpcpy(end, exchange->address);
	return chain;
}

/* The rest are for one hop, are written anew, or are not believed. */
static bool is_passed_on(const struct forward *forward, const struct field *field, int64_t forwards)
{
	enum claim claim;

	if (field->is_for_one_hop || field->token == TOKEN_HOST || field->token == TOKEN_EXPECT ||
	    (field->token == TOKEN_MAX_FORWARDS && forwards > 0))
		return false;
	claim = claim_of(field);
	return !claim || (claim == CLAIM_OTHER && forward->client.is_trusted);
}

static const char *via(const struct fin_http_head *head)
{
	if (head->major_version == 2)
		return "2 finloop";
	return head->minor_version ? "1.1 finloop" : "1.0 finloop";
}

/* Returns 0 or -ENOMEM. Call fields_release() in any case. */
int forward_request_fields(const struct forward *forward, struct field_array *array)
{
	struct fin_exchange *exchange = forward->exchange;
	const struct message *request = &exchange->request;
	const char *chain = forwarded_for(forward);
	int64_t forwards = forwards_left(request);
	char *lowered = forwards > 0 ? exchange_alloc(exchange, 24) : NULL;
	struct fields *ours = &array->fields;

	if (fields_reserve(exchange->loop, array, request->headers.fields.count + ADDED_HEADERS) ||
	    !chain || (forwards > 0 && !lowered))
		return -ENOMEM;
	for_each_field(field, &request->headers.fields)
	{
		if (is_passed_on(forward, field, forwards))
			fields_add(ours, field);
	}
	if (lowered) {
		*put_number(lowered, forwards - 1, 10) = '\0';
		fields_add_known(ours, TOKEN_MAX_FORWARDS, lowered);
	}
	if (forward->passes_expect)
		fields_add_known(ours, TOKEN_EXPECT, "100-continue");
	if (request->head.host[0] && (forward->proxy->opts.flags & FIN_PROXY_PRESERVE_HOST))
		fields_add_known(ours, TOKEN_HOST, request->head.host);
	if (forward->client.host[0])
		fields_add_known(ours, TOKEN_X_FORWARDED_HOST, forward->client.host);
	fields_add_known(ours, TOKEN_X_FORWARDED_FOR, chain);
	fields_add_known(ours, TOKEN_X_FORWARDED_PROTO, forward->client.scheme);
	fields_add_known(ours, TOKEN_VIA, via(&request->head));
	return 0;
}

/* Some backends merge trailers into headers, and no proxy in front has checked those. */
void drop_claims(struct fields *trailers)
{
	for (size_t i = 0; i < trailers->count; i++)
		trailers->at[i].is_for_one_hop |= claim_of(&trailers->at[i]) != CLAIM_NONE;
}

/* Returns the path of a URL that points at a backend of any proxy with the same client, or NULL. */
static const char *backend_path(const struct forward *forward, const char *url)
{
	const struct client *client = forward->call->client;

	if (!strstr(url, "//"))
		return NULL;
	list_for_each_entry(struct proxy, proxy, &client->upstreams, upstream.link) {
		for (size_t i = 0; i < proxy->nr_backends; i++) {
			const char *path = location_path(url, &proxy->backends[i],
							 forward->client.is_secure);

			if (path)
				return path;
		}
	}
	return NULL;
}

/* Returns where the URL in such a field begins, or NULL if it has none. */
static const char *url_in(const struct field *field)
{
	const char *equals = strchr(field->value, '=');

	if (field->token != TOKEN_REFRESH)
		return field->value;
	return equals ? equals + strspn(equals, "= '\"") : NULL;
}

/* A client that named no host gets a path alone, which "//" would turn into another host's. */
static char *put_gateway_url(char *out, const struct client_view *client, const char *path)
{
	if (client->host[0])
		out = mempcpy(stpcpy(out, client->is_secure ? "https://" : "http://"), client->host,
			      strcspn(client->host, ", "));
	else if (path[0] == '/' && (path[1] == '/' || path[1] == '\\'))
		out = stpcpy(out, "/.");
	return stpcpy(stpcpy(out, path[0] == '/' ? "" : "/"), path);
}

/* A URL that points at a backend is made to point at the proxy. */
static int add_field_with_url(const struct forward *forward, struct fields *ours,
			      const struct field *field)
{
	const char *url = url_in(field), *path = url ? backend_path(forward, url) : NULL;
	struct field rewritten;
	char *value;

	if (!path) {
		fields_add(ours, field);
		return 0;
	}
	value = exchange_alloc(forward->exchange, field->value_len + strlen(forward->client.host) +
							  sizeof("https:///"));
	if (!value)
		return -ENOMEM;
	rewritten = *field;
	rewritten.value = value;
	rewritten.value_len = put_gateway_url(mempcpy(value, field->value, url - field->value),
					      &forward->client, path) -
			      value;
	fields_add(ours, &rewritten);
	return 0;
}

/* Returns 0, -EMSGSIZE or -ENOMEM. Call fields_release() in any case. */
int forward_response_fields(const struct forward *forward, const struct fields *theirs,
			    struct field_array *array)
{
	bool fits = theirs->count <= MAX_RESPONSE_HEADERS;
	int err = fields_reserve(forward->exchange->loop, array, fits ? theirs->count : 0);

	if (!fits)
		return -EMSGSIZE;
	for (size_t i = 0; !err && i < theirs->count; i++) {
		const struct field *field = &theirs->at[i];

		if (field->is_for_one_hop)
			continue;
		if (TOKEN_BIT(field->token) & WITH_URL)
			err = add_field_with_url(forward, &array->fields, field);
		else
			fields_add(&array->fields, field);
	}
	return err;
}
