// SPDX-License-Identifier: GPL-2.0
/* Passing descriptors. The rig fails a test that leaves one open. */
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <kselftest_harness.h>

#include "framing.h"
#include "rig.h"

#ifndef SO_PASSPIDFD
#define SO_PASSPIDFD 76
#endif

static struct fin_stream *sender, *receiver;

FIXTURE(passing){};

FIXTURE_SETUP(passing)
{
	int pair[2];

	rig_setup();
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	MUST(fin_stream_adopt(loop, &sender, pair[0]));
	MUST(fin_stream_adopt(loop, &receiver, pair[1]));
}

FIXTURE_TEARDOWN(passing)
{
	rig_teardown();
}

/* An eventfd is known by its value. Each is closed at once, which has to wait for the write. */
static void send_numbers(const void *data, size_t len, unsigned int first, size_t count)
{
	int fds[FIN_MAX_FDS];

	for (size_t i = 0; i < count; i++)
		fds[i] = MUST(eventfd(first + i, EFD_NONBLOCK));
	MUST(fin_stream_write_fds(sender, data, len, fds, count, NULL, NULL));
	for (size_t i = 0; i < count; i++)
		MUST(fin_fs_close(loop, fds[i], NULL, NULL));
}

static eventfd_t take_number(void)
{
	int fd = MUST(fin_stream_take_fd(receiver));
	eventfd_t number;

	CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC);
	MUST(eventfd_read(fd, &number));
	close(fd);
	return number;
}

static size_t received, next_number = 1;

/* A byte that is not 0 says how many descriptors came with it. */
static void check_order(void *ctx, const void *data, ssize_t len)
{
	for (ssize_t i = 0; i < MUST(len); i++) {
		for (int n = ((const uint8_t *)data)[i]; n; n--)
			CHECK(take_number() == next_number++);
	}
	received += len;
	CHECK(fin_stream_take_fd(receiver) == -ENOENT);
}

TEST_F_TIMEOUT(passing, descriptors_arrive_with_their_first_byte_even_if_the_socket_fills, 120)
{
	static char bytes[300000];
	size_t sent = 0, number = 1;

	MUST(fin_stream_accept_fds(receiver));
	MUST(fin_stream_read(receiver, check_order, NULL));
	for (int i = 0; i < rounds(3000); i++) {
		size_t len = 1 + random_below(random_below(20) ? 10 : sizeof(bytes));

		bytes[0] = (char)random_below(3);
		if (bytes[0])
			send_numbers(bytes, len, number, bytes[0]);
		else
			MUST(fin_stream_write_copy(sender, bytes, len, NULL, NULL));
		number += bytes[0];
		sent += len;
		if (!random_below(10))
			(random_below(2) ? fin_stream_pause : fin_stream_resume)(receiver);
		run_iterations(random_below(3));
		if (number - next_number > 200) {
			fin_stream_resume(receiver);
			RUN_UNTIL(received == sent);
		}
	}
	fin_stream_resume(receiver);
	RUN_UNTIL(received == sent);
	EXPECT_EQ(number, next_number);
}

TEST_F(passing, a_read_into_a_buffer_takes_no_more_than_it_asks_for)
{
	char bytes[4];

	MUST(fin_stream_accept_fds(receiver));
	MUST(fin_stream_write(sender, "ab", 2, NULL, NULL));
	send_numbers("cd", 2, 1, FIN_MAX_FDS);
	RUN_UNTIL(!fin_stream_queued(sender));
	EXPECT_EQ(1, AWAIT(fin_stream_read_into(receiver, bytes, 1, record, &waited)));
	EXPECT_EQ(-ENOENT, fin_stream_take_fd(receiver));
	EXPECT_EQ(2, AWAIT(fin_stream_read_into(receiver, bytes, 2, record, &waited)));
	for (eventfd_t i = 1; i <= FIN_MAX_FDS; i++) {
		ASSERT_EQ(i, take_number());
	}
}

TEST_F(passing, none_stays_open_if_nobody_takes_it)
{
	for (int accepts = 0; accepts < 2; accepts++) {
		int ends[2];
		char byte;

		if (accepts)
			MUST(fin_stream_accept_fds(receiver));
		MUST(pipe(ends));
		MUST(AWAIT(fin_stream_write_fds(sender, "x", 1, &ends[1], 1, record, &waited)));
		close(ends[1]);
		MUST(AWAIT(fin_stream_read_into(receiver, &byte, 1, record, &waited)));
		if (accepts) {
			EXPECT_FALSE(is_readable(ends[0]));
			fin_close(receiver);
		}
		POLL_UNTIL(is_readable(ends[0]));
		close(ends[0]);
	}
}

