// SPDX-License-Identifier: GPL-2.0
/* Choosing a handler, and what a handler can ask of its exchange. */
#include "certs.h"
#include "versions.h"

static void say(void *text, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	MUST(fin_exchange_reply(exchange, 200, text));
}

static void hold(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	held = exchange;
}

TEST_F(handler, the_longest_prefix_of_whole_segments_wins)
{
	static const char *const cases[][2] = {
		{ "GET /", "root" },	      { "GET /api", "api" },
		{ "GET /api/", "api" },	      { "GET /api?/admin", "api" },
		{ "GET /%61pi/v1", "api" },   { "GET /apiary", "root" },
		{ "GET /api/admins", "api" }, { "GET /api/admin/keys", "admin" },
		{ "GET /API", "root" },	      { "GET http://a/api/admin", "admin" },
	};

	MUST(fin_http_route(router, NULL, "/api/admin/", say, "admin"));
	MUST(fin_http_route(router, NULL, "/", say, "root"));
	MUST(fin_http_route(router, NULL, "/api", say, "api"));
	for (size_t i = 0; i < COUNT(cases); i++) {
		EXPECT_STREQ(cases[i][1], body_of(fetch_plainly(cases[i][0])))
		TH_LOG("%s", cases[i][0]);
	}
}

TEST_F(handler, a_path_that_could_be_resolved_to_another_prefix_gets_400)
{
	static const char *const lines[] = {
		"GET /api/v1/../admin", "GET /api%2Fadmin", "GET /api//admin",
		"GET /api/%2e%2e/x",	"GET /api\\admin",  "GET /api/admin;x/keys",
		"GET /../api",
	};

	MUST(fin_http_route(router, NULL, "/", say, "root"));
	MUST(fin_http_route(router, NULL, "/api", say, "api"));
	MUST(fin_http_route(router, NULL, "/api/admin", say, "admin"));
	for (size_t i = 0; i < COUNT(lines); i++) {
		EXPECT_EQ(400, status_of(fetch_plainly(lines[i]))) TH_LOG("%s", lines[i]);
	}
	EXPECT_STREQ("api", body_of(fetch_plainly("GET /api/v1/../v2")));
}

TEST_F(handler, each_of_thousands_of_routes_is_found)
{
	static char names[5000][16];
	char line[32];

	for (size_t i = 0; i < COUNT(names); i++) {
		snprintf(names[i], sizeof(names[i]), "/r/%zu", i);
		MUST(fin_http_route(router, "GET", names[i], say, names[i]));
	}
	for (size_t i = 0; i < COUNT(names); i += 499) {
		snprintf(line, sizeof(line), "GET /r/%zu/x", i);
		EXPECT_STREQ(names[i], body_of(fetch_plainly(line)));
	}
	EXPECT_EQ(404, status_of(fetch_plainly("GET /r/5000")));
}

TEST_F(handler, a_method_without_a_route_gets_405_and_no_shorter_prefix)
{
	MUST(fin_http_route(router, NULL, "/", say, "root"));
	MUST(fin_http_route(router, "GET", "/item", say, "get"));
	MUST(fin_http_route(router, "PUT", "/item", say, "put"));
	EXPECT_STREQ("put", body_of(fetch_plainly("PUT /item")));
	EXPECT_HAS(fetch_plainly("HEAD /item"), "Content-Length: 3\r\n");
	EXPECT_EQ(405, status_of(fetch_plainly("DELETE /item")));
	EXPECT_HAS(received_text, "Allow: GET, HEAD, PUT\r\n");
}

TEST_F(handler, an_exchange_that_is_passed_on_keeps_its_data_and_ends_in_404)
{
	struct fin_exchange *exchange;
	int fd;

	MUST(fin_http_route(router, NULL, "/", hold, NULL));
	MUST(fin_http_route(router, "POST", "/", say, "post"));
	MUST(fin_http_route(router, "GET", "/", hold, NULL));
	fd = ask(GET("/x"));
	exchange = await_held();
	EXPECT_EQ(NULL, fin_exchange_data(exchange));
	fin_exchange_set_data(exchange, &fd);
	fin_exchange_pass(exchange);
	EXPECT_EQ(&fd, fin_exchange_data(await_held()));
	fin_exchange_pass(exchange);
	EXPECT_EQ(404, status_of(receive_head(fd)));
}

