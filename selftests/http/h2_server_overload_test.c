// SPDX-License-Identifier: GPL-2.0
/* HTTP/2 in the server over time: its timeouts, the policy for overload, and the orderly end. */
#include "h2_served.h"

TEST_F(h2, an_idle_connection_ends_with_a_goaway_however_it_pings)
{
	struct peer *peer;

	OPEN_SERVER(.idle_timeout_ns = FIN_SEC(3));
	fetch(peer = new_peer(), H2_GET("/"));
	talk_for(FIN_SEC(2));
	put_ping(peer);
	talk();
	EXPECT_EQ(0, peer->goaways);
	talk_for(FIN_SEC(2));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(peer));
	EXPECT_EQ(1, peer->last_id);
}

TEST_F(h2, a_connection_with_a_slow_handler_is_not_idle)
{
	struct fin_exchange *exchange;
	struct reply *reply;

	OPEN_SERVER(.idle_timeout_ns = FIN_SEC(1), .head_timeout_ns = FIN_SEC(1),
		    .body_timeout_ns = FIN_SEC(1), .write_timeout_ns = FIN_SEC(1));
	reply = put_request(new_peer(), 0, H2_POST("/x"));
	exchange = take_held();
	talk_for(FIN_SEC(3));
	EXPECT_EQ(0, fin_exchange_reply(exchange, 200, "a"));
	EXPECT_EQ(200, await_reply(reply)->status);
}

TEST_F(h2, a_head_that_is_missing_or_unfinished_ends_the_connection)
{
	struct peer *silent, *halfway;

	OPEN_SERVER(.head_timeout_ns = FIN_SEC(2));
	silent = new_peer();
	fetch(halfway = new_peer(), H2_GET("/"));
	put_frame(halfway, NGHTTP2_HEADERS, 0, new_stream(halfway)->id, "\x82", 1);
	talk_for(FIN_SEC(1));
	EXPECT_FALSE(silent->is_closed || halfway->is_closed);
	talk_for(FIN_SEC(2));
	await_close(silent);
	await_close(halfway);
}

TEST_F(h2, a_body_that_stalls_gets_a_408_and_the_connection_goes_on)
{
	struct reply *reply;
	struct peer *peer;

	OPEN_SERVER(.body_timeout_ns = FIN_SEC(2));
	peer = new_peer();
	put_text(peer, reply = put_request(peer, 0, H2_POST("/echo")), 0, "a");
	talk_for(FIN_SEC(1));
	EXPECT_EQ(0, reply->status);
	talk_for(FIN_SEC(2));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_reset(reply));
	EXPECT_EQ(408, reply->status);
	EXPECT_EQ(200, fetch(peer, H2_GET("/"))->status);
}

TEST_F(h2, other_input_on_the_connection_does_not_excuse_a_body_that_stalls)
{
	struct reply *reply;
	struct peer *peer;

	OPEN_SERVER(.body_timeout_ns = FIN_SEC(1));
	reply = put_request(peer = new_peer(), 0, H2_POST("/echo"));
	talk();
	for (int i = 0; i < 30; i++) {
		put_ping(peer);
		run_peers();
		advance_clock(FIN_MS(100));
	}
	EXPECT_EQ(408, reply->status);
}

TEST_F(h2, a_small_body_that_nobody_wants_is_not_waited_for_for_ever)
{
	struct reply *reply;

	OPEN_SERVER(.body_timeout_ns = FIN_SEC(1));
	reply = put_request(new_peer(), 0, H2_POST("/") "|content-length=9");
	talk_for(FIN_SEC(2));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_reset(reply));
	EXPECT_STREQ("hello", reply->body);
}

