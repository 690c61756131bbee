// SPDX-License-Identifier: GPL-2.0
/* The adapter for libcurl: nothing waits for a lookup of libcurl's that hangs. */
#include <netdb.h>

#include <kselftest_harness.h>

#include "transfer.h"

static int threads_before;

/* libcurl's threads have the program's name. */
static int count_own_threads(void)
{
	return count_threads("curl_");
}

static void set_up(void)
{
	set_up_with_listener();
	threads_before = count_own_threads();
}

RIG_FIXTURE_WITH(lookup, set_up);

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

static void start_lookup(struct transfer *transfer, CURLoption option, const char *value)
{
	int before = lookups_begun;

	curl_easy_setopt(prepare(transfer, ""), CURLOPT_NOPROXY, "");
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
	while (count_own_threads() > threads_before && fin_now() < deadline_ns)
		usleep(1000);
	return are_running;
}

TEST_F(lookup, a_deadline_does_not_wait_for_a_lookup)
{
	struct transfer transfer = { 0 };

	start_lookup(&transfer, CURLOPT_URL, "http://silent.test/");
	MUST(fin_op_deadline(loop, transfer.op, FIN_MS(1)));
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, -ETIME));
	EXPECT_TRUE(end_lookups());
}

TEST_F(lookup, libcurls_own_timeout_does_not_wait_for_a_lookup)
{
	struct transfer transfer = { 0 };

	curl_easy_setopt(prepare(&transfer, ""), CURLOPT_URL, "http://silent.test/");
	curl_easy_setopt(transfer.easy, CURLOPT_TIMEOUT_MS, 50L);
	start(&transfer);
	run_to_end();
	EXPECT_TRUE(has_ended(&transfer, CURLE_OPERATION_TIMEDOUT));
	EXPECT_TRUE(end_lookups());
}

TEST_F(lookup, closing_the_loop_waits_for_no_lookup_of_a_redirect_a_proxy_or_a_doh_server)
{
	struct transfer transfers[4] = { 0 };

	curl_easy_setopt(prepare(&transfers[0], ""), CURLOPT_FOLLOWLOCATION, 1L);
	start(&transfers[0]);
	answer_with(
		"HTTP/1.1 302 Found\r\nLocation: http://silent.test/\r\nContent-Length: 0\r\n\r\n");
	POLL_UNTIL(lookups_begun);
	start_lookup(&transfers[1], CURLOPT_PROXY, "http://silent.test:1");
	start_lookup(&transfers[2], CURLOPT_PROXY, "socks5://silent.test:2");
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

TEST_F(lookup, an_easy_handle_can_be_reused_while_its_cancelled_lookup_runs)
{
	struct transfer transfer = { .on_end = get_small_instead };

	start_lookup(&transfer, CURLOPT_PROXY, "http://silent.test");
	cancel(&transfer);
	answer_with_small_body();
	run_to_end();
	EXPECT_EQ(SMALL, transfer.len);
	EXPECT_TRUE(end_lookups());
}

TEST_HARNESS_MAIN
