// SPDX-License-Identifier: GPL-2.0
/* Closing a handle while the user's own operations name its descriptor. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(closing);

static struct outcome polled;
static int polls_when_closed = -1;

static void note_close(void *ctx)
{
	polls_when_closed = polled.calls;
}

static void close_under_a_poll(void *handle, int fd)
{
	polled.calls = 0;
	polls_when_closed = -1;
	MUST(fin_poll(loop, fd, POLLPRI, record, &polled));
	run_iterations(1);
	fin_on_close(handle, note_close, NULL);
	fin_close(handle);
	RUN_UNTIL(polls_when_closed >= 0);
}

TEST_F(closing, a_poll_on_a_stream_is_cancelled_and_the_peer_gets_its_fin)
{
	int peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");

	close_under_a_poll(stream, fin_stream_fd(stream));
	EXPECT_EQ(1, polls_when_closed);
	EXPECT_EQ(-ECANCELED, polled.result);
	ASSERT_TRUE(await_readable(own(peer)));
	EXPECT_EQ(0, recv(peer, &(char){ 0 }, 1, 0));
}

TEST_F(closing, a_poll_on_a_listener_or_a_udp_socket_is_cancelled_and_the_port_is_free)
{
	struct fin_listener *listener;
	struct fin_udp *udp;
	struct fin_addr addr;
	char where[FIN_ADDR_TEXT_MAX];
	int fd;

	own(reserve_tcp_port(&addr));
	fd = peer_listen(&addr, fin_addr_format(&addr, where));
	MUST(fin_listener_adopt(loop, &listener, fd, NULL, NULL));
	close_under_a_poll(listener, fd);
	EXPECT_EQ(1, polls_when_closed);
	EXPECT_EQ(0, fin_listen(loop, &listener, &addr, NULL, NULL, NULL));

	own(reserve_udp_port(&addr));
	MUST(fin_udp_new(loop, &udp, &addr, 0));
	close_under_a_poll(udp, fin_udp_fd(udp));
	EXPECT_EQ(1, polls_when_closed);
	EXPECT_EQ(0, fin_udp_new(loop, &udp, &addr, 0));
}

TEST_F(closing, a_poll_on_a_logs_output_is_cancelled)
{
	struct fin_log *log;
	int ends[2];

	MUST(pipe(ends));
	MUST(fin_log_new(loop, &log, NULL));
	MUST(fin_log_adopt(log, ends[1]));
	close_under_a_poll(log, ends[1]);
	EXPECT_EQ(1, polls_when_closed);
	ASSERT_TRUE(await_readable(own(ends[0])));
}

static int polled_fd;
static fin_op last_poll;

static void poll_again(void *ctx, ssize_t result)
{
	last_poll = fin_poll(loop, polled_fd, POLLIN, poll_again, NULL);
}

TEST_F(closing, a_poll_that_always_starts_another_cannot_keep_a_stream_open)
{
	struct outcome closed = { 0 };
	int peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");

	own(peer);
	polled_fd = fin_stream_fd(stream);
	poll_again(NULL, 0);
	fin_on_close(stream, count_call, &closed);
	fin_close(stream);
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(-EBADF, last_poll);

	/* The number's next owner is not refused. */
	ASSERT_EQ(polled_fd, own(fcntl(peer, F_DUPFD, polled_fd)));
	EXPECT_GT(AWAIT(fin_poll(loop, polled_fd, POLLOUT, record, &waited)), 0);
}

TEST_F(closing, a_poll_that_always_starts_another_cannot_keep_a_logs_output_open)
{
	struct outcome closed = { 0 };
	struct fin_log *log;
	int ends[2];

	MUST(pipe(ends));
	MUST(fin_log_new(loop, &log, NULL));
	polled_fd = ends[1];
	MUST(fin_log_adopt(log, polled_fd));
	poll_again(NULL, 0);
	fin_on_close(log, count_call, &closed);
	fin_close(log);
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(-EBADF, last_poll);
	ASSERT_TRUE(await_readable(own(ends[0])));
}

static void check_still_open(void *outcome, ssize_t result)
{
	record(outcome, fcntl(polled_fd, F_GETFD) < 0 ? -EBADF : result);
}

TEST_F(closing, file_operations_on_a_streams_descriptor_finish_first)
{
	struct outcome synced = { 0 };
	struct fin_stream *stream;

	polled_fd = MUST(open("file", O_WRONLY | O_CREAT, 0600));
	MUST(fin_stream_adopt(loop, &stream, polled_fd));
	for (int i = 0; i < 100; i++)
		MUST(fin_fs_fchmod(loop, polled_fd, 0600, check_still_open, &synced));
	fin_close(stream);
	while (synced.calls < 100) {
		int calls = synced.calls;

		RUN_UNTIL(synced.calls > calls);
		ASSERT_EQ(0, synced.result);
	}
}

TEST_HARNESS_MAIN
