// SPDX-License-Identifier: GPL-2.0
/* Passing RLIMIT_FSIZE is an error, and the program never sees the SIGXFSZ that comes with it. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include <kselftest_harness.h>

#include "rig.h"
#include "signals.h"

/* Far more than the test's own output, which may be going to a file. */
#define LIMIT (64 << 20)

FILE_FIXTURE(size_limit);

static char block[4096] __attribute__((aligned(4096)));

static void set_limit(rlim_t size)
{
	struct rlimit limit;

	MUST(getrlimit(RLIMIT_FSIZE, &limit));
	limit.rlim_cur = size;
	MUST(setrlimit(RLIMIT_FSIZE, &limit));
}

/* A file that is as long as the limit allows, with the position at its end. */
static int open_full(void)
{
	int fd = MUST(open("file", O_WRONLY | O_CREAT, 0600));

	set_limit(LIMIT);
	MUST(ftruncate(fd, LIMIT));
	MUST(lseek(fd, 0, SEEK_END));
	return fd;
}

/* The ring makes a direct write on the loop's own thread. Not every file system has them. */
static int open_full_and_direct(void)
{
	int fd = own(open_full());

	fcntl(fd, F_SETFL, O_DIRECT);
	return fd;
}

static ssize_t write_at(int fd, int64_t offset)
{
	return AWAIT(fin_fs_write(loop, fd, block, sizeof(block), offset, record, &waited));
}

TEST_F(size_limit, a_write_fails)
{
	int fd = own(open_full());

	EXPECT_EQ(-EFBIG, write_at(fd, LIMIT));
	EXPECT_EQ(-EFBIG, write_at(fd, -1));
}

TEST_F(size_limit, a_direct_write_fails)
{
	const struct iovec iov = { block, sizeof(block) };
	int fd = open_full_and_direct();

	EXPECT_EQ(-EFBIG, write_at(fd, LIMIT));
	EXPECT_EQ(-EFBIG, AWAIT(fin_fs_writev(loop, fd, &iov, 1, LIMIT, record, &waited)));
}

TEST_F(size_limit, a_write_across_the_limit_reports_what_fitted)
{
	EXPECT_EQ(100, write_at(own(open_full()), LIMIT - 100));
}

TEST_F(size_limit, growing_a_file_fails)
{
	int fd = own(open_full());

	EXPECT_EQ(-EFBIG, AWAIT(fin_fs_ftruncate(loop, fd, LIMIT + 1, record, &waited)));
	EXPECT_EQ(-EFBIG, AWAIT(fin_fs_truncate(loop, "file", LIMIT + 1, record, &waited)));
	EXPECT_EQ(-EFBIG, AWAIT(fin_fs_fallocate(loop, fd, 0, LIMIT, 1, record, &waited)));
}

TEST_F(size_limit, a_stream_fails)
{
	struct fin_stream *stream;

	MUST(fin_stream_adopt(loop, &stream, open_full()));
	EXPECT_EQ(-EFBIG, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
}

TEST_F(size_limit, a_log_fails)
{
	struct fin_log *log;

	own(open_full());
	MUST(fin_log_new(loop, &log, NULL));
	MUST(AWAIT(fin_log_open(log, "file", record, &waited)));
	MUST(fin_log_write(log, "x\n", 2));
	EXPECT_EQ(-EFBIG, AWAIT(fin_log_flush(log, false, record, &waited)));
}

TEST_F(size_limit, writing_or_copying_a_whole_file_fails)
{
	ssize_t written, copied;

	file_write("file", block, sizeof(block));
	set_limit(100);
	written =
		AWAIT(fin_fs_write_file(loop, "new", block, sizeof(block), 0600, record, &waited));
	copied = AWAIT(fin_fs_copy(loop, "file", "copy", 0, record, &waited));
	set_limit(LIMIT);
	EXPECT_EQ(-EFBIG, written);
	EXPECT_EQ(-EFBIG, copied);
}

TEST_F(size_limit, the_disposition_and_the_mask_are_left_alone)
{
	struct sigaction action;

	signal(SIGXFSZ, SIG_DFL);
	EXPECT_EQ(-EFBIG, write_at(open_full_and_direct(), LIMIT));
	MUST(sigaction(SIGXFSZ, NULL, &action));
	EXPECT_TRUE(action.sa_handler == SIG_DFL);
	EXPECT_FALSE(signal_is_blocked(SIGXFSZ));
}

TEST_F(size_limit, a_blocked_signal_is_pending_afterwards_only_if_it_was_before)
{
	int fd = open_full_and_direct();

	block_signal(SIGXFSZ);
	EXPECT_EQ(-EFBIG, write_at(fd, LIMIT));
	EXPECT_FALSE(signal_is_pending(SIGXFSZ));
	raise(SIGXFSZ);
	EXPECT_EQ(-EFBIG, write_at(fd, LIMIT));
	EXPECT_TRUE(signal_is_pending(SIGXFSZ));
}

TEST_HARNESS_MAIN
