// SPDX-License-Identifier: GPL-2.0
/* Many calls at once go to workers without the checks of the inline tier. */
#include <signal.h>
#include <sys/mman.h>

#include <kselftest_harness.h>

#include "cached_lookup.h"
#include "file_calls.h"
#include "tiers.h"

#define BATCH 32

static struct outcome calls[BATCH];
static fin_op ops[BATCH];
static char bytes[BATCH];

/* One read shows the library that the descriptor is a file. */
static int make_known_file(void)
{
	int fd = own(memfd_create("file", 0));

	memset(wanted, 'x', BATCH);
	CHECK(write(fd, wanted, BATCH) == BATCH);
	CHECK(read_at(fd, 1, 0) == 1 && statistics().file_calls_inline == 1);
	return fd;
}

static void start_reads(int fd)
{
	for (int i = 0; i < BATCH; i++)
		ops[i] = MUST(fin_fs_read(loop, fd, &bytes[i], 1, 0, record, &calls[i]));
}

static void start_writes(int fd)
{
	for (int i = 0; i < BATCH; i++)
		ops[i] = MUST(fin_fs_write(loop, fd, "x", 1, 0, record, &calls[i]));
}

static bool all_give(ssize_t result)
{
	int matches = 0;

	for (int i = 0; i < BATCH; i++) {
		RUN_UNTIL(calls[i].calls);
		matches += calls[i].calls == 1 && calls[i].result == result;
	}
	return matches == BATCH;
}

RIG_FIXTURE(batch);

TEST_F(batch, cached_reads_go_to_workers)
{
	start_reads(make_known_file());
	EXPECT_TRUE(all_give(1));
	EXPECT_EQ(0, memcmp(wanted, bytes, BATCH));
	EXPECT_EQ(BATCH, statistics().file_calls_on_workers);
}

TEST_F(batch, reads_at_the_position_are_still_checked)
{
	int fd = make_known_file();

	MUST(lseek(fd, 0, SEEK_SET));
	for (int i = 0; i < BATCH; i++)
		MUST(fin_fs_read(loop, fd, &bytes[i], 1, FIN_POSITION, record, &calls[i]));
	EXPECT_TRUE(all_give(1));
	EXPECT_EQ(0, memcmp(wanted, bytes, BATCH));
	EXPECT_EQ(0, statistics().file_calls_on_workers);
}

TEST_F(batch, cached_reads_are_inline_if_no_worker_can_be_started)
{
	start_reads(make_known_file());
	fail_allocations(1);
	EXPECT_TRUE(all_give(1));
	fail_allocations(0);
	EXPECT_EQ(1 + BATCH, statistics().file_calls_inline);
}

/* The call waits on a worker until the lease is given up. Returns the descriptor that has it. */
static int start_call_that_hangs(struct outcome *outcome)
{
	int holder = own(open("leased", O_RDONLY | O_CREAT, 0600));

	signal(SIGIO, SIG_IGN);
	MUST(fcntl(holder, F_SETLEASE, F_RDLCK));
	MUST(fin_fs_truncate(loop, "leased", 0, record, outcome));
	POLL_UNTIL(fcntl(holder, F_GETLEASE) == F_UNLCK);
	return holder;
}

TEST_F(batch, cached_reads_do_not_queue_behind_workers_that_hang)
{
	struct outcome hung = { 0 };
	int fd, holder;

	rig_reopen(FIN_OPTS(fin_loop_opts, .file_workers = 1));
	fd = make_known_file();
	holder = start_call_that_hangs(&hung);
	start_reads(fd);
	EXPECT_TRUE(all_give(1));
	EXPECT_EQ(0, hung.calls);
	MUST(fcntl(holder, F_SETLEASE, F_UNLCK));
	RUN_UNTIL(hung.calls);
}

TEST_F(batch, a_single_call_is_looked_at_whatever_the_last_one_needed)
{
	struct outcome hung = { 0 };
	int fd = make_known_file(), holder = start_call_that_hangs(&hung);

	EXPECT_EQ(1, AWAIT(fin_fs_write(loop, fd, "x", 1, 0, record, &waited)));
	EXPECT_EQ(1, read_at(fd, 1, 0));
	EXPECT_EQ(2, statistics().file_calls_inline);
	MUST(fcntl(holder, F_SETLEASE, F_UNLCK));
	RUN_UNTIL(hung.calls);
}

