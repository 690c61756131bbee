// SPDX-License-Identifier: MIT
/*
 * Ending a session when the first of the certificates that it rests on expires.
 *
 * OpenSSL verifies nothing on resumption, and TLS 1.3 then issues a session with a whole new
 * lifetime. So the full handshake notes the chain's last valid second in the session's application
 * data, which every copy, ticket and successor of the session inherits. A server cuts the session's
 * lifetime to that, since OpenSSL enforces the lifetime for tickets and for every kind of cache.
 */

/* Later versions deprecate the calls for a session's time, but 3.0 has no others. */
#define OPENSSL_API_COMPAT 30000

#include <openssl/ssl.h>
#include <string.h>

#include "tls/tls.h"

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

void expiry_enforce(SSL_CTX *ctx)
{
	SSL_CTX_set_cert_verify_callback(ctx, verify_and_note, NULL);
	SSL_CTX_set_session_ticket_cb(ctx, before_ticket, NULL, NULL);
}

/* A client has to ask, because OpenSSL offers a session whatever its lifetime. */
bool expiry_has_passed(SSL_SESSION *session)
{
	return time(NULL) > noted_end(session);
}
