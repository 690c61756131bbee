// SPDX-License-Identifier: MIT
/*
 * A client's session cache. It keeps the latest session of each peer, and a new peer evicts
 * whichever has the same slot. Sessions are copied in and out, because OpenSSL invalidates a
 * connection's own session when the connection ends without close_notify.
 */
#include <openssl/ssl.h>
#include <string.h>

#include "tls/tls.h"
#include "util/hash.h"

/* A server that fails on one of its tickets is likely to fail on the next that it issues. */
#define BAN_NS FIN_SEC(60)

static struct saved_session *slot_of(struct fin_tls *tls, const char *peer)
{
	return &tls->sessions[hash_index(hash_add(HASH_START, peer), TLS_SESSIONS)];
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

void session_save(struct fin_tls *tls, const char *peer, SSL_SESSION *session)
{
	struct saved_session ours = { strdup(peer), SSL_SESSION_dup(session), 0 }, spare = ours;
	struct saved_session *saved = slot_of(tls, peer);

	pthread_mutex_lock(&tls->lock);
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
	const struct saved_session *saved = slot_of(tls, peer);
	SSL_SESSION *session = NULL;
	bool offered;

	pthread_mutex_lock(&tls->lock);
	if (belongs_to(saved, peer) && saved->session)
		session = SSL_SESSION_dup(saved->session);
	pthread_mutex_unlock(&tls->lock);
	offered = session && SSL_set_session(ssl, session);
	SSL_SESSION_free(session);
	return offered;
}

/* Call this when a connection that offered a session has failed. */
void session_failed(struct fin_tls *tls, const char *peer)
{
	struct saved_session *saved = slot_of(tls, peer);
	SSL_SESSION *session = NULL;

	pthread_mutex_lock(&tls->lock);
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
