// SPDX-License-Identifier: GPL-2.0
/* The client's side of an upgrade, and both sides together. */
#include <openssl/ssl.h>

#include "certs.h"
#include "scripted.h"

#define SWITCHING "HTTP/1.1 101 Yes\r\nConnection: upgrade\r\n"
#define AGREED	  SWITCHING "Upgrade: CHAT\r\n\r\n"

static struct sink sink;

TEST_F(client, after_a_101_the_stream_is_the_callers_and_the_slot_is_free)
{
	struct fin_stream *stream;
	char protocol[] = "chat";
	int fd;

	REOPEN_POOL(.max_total = 1);
	fd = own(make_idle(OK));
	MUST(START(.upgrade = protocol));
	protocol[0] = 'x';
	EXPECT_HAS(receive_head(fd), "\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n");
	send_text(fd, "HTTP/1.1 103 Soon\r\n\r\n" AGREED "\r\nearly");
	ASSERT_EQ(0, await_answer());
	EXPECT_EQ(101, answer.status);
	EXPECT_EQ(0, stats().leased);
	stream = answer.result.stream;
	own(make_idle(OK));
	EXPECT_EQ(NULL, answer.result.stream);
	fin_close(client);

	send_text(fd, " late");
	shutdown(fd, SHUT_WR);
	MUST(fin_stream_read(stream, collect, &sink));
	RUN_UNTIL(sink.ends);
	EXPECT_STREQ("\r\nearly late", sink.text);
	MUST(fin_stream_write(stream, "bye", 3, NULL, NULL));
	fin_stream_end(stream);
	EXPECT_STREQ("bye", receive_all(fd));
}

TEST_F(client, an_upgraded_stream_has_no_stall_timeout)
{
	REOPEN_CLIENT(.stall_timeout_ns = FIN_MS(10));
	MUST(START(.upgrade = "chat"));
	own(answer_with(AGREED));
	ASSERT_EQ(0, await_answer());
	MUST(fin_stream_read(answer.result.stream, collect, &sink));
	/* A stall is measured with the kernel's times. */
	use_real_clock();
	run_for(FIN_MS(50));
	EXPECT_EQ(0, sink.ends);
}

TEST_F(client, a_refused_upgrade_is_a_response_and_its_connection_is_not_reused)
{
	int fd;

	MUST(START(.upgrade = "chat"));
	fd = own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
	EXPECT_STREQ("ok", answer.body);
	EXPECT_EQ(NULL, answer.result.stream);
	EXPECT_STREQ("", receive_all(fd));
}

TEST_F(client, a_101_for_another_protocol_or_with_a_body_is_an_error)
{
	static const char *const responses[] = {
		SWITCHING "\r\n",
		SWITCHING "Upgrade: h2c\r\n\r\n",
		SWITCHING "Upgrade: chat, h2c\r\n\r\n",
		SWITCHING "Upgrade: chat\r\nUpgrade: h2c\r\n\r\n",
		SWITCHING "Upgrade: chat\r\nContent-Length: 1\r\n\r\na",
		SWITCHING "Upgrade: chat\r\nTransfer-Encoding: chunked\r\n\r\n",
		"HTTP/1.1 101 Yes\r\nUpgrade: chat\r\n\r\n",
	};

	for (size_t i = 0; i < COUNT(responses); i++) {
		MUST(START(.upgrade = "chat"));
		own(answer_with(responses[i]));
		EXPECT_EQ(-FIN_EHTTP, await_answer()) TH_LOG("%s", responses[i]);
		EXPECT_EQ(NULL, answer.result.stream);
	}
}

TEST_F(client, an_upgrade_with_a_body_or_a_bad_name_is_refused)
{
	EXPECT_EQ(-EINVAL, START(.upgrade = "chat", .body = "a", .body_len = 1));
	EXPECT_EQ(-EINVAL, START(.upgrade = "chat", .on_writable = count_call));
	EXPECT_EQ(-FIN_EHEADER, START(.upgrade = "a\r\nB: 1"));
	EXPECT_EQ(-FIN_EHEADER,
		  START(.upgrade = "chat", .headers = FIN_HEADERS({ "Upgrade", "x" })));
}

