// SPDX-License-Identifier: MIT
/*
 * A log's output: opening it, writing batches to it, and syncing and closing it.
 *
 * A full disk must damage no record of any writer. Linux cannot check where a file ends and change
 * that end in one step, and other writers may know nothing of any lock. So a file is never truncated.
 * Instead its space is reserved before each write, and a record for which there is none is not begun.
 *
 * A record can still be cut, as on a file system that cannot reserve. Its fragment is completed
 * before anything else is written. In a text file where that fails, or that has other writers, the
 * fragment is made a line of its own, by a change to its own last byte.
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "log/output.h"
#include "util/sync.h"

#define MAX_LINKS      8
#define RETRY_PAUSE_MS 10
#define MAX_SLACK      (1 << 20)

static enum output_kind kind_of(int fd, mode_t mode)
{
	socklen_t len = sizeof(int);
	int type;

	if (S_ISREG(mode))
		return OUTPUT_FILE;
	if (S_ISSOCK(mode) && !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &len) &&
	    type != SOCK_STREAM)
		return OUTPUT_DATAGRAM;
	return OUTPUT_STREAM;
}

/* AT_STATX_DONT_SYNC keeps this from waiting for a file server, so the loop can call it. */
static int take_descriptor(struct output *out, int fd, bool inherited)
{
	const unsigned int wanted = STATX_TYPE | STATX_INO | STATX_SIZE;
	int flags = fcntl(fd, F_GETFL);
	struct statx st;

	if (flags < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &st))
		return -errno;
	if ((flags & O_ACCMODE) == O_RDONLY)
		return -EBADF;
	if (S_ISREG(st.stx_mode))
		flags |= O_APPEND;
	if (!inherited)
		flags &= ~O_NONBLOCK;
	if ((S_ISREG(st.stx_mode) || !inherited) && fcntl(fd, F_SETFL, flags))
		return -errno;
	*out = NO_OUTPUT;
	out->fd = fd;
	out->kind = kind_of(fd, st.stx_mode);
	out->dev = makedev(st.stx_dev_major, st.stx_dev_minor);
	out->ino = st.stx_ino;
	out->size = (off_t)st.stx_size;
	out->inherited = inherited;
	out->is_storage = S_ISREG(st.stx_mode) || S_ISBLK(st.stx_mode);
	out->name_unsynced = S_ISREG(st.stx_mode);
	return 0;
}

int output_adopt(struct output *out, int fd)
{
	return take_descriptor(out, fd, true);
}

/* Returns the descriptor that @path names, or -1. */
static int parse_descriptor(const char *path)
{
	static const char *const dirs[] = { "/dev/fd/", "/proc/self/fd/" };

	if (!strcmp(path, "/dev/stdout"))
		return STDOUT_FILENO;
	if (!strcmp(path, "/dev/stderr"))
		return STDERR_FILENO;
	for (size_t i = 0; i < ARRAY_SIZE(dirs); i++) {
		size_t len = strlen(dirs[i]);
		char *end;
		long fd;

		if (strncmp(path, dirs[i], len) != 0 || !isdigit((unsigned char)path[len]))
			continue;
		fd = strtol(path + len, &end, 10);
		if (!*end && fd <= INT_MAX)
			return (int)fd;
	}
	return -1;
}

/* The same through symbolic links, since container images link log files to /dev/stdout. */
static int find_descriptor(const char *path)
{
	char name[PATH_MAX], target[PATH_MAX];

	snprintf(name, sizeof(name), "%s", path);
	for (int links = 0; links < MAX_LINKS && parse_descriptor(name) < 0; links++) {
		ssize_t len = readlink(name, target, sizeof(target));
		char *slash = strrchr(name, '/');
		size_t kept;

		if (len <= 0)
			return -1;
		kept = slash && target[0] != '/' ? (size_t)(slash + 1 - name) : 0;
		if (kept + len >= sizeof(name))
			return -1;
		memcpy(name + kept, target, len);
		name[kept + len] = '\0';
	}
	return parse_descriptor(name);
}

/* An eventfd and its like have no file type, and are no output. */
static bool is_writable(int fd)
{
	int flags = fcntl(fd, F_GETFL);
	struct stat st;

	return flags >= 0 && (flags & O_ACCMODE) != O_RDONLY && !fstat(fd, &st) &&
	       (st.st_mode & S_IFMT);
}

