// SPDX-License-Identifier: GPL-2.0
/* A stream's output: order, backpressure, cancels and the end. */
#include <netinet/tcp.h>

#include <kselftest_harness.h>

#include "frozen_clock.h"
#include "rig.h"

FIXTURE(write){};

static char pattern[4 << 20];
static struct fin_stream *stream;
static size_t received;
static int peer;

FIXTURE_SETUP(write)
{
	rig_setup();
	pattern_fill(pattern, sizeof(pattern), 0);
	stream = stream_pair(&peer, "127.0.0.1:0");
	shrink_buffers(fin_stream_fd(stream), peer);
}

FIXTURE_TEARDOWN(write)
{
	close(peer);
	rig_teardown();
}

/* Run until the socket has taken the first bytes of the queue. */
static void await_first_bytes(void)
{
	size_t queued = fin_stream_queued(stream);

	POLL_UNTIL(fin_stream_queued(stream) < queued);
}

/* As Ctrl-Z and fg would, or a debugger that attaches. */
static void stop_and_continue(void)
{
	pid_t self = getpid(), child = MUST(fork());

	if (!child) {
		kill(self, SIGSTOP);
		usleep(2000);
		_exit(kill(self, SIGCONT));
	}
	CHECK(!exit_status(child));
}

/* The ring cannot poll a socket whose peer has sent its FIN, so a kernel worker waits in the send. */
TEST_F(write, a_stop_of_the_process_does_not_fail_a_write_to_a_half_closed_peer)
{
	struct outcome written = { 0 };

	MUST(shutdown(peer, SHUT_WR));
	fin_stream_write(stream, pattern, sizeof(pattern), record, &written);
	await_first_bytes();
	for (int i = 0; i < 10; i++) {
		run_for(FIN_MS(5));
		stop_and_continue();
	}
	POLL_UNTIL(!peer_drain(peer, &received) || written.calls);
	EXPECT_EQ(sizeof(pattern), written.result);
}

static int next_number;

static void check_number(void *number, ssize_t result)
{
	CHECK(result >= 0 && (intptr_t)number == next_number++);
}

TEST_F(write, numbered_writes_pass_a_tiny_buffer_whole_and_in_order)
{
	size_t offset = 0;
	intptr_t count = 0;

	while (offset < sizeof(pattern) / 4) {
		size_t len = random_below(random_below(50) ? 100 : 100000);

		MUST((count % 2 ? fin_stream_write : fin_stream_write_copy)(
			stream, pattern + offset, len, check_number, (void *)count));
		offset += len;
		count++;
		if (!random_below(200))
			run_iterations(1);
	}
	fin_stream_shutdown(stream, check_number, (void *)count);
	EXPECT_EQ(-EPIPE, fin_stream_write(stream, "x", 1, NULL, NULL));

	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(offset, received);
	EXPECT_EQ(count + 1, next_number);
}

TEST_F(write, the_queued_count_follows_a_slow_reader)
{
	fin_stream_write(stream, pattern, sizeof(pattern), record, &waited);
	EXPECT_EQ(sizeof(pattern), fin_stream_queued(stream));
	await_first_bytes();
	EXPECT_GT(fin_stream_queued(stream), sizeof(pattern) / 2);
	EXPECT_EQ(0, waited.calls);

	POLL_UNTIL((peer_drain(peer, &received), waited.calls));
	EXPECT_EQ(sizeof(pattern), waited.result);
	EXPECT_EQ(0, fin_stream_queued(stream));
}

TEST_F(write, a_flush_sends_without_the_loop_and_calls_nobody)
{
	struct outcome first = { 0 }, second = { 0 };
	char got[8];

	fin_stream_flush(stream);
	fin_stream_write(stream, "ab", 2, record, &first);
	fin_stream_write(stream, "c", 1, record, &second);
	fin_stream_flush(stream);
	EXPECT_EQ(0, fin_stream_queued(stream));
	ASSERT_EQ(1, poll(&(struct pollfd){ .fd = peer, .events = POLLIN }, 1, 10000));
	ASSERT_EQ(3, recv(peer, got, sizeof(got), 0));
	EXPECT_EQ(0, memcmp(got, "abc", 3));
	EXPECT_EQ(0, first.calls + second.calls);
	POLL_UNTIL(second.calls);
	EXPECT_EQ(2, first.result);
	EXPECT_EQ(1, second.result);
}

