// SPDX-License-Identifier: GPL-2.0
/* Addresses to and from text. */
#include <kselftest_harness.h>

#include "support.h"

TEST(what_people_type_reads_as_the_plain_form)
{
	static const char *const cases[][2] = {
		{ "127.0.0.1:80", "127.0.0.1:80" },
		{ " \t10.1.2.3:65535\r\n", "10.1.2.3:65535" },
		{ "0.0.0.0:0", "0.0.0.0:0" },
		{ "LocalHost:8080/", "127.0.0.1:8080" },
		{ "[2001:DB8:0::1]:443", "[2001:db8::1]:443" },
		{ "[fe80::1%lo]:1", "[fe80::1%1]:1" },
		{ "[fe80::1%7]:1", "[fe80::1%7]:1" },
		{ " UNIX:/run/App.sock\n", "unix:/run/App.sock" },
		{ "unix:@name", "unix:@name" },
	};
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_addr addr;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_EQ(0, fin_addr_parse(&addr, cases[i][0]));
		EXPECT_STREQ(cases[i][1], fin_addr_format(&addr, text));
	}
}

TEST(anything_else_is_refused)
{
	static const char *const cases[] = {
		"",
		":",
		"127.0.0.1",
		"127.0.0.1:",
		"127.0.0.1:65536",
		"1.2.3.4:-1",
		"1.2.3.4:8x",
		"1.2.3:80",
		"::1:80",
		"[::1]",
		"[::1:80",
		"[]:80",
		"[1.2.3.4]:80",
		"[:80",
		"[::1%nonesuch]:80",
		"example.org:80",
		"unix:",
		"unix:@",
		"1.2.3.4:80/path",
		"1.2.3.4:99999999999999999999999",
	};
	char too_long[1000];
	struct fin_addr addr;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		EXPECT_EQ(-FIN_EADDRESS, fin_addr_parse(&addr, cases[i]));
	}
	snprintf(too_long, sizeof(too_long), "1.2.3.4:%0900d", 1);
	EXPECT_EQ(-FIN_EADDRESS, fin_addr_parse(&addr, too_long));
}

TEST_HARNESS_MAIN