/* The kernel may refuse a link whose text names a descriptor. Without /proc it finds no file. */
static bool leads_to(const char *path, int fd, int open_error)
{
	struct stat named, file;

	if (open_error == -ENOENT || parse_descriptor(path) == fd)
		return true;
	return !stat(path, &named) && !fstat(fd, &file) && is_same_file(&named, &file);
}

/*
 * Linux opens /dev/stdout and its like afresh, which it refuses for a socket and for another
 * user's pipe, terminal or file. A copy of the descriptor works for all of those.
 */
static int copy_descriptor(const char *path, int open_error)
{
	int fd = find_descriptor(path);

	if (fd < 0 || !is_writable(fd) || !leads_to(path, fd, open_error))
		return open_error;
	fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return fd < 0 ? -errno : fd;
}

int output_open(struct output *out, const char *path, mode_t mode)
{
	/* O_NONBLOCK is for the open alone, which must not wait for a FIFO's reader. */
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
		      mode);
	bool inherited = fd < 0;
	int err;

	if (inherited)
		fd = copy_descriptor(path, -errno);
	if (fd < 0)
		return fd;
	err = take_descriptor(out, fd, inherited);
	if (err)
		close(fd);
	return err;
}

static size_t record_len(const struct fragment *fragment)
{
	return record_start(fragment->batch, fragment->record + 1) -
	       record_start(fragment->batch, fragment->record);
}

/* Returns -1 on failure. Asking for the times too, as fstat() does, would make NFS flush. */
static off_t file_size(int fd)
{
	struct statx st;

	return statx(fd, "", AT_EMPTY_PATH, STATX_SIZE, &st) ? -1 : (off_t)st.stx_size;
}

/* Returns a positive count, or an error. */
static ssize_t write_some(struct output *out, const char *data, size_t len)
{
	for (bool polled = false;; polled = true) {
		ssize_t written = write(out->fd, data, len);

		if (written > 0) {
			out->unsynced = out->is_storage;
			out->size += out->size < 0 ? 0 : written;
			return written;
		}
		if (!written)
			return -EIO;
		if (errno == EINTR)
			continue;
		if (errno != EAGAIN || out->kind == OUTPUT_FILE)
			return -errno;
		/* Some devices always poll as ready. */
		if (polled)
			poll(NULL, 0, RETRY_PAUSE_MS);
		poll(&(struct pollfd){ .fd = out->fd, .events = POLLOUT }, 1, -1);
	}
}

static bool fragment_is_last(const struct output *out)
{
	return out->fragment.file_end >= 0 && file_size(out->fd) == out->fragment.file_end;
}

static bool must_end_line(const struct output *out)
{
	return out->kind == OUTPUT_FILE && out->fragment.batch->is_text &&
	       (out->has_other_writers || !fragment_is_last(out));
}

/*
 * This needs no space. It needs a second descriptor, because O_APPEND overrides any offset. It is
 * only for a fragment that was just written: a rotation may since have truncated an older one away.
 */
static bool end_line_in_place(struct output *out)
{
	off_t end = out->fragment.own_end;
	char path[32];
	bool ended;
	int fd;

	if (end < 0)
		return false;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", out->fd);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	ended = file_size(fd) >= end && pwrite(fd, "\n", 1, end - 1) == 1;
	close(fd);
	if (ended)
		out->fragment.batch = NULL;
	return ended;
}

static int append_newline(struct output *out)
{
	ssize_t result = write_some(out, "\n", 1);

	if (result < 0)
		return (int)result;
	out->fragment.batch = NULL;
	return 0;
}

/* A pipe keeps a write apart from others only up to PIPE_BUF, so long text goes in whole lines. */
static size_t piece_len(const struct output *out, const char *data, size_t len)
{
	const char *newline;

	if (out->kind != OUTPUT_STREAM || len <= PIPE_BUF)
		return len;
	newline = memrchr(data, '\n', PIPE_BUF);
	return newline ? (size_t)(newline + 1 - data) : len;
}

/* Behind another writer's bytes a line can still be ended, but other records are past mending. */
static int check_fragment_is_last(struct output *out)
{
	off_t size = file_size(out->fd);

	if (size < 0 || size == out->fragment.file_end) {
		out->fragment.own_end = size;
		return size < 0 ? -errno : 0;
	}
	out->has_other_writers = true;
	if (!out->fragment.batch->is_text)
		out->fragment.batch = NULL;
	return -EIO;
}

/*
 * Returns 0 if the record is whole now. The fragment may outlast an error. Another writer can come
 * between a check and the write, so the last write is checked too.
 */
