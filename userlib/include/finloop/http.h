/* SPDX-License-Identifier: MIT */
/* What the HTTP client and server share: headers, dates and URLs. Part of libfinloop-http. */
#ifndef FINLOOP_HTTP_H
#define FINLOOP_HTTP_H

#include <time.h>

#include <finloop/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As the length of a body: it ends when it ends. */
#define FIN_HTTP_UNKNOWN UINT64_MAX

/* From a call that writes part of a body: it is taken, but wait for on_writable before more. */
#define FIN_HTTP_FULL 1

/**
 * struct fin_http_header - One header. A list of them ends with one whose name is NULL.
 * @name: its name
 * @value: its value
 *
 * A list given to the library is refused with -FIN_EHEADER if a name is not a token, or a value has
 * a CR, an LF or another control character but a tab; and if it has Content-Length or
 * Transfer-Encoding, which the library writes. It writes Connection and Keep-Alive too, and takes
 * only "Connection: close" from the list.
 */
struct fin_http_header {
	const char *name;
	const char *value;
};

/* A list of headers in place, for C: FIN_HEADERS({ "Accept", "text/plain" }, { "X-Id", id }). */
#define FIN_HEADERS(...) ((const struct fin_http_header[]){ __VA_ARGS__, { NULL, NULL } })

/**
 * struct fin_http_head - The head of a message that has been received.
 * @method: of a request: any token of up to 31 characters
 * @target: of a request: its path and query as sent, with bytes beyond ASCII percent-encoded; or "*"
 * @host: of a request: from its target if that was a whole URL, else its Host header, else ""
 * @reason: of a response
 * @status: of a response
 * @minor_version: 0 for HTTP/1.0, 1 for HTTP/1.1
 * @headers: in their order, without the spaces around values. Trailers are not kept.
 * @nr_headers: how many
 * @length: its Content-Length; without one, FIN_HTTP_UNKNOWN, or 0 for a request with no body
 */
struct fin_http_head {
	const char *method;
	const char *target;
	const char *host;
	const char *reason;
	int status;
	int minor_version;
	const struct fin_http_header *headers;
	size_t nr_headers;
	uint64_t length;
};

/**
 * fin_http_find_header() - Find a header, whatever its letter case.
 * @head: the message
 * @name: the header's name
 *
 * Return: the value of the first with that name, or NULL.
 */
const char *fin_http_find_header(const struct fin_http_head *head, const char *name);

/**
 * fin_http_has_token() - Look through a list such as "keep-alive, Upgrade", ignoring letter case.
 * @list: a header's value
 * @token: what to look for
 *
 * Return: true if it is one of the items.
 */
bool fin_http_has_token(const char *list, const char *token);

/* Room for a date, with its NUL. */
#define FIN_HTTP_DATE_MAX 30

/**
 * fin_http_date_format() - Write a date such as "Sun, 06 Nov 1994 08:49:37 GMT".
 * @when: the time, which is kept between the years 1970 and 9999
 * @text: receives it
 *
 * Return: @text.
 */
char *fin_http_date_format(time_t when, char text[FIN_HTTP_DATE_MAX]);

/**
 * fin_http_date_parse() - Read a date in any of HTTP's three forms.
 * @text: a header's value
 *
 * Return: the time, or -1 if it is not a date from 1970 on.
 */
time_t fin_http_date_parse(const char *text);

/**
 * struct fin_url - An http or https URL, taken apart.
 * @path: its path and query, which point into the text and may be empty or start with "?"
 * @path_len: their length, without any fragment
 * @port: as given, or the scheme's
 * @tls: whether it is https
 * @host: in lower case, and an IPv6 address without its brackets
 * @authority: as for a Host header
 * @target: "host:port", as for fin_pool_route()
 */
struct fin_url {
	const char *path;
	size_t path_len;
	uint16_t port;
	bool tls;
	char host[256];
	char authority[264];
	char target[264];
};

/**
 * fin_url_parse() - Read a URL. No name is looked up.
 * @url: receives it
 * @text: the URL. Spaces around it, and the letter case of its scheme and host, make no difference.
 *
 * Return: 0, or -FIN_EURL, also for one with a user name or with a control character in it.
 */
int fin_url_parse(struct fin_url *url, const char *text);

#ifdef __cplusplus
}
#endif

#endif
