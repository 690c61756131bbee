// SPDX-License-Identifier: MIT
/*
 * store DIRECTORY [ADDRESS:PORT] - an object store over HTTP, with PUT, ranged GET and DELETE.
 *
 * An upload goes to a file with no name, so a crash or a failure leaves nothing of it. It is
 * acknowledged once it is on storage as DIRECTORY/objects/NAME.
 *
 * DIRECTORY/journal is a write-ahead log for incremental backups. An object changes only after its
 * name is on storage there. So in any snapshot of the directory, even after a crash, the journal's
 * new lines name every object that has changed. Requests that arrive together share one sync of it.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <finloop/finloop.h>
#include <finloop/http_server.h>

#define MAX_OBJECT	(UINT64_C(5) << 30)
#define JOURNAL_RESERVE (256 << 10)

struct request {
	struct fin_exchange *exchange;
	const struct fin_http_head *head;
	int fd;
	char name[NAME_MAX + 2];
};

static struct fin_loop *loop;
static struct fin_log *journal;
static int objects, journal_fd;
static off_t journal_len;

static void finish(struct request *req, int status)
{
	fin_exchange_reply(req->exchange, status, NULL);
	if (req->fd >= 0)
		fin_fs_close(loop, req->fd, NULL, NULL);
	free(req);
}

/* Takes the result of a step, or of starting one. An error ends the request. */
static bool check(struct request *req, int64_t result)
{
	if (result >= 0)
		return true;
	if (result == -ENOENT && strcmp(req->head->method, "PUT") != 0) {
		finish(req, 404);
	} else if (result == -EMSGSIZE) {
		finish(req, 413);
	} else {
		fprintf(stderr, "store: %s: %s\n", req->name, fin_strerror(result));
		finish(req, result == -ENOSPC || result == -EDQUOT ? 507 : 500);
	}
	return false;
}

static void write_ahead(struct request *req, fin_result_cb then)
{
	char line[sizeof("DELETE \n") + NAME_MAX];
	int len = snprintf(line, sizeof(line), "%s %s\n", req->head->method, req->name);

	journal_len += len;
	if (check(req, fin_log_write(journal, line, len)))
		check(req, fin_log_flush(journal, true, then, req));
}

static void acknowledge(void *req, ssize_t result)
{
	if (check(req, result))
		finish(req, 204);
}

static void put_logged(void *ctx, ssize_t result)
{
	struct request *req = ctx;

	if (check(req, result))
		check(req, fin_fs_publish(loop, req->fd, objects, req->name, 0, acknowledge, req));
}

static void put_received(void *req, ssize_t result)
{
	if (check(req, result))
		write_ahead(req, put_logged);
}

static void put_opened(void *ctx, ssize_t fd)
{
	struct request *req = ctx;

	req->fd = (int)fd;
	if (check(req, fd))
		check(req,
		      fin_exchange_pump(req->exchange, req->fd, 0, MAX_OBJECT, put_received, req));
}

static void put_reserved(void *req, ssize_t result)
{
	if (result == -EOPNOTSUPP || check(req, result))
		check(req, fin_fs_openat(loop, objects, ".", O_TMPFILE | O_WRONLY, 0666, put_opened,
					 req));
}

static void put(struct request *req)
{
	/* A partial PUT would replace the whole object with the part. */
	if (fin_http_find_header(req->head, "Content-Range")) {
		finish(req, 400);
		return;
	}
	/* Uploads leave room for the journal, so that a DELETE can be logged on a full disk. */
	check(req, fin_fs_fallocate(loop, journal_fd, FALLOC_FL_KEEP_SIZE, journal_len,
				    JOURNAL_RESERVE, put_reserved, req));
}

static void delete_unlinked(void *req, ssize_t result)
{
	if (check(req, result))
		check(req, fin_fs_fsync(loop, objects, acknowledge, req));
}

static void delete_logged(void *ctx, ssize_t result)
{
	struct request *req = ctx;

	if (check(req, result))
		check(req, fin_fs_unlinkat(loop, objects, req->name, 0, delete_unlinked, req));
}

/* Only what exists is logged, since the journal's reserve is for requests that free some room. */
static void delete_found(void *req, ssize_t result)
{
	if (check(req, result))
		write_ahead(req, delete_logged);
}

