// SPDX-License-Identifier: GPL-2.0
/* The adapter for libcurl, against a real nginx. */
#include <kselftest_harness.h>

#include "transfer.h"

#define LARGE (8 << 20)
#define SLOW  (512 << 10) /* At its limited rate, this outlasts any test. */

static char pattern[LARGE];

static void make_file(const char *name, size_t len)
{
	pattern_fill(pattern, len, 0);
	file_write(name, pattern, len);
}

static bool start_nginx(void)
{
	char conf[1024];

	port = reserve_port();
	make_file("small", SMALL);
	make_file("slow", SLOW);
	file_write(
		"conf", conf,
		snprintf(conf, sizeof(conf),
			 "daemon off; master_process off; pid pid; events {} http {"
			 "access_log off; client_body_temp_path .; proxy_temp_path .;"
			 "fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;"
			 "server { listen %s:%d; root .; dav_methods PUT; client_max_body_size 0;"
			 "location /slow { limit_rate 4k; } } }",
			 SERVER_HOST, port));
	start_curl();
	return server_start(port,
			    (char *[]){ "nginx", "-p", ".", "-c", "conf", "-e", "log", NULL });
}

SERVER_FIXTURE(curl, start_nginx, "nginx");

TEST_F(curl, two_hundred_transfers_run_at_once)
{
	static struct transfer transfers[200];

	make_file("large", LARGE);
	for (int i = 0; i < 200; i++)
		get(&transfers[i], i % 100 ? "small" : "large");
	run_to_end();
	for (int i = 0; i < 200; i++) {
		EXPECT_TRUE(has_ended(&transfers[i], 0));
		EXPECT_EQ(i % 100 ? SMALL : LARGE, transfers[i].len);
	}
}

TEST_F(curl, transfers_queue_for_a_limited_number_of_connections)
{
	static struct transfer transfers[50];
	long connects = 0;

	curl_multi_setopt(fin_curl_multi(curl), CURLMOPT_MAX_HOST_CONNECTIONS, 2L);
	for (int i = 0; i < 50; i++)
		get(&transfers[i], "small");
	run_to_end();
	for (int i = 0; i < 50; i++) {
		EXPECT_TRUE(has_ended(&transfers[i], 0));
		connects += transfers[i].connects;
	}
	EXPECT_EQ(2, connects);
}

TEST_F(curl, a_kept_connection_lets_the_loop_end_and_is_reused)
{
	struct transfer first = { 0 }, second = { 0 };

	get(&first, "small");
	run_to_end();
	EXPECT_LT(iterations_during(FIN_MS(20)), 10);
	get(&second, "small");
	run_to_end();
	EXPECT_EQ(SMALL, second.len);
	EXPECT_EQ(1, first.connects);
	EXPECT_EQ(0, second.connects);
}

TEST_F(curl, a_transfer_wakes_the_host_of_an_embedded_loop)
{
	for (int i = 0; i < 2; i++) {
		struct transfer transfer = { 0 };

		get(&transfer, "small");
		run_embedded();
		EXPECT_EQ(SMALL, transfer.len);
	}
}

TEST_F(curl, an_upload_larger_than_the_socket_buffers_arrives)
{
	struct transfer put = { 0 }, back = { 0 };

	pattern_fill(pattern, LARGE, 0);
	curl_easy_setopt(prepare(&put, "copy"), CURLOPT_CUSTOMREQUEST, "PUT");
	curl_easy_setopt(put.easy, CURLOPT_POSTFIELDSIZE, (long)LARGE);
	curl_easy_setopt(put.easy, CURLOPT_POSTFIELDS, pattern);
	start(&put);
	run_to_end();
	EXPECT_EQ(201, put.status);
	get(&back, "copy");
	run_to_end();
	EXPECT_EQ(LARGE, back.len);
}

static void start_again(struct transfer *transfer)
{
	CHECK(transfer->len == SMALL);
	transfer->len = 0;
	if (transfer->calls == 19)
		transfer->on_end = NULL;
	start(transfer);
}

/* Each new socket gets the number of the one that was just closed. */
TEST_F(curl, the_callback_may_start_the_same_easy_handle_again)
{
	struct transfer transfer = { .on_end = start_again };

	curl_easy_setopt(prepare(&transfer, "small"), CURLOPT_FORBID_REUSE, 1L);
	start(&transfer);
	run_to_end();
	EXPECT_EQ(20, transfer.calls);
	EXPECT_EQ(SMALL, transfer.len);
}

