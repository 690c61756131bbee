// SPDX-License-Identifier: GPL-2.0
/* NTLM and Negotiate, which sign in a connection and not a request. */
#include "tls_backend.h"

#define CREDENTIALS		FIN_HEADERS({ "Authorization", "NTLM c2VjcmV0" })
#define REFUSAL(status, header) "HTTP/1.1 " #status " No\r\n" header "\r\nContent-Length: 0\r\n\r\n"
#define CHALLENGE		REFUSAL(401, "WWW-Authenticate: NTLM bm9uY2U=")

/* Whether a request with this header, and this response, leaves its connection to others. */
static bool is_shared_after(const char *name, const char *value, const char *response)
{
	bool is_shared;
	int fd;

	REOPEN_CLIENT(0);
	MUST(START(.headers = FIN_HEADERS({ name, value })));
	fd = answer_with(response);
	MUST(await_answer());
	is_shared = stats().available;
	if (!is_shared)
		receive_all(fd);
	close(fd);
	return is_shared;
}

TEST_F(client, a_connection_that_has_carried_such_credentials_is_closed)
{
	static const char *const values[] = {
		"NTLM abc=",	"ntlm abc", " \tNeGoTiAtE\t abc",   "Nego2 abc",
		"Kerberos abc", "NTLMabc",  "Basic abc , NTLM abc",
	};

	for (size_t i = 0; i < COUNT(values); i++) {
		EXPECT_FALSE(is_shared_after("Authorization", values[i], OK));
		EXPECT_FALSE(is_shared_after("proxy-AUTHORIZATION", values[i], OK));
	}
	EXPECT_TRUE(is_shared_after("Authorization", "Bearer NTLM", OK));
	EXPECT_TRUE(is_shared_after("Authorization", "", OK));
	EXPECT_TRUE(is_shared_after("X-Scheme", "NTLM abc", OK));
}

TEST_F(client, a_challenge_with_a_token_ends_the_sharing_and_a_mere_offer_does_not)
{
	static const char *const challenges[] = {
		CHALLENGE,
		REFUSAL(401, "www-authenticate: Basic realm=\"a\",nego2  abc== , NTLM"),
		REFUSAL(401, "WWW-Authenticate: NTLM\r\nWWW-Authenticate: Kerberos abc"),
		REFUSAL(407, "Proxy-Authenticate: Negotiate abc"),
	};
	static const char *const offers[] = {
		REFUSAL(401, "WWW-Authenticate: Negotiate\r\nWWW-Authenticate: NTLM"),
		REFUSAL(401, "WWW-Authenticate: Negotiate , NTLM, Basic realm=\"a\""),
		REFUSAL(401, "WWW-Authenticate: Kerberos realm=\"a\", NTLM realm = a"),
		REFUSAL(407, "Proxy-Authenticate: NTLM"),
	};

	for (size_t i = 0; i < COUNT(challenges); i++) {
		EXPECT_FALSE(is_shared_after("Accept", "*/*", challenges[i]));
		EXPECT_TRUE(is_shared_after("Accept", "*/*", offers[i]));
	}
}

static struct fin_http_login *login;

/* Returns the far end of the login's connection. */
static int sign_in(void)
{
	int fd;

	MUST(fin_http_login_new(&login));
	MUST(START(.headers = CREDENTIALS, .login = login));
	fd = answer_with(CHALLENGE);
	MUST(await_answer());
	return fd;
}

/* The request that has been started must come on the connection @fd. */
static int answer_on(int fd, const char *response)
{
	receive_head(fd);
	send_text(fd, response);
	return await_answer();
}

TEST_F(client, a_login_has_its_connection_to_itself_until_it_is_freed)
{
	int shared = own(make_idle(OK)), signed_in = own(sign_in());
	struct fin_http_login *other;

	MUST(fin_http_login_new(&other));
	MUST(START(.login = other));
	EXPECT_EQ(0, answer_on(shared, OK));
	MUST(START(.login = login));
	EXPECT_EQ(0, answer_on(signed_in, OK));
	MUST(START(0));
	EXPECT_EQ(0, answer_on(shared, OK));
	fin_http_login_free(other);
	fin_http_login_free(login);
	EXPECT_STREQ("", receive_all(signed_in));
	EXPECT_TRUE(stats().available == 1 && !stats().leased && !stats().held_back);
}

TEST_F(client, a_login_that_is_freed_during_a_request_closes_its_connection_afterwards)
{
	int fd = own(sign_in());

	MUST(START(.login = login));
	fin_http_login_free(login);
	EXPECT_EQ(0, answer_on(fd, OK));
	EXPECT_STREQ("", receive_all(fd));
}

TEST_F(client, a_login_can_outlast_its_client)
{
	int fd = own(sign_in());

	REOPEN_CLIENT(0);
	EXPECT_STREQ("", receive_all(fd));
	MUST(START(.headers = CREDENTIALS, .login = login));
	own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
	rig_close_loop();
	fin_http_login_free(login);
}

TEST_F(client, a_post_does_not_take_a_signed_in_connection_that_has_just_been_closed)
{
	int fd = sign_in();

	/* The state shows that the FIN has been acknowledged, and so has arrived. */
	MUST(shutdown(own(fd), SHUT_WR));
	CHECK(await_state(fd, TCP_FIN_WAIT2));
	MUST(START(.method = "POST", .login = login));
	own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
	EXPECT_FALSE(answer.result.retried);
	EXPECT_EQ(1, stats().available);
	fin_http_login_free(login);
}

TEST_F(client, a_retry_that_signs_in_is_not_shared_either)
{
	int fd = sign_in();

	MUST(START(.headers = CREDENTIALS, .login = login));
	receive_head(fd);
	close(fd);
	fd = own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
	EXPECT_TRUE(answer.result.retried && !stats().available);
	MUST(START(.login = login));
	EXPECT_EQ(0, answer_on(fd, OK));
	fin_http_login_free(login);
}

TEST_F(client, a_signed_in_connection_keeps_to_the_servers_limit_on_requests)
{
	int fd = own(sign_in());

	MUST(START(.login = login));
	EXPECT_EQ(0, answer_on(fd, REFUSAL(404, "Keep-Alive: max=1")));
	MUST(START(.login = login));
	EXPECT_EQ(0, answer_on(fd, OK));
	EXPECT_STREQ("", receive_all(fd));
	fin_http_login_free(login);
}

TEST_F(client, a_signed_in_tls_connection_outlasts_a_ticket_and_ends_at_close_notify)
{
	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	MUST(fin_http_login_new(&login));
	far.response = CHALLENGE;
	MUST(START(.headers = CREDENTIALS, .login = login));
	SERVE_UNTIL(answer.calls);
	far.response = OK;
	CHECK(SSL_new_session_ticket(far.ends[0]) && SSL_do_handshake(far.ends[0]) == 1);
	/* The ticket is read during the round trips of this request. */
	EXPECT_EQ(1, far_fetch(1, "GET"));
	EXPECT_EQ(2, far.accepted);
	MUST(START(.login = login));
	SERVE_UNTIL(answer.calls);
	EXPECT_TRUE(answer.status == 200 && stats().held_back == 1 && stats().reused == 1);
	SSL_shutdown(far.ends[0]);
	RUN_UNTIL(!stats().held_back);
	fin_http_login_free(login);
	far_close_all();
}

TEST_HARNESS_MAIN
