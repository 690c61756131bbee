// SPDX-License-Identifier: GPL-2.0
/* What the server refuses of a client of HTTP/2: bad messages, floods, and more than it can hold. */
#include "h2_served.h"

#define WITH_PATH ":method=GET|:scheme=http|:path=/"

TEST_F(h2, what_would_mean_something_else_in_http1_reaches_no_handler)
{
	const char *const heads[] = {
		H2_GET("/") "|x=a\r\ny: b",
		H2_GET("/") "|x=a\nb",
		H2_GET("/") "|x=a\rb",
		H2_GET("/") "|x=a\1b",
		H2_GET("/") "|x\r\ny=a",
		H2_GET("/") "|x: y=a",
		H2_GET("/") "|x y=a",
		H2_GET("/") "|X=a",
		H2_GET("/") "|=a",
		H2_GET("/") "|:path=/other",
		H2_GET("/") "|:status=200",
		H2_GET("/") "|:protocol=websocket",
		H2_GET("/") "|transfer-encoding=chunked",
		H2_GET("/") "|connection=x",
		H2_GET("/") "|upgrade=websocket",
		H2_GET("/") "|te=gzip",
		H2_GET("/") "|content-length=1",
		H2_GET("/") "|content-length=+0",
		H2_GET("/") "|content-length=0|content-length=1",
		H2_GET("/") "|host=b",
		H2_GET("/") "|host=a|host=a",
		H2_GET("/") "|expect=more",
		H2_GET("/ HTTP/1.1"),
		H2_GET(" /"),
		H2_GET("/\t"),
		H2_GET("/\r\n"),
		H2_GET("/\1"),
		H2_GET("/#a"),
		H2_GET("http://b/"),
		H2_GET("*"),
		H2_GET(""),
		HEAD_OF("GET /a", "/"),
		HEAD_OF("GET ", "/"),
		HEAD_OF("", "/"),
		HEAD_OF("CONNECT", "/"),
		":method=CONNECT|:authority=a:1",
		WITH_PATH,
		WITH_PATH "|:authority=a b",
		WITH_PATH "|:authority=a/b",
		WITH_PATH "|:authority=b@a",
		WITH_PATH "|:authority=a:x",
		":method=GET|:scheme=ftp|:authority=a|:path=/",
		":method=GET|:scheme=http://b/?|:authority=a|:path=/",
		":method=GET|:authority=a|:path=/",
	};
	struct peer *peer = new_peer();

	for (size_t i = 0; i < COUNT(heads); i++) {
		struct reply *reply = fetch(peer, heads[i]);

		ASSERT_TRUE(!requests && (reply->is_reset || reply->status >= 400))
		TH_LOG("%s", heads[i]);
	}
	EXPECT_EQ(200, fetch(peer, H2_GET("/"))->status);
}

TEST_F(h2, a_body_with_a_wrong_length_or_bad_trailers_never_ends_well)
{
	const char *const cases[][2] = { { "abc", NULL },	{ "abcde", NULL },
					 { "abc", "a=b" },	{ "abcd", "a=b\r\nc: d" },
					 { "abcd", ":path=/" }, { "abcd", "transfer-encoding=a" } };
	struct peer *peer = new_peer();

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct reply *reply = put_request(peer, 0, H2_POST("/x") "|content-length=4");
		struct fin_exchange *exchange = take_held();
		struct sink sink = { 0 };

		MUST(fin_exchange_read(exchange, collect, &sink));
		put_text(peer, reply, cases[i][1] ? 0 : END, cases[i][0]);
		if (cases[i][1])
			put_fields(peer, reply->id, END, cases[i][1]);
		TALK_UNTIL(sink.ends && reply->is_reset);
		EXPECT_GT(0, sink.end);
		EXPECT_GE(4, sink.len);
		fin_exchange_end(exchange);
	}
}

static const char *with_long_value(const char *start, size_t len)
{
	static char text[1 << 16];

	*(char *)mempcpy(stpcpy(text, start), memset(received_text, 'a', len), len) = '\0';
	return text;
}

