// SPDX-License-Identifier: GPL-2.0
/* A stream's input: pausing, buffers, and the end. */
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <kselftest_harness.h>

#include "frozen_clock.h"
#include "rig.h"

RIG_FIXTURE(read);

static struct fin_stream *stream;
static struct sink sink;
static int peer;

static void start(void)
{
	stream = stream_pair(&peer, "127.0.0.1:0");
	fin_stream_read(stream, collect, &sink);
}

/* Send the pattern from *offset on, as far as the socket takes it. Returns whether it took any. */
static bool flood(int fd, size_t *offset, size_t limit)
{
	char buf[16 << 10];
	size_t len = limit - *offset < sizeof(buf) ? limit - *offset : sizeof(buf);
	ssize_t sent;

	pattern_fill(buf, len, *offset);
	sent = send(fd, buf, len, MSG_DONTWAIT);
	*offset += sent > 0 ? sent : 0;
	return sent > 0;
}

TEST_F(read, bytes_then_the_end_arrive_and_writing_goes_on)
{
	start();
	ASSERT_EQ(5, write(own(peer), "hello", 5));
	shutdown(peer, SHUT_WR);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_STREQ("hello", sink.text);
	EXPECT_TRUE(sink.ends == 1 && sink.end == 0);

	fin_stream_resume(stream);
	fin_stream_write(stream, "bye", 3, NULL, NULL);
	EXPECT_TRUE(peer_receives(peer, "bye"));
}

TEST_F(read, input_is_known_to_wait_until_it_is_delivered)
{
	start();
	run_iterations(2);
	EXPECT_FALSE(fin_stream_has_input(stream));
	ASSERT_EQ(5, write(own(peer), "hello", 5));
	while (!fin_stream_has_input(stream))
		usleep(100);
	RUN_UNTIL(sink.len == 5);
	EXPECT_FALSE(fin_stream_has_input(stream));
}

/* After small messages the ring has a receive that goes on by itself. */
static void start_with_small_messages(size_t *offset)
{
	sink.pattern = true;
	start();
	for (int i = 0; i < 3; i++) {
		CHECK(flood(peer, offset, *offset + 10));
		RUN_UNTIL(sink.len == *offset);
	}
	run_iterations(2);
}

TEST_F(read, a_reset_right_behind_a_small_message_is_not_taken_for_an_end)
{
	size_t offset = 0;

	start_with_small_messages(&offset);
	ASSERT_TRUE(flood(peer, &offset, offset + 10));
	peer_reset(peer);
	ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE));
	RUN_UNTIL(sink.ends);
	EXPECT_TRUE(sink.len == offset && sink.end == -ECONNRESET);
}

static void take_long(void *ctx, const void *data, ssize_t len)
{
	collect(ctx, data, len);
	frozen_ns += len > 0 ? FIN_MS(150) : 0;
}

TEST_F(read, time_in_callbacks_does_not_count_towards_an_idle_timeout)
{
	int fds[2];

	freeze_clock();
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	MUST(fin_stream_adopt(loop, &stream, fds[0]));
	peer = fds[1];
	fin_stream_read(stream, take_long, &sink);
	MUST(fin_stream_set_timeouts(stream, FIN_MS(100), 0));
	ASSERT_EQ(1, write(own(peer), "a", 1));
	RUN_UNTIL(sink.len);
	advance_clock(FIN_MS(90));
	EXPECT_EQ(0, sink.ends);
	advance_clock(FIN_MS(20));
	EXPECT_EQ(-ETIME, sink.end);
	thaw_clock();
}

static void collect_and_pause(void *ctx, const void *data, ssize_t len)
{
	collect(ctx, data, len);
	fin_stream_pause(stream);
}