static void pass(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	fin_exchange_pass(exchange);
}

TEST_F(handler, a_guard_for_every_method_hides_no_405)
{
	MUST(fin_http_route(router, "GET", "/", pass, NULL));
	MUST(fin_http_route(router, "*", "/", pass, NULL));
	MUST(fin_http_route(router, "PUT", "/", say, "put"));
	EXPECT_EQ(405, status_of(fetch_plainly("POST /")));
	EXPECT_HAS(received_text, "Allow: GET, HEAD, PUT\r\n");
	EXPECT_EQ(404, status_of(fetch_plainly("GET /")));
}

TEST_F(handler, a_handler_that_has_passed_an_exchange_on_is_not_called_back)
{
	struct outcome failure = { 0 };
	struct fin_exchange *exchange;
	int fd = dial_server(&addr);

	MUST(fin_http_route(router, NULL, "/", hold, NULL));
	MUST(fin_http_route(router, NULL, "/", hold, NULL));
	send_text(fd, GET("/"));
	exchange = await_held();
	MUST(fin_exchange_watch(exchange, NULL, record, &failure));
	fin_exchange_pass(exchange);
	peer_reset(fd);
	RUN_UNTIL(summaries);
	EXPECT_EQ(0, failure.calls);
	fin_exchange_abort(exchange);
}

TEST_F(handler, an_exchange_can_be_passed_on_after_its_router_has_closed)
{
	struct fin_exchange *exchange;
	int fd;

	MUST(fin_http_route(router, NULL, "/", hold, NULL));
	MUST(fin_http_route_files(router, "/", ".", NULL));
	fd = ask(GET("/x"));
	exchange = await_held();
	fin_close(router);
	run_iterations(5);
	fin_exchange_pass(exchange);
	EXPECT_EQ(503, status_of(receive_head(fd)));
}

TEST_F(handler, a_bad_route_is_refused)
{
	EXPECT_EQ(-FIN_EURL, fin_http_route(router, NULL, "/a?b", say, NULL));
	EXPECT_EQ(-FIN_EURL, fin_http_route(router, NULL, "/a/*", say, NULL));
	EXPECT_EQ(-FIN_EURL, fin_http_route(router, NULL, "/a/:id", say, NULL));
	EXPECT_EQ(-FIN_EURL, fin_http_route_proxy(router, "/a/{id}", backend_url, NULL));
	EXPECT_EQ(-EINVAL, fin_http_route(router, "G T", "/a", say, NULL));
	EXPECT_EQ(-EINVAL, fin_http_route(router, NULL, "/a", NULL, NULL));
	EXPECT_EQ(-ENOENT, fin_http_route_files(router, "/a", "missing", NULL));
	EXPECT_EQ(-FIN_EURL, fin_http_route_proxy(router, "/a", "http://a/path", NULL));
	EXPECT_EQ(-FIN_EURL, fin_http_route_proxy(router, "/a", "http://a, https://b", NULL));
	EXPECT_EQ(404, status_of(fetch_plainly("GET /a")));
}

TEST_F(handler, metrics_are_one_call)
{
	MUST(fin_http_route_metrics(router, "/metrics", NULL));
	MUST(fin_http_route_proxy(router, "/api", backend_url, NULL));
	EXPECT_HAS(fetch_plainly("GET /metrics"), "# TYPE finloop_pool_");
	EXPECT_HAS(received_text, "Content-Type: text/plain");
}

static void say_scheme(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	say(fin_exchange_is_secure(exchange) ? "https" : "http", exchange, head);
}

static struct fin_addr add_tls_socket(void)
{
	struct fin_addr tls_addr;
	struct fin_tls *tls;

