// SPDX-License-Identifier: MIT
/* URLs in which a backend names itself, and which a client could not follow. */
#include <string.h>

#include "http/handlers/proxy.h"

static bool is_this_host(const char *host)
{
	return !strcmp(host, "localhost") || !strcmp(host, "127.0.0.1") || !strcmp(host, "::1") ||
	       !strcmp(host, "0.0.0.0") || !strcmp(host, "::");
}

static bool is_backend(const struct fin_url *url, const struct fin_url *backend, bool client_tls)
{
	if (url->port == backend->port)
		return !strcmp(url->host, backend->host) ||
		       (is_this_host(url->host) && is_this_host(backend->host));
	/*
	 * A backend that gives no port may have joined its own name to the scheme in
	 * X-Forwarded-Proto.
	 */
	return url->tls == client_tls && !strcmp(url->authority, backend->authority);
}

/* If @location points at @backend, returns what follows the authority in it. Otherwise NULL. */
const char *location_path(const char *location, const struct fin_url *backend, bool client_tls)
{
	const char *authority = strstr(location, "//"), *path;
	char origin[sizeof("https://") + sizeof(backend->authority)], *end = origin;
	struct fin_url url;

	if (!authority)
		return NULL;
	path = authority + 2 + strcspn(authority + 2, "/?#");
	if (authority == location)
		end = stpcpy(origin, backend->tls ? "https:" : "http:");
	if (path - location >= origin + sizeof(origin) - end)
		return NULL;
	*(char *)mempcpy(end, location, path - location) = '\0';
	if (fin_url_parse(&url, origin) || url.path_len)
		return NULL;
	return is_backend(&url, backend, client_tls) ? path : NULL;
}