TEST_F(h2, a_client_may_be_silent_in_a_conversation)
{
	struct fin_exchange *exchange;
	struct sink sink = { 0 };

	OPEN_SERVER(.body_timeout_ns = FIN_SEC(1));
	put_request(new_peer(), 0, H2_POST("/x"));
	MUST(fin_exchange_read(exchange = take_held(), collect, &sink));
	BEGIN(exchange, FIN_HTTP_UNKNOWN);
	talk_for(FIN_SEC(3));
	EXPECT_EQ(0, sink.ends);
	fin_exchange_end(exchange);
}

TEST_F(h2, a_body_that_nobody_wants_is_not_owed_while_the_response_goes_on)
{
	struct reply *reply;
	struct peer *peer;

	OPEN_SERVER(.body_timeout_ns = FIN_SEC(1));
	reply = put_request(peer = new_peer(), 0, H2_POST("/x"));
	reply->is_stalled = true;
	respond_with_pattern(take_held(), 1 << 20);
	talk_for(FIN_SEC(3));
	put_word(peer, NGHTTP2_WINDOW_UPDATE, reply->id, 1 << 20);
	EXPECT_EQ(1 << 20, await_reply(reply)->len);
}

/* Returns a stream whose window has been used up. */
static struct reply *stall_download(struct peer *peer)
{
	struct reply *reply = put_request(peer, END, H2_GET("/x"));

	reply->is_stalled = true;
	respond_with_pattern(take_held(), 1 << 20);
	TALK_UNTIL(reply->len == WINDOW);
	return reply;
}

TEST_F(h2, a_stream_that_takes_nothing_is_reset_while_a_slow_one_goes_on)
{
	struct reply *stalled, *slow;
	struct peer *peer;

	OPEN_SERVER(.write_timeout_ns = FIN_SEC(2));
	stalled = stall_download(peer = new_peer());
	slow = stall_download(peer);
	for (int i = 0; i < 4; i++) {
		put_word(peer, NGHTTP2_WINDOW_UPDATE, slow->id, 100);
		talk_for(FIN_SEC(1));
	}
	EXPECT_EQ(NGHTTP2_CANCEL, await_reset(stalled));
	EXPECT_EQ(-ETIME, summary.error);
	EXPECT_FALSE(slow->is_reset);
}

TEST_F(h2, a_connection_that_takes_nothing_is_closed)
{
	struct peer *peer;

	OPEN_SERVER(.write_timeout_ns = FIN_SEC(2));
	block_output(peer = new_peer());
	talk_for(FIN_SEC(3));
	EXPECT_EQ(1, poll(&(struct pollfd){ .fd = peer->fd, .events = POLLRDHUP }, 1, 0));
	EXPECT_EQ(-ETIME, summary.error);
}

static struct fin_exchange *kept[400];

static void keep(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	kept[requests++] = exchange;
}

static void ask_for_many(struct peer *peer, int count)
{
	while (count--)
		put_request(peer, END, H2_GET("/"));
	talk();
}

/* Answer the requests one by one. Returns the most that were running at once. */
static int answer_kept(int from, int to)
{
	int most = 0;

	for (int i = from; i < to; i++) {
		TALK_UNTIL(requests > i);
		talk();
		most = requests - i > most ? requests - i : most;
		fin_exchange_reply(kept[i], 200, "a");
	}
	return most;
}

TEST_F(h2, streams_beyond_the_places_wait_and_are_all_served)
{
	OPEN_SERVER(.max_connections = 4, .on_request = keep);
	new_peer();
	new_peer();
	talk();
	ask_for_many(peers[0], 20);
	ask_for_many(peers[1], 20);
	EXPECT_EQ(4, answer_kept(0, 40));
	for (int i = 0; i < 40; i++)
		EXPECT_EQ(200, await_reply(&peers[i % 2]->replies[i / 2])->status);
}

TEST_F(h2, a_connection_that_has_the_only_place_serves_its_streams_and_yields_it)
{
	struct peer *first, *second;

	OPEN_SERVER(.max_connections = 1, .on_request = keep);
	ask_for_many(first = new_peer(), 1);
	ask_for_many(second = new_peer(), 5);
	ask_for_many(first, 4);
	EXPECT_EQ(1, answer_kept(0, 10));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(first));
	EXPECT_EQ(200, await_reply(&second->replies[4])->status);
}