TEST_F(h2, a_head_beyond_a_limit_gets_the_status_for_that)
{
	struct peer *peer;

	OPEN_SERVER(.max_head = 1000, .max_target = 100, .max_headers = 3, .max_body = 9);
	peer = new_peer();
	EXPECT_EQ(431, fetch(peer, with_long_value(H2_GET("/") "|x=", 1000))->status);
	EXPECT_EQ(431, fetch(peer, H2_GET("/") "|a=1|b=2|c=3|d=4")->status);
	EXPECT_EQ(414, fetch(peer, with_long_value(H2_GET("/"), 100))->status);
	EXPECT_EQ(413,
		  await_reply(put_request(peer, 0, H2_POST("/") "|content-length=10"))->status);
	EXPECT_EQ(0, requests);
	EXPECT_EQ(200, fetch(peer, with_long_value(H2_GET("/") "|x=", 900))->status);
}

TEST_F(h2, a_head_may_take_several_frames)
{
	EXPECT_EQ(200, fetch(new_peer(), with_long_value(H2_GET("/") "|x=", 32000))->status);
}

TEST_F(h2, a_body_or_trailers_beyond_a_limit_get_the_status_for_that)
{
	struct reply *body, *trailers;
	struct peer *peer;

	OPEN_SERVER(.max_head = 1000, .max_body = 9);
	peer = new_peer();
	put_text(peer, body = put_request(peer, 0, H2_POST("/echo")), 0, "0123456789");
	trailers = put_request(peer, 0, H2_POST("/echo"));
	put_fields(peer, trailers->id, END, with_long_value("x=", 1000));
	EXPECT_EQ(413, await_reply(body)->status);
	EXPECT_EQ(431, await_reply(trailers)->status);
}

TEST_F(h2, a_head_that_decodes_to_megabytes_is_reset)
{
	static uint8_t block[MAX_FRAME] = { 0x82, 0x86, 0x84, 0x01, 1, 'a' };
	struct peer *peer = new_peer();
	struct reply *reply;

	/* After a request's four fields, each byte stands for the long one in the table. */
	fetch(peer, with_long_value(H2_GET("/") "|x=", 2500));
	memset(block + 6, 0xbe, sizeof(block) - 6);
	reply = new_stream(peer);
	put_frame(peer, NGHTTP2_HEADERS, END | NGHTTP2_FLAG_END_HEADERS, reply->id, block,
		  sizeof(block));
	EXPECT_TRUE(await_reply(reply)->is_reset);
	EXPECT_EQ(200, fetch(peer, H2_GET("/"))->status);
}

static struct fin_exchange *kept[1000];

static void keep(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	kept[requests++] = exchange;
}

static void end_kept(void)
{
	for (int i = 0; i < requests; i++)
		fin_exchange_end(kept[i]);
}

TEST_F(h2, a_stream_beyond_the_limit_is_refused)
{
	struct peer *peer;

	OPEN_SERVER(.on_request = keep, .max_connections = 1000);
	peer = new_peer();
	for (int i = 0; i < 100; i++)
		put_request(peer, END, H2_GET("/"));
	EXPECT_EQ(NGHTTP2_REFUSED_STREAM, fetch(peer, H2_GET("/"))->code);
	EXPECT_EQ(100, requests);
	end_kept();
}

static void answer_and_keep(void *ctx, struct fin_exchange *exchange,
			    const struct fin_http_head *head)
{
	BEGIN(exchange, 0);
	keep(ctx, exchange, head);
}

TEST_F(h2, exchanges_that_outlive_their_streams_have_a_limit_too)
{
	struct peer *peer;

	OPEN_SERVER(.on_request = answer_and_keep, .max_connections = 1000);
	peer = new_peer();
	while (!fetch(peer, H2_GET("/"))->is_reset)
		ASSERT_GT(COUNT(kept), requests);
	EXPECT_EQ(NGHTTP2_REFUSED_STREAM, peer->replies[requests].code);
	end_kept();
}

static void put_reset_request(struct peer *peer)
{
	put_reset(peer, put_request(peer, END, H2_GET("/")));
}