TEST_F(write, flushes_keep_the_order_of_what_the_socket_cannot_take)
{
	size_t offset = 0;

	while (offset < sizeof(pattern) / 4) {
		size_t len = random_below(20000);

		MUST(fin_stream_write(stream, pattern + offset, len, NULL, NULL));
		offset += len;
		fin_stream_flush(stream);
		if (random_below(2))
			run_iterations(1);
		if (!random_below(4))
			peer_drain(peer, &received);
	}
	fin_stream_shutdown(stream, NULL, NULL);
	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(offset, received);
}

TEST_F(write, a_flush_in_a_child_of_fork_sends_nothing)
{
	pid_t child;

	fin_stream_write(stream, pattern, 2, NULL, NULL);
	child = MUST(fork());
	if (!child) {
		fin_stream_flush(stream);
		_exit(0);
	}
	ASSERT_EQ(0, exit_status(child));
	fin_stream_shutdown(stream, NULL, NULL);
	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(2, received);
}

TEST_F(write, a_flush_before_a_file_leaves_no_signal_blocked)
{
	sigset_t blocked;
	int fd;

	file_write("file", pattern, 1 << 20);
	fd = MUST(open("file", O_RDONLY));
	fin_stream_send_file(stream, fd, 0, 1 << 20, record, &waited);
	fin_stream_flush(stream);
	sigprocmask(SIG_BLOCK, NULL, &blocked);
	EXPECT_EQ(0, sigismember(&blocked, SIGPIPE));
	POLL_UNTIL((peer_drain(peer, &received), waited.calls));
	EXPECT_EQ(1 << 20, waited.result);
	close(fd);
}

TEST_F(write, a_flush_that_fails_is_reported_by_the_loop)
{
	struct outcome written = { 0 };

	MUST(shutdown(fin_stream_fd(stream), SHUT_WR));
	fin_stream_write(stream, "a", 1, record, &written);
	fin_stream_flush(stream);
	EXPECT_EQ(0, written.calls);
	POLL_UNTIL(written.calls);
	EXPECT_EQ(-EPIPE, written.result);
}

TEST_F(write, a_socket_takes_all_that_it_has_room_for)
{
	const char *const places[] = { "127.0.0.1:0", "unix:socket" };

	if (limits_unsent_bytes())
		SKIP(return, "net.ipv4.tcp_notsent_lowat is set");
	for (size_t i = 0; i < 2; i++) {
		int unread_by;
		struct fin_stream *fresh = stream_pair(&unread_by, places[i]);
		size_t room = fin_stream_room(fresh);

		own(unread_by);
		EXPECT_GT(room, 0);
		for (; room; room = fin_stream_room(fresh)) {
			room = room < sizeof(pattern) ? room : sizeof(pattern);
			ASSERT_EQ(room, send(fin_stream_fd(fresh), pattern, room, MSG_DONTWAIT));
		}
	}
}

TEST_F(write, the_room_of_a_socket_ends_at_its_limit_on_unsent_bytes)
{
	set_option(fin_stream_fd(stream), SOL_SOCKET, SO_SNDBUF, 200000);
	set_option(fin_stream_fd(stream), IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1024);
	EXPECT_EQ(0, fin_stream_room(stream));
	set_option(fin_stream_fd(stream), IPPROTO_TCP, TCP_NOTSENT_LOWAT, 70000);
	EXPECT_EQ(70000, fin_stream_room(stream));
}

TEST_F(write, only_16_streams_count_on_room_until_their_output_is_sent)
{
	struct fin_stream *streams[19];
	int unread_by;

	if (limits_unsent_bytes())
		SKIP(return, "net.ipv4.tcp_notsent_lowat is set");
	for (int i = 0; i < 19; i++) {
		streams[i] = stream_pair(&unread_by, "127.0.0.1:0");
		own(unread_by);
		set_option(fin_stream_fd(streams[i]), SOL_SOCKET, SO_SNDBUF, 100000);
	}
	/* A socket that is nearly full takes no place. */
	EXPECT_EQ(0, fin_stream_room(stream));
	for (int i = 0; i < 16; i++) {
		EXPECT_GT(fin_stream_room(streams[i]), 0);
		if (i > 1)
			MUST(fin_stream_write(streams[i], pattern, sizeof(pattern), NULL, NULL));
	}
	run_iterations(3);
	EXPECT_EQ(0, fin_stream_room(streams[16]));
	EXPECT_GT(fin_stream_room(streams[0]), 0);

	EXPECT_EQ(1, AWAIT(fin_stream_write(streams[0], "x", 1, record, &waited)));
	EXPECT_GT(fin_stream_room(streams[16]), 0);
	fin_close(streams[1]);
	run_iterations(3);
	EXPECT_GT(fin_stream_room(streams[17]), 0);
	EXPECT_EQ(0, fin_stream_room(streams[18]));
}

