// SPDX-License-Identifier: MIT
/* Counting requests, and logging them in the "combined" format with the duration and any error. */
#include <inttypes.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/serve/serve.h"

#define FIXED_PARTS_SIZE 512

#define OPEN_FLAGS (O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)

/* The log as root opened it for --user, until the workers have their copies; or -1. */
static int roots_fd = -1;

static void note_failure(void *ctx, ssize_t result)
{
	if (result < 0)
		complain("--access-log %s: %s", config.access_log, fin_strerror(result));
}

static void count_lost(void *ctx, ssize_t nr_records)
{
	fin_counter_add(worker.counts.log_failures, nr_records);
}

static ssize_t note_private_files(void *unused)
{
	return fin_http_private_files_refresh(config.files.private_files);
}

/* Mark the new file as private now, while it still has the log's name. */
static void opened(void *ctx, ssize_t result)
{
	if (result < 0)
		complain("--access-log %s: %s: going on with the file that was open",
			 config.access_log, fin_strerror(result));
	else if (config.root)
		note_failure(NULL, fin_work(worker.loop, note_private_files, note_failure, NULL));
}

void access_log_reopen(void *unused)
{
	note_failure(NULL, fin_log_open(worker.log, config.access_log, opened, NULL));
}

/* O_NOFOLLOW would apply only to the last name in the path. */
static int open_without_links(int flags, mode_t mode)
{
	struct open_how how = { .flags = flags, .mode = mode, .resolve = RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, AT_FDCWD, config.access_log, &how, sizeof(how));
}

/*
 * The user may be able to write to a directory on the log's path, and to put a link there. So root
 * follows no link, and gives away only a file that it has just made. What root does not open is
 * left for the user to open.
 */
void access_log_open_as_root(void)
{
	struct stat st;
	int fd;

	if (!config.user || !logs_to_file())
		return;
	fd = open_without_links(OPEN_FLAGS | O_CREAT | O_EXCL, 0644);
	if (fd >= 0 && user_give_file(fd))
		die(EXIT_FAILURE, "--access-log %s: cannot give it to --user %s: %s",
		    config.access_log, config.user, strerror(errno));
	if (fd < 0 && !lstat(config.access_log, &st) && S_ISREG(st.st_mode))
		fd = open_without_links(OPEN_FLAGS, 0);
	if (fd < 0)
		return;
	if (!fstat(fd, &st) && S_ISREG(st.st_mode) && st.st_nlink == 1 &&
	    !fcntl(fd, F_SETFL, O_APPEND))
		roots_fd = fd;
	else
		close(fd);
}

static void note_result(void *ctx, ssize_t result)
{
	*(int *)ctx = (int)result;
}

/* A log takes some outputs that open() refuses, such as /dev/stdout when that is a socket. */
static int try_access_log(void)
{
	struct fin_loop *loop;
	struct fin_log *log;
	int err = fin_loop_new(&loop, NULL);
	fin_op op;

	if (err)
		die(EXIT_FAILURE, "%s", fin_strerror(err));
	err = fin_log_new(loop, &log, NULL);
	op = err ?: fin_log_open(log, config.access_log, note_result, &err);
	fin_loop_close(loop);
	return op < 0 ? (int)op : err;
}

void access_log_check(void)
{
	int fd, err;

	if (!logs_to_file() || roots_fd >= 0)
		return;
	fd = open(config.access_log, OPEN_FLAGS | O_CREAT, 0644);
	err = fd < 0 ? try_access_log() : 0;
	if (err)
		die(EXIT_FAILURE, "--access-log %s: %s: name a file that this user can write",
		    config.access_log, fin_strerror(err));
	/*
	 * A FIFO stays open, because its reader would otherwise see end of file before the workers
	 * open it.
	 */
	if (fd >= 0 && lseek(fd, 0, SEEK_CUR) >= 0)
		close(fd);
}

static int adopt_copy(int fd)
{
	fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno : fin_log_adopt(worker.log, fd);
}

int access_log_start(void)
{
	int err = config.access_log ? fin_log_new(worker.loop, &worker.log,
						  FIN_OPTS(fin_log_opts, .on_error = note_failure,
							   .on_lost = count_lost)) :
				      0;

	if (err || !worker.log)
		return err;
	if (!logs_to_file())
		return adopt_copy(STDOUT_FILENO);
	if (roots_fd >= 0)
		return adopt_copy(roots_fd);
	access_log_reopen(NULL);
	return 0;
}

/* Call this once every worker has started. */
void access_log_started(void)
{
	if (roots_fd >= 0)
		close(roots_fd);
	roots_fd = -1;
}

static const char *time_text(void)
{
	time_t now = time(NULL);
	struct tm tm;

	if (now != worker.log_time)
		strftime(worker.log_time_text, sizeof(worker.log_time_text), "%d/%b/%Y:%T +0000",
			 gmtime_r(&now, &tm));
	worker.log_time = now;
	return worker.log_time_text;
}

static const char *describe(int error)
{
	if (error == -ESTALE || error == -ENODATA)
		return "The file changed while it was sent";
	return error ? fin_strerror(error) : "-";
}

static const char *version_of(const struct fin_http_head *head)
{
	if (head->major_version == 2)
		return " HTTP/2.0";
	return head->minor_version ? " HTTP/1.1" : " HTTP/1.0";
}

static int write_line(const struct fin_http_summary *summary)
{
	const struct fin_http_head *head = summary->head;
	const char *referer = (head ? fin_http_find_header(head, "Referer") : NULL) ?: "-";
	const char *agent = (head ? fin_http_find_header(head, "User-Agent") : NULL) ?: "-";
	size_t theirs = (head ? strlen(head->target) : 0) + strlen(referer) + strlen(agent);
	char *line = fin_block_get(worker.loop, FIXED_PARTS_SIZE + ESCAPED_SIZE(theirs)), *out;
	int err;

	if (!line)
		return -ENOMEM;
	out = line + sprintf(line, "%s - - [%s] \"%s", summary->peer, time_text(),
			     head ? head->method : "-");
	if (head)
		out = stpcpy(put_escaped(stpcpy(out, " "), head->target), version_of(head));
	/* By nginx's convention, 499 means that the client left before any response. */
	out += sprintf(out, "\" %d %" PRIu64 " \"", summary->status ?: 499, summary->body_bytes);
	out = put_escaped(stpcpy(put_escaped(out, referer), "\" \""), agent);
	out += sprintf(out, "\" %.6f \"%s\"\n", (double)summary->duration_ns / 1e9,
		       describe(summary->error));
	err = fin_log_write(worker.log, line, out - line);
	fin_block_put(worker.loop, line);
	return err;
}

static void log_request(const struct fin_http_summary *summary)
{
	int err = write_line(summary);

	if (err)
		count_lost(NULL, 1);
	note_failure(NULL, err);
}

void access_log_add(void *unused, const struct fin_http_summary *summary)
{
	fin_counter_add(worker.counts.responses[summary->status / 100], 1);
	if (worker.log && summary->status != 101)
		log_request(summary);
}

/* A WebSocket is counted when it opens, but logged when it closes, with its bytes and duration. */
void access_log_add_websocket(void *unused, const struct fin_http_summary *summary)
{
	if (worker.log)
		log_request(summary);
}