/* The server has to reset this one itself. */
static void put_overflowing_request(struct peer *peer)
{
	put_word(peer, NGHTTP2_WINDOW_UPDATE, put_request(peer, 0, H2_POST("/echo"))->id,
		 MAX_WINDOW);
}

static void put_malformed_request(struct peer *peer)
{
	put_request(peer, END, H2_GET("/") "|X=y");
}

static void put_settings(struct peer *peer)
{
	put_frame(peer, NGHTTP2_SETTINGS, 0, 0, NULL, 0);
}

static void put_priority(struct peer *peer)
{
	put_frame(peer, NGHTTP2_PRIORITY, 0, 1, "\0\0\0\0\1", 5);
}

static void put_empty_data(struct peer *peer)
{
	if (!peer->nr_streams)
		put_request(peer, 0, H2_POST("/echo"));
	put_text(peer, peer->replies, 0, "");
}

static void put_continuation(struct peer *peer)
{
	if (!peer->nr_streams)
		put_frame(peer, NGHTTP2_HEADERS, 0, new_stream(peer)->id, "\x82", 1);
	put_frame(peer, NGHTTP2_CONTINUATION, 0, 1, NULL, 0);
}

/* The stream is reset for its first field, and nghttp2 tells us of none of the frames that follow. */
static void put_continuation_of_refused_head(struct peer *peer)
{
	if (!peer->nr_streams)
		put_frame(peer, NGHTTP2_HEADERS, 0, new_stream(peer)->id, "\0\1X\1y", 5);
	put_continuation(peer);
}

/* Returns the code of the last GOAWAY, or UINT32_MAX if the connection is still open. */
static uint32_t flood(void (*put)(struct peer *peer))
{
	struct peer *peer = new_peer();

	for (int i = 1; i < 2400 && !peer->goaways; i++) {
		put(peer);
		if (i % 50 == 0)
			talk();
	}
	return peer->goaways ? await_close(peer) : UINT32_MAX;
}

#define FLOOD_TEST(name, put)                                     \
	TEST_F(h2, a_flood_of_##name##_ends_the_connection)       \
	{                                                         \
		EXPECT_EQ(NGHTTP2_ENHANCE_YOUR_CALM, flood(put)); \
	}

FLOOD_TEST(pings, put_ping)
FLOOD_TEST(settings, put_settings)
FLOOD_TEST(priorities, put_priority)
FLOOD_TEST(empty_data, put_empty_data)
FLOOD_TEST(continuations, put_continuation)
FLOOD_TEST(continuations_of_a_refused_head, put_continuation_of_refused_head)
FLOOD_TEST(malformed_requests, put_malformed_request)
FLOOD_TEST(streams_that_the_server_must_reset, put_overflowing_request)

TEST_F(h2, a_flood_of_resets_ends_the_connection_and_reaches_no_handler)
{
	/* It is an orderly end, since this client acknowledges the first GOAWAY. */
	EXPECT_EQ(NGHTTP2_NO_ERROR, flood(put_reset_request));
	EXPECT_EQ(0, requests);
}

TEST_F(h2, resets_that_come_after_their_responses_end_the_connection_in_good_order)
{
	struct peer *peer = new_peer();
	struct reply *download = put_request(peer, END, H2_GET("/x"));

	download->is_stalled = true;
	respond_with_pattern(take_held(), 1 << 20);
	while (!peer->goaways && peer->nr_streams < 1500) {
		struct reply *first = put_request(peer, END, H2_GET("/"));

		for (int i = 1; i < 50; i++)
			put_request(peer, END, H2_GET("/"));
		for (int i = 0; i < 50; i++)
			put_reset(peer, await_reply(first + i));
		talk();
	}
	ASSERT_NE(0, peer->goaways);
	ASSERT_EQ(NGHTTP2_NO_ERROR, peer->goaway_code);
	put_word(peer, NGHTTP2_WINDOW_UPDATE, download->id, 1 << 20);
	EXPECT_EQ(1 << 20, await_reply(download)->len);
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(peer));
}