TEST_F(read, a_flood_after_small_messages_stays_in_the_socket_of_a_paused_stream)
{
	size_t offset = 0, before;
	int unread = 0, unsent = 0;

	start_with_small_messages(&offset);
	before = offset;
	fin_stream_read(stream, collect_and_pause, &sink);
	own(peer);
	while (flood(peer, &offset, 60 << 10))
		continue;
	RUN_UNTIL(sink.len > before);
	run_iterations(5);
	POLL_UNTIL(!ioctl(peer, TIOCOUTQ, &unsent) && !unsent);
	MUST(ioctl(fin_stream_fd(stream), FIONREAD, &unread));
	EXPECT_LE(offset - before - unread, 17 << 10);
	fin_stream_read(stream, collect, &sink);
	RUN_UNTIL(sink.len == offset);
}

TEST_F(read, a_pause_in_the_callback_takes_nothing_more_from_the_socket)
{
	size_t offset = 0;

	start_with_small_messages(&offset);
	fin_stream_read(stream, collect_and_pause, &sink);
	ASSERT_TRUE(flood(own(peer), &offset, offset + 10));
	RUN_UNTIL(sink.len == offset);
	ASSERT_TRUE(flood(peer, &offset, offset + 10));
	ASSERT_TRUE(await_readable(fin_stream_fd(stream)));
	run_iterations(3);
	EXPECT_TRUE(is_readable(fin_stream_fd(stream)));
}

TEST_F(read, a_reset_is_an_error)
{
	start();
	peer_reset(peer);
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(-ECONNRESET, sink.end);
}

TEST_F(read, a_close_with_a_receive_pending_reaches_the_peer_and_not_the_next_owner)
{
	struct outcome closed = { 0 };
	struct sink next = { 0 };
	int fd, fds[2];
	char byte;

	start();
	run_iterations(1);
	fd = fin_stream_fd(stream);
	fin_stream_write(stream, "stale", 5, NULL, NULL);
	fin_on_close(stream, count_call, &closed);
	fin_close(stream);
	EXPECT_EQ(-FIN_ECLOSED, fin_stream_read(stream, collect, &next));
	RUN_UNTIL(closed.calls);
	ASSERT_TRUE(await_readable(own(peer)));
	EXPECT_EQ(0, read(peer, &byte, 1));

	peer_pair(fds, "127.0.0.1:0");
	own(dup2(own(fds[0]), fd == fds[0] || fd == fds[1] ? 999 : fd));
	ASSERT_EQ(1, write(own(fds[1]), "x", 1));
	run_iterations(3);
	EXPECT_TRUE(await_readable(fds[0]));
	EXPECT_FALSE(is_readable(fds[1]));
	EXPECT_EQ(0, sink.len + sink.ends);
}

static void close_in_callback(void *ctx, const void *data, ssize_t len)
{
	fin_close(stream);
	collect(ctx, data, len);
}

TEST_F(read, the_bytes_outlive_a_close_in_their_own_callback)
{
	start();
	fin_stream_read(stream, close_in_callback, &sink);
	ASSERT_EQ(5, write(peer, "hello", 5));
	close(peer);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_STREQ("hello", sink.text);
	EXPECT_EQ(0, sink.ends);
}

static void pause_stream(void *ctx, ssize_t result)
{
	fin_stream_pause(stream);
}

/* Pause between the completion of a receive and its dispatch. An inline read calls back first. */
static void pause_too_late(const char *text)
{
	static char byte;

	CHECK(write(peer, text, strlen(text)) > 0 && await_readable(fin_stream_fd(stream)));
	fin_fs_read(loop, own(memfd_create("empty", 0)), &byte, 1, 0, pause_stream, NULL);
	fin_stream_read(stream, collect, &sink);
	run_iterations(3);
	CHECK(!is_readable(fin_stream_fd(stream)) && !sink.len);
}

#define SMALL_BUFFER 1024

/* Have @buffers of the pattern wait in the socket of a stream that is not yet reading. */
static void queue_bulk(size_t buffers)
{
	size_t sent = 0;
	int unread = 0;

	rig_reopen(FIN_OPTS(fin_loop_opts, .buffer_size = SMALL_BUFFER));
	stream = stream_pair(&peer, "127.0.0.1:0");
	sink.pattern = true;
	while (flood(peer, &sent, buffers * SMALL_BUFFER))
		continue;
	POLL_UNTIL(!ioctl(fin_stream_fd(stream), FIONREAD, &unread) &&
		   (size_t)unread == buffers * SMALL_BUFFER);
}

