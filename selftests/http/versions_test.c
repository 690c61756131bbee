// SPDX-License-Identifier: GPL-2.0
/* The proxy with either version of HTTP on either side: bodies, ends that fail or stall, and h2c routes. */
#include "versions.h"

/* This is larger than any window, and than what the proxy reads ahead or keeps to send again. */
#define LARGE (3 << 19)

#define ENDLESS "Content-Length: 9999999999\r\n\r\n"

/* The sockets on the way hold a few megabytes each. */
#define MOST_IN_FLIGHT (48 << 20)

#define BACKEND_TIMEOUT_NS FIN_MS(50)

static void route_with_timeout(uint64_t timeout_ns)
{
	REOPEN_SERVER(.on_request = fin_http_dispatch, .ctx = router, .max_body = FIN_HTTP_UNKNOWN,
		      .body_timeout_ns = FIN_SEC(5));
	MUST(fin_http_route_proxy(router, "/", backend_url,
				  FIN_OPTS(fin_http_proxy_opts, .backend_timeout_ns = timeout_ns)));
}

static void route_all(void)
{
	route_with_timeout(0);
}

/* The two ends of a request whose head has reached the backend. */
struct ends {
	int near, far;
};

static struct ends pass_request(const char *request)
{
	struct ends ends = { .near = ask(request) };

	receive_head(ends.far = backend_accept());
	return ends;
}

/* The backend closes its connection, so that the next request is sure to come on a new one. */
static void respond(struct ends ends, const char *rest)
{
	send_text(ends.far, "HTTP/1.1 200 OK\r\nConnection: close\r\n");
	send_text(ends.far, rest);
}

static bool serves_a_request(void)
{
	struct ends ends = pass_request(GET("/"));

	respond(ends, "Content-Length: 2\r\n\r\nok");
	return status_of(receive_until(ends.near, "\r\n\r\nok")) == 200;
}

static void reset_socket(int fd)
{
	const struct linger at_once = { .l_onoff = 1 };

	/* The rig owns the descriptor, so it has to stay open. */
	MUST(setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)));
	MUST(dup2(STDERR_FILENO, fd));
}

/* Bodies. */

/* A body of the pattern, on its way from one socket to another. */
struct transfer {
	int from, to;
	struct bytes unsent, received;
	size_t len;
	size_t checked;
	size_t left; /* What remains of the chunk that is being received. */
	bool has_head, has_chunks, is_done;
};

/* @start is the first lines of the head. */
static struct transfer begin_transfer(int from, const char *start, size_t len, bool in_chunks)
{
	static char data[LARGE];
	struct transfer transfer = { .from = from, .to = -1, .len = len };
	char line[64];

	pattern_fill(data, len, 0);
	sprintf(line, "Content-Length: %zu\r\n\r\n", len);
	bytes_put(&transfer.unsent, start);
	bytes_put(&transfer.unsent, in_chunks ? CHUNKED : line);
	for (size_t done = 0, piece; done < len; done += piece) {
		piece = 1 + random_below(random_below(2) ? 100 : 100000);
		piece = piece < len - done ? piece : len - done;
		sprintf(line, "%zx\r\n", piece);
		bytes_put(&transfer.unsent, in_chunks ? line : "");
		bytes_add(&transfer.unsent, data + done, piece);
		bytes_put(&transfer.unsent, in_chunks ? "\r\n" : "");
	}
	bytes_put(&transfer.unsent, in_chunks ? "0\r\n\r\n" : "");
	bytes_put(&transfer.received, "");
	return transfer;
}