TEST_F(passing, a_peer_cannot_fill_the_process_with_descriptors)
{
	struct sink sink = { 0 };

	MUST(fin_stream_accept_fds(receiver));
	MUST(fin_stream_read(receiver, collect, &sink));
	for (size_t i = 1; i <= 5; i++) {
		send_numbers("x", 1, 1, FIN_MAX_FDS);
		RUN_UNTIL(sink.len == i || sink.ends);
	}
	EXPECT_EQ(4, sink.len);
	EXPECT_EQ(-ETOOMANYREFS, sink.end);
}

TEST_F(passing, a_descriptor_that_had_no_room_is_reported_in_its_place)
{
	int fd = own(eventfd(7, 0));
	char byte;

	MUST(fin_stream_accept_fds(receiver));
	for (int i = 0; i < 2; i++)
		MUST(AWAIT(fin_stream_write_fds(sender, "x", 1, &fd, 1, record, &waited)));
	MUST(fin_stream_read_into(receiver, &byte, 1, record, &waited));
	limit_fds(1);
	own(dup(fd));
	RUN_UNTIL(waited.calls);
	limit_fds(-1);
	waited.calls = 0;
	EXPECT_EQ(1, AWAIT(fin_stream_read_into(receiver, &byte, 1, record, &waited)));
	EXPECT_EQ(-EMFILE, fin_stream_take_fd(receiver));
	EXPECT_EQ(7, take_number());
}

TEST_F(passing, a_stream_can_be_passed_and_closed_at_once)
{
	struct sink sink = { 0 };
	int peer, fd;
	struct fin_stream *passed = stream_pair(&peer, "127.0.0.1:0");

	fd = fin_stream_fd(passed);
	MUST(fin_stream_write_fds(sender, "x", 1, &fd, 1, NULL, NULL));
	fin_close(passed);
	MUST(fin_stream_accept_fds(receiver));
	MUST(fin_stream_read(receiver, collect, &sink));
	RUN_UNTIL(sink.len);
	MUST(fin_stream_adopt(loop, &passed, MUST(fin_stream_take_fd(receiver))));
	MUST(fin_stream_write(passed, "hello", 5, NULL, NULL));
	EXPECT_TRUE(peer_receives(own(peer), "hello"));
}

TEST_F(passing, a_stream_that_was_passed_and_closed_is_not_heard_from_again)
{
	struct outcome closed = { 0 }, polled = { 0 };
	struct fin_poller *poller;
	int peer, quiet = own(MUST(eventfd(0, 0)));
	struct fin_stream *passed = stream_pair(&peer, "127.0.0.1:0");
	int fd = fin_stream_fd(passed);

	MUST(fin_stream_read(passed, NULL, NULL));
	run_iterations(2);
	MUST(fin_stream_write_fds(sender, "x", 1, &fd, 1, NULL, NULL));
	fin_on_close(passed, count_call, &closed);
	fin_close(passed);
	RUN_UNTIL(closed.calls);

	/* The number's next owner must not get the events of the socket, which is still open. */
	own(MUST(dup2(quiet, fd)));
	MUST(fin_poller_new(loop, &poller, record, &polled));
	MUST(fin_poller_start(poller, fd, POLLIN));
	run_iterations(2);
	MUST(write(own(peer), "y", 1));
	run_for(FIN_MS(20));
	EXPECT_EQ(0, polled.calls);
	fin_close(poller);
}

TEST_F(passing, a_pidfd_that_a_socket_option_adds_is_closed)
{
	char byte;

	if (setsockopt(fin_stream_fd(receiver), SOL_SOCKET, SO_PASSPIDFD, &(int){ 1 }, sizeof(int)))
		SKIP(return, "SO_PASSPIDFD needs Linux 6.5");
	MUST(fin_stream_accept_fds(receiver));
	MUST(fin_stream_write(sender, "x", 1, NULL, NULL));
	EXPECT_EQ(1, AWAIT(fin_stream_read_into(receiver, &byte, 1, record, &waited)));
	EXPECT_EQ(-ENOENT, fin_stream_take_fd(receiver));
}

