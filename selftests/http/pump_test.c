// SPDX-License-Identifier: GPL-2.0
/* Pumping a request's body to a file. */
#include "versions.h"

static struct fin_exchange *exchange;
static struct outcome pumped;
static int file;

/* Send @request, pump its body to a new file, and return the connection. */
static int upload(const char *request, uint64_t max_len)
{
	int fd = ask(request);

	exchange = await_held();
	file = own(MUST(open(".", O_RDWR | O_TMPFILE, 0600)));
	pumped = (struct outcome){ 0 };
	MUST(fin_exchange_pump(exchange, file, 0, max_len, record, &pumped));
	return fd;
}

static ssize_t await_pump(void)
{
	RUN_UNTIL(pumped.calls);
	return pumped.result;
}

TEST_F(exchange, chunks_of_any_size_reach_the_file_and_the_next_request_is_served)
{
	static char data[1 << 20];
	int fd = upload(POST("/x") CHUNKED, sizeof(data));

	pattern_fill(data, sizeof(data), 0);
	for (size_t done = 0, len; done < sizeof(data);) {
		const char *at = data + done;
		char line[16];

		len = 1 + random_below(random_below(2) ? 100 : 200000);
		len = len < sizeof(data) - done ? len : sizeof(data) - done;
		done += len;
		sprintf(line, "%zx\r\n", len);
		send_text(fd, line);
		POLL_UNTIL(send_some(fd, &at, &len));
		send_text(fd, "\r\n");
	}
	send_text(fd, "0\r\n\r\n" GET("/"));
	ASSERT_EQ(sizeof(data), await_pump());
	ASSERT_EQ(sizeof(data), pread(file, data, sizeof(data), 0));
	EXPECT_TRUE(pattern_matches(data, sizeof(data), 0));
	fin_exchange_reply(exchange, 204, NULL);
	EXPECT_HAS(receive_until(fd, "hello"), " 204 ");
}

TEST_F(exchange, an_empty_body_has_length_zero)
{
	upload(GET("/x"), 0);
	EXPECT_EQ(0, await_pump());
	fin_exchange_abort(exchange);
}

TEST_F(exchange, a_body_that_is_cut_short_is_an_error)
{
	const char *const cases[] = { POST("/x") "Content-Length: 4\r\n\r\nabc",
				      POST("/x") CHUNKED "3\r\nabc\r\n" };

	for (size_t i = 0; i < COUNT(cases); i++) {
		shutdown(upload(cases[i], UINT64_MAX), SHUT_WR);
		EXPECT_EQ(-FIN_EHANGUP, await_pump());
		fin_exchange_abort(exchange);
	}
}

TEST_F(exchange, a_length_beyond_the_limit_is_refused_without_100_continue)
{
	int fd = ask(POST("/x") "Expect: 100-continue\r\nContent-Length: 4\r\n\r\n");

	exchange = await_held();
	EXPECT_EQ(-EMSGSIZE, fin_exchange_pump(exchange, STDOUT_FILENO, 0, 3, NULL, NULL));
	EXPECT_EQ(-EBADF, fin_exchange_pump(exchange, -1, 0, 4, NULL, NULL));
	fin_exchange_reply(exchange, 413, NULL);
	EXPECT_HAS(receive_head(fd), " 413 ");
}

TEST_F(exchange, the_handler_can_answer_chunks_that_pass_the_limit)
{
	int fd = upload(POST("/x") CHUNKED "9\r\n123456789\r\n", 3);

	EXPECT_EQ(-EMSGSIZE, await_pump());
	EXPECT_EQ(3, lseek(file, 0, SEEK_END));
	fin_exchange_reply(exchange, 413, NULL);
	EXPECT_HAS(receive_head(fd), " 413 ");
}

TEST_F(exchange, ending_the_exchange_cancels_the_pump)
{
	int fd = upload(POST("/x") "Content-Length: 4\r\n\r\nab", 4);

	run_iterations(2);
	fin_exchange_reply(exchange, 403, NULL);
	EXPECT_EQ(-ECANCELED, await_pump());
	send_text(fd, "cd" GET("/"));
	EXPECT_HAS(receive_until(fd, "hello"), " 403 ");
}

static void abort_exchange(void *ctx, ssize_t result)
{
	record(&pumped, result);
	fin_exchange_abort(ctx);
}

TEST_F(exchange, closing_the_loop_cancels_the_pump)
{
	ask(POST("/x") "Content-Length: 4\r\n\r\nab");
	exchange = await_held();
	file = own(MUST(open("file", O_WRONLY | O_CREAT, 0600)));
	MUST(fin_exchange_pump(exchange, file, 0, 4, abort_exchange, exchange));
	rig_close_loop();
	EXPECT_EQ(-ECANCELED, pumped.result);
}

TEST_HARNESS_MAIN
