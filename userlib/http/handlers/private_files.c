// SPDX-License-Identifier: MIT
/*
 * Files that are never served, such as the server's own keys and logs. They are known by their inodes, so
 * no link or rename makes a difference, and one stays private after another has taken its path. Logs that
 * were rotated in an earlier run, or copied or compressed, are known by their names.
 *
 * Looking a path up can wait for storage, so a request does it through fin_work().
 */
#include <fcntl.h>
#include <libgen.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <finloop/thread.h>

#include "http/handlers/files.h"

#define REFRESH_NS FIN_MS(500)
#define BUCKETS	   256

struct file_id {
	struct file_id *next;
	dev_t dev;
	ino_t ino;
	int64_t born_ns; /* It tells the file from a later one with the same number. */
};

/* The lists only grow, at their heads, so they are read with no lock. */
struct fin_http_private_files {
	atomic_size_t refs;
	_Atomic(struct file_id *) buckets[BUCKETS];
	size_t nr_paths;
	char *paths[];
};

/* One look at the private paths, for a file that has been opened. */
struct scan {
	struct open_file *file;
	void (*done)(struct open_file *file, int error);
	int root; /* A copy of the root if the file's name is like a private one, or -1. */
	time_t began_at;
};

static struct file_id id_of(const struct statx *status)
{
	return (struct file_id){
		.dev = makedev(status->stx_dev_major, status->stx_dev_minor),
		.ino = status->stx_ino,
		.born_ns = status->stx_mask & STATX_BTIME ? timestamp_ns(status->stx_btime) : 0,
	};
}

static bool is_private(const struct fin_http_private_files *files, const struct statx *status)
{
	const struct file_id id = id_of(status);

	for (const struct file_id *known = files->buckets[id.ino % BUCKETS]; known;
	     known = known->next) {
		if (known->ino == id.ino && known->dev == id.dev && known->born_ns == id.born_ns)
			return true;
	}
	return false;
}

/* An empty @path stands for @fd itself. Two threads may note one file, which does no harm. */
static int note(struct fin_http_private_files *files, int fd, const char *path)
{
	struct statx status;
	struct file_id *id;

	if (statx(fd, path, AT_EMPTY_PATH, STATX_TYPE | STATX_INO | STATX_BTIME, &status) ||
	    !S_ISREG(status.stx_mode) || is_private(files, &status))
		return 0;
	id = malloc(sizeof(*id));
	if (!id)
		return -ENOMEM;
	*id = id_of(&status);
	while (!atomic_compare_exchange_weak(&files->buckets[id->ino % BUCKETS], &id->next, id))
		continue;
	return 0;
}

/* The output may be a log too. */
int fin_http_private_files_refresh(struct fin_http_private_files *files)
{
	int err = note(files, STDOUT_FILENO, "") ?: note(files, STDERR_FILENO, "");

	for (size_t i = 0; i < files->nr_paths && !err; i++)
		err = note(files, AT_FDCWD, files->paths[i]);
	return err;
}

static void destroy(struct fin_http_private_files *files)
{
	for (size_t i = 0; i < BUCKETS; i++) {
		for (struct file_id *id = files->buckets[i], *next; id; id = next) {
			next = id->next;
			free(id);
		}
	}
	for (size_t i = 0; i < files->nr_paths; i++)
		free(files->paths[i]);
	free(files);
}

int fin_http_private_files_new(struct fin_http_private_files **result, const char *const *paths)
{
	struct fin_http_private_files *files;
	size_t count = 0;
	int err = 0;

	while (paths && paths[count])
		count++;
	files = calloc(1, sizeof(*files) + count * sizeof(char *));
	if (!files)
		return -ENOMEM;
	files->refs = 1;
	for (; files->nr_paths < count && !err; files->nr_paths++) {
		files->paths[files->nr_paths] = strdup(paths[files->nr_paths]);
		err = files->paths[files->nr_paths] ? 0 : -ENOMEM;
	}
	err = err ?: fin_http_private_files_refresh(files);
	if (err)
		destroy(files);
	else
		*result = files;
	return err;
}

