// SPDX-License-Identifier: GPL-2.0
/* What the server refuses: ambiguous framing, and what is too large or too slow. */
#include "served.h"

static int status_of(int fd)
{
	CHECK(strstr(receive_all(fd), "Connection: close\r\n"));
	return (int)strtol(received_text + strlen("HTTP/1.1 "), NULL, 10);
}

TEST_F(server, a_malformed_or_ambiguous_request_is_refused_with_all_behind_it)
{
	static const struct {
		int status;
		const char *request;
	} cases[] = {
		{ 400, POST("/echo") "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab" },
		{ 400, POST("/echo") "Content-Length: 1, 1\r\n\r\na" },
		{ 400, POST("/echo") "Content-Length: 1 1\r\n\r\na" },
		{ 400, POST("/echo") "Content-Length: +1\r\n\r\na" },
		{ 400, POST("/echo") "Content-Length:\r\n\r\n" },
		{ 400, POST("/echo") "Content-Length : 1\r\n\r\na" },
		{ 400, POST("/echo") "Content-Length: 99999999999999999999\r\n\r\n" },
		{ 400, POST("/echo") "Content-Length: 5\r\n" CHUNKED "0\r\n\r\n" },
		{ 400,
		  POST("/echo") "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n" },
		{ 400, POST("/echo") "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n" },
		{ 400, POST("/echo") "Transfer-Encoding: identity\r\n\r\n" },
		{ 400, POST("/echo") "Transfer-Encoding:\r\n\r\n" },
		{ 400, POST("/echo") "Transfer-Encoding: chunked\r\n" CHUNKED "0\r\n\r\n" },
		{ 400, POST("/echo") "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n" },
		{ 400, "POST /echo HTTP/1.0\r\n" CHUNKED "0\r\n\r\n" },
		{ 400, POST("/echo") CHUNKED "1\r\nab\r\n0\r\n\r\n" },
		{ 400, POST("/echo") CHUNKED "1\na\r\n0\r\n\r\n" },
		{ 400, POST("/echo") CHUNKED "1;a\nb\r\na\r\n0\r\n\r\n" },
		{ 400, POST("/echo") CHUNKED "1\r\na\n0\r\n\r\n" },
		{ 400, POST("/echo") CHUNKED "0x1\r\na\r\n0\r\n\r\n" },
		{ 400, POST("/echo") CHUNKED "10000000000000001\r\na\r\n0\r\n\r\n" },
		{ 400, POST("/echo") CHUNKED "0\r\n\n" },
		{ 400, POST("/") "A: 1\r\n\t2\r\n\r\n" },
		{ 400, POST("/") "A: 1\nB: 2\r\n\r\n" },
		{ 400, POST("/") "A: 1\rB: 2\r\n\r\n" },
		{ 400, POST("/") "A:\rxB: 2\r\n\r\n" },
		{ 400, POST("/") "A: \1\r\n\r\n" },
		{ 400, POST("/") ": 1\r\n\r\n" },
		{ 400, POST("/") "Host: b\r\n\r\n" },
		{ 400, "GET / HTTP/1.1\r\n\r\n" },
		{ 400, "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n" },
		{ 400, GET("*") },
		{ 400, GET("x") },
		{ 400, GET("/a#b") },
		{ 400, GET("ftp://a/") },
		{ 400, GET("http://user@a/") },
		{ 400, "\x16\x03\x01" },
		{ 400, "GET / RTSP/1.0\r\n\r\n" },
		{ 400, "SOURCE / ICE/1.0\r\n\r\n" },
		{ 400, "GET / HTTP/1.0\n\n" },
		{ 400, "GET /a b HTTP/1.0\r\n\r\n" },
		{ 400, "GET / HTTP/1.0\r\n A: 1\r\n\r\n" },
		{ 400, "G\xc3\xa9T / HTTP/1.0\r\n\r\n" },
		{ 501, "A-METHOD-OF-MORE-THAN-31-LETTERS / HTTP/1.0\r\n\r\n" },
		{ 417, POST("/") "Expect: wonders\r\n\r\n" },
		{ 501, "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n" },
		{ 505, "GET / HTTP/2.0\r\nHost: a\r\n\r\n" },
	};

	for (size_t i = 0; i < 2 * COUNT(cases); i++) {
		int fd = ask("");

		(i % 2 ? send_slowly : send_text)(fd, cases[i / 2].request);
		send_text(fd, "GET / HTTP/1.0\r\n\r\n");
		EXPECT_EQ(cases[i / 2].status, status_of(fd)) TH_LOG("%s", cases[i / 2].request);
		EXPECT_EQ(NULL, strstr(received_text, "hello"));
	}
}

TEST_F(server, any_method_a_later_minor_version_and_raw_utf8_are_accepted)
{
	for (int slowly = 0; slowly < 2; slowly++) {
		struct fin_exchange *exchange;

		(slowly ? send_slowly :
			  send_text)(ask(""), "BREW /caf\xc3\xa9?\xff HTTP/1.2\r\nHost: a\r\n\r\n");
		exchange = await_held();
		EXPECT_STREQ("BREW", held_head->method);
		EXPECT_STREQ("/caf%C3%A9?%FF", held_head->target);
		EXPECT_EQ(1, held_head->minor_version);
		fin_exchange_abort(exchange);
	}
}

