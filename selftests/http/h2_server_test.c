// SPDX-License-Identifier: GPL-2.0
/* HTTP/2 in the server: how it is chosen, and a handler's calls on a stream. */
#include "certs.h"
#include "h2_served.h"

TEST_F(h2, a_client_that_begins_with_the_preface_is_served)
{
	struct reply *reply = fetch(new_peer(), H2_GET("/"));

	EXPECT_EQ(200, reply->status);
	EXPECT_STREQ("hello", reply->body);
	EXPECT_HAS(reply->fields, "|date=");
	EXPECT_HAS(reply->fields, "|content-length=5|");
}

TEST_F(h2, the_preface_and_the_frames_may_come_a_byte_at_a_time)
{
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, 0, H2_POST("/echo"));

	put_text(peer, reply, END, "body");
	for (size_t i = 0; i < peer->out_len; i++) {
		CHECK(send(peer->fd, peer->out + i, 1, 0) == 1);
		run_iterations(2);
	}
	peer->out_len = 0;
	EXPECT_STREQ("body", await_reply(reply)->body);
}

TEST_F(h2, a_request_of_http1_may_begin_as_the_preface_does)
{
	const char *const methods[] = { "P", "PUT", "PROPFIND", "PRI", "PRINT" };

	for (size_t i = 0; i < COUNT(methods); i++) {
		int fd = ask("");

		send_slowly(fd, methods[i]);
		send_slowly(fd, " /x HTTP/1.1\r\nHost: a\r\n\r\n");
		RUN_UNTIL(held);
		EXPECT_STREQ(methods[i], held_head->method);
		EXPECT_EQ(1, held_head->major_version);
		fin_exchange_abort(await_held());
	}
}

TEST_F(h2, a_preface_that_goes_wrong_is_an_error_of_the_protocol)
{
	struct peer *peer = new_peer();

	peer->out[20] = 'x';
	EXPECT_EQ(NGHTTP2_PROTOCOL_ERROR, await_close(peer));
}

static void pass_to_stream(void *stream, const void *data, ssize_t len)
{
	if (len > 0)
		fin_stream_write_block(stream, memcpy(fin_block_get(loop, len), data, len), len,
				       NULL, NULL);
}

/* Open a server with the list @ours, and a client that offers @theirs. Returns the plain end of that. */
static int connect_securely(const char *ours, const char *theirs, const char **selected)
{
	struct fin_stream *secure, *plain;
	struct fin_tls *tls;
	int fds[2];

	make_certs();
	MUST(fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .cert_file = "server.pem",
					.flags = FIN_TLS_SERVER, .alpn = ours)));
	OPEN_SERVER(.tls = tls);
	fin_tls_free(tls);
	MUST(fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem", .alpn = theirs)));
	MUST(fin_stream_adopt(loop, &secure, peer_connect(&addr)));
	MUST(AWAIT(fin_tls_start(secure, tls, "localhost", record, &waited)));
	fin_tls_free(tls);
	*selected = fin_tls_alpn(secure);
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	MUST(fin_stream_adopt(loop, &plain, fds[0]));
	MUST(fin_stream_read(plain, pass_to_stream, secure));
	MUST(fin_stream_read(secure, pass_to_stream, plain));
	return fds[1];
}

