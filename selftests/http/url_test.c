// SPDX-License-Identifier: GPL-2.0
/* URLs, dates and lists. */
#include <ctype.h>

#include "wire.h"

TEST(urls_as_people_type_them_are_taken_apart)
{
	static const char *const cases[][2] = {
		{ "http://example.com", "example.com|example.com|example.com:80|" },
		{ " HTTP://Example.COM:80/A?b#c \n",
		  "example.com|example.com|example.com:80|/A?b" },
		{ "https://example.com:8443/", "example.com|example.com:8443|example.com:8443|/" },
		{ "https://example.com:?x=/", "example.com|example.com|example.com:443|?x=/" },
		{ "http://[::1]:081/a b", "::1|[::1]:81|[::1]:81|/a b" },
		{ "http://a_b.#x/y", "a_b.|a_b.|a_b.:80|" },
	};
	struct fin_url url;
	char text[1024];

	for (size_t i = 0; i < COUNT(cases); i++) {
		ASSERT_EQ(0, fin_url_parse(&url, cases[i][0]));
		sprintf(text, "%s|%s|%s|%.*s", url.host, url.authority, url.target,
			(int)url.path_len, url.path);
		EXPECT_STREQ(cases[i][1], text);
	}
}

TEST(what_is_not_a_url_is_refused)
{
	static const char *const cases[] = {
		"",
		"example.com",
		"ftp://a",
		"http://",
		"http:// ",
		"http:///a",
		"http://:80",
		"http://a:0",
		"http://a:65536",
		"http://a:8x",
		"http://user@a",
		"http://user:pass@a",
		"http://a b/",
		"http://[::1",
		"http://[]",
		"http://[x]",
		"http://[::1]x",
		"http://.a",
		"http://a/\r\nX: y",
		"http://a\\b",
		"http://a:99999999999999999999",
	};
	char long_name[400] = "http://";

	for (size_t i = 0; i < COUNT(cases); i++) {
		EXPECT_EQ(-FIN_EURL, fin_url_parse(&(struct fin_url){ 0 }, cases[i]))
		TH_LOG("%s", cases[i]);
	}
	memset(long_name + 7, 'a', 256);
	EXPECT_EQ(-FIN_EURL, fin_url_parse(&(struct fin_url){ 0 }, long_name));
}

TEST(a_url_and_a_connect_target_accept_the_same_host_characters)
{
	struct fin_loop *own_loop;
	struct fin_pool *pool;

	MUST(fin_loop_new(&own_loop, NULL));
	MUST(fin_pool_new(own_loop, &pool, NULL));
	for (int c = 1; c <= UINT8_MAX; c++) {
		char target[32], text[64];
		struct fin_route *route;
		struct fin_url url;
		bool in_url, in_target;

		sprintf(target, "a%cb.test:80", c);
		sprintf(text, "http://%s", target);
		/* A character such as "/" leaves the URL valid, but ends its host early. */
		in_url = !fin_url_parse(&url, text) && strlen(url.target) == strlen(target);
		/* Looking up a route parses the target as a connect does, and opens nothing. */
		in_target = !fin_pool_route(pool, &route, target, NULL);
		if (in_target)
			fin_route_put(route);
		EXPECT_EQ(in_url, in_target) TH_LOG("character %#x", c);
		EXPECT_EQ(isalnum(c) || strchr("-._~", c), in_url) TH_LOG("character %#x", c);
	}
	fin_loop_close(own_loop);
}

TEST(dates_are_read_in_all_three_forms_and_written_as_libc_would)
{
	char ours[FIN_HTTP_DATE_MAX], theirs[64];

	EXPECT_EQ(784111777, fin_http_date_parse("Sun, 06 Nov 1994 08:49:37 GMT"));
	EXPECT_EQ(784111777, fin_http_date_parse("Sunday, 06-Nov-94 08:49:37 GMT"));
	EXPECT_EQ(784111777, fin_http_date_parse("Sun Nov  6 08:49:37 1994"));
	EXPECT_EQ(-1, fin_http_date_parse("Sun, 06 Nov 1994 08:49:37"));
	EXPECT_EQ(-1, fin_http_date_parse("Sun, 06 Nok 1994 08:49:37 GMT"));
	EXPECT_EQ(-1, fin_http_date_parse("Sun, 06 Nov 1994 24:49:37 GMT"));
	EXPECT_EQ(-1, fin_http_date_parse("Sun, 06 Nov 1994 08:49:37 GMT, more"));
	for (int i = 0; i < 2000; i++) {
		time_t when = (time_t)random_below(1 << 30) * 200 + random_below(200);

		strftime(theirs, sizeof(theirs), "%a, %d %b %Y %T GMT", gmtime(&when));
		ASSERT_STREQ(theirs, fin_http_date_format(when, ours));
		ASSERT_EQ(when, fin_http_date_parse(ours));
	}
	EXPECT_STREQ("Fri, 31 Dec 9999 23:59:59 GMT", fin_http_date_format(INT64_MAX, ours));
}

TEST(a_token_is_a_whole_item)
{
	EXPECT_TRUE(fin_http_has_token("a,, CLOSE\t, b", "close"));
	EXPECT_FALSE(fin_http_has_token("closed, not close, close it", "close"));
}

TEST_HARNESS_MAIN