TEST_F(h2, streams_that_are_reset_or_cut_off_give_back_their_places)
{
	struct peer *peer;

	OPEN_SERVER(.max_connections = 3, .on_request = keep);
	ask_for_many(peer = new_peer(), 10);
	put_reset(peer, &peer->replies[5]);
	put_reset(peer, &peer->replies[0]);
	TALK_UNTIL(requests == 4);
	hang_up(peer);
	TALK_UNTIL(summaries == 4);
	ask_for_many(new_peer(), 10);
	EXPECT_EQ(3, answer_kept(4, 14));
	answer_kept(0, 4);
}

/* Each connection runs one stream in its own place. How many more can wait depends on the memory. */
TEST_F(h2, hundreds_of_streams_can_wait_and_more_than_4096_cannot)
{
	const int count = 4096 / 99 + 1;

	OPEN_SERVER(.max_connections = count, .on_request = keep);
	while (nr_peers < count)
		new_peer();
	talk();
	for (int i = 0; i < count; i++)
		ask_for_many(peers[i], 100);
	EXPECT_EQ(NGHTTP2_REFUSED_STREAM, await_reset(&peers[count - 1]->replies[99]));
	EXPECT_FALSE(peers[1]->replies[99].is_reset);
	fin_close(server);
	for (int i = 0; i < requests; i++)
		fin_exchange_abort(kept[i]);
}

TEST_F(h2, the_stream_that_has_been_stalled_for_longest_gives_way)
{
	struct reply *older, *newer, *waiting;
	struct peer *peer;

	OPEN_SERVER(.max_connections = 2);
	older = stall_download(peer = new_peer());
	talk_for(FIN_SEC(2));
	newer = stall_download(peer);
	talk_for(FIN_SEC(11));
	EXPECT_FALSE(older->is_reset);
	waiting = put_request(peer, END, H2_GET("/"));
	EXPECT_EQ(200, await_reply(waiting)->status);
	EXPECT_EQ(NGHTTP2_CANCEL, await_reset(older));
	talk();
	EXPECT_FALSE(newer->is_reset);
}

TEST_F(h2, only_one_stalled_client_gives_way_to_a_connection_that_waits)
{
	struct reply *stalled[4];
	struct reply *waiting;
	int nr_cut = 0;

	OPEN_SERVER(.max_connections = COUNT(stalled));
	for (size_t i = 0; i < COUNT(stalled); i++)
		stalled[i] = stall_download(new_peer());
	talk_for(FIN_SEC(13));
	waiting = put_request(new_peer(), END, H2_GET("/"));
	talk_for(FIN_SEC(2));
	EXPECT_EQ(200, waiting->status);
	for (size_t i = 0; i < COUNT(stalled); i++)
		nr_cut += stalled[i]->is_reset || peers[i]->is_closed;
	EXPECT_EQ(1, nr_cut);
}

TEST_F(h2, an_idle_connection_gives_way_with_a_goaway)
{
	struct peer *peer;

	OPEN_SERVER(.max_connections = 1);
	fetch(peer = new_peer(), H2_GET("/"));
	talk_for(FIN_SEC(1));
	receive_until(ask(GET("/")), "hello");
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(peer));
	EXPECT_EQ(1, peer->last_id);
}

TEST_F(h2, a_connection_ends_in_good_order_after_its_share_of_requests)
{
	struct peer *peer;

	OPEN_SERVER(.max_requests = 3);
	fetch(peer = new_peer(), H2_GET("/"));
	fetch(peer, H2_GET("/"));
	EXPECT_EQ(0, peer->goaways);
	ask_for_many(peer, 3);
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(peer));
	EXPECT_EQ(9, peer->last_id);
	EXPECT_STREQ("hello", peer->replies[4].body);
}