TEST_F(h2, tls_selects_it_by_default)
{
	const char *selected;
	struct peer *peer = peer_on(connect_securely(NULL, "http/1.1,h2", &selected));
	struct reply *reply = put_request(peer, END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	EXPECT_STREQ("h2", selected);
	EXPECT_TRUE(fin_exchange_is_secure(exchange));
	respond_with_pattern(exchange, 300000);
	EXPECT_EQ(300000, await_reply(reply)->len);
	EXPECT_FALSE(reply->is_garbled);
}

TEST_F(h2, a_list_of_protocols_without_it_turns_it_off)
{
	const char *selected;
	int fd = own(connect_securely("http/1.1", "h2,http/1.1", &selected));

	EXPECT_STREQ("http/1.1", selected);
	send_text(fd, NGHTTP2_CLIENT_MAGIC);
	EXPECT_HAS(receive_head(fd), "HTTP/1.1 505");
}

TEST_F(h2, a_head_has_a_host_and_one_cookie)
{
	put_request(new_peer(), END, H2_GET("/\xc3\xa9?q") "|cookie=a=1|x= y\t|cookie=|cookie=b=2");
	TALK_UNTIL(held);
	EXPECT_EQ(2, held_head->major_version);
	EXPECT_STREQ("/%C3%A9?q", held_head->target);
	EXPECT_STREQ("a", held_head->host);
	EXPECT_EQ(0, held_head->length);
	ASSERT_EQ(3, held_head->nr_headers);
	EXPECT_STREQ("y", held_head->headers[0].value);
	EXPECT_STREQ("a=1; b=2", held_head->headers[1].value);
	EXPECT_STREQ("host", held_head->headers[2].name);
	EXPECT_EQ(NULL, held_head->headers[3].name);
	fin_exchange_abort(held);
}

TEST_F(h2, a_host_may_stand_for_the_authority_or_repeat_it)
{
	struct peer *peer = new_peer();

	EXPECT_EQ(200, fetch(peer, ":method=GET|:scheme=https|:path=/|host=a")->status);
	EXPECT_EQ(200, fetch(peer, H2_GET("/") "|host=A")->status);
}

TEST_F(h2, a_response_leaves_out_what_manages_a_connection)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));
	const struct fin_http_header headers[] = {
		{ "Connection", "keep-alive" }, { "Keep-Alive", "max=1" }, { "X-Mine", "A" }, { 0 }
	};

	MUST(fin_exchange_respond(take_held(), FIN_OPTS(fin_http_response, .headers = headers)));
	EXPECT_HAS(await_reply(reply)->fields, "|x-mine=A|");
	EXPECT_EQ(NULL, strstr(reply->fields, "keep-alive"));
}

TEST_F(h2, a_response_gets_the_headers_of_the_server)
{
	OPEN_SERVER(.headers = (struct fin_http_header[]){ { "Server", "s" }, { 0 } });
	EXPECT_HAS(fetch(new_peer(), H2_GET("/"))->fields, "|server=s|");
}

TEST_F(h2, streams_are_answered_in_any_order)
{
	struct peer *peer = new_peer();
	struct reply *first = put_request(peer, END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	EXPECT_EQ(200, fetch(peer, H2_GET("/"))->status);
	MUST(fin_exchange_reply(exchange, 404, NULL));
	EXPECT_EQ(404, await_reply(first)->status);
}

TEST_F(h2, each_piece_of_a_response_leaves_at_once_and_trailers_end_it)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	BEGIN(exchange, FIN_HTTP_UNKNOWN);
	TALK_UNTIL(reply->status);
	MUST(fin_exchange_write(exchange, "ab", 2));
	TALK_UNTIL(reply->len == 2);
	MUST(fin_exchange_end_with(exchange, (struct fin_http_header[]){ { "Sum", "1" }, { 0 } }));
	EXPECT_HAS(await_reply(reply)->fields, "|sum=1|");
	TALK_UNTIL(summaries);
	EXPECT_EQ(0, summary.error);
	EXPECT_EQ(2, summary.body_bytes);
}

TEST_F(h2, a_head_that_nothing_follows_ends_the_stream_itself)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	BEGIN(exchange, FIN_HTTP_UNKNOWN);
	fin_exchange_end(exchange);
	EXPECT_FALSE(await_reply(reply)->has_data);
}

TEST_F(h2, a_response_ends_with_its_announced_length_and_cannot_exceed_it)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	BEGIN(exchange, 2);
	EXPECT_EQ(-EMSGSIZE, fin_exchange_write(exchange, "abc", 3));
	MUST(fin_exchange_write(exchange, "ab", 2));
	EXPECT_TRUE(await_reply(reply)->has_ended);
	EXPECT_EQ(0, fin_exchange_end_with(exchange, NULL));
}

TEST_F(h2, a_response_that_ends_short_is_reset_after_what_was_written)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	BEGIN(exchange, 3);
	MUST(fin_exchange_write(exchange, "ab", 2));
	EXPECT_EQ(-ENODATA, fin_exchange_end_with(exchange, NULL));
	EXPECT_EQ(NGHTTP2_INTERNAL_ERROR, await_reset(reply));
	EXPECT_STREQ("ab", reply->body);
	EXPECT_FALSE(reply->has_ended);
}

TEST_F(h2, an_abort_gives_a_500_or_a_reset_and_keeps_the_connection)
{
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, END, H2_GET("/x"));
	struct fin_exchange *exchange;

	fin_exchange_abort(take_held());
	EXPECT_EQ(500, await_reply(reply)->status);
	reply = put_request(peer, END, H2_GET("/x"));
	BEGIN(exchange = take_held(), FIN_HTTP_UNKNOWN);
	TALK_UNTIL(reply->status);
	fin_exchange_abort(exchange);
	EXPECT_EQ(NGHTTP2_INTERNAL_ERROR, await_reset(reply));
	EXPECT_EQ(200, fetch(peer, H2_GET("/"))->status);
}

