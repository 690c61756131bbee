// SPDX-License-Identifier: GPL-2.0
/* A server with sockets that it was given, and what a stop does to their backlogs. */
#include "served.h"

/* Give the server a copy of a new socket, which becomes the one that ask() connects to. */
static int add_socket(enum fin_drain_mode mode)
{
	int fd = own(socket(AF_INET, SOCK_STREAM, 0));

	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	CHECK(!bind(fd, &addr.sa, addr.len) && !listen(fd, 16));
	CHECK(!getsockname(fd, &addr.sa, &addr.len));
	MUST(fin_http_server_add_socket(server, dup(fd), mode));
	return fd;
}

/* One request is held, and one connection waits, so the socket is paused with one in its backlog. */
static struct fin_exchange *fill_server(void)
{
	struct fin_exchange *exchange;

	shutdown(ask(GET("/held")), SHUT_WR);
	shutdown(ask(GET("/")), SHUT_WR);
	ask(GET("/"));
	exchange = await_held();
	run_iterations(3);
	return exchange;
}

TEST_F(server, unreferenced_it_answers_but_lets_the_loop_end)
{
	fin_unref(server);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_NOWAIT));
	add_socket(FIN_DRAIN_NOTHING);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_NOWAIT));
	fin_ref(server);
	EXPECT_LT(0, fin_loop_run(loop, FIN_RUN_NOWAIT));
	fin_unref(server);
	ask(GET("/"));
	RUN_UNTIL(requests);
}

TEST_F(server, a_stop_can_leave_the_backlog_of_a_socket)
{
	struct outcome stop = { 0 };
	struct fin_exchange *exchange;
	int fd;

	REOPEN_SERVER(.max_connections = 1);
	fd = add_socket(FIN_DRAIN_NOTHING);
	exchange = fill_server();
	MUST(fin_http_server_drain(server, record, &stop));
	EXPECT_EQ(-FIN_ECLOSED, fin_http_server_add_socket(server, fd, FIN_DRAIN_NOTHING));
	fin_exchange_reply(exchange, 200, NULL);
	RUN_UNTIL(stop.calls);
	EXPECT_EQ(0, stop.result);
	EXPECT_EQ(2, requests);
	EXPECT_LE(0, own(accept(fd, NULL, NULL)));
}

TEST_F(server, a_paced_stop_ends_if_another_takes_the_backlog)
{
	struct outcome stop = { 0 };
	struct fin_exchange *exchange;
	int fd;

	REOPEN_SERVER(.max_connections = 1);
	fd = add_socket(FIN_DRAIN_PACED);
	exchange = fill_server();
	MUST(fin_http_server_drain(server, record, &stop));
	EXPECT_LE(0, own(accept(fd, NULL, NULL)));
	fin_exchange_reply(exchange, 200, NULL);
	RUN_UNTIL(stop.calls);
	EXPECT_EQ(0, stop.result);
}

TEST_F(server, one_with_no_socket_stops_at_once)
{
	fin_close(server);
	MUST(fin_http_server_new(loop, &server,
				 FIN_OPTS(fin_http_server_opts, .on_request = on_request)));
	EXPECT_EQ(-ENOTSOCK,
		  fin_http_server_add_socket(server, own(open("/", O_RDONLY)), FIN_DRAIN_PACED));
	EXPECT_EQ(0, AWAIT(fin_http_server_drain(server, record, &waited)));
}

TEST_HARNESS_MAIN