TEST_F(read, bulk_input_comes_sixteen_buffers_to_an_iteration)
{
	queue_bulk(20);
	fin_stream_read(stream, collect, &sink);
	RUN_UNTIL(sink.len);
	EXPECT_EQ(16 * SMALL_BUFFER, sink.len);
	close(peer);
	RUN_UNTIL(sink.ends);
	EXPECT_TRUE(sink.len == 20 * SMALL_BUFFER && sink.end == 0);
}

static void (*after_third_buffer)(void);

static void collect_three(void *ctx, const void *data, ssize_t len)
{
	collect(&sink, data, len);
	if (len > 0 && sink.len == 3 * SMALL_BUFFER)
		after_third_buffer();
}

static void read_bulk(size_t buffers, void (*then)(void))
{
	queue_bulk(buffers);
	after_third_buffer = then;
	fin_stream_read(stream, collect_three, NULL);
	RUN_UNTIL(sink.len >= 3 * SMALL_BUFFER);
	run_iterations(3);
}

static void pause_reader(void)
{
	fin_stream_pause(stream);
}

TEST_F(read, a_pause_in_bulk_input_leaves_the_rest_in_the_socket)
{
	int unread;

	read_bulk(8, pause_reader);
	MUST(ioctl(fin_stream_fd(stream), FIONREAD, &unread));
	EXPECT_EQ(5 * SMALL_BUFFER, unread);
	close(peer);
	fin_stream_resume(stream);
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(8 * SMALL_BUFFER, sink.len);
}

static void close_stream(void)
{
	fin_close(stream);
}

TEST_F(read, a_close_in_bulk_input_ends_the_callbacks)
{
	read_bulk(8, close_stream);
	EXPECT_TRUE(sink.len == 3 * SMALL_BUFFER && !sink.ends);
	close(peer);
}

static void dawdle_once(void *woken_ns, const void *data, ssize_t len)
{
	if (!sink.len) {
		usleep(20000);
		*(uint64_t *)woken_ns = fin_now();
	}
	collect(&sink, data, len);
}

TEST_F(read, an_idle_timeout_counts_from_the_last_of_bulk_input)
{
	uint64_t woken_ns = 0;

	queue_bulk(2);
	own(peer);
	fin_stream_set_timeouts(stream, FIN_MS(40), 0);
	fin_stream_read(stream, dawdle_once, &woken_ns);
	RUN_UNTIL(sink.ends);
	EXPECT_TRUE(sink.end == -ETIME && sink.len == 2 * SMALL_BUFFER);
	EXPECT_GE(fin_now() - woken_ns, FIN_MS(40));
}

static void reset_peer(void)
{
	peer_reset(peer);
	MUST(poll(&(struct pollfd){ .fd = fin_stream_fd(stream) }, 1, 10000));
}

TEST_F(read, a_reset_in_bulk_input_is_an_error)
{
	read_bulk(3, reset_peer);
	RUN_UNTIL(sink.ends);
	EXPECT_TRUE(sink.ends == 1 && sink.end == -ECONNRESET);
}

TEST_F(read, a_paused_stream_keeps_its_bytes_and_gives_the_buffer_back)
{
	struct sink other = { 0 };
	int other_peer;

	rig_reopen(FIN_OPTS(fin_loop_opts, .buffer_count = 1));
	stream = stream_pair(&peer, "127.0.0.1:0");
	pause_too_late("kept");
	close(peer);

	fin_stream_read(stream_pair(&other_peer, "127.0.0.1:0"), collect, &other);
	ASSERT_EQ(5, write(own(other_peer), "other", 5));
	RUN_UNTIL(other.len);

	fin_stream_resume(stream);
	EXPECT_EQ(0, sink.len);
	RUN_UNTIL(sink.ends);
	EXPECT_STREQ("kept", sink.text);
}