TEST_F(h2, a_response_that_asks_for_a_close_gets_a_goaway)
{
	const struct fin_http_header headers[] = { { "Connection", "close" }, { 0 } };
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, END, H2_GET("/x"));

	MUST(fin_exchange_respond(take_held(), FIN_OPTS(fin_http_response, .headers = headers)));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(peer));
	EXPECT_TRUE(reply->has_ended);
}

TEST_F(h2, a_drain_serves_what_crosses_its_first_goaway_and_nothing_after_its_second)
{
	struct peer *peer = new_peer();
	struct reply *open = put_request(peer, END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	talk();
	peer->is_mute = true;
	MUST(fin_http_server_drain(server, record, &waited));
	talk();
	EXPECT_EQ(1, peer->goaways);
	EXPECT_EQ(INT32_MAX, peer->last_id);
	EXPECT_EQ(200, fetch(peer, H2_GET("/"))->status);
	put_frame(peer, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NULL, 0);
	TALK_UNTIL(peer->goaways == 2);
	EXPECT_EQ(3, peer->last_id);
	ask_for_many(peer, 1);
	MUST(fin_exchange_reply(exchange, 200, "late"));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(peer));
	EXPECT_STREQ("late", open->body);
	EXPECT_EQ(2, requests);
	EXPECT_EQ(0, await_stop());
}

TEST_F(h2, no_stream_beyond_the_last_goaway_is_served_while_that_waits_to_be_sent)
{
	struct peer *peer = new_peer();

	block_output(peer);
	MUST(fin_http_server_drain(server, record, &waited));
	talk_for(FIN_SEC(2));
	put_ping(peer);
	talk();
	ask_for_many(peer, 1);
	peer->is_deaf = false;
	await_close(peer);
	EXPECT_EQ(peer->last_id, 2 * requests - 1);
}

TEST_F(h2, a_drain_serves_a_slow_reader_that_has_yet_to_reach_its_first_goaway)
{
	struct peer *peer = new_peer();
	struct reply *reply;

	block_output(peer);
	MUST(fin_http_server_drain(server, record, &waited));
	talk_for(FIN_SEC(2));
	put_ping(peer);
	talk();
	reply = put_request(peer, END, H2_GET("/"));
	talk();
	peer->is_deaf = false;
	await_close(peer);
	EXPECT_EQ(200, reply->status);
}

TEST_F(h2, a_drain_does_not_wait_long_for_a_client_that_says_nothing)
{
	struct peer *peer = new_peer();

	fetch(peer, H2_GET("/"));
	peer->is_mute = true;
	MUST(fin_http_server_drain(server, record, &waited));
	talk_for(FIN_SEC(2));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_close(peer));
	EXPECT_EQ(1, peer->last_id);
	EXPECT_EQ(0, await_stop());
}

TEST_F(h2, a_drain_serves_the_streams_that_wait_for_a_place)
{
	struct peer *peer;

	OPEN_SERVER(.max_connections = 1, .on_request = keep);
	ask_for_many(peer = new_peer(), 5);
	MUST(fin_http_server_drain(server, record, &waited));
	answer_kept(0, 5);
	await_close(peer);
	EXPECT_EQ(200, peer->replies[4].status);
	EXPECT_EQ(0, await_stop());
}

TEST_F(h2, a_drain_ends_a_stream_of_events_in_good_order)
{
	const struct fin_http_header headers[] = { { "Content-Type", "text/event-stream" }, { 0 } };
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	MUST(fin_exchange_begin(exchange, FIN_OPTS(fin_http_response, .headers = headers,
						   .body_len = FIN_HTTP_UNKNOWN)));
	MUST(fin_http_server_drain(server, record, &waited));
	talk_for(FIN_SEC(2));
	EXPECT_TRUE(await_reply(reply)->has_ended);
	EXPECT_EQ(0, await_stop());
	fin_exchange_end(exchange);
}

TEST_HARNESS_MAIN
