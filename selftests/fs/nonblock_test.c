// SPDX-License-Identifier: GPL-2.0
/*
 * O_NONBLOCK means nothing on a regular file or a block device. The ring of Linux 6.1 thinks
 * otherwise on some devices, so vm/dm-crypt.sh runs these tests on one of those as well.
 */
#include <sys/uio.h>

#include <kselftest_harness.h>

#include "rig.h"

#define SIZE (256 << 10)
#define HALF (SIZE / 2)

RIG_FIXTURE(nonblock);

static char data[SIZE] __attribute__((aligned(4096)));
static const struct iovec halves[] = { { data, HALF }, { data + HALF, HALF } };

/* Leaves the pattern in a file, and not in the page cache or in data. */
static int open_uncached(void)
{
	int fd;

	pattern_fill(data, SIZE, 0);
	file_write("file", data, SIZE);
	memset(data, 0, SIZE);
	fd = MUST(open("file", O_RDWR | O_NONBLOCK));
	MUST(fsync(fd));
	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
	return fd;
}

static int open_empty(void)
{
	pattern_fill(data, SIZE, 0);
	return MUST(open("file", O_WRONLY | O_CREAT | O_NONBLOCK, 0600));
}

static bool file_has_pattern(void)
{
	static char contents[SIZE + 2];

	return file_read("file", contents, sizeof(contents)) == SIZE &&
	       pattern_matches(contents, SIZE, 0);
}

TEST_F(nonblock, a_read_is_carried_out_and_the_flag_stays)
{
	int fd = own(open_uncached());

	EXPECT_EQ(SIZE, AWAIT(fin_fs_read(loop, fd, data, SIZE, 0, record, &waited)));
	EXPECT_TRUE(pattern_matches(data, SIZE, 0));
	EXPECT_TRUE(fcntl(fd, F_GETFL) & O_NONBLOCK);
}

TEST_F(nonblock, a_vectored_read_advances_the_position_once)
{
	int fd = own(open_uncached());

	EXPECT_EQ(SIZE, AWAIT(fin_fs_readv(loop, fd, halves, 2, -1, record, &waited)));
	EXPECT_TRUE(pattern_matches(data, SIZE, 0));
	EXPECT_EQ(SIZE, lseek(fd, 0, SEEK_CUR));
}

TEST_F(nonblock, writes_at_the_position_land_once_each)
{
	int fd = own(open_empty());

	EXPECT_EQ(HALF, AWAIT(fin_fs_write(loop, fd, data, HALF, -1, record, &waited)));
	EXPECT_EQ(HALF, AWAIT(fin_fs_writev(loop, fd, halves + 1, 1, -1, record, &waited)));
	EXPECT_TRUE(file_has_pattern());
}

static void record_pattern(void *outcome, const char *contents, ssize_t len)
{
	CHECK(len < 0 || pattern_matches(contents, len, 0));
	record(outcome, len);
}

TEST_F(nonblock, a_whole_file_is_read)
{
	own(open_uncached());
	EXPECT_EQ(SIZE, AWAIT(fin_fs_read_file(loop, "file", 0, record_pattern, &waited)));
}

TEST_F(nonblock, a_file_is_sent)
{
	int fd = own(open_uncached()), peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");
	size_t received = 0;

	own(peer);
	MUST(fin_stream_send_file(stream, fd, 0, SIZE, NULL, NULL));
	POLL_UNTIL(!peer_drain(peer, &received) || received == SIZE);
	EXPECT_EQ(SIZE, received);
}

TEST_F(nonblock, a_stream_reads_a_file_to_its_end)
{
	struct sink sink = { .pattern = true };
	struct fin_stream *stream;

	MUST(fin_stream_adopt(loop, &stream, open_uncached()));
	MUST(fin_stream_read(stream, collect, &sink));
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(0, sink.end);
	EXPECT_EQ(SIZE, sink.len);
}

TEST_F(nonblock, a_stream_writes_a_file)
{
	struct fin_stream *stream;

	MUST(fin_stream_adopt(loop, &stream, open_empty()));
	EXPECT_EQ(SIZE, AWAIT(fin_stream_write(stream, data, SIZE, record, &waited)));
	EXPECT_TRUE(file_has_pattern());
}

TEST_F(nonblock, a_log_is_written)
{
	struct fin_log *log;

	pattern_fill(data, SIZE, 0);
	MUST(fin_log_new(loop, &log, NULL));
	MUST(AWAIT(fin_log_open(log, "file", record, &waited)));
	MUST(fin_log_write(log, data, SIZE));
	EXPECT_EQ(0, AWAIT(fin_log_flush(log, true, record, &waited)));
	EXPECT_TRUE(file_has_pattern());
}

TEST_F(nonblock, a_write_that_is_cancelled_at_any_step_says_what_it_did)
{
	int fd = own(open_empty());
	off_t written = 0;

	for (int i = 0; i < 64; i++) {
		struct outcome outcome = { 0 };
		fin_op op = MUST(fin_fs_write(loop, fd, data, 100, -1, record, &outcome));

		run_iterations(i % 4);
		fin_op_cancel(loop, op);
		RUN_UNTIL(outcome.calls);
		ASSERT_TRUE(outcome.result == 100 || outcome.result == -ECANCELED);
		written += outcome.result > 0 ? 100 : 0;
		ASSERT_EQ(written, lseek(fd, 0, SEEK_END));
	}
}

TEST_F(nonblock, a_block_device_is_written_and_read)
{
	const char *disk = getenv("FINLOOP_TEST_SCRATCH_DISK");
	int fd;

	if (!disk)
		SKIP(return, "overwrites a disk, so runs only in the VM with dm-crypt");
	fd = own(open(disk, O_RDWR | O_NONBLOCK));
	pattern_fill(data, SIZE, 0);
	EXPECT_EQ(SIZE, AWAIT(fin_fs_write(loop, fd, data, SIZE, 0, record, &waited)));
	fd = own(open(disk, O_RDONLY | O_NONBLOCK | O_DIRECT));
	memset(data, 0, SIZE);
	EXPECT_EQ(SIZE, AWAIT(fin_fs_read(loop, fd, data, SIZE, 0, record, &waited)));
	EXPECT_TRUE(pattern_matches(data, SIZE, 0));
}

TEST_HARNESS_MAIN
