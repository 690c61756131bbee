// SPDX-License-Identifier: GPL-2.0
/* The values of flags. */
#include <kselftest_harness.h>

#include "cli/quantity.h"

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
