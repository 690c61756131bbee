/* SPDX-License-Identifier: MIT */
/* The internals of struct fin_tls. */
#ifndef TLS_TLS_H
#define TLS_TLS_H

#include <pthread.h>
#include <stdatomic.h>

#include <finloop/tls.h>

#define TLS_SESSIONS 256

struct ssl_session_st;

struct saved_session {
	char *peer;
	struct ssl_session_st *session; /* This is NULL after a failure. */
	uint64_t banned_until_ns;	/* The peer's sessions are not saved before this time. */
};

struct fin_tls {
	struct ssl_ctx_st *ctx;
	uint64_t flags;
	unsigned long serial; /* No other settings in the process ever have this number. */
	atomic_size_t holds;
	pthread_mutex_t lock;	     /* The lock guards replacement and sessions[]. */
	struct fin_tls *replacement; /* If this is not NULL, new handshakes use it instead. */
	struct saved_session sessions[TLS_SESSIONS];
};

/* Take a reference, which fin_tls_free() drops. */
static inline struct fin_tls *tls_hold(struct fin_tls *tls)
{
	if (tls)
		atomic_fetch_add(&tls->holds, 1);
	return tls;
}

/* settings.c */
struct fin_tls *tls_hold_current(struct fin_tls *tls);

/* filter.c */
bool tls_ticket_is_unproven(const struct fin_stream *stream);
int tls_session_issued(struct ssl_st *ssl, struct ssl_session_st *session);

/* session.c */
void session_save(struct fin_tls *tls, const char *peer, struct ssl_session_st *session);
bool session_offer(struct fin_tls *tls, const char *peer, struct ssl_st *ssl);
void session_failed(struct fin_tls *tls, const char *peer);
void sessions_free(struct fin_tls *tls);

#endif
