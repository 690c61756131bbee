// SPDX-License-Identifier: MIT
/* What the proxy changes in the head of a request, and in that of its response. */
#include <inttypes.h>

#include "cli/serve/proxy.h"

#define IS_NAMED(header, wanted) (!strcasecmp((header)->name, wanted))

bool is_trusted(const char *peer)
{
	for (size_t i = 0; i < config.nr_trusted; i++) {
		if (network_contains(&config.trusted[i], peer))
			return true;
	}
	return false;
}

/* How many more proxies a request may pass (RFC 9110, 7.6.2), or -1 for any number. */
static int64_t forwards_left(const struct fin_http_head *head)
{
	const char *value;

	if (strcmp(head->method, "OPTIONS") != 0 && strcmp(head->method, "TRACE") != 0)
		return -1;
	value = fin_http_find_header(head, "Max-Forwards");
	if (!value || !value[0] || value[strspn(value, "0123456789")])
		return -1;
	return strtoll(value, NULL, 10);
}

bool has_no_forwards_left(const struct fin_http_head *head)
{
	return !forwards_left(head);
}

/* Returns the value of the header @name if a trusted proxy sent it, and otherwise @ours. */
static const char *vouched(const struct relay *relay, const char *name, const char *ours)
{
	const char *theirs = relay->trusted ? fin_http_find_header(relay->head, name) : NULL;

	return theirs && theirs[0] ? theirs : ours;
}

static const char *client_host(const struct relay *relay)
{
	return vouched(relay, "X-Forwarded-Host", relay->head->host);
}

static const char *client_scheme(const struct relay *relay)
{
	return vouched(relay, "X-Forwarded-Proto", config.server.tls ? "https" : "http");
}

/* Drop the headers that we write ourselves or do not believe. Returns the end of the rest. */
static struct fin_http_header *keep_clients_headers(const struct relay *relay,
						    struct forwarded_head *out, char **chain_end)
{
	struct fin_http_header *end = out->headers;
	int64_t forwards = forwards_left(relay->head);

	hop_filter(out->headers, relay->head);
	for (struct fin_http_header *header = out->headers; header->name; header++) {
		enum claim claim = claim_of(header->name);

		if (relay->trusted && claim == CLAIM_FOR && header->value[0])
			*chain_end = stpcpy(stpcpy(*chain_end, header->value), ", ");
		if ((claim && !(relay->trusted && claim == CLAIM_OTHER)) ||
		    IS_NAMED(header, "Host") || IS_NAMED(header, "Expect"))
			continue;
		if (forwards > 0 && IS_NAMED(header, "Max-Forwards")) {
			snprintf(out->max_forwards, sizeof(out->max_forwards), "%" PRId64,
				 forwards - 1);
			header->value = out->max_forwards;
		}
		*end++ = *header;
	}
	return end;
}

void forward_head(const struct relay *relay, struct forwarded_head *out)
{
	const struct fin_http_head *head = relay->head;
	const char *host = client_host(relay);
	char *chain_end = out->chain;
	struct fin_http_header *end = keep_clients_headers(relay, out, &chain_end);

	stpcpy(chain_end, fin_exchange_peer(relay->exchange));
	if (head->host[0] && config.preserve_host)
		*end++ = (struct fin_http_header){ "Host", head->host };
	if (host[0])
		*end++ = (struct fin_http_header){ "X-Forwarded-Host", host };
	*end++ = (struct fin_http_header){ "X-Forwarded-For", out->chain };
	*end++ = (struct fin_http_header){ "X-Forwarded-Proto", client_scheme(relay) };
	*end++ = (struct fin_http_header){ "Via",
					   head->minor_version ? "1.1 finloop" : "1.0 finloop" };
	*end = (struct fin_http_header){ 0 };
}

static bool client_speaks_tls(const struct relay *relay)
{
	return !strncasecmp(client_scheme(relay), "https", strlen("https"));
}

/* If @header has a URL that points at a backend, returns its path, and sets *url to its start. */
static const char *backend_path_in(const struct relay *relay, const struct fin_http_header *header,
				   const char **url)
{
	const char *path = NULL;

	if (IS_NAMED(header, "Location") || IS_NAMED(header, "Content-Location"))
		*url = header->value;
	else if (IS_NAMED(header, "Refresh") && (*url = strchr(header->value, '=')))
		*url += strspn(*url, "= '\"");
	else
		return NULL;
	for (size_t i = 0; i < config.nr_upstreams; i++) {
		const struct upstream *upstream = &config.upstreams[i];

		for (size_t j = 0; j < upstream->nr_backends && !path; j++)
			path = location_path(*url, &upstream->backends[j].url,
					     client_speaks_tls(relay));
	}
	return path;
}

/* A client that named no host gets a path alone, which "//" would turn into another host's. */
static char *put_gateway_url(char *out, const struct relay *relay, const char *path)
{
	const char *host = client_host(relay);

	if (host[0])
		out = mempcpy(stpcpy(out, client_speaks_tls(relay) ? "https://" : "http://"), host,
			      strcspn(host, ", "));
	else if (path[0] == '/' && (path[1] == '/' || path[1] == '\\'))
		out = stpcpy(out, "/.");
	return stpcpy(stpcpy(out, path[0] == '/' ? "" : "/"), path);
}

/*
 * Rewrite the URLs that point at the backend so that they point at the gateway. *block is set to
 * the memory that holds the new text, or to NULL.
 */
int rewrite_locations(const struct relay *relay, struct fin_http_header *headers, char **block)
{
	const char *url, *path;
	size_t size = 0;
	char *out;

	for (const struct fin_http_header *header = headers; header->name; header++) {
		if (backend_path_in(relay, header, &url))
			size += strlen(header->value) + strlen(client_host(relay)) +
				sizeof("https:///");
	}
	out = *block = size ? fin_block_get(worker.loop, size) : NULL;
	if (!out)
		return size ? -ENOMEM : 0;
	for (struct fin_http_header *header = headers; header->name; header++) {
		char *value = out;

		path = backend_path_in(relay, header, &url);
		if (!path)
			continue;
		out = put_gateway_url(mempcpy(out, header->value, url - header->value), relay,
				      path) +
		      1;
		header->value = value;
	}
	return 0;
}