struct fin_http_private_files *private_files_hold(struct fin_http_private_files *files)
{
	files->refs++;
	return files;
}

void fin_http_private_files_free(struct fin_http_private_files *files)
{
	if (files && !--files->refs)
		destroy(files);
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
	/* After a change of user the directory may be out of reach by its path, and yet lie beneath the root. */
	if (!stat_dir_of(AT_FDCWD, private, &ours))
		return errno != ENOENT;
	return ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

/* Returns 1 if the file is private by its name. */
static ssize_t run_scan(void *ctx)
{
	struct scan *scan = ctx;
	struct fin_http_private_files *files = scan->file->files->private_files;
	int err;

	scan->began_at = time(NULL);
	err = fin_http_private_files_refresh(files);
	for (size_t i = 0; i < files->nr_paths && scan->root >= 0 && !err; i++) {
		if (is_named_after(scan->root, scan->file->path, files->paths[i]))
			return 1;
	}
	return err;
}

static void scanned(void *ctx, ssize_t result)
{
	struct scan scan = *(struct scan *)ctx;
	struct files *files = scan.file->files;

	fin_block_put(files->loop, ctx);
	if (scan.root >= 0)
		close_file(files->loop, scan.root);
	if (result >= 0) {
		files->private_time = scan.began_at;
		files->private_due_ns = fin_now() + REFRESH_NS;
		result = result || is_private(files->private_files, &scan.file->status) ? -ENOENT :
											  0;
	}
	scan.done(scan.file, (int)result);
}

/* The scan has its own copy of the root, because the route's may be replaced meanwhile. */
static void start_scan(struct open_file *file, bool checks_name,
		       void (*done)(struct open_file *file, int error))
{
	struct scan *scan = fin_block_get(file->loop, sizeof(*scan));
	int root = file->files->root.fd;
	fin_op op = 0;

	if (!scan) {
		done(file, -ENOMEM);
		return;
	}
	*scan = (struct scan){ .file = file, .done = done, .root = -1 };
	if (checks_name) {
		scan->root = fcntl(root, F_DUPFD_CLOEXEC, 0);
		if (scan->root < 0)
			op = root < 0 ? root : -errno;
	}
	op = op ?: fin_work(file->loop, run_scan, scanned, scan);
	if (op < 0)
		scanned(scan, op);
}

/* A file that was made or renamed since the last scan may have taken a private path. */
static bool may_be_new(const struct open_file *file)
{
	return file->status.stx_ctime.tv_sec + 1 >= file->files->private_time ||
	       fin_loop_now(file->loop) >= file->files->private_due_ns;
}

static bool has_private_name(const struct open_file *file)
{
	const struct fin_http_private_files *files = file->files->private_files;

	for (size_t i = 0; i < files->nr_paths; i++) {
		if (is_copy_name(name_in(file->path), name_in(files->paths[i])))
			return true;
	}
	return false;
}

static bool needs_scan(const struct open_file *file)
{
	return file->files->private_files->nr_paths && (has_private_name(file) || may_be_new(file));
}

/* Whether another check of a file would pass at once. */
bool private_files_still_allow(const struct open_file *file)
{
	return !needs_scan(file) && !is_private(file->files->private_files, &file->status);
}

/*
 * @done gets 0 if the file may be served, -ENOENT if it is private, or another error. It is usually
 * called before this returns.
 */
void private_files_check(struct open_file *file, void (*done)(struct open_file *file, int error))
{
	const struct fin_http_private_files *files = file->files->private_files;

	if (needs_scan(file))
		start_scan(file, has_private_name(file), done);
	else
		done(file, is_private(files, &file->status) ? -ENOENT : 0);
}