	make_certs();
	MUST(fin_tls_new(
		&tls, FIN_OPTS(fin_tls_opts, .flags = FIN_TLS_SERVER, .cert_file = "server.pem")));
	MUST(fin_addr_parse(&tls_addr, private_address("127.0.0.1")));
	MUST(fin_http_server_listen(server, &tls_addr, tls));
	fin_tls_free(tls);
	return tls_addr;
}

static struct answer fetch_securely(const struct fin_addr *tls_addr)
{
	struct fin_http_client *client;
	struct answer answer = { 0 };
	struct fin_tls *tls;
	char url[64];

	MUST(fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem")));
	MUST(fin_http_client_new(loop, &client, FIN_OPTS(fin_http_client_opts, .tls = tls)));
	fin_tls_free(tls);
	snprintf(url, sizeof(url), "https://127.0.0.1:%u/", fin_addr_port(tls_addr));
	MUST(fin_http_send(client, FIN_OPTS(fin_http_request, .url = url), note_result, &answer));
	RUN_UNTIL(answer.calls);
	fin_close(client);
	return answer;
}

TEST_F(handler, one_server_has_plain_and_tls_sockets)
{
	struct fin_addr tls_addr = add_tls_socket();
	struct answer answer;

	MUST(fin_http_route(router, NULL, "/", say_scheme, NULL));
	answer = fetch_securely(&tls_addr);
	EXPECT_STREQ("https", answer.body);
	EXPECT_STREQ("http", body_of(fetch_plainly("GET /")));
}

TEST_F(routed, plain_http_on_a_tls_socket_is_told_so)
{
	addr = add_tls_socket();
	EXPECT_EQ(400, status_of(fetch_plainly("GET /")));
	EXPECT_NE(NULL, strcasestr(body_of(received_text), "https"));
}

TEST_F(handler, the_redirect_to_https_keeps_the_target_and_the_method_and_spares_acme)
{
	struct fin_addr tls_addr;

	REOPEN_ROUTER(.https_port = 8443);
	MUST(fin_http_route(router, NULL, "/", say_scheme, NULL));
	EXPECT_EQ(301, status_of(fetch_plainly("GET /a%20b?c=d")));
	EXPECT_HAS(received_text, "Location: https://a:8443/a%20b?c=d\r\n");
	EXPECT_EQ(308, status_of(fetch_plainly("POST /")));
	EXPECT_EQ(301, status_of(fetch("GET /", "X-Forwarded-Proto: https\r\n")));
	EXPECT_EQ(200, status_of(fetch_plainly("GET /.well-known/acme-challenge/token")));
	EXPECT_EQ(301, status_of(fetch_plainly("GET /.well-known/acme-challenge/../../a")));
	tls_addr = add_tls_socket();
	EXPECT_EQ(200, fetch_securely(&tls_addr).status);
}

TEST_F(handler, a_trusted_proxy_that_has_had_https_is_not_redirected)
{
	REOPEN_ROUTER(.https_port = 443, .trusted_proxies = "10.0.0.0/8, 127.0.0.1");
	MUST(fin_http_route(router, NULL, "/", say_scheme, NULL));
	EXPECT_EQ(200, status_of(fetch("GET /", "X-Forwarded-Proto: https\r\n")));
	EXPECT_HAS(fetch_plainly("GET /"), "Location: https://a/\r\n");
}

TEST_F(exchange, a_query_is_read_as_a_form)
{
	struct fin_exchange *exchange;
	const char *first, *value;

	ask(GET("/x?ab=0&a=1+2%26&a=3&flag&n%61me=%C3%A9&nul=%00"));
	exchange = await_held();
	MUST(fin_exchange_query(exchange, "a", &first));
	MUST(fin_exchange_query(exchange, "flag", &value));
	EXPECT_STREQ("", value);
	MUST(fin_exchange_query(exchange, "name", &value));
	EXPECT_STREQ("\xc3\xa9", value);
	EXPECT_EQ(-FIN_EURL, fin_exchange_query(exchange, "nul", &value));
	EXPECT_EQ(-ENOENT, fin_exchange_query(exchange, "b", &value));
	EXPECT_EQ(NULL, value);
	EXPECT_STREQ("1 2&", first);
	fin_exchange_abort(exchange);
}

TEST_F(server, an_exchange_arrives_with_its_first_byte)
{
	int fd = ask(GET("/"));
	uint64_t began_ns;

	receive_until(fd, "hello");
	pass_time(FIN_SEC(1));
	began_ns = fin_now();
	send_text(fd, "GET /x HT");
	await_sent_packets();
	run_iterations(3);
	pass_time(FIN_SEC(1));
	send_text(fd, "TP/1.1\r\nHost: a\r\n\r\n");
	RUN_UNTIL(held);
	EXPECT_LT(fin_exchange_arrival(held) - began_ns, FIN_MS(100));
	fin_exchange_abort(held);
}

TEST_F(exchange, the_memory_of_an_exchange_is_zeroed_and_outlasts_its_client)
{
	static const char zeroes[100000];
	int fd = dial_server(&addr);
	char *pieces[3];

	send_text(fd, GET("/x"));
	RUN_UNTIL(held);
	for (size_t i = 0, size = 10; i < COUNT(pieces); i++, size *= 100) {
		pieces[i] = fin_exchange_alloc(held, size);
		EXPECT_EQ(0, memcmp(zeroes, pieces[i], size));
		memset(pieces[i], 'a' + (int)i, size);
	}
	EXPECT_EQ(NULL, fin_exchange_alloc(held, SIZE_MAX - 8));
	peer_reset(fd);
	RUN_UNTIL(summaries);
	for (size_t i = 0; i < COUNT(pieces); i++)
		EXPECT_EQ('a' + (int)i, pieces[i][9]);
	fin_exchange_abort(held);
}

TEST_F(exchange, a_handler_reads_trailers_and_sends_its_own)
{
	int fd = ask(POST("/x") CHUNKED "2\r\nhi\r\n0\r\nx-sum: 1\r\n\r\n");
	struct fin_exchange *exchange = await_held();
	struct sink body = { 0 };

	MUST(fin_exchange_read(exchange, collect, &body));
	RUN_UNTIL(body.ends);
	EXPECT_STREQ("x-sum", fin_exchange_trailers(exchange)->name);
	MUST(fin_exchange_begin(exchange,
				FIN_OPTS(fin_http_response, .body_len = FIN_HTTP_UNKNOWN)));
	MUST(fin_exchange_end_with(exchange, fin_exchange_trailers(exchange)));
	receive_head(fd);
	EXPECT_STREQ("0\r\nx-sum: 1\r\n\r\n", receive_head(fd));
}

TEST_F(exchange, its_headers_go_on_every_response_but_none_that_caches_a_failure)
{
	int fd;

	REOPEN_SERVER(.headers = FIN_HEADERS({ "X-Frame-Options", "DENY" },
					     { "Cache-Control", "max-age=60" }));
	EXPECT_HAS(fetch_plainly("GET /"),
		   "X-Frame-Options: DENY\r\nCache-Control: max-age=60\r\n");
	EXPECT_HAS(receive_head(ask(POST("/") "Expect: more\r\n\r\n")),
		   "X-Frame-Options: DENY\r\n");
	EXPECT_EQ(417, status_of(received_text));
	EXPECT_EQ(NULL, strstr(received_text, "max-age"));
	fd = ask(GET("/x"));
	MUST(fin_exchange_respond(
		await_held(),
		FIN_OPTS(fin_http_response, .headers = FIN_HEADERS({ "x-frame-options", "own" }))));
	EXPECT_NE(NULL, strcasestr(receive_head(fd), "x-frame-options: own\r\n"));
	EXPECT_EQ(NULL, strstr(received_text, "DENY"));
}

TEST_HARNESS_MAIN
