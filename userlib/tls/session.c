// SPDX-License-Identifier: MIT
/*
 * A client's session cache. It keeps the latest session of each peer, and a new peer evicts
 * another only if all of its slots are taken. Sessions are copied in and out, because OpenSSL
 * invalidates a connection's own session when the connection ends without close_notify.
 */
#include <openssl/ssl.h>
#include <string.h>

#include "tls/tls.h"
#include "util/hash.h"

/* A server that fails on one of its tickets is likely to fail on the next that it issues. */
#define BAN_NS FIN_SEC(60)

/* Backends are used in turn, so two that had to share one slot would never resume a session. */
#define SLOTS_PER_PEER 4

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
