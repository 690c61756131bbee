// SPDX-License-Identifier: GPL-2.0
/* A TLS session ends with the certificates and the trust that it rests on. */
#include <openssl/ssl.h>
#include <sys/time.h>

#include "certs.h"
#include "wire.h"

/* These are both within the two hours for which OpenSSL resumes a session. */
#define BRIEF 1000
#define LONG  6000

/* OpenSSL reads the date through the two calls below, so the test decides what it is. */
static time_t date = 1800000000;

time_t time(time_t *result)
{
	if (result)
		*result = date;
	return date;
}

int gettimeofday(struct timeval *result, void *zone)
{
	*result = (struct timeval){ .tv_sec = date };
	return 0;
}

enum outcome_of_handshake {
	FULL,
	RESUMED,
};

static struct fin_tls *client_tls, *server_tls;
static SSL_SESSION *kept; /* The session of a client that does not look at dates. */
static int version;
static bool uses_cache;

FIXTURE(session){};

FIXTURE_VARIANT(session)
{
	int version;
	bool uses_cache; /* The server keeps the sessions, in place of tickets. */
};

FIXTURE_VARIANT_ADD(session, ticket_1_2){ TLS1_2_VERSION, false };
FIXTURE_VARIANT_ADD(session, ticket_1_3){ TLS1_3_VERSION, false };
FIXTURE_VARIANT_ADD(session, cache_1_2){ TLS1_2_VERSION, true };
FIXTURE_VARIANT_ADD(session, cache_1_3){ TLS1_3_VERSION, true };

FIXTURE_SETUP(session)
{
	rig_setup();
	make_certs();
	version = variant->version;
	uses_cache = variant->uses_cache;
}

FIXTURE_TEARDOWN(session)
{
	SSL_SESSION_free(kept);
	fin_tls_free(client_tls);
	fin_tls_free(server_tls);
	rig_teardown();
}

static struct fin_tls *load(struct fin_tls_opts opts)
{
	struct fin_tls *tls;
	SSL_CTX *ctx;

	opts.size = sizeof(opts);
	MUST(fin_tls_new(&tls, &opts));
	ctx = fin_tls_openssl_ctx(tls);
	SSL_CTX_set_max_proto_version(ctx, version);
	if (uses_cache && (opts.flags & FIN_TLS_SERVER)) {
		SSL_CTX_set_options(ctx, SSL_OP_NO_TICKET);
		SSL_CTX_set_session_cache_mode(ctx, SSL_SESS_CACHE_SERVER);
	}
	return tls;
}

#define LOAD_CLIENT(...) load((struct fin_tls_opts){ __VA_ARGS__ })
#define LOAD_SERVER(...) load((struct fin_tls_opts){ .flags = FIN_TLS_SERVER, __VA_ARGS__ })

static int keep_session(SSL *ssl, SSL_SESSION *session)
{
	SSL_SESSION_free(kept);
	kept = SSL_SESSION_dup(session);
	return 0;
}

/* A client that offers its latest session whatever has expired, so that the server must decide. */
static void load_stubborn_client(const char *cert_file)
{
	fin_tls_free(client_tls);
	client_tls = LOAD_CLIENT(.cert_file = cert_file, .flags = FIN_TLS_INSECURE);
	SSL_CTX_sess_set_new_cb(fin_tls_openssl_ctx(client_tls), keep_session);
}

static void offer_kept_session(const SSL *ssl, int event, int unused)
{
	SSL_SESSION *copy = event == SSL_CB_HANDSHAKE_START && kept ? SSL_SESSION_dup(kept) : NULL;

	if (copy)
		SSL_set_session((SSL *)ssl, copy);
	SSL_SESSION_free(copy);
}

struct end {
	struct fin_stream *stream;
	struct outcome handshake;
	struct sink sink;
};

static void secure(struct end *end, struct fin_tls *tls, const char *name)
{
	MUST(fin_tls_start(end->stream, tls, name, record, &end->handshake));
	MUST(fin_stream_read(end->stream, collect, &end->sink));
	MUST(fin_stream_shutdown(end->stream, NULL, NULL));
}

/* Returns FULL, RESUMED, or the error of the side that refused. A Unix pair's address is constant. */
static int shake_hands(void)
{
	struct end client = { 0 }, server = { 0 };
	int fds[2], result;

	MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
	MUST(fin_stream_adopt(loop, &client.stream, fds[0]));
	MUST(fin_stream_adopt(loop, &server.stream, fds[1]));
	SSL_CTX_set_info_callback(fin_tls_openssl_ctx(client_tls), offer_kept_session);
	secure(&client, client_tls, "localhost");
	secure(&server, server_tls, NULL);
	RUN_UNTIL(client.handshake.calls && server.handshake.calls && client.sink.ends &&
		  server.sink.ends);
	result = server.handshake.result == -FIN_EALERT ? client.handshake.result :
							  server.handshake.result;
	if (!result && SSL_session_reused(fin_tls_openssl(server.stream)))
		result = RESUMED;
	fin_close(client.stream);
	fin_close(server.stream);
	run_iterations(2);
	return result;
}

/* The leaf, the intermediate and the root each take their turn to expire first. */
static const long lifetimes[][3] = {
	{ BRIEF, LONG, LONG },
	{ LONG, BRIEF, LONG },
	{ LONG, LONG, BRIEF },
};

