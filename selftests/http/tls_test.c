// SPDX-License-Identifier: GPL-2.0
/* TLS as a filter, at both ends of a stream. */
#include <openssl/ssl.h>

#include "certs.h"
#include "wire.h"

RIG_FIXTURE(tls);

struct end {
	struct fin_stream *stream;
	struct outcome handshake;
	struct sink sink;
};

static struct end client, server;

static void connect_ends(void)
{
	int fd;

	if (access("ca.pem", F_OK))
		make_certs();
	fin_close(client.stream);
	fin_close(server.stream);
	run_iterations(3);
	client = server = (struct end){ 0 };
	client.stream = stream_pair(&fd, "127.0.0.1:0");
	MUST(fin_stream_adopt(loop, &server.stream, fd));
}

static void secure(struct end *end, const char *name, struct fin_tls_opts opts)
{
	struct fin_tls *tls;

	opts.size = sizeof(opts);
	opts.flags |= name ? 0 : FIN_TLS_SERVER;
	MUST(fin_tls_new(&tls, &opts));
	MUST(fin_tls_start(end->stream, tls, name, record, &end->handshake));
	MUST(fin_stream_read(end->stream, collect, &end->sink));
	fin_tls_free(tls);
}

#define SECURE(end, name, ...) secure(end, name, (struct fin_tls_opts){ __VA_ARGS__ })

static void secure_both(void)
{
	SECURE(&server, NULL, .cert_file = "server.pem");
	SECURE(&client, "localhost", .ca_file = "ca.pem");
}

TEST_F(tls, bytes_pass_both_ways_and_close_notify_is_an_orderly_end)
{
	static char pattern[4 << 20];
	size_t len = rounds(sizeof(pattern));

	pattern_fill(pattern, len, 0);
	connect_ends();
	secure_both();
	client.sink.pattern = server.sink.pattern = true;
	MUST(fin_stream_write(client.stream, pattern, len, NULL, NULL));
	MUST(fin_stream_shutdown(client.stream, NULL, NULL));
	file_write("file", pattern, len);
	MUST(fin_stream_send_file(server.stream, own(open("file", O_RDONLY)), 0, len, NULL, NULL));
	RUN_UNTIL(server.sink.ends);
	fin_stream_end(server.stream);
	RUN_UNTIL(client.sink.ends);
	EXPECT_EQ(len, client.sink.len);
	EXPECT_EQ(len, server.sink.len);
	EXPECT_EQ(0, client.sink.end | server.sink.end | client.handshake.result);
}

static int shake_hands_with(struct fin_tls *tls)
{
	connect_ends();
	MUST(fin_tls_start(server.stream, tls, NULL, NULL, NULL));
	SECURE(&client, "localhost", .ca_file = "ca.pem");
	RUN_UNTIL(client.handshake.calls);
	return client.handshake.result;
}

