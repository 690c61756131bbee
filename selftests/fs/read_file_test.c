// SPDX-License-Identifier: GPL-2.0
/* Reading a whole file. */
#include <sys/stat.h>

#include <kselftest_harness.h>

#include "cached_lookup.h"
#include "rig.h"

FILE_FIXTURE(read_file);

static char got[4 << 20], wanted[4 << 20];

static void keep_contents(void *outcome, const char *data, ssize_t len)
{
	CHECK(!data == (len < 0));
	if (data)
		memcpy(got, data, len + 1);
	record(outcome, len);
}

static fin_op start(const char *path, size_t max_len)
{
	return fin_fs_read_file(loop, path, max_len, keep_contents, &waited);
}

TEST_F(read_file, every_size_comes_whole_and_ends_with_a_nul)
{
	static const size_t sizes[] = { 0,     1,     63,    64,    4096,   14335,  14336,
					14337, 16383, 16384, 16385, 262144, 3000000 };

	pattern_fill(wanted, sizeof(wanted), 0);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		file_write("file", wanted, sizes[i]);
		ASSERT_EQ(sizes[i], AWAIT(start("file", 0)));
		EXPECT_TRUE(pattern_matches(got, sizes[i], 0));
		EXPECT_EQ(0, got[sizes[i]]);
	}
}

TEST_F(read_file, files_that_misstate_their_size_read_as_cat_reads_them)
{
	static const char *const paths[] = { "/proc/version", "/proc/self/limits",
					     "/sys/devices/system/cpu/online",
					     "/proc/self/environ" };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		ssize_t len = MUST(file_read(paths[i], wanted, sizeof(wanted)));

		ASSERT_EQ(len, AWAIT(start(paths[i], 0)));
		EXPECT_EQ(0, memcmp(wanted, got, len));
	}
}

TEST_F(read_file, a_pipe_is_read_across_short_reads)
{
	int writer;
	fin_op op;

	pattern_fill(wanted, 30000, 0);
	MUST(mkfifo("fifo", 0600));
	op = start("fifo", 0);
	POLL_UNTIL((writer = open("fifo", O_WRONLY | O_NONBLOCK)) >= 0);
	for (int offset = 0; offset < 30000; offset += 3000) {
		ASSERT_EQ(3000, write(writer, wanted + offset, 3000));
		run_iterations(3);
	}
	close(writer);
	EXPECT_EQ(30000, AWAIT(op));
	EXPECT_TRUE(pattern_matches(got, 30000, 0));
}

TEST_F(read_file, the_limit_is_exact_and_ends_an_endless_file)
{
	file_write("file", "12345", 5);
	EXPECT_EQ(5, AWAIT(start("file", 5)));
	EXPECT_EQ(-EFBIG, AWAIT(start("file", 4)));
	EXPECT_EQ(-EFBIG, AWAIT(start("/dev/zero", 100000)));
	EXPECT_GT(AWAIT(start("/sys/devices/system/cpu/online", 64)), 0);
	MUST(truncate("file", (off_t)5 << 30));
	EXPECT_EQ(-EFBIG, AWAIT(start("file", 0)));
}

/* A write lease is granted only if nobody else has the file open, in the ring's table or ours. */
static int open_files(void)
{
	int fd = MUST(open("file", O_RDONLY)), others = fcntl(fd, F_SETLEASE, F_WRLCK) != 0;

	close(fd);
	return others;
}

TEST_F(read_file, failures_close_the_file)
{
	EXPECT_EQ(-ENOENT, AWAIT(start("missing", 0)));
	EXPECT_EQ(-EISDIR, AWAIT(start(".", 0)));
	file_write("file", wanted, 1 << 20);
	EXPECT_EQ(-EFBIG, AWAIT(start("file", 1000)));
	EXPECT_EQ(-EFBIG, AWAIT(start("/dev/zero", 1 << 20)));
	fail_allocations(1);
	EXPECT_EQ(-ENOMEM, AWAIT(start("/dev/zero", 0)));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, open_files());
}

TEST_F(read_file, a_cancel_at_any_step_closes_the_file)
{
	file_write("file", wanted, 1 << 20);
	for (int steps = 0; steps < 6; steps++) {
		fin_op op = start("file", 0);

		run_iterations(steps);
		fin_op_cancel(loop, op);
		RUN_UNTIL(waited.calls);
		EXPECT_TRUE(waited.result == -ECANCELED || waited.result == 1 << 20);
		EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
		EXPECT_EQ(0, open_files());
		waited.calls = 0;
	}
}

TEST_F(read_file, the_steady_state_allocates_nothing)
{
	size_t before;

	file_write("file", wanted, 5000);
	for (int i = 0; i < 2; i++)
		MUST(AWAIT(start("file", 0)));
	before = allocations;
	for (int i = 0; i < 100; i++)
		MUST(AWAIT(start("file", 0)));
	EXPECT_EQ(before, allocations);
}

static void check_contents(void *outcome, const char *data, ssize_t len)
{
	CHECK(len == 5000 && pattern_matches(data, len, 0));
	count_call(outcome);
}

TEST_F(read_file, hundreds_at_once_come_whole_whether_cached_or_not)
{
	struct outcome done = { 0 };
	char name[16];

	pattern_fill(wanted, 5000, 0);
	for (int i = 0; i < 300; i++) {
		snprintf(name, sizeof(name), "%d", i);
		file_write(name, wanted, 5000);
		if (i % 7 == 0) {
			MUST(fdatasync(own(open(name, O_RDONLY))));
			posix_fadvise(own(open(name, O_RDONLY)), 0, 0, POSIX_FADV_DONTNEED);
		}
		MUST(fin_fs_read_file(loop, name, 0, check_contents, &done));
	}
	RUN_UNTIL(done.calls == 300);
}

TEST_HARNESS_MAIN
