// SPDX-License-Identifier: GPL-2.0
/* Sending a large file to a socket, which the loop or a worker does without a copy. */
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

#define SIZE (1 << 20)

FIXTURE(send_file){};

FIXTURE_VARIANT(send_file)
{
	bool is_tcp;
	uint32_t flags;
};

FIXTURE_VARIANT_ADD(send_file, tcp){ true, 0 };
FIXTURE_VARIANT_ADD(send_file, local){ false, 0 };
FIXTURE_VARIANT_ADD(send_file, tcp_on_workers){ true, FIN_LOOP_FILES_ON_WORKERS };
FIXTURE_VARIANT_ADD(send_file, local_on_workers){ false, FIN_LOOP_FILES_ON_WORKERS };

static char pattern[SIZE];
static struct fin_stream *stream;
static struct outcome sent;
static size_t received;
static int peer, file;

FIXTURE_SETUP(send_file)
{
	int fds[2];

	rig_setup();
	rig_reopen(FIN_OPTS(fin_loop_opts, .file_workers = 1, .flags = variant->flags));
	pattern_fill(pattern, SIZE, 0);
	file_write("file", pattern, SIZE);
	/* A read that would set the access time is left to a worker. */
	file = own(open("file", O_RDONLY | O_NOATIME));
	if (variant->is_tcp)
		peer_pair(fds, "127.0.0.1:0");
	else
		MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	peer = fds[1];
	shrink_buffers(fds[0], peer);
	MUST(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &(int){ 64 << 10 }, sizeof(int)));
	MUST(fin_stream_adopt(loop, &stream, fds[0]));
}

FIXTURE_TEARDOWN(send_file)
{
	close(peer);
	rig_teardown();
}

/* Start the write, and run until the socket has taken its first bytes. It cannot take them all. */
static fin_op begin(void)
{
	fin_op op = MUST(fin_stream_send_file(stream, file, 0, SIZE, record, &sent));

	POLL_UNTIL(fin_stream_queued(stream) < SIZE);
	return op;
}

static bool arrives_whole(void)
{
	POLL_UNTIL(!peer_drain(peer, &received) || received == SIZE);
	RUN_UNTIL(sent.calls);
	return received == SIZE && sent.result == SIZE;
}

static bool the_worker_is_free(void)
{
	return !AWAIT(fin_fs_fchmod(loop, file, 0600, record, &waited));
}

TEST_F(send_file, a_stalled_reader_holds_no_piece_of_the_file)
{
	size_t heap;

	ASSERT_TRUE(the_worker_is_free());
	heap = heap_in_use();
	begin();
	EXPECT_LT(heap_in_use(), heap + (16 << 10));
	EXPECT_TRUE(arrives_whole());
}

TEST_F(send_file, a_stalled_reader_holds_no_worker)
{
	begin();
	EXPECT_TRUE(the_worker_is_free());
	EXPECT_EQ(0, sent.calls);
}

TEST_F(send_file, a_socket_that_was_made_blocking_holds_no_worker)
{
	MUST(fcntl(fin_stream_fd(stream), F_SETFL, 0));
	begin();
	EXPECT_TRUE(the_worker_is_free());
	EXPECT_TRUE(arrives_whole());
}

TEST_F(send_file, a_reader_that_has_half_closed_gets_the_whole_file)
{
	int busy_periods = 0;

	MUST(shutdown(peer, SHUT_WR));
	begin();
	ASSERT_TRUE(the_worker_is_free());
	/* The ring polls such a socket 128 times before a send goes to sleep. That wakes an embedded loop. */
	while (iterations_during(FIN_MS(100)) >= 100)
		ASSERT_LT(++busy_periods, 10);
	EXPECT_TRUE(arrives_whole());
}

TEST_F(send_file, the_queued_count_only_falls)
{
	size_t last = SIZE;

	begin();
	while (!sent.calls) {
		ASSERT_LE(fin_stream_queued(stream), last);
		last = fin_stream_queued(stream);
		POLL_UNTIL((peer_drain(peer, &received),
			    fin_stream_queued(stream) != last || sent.calls));
	}
	EXPECT_EQ(0, fin_stream_queued(stream));
}

TEST_F(send_file, a_file_is_copied_if_sendfile_is_refused)
{
	refuse_syscall(SYS_sendfile, EINVAL);
	begin();
	EXPECT_TRUE(arrives_whole());
}