TEST_F(batch, stats_of_a_cached_path_go_to_workers_once_one_has_been_checked)
{
	make_file("file", PAGE);
	for (int i = 0; i < BATCH; i++)
		MUST(fin_fs_stat(loop, "file", record_stat, &calls[i]));
	EXPECT_TRUE(all_give(0));
	EXPECT_EQ(PAGE, got_stat.stx_size);
	EXPECT_EQ(BATCH - 1, statistics().file_calls_on_workers);
}

TEST_F(batch, cached_whole_files_go_to_workers_once_one_has_been_checked)
{
	MUST(fsync(make_file("file", PAGE)));
	for (int i = 0; i < BATCH; i++)
		MUST(fin_fs_read_file(loop, "file", 0, record_contents, &calls[i]));
	EXPECT_TRUE(all_give(PAGE));
	EXPECT_TRUE(pattern_matches(got, PAGE, 0));
	EXPECT_GE(statistics().file_calls_on_workers, BATCH - 1);
}

/* The number of a known file has become a pipe's or a socket's, and the library has not been told. */
FIXTURE(reused){};

FIXTURE_VARIANT(reused)
{
	bool is_socket;
};

FIXTURE_VARIANT_ADD(reused, pipe){ false };
FIXTURE_VARIANT_ADD(reused, socket){ true };

static int number, read_end, write_end;

FIXTURE_SETUP(reused)
{
	int ends[2];

	rig_setup();
	number = make_known_file();
	MUST(variant->is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends));
	read_end = own(ends[0]);
	write_end = own(ends[1]);
}

FIXTURE_TEARDOWN(reused)
{
	rig_teardown();
}

static int reuse_for(int fd)
{
	MUST(close(number));
	return MUST(dup2(fd, number));
}

static void fill(int fd)
{
	MUST(fcntl(fd, F_SETFL, O_NONBLOCK));
	while (write(fd, wanted, PAGE) > 0)
		continue;
	MUST(fcntl(fd, F_SETFL, 0));
}

/* Half are cancelled as soon as workers have them, and the rest when they have had time to return. */
static void cancel_all(void)
{
	run_iterations(1);
	CHECK(statistics().file_calls_on_workers == BATCH);
	for (int i = 0; i < BATCH; i++) {
		if (i == BATCH / 2)
			run_for(FIN_MS(10));
		MUST(fin_op_cancel(loop, ops[i]));
	}
}

TEST_F(reused, reads_wait_for_their_bytes)
{
	start_reads(reuse_for(read_end));
	run_for(FIN_MS(5));
	EXPECT_EQ(BATCH, statistics().file_calls_on_workers);
	ASSERT_EQ(BATCH, write(write_end, wanted, BATCH));
	EXPECT_TRUE(all_give(1));
	EXPECT_EQ(0, memcmp(wanted, bytes, BATCH));
}

TEST_F(reused, writes_arrive_once_each)
{
	start_writes(reuse_for(write_end));
	ASSERT_TRUE(all_give(1));
	EXPECT_EQ(BATCH, statistics().file_calls_on_workers);
	EXPECT_EQ(BATCH, read(read_end, got, sizeof(got)));
}

TEST_F(reused, reads_can_be_cancelled)
{
	start_reads(reuse_for(read_end));
	cancel_all();
	EXPECT_TRUE(all_give(-ECANCELED));
}

TEST_F(reused, writes_can_be_cancelled)
{
	fill(write_end);
	start_writes(reuse_for(write_end));
	cancel_all();
	EXPECT_TRUE(all_give(-ECANCELED));
}

TEST_F(reused, a_single_read_ignores_its_offset)
{
	ASSERT_EQ(1, write(write_end, "x", 1));
	EXPECT_EQ(1, read_at(read_end, 1, PAGE));
}

TEST_HARNESS_MAIN
