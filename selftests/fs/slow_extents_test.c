// SPDX-License-Identifier: GPL-2.0
/* A file with so many extents that their list takes several blocks, none of which is cached. */
#include <kselftest_harness.h>

#include "file_calls.h"
#include "gate.h"
#include "ordinary_user.h"

#define EXTENTS 1500
#define WORKERS 4

static int fd;

FIXTURE(extents){};

FIXTURE_SETUP(extents)
{
	SLOW_SETUP(SLOW_EXT4);
	fd = make_file("tree/file", PAGE);
	for (off_t i = 1; i < EXTENTS; i++)
		CHECK(pwrite(fd, wanted, PAGE, 2 * i * PAGE) == PAGE);
	slow_fs_mount(SLOW_EXT4);
	rig_reopen(&(struct fin_loop_opts){ .size = sizeof(struct fin_loop_opts),
					    .file_workers = WORKERS });
	fd = own(open("slow/file", O_RDONLY));
	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
	CHECK(pread(fd, got, PAGE, 0) == PAGE);
	slow_fs_drop_metadata();
}

FIXTURE_TEARDOWN(extents)
{
	unmount_and_tear_down();
}

TEST_F(extents, cached_reads_need_no_storage_and_hold_up_no_other_call)
{
	static char pages[3 * WORKERS][PAGE];
	struct outcome reads[ARRAY_SIZE(pages)] = { 0 };

	gate->shut = true;
	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		MUST(fin_fs_read(loop, fd, pages[i], PAGE, 0, record, &reads[i]));
	EXPECT_GT(AWAIT(fin_fs_read_file(loop, "/proc/version", 0, record_contents, &waited)), 0);
	for (size_t i = 0; i < ARRAY_SIZE(pages); i++) {
		RUN_UNTIL(reads[i].calls);
		EXPECT_TRUE(reads[i].result == PAGE && pattern_matches(pages[i], PAGE, 0));
	}
	EXPECT_TRUE(!gate->timed_out);
}

TEST_F(extents, a_cold_read_right_after_a_cached_one_delays_no_timer)
{
	EXPECT_EQ(PAGE, read_at(fd, PAGE, 0));
	EXPECT_EQ(PAGE, GATED(fin_fs_read(loop, fd, got, PAGE, 2L * (EXTENTS - 1) * PAGE, record,
					  &waited)));
	EXPECT_TRUE(gate->held && !gate->timed_out);
}

static bool reads_delay_no_timer(const off_t *pages, int count)
{
	struct outcome reads = { 0 };

	shut_gate();
	for (int i = 0; i < count; i++)
		MUST(fin_fs_read(loop, fd, got + (size_t)i * PAGE, PAGE, pages[i] * PAGE, record,
				 &reads));
	RUN_UNTIL(reads.calls == count);
	return !open_gate(gate->timed_out) && reads.result == PAGE;
}

TEST_F(extents, a_cold_read_in_one_round_with_cached_ones_delays_no_timer)
{
	EXPECT_TRUE(reads_delay_no_timer((off_t[]){ 0, 0, EXTENTS }, 3));
}

TEST_F(extents, a_cold_read_by_a_user_who_may_only_read_delays_no_timer)
{
	act_as(ORDINARY_USER);
	EXPECT_TRUE(reads_delay_no_timer((off_t[]){ EXTENTS }, 1));
	act_as(0);
}

/* Reading a cached page sets off the readahead of others, whose extents have yet to be read. */
TEST_F(extents, reading_it_from_start_to_end_delays_no_timer)
{
	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_NORMAL));
	shut_gate();
	while (MUST(read_at(fd, (size_t)16 * PAGE, FIN_POSITION)))
		continue;
	EXPECT_FALSE(open_gate(gate->timed_out));
}

TEST_HARNESS_MAIN
