// SPDX-License-Identifier: GPL-2.0
/* How the server shares itself among clients: the limit on connections, slow bodies, and a stop. */
#include "served.h"

static bool is_answered(int fd)
{
	return is_readable(fd) && strstr(receive_until(fd, "hello"), "200 OK");
}

/* Ask on a new connection, and give the server @span_ns to make room for it. */
static int ask_and_wait(uint64_t span_ns)
{
	int fd = ask(GET("/"));

	fast_forward(span_ns);
	return fd;
}

TEST_F(server, by_default_as_many_are_let_in_as_can_each_open_a_file)
{
	static struct fin_exchange *exchanges[100];
	int count = 0, clients[100];

	for (size_t i = 0; i < COUNT(clients); i++)
		clients[i] = own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	limit_fds(60);
	REOPEN_SERVER(0);
	for (size_t i = 0; i < COUNT(clients); i++) {
		MUST(connect(clients[i], &addr.sa, addr.len));
		send_text(clients[i], GET("/x"));
		run_iterations(8);
		if (held)
			exchanges[count++] = await_held();
	}
	EXPECT_GT(count, 15);
	while (count--) {
		int fd = open("/dev/null", O_RDONLY);

		EXPECT_GE(fd, 0);
		fin_exchange_respond_file(exchanges[count], NULL, fd, 0);
	}
	fin_close(server);
}

TEST_F(server, at_the_limit_the_longest_idle_gives_way_and_no_other)
{
	int older, newer, busy;
	struct fin_exchange *exchange;

	REOPEN_SERVER(.max_connections = 3);
	busy = ask(GET("/x"));
	exchange = await_held();
	receive_until(older = ask(GET("/")), "hello");
	receive_until(newer = ask(GET("/")), "hello");
	receive_until(ask_and_wait(FIN_MS(400)), "hello");
	EXPECT_STREQ("", receive_all(older));
	send_text(newer, GET("/"));
	receive_until(newer, "hello");
	fin_exchange_reply(exchange, 200, "late");
	receive_until(busy, "late");
}

TEST_F(server, a_slow_head_gives_way_when_none_is_idle)
{
	int slow;

	REOPEN_SERVER(.max_connections = 1, .head_timeout_ns = FIN_NEVER);
	slow = ask("GET / HT");
	receive_until(ask_and_wait(FIN_MS(1200)), "hello");
	EXPECT_STREQ("", receive_all(slow));
}

TEST_F(server, a_busy_connection_is_told_to_close_while_another_waits)
{
	struct fin_exchange *exchange;
	int busy, waiting;

	REOPEN_SERVER(.max_connections = 1);
	busy = peer_connect(&addr);
	send_text(busy, GET("/x"));
	exchange = await_held();
	waiting = ask(GET("/"));
	run_iterations(8);
	EXPECT_FALSE(is_answered(waiting));
	fin_exchange_reply(exchange, 200, "late");
	EXPECT_HAS(receive_all(busy), "Connection: close\r\n\r\nlate");
	close(busy);
	EXPECT_HAS(receive_until(waiting, "hello"), "Connection: keep-alive");
}

TEST_F(server, a_client_that_is_signing_in_keeps_its_connection_for_three_steps_while_another_waits)
{
	const struct fin_http_header *challenge = FIN_HEADERS({ "WWW-Authenticate", "NTLM YQ==" });
	int busy;

	REOPEN_SERVER(.max_connections = 1);
	/* With its requests sent ahead it is never idle, so only a response can end it. */
	busy = ask(GET("/x") GET("/x") GET("/x") GET("/x"));
	RUN_UNTIL(held);
	ask(GET("/"));
	run_iterations(8);
	for (int step = 1; step <= 4; step++) {
		MUST(fin_exchange_respond(await_held(), FIN_OPTS(fin_http_response, .status = 401,
								 .headers = challenge)));
		ASSERT_EQ(step == 4, strstr(receive_head(busy), "Connection: close") != NULL);
	}
}

TEST_F(server, closing_it_closes_those_that_wait_too)
{
	int waiting;

	REOPEN_SERVER(.max_connections = 1);
	ask(GET("/x"));
	RUN_UNTIL(held);
	waiting = ask("");
	run_iterations(5);
	fin_close(server);
	EXPECT_STREQ("", receive_all(waiting));
	fin_exchange_abort(held);
}

static bool send_one_byte(int fd)
{
	send(fd, "a", 1, MSG_NOSIGNAL);
	run_iterations(2);
	/* A timeout takes two rounds of timers. */
	advance_clock(FIN_MS(10));
	advance_clock(FIN_MS(10));
	return is_readable(fd);
}

