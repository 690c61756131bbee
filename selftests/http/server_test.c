// SPDX-License-Identifier: GPL-2.0
/* The server: exchanges, and the life of a connection. */
#include <netinet/tcp.h>

#include "served.h"

#define RESPONSE(...) FIN_OPTS(fin_http_response, __VA_ARGS__)
#define DATED	      .headers = FIN_HEADERS({ "Date", "-" })

TEST_F(server, the_handler_gets_the_head_as_sent)
{
	int fd = own(peer_connect(&addr));
	struct fin_exchange *exchange;

	send_slowly(
		fd,
		"\r\nPUT HTTP://Other:1?q=%20 HTTP/1.1\r\nHost: a\r\nEmpty:\r\nX-A:\t 1 2 \t\r\nx-a: 3\r\n\r\n");
	exchange = await_held();
	EXPECT_STREQ("PUT", held_head->method);
	EXPECT_STREQ("/?q=%20", held_head->target);
	EXPECT_STREQ("Other:1", held_head->host);
	EXPECT_STREQ("", fin_http_find_header(held_head, "empty"));
	EXPECT_STREQ("1 2", fin_http_find_header(held_head, "x-a"));
	EXPECT_STREQ("3", held_head->headers[3].value);
	EXPECT_EQ(4, held_head->nr_headers);
	EXPECT_EQ(0, held_head->length);
	EXPECT_STREQ("127.0.0.1", fin_exchange_peer(exchange));
	fin_exchange_reply(exchange, 404, NULL);
	EXPECT_HAS(receive_until(fd, "\r\n\r\n404 Not Found\n"), " GMT\r\n");
	RUN_UNTIL(summaries);
	EXPECT_EQ(404, summary.status);
	EXPECT_EQ(14, summary.body_bytes);
}

TEST_F(server, the_idle_timeout_and_the_request_maximum_are_announced_and_kept)
{
	int fd;

	REOPEN_SERVER(.idle_timeout_ns = FIN_MS(1200), .max_requests = 3);
	fd = ask(GET("/") GET("/") GET("/") GET("/"));
	EXPECT_HAS(receive_until(fd, "hello"), "Keep-Alive: timeout=1, max=2\r\n");
	EXPECT_HAS(receive_until(fd, "hello"), "Keep-Alive: timeout=1, max=1\r\n");
	EXPECT_HAS(receive_until(fd, "hello"), "Connection: close\r\n");
	EXPECT_STREQ("", receive_all(fd));
	EXPECT_EQ(3, requests);

	fd = ask(GET("/") "\r\n");
	receive_until(fd, "hello");
	fast_forward(FIN_MS(1199));
	EXPECT_FALSE(is_readable(fd));
	fast_forward(FIN_MS(10));
	EXPECT_STREQ("", receive_all(fd));
}

