// SPDX-License-Identifier: GPL-2.0
/* Which resource a request names, and which part of it. */
#include "wire.h"

TEST(ranges_are_served_refused_or_ignored)
{
	static const char *const cases[][2] = {
		{ "bytes=0-0", "206 0+1" },
		{ "Bytes=2-", "206 2+8" },
		{ "bytes=-3", "206 7+3" },
		{ "bytes=-30", "206 0+10" },
		{ "bytes=9-99999999999999999999999", "206 9+1" },
		{ "bytes=20-, 1-2", "206 1+2" },
		{ "bytes=10-", "416 0+0" },
		{ "bytes=-0", "416 0+0" },
		{ "bytes=99999999999999999999999-", "416 0+0" },
		{ "bytes=3-2", "200 0+10" },
		{ "bytes=-", "200 0+10" },
		{ "bytes=", "200 0+10" },
		{ "bytes=1", "200 0+10" },
		{ "bytes=1-2x", "200 0+10" },
		{ "bytes=0-1,3-4", "200 0+10" },
		{ NULL, "200 0+10" },
		{ "lines=0-1", "200 0+10" },
	};
	char text[64];

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct fin_http_range range;
		int status = fin_http_range_parse(&range, cases[i][0], 10);

		sprintf(text, "%d %d+%d", status, (int)range.start, (int)range.len);
		EXPECT_STREQ(cases[i][1], text) TH_LOG("case %zu", i);
	}
}

TEST(a_content_range_names_the_part_or_only_the_size)
{
	struct fin_http_range range;
	char text[FIN_HTTP_RANGE_MAX];

	ASSERT_EQ(206, fin_http_range_parse(&range, "bytes=-1", UINT64_MAX));
	EXPECT_STREQ("bytes 18446744073709551614-18446744073709551614/18446744073709551615",
		     fin_http_range_format(&range, UINT64_MAX, text));
	ASSERT_EQ(416, fin_http_range_parse(&range, "bytes=7-", 7));
	EXPECT_STREQ("bytes */7", fin_http_range_format(&range, 7, text));
}

TEST(a_path_that_is_refused_gets_the_cause)
{
	char path[8];

	EXPECT_EQ(-FIN_EURL, fin_url_decode_path("/%2e%2e", path, sizeof(path)));
	EXPECT_EQ(-FIN_EURL, fin_url_decode_path("/a%00", path, sizeof(path)));
	EXPECT_EQ(-FIN_EURL, fin_url_decode_path("*", path, sizeof(path)));
	EXPECT_EQ(-ENOENT, fin_url_decode_path("/a%2fb", path, sizeof(path)));
	EXPECT_EQ(-ENAMETOOLONG, fin_url_decode_path("/1234567", path, sizeof(path)));
	EXPECT_EQ(-ENAMETOOLONG, fin_url_decode_path("/", path, 0));
	ASSERT_EQ(0, fin_url_decode_path("/%3123456/?q", path, sizeof(path)));
	EXPECT_STREQ("123456/", path);
}

TEST(decoding_bytes_never_passes_the_end_of_the_text)
{
	const int expected[] = { '+', 0xff, 0, -FIN_EURL, '4', -FIN_EURL, -FIN_EURL };
	const char *at = "+%fF%00%4";

	for (size_t i = 0; i < COUNT(expected); i++)
		EXPECT_EQ(expected[i], fin_url_decode_byte(&at));
	EXPECT_STREQ("", at);
}

TEST_HARNESS_MAIN
