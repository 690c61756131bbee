// SPDX-License-Identifier: GPL-2.0
/* The adapter for libcurl: how a transfer fails when it gets no answer. */
#include <kselftest_harness.h>

#include "transfer.h"

RIG_FIXTURE_WITH(error, set_up_with_listener);

TEST_F(error, a_silent_server_meets_the_timeout_or_the_deadline)
{
	struct transfer by_curl = { 0 }, by_loop = { 0 };

	curl_easy_setopt(prepare(&by_curl, "small"), CURLOPT_TIMEOUT_MS, 50L);
	start(&by_curl);
	get(&by_loop, "small");
	MUST(fin_op_deadline(loop, by_loop.op, FIN_MS(10)));
	run_to_end();
	EXPECT_TRUE(has_ended(&by_curl, CURLE_OPERATION_TIMEDOUT));
	EXPECT_TRUE(has_ended(&by_loop, -ETIME));
}

TEST_F(error, a_refused_connection_is_reported)
{
	struct transfer transfer = { 0 };

	port = reserve_port();
	get(&transfer, "small");
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, CURLE_COULDNT_CONNECT));
}

TEST_F(error, a_socket_that_cannot_be_watched_ends_the_transfer)
{
	struct transfer transfer = { 0 };

	exhaust_watches();
	MUST(fin_curl_new(loop, &curl));
	get(&transfer, "small");
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, -ENOSPC));
}

TEST_F(error, a_transfer_that_succeeds_leaves_no_error_message)
{
	char message[CURL_ERROR_SIZE] = "", body[SMALL];
	struct transfer transfer = { 0 };

	pattern_fill(body, SMALL, 0);
	file_write("small", body, SMALL);
	prepare(&transfer, "");
	curl_easy_setopt(transfer.easy, CURLOPT_URL, "file:///proc/self/cwd/small");
	curl_easy_setopt(transfer.easy, CURLOPT_ERRORBUFFER, message);
	start(&transfer);
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, 0));
	EXPECT_STREQ("", message);
}

TEST_HARNESS_MAIN
