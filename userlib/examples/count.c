// SPDX-License-Identifier: MIT
/*
 * count FILE... - print each file's lines and bytes, as "wc -lc" does.
 *
 * Many files are in flight at once. Cached ones are read on the loop's own thread. With io_uring the
 * rest go to the ring, so the process starts no thread, whatever their size and however cold the disk.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <finloop/finloop.h>

#define IN_FLIGHT 64

struct file {
	const char *name;
	size_t size, lines, bytes;
	int error;
	bool opened, regular;
};

/* Counts one file after another. */
struct reader {
	struct file *file;
	int fd;
	char buf[64 << 10];
};

static struct fin_loop *loop;
static struct file *next_file, *files_end;

static void open_next(struct reader *reader);

static void on_closed(void *ctx, ssize_t result)
{
	open_next(ctx);
}

static void finish(struct reader *reader, ssize_t error)
{
	reader->file->error = (int)error;
	if (fin_fs_close(loop, reader->fd, on_closed, reader) < 0) {
		close(reader->fd);
		open_next(reader);
	}
}

static void on_read(void *ctx, ssize_t len);

static void read_more(struct reader *reader)
{
	fin_op op = fin_fs_read(loop, reader->fd, reader->buf, sizeof(reader->buf), FIN_POSITION,
				on_read, reader);

	if (op < 0)
		finish(reader, op);
}

static void on_read(void *ctx, ssize_t len)
{
	struct reader *reader = ctx;
	const char *at = reader->buf;

	if (len <= 0) {
		finish(reader, len);
		return;
	}
	reader->file->bytes += len;
	for (; (at = memchr(at, '\n', reader->buf + len - at)); at++)
		reader->file->lines++;
	read_more(reader);
}

static void on_open(void *ctx, ssize_t fd)
{
	struct reader *reader = ctx;
	struct stat st;

	if (fd < 0) {
		reader->file->error = (int)fd;
		open_next(reader);
		return;
	}
	reader->fd = (int)fd;
	reader->file->opened = true;
	reader->file->regular = !fstat(reader->fd, &st) && S_ISREG(st.st_mode);
	if (reader->file->regular)
		reader->file->size = st.st_size;
	read_more(reader);
}

static void open_next(struct reader *reader)
{
	while (next_file < files_end) {
		struct file *file = reader->file = next_file++;
		const char *path = strcmp(file->name, "-") ? file->name : "/dev/stdin";
		fin_op op = fin_fs_open(loop, path, O_RDONLY, 0, on_open, reader);

		if (op > 0)
			return;
		file->error = (int)op;
	}
}

/* wc sizes its columns by the regular files' total, and allows seven digits for anything else. */
static int column_width(const struct file *files)
{
	size_t bytes = 0;
	int least = 1, digits;

	for (const struct file *file = files; file < files_end; file++) {
		if (file->regular)
			bytes += file->size;
		else if (file->opened)
			least = 7;
	}
	digits = snprintf(NULL, 0, "%zu", bytes);
	return digits > least ? digits : least;
}

static int print_counts(const struct file *files)
{
	int width = column_width(files), status = 0;
	size_t lines = 0, bytes = 0;

	for (const struct file *file = files; file < files_end; file++) {
		if (file->error) {
			fflush(stdout);
			fprintf(stderr, "count: %s: %s\n", file->name, fin_strerror(file->error));
			status = 1;
		}
		if (file->opened)
			printf("%*zu %*zu %s\n", width, file->lines, width, file->bytes,
			       file->name);
		lines += file->lines;
		bytes += file->bytes;
	}
	if (files_end - files > 1)
		printf("%*zu %*zu total\n", width, lines, width, bytes);
	return fflush(stdout) ? 1 : status;
}

int main(int argc, char **argv)
{
	static struct reader readers[IN_FLIGHT];
	long spare_fds = sysconf(_SC_OPEN_MAX) / 2;
	struct file *files;
	int err;

	if (argc < 2) {
		fprintf(stderr, "usage: count FILE...\n");
		return 2;
	}
	files = calloc(argc - 1, sizeof(*files));
	err = files ? fin_loop_new(&loop, NULL) : -ENOMEM;
	if (err) {
		fprintf(stderr, "count: %s\n", fin_strerror(err));
		free(files);
		return 1;
	}
	for (int i = 1; i < argc; i++)
		files[i - 1].name = argv[i];
	next_file = files;
	files_end = files + argc - 1;

	for (int i = 0; i < IN_FLIGHT && i < spare_fds; i++)
		open_next(&readers[i]);
	fin_loop_run(loop, FIN_RUN_DEFAULT);
	fin_loop_close(loop);

	err = print_counts(files);
	free(files);
	return err;
}
