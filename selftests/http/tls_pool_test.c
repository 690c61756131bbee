// SPDX-License-Identifier: GPL-2.0
/* TLS under the client, against OpenSSL on a plain socket. */
#include <openssl/ssl.h>

#define WITH_FINWATCH
#include "certs.h"
#include "scripted.h"

static struct fin_tls *trusting;
static SSL_CTX *far_ctx;
static SSL *far_ends[4];
static int nr_far_ends;

static void use_tls(struct fin_pool_opts pool)
{
	make_certs();
	MUST(fin_tls_new(&trusting, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem")));
	reopen_client((struct fin_http_client_opts){ .tls = trusting }, pool);
	fin_tls_free(trusting);
	set_url("https://127.0.0.1");
	far_ctx = SSL_CTX_new(TLS_server_method());
	CHECK(SSL_CTX_use_certificate_chain_file(far_ctx, "server.pem"));
	CHECK(SSL_CTX_use_PrivateKey_file(far_ctx, "server.pem", SSL_FILETYPE_PEM));
}

#define USE_TLS(...) use_tls((struct fin_pool_opts){ __VA_ARGS__ })

static SSL *far_accept(void)
{
	SSL *ssl = far_ends[nr_far_ends++] = SSL_new(far_ctx);
	int fd = own(backend_accept());

	fcntl(fd, F_SETFL, O_NONBLOCK);
	SSL_set_fd(ssl, fd);
	POLL_UNTIL(SSL_accept(ssl) == 1);
	return ssl;
}

static SSL *far_answer(SSL *ssl, const char *response)
{
	POLL_UNTIL(SSL_read(ssl, received_text, sizeof(received_text)) > 0);
	CHECK(SSL_write(ssl, response, strlen(response)) > 0);
	return ssl;
}

/* Make one whole request, on @ssl or on a new connection. */
static SSL *exchange(SSL *ssl)
{
	MUST(START(.method = "POST"));
	ssl = far_answer(ssl ?: far_accept(), OK);
	MUST(await_answer());
	return ssl;
}

static bool is_acknowledged(int fd)
{
	struct tcp_info info;

	MUST(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
	return !info.tcpi_unacked;
}

/* Wait without running the loop. */
static void await_delivery(SSL *ssl)
{
	for (int i = 0; i < 20000 && !is_acknowledged(SSL_get_fd(ssl)); i++)
		usleep(1000);
}

TEST_F(client, a_ticket_or_a_key_update_is_harmless_and_a_later_close_notify_evicts)
{
	SSL *ssl;

	USE_TLS(0);
	ssl = exchange(NULL);
	for (int i = 0; i < 4; i++) {
		CHECK(i % 2 ? SSL_key_update(ssl, SSL_KEY_UPDATE_REQUESTED) :
			      SSL_new_session_ticket(ssl));
		CHECK(SSL_do_handshake(ssl) == 1);
		await_delivery(ssl);
		/* It is found by the watcher, or else by the acquire. */
		run_iterations(i < 2 ? 10 : 0);
		exchange(ssl);
	}
	EXPECT_EQ(1, stats().opened);
	CHECK(SSL_new_session_ticket(ssl) && SSL_do_handshake(ssl) == 1);
	await_delivery(ssl);
	run_iterations(10);
	RUN_UNTIL(stats().available);
	SSL_shutdown(ssl);
	RUN_UNTIL(stats().closed[FIN_CLOSED_FIN]);
}

TEST_F(client, a_close_notify_with_no_fin_evicts_even_if_the_loop_was_busy)
{
	SSL *ssl;

	USE_TLS(0);
	ssl = exchange(NULL);
	SSL_shutdown(ssl);
	await_delivery(ssl);
	exchange(NULL);
	EXPECT_FALSE(answer.result.retried);
	EXPECT_EQ(1, stats().available);
}

TEST_F(client, an_unasked_408_under_tls_evicts)
{
	USE_TLS(0);
	SSL_write(exchange(NULL), "HTTP/1.1 408 \r\n\r\n", 17);
	RUN_UNTIL(stats().closed[FIN_CLOSED_STRAY]);
}

TEST_F(client, a_connection_with_part_of_a_record_is_not_handed_out)
{
	USE_TLS(0);
	for (int len = 2; len <= 7; len += 5) {
		SSL *ssl = exchange(NULL);

		send(SSL_get_fd(ssl), "\x17\x03\x03\x00\x20xx", len, 0);
		await_delivery(ssl);
	}
	exchange(NULL);
	EXPECT_EQ(3, stats().opened);
}

TEST_F(client, a_new_connection_resumes_the_session_although_the_last_was_cut)
{
	USE_TLS(0);
	set_test_name("127.0.0.1");
	set_url("https://Backend.test.");
	for (int i = 0; i < 4; i++) {
		SSL *ssl;

		if (i == 2)
			SSL_CTX_set_max_proto_version(far_ctx, TLS1_2_VERSION);
		ssl = exchange(NULL);
		EXPECT_STREQ("backend.test",
			     SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name) ?: "backend.test");
		EXPECT_TRUE(i || SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name));
		EXPECT_EQ(i % 2, SSL_session_reused(ssl));
		shutdown(SSL_get_fd(ssl), SHUT_WR);
		RUN_UNTIL(!stats().available);
	}
}

TEST_F(client, a_connection_is_shared_only_under_the_same_settings_and_name)
{
	char target[FIN_ADDR_TEXT_MAX];
	struct fin_tls *careless;
	SSL *first;

	USE_TLS(0);
	first = exchange(NULL);
	EXPECT_EQ(NULL, SSL_get_servername(first, TLSEXT_NAMETYPE_host_name));
	MUST(fin_tls_new(&careless, FIN_OPTS(fin_tls_opts, .flags = FIN_TLS_INSECURE)));
	MUST(START(.tls = careless));
	fin_tls_free(careless);
	EXPECT_FALSE(SSL_session_reused(far_answer(far_accept(), OK)));
	EXPECT_EQ(0, await_answer());
	MUST(START(.url = "https://localhost",
		   .connect_to = fin_addr_format(&backend_addr, target)));
	far_answer(far_accept(), OK);
	EXPECT_EQ(0, await_answer());
	set_url("http://127.0.0.1");
	own(make_idle(OK));
	set_url("https://127.0.0.1");
	exchange(first);
	EXPECT_EQ(4, stats().opened);
}

TEST_F(client, a_body_that_ends_with_the_connection_needs_close_notify)
{
	USE_TLS(0);
	MUST(START(0));
	SSL_shutdown(far_answer(far_accept(), "HTTP/1.1 200 OK\r\n\r\nall"));
	EXPECT_EQ(0, await_answer());
	EXPECT_STREQ("all", answer.body);
	MUST(START(0));
	shutdown(SSL_get_fd(far_answer(far_accept(), "HTTP/1.1 200 OK\r\n\r\nsome")), SHUT_WR);
	EXPECT_EQ(-FIN_ETRUNCATED, await_answer());
}

TEST_F(client, a_failure_in_the_handshake_says_so_and_frees_the_only_slot)
{
	fin_op op;
	int fd;

	USE_TLS(.max_total = 1);
	op = MUST(START(0));
	fd = backend_accept();
	POLL_UNTIL(is_readable(fd));
	fin_op_deadline(loop, op, 0);
	EXPECT_EQ(-ETIME, await_answer());
	EXPECT_HAS(answer.message, "in the TLS handshake (not sent)");
	close(fd);
	RUN_UNTIL(!stats().connecting);

	MUST(START(0));
	send_text(own(backend_accept()), OK);
	EXPECT_EQ(-FIN_ETLS, await_answer());
	EXPECT_EQ(FIN_HTTP_TLS, answer.result.stage);
	exchange(NULL);
}

TEST_F(client, by_default_only_the_systems_authorities_are_trusted)
{
	USE_TLS(0);
	setenv("SSL_CERT_FILE", "stranger.pem", 1);
	REOPEN_CLIENT(0);
	MUST(START(0));
	far_ends[3] = SSL_new(far_ctx);
	SSL_set_fd(far_ends[3], own(backend_accept()));
	fcntl(SSL_get_fd(far_ends[3]), F_SETFL, O_NONBLOCK);
	POLL_UNTIL((SSL_accept(far_ends[3]), answer.calls));
	EXPECT_EQ(-FIN_EUNTRUSTED, answer.result.error);
	setenv("SSL_CERT_FILE", "ca.pem", 1);
	REOPEN_CLIENT(0);
	exchange(NULL);
}

TEST_F(client, a_refused_client_certificate_is_named_however_the_race_goes)
{
	SSL *ssl;

	USE_TLS(0);
	SSL_CTX_set_verify(far_ctx, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	MUST(START(.method = "POST"));
	ssl = far_ends[0] = SSL_new(far_ctx);
	SSL_set_fd(ssl, own(backend_accept()));
	fcntl(SSL_get_fd(ssl), F_SETFL, O_NONBLOCK);
	POLL_UNTIL(SSL_get_error(ssl, SSL_accept(ssl)) == SSL_ERROR_SSL);
	shutdown(SSL_get_fd(ssl), SHUT_WR);
	EXPECT_EQ(-FIN_EALERT, await_answer());
}

TEST_HARNESS_MAIN