/* Returns false if it needs more bytes. */
static bool check_next(struct transfer *transfer)
{
	struct bytes *received = &transfer->received;
	size_t len = transfer->left < received->len ? transfer->left : received->len;
	char *end;

	if (transfer->left) {
		CHECK(pattern_matches(received->at, len, transfer->checked));
		transfer->checked += len;
		transfer->left -= len;
	} else if (!transfer->has_head && (end = strstr(received->at, "\r\n\r\n"))) {
		*end = '\0';
		transfer->has_head = true;
		transfer->has_chunks = strstr(received->at, "chunked");
		transfer->left = transfer->has_chunks ? 0 : transfer->len;
		len = end + 4 - received->at;
	} else if (transfer->has_chunks && (end = strstr(received->at, "\r\n"))) {
		transfer->left = end == received->at ? 0 : strtoul(received->at, NULL, 16);
		transfer->is_done = end != received->at && !transfer->left;
		len = end + 2 - received->at;
	}
	bytes_drop(received, len);
	if (transfer->has_head && !transfer->has_chunks)
		transfer->is_done = !transfer->left;
	return len && !transfer->is_done;
}

/* Returns true once the body has arrived. If .to is -1, it is the backend's next connection. */
static bool move_transfer(struct transfer *transfer)
{
	static char data[1 << 16];
	ssize_t len = send(transfer->from, transfer->unsent.at, transfer->unsent.len,
			   MSG_DONTWAIT | MSG_NOSIGNAL);

	bytes_drop(&transfer->unsent, len > 0 ? len : 0);
	if (transfer->to < 0 && is_readable(backend))
		transfer->to = backend_accept();
	if (transfer->to < 0 || transfer->is_done)
		return transfer->is_done;
	len = recv(transfer->to, data, sizeof(data), MSG_DONTWAIT);
	CHECK(len > 0 || (len < 0 && errno == EAGAIN));
	bytes_add(&transfer->received, data, len > 0 ? len : 0);
	while (check_next(transfer))
		continue;
	return transfer->is_done;
}

static bool finishes_whole(struct transfer *transfer)
{
	POLL_UNTIL(move_transfer(transfer));
	free(transfer->unsent.at);
	free(transfer->received.at);
	return transfer->checked == transfer->len;
}

#define CLOSING_OK "HTTP/1.1 200 OK\r\nConnection: close\r\n"

static void pass_both_ways(size_t len, bool in_chunks)
{
	struct transfer up = begin_transfer(ask(""), POST("/"), len, in_chunks), down;

	CHECK(finishes_whole(&up));
	down = begin_transfer(up.to, CLOSING_OK, len, in_chunks);
	down.to = up.from;
	CHECK(finishes_whole(&down));
}

static const size_t sizes[] = { 0, 1, 16384, 16385, 65535, 65536, LARGE };

TEST_F(proxy, bodies_of_a_known_length_pass_both_ways)
{
	route_all();
	for (size_t i = 0; i < COUNT(sizes); i++)
		pass_both_ways(sizes[i], false);
	EXPECT_STREQ("", complaint);
}

TEST_F(proxy, bodies_of_an_unknown_length_pass_both_ways)
{
	route_all();
	for (size_t i = 0; i < COUNT(sizes); i++)
		pass_both_ways(sizes[i], true);
	EXPECT_STREQ("", complaint);
}

TEST_F(proxy, a_response_flows_while_its_request_still_does)
{
	struct transfer up, down;

	route_all();
	up = begin_transfer(ask(""), POST("/"), LARGE, true);
	POLL_UNTIL((move_transfer(&up), up.has_head));
	down = begin_transfer(up.to, "HTTP/1.1 200 OK\r\n", LARGE, true);
	down.to = up.from;
	/* The response ends last, or the rest of the request might not be wanted. */
	down.unsent.len -= strlen("0\r\n\r\n");
	POLL_UNTIL((move_transfer(&down), move_transfer(&up) && down.checked == LARGE));
	send_text(down.from, "0\r\n\r\n");
	EXPECT_TRUE(finishes_whole(&up));
	EXPECT_TRUE(finishes_whole(&down));
}

TEST_F(proxy, the_backend_is_told_the_clients_version)
{
	route_all();
	pass_request(GET("/a%20b?c"));
	EXPECT_HAS(received_text, "GET /a%20b?c HTTP/1.1\r\n");
	EXPECT_HAS(received_text, front_version == 2 ? "Via: 2 finloop" : "Via: 1.1 finloop");
	EXPECT_EQ(back_version == 2, translator.back.heads);
}

