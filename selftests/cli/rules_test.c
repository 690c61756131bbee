// SPDX-License-Identifier: GPL-2.0
/* What the server makes of paths, ranges, conditions and hop-by-hop headers. */
#include <kselftest_harness.h>

#include "cli/quantity.h"
#include "cli/serve/rules.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

TEST(a_target_becomes_a_path_that_cannot_leave_the_root)
{
	static const char *const cases[][2] = {
		{ "/", "" },
		{ "/a?b/..", "a" },
		{ "//a//b/", "a/b/" },
		{ "/a/./b/../c", "a/c" },
		{ "/a/..", "" },
		{ "/a/b/%2e%2E", "a/" },
		{ "/a/.", "a/" },
		{ "/caf%C3%a9%20+", "caf\xc3\xa9 +" },
		{ "/%252e%252e/...", "%2e%2e/..." },
		{ "/a%3fb", "a?b" },
		{ "/..", "400" },
		{ "/a/../%2e./b", "400" },
		{ "/a%00", "400" },
		{ "/%", "400" },
		{ "/%4", "400" },
		{ "/%zz", "400" },
		{ "/..%2fa", "404" },
		{ "/0123456789012345678901234567890123", "404" },
	};
	char path[32];

	for (size_t i = 0; i < COUNT(cases); i++) {
		int status = path_decode(cases[i][0], path, sizeof(path));

		if (status)
			sprintf(path, "%d", status);
		EXPECT_STREQ(cases[i][1], path);
	}
}

TEST(a_prefix_covers_whole_segments_and_cannot_be_climbed_out_of)
{
	static const char *const inside[] = { "",     "/",    "?/..",	   "/a/..",    "/a/../b/..",
					      "/...", "/..a", "/a%2fb/..", "/a?/../.." };
	static const char *const outside[] = { "/..",	 "/../a",	 "/%2e%2E/", "/a/../..",
					       "/./..",	 "//..",	 "/..;x/",   "/..%2f",
					       "/..\\a", "/a%2fb/../..", "/..?a" };

	EXPECT_STREQ("", path_after("/api", "/api"));
	EXPECT_STREQ("/x", path_after("/%61pi/x", "/api"));
	EXPECT_STREQ("?x", path_after("/%c3%a9?x", "/%C3%A9"));
	EXPECT_FALSE(path_after("/apiary", "/api") || path_after("/ap", "/api") ||
		     path_after("/a%2fb", "/a/b"));
	for (size_t i = 0; i < COUNT(inside); i++) {
		EXPECT_FALSE(path_climbs_out(inside[i])) TH_LOG("%s", inside[i]);
	}
	for (size_t i = 0; i < COUNT(outside); i++) {
		EXPECT_TRUE(path_climbs_out(outside[i])) TH_LOG("%s", outside[i]);
	}
}

#define THEN   "Sun, 06 Nov 1994 08:49:37 GMT"
#define BEFORE "Sun, 06 Nov 1994 08:49:36 GMT"
#define RANGE                        \
	{                            \
		"Range", "bytes=0-0" \
	}
#define SELECT(...)                                                                              \
	select_response(                                                                         \
		&(struct fin_http_head){ .method = "GET", .headers = FIN_HEADERS(__VA_ARGS__) }, \
		&(struct validators){ "\"e\"", 784111777, 10 }, &(struct fin_http_range){ 0 })

TEST(conditions_are_weighed_in_the_order_of_the_rfc)
{
	EXPECT_EQ(304, SELECT({ "If-None-Match", "\"a,b\", W/\"e\"" }, RANGE));
	EXPECT_EQ(304, SELECT({ "if-none-match", "\"e\"" }, { "If-None-Match", "\"x\"" }));
	EXPECT_EQ(304, SELECT({ "If-None-Match", "*" }));
	EXPECT_EQ(200, SELECT({ "If-None-Match", "\"e" }, { "If-Modified-Since", THEN }));
	EXPECT_EQ(304, SELECT({ "If-Modified-Since", THEN }));
	EXPECT_EQ(200, SELECT({ "If-Modified-Since", BEFORE }));
	EXPECT_EQ(200, SELECT({ "If-Modified-Since", "x" }, { "If-Unmodified-Since", "x" }));
	EXPECT_EQ(412, SELECT({ "If-Match", "W/\"e\"" }, { "If-None-Match", "*" }));
	EXPECT_EQ(412, SELECT({ "If-Unmodified-Since", BEFORE }));
	EXPECT_EQ(200, SELECT({ "If-Match", "\"e\"" }, { "If-Unmodified-Since", BEFORE }));
	EXPECT_EQ(206, SELECT({ "If-Range", "\"e\"" }, RANGE));
	EXPECT_EQ(206, SELECT({ "If-Range", THEN }, RANGE));
	EXPECT_EQ(200, SELECT({ "If-Range", "W/\"e\"" }, RANGE));
	EXPECT_EQ(200, SELECT({ "If-Range", BEFORE }, RANGE));
}