static void get_measured(void *ctx, const struct statx *st, int error)
{
	struct request *req = ctx;
	const char *wanted = fin_http_find_header(req->head, "Range");
	struct fin_http_header headers[3] = { { "Accept-Ranges", "bytes" } };
	char text[FIN_HTTP_RANGE_MAX];
	struct fin_http_range range;
	int status;

	if (!check(req, error) || !check(req, S_ISREG(st->stx_mode) ? 0 : -ENOENT))
		return;
	/* Objects have no validators, so no If-Range matches. */
	if (fin_http_find_header(req->head, "If-Range") || !strcmp(req->head->method, "HEAD"))
		wanted = NULL;
	status = fin_http_range_parse(&range, wanted, st->stx_size);
	if (status != 200)
		headers[1] = (struct fin_http_header){
			"Content-Range", fin_http_range_format(&range, st->stx_size, text)
		};
	fin_exchange_respond_file(req->exchange,
				  FIN_OPTS(fin_http_response, .status = status, .headers = headers,
					   .body_len = range.len),
				  req->fd, (int64_t)range.start);
	free(req);
}

static void get_opened(void *ctx, ssize_t fd)
{
	struct request *req = ctx;

	req->fd = (int)fd;
	if (check(req, fd))
		check(req, fin_fs_fstat(loop, req->fd, get_measured, req));
}

/* A name is one file and one line of the journal. Hidden names are left to fin_fs_publish(). */
static bool is_valid(const char *name)
{
	for (const char *c = name; *c; c++) {
		if (*c == '/' || iscntrl((unsigned char)*c))
			return false;
	}
	return name[0] && name[0] != '.';
}

static void on_request(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	struct request *req = malloc(sizeof(*req));

	if (!req) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	*req = (struct request){ .exchange = exchange, .head = head, .fd = -1 };
	if (fin_url_decode_path(head->target, req->name, sizeof(req->name)) || !is_valid(req->name))
		finish(req, 400);
	else if (!strcmp(head->method, "GET") || !strcmp(head->method, "HEAD"))
		check(req,
		      fin_fs_open_beneath(loop, objects, req->name, O_RDONLY, 0, get_opened, req));
	else if (!strcmp(head->method, "PUT"))
		put(req);
	else if (!strcmp(head->method, "DELETE"))
		check(req, fin_fs_accessat(loop, objects, req->name, F_OK, 0, delete_found, req));
	else
		finish(req, 501);
}

/* This runs before the loop does, so it may block. */
static int open_store(const char *path)
{
	int dir = open(path, O_RDONLY | O_DIRECTORY);
	char last;
	int err;

	if (dir < 0 || (mkdirat(dir, "objects", 0777) && errno != EEXIST))
		return -errno;
	objects = openat(dir, "objects", O_RDONLY | O_DIRECTORY);
	if (objects < 0)
		return -errno;
	journal_fd = openat(dir, "journal", O_RDWR | O_CREAT, 0666);
	if (journal_fd < 0 || fsync(dir) || close(dir))
		return -errno;
	/* Drop a record that a crash has torn. Its change was never made. */
	journal_len = lseek(journal_fd, 0, SEEK_END);
	while (pread(journal_fd, &last, 1, journal_len - 1) == 1 && last != '\n') {
		if (ftruncate(journal_fd, --journal_len))
			return -errno;
	}
	err = fin_log_new(loop, &journal, NULL);
	if (err)
		return err;
	return fin_log_adopt(journal, journal_fd);
}

static void on_signal(void *server, int signo)
{
	fin_http_server_drain(server, NULL, NULL);
}

static int serve(const char *where)
{
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_http_server *server;
	struct fin_signal *signal;
	struct fin_addr addr;
	const struct fin_http_server_opts *opts =
		FIN_OPTS(fin_http_server_opts, .on_request = on_request, .max_body = MAX_OBJECT);
	int err;

	err = fin_addr_parse(&addr, where);
	if (err)
		return err;
	err = fin_http_listen(loop, &server, &addr, opts);
	if (err)
		return err;
	err = fin_signal_new(loop, &signal, SIGTERM, on_signal, server);
	if (err)
		return err;
	fin_on_close(server, fin_close, signal);
	fin_http_server_addr(server, &addr);
	printf("listening on http://%s\n", fin_addr_format(&addr, text));
	fflush(stdout);
	return fin_loop_run(loop, FIN_RUN_DEFAULT);
}

int main(int argc, char **argv)
{
	const char *subject = argv[1];
	int err;

	if (argc < 2 || argc > 3 || subject[0] == '-') {
		fputs("usage: store DIRECTORY [ADDRESS:PORT]\n", stderr);
		return 2;
	}
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	err = open_store(subject);
	if (err)
		goto out;
	subject = argc > 2 ? argv[2] : "127.0.0.1:8080";
	err = serve(subject);
out:
	if (err)
		fprintf(stderr, "store: %s: %s\n", subject, fin_strerror(err));
	fin_loop_close(loop);
	return err != 0;
}
