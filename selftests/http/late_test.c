// SPDX-License-Identifier: GPL-2.0
/* Responses that come after their deadline: which connections are reused, and which are closed. */
#include <sys/mman.h>

#include "tls_backend.h"

#define HEAD(headers) "HTTP/1.1 200 OK\r\n" headers "\r\n"
#define CHUNKED	      HEAD("Transfer-Encoding: chunked\r\n")
#define FRESH	      HEAD("Content-Length: 5\r\n") "fresh"
#define LATE_NS	      FIN_MS(250)
#define LATE_BYTES    (64 << 10)

/* The backend's end of a connection. */
struct end {
	int fd;
	SSL *ssl;
};

static struct end accept_end(void)
{
	struct end end = { own(backend_accept()), far.ctx ? SSL_new(far.ctx) : NULL };

	MUST(setsockopt(end.fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
	if (end.ssl) {
		far.ends[far.accepted++] = end.ssl;
		MUST(fcntl(end.fd, F_SETFL, O_NONBLOCK));
		SSL_set_fd(end.ssl, end.fd);
		POLL_UNTIL(SSL_accept(end.ssl) == 1);
	}
	return end;
}

/* Also let the client learn that its request has gone. */
static struct end take_request(struct end end)
{
	if (end.ssl)
		POLL_UNTIL(SSL_read(end.ssl, received_text, sizeof(received_text)) > 0);
	else
		receive_head(end.fd);
	run_iterations(2);
	return end;
}

/* The client has read the text by the time this returns, unless it has paused. */
static void say(struct end end, const char *text)
{
	if (end.ssl && *text)
		CHECK(SSL_write(end.ssl, text, strlen(text)) > 0);
	else
		send_text(end.fd, text);
	advance_clock(0);
}

static void miss_deadline(fin_op op)
{
	MUST(fin_op_deadline(loop, op, FIN_MS(5)));
	advance_clock(FIN_MS(5));
	CHECK(await_answer() == -ETIME);
}

/* Make a request that misses its deadline when the backend has sent only @early. */
static struct end be_late(struct fin_http_request request, const char *early)
{
	fin_op op = MUST(start_request(request));
	struct end end = take_request(accept_end());

	say(end, early);
	miss_deadline(op);
	return end;
}

#define BE_LATE(early, ...) be_late((struct fin_http_request){ __VA_ARGS__ }, early)

static bool is_reused(struct end end)
{
	RUN_UNTIL(!stats().leased && !stats().held_back);
	if (!stats().available)
		return false;
	MUST(START(0));
	say(take_request(end), FRESH);
	CHECK(!await_answer() && !strcmp(answer.body, "fresh") && !answer.result.retried);
	return true;
}

/* The clock stands still, so no timer can have closed it. */
static bool gets_closed(struct end end)
{
	receive_all(end.fd);
	return !stats().leased && !stats().available;
}

static void check_alive_head(void *ctx, const struct fin_http_head *head)
{
	CHECK(!answer.calls);
}

static void check_alive_body(void *ctx, const void *data, size_t len)
{
	CHECK(!answer.calls);
}

static void split_everywhere(const char *response)
{
	struct end end = { 0 };

	for (size_t at = 0; at < strlen(response); at++) {
		fin_op op = MUST(START(.on_interim = check_alive_head, .on_head = check_alive_head,
				       .on_body = check_alive_body));
		char early[256];

		end = take_request(at ? end : accept_end());
		snprintf(early, sizeof(early), "%.*s", (int)at, response);
		say(end, early);
		miss_deadline(op);
		CHECK(stats().leased == 1);
		say(end, response + at);
		CHECK(is_reused(end));
	}
	CHECK(stats().opened == 1 && stats().late == strlen(response));
}

TEST_F(client, a_connection_is_reused_wherever_in_the_response_the_deadline_falls)
{
	split_everywhere(OK);
	REOPEN_CLIENT(0);
	split_everywhere("HTTP/1.1 103 -\r\n\r\n" CHUNKED "2\r\nok\r\n0\r\nA: b\r\n\r\n");
	REOPEN_CLIENT(0);
	split_everywhere("HTTP/1.1 204 -\r\n\r\n");
}

TEST_F(client, a_tls_connection_is_reused_wherever_the_deadline_falls)
{
	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	split_everywhere(OK);
}

TEST_F(client, the_clients_own_timeout_keeps_the_connection_and_a_late_head_has_no_body)
{
	struct end end;

	REOPEN_CLIENT(.timeout_ns = FIN_MS(30));
	MUST(START(.method = "HEAD"));
	end = take_request(accept_end());
	advance_clock(FIN_MS(30));
	EXPECT_EQ(-ETIME, await_answer());
	say(end, HEAD("Content-Length: 1000000\r\n"));
	EXPECT_TRUE(is_reused(end));
}

static fin_op paused;

static void pause_at_head(void *ctx, const struct fin_http_head *head)
{
	fin_http_pause(client, paused);
}

TEST_F(client, a_paused_response_is_drained)
{
	static const char *const parts[][2] = {
		{ HEAD("Content-Length: 2\r\n"), "ok" },
		{ HEAD("Content-Length: 2\r\n") "o", "k" },
		{ HEAD("Content-Length: 2\r\n") "ok", "" },
	};

	for (size_t i = 0; i < COUNT(parts); i++) {
		struct end end;

		REOPEN_CLIENT(0);
		paused = MUST(START(.on_head = pause_at_head, .on_body = check_alive_body));
		end = take_request(accept_end());
		say(end, parts[i][0]);
		miss_deadline(paused);
		say(end, parts[i][1]);
		EXPECT_TRUE(is_reused(end));
	}
}

TEST_F(client, what_the_caller_lent_can_be_freed_in_the_last_callback)
{
	char *body = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct fin_http_login *login;
	struct end end;

	MUST(fin_http_login_new(&login));
	end = BE_LATE("", .method = "POST", .body = body, .body_len = 1, .login = login);
	munmap(body, 1);
	fin_http_login_free(login);
	EXPECT_EQ(1, recv(end.fd, received_text, 2, 0));
	say(end, "HTTP/1.1 401 -\r\nWWW-Authenticate: NTLM\r\nContent-Length: 0\r\n\r\n");
	EXPECT_TRUE(is_reused(end));
}

TEST_F(client, a_late_response_that_leaves_any_doubt_closes_the_connection)
{
	static const char *const responses[] = {
		OK OK,
		OK "x",
		"nonsense\r\n\r\n",
		HEAD(""),
		HEAD("Content-Length: 2\r\nConnection: close\r\n"),
		HEAD("Content-Length: 2\r\nTransfer-Encoding: chunked\r\n"),
		HEAD("Content-Length: 0\r\nKeep-Alive: max=0\r\n"),
		CHUNKED "x\r\n",
		"HTTP/1.1 101 -\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
		"HTTP/1.1 401 -\r\nWWW-Authenticate: NTLM bm9uY2U=\r\nContent-Length: 0\r\n\r\n",
	};
	struct end end;

	for (size_t i = 0; i < COUNT(responses); i++) {
		end = BE_LATE("", 0);
		say(end, responses[i]);
		EXPECT_TRUE(gets_closed(end)) TH_LOG("%s", responses[i]);
	}
	end = BE_LATE(HEAD("Content-Length: 2\r\n"), 0);
	shutdown(end.fd, SHUT_WR);
	EXPECT_TRUE(gets_closed(end));
	EXPECT_EQ(COUNT(responses) + 1, stats().late);
}

static void ignore(void *ctx)
{
}

TEST_F(client, some_requests_close_their_connection_at_the_deadline)
{
	EXPECT_TRUE(gets_closed(BE_LATE("", .flags = FIN_HTTP_CLOSE_AT_DEADLINE)));
	EXPECT_TRUE(gets_closed(BE_LATE("", .body_len = 1, .on_writable = ignore)));
	EXPECT_TRUE(gets_closed(BE_LATE("", .upgrade = "websocket")));
	EXPECT_TRUE(gets_closed(BE_LATE("", .headers = FIN_HEADERS({ "Connection", "close" }))));
	EXPECT_TRUE(gets_closed(
		BE_LATE("", .headers = FIN_HEADERS({ "Authorization", "NTLM Zmlyc3Q=" }))));
	EXPECT_TRUE(gets_closed(BE_LATE(HEAD(""), 0)));
	EXPECT_EQ(0, stats().late);
}

TEST_F(client, a_cancel_closes_the_connection)
{
	fin_op op = MUST(START(0));
	struct end end = take_request(accept_end());

	fin_op_cancel(loop, op);
	EXPECT_EQ(-ECANCELED, await_answer());
	EXPECT_TRUE(gets_closed(end));
}

TEST_F(client, the_wait_is_bounded_in_time_even_if_bytes_keep_coming)
{
	struct end end = BE_LATE(CHUNKED, 0);

	advance_clock(LATE_NS - FIN_MS(1));
	say(end, "1\r\nx\r\n");
	EXPECT_EQ(1, stats().leased);
	advance_clock(FIN_MS(1));
	EXPECT_TRUE(gets_closed(end));

	REOPEN_POOL(.late_timeout_ns = FIN_NEVER);
	EXPECT_TRUE(gets_closed(BE_LATE("", 0)));
}

TEST_F(client, the_wait_is_bounded_in_size)
{
	static char text[LATE_BYTES + 1];
	struct end end = BE_LATE(HEAD("Content-Length: 65536\r\n"), 0);

	say(end, memset(text, 'x', LATE_BYTES));
	EXPECT_TRUE(is_reused(end));
	REOPEN_CLIENT(0);
	EXPECT_TRUE(gets_closed(BE_LATE(HEAD("Content-Length: 65537\r\n"), 0)));
	end = BE_LATE("", 0);
	say(end, HEAD("Content-Length: 65536\r\n"));
	EXPECT_TRUE(gets_closed(end));

	/* The chunks are small, so only the count can show that there are too many. */
	end = BE_LATE(CHUNKED, 0);
	for (size_t at = 0; at < LATE_BYTES; at += 8)
		stpcpy(text + at, "3\r\nabc\r\n");
	say(end, text);
	say(end, "0\r\n\r\n");
	EXPECT_TRUE(gets_closed(end));
}

TEST_F(client, requests_that_share_a_deadline_end_together_and_half_of_the_limit_waits)
{
	const uint64_t deadline_ns = fin_now() + FIN_MS(30);
	struct answer answers[4] = { 0 };
	struct end ends[COUNT(answers)];

	REOPEN_POOL(.max_per_route = COUNT(answers));
	for (size_t i = 0; i < COUNT(answers); i++) {
		fin_op op = MUST(fin_http_get(client, url, note_result, &answers[i]));

		MUST(fin_op_deadline_at(loop, op, deadline_ns));
		ends[i] = take_request(accept_end());
		advance_clock(FIN_MS(7));
	}
	for (size_t i = 0; i < COUNT(answers); i++)
		EXPECT_EQ(0, answers[i].calls);
	advance_clock(FIN_MS(2));
	for (size_t i = 0; i < COUNT(answers); i++)
		EXPECT_EQ(-ETIME, answers[i].result.error);
	EXPECT_EQ(2, stats().leased);
	for (size_t i = 0; i < COUNT(answers); i++)
		say(ends[i], OK);
	RUN_UNTIL(stats().available == 2);
}

TEST_F(client, the_wait_keeps_no_loop_alive_and_ends_with_the_client)
{
	struct end end = BE_LATE("", 0);

	MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, stats().leased);
	REOPEN_CLIENT(0);
	EXPECT_TRUE(gets_closed(end));
}

static void close_client(void *ctx, const struct fin_http_result *result)
{
	note_result(ctx, result);
	fin_close(client);
}

TEST_F(client, the_callback_of_a_late_request_can_close_the_client)
{
	fin_op op = MUST(fin_http_get(client, url, close_client, &answer));
	struct end end = take_request(accept_end());

	miss_deadline(op);
	EXPECT_STREQ("", receive_all(end.fd));
}

TEST_F(client, the_wait_ends_with_the_loop)
{
	struct end end = BE_LATE(CHUNKED, 0);

	send_text(end.fd, "1\r\nx\r\n");
	rig_close_loop();
	EXPECT_GE(0, recv(end.fd, received_text, 1, 0));
}

/* A backend that answers every fifth request after 50 ms, and the others at once. */
static struct {
	struct end ends[COUNT(far.ends)];
	uint64_t due_ns[COUNT(far.ends)];
	int accepted, requests;
} uneven;

static void serve_unevenly(void)
{
	while (is_readable(backend)) {
		CHECK(uneven.accepted < (int)COUNT(uneven.ends));
		uneven.ends[uneven.accepted++] = accept_end();
	}
	for (int i = 0; i < uneven.accepted; i++) {
		struct end end = uneven.ends[i];

		if (is_readable(end.fd) && recv(end.fd, received_text, 1, MSG_PEEK) > 0) {
			take_request(end);
			uneven.due_ns[i] = fin_now() + (++uneven.requests % 5 ? 0 : FIN_MS(50));
		}
		if (uneven.due_ns[i] && uneven.due_ns[i] <= fin_now()) {
			uneven.due_ns[i] = 0;
			say(end, OK);
		}
	}
}

/* A request begins every 2 ms, with a budget of 30 ms. Returns the percentage of reuse. */
static uint64_t reuse_with_one_in_five_late(void)
{
	static struct answer answers[300];

	for (int i = 0; i < (int)COUNT(answers); i++) {
		fin_op op = MUST(fin_http_get(client, url, note_result, &answers[i]));

		MUST(fin_op_deadline(loop, op, FIN_MS(30)));
		POLL_UNTIL((serve_unevenly(), uneven.requests > i));
		if (uneven.requests % 5)
			RUN_UNTIL(answers[i].calls);
		advance_clock(FIN_MS(2));
	}
	advance_clock(FIN_MS(30));
	for (size_t i = 0; i < COUNT(answers); i++)
		CHECK(answers[i].calls == 1 && answers[i].result.error == (i % 5 < 4 ? 0 : -ETIME));
	return 100 * stats().reused / COUNT(answers);
}

TEST_F(client, with_one_answer_in_five_late_nearly_every_lease_is_a_reuse)
{
	EXPECT_LE(95, reuse_with_one_in_five_late());
}

TEST_F(client, with_one_answer_in_five_late_nearly_no_request_needs_a_handshake)
{
	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	EXPECT_LE(95, reuse_with_one_in_five_late());
}

TEST_HARNESS_MAIN
