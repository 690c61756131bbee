/* SPDX-License-Identifier: MIT */
/* What the HTTP client and server share: headers, dates, ranges and URLs. Part of libfinloop-http. */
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
 * only "Connection: close" from the list. A list of trailers is also refused if it has a header that
 * directs the handling of a message, such as Host, Content-Type or Set-Cookie.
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
 * @minor_version: 0 for HTTP/1.0; 1 for HTTP/1.1, and for HTTP/2, whose messages mean the same
 * @headers: in their order, without the spaces around values. Trailers are not among them.
 * @nr_headers: how many
 * @length: its Content-Length; without one, FIN_HTTP_UNKNOWN, or 0 for a request with no body
 * @major_version: 1 or 2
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
	int major_version;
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
 * struct fin_http_range - The part of a resource that a response sends.
 * @start: the offset of its first byte
 * @len: how many bytes
 */
struct fin_http_range {
	uint64_t start;
	uint64_t len;
};

/**
 * fin_http_range_parse() - Choose what to send of a resource, by the Range header of a GET.
 * @range: receives the part to send: all for 200, some for 206, and nothing for 416
 * @value: the header's value; NULL if there is none, or if an If-Range does not match
 * @size: the length of the resource
 *
 * The header is ignored if it is malformed, has another unit than bytes or selects several parts,
 * and if the resource is empty.
 *
 * Return: the status of the response, which is 200, 206 or 416.
 */
int fin_http_range_parse(struct fin_http_range *range, const char *value, uint64_t size);

/* Room for the value of a Content-Range header, with its NUL. */
#define FIN_HTTP_RANGE_MAX 69

/**
 * fin_http_range_format() - Write the Content-Range of a 206 or a 416, such as "bytes 0-9/100".
 * @range: from fin_http_range_parse()
 * @size: the length of the resource
 * @text: receives it
 *
 * Return: @text.
 */
char *fin_http_range_format(const struct fin_http_range *range, uint64_t size,
			    char text[FIN_HTTP_RANGE_MAX]);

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

/**
 * fin_url_decode_path() - Turn a request's target into a relative path that cannot climb out.
 * @target: the target. Its query is ignored.
 * @path: receives the path, percent-decoded, with empty segments, "." and ".." resolved. One that
 *	names a directory is empty or ends in a slash.
 * @size: the size of @path, which needs two bytes more than the path's length
 *
 * The path may have any byte but NUL. To keep symbolic links from leading out of a directory, open
 * it with fin_fs_open_beneath().
 *
 * Return: 0; -FIN_EURL for a stray "%", an encoded NUL, a ".." above the root, or a target such as
 * "*" that is no path; -ENOENT for an encoded slash, which no file's name has; or -ENAMETOOLONG.
 */
int fin_url_decode_path(const char *target, char *path, size_t size);

/**
 * fin_url_decode_byte() - Take one byte, which may be percent-encoded, from any part of a URL.
 * @at: the position in the text, which is moved past it, or past a stray "%". At the text's end it
 *	stays. A "+" is not taken for a space.
 *
 * Return: the byte, from 0 to 255; or -FIN_EURL for a stray "%", and at the text's end.
 */
int fin_url_decode_byte(const char **at);

/**
 * fin_url_query() - Find a parameter in a query string, and decode it as a form's.
 * @target: a request's target, or any URL without a fragment
 * @name: the parameter's name, not encoded. The first with that name counts.
 * @value: receives as much of the value as fits, and a NUL. A parameter without "=" has "".
 * @size: the size of @value, which may be 0
 *
 * Return: the length of the whole value; -ENOENT; or -FIN_EURL if it has an encoded NUL.
 */
ssize_t fin_url_query(const char *target, const char *name, char *value, size_t size);

#ifdef __cplusplus
}
#endif

#endif