TEST_F(write, a_pipe_has_no_known_room)
{
	int fds[2];

	MUST(pipe(fds));
	own(fds[0]);
	MUST(fin_stream_adopt(loop, &stream, fds[1]));
	EXPECT_EQ(0, fin_stream_room(stream));
}

TEST_F(write, a_copy_frees_the_buffer_at_once)
{
	char text[] = "first";

	fin_stream_write_copy(stream, text, 5, NULL, NULL);
	memset(text, 'X', 5);
	EXPECT_TRUE(peer_receives(peer, "first"));
}

TEST_F(write, a_write_to_a_closed_peer_gives_epipe_and_no_signal)
{
	ssize_t result;

	close(peer);
	peer = -1;
	do
		result = AWAIT(fin_stream_write(stream, "x", 1, record, &waited));
	while (result == 1);
	EXPECT_EQ(-EPIPE, result);
	EXPECT_EQ(-EPIPE, fin_stream_write(stream, "x", 1, NULL, NULL));
}

TEST_F(write, cancelling_an_unsent_write_leaves_the_others_whole)
{
	struct outcome first = { 0 }, middle = { 0 };
	size_t half = sizeof(pattern) / 2;
	fin_op op;

	fin_stream_write(stream, pattern, half, record, &first);
	op = fin_stream_write(stream, "not wanted", 10, record, &middle);
	fin_stream_write(stream, pattern + half, half, NULL, NULL);
	fin_stream_end(stream);
	await_first_bytes();
	fin_op_deadline(loop, op, 0);
	RUN_UNTIL(middle.calls);
	EXPECT_EQ(-ETIME, middle.result);

	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(sizeof(pattern), received);
	EXPECT_EQ(half, first.result);
}

TEST_F(write, cancelling_a_partly_sent_write_fails_the_stream_and_resets_the_peer)
{
	struct outcome partial = { 0 }, later = { 0 };
	fin_op op = fin_stream_write(stream, pattern, sizeof(pattern), record, &partial);
	struct sink sink = { 0 };

	fin_stream_write(stream, "later", 5, record, &later);
	fin_stream_read(stream, collect, &sink);
	await_first_bytes();
	fin_op_cancel(loop, op);
	RUN_UNTIL(partial.calls && later.calls && sink.ends);
	EXPECT_EQ(-ECANCELED, partial.result);
	EXPECT_EQ(-ECONNABORTED, later.result);
	EXPECT_EQ(-ECONNABORTED, sink.end);
	EXPECT_EQ(-ECONNABORTED, fin_stream_write(stream, "x", 1, NULL, NULL));

	fin_close(stream);
	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(ECONNRESET, errno);
}

static struct outcome writes;

static void check_writes_ended(void *closed)
{
	record(closed, writes.calls);
}

TEST_F(write, a_close_cancels_the_writes_before_its_own_callback)
{
	fin_stream_write(stream, pattern, sizeof(pattern), record, &writes);
	await_first_bytes();
	fin_stream_write(stream, "x", 1, record, &writes);
	fin_stream_shutdown(stream, record, &writes);
	fin_on_close(stream, check_writes_ended, &waited);
	fin_close(stream);
	EXPECT_EQ(0, writes.calls);
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(3, waited.result);
	EXPECT_EQ(-ECANCELED, writes.result);
}

TEST_F(write, end_closes_even_if_the_writes_fail)
{
	fin_stream_write(stream, pattern, sizeof(pattern), record, &writes);
	fin_on_close(stream, check_writes_ended, &waited);
	fin_stream_end(stream);
	await_first_bytes();
	peer_reset(peer);
	peer = -1;
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(1, waited.result);
	EXPECT_LT(writes.result, 0);
}

TEST_F(write, reading_goes_on_after_a_shutdown)
{
	struct sink sink = { 0 };

	EXPECT_EQ(0, AWAIT(fin_stream_shutdown(stream, record, &waited)));
	POLL_UNTIL(!peer_drain(peer, &received));
	ASSERT_EQ(4, write(peer, "more", 4));
	fin_stream_read(stream, collect, &sink);
	RUN_UNTIL(sink.len);
	EXPECT_STREQ("more", sink.text);
}

