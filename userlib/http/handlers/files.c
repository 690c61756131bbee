// SPDX-License-Identifier: MIT
/* Finding the file that answers a request: the one that it names, an index, a compressed copy or the fallback. */
#include <stdlib.h>

#include "http/handlers/files.h"

#define INDEX "index.html"

/* How often one request follows the root to another directory. */
#define MAX_MOVES 8

enum step {
	FIND_FILE,
	FIND_INDEX,	/* The target ends in a slash, and the path has the index's name added. */
	FIND_DIR_INDEX, /* The target named a directory, and is redirected if that has an index. */
	FIND_FALLBACK,
};

/* One request, until its file is found or is not. It is in its exchange's memory. */
struct lookup {
	struct file_waiter waiter;
	struct files *files;
	struct fin_exchange *exchange;
	enum step step;
	struct open_file *file;
	struct open_file *copy;
	uint64_t generation; /* That of the root in which the file was missing. */
	unsigned int moves;
	struct representation representation;
	uint8_t codings
		[NR_CODINGS]; /* Those that the client takes, the best first; then CODING_NONE. */
	unsigned int nr_tried;
	char path[];
};

static const char *path_of(const struct lookup *lookup)
{
	return lookup->step == FIND_FALLBACK ? lookup->files->fallback : lookup->path;
}

static int status_for(const struct files *files, int error)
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
	case ECANCELED:
	case FIN_ECLOSED:
		return 503;
	default:
		router_report(files->router, "cannot open a file under %s: %s", files->name,
			      fin_strerror(error));
		return is_shortage(error) ? 503 : 500;
	}
}

/* The location is built from the decoded path, since a target such as "//a" would lead to another host. */
static void redirect_to_dir(struct lookup *lookup)
{
	struct fin_exchange *exchange = lookup->exchange;
	const char *target = exchange->request.head.target, *query = strchrnul(target, '?');
	size_t prefix_len = exchange->routing.rest - target;
	char *location = exchange_alloc(exchange, prefix_len + 3 * strlen(lookup->path) +
							  strlen(query) + sizeof("//"));
	char *end;

	if (!location) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	end = path_encode(stpcpy(mempcpy(location, target, prefix_len), "/"), lookup->path);
	stpcpy(stpcpy(end, lookup->path[0] ? "/" : ""), query);
	fin_exchange_respond(exchange, FIN_OPTS(fin_http_response, .status = 301,
						.headers = FIN_HEADERS({ "Location", location })));
}

/* Compressed copies. */

/* Some compressors give the copy the time of the file, without its fraction of a second. */
static bool is_older(const struct statx *copy, const struct statx *file)
{
	if (!copy->stx_mtime.tv_nsec)
		return copy->stx_mtime.tv_sec < file->stx_mtime.tv_sec;
	return timestamp_ns(copy->stx_mtime) < timestamp_ns(file->stx_mtime);
}

static void try_next_copy(struct lookup *lookup);

static void copy_opened(struct file_waiter *waiter)
{
	struct lookup *lookup = container_of(waiter, struct lookup, waiter);
	struct open_file *copy = lookup->copy;

	if (copy->error || !copy->status.stx_size || copy->generation != lookup->file->generation ||
	    is_older(&copy->status, &lookup->file->status)) {
		open_file_put(copy);
		try_next_copy(lookup);
		return;
	}
	open_file_put(lookup->file);
	respond_with_file(lookup->exchange, copy, &lookup->representation);
}

static void try_next_copy(struct lookup *lookup)
{
	enum coding coding = lookup->codings[lookup->nr_tried++];
	char path[PATH_MAX + 8];

	lookup->representation.coding = coding;
	lookup->waiter.wake = copy_opened;
	if (coding) {
		stpcpy(stpcpy(path, lookup->file->path), coding_names[coding].suffix);
		if (!open_file(lookup->files, path, &lookup->waiter, &lookup->copy))
			return;
	}
	lookup->representation.coding = CODING_NONE;
	respond_with_file(lookup->exchange, lookup->file, &lookup->representation);
}