TEST_F(curl, a_server_that_dies_ends_the_transfer)
{
	struct transfer transfer = { 0 };

	get(&transfer, "slow");
	RUN_UNTIL(transfer.len);
	server_kill();
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, CURLE_PARTIAL_FILE));
}

TEST_F(curl, a_cancel_removes_one_transfer_at_any_stage)
{
	struct transfer early = { 0 }, outside = { 0 }, inside = { .on_data = cancel },
			kept = { 0 };

	make_file("large", LARGE);
	get(&early, "slow");
	get(&outside, "slow");
	get(&kept, "large");
	get(&inside, "slow");
	cancel(&early);
	RUN_UNTIL(outside.len);
	cancel(&outside);
	run_to_end();
	EXPECT_TRUE(has_ended(&early, -ECANCELED));
	EXPECT_TRUE(has_ended(&outside, -ECANCELED));
	EXPECT_TRUE(has_ended(&inside, -ECANCELED));
	EXPECT_EQ(LARGE, kept.len);
}

static void close_adapter(struct transfer *transfer)
{
	fin_close(curl);
}

TEST_F(curl, a_callback_of_libcurl_may_close_the_handle)
{
	struct transfer closer = { .on_data = close_adapter }, other = { 0 };
	struct outcome closed = { 0 };

	fin_on_close(curl, count_call, &closed);
	get(&other, "slow");
	get(&closer, "slow");
	run_to_end();
	EXPECT_TRUE(has_ended(&closer, -ECANCELED));
	EXPECT_TRUE(has_ended(&other, -ECANCELED));
	EXPECT_EQ(1, closed.calls);
}

static void close_and_retry(struct transfer *transfer)
{
	fin_close(curl);
	CHECK(fin_curl_start(curl, transfer->easy, NULL, NULL) == -FIN_ECLOSED);
	curl_easy_cleanup(transfer->easy);
}

TEST_F(curl, the_last_callback_of_a_transfer_may_close_the_handle)
{
	struct transfer closer = { .on_end = close_and_retry }, other = { 0 };

	get(&other, "slow");
	get(&closer, "small");
	run_to_end();
	EXPECT_TRUE(has_ended(&closer, 0));
	EXPECT_TRUE(has_ended(&other, -ECANCELED));
}

/* There are more of them than the loop calls back in one phase. */
TEST_F(curl, closing_the_loop_cancels_every_transfer)
{
	static struct transfer transfers[2500] = { { .on_end = close_and_retry } };

	get(&transfers[0], "slow");
	RUN_UNTIL(transfers[0].len);
	for (int i = 1; i < 2500; i++)
		get(&transfers[i], "slow");
	rig_close_loop();
	for (int i = 0; i < 2500; i++) {
		ASSERT_TRUE(has_ended(&transfers[i], -ECANCELED));
	}
}

static void start_another(struct transfer *transfer)
{
	CURL *easy = curl_easy_init();

	CHECK(fin_curl_start(curl, easy, NULL, NULL) == -EBUSY);
	curl_easy_cleanup(easy);
}

TEST_F(curl, a_start_that_is_refused_harms_no_transfer)
{
	struct transfer transfer = { .on_data = start_another };

	get(&transfer, "small");
	EXPECT_EQ(-EALREADY, fin_curl_start(curl, transfer.easy, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_curl_start(curl, NULL, NULL, NULL));
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, 0));
}

TEST_F(curl, every_transfer_ends_when_memory_runs_out)
{
	int failed = 0, succeeded = 0;

	while (failed + succeeded < 100 || !failed || !succeeded) {
		struct transfer transfer = { 0 };

		fin_close(curl);
		prepare(&transfer, "small");
		fail_allocations(4);
		while (fin_curl_new(loop, &curl) == -ENOMEM)
			continue;
		while (fin_curl_start(curl, transfer.easy, on_done, &transfer) == -ENOMEM)
			continue;
		RUN_UNTIL(transfer.calls);
		ASSERT_TRUE(has_ended(&transfer, -ENOMEM) || has_ended(&transfer, 0));
		failed += !!transfer.result;
		succeeded += !transfer.result;
	}
}

static void perform_again(struct transfer *transfer)
{
	transfer->len = 0;
	CHECK(!curl_easy_perform(transfer->easy));
	curl_easy_cleanup(transfer->easy);
}

TEST_F(curl, any_other_easy_handle_has_left_the_multi_handle_by_its_callback)
{
	struct transfer transfer = { .on_end = perform_again };

	get(&transfer, "small");
	run_to_end();
	EXPECT_EQ(SMALL, transfer.len);
}

TEST_HARNESS_MAIN