TEST_F(proxy, the_response_to_a_head_keeps_its_length)
{
	struct ends ends;

	route_all();
	ends = pass_request("HEAD / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
	respond(ends, "Content-Length: 5\r\n\r\n");
	EXPECT_HAS(receive_all(ends.near), "Content-Length: 5\r\n");
	EXPECT_STREQ("", body_of(received_text));
}

TEST_F(proxy, early_hints_come_before_the_response)
{
	struct ends ends;

	route_all();
	ends = pass_request(GET("/"));
	send_text(ends.far, "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" OK);
	EXPECT_EQ(103, status_of(receive_head(ends.near)));
	EXPECT_NE(NULL, strcasestr(received_text, "Link: </a>\r\n"));
	EXPECT_EQ(200, status_of(receive_until(ends.near, "ok")));
}

TEST_F(proxy, trailers_pass_after_an_empty_body)
{
	struct ends ends;

	route_all();
	ends = pass_request(POST("/") CHUNKED "0\r\nx-sum: 0\r\n\r\n");
	EXPECT_STREQ("0\r\nx-sum: 0\r\n\r\n", receive_head(ends.far));
	respond(ends, CHUNKED "0\r\ngrpc-status: 0\r\n\r\n");
	receive_head(ends.near);
	EXPECT_STREQ("0\r\ngrpc-status: 0\r\n\r\n", receive_head(ends.near));
}

/* Ends that fail. HTTP/2 loses only the stream, on either side. */

static bool has_kept_its_links(void)
{
	return serves_a_request() && translator.front.links <= 1 && translator.back.links <= 1;
}

TEST_F(proxy, a_client_that_leaves_before_the_response_ends_the_backends_request)
{
	struct ends ends;

	route_all();
	ends = pass_request(GET("/"));
	reset_socket(ends.near);
	EXPECT_STREQ("", receive_all(ends.far));
	EXPECT_TRUE(has_kept_its_links());
}

TEST_F(proxy, a_client_that_leaves_during_the_response_ends_the_backends_request)
{
	struct ends ends;

	route_all();
	ends = pass_request(GET("/"));
	respond(ends, ENDLESS "part");
	receive_until(ends.near, "part");
	reset_socket(ends.near);
	EXPECT_STREQ("", receive_all(ends.far));
	EXPECT_TRUE(has_kept_its_links());
}

TEST_F(proxy, an_upload_that_is_cut_short_does_not_reach_the_backend_as_whole)
{
	static char request[20000] = POST("/") CHUNKED "4800\r\n";
	struct ends ends;

	route_all();
	strcpy(memset(request + strlen(request), 'a', 0x4800) + 0x47ff, "z\r\n");
	ends = pass_request(request);
	receive_until(ends.far, "z\r\n");
	reset_socket(ends.near);
	EXPECT_STREQ("", receive_all(ends.far));
	EXPECT_TRUE(has_kept_its_links());
}

TEST_F(proxy, a_post_whose_backend_resets_gets_502_and_is_not_sent_again)
{
	struct ends ends;

	route_all();
	ends = pass_request(POST("/") "Content-Length: 0\r\n\r\n");
	reset_socket(ends.far);
	FAST_FORWARD_UNTIL(is_readable(ends.near));
	EXPECT_EQ(502, status_of(receive_head(ends.near)));
	EXPECT_FALSE(is_readable(backend));
	EXPECT_TRUE(has_kept_its_links());
}

TEST_F(proxy, a_response_that_is_cut_short_does_not_reach_the_client_as_whole)
{
	struct ends ends;

	route_all();
	ends = pass_request(GET("/"));
	respond(ends, CHUNKED "4\r\npart\r\n");
	receive_until(ends.near, "part\r\n");
	reset_socket(ends.far);
	EXPECT_STREQ("", receive_all(ends.near));
	EXPECT_TRUE(has_kept_its_links());
}

/* Ends that stall. On HTTP/1 a backend's silence is timed by TCP, which has the real clock. */

TEST_F(proxy, a_backend_that_never_answers_gives_504)
{
	uint64_t began_ns = fin_now();
	struct ends ends;

	route_with_timeout(BACKEND_TIMEOUT_NS);
	ends = pass_request(GET("/"));
	thaw_clock();
	EXPECT_EQ(504, status_of(receive_head(ends.near)));
	freeze_clock();
	EXPECT_GE(fin_now() - began_ns, BACKEND_TIMEOUT_NS);
	EXPECT_STREQ("", receive_all(ends.far));
	EXPECT_TRUE(has_kept_its_links());
}

TEST_F(proxy, a_backend_that_stalls_in_its_body_is_given_up)
{
	struct ends ends;

	route_with_timeout(BACKEND_TIMEOUT_NS);
	ends = pass_request(GET("/"));
	respond(ends, CHUNKED "4\r\npart\r\n");
	receive_until(ends.near, "part\r\n");
	thaw_clock();
	EXPECT_STREQ("", receive_all(ends.near));
	EXPECT_STREQ("", receive_all(ends.far));
}

/* Send the pattern until nothing more is taken. Returns how much was. */
static size_t send_until_stalled(int fd)
{
	static char data[1 << 16];
	size_t total = 0;

	set_option(fd, SOL_SOCKET, SO_SNDBUF, sizeof(data));
	pattern_fill(data, sizeof(data), 0);
	for (int refusals = 0; refusals < 16 && total < MOST_IN_FLIGHT;) {
		ssize_t len = send(fd, data, sizeof(data), MSG_DONTWAIT | MSG_NOSIGNAL);

		CHECK(len > 0 || errno == EAGAIN);
		refusals = len > 0 ? 0 : refusals + 1;
		if (len > 0)
			pattern_fill(data, sizeof(data), total += len);
		await_sent_packets();
		run_iterations(2);
	}
	return total;
}

/* Stall what @from sends by not reading @to, and check that it harms nothing. */
static void stall_and_resume(int from, int to)
{
	size_t sent = send_until_stalled(from), received = 0;

	CHECK(sent < MOST_IN_FLIGHT);
	CHECK(has_kept_its_links());
	POLL_UNTIL(!peer_drain(to, &received) || received == sent);
	CHECK(received == sent);
}

TEST_F(proxy, a_client_that_does_not_read_holds_up_its_backend_and_no_other_request)
{
	struct ends ends;

	route_all();
	ends = pass_request(GET("/"));
	respond(ends, ENDLESS);
	receive_head(ends.near);
	stall_and_resume(ends.far, ends.near);
}

TEST_F(proxy, a_backend_that_does_not_read_holds_up_its_client_and_no_other_request)
{
	struct ends ends;

	route_all();
	ends = pass_request(POST("/") ENDLESS);
	stall_and_resume(ends.near, ends.far);
}

TEST_F(proxy, a_backend_that_never_reads_an_upload_gives_504)
{
	static const char data[1 << 16];
	struct ends ends;

	route_with_timeout(BACKEND_TIMEOUT_NS);
	ends = pass_request(POST("/") ENDLESS);
	thaw_clock();
	POLL_UNTIL((send(ends.near, data, sizeof(data), MSG_DONTWAIT | MSG_NOSIGNAL),
		    is_readable(ends.near)));
	EXPECT_EQ(504, status_of(receive_head(ends.near)));
}

TEST_F(proxy, a_client_that_stalls_in_its_upload_gets_408_and_frees_its_backend)
{
	struct ends ends;

	route_all();
	ends = pass_request(POST("/") ENDLESS "part");
	receive_until(ends.far, "part");
	pass_time(FIN_SEC(8));
	EXPECT_EQ(408, status_of(receive_head(ends.near)));
	EXPECT_STREQ("", receive_all(ends.far));
}

/* What only HTTP/2 has. */

VERSIONS_FIXTURE(grpc, set_up_router);
FIXTURE_VARIANT_ADD(grpc, http2_to_http2){ 2, 2 };

/* gRPC reads a status from the head only if that ends the stream. */
static void pass_trailers_only(const char *request)
{
	struct ends ends;

	route_all();
	ends = pass_request(request);
	send_text(ends.far, "HTTP/1.1 200 OK\r\ngrpc-status: 5\r\n" CHUNKED "0\r\n\r\n");
	CHECK(strstr(receive_head(ends.near), "grpc-status: 5\r\n"));
	CHECK(translator.front.heads == 1 && !translator.front.data_frames);
	for (const struct leg *leg = translator.legs; leg; leg = leg->next)
		CHECK(!leg->link->is_front || leg->has_written_end);
}

TEST_F(grpc, a_response_of_trailers_only_stays_one_frame)
{
	pass_trailers_only(POST("/") "TE: trailers\r\n" CHUNKED "2\r\nhi\r\n0\r\n\r\n");
}

TEST_F(grpc, a_response_of_trailers_only_stays_one_frame_while_the_request_is_open)
{
	pass_trailers_only(POST("/") "TE: trailers\r\n" ENDLESS "hi");
}

TEST_F(grpc, a_request_that_stays_open_is_passed_on_message_by_message)
{
	struct ends ends;

	route_all();
	ends = pass_request(POST("/") "Content-Type: application/grpc\r\nTE: trailers\r\n" CHUNKED);
	send_text(ends.far, "HTTP/1.1 200 OK\r\n" CHUNKED);
	receive_head(ends.near);
	for (int i = 0; i < 3; i++) {
		send_text(ends.near, "4\r\nping\r\n");
		EXPECT_STREQ("4\r\nping\r\n", receive_until(ends.far, "ping\r\n"));
		send_text(ends.far, "4\r\npong\r\n");
		EXPECT_STREQ("4\r\npong\r\n", receive_until(ends.near, "pong\r\n"));
	}
}

TEST_F(routed, a_websocket_reaches_an_h2c_backend_by_http1)
{
	char url[sizeof(backend_url)];
	struct ends ends;

	snprintf(url, sizeof(url), "h2c%s", backend_url + strlen("http"));
	MUST(fin_http_route_proxy(router, "/", url, NULL));
	ask(GET("/"));
	EXPECT_STREQ("PRI * HTTP/2.0\r\n\r\n", receive_head(backend_accept()));
	ends = pass_request(
		"GET /chat HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
	EXPECT_HAS(received_text, "GET /chat HTTP/1.1\r\n");
	EXPECT_HAS(received_text, "Upgrade: websocket\r\n");
	send_text(
		ends.far,
		"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\ndown");
	EXPECT_EQ(101, status_of(receive_until(ends.near, "down")));
	send_text(ends.near, "up");
	EXPECT_STREQ("up", receive_until(ends.far, "up"));
}

/* A route connects to nothing before its first request. */
TEST_F(routed, a_bad_list_of_h2c_backends_is_refused)
{
	static const char *const lists[] = {
		"h2c://",
		"h2c:/127.0.0.1",
		"h2://127.0.0.1",
		"h2cs://127.0.0.1",
		"h2c://127.0.0.1:65536",
		"h2c://127.0.0.1/path",
		"h2c://unix:80",
		"h2c://127.0.0.1, http://127.0.0.2",
		"http://127.0.0.1, h2c://127.0.0.2",
		"h2c://127.0.0.1, https://127.0.0.2",
		"h2c://127.0.0.1, unix:socket",
		"unix:socket, h2c://127.0.0.1",
	};
	char longer[2048] = "h2c://";

	for (size_t i = 0; i < COUNT(lists); i++) {
		EXPECT_EQ(-FIN_EURL, fin_http_route_proxy(router, "/", lists[i], NULL))
		TH_LOG("%s", lists[i]);
	}
	memset(longer + strlen(longer), 'a', 300);
	while (strlen(longer) < sizeof(longer) - 1)
		ASSERT_EQ(-FIN_EURL, fin_http_route_proxy(router, "/", strcat(longer, "a"), NULL));
	EXPECT_EQ(0, fin_http_route_proxy(router, "/", "H2C://127.0.0.1:1, h2c://[::1]:1/", NULL));
}

TEST_HARNESS_MAIN
