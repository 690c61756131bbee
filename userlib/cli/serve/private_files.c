// SPDX-License-Identifier: MIT
/*
 * The server's own keys and logs, which it never serves. They are known by their inodes, so no link
 * or rename makes a difference, and one stays private after another has taken its path. Logs that
 * were rotated in an earlier run, or copied or compressed, are known by their names.
 *
 * Looking a path up can wait for storage, so once the server runs it is done through fin_work().
 */
#include <libgen.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/sysmacros.h>

#include "cli/serve/files.h"

#define REFRESH_NS FIN_MS(500)

struct file_id {
	dev_t dev;
	ino_t ino;
	struct statx_timestamp born; /* It tells the file from a later one with the same number. */
};

/* One look at the private paths. */
struct scan {
	struct lookup *lookup; /* The request that waits for it. May be NULL. */
	fin_result_cb cb;
	int root; /* A copy of root_fd() if the request's name is like a private one, or -1. */
	time_t began_at;
	bool is_named_after;
	size_t nr_ids;
	struct file_id ids[ARRAY_SIZE(config.private_paths) + 2];
};

/* The array is sorted. Each worker has its own, so that no request takes a lock. */
static _Thread_local struct file_id *known;
static _Thread_local size_t nr_known;
static _Thread_local uint64_t refresh_due_ns;
static _Thread_local time_t refreshed_at;
static _Thread_local bool is_stopped;

/*
 * The files that the private paths led to whenever certificates were loaded. A worker's own scans
 * can miss those: the file may soon be moved, or only root may be able to look the path up. The
 * array only grows, and the lock guards it.
 */
static pthread_mutex_t noted_lock = PTHREAD_MUTEX_INITIALIZER;
static struct file_id *noted;
static atomic_size_t nr_noted;
static _Thread_local size_t nr_noted_known;

static int compare(const void *left, const void *right)
{
	const struct file_id *a = left, *b = right;

	if (a->ino != b->ino)
		return a->ino < b->ino ? -1 : 1;
	return (a->dev > b->dev) - (a->dev < b->dev);
}

static struct file_id *find(const struct file_id *id)
{
	return nr_known ? bsearch(id, known, nr_known, sizeof(*known), compare) : NULL;
}

static struct file_id id_of(const struct statx *st)
{
	struct file_id id = { .dev = makedev(st->stx_dev_major, st->stx_dev_minor),
			      .ino = st->stx_ino };

	if (st->stx_mask & STATX_BTIME)
		id.born = st->stx_btime;
	return id;
}

static uint64_t born_ns(const struct file_id *id)
{
	return FIN_SEC(id->born.tv_sec) + id->born.tv_nsec;
}

static int remember(const struct file_id *id)
{
	struct file_id *slot = find(id);

	/* Scans can end out of order. */
	if (slot) {
		if (born_ns(id) > born_ns(slot))
			*slot = *id;
		return 0;
	}
	slot = reallocarray(known, nr_known + 1, sizeof(*known));
	if (!slot)
		return -ENOMEM;
	known = slot;
	known[nr_known++] = *id;
	qsort(known, nr_known, sizeof(*known), compare);
	return 0;
}

static int remember_noted(void)
{
	int err = 0;

	if (nr_noted_known == nr_noted)
		return 0;
	pthread_mutex_lock(&noted_lock);
	while (!err && nr_noted_known < nr_noted) {
		err = remember(&noted[nr_noted_known]);
		nr_noted_known += !err;
	}
	pthread_mutex_unlock(&noted_lock);
	return err;
}

/* Returns 0 if the file may be served, -ENOENT if it is known to be private, or -ENOMEM. */
static int check_id(const struct statx *st)
{
	const struct file_id id = id_of(st), *match;
	int err = is_stopped ? -ENOENT : remember_noted();

	if (err)
		return err;
	match = find(&id);
	return match && born_ns(match) == born_ns(&id) ? -ENOENT : 0;
}

static int remember_all(const struct scan *scan)
{
	int err = is_stopped ? -ECANCELED : 0;

	for (size_t i = 0; i < scan->nr_ids && !err; i++)
		err = remember(&scan->ids[i]);
	refreshed_at = scan->began_at;
	refresh_due_ns = err ? 0 : fin_now() + REFRESH_NS;
	return err;
}

