// SPDX-License-Identifier: GPL-2.0
/* The adapter for libcurl: connections that a transfer leaves to the program. */
#include <kselftest_harness.h>

#include "transfer.h"

RIG_FIXTURE_WITH(connect_only, set_up_with_listener);

static void keep(struct transfer *transfer)
{
}

static void send_hello(struct transfer *transfer)
{
	size_t len;

	CHECK(!curl_easy_send(transfer->easy, "hello", 5, &len) && len == 5);
}

static void connect_only(struct transfer *transfer, const char *scheme, long mode)
{
	char url[64];

	snprintf(url, sizeof(url), "%s://%s:%d/", scheme, SERVER_HOST, port);
	curl_easy_setopt(prepare(transfer, ""), CURLOPT_URL, url);
	curl_easy_setopt(transfer->easy, CURLOPT_CONNECT_ONLY, mode);
	start(transfer);
}

static int connect_and_accept(struct transfer *transfer)
{
	connect_only(transfer, "http", 1);
	return accept_next();
}

static bool was_closed(int peer)
{
	char byte;

	return await_readable(peer) && read(peer, &byte, 1) <= 0;
}

static void await_input(CURL *easy)
{
	struct outcome ready = { 0 };
	struct fin_poller *poller;
	curl_socket_t fd;

	CHECK(!curl_easy_getinfo(easy, CURLINFO_ACTIVESOCKET, &fd));
	MUST(fin_poller_new(loop, &poller, record, &ready));
	MUST(fin_poller_start(poller, fd, POLLIN));
	RUN_UNTIL(ready.calls);
	fin_close(poller);
}

TEST_F(connect_only, connect_only_gives_a_connection_that_lasts_until_the_cleanup)
{
	struct transfer transfer = { .on_end = send_hello };
	int peer = connect_and_accept(&transfer);
	char text[8] = "";
	size_t len;

	run_to_end();
	EXPECT_TRUE(peer_receives(peer, "hello"));
	ASSERT_EQ(5, write(peer, "there", 5));
	await_input(transfer.easy);
	EXPECT_EQ(CURLE_OK, curl_easy_recv(transfer.easy, text, sizeof(text), &len));
	EXPECT_STREQ("there", text);
	curl_easy_cleanup(transfer.easy);
	EXPECT_TRUE(was_closed(peer));
}

TEST_F(connect_only, the_callback_of_connect_only_may_clean_up)
{
	struct transfer transfer = { 0 };
	int peer = connect_and_accept(&transfer);

	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, 0));
	EXPECT_TRUE(was_closed(peer));
}

TEST_F(connect_only, starting_a_connected_handle_again_replaces_its_connection)
{
	struct transfer transfer = { .on_end = send_hello };
	int first = connect_and_accept(&transfer);

	run_to_end();
	start(&transfer);
	EXPECT_EQ(-EALREADY, fin_curl_start(curl, transfer.easy, NULL, NULL));
	EXPECT_TRUE(peer_receives(accept_next(), "hello"));
	EXPECT_TRUE(peer_receives(first, "hello") && was_closed(first));
	curl_easy_cleanup(transfer.easy);
}

TEST_F(connect_only, other_transfers_do_not_evict_a_connection_that_has_yet_to_be_used)
{
	struct transfer transfer = { .on_end = keep }, other = { 0 };
	int peer = connect_and_accept(&transfer);

	run_to_end();
	curl_multi_setopt(fin_curl_multi(curl), CURLMOPT_MAXCONNECTS, 1L);
	ASSERT_EQ(8, write(peer, "greeting", 8));
	get(&other, "small");
	answer_with_small_body();
	run_to_end();
	EXPECT_EQ(SMALL, other.len);
	send_hello(&transfer);
	EXPECT_TRUE(peer_receives(peer, "hello"));
	curl_easy_cleanup(transfer.easy);
}

TEST_F(connect_only, closing_the_handle_closes_a_connection_that_is_left)
{
	struct transfer transfer = { .on_end = send_hello }, cleaned_up = { 0 };
	int peer = connect_and_accept(&transfer);

	connect_only(&cleaned_up, "http", 1);
	run_to_end();
	EXPECT_TRUE(peer_receives(peer, "hello"));
	rig_close_loop();
	EXPECT_TRUE(was_closed(peer));
	curl_easy_cleanup(transfer.easy);
}

/* libcurl does not ask for Sec-WebSocket-Accept. */
TEST_F(connect_only, a_websocket_sends_and_receives_after_the_callback)
{
	static const char reply[] = "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n"
				    "Connection: Upgrade\r\n\r\n";
	struct transfer transfer = { .on_end = keep };
	void *frame;
	char text[512] = "";
	size_t len;
	int peer;

	connect_only(&transfer, "ws", 2);
	POLL_UNTIL(transfer.calls || is_readable(listener));
	if (has_ended(&transfer, CURLE_UNSUPPORTED_PROTOCOL)) {
		curl_easy_cleanup(transfer.easy);
		SKIP(return, "this libcurl has no WebSocket");
	}
	peer = answer_with(reply);
	run_to_end();
	ASSERT_TRUE(has_ended(&transfer, 0));
	EXPECT_EQ(CURLE_OK, curl_ws_send(transfer.easy, "hello", 5, &len, 0, CURLWS_TEXT));
	EXPECT_TRUE(await_readable(peer) && read(peer, text, sizeof(text)) == 11);
	MUST(write(peer, "\x81\x06there", 8));
	await_input(transfer.easy);
	EXPECT_EQ(CURLE_OK, curl_ws_recv(transfer.easy, text, sizeof(text), &len, (void *)&frame));
	EXPECT_STREQ("there", text);
	curl_easy_cleanup(transfer.easy);
}

TEST_HARNESS_MAIN
