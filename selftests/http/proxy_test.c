// SPDX-License-Identifier: GPL-2.0
/* The proxy: what passes through it, and how its clients share the connections to a backend. */
#include "versions.h"

#define EXPECTING POST("/") "Content-Length: 4\r\nExpect: 100-continue\r\n\r\n"
#define UPLOAD	  "Content-Length: 1000000\r\n\r\n"
#define EVENTS	  "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n" CHUNKED "3\r\nhi\n\r\n"

static void route_all(void)
{
	MUST(fin_http_route_proxy(router, "/", backend_url, NULL));
}

static struct fin_http_client *client_with(uint64_t max_connections)
{
	const struct fin_pool_opts *pool = FIN_OPTS(fin_pool_opts, .max_total = max_connections,
						    .max_per_route = max_connections,
						    .flags = FIN_POOL_NO_LEARNING);
	struct fin_http_client *client;

	MUST(fin_http_client_new(loop, &client, FIN_OPTS(fin_http_client_opts, .pool = pool)));
	return client;
}

static void route_limited(uint64_t max_connections, uint64_t flags)
{
	MUST(fin_http_route_proxy(router, "/", backend_url,
				  FIN_OPTS(fin_http_proxy_opts, .flags = flags,
					   .client = client_with(max_connections))));
}

/* Answer the request that comes on a new connection, and return that connection. */
static int answer_with(const char *response)
{
	int far = backend_accept();

	receive_head(far);
	send_text(far, response);
	return far;
}

TEST_F(routed, a_trailer_for_one_hop_is_dropped)
{
	route_all();
	ask(POST("/") "Connection: X-Hop\r\n" CHUNKED
		      "2\r\nhi\r\n0\r\nX-Hop: 1\r\nx-sum: 1\r\n\r\n");
	receive_until(backend_accept(), "2\r\nhi\r\n0\r\nx-sum: 1\r\n\r\n");
}

TEST_F(proxy, trailers_pass_both_ways_without_claims)
{
	int fd, far;

	route_all();
	fd = ask(POST("/") "Connection: TE\r\nTE: trailers\r\n" CHUNKED
			   "2\r\nhi\r\n0\r\nx-sum: 1\r\nX-Real-IP: 10.0.0.1\r\n\r\n");
	EXPECT_HAS(receive_head(far = backend_accept()), "TE: trailers\r\n");
	EXPECT_EQ(NULL, strstr(received_text, "x-sum"));
	EXPECT_STREQ("2\r\nhi\r\n0\r\nx-sum: 1\r\n\r\n", receive_head(far));
	send_text(far, "HTTP/1.1 200 OK\r\nTrailer: grpc-status\r\n" CHUNKED
		       "2\r\nok\r\n0\r\ngrpc-status: 0\r\n\r\n");
	EXPECT_NE(NULL, strcasestr(receive_head(fd), "Trailer: grpc-status\r\n"));
	EXPECT_STREQ("2\r\nok\r\n0\r\ngrpc-status: 0\r\n\r\n", receive_head(fd));
}

TEST_F(proxy, a_backend_can_refuse_an_expect_before_the_body_is_sent)
{
	int fd, far;

	route_all();
	fd = ask(EXPECTING);
	EXPECT_HAS(receive_head(far = backend_accept()), "Expect: 100-continue\r\n");
	pass_time(FIN_SEC(1));
	EXPECT_FALSE(is_readable(fd));
	send_text(far, "HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n");
	EXPECT_EQ(413, status_of(receive_head(fd)));
	EXPECT_STREQ("", receive_all(far));
}

TEST_F(proxy, a_backend_that_agrees_to_an_expect_gets_the_body)
{
	int fd, far;

	route_all();
	fd = ask(EXPECTING);
	far = answer_with("HTTP/1.1 100 Continue\r\n\r\n");
	EXPECT_EQ(100, status_of(receive_head(fd)));
	send_text(fd, "body");
	EXPECT_STREQ("body", receive_until(far, "body"));
	send_text(far, OK);
	EXPECT_EQ(200, status_of(receive_head(fd)));
}

TEST_F(proxy, a_backend_that_ignores_an_expect_gets_the_body_too)
{
	int fd, far;

	route_all();
	fd = ask(EXPECTING);
	far = answer_with("");
	pass_time(FIN_MS(2200));
	EXPECT_EQ(100, status_of(receive_head(fd)));
	send_text(fd, "body");
	receive_until(far, "body");
	send_text(far, "HTTP/1.1 100 Continue\r\n\r\n" OK);
	EXPECT_EQ(200, status_of(receive_head(fd)));
}

