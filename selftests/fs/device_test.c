// SPDX-License-Identifier: GPL-2.0
/* Character devices, which can keep a call waiting although they have polled ready. */
#include <termios.h>

#include <kselftest_harness.h>

#include "file_calls.h"
#include "tiers.h"

/* It is far more than a terminal holds. */
#define LEN (200 << 10)

static int writer, reader, writer_flags, write_error;
static size_t received;

FIXTURE(terminal){};

FIXTURE_VARIANT(terminal)
{
	bool writes_to_master;
	int flags;
};

FIXTURE_VARIANT_ADD(terminal, slave){ false, 0 };
FIXTURE_VARIANT_ADD(terminal, nonblocking_slave){ false, O_NONBLOCK };
FIXTURE_VARIANT_ADD(terminal, master){ true, 0 };
FIXTURE_VARIANT_ADD(terminal, nonblocking_master){ true, O_NONBLOCK };

FIXTURE_SETUP(terminal)
{
	struct termios raw;
	int master, slave;

	rig_setup();
	master = own(posix_openpt(O_RDWR | O_NOCTTY));
	MUST(unlockpt(master));
	slave = own(open(ptsname(master), O_RDWR | O_NOCTTY));
	MUST(tcgetattr(slave, &raw));
	cfmakeraw(&raw);
	/* Output takes the path that it has on a user's terminal, though no byte is changed. */
	raw.c_oflag = OPOST;
	MUST(tcsetattr(slave, TCSANOW, &raw));
	writer = variant->writes_to_master ? master : slave;
	reader = variant->writes_to_master ? slave : master;
	MUST(fcntl(reader, F_SETFL, O_NONBLOCK));
	MUST(fcntl(writer, F_SETFL, variant->flags));
	writer_flags = fcntl(writer, F_GETFL);
	pattern_fill(wanted, LEN + 1, 0);
}

FIXTURE_TEARDOWN(terminal)
{
	rig_teardown();
}

static void written(void *outcome, ssize_t result)
{
	write_error = fin_fs_write_error();
	record(outcome, result);
}

static fin_op write_from(size_t offset)
{
	return MUST(fin_fs_write(loop, writer, wanted + offset, LEN - offset, FIN_POSITION, written,
				 &waited));
}

/* Returns how much has come in all. */
static size_t drain(void)
{
	ssize_t len;

	while ((len = read(reader, got, sizeof(got))) > 0) {
		CHECK(pattern_matches(got, len, received));
		received += len;
	}
	return received;
}

/* Others share the descriptor, so its flags must not change even for the time of the write. */
static void check_that_write_waits(void)
{
	run_for(FIN_MS(5));
	CHECK(!waited.calls);
	CHECK(fcntl(writer, F_GETFL) == writer_flags);
}

static fin_op write_while_paused(void)
{
	fin_op op;

	MUST(tcflow(writer, TCOOFF));
	op = write_from(0);
	check_that_write_waits();
	return op;
}

static fin_op write_until_full(void)
{
	fin_op op = write_from(0);

	POLL_UNTIL(is_readable(reader));
	check_that_write_waits();
	return op;
}

/* Resumes the terminal. One more byte follows the write, and shows that nothing else was to come. */
static ssize_t finish(void)
{
	MUST(tcflow(writer, TCOON));
	POLL_UNTIL(drain() >= LEN && waited.calls);
	CHECK(write(writer, wanted + LEN, 1) == 1);
	POLL_UNTIL(drain() > LEN);
	CHECK(received == LEN + 1 && fcntl(writer, F_GETFL) == writer_flags);
	return waited.result;
}

TEST_F(terminal, a_write_outlasts_a_pause)
{
	write_while_paused();
	EXPECT_EQ(LEN, finish());
}

TEST_F(terminal, a_write_waits_for_room)
{
	write_until_full();
	EXPECT_EQ(LEN, finish());
}