TEST_F(read, a_paused_stream_keeps_its_bytes_without_memory_too)
{
	static char text[201];

	stream = stream_pair(&peer, "127.0.0.1:0");
	memset(text, 'k', 200);
	MUST(AWAIT(fin_fs_read(loop, own(peer), text, 0, FIN_POSITION, record, &waited)));
	fail_allocations(1);
	pause_too_late(text);
	fin_stream_resume(stream);
	RUN_UNTIL(sink.len);
	EXPECT_STREQ(text, sink.text);
}

TEST_F(read, pauses_that_race_receives_lose_no_byte)
{
	size_t sent = 0;

	start();
	sink.pattern = true;
	for (int i = 0; i < rounds(10000); i++) {
		size_t before;

		if (random_below(2))
			flood(peer, &sent, sent + 1 + random_below(100));
		fin_stream_pause(stream);
		before = sink.len;
		run_iterations(random_below(2));
		ASSERT_EQ(before, sink.len);
		fin_stream_resume(stream);
		run_iterations(random_below(3));
	}
	close(peer);
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(sent, sink.len);
}

TEST_F(read, a_flood_at_a_paused_reader_takes_no_memory_and_stops_nobody)
{
	struct sink other = { 0 };
	size_t sent = 0, heap;
	int other_peer;

	rig_reopen(FIN_OPTS(fin_loop_opts, .buffer_count = 2));
	start();
	sink.pattern = true;
	run_iterations(1);
	fin_stream_pause(stream);
	heap = heap_in_use();
	while (flood(peer, &sent, SIZE_MAX))
		run_iterations(1);
	EXPECT_LE(heap_in_use(), heap + (20 << 10));

	fin_stream_read(stream_pair(&other_peer, "127.0.0.1:0"), collect, &other);
	ASSERT_EQ(5, write(own(other_peer), "other", 5));
	RUN_UNTIL(other.len);

	close(peer);
	fin_stream_resume(stream);
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(sent, sink.len);
}

TEST_F(read, four_buffers_serve_a_hundred_senders_in_turn_and_then_sleep)
{
	const size_t turn = 16 * 1024;
	static struct sink sinks[100];
	struct outcome iterations = { 0 };
	struct fin_hook *hook;
	int peers[100];

	rig_reopen(FIN_OPTS(fin_loop_opts, .buffer_count = 4, .buffer_size = 1024));
	for (int i = 0; i < 100; i++) {
		sinks[i].pattern = true;
		fin_stream_read(stream_pair(&peers[i], "127.0.0.1:0"), collect, &sinks[i]);
	}
	for (int i = 0; i < 100; i++) {
		size_t sent = 0;

		own(peers[i]);
		while (sent < 3 * turn) {
			ASSERT_TRUE(flood(peers[i], &sent, 3 * turn));
		}
	}
	await_sent_packets();

	RUN_UNTIL(sinks[0].len > 2 * turn);
	for (int i = 0; i < 100; i++) {
		ASSERT_GT(sinks[i].len, 0);
	}
	for (int i = 0; i < 100; i++)
		RUN_UNTIL(sinks[i].len == 3 * turn);

	MUST(fin_hook_new(loop, &hook, FIN_PHASE_PREPARE, count_call, &iterations));
	fin_hook_start(hook);
	run_for(FIN_MS(100));
	EXPECT_LE(iterations.calls, 30);
}

TEST_F(read, an_idle_connection_holds_no_buffer)
{
	static struct sink sinks[200];
	size_t heap;

	rig_reopen(FIN_OPTS(fin_loop_opts, .buffer_count = 1));
	start();
	own(peer);
	heap = heap_in_use();
	for (int i = 0; i < 200; i++) {
		fin_stream_read(stream_pair(&peer, "127.0.0.1:0"), collect, &sinks[i]);
		ASSERT_EQ(1, write(own(peer), "x", 1));
		RUN_UNTIL(sinks[i].len);
	}
	EXPECT_LE((heap_in_use() - heap) / 200, 400);
}

