// SPDX-License-Identifier: GPL-2.0
/* The policy for overload: our own stalls, stalled readers, long-lived exchanges and socket buffers. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "served.h"

#define WEBSOCKET "GET /ws HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"

TEST_F(server, a_stall_of_its_own_counts_against_no_client)
{
	int complete[50], halfway, uploading;

	for (size_t i = 0; i < COUNT(complete); i++)
		complete[i] = ask(i % 2 ? "GET / HT" : "");
	halfway = ask("GET / HT");
	uploading = ask(POST("/echo") "Content-Length: 4\r\n\r\nbo");
	pass_time(FIN_MS(500));
	for (size_t i = 0; i < COUNT(complete); i++)
		send_text(complete[i], i % 2 ? "TP/1.1\r\nHost: a\r\n\r\n" : GET("/"));
	skip_time(FIN_SEC(100));
	pass_time(FIN_SEC(1));
	for (size_t i = 0; i < COUNT(complete); i++)
		EXPECT_HAS(receive_head(complete[i]), "200 OK");
	send_text(halfway, "TP/1.1\r\nHost: a\r\n\r\n");
	send_text(uploading, "dy");
	EXPECT_HAS(receive_head(halfway), "200 OK");
	EXPECT_HAS(receive_head(uploading), "200 OK");
}

/* Returns a client that is being sent a file of @size bytes, and has read none. */
static int begin_download(off_t size)
{
	int file = MUST(open("file", O_RDWR | O_CREAT, 0600)), fd = ask(GET("/x"));

	MUST(ftruncate(file, size));
	MUST(fin_exchange_respond_file(await_held(), FIN_OPTS(fin_http_response, .body_len = size),
				       file, 0));
	POLL_UNTIL(is_readable(fd));
	return fd;
}

static bool is_cut(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, 0);
}

/* Returns a client whose socket has been filled with the start of a response. */
static int stall_reader(struct fin_exchange **exchange)
{
	static const char piece[32 << 10];
	int fd = ask(GET("/x"));

	*exchange = await_held();
	MUST(fin_exchange_begin(*exchange, FIN_OPTS(fin_http_response, .body_len = 1 << 28)));
	while (!fin_exchange_write(*exchange, piece, sizeof(piece)))
		run_iterations(3);
	return fd;
}

/* A Unix socket is full at once, where TCP would take real time to stop. */
TEST_F(server, the_reader_that_has_been_stalled_for_longest_gives_way)
{
	struct fin_exchange *exchanges[2];
	int older, newer, fd;

	REOPEN_SERVER(.max_connections = 2);
	MUST(fin_addr_parse(&addr, "unix:socket"));
	MUST(fin_http_server_listen(server, &addr, NULL));
	older = stall_reader(&exchanges[0]);
	pass_time(FIN_SEC(5));
	newer = stall_reader(&exchanges[1]);
	pass_time(FIN_SEC(15));
	EXPECT_FALSE(is_cut(older));
	fd = ask(GET("/"));
	pass_time(FIN_MS(300));
	receive_until(fd, "hello");
	EXPECT_TRUE(is_cut(older));
	EXPECT_FALSE(is_cut(newer));
	fin_exchange_abort(exchanges[0]);
	fin_exchange_abort(exchanges[1]);
}

TEST_F(server, a_reader_gives_way_even_if_the_kernel_has_its_whole_response)
{
	int stalled, fd;

	REOPEN_SERVER(.max_connections = 1, .idle_timeout_ns = FIN_NEVER,
		      .write_timeout_ns = FIN_NEVER);
	stalled = own(MUST(socket(AF_INET, SOCK_STREAM, 0)));
	MUST(setsockopt(stalled, SOL_SOCKET, SO_RCVBUF, &(int){ 1024 }, sizeof(int)));
	MUST(connect(stalled, &addr.sa, addr.len));
	send_text(stalled, GET("/x"));
	MUST(fin_exchange_respond(
		await_held(),
		FIN_OPTS(fin_http_response, .body = (char[8 << 10]){ 0 }, .body_len = 8 << 10)));
	RUN_UNTIL(summaries);
	fd = ask(GET("/"));
	pass_time(FIN_MS(1500));
	EXPECT_FALSE(is_readable(fd));
	/* The kernel moves a few more bytes in real time, and each time the wait begins again. */
	while (!is_readable(fd))
		pass_time(FIN_SEC(1));
	receive_until(fd, "hello");
	EXPECT_TRUE(is_cut(stalled));
}

static bool is_full(int fd)
{
	return !poll(&(struct pollfd){ .fd = MUST(other_end_of(fd)), .events = POLLOUT }, 1, 0);
}

static int held_by_kernel(int fd)
{
	int bytes;

	MUST(ioctl(MUST(other_end_of(fd)), SIOCOUTQ, &bytes));
	return bytes;
}

long __sysconf(int name); /* libc's other name for it */

/* The budget follows the machine's memory, so that is 8 GiB here. The sanitizers ask before they start. */
__attribute__((no_sanitize("address", "thread"))) long sysconf(int name)
{
	return name == _SC_PHYS_PAGES ? (8L << 30) / getpagesize() : __sysconf(name);
}

