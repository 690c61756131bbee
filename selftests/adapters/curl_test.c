// SPDX-License-Identifier: GPL-2.0
/* The adapter for libcurl, against a real nginx. */
#include <netdb.h>

#include <kselftest_harness.h>

#include <finloop/adapters/curl.h>

#include "server.h"

#define SMALL 20000
#define LARGE (8 << 20)

struct transfer {
	CURL *easy;
	fin_op op;
	size_t len;
	int calls, result;
	long connects, status;
	void (*on_data)(struct transfer *transfer);
	void (*on_end)(struct transfer *transfer);
};

static struct fin_curl *curl;
static char pattern[LARGE];
static int port;

static bool start_nginx(void)
{
	char conf[1024];

	port = reserve_port();
	pattern_fill(pattern, LARGE, 0);
	file_write("small", pattern, SMALL);
	file_write("large", pattern, LARGE);
	file_write(
		"conf", conf,
		snprintf(conf, sizeof(conf),
			 "daemon off; master_process off; pid pid; events {} http {"
			 "access_log off; client_body_temp_path .; proxy_temp_path .;"
			 "fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;"
			 "server { listen %s:%d; root .; dav_methods PUT; client_max_body_size 0;"
			 "location /away { return 302 http://silent.test/; }"
			 "location /slow { alias large; limit_rate 4k; } } }",
			 SERVER_HOST, port));
	CHECK(!curl_global_init(CURL_GLOBAL_DEFAULT));
	MUST(fin_curl_new(loop, &curl));
	return server_start(port,
			    (char *[]){ "nginx", "-p", ".", "-c", "conf", "-e", "log", NULL });
}

SERVER_FIXTURE(curl, start_nginx, "nginx");

static size_t on_write(char *data, size_t size, size_t len, void *ctx)
{
	struct transfer *transfer = ctx;

	CHECK(pattern_matches(data, len, transfer->len));
	transfer->len += len;
	if (transfer->on_data)
		transfer->on_data(transfer);
	return len;
}

static void on_done(void *ctx, CURL *easy, int result)
{
	struct transfer *transfer = ctx;

	CHECK(easy == transfer->easy);
	transfer->calls++;
	transfer->result = result;
	curl_easy_getinfo(easy, CURLINFO_NUM_CONNECTS, &transfer->connects);
	curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &transfer->status);
	if (transfer->on_end)
		transfer->on_end(transfer);
	else
		curl_easy_cleanup(easy);
}

static CURL *prepare(struct transfer *transfer, const char *path)
{
	char url[64];

	snprintf(url, sizeof(url), "http://%s:%d/%s", SERVER_HOST, port, path);
	transfer->easy = curl_easy_init();
	curl_easy_setopt(transfer->easy, CURLOPT_URL, url);
	curl_easy_setopt(transfer->easy, CURLOPT_PROXY, "");
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEFUNCTION, on_write);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEDATA, transfer);
	return transfer->easy;
}

static void start(struct transfer *transfer)
{
	transfer->op = MUST(fin_curl_start(curl, transfer->easy, on_done, transfer));
}

static void get(struct transfer *transfer, const char *path)
{
	prepare(transfer, path);
	start(transfer);
}

static bool has_ended(const struct transfer *transfer, int result)
{
	return transfer->calls == 1 && transfer->result == result;
}

TEST_F(curl, two_hundred_transfers_run_at_once)
{
	static struct transfer transfers[200];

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

TEST_F(curl, a_silent_server_meets_the_timeout_or_the_deadline)
{
	struct transfer by_curl = { 0 }, by_loop = { 0 };

	server_freeze();
	curl_easy_setopt(prepare(&by_curl, "small"), CURLOPT_TIMEOUT_MS, 50L);
	start(&by_curl);
	get(&by_loop, "small");
	MUST(fin_op_deadline(loop, by_loop.op, FIN_MS(10)));
	run_to_end();
	EXPECT_TRUE(has_ended(&by_curl, CURLE_OPERATION_TIMEDOUT));
	EXPECT_TRUE(has_ended(&by_loop, -ETIME));
}

TEST_F(curl, a_refused_connection_is_reported)
{
	struct transfer transfer = { 0 };

	port = reserve_port();
	get(&transfer, "small");
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, CURLE_COULDNT_CONNECT));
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

static void cancel(struct transfer *transfer)
{
	MUST(fin_op_cancel(loop, transfer->op));
}