/* Under TLS 1.3 each resumption renews the session. Returns the outcome after the expiry. */
static int resume_until_expiry(void)
{
	CHECK(shake_hands() == FULL);
	date += BRIEF / 2;
	CHECK(shake_hands() == RESUMED);
	date += BRIEF / 2 - 2;
	CHECK(shake_hands() == RESUMED);
	date += 3;
	return shake_hands();
}

static void reload_server(struct fin_tls *tls)
{
	fin_tls_free(server_tls);
	server_tls = tls;
}

TEST_F(session, a_server_resumes_a_client_until_the_first_expiry_in_its_chain)
{
	for (size_t i = 0; i < COUNT(lifetimes); i++) {
		make_chain(lifetimes[i]);
		load_stubborn_client("leaf.pem");
		reload_server(LOAD_SERVER(.cert_file = "server.pem", .ca_file = "root.pem"));
		EXPECT_EQ(-FIN_EEXPIRED, resume_until_expiry());
	}
}

TEST_F(session, a_client_resumes_a_server_until_the_first_expiry_in_its_chain)
{
	for (size_t i = 0; i < COUNT(lifetimes); i++) {
		make_chain(lifetimes[i]);
		fin_tls_free(client_tls);
		client_tls = LOAD_CLIENT(.ca_file = "root.pem");
		reload_server(LOAD_SERVER(.cert_file = "leaf.pem"));
		EXPECT_EQ(-FIN_EEXPIRED, resume_until_expiry());
	}
}

TEST_F(session, a_client_with_a_renewed_certificate_falls_back_to_a_full_handshake)
{
	make_chain(lifetimes[0]);
	server_tls = LOAD_SERVER(.cert_file = "server.pem", .ca_file = "root.pem");
	CHECK(SSL_CTX_load_verify_file(fin_tls_openssl_ctx(server_tls), "ca.pem"));
	load_stubborn_client("leaf.pem");
	EXPECT_EQ(FULL, shake_hands());
	load_stubborn_client("client.pem");
	date += BRIEF + 1;
	EXPECT_EQ(FULL, shake_hands());
	EXPECT_EQ(RESUMED, shake_hands());
}

/* The server has accepted the session when it writes its hello. The expiry comes right after. */
static void expire_after_hello(const SSL *ssl, int event, int unused)
{
	if (event == SSL_CB_ACCEPT_LOOP && SSL_get_state(ssl) == TLS_ST_SW_SRVR_HELLO)
		date += BRIEF + 1;
}

TEST_F(session, a_handshake_that_spans_the_expiry_leaves_no_session_to_resume)
{
	make_chain(lifetimes[0]);
	load_stubborn_client("leaf.pem");
	server_tls = LOAD_SERVER(.cert_file = "server.pem", .ca_file = "root.pem");
	EXPECT_EQ(FULL, shake_hands());
	SSL_CTX_set_info_callback(fin_tls_openssl_ctx(server_tls), expire_after_hello);
	EXPECT_EQ(RESUMED, shake_hands());
	SSL_CTX_set_info_callback(fin_tls_openssl_ctx(server_tls), NULL);
	EXPECT_EQ(-FIN_EEXPIRED, shake_hands());
}

TEST_F(session, a_client_that_verifies_nothing_resumes_an_expired_server)
{
	client_tls = LOAD_CLIENT(.ca_file = "ca.pem", .flags = FIN_TLS_INSECURE);
	server_tls = LOAD_SERVER(.cert_file = "expired.pem");
	EXPECT_EQ(FULL, shake_hands());
	EXPECT_EQ(RESUMED, shake_hands());
}

TEST_F(session, a_client_resumes_nothing_from_before_its_authorities_were_replaced)
{
	struct fin_tls *distrusting = LOAD_CLIENT(.ca_file = "stranger.pem");

	client_tls = LOAD_CLIENT(.ca_file = "ca.pem");
	server_tls = LOAD_SERVER(.cert_file = "server.pem");
	EXPECT_EQ(FULL, shake_hands());
	EXPECT_EQ(RESUMED, shake_hands());
	MUST(fin_tls_replace(client_tls, distrusting));
	fin_tls_free(distrusting);
	EXPECT_EQ(-FIN_EUNTRUSTED, shake_hands());
}

/* As the servers of a cluster do, so that each can resume the sessions of the others. */
static void load_server_with_shared_keys(const char *ca_file)
{
	unsigned char keys[80] = { 1 };

	uses_cache = false;
	reload_server(LOAD_SERVER(.cert_file = "server.pem", .ca_file = ca_file));
	CHECK(SSL_CTX_set_tlsext_ticket_keys(fin_tls_openssl_ctx(server_tls), keys, sizeof(keys)));
}

TEST_F(session, servers_that_share_ticket_keys_share_sessions_only_under_the_same_authorities)
{
	load_stubborn_client("client.pem");
	load_server_with_shared_keys(NULL);
	EXPECT_EQ(FULL, shake_hands());
	load_server_with_shared_keys("ca.pem");
	EXPECT_EQ(FULL, shake_hands());
	load_server_with_shared_keys("ca.pem");
	EXPECT_EQ(RESUMED, shake_hands());
	load_server_with_shared_keys("stranger.pem");
	EXPECT_EQ(-FIN_EUNTRUSTED, shake_hands());
}

TEST_HARNESS_MAIN
