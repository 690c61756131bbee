// SPDX-License-Identifier: MIT
/* Serving the files under the root. The kernel keeps each open beneath it, whatever links say. */
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "rules.h"
#include "serve.h"

#define INDEX "index.html"

struct lookup {
	struct fin_exchange *exchange;
	const struct fin_http_head *head;
	bool is_index;
	char path[PATH_MAX];
};

static int status_for(int error)
{
	switch (-error) {
	case ENOENT:
	case ENOTDIR:
	case ENAMETOOLONG:
	case ELOOP:
	case EXDEV:
	case ENXIO:
		return 404;
	case EACCES:
	case EPERM:
		return 403;
	default:
		complain("cannot open a file under %s: %s", config.root, fin_strerror(error));
		return error == -EMFILE || error == -ENFILE || error == -ENOMEM ? 503 : 500;
	}
}

/* From the decoded path, since a target such as "//example.com" would lead to another host. */
static void redirect_to_folder(const struct lookup *lookup)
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

/* Takes over @fd. */
static void send_file(const struct lookup *lookup, int fd, const struct stat *st)
{
	char etag[64] = "\"", date[FIN_HTTP_DATE_MAX], part[80];
	struct validators file = { etag, st->st_mtime > 0 ? st->st_mtime : 0, st->st_size };
	struct fin_http_header headers[6] = { { "ETag", etag } }, *more = headers + 1;
	time_t now = time(NULL);
	struct range range;
	int status;

	put_hex(put_hex(put_hex(etag + 1, st->st_mtime, '-'), st->st_mtim.tv_nsec, '-'), file.size,
		'"');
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
	fin_exchange_respond_file(lookup->exchange,
				  FIN_OPTS(fin_http_response, .status = status, .headers = headers,
					   .body_len = status < 300 ? range.len : 0),
				  fd, (int64_t)range.start);
}

/* The open has just cached the inode, and the ring would hand a statx to a kernel worker. */
static void opened(void *ctx, ssize_t result)
{
	struct lookup *lookup = ctx;
	int fd = (int)result;
	struct stat st = { 0 };

	if (fd < 0) {
		fin_exchange_reply(lookup->exchange, status_for(fd), NULL);
	} else if (!fstat(fd, &st) && S_ISREG(st.st_mode)) {
		send_file(lookup, fd, &st);
	} else {
		close(fd);
		if (S_ISDIR(st.st_mode) && !lookup->is_index)
			redirect_to_folder(lookup);
		else
			fin_exchange_reply(lookup->exchange, 404, NULL);
	}
	fin_block_put(worker.loop, lookup);
}

/* Returns 0, or the status that refuses it. */
static int look_up(struct lookup *lookup)
{
	char *path = lookup->path;
	int status = path_decode(lookup->head->target, path, sizeof(lookup->path) - strlen(INDEX));
	fin_op op;

	if (status)
		return status;
	lookup->is_index = !path[0] || path[strlen(path) - 1] == '/';
	if (lookup->is_index)
		stpcpy(strchr(path, '\0'), INDEX);
	/* Opening a FIFO or a device must not wait. */
	op = fin_fs_open_beneath(worker.loop, config.root_fd, path,
				 O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, opened, lookup);
	return op < 0 ? status_for((int)op) : 0;
}

void files_serve(struct fin_exchange *exchange, const struct fin_http_head *head)
{
	struct lookup *lookup = NULL;
	int status = 404;

	if (config.root && strcmp(head->method, "GET") != 0 && strcmp(head->method, "HEAD") != 0) {
		fin_exchange_respond(exchange,
				     FIN_OPTS(fin_http_response, .status = 405,
					      .headers = FIN_HEADERS({ "Allow", "GET, HEAD" })));
		return;
	}
	if (config.root) {
		lookup = fin_block_get(worker.loop, sizeof(*lookup));
		status = 503;
	}
	if (lookup) {
		lookup->exchange = exchange;
		lookup->head = head;
		status = look_up(lookup);
	}
	if (status) {
		fin_block_put(worker.loop, lookup);
		fin_exchange_reply(exchange, status, NULL);
	}
}
