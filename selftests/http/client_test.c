// SPDX-License-Identifier: GPL-2.0
/* The client: what it sends, how it reads responses, and which connections it keeps. */
#include "scripted.h"

TEST_F(client, a_request_is_written_as_given)
{
	char where[128], expected[256];
	int fd;

	sprintf(where, " %scaf\xc3\xa9 x?a=%%20#top ", url);
	MUST(START(.method = "POST", .url = where, .body = "data", .body_len = 4,
		   .headers = FIN_HEADERS({ "X-A", "1" }, { "connection", "keep-alive" })));
	fd = own(backend_accept());
	sprintf(expected,
		"POST /caf%%C3%%A9%%20x?a=%%20 HTTP/1.1\r\nHost: 127.0.0.1:%u\r\nX-A: 1\r\nContent-Length: 4\r\n\r\ndata",
		fin_addr_port(&backend_addr));
	EXPECT_STREQ(expected, receive_until(fd, "data"));
	send_text(fd, OK);
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(200, answer.status);
	EXPECT_STREQ("ok", answer.body);

	MUST(START(.method = "POST", .target = "/t",
		   .headers = FIN_HEADERS({ "HOST", "h" }, { "Connection", "Close" })));
	EXPECT_STREQ(
		"POST /t HTTP/1.1\r\nHOST: h\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
		receive_head(fd));
	send_text(fd, OK);
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(0, stats().available);
}

TEST_F(client, nothing_that_could_split_a_request_is_sent)
{
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "A", "1\r\nB: 2" })));
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "A", "1\n" })));
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "A\r", "1" })));
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "A: b", "1" })));
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "", "1" })));
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "content-length", "1" })));
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "Transfer-Encoding", "chunked" })));
	EXPECT_EQ(-FIN_EHEADER, START(.headers = FIN_HEADERS({ "Host", "a" }, { "Host", "b" })));
	EXPECT_EQ(-FIN_EHEADER, START(.method = "GET / HTTP/1.1\r\n"));
	EXPECT_EQ(-FIN_EHEADER, START(.target = "/\r\n"));
	EXPECT_EQ(-FIN_EURL, START(.url = "http://127.0.0.1/\r\nA: 1"));
	EXPECT_EQ(-FIN_EURL, START(.url = "http://unix:80/"));
	EXPECT_EQ(-EINVAL, START(.body_len = 1));
	EXPECT_EQ(0, stats().pending);
}

