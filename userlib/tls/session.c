// SPDX-License-Identifier: MIT
/*
 * Resuming sessions: how long one lasts, and a client's cache of them.
 *
 * A session ends when the first of the certificates that it rests on expires.
 *
 * OpenSSL verifies nothing on resumption, and TLS 1.3 then issues a session with a whole new
 * lifetime. So the full handshake notes the chain's last valid second in the session's application
 * data, which every copy, ticket and successor of the session inherits. A server cuts the session's
 * lifetime to that, since OpenSSL enforces the lifetime for tickets and for every kind of cache.
 *
 * The cache keeps the latest session of each peer, and a new peer evicts another only if all of its
 * slots are taken. Sessions are copied in and out, because OpenSSL invalidates a connection's own
 * session when the connection ends without close_notify.
 */

/* Later versions deprecate the calls for a session's time, but 3.0 has no others. */
#define OPENSSL_API_COMPAT 30000

#include <openssl/ssl.h>
#include <string.h>

#include "tls/tls.h"
#include "util/hash.h"

/* A server that fails on one of its tickets is likely to fail on the next that it issues. */
#define BAN_NS FIN_SEC(60)

/* Backends are used in turn, so two that had to share one slot would never resume a session. */
#define SLOTS_PER_PEER 4

/* OpenSSL takes a certificate for expired from the second of its notAfter. */
static int64_t last_valid_second(const STACK_OF(X509) * chain)
{
	int64_t first_expiry = INT64_MAX;

	for (int i = 0; i < sk_X509_num(chain); i++) {
		struct tm not_after;
		int64_t expiry = 0;

		if (ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(chain, i)), &not_after))
			expiry = timegm(&not_after);
		if (expiry < first_expiry)
			first_expiry = expiry;
	}
	return first_expiry - 1;
}

/* Returns INT64_MAX if the session rests on no certificate. */
static int64_t noted_end(SSL_SESSION *session)
{
	int64_t end = INT64_MAX;
	size_t len;
	void *note;

	if (SSL_SESSION_get0_ticket_appdata(session, &note, &len) && len == sizeof(end))
		memcpy(&end, note, sizeof(end));
	return end;
}

static void limit_lifetime(SSL_SESSION *session)
{
	int64_t end = noted_end(session), start = SSL_SESSION_get_time(session);

	/* A ticket cannot have a lifetime of 0, so a session that begins too late is backdated. */
	if (start >= end) {
		start = end - 1;
		SSL_SESSION_set_time(session, start);
	}
	if (end - start < SSL_SESSION_get_timeout(session))
		SSL_SESSION_set_timeout(session, end - start);
}

static int verify_and_note(X509_STORE_CTX *store, void *unused)
{
	const SSL *ssl = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
	SSL_SESSION *session = SSL_get_session(ssl);
	int64_t end;

	if (X509_verify_cert(store) <= 0)
		return 0;
	end = last_valid_second(X509_STORE_CTX_get0_chain(store));
	if (!SSL_SESSION_set1_ticket_appdata(session, &end, sizeof(end))) {
		X509_STORE_CTX_set_error(store, X509_V_ERR_OUT_OF_MEM);
		return 0;
	}
	limit_lifetime(session);
	return 1;
}

static int before_ticket(SSL *ssl, void *unused)
{
	limit_lifetime(SSL_get_session(ssl));
	return 1;
}

void sessions_enforce_expiry(SSL_CTX *ctx)
{
	SSL_CTX_set_cert_verify_callback(ctx, verify_and_note, NULL);
	SSL_CTX_set_session_ticket_cb(ctx, before_ticket, NULL, NULL);
}

/* A client has to ask, because OpenSSL offers a session whatever its lifetime. */
static bool expiry_has_passed(SSL_SESSION *session)
{
	return time(NULL) > noted_end(session);
}

static void forget(struct saved_session saved)
{
	free(saved.peer);
	SSL_SESSION_free(saved.session);
}

static bool belongs_to(const struct saved_session *saved, const char *peer)
{
	return saved->peer && !strcmp(saved->peer, peer);
}

/* Returns the peer's slot, or else the one that it would take. The caller holds the lock. */
static struct saved_session *slot_of(struct fin_tls *tls, const char *peer)
{
	uint64_t first = hash_index(hash_add(HASH_START, peer), TLS_SESSIONS);

	/* A slot never becomes empty again, so the peer's cannot lie beyond an empty one. */
	for (unsigned int i = 0; i < SLOTS_PER_PEER; i++) {
		struct saved_session *saved = &tls->sessions[(first + i) % TLS_SESSIONS];

		if (!saved->peer || belongs_to(saved, peer))
			return saved;
	}
	return &tls->sessions[first];
}

void session_save(struct fin_tls *tls, const char *peer, SSL_SESSION *session)
{
	struct saved_session ours = { strdup(peer), SSL_SESSION_dup(session), 0 }, spare = ours;
	struct saved_session *saved;

	pthread_mutex_lock(&tls->lock);
	saved = slot_of(tls, peer);
	if (ours.peer && ours.session &&
	    (!belongs_to(saved, peer) || saved->banned_until_ns <= fin_now())) {
		spare = *saved;
		*saved = ours;
	}
	pthread_mutex_unlock(&tls->lock);
	forget(spare);
}

/* Returns true if the handshake will offer a session. */
bool session_offer(struct fin_tls *tls, const char *peer, SSL *ssl)
{
	const struct saved_session *saved;
	SSL_SESSION *session = NULL;
	bool offered;

	pthread_mutex_lock(&tls->lock);
	saved = slot_of(tls, peer);
	if (belongs_to(saved, peer) && saved->session)
		session = SSL_SESSION_dup(saved->session);
	pthread_mutex_unlock(&tls->lock);
	offered = session && !expiry_has_passed(session) && SSL_set_session(ssl, session);
	SSL_SESSION_free(session);
	return offered;
}

/* Call this when a connection that offered a session has failed. */
void session_failed(struct fin_tls *tls, const char *peer)
{
	struct saved_session *saved;
	SSL_SESSION *session = NULL;

	pthread_mutex_lock(&tls->lock);
	saved = slot_of(tls, peer);
	if (belongs_to(saved, peer)) {
		session = saved->session;
		saved->session = NULL;
		saved->banned_until_ns = fin_now() + BAN_NS;
	}
	pthread_mutex_unlock(&tls->lock);
	SSL_SESSION_free(session);
}

void sessions_free(struct fin_tls *tls)
{
	for (int i = 0; i < TLS_SESSIONS; i++)
		forget(tls->sessions[i]);
}
