// SPDX-License-Identifier: GPL-2.0
/* Pumping a stream's input to a file. */
#include <sys/mount.h>
#include <sys/resource.h>

#include <kselftest_harness.h>

#include "rig.h"

#define LARGE ((1 << 20) + 7)

FILE_FIXTURE(pump);

static struct fin_stream *stream;
static struct outcome pumped;
static char data[LARGE + 1];
static int peer;

/* Connect the stream to its peer, and return a new file. */
static int prepare(void)
{
	stream = stream_pair(&peer, "127.0.0.1:0");
	own(peer);
	pattern_fill(data, sizeof(data), 0);
	return own(MUST(open("file", O_RDWR | O_CREAT, 0600)));
}

static bool send_more(size_t *sent, size_t len)
{
	ssize_t taken = send(peer, data + *sent, len - *sent, MSG_DONTWAIT);

	*sent += taken > 0 ? taken : 0;
	return *sent == len || pumped.calls;
}

/* Send @len bytes and then a FIN, and return the pump's result. */
static ssize_t send_and_end(size_t len)
{
	size_t sent = 0;

	POLL_UNTIL(send_more(&sent, len));
	shutdown(peer, SHUT_WR);
	RUN_UNTIL(pumped.calls);
	return pumped.result;
}

static bool holds_pattern(int fd, off_t offset, ssize_t len)
{
	return pread(fd, data, sizeof(data), offset) == len && pattern_matches(data, len, 0);
}

TEST_F(pump, input_that_just_fits_is_written_at_the_offset)
{
	int fd = prepare();

	MUST(fin_stream_pump(stream, fd, 5, LARGE, record, &pumped));
	EXPECT_EQ(LARGE, send_and_end(LARGE));
	EXPECT_TRUE(holds_pattern(fd, 5, LARGE));
}

TEST_F(pump, one_byte_too_many_is_an_error_and_is_not_written)
{
	int fd = prepare();

	MUST(fin_stream_pump(stream, fd, FIN_POSITION, LARGE, record, &pumped));
	EXPECT_EQ(-EMSGSIZE, send_and_end(LARGE + 1));
	EXPECT_TRUE(holds_pattern(fd, 0, LARGE));
}

TEST_F(pump, an_exact_length_leaves_what_follows_in_the_stream)
{
	int fd = prepare();
	char rest[8] = "";

	MUST(send(peer, "abcdef", 6, 0));
	EXPECT_EQ(0, AWAIT(fin_stream_pump_exactly(stream, fd, 0, 0, record, &waited)));
	EXPECT_EQ(4, AWAIT(fin_stream_pump_exactly(stream, fd, 0, 4, record, &waited)));
	EXPECT_EQ(2, AWAIT(fin_stream_read_into(stream, rest, sizeof(rest), record, &waited)));
	EXPECT_STREQ("ef", rest);
	EXPECT_EQ(4, lseek(fd, 0, SEEK_END));
}

TEST_F(pump, input_that_ends_before_its_exact_length_is_an_error)
{
	int fd = prepare();

	MUST(fin_stream_pump_exactly(stream, fd, 0, 101, record, &pumped));
	EXPECT_EQ(-FIN_EHANGUP, send_and_end(100));
	EXPECT_TRUE(holds_pattern(fd, 0, 100));
}

TEST_F(pump, a_write_that_stops_short_gives_its_cause)
{
	const rlim_t limit = 64 << 20;
	int fd = prepare();

	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ limit, limit }));
	MUST(fin_stream_pump(stream, fd, limit - 10, UINT64_MAX, record, &pumped));
	EXPECT_EQ(-EFBIG, send_and_end(100));
	EXPECT_TRUE(holds_pattern(fd, limit - 10, 10));
}

