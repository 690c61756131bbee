// SPDX-License-Identifier: GPL-2.0
/* Filters, proven by one that behaves like TLS. */
#include <kselftest_harness.h>

#include "framing.h"
#include "rig.h"

RIG_FIXTURE(filter);

static char pattern[2 << 20];
static struct fin_stream *stream;
static struct sink sink;
static int peer;

static void start(void)
{
	stream = stream_pair(&peer, "127.0.0.1:0");
	own(peer);
	MUST(framing_push(stream));
}

static void peer_says(const char *bytes, size_t len)
{
	CHECK(write(peer, bytes, len) == (ssize_t)len);
}

TEST_F(filter, a_write_waits_for_the_handshake_though_nobody_reads)
{
	fin_op op;

	start();
	op = fin_stream_write(stream, "\x9e\x9d", 2, record, &waited);
	EXPECT_TRUE(peer_receives(peer, "H"));
	run_iterations(3);
	EXPECT_EQ(0, waited.calls);
	peer_says("H", 1);
	EXPECT_EQ(2, AWAIT(op));
	EXPECT_TRUE(peer_receives(peer, "\2ab"));
}

TEST_F(filter, it_starts_on_an_open_stream_after_the_writes_already_made)
{
	stream = stream_pair(&peer, "127.0.0.1:0");
	fin_stream_write(stream, "go ahead ", 9, NULL, NULL);
	MUST(framing_push(stream));
	fin_stream_read(stream, collect, &sink);
	EXPECT_TRUE(peer_receives(own(peer), "go ahead H"));
}

static void collect_and_pause(void *ctx, const void *data, ssize_t len)
{
	collect(ctx, data, len);
	fin_stream_pause(stream);
}

TEST_F(filter, input_that_it_holds_survives_a_pause)
{
	start();
	peer_says("H\1\x9e\xff\1\x9d", 6);
	fin_stream_read(stream, collect_and_pause, &sink);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_STREQ("a", sink.text);
	fin_stream_resume(stream);
	RUN_UNTIL(sink.len == 2);
	EXPECT_STREQ("ab", sink.text);
}

TEST_F(filter, its_error_fails_both_directions)
{
	struct outcome write = { 0 };

	start();
	fin_stream_write(stream, "x", 1, record, &write);
	fin_stream_read(stream, collect, &sink);
	peer_says("?", 1);
	RUN_UNTIL(sink.ends && write.calls);
	EXPECT_EQ(-EPROTO, sink.end);
	EXPECT_EQ(-EPROTO, write.result);
}

TEST_F(filter, a_deadline_ends_a_handshake_that_gets_no_answer)
{
	fin_op op;

	start();
	op = fin_stream_write(stream, "", 0, record, &waited);
	fin_op_deadline(loop, op, FIN_MS(10));
	EXPECT_EQ(-ETIME, AWAIT(op));
	fin_close(stream);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, framings_open);
}

TEST_F(filter, a_large_write_to_a_slow_reader_takes_bounded_memory)
{
	size_t heap = heap_in_use();

	start();
	shrink_buffers(fin_stream_fd(stream), peer);
	peer_says("H", 1);
	fin_stream_write(stream, pattern, sizeof(pattern), record, &waited);
	run_for(FIN_MS(50));
	EXPECT_LT(heap_in_use() - heap, 512 << 10);
	EXPECT_EQ(-EBUSY, framing_push(stream));
}

static void transfer_through(int layers)
{
	struct outcome accepted = { 0 }, written = { 0 };
	size_t len = rounds(sizeof(pattern));
	struct fin_listener *listener;
	struct fin_addr addr;

	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(fin_listen(loop, &listener, &addr, NULL, record_stream, &accepted));
	MUST(fin_listener_addr(listener, &addr));
	MUST(AWAIT(fin_connect(loop, &addr, record_stream, &waited)));
	RUN_UNTIL(accepted.calls);
	for (int i = 0; i < layers; i++) {
		MUST(framing_push(waited.stream));
		MUST(framing_push(accepted.stream));
	}

	pattern_fill(pattern, len, 0);
	fin_stream_write(waited.stream, pattern, 1000, NULL, NULL);
	fin_stream_write(waited.stream, pattern + 1000, len - 1000, record, &written);
	fin_stream_end(waited.stream);
	sink.pattern = true;
	fin_stream_read(accepted.stream, collect, &sink);
	RUN_UNTIL(sink.ends && written.calls);
	CHECK(sink.len == len && !sink.end && written.result == len - 1000);
}

TEST_F(filter, bytes_and_the_orderly_end_pass_through)
{
	transfer_through(1);
	rig_close_loop();
	EXPECT_EQ(0, framings_open);
}

TEST_F(filter, filters_stack)
{
	transfer_through(2);
	rig_close_loop();
	EXPECT_EQ(0, framings_open);
}

TEST_F(filter, a_file_and_the_callers_buffer_pass_through_it)
{
	char buf[256] = { 0 };
	fin_op op;

	start();
	file_write("file", "-\x9e\x9d-", 4);
	op = fin_stream_send_file(stream, own(open("file", O_RDONLY)), 1, 2, record, &waited);
	peer_says("H\1\x9c", 3);
	EXPECT_EQ(2, AWAIT(op));
	EXPECT_TRUE(peer_receives(peer, "H\2ab"));
	EXPECT_EQ(1, AWAIT(fin_stream_read_into(stream, buf, sizeof(buf), record, &waited)));
	EXPECT_STREQ("c", buf);
}

TEST_HARNESS_MAIN
