// SPDX-License-Identifier: GPL-2.0
/* Requests that fail: when one is tried again, and what the caller learns. */
#define WITH_FINWATCH
#include "scripted.h"

#define POST .method = "POST", .body = "x", .body_len = 1

TEST_F(client, closed_idle_connections_go_with_no_further_request)
{
	int before = count_fds(), fds[100];

	for (int i = 0; i < 100; i++)
		MUST(START(0));
	for (int i = 0; i < 100; i++)
		receive_head(fds[i] = backend_accept());
	for (int i = 0; i < 100; i++)
		send_text(fds[i], OK);
	RUN_UNTIL(answer.calls == 100);
	for (int i = 0; i < 100; i++)
		close(fds[i]);
	RUN_UNTIL(count_fds() == before);
}

static int fd_to_close;

/* Loopback has delivered the FIN once our side has left FIN_WAIT1. */
static void close_and_await_fin(void *ctx)
{
	shutdown(fd_to_close, SHUT_WR);
	while (tcp_state(fd_to_close) == TCP_FIN_WAIT1)
		usleep(1000);
	skip_time(FIN_MS(1));
}

TEST_F(client, a_post_from_a_callback_that_blocked_is_sent_once_on_a_new_connection)
{
	fd_to_close = own(make_idle(OK));
	close_and_await_fin(NULL);
	MUST(START(POST));
	own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
	EXPECT_FALSE(answer.result.retried);
	EXPECT_STREQ("", receive_all(fd_to_close));
}

static void close_and_await_fin_once(void *hook)
{
	close_and_await_fin(NULL);
	fin_close(*(struct fin_hook **)hook);
}

TEST_F(client, a_post_whose_connection_dies_between_the_lease_and_the_write_is_retried)
{
	struct fin_hook *hook;

	fd_to_close = own(make_idle(OK));
	MUST(fin_hook_new(loop, &hook, FIN_PHASE_PREPARE, close_and_await_fin_once, &hook));
	fin_hook_start(hook);
	MUST(START(POST));
	own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
	EXPECT_TRUE(answer.result.retried);
	EXPECT_STREQ("", receive_all(fd_to_close));
}

TEST_F(client, a_get_survives_a_close_on_reading_it_by_one_retry)
{
	int fd = make_idle(OK);

	MUST(START(0));
	receive_head(fd);
	close(fd);
	fd = answer_with(OK);
	EXPECT_EQ(0, await_answer());
	EXPECT_TRUE(answer.result.retried);

	MUST(START(POST, .flags = FIN_HTTP_IDEMPOTENT));
	receive_until(fd, "\r\n\r\nx");
	peer_reset(fd);
	fd = backend_accept();
	receive_until(fd, "\r\n\r\nx");
	close(fd);
	EXPECT_EQ(-FIN_EHANGUP, await_answer());
	EXPECT_EQ(FIN_HTTP_POSSIBLY_PROCESSED, answer.result.fate);
	EXPECT_FALSE(is_readable(backend));
}

static void count_writable(void *ctx)
{
	answer.writables++;
}

TEST_F(client, what_may_have_had_an_effect_is_never_repeated)
{
	const struct fin_http_request requests[] = {
		{ POST },
		{ .flags = FIN_HTTP_NO_RETRY },
		{ .method = "PUT", .body_len = 1, .on_writable = count_writable },
	};

	for (size_t i = 0; i < COUNT(requests); i++) {
		int fd = make_idle(OK);

		MUST(start_request(requests[i]));
		receive_head(fd);
		run_iterations(2);
		peer_reset(fd);
		EXPECT_EQ(-ECONNRESET, await_answer());
		EXPECT_HAS(answer.message, "(possibly processed)");
		EXPECT_FALSE(answer.result.retried || is_readable(backend));
	}
}

TEST_F(client, one_byte_of_a_response_rules_out_a_retry)
{
	MUST(START(0));
	close(answer_with("H"));
	EXPECT_EQ(-FIN_EHANGUP, await_answer());
	EXPECT_EQ(FIN_HTTP_RESPONSE_BEGUN, answer.result.fate);
	EXPECT_FALSE(answer.result.retried);
}

TEST_F(client, a_retry_that_cannot_connect_still_says_possibly_processed)
{
	int fd = make_idle(OK);

	shutdown(backend, SHUT_RD);
	MUST(START(0));
	receive_head(fd);
	close(fd);
	EXPECT_EQ(-ECONNREFUSED, await_answer());
	EXPECT_HAS(answer.message, "while connecting (possibly processed)");
	MUST(START(POST));
	EXPECT_EQ(-ECONNREFUSED, await_answer());
	EXPECT_HAS(answer.message, "while connecting (not sent)");
}

TEST_F(client, an_unasked_408_evicts_at_once)
{
	int fd = own(make_idle(OK));

	send_text(fd, "HTTP/1.1 408 Request Timeout\r\n\r\n");
	RUN_UNTIL(stats().closed[FIN_CLOSED_STRAY]);
	EXPECT_EQ(0, stats().available);
}

static const char *time_out(fin_op op)
{
	MUST(fin_op_deadline(loop, op, FIN_MS(5)));
	advance_clock(FIN_MS(5));
	CHECK(await_answer() == -ETIME);
	return answer.message;
}

