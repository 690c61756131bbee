// SPDX-License-Identifier: GPL-2.0
/* The handler for files: deploys, files that change, validators, compressed copies and the fallback. */
#include "files.h"
#include "versions.h"

#define LARGE (8 << 20)

static char contents[LARGE];

static void serve_site(const struct fin_http_files_opts *opts)
{
	MUST(mkdir("site", 0755));
	MUST(fin_http_route_files(router, "/", "site", opts));
}

static void set_mtime(const char *path, time_t seconds)
{
	MUST(utimensat(AT_FDCWD, path, (struct timespec[]){ { seconds, 0 }, { seconds, 0 } }, 0));
}

static void make_dated(const char *path, const char *text, time_t seconds)
{
	file_make(path, text, 0644);
	set_mtime(path, seconds);
}

/* The kernel's times for files move in ticks, of 10 ms at the most. */
static void await_next_tick(void)
{
	usleep(21000);
}

static void copy_header(char value[64], const char *name)
{
	const char *line = strstr(received_text, name);

	CHECK(line && sscanf(line + strlen(name), ": %63[^\r]", value) == 1);
}

TEST_F(handler, what_follows_the_prefix_names_the_file)
{
	MUST(mkdir("site", 0755));
	MUST(mkdir("site/dir", 0755));
	file_make("site/dir/index.html", "index", 0644);
	file_make("site/.env", "secret", 0644);
	file_make("outside", "secret", 0644);
	MUST(symlink("../outside", "site/link"));
	MUST(fin_http_route_files(router, "/static/", "site/", NULL));
	EXPECT_STREQ("index", body_of(fetch_plainly("GET /static/dir/")));
	EXPECT_HAS(fetch_plainly("GET /static/dir?a"), "Location: /static/dir/?a\r\n");
	EXPECT_HAS(fetch_plainly("GET /static"), "Location: /static/\r\n");
	EXPECT_EQ(404, status_of(fetch_plainly("GET /dir/")));
	EXPECT_EQ(404, status_of(fetch_plainly("GET /static/.env")));
	EXPECT_EQ(404, status_of(fetch_plainly("GET /static/link")));
	EXPECT_EQ(405, status_of(fetch_plainly("POST /static/dir/")));
}

static void deploy(const char *directory)
{
	char path[32];

	MUST(mkdir(directory, 0755));
	snprintf(path, sizeof(path), "%s/page", directory);
	file_make(path, directory, 0644);
	MUST(symlink(directory, "next"));
	MUST(rename("next", "current"));
}

TEST_F(handler, a_deploy_that_deletes_the_old_root_at_once_fails_no_request)
{
	deploy("one");
	MUST(fin_http_route_files(router, "/", "current", NULL));
	EXPECT_STREQ("one", body_of(fetch_plainly("GET /page")));
	deploy("two");
	MUST(unlink("one/page"));
	MUST(rmdir("one"));
	EXPECT_STREQ("two", body_of(fetch_plainly("GET /page")));
	deploy("three");
	EXPECT_STREQ("three", body_of(fetch_plainly("GET /page")));
}

/* Begin to fetch a file that is too large for the sockets' buffers. */
static int begin_download(void)
{
	int fd;

	serve_site(NULL);
	pattern_fill(contents, LARGE, 0);
	file_write("site/large", contents, LARGE);
	set_mtime("site/large", 1000);
	await_next_tick();
	fd = ask("GET /large HTTP/1.0\r\n\r\n");
	receive_head(fd);
	return fd;
}

static bool has_drained(int fd, size_t *len)
{
	ssize_t got;

	while ((got = recv(fd, contents + *len, LARGE - *len, MSG_DONTWAIT)) > 0)
		*len += got;
	return !got || errno != EAGAIN;
}

static size_t finish_download(int fd)
{
	size_t len = 0;

	thaw_clock();
	POLL_UNTIL(has_drained(fd, &len));
	RUN_UNTIL(summaries);
	return len;
}

#define MIDDLE 100001

static struct fin_stream *streams[150];

