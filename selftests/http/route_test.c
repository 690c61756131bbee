// SPDX-License-Identifier: GPL-2.0
/* Routes that a user looks up in the client's pool. */
#include "tls_backend.h"

static struct fin_route *route_with_key(const char *key)
{
	char target[FIN_ADDR_TEXT_MAX];
	struct fin_route *route;

	MUST(fin_pool_route(fin_http_client_pool(client), &route,
			    fin_addr_format(&backend_addr, target), key));
	return route;
}

static struct fin_route *route_of_url(void)
{
	struct fin_route *route;

	MUST(fin_http_client_route(client, &route, FIN_OPTS(fin_http_request, .url = url)));
	return route;
}

static void start_backend(void)
{
	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
}

TEST_F(client, a_plain_request_uses_a_connection_that_was_kept_warm_before_it)
{
	fin_route_set_limits(route_with_key(NULL), 10, 1);
	RUN_UNTIL(stats().available);
	own(make_idle(OK));
	EXPECT_EQ(1, stats().opened);
}

TEST_F(client, a_route_with_any_key_can_be_kept_warm)
{
	fin_route_set_limits(route_with_key("tls99 nobody"), 10, 2);
	RUN_UNTIL(stats().available == 2);
	EXPECT_EQ(0, stats().failed);
}

TEST_F(client, a_routes_state_is_the_users_before_and_after_a_request)
{
	struct fin_route *route = route_with_key(NULL);
	char *state = strdup("this text would make a poor pointer");

	fin_route_set_state(route, state, free);
	own(make_idle(OK));
	EXPECT_EQ(state, fin_route_state(route));
}

TEST_F(client, the_route_of_an_https_url_keeps_handshaken_connections_for_its_requests)
{
	start_backend();
	fin_route_set_limits(route_of_url(), 2, 2);
	SERVE_UNTIL(far.handshakes == 2);
	EXPECT_EQ(8, far_fetch(8, "POST"));
	EXPECT_EQ(2, far.accepted);
	far_close_all();
}

TEST_F(client, a_limit_without_a_key_holds_for_https_which_never_uses_a_plain_warm_connection)
{
	start_backend();
	fin_route_set_limits(route_with_key(NULL), 2, 2);
	RUN_UNTIL(stats().available == 2);
	EXPECT_EQ(8, far_fetch(8, "POST"));
	EXPECT_EQ(2, stats().closed[FIN_CLOSED_DISCARD]);
	SERVE_UNTIL(far.handshakes == 2);
	EXPECT_EQ(4, far.accepted);
	far_close_all();
}

TEST_F(client, port_443_is_kept_warm_with_tls_and_a_plain_request_does_not_use_that)
{
	struct fin_route *route;

	if (!enter_namespace(CLONE_NEWNET))
		SKIP(return, "no network namespace");
	backend = own(peer_listen(&backend_addr, "127.0.0.1:443"));
	start_backend();
	route = route_with_key(NULL);
	fin_route_set_limits(route, 1, 1);
	SERVE_UNTIL(far.handshakes == 1);
	fin_route_set_limits(route, 1, 0);
	set_url("http://127.0.0.1");
	own(make_idle(OK));
	EXPECT_HAS(received_text, "GET / HTTP/1.1");
	EXPECT_EQ(1, stats().closed[FIN_CLOSED_DISCARD]);
	far_close_all();
}

TEST_F(client, two_schemes_on_one_target_have_two_routes)
{
	struct fin_route *secure;

	start_backend();
	secure = route_of_url();
	EXPECT_EQ(secure, route_with_key(NULL));
	set_url("http://127.0.0.1");
	EXPECT_STREQ("plain", fin_route_key(route_of_url()));
}

TEST_F(client, a_route_is_refused_for_a_bad_url_or_a_closed_client)
{
	struct fin_route *route;

	EXPECT_EQ(-FIN_EURL, fin_http_client_route(client, &route, NULL));
	EXPECT_EQ(-FIN_EURL, fin_http_client_route(client, &route,
						   FIN_OPTS(fin_http_request, .url = "ftp://a")));
	fin_close(client);
	EXPECT_EQ(-FIN_ECLOSED,
		  fin_http_client_route(client, &route, FIN_OPTS(fin_http_request, .url = url)));
}

TEST_F(client, a_request_waits_for_room_in_a_unix_backlog)
{
	struct fin_addr addr;

	MUST(fin_addr_parse(&addr, "unix:backend"));
	backend = own(MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)));
	MUST(bind(backend, &addr.sa, addr.len));
	MUST(listen(backend, 0));
	own(peer_connect(&addr));
	MUST(START(.method = "POST", .connect_to = "unix:backend"));
	run_iterations(10);
	ASSERT_EQ(0, answer.calls);
	own(backend_accept());
	FAST_FORWARD_UNTIL(is_readable(backend));
	own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
}

TEST_HARNESS_MAIN