TEST_F(h2, the_answer_to_a_head_has_a_length_and_no_body)
{
	struct peer *peer = new_peer();
	struct reply *reply = fetch(peer, HEAD_OF("HEAD", "/"));

	EXPECT_HAS(reply->fields, "|content-length=5|");
	EXPECT_FALSE(reply->has_data);
	reply = put_request(peer, END, HEAD_OF("HEAD", "/x"));
	respond_with_pattern(take_held(), 99);
	EXPECT_HAS(await_reply(reply)->fields, "|content-length=99|");
	EXPECT_FALSE(reply->has_data);
}

TEST_F(h2, a_file_arrives_whole)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));

	respond_with_pattern(take_held(), 1000001);
	EXPECT_EQ(1000001, await_reply(reply)->len);
	EXPECT_FALSE(reply->is_garbled || reply->is_reset);
}

TEST_F(h2, a_file_that_cannot_be_read_gives_a_500)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));

	fin_exchange_respond_file(take_held(), FIN_OPTS(fin_http_response, .body_len = 9),
				  MUST(open("empty", O_RDONLY | O_CREAT, 0600)), 0);
	EXPECT_EQ(500, await_reply(reply)->status);
}

TEST_F(h2, early_hints_come_before_the_response)
{
	struct reply *reply = put_request(new_peer(), END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();

	MUST(fin_exchange_inform(exchange, 103,
				 (struct fin_http_header[]){ { "Link", "l" }, { 0 } }));
	TALK_UNTIL(reply->interim);
	MUST(fin_exchange_reply(exchange, 200, "a"));
	EXPECT_HAS(await_reply(reply)->fields, ":status=103|link=l|:status=200|");
}

TEST_F(h2, a_client_is_told_to_continue_only_when_its_body_is_read)
{
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, 0, H2_POST("/x") "|expect=100-continue");
	struct fin_exchange *exchange = take_held();

	talk();
	EXPECT_EQ(0, reply->interim);
	MUST(fin_exchange_read_all(exchange, echo, exchange));
	TALK_UNTIL(reply->interim == 100);
	put_text(peer, reply, END, "body");
	EXPECT_STREQ("body", await_reply(reply)->body);
}

TEST_F(h2, a_body_that_nobody_wants_is_stopped_a_moment_after_the_response)
{
	struct reply *reply = put_request(new_peer(), 0, H2_POST("/"));

	await_reply(reply);
	talk_for(FIN_MS(100));
	EXPECT_FALSE(reply->is_reset);
	talk_for(FIN_SEC(1));
	EXPECT_EQ(NGHTTP2_NO_ERROR, await_reset(reply));
	EXPECT_EQ(0, summary.error);
}

TEST_F(h2, later_bodies_that_nobody_wants_do_not_put_off_that_reset)
{
	struct peer *peer = new_peer();
	struct reply *first = await_reply(put_request(peer, 0, H2_POST("/")));

	for (int i = 0; i < 5; i++) {
		talk_for(FIN_MS(200));
		await_reply(put_request(peer, 0, H2_POST("/")));
	}
	EXPECT_TRUE(first->is_reset);
}

TEST_F(h2, trailers_that_nobody_wants_are_no_error)
{
	struct peer *peer = new_peer();
	struct reply *reply = await_reply(put_request(peer, 0, H2_POST("/")));

	talk();
	put_fields(peer, reply->id, END, "x=y");
	fetch(peer, H2_GET("/"));
	EXPECT_EQ(NGHTTP2_NO_ERROR, reply->code);
}

TEST_F(h2, a_paused_handler_gets_nothing_and_then_the_body_and_its_trailers)
{
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, 0, H2_POST("/x"));
	struct fin_exchange *exchange = take_held();
	struct sink sink = { 0 };

	EXPECT_EQ(FIN_HTTP_UNKNOWN, held_head->length);
	MUST(fin_exchange_read(exchange, collect, &sink));
	fin_exchange_pause(exchange);
	put_text(peer, reply, 0, "body");
	put_fields(peer, reply->id, END, "sum=1");
	talk();
	EXPECT_EQ(0, sink.len + sink.ends);
	fin_exchange_resume(exchange);
	RUN_UNTIL(sink.ends);
	EXPECT_STREQ("body", sink.text);
	EXPECT_STREQ("sum", fin_exchange_trailers(exchange)->name);
	fin_exchange_abort(exchange);
}

