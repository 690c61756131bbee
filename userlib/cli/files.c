// SPDX-License-Identifier: MIT
/*
 * Serving the files under the root. The kernel keeps each open beneath it, whatever links say.
 *
 * Requests for one file that arrive in one iteration share its open, and if it is small its read.
 * All of them came before the open began, so unlike a cache this never serves anything stale.
 */
#include <inttypes.h>
#include <limits.h>
#include <unistd.h>

#include "rules.h"
#include "serve.h"

#define INDEX	   "index.html"
#define MAX_SHARED (60 << 10)
#define JOINABLE   64

struct lookup {
	struct fin_exchange *exchange;
	const struct fin_http_head *head;
	struct lookup *next; /* that shares this one's open */
	struct stat st;
	char *contents;
	int fd; /* while they are being read */
	bool is_index;
	char path[PATH_MAX];
};

/* Those begun since the loop last polled, by a hash of their paths. */
static _Thread_local struct lookup *joinable[JOINABLE];
static _Thread_local struct fin_hook *before_poll;

static void close_to_joiners(void *ctx)
{
	memset(joinable, 0, sizeof(joinable));
	fin_hook_stop(before_poll);
}

int files_start(void)
{
	return fin_hook_new(worker.loop, &before_poll, FIN_PHASE_PREPARE, close_to_joiners, NULL);
}

static struct lookup **slot_for(const char *path)
{
	unsigned int hash = 0;

	while (*path)
		hash = 31 * hash + (unsigned char)*path++;
	return &joinable[hash % JOINABLE];
}

static int status_for(int error)
{
	switch (-error) {
	case ENOENT:
	case ENOTDIR:
	case EISDIR:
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

/* From @contents if they have been read, and else from @fd, which it takes over. */
static void send_file(const struct lookup *lookup, const struct stat *st, const char *contents,
		      int fd)
{
	char etag[64] = "\"", date[FIN_HTTP_DATE_MAX], part[80];
	struct validators file = { etag, st->st_mtime > 0 ? st->st_mtime : 0, st->st_size };
	struct fin_http_header headers[6] = { { "ETag", etag } }, *more = headers + 1;
	struct fin_http_response response = { sizeof(response), .headers = headers };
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
	response.status = status;
	response.body = contents ? contents + range.start : NULL;
	response.body_len = status < 300 ? range.len : 0;
	if (contents)
		fin_exchange_respond(lookup->exchange, &response);
	else
		fin_exchange_respond_file(lookup->exchange, &response, fd, (int64_t)range.start);
}

/* Answer all that share a lookup, and free them. Takes over @fd, which may be an error instead. */
static void answer_all(struct lookup *first, int fd)
{
	const struct stat st = first->st;
	char *contents = first->contents;

	for (struct lookup *lookup = first, *next; lookup; lookup = next) {
		int own = fd;

		next = lookup->next;
		if (fd >= 0 && next && !contents && (own = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
			own = -errno;
		if (own >= 0)
			send_file(lookup, &st, contents, own);
		else if (own == -EISDIR && !lookup->is_index)
			redirect_to_folder(lookup);
		else
			fin_exchange_reply(lookup->exchange, status_for(own), NULL);
		fin_block_put(worker.loop, lookup);
	}
	fin_block_put(worker.loop, contents);
}

static void was_read(void *ctx, ssize_t result)
{
	struct lookup *lookup = ctx;

	close(lookup->fd);
	answer_all(lookup, result == lookup->st.st_size ? 0 : result < 0 ? (int)result : -ENODATA);
}

static bool read_for_all(struct lookup *lookup, int fd)
{
	size_t size = lookup->st.st_size;
	char *contents = lookup->next && size <= MAX_SHARED ? fin_block_get(worker.loop, size) :
							      NULL;

	if (!contents || fin_fs_read(worker.loop, fd, contents, size, 0, was_read, lookup) < 0) {
		fin_block_put(worker.loop, contents);
		return false;
	}
	lookup->contents = contents;
	lookup->fd = fd;
	return true;
}

/* The open has just cached the inode, and the ring would hand a statx to a kernel worker. */
static void opened(void *ctx, ssize_t result)
{
	struct lookup *lookup = ctx, **slot = slot_for(lookup->path);
	int fd = (int)result;

	if (*slot == lookup)
		*slot = NULL;
	if (fd >= 0 && (fstat(fd, &lookup->st) || !S_ISREG(lookup->st.st_mode))) {
		close(fd);
		fd = S_ISDIR(lookup->st.st_mode) ? -EISDIR : -ENOENT;
	}
	if (fd < 0 || !read_for_all(lookup, fd))
		answer_all(lookup, fd);
}

static int open_or_join(struct lookup *lookup)
{
	struct lookup **slot = slot_for(lookup->path);
	fin_op op;

	if (*slot && !strcmp((*slot)->path, lookup->path)) {
		lookup->next = (*slot)->next;
		(*slot)->next = lookup;
		return 0;
	}
	/* Opening a FIFO or a device must not wait. */
	op = fin_fs_open_beneath(worker.loop, config.root_fd, lookup->path,
				 O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, opened, lookup);
	if (op < 0)
		return status_for((int)op);
	*slot = lookup;
	fin_hook_start(before_poll);
	return 0;
}

/* Returns 0, or the status that refuses it. */
static int look_up(struct lookup *lookup)
{
	char *path = lookup->path;
	int status = path_decode(lookup->head->target, path, sizeof(lookup->path) - strlen(INDEX));

	if (status)
		return status;
	lookup->is_index = !path[0] || path[strlen(path) - 1] == '/';
	if (lookup->is_index)
		stpcpy(strchr(path, '\0'), INDEX);
	return open_or_join(lookup);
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
		memset(lookup, 0, offsetof(struct lookup, path));
		lookup->exchange = exchange;
		lookup->head = head;
		status = look_up(lookup);
	}
	if (status) {
		fin_block_put(worker.loop, lookup);
		fin_exchange_reply(exchange, status, NULL);
	}
}
