// SPDX-License-Identifier: GPL-2.0
/* Signing in with NTLM and Negotiate through finloop serve. The test plays clients and backends. */
#include "../http/wire.h"
#include "proxy.h"

#define GET(path, headers)	  "GET " path " HTTP/1.1\r\nHost: a\r\n" headers "\r\n"
#define RESPONSE(status, headers) "HTTP/1.1 " #status " -\r\n" headers "Content-Length: 0\r\n\r\n"

#define FIRST_STEP "Authorization: NTLM Zmlyc3Q=\r\n"
#define LAST_STEP  "Authorization: NTLM bGFzdA==\r\n"
#define UPGRADE	   "Connection: Upgrade\r\nUpgrade: websocket\r\n"
#define OFFER	   RESPONSE(401, "WWW-Authenticate: Negotiate\r\nWWW-Authenticate: NTLM\r\n")
#define CHALLENGE  RESPONSE(401, "WWW-Authenticate: NTLM bm9uY2U=\r\n")
#define ACCEPTED   RESPONSE(200, "WWW-Authenticate: Negotiate ZmluYWw=\r\n")
#define OK	   RESPONSE(200, "")

static int backends[2]; /* For "/" and for "/other". */

RIG_FIXTURE_WITH(proxy, rig_setup_for_proxy);

static void serve_with(char *flag)
{
	char routes[2][64];
	struct fin_addr addr;

	for (int i = 0; i < 2; i++) {
		backends[i] = own(peer_listen(&addr, "127.0.0.1:0"));
		snprintf(routes[i], sizeof(routes[i]), "--proxy=/%s=http://127.0.0.1:%u",
			 i ? "other" : "", fin_addr_port(&addr));
	}
	start_proxy((char *[]){ routes[0], routes[1], flag, NULL });
}

/* A client, and the backend's end of the connection that its requests must come on. */
struct path {
	int client, backend;
};

static struct path new_client(void)
{
	return (struct path){ peer_connect(&proxy_addr), -1 };
}

/* If the path has no backend yet, the request must come on a new connection. */
static void pass_request(struct path *path, const char *request)
{
	int listener = backends[strstr(request, " /other ") != NULL];

	send_text(path->client, request);
	if (path->backend < 0) {
		CHECK(await_readable(listener));
		path->backend = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	}
	receive_head(path->backend);
}

/* Returns the status that the client gets. */
static int pass_response(const struct path *path, const char *response)
{
	send_text(path->backend, response);
	return (int)strtol(receive_head(path->client) + strlen("HTTP/1.1 "), NULL, 10);
}

static int pass(struct path *path, const char *request, const char *response)
{
	pass_request(path, request);
	return pass_response(path, response);
}

static void leave(struct path path)
{
	close(path.client);
	close(path.backend);
}