TEST(hop_by_hop_headers_and_those_that_connection_names_are_dropped)
{
	const struct fin_http_head head = {
		.headers = FIN_HEADERS({ "A", "1" }, { "connection", "a, B" }, { "b", "2" },
				       { "te", "x" }, { "Kept", "3" }, { "Connection", "c" },
				       { "C", "4" }),
		.nr_headers = 7,
	};
	struct fin_http_header out[8];

	ASSERT_EQ(1, hop_filter(out, &head));
	EXPECT_STREQ("Kept", out[0].name);
	EXPECT_EQ(NULL, out[1].name);
}

TEST(each_reading_of_a_path_resolves_it_in_its_own_way)
{
	static const struct {
		const char *target;
		unsigned int reading;
		const char *resolved;
	} cases[] = {
		{ "/a/%2e%2E/b?/..", 0, "/b" },
		{ "/a/..", 0, "/" },
		{ "/a//../b", 0, "/a/b" },
		{ "/a//../b", PATH_MERGE_SLASHES, "/b" },
		{ "/a%2f..%2fb", 0, "/a%2F..%2Fb" },
		{ "/a%2f..%2fb", PATH_ENCODED_SLASH, "/b" },
		{ "/a\\..%5cb", PATH_BACKSLASH, "/b" },
		{ "/a/..;x/b;y", PATH_PARAMETERS, "/b" },
		{ "/%/%252e%3f", 0, "/%25/%252e%3F" },
		{ "/a/../..", 0, "refused" },
		{ "/a%00", 0, "refused" },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		char out[RESOLVED_SIZE(32)];

		EXPECT_STREQ(cases[i].resolved,
			     path_resolve(cases[i].target, cases[i].reading, out) ? out :
										    "refused");
	}
}

/* Returns 1 if @block contains @peer, 0 if it does not, and -1 if @block is invalid. */
static int contains(const char *block, const char *peer)
{
	struct network network;

	return network_parse(&network, block, strlen(block)) ? network_contains(&network, peer) :
							       -1;
}

TEST(a_block_holds_exactly_its_addresses)
{
	EXPECT_EQ(1, contains("10.0.0.0/9", "10.127.255.255"));
	EXPECT_EQ(0, contains("10.0.0.0/9", "10.128.0.0"));
	EXPECT_EQ(1, contains("10.1.2.3", "10.1.2.3"));
	EXPECT_EQ(0, contains("10.1.2.3", "10.1.2.2"));
	EXPECT_EQ(0, contains("0.0.0.0/0", "::1"));
	EXPECT_EQ(0, contains("::/0", "unix"));
	EXPECT_EQ(1, contains("UNIX", "unix"));
	EXPECT_EQ(1, contains("[FD00::]/8", "fdff::1"));
	EXPECT_EQ(1, contains("::ffff:10.0.0.0/104", "10.9.9.9"));
	EXPECT_EQ(-1, contains("10.0.0.0/33", "10.0.0.0"));
	EXPECT_EQ(-1, contains("10.0.0.0/-1", "10.0.0.0"));
	EXPECT_EQ(-1, contains("10.0.0/8", "10.0.0.0"));
}

TEST(a_time_is_seconds_or_a_sum_of_parts_with_units)
{
	EXPECT_EQ(90, (int)(parse_nanoseconds("1m30s") / 1e9));
	EXPECT_EQ(5400, (int)(parse_nanoseconds(" 1H 30 Min ") / 1e9));
	EXPECT_EQ(1500, (int)(parse_nanoseconds("1.5") / 1e6));
	EXPECT_GT(0, (int)parse_nanoseconds("1m30"));
	EXPECT_GT(0, (int)parse_nanoseconds("1m-30s"));
	EXPECT_GT(0, (int)parse_nanoseconds(""));
}

TEST_HARNESS_MAIN
