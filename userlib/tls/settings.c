// SPDX-License-Identifier: MIT
/* A struct fin_tls: building its SSL_CTX from the user's options, and replacing it. */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/extend.h>

#include "tls/tls.h"

/* A list of protocols shares the 64 KiB of a ClientHello's extensions with much else. */
#define ALPN_MAX_LIST 4096

/* Convert a list such as "h2, http/1.1". The caller frees *result, even after an error. */
static int alpn_encode(char **result, const char *text)
{
	char *out;

	if (strlen(text) > ALPN_MAX_LIST)
		return -EINVAL;
	out = *result = calloc(1, strlen(text) + 2);
	if (!out)
		return -ENOMEM;
	do {
		size_t len;

		text += strspn(text, " ");
		len = strcspn(text, ", ");
		if (!len || len > ALPN_MAX_NAME)
			return -EINVAL;
		*out++ = (char)len;
		out = mempcpy(out, text, len);
		text += len + strspn(text + len, " ");
	} while (*text++ == ',');
	return text[-1] ? -EINVAL : 0;
}

/*
 * Returns the first entry of @ours that the peer has offered, or NULL. OpenSSL has checked the form
 * of @offer.
 */
static const unsigned char *alpn_choose(const char *ours, const unsigned char *offer,
					size_t offer_len)
{
	for (const unsigned char *entry = (const void *)ours; *entry; entry += 1 + *entry) {
		for (size_t at = 0; at < offer_len; at += 1 + offer[at]) {
			if (offer[at] == *entry && !memcmp(offer + at + 1, entry + 1, *entry))
				return entry;
		}
	}
	return NULL;
}

static int session_issued(SSL *ssl, SSL_SESSION *session)
{
	const struct tls_conn *conn = BIO_get_data(SSL_get_rbio(ssl));

	session_save(conn->tls, conn->peer, session);
	return 0;
}

/* OpenSSL calls this only if the client has made an offer. */
static int select_protocol(SSL *ssl, const unsigned char **name, unsigned char *len,
			   const unsigned char *offer, unsigned int offer_len, void *unused)
{
	const struct tls_conn *conn = BIO_get_data(SSL_get_rbio(ssl));
	const unsigned char *entry;

	if (!conn->alpn)
		return SSL_TLSEXT_ERR_NOACK;
	entry = alpn_choose(conn->alpn, offer, offer_len);
	if (!entry)
		return SSL_TLSEXT_ERR_ALERT_FATAL;
	*len = entry[0];
	*name = entry + 1;
	return SSL_TLSEXT_ERR_OK;
}

static int load_trust(SSL_CTX *ctx, const struct fin_tls_opts *opts)
{
	bool is_server = opts->flags & FIN_TLS_SERVER;

	if (opts->ca_file && !SSL_CTX_load_verify_file(ctx, opts->ca_file))
		return -FIN_ECAFILE;
	if ((opts->flags & FIN_TLS_INSECURE) || (is_server && !opts->ca_file))
		return 0;
	if (!opts->ca_file && !SSL_CTX_set_default_verify_paths(ctx))
		return -FIN_ECAFILE;
	if (is_server)
		SSL_CTX_set_client_CA_list(ctx, SSL_load_client_CA_file(opts->ca_file));
	/* A certificate that the user trusts does not have to be a root. */
	X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ctx), X509_V_FLAG_PARTIAL_CHAIN);
	SSL_CTX_set_verify(ctx, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	return 0;
}

static int load_identity(SSL_CTX *ctx, const struct fin_tls_opts *opts)
{
	if (!opts->cert_file)
		return opts->key_file || (opts->flags & FIN_TLS_SERVER) ? -FIN_ECERTFILE : 0;
	/* Without this, OpenSSL would ask for a pass phrase at the terminal. */
	SSL_CTX_set_default_passwd_cb_userdata(ctx, "");
	if (!SSL_CTX_use_certificate_chain_file(ctx, opts->cert_file))
		return -FIN_ECERTFILE;
	if (!SSL_CTX_use_PrivateKey_file(ctx, opts->key_file ?: opts->cert_file,
					 SSL_FILETYPE_PEM) ||
	    !SSL_CTX_check_private_key(ctx))
		return -FIN_EKEYFILE;
	return 0;
}

/*
 * A server resumes only the sessions that have its context. That is a digest of the authorities that
 * it demands, in any order, so servers that share ticket keys or a cache do not share their trust.
 */
