// SPDX-License-Identifier: MIT
/* The response for a file that has been found. */
#include "cli/serve/files.h"

#define ETAG_SIZE sizeof("\"0123456789abcdef\"")

/*
 * The location is built from the decoded path, since a target such as "//example.com" would lead to
 * another host.
 */
void redirect_to_dir(const struct lookup *lookup)
{
	const char *query = strchrnul(lookup->head->target, '?');
	char *location = fin_block_get(worker.loop,
				       3 * strlen(lookup->path) + strlen(query) + sizeof("//"));

	if (!location) {
		fin_exchange_reply(lookup->exchange, 503, NULL);
		return;
	}
	stpcpy(stpcpy(path_encode(stpcpy(location, "/"), lookup->path), "/"), query);
	fin_exchange_respond(lookup->exchange,
			     FIN_OPTS(fin_http_response, .status = 301,
				      .headers = FIN_HEADERS({ "Location", location })));
	fin_block_put(worker.loop, location);
}

/* A deploy can set a file's time to anything, and keep its size, but it cannot set its ctime. */
static void make_etag(char etag[ETAG_SIZE], const struct statx *st)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t hash = st->stx_size;

	hash = hash * odd + FIN_SEC(st->stx_mtime.tv_sec) + st->stx_mtime.tv_nsec;
	hash = hash * odd + FIN_SEC(st->stx_ctime.tv_sec) + st->stx_ctime.tv_nsec;
	*etag++ = '"';
	for (int digit = 0; digit < 16; digit++, hash >>= 4)
		*etag++ = "0123456789abcdef"[hash & 15];
	stpcpy(etag, "\"");
}

/* The files of a site tend to share their time, and formatting it is not cheap. */
static const char *date_text(time_t when)
{
	static _Thread_local char text[FIN_HTTP_DATE_MAX];
	static _Thread_local time_t last = -1;

	if (when != last)
		fin_http_date_format(last = when, text);
	return text;
}

/* Send @contents if the file has been read. Otherwise send from @fd, and take it over. */
void respond_with_file(const struct lookup *lookup, const struct statx *st, const char *contents,
		       int fd)
{
	char etag[ETAG_SIZE], part[FIN_HTTP_RANGE_MAX];
	struct validators file = { etag, st->stx_mtime.tv_sec > 0 ? st->stx_mtime.tv_sec : 0,
				   st->stx_size };
	struct fin_http_header headers[6] = { { "ETag", etag } }, *more = headers + 1;
	struct fin_http_response response = { sizeof(response), .headers = headers };
	time_t now = time(NULL);
	struct fin_http_range range;
	int status;

	make_etag(etag, st);
	file.modified = file.modified < now ? file.modified : now;
	status = select_response(lookup->head, &file, &range);
	if (status < 300) {
		*more++ = (struct fin_http_header){ "Last-Modified", date_text(file.modified) };
		*more++ = (struct fin_http_header){ "Content-Type", media_type(lookup->path) };
		*more++ = (struct fin_http_header){ "Accept-Ranges", "bytes" };
	}
	if (status == 206 || status == 416)
		*more = (struct fin_http_header){ "Content-Range",
						  fin_http_range_format(&range, file.size, part) };
	response.status = status;
	response.body = contents ? contents + range.start : NULL;
	response.body_len = status < 300 ? range.len : 0;
	if (contents)
		fin_exchange_respond(lookup->exchange, &response);
	else
		fin_exchange_respond_file(lookup->exchange, &response, fd, (int64_t)range.start);
}