TEST_F(write, writes_go_out_without_memory_to_gather_them)
{
	fin_stream_write(stream, "a", 1, NULL, NULL);
	fin_stream_write(stream, "", 0, NULL, NULL);
	fin_stream_write(stream, "b", 1, NULL, NULL);
	fail_allocations(1);
	EXPECT_TRUE(peer_receives(peer, "ab"));
}

static void echo(void *ctx, const void *data, ssize_t len)
{
	MUST(fin_stream_write_copy(stream, data, len, NULL, NULL));
}

TEST_F(write, the_steady_state_allocates_nothing)
{
	size_t before = 0;

	fin_stream_read(stream, echo, NULL);
	for (int i = 0; i < 100; i++) {
		if (i == 2)
			before = allocations;
		ASSERT_EQ(4, write(peer, "ping", 4));
		ASSERT_TRUE(peer_receives(peer, "ping"));
	}
	EXPECT_EQ(before, allocations);
}

TEST_F(write, a_close_in_the_middle_of_a_write_resets_the_peer)
{
	fin_stream_write(stream, pattern, sizeof(pattern), NULL, NULL);
	await_first_bytes();
	fin_close(stream);
	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(ECONNRESET, errno);
}

TEST_F(write, end_loses_nothing_though_the_peer_sends_more)
{
	struct outcome closed = { 0 };
	struct sink sink = { 0 };
	int fd = fin_stream_fd(stream);

	freeze_clock();
	/* Everything fits in the kernel, and stays there while the peer does not read. */
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 1 << 20);
	fin_stream_read(stream, collect, &sink);
	fin_stream_write(stream, pattern, 350000, record, &writes);
	fin_on_close(stream, count_call, &closed);
	fin_stream_end(stream);
	fin_stream_pause(stream);
	fin_stream_resume(stream);
	EXPECT_EQ(-FIN_ECLOSED, fin_stream_write(stream, "x", 1, NULL, NULL));
	POLL_UNTIL(tcp_state(fd) == TCP_FIN_WAIT1);
	for (int i = 0; i < 3; i++)
		advance_clock(FIN_MS(100));
	ASSERT_EQ(2, write(peer, "\r\n", 2));
	advance_clock(FIN_MS(100));

	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(350000, received);
	while (!closed.calls)
		advance_clock(FIN_MS(100));
	EXPECT_EQ(0, sink.len + sink.ends);
}

TEST_F(write, a_reset_that_a_write_has_heard_still_reaches_the_reader)
{
	struct sink sink = { 0 };

	ASSERT_EQ(4, write(peer, "half", 4));
	peer_reset(peer);
	peer = -1;
	ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE));
	EXPECT_EQ(-ECONNRESET, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
	fin_stream_read(stream, collect, &sink);
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(-ECONNRESET, sink.end);
}

static void count_writes_so_far(void *outcome, const void *data, ssize_t len)
{
	record(outcome, writes.calls);
}

TEST_F(write, its_callback_comes_before_input_that_completes_with_it)
{
	ASSERT_EQ(1, write(peer, "!", 1));
	ASSERT_TRUE(await_readable(fin_stream_fd(stream)));
	fin_stream_read(stream, count_writes_so_far, &waited);
	fin_stream_write(stream, "?", 1, record, &writes);
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(1, waited.result);
}

TEST_F(write, a_vector_of_any_length_goes_out_whole)
{
	static struct iovec iov[3000];
	size_t total = 0;

	for (int i = 0; i < 3000; i++) {
		iov[i] = (struct iovec){ pattern + total, i % 3 ? random_below(500) : 0 };
		total += iov[i].iov_len;
	}
	fin_stream_writev(stream, iov, 3000, record, &waited);
	memset(iov, 0, sizeof(iov));
	POLL_UNTIL((peer_drain(peer, &received), received == total));
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(total, waited.result);
}