static const char *name_in(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

static bool stat_dir_of(int fd, const char *path, struct stat *st)
{
	char copy[PATH_MAX];

	snprintf(copy, sizeof(copy), "%s", path);
	return !fstatat(fd, dirname(copy), st, 0);
}

/* Whether @path, beneath the root, is @private itself or a copy beside it such as "log.1.gz". */
static bool is_named_after(int root, const char *path, const char *private)
{
	struct stat ours, theirs;

	if (!is_copy_name(name_in(path), name_in(private)))
		return false;
	if (!stat_dir_of(root, path, &theirs))
		return true;
	/* After --user the directory may be out of reach by its path, and yet lie beneath the root. */
	if (!stat_dir_of(AT_FDCWD, private, &ours))
		return errno != ENOENT;
	return ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

/* An empty @path stands for @fd itself. */
static void note_if_regular(struct scan *scan, int fd, const char *path)
{
	struct statx st;

	if (!statx(fd, path, AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &st) &&
	    S_ISREG(st.stx_mode))
		scan->ids[scan->nr_ids++] = id_of(&st);
}

/* Note the files that the private paths lead to now. The output may be a log too. */
static ssize_t run_scan(void *ctx)
{
	struct scan *scan = ctx;

	scan->began_at = time(NULL);
	note_if_regular(scan, STDOUT_FILENO, "");
	note_if_regular(scan, STDERR_FILENO, "");
	for (size_t i = 0; i < config.nr_private_paths; i++) {
		note_if_regular(scan, AT_FDCWD, config.private_paths[i]);
		if (scan->root >= 0)
			scan->is_named_after |= is_named_after(scan->root, scan->lookup->path,
							       config.private_paths[i]);
	}
	return 0;
}

static void scanned(void *ctx, ssize_t result)
{
	struct scan *scan = ctx;

	result = result ?: remember_all(scan);
	if (!result && scan->lookup)
		result = scan->is_named_after ? -ENOENT : check_id(&scan->lookup->stx);
	if (scan->root >= 0)
		close_file(scan->root);
	scan->cb(scan->lookup, result);
	fin_block_put(worker.loop, scan);
}

/* The scan has its own copy of the root, because the worker's may be replaced meanwhile. */
static void start_scan(struct lookup *lookup, bool checks_name, fin_result_cb cb)
{
	struct scan *scan = fin_block_get(worker.loop, sizeof(*scan));
	fin_op op = 0;

	if (!scan) {
		cb(lookup, -ENOMEM);
		return;
	}
	*scan = (struct scan){ .lookup = lookup, .cb = cb, .root = -1 };
	if (checks_name) {
		scan->root = fcntl(root_fd(), F_DUPFD_CLOEXEC, 0);
		if (scan->root < 0)
			op = root_fd() < 0 ? root_fd() : -errno;
	}
	op = op ?: fin_work(worker.loop, run_scan, scanned, scan);
	if (op < 0)
		scanned(scan, op);
}

/* This blocks, so it is only for a worker that has yet to serve. */
int private_files_start(void)
{
	struct scan scan = { .root = -1 };

	run_scan(&scan);
	return remember_all(&scan);
}

/* The caller holds noted_lock. */
static int note(const struct file_id *id)
{
	struct file_id *grown;

	for (size_t i = 0; i < nr_noted; i++) {
		if (!compare(&noted[i], id) && born_ns(&noted[i]) == born_ns(id))
			return 0;
	}
	grown = reallocarray(noted, nr_noted + 1, sizeof(*noted));
	if (!grown)
		return -ENOMEM;
	noted = grown;
	noted[nr_noted] = *id;
	nr_noted++;
	return 0;
}

/* From any thread, make the files at the private paths private for all workers. This blocks. */
int private_files_note(void)
{
	struct scan scan = { .root = -1 };
	int err = 0;

	run_scan(&scan);
	pthread_mutex_lock(&noted_lock);
	for (size_t i = 0; i < scan.nr_ids && !err; i++)
		err = note(&scan.ids[i]);
	pthread_mutex_unlock(&noted_lock);
	return err;
}

/* @cb gets 0 or an error, perhaps before this returns. */
void private_files_refresh(fin_result_cb cb)
{
	start_scan(NULL, false, cb);
}

void private_files_free(void)
{
	free(known);
	known = NULL;
	nr_known = 0;
	is_stopped = true;
}

/* A file that was made or renamed since the last refresh may have taken a private path. */
static bool may_be_new(const struct statx *st)
{
	return st->stx_ctime.tv_sec + 1 >= refreshed_at || fin_now() >= refresh_due_ns;
}

/*
 * @cb gets @lookup, with 0 if its file may be served, -ENOENT if it is private, or another error.
 * It is usually called before this returns.
 */
void private_files_check(struct lookup *lookup, fin_result_cb cb)
{
	bool has_private_name = false;

	for (size_t i = 0; i < config.nr_private_paths; i++)
		has_private_name |= is_copy_name(name_in(lookup->path),
						 name_in(config.private_paths[i]));
	if (has_private_name || (config.nr_private_paths && may_be_new(&lookup->stx)))
		start_scan(lookup, has_private_name, cb);
	else
		cb(lookup, check_id(&lookup->stx));
}
