// SPDX-License-Identifier: GPL-2.0
/* What the cache of files saves and what it holds. tree_test.c shows that it is never stale. */
#include <glob.h>
#include <sys/resource.h>

#include <finloop/stats.h>

#include "files.h"
#include "versions.h"

#define MIDDLE 200001

static char contents[MIDDLE];

static void serve_site(const struct fin_http_files_opts *opts)
{
	MUST(mkdir("site", 0755));
	file_make("site/page", "text", 0644);
	pattern_fill(contents, MIDDLE, 0);
	file_write("site/middle", contents, MIDDLE);
	MUST(fin_http_route_files(router, "/", "site", opts));
}

static uint64_t file_calls(void)
{
	struct fin_loop_stats stats = { .size = sizeof(stats) };

	fin_loop_get_stats(loop, &stats);
	return stats.file_calls_inline + stats.file_calls_on_ring + stats.file_calls_on_workers;
}

/* The request is for the compressed copies too, which are missing. */
static bool is_served_from_cache(const char *line)
{
	uint64_t before = file_calls();

	CHECK(status_of(fetch(line, "Accept-Encoding: gzip, br\r\n")) == 200);
	return file_calls() == before;
}

static int count_watches(void)
{
	char line[256];
	int count = 0;
	glob_t found;

	CHECK(!glob("/proc/self/fdinfo/*", 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *info = fopen(found.gl_pathv[i], "re");

		while (info && fgets(line, sizeof(line), info))
			count += !strncmp(line, "inotify wd:", strlen("inotify wd:"));
		if (info)
			fclose(info);
	}
	globfree(&found);
	return count;
}

/* Those whose names have @part in them. @last gets the status of one. */
static int stat_open_files(const char *part, struct stat *last)
{
	int count = 0;
	glob_t found;

	CHECK(!glob("/proc/self/fd/*", 0, NULL, &found));
	for (size_t i = 0; i < found.gl_pathc; i++) {
		char name[512] = "";

		count += readlink(found.gl_pathv[i], name, sizeof(name) - 1) > 0 &&
			 strstr(name, part) && !stat(found.gl_pathv[i], last);
	}
	globfree(&found);
	return count;
}

static int count_open_files(const char *part)
{
	return stat_open_files(part, &(struct stat){ 0 });
}

static bool has_all_of_middle(int fd, size_t *len)
{
	return !peer_drain(fd, len) || *len == MIDDLE;
}

/* The response has begun, and little of it fits in the sockets. */
static int begin_middle(void)
{
	int fd = dial_server(&addr);

	send_text(fd, "GET /middle HTTP/1.0\r\n\r\n");
	receive_head(fd);
	return fd;
}

static bool finishes_whole(int fd)
{
	size_t len = 0;

	POLL_UNTIL(has_all_of_middle(fd, &len));
	close(fd);
	return len == MIDDLE;
}

TEST_F(handler, a_file_in_demand_and_its_missing_copies_need_no_file_call)
{
	serve_site(NULL);
	EXPECT_FALSE(is_served_from_cache("GET /page"));
	POLL_UNTIL(is_served_from_cache("GET /page"));
	EXPECT_STREQ("text", body_of(received_text));
	POLL_UNTIL(is_served_from_cache("HEAD /middle"));
}

static bool is_unchanged_by_a_scan(void)
{
	static int first;
	char line[32];
	int watches;

	first += 300;
	for (int i = 0; i < 300; i++) {
		sprintf(line, "site/%d", first + i);
		file_make(line, "scanned", 0644);
	}
	POLL_UNTIL(is_served_from_cache("GET /page"));
	watches = count_watches();
	for (int i = 0; i < 300; i++) {
		sprintf(line, "GET /%d", first + i);
		CHECK(!strcmp("scanned", body_of(fetch_plainly(line))));
	}
	return watches == count_watches() && is_served_from_cache("GET /page");
}

/* Another program's name in /tmp can share a slot with one on the root's path, and cost the cache a look. */
TEST_F(handler, a_scan_takes_no_watch_and_leaves_the_cache_as_it_is)
{
	int tries = 5;

	serve_site(NULL);
	while (tries && !is_unchanged_by_a_scan())
		tries--;
	EXPECT_NE(0, tries);
}

TEST_F(handler, a_file_that_is_no_longer_asked_for_is_closed_and_not_watched)
{
	int watches;

	serve_site(NULL);
	POLL_UNTIL(is_served_from_cache("GET /page"));
	watches = count_watches();
	POLL_UNTIL(is_served_from_cache("HEAD /middle"));
	EXPECT_EQ(1, count_open_files("/site/middle"));
	EXPECT_EQ(watches + 1, count_watches());
	pass_time(FIN_MS(2100));
	POLL_UNTIL(!count_open_files("/site/middle") && count_watches() == watches - 1);
}

TEST_F(handler, large_files_keep_only_their_share_of_descriptors)
{
	struct rlimit limit;
	char line[32];

	MUST(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = 96;
	MUST(setrlimit(RLIMIT_NOFILE, &limit));
	serve_site(NULL);
	for (int i = 0; i < 6; i++) {
		int watches;

		sprintf(line, "site/large-%d", i);
		file_write(line, contents, MIDDLE);
		POLL_UNTIL(is_served_from_cache("GET /page"));
		watches = count_watches();
		sprintf(line, "HEAD /large-%d", i);
		POLL_UNTIL((fetch_plainly(line), count_watches() > watches));
		for (int n = 0; n < 8; n++)
			ASSERT_EQ(200, status_of(fetch_plainly(line)));
	}
	POLL_UNTIL(count_open_files("/site/large-") == 3);
}

static void narrow_socket(void *ctx, struct fin_exchange *exchange,
			  const struct fin_http_head *head)
{
	set_option(fin_stream_fd(fin_exchange_stream(exchange)), SOL_SOCKET, SO_SNDBUF, 4096);
	fin_exchange_pass(exchange);
}

TEST_F(handler, a_response_from_a_sealed_copy_is_finished_although_the_file_is_overwritten)
{
	int (*dial_in_version)(const struct fin_addr *addr) = dial_server;
	int fd;

	MUST(fin_http_route(router, NULL, "/", narrow_socket, NULL));
	serve_site(NULL);
	MUST(fin_addr_parse(&addr, "unix:socket"));
	MUST(fin_http_server_listen(server, &addr, NULL));
	/* On HTTP/1 a response from the copy reads nothing, which shows that the copy is ready. */
	dial_server = peer_connect;
	POLL_UNTIL(finishes_whole(begin_middle()) && count_open_files("memfd:finloop"));
	for (uint64_t before = 0; before != file_calls();) {
		before = file_calls();
		ASSERT_TRUE(finishes_whole(begin_middle()));
	}
	dial_server = dial_in_version;
	fd = begin_middle();
	file_make("site/middle", "other", 0644);
	EXPECT_STREQ("other", body_of(fetch_plainly("GET /middle")));
	EXPECT_TRUE(finishes_whole(fd));
	POLL_UNTIL(!count_open_files("memfd:finloop"));
}

/* A socket keeps the pages that it refers to, so in a huge one a few bytes would keep megabytes. */
TEST_F(handler, a_sealed_copy_takes_no_more_pages_than_its_bytes_need)
{
	struct stat copy = { 0 };

	serve_site(NULL);
	POLL_UNTIL(finishes_whole(begin_middle()) && stat_open_files("memfd:finloop", &copy) &&
		   copy.st_blocks * 512 >= MIDDLE);
	EXPECT_LT(copy.st_blocks * 512, MIDDLE + getpagesize());
}

TEST_F(handler, a_cached_file_is_hidden_once_a_private_path_is_known_to_lead_to_it)
{
	struct fin_http_private_files *private;

	MUST(fin_http_private_files_new(&private, (const char *[]){ "key", NULL }));
	serve_site(FIN_OPTS(fin_http_files_opts, .private_files = private));
	/* A file is checked for each request until its last change is over a second old. */
	usleep(2000000);
	POLL_UNTIL(is_served_from_cache("GET /page"));
	MUST(symlink("site/page", "key"));
	MUST(fin_http_private_files_refresh(private));
	EXPECT_EQ(404, status_of(fetch_plainly("GET /page")));
	fin_http_private_files_free(private);
}

TEST_F(handler, an_event_that_one_route_has_read_counts_for_the_others)
{
	serve_site(NULL);
	MUST(fin_http_route_files(router, "/other", "site", NULL));
	POLL_UNTIL(is_served_from_cache("GET /page"));
	POLL_UNTIL(is_served_from_cache("GET /other/page"));
	file_make("site/page", "anew", 0644);
	EXPECT_STREQ("anew", body_of(fetch_plainly("GET /page")));
	EXPECT_STREQ("anew", body_of(fetch_plainly("GET /other/page")));
}

static void write_and_pass(void *ctx, struct fin_exchange *exchange,
			   const struct fin_http_head *head)
{
	if (strchr(head->target, '?'))
		file_make("site/page", "made", 0644);
	fin_exchange_pass(exchange);
}

TEST_F(handler, what_an_earlier_handler_has_just_written_is_sent)
{
	MUST(fin_http_route(router, NULL, "/", write_and_pass, NULL));
	serve_site(NULL);
	POLL_UNTIL(is_served_from_cache("GET /page"));
	EXPECT_STREQ("made", body_of(fetch_plainly("GET /page?write")));
}

TEST_HARNESS_MAIN