TEST_F(handler, a_put_with_an_expect_is_sent_again_if_its_backend_closes_first)
{
	static const char *const befores[] = { "", "bo" };
	int fd, far;

	route_all();
	for (size_t i = 0; i < COUNT(befores); i++) {
		fd = ask(
			"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n");
		far = answer_with("");
		send_text(fd, befores[i]);
		if (i)
			receive_until(far, befores[i]);
		/* The rest of the body arrives while the request has no connection. */
		shutdown(far, SHUT_RDWR);
		send_text(fd, &"body"[strlen(befores[i])]);
		EXPECT_HAS(receive_until(far = backend_accept(), "\r\n\r\nbody"), "PUT / ");
		send_text(far,
			  "HTTP/1.1 201 Created\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
		EXPECT_EQ(201, status_of(receive_head(fd)));
	}
}

static void check_and_pass(void *exchange, const char *body, ssize_t len)
{
	fin_exchange_pass(exchange);
}

static void read_and_pass(void *ctx, struct fin_exchange *exchange,
			  const struct fin_http_head *head)
{
	MUST(fin_exchange_read_all(exchange, check_and_pass, exchange));
}

TEST_F(proxy, a_body_that_a_guard_has_read_whole_reaches_the_backend)
{
	MUST(fin_http_route(router, NULL, "/", read_and_pass, NULL));
	route_all();
	ask(POST("/") "Content-Length: 6\r\n\r\nsigned");
	EXPECT_HAS(receive_until(backend_accept(), "signed"), "Content-Length: 6\r\n");
	ask(POST("/") CHUNKED "2\r\nhi\r\n0\r\nx-sum: 1\r\n\r\n");
	receive_until(backend_accept(), "2\r\nhi\r\n0\r\nx-sum: 1\r\n\r\n");
}

static void peek_and_pass(void *exchange, const void *data, ssize_t len)
{
	fin_exchange_pass(exchange);
}

static void take_a_piece(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	MUST(fin_exchange_read(exchange, peek_and_pass, exchange));
}

TEST_F(proxy, a_body_of_which_a_guard_has_taken_a_piece_is_not_passed_on_short)
{
	MUST(fin_http_route(router, NULL, "/", take_a_piece, NULL));
	route_all();
	EXPECT_EQ(500,
		  status_of(receive_head(ask(POST("/") CHUNKED "1\r\na\r\n1\r\nb\r\n0\r\n\r\n"))));
	EXPECT_HAS(complaint, "fin_exchange_read_all()");
	EXPECT_FALSE(is_readable(backend));
}

TEST_F(routed, what_a_recipient_is_to_ignore_is_ignored)
{
	int fd;

	route_all();
	fd = ask("POST / HTTP/1.0\r\nExpect: 100-continue\r\nUpgrade: websocket\r\n"
		 "Connection: upgrade\r\nContent-Length: 2\r\n\r\nhi");
	answer_with("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.2 200 OK\r\n" CHUNKED
		    "2;name=value\r\nok\r\n0\r\nx-sum: 1\r\n\r\n");
	EXPECT_EQ(NULL, strstr(received_text, "Expect"));
	EXPECT_EQ(NULL, strstr(received_text, "Upgrade"));
	EXPECT_EQ(200, status_of(receive_all(fd)));
	EXPECT_STREQ("ok", body_of(received_text));
}

TEST_F(routed, every_field_that_a_long_connection_header_names_is_dropped)
{
	static char request[16000];
	char *end = stpcpy(request, "GET / HTTP/1.1\r\nHost: a\r\nConnection: ");

	route_all();
	for (int i = 0; i < 1500; i++)
		end += sprintf(end, "X-%d, ", 2 * i);
	for (int i = 0; i < 90; i++)
		end += sprintf(end, "\r\nx-%d: %s", i, i % 2 ? "kept" : "dropped");
	stpcpy(end, "\r\n\r\n");
	ask(request);
	answer_with(OK);
	EXPECT_EQ(NULL, strstr(received_text, "dropped"));
	for (int i = 1; i < 90; i += 2) {
		sprintf(request, "\r\nx-%d: kept\r\n", i);
		EXPECT_HAS(received_text, request);
	}
}

/* Returns the client. */
static int open_event_stream(void)
{
	int fd = ask(GET("/events"));

	answer_with(EVENTS);
	receive_until(fd, "hi\n\r\n");
	pass_time(FIN_MS(600));
	return fd;
}

TEST_F(proxy, event_streams_do_not_use_up_the_pool)
{
	int streams[6], fd;

	route_limited(2, 0);
	for (size_t i = 0; i < COUNT(streams); i++)
		streams[i] = open_event_stream();
	fd = ask(GET("/"));
	answer_with(OK);
	EXPECT_EQ(200, status_of(receive_head(fd)));
	for (size_t i = 0; i < COUNT(streams); i++)
		EXPECT_FALSE(is_readable(streams[i]));
}

TEST_F(handler, under_strict_limits_only_the_stream_beyond_their_share_gives_way)
{
	int streams[8], fd;

	route_limited(8, FIN_PROXY_STRICT_LIMITS);
	for (size_t i = 0; i < COUNT(streams); i++)
		streams[i] = open_event_stream();
	pass_time(FIN_SEC(3));
	EXPECT_FALSE(is_readable(streams[7]));
	fd = ask(GET("/"));
	pass_time(FIN_MS(600));
	answer_with(OK);
	EXPECT_EQ(200, status_of(receive_head(fd)));
	EXPECT_STREQ("", receive_all(streams[7]));
	for (size_t i = 0; i < 7; i++)
		EXPECT_FALSE(is_readable(streams[i]));
}

TEST_F(handler, the_share_of_uploads_does_not_shrink_with_the_routes)
{
	const struct fin_http_proxy_opts *opts = FIN_OPTS(fin_http_proxy_opts,
							  .client = client_with(16));
	char prefix[8];
	int fd;

	for (int i = 0; i < 20; i++) {
		sprintf(prefix, "/%d", i);
		MUST(fin_http_route_proxy(router, prefix, backend_url, opts));
	}
	for (int i = 0; i < 14; i++) {
		ask(POST("/0") UPLOAD);
		EXPECT_HAS(receive_head(backend_accept()), "POST /0");
	}
	ask(POST("/1") UPLOAD);
	ask(POST("/0") UPLOAD);
	fd = ask(GET("/0"));
	answer_with(OK);
	EXPECT_HAS(received_text, "GET /0");
	EXPECT_EQ(200, status_of(receive_head(fd)));
}

TEST_F(handler, one_upload_that_waits_costs_one_stalled_upload_its_place)
{
	static char start[17 << 10];
	int stalled[7], refused = 0;

	route_limited(8, FIN_PROXY_STRICT_LIMITS);
	for (size_t i = 0; i < COUNT(stalled); i++) {
		stalled[i] = ask(POST("/") UPLOAD);
		answer_with("");
	}
	pass_time(FIN_SEC(3));
	memset(start, 'a', sizeof(start) - 1);
	send_text(ask(POST("/") UPLOAD), start);
	pass_time(FIN_SEC(1));
	answer_with("");
	for (size_t i = 0; i < COUNT(stalled); i++)
		refused += is_readable(stalled[i]);
	EXPECT_EQ(1, refused);
}

TEST_F(proxy, a_client_that_awaits_a_100_is_not_left_waiting_when_the_router_closes)
{
	int fd;

	route_limited(8, 0);
	fd = ask(EXPECTING);
	answer_with("");
	run_iterations(3);
	fin_close(router);
	EXPECT_EQ(100, status_of(receive_head(fd)));
}

/* Keep a response coming for @span_ns, while its client reads @step bytes each 100 ms. */
static bool is_download_kept(int fd, int far, size_t step, uint64_t span_ns)
{
	static char bytes[1 << 16];

	for (uint64_t end_ns = fin_now() + span_ns; fin_now() < end_ns;) {
		for (int sends = 0; sends < 64; sends++) {
			if (send(far, bytes, sizeof(bytes), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
			    errno != EAGAIN)
				return false;
			run_iterations(2);
		}
		if (step)
			recv(fd, bytes, step, MSG_DONTWAIT);
		pass_time(FIN_MS(100));
	}
	return true;
}

TEST_F(handler, a_stalled_reader_gives_up_its_backend_only_when_a_request_waits)
{
	int stalled, far, fd;

	route_limited(1, 0);
	stalled = ask(GET("/"));
	far = answer_with("HTTP/1.1 200 OK\r\nContent-Length: 9999999999\r\n\r\n");
	EXPECT_TRUE(is_download_kept(stalled, far, 0, FIN_SEC(20)));
	fd = ask(GET("/"));
	EXPECT_FALSE(is_download_kept(stalled, far, 0, FIN_SEC(25)));
	answer_with(OK);
	EXPECT_EQ(200, status_of(receive_head(fd)));
}

TEST_F(handler, a_steady_reader_is_not_cut_for_a_request_that_can_still_wait)
{
	int steady, far;

	route_limited(1, 0);
	steady = ask(GET("/"));
	/* By the kernel's clock this reader is fast, and would get a buffer of megabytes. */
	set_option(steady, SOL_SOCKET, SO_RCVBUF, 64 << 10);
	far = answer_with("HTTP/1.1 200 OK\r\nContent-Length: 9999999999\r\n\r\n");
	ask(GET("/"));
	/* At 20 KiB a second, loopback's window opens every three seconds or more. */
	EXPECT_TRUE(is_download_kept(steady, far, 2048, FIN_SEC(14)));
}

TEST_F(proxy, at_a_stop_an_event_stream_is_ended_in_good_order)
{
	int fd;

	route_all();
	fd = open_event_stream();
	MUST(fin_http_server_drain(server, record, &waited));
	pass_time(FIN_MS(500));
	EXPECT_FALSE(is_readable(fd));
	pass_time(FIN_SEC(1));
	EXPECT_STREQ("0\r\n\r\n", receive_all(fd));
	EXPECT_EQ(0, await_stop());
	EXPECT_EQ(0, summary.error);
	EXPECT_STREQ("", complaint);
}

TEST_HARNESS_MAIN