static const struct {
	const char *method, *response, *body;
	int status;
	bool kept;
} framings[] = {
	{ "GET", OK, "ok", 200, true },
	{ "GET", "HTTP/1.1 404\r\nEmpty:\r\nContent-Length: 0\r\n\r\n", "", 404, true },
	{ "GET",
	  "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n1;x=y\r\n \r\n2\r\n\r\n\r\n0\r\nT: 1\r\n\r\n",
	  " \r\n", 200, true },
	{ "GET", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early\r\nLink: x\r\n\r\n" OK, "ok", 200,
	  true },
	{ "HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "", 200, true },
	{ "HEAD", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", "", 200, true },
	{ "GET", "HTTP/1.1 304 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", "", 304, true },
	{ "HEAD", "HTTP/1.1 200 OK\r\n\r\n", "", 200, true },
	{ "GET", "HTTP/1.1 204 No Content\r\n\r\n", "", 204, true },
	{ "GET", "HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n", "", 304, true },
	{ "GET", "HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 2\r\n\r\nok", "ok",
	  200, true },
	{ "GET", "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok", "ok", 200, false },
	{ "GET", "HTTP/1.1 200 OK\r\nConnection: x, close\r\nContent-Length: 2\r\n\r\nok", "ok",
	  200, false },
	{ "GET", "HTTP/1.1 204 OK\r\nKeep-Alive: timeout=5, max=0\r\n\r\n", "", 204, false },
	{ "GET", "HTTP/1.1 204 OK\r\nKeep-Alive: Timeout = \"0\"\r\n\r\n", "", 204, false },
	{ "GET", "HTTP/1.1 204 OK\r\nKeep-Alive: timeout=99999999999999999999, max=x\r\n\r\n", "",
	  204, true },
};

TEST_F(client, every_framing_is_read_whole_or_a_byte_at_a_time)
{
	for (size_t i = 0; i < 2 * COUNT(framings); i++) {
		int fd;

		REOPEN_CLIENT(0);
		MUST(START(.method = framings[i / 2].method));
		fd = own(answer_with(""));
		(i % 2 ? send_slowly : send_text)(fd, framings[i / 2].response);
		ASSERT_EQ(0, await_answer()) TH_LOG("%s", framings[i / 2].response);
		EXPECT_EQ(framings[i / 2].status, answer.status);
		EXPECT_STREQ(framings[i / 2].body, answer.body);
		EXPECT_EQ(framings[i / 2].kept, stats().available)
		TH_LOG("%s", framings[i / 2].response);
		EXPECT_EQ(0, stats().leased);
	}
}

TEST_F(client, only_a_body_with_no_other_framing_ends_with_the_connection)
{
	MUST(START(0));
	close(answer_with("HTTP/1.1 200 OK\r\n\r\nall"));
	EXPECT_EQ(0, await_answer());
	EXPECT_STREQ("all", answer.body);

	MUST(START(0));
	close(answer_with("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nall"));
	EXPECT_EQ(-FIN_EHANGUP, await_answer());
	EXPECT_STREQ("", answer.body);
	EXPECT_HAS(answer.message, "while receiving the body (response begun)");

	MUST(START(0));
	close(answer_with("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"));
	EXPECT_EQ(-FIN_EHANGUP, await_answer());

	MUST(START(0));
	peer_reset(answer_with("HTTP/1.1 200 OK\r\n\r\nall"));
	EXPECT_EQ(-ECONNRESET, await_answer());
}

TEST_F(client, a_malformed_or_ambiguous_response_is_an_error)
{
	static const char *const responses[] = {
		"SSH-2.0-x\r\n",
		"RTSP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
		"HTTP/1.1 200 OK\nA: 1\n 2\n\n",
		"HTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n1\na\n0\n\n",
		"HTTP/2.0 200 OK\r\n\r\n",
		"HTTP/1.1 099 x\r\n\r\n",
		"HTTP/1.1 200 O\1K\r\n\r\n",
		"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 18446744073709551615\r\n\r\n",
		"HTTP/1.1 200 OK\r\nA: 1\r\n 2\r\n\r\n",
	};

	for (size_t i = 0; i < COUNT(responses); i++) {
		MUST(START(0));
		own(answer_with(responses[i]));
		EXPECT_EQ(-FIN_EHTTP, await_answer()) TH_LOG("%s", responses[i]);
		EXPECT_EQ(0, stats().available);
	}
}

TEST_F(client, a_head_may_have_bare_line_feeds_and_the_body_keeps_its_own)
{
	for (int slowly = 0; slowly < 2; slowly++) {
		MUST(START(0));
		(slowly ? send_slowly : send_text)(
			own(answer_with("")),
			"HTTP/1.1 103 Soon\n\nHTTP/1.1 200 OK\nConnection: close\r\nContent-Length: 4\n\n\na\n\n");
		EXPECT_EQ(0, await_answer());
		EXPECT_STREQ("\na\n\n", answer.body);
	}
}

static void count_interim(void *ctx, const struct fin_http_head *head)
{
	answer.interims += head->status == 102 && !head->host[0];
}

TEST_F(client, heads_interim_responses_and_collected_bodies_have_limits)
{
	int fd;

	REOPEN_CLIENT(.max_head = 100, .max_body = 4);
	MUST(START(.on_interim = count_interim));
	fd = own(answer_with(""));
	for (int i = 0; i < 10; i++)
		send_text(fd, "HTTP/1.1 102 \r\nHost:a\r\n\r\n");
	EXPECT_EQ(-EMSGSIZE, await_answer());
	EXPECT_EQ(4, answer.interims);
	MUST(START(0));
	own(answer_with("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n"));
	EXPECT_EQ(-EMSGSIZE, await_answer());
	MUST(START(0));
	own(answer_with("HTTP/1.1 200 OK\r\n\r\n12345"));
	EXPECT_EQ(-EMSGSIZE, await_answer());
}

TEST_F(client, a_connection_with_bytes_after_its_response_is_never_reused)
{
	EXPECT_STREQ("", receive_all(own(make_idle(OK "HTTP/1.1 200 OK\r\n"))));
	EXPECT_EQ(0, stats().available);
}

static fin_op request;

static void abandon(void *ctx, const void *data, size_t len)
{
	answer.streamed += len;
	fin_op_cancel(loop, request);
}

TEST_F(client, a_connection_whose_body_was_abandoned_is_never_reused)
{
	int fd;

	request = MUST(START(.on_body = abandon));
	fd = own(answer_with(
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n"));
	EXPECT_EQ(-ECANCELED, await_answer());
	EXPECT_EQ(1, answer.streamed);
	EXPECT_STREQ("", receive_all(fd));
	EXPECT_EQ(0, stats().available + stats().leased);
}

TEST_F(client, an_announced_maximum_counts_down_even_if_the_server_does_not)
{
	const char *response = "HTTP/1.1 204 OK\r\nKeep-Alive: max=2\r\n\r\n";
	int fd = own(make_idle(response));

	for (int i = 0; i < 2; i++) {
		ASSERT_EQ(1, stats().available);
		MUST(START(0));
		receive_head(fd);
		send_text(fd, response);
		ASSERT_EQ(0, await_answer());
	}
	EXPECT_EQ(0, stats().available);
}

TEST_F(client, an_announced_timeout_limits_reuse_and_not_a_response)
{
	const char *response = "HTTP/1.1 204 OK\r\nKeep-Alive: timeout=2\r\n\r\n";
	int fd = own(make_idle(response));

	MUST(START(0));
	receive_head(fd);
	advance_clock(FIN_SEC(5));
	send_text(fd, response);
	EXPECT_EQ(0, await_answer());
	advance_clock(FIN_SEC(1));
	EXPECT_EQ(1, stats().available);
	advance_clock(FIN_MS(600));
	EXPECT_EQ(1, stats().held_back);
	own(make_idle(OK));
	EXPECT_EQ(2, stats().opened);
}

static void check_piece(void *ctx, const void *data, size_t len)
{
	CHECK(pattern_matches(data, len, answer.streamed));
	answer.streamed += len;
}

/* Returns whether the socket is full. */
static bool send_pattern(int fd, size_t *offset, size_t total)
{
	char piece[1 << 16];
	size_t len = total - *offset < sizeof(piece) ? total - *offset : sizeof(piece);
	ssize_t sent;

	pattern_fill(piece, len, *offset);
	sent = send(fd, piece, len, MSG_DONTWAIT);
	*offset += sent > 0 ? sent : 0;
	return sent < 0;
}

TEST_F(client, a_paused_download_holds_the_server_back_and_then_arrives_whole)
{
	size_t total = 2 << 20, sent = 0;
	int fd;

	request = MUST(START(.on_body = check_piece));
	fin_http_pause(client, request);
	fd = own(answer_with("HTTP/1.1 200 OK\r\nContent-Length: 2097152\r\n\r\n"));
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 100000);
	POLL_UNTIL(send_pattern(fd, &sent, total));
	run_iterations(10);
	EXPECT_EQ(0, answer.streamed);
	fin_http_resume(client, request);
	POLL_UNTIL((send_pattern(fd, &sent, total), answer.calls));
	EXPECT_EQ(0, answer.result.error);
	EXPECT_EQ(total, answer.streamed);
	EXPECT_EQ(1, stats().available);
}

static size_t produced;

static void produce(void *ctx)
{
	char piece[10000];

	answer.writables++;
	do {
		pattern_fill(piece, sizeof(piece), produced);
		produced += sizeof(piece);
	} while (!fin_http_write(client, request, piece, sizeof(piece)) && produced < 16000000);
}

static void produce_all(void *ctx)
{
	if (produced < 16000000)
		produce(ctx);
	if (produced == 16000000)
		MUST(fin_http_end(client, request));
}

TEST_F(client, a_streamed_upload_waits_for_the_server)
{
	size_t got = 0;
	int fd;

	request = MUST(START(.method = "PUT", .body_len = 16000000, .on_writable = produce_all));
	EXPECT_EQ(-EAGAIN, fin_http_write(client, request, "x", 1));
	fd = own(backend_accept());
	receive_head(fd);
	run_iterations(1000);
	EXPECT_LT(produced, 16000000);
	POLL_UNTIL((peer_drain(fd, &got), got == 16000000));
	send_text(fd, OK);
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(1, stats().available);
}

static void count_writable(void *ctx)
{
	answer.writables++;
}

TEST_F(client, a_body_of_unknown_length_goes_in_chunks)
{
	int fd;

	request = MUST(START(.method = "POST", .body_len = FIN_HTTP_UNKNOWN,
			     .on_writable = count_writable));
	fd = own(backend_accept());
	EXPECT_HAS(receive_head(fd), "Transfer-Encoding: chunked\r\n");
	RUN_UNTIL(answer.writables);
	EXPECT_EQ(0, fin_http_write(client, request, "0123456789a", 11));
	EXPECT_EQ(0, fin_http_write(client, request, "", 0));
	EXPECT_EQ(0, fin_http_end(client, request));
	EXPECT_EQ(-EINVAL, fin_http_write(client, request, "x", 1));
	EXPECT_STREQ("b\r\n0123456789a\r\n0\r\n\r\n", receive_head(fd));
	send_text(fd, OK);
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(-EPIPE, fin_http_write(client, request, "x", 1));
	EXPECT_EQ(1, stats().available);
}

TEST_F(client, a_body_must_be_as_long_as_announced)
{
	request = MUST(START(.method = "POST", .body_len = 2, .on_writable = count_writable));
	RUN_UNTIL(answer.writables);
	EXPECT_EQ(-EMSGSIZE, fin_http_write(client, request, "abc", 3));
	EXPECT_EQ(0, fin_http_write(client, request, "a", 1));
	fin_http_end(client, request);
	EXPECT_EQ(-ENODATA, await_answer());
}

TEST_F(client, an_answer_before_the_whole_request_counts_and_ends_the_connection)
{
	static char big[32 << 20];

	MUST(START(.method = "POST", .body = big, .body_len = sizeof(big)));
	own(answer_with("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n"));
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(413, answer.status);

	MUST(START(.method = "POST", .body = big, .body_len = sizeof(big)));
	close(answer_with("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n"));
	EXPECT_EQ(0, await_answer());

	MUST(START(.method = "POST", .body_len = 5, .on_writable = count_writable));
	own(answer_with("HTTP/1.1 200 OK\r\nConnection: close\t\r\nContent-Length: 0\r\n\r\n"));
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(0, stats().available);
}

TEST_F(client, a_server_that_accepts_early_still_gets_the_whole_body)
{
	static char big[8 << 20];
	size_t got = 0;
	int fd;

	pattern_fill(big, sizeof(big), 0);
	MUST(START(.method = "PUT", .body = big, .body_len = sizeof(big)));
	fd = own(answer_with(OK));
	POLL_UNTIL((peer_drain(fd, &got), got == sizeof(big)));
	EXPECT_EQ(0, await_answer());
	EXPECT_STREQ("ok", answer.body);
	EXPECT_EQ(1, stats().available);
}

TEST_F(client, a_nul_in_the_reason_cannot_forge_a_header)
{
	static const char forged[] = "HTTP/1.1 204 OK\0A\0b\r\nC: d\r\n\r\n";

	MUST(START(0));
	send(own(answer_with("")), forged, sizeof(forged) - 1, 0);
	EXPECT_EQ(-FIN_EHTTP, await_answer());
}

TEST_F(client, it_can_connect_elsewhere_than_the_url_says)
{
	struct fin_addr addr;

	MUST(fin_addr_parse(&addr, "unix:backend"));
	backend = own(socket(AF_UNIX, SOCK_STREAM, 0));
	MUST(bind(backend, &addr.sa, addr.len) ?: listen(backend, 1));
	MUST(START(.url = "http://app.test", .connect_to = "unix:backend"));
	EXPECT_STREQ("GET / HTTP/1.1\r\nHost: app.test\r\n\r\n",
		     receive_head(own(backend_accept())));
}

TEST_F(client, more_hosts_than_it_remembers_each_get_their_own_route)
{
	char where[32];

	for (int i = 0; i < rounds(3000); i++) {
		sprintf(where, "http://%d.test", i);
		fin_op_cancel(loop, MUST(START(.url = where)));
		ASSERT_EQ(-ECANCELED, await_answer());
	}
	own(make_idle(OK));
}

TEST_F(client, options_that_it_cannot_honour_are_refused)
{
	struct fin_http_client *another;

	EXPECT_EQ(-EINVAL,
		  fin_http_client_new(loop, &another,
				      FIN_OPTS(fin_http_client_opts,
					       .pool = FIN_OPTS(fin_pool_opts, .flags = 0x80))));
	EXPECT_EQ(-EINVAL,
		  fin_http_client_new(loop, &another, &(struct fin_http_client_opts){ 0 }));
	EXPECT_EQ(-EINVAL, START(.flags = 0x80));
}

TEST_F(client, a_server_that_accepts_early_and_then_closes_has_still_answered)
{
	int fd;

	MUST(START(.method = "PUT", .body_len = 1, .on_writable = count_writable));
	fd = answer_with(OK);
	run_iterations(5);
	EXPECT_EQ(0, answer.calls);
	close(fd);
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(0, stats().available);
}

TEST_HARNESS_MAIN