TEST_F(h2, a_body_is_pumped_into_a_file)
{
	static char copy[500001];
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, 0, H2_POST("/x"));
	struct fin_exchange *exchange = take_held();

	MUST(fin_exchange_pump(exchange, own(open("file", O_WRONLY | O_CREAT, 0600)), 0, 1 << 20,
			       record, &waited));
	TALK_UNTIL(put_pattern(peer, reply, 500000) && waited.calls);
	EXPECT_EQ(500000, file_read("file", copy, sizeof(copy)));
	EXPECT_TRUE(pattern_matches(copy, 500000, 0));
	fin_exchange_abort(exchange);
}

TEST_F(h2, a_handler_is_told_of_a_reset_and_may_outlive_the_connection)
{
	struct peer *peer = new_peer();
	struct reply *reply = put_request(peer, END, H2_GET("/x"));
	struct fin_exchange *exchange = take_held();
	struct outcome failure = { 0 };

	MUST(fin_exchange_watch(exchange, NULL, record, &failure));
	put_reset(peer, reply);
	TALK_UNTIL(failure.calls);
	EXPECT_EQ(-FIN_EHANGUP, failure.result);
	hang_up(peer);
	talk();
	EXPECT_STREQ("/x", held_head->target);
	EXPECT_EQ(NULL, fin_exchange_stream(exchange));
	EXPECT_EQ(-FIN_EHANGUP, fin_exchange_reply(exchange, 200, "late"));
}

TEST_F(h2, a_hangup_fails_the_exchanges)
{
	struct peer *peer = new_peer();
	struct outcome failure = { 0 };

	put_request(peer, END, H2_GET("/x"));
	TALK_UNTIL(held);
	MUST(fin_exchange_watch(held, NULL, record, &failure));
	talk();
	hang_up(peer);
	RUN_UNTIL(failure.calls);
	EXPECT_EQ(-FIN_EHANGUP, failure.result);
	fin_exchange_end(held);
}

TEST_F(h2, the_streams_of_a_connection_share_its_state_and_its_socket)
{
	struct peer *peer = new_peer();
	struct fin_exchange *exchanges[2];
	struct outcome state = { 0 };

	for (int i = 0; i < 2; i++) {
		put_request(peer, END, H2_GET("/x"));
		exchanges[i] = take_held();
	}
	MUST(fin_exchange_set_connection_state(exchanges[0], &state, count_call));
	EXPECT_EQ(fin_exchange_stream(exchanges[0]), fin_exchange_stream(exchanges[1]));
	fin_exchange_abort(exchanges[0]);
	TALK_UNTIL(summaries);
	EXPECT_EQ(&state, fin_exchange_connection_state(exchanges[1]));
	fin_exchange_abort(exchanges[1]);
	EXPECT_EQ(0, state.calls);
	hang_up(peer);
	RUN_UNTIL(state.calls);
}

TEST_F(h2, a_stream_cannot_be_upgraded)
{
	struct fin_exchange *exchange;
	struct reply *reply;

	OPEN_SERVER(.upgrades = "websocket");
	reply = put_request(new_peer(), END, H2_GET("/x"));
	exchange = take_held();
	EXPECT_GT(0, fin_exchange_upgrade(exchange, "websocket", NULL, record_stream, &waited));
	MUST(fin_exchange_reply(exchange, 426, NULL));
	EXPECT_EQ(426, await_reply(reply)->status);
}

static struct reply *challenge(struct peer *peer, const char *value)
{
	const struct fin_http_header headers[] = { { "WWW-Authenticate", value }, { 0 } };
	struct reply *reply = put_request(peer, END, H2_GET("/x"));

	fin_exchange_respond(take_held(), FIN_OPTS(fin_http_response, .status = 401,
						   .headers = headers, .body = "a", .body_len = 1));
	return await_reply(reply);
}

TEST_F(h2, a_login_for_the_connection_sends_the_client_to_http1)
{
	struct peer *peer = new_peer();

	EXPECT_EQ(NGHTTP2_HTTP_1_1_REQUIRED, challenge(peer, "NTLM TlRMTVNTUAACAAAA")->code);
	EXPECT_EQ(401, challenge(peer, "Basic realm=a")->status);
}

TEST_HARNESS_MAIN
