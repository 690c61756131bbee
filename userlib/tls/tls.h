/* SPDX-License-Identifier: MIT */
/* The internals of struct fin_tls. */
#ifndef TLS_TLS_H
#define TLS_TLS_H

#include <pthread.h>
#include <stdatomic.h>

#include <finloop/tls.h>

#define TLS_SESSIONS  256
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
	char *alpn;	      /* A list as in alpn.c, or NULL. */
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

/* alpn.c */
int alpn_encode(char **result, const char *text);
const unsigned char *alpn_choose(const char *ours, const unsigned char *offer, size_t offer_len);

/* expiry.c */
void expiry_enforce(struct ssl_ctx_st *ctx);
bool expiry_has_passed(struct ssl_session_st *session);

/* filter.c */
fin_op tls_start(struct fin_stream *stream, struct fin_tls *tls, const char *name,
		 const char *default_alpn, fin_result_cb cb, void *ctx);
int tls_select_protocol(struct ssl_st *ssl, const unsigned char **name, unsigned char *len,
			const unsigned char *offer, unsigned int offer_len, void *unused);
bool tls_ticket_is_unproven(const struct fin_stream *stream);
int tls_session_issued(struct ssl_st *ssl, struct ssl_session_st *session);

/* session.c */
void session_save(struct fin_tls *tls, const char *peer, struct ssl_session_st *session);
bool session_offer(struct fin_tls *tls, const char *peer, struct ssl_st *ssl);
void session_failed(struct fin_tls *tls, const char *peer);
void sessions_free(struct fin_tls *tls);

#endif
