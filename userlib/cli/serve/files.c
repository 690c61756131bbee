// SPDX-License-Identifier: MIT
/*
 * Serving the files under the root. The kernel keeps each open beneath it, whatever links say.
 * A small file is read whole, and a larger one is opened and sent from its descriptor.
 *
 * Requests for one file that arrive in one iteration share its read or its open. All of them came
 * before that began, so unlike a cache this never serves anything stale.
 */
#include "cli/serve/files.h"
#include "util/hash.h"

#define INDEX	  "index.html"
#define MAX_SMALL (32 << 10)
#define JOINABLE  64

/* The lookups that have begun since the loop last polled, indexed by a hash of their paths. */
static _Thread_local struct lookup *joinable[JOINABLE];
static _Thread_local struct fin_hook *before_poll;

static void close_to_joiners(void *ctx)
{
	memset(joinable, 0, sizeof(joinable));
	fin_hook_stop(before_poll);
}

static void files_stop(void *ctx)
{
	root_close();
	private_files_free();
}

int files_start(void)
{
	int err = fin_hook_new(worker.loop, &before_poll, FIN_PHASE_PREPARE, close_to_joiners,
			       NULL);

	if (err)
		return err;
	fin_on_close(before_poll, files_stop, NULL);
	return private_files_start();
}

/* Closing a file can wait for storage, so the loop does it only if it has no memory left. */
void close_file(int fd)
{
	if (fin_fs_close(worker.loop, fd, NULL, NULL) < 0)
		close(fd);
}

static struct lookup **slot_for(const char *path)
{
	return &joinable[hash_index(hash_add(HASH_START, path), JOINABLE)];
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
		return is_shortage(error) ? 503 : 500;
	}
}

/* Answer a request that gets no file, and free it. */
static void refuse(struct lookup *lookup, int status)
{
	if (status == 404 && lookup->fallback)
		proxy_serve(lookup->exchange, lookup->head, lookup->fallback);
	else
		fin_exchange_reply(lookup->exchange, status, NULL);
	fin_block_put(worker.loop, lookup);
}

/*
 * With a fallback, a directory that has no index is the upstream's, under the name that was asked
 * for.
 */
static void look_for_index(struct lookup *lookup)
{
	stpcpy(strchr(lookup->path, '\0'), "/" INDEX);
	lookup->kind = LOOKUP_DIR_INDEX;
	lookup->contents = NULL;
	lookup->next = NULL;
	lookup_open(lookup);
}

/*
 * Answer one request, and take over @fd. @fd may be an error, and is not a descriptor if @contents
 * is set.
 */
static void answer(struct lookup *lookup, const struct statx *st, const char *contents, int fd)
{
	bool is_dir = fd == -EISDIR && lookup->kind == LOOKUP_FILE;

	if (is_dir && lookup->fallback) {
		look_for_index(lookup);
		return;
	}
	if (fd < 0 && !is_dir) {
		refuse(lookup, status_for(fd));
		return;
	}
	if (lookup->kind == LOOKUP_DIR_INDEX) {
		*strrchr(lookup->path, '/') = '\0';
		if (!contents)
			close_file(fd);
	}
	if (is_dir || lookup->kind == LOOKUP_DIR_INDEX)
		redirect_to_dir(lookup);
	else
		respond_with_file(lookup, st, contents, fd);
	fin_block_put(worker.loop, lookup);
}