TEST_F(server, http_1_0_is_kept_alive_only_on_request_and_gets_no_chunks)
{
	int fd = ask(
		"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET /x HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
	struct fin_exchange *exchange = await_held();

	EXPECT_HAS(receive_until(fd, "hello"), "Connection: keep-alive\r\n");
	MUST(fin_exchange_inform(exchange, 103, NULL));
	MUST(fin_exchange_begin(exchange, RESPONSE(DATED, .body_len = FIN_HTTP_UNKNOWN)));
	MUST(fin_exchange_write(exchange, "abc", 3));
	fin_exchange_end(exchange);
	EXPECT_STREQ("HTTP/1.1 200 OK\r\nDate: -\r\nConnection: close\r\n\r\nabc", receive_all(fd));
	EXPECT_HAS(receive_all(ask("GET / HTTP/1.0\r\n\r\n")), "Connection: close\r\n");
}

TEST_F(server, pipelined_requests_are_answered_in_order_even_after_a_half_close)
{
	int fd = ask(GET("/slow") POST("/echo") "Content-Length: 3\r\n\r\none" POST(
		"/") "Content-Length: 4\r\n\r\nGET " POST("/echo") CHUNKED
		     "1\r\nt\r\n2;a=b\r\nwo\r\n0\r\nHost: b\r\n\r\n"
		     "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n" GET(
			     "/"));
	struct fin_exchange *exchange = await_held();

	shutdown(fd, SHUT_WR);
	run_iterations(5);
	EXPECT_EQ(1, requests);
	fin_exchange_reply(exchange, 200, "slow");
	receive_until(fd, "\r\n\r\nslow");
	receive_until(fd, "\r\n\r\none");
	receive_until(fd, "\r\n\r\nhello");
	receive_until(fd, "\r\n\r\ntwo");
	receive_until(fd, "\r\n\r\nhello");
	EXPECT_HAS(receive_all(fd), "hello");
}

TEST_F(server, head_204_and_304_have_no_body)
{
	int fd = ask("HEAD / HTTP/1.1\r\nHost: a\r\n\r\nHEAD /x HTTP/1.1\r\nHost: a\r\n\r\n" GET(
		"/x") GET("/x") "GET / HTTP/1.0\r\n\r\n");
	struct fin_exchange *exchange = await_held();

	EXPECT_HAS(receive_head(fd), "Content-Length: 5\r\n");
	MUST(fin_exchange_begin(exchange, RESPONSE(.body_len = FIN_HTTP_UNKNOWN)));
	EXPECT_EQ(-ENODATA, fin_exchange_write(exchange, "abc", 3));
	fin_exchange_end(exchange);
	EXPECT_EQ(0, strncmp(receive_head(fd), "HTTP/1.1 200", 12));
	for (int status = 204; status <= 304; status += 100) {
		fin_exchange_reply(await_held(), status, "abc");
		EXPECT_EQ(NULL, strstr(receive_head(fd), "Content-Length"));
		EXPECT_EQ('H', received_text[0]);
	}
	EXPECT_EQ('H', receive_all(fd)[0]);
}

TEST_F(server, a_client_that_expects_100_gets_it_only_if_the_body_is_wanted)
{
	int fd = ask(POST("/echo") "Expect: 100-Continue\r\nContent-Length: 2\r\n\r\n");

	EXPECT_STREQ("HTTP/1.1 100 Continue\r\n\r\n", receive_head(fd));
	send_text(fd, "ab");
	receive_until(fd, "\r\n\r\nab");
	send_text(fd, POST("/") "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n");
	EXPECT_HAS(receive_all(fd), "Connection: close");
	EXPECT_EQ(NULL, strstr(received_text, "Continue"));
}

TEST_F(server, a_large_body_that_nobody_reads_ends_the_connection_after_the_answer)
{
	static char body[8 << 20];
	int fd = ask(POST("/") "Content-Length: 8388607\r\n\r\n");

	memset(body, 'x', sizeof(body) - 1);
	send_text(fd, body);
	EXPECT_HAS(receive_all(fd), "Connection: close\r\n\r\nhello");
	EXPECT_EQ(1, requests);
}

TEST_F(server, a_bad_response_is_refused_and_the_client_gets_a_500)
{
	int fd = ask(GET("/x") GET("/x") GET("/x") GET("/x") GET("/x"));
	struct fin_exchange *exchange;

	EXPECT_EQ(-FIN_EHEADER,
		  fin_exchange_respond(await_held(),
				       RESPONSE(.headers = FIN_HEADERS({ "A", "1\r\nB: 2" }))));
	EXPECT_EQ(-FIN_EHEADER, fin_exchange_respond(await_held(), RESPONSE(.reason = "OK\nB: 2")));
	EXPECT_EQ(-EINVAL, fin_exchange_reply(await_held(), 99, NULL));
	EXPECT_EQ(-EINVAL, fin_exchange_respond(await_held(), RESPONSE(.body_len = 1)));
	exchange = await_held();
	EXPECT_EQ(-FIN_EHEADER, fin_exchange_inform(exchange, 103, FIN_HEADERS({ "A\n", "1" })));
	EXPECT_EQ(-FIN_EHEADER,
		  fin_exchange_begin(exchange,
				     RESPONSE(.headers = FIN_HEADERS({ "Content-Length", "1" }))));
	EXPECT_EQ(-EINVAL, fin_exchange_write(exchange, "a", 1));
	fin_exchange_abort(exchange);
	for (int i = 0; i < 5; i++) {
		EXPECT_EQ(0, strncmp(receive_until(fd, "\r\n\r\n500 Internal Server Error\n"),
				     "HTTP/1.1 500", 12));
	}
}

TEST_F(server, a_response_that_is_cut_short_cannot_be_taken_for_whole)
{
	const uint64_t lengths[] = { 4, FIN_HTTP_UNKNOWN, FIN_HTTP_UNKNOWN };

	for (int i = 0; i < 3; i++) {
		int fd = ask(i < 2 ? GET("/x") GET("/") : "GET /x HTTP/1.0\r\n\r\n");
		struct fin_exchange *exchange = await_held();

		MUST(fin_exchange_begin(exchange, RESPONSE(.body_len = lengths[i])));
		MUST(fin_exchange_write(exchange, "abc", 3));
		EXPECT_TRUE(i || fin_exchange_write(exchange, "de", 2) == -EMSGSIZE);
		receive_until(fd, i == 1 ? "3\r\nabc\r\n" : "\r\nabc");
		(i ? fin_exchange_abort : fin_exchange_end)(exchange);
		EXPECT_STREQ("", receive_all(fd));
		EXPECT_EQ(i < 2 ? 0 : ECONNRESET, hangup_error);
	}
}

/* This is far more than the sockets hold, with a send buffer of SEND_BUFFER. */
#define STREAMED_LEN 2000000
#define SEND_BUFFER  100000

static size_t produced;

static void produce(void *exchange)
{
	char piece[10000];

	do {
		if (produced == STREAMED_LEN) {
			fin_exchange_end(exchange);
			return;
		}
		pattern_fill(piece, sizeof(piece), produced);
		produced += sizeof(piece);
	} while (!MUST(fin_exchange_write(exchange, piece, sizeof(piece))));
}

TEST_F(server, a_streamed_response_waits_for_the_client)
{
	int fd = ask(GET("/x"));
	struct fin_exchange *exchange = await_held();
	size_t got = 0;

	set_option(fin_stream_fd(fin_exchange_stream(exchange)), SOL_SOCKET, SO_SNDBUF,
		   SEND_BUFFER);
	MUST(fin_exchange_begin(exchange, RESPONSE(.body_len = STREAMED_LEN)));
	fin_exchange_watch(exchange, produce, NULL, exchange);
	produce(exchange);
	receive_head(fd);
	run_iterations(200);
	EXPECT_LT(produced, STREAMED_LEN);
	POLL_UNTIL((peer_drain(fd, &got), got == STREAMED_LEN));
	send_text(fd, GET("/"));
	receive_until(fd, "hello");
}

TEST_F(server, a_streamed_response_fills_the_sockets_room_and_no_more)
{
	int fd = ask(GET("/x"));
	struct fin_exchange *exchange = await_held();
	struct fin_stream *stream = fin_exchange_stream(exchange);
	size_t got = 0, room;

	if (limits_unsent_bytes())
		SKIP(return, "net.ipv4.tcp_notsent_lowat is set");
	set_option(fin_stream_fd(stream), SOL_SOCKET, SO_SNDBUF, SEND_BUFFER);
	room = fin_stream_room(stream);
	MUST(fin_exchange_begin(exchange, RESPONSE(.body_len = STREAMED_LEN)));
	fin_exchange_watch(exchange, produce, NULL, exchange);
	produce(exchange);
	EXPECT_TRUE(produced > 64 << 10 && produced < room + 10000);
	receive_head(fd);
	run_iterations(200);
	EXPECT_LT(fin_stream_queued(stream), (16 << 10) + 10000);
	POLL_UNTIL((peer_drain(fd, &got), got == STREAMED_LEN));
}

TEST_F(server, a_response_does_not_count_on_the_room_that_an_earlier_one_found)
{
	static char piece[20000];

	ask(GET("/x") GET("/x"));
	for (int i = 0; i < 2; i++) {
		struct fin_exchange *exchange = await_held();

		set_option(fin_stream_fd(fin_exchange_stream(exchange)), SOL_SOCKET, SO_SNDBUF,
			   i ? 4096 : 100000);
		MUST(fin_exchange_begin(exchange, RESPONSE(.body_len = sizeof(piece))));
		EXPECT_TRUE(MUST(fin_exchange_write(exchange, piece, sizeof(piece))) ==
				    FIN_HTTP_FULL ||
			    !i);
		fin_exchange_end(exchange);
	}
}

TEST_F(server, a_paused_body_waits_and_is_not_timed)
{
	struct fin_exchange *exchange;
	struct sink sink = { 0 };

	REOPEN_SERVER(.body_timeout_ns = FIN_MS(5));
	ask(POST("/x") CHUNKED "1\r\na\r\n1\r\nb\r\n0\r\n\r\n");
	exchange = await_held();
	MUST(fin_exchange_read(exchange, collect, &sink));
	EXPECT_EQ(-EBUSY, fin_exchange_read(exchange, collect, &sink));
	fin_exchange_pause(exchange);
	fast_forward(FIN_MS(20));
	EXPECT_EQ(0, sink.len + sink.ends);
	fin_exchange_resume(exchange);
	RUN_UNTIL(sink.ends);
	EXPECT_STREQ("ab", sink.text);
	EXPECT_EQ(0, sink.end);
	fin_exchange_abort(exchange);
}

TEST_F(server, a_file_of_any_size_is_sent_and_closed_and_a_short_one_is_not_passed_off)
{
	static char pattern[300000];
	const size_t lengths[] = { 0, 1, 60 << 10, 299990 };
	int fd = ask("");

	pattern_fill(pattern, sizeof(pattern), 0);
	file_write("file", pattern, sizeof(pattern));
	for (size_t i = 0; i < COUNT(lengths); i++) {
		size_t got = 10;

		send_text(fd, GET("/x"));
		MUST(fin_exchange_respond_file(await_held(), RESPONSE(.body_len = lengths[i]),
					       open("file", O_RDONLY), 10));
		receive_head(fd);
		POLL_UNTIL((peer_drain(fd, &got), got == 10 + lengths[i]));
	}
	send_text(fd, GET("/x") GET("/x"));
	MUST(fin_exchange_respond_file(await_held(), RESPONSE(.body_len = 11),
				       open("file", O_RDONLY), 299990));
	receive_until(fd, "\r\n\r\n500 Internal Server Error\n");
	MUST(fin_exchange_respond_file(await_held(), RESPONSE(.body_len = 100000),
				       open("file", O_RDONLY), 299990));
	receive_all(fd);
	RUN_UNTIL(summaries == 6);
	EXPECT_EQ(-ENODATA, summary.error);
}

TEST_F(server, the_handler_learns_that_the_client_has_left_and_keeps_its_exchange)
{
	static const char *const sent[] = { GET("/x"), GET("/x") GET("/"),
					    POST("/x") "Content-Length: 2\r\n\r\na" };

	for (size_t i = 0; i < COUNT(sent); i++) {
		int fd = peer_connect(&addr);
		struct fin_exchange *exchange;

		send_text(fd, sent[i]);
		exchange = await_held();
		fin_exchange_watch(exchange, NULL, record, &waited);
		close(fd);
		ASSERT_TRUE(
			await_state(fin_stream_fd(fin_exchange_stream(exchange)), TCP_CLOSE_WAIT));
		EXPECT_EQ(-FIN_EHANGUP, fast_forward_to_end(1));
		EXPECT_EQ(0, summary.status);
		EXPECT_STREQ("/x", held_head->target);
		EXPECT_EQ(NULL, fin_exchange_stream(exchange));
		EXPECT_EQ(-FIN_EHANGUP,
			  fin_exchange_respond_file(exchange, NULL, open(".", O_RDONLY), 0));
	}
}

TEST_F(server, a_stop_closes_idle_connections_and_finishes_requests)
{
	int idle = ask(GET("/")), silent = ask(""), partial = ask("GET / HTTP/1.1\r\n"),
	    busy = ask(GET("/x") GET("/"));
	struct fin_exchange *exchange = await_held();

	receive_until(idle, "hello");
	MUST(fin_http_server_drain(server, record, &waited));
	EXPECT_EQ(-FIN_ECLOSED, fin_http_server_drain(server, NULL, NULL));
	fast_forward(FIN_SEC(6));
	EXPECT_STREQ("", receive_all(idle));
	EXPECT_STREQ("", receive_all(silent));
	EXPECT_EQ(-1, connect(own(socket(AF_INET, SOCK_STREAM, 0)), &addr.sa, addr.len));
	send_text(partial, "Host: a\r\n\r\n");
	EXPECT_HAS(receive_all(partial), "Connection: close\r\n\r\nhello");
	EXPECT_EQ(0, waited.calls);
	fin_exchange_reply(exchange, 200, "late");
	EXPECT_HAS(receive_all(busy), "Connection: close\r\n\r\nlate");
	EXPECT_EQ(0, await_stop());
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
}

TEST_F(server, a_deadline_on_the_stop_cuts_off_what_is_left)
{
	int fd = ask(GET("/x"));
	struct fin_exchange *exchange = await_held();
	fin_op op = fin_http_server_drain(server, record, &waited);

	fin_op_deadline(loop, op, FIN_MS(1));
	EXPECT_EQ(-ETIME, fast_forward_to_end(op));
	EXPECT_STREQ("", receive_all(fd));
	EXPECT_EQ(-ECANCELED, fin_exchange_reply(exchange, 200, NULL));
}

TEST_F(server, it_can_adopt_a_listening_socket)
{
	MUST(fin_http_server_adopt(loop, &server, peer_listen(&addr, "[::1]:0"),
				   FIN_OPTS(fin_http_server_opts, .on_request = on_request)));
	ask(GET("/x"));
	RUN_UNTIL(held);
	EXPECT_STREQ("::1", fin_exchange_peer(held));
	fin_exchange_abort(held);
}

TEST_F(server, a_departure_before_the_watch_is_not_missed)
{
	struct fin_exchange *exchange;

	shutdown(ask(GET("/x")), SHUT_WR);
	exchange = await_held();
	fast_forward(FIN_MS(5));
	MUST(fin_exchange_watch(exchange, NULL, record, &waited));
	EXPECT_EQ(-FIN_EHANGUP, AWAIT(1));
	EXPECT_EQ(-FIN_EHANGUP, fin_exchange_watch(exchange, NULL, record, &waited));
	fin_exchange_abort(exchange);
}

TEST_F(server, a_writer_is_woken_by_a_failure_and_a_closing_server_resets_an_unframed_body)
{
	int fd = ask("GET /x HTTP/1.0\r\n\r\n");
	struct fin_exchange *exchange = await_held();

	MUST(fin_exchange_begin(exchange, RESPONSE(.body_len = FIN_HTTP_UNKNOWN)));
	MUST(fin_exchange_watch(exchange, count_call, NULL, &waited));
	receive_head(fd);
	fin_close(server);
	AWAIT(1);
	EXPECT_EQ(-ECANCELED, fin_exchange_write(exchange, "a", 1));
	fin_exchange_end(exchange);
	receive_all(fd);
	EXPECT_EQ(ECONNRESET, hangup_error);
}

TEST_F(server, a_client_that_sends_on_after_an_early_answer_is_not_reset)
{
	int fd = ask(POST("/") "Content-Length: 999999\r\n\r\n");

	POLL_UNTIL(is_readable(fd));
	for (int i = 0; i < 8; i++) {
		ASSERT_EQ(1, send(fd, "a", 1, MSG_NOSIGNAL));
		fast_forward(FIN_MS(40));
	}
}

TEST_F(server, a_connections_state_lasts_through_its_requests_and_ends_with_it)
{
	struct outcome destroyed = { 0 };
	int fd = ask(GET("/x") GET("/x"));
	struct fin_exchange *exchange = await_held(), *other;

	EXPECT_EQ(0, fin_exchange_set_connection_state(exchange, &destroyed, count_call));
	fin_exchange_reply(exchange, 200, NULL);
	exchange = await_held();
	EXPECT_EQ(&destroyed, fin_exchange_connection_state(exchange));
	ask(GET("/x"));
	other = await_held();
	EXPECT_EQ(NULL, fin_exchange_connection_state(other));
	fin_exchange_abort(other);
	EXPECT_EQ(0, destroyed.calls);

	fin_close(server);
	receive_all(fd);
	RUN_UNTIL(destroyed.calls);
	EXPECT_EQ(NULL, fin_exchange_connection_state(exchange));
	EXPECT_EQ(-ECANCELED, fin_exchange_set_connection_state(exchange, &destroyed, count_call));
	fin_exchange_abort(exchange);
}

TEST_HARNESS_MAIN
