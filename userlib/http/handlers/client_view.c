// SPDX-License-Identifier: MIT
/* The URL as the client sees it, which only a trusted proxy in front can change; and its redirect to https. */
#include <stdio.h>

#include "http/handlers/path.h"
#include "http/handlers/router.h"

/* A certificate's authority fetches these, and may not follow a redirect to a port of ours. */
#define ACME_PREFIX "/.well-known/acme-challenge/"

/* Returns the value of a header that a trusted proxy has sent, and otherwise @ours. */
static const char *vouched(const struct fin_exchange *exchange, enum token token, const char *ours)
{
	const char *theirs = fields_value(&exchange->request.headers.fields, token);

	return theirs && theirs[0] ? theirs : ours;
}

struct client_view client_view(const struct router *router, const struct fin_exchange *exchange)
{
	struct client_view view = {
		.host = exchange->request.head.host,
		.scheme = exchange->is_secure ? "https" : "http",
		.is_secure = exchange->is_secure,
		.is_trusted = networks_contain(&router->trusted, exchange->address),
	};

	if (view.is_trusted) {
		view.host = vouched(exchange, TOKEN_X_FORWARDED_HOST, view.host);
		view.scheme = vouched(exchange, TOKEN_X_FORWARDED_PROTO, view.scheme);
		view.is_secure = !strncasecmp(view.scheme, "https", strlen("https"));
	}
	return view;
}

/* The length of the first host in a list, without its port. */
static int host_len(const char *host)
{
	return (int)(host[0] == '[' ? strcspn(host, "]") + !!strchr(host, ']') :
				      strcspn(host, ":, "));
}

/* The prefix itself has a dot, so only the part from its last slash on is checked for ".." and the like. */
static bool is_acme_challenge(const char *target)
{
	return !strncmp(target, ACME_PREFIX, strlen(ACME_PREFIX)) &&
	       path_is_plain(target + strlen(ACME_PREFIX) - 1);
}

/* Returns true if it has answered the request. A client may turn any other method into GET after a 301. */
bool redirect_to_https(const struct router *router, struct fin_exchange *exchange)
{
	const struct message *request = &exchange->request;
	const char *target = request->head.target;
	struct client_view view = client_view(router, exchange);
	bool only_reads = request->method == METHOD_GET || request->method == METHOD_HEAD;
	char port[sizeof(":65535")] = "", *url;

	if (view.is_secure || is_acme_challenge(target))
		return false;
	url = exchange_alloc(exchange, sizeof("https://") + strlen(view.host) + sizeof(port) +
					       strlen(target));
	if (!url || !host_len(view.host)) {
		fin_exchange_reply(exchange, url ? 400 : 503, NULL);
		return true;
	}
	if (router->opts.https_port != 443)
		sprintf(port, ":%hu", (unsigned short)router->opts.https_port);
	sprintf(url, "https://%.*s%s%s", host_len(view.host), view.host, port, target);
	fin_exchange_respond(exchange, FIN_OPTS(fin_http_response, .status = only_reads ? 301 : 308,
						.headers = FIN_HEADERS({ "Location", url })));
	return true;
}