TEST_F(client, a_deadline_names_the_stage_before_sending)
{
	fin_op op, holder;

	REOPEN_POOL(.max_per_route = 1);
	holder = MUST(fin_http_get(client, url, NULL, NULL));
	own(answer_with(""));
	EXPECT_STREQ("Timed out, while waiting for room in the pool (not sent)",
		     time_out(START(0)));
	fin_op_cancel(loop, holder);

	set_url("http://backend.test");
	stall_resolver(true);
	op = MUST(START(0));
	POLL_UNTIL(test_lookups());
	EXPECT_HAS(time_out(op), "while resolving the name (not sent)");
	stall_resolver(false);
	RUN_UNTIL(!stats().connecting);
	MUST(START(0));
	EXPECT_EQ(-FIN_ENONAME, await_answer());
	EXPECT_EQ(FIN_HTTP_RESOLVE, answer.result.stage);

	set_url("http://127.0.0.1");
	MUST(listen(backend, 0));
	own(peer_connect(&backend_addr));
	ASSERT_TRUE(await_readable(backend));
	op = MUST(START(0));
	RUN_UNTIL(stats().connecting);
	EXPECT_HAS(time_out(op), "while connecting (not sent)");
}

static void note_head(void *ctx, const struct fin_http_head *head)
{
	answer.status = head->status;
}

TEST_F(client, a_deadline_names_the_stage_after_sending_and_frees_the_only_slot)
{
	fin_op op;

	REOPEN_POOL(.max_total = 1);
	op = MUST(START(.body_len = 1, .on_writable = count_writable));
	own(answer_with(""));
	EXPECT_HAS(time_out(op), "while sending the request (possibly processed)");

	op = MUST(START(0));
	close(answer_with(""));
	own(answer_with(""));
	run_iterations(2);
	EXPECT_HAS(time_out(op), "while waiting for the response (possibly processed)");
	EXPECT_TRUE(answer.result.retried);

	op = MUST(START(.on_head = note_head));
	own(answer_with("HTTP/1.1 200 OK\r\n\r\n"));
	RUN_UNTIL(answer.status);
	EXPECT_HAS(time_out(op), "while receiving the body (response begun)");
	own(make_idle(OK));
}

TEST_F(client, a_flow_that_is_silently_discarded_ends_by_a_timeout)
{
	use_real_clock();
	REOPEN_CLIENT(.timeout_ns = FIN_MS(20));
	MUST(START(0));
	EXPECT_EQ(-ETIME, await_answer());
	REOPEN_CLIENT(.timeout_ns = FIN_NEVER, .stall_timeout_ns = FIN_MS(20));
	MUST(START(0));
	EXPECT_EQ(-ETIME, await_answer());
	EXPECT_FALSE(answer.result.retried);
}

TEST_F(client, a_full_queue_and_a_closed_client_are_errors_with_a_stage)
{
	struct answer first = { 0 };

	REOPEN_POOL(.max_waiters = 1);
	MUST(fin_http_get(client, url, note_result, &first));
	MUST(START(0));
	EXPECT_EQ(-EAGAIN, await_answer());
	EXPECT_EQ(FIN_HTTP_ROOM, answer.result.stage);
	fin_close(client);
	EXPECT_EQ(-FIN_ECLOSED, START(0));
	RUN_UNTIL(first.calls);
	EXPECT_EQ(-ECANCELED, first.result.error);
}

TEST_F(client, bursts_share_their_connections)
{
	int fds[50];

	for (int burst = 0; burst < 4; burst++) {
		for (int i = 0; i < 50; i++)
			MUST(START(0));
		for (int i = 0; i < 50; i++)
			receive_head(fds[i] = burst ? fds[i] : own(backend_accept()));
		for (int i = 0; i < 50; i++)
			send_text(fds[i], OK);
		RUN_UNTIL(answer.calls == 50);
	}
	EXPECT_EQ(50, stats().opened);
	EXPECT_EQ(50, stats().available);
}

TEST_F(client, requests_follow_a_name_that_moves_within_the_lifetime)
{
	char where[32];

	REOPEN_POOL(.lifetime_ns = FIN_MS(30));
	set_test_name("127.0.0.1");
	set_url("http://backend.test");
	own(make_idle(OK));
	set_test_name("127.0.0.2");
	sprintf(where, "127.0.0.2:%u", fin_addr_port(&backend_addr));
	backend = own(peer_listen(&backend_addr, where));
	advance_clock(FIN_MS(30));
	EXPECT_EQ(1, (int)stats().closed[FIN_CLOSED_LIFETIME]);
	own(make_idle(OK));
}

TEST_F(client, a_backend_that_fills_the_pool_makes_room_for_another)
{
	REOPEN_POOL(.max_total = 1);
	own(make_idle(OK));
	backend = own(peer_listen(&backend_addr, "127.0.0.1:0"));
	set_url("http://127.0.0.1");
	own(make_idle(OK));
	EXPECT_EQ(1, (int)stats().closed[FIN_CLOSED_ROOM]);
}

TEST_F(client, a_caller_that_is_slow_to_write_is_not_a_stall)
{
	fin_op op;

	reopen_client((struct fin_http_client_opts){ .stall_timeout_ns = FIN_MS(5) },
		      (struct fin_pool_opts){ .acquire_timeout_ns = FIN_NEVER });
	op = MUST(START(.body_len = 1, .on_writable = count_writable));
	RUN_UNTIL(answer.writables);
	/* A stall is measured with the kernel's times. */
	use_real_clock();
	run_for(FIN_MS(30));
	EXPECT_EQ(0, fin_http_write(client, op, "x", 1));
	EXPECT_EQ(-ETIME, await_answer());
}

TEST_HARNESS_MAIN