TEST_F(server, a_body_below_the_least_rate_gets_408_however_fast_it_began)
{
	static char start[100000];
	int fd, drops = 0;

	REOPEN_SERVER(.body_timeout_ns = FIN_MS(300));
	fd = ask(POST("/echo") "Content-Length: 999999\r\n\r\n");
	send_text(fd, memset(start, 'a', sizeof(start) - 1));
	while (drops < 200 && !send_one_byte(fd))
		drops++;
	ASSERT_LT(drops, 200);
	EXPECT_HAS(receive_head(fd), "HTTP/1.1 408");
}

TEST_F(server, at_the_limit_a_body_far_below_the_least_rate_gives_way)
{
	int slow, waiting, drops = 0;

	REOPEN_SERVER(.max_connections = 1, .body_timeout_ns = FIN_SEC(1000));
	slow = ask(POST("/echo") "Content-Length: 999999\r\n\r\n");
	RUN_UNTIL(requests);
	waiting = ask(GET("/"));
	while (drops < 400 && !send_one_byte(slow))
		drops++;
	ASSERT_LT(drops, 400);
	receive_until(waiting, "hello");
	EXPECT_EQ(2, requests);
}

TEST_F(server, a_body_at_the_least_rate_may_take_longer_than_the_timeout)
{
	int fd;

	REOPEN_SERVER(.body_timeout_ns = FIN_SEC(1), .min_body_rate = 1);
	fd = ask(POST("/echo") "Content-Length: 60\r\n\r\n");
	for (int i = 0; i < 60; i++)
		send_one_byte(fd);
	EXPECT_HAS(receive_head(fd), "HTTP/1.1 200");
}

TEST_F(server, a_stop_answers_connections_that_have_yet_to_ask_even_those_in_the_backlog)
{
	int accepted = ask(""), in_backlog;

	run_iterations(3);
	in_backlog = ask("");
	MUST(fin_http_server_drain(server, record, &waited));
	fast_forward(FIN_MS(200));
	send_text(accepted, GET("/"));
	send_text(in_backlog, GET("/"));
	EXPECT_HAS(receive_all(accepted), "Connection: close\r\n\r\nhello");
	EXPECT_HAS(receive_all(in_backlog), "Connection: close\r\n\r\nhello");
	EXPECT_EQ(0, await_stop());
}

TEST_F(server, a_stop_answers_the_request_behind_a_response_that_said_keep_alive)
{
	int fd = ask(GET("/x") GET("/"));
	struct fin_exchange *exchange = await_held();

	fin_exchange_reply(exchange, 200, "first");
	MUST(fin_http_server_drain(server, record, &waited));
	EXPECT_HAS(receive_until(fd, "first"), "Connection: keep-alive");
	EXPECT_HAS(receive_all(fd), "Connection: close\r\n\r\nhello");
	EXPECT_EQ(0, await_stop());
}

TEST_F(server, a_stop_at_the_limit_answers_a_backlog_larger_than_the_descriptors)
{
	struct fin_exchange *exchange;
	int clients[20];

	REOPEN_SERVER(.max_connections = 1);
	for (size_t i = 0; i < COUNT(clients); i++)
		clients[i] = ask(i ? GET("/") : GET("/x"));
	exchange = await_held();
	run_iterations(8);
	limit_fds(5);
	MUST(fin_http_server_drain(server, record, &waited));
	EXPECT_EQ(-FIN_ECLOSED, fin_http_server_drain(server, NULL, NULL));
	fin_exchange_reply(exchange, 200, "hello");
	for (size_t i = 0; i < COUNT(clients); i++) {
		ASSERT_NE(NULL, strstr(receive_all(clients[i]), "Connection: close\r\n\r\nhello"));
		shutdown(clients[i], SHUT_WR);
	}
	EXPECT_EQ(0, await_stop());
}

TEST_F(server, a_deadline_on_the_stop_is_no_error_if_it_cuts_no_request)
{
	fin_op op;

	ask("");
	run_iterations(3);
	op = fin_http_server_drain(server, record, &waited);
	fin_op_deadline(loop, op, FIN_MS(1));
	EXPECT_EQ(0, fast_forward_to_end(op));
}

TEST_F(server, at_the_limit_a_client_that_has_stopped_reading_gives_way)
{
	int file = MUST(open("file", O_RDWR | O_CREAT, 0600)), waiting;

	MUST(ftruncate(file, 1 << 30));
	REOPEN_SERVER(.max_connections = 1);
	ask(GET("/x"));
	MUST(fin_exchange_respond_file(await_held(),
				       FIN_OPTS(fin_http_response, .body_len = 1 << 30), file, 0));
	/* Only the kernel knows for how long no bytes have left. */
	use_real_clock();
	waiting = ask(GET("/"));
	RUN_UNTIL(requests == 2);
	receive_until(waiting, "hello");
}

TEST_HARNESS_MAIN