static int complete_record(struct output *out)
{
	struct fragment *fragment = &out->fragment;
	size_t start = record_start(fragment->batch, fragment->record);
	size_t len = record_len(fragment);

	for (;;) {
		const char *rest = fragment->batch->data + start + fragment->written;
		int err = out->kind == OUTPUT_FILE ? check_fragment_is_last(out) : 0;
		ssize_t written;

		if (err)
			return err;
		if (fragment->written == len)
			break;
		written = write_some(out, rest, piece_len(out, rest, len - fragment->written));
		if (written < 0)
			return (int)written;
		fragment->written += written;
		fragment->file_end += written;
	}
	fragment->batch = NULL;
	return 0;
}

/* Try again to get rid of an earlier batch's fragment. Returns an error if it is still there. */
static int mend_old_fragment(struct output *out)
{
	int err;

	if (!out->fragment.batch)
		return 0;
	err = must_end_line(out) ? append_newline(out) : complete_record(out);
	return out->fragment.batch ? err : 0;
}

/* Where the write that was just made has ended, or -1 if that cannot be known. */
static off_t end_of_write(struct output *out)
{
	off_t position;

	/* If the file has grown by our bytes alone, they are its end. */
	if (out->size >= 0 && file_size(out->fd) == out->size)
		return out->size;
	out->has_other_writers = true;
	position = lseek(out->fd, 0, SEEK_CUR);
	/* Whoever shares the position may have moved it on, unless it is the least possible. */
	return !out->inherited || position == out->size ? position : -1;
}

static void check_for_other_writers(struct output *out)
{
	off_t size = file_size(out->fd);

	if (out->size >= 0 && size != out->size)
		out->has_other_writers = true;
	/* A truncation frees the space beyond the end too. */
	if (size < out->size)
		out->reserved = 0;
	out->size = size;
}