TEST_F(client, without_a_callback_the_upgraded_stream_is_closed)
{
	MUST(fin_http_send(client, FIN_OPTS(fin_http_request, .url = url, .upgrade = "chat"), NULL,
			   NULL));
	EXPECT_STREQ("", receive_all(own(answer_with(AGREED))));
}

static struct fin_http_server *server;
static struct fin_tls *client_tls, *server_tls;
static fin_op last_upgrade;
static int exchanges, streams;

static void end_exchange(void *exchange)
{
	exchanges--;
	fin_exchange_end(exchange);
}

static void greet(void *exchange, struct fin_stream *stream, int error)
{
	CHECK(!stream != !error);
	if (!stream) {
		end_exchange(exchange);
		return;
	}
	fin_on_close(stream, end_exchange, exchange);
	fin_stream_write(stream, "hello", 5, NULL, NULL);
	fin_stream_end(stream);
}

static void accept_chat(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	exchanges++;
	if (random_below(2))
		fin_exchange_read(exchange, NULL, NULL);
	last_upgrade = fin_exchange_upgrade(exchange, "chat", NULL, greet, exchange);
	if (last_upgrade < 0)
		end_exchange(exchange);
}

static void open_both(bool secure)
{
	if (!client_tls) {
		make_certs();
		MUST(fin_tls_new(&client_tls, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem")));
		MUST(fin_tls_new(&server_tls, FIN_OPTS(fin_tls_opts, .cert_file = "server.pem",
						       .flags = FIN_TLS_SERVER)));
	}
	MUST(fin_addr_parse(&backend_addr, "127.0.0.1:0"));
	MUST(fin_http_listen(loop, &server, &backend_addr,
			     FIN_OPTS(fin_http_server_opts, .on_request = accept_chat,
				      .upgrades = "chat", .tls = secure ? server_tls : NULL,
				      .max_connections = 4, .head_timeout_ns = FIN_NEVER)));
	fin_http_server_addr(server, &backend_addr);
	set_url(secure ? "https://127.0.0.1" : "http://127.0.0.1");
	REOPEN_CLIENT(.tls = client_tls);
}

TEST_F(client, both_ends_keep_their_tls_and_do_without_http2)
{
	open_both(true);
	MUST(START(.upgrade = "chat"));
	ASSERT_EQ(0, await_answer());
	EXPECT_STREQ("http/1.1", fin_tls_alpn(answer.result.stream) ?: "-");
	MUST(fin_stream_read(answer.result.stream, collect, &sink));
	RUN_UNTIL(sink.ends);
	EXPECT_STREQ("hello", sink.text);
	EXPECT_EQ(0, sink.end);
	fin_tls_free(client_tls);
	fin_tls_free(server_tls);
}

static void close_at_end(void *stream, const void *data, ssize_t len)
{
	if (len <= 0)
		fin_close(stream);
}

static void take_stream(void *pending, const struct fin_http_result *result)
{
	--*(int *)pending;
	CHECK(!result->stream == (result->error || result->head->status != 101));
	streams += !!result->stream;
	if (result->stream)
		MUST(fin_stream_read(result->stream, close_at_end, result->stream));
}

TEST_F_TIMEOUT(client, seeded_cancels_closes_and_failed_allocations_leave_nothing_behind, 300)
{
	for (int seed = 1; seed <= 6 + rounds(60) || streams <= 6; seed++) {
		int pending = 0;
		fin_op op = 0;

		random_state = seed;
		open_both(seed % 3 == 0);
		fail_allocations(seed % 2 ? 0 : 20);
		for (int steps = 40 + random_below(40); steps; steps--) {
			if (pending < 4) {
				op = fin_http_send(
					client,
					FIN_OPTS(fin_http_request, .url = url, .upgrade = "chat"),
					take_stream, &pending);
				pending += op > 0;
			}
			if (!random_below(8))
				fin_op_cancel(loop, random_below(2) ? op : last_upgrade);
			run_iterations(1);
		}
		fail_allocations(0);
		if (seed % 5 == 0)
			MUST(fin_http_server_drain(server, NULL, NULL));
		rig_reopen(NULL);
		client = NULL;
		last_upgrade = 0;
		ASSERT_EQ(0, pending);
		ASSERT_EQ(0, exchanges);
	}
	fin_tls_free(client_tls);
	fin_tls_free(server_tls);
}

TEST_HARNESS_MAIN