TEST_F(curl, a_cancel_removes_one_transfer_at_any_stage)
{
	struct transfer early = { 0 }, outside = { 0 }, inside = { .on_data = cancel },
			kept = { 0 };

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

	for (int i = 0; i < 100; i++) {
		struct transfer transfer = { 0 };

		fin_close(curl);
		prepare(&transfer, "small");
		fail_allocations(4);
		while (fin_curl_new(loop, &curl) == -ENOMEM)
			continue;
		while (fin_curl_start(curl, transfer.easy, on_done, &transfer) == -ENOMEM)
			continue;
		RUN_UNTIL(transfer.calls);
		failed += has_ended(&transfer, -ENOMEM);
		succeeded += has_ended(&transfer, 0);
	}
	EXPECT_GT(failed, 0);
	EXPECT_GT(succeeded, 0);
	EXPECT_EQ(100, failed + succeeded);
}

TEST_F(curl, a_socket_that_cannot_be_watched_ends_the_transfer)
{
	struct transfer transfer = { 0 };

	server_freeze();
	exhaust_watches();
	MUST(fin_curl_new(loop, &curl));
	get(&transfer, "small");
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, -ENOSPC));
}

static _Atomic int lookups_begun, lookups_ended;
static _Atomic bool name_server_is_back;

/* libcurl's threads call this in place of libc's. It gives up at last, as a resolver does. */
int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		struct addrinfo **found)
{
	uint64_t deadline_ns = fin_now() + WAIT_LIMIT_NS;

	CHECK(!strcmp(host, "silent.test"));
	lookups_begun++;
	while (!name_server_is_back && fin_now() < deadline_ns)
		usleep(1000);
	lookups_ended++;
	return EAI_AGAIN;
}

static int threads_before;

static void start_lookup(struct transfer *transfer, const char *path, CURLoption option,
			 const char *value)
{
	int before = lookups_begun;

	threads_before = threads_before ?: count_threads("curl_test");
	curl_easy_setopt(prepare(transfer, path), CURLOPT_FOLLOWLOCATION, 1L);
	curl_easy_setopt(transfer->easy, CURLOPT_NOPROXY, "");
	curl_easy_setopt(transfer->easy, option, value);
	start(transfer);
	POLL_UNTIL(lookups_begun > before);
}

/* Returns whether nothing had waited for one. The teardown then checks that they leak nothing. */
static bool end_lookups(void)
{
	uint64_t deadline_ns = fin_now() + WAIT_LIMIT_NS;
	bool are_running = !lookups_ended;

	if (loop)
		rig_close_loop();
	are_running &= !lookups_ended;
	name_server_is_back = true;
	while (count_threads("curl_test") > threads_before && fin_now() < deadline_ns)
		usleep(1000);
	return are_running;
}

TEST_F(curl, a_deadline_does_not_wait_for_a_lookup)
{
	struct transfer transfer = { 0 };

	start_lookup(&transfer, "", CURLOPT_URL, "http://silent.test/");
	MUST(fin_op_deadline(loop, transfer.op, FIN_MS(1)));
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, -ETIME));
	EXPECT_TRUE(end_lookups());
}

TEST_F(curl, libcurls_own_timeout_does_not_wait_for_a_lookup)
{
	struct transfer transfer = { 0 };

	threads_before = count_threads("curl_test");
	curl_easy_setopt(prepare(&transfer, ""), CURLOPT_URL, "http://silent.test/");
	curl_easy_setopt(transfer.easy, CURLOPT_TIMEOUT_MS, 50L);
	start(&transfer);
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, CURLE_OPERATION_TIMEDOUT));
	EXPECT_TRUE(end_lookups());
}

TEST_F(curl, closing_the_loop_waits_for_no_lookup_of_a_redirect_a_proxy_or_a_doh_server)
{
	struct transfer transfers[4] = { 0 };

	start_lookup(&transfers[0], "away", CURLOPT_PROXY, "");
	start_lookup(&transfers[1], "small", CURLOPT_PROXY, "http://silent.test:1");
	start_lookup(&transfers[2], "small", CURLOPT_PROXY, "socks5://silent.test:2");
	curl_easy_setopt(prepare(&transfers[3], ""), CURLOPT_URL, "http://other.test/");
	curl_easy_setopt(transfers[3].easy, CURLOPT_DOH_URL, "https://silent.test/");
	/* The transfers that libcurl makes for DoH take their proxy from the environment. */
	setenv("no_proxy", "*", 1);
	start(&transfers[3]);
	POLL_UNTIL(lookups_begun > 3);
	EXPECT_TRUE(end_lookups());
	for (int i = 0; i < 4; i++) {
		EXPECT_TRUE(has_ended(&transfers[i], -ECANCELED));
	}
}

static void get_small_instead(struct transfer *transfer)
{
	curl_easy_setopt(transfer->easy, CURLOPT_PROXY, "");
	transfer->on_end = NULL;
	start(transfer);
}

TEST_F(curl, an_easy_handle_can_be_reused_while_its_cancelled_lookup_runs)
{
	struct transfer transfer = { .on_end = get_small_instead };

	start_lookup(&transfer, "small", CURLOPT_PROXY, "http://silent.test");
	cancel(&transfer);
	run_to_end();
	EXPECT_EQ(SMALL, transfer.len);
	EXPECT_TRUE(end_lookups());
}