static void found(struct lookup *lookup)
{
	if (lookup->step == FIND_DIR_INDEX) {
		open_file_put(lookup->file);
		*(strrchr(lookup->path, '/') ?: lookup->path) = '\0';
		redirect_to_dir(lookup);
		return;
	}
	lookup->representation.media = lookup->file->media;
	lookup->representation.is_fallback = lookup->step == FIND_FALLBACK;
	if (!lookup->representation.media->is_compressed)
		rank_codings(&lookup->exchange->request.headers.fields, lookup->codings);
	try_next_copy(lookup);
}

/* The file itself. */

static void try_path(struct file_waiter *waiter);

static void give_up(struct lookup *lookup)
{
	struct fin_exchange *exchange = lookup->exchange;

	if (lookup->step == FIND_FALLBACK || !lookup->files->fallback ||
	    !strncmp(lookup->path, WELL_KNOWN "/", strlen(WELL_KNOWN "/")) ||
	    !is_navigation(&exchange->request.headers.fields,
			   lookup->step == FIND_FILE ? lookup->path : "")) {
		fin_exchange_pass(exchange);
		return;
	}
	lookup->step = FIND_FALLBACK;
	try_path(&lookup->waiter);
}

/* A file that is missing may have been deleted with a directory that is no longer the root. */
static void retry_if_root_moved(struct file_waiter *waiter)
{
	struct lookup *lookup = container_of(waiter, struct lookup, waiter);

	if (lookup->files->router->is_closed)
		fin_exchange_reply(lookup->exchange, 503, NULL);
	else if (lookup->generation != lookup->files->root.generation &&
		 ++lookup->moves <= MAX_MOVES)
		try_path(waiter);
	else
		give_up(lookup);
}

/* If something else can answer, a directory that has no index is left to it, under the name that was asked. */
static void found_dir(struct lookup *lookup)
{
	char *end = strchr(lookup->path, '\0');

	if (!route_after(lookup->exchange) && !lookup->files->fallback) {
		redirect_to_dir(lookup);
		return;
	}
	stpcpy(end, end > lookup->path ? "/" INDEX : INDEX);
	lookup->step = FIND_DIR_INDEX;
	try_path(&lookup->waiter);
}

static void not_opened(struct lookup *lookup, int error, uint64_t generation)
{
	int status = status_for(lookup->files, error);

	if (error == -EISDIR && lookup->step == FIND_FILE) {
		found_dir(lookup);
	} else if (status == 404) {
		lookup->generation = generation;
		lookup->waiter.wake = retry_if_root_moved;
		root_refresh(lookup->files, &lookup->waiter);
	} else {
		fin_exchange_reply(lookup->exchange, status, NULL);
	}
}

static void file_opened(struct file_waiter *waiter)
{
	struct lookup *lookup = container_of(waiter, struct lookup, waiter);
	uint64_t generation = lookup->file->generation;
	int error = lookup->file->error;

	if (!error) {
		found(lookup);
		return;
	}
	open_file_put(lookup->file);
	not_opened(lookup, error, generation);
}

static void try_path(struct file_waiter *waiter)
{
	struct lookup *lookup = container_of(waiter, struct lookup, waiter);
	const char *path = path_of(lookup);
	int err;

	waiter->wake = file_opened;
	err = path[0] ? open_file(lookup->files, path, waiter, &lookup->file) : -EISDIR;
	if (err)
		not_opened(lookup, err, lookup->files->root.generation);
}

/* Returns 0, or the status that refuses it. The prefix itself, with no slash, has an empty path. */
static int find_path(struct lookup *lookup, const char *rest, size_t size)
{
	char *path = lookup->path;
	int status = path_decode(rest, path, size);

	if (status)
		return status;
	if (!lookup->files->serves_hidden && path_is_hidden(path))
		return 404;
	if (path[0] ? path[strlen(path) - 1] == '/' : rest[0] == '/') {
		lookup->step = FIND_INDEX;
		stpcpy(strchr(path, '\0'), INDEX);
	}
	return 0;
}