static int ask_repeating(const char *start, const char *part, int times, const char *end)
{
	static char request[1 << 17];
	char *out = stpcpy(request, start);

	while (times--)
		out = stpcpy(out, part);
	stpcpy(out, end);
	return ask(request);
}

TEST_F(server, each_limit_holds_exactly_and_without_waiting_for_the_rest)
{
	REOPEN_SERVER(.max_body = 4, .head_timeout_ns = FIN_NEVER, .body_timeout_ns = FIN_NEVER);
	ask_repeating("GET /", "a", 8191, " HTTP/1.0\r\n\r\n");
	fin_exchange_abort(await_held());
	EXPECT_EQ(414, status_of(ask_repeating("GET /", "a", 8192, "")));
	EXPECT_EQ(200, status_of(ask_repeating("GET / HTTP/1.0\r\n", "A: 1\r\n", 100, "\r\n")));
	EXPECT_EQ(431, status_of(ask_repeating("GET / HTTP/1.0\r\n", "A: 1\r\n", 101, "")));
	EXPECT_EQ(200,
		  status_of(ask_repeating("GET / HTTP/1.0\r\nA: ", "a", 32768 - 23, "\r\n\r\n")));
	EXPECT_EQ(431,
		  status_of(ask_repeating("GET / HTTP/1.0\r\nA: ", "a", 32768 - 22, "\r\n\r\n")));
	EXPECT_EQ(431, status_of(ask_repeating("GET / HTTP/1.0\r\nA:", " ", 40000, "")));
	EXPECT_EQ(431,
		  status_of(ask_repeating(POST("/echo") CHUNKED "0\r\n", "A: 1\r\n", 10000, "")));
	EXPECT_EQ(431, status_of(ask_repeating(POST("/echo") CHUNKED, "0", 40000, "")));
	receive_until(ask(POST("/echo") "Content-Length: 4\r\n\r\nabcd"), "abcd");
	EXPECT_EQ(413, status_of(ask(
			       POST("/echo") "Expect: 100-continue\r\nContent-Length: 5\r\n\r\n")));
	EXPECT_EQ(413, status_of(ask(POST("/echo") CHUNKED "3\r\nabc\r\n2\r\nde")));
	EXPECT_EQ(-EMSGSIZE, summary.error);
}

static bool send_one_byte(int fd)
{
	send(fd, "a", 1, MSG_NOSIGNAL);
	advance_clock(FIN_MS(1));
	return is_readable(fd);
}

TEST_F(server, a_slow_head_gets_408_however_steadily_it_drips)
{
	int fd;

	REOPEN_SERVER(.head_timeout_ns = FIN_MS(50));
	fd = ask("GET / HTTP/1.1\r\nA: ");
	POLL_UNTIL(send_one_byte(fd));
	EXPECT_HAS(receive_head(fd), "HTTP/1.1 408");
	fd = ask("");
	fast_forward(FIN_MS(100));
	EXPECT_STREQ("", receive_all(fd));
}

TEST_F(server, a_stalled_body_gets_408_and_its_reader_is_told)
{
	struct fin_exchange *exchange;
	struct sink sink = { 0 };
	int fd;

	REOPEN_SERVER(.body_timeout_ns = FIN_MS(20));
	fd = ask(POST("/x") "Content-Length: 2\r\n\r\na");
	exchange = await_held();
	MUST(fin_exchange_read(exchange, collect, &sink));
	FAST_FORWARD_UNTIL(sink.ends);
	EXPECT_EQ(408, status_of(fd));
	EXPECT_EQ(-ETIME, sink.end);
	EXPECT_EQ(-ETIME, fin_exchange_reply(exchange, 200, NULL));
	fd = ask(POST("/") "Content-Length: 2\r\n\r\na");
	receive_until(fd, "hello");
	fast_forward(FIN_MS(100));
	EXPECT_STREQ("", receive_all(fd));
}

TEST_F(server, a_client_is_not_blamed_for_a_stalled_loop)
{
	int fd;

	REOPEN_SERVER(.head_timeout_ns = FIN_MS(200));
	fd = ask("GET / HTTP/1.0\r\n");
	run_iterations(4);
	send_text(fd, "\r\n");
	skip_time(FIN_MS(250));
	EXPECT_EQ(200, status_of(fd));
}

TEST_F(server, a_client_that_does_not_read_is_cut_off)
{
	static char body[32 << 20];

	use_real_clock();
	REOPEN_SERVER(.write_timeout_ns = FIN_MS(50));
	ask(GET("/x"));
	MUST(fin_exchange_respond(
		await_held(), FIN_OPTS(fin_http_response, .body = body, .body_len = sizeof(body))));
	RUN_UNTIL(summaries);
	EXPECT_EQ(-ETIME, summary.error);
}

static void note_error(void *ctx, const char *peer, int error)
{
	record(&waited, error);
}

TEST_F(server, it_says_when_it_cannot_accept_and_then_goes_on)
{
	int fd;

	EXPECT_EQ(-EINVAL, fin_http_listen(loop, &server, &addr, NULL));
	REOPEN_SERVER(.on_error = note_error);
	run_iterations(3);
	fd = ask(GET("/"));
	limit_fds(0);
	EXPECT_EQ(-EMFILE, AWAIT(1));
	limit_fds(-1);
	FAST_FORWARD_UNTIL(requests);
	receive_until(fd, "hello");
}

TEST_HARNESS_MAIN