static void keep(struct transfer *transfer)
{
}

static void send_hello(struct transfer *transfer)
{
	size_t len;

	CHECK(!curl_easy_send(transfer->easy, "hello", 5, &len) && len == 5);
}

/* Returns a listener of the test's own, to which the transfer connects. */
static int connect_only(struct transfer *transfer, const char *scheme, long mode)
{
	struct fin_addr addr;
	int listener = own(peer_listen(&addr, "127.0.0.1:0"));
	char url[64];

	snprintf(url, sizeof(url), "%s://127.0.0.1:%d/", scheme, port_of(listener));
	curl_easy_setopt(prepare(transfer, ""), CURLOPT_URL, url);
	curl_easy_setopt(transfer->easy, CURLOPT_CONNECT_ONLY, mode);
	start(transfer);
	return listener;
}

static int accept_from(int listener)
{
	POLL_UNTIL(is_readable(listener));
	return own(MUST(accept(listener, NULL, NULL)));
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

TEST_F(curl, connect_only_gives_a_connection_that_lasts_until_the_cleanup)
{
	struct transfer transfer = { .on_end = send_hello };
	int peer = accept_from(connect_only(&transfer, "http", 1));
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

TEST_F(curl, the_callback_of_connect_only_may_clean_up)
{
	struct transfer transfer = { 0 };
	int peer = accept_from(connect_only(&transfer, "http", 1));

	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, 0));
	EXPECT_TRUE(was_closed(peer));
}

TEST_F(curl, starting_a_connected_handle_again_replaces_its_connection)
{
	struct transfer transfer = { .on_end = send_hello };
	int listener = connect_only(&transfer, "http", 1), first = accept_from(listener);

	run_to_end();
	start(&transfer);
	EXPECT_EQ(-EALREADY, fin_curl_start(curl, transfer.easy, NULL, NULL));
	EXPECT_TRUE(peer_receives(accept_from(listener), "hello"));
	EXPECT_TRUE(peer_receives(first, "hello") && was_closed(first));
	curl_easy_cleanup(transfer.easy);
}

TEST_F(curl, other_transfers_do_not_evict_a_connection_that_has_yet_to_be_used)
{
	struct transfer transfer = { .on_end = keep }, other = { 0 };
	int peer = accept_from(connect_only(&transfer, "http", 1));

	run_to_end();
	curl_multi_setopt(fin_curl_multi(curl), CURLMOPT_MAXCONNECTS, 1L);
	ASSERT_EQ(8, write(peer, "greeting", 8));
	get(&other, "small");
	run_to_end();
	send_hello(&transfer);
	EXPECT_TRUE(peer_receives(peer, "hello"));
	curl_easy_cleanup(transfer.easy);
}

TEST_F(curl, closing_the_handle_closes_a_connection_that_is_left)
{
	struct transfer transfer = { .on_end = send_hello }, cleaned_up = { 0 };
	int peer = accept_from(connect_only(&transfer, "http", 1));

	connect_only(&cleaned_up, "http", 1);
	run_to_end();
	EXPECT_TRUE(peer_receives(peer, "hello"));
	rig_close_loop();
	EXPECT_TRUE(was_closed(peer));
	curl_easy_cleanup(transfer.easy);
}

/* libcurl does not ask for Sec-WebSocket-Accept. */
TEST_F(curl, a_websocket_sends_and_receives_after_the_callback)
{
	static const char reply[] = "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n"
				    "Connection: Upgrade\r\n\r\n";
	struct transfer transfer = { .on_end = keep };
	int listener = connect_only(&transfer, "ws", 2), peer;
	void *frame;
	char text[512] = "";
	size_t len;

	POLL_UNTIL(transfer.calls || is_readable(listener));
	if (has_ended(&transfer, CURLE_UNSUPPORTED_PROTOCOL)) {
		curl_easy_cleanup(transfer.easy);
		SKIP(return, "this libcurl has no WebSocket");
	}
	peer = accept_from(listener);
	POLL_UNTIL(is_readable(peer));
	MUST(read(peer, text, sizeof(text)));
	MUST(write(peer, reply, strlen(reply)));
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

TEST_F(curl, a_transfer_that_succeeds_leaves_no_error_message)
{
	char message[CURL_ERROR_SIZE] = "";
	struct transfer transfer = { 0 };

	prepare(&transfer, "");
	curl_easy_setopt(transfer.easy, CURLOPT_URL, "file:///proc/self/cwd/small");
	curl_easy_setopt(transfer.easy, CURLOPT_ERRORBUFFER, message);
	start(&transfer);
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, 0));
	EXPECT_STREQ("", message);
}

TEST_HARNESS_MAIN
