// SPDX-License-Identifier: GPL-2.0
/*
 * Once a file has been truncated and written again, the next close of any descriptor for it allocates
 * its blocks and starts to write them. The loop waits for none of that.
 */
#include <kselftest_harness.h>

#include "file_calls.h"
#include "gate.h"
#include "ordinary_user.h"
#include "tiers.h"

#define LARGE (sizeof(got) - PAGE)

FIXTURE(rewritten){};

FIXTURE_VARIANT(rewritten)
{
	enum slow_kind kind;
	size_t size;
};

FIXTURE_VARIANT_ADD(rewritten, small_on_ext4){ SLOW_EXT4, PAGE };
FIXTURE_VARIANT_ADD(rewritten, large_on_ext4){ SLOW_EXT4, LARGE };
FIXTURE_VARIANT_ADD(rewritten, small_on_overlay){ SLOW_OVERLAY, PAGE };
FIXTURE_VARIANT_ADD(rewritten, large_on_overlay){ SLOW_OVERLAY, LARGE };

/* It leaves the file as cp has it just before its own close, and the bitmap of blocks uncached. */
FIXTURE_SETUP(rewritten)
{
	int writer;

	if (variant->kind == SLOW_EXT4 && variant->size == PAGE && !has_cachestat())
		SKIP(return, "needs cachestat()");
	SLOW_SETUP(variant->kind);
	file_write("tree/file", "old", 3);
	slow_fs_mount(variant->kind);
	writer = own(open("slow/file", O_WRONLY));
	MUST(ftruncate(writer, 0));
	settle_times("slow/file");
	slow_fs_drop_metadata();
	pattern_fill(wanted, variant->size, 0);
	CHECK(write(writer, wanted, variant->size) == variant->size);
}

FIXTURE_TEARDOWN(rewritten)
{
	unmount_and_tear_down();
}

/* The ring releases a file just after it has reported the close, so the gate stays shut for that. */
static ssize_t await_with_writeback(fin_op op)
{
	ssize_t result = AWAIT(op);

	POLL_UNTIL(gate->held);
	return open_gate(result);
}

TEST_F(rewritten, closing_a_read_only_descriptor_delays_no_timer)
{
	int reader = MUST(open("slow/file", O_RDONLY));

	shut_gate();
	EXPECT_EQ(0, await_with_writeback(fin_fs_close(loop, reader, record, &waited)));
	EXPECT_TRUE(!gate->timed_out);
}

TEST_F(rewritten, reading_it_whole_delays_no_timer)
{
	shut_gate();
	EXPECT_EQ(variant->size, await_with_writeback(fin_fs_read_file(loop, "slow/file", 0,
								       record_contents, &waited)));
	EXPECT_TRUE(!gate->timed_out);
	EXPECT_TRUE(pattern_matches(got, variant->size, 0));
}

TEST_F(rewritten, refusing_it_as_too_large_delays_no_timer)
{
	shut_gate();
	EXPECT_EQ(-EFBIG,
		  AWAIT(fin_fs_read_beneath(loop, AT_FDCWD, "slow/file", 1, record_file, &waited)));
	EXPECT_FALSE(open_gate(gate->timed_out));
}

/* The read gives it an access time that is later than the change. */
TEST_F(rewritten, closing_it_after_a_read_delays_no_timer)
{
	const struct timespec old[] = { { .tv_sec = 1 }, { .tv_nsec = UTIME_OMIT } };
	int reader = MUST(open("slow/file", O_RDONLY));

	MUST(futimens(reader, old));
	/* File times move only with the kernel's tick. */
	run_for(FIN_MS(25));
	EXPECT_EQ(PAGE, read_at(reader, PAGE, 0));
	shut_gate();
	EXPECT_EQ(0, await_with_writeback(fin_fs_close(loop, reader, record, &waited)));
	EXPECT_TRUE(!gate->timed_out);
}

TEST_F(rewritten, a_close_by_a_user_who_may_only_read_it_delays_no_timer)
{
	int reader = MUST(open("slow/file", O_RDONLY));

	act_as(ORDINARY_USER);
	shut_gate();
	EXPECT_EQ(0, await_with_writeback(fin_fs_close(loop, reader, record, &waited)));
	act_as(0);
	EXPECT_TRUE(!gate->timed_out);
}

TEST_HARNESS_MAIN
