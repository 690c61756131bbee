// SPDX-License-Identifier: MIT
/* Which headers a proxy passes on (RFC 9110, 7.6.1). */
#include <string.h>

#include "cli/serve/rules.h"

#define IS(wanted) (len == sizeof(wanted) - 1 && !strcasecmp(name, wanted))

/* The framing is made anew for each hop, and trailers are not passed on. */
static bool is_for_one_hop(const char *name)
{
	size_t len = strlen(name);

	return IS("Connection") || IS("Keep-Alive") || IS("Content-Length") ||
	       IS("Transfer-Encoding") || IS("TE") || IS("Trailer") || IS("Upgrade") ||
	       IS("Proxy-Connection") || IS("Proxy-Authenticate") || IS("Proxy-Authorization");
}

static size_t drop_named(struct fin_http_header *headers, size_t count, const char *names)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		if (!fin_http_has_token(names, headers[i].name))
			headers[kept++] = headers[i];
	}
	return kept;
}

/*
 * Copy the end-to-end headers to @out, which has room for all, and end the list. Returns how many.
 */
size_t hop_filter(struct fin_http_header *out, const struct fin_http_head *head)
{
	const struct fin_http_header *header;
	size_t count = 0;

	for (header = head->headers; header->name; header++) {
		if (!is_for_one_hop(header->name))
			out[count++] = *header;
	}
	for (header = head->headers; count < head->nr_headers && header->name; header++) {
		if (!strcasecmp(header->name, "Connection") &&
		    strcasecmp(header->value, "keep-alive") != 0)
			count = drop_named(out, count, header->value);
	}
	out[count] = (struct fin_http_header){ 0 };
	return count;
}