TEST_F(h2, pings_at_a_modest_rate_are_all_answered)
{
	struct peer *peer = new_peer();

	fetch(peer, H2_GET("/"));
	for (int i = 1; i <= 1500; i++) {
		put_ping(peer);
		if (i % 500 == 0)
			talk_for(FIN_SEC(5));
	}
	TALK_UNTIL(peer->pongs == 1500);
}

/* gRPC's clients do that, to measure the link. */
TEST_F(h2, a_client_may_ping_for_each_small_piece_that_it_gets)
{
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	BEGIN(exchange, FIN_HTTP_UNKNOWN);
	for (int i = 1; i <= 1200 && !peer->goaways; i++) {
		fin_exchange_write(exchange, "a", 1);
		put_ping(peer);
		TALK_UNTIL((reply->len == i && peer->pongs == i) || peer->goaways);
	}
	EXPECT_EQ(0, peer->goaways);
	fin_exchange_end(exchange);
}

TEST_F(h2, a_client_that_never_reads_holds_little_memory_and_is_cut_off)
{
	struct peer *peer = new_peer();
	ptrdiff_t before;

	peer->is_mute = true;
	block_output(peer);
	before = bytes_in_blocks;
	for (int i = 1; i < 2400; i++) {
		put_request(peer, END, H2_GET("/"));
		if (i % 50 == 0)
			talk();
		/* 2,400 streams would take several times this. */
		ASSERT_GT(2 << 20, bytes_in_blocks - before);
	}
	TALK_UNTIL(summaries == requests);
	EXPECT_EQ(-FIN_EHTTP, summary.error);
}

/* Returns how much was written before the stream stayed full. */
static size_t fill(struct fin_exchange *exchange, size_t total)
{
	struct outcome writable = { 0 };
	char piece[4096];

	MUST(fin_exchange_watch(exchange, count_call, NULL, &writable));
	do {
		writable.calls = 0;
		do {
			pattern_fill(piece, sizeof(piece), total);
			total += sizeof(piece);
		} while (!MUST(fin_exchange_write(exchange, piece, sizeof(piece))));
		talk();
	} while (writable.calls && total < 1 << 20);
	MUST(fin_exchange_watch(exchange, NULL, NULL, NULL));
	return total;
}

TEST_F(h2, a_response_that_is_not_read_stops_its_writer_and_no_other_stream)
{
	struct peer *peer = new_peer();
	struct reply *stalled = put_request(peer, END, H2_GET("/x")), *other;
	struct fin_exchange *exchange = take_held();
	size_t total;

	stalled->is_stalled = true;
	BEGIN(exchange, FIN_HTTP_UNKNOWN);
	total = fill(exchange, 0);
	EXPECT_GT(2 * WINDOW, total);
	other = put_request(peer, END, H2_GET("/x"));
	respond_with_pattern(take_held(), 500000);
	EXPECT_EQ(500000, await_reply(other)->len);
	fin_exchange_end(exchange);
	put_word(peer, NGHTTP2_WINDOW_UPDATE, stalled->id, 1 << 20);
	EXPECT_EQ(total, await_reply(stalled)->len);
	EXPECT_FALSE(stalled->is_garbled);
}

/* Answer with a large file, of which @peer takes one window. Returns how much of it has been read. */
static uint64_t read_for_stalled(struct peer *peer, struct reply *reply)
{
	static const char zeros[1 << 20];
	struct fin_exchange *exchange = take_held();

	reply->is_stalled = true;
	/* It is cached, so that no read is still on its way to a disk at the reset. */
	file_write("zeros", zeros, sizeof(zeros));
	fin_exchange_respond_file(exchange, FIN_OPTS(fin_http_response, .body_len = sizeof(zeros)),
				  MUST(open("zeros", O_RDONLY)), 0);
	TALK_UNTIL(reply->len == WINDOW);
	talk();
	put_reset(peer, reply);
	TALK_UNTIL(summaries);
	return summary.body_bytes;
}

TEST_F(h2, a_file_is_read_no_further_ahead_than_its_window)
{
	struct peer *peer = new_peer();

	EXPECT_GE(WINDOW + (32 << 10),
		  read_for_stalled(peer, put_request(peer, END, H2_GET("/x"))));
}