TEST_F(terminal, a_cancel_during_a_pause_leaves_nothing_written)
{
	fin_op op = write_while_paused();

	MUST(fin_op_cancel(loop, op));
	EXPECT_EQ(-ECANCELED, AWAIT(op));
	write_from(0);
	EXPECT_EQ(LEN, finish());
}

TEST_F(terminal, a_deadline_during_a_pause_leaves_nothing_written)
{
	fin_op op = write_while_paused();

	MUST(fin_op_deadline(loop, op, FIN_MS(1)));
	EXPECT_EQ(-ETIME, AWAIT(op));
	write_from(0);
	EXPECT_EQ(LEN, finish());
}

/* Whether the write stops short with @error, at a count from which another can go on. */
static bool stops_at_true_count(fin_op op, int error)
{
	ssize_t count = AWAIT(op);

	if (count <= 0 || count >= LEN || write_error != error)
		return false;
	write_from(count);
	return finish() == LEN - count;
}

TEST_F(terminal, a_cancel_when_it_is_full_gives_the_count)
{
	fin_op op = write_until_full();

	MUST(fin_op_cancel(loop, op));
	EXPECT_TRUE(stops_at_true_count(op, -ECANCELED));
}

TEST_F(terminal, a_deadline_when_it_is_full_gives_the_count)
{
	fin_op op = write_until_full();

	MUST(fin_op_deadline(loop, op, FIN_MS(1)));
	EXPECT_TRUE(stops_at_true_count(op, -ETIME));
}

/* That is how it goes when a child exits without reading its input. */
TEST_F(terminal, a_write_ends_with_its_count_when_the_other_side_closes)
{
	fin_op op = write_until_full();
	ssize_t count;

	MUST(dup2(writer, reader));
	count = AWAIT(op);
	EXPECT_TRUE(count > 0 && count < LEN);
	EXPECT_EQ(-EIO, write_error);
}

TEST_F(terminal, closing_the_loop_ends_a_write_during_a_pause)
{
	write_while_paused();
	rig_close_loop();
	EXPECT_EQ(1, waited.calls);
	EXPECT_EQ(-ECANCELED, waited.result);
}

RIG_FIXTURE(device);

/* It is always ready, and computes every byte in the caller's thread. */
TEST_F(device, a_large_read_of_urandom_is_left_to_a_worker)
{
	static const int flags[] = { 0, O_NONBLOCK };
	static const char zeros[64];

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		int fd = own(open("/dev/urandom", O_RDONLY | flags[i]));

		memset(got, 0, sizeof(zeros));
		/* A stop of the process cuts it short, as it would a plain read. */
		EXPECT_GE(read_at(fd, sizeof(got), FIN_POSITION), PAGE);
		EXPECT_NE(0, memcmp(got, zeros, sizeof(zeros)));
		EXPECT_EQ(i + 1, statistics().file_calls_on_workers);
	}
}

TEST_F(terminal, writes_that_wait_for_it_hold_no_thread_and_no_descriptor)
{
	struct outcome writes = { 0 };
	int nr_fds;

	rig_reopen(FIN_OPTS(fin_loop_opts, .file_workers = 1));
	run_iterations(1);
	nr_fds = count_fds();
	MUST(tcflow(writer, TCOOFF));
	for (int i = 0; i < 100; i++)
		MUST(fin_fs_write(loop, writer, "x", 1, 0, record, &writes));
	MUST(AWAIT(fin_fs_chmod(loop, ".", 0700, record, &waited)));
	EXPECT_EQ(1, count_threads("finloop-file"));
	EXPECT_EQ(nr_fds, count_fds());
	EXPECT_EQ(0, writes.calls);
	MUST(tcflow(writer, TCOON));
	RUN_UNTIL(writes.calls == 100);
	EXPECT_EQ(1, writes.result);
}

TEST_F(device, a_write_does_not_wait_for_a_device_that_never_polls_writable)
{
	int fd = own(open("/dev/random", O_WRONLY));

	EXPECT_EQ(4, AWAIT(fin_fs_write(loop, fd, "text", 4, FIN_POSITION, record, &waited)));
}

TEST_HARNESS_MAIN