static void narrow_socket(void *ctx, struct fin_exchange *exchange,
			  const struct fin_http_head *head)
{
	struct fin_stream *stream = fin_exchange_stream(exchange);

	MUST(setsockopt(fin_stream_fd(stream), SOL_SOCKET, SO_SNDBUF, &(int){ 4096 }, sizeof(int)));
	streams[requests++] = stream;
	fin_exchange_pass(exchange);
}

/* Returns how many of the clients had the whole file queued for them while they stalled. */
static int stall_and_finish(void)
{
	int clients[COUNT(streams)], whole = 0;

	requests = summaries = 0;
	for (size_t i = 0; i < COUNT(clients); i++) {
		char name[32], request[64];

		/* Under one name the file would be cached, and have a copy that all could share. */
		sprintf(name, "site/%zu", i);
		CHECK(!symlink("middle", name) || errno == EEXIST);
		sprintf(request, "GET /%zu HTTP/1.0\r\n\r\n", i);
		send_text(clients[i] = dial_server(&addr), request);
		receive_head(clients[i]);
	}
	for (size_t i = 0; i < COUNT(clients); i++)
		whole += fin_stream_queued(streams[i]) > 64 << 10;
	for (size_t i = 0; i < COUNT(clients); i++) {
		size_t len = 0;

		memset(contents, 0, MIDDLE);
		POLL_UNTIL(has_drained(clients[i], &len));
		CHECK(len == MIDDLE && pattern_matches(contents, MIDDLE, 0));
		close(clients[i]);
	}
	RUN_UNTIL(summaries == COUNT(clients));
	return whole;
}

TEST_F(routed, only_so_many_stalled_clients_have_a_file_of_middle_size_queued_whole)
{
	MUST(fin_http_route(router, NULL, "/", narrow_socket, NULL));
	serve_site(NULL);
	pattern_fill(contents, MIDDLE, 0);
	file_write("site/middle", contents, MIDDLE);
	MUST(fin_addr_parse(&addr, "unix:socket"));
	MUST(fin_http_server_listen(server, &addr, NULL));
	EXPECT_EQ(128, stall_and_finish());
	EXPECT_EQ(128, stall_and_finish());
}

static void overwrite_middle(void)
{
	CHECK(pwrite(own(MUST(open("site/large", O_WRONLY))), "other", 5, LARGE / 2) == 5);
}

TEST_F(handler, a_file_that_is_overwritten_while_it_is_sent_is_cut_short)
{
	int fd = begin_download();

	overwrite_middle();
	EXPECT_LT(finish_download(fd), LARGE);
	EXPECT_EQ(-ESTALE, summary.error);
}

TEST_F(handler, a_file_that_is_overwritten_is_cut_short_even_if_its_time_is_set_back)
{
	int fd = begin_download();

	overwrite_middle();
	set_mtime("site/large", 1000);
	EXPECT_LT(finish_download(fd), LARGE);
	EXPECT_EQ(-ESTALE, summary.error);
}

TEST_F(handler, a_file_that_is_replaced_by_a_rename_is_finished)
{
	int fd = begin_download();

	file_make("site/new", "other", 0644);
	MUST(rename("site/new", "site/large"));
	EXPECT_EQ(LARGE, finish_download(fd));
	EXPECT_TRUE(pattern_matches(contents, LARGE, 0));
	EXPECT_EQ(0, summary.error);
}

TEST_F(handler, a_file_that_is_moved_aside_is_finished)
{
	int fd = begin_download();

	MUST(rename("site/large", "site/large.old"));
	EXPECT_EQ(LARGE, finish_download(fd));
	EXPECT_EQ(0, summary.error);
}

