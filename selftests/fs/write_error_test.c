// SPDX-License-Identifier: GPL-2.0
/* A write that stops short tells why. */
#include <sys/resource.h>

#include <kselftest_harness.h>

#include "rig.h"

/* Far more than the test's own output, which may be going to a file. */
#define LIMIT (64 << 20)

FILE_FIXTURE(write_error);

static char data[1 << 20];
static int cause;

static void written(void *ctx, ssize_t result)
{
	cause = fin_fs_write_error();
	record(ctx, result);
}

static int open_limited(void)
{
	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ LIMIT, LIMIT }));
	return own(open("file", O_WRONLY | O_CREAT, 0600));
}

static int open_source(void)
{
	file_write("source", data, sizeof(data));
	return own(open("source", O_RDONLY));
}

/* Gives the operation a deadline once it has written something to the pipe. */
static ssize_t time_out(int reader, fin_op op)
{
	waited = (struct outcome){ 0 };
	POLL_UNTIL(is_readable(reader));
	MUST(fin_op_deadline(loop, op, 0));
	RUN_UNTIL(waited.calls);
	return waited.result;
}

TEST_F(write_error, each_write_has_its_own_cause)
{
	const struct iovec iov[] = { { data, 60 }, { data, 60 } };
	int fd = open_limited();

	EXPECT_EQ(100, AWAIT(fin_fs_write(loop, fd, data, 200, LIMIT - 100, written, &waited)));
	EXPECT_EQ(-EFBIG, cause);
	EXPECT_EQ(200, AWAIT(fin_fs_write(loop, fd, data, 200, 0, written, &waited)));
	EXPECT_EQ(0, cause);
	EXPECT_EQ(100, AWAIT(fin_fs_writev(loop, fd, iov, 2, LIMIT - 100, written, &waited)));
	EXPECT_EQ(-EFBIG, cause);
}

TEST_F(write_error, a_copy_tells_an_error_from_the_end_of_its_source)
{
	int from = open_source(), to = open_limited();

	EXPECT_EQ(100,
		  AWAIT(fin_fs_copy_range(loop, from, 0, to, LIMIT - 100, 200, written, &waited)));
	EXPECT_EQ(-EFBIG, cause);
	EXPECT_EQ(100, AWAIT(fin_fs_copy_range(loop, from, sizeof(data) - 100, to, 0, 200, written,
					       &waited)));
	EXPECT_EQ(0, cause);
}

TEST_F(write_error, a_deadline_is_the_cause_of_a_short_write)
{
	int fds[2];

	MUST(pipe2(fds, O_NONBLOCK));
	MUST(fcntl(fds[1], F_SETPIPE_SZ, 4096));
	EXPECT_LT(0, time_out(own(fds[0]), fin_fs_write(loop, own(fds[1]), data, sizeof(data),
							FIN_POSITION, written, &waited)));
	EXPECT_EQ(-ETIME, cause);
}

TEST_F(write_error, a_deadline_is_the_cause_of_a_short_copy)
{
	int fds[2];

	MUST(pipe2(fds, O_NONBLOCK));
	MUST(fcntl(fds[1], F_SETPIPE_SZ, 4096));
	EXPECT_LT(0, time_out(own(fds[0]),
			      fin_fs_copy_range(loop, open_source(), 0, own(fds[1]), FIN_POSITION,
						sizeof(data), written, &waited)));
	EXPECT_EQ(-ETIME, cause);
}

TEST_HARNESS_MAIN