static void serve(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	const char *rest = exchange->routing.rest;
	size_t size = min_size(strlen(rest) + 3, PATH_MAX - sizeof("/" INDEX));
	struct lookup *lookup = exchange_alloc(exchange,
					       sizeof(*lookup) + size + sizeof("/" INDEX));
	int status;

	if (!lookup) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	*lookup = (struct lookup){ .waiter.wake = try_path, .files = ctx, .exchange = exchange };
	status = find_path(lookup, rest, size);
	/* The router has accepted the target, so the next route gets it even if it cannot name a file. */
	if ((status || message_upgrades_to(&exchange->request, "websocket")) &&
	    route_after(exchange))
		fin_exchange_pass(exchange);
	else if (status)
		fin_exchange_reply(exchange, status, NULL);
	else
		root_refresh(lookup->files, &lookup->waiter);
}

/* The route. */

static void stop_files(void *ctx)
{
	struct files *files = ctx;

	fin_close(files->before_poll);
	files->before_poll = NULL;
	cache_stop(files);
	root_close(files);
}

static void free_files(void *ctx)
{
	struct files *files = ctx;

	cache_free(&files->cache);
	path_watch_free(files->root.watch);
	watcher_close(&files->watcher);
	fin_http_private_files_free(files->private_files);
	free(files->root.path);
	free(files->fallback);
	free(files->name);
	free(files);
}

/* The root is open. */
static int set_fallback(struct files *files, const char *name)
{
	struct stat status;

	while (*name == '/' || !strncmp(name, "./", 2))
		name++;
	if (strlen(name) >= PATH_MAX || strstr(name, "../") ||
	    (!files->serves_hidden && path_is_hidden(name)))
		return -EINVAL;
	if (fstatat(files->root.fd, name, &status, 0) || !S_ISREG(status.st_mode))
		return -ENOENT;
	files->fallback = strdup(name);
	return files->fallback ? 0 : -ENOMEM;
}

static int set_up(struct files *files, const char *root, const struct fin_http_files_opts *theirs)
{
	struct fin_http_files_opts opts;
	int err = fin_opts_read(&opts, sizeof(opts), theirs);

	if (err || !root || (opts.flags & ~(uint64_t)FIN_FILES_HIDDEN))
		return err ?: -EINVAL;
	files->serves_hidden = opts.flags & FIN_FILES_HIDDEN;
	files->name_hash = hash_add(HASH_START, root);
	files->name = strdup(root);
	if (!files->name)
		return -ENOMEM;
	if (opts.private_files)
		files->private_files = private_files_hold(opts.private_files);
	else
		err = fin_http_private_files_new(&files->private_files, NULL);
	err = err ?: root_open(&files->root, root);
	if (!err && opts.fallback)
		err = set_fallback(files, opts.fallback);
	if (err)
		return err;
	watcher_open(&files->watcher);
	return cache_open(files) ?:
				   fin_hook_new(files->loop, &files->before_poll, FIN_PHASE_PREPARE,
						open_files_close_to_joiners, files);
}

int fin_http_route_files(struct fin_http_router *handle, const char *prefix, const char *root,
			 const struct fin_http_files_opts *opts)
{
	struct router *router = router_of(handle);
	struct files *files = calloc(1, sizeof(*files));
	int err;

	if (!files)
		return -ENOMEM;
	files->router = router;
	files->loop = router->loop;
	files->root.fd = -ENOENT;
	files->date_time = -1;
	err = set_up(files, root, opts);
	err = err   ?:
		      router_add(router, "GET", prefix,
				 (struct route){ .handler = serve,
						 .ctx = files,
						 .stop = stop_files,
						 .destroy = free_files });
	if (err) {
		stop_files(files);
		free_files(files);
	}
	return err;
}