TEST_F(send_file, a_file_that_shrinks_fails_the_stream)
{
	begin();
	MUST(truncate("file", SIZE / 4 * 3));
	fin_stream_write(stream, "trailer", 7, record, &waited);
	POLL_UNTIL((peer_drain(peer, &received), waited.calls && sent.calls));
	EXPECT_EQ(-ENODATA, sent.result);
	EXPECT_EQ(-ECONNABORTED, waited.result);
}

TEST_F(send_file, a_read_error_is_not_taken_for_the_sockets)
{
	fin_stream_send_file(stream, own(open("file", O_WRONLY)), 0, SIZE, record, &sent);
	EXPECT_EQ(-ECONNABORTED, AWAIT(fin_stream_write(stream, "trailer", 7, record, &waited)));
	EXPECT_EQ(-EBADF, sent.result);
}

TEST_F(send_file, a_reset_is_the_sockets_error)
{
	begin();
	peer_reset(peer);
	peer = -1;
	RUN_UNTIL(sent.calls);
	EXPECT_TRUE(sent.result == -ECONNRESET || sent.result == -EPIPE);
	EXPECT_EQ(sent.result, fin_stream_write(stream, "x", 1, NULL, NULL));
}

TEST_F(send_file, a_broken_pipe_raises_no_signal)
{
	signal(SIGPIPE, SIG_DFL);
	MUST(shutdown(fin_stream_fd(stream), SHUT_WR));
	EXPECT_EQ(-EPIPE, AWAIT(fin_stream_send_file(stream, file, 0, SIZE, record, &waited)));
}

TEST_F(send_file, a_cancel_midway_fails_the_stream)
{
	fin_op_cancel(loop, begin());
	RUN_UNTIL(sent.calls);
	EXPECT_EQ(-ECANCELED, sent.result);
	EXPECT_EQ(-ECONNABORTED, fin_stream_write(stream, "x", 1, NULL, NULL));
}

TEST_F(send_file, a_deadline_ends_the_wait_for_room)
{
	fin_op_deadline(loop, begin(), FIN_MS(10));
	RUN_UNTIL(sent.calls);
	EXPECT_EQ(-ETIME, sent.result);
}

TEST_F(send_file, a_write_timeout_ends_the_wait_for_room)
{
	begin();
	fin_stream_set_timeouts(stream, 0, FIN_MS(20));
	RUN_UNTIL(sent.calls);
	EXPECT_EQ(-ETIME, sent.result);
}

TEST_F(send_file, a_close_cancels_the_write_before_its_own_callback)
{
	struct outcome closed = { 0 };

	begin();
	fin_on_close(stream, count_call, &closed);
	fin_close(stream);
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(-ECANCELED, sent.result);
}

TEST_F(send_file, a_reader_never_takes_a_reset_for_the_end_of_the_input)
{
	struct sink sink = { 0 };

	MUST(fin_stream_read(stream, collect, &sink));
	begin();
	POLL_UNTIL(is_readable(peer));
	peer_reset(peer);
	peer = -1;
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(-ECONNRESET, sink.end);
}

static void expect_write_reported(void *answers, const void *data, ssize_t len)
{
	CHECK(sent.calls);
	count_call(answers);
}

TEST_F(send_file, the_callback_comes_before_the_peers_answer)
{
	struct outcome answers = { 0 };

	MUST(fin_stream_read(stream, expect_write_reported, &answers));
	begin();
	POLL_UNTIL(!peer_drain(peer, &received) || received == SIZE);
	MUST(write(peer, "x", 1));
	RUN_UNTIL(answers.calls);
	EXPECT_EQ(SIZE, sent.result);
}

TEST_F(send_file, a_file_that_is_replaced_by_a_rename_arrives_as_it_was)
{
	begin();
	file_write("new", "other", 5);
	MUST(rename("new", "file"));
	EXPECT_TRUE(arrives_whole());
}

TEST_F(send_file, a_writable_file_can_be_filled_again_after_the_callback)
{
	const size_t len = 80 << 10;
	int spool = own(MUST(open("file", O_RDWR)));

	MUST(fin_stream_send_file(stream, spool, 0, len, record, &sent));
	RUN_UNTIL(sent.calls);
	memset(pattern, 0, len);
	MUST(pwrite(spool, pattern, len, 0));
	POLL_UNTIL(!peer_drain(peer, &received) || received == len);
	EXPECT_EQ(len, received);
}

TEST_HARNESS_MAIN