/* Fails only for lack of space. A file that cannot reserve it is written all the same. */
static int reserve_up_to(struct output *out, off_t end)
{
	off_t start = out->reserved > out->size ? out->reserved : out->size;

	if (TEMP_FAILURE_RETRY(fallocate(out->fd, FALLOC_FL_KEEP_SIZE, start, end - start)) &&
	    (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
		return -errno;
	out->reserved = end;
	return 0;
}

/*
 * Make sure that the file can take @len more bytes of @batch.
 *
 * The writers of a shared file leave a margin, because others may be between this check and their
 * write. Space is reserved ahead, so that few writes need a call. Both grow with the file, because
 * what is left over can never be given back safely.
 */
static int make_room(struct output *out, const struct log_batch *batch, size_t len)
{
	off_t slack = (off_t)min_size(out->size / 8, MAX_SLACK);
	off_t margin = out->has_other_writers ? slack + 2 * (off_t)batch->len : 0;
	off_t end = out->size + (off_t)len + margin;
	struct rlimit limit;

	if (out->size < 0)
		return 0;
	if (!getrlimit(RLIMIT_FSIZE, &limit) && (rlim_t)end > limit.rlim_cur)
		return -EFBIG;
	if (end <= out->reserved || !reserve_up_to(out, end + slack))
		return 0;
	return reserve_up_to(out, end);
}

/* A file takes the rest of the batch, or else the largest half, quarter and so on that fits. */
static ssize_t file_write_len(struct output *out, struct log_batch *batch, size_t record)
{
	check_for_other_writers(out);
	for (size_t count = batch->nr_records - record;; count /= 2) {
		size_t len = record_start(batch, record + count) - record_start(batch, record);
		int err = make_room(out, batch, len);

		if (!err)
			return (ssize_t)len;
		if (count == 1)
			return err;
	}
}

/* How much to write at once, from the start of @record, or an error. */
static ssize_t write_len(struct output *out, struct log_batch *batch, size_t record)
{
	size_t start = record_start(batch, record), next = record + 1;

	if (out->kind == OUTPUT_FILE)
		return file_write_len(out, batch, record);
	while (out->kind == OUTPUT_STREAM && next < batch->nr_records &&
	       record_start(batch, next + 1) - start <= PIPE_BUF)
		next++;
	return (ssize_t)piece_len(out, batch->data + start, record_start(batch, next) - start);
}

/* Returns 1 if the record can be written again, or an error. */
static int end_new_line(struct output *out)
{
	bool lacks_only_newline = out->fragment.written + 1 == record_len(&out->fragment);

	if (end_line_in_place(out))
		return 1;
	/* The newline may have made the record whole, and it must not be there twice. */
	return append_newline(out) ?: lacks_only_newline ? -EIO : 1;
}

/* Returns 0 if the record is whole, 1 if it has to be written again, or an error. */
static int mend_new_fragment(struct output *out)
{
	bool is_file = out->kind == OUTPUT_FILE;
	off_t end = is_file ? end_of_write(out) : -1;
	int err;

	/* A file can have the least possible size only if the fragment is its end. */
	out->fragment.file_end = end >= 0 ? end : out->size;
	out->fragment.own_end = end;
	if (must_end_line(out))
		return end_new_line(out);
	err = complete_record(out);
	if (is_file && out->fragment.batch && out->fragment.batch->is_text)
		end_new_line(out);
	return err;
}

/* Write from *@record on, and advance it past the records that are whole in the output. */
static int write_records(struct output *out, struct log_batch *batch, size_t *record)
{
	size_t start = record_start(batch, *record), end;
	ssize_t len = write_len(out, batch, *record);
	ssize_t written = len < 0 ? len : write_some(out, batch->data + start, len);
	int result;

	if (written < 0)
		return (int)written;
	end = start + written;
	while (*record < batch->nr_records && record_start(batch, *record + 1) <= end)
		++*record;
	if (record_start(batch, *record) == end)
		return 0;

	out->fragment = (struct fragment){
		.batch = batch,
		.record = *record,
		.written = end - record_start(batch, *record),
	};
	result = mend_new_fragment(out);
	*record += !result;
	return result < 0 ? result : 0;
}

/* Returns an error if any record is lost. out->fragment may point into @batch afterwards. */
int output_write(struct output *out, struct log_batch *batch)
{
	int first_error = mend_old_fragment(out);

	if (first_error)
		return first_error;
	for (size_t record = 0; record < batch->nr_records;) {
		size_t first = record;
		int err = write_records(out, batch, &record);

		batch->nr_written += record - first;
		if (err && out->kind != OUTPUT_DATAGRAM)
			return err;
		/* A datagram that is refused, as for its size, says nothing about the next. */
		if (err)
			record++;
		first_error = first_error ?: err;
	}
	return first_error;
}

/*
 * A sync of the whole file system can take long, and most logs never ask for durability. So a rotation
 * leaves that to the next output, which makes it only for a durable flush.
 */
static int sync_names(struct output *out)
{
	int err = 0;

	if (out->has_successor) {
		if (out->name_unsynced && sync_directory_of(out->fd))
			out->owes_syncfs = true;
		return 0;
	}
	if (out->owes_syncfs)
		err = sync_file_system(out->fd);
	else if (out->name_unsynced)
		err = sync_name(out->fd);
	if (!err)
		out->name_unsynced = out->owes_syncfs = false;
	return err;
}

/* A sync that fails leaves the pages marked clean, so another would prove nothing about them. */
int output_sync(struct output *out)
{
	int err = out->unsynced && fdatasync(out->fd) ? -errno : 0;

	out->unsynced = false;
	return err ? err : sync_names(out);
}

/* Settle which names the close has to sync. @next is to follow @out, or is NO_OUTPUT. */
void output_prepare_close(struct output *out, const struct output *next)
{
	/* No flush follows the last close, and a name can cost a sync of the whole file system. */
	if (next->fd < 0)
		out->name_unsynced = out->owes_syncfs = false;
	/* Only a regular file starts with a name to sync. */
	out->has_successor = next->name_unsynced && next->dev == out->dev;
}

/* No later flush can reach this output, so it is synced. Some file systems fail only the close. */
int output_close(struct output *out)
{
	int err;

	mend_old_fragment(out);
	err = out->unsynced || out->owes_syncfs ? output_sync(out) : 0;
	if (close(out->fd) && !err)
		err = -errno;
	out->fd = -1;
	return err;
}

/*
 * Put @next in the place of @out, which has been closed. If the same file was opened again, a
 * fragment at its end is still in the way.
 */
void output_switch(struct output *out, struct output *next)
{
	if (next->dev == out->dev && next->ino == out->ino) {
		next->fragment = out->fragment;
		next->size = out->size;
		next->has_other_writers = out->has_other_writers;
	}
	next->owes_syncfs = out->has_successor && out->owes_syncfs;
	*out = *next;
	*next = NO_OUTPUT;
}