/* Answer all that share a lookup. Takes over @fd, which may be an error instead. */
static void answer_all(struct lookup *first, int fd)
{
	const struct statx st = first->stx;
	char *contents = first->contents;

	for (struct lookup *lookup = first, *next; lookup; lookup = next) {
		int own = fd;

		next = lookup->next;
		if (fd >= 0 && next && !contents && (own = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
			own = -errno;
		answer(lookup, &st, contents, own);
	}
	fin_block_put(worker.loop, contents);
}

static void checked(void *ctx, ssize_t error)
{
	struct lookup *lookup = ctx;

	if (error && !lookup->contents)
		close_file(lookup->fd);
	answer_all(lookup, error ? (int)error : lookup->fd);
}

static void examined(void *ctx, const struct statx *stx, int error)
{
	struct lookup *lookup = ctx;

	if (!error && !S_ISREG(stx->stx_mode))
		error = S_ISDIR(stx->stx_mode) ? -EISDIR : -ENOENT;
	if (error) {
		checked(lookup, error);
		return;
	}
	lookup->stx = *stx;
	private_files_check(lookup, checked);
}

static void opened(void *ctx, ssize_t result)
{
	struct lookup *lookup = ctx;
	fin_op op;

	if (result < 0) {
		answer_all(lookup, (int)result);
		return;
	}
	lookup->fd = (int)result;
	op = fin_fs_fstat(worker.loop, lookup->fd, examined, lookup);
	if (op < 0)
		checked(lookup, op);
}

/* It may have become a FIFO or a device since it was found too large, and the open must not wait. */
static void open_large_file(struct lookup *lookup)
{
	fin_op op = root_fd();

	if (op >= 0)
		op = fin_fs_open_beneath(worker.loop, root_fd(), lookup->path,
					 O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, opened, lookup);
	if (op < 0)
		answer_all(lookup, (int)op);
}

static void was_read(void *ctx, const struct statx *stx, const char *data, ssize_t len)
{
	struct lookup *lookup = ctx, **slot = slot_for(lookup->path);

	if (*slot == lookup)
		*slot = NULL;
	if (len == -EFBIG) {
		open_large_file(lookup);
		return;
	}
	lookup->contents = len < 0 ? NULL : fin_block_get(worker.loop, len);
	if (!lookup->contents) {
		answer_all(lookup, len < 0 ? (int)len : -ENOMEM);
		return;
	}
	memcpy(lookup->contents, data, len);
	lookup->stx = *stx;
	lookup->stx.stx_size = len;
	private_files_check(lookup, checked);
}

void lookup_open(struct lookup *lookup)
{
	struct lookup **slot = slot_for(lookup->path);
	fin_op op = root_fd();

	if (*slot && !strcmp((*slot)->path, lookup->path)) {
		lookup->next = (*slot)->next;
		(*slot)->next = lookup;
		return;
	}
	if (op >= 0)
		op = fin_fs_read_beneath(worker.loop, root_fd(), lookup->path, MAX_SMALL, was_read,
					 lookup);
	if (op < 0) {
		refuse(lookup, status_for((int)op));
		return;
	}
	*slot = lookup;
	fin_hook_start(before_poll);
}

/* Returns 0, or the status that refuses it. */
static int find_path(struct lookup *lookup)
{
	char *path = lookup->path;
	int status = path_decode(lookup->head->target, path, sizeof(lookup->path) - sizeof(INDEX));

	if (status)
		return status;
	if (!config.serve_hidden && path_is_hidden(path))
		return 404;
	if (!path[0] || path[strlen(path) - 1] == '/') {
		lookup->kind = LOOKUP_INDEX;
		stpcpy(strchr(path, '\0'), INDEX);
	}
	return 0;
}

/*
 * Serve a GET or a HEAD. If the file does not exist and @fallback is not NULL, the request goes to
 * that upstream.
 */
void files_serve(struct fin_exchange *exchange, const struct fin_http_head *head,
		 const struct upstream *fallback)
{
	struct lookup *lookup = fin_block_get(worker.loop, sizeof(*lookup));
	int status;

	if (!lookup) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	memset(lookup, 0, offsetof(struct lookup, path));
	lookup->exchange = exchange;
	lookup->head = head;
	lookup->fallback = fallback;
	status = find_path(lookup);
	/*
	 * Routing has accepted the target, so it goes to the upstream even if it cannot name a file.
	 */
	if (status)
		refuse(lookup, fallback ? 404 : status);
	else
		root_await(lookup);
}