TEST_F(tls, replaced_settings_serve_new_handshakes_and_open_streams_go_on)
{
	struct fin_tls *tls, *expired, *for_clients;

	make_certs();
	MUST(fin_tls_new(
		&tls, FIN_OPTS(fin_tls_opts, .cert_file = "server.pem", .flags = FIN_TLS_SERVER)));
	MUST(fin_tls_new(&expired, FIN_OPTS(fin_tls_opts, .cert_file = "expired.pem",
					    .flags = FIN_TLS_SERVER)));
	MUST(fin_tls_new(&for_clients, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem")));
	EXPECT_EQ(-EINVAL, fin_tls_replace(tls, for_clients));
	EXPECT_EQ(-EINVAL, fin_tls_replace(tls, tls));
	EXPECT_EQ(0, shake_hands_with(tls));
	EXPECT_EQ(0, fin_tls_replace(tls, expired));
	EXPECT_EQ(-EINVAL, fin_tls_replace(expired, tls));
	fin_tls_free(expired);
	MUST(fin_stream_write(server.stream, "a", 1, NULL, NULL));
	RUN_UNTIL(client.sink.len == 1);
	EXPECT_EQ(-FIN_EEXPIRED, shake_hands_with(tls));
	fin_tls_free(for_clients);
	fin_tls_free(tls);
}

TEST_F(tls, an_end_without_close_notify_is_an_error_of_its_own)
{
	connect_ends();
	secure_both();
	MUST(AWAIT(fin_stream_write(server.stream, "a", 1, record, &waited)));
	fin_close(server.stream);
	RUN_UNTIL(client.sink.ends);
	EXPECT_STREQ("a", client.sink.text);
	EXPECT_EQ(-FIN_ETRUNCATED, client.sink.end);
}

TEST_F(tls, it_can_start_on_a_stream_that_has_been_in_use)
{
	char word[8];

	connect_ends();
	EXPECT_EQ(NULL, fin_tls_openssl(client.stream));
	MUST(fin_stream_write(client.stream, "STARTTLS", 8, NULL, NULL));
	SECURE(&client, "127.0.0.1", .ca_file = "ca.pem");
	MUST(fin_stream_write(client.stream, "secret", 6, NULL, NULL));
	EXPECT_EQ(8, AWAIT(fin_stream_read_into(server.stream, word, 8, record, &waited)));
	EXPECT_EQ(0, memcmp(word, "STARTTLS", 8));
	SECURE(&server, NULL, .cert_file = "server.pem");
	RUN_UNTIL(server.sink.len == 6);
	EXPECT_STREQ("secret", server.sink.text);
}

TEST_F(tls, a_bad_certificate_is_named_and_its_owner_is_told)
{
	static const struct {
		const char *cert, *name;
		int error;
	} cases[] = {
		{ "server.pem", "other.test", -FIN_EWRONGNAME },
		{ "server.pem", "127.0.0.3", -FIN_EWRONGNAME },
		{ "localhost.pem", "localhost", -FIN_EWRONGNAME },
		{ "127.0.0.1.pem", "127.0.0.1", -FIN_EWRONGNAME },
		{ "expired.pem", "localhost", -FIN_EEXPIRED },
		{ "stranger.pem", "localhost", -FIN_EUNTRUSTED },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		connect_ends();
		SECURE(&server, NULL, .cert_file = cases[i].cert);
		SECURE(&client, cases[i].name, .ca_file = "ca.pem");
		RUN_UNTIL(client.handshake.calls && server.handshake.calls);
		EXPECT_EQ(cases[i].error, client.handshake.result);
		EXPECT_EQ(-FIN_EALERT, server.handshake.result);
	}
	connect_ends();
	SECURE(&server, NULL, .cert_file = "stranger.pem");
	SECURE(&client, "other.test", .flags = FIN_TLS_INSECURE);
	RUN_UNTIL(client.handshake.calls);
	EXPECT_EQ(0, client.handshake.result);
}

TEST_F(tls, a_server_with_authorities_demands_a_certificate_from_them)
{
	static const char *const certs[] = { NULL, "stranger.pem", "client.pem" };
	char name[32];

	for (size_t i = 0; i < COUNT(certs); i++) {
		connect_ends();
		SECURE(&server, NULL, .cert_file = "server.pem", .ca_file = "ca.pem");
		SECURE(&client, "localhost", .ca_file = "ca.pem", .cert_file = certs[i]);
		RUN_UNTIL(server.handshake.calls && (i == 2 || client.sink.ends));
		EXPECT_EQ(i < 2 ? -FIN_EUNTRUSTED : 0, server.handshake.result);
		EXPECT_EQ(i < 2 ? -FIN_EALERT : 0, client.sink.end);
	}
	X509_NAME_oneline(
		X509_get_subject_name(SSL_get0_peer_certificate(fin_tls_openssl(server.stream))),
		name, sizeof(name));
	EXPECT_STREQ("/CN=client", name);
}

TEST_F(tls, alpn_selects_the_servers_first_choice_or_nothing_if_either_has_no_list)
{
	static const struct {
		const char *offered, *accepted, *selected;
	} cases[] = {
		{ "h2,b/1, c", " c , b/1", "c" },
		{ "h2", NULL, NULL },
		{ NULL, "h2", NULL },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		connect_ends();
		EXPECT_EQ(NULL, fin_tls_alpn(client.stream));
		SECURE(&server, NULL, .cert_file = "server.pem", .alpn = cases[i].accepted);
		SECURE(&client, "localhost", .ca_file = "ca.pem", .alpn = cases[i].offered);
		RUN_UNTIL(client.handshake.calls && server.handshake.calls);
		EXPECT_EQ(0, client.handshake.result | server.handshake.result);
		EXPECT_STREQ(cases[i].selected ?: "-", fin_tls_alpn(client.stream) ?: "-");
		EXPECT_STREQ(cases[i].selected ?: "-", fin_tls_alpn(server.stream) ?: "-");
	}
}

TEST_F(tls, alpn_with_nothing_in_common_fails_the_handshake)
{
	connect_ends();
	SECURE(&server, NULL, .cert_file = "server.pem", .alpn = "h2c,h");
	SECURE(&client, "localhost", .ca_file = "ca.pem", .alpn = "h2");
	RUN_UNTIL(client.handshake.calls && server.handshake.calls);
	EXPECT_EQ(-FIN_EALERT, client.handshake.result);
	EXPECT_EQ(-FIN_EALPN, server.handshake.result);
}

TEST_F(tls, a_malformed_alpn_list_is_refused)
{
	char too_long[257] = "";
	const char *const lists[] = { "", "a,", ",a", "a b", memset(too_long, 'a', 256) };
	struct fin_tls *tls;

	for (size_t i = 0; i < COUNT(lists); i++) {
		EXPECT_EQ(-EINVAL, fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .alpn = lists[i])));
	}
}

TEST_F(tls, bad_settings_name_the_file)
{
	struct fin_tls *tls;

	connect_ends();
	EXPECT_EQ(-FIN_ECAFILE, fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .ca_file = "absent")));
	EXPECT_EQ(-FIN_ECERTFILE,
		  fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .flags = FIN_TLS_SERVER)));
	EXPECT_EQ(-FIN_ECERTFILE,
		  fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .cert_file = "/dev/null")));
	EXPECT_EQ(-FIN_EKEYFILE, fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .cert_file = "ca.pem")));
	EXPECT_EQ(-FIN_EKEYFILE, fin_tls_new(&tls, FIN_OPTS(fin_tls_opts, .cert_file = "server.pem",
							    .key_file = "client.pem")));
	MUST(fin_tls_new(
		&tls, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem", .flags = FIN_TLS_NO_RESUMPTION)));
	EXPECT_NE(0, SSL_CTX_get_options(fin_tls_openssl_ctx(tls)) & SSL_OP_NO_TICKET);
	EXPECT_EQ(-EINVAL, fin_tls_start(client.stream, tls, NULL, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_tls_start(client.stream, tls, "", NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_tls_start(client.stream, tls, ".test", NULL, NULL));
	fin_tls_free(tls);
}

TEST_HARNESS_MAIN