static ssize_t read_into(char *buf, size_t len)
{
	return AWAIT(fin_stream_read_into(stream, buf, len, record, &waited));
}

TEST_F(read, ten_bytes_into_the_callers_buffer_consume_no_more)
{
	char buf[32] = { 0 };

	stream = stream_pair(&peer, "127.0.0.1:0");
	ASSERT_EQ(14, write(peer, "0123456789rest", 14));
	close(peer);
	EXPECT_EQ(10, read_into(buf, 10));
	EXPECT_STREQ("0123456789", buf);
	run_iterations(2);
	EXPECT_EQ(4, recv(fin_stream_fd(stream), buf, sizeof(buf), 0));
	EXPECT_EQ(0, read_into(buf, 10));
}

TEST_F(read, the_callers_buffer_gets_what_a_pause_kept_first)
{
	char buf[8] = { 0 };

	stream = stream_pair(&peer, "127.0.0.1:0");
	pause_too_late("kept");
	ASSERT_EQ(3, write(own(peer), "new", 3));
	EXPECT_EQ(3, read_into(buf, 3));
	EXPECT_STREQ("kep", buf);
	fin_stream_resume(stream);
	EXPECT_EQ(-EBUSY, read_into(buf, 3));
	RUN_UNTIL(sink.len == 4);
	EXPECT_STREQ("tnew", sink.text);
}

TEST_F(read, cancels_that_race_reads_into_a_buffer_lose_no_byte)
{
	size_t sent = 0, got = 0;
	char buf[64];

	stream = stream_pair(&peer, "127.0.0.1:0");
	own(peer);
	for (int i = 0; i < rounds(10000) || got < sent; i++) {
		fin_op op = MUST(fin_stream_read_into(stream, buf, sizeof(buf), record, &waited));

		run_iterations(random_below(2));
		if (i < rounds(10000) && !random_below(3))
			flood(peer, &sent, sent + 1 + random_below(50));
		run_iterations(random_below(2));
		fin_op_cancel(loop, op);
		RUN_UNTIL(waited.calls);
		waited.calls = 0;
		if (waited.result != -ECANCELED) {
			ASSERT_TRUE(pattern_matches(buf, MUST(waited.result), got));
			got += waited.result;
		}
	}
	EXPECT_GT(got, 0);
}

/* For TCP the timeout also asks the kernel, whose clock the test cannot move. */
TEST_F(read, an_idle_timeout_counts_from_the_last_byte_either_way)
{
	freeze_clock();
	stream = stream_pair(&peer, "unix:socket");
	own(peer);
	fin_stream_read(stream, collect, &sink);
	fin_stream_set_timeouts(stream, FIN_MS(400), 0);
	for (size_t i = 1; i <= 6; i++) {
		if (i <= 3) {
			ASSERT_EQ(1, write(peer, "x", 1));
			RUN_UNTIL(sink.len == i);
		} else {
			ASSERT_EQ(1, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
		}
		advance_clock(FIN_MS(399));
		ASSERT_EQ(0, sink.ends);
	}
	advance_clock(FIN_MS(1));
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(-ETIME, sink.end);
}

TEST_F(read, an_idle_timeout_does_not_run_while_paused)
{
	start();
	fin_stream_set_timeouts(stream, FIN_MS(10), 0);
	fin_stream_pause(stream);
	run_for(FIN_MS(30));
	EXPECT_EQ(1, AWAIT(fin_stream_write(stream, "x", 1, record, &waited)));
	fin_stream_resume(stream);
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(-ETIME, sink.end);
	close(peer);
}

TEST_F(read, a_stalled_loop_does_not_time_out_bytes_that_came_in_time)
{
	start();
	fin_stream_set_timeouts(stream, FIN_MS(10), 0);
	ASSERT_EQ(1, write(own(peer), "x", 1));
	ASSERT_TRUE(await_readable(fin_stream_fd(stream)));
	usleep(30000);
	RUN_UNTIL(sink.len || sink.ends);
	EXPECT_STREQ("x", sink.text);
}

TEST_HARNESS_MAIN
