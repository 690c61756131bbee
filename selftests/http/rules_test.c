// SPDX-License-Identifier: GPL-2.0
/* What the server makes of paths, names, conditions, codings and hop-by-hop headers. */
#include <ctype.h>

#include <kselftest_harness.h>

#include "http/handlers/files.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns a GET with these headers, as a framing would leave it. It lasts until the next call. */
static struct message *request_with(const struct fin_http_header *headers)
{
	static struct fin_loop *loop;
	static struct message request;
	size_t count = 0;

	if (!loop && fin_loop_new(&loop, NULL))
		abort();
	message_free(loop, &request);
	request = (struct message){ .method = METHOD_GET };
	while (headers[count].name)
		count++;
	if (section_reserve(loop, &request.headers, count))
		abort();
	for (; headers->name; headers++) {
		enum token token = token_of(headers->name, strlen(headers->name));

		section_add(&request.headers,
			    &(struct field){ headers->name, headers->value, strlen(headers->name),
					     strlen(headers->value), token,
					     known_fields[token].is_for_one_hop });
	}
	if (mark_hop_by_hop(loop, &request, &request.headers.fields))
		abort();
	return &request;
}

#define REQUEST(...) request_with(FIN_HEADERS(__VA_ARGS__))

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

TEST(a_prefix_cannot_be_climbed_out_of)
{
	static const char *const inside[] = { "",     "/",    "?/..",	   "/a/..",    "/a/../b/..",
					      "/...", "/..a", "/a%2fb/..", "/a?/../.." };
	static const char *const outside[] = { "/..",	 "/../a",	 "/%2e%2E/", "/a/../..",
					       "/./..",	 "//..",	 "/..;x/",   "/..%2f",
					       "/..\\a", "/a%2fb/../..", "/..?a" };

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
#define SELECT(...)                                                                         \
	select_response(                                                                    \
		REQUEST(__VA_ARGS__),                                                       \
		&(struct validators){ .etag = "\"e\"", .modified = 784111777, .size = 10 }, \
		&(struct fin_http_range){ 0 })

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

TEST(a_date_or_a_range_that_is_given_twice_is_ignored)
{
	EXPECT_EQ(200, SELECT({ "If-Modified-Since", THEN }, { "If-Modified-Since", THEN }));
	EXPECT_EQ(200,
		  SELECT({ "If-Unmodified-Since", BEFORE }, { "If-Unmodified-Since", BEFORE }));
	EXPECT_EQ(200, SELECT(RANGE, RANGE));
}

TEST(hop_by_hop_headers_and_those_that_connection_names_are_marked)
{
	const struct message *request = REQUEST(
		{ "A", "1" }, { "connection", "a, B" }, { "b", "2" }, { "te", "x" },
		{ "Kept", "3" }, { "a", "5" }, { "Connection", ",c , close" }, { "C", "4" });

	ASSERT_EQ(8, request->headers.fields.count);
	for_each_field(field, &request->headers.fields)
	{
		EXPECT_EQ(strcmp(field->name, "Kept") != 0, field->is_for_one_hop);
	}
	EXPECT_EQ(OPTION_CLOSE, request->options);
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

static const char *codings(const char *accepted)
{
	static char text[64];
	uint8_t order[NR_CODINGS];
	char *end = stpcpy(text, "");

	rank_codings(&REQUEST({ "Accept-Encoding", accepted })->headers.fields, order);
	for (size_t i = 0; order[i]; i++)
		end = stpcpy(end, coding_names[order[i]].suffix);
	return text;
}

TEST(codings_are_ranked_by_weight_and_then_by_how_well_they_compress)
{
	EXPECT_STREQ(".br.zst.gz", codings("gzip, deflate, br, zstd"));
	EXPECT_STREQ(".gz.br", codings("br;q=0.5,, GZIP ; Q=0.75"));
	EXPECT_STREQ(".zst.gz", codings("*, br;q=0.000"));
	EXPECT_STREQ(".gz", codings("x-gzip"));
	EXPECT_STREQ("", codings("identity, gzip;q=0.9"));
	EXPECT_STREQ("", codings("gzipped, brr, *;q=0"));
	EXPECT_STREQ("", codings(""));
}

#define NAVIGATES(path, ...) is_navigation(&REQUEST(__VA_ARGS__)->headers.fields, path)

TEST(a_page_is_told_from_a_part_of_one)
{
	EXPECT_TRUE(NAVIGATES("users/7", { "Accept", "*/*" }));
	EXPECT_TRUE(NAVIGATES("v1.2/users", { "Host", "a" }));
	EXPECT_TRUE(NAVIGATES("users/john.doe", { "Accept", "text/html;q=0.9, */*" }));
	EXPECT_TRUE(NAVIGATES("blob/main.js", { "Sec-Fetch-Dest", "document" }));
	EXPECT_FALSE(NAVIGATES("app.js", { "Accept", "text/html" }));
	EXPECT_FALSE(NAVIGATES("data.unknown", { "Accept", "*/*" }));
	EXPECT_FALSE(NAVIGATES("module", { "Accept", "*/*" }, { "Sec-Fetch-Dest", "script" }));
	EXPECT_FALSE(NAVIGATES("users/7", { "Accept", "application/json" }));
}

TEST(every_known_name_has_its_token_in_any_case_and_no_other_has_one)
{
	for (int token = TOKEN_NONE + 1; token < NR_TOKENS; token++) {
		size_t len = known_fields[token].name_len;
		char name[64];

		for (size_t i = 0; i < len; i++)
			name[i] = (char)(i % 2 ? toupper : tolower)(known_fields[token].name[i]);
		EXPECT_EQ(token, token_of(name, len));
		EXPECT_NE(token, token_of(name, len - 1));
		name[len / 2] ^= 1;
		EXPECT_EQ(TOKEN_NONE, token_of(name, len));
	}
	EXPECT_EQ(TOKEN_NONE, token_of("Keep\rAlive", 10));
}

TEST(media_types_are_found_whatever_their_case)
{
	EXPECT_STREQ("application/vnd.apple.mpegurl", media_of("a/live.M3U8")->type);
	EXPECT_STREQ("text/vtt; charset=utf-8", media_of("a.vtt")->type);
	EXPECT_STREQ("audio/mp4", media_of("a.m4a")->type);
	EXPECT_STREQ("text/calendar; charset=utf-8", media_of("a.ics")->type);
	EXPECT_STREQ("application/x-7z-compressed", media_of("a.7z")->type);
	EXPECT_STREQ("application/zstd", media_of("a.zst")->type);
	EXPECT_FALSE(media_is_known(media_of("a.js/b")));
}

TEST_HARNESS_MAIN