TEST_F(pump, a_full_disk_gives_enospc)
{
	int fd;

	rig_close_loop();
	if (!enter_namespace(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", "/mnt", "tmpfs", 0, "size=64k"))
		SKIP(return, "cannot mount a tmpfs");
	rig_reopen(NULL);
	prepare();
	fd = own(MUST(open("/mnt/file", O_WRONLY | O_CREAT, 0600)));
	MUST(fin_stream_pump(stream, fd, 0, UINT64_MAX, record, &pumped));
	EXPECT_EQ(-ENOSPC, send_and_end(100000));
}

TEST_F(pump, a_deadline_ends_it_and_the_stream_can_be_read_again)
{
	int fd = prepare();
	fin_op op = MUST(fin_stream_pump(stream, fd, 0, 10, record, &waited));

	EXPECT_EQ(-EBUSY, fin_stream_pump(stream, fd, 0, 10, NULL, NULL));
	MUST(fin_op_deadline(loop, op, FIN_MS(1)));
	EXPECT_EQ(-ETIME, AWAIT(op));
	MUST(fin_stream_pump(stream, fd, 0, 10, record, &pumped));
	EXPECT_EQ(3, send_and_end(3));
}

TEST_F(pump, closing_the_stream_cancels_it)
{
	int fd = prepare();
	fin_op op = MUST(fin_stream_pump(stream, fd, 0, 10, record, &waited));

	fin_close(stream);
	EXPECT_EQ(-ECANCELED, AWAIT(op));
}

TEST_F(pump, closing_the_file_waits_for_it)
{
	int fd = prepare(), copy = MUST(dup(fd));
	struct outcome closed = { 0 };

	MUST(fin_stream_pump(stream, copy, 0, LARGE, record, &pumped));
	MUST(fin_fs_close(loop, copy, record, &closed));
	EXPECT_EQ(LARGE, send_and_end(LARGE));
	RUN_UNTIL(closed.calls);
	EXPECT_TRUE(holds_pattern(fd, 0, LARGE));
}

/* A source that always has input. It adds up what it has given in @total. */
static fin_op read_zeros(void *total, void *buf, size_t len, fin_result_cb cb, void *ctx)
{
	static struct fin_op_type type = { .size = sizeof(type), .name = "zeros" };
	fin_op op;

	type.done = cb;
	op = MUST(fin_op_new(loop, &type, ctx));
	memset(buf, 0, len);
	*(size_t *)total += len;
	fin_op_finish(loop, op, (ssize_t)len);
	return op;
}

TEST_F(pump, an_output_that_stalls_stops_the_reading_until_a_cancel)
{
	size_t given = 0;
	int fds[2];
	fin_op op;

	MUST(pipe2(fds, O_NONBLOCK));
	own(fds[0]);
	MUST(fcntl(fds[0], F_SETPIPE_SZ, 4096));
	op = MUST(fin_pump(loop, FIN_OPTS(fin_pump_source, .read = read_zeros), &given, own(fds[1]),
			   FIN_POSITION, UINT64_MAX, record, &waited));
	POLL_UNTIL(is_readable(fds[0]));
	run_for(FIN_MS(20));
	EXPECT_LE(given, 256 << 10);
	MUST(fin_op_cancel(loop, op));
	EXPECT_EQ(-ECANCELED, AWAIT(op));
}

TEST_F(pump, nobody_else_can_read_while_it_waits_for_its_output)
{
	size_t sent = 0;
	int fds[2];

	prepare();
	MUST(pipe2(fds, O_NONBLOCK));
	own(fds[0]);
	MUST(fin_stream_pump(stream, own(fds[1]), FIN_POSITION, LARGE, record, &pumped));
	POLL_UNTIL(send_more(&sent, 256 << 10));
	run_for(FIN_MS(20));
	EXPECT_EQ(-EBUSY, fin_stream_read(stream, NULL, NULL));
	EXPECT_EQ(-EBUSY, fin_stream_read_into(stream, data, 1, NULL, NULL));
	EXPECT_EQ(-EBUSY, fin_stream_pump(stream, fds[1], FIN_POSITION, 1, NULL, NULL));
	rig_close_loop();
}

TEST_F(pump, a_file_for_direct_io_is_refused_before_anything_is_read)
{
	int fd = prepare();

	if (fcntl(fd, F_SETFL, O_DIRECT))
		SKIP(return, "the file system of /tmp has no O_DIRECT");
	EXPECT_EQ(-EINVAL, fin_stream_pump(stream, fd, 0, LARGE, record, &pumped));
}

TEST_HARNESS_MAIN
