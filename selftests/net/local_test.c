// SPDX-License-Identifier: GPL-2.0
/* Streams that are not TCP: Unix sockets, pipes, terminals and files. */
#include <termios.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(local);

static char pattern[1 << 20];

static struct fin_stream *adopt(int fd)
{
	struct fin_stream *stream;

	MUST(fin_stream_adopt(loop, &stream, fd));
	return stream;
}

static bool transfers(struct fin_stream *from, struct fin_stream *to)
{
	struct sink sink = { .pattern = true };
	const struct iovec iov[] = { { pattern + 10, 90 },
				     { pattern + 100, sizeof(pattern) - 100 } };

	pattern_fill(pattern, sizeof(pattern), 0);
	fin_stream_write(from, pattern, 10, NULL, NULL);
	fin_stream_writev(from, iov, 2, NULL, NULL);
	fin_stream_end(from);
	fin_stream_read(to, collect, &sink);
	RUN_UNTIL(sink.ends);
	return sink.len == sizeof(pattern) && !sink.end;
}

TEST_F(local, unix_sockets_work_by_path_and_by_abstract_name)
{
	char places[2][32] = { "unix:socket" }, text[FIN_ADDR_TEXT_MAX];

	snprintf(places[1], sizeof(places[1]), "unix:@finloop-%d", getpid());
	for (int i = 0; i < 2; i++) {
		struct outcome accepted = { 0 };
		struct fin_listener *listener;
		struct fin_addr addr;

		MUST(fin_addr_parse(&addr, places[i]));
		MUST(fin_listen(loop, &listener, &addr, NULL, record_stream, &accepted));
		ASSERT_EQ(0, AWAIT(fin_connect_name(loop, places[i], record_stream, &waited)));
		MUST(fin_stream_peer_addr(waited.stream, &addr));
		EXPECT_STREQ(places[i], fin_addr_format(&addr, text));
		RUN_UNTIL(accepted.calls);
		EXPECT_TRUE(transfers(waited.stream, accepted.stream));
	}
	rig_close_loop();
	EXPECT_EQ(0, count_entries("."));
}

TEST_F(local, a_unix_listener_removes_no_file_but_its_own)
{
	struct fin_listener *listener;
	struct fin_addr addr;

	MUST(fin_addr_parse(&addr, "unix:socket"));
	MUST(fin_listen(loop, &listener, &addr, NULL, NULL, NULL));
	EXPECT_EQ(-EADDRINUSE, fin_listen(loop, &listener, &addr, NULL, NULL, NULL));
	file_write("successor", "", 0);
	MUST(rename("successor", "socket"));
	rig_close_loop();
	EXPECT_EQ(0, access("socket", F_OK));
}

TEST_F(local, a_unix_connect_fails_at_once_with_no_room_or_no_socket)
{
	struct fin_addr addr;
	int fd = own(socket(AF_UNIX, SOCK_STREAM, 0));

	MUST(fin_addr_parse(&addr, "unix:socket"));
	EXPECT_EQ(-ENOENT, AWAIT(fin_connect(loop, &addr, record_stream, &waited)));
	MUST(bind(fd, &addr.sa, addr.len));
	MUST(listen(fd, 0));
	EXPECT_EQ(0, AWAIT(fin_connect(loop, &addr, record_stream, &waited)));
	EXPECT_EQ(-EAGAIN, AWAIT(fin_connect(loop, &addr, record_stream, &waited)));
}

TEST_F(local, adopted_descriptors_behave_the_same_blocking_or_not)
{
	for (int flags = 0; flags <= O_NONBLOCK; flags += O_NONBLOCK) {
		int fds[2];

		MUST(pipe2(fds, flags));
		EXPECT_TRUE(transfers(adopt(fds[1]), adopt(fds[0])));
		MUST(socketpair(AF_UNIX, SOCK_STREAM | flags, 0, fds));
		EXPECT_TRUE(transfers(adopt(fds[1]), adopt(fds[0])));
	}
	EXPECT_EQ(0, count_threads("iou-wrk"));
}

TEST_F(local, a_shared_descriptor_gets_its_blocking_mode_back)
{
	int fds[2];

	MUST(pipe(fds));
	fin_close(adopt(dup(own(fds[0]))));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, fcntl(fds[0], F_GETFL) & O_NONBLOCK);
	close(fds[1]);
}

static void expect_descriptor_gone(void *fd)
{
	CHECK(fcntl(*(int *)fd, F_GETFD) < 0);
	count_call(&waited);
}