TEST_F(proxy, more_clients_than_the_pool_holds_sign_in_at_once_and_starve_nobody)
{
	static const char *const requests[] = { GET("/", FIRST_STEP), GET("/", LAST_STEP),
						GET("/", "") };
	struct path paths[8], stranger;

	serve_with("--pool-max=2");
	for (size_t i = 0; i < COUNT(paths); i++)
		paths[i] = new_client();
	stranger = new_client();
	for (size_t step = 0; step < COUNT(requests); step++) {
		for (size_t i = 0; i < COUNT(paths); i++) {
			EXPECT_EQ(step ? 200 : 401,
				  pass(&paths[i], requests[step], step ? OK : CHALLENGE));
		}
		EXPECT_EQ(401, pass(&stranger, GET("/", ""), OFFER));
	}
	for (size_t i = 0; i < COUNT(paths); i++) {
		close(paths[i].client);
		EXPECT_STREQ("", receive_all(own(paths[i].backend)));
	}
	leave(stranger);
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(proxy, credentials_that_no_backend_asked_for_do_not_get_past_the_pools_limit)
{
	struct path path;

	serve_with(NULL);
	path = new_client();
	EXPECT_EQ(200, pass(&path, GET("/", FIRST_STEP), OK));
	EXPECT_STREQ("", receive_all(path.backend));
	leave(path);
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(proxy, an_offer_costs_no_connection)
{
	struct path path = { .backend = -1 };

	serve_with(NULL);
	for (int i = 0; i < 3; i++) {
		path.client = peer_connect(&proxy_addr);
		EXPECT_EQ(401, pass(&path, GET("/", ""), OFFER));
		close(path.client);
	}
	close(path.backend);
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(proxy, a_client_signs_in_to_each_of_its_backends_in_one_step)
{
	struct path first, second, stranger;

	serve_with(NULL);
	first = second = new_client();
	stranger = new_client();
	EXPECT_EQ(200, pass(&first, GET("/", "authorization:  negotiate YQ==\r\n"), ACCEPTED));
	EXPECT_EQ(200, pass(&second, GET("/other", "Authorization: Kerberos Yg==\r\n"), ACCEPTED));
	EXPECT_EQ(401, pass(&stranger, GET("/other", ""), OFFER));
	EXPECT_EQ(200, pass(&first, GET("/", ""), OK));
	EXPECT_EQ(200, pass(&second, GET("/other", ""), OK));
	close(first.client);
	EXPECT_STREQ("", receive_all(own(first.backend)));
	EXPECT_STREQ("", receive_all(own(second.backend)));
	leave(stranger);
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(proxy, a_backends_close_is_answered_at_once_and_fails_no_post)
{
	struct path path, stranger;

	serve_with(NULL);
	path = new_client();
	stranger = new_client();
	EXPECT_EQ(200, pass(&path, GET("/", LAST_STEP), ACCEPTED));
	EXPECT_EQ(401, pass(&stranger, GET("/", ""), OFFER));
	MUST(shutdown(path.backend, SHUT_WR));
	EXPECT_STREQ("", receive_all(own(path.backend)));
	path.backend = stranger.backend;
	EXPECT_EQ(401, pass(&path, "POST / HTTP/1.1\r\nHost: a\r\n\r\n", OFFER));
	close(path.client);
	leave(stranger);
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(proxy, a_challenge_that_overtakes_an_upload_keeps_both_connections)
{
	static char body[100001];
	struct path path;

	serve_with(NULL);
	path = new_client();
	EXPECT_EQ(401,
		  pass(&path,
		       "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000\r\n" FIRST_STEP "\r\n",
		       CHALLENGE));
	memset(body, 'a', sizeof(body) - 1);
	send_text(path.client, body);
	for (size_t left = strlen(body); left;) {
		ssize_t got = MUST(recv(path.backend, body, left, 0));

		ASSERT_NE(0, got);
		left -= got;
	}
	EXPECT_EQ(200, pass(&path, GET("/", LAST_STEP), OK));
	leave(path);
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(proxy, a_websocket_signs_in_with_its_own_requests)
{
	struct path path;

	serve_with(NULL);
	path = new_client();
	ASSERT_EQ(401, pass(&path, GET("/", UPGRADE FIRST_STEP), CHALLENGE));
	ASSERT_EQ(NULL, strstr(received_text, "Connection: close"));
	EXPECT_EQ(101,
		  pass(&path, GET("/", UPGRADE LAST_STEP), "HTTP/1.1 101 -\r\n" UPGRADE "\r\n"));
	send_text(path.client, "frame");
	EXPECT_STREQ("frame", receive_until(path.backend, "frame"));
	leave(path);
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(proxy, bytes_behind_an_upgrade_are_no_request_even_after_a_challenge)
{
	struct path path;

	serve_with(NULL);
	path = new_client();
	EXPECT_EQ(401, pass(&path, GET("/", UPGRADE FIRST_STEP) GET("/", ""), CHALLENGE));
	EXPECT_STREQ("", receive_all(path.client));
	close(path.client);
	EXPECT_STREQ("", receive_all(own(path.backend)));
	EXPECT_EQ(0, stop_proxy());
}

TEST_HARNESS_MAIN