static int set_session_context(SSL_CTX *ctx)
{
	unsigned char context[SHA256_DIGEST_LENGTH] = { 0 }, digest[sizeof(context)] = { 0 };
	STACK_OF(X509) *authorities = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(ctx));
	int count = SSL_CTX_get_verify_mode(ctx) == SSL_VERIFY_NONE ? 0 : sk_X509_num(authorities);
	bool ok = authorities;

	for (int i = 0; ok && i < count; i++) {
		ok = X509_digest(sk_X509_value(authorities, i), EVP_sha256(), digest, NULL);
		for (size_t at = 0; at < sizeof(context); at++)
			context[at] ^= digest[at];
	}
	sk_X509_pop_free(authorities, X509_free);
	return ok && SSL_CTX_set_session_id_context(ctx, context, sizeof(context)) ? 0 : -ENOMEM;
}

/* A server keeps no sessions: its clients hold them, as tickets. Call this after load_trust(). */
static int set_resumption(SSL_CTX *ctx, uint64_t flags)
{
	sessions_enforce_expiry(ctx);
	SSL_CTX_set_session_cache_mode(ctx, SSL_SESS_CACHE_OFF);
	if (flags & FIN_TLS_NO_RESUMPTION) {
		SSL_CTX_set_options(ctx, SSL_OP_NO_TICKET);
		SSL_CTX_set_num_tickets(ctx, 0);
	} else if (flags & FIN_TLS_SERVER) {
		return set_session_context(ctx);
	} else {
		SSL_CTX_set_session_cache_mode(ctx,
					       SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
		SSL_CTX_sess_set_new_cb(ctx, session_issued);
	}
	return 0;
}

static int configure(struct fin_tls *tls, const struct fin_tls_opts *opts)
{
	SSL_CTX *ctx = SSL_CTX_new(opts->flags & FIN_TLS_SERVER ? TLS_server_method() :
								  TLS_client_method());

	if (!ctx)
		return -ENOMEM;
	tls->ctx = ctx;
	if (SSL_CTX_get_min_proto_version(ctx) < TLS1_2_VERSION)
		SSL_CTX_set_min_proto_version(ctx, TLS1_2_VERSION);
	SSL_CTX_set_options(ctx, SSL_OP_NO_RENEGOTIATION);
	SSL_CTX_set_mode(ctx, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
				      SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_alpn_select_cb(ctx, select_protocol, NULL);
	return load_trust(ctx, opts)		?:
		       load_identity(ctx, opts) ?:
						  set_resumption(ctx, opts->flags);
}

int fin_tls_new(struct fin_tls **result, const struct fin_tls_opts *user_opts)
{
	static atomic_ulong serials;
	struct fin_tls_opts opts;
	struct fin_tls *tls;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	if (err)
		return err;
	if (opts.flags & ~(uint64_t)(FIN_TLS_SERVER | FIN_TLS_INSECURE | FIN_TLS_NO_RESUMPTION))
		return -EINVAL;
	tls = calloc(1, sizeof(*tls));
	if (!tls)
		return -ENOMEM;
	tls->flags = opts.flags;
	tls->serial = ++serials;
	tls->holds = 1;
	pthread_mutex_init(&tls->lock, NULL);
	err = opts.alpn ? alpn_encode(&tls->alpn, opts.alpn) : 0;
	err = err ?: configure(tls, &opts);
	ERR_clear_error();
	if (err)
		fin_tls_free(tls);
	else
		*result = tls;
	return err;
}

void fin_tls_free(struct fin_tls *tls)
{
	while (tls && !--tls->holds) {
		struct fin_tls *replacement = tls->replacement;

		sessions_free(tls);
		free(tls->alpn);
		SSL_CTX_free(tls->ctx);
		pthread_mutex_destroy(&tls->lock);
		free(tls);
		tls = replacement;
	}
}

/* Returns a reference to the settings that a new handshake is to use. */
struct fin_tls *tls_hold_current(struct fin_tls *tls)
{
	struct fin_tls *current;

	pthread_mutex_lock(&tls->lock);
	current = tls_hold(tls->replacement ?: tls);
	pthread_mutex_unlock(&tls->lock);
	return current;
}

int fin_tls_replace(struct fin_tls *tls, struct fin_tls *replacement)
{
	struct fin_tls *held = tls_hold_current(replacement), *previous;

	/* Settings that have been replaced are refused, so that references never form a circle. */
	if (held != replacement || held == tls || ((held->flags ^ tls->flags) & FIN_TLS_SERVER)) {
		fin_tls_free(held);
		return -EINVAL;
	}
	pthread_mutex_lock(&tls->lock);
	previous = tls->replacement;
	tls->replacement = held;
	pthread_mutex_unlock(&tls->lock);
	fin_tls_free(previous);
	return 0;
}

SSL_CTX *fin_tls_openssl_ctx(const struct fin_tls *tls)
{
	return tls->ctx;
}