TEST_F(local, a_file_is_closed_before_its_streams_close_callback)
{
	int fd = MUST(open("file", O_WRONLY | O_CREAT, 0600));
	struct fin_stream *stream = adopt(fd);

	fin_on_close(stream, expect_descriptor_gone, &fd);
	fin_close(stream);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, waited.calls);
}

TEST_F(local, a_write_to_a_closed_pipe_gives_epipe_and_no_signal)
{
	struct fin_stream *stream;
	int fds[2];

	MUST(pipe(fds));
	close(fds[0]);
	stream = adopt(fds[1]);
	EXPECT_EQ(-ENOTSOCK, fin_stream_shutdown(stream, NULL, NULL));
	fin_stream_write(stream, "a", 1, NULL, NULL);
	EXPECT_EQ(-EPIPE, AWAIT(fin_stream_write(stream, "b", 1, record, &waited)));
}

TEST_F(local, a_redirected_file_and_a_late_fifo_read_as_cat_reads_them)
{
	struct sink file = { .pattern = true }, fifo = { 0 };

	pattern_fill(pattern, sizeof(pattern), 0);
	file_write("file", pattern, sizeof(pattern));
	MUST(mkfifo("fifo", 0600));
	fin_stream_read(adopt(open("file", O_RDONLY)), collect, &file);
	fin_stream_read(adopt(open("fifo", O_RDONLY | O_NONBLOCK)), collect, &fifo);
	RUN_UNTIL(file.ends);
	EXPECT_EQ(sizeof(pattern), file.len);
	file_write("fifo", "late", 4);
	RUN_UNTIL(fifo.ends);
	EXPECT_STREQ("late", fifo.text);
}

TEST_F(local, a_terminal_works_both_ways)
{
	int master = posix_openpt(O_RDWR | O_NOCTTY);
	struct fin_stream *stream;
	char line[16] = { 0 };
	fin_op op;

	if (master < 0)
		SKIP(return, "no pseudo-terminals: %s", strerror(errno));
	MUST(unlockpt(own(master)));
	stream = adopt(open(ptsname(master), O_RDWR | O_NOCTTY));
	EXPECT_EQ(2, AWAIT(fin_stream_write(stream, "> ", 2, record, &waited)));
	op = fin_stream_read_into(stream, line, sizeof(line), record, &waited);
	run_iterations(2);
	ASSERT_EQ(3, write(master, "hi\n", 3));
	EXPECT_EQ(3, AWAIT(op));
	EXPECT_STREQ("hi\n", line);
}

TEST_F(local, a_write_to_a_full_terminal_fails_once_its_slave_has_closed)
{
	int master = posix_openpt(O_RDWR | O_NOCTTY), slave;
	struct termios raw;
	fin_op op;

	if (master < 0)
		SKIP(return, "no pseudo-terminals: %s", strerror(errno));
	MUST(unlockpt(master));
	slave = MUST(open(ptsname(master), O_RDWR | O_NOCTTY));
	MUST(tcgetattr(slave, &raw));
	cfmakeraw(&raw);
	MUST(tcsetattr(slave, TCSANOW, &raw));
	op = fin_stream_write(adopt(master), pattern, sizeof(pattern), record, &waited);
	POLL_UNTIL(is_readable(slave));
	close(slave);
	EXPECT_EQ(-EIO, AWAIT(op));
}

TEST_F(local, bytes_behind_a_passed_descriptor_arrive_too)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ "abc", 3 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct sink sink = { 0 };
	int fds[2];

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	fin_stream_read(adopt(fds[0]), collect, &sink);
	run_iterations(1);
	*CMSG_FIRSTHDR(&message) = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET,
						     SCM_RIGHTS };
	*(int *)CMSG_DATA(CMSG_FIRSTHDR(&message)) = own(open("/dev/null", O_RDONLY));
	ASSERT_EQ(3, sendmsg(own(fds[1]), &message, 0));
	ASSERT_EQ(5, write(fds[1], "hello", 5));
	RUN_UNTIL(sink.len == 8);
}

TEST_F(local, closing_one_of_two_streams_on_an_open_file_does_not_make_the_other_block)
{
	struct fin_stream *first;
	struct sink sink = { 0 };
	int fd;

	MUST(mkfifo("fifo", 0600));
	fd = MUST(open("fifo", O_RDWR));
	first = adopt(dup(fd));
	fin_stream_read(adopt(dup(own(fd))), collect, &sink);
	fin_close(first);
	for (size_t i = 1; i <= 2; i++) {
		run_iterations(3);
		ASSERT_EQ(1, write(fd, "x", 1));
		RUN_UNTIL(sink.len == i);
	}
}

TEST_HARNESS_MAIN
