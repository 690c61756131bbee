// SPDX-License-Identifier: MIT
/*
 * follow FILE - print what is appended to a file, across rotations, like tail -F.
 * docs/monitor.md says what it can and cannot guarantee.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <finloop/finloop.h>

/* Each read repeats this much of the last. If that has changed, the file was truncated. */
#define OVERLAP 1024

/* The files that the path has named, oldest first. Only the first is being printed. */
static struct file {
	struct file *next;
	int fd;
	int64_t offset; /* All before it has been printed or skipped. */
	bool is_complete;
} * files, **last = &files;

static struct fin_loop *loop;
static const char *path;
static char buf[64 << 10], seen[OVERLAP];
static size_t seen_len;
static bool is_ready, is_busy, has_news;

static void read_more(void);

static void check(int64_t result, const char *what)
{
	if (result >= 0)
		return;
	fprintf(stderr, "follow: %s: %s\n", what, fin_strerror(result));
	exit(1);
}

static size_t overlap(void)
{
	return files->offset < OVERLAP ? (size_t)files->offset : OVERLAP;
}

static void on_written(void *ctx, ssize_t len)
{
	check(fin_fs_write_error(), "output");
	read_more();
}

/* A writer that has begun the next file has finished with this one. */
static void on_peeked(void *ctx, ssize_t len)
{
	check(len, path);
	files->is_complete = len || files->next->next;
	is_busy = false;
	if (files->is_complete || has_news)
		read_more();
}

static void reached_end(void)
{
	struct file *file = files;

	if (file->is_complete) {
		check(fin_fs_close(loop, file->fd, NULL, NULL), path);
		files = file->next;
		free(file);
		seen_len = 0;
		read_more();
	} else if (file->next) {
		check(fin_fs_read(loop, file->next->fd, buf, 1, 0, on_peeked, NULL), path);
	} else if (has_news) {
		read_more();
	} else {
		is_busy = false;
	}
}

static void on_read(void *ctx, ssize_t result)
{
	size_t old = overlap(), len = (size_t)result;

	check(result, path);
	if (len < old || memcmp(buf, seen, seen_len) != 0) {
		fprintf(stderr, "follow: %s: truncated\n", path);
		files->offset = 0;
		seen_len = 0;
		read_more();
		return;
	}
	files->offset += (int64_t)(len - old);
	seen_len = overlap();
	memcpy(seen, buf + len - seen_len, seen_len);
	if (len == old)
		reached_end();
	else
		check(fin_fs_write(loop, STDOUT_FILENO, buf + old, len - old, FIN_POSITION,
				   on_written, NULL),
		      "output");
}

static void read_more(void)
{
	int64_t from = files->offset - (int64_t)overlap();

	is_busy = true;
	has_news = false;
	check(fin_fs_read(loop, files->fd, buf, sizeof(buf), from, on_read, NULL), path);
}

static void on_change(void *ctx, const struct fin_change *change)
{
	if (change->kind == FIN_CHANGE_UNWATCHED)
		fprintf(stderr, "follow: %s: %s\n", path, fin_strerror(change->error));
	else
		check(change->is_folder ? -EISDIR : change->error, path);
	if (change->kind == FIN_CHANGE_READY) {
		fprintf(stderr, "follow: %s: %s\n", path, files ? "following" : "waiting for it");
		is_ready = true;
	}
	if (change->fd >= 0) {
		*last = malloc(sizeof(**last));
		check(*last ? 0 : -ENOMEM, path);
		**last = (struct file){ .fd = change->fd, .offset = is_ready ? 0 : change->size };
		last = &(*last)->next;
	}
	has_news = true;
	if (files && !is_busy)
		read_more();
}

int main(int argc, char **argv)
{
	struct fin_monitor *monitor;

	if (argc != 2) {
		fputs("usage: follow FILE\n", stderr);
		return 2;
	}
	path = argv[1];
	check(fin_loop_new(&loop, NULL), "loop");
	check(fin_monitor_new(loop, &monitor, path, FIN_MONITOR_OPEN, on_change, NULL), path);
	check(fin_loop_run(loop, FIN_RUN_DEFAULT), "loop");
	return 0;
}