TEST_F(handler, no_validator_confirms_other_contents_of_the_same_size_and_time)
{
	char etag[64], date[64];

	serve_site(NULL);
	make_dated("site/page", "old text", 1000);
	await_next_tick();
	fetch_plainly("GET /page");
	copy_header(etag, "ETag");
	copy_header(date, "Last-Modified");
	EXPECT_EQ(304, status_of(fetch("GET /page", "If-None-Match: %s\r\n", etag)));
	EXPECT_EQ(304, status_of(fetch("GET /page", "If-Modified-Since: %s\r\n", date)));

	make_dated("site/page", "new text", 1000);
	await_next_tick();
	EXPECT_EQ(200, status_of(fetch("GET /page", "If-None-Match: %s\r\n", etag)));
	EXPECT_EQ(200, status_of(fetch("GET /page", "If-Modified-Since: %s\r\n", date)));
	EXPECT_EQ(412, status_of(fetch("GET /page", "If-Match: %s\r\n", etag)));
	EXPECT_EQ(200, status_of(fetch("GET /page", "Range: bytes=3-\r\nIf-Range: %s\r\n", etag)));
	EXPECT_EQ(200, status_of(fetch("GET /page", "Range: bytes=3-\r\nIf-Range: %s\r\n", date)));
}

TEST_F(handler, a_date_does_not_confirm_the_older_files_of_a_rollback)
{
	char date[64];

	deploy("one");
	usleep(1100000);
	deploy("two");
	MUST(fin_http_route_files(router, "/", "current", NULL));
	fetch_plainly("GET /page");
	copy_header(date, "Last-Modified");
	MUST(symlink("one", "next"));
	MUST(rename("next", "current"));
	pass_time(FIN_MS(550));
	EXPECT_STREQ("one", body_of(fetch("GET /page", "If-Modified-Since: %s\r\n", date)));
}

static const char *fetch_accepting(const char *codings)
{
	return body_of(fetch("GET /app.js", "Accept-Encoding: %s\r\n", codings));
}

TEST_F(handler, a_compressed_copy_is_sent_if_the_client_takes_it_and_it_is_not_older)
{
	char plain_etag[64];

	serve_site(NULL);
	make_dated("site/app.js", "plain", 1000);
	make_dated("site/app.js.gz", "gzip", 1000);
	make_dated("site/app.js.zst", "zstd", 2000);
	make_dated("site/app.js.br", "br", 2000);
	await_next_tick();
	EXPECT_STREQ("plain", body_of(fetch_plainly("GET /app.js")));
	EXPECT_HAS(received_text, "Vary: Accept-Encoding\r\n");
	copy_header(plain_etag, "ETag");
	EXPECT_STREQ("br", fetch_accepting("gzip, deflate, br, zstd"));
	EXPECT_HAS(received_text, "Content-Encoding: br\r\n");
	EXPECT_HAS(received_text, "Content-Type: text/javascript");
	EXPECT_EQ(NULL, strstr(received_text, plain_etag));
	EXPECT_STREQ("gzip", fetch_accepting("br;q=0.5, GZIP"));
	EXPECT_STREQ("zstd", fetch_accepting("*, br;q=0"));
	EXPECT_STREQ("plain", fetch_accepting("deflate"));
	set_mtime("site/app.js.br", 999);
	EXPECT_STREQ("gzip", fetch_accepting("br, gzip"));
	MUST(unlink("site/app.js"));
	fetch_accepting("gzip");
	EXPECT_EQ(404, status_of(received_text));
}

TEST_F(handler, a_copy_that_is_still_empty_is_not_sent)
{
	serve_site(NULL);
	make_dated("site/app.js", "plain", 1000);
	file_make("site/app.js.gz", "", 0644);
	EXPECT_STREQ("plain", fetch_accepting("gzip"));
}

static int route_with_fallback(const char *name)
{
	return fin_http_route_files(router, "/", "site",
				    FIN_OPTS(fin_http_files_opts, .fallback = name));
}

static void serve_single_page(void)
{
	MUST(mkdir("site", 0755));
	file_make("site/index.html", "app", 0644);
	MUST(route_with_fallback("/index.html"));
}

