// SPDX-License-Identifier: MIT
/* The response for a file that has been found. */
#include <inttypes.h>

#include "files.h"

#define ETAG_SIZE 64

/* From the decoded path, since a target such as "//example.com" would lead to another host. */
void redirect_to_folder(const struct lookup *lookup)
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

static char *put_hex(char *out, uint64_t number, char then)
{
	for (int shift = (63 - __builtin_clzll(number | 1)) / 4 * 4; shift >= 0; shift -= 4)
		*out++ = "0123456789abcdef"[number >> shift & 15];
	*out++ = then;
	return out;
}

/* A deploy can set a file's time to anything, and keep its size, but it cannot set its ctime. */
static void make_etag(char etag[ETAG_SIZE], const struct stat *st)
{
	char *out = stpcpy(etag, "\"");

	out = put_hex(out, FIN_SEC(st->st_mtime) + st->st_mtim.tv_nsec, '-');
	out = put_hex(out, FIN_SEC(st->st_ctime) + st->st_ctim.tv_nsec, '-');
	*put_hex(out, st->st_size, '"') = '\0';
}

/* From @contents if they have been read, and else from @fd, which it takes over. */
void respond_with_file(const struct lookup *lookup, const struct stat *st, const char *contents,
		       int fd)
{
	char etag[ETAG_SIZE], date[FIN_HTTP_DATE_MAX], part[80];
	struct validators file = { etag, st->st_mtime > 0 ? st->st_mtime : 0, st->st_size };
	struct fin_http_header headers[6] = { { "ETag", etag } }, *more = headers + 1;
	struct fin_http_response response = { sizeof(response), .headers = headers };
	time_t now = time(NULL);
	struct range range;
	int status;

	make_etag(etag, st);
	file.modified = file.modified < now ? file.modified : now;
	status = select_response(lookup->head, &file, &range);
	if (status < 300) {
		*more++ = (struct fin_http_header){ "Last-Modified",
						    fin_http_date_format(file.modified, date) };
		*more++ = (struct fin_http_header){ "Content-Type", media_type(lookup->path) };
		*more++ = (struct fin_http_header){ "Accept-Ranges", "bytes" };
	}
	if (status == 206)
		snprintf(part, sizeof(part), "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, range.start,
			 range.start + range.len - 1, file.size);
	else if (status == 416)
		snprintf(part, sizeof(part), "bytes */%" PRIu64, file.size);
	if (status == 206 || status == 416)
		*more = (struct fin_http_header){ "Content-Range", part };
	response.status = status;
	response.body = contents ? contents + range.start : NULL;
	response.body_len = status < 300 ? range.len : 0;
	if (contents)
		fin_exchange_respond(lookup->exchange, &response);
	else
		fin_exchange_respond_file(lookup->exchange, &response, fd, (int64_t)range.start);
}