TEST_F(passing, a_cancelled_write_lets_go_of_its_descriptors)
{
	int fd = MUST(eventfd(0, 0));

	fin_op_cancel(loop, MUST(fin_stream_write_fds(sender, "x", 1, &fd, 1, NULL, NULL)));
	EXPECT_EQ(0, AWAIT(fin_fs_close(loop, fd, record, &waited)));
	EXPECT_FALSE(is_readable(fin_stream_fd(receiver)));
}

TEST_F(passing, bad_arguments_are_refused_and_the_stream_goes_on)
{
	int peer, fds[] = { STDERR_FILENO, MUST(dup(STDERR_FILENO)) };
	struct fin_stream *tcp = stream_pair(&peer, "127.0.0.1:0");
	struct fin_credentials credentials;

	own(peer);
	close(fds[1]);
	EXPECT_EQ(-EBADF, fin_stream_write_fds(sender, "x", 1, fds, 2, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_stream_write_fds(sender, "", 0, fds, 1, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_stream_write_fds(sender, "x", 1, fds, FIN_MAX_FDS + 1, NULL, NULL));
	EXPECT_EQ(1, AWAIT(fin_stream_write_fds(sender, "x", 1, fds, 1, record, &waited)));
	EXPECT_EQ(-EOPNOTSUPP, fin_stream_write_fds(tcp, "x", 1, fds, 1, NULL, NULL));
	EXPECT_EQ(-EOPNOTSUPP, fin_stream_accept_fds(tcp));
	EXPECT_EQ(-EOPNOTSUPP, fin_stream_peer_credentials(tcp, &credentials));
	MUST(fin_stream_read(sender, NULL, NULL));
	EXPECT_EQ(-EBUSY, fin_stream_accept_fds(sender));
	framing_push(sender);
	EXPECT_EQ(-EOPNOTSUPP, fin_stream_write_fds(sender, "x", 1, fds, 1, NULL, NULL));
}

TEST_F(passing, the_end_of_the_input_is_reported)
{
	struct sink sink = { 0 };

	MUST(fin_stream_accept_fds(receiver));
	MUST(fin_stream_read(receiver, collect, &sink));
	send_numbers("bye", 3, 9, 1);
	fin_stream_end(sender);
	RUN_UNTIL(sink.ends);
	EXPECT_STREQ("bye", sink.text);
	EXPECT_EQ(0, sink.end);
	EXPECT_EQ(9, take_number());
}

TEST_F(passing, the_peers_credentials_are_those_of_the_process_that_connected)
{
	struct fin_credentials credentials;
	struct fin_listener *listener;
	struct fin_addr addr;
	pid_t child;

	MUST(fin_addr_parse(&addr, "unix:socket"));
	MUST(fin_listen(loop, &listener, &addr, NULL, record_stream, &waited));
	child = MUST(fork());
	if (!child)
		_exit(connect(socket(AF_UNIX, SOCK_STREAM, 0), &addr.sa, addr.len));
	ASSERT_EQ(0, exit_status(child));
	RUN_UNTIL(waited.calls);
	ASSERT_EQ(0, fin_stream_peer_credentials(waited.stream, &credentials));
	EXPECT_EQ(child, credentials.pid);
	EXPECT_EQ(geteuid(), credentials.uid);
	EXPECT_EQ(getegid(), credentials.gid);
}

/* Such a peer wakes every poll, so the ring tries the send again and again, out of a cancel's reach. */
TEST_F(passing, a_write_to_a_full_peer_that_has_half_closed_can_be_cancelled)
{
	static char bytes[1 << 20];

	for (int delay = 0; delay < 12; delay++) {
		struct outcome write = { 0 };
		struct fin_stream *stream;
		int pair[2];
		fin_op op;

		MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
		MUST(shutdown(own(pair[1]), SHUT_WR));
		MUST(fin_stream_adopt(loop, &stream, pair[0]));
		op = MUST(fin_stream_write(stream, bytes, sizeof(bytes), record, &write));
		run_iterations(delay);
		MUST(fin_op_cancel(loop, op));
		RUN_UNTIL(write.calls);
		EXPECT_EQ(-ECANCELED, write.result);
		fin_close(stream);
	}
}

TEST_HARNESS_MAIN
