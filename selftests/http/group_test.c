// SPDX-License-Identifier: GPL-2.0
/* Requests to a route with two backends: what they are called, and when one is reported. */
#include "tls_backend.h"

static char list[2 * FIN_ADDR_TEXT_MAX], names[2][FIN_ADDR_TEXT_MAX];
static int listeners[2];

static void listen_twice(const char *second)
{
	struct fin_addr addr;

	listeners[0] = backend;
	listeners[1] = own(peer_listen(&addr, second));
	snprintf(list, sizeof(list), "%s,%s", fin_addr_format(&backend_addr, names[0]),
		 fin_addr_format(&addr, names[1]));
}

/* The backends' ends of their connections. */
static struct end {
	int fd, backend;
} ends[64];
static int nr_ends;

static struct end *find_request(void)
{
	for (int i = 0; i < 2; i++) {
		while (is_readable(listeners[i])) {
			CHECK(nr_ends < COUNT(ends));
			ends[nr_ends++] = (struct end){ own(accept(listeners[i], NULL, NULL)), i };
		}
	}
	for (int i = 0; i < nr_ends; i++) {
		if (has_received(ends[i].fd, "\r\n\r\n"))
			return &ends[i];
	}
	return NULL;
}

/* Returns the connection on which a request arrives. Its head is left in received_text. */
static struct end *await_request(void)
{
	struct end *end;

	POLL_UNTIL((end = find_request()));
	receive_head(end->fd);
	return end;
}

enum fault {
	DROPS,
	HANGS,
	IS_CANCELLED,
	IS_GIVEN_UP,
};

/* POST until the second backend gets the request, and let the first answer until then. */
static struct end *reach_second(fin_op *op)
{
	uint64_t start_ns = fin_now();

	for (;;) {
		struct end *end;

		*op = MUST(START(.method = "POST", .connect_to = list));
		end = await_request();
		if (end->backend)
			return end;
		send_text(end->fd, OK);
		MUST(await_answer());
		RUN_UNTIL(!stats().connecting);
		advance_clock(FIN_MS(100));
		CHECK(fin_now() - start_ns < WAIT_LIMIT_NS);
	}
}

static int fail_on_second(enum fault fault)
{
	fin_op op;
	struct end *end = reach_second(&op);

	run_iterations(2);
	if (fault == IS_GIVEN_UP)
		advance_clock(FIN_SEC(1));
	if (fault == DROPS)
		shutdown(end->fd, SHUT_RDWR);
	else if (fault == HANGS)
		fin_op_deadline(loop, op, 0);
	else
		fin_op_cancel(loop, op);
	return await_answer();
}

static void succeed_on_second(void)
{
	send_text(reach_second(&(fin_op){ 0 })->fd, OK);
	MUST(await_answer());
}

TEST_F(client, a_backend_that_lets_two_requests_time_out_is_failing_until_it_answers)
{
	listen_twice("127.0.0.2:0");
	EXPECT_EQ(-ETIME, fail_on_second(HANGS));
	EXPECT_EQ(0, stats().failing);
	EXPECT_EQ(-ETIME, fail_on_second(HANGS));
	EXPECT_EQ(1, stats().failing);
	EXPECT_EQ(-ECANCELED, fail_on_second(IS_CANCELLED));
	EXPECT_EQ(1, stats().failing);
	succeed_on_second();
	EXPECT_EQ(0, stats().failing);
}

TEST_F(client, a_backend_whose_callers_give_up_after_a_long_wait_is_failing)
{
	listen_twice("127.0.0.2:0");
	for (int i = 0; i < 2; i++)
		EXPECT_EQ(-ECANCELED, fail_on_second(IS_GIVEN_UP));
	EXPECT_EQ(1, stats().failing);
}

TEST_F(client, a_backend_that_drops_every_request_is_reported)
{
	listen_twice("127.0.0.2:0");
	for (int i = 0; i < 8 && !stats().failing; i++)
		EXPECT_EQ(-FIN_EHANGUP, fail_on_second(DROPS));
	EXPECT_EQ(1, stats().failing);
	EXPECT_EQ(1, stats().reported);
}

