// SPDX-License-Identifier: GPL-2.0
/* The server's side of an upgrade. */
#include "served.h"

#define ASKING	"Host: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: h2c, Chat\r\n"
#define UPGRADE "GET /x HTTP/1.1\r\n" ASKING "\r\n"

static struct outcome upgraded;
static struct sink sink;

static fin_op start_upgrade(struct fin_exchange *exchange)
{
	upgraded = (struct outcome){ 0 };
	return fin_exchange_upgrade(exchange, "chat", FIN_HEADERS({ "A", "1" }), record_stream,
				    &upgraded);
}

static struct fin_exchange *upgrade_next(void)
{
	struct fin_exchange *exchange = await_held();

	MUST(start_upgrade(exchange));
	RUN_UNTIL(upgraded.calls);
	CHECK(upgraded.stream);
	return exchange;
}

TEST_F(server, the_stream_begins_with_what_followed_the_head_and_outlasts_the_server)
{
	int fd;

	REOPEN_SERVER(.upgrades = "x/1, chat");
	fd = ask(GET("/") UPGRADE "\r\nearly");
	fin_exchange_end(upgrade_next());
	receive_until(fd, "hello");
	EXPECT_STREQ(
		"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: chat\r\nA: 1\r\n\r\n",
		receive_head(fd));
	EXPECT_EQ(101, summary.status);
	EXPECT_EQ(0, summary.error);
	EXPECT_EQ(0, AWAIT(fin_http_server_drain(server, record, &waited)));

	send_text(fd, " late");
	shutdown(fd, SHUT_WR);
	MUST(fin_stream_read(upgraded.stream, collect, &sink));
	RUN_UNTIL(sink.ends);
	EXPECT_STREQ("\r\nearly late", sink.text);
	MUST(fin_stream_write(upgraded.stream, "bye", 3, NULL, NULL));
	fin_stream_end(upgraded.stream);
	EXPECT_STREQ("bye", receive_all(fd));
}

TEST_F(server, a_half_close_before_the_101_reaches_the_stream)
{
	REOPEN_SERVER(.upgrades = "chat");
	shutdown(ask(UPGRADE), SHUT_WR);
	RUN_UNTIL(held);
	run_iterations(5);
	fin_exchange_end(upgrade_next());
	MUST(fin_stream_read(upgraded.stream, collect, &sink));
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(0, sink.end);
}

TEST_F(server, what_follows_a_refused_upgrade_is_not_a_request)
{
	int fd;

	REOPEN_SERVER(.upgrades = "chat");
	fd = ask(UPGRADE GET("/"));
	fin_exchange_reply(await_held(), 403, NULL);
	EXPECT_HAS(receive_all(fd), "Connection: close\r\n");
	EXPECT_EQ(1, requests);
}

TEST_F(server, a_request_with_a_body_or_that_does_not_ask_properly_cannot_be_upgraded)
{
	static const char *const asked[] = {
		"GET /x HTTP/1.1\r\n" ASKING "Content-Length: 1\r\n\r\na",
		"GET /x HTTP/1.1\r\n" ASKING CHUNKED "0\r\n\r\n",
		"GET /x HTTP/1.0\r\n" ASKING "\r\n",
		"GET /x HTTP/1.1\r\nHost: a\r\nUpgrade: chat\r\n\r\n",
	};

	REOPEN_SERVER(.upgrades = "chat");
	for (size_t i = 0; i < COUNT(asked); i++) {
		int fd = ask(asked[i]);
		struct fin_exchange *exchange = await_held();

		EXPECT_EQ(-EINVAL, start_upgrade(exchange));
		MUST(fin_exchange_reply(exchange, 400, NULL));
		EXPECT_HAS(receive_all(fd), "HTTP/1.1 400");
	}
}

TEST_F(server, a_protocol_that_the_server_does_not_list_is_ignored)
{
	for (int lists_another = 0; lists_another < 2; lists_another++) {
		struct fin_exchange *exchange;
		int fd;

		REOPEN_SERVER(.upgrades = lists_another ? "websocket" : NULL);
		fd = ask(UPGRADE GET("/"));
		exchange = await_held();
		EXPECT_EQ(-EINVAL, start_upgrade(exchange));
		MUST(fin_exchange_reply(exchange, 404, NULL));
		EXPECT_HAS(receive_until(fd, "hello"), "HTTP/1.1 404");
	}
}

TEST_F(server, a_bad_list_of_protocols_or_headers_is_refused)
{
	static const char *const lists[] = { "", "a,", "a b", "a/", "a\r\nB: 1" };
	struct fin_exchange *exchange;
	struct fin_http_server *other;
	struct fin_addr any;

	MUST(fin_addr_parse(&any, "127.0.0.1:0"));
	for (size_t i = 0; i < COUNT(lists); i++) {
		EXPECT_EQ(-EINVAL,
			  fin_http_listen(loop, &other, &any,
					  FIN_OPTS(fin_http_server_opts, .on_request = on_request,
						   .upgrades = lists[i])));
	}
	REOPEN_SERVER(.upgrades = "chat");
	ask(UPGRADE);
	exchange = await_held();
	EXPECT_EQ(-FIN_EHEADER,
		  fin_exchange_upgrade(exchange, "chat", FIN_HEADERS({ "Upgrade", "h2c" }), NULL,
				       NULL));
	fin_exchange_abort(exchange);
}

TEST_F(server, an_upgraded_connection_keeps_its_place_until_the_exchange_ends)
{
	struct fin_exchange *exchange;
	int fd;

	REOPEN_SERVER(.upgrades = "chat", .max_connections = 1);
	ask(UPGRADE);
	exchange = upgrade_next();
	fd = ask(GET("/"));
	fast_forward(FIN_SEC(3));
	EXPECT_EQ(1, requests);
	EXPECT_FALSE(fin_is_closing(upgraded.stream));
	EXPECT_STREQ("/x", held_head->target);
	fin_exchange_end(exchange);
	receive_until(fd, "hello");
}

TEST_F(server, an_upgrade_that_is_interrupted_reports_once)
{
	for (int how = 0; how < 3; how++) {
		struct fin_exchange *exchange;
		fin_op op;
		int fd;

		REOPEN_SERVER(.upgrades = "chat");
		fd = ask(UPGRADE "early");
		exchange = await_held();
		op = start_upgrade(exchange);
		if (how == 0)
			fin_op_cancel(loop, op);
		if (how == 1) {
			fin_close(server);
			server = NULL;
		}
		if (how == 2)
			fin_exchange_abort(exchange);
		receive_all(fd);
		RUN_UNTIL(upgraded.calls);
		EXPECT_EQ(1, upgraded.calls);
		EXPECT_EQ(how == 2 ? -ECONNABORTED : -ECANCELED, upgraded.result);
		if (how != 2)
			fin_exchange_end(exchange);
	}
}

TEST_HARNESS_MAIN