/* Files that are made together share their date, so it cannot tell which of them a client has. */
TEST_F(handler, a_date_confirms_neither_a_copy_nor_the_fallback)
{
	char date[FIN_HTTP_DATE_MAX];
	struct stat st;

	serve_single_page();
	make_dated("site/app.js", "plain", 1000);
	file_make("site/app.js.gz", "gzip", 0644);
	await_next_tick();
	MUST(stat("site/app.js.gz", &st));
	fin_http_date_format(st.st_ctime, date);
	fetch("GET /app.js", "Accept-Encoding: gzip\r\nRange: bytes=2-\r\nIf-Range: %s\r\n", date);
	EXPECT_STREQ("gzip", body_of(received_text));
	EXPECT_EQ(NULL, strstr(received_text, "Last-Modified"));
	MUST(stat("site/index.html", &st));
	fin_http_date_format(st.st_ctime, date);
	EXPECT_STREQ("app", body_of(fetch("GET /deleted", "If-Modified-Since: %s\r\n", date)));
	EXPECT_EQ(NULL, strstr(received_text, "Last-Modified"));
}

TEST_F(handler, a_fallback_that_would_not_be_served_is_refused)
{
	serve_single_page();
	file_make("outside", "secret", 0644);
	file_make("site/.env", "secret", 0644);
	MUST(mkdir("site/dir", 0755));
	EXPECT_EQ(-ENOENT, route_with_fallback("missing.html"));
	EXPECT_EQ(-ENOENT, route_with_fallback("dir"));
	EXPECT_EQ(-EINVAL, route_with_fallback("../outside"));
	EXPECT_EQ(-EINVAL, route_with_fallback(".env"));
}

TEST_F(handler, the_fallback_answers_deep_links_and_not_missing_scripts)
{
	serve_single_page();
	file_make("site/real", "real", 0644);
	EXPECT_STREQ("app", body_of(fetch_plainly("GET /users/42")));
	EXPECT_HAS(received_text, "Cache-Control: no-cache\r\n");
	EXPECT_STREQ("app", body_of(fetch("GET /users/a.lovelace", "Accept: text/html\r\n")));
	EXPECT_STREQ("app", body_of(fetch("GET /real/below", "Sec-Fetch-Dest: document\r\n")));
	EXPECT_STREQ("real", body_of(fetch("GET /real", "Accept: text/html\r\n")));
	EXPECT_EQ(404, status_of(fetch("GET /main.1234.js", "Accept: */*\r\n")));
	EXPECT_EQ(404, status_of(fetch_plainly("GET /.well-known/acme-challenge/token")));
	EXPECT_EQ(404, status_of(fetch("GET /chunk", "Sec-Fetch-Dest: script\r\n")));
	EXPECT_EQ(404, status_of(fetch("GET /users/42", "Accept: application/json\r\n")));
}

TEST_F(proxy, a_missing_file_goes_to_the_next_route)
{
	int fd, far;

	serve_site(NULL);
	file_make("site/page", "page", 0644);
	MUST(fin_http_route_proxy(router, "/", backend_url, NULL));
	EXPECT_STREQ("page", body_of(fetch_plainly("GET /page")));
	fd = ask(GET("/other"));
	EXPECT_HAS(receive_head(far = backend_accept()), "GET /other HTTP/1.1\r\n");
	send_text(far, OK);
	receive_until(fd, "\r\n\r\nok");
}

TEST_F(handler, private_files_get_404_under_any_name)
{
	struct fin_http_private_files *files;

	MUST(fin_http_private_files_new(&files, (const char *[]){ "site/key.pem", NULL }));
	serve_site(FIN_OPTS(fin_http_files_opts, .private_files = files));
	fin_http_private_files_free(files);
	file_make("site/key.pem", "key", 0644);
	file_make("site/page", "page", 0644);
	MUST(link("site/key.pem", "site/alias"));
	MUST(link("site/key.pem", "site/page.gz"));
	EXPECT_EQ(404, status_of(fetch_plainly("GET /key.pem")));
	EXPECT_EQ(404, status_of(fetch_plainly("GET /alias")));
	make_dated("site/page", "page", 1000);
	EXPECT_STREQ("page", body_of(fetch("GET /page", "Accept-Encoding: gzip\r\n")));
}

TEST_HARNESS_MAIN