TEST_F(server, a_stalled_client_holds_a_mebibyte_at_most_and_less_among_many)
{
	int clients[200];

	for (size_t i = 0; i < COUNT(clients); i++)
		clients[i] = begin_download(1 << 28);
	/* The kernel takes real time to fill a socket. */
	for (size_t i = 0; i < COUNT(clients); i++)
		POLL_UNTIL(is_full(clients[i]));
	for (size_t i = 0; i < COUNT(clients); i++)
		ASSERT_LT(held_by_kernel(clients[i]), 1280 << 10);
	EXPECT_LT(held_by_kernel(clients[COUNT(clients) - 1]), 400 << 10);
}

static void keep_upgraded(void *ctx, struct fin_stream *stream, int error)
{
	*(struct fin_stream **)ctx = stream;
}

static fin_op upgrade(struct fin_exchange *exchange, struct fin_stream **stream)
{
	return fin_exchange_upgrade(exchange, "websocket", NULL, keep_upgraded, stream);
}

TEST_F(server, upgraded_connections_take_most_places_and_never_all)
{
	struct fin_stream *streams[8] = { 0 };
	struct fin_exchange *exchanges[8];

	REOPEN_SERVER(.max_connections = 8, .upgrades = "websocket");
	for (size_t i = 0; i < 7; i++) {
		ask(WEBSOCKET);
		MUST(upgrade(exchanges[i] = await_held(), &streams[i]));
		RUN_UNTIL(streams[i]);
	}
	ask(WEBSOCKET);
	exchanges[7] = await_held();
	EXPECT_EQ(-EBUSY, upgrade(exchanges[7], &streams[7]));
	fin_close(streams[0]);
	fin_exchange_end(exchanges[0]);
	MUST(upgrade(exchanges[7], &streams[7]));
	receive_until(ask(GET("/")), "hello");
	for (size_t i = 1; i < COUNT(exchanges); i++)
		fin_exchange_end(exchanges[i]);
}

TEST_F(server, uploads_that_trickle_at_the_least_rate_cannot_keep_all_places)
{
	static char piece[101];
	int uploads[8], fd = -1, cut = 0;

	REOPEN_SERVER(.max_connections = 8);
	memset(piece, 'a', sizeof(piece) - 1);
	for (size_t i = 0; i < COUNT(uploads); i++)
		uploads[i] = ask(POST("/echo") "Content-Length: 999999\r\n\r\n");
	for (int round = 0; round < 100; round++) {
		for (size_t i = 0; i < COUNT(uploads); i++)
			send_text(uploads[i], piece);
		pass_time(FIN_MS(100));
		if (round == 50)
			fd = ask(GET("/"));
	}
	receive_until(fd, "hello");
	for (size_t i = 0; i < COUNT(uploads); i++)
		cut += is_cut(uploads[i]);
	EXPECT_EQ(1, cut);
}

TEST_F(server, an_upload_that_its_handler_holds_up_does_not_give_way)
{
	struct fin_exchange *exchanges[2];
	int uploads[2];

	REOPEN_SERVER(.max_connections = 2);
	for (size_t i = 0; i < COUNT(uploads); i++) {
		uploads[i] = ask(POST("/x") "Content-Length: 99\r\n\r\nbody");
		exchanges[i] = await_held();
	}
	ask(GET("/"));
	pass_time(FIN_SEC(5));
	for (size_t i = 0; i < COUNT(uploads); i++) {
		EXPECT_FALSE(is_readable(uploads[i]));
		fin_exchange_abort(exchanges[i]);
	}
}

TEST_F(server, a_client_that_was_never_asked_for_its_body_gets_a_slow_response_whole)
{
	int fd = ask(POST("/x") "Content-Length: 4\r\nExpect: 100-continue\r\n\r\n");
	struct fin_exchange *exchange = await_held();

	MUST(fin_exchange_begin(exchange, FIN_OPTS(fin_http_response, .body_len = 6)));
	MUST(fin_exchange_read(exchange, NULL, NULL));
	for (int i = 0; i < 5; i++) {
		pass_time(FIN_SEC(10));
		ASSERT_EQ(0, fin_exchange_write(exchange, "a", 1));
	}
	send_text(fd, "bo");
	pass_time(FIN_SEC(1));
	EXPECT_EQ(0, fin_exchange_write(exchange, "b", 1));
	fin_exchange_end(exchange);
	receive_until(fd, "aaaaab");
}

TEST_F(server, at_a_stop_a_silent_response_of_unknown_length_is_cut_and_that_is_no_failure)
{
	struct outcome failure = { 0 };
	int fd = ask(GET("/x"));

	RUN_UNTIL(held);
	MUST(fin_exchange_watch(held, NULL, record, &failure));
	MUST(fin_exchange_begin(held, FIN_OPTS(fin_http_response, .body_len = FIN_HTTP_UNKNOWN)));
	MUST(fin_http_server_drain(server, record, &waited));
	for (int i = 0; i < 4; i++) {
		pass_time(FIN_SEC(3));
		ASSERT_EQ(0, fin_exchange_write(held, "a", 1));
	}
	pass_time(FIN_SEC(6));
	EXPECT_EQ(-FIN_ECLOSED, failure.result);
	fin_exchange_end(held);
	EXPECT_EQ(NULL, strstr(receive_all(fd), "0\r\n\r\n"));
	EXPECT_EQ(0, await_stop());
}

TEST_HARNESS_MAIN
