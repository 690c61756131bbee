/* SPDX-License-Identifier: MIT */
/* The internals of struct fin_tls. */
#ifndef TLS_TLS_H
#define TLS_TLS_H

#include <pthread.h>
#include <stdatomic.h>

#include <finloop/tls.h>

#define TLS_SESSIONS 256

/*
 * An ALPN list (RFC 7301) is kept as TLS sends it, with each name of a protocol after a byte that
 * holds its length, and ends with a NUL.
 */
#define ALPN_MAX_NAME 255

struct ssl_session_st;

struct saved_session {
	char *peer;
	struct ssl_session_st *session; /* This is NULL after a failure. */
	uint64_t banned_until_ns;	/* The peer's sessions are not saved before this time. */
};

struct fin_tls {
	struct ssl_ctx_st *ctx;
	uint64_t flags;
	char *alpn;	      /* An ALPN list, or NULL. */
	unsigned long serial; /* No other settings in the process ever have this number. */
	atomic_size_t holds;
	pthread_mutex_t lock;	     /* The lock guards replacement and sessions[]. */
	struct fin_tls *replacement; /* If this is not NULL, new handshakes use it instead. */
	struct saved_session sessions[TLS_SESSIONS];
};

/* What the callbacks of an SSL_CTX know of a connection. They find it as the data of its BIO. */
struct tls_conn {
	struct fin_tls *tls;
	const char *alpn; /* The ALPN list to offer or select from, or NULL. */
	const char *peer; /* The key under which a client saves this peer's session. */
};

/* Take a reference, which fin_tls_free() drops. */
static inline struct fin_tls *tls_hold(struct fin_tls *tls)
{
	if (tls)
		atomic_fetch_add(&tls->holds, 1);
	return tls;
}

/* The files are layers, and these are in order from the top. */

/* filter.c */
fin_op tls_start(struct fin_stream *stream, struct fin_tls *tls, const char *name, const char *alpn,
		 bool overrides, fin_result_cb cb, void *ctx);
bool tls_ticket_is_unproven(const struct fin_stream *stream);

/* settings.c */
struct fin_tls *tls_hold_current(struct fin_tls *tls);

/* session.c */
void sessions_enforce_expiry(struct ssl_ctx_st *ctx);
void session_save(struct fin_tls *tls, const char *peer, struct ssl_session_st *session);
bool session_offer(struct fin_tls *tls, const char *peer, struct ssl_st *ssl);
void session_failed(struct fin_tls *tls, const char *peer);
void sessions_free(struct fin_tls *tls);

#endif