TEST_F(write, header_file_and_trailer_reach_a_slow_reader_in_order_from_bounded_memory)
{
	size_t heap = heap_in_use(), len = sizeof(pattern) / 4;
	struct outcome closed = { 0 };
	int fd;

	file_write("file", pattern, len);
	fd = MUST(open("file", O_RDONLY));
	fin_stream_write(stream, pattern, 100, check_number, (void *)0);
	fin_stream_send_file(stream, fd, 100, len - 300, check_number, (void *)1);
	fin_stream_send_file(stream, fd, 0, 0, check_number, (void *)2);
	fin_stream_send_file(stream, fd, len - 200, 100, check_number, (void *)3);
	fin_stream_write(stream, pattern + len - 100, 100, check_number, (void *)4);
	fin_fs_close(loop, fd, record, &closed);
	fin_stream_shutdown(stream, NULL, NULL);
	run_for(FIN_MS(20));
	EXPECT_LT(heap_in_use() - heap, 300 << 10);

	POLL_UNTIL(!peer_drain(peer, &received));
	EXPECT_EQ(len, received);
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(5, next_number);
}

TEST_F(write, a_file_that_is_too_short_fails_the_stream)
{
	struct outcome file = { 0 };

	file_write("file", pattern, 1000);
	fin_stream_send_file(stream, own(open("file", O_RDONLY)), 0, 1001, record, &file);
	EXPECT_EQ(-ECONNABORTED, AWAIT(fin_stream_write(stream, "trailer", 7, record, &waited)));
	EXPECT_EQ(-ENODATA, file.result);
}

static void queue_far_more_than_fits(uint64_t timeout_ns)
{
	set_option(fin_stream_fd(stream), SOL_SOCKET, SO_SNDBUF, 4 << 20);
	fin_stream_set_timeouts(stream, 0, timeout_ns);
	for (int i = 0; i < 10; i++)
		fin_stream_write(stream, pattern, sizeof(pattern), record, &writes);
}

/* Read a little at a time for three timeouts. Returns the longest pause between two reads. */
static uint64_t read_slowly(uint64_t timeout_ns)
{
	uint64_t last_ns = fin_now(), longest_ns = 0;

	for (int i = 0; i < 30; i++) {
		peer_drain(peer, &received);
		run_for(timeout_ns / 10);
		if (fin_now() - last_ns > longest_ns)
			longest_ns = fin_now() - last_ns;
		last_ns = fin_now();
	}
	return longest_ns;
}

/*
 * The reader takes too little for a send to complete, so only the kernel knows of the progress, and by
 * its own clock. If the test is held up, its reader has truly stalled, and it starts again.
 */
TEST_F_TIMEOUT(write, a_write_timeout_spares_a_slow_reader, 300)
{
	for (uint64_t timeout_ns = FIN_MS(300);; timeout_ns *= 2) {
		uint64_t longest_pause_ns;

		queue_far_more_than_fits(timeout_ns);
		longest_pause_ns = read_slowly(timeout_ns);
		if (writes.result >= 0)
			break;
		ASSERT_GE(longest_pause_ns, timeout_ns / 3);
		RUN_UNTIL(writes.calls == 10);
		writes = (struct outcome){ 0 };
		received = 0;
		close(peer);
		stream = stream_pair(&peer, "127.0.0.1:0");
		shrink_buffers(fin_stream_fd(stream), peer);
	}
}

TEST_F(write, a_write_timeout_fails_all_writes_to_a_stalled_reader)
{
	uint64_t start_ns = fin_now();

	queue_far_more_than_fits(FIN_MS(50));
	RUN_UNTIL(writes.calls == 10);
	EXPECT_EQ(-ETIME, writes.result);
	EXPECT_GE(fin_now() - start_ns, FIN_MS(50));
}

TEST_F(write, end_gives_up_on_a_peer_that_takes_nothing)
{
	static const size_t lengths[] = { 350000, sizeof(pattern) };

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct outcome closed = { 0 };
		int far;

		stream = stream_pair(&far, "127.0.0.1:0");
		shrink_buffers(fin_stream_fd(stream), own(far));
		MUST(setsockopt(fin_stream_fd(stream), SOL_SOCKET, SO_SNDBUF, &(int){ 200000 },
				sizeof(int)));
		fin_stream_set_timeouts(stream, 0, FIN_MS(50));
		fin_stream_write(stream, pattern, lengths[i], NULL, NULL);
		fin_on_close(stream, count_call, &closed);
		fin_stream_end(stream);
		RUN_UNTIL(closed.calls);
		EXPECT_EQ(1, closed.calls);
	}
}

TEST_F(write, a_child_of_fork_cannot_end_its_parents_stream)
{
	pid_t pid = MUST(fork());

	if (!pid) {
		fin_stream_end(stream);
		_exit(0);
	}
	EXPECT_EQ(0, exit_status(pid));
	EXPECT_EQ(1, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
}

TEST_HARNESS_MAIN
