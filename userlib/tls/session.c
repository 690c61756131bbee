// SPDX-License-Identifier: MIT
/*
 * A client's sessions: the latest from each peer, in a table where a newcomer displaces whatever
 * has its slot. They go in and out as copies, since OpenSSL spoils a connection's own session when
 * the connection ends without close_notify.
 */
#include <openssl/ssl.h>
#include <string.h>

#include "tls/tls.h"

static struct saved_session *slot_of(struct fin_tls *tls, const char *peer)
{
	return &tls->sessions[hash_string(peer) % TLS_SESSIONS];
}

static void forget(struct saved_session saved)
{
	free(saved.peer);
	SSL_SESSION_free(saved.session);
}

void session_save(struct fin_tls *tls, const char *peer, SSL_SESSION *session)
{
	struct saved_session ours = { strdup(peer), SSL_SESSION_dup(session) }, spare = ours;

	if (ours.peer && ours.session) {
		pthread_mutex_lock(&tls->lock);
		spare = *slot_of(tls, peer);
		*slot_of(tls, peer) = ours;
		pthread_mutex_unlock(&tls->lock);
	}
	forget(spare);
}

void session_offer(struct fin_tls *tls, const char *peer, SSL *ssl)
{
	const struct saved_session *saved = slot_of(tls, peer);
	SSL_SESSION *session = NULL;

	pthread_mutex_lock(&tls->lock);
	if (saved->peer && !strcmp(saved->peer, peer))
		session = SSL_SESSION_dup(saved->session);
	pthread_mutex_unlock(&tls->lock);
	if (session)
		SSL_set_session(ssl, session);
	SSL_SESSION_free(session);
}

void sessions_free(struct fin_tls *tls)
{
	for (int i = 0; i < TLS_SESSIONS; i++)
		forget(tls->sessions[i]);
}