TEST_F(client, cancels_and_failures_between_answers_are_not_held_against_a_backend)
{
	listen_twice("127.0.0.2:0");
	for (int i = 0; i < 3; i++) {
		fail_on_second(IS_CANCELLED);
		fail_on_second(IS_CANCELLED);
		fail_on_second(i % 2 ? HANGS : DROPS);
		succeed_on_second();
	}
	EXPECT_EQ(0, stats().reported);
}

TEST_F(client, slow_requests_are_not_held_against_a_backend_that_has_answered_meanwhile)
{
	struct answer slow[2] = { 0 };
	fin_op ops[2];

	for (int i = 0; i < 2; i++) {
		ops[i] = MUST(fin_http_get(client, url, note_result, &slow[i]));
		receive_head(own(backend_accept()));
	}
	own(make_idle(OK));
	for (int i = 0; i < 2; i++)
		fin_op_deadline(loop, ops[i], 0);
	RUN_UNTIL(slow[0].calls && slow[1].calls);
	EXPECT_EQ(0, stats().reported);
}

TEST_F(client, each_backend_gets_the_urls_host_or_with_the_flag_its_own)
{
	char own_host[2][sizeof(names[0]) + 16] = { "", "\r\nHost: localhost\r\n" };

	listen_twice("unix:socket");
	snprintf(own_host[0], sizeof(own_host[0]), "\r\nHost: %s\r\n", names[0]);
	for (int has_flag = 0; has_flag < 2; has_flag++) {
		for (int i = 0, seen = 0; seen != 3; i++) {
			struct end *end;

			ASSERT_LT(i, 100);
			MUST(START(.url = "http://site.test/", .connect_to = list,
				   .flags = has_flag ? FIN_HTTP_OWN_NAMES : 0));
			end = await_request();
			EXPECT_HAS(received_text,
				   has_flag ? own_host[end->backend] : "\r\nHost: site.test\r\n");
			send_text(end->fd, OK);
			ASSERT_EQ(0, await_answer());
			RUN_UNTIL(!stats().connecting);
			seen |= 1 << end->backend;
		}
	}
}

/* One TLS server stands behind every address of the loopback network. */
static void start_tls_backends(const char *first, const char *second)
{
	backend = own(peer_listen(&backend_addr, "0.0.0.0:0"));
	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	snprintf(list, sizeof(list), "%s:%u,%s:%u", first, fin_addr_port(&backend_addr), second,
		 fin_addr_port(&backend_addr));
}

#define FETCH(...) (MUST(START(.connect_to = list, __VA_ARGS__)), fetched())

static int fetched(void)
{
	SERVE_UNTIL(answer.calls);
	return answer.result.error;
}

#define NEEDS_NAMESPACE()                                          \
	do {                                                       \
		if (!enter_namespace(CLONE_NEWNET))                \
			SKIP(return, "needs a network namespace"); \
	} while (0)

TEST_F(client, a_list_is_verified_against_the_urls_name_and_each_backend_resumes_its_own_session)
{
	NEEDS_NAMESPACE();
	start_tls_backends("127.0.0.3", "127.0.0.4");
	for (int i = 0; i < 4; i++) {
		ASSERT_EQ(0, FETCH(.url = "https://backend.test/",
				   .headers = FIN_HEADERS({ "Connection", "close" })));
		ASSERT_EQ(i + 1, far.accepted);
		EXPECT_EQ(i >= 2, far.resumptions > 0);
	}
	EXPECT_EQ(2, far.resumptions);
	EXPECT_EQ(0, FETCH(.url = "https://backend.test/"));
	EXPECT_EQ(-FIN_EWRONGNAME, FETCH(.url = "https://other.test/"));
	EXPECT_EQ(-FIN_EWRONGNAME,
		  FETCH(.url = "https://backend.test/", .flags = FIN_HTTP_OWN_NAMES));
	far_close_all();
}

TEST_F(client, with_own_names_a_backend_with_the_wrong_certificate_is_passed_over)
{
	NEEDS_NAMESPACE();
	start_tls_backends("127.0.0.3", "127.0.0.2");
	for (int i = 0; i < 4; i++)
		EXPECT_EQ(0, FETCH(.url = "https://other.test/", .flags = FIN_HTTP_OWN_NAMES));
	EXPECT_EQ(1, stats().failing);
	EXPECT_EQ(-FIN_EWRONGNAME, FETCH(.url = "https://other.test/"));
	far_close_all();
}

TEST_HARNESS_MAIN