TEST_F(h2, a_file_is_read_no_further_ahead_than_the_window_of_its_connection)
{
	struct peer *peer = new_peer();
	struct reply *reply;

	peer->out_len = NGHTTP2_CLIENT_MAGIC_LEN;
	put_frame(peer, NGHTTP2_SETTINGS, 0, 0, NULL, 0);
	reply = put_request(peer, END, H2_GET("/x"));
	put_word(peer, NGHTTP2_WINDOW_UPDATE, reply->id, 4 << 20);
	EXPECT_GE(WINDOW + (32 << 10), read_for_stalled(peer, reply));
}

/* nghttp2 has another scheduler for a client that has given up the older priorities. */
TEST_F(h2, a_small_response_does_not_wait_for_earlier_downloads)
{
	static const uint8_t setting[] = { 0, NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 0, 0, 0, 1 };
	static char body[1 << 20];

	for (int has_setting = 0; has_setting < 2; has_setting++) {
		struct peer *peer = new_peer();
		struct fin_exchange *downloads[8];

		peer->out_len = NGHTTP2_CLIENT_MAGIC_LEN;
		put_frame(peer, NGHTTP2_SETTINGS, 0, 0, setting, has_setting ? sizeof(setting) : 0);
		put_word(peer, NGHTTP2_WINDOW_UPDATE, 0, MAX_WINDOW - WINDOW);
		for (size_t i = 0; i < COUNT(downloads); i++) {
			put_word(peer, NGHTTP2_WINDOW_UPDATE,
				 put_request(peer, END, H2_GET("/x"))->id, sizeof(body));
			downloads[i] = take_held();
		}
		for (size_t i = 0; i < COUNT(downloads); i++)
			MUST(fin_exchange_respond(downloads[i],
						  FIN_OPTS(fin_http_response, .body = body,
							   .body_len = sizeof(body))));
		TALK_UNTIL(peer->replies[0].has_data);
		EXPECT_STREQ("hello", fetch(peer, H2_GET("/"))->body);
		for (size_t i = 0; i < COUNT(downloads); i++) {
			EXPECT_FALSE(peer->replies[i].has_ended);
		}
	}
}

TEST_F(h2, a_body_that_is_not_read_stops_its_sender_and_no_other_stream)
{
	struct peer *peer = new_peer();
	struct reply *stalled = put_request(peer, 0, H2_POST("/x")), *other;
	struct fin_exchange *exchange = take_held();
	struct sink sink = { .pattern = true };

	put_pattern(peer, stalled, 500000);
	other = put_request(peer, 0, H2_POST("/echo"));
	TALK_UNTIL(put_pattern(peer, other, 500000) && other->has_ended);
	EXPECT_FALSE(other->is_garbled);
	EXPECT_EQ(0, stalled->window);
	MUST(fin_exchange_read(exchange, collect, &sink));
	TALK_UNTIL(put_pattern(peer, stalled, 500000) && sink.ends);
	EXPECT_EQ(500000, sink.len);
	fin_exchange_abort(exchange);
}

TEST_F(h2, a_body_that_nobody_wants_does_not_cut_the_response_however_long_it_is)
{
	struct reply *reply;
	struct peer *peer;

	OPEN_SERVER(.max_body = 9);
	reply = put_request(peer = new_peer(), 0, H2_POST("/x"));
	reply->is_stalled = true;
	respond_with_pattern(take_held(), 1 << 20);
	TALK_UNTIL(put_pattern(peer, reply, 200000));
	put_word(peer, NGHTTP2_WINDOW_UPDATE, reply->id, 1 << 20);
	EXPECT_EQ(1 << 20, await_reply(reply)->len);
}

TEST_F(h2, a_body_beyond_its_window_is_refused)
{
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, 0, H2_POST("/x"));
	struct fin_exchange *exchange = take_held();

	reply->window++;
	put_pattern(peer, reply, 500000);
	TALK_UNTIL(reply->is_reset || peer->goaways);
	EXPECT_EQ(NGHTTP2_FLOW_CONTROL_ERROR, reply->code | peer->goaway_code);
	fin_exchange_abort(exchange);
}

TEST_HARNESS_MAIN
