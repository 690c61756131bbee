/* SPDX-License-Identifier: GPL-2.0 */
/* A TLS backend for the client's fixture. It answers every request, and can mishandle tickets. */
#ifndef SELFTESTS_HTTP_TLS_BACKEND_H
#define SELFTESTS_HTTP_TLS_BACKEND_H

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "certs.h"
#include "scripted.h"

/* What the backend does with a handshake that offers a ticket. */
enum ticket_fault {
	TICKET_ACCEPT,
	TICKET_ALERT,
	TICKET_CLOSE,
	TICKET_RESET,
	TICKET_HANG,
	TICKET_CLOSE_AFTER_HANDSHAKE,
};

static struct {
	SSL_CTX *ctx;
	SSL *ends[128];
	int accepted;
	enum ticket_fault fault;
	bool refuses_all; /* Every handshake is refused with an alert. */
	int handshakes;	  /* How many handshakes have completed. */
	int resumptions;  /* How many of those resumed a session. */
	int requests;
	uint64_t hanging;     /* How many handshakes were left unanswered in the last round. */
	const char *response; /* To every request. */
} far;

static struct fin_tls *trusting;

static inline bool offers_ticket(SSL *ssl)
{
	const unsigned char *data;
	size_t len;

	return SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &data, &len) ||
	       (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_session_ticket, &data, &len) && len);
}

static inline int on_hello(SSL *ssl, int *alert, void *arg)
{
	enum ticket_fault fault = offers_ticket(ssl) ? far.fault : TICKET_ACCEPT;

	*alert = SSL_AD_INTERNAL_ERROR;
	if (far.refuses_all || fault == TICKET_ALERT)
		return SSL_CLIENT_HELLO_ERROR;
	if (fault == TICKET_ACCEPT || fault == TICKET_CLOSE_AFTER_HANDSHAKE)
		return SSL_CLIENT_HELLO_SUCCESS;
	return SSL_CLIENT_HELLO_RETRY;
}

/* Start the backend, and reopen the client so that it trusts the backend. */
static inline void far_start(int version, struct fin_pool_opts pool)
{
	make_certs();
	MUST(fin_tls_new(&trusting, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem")));
	reopen_client((struct fin_http_client_opts){ .tls = trusting }, pool);
	fin_tls_free(trusting);
	set_url("https://127.0.0.1");
	signal(SIGPIPE, SIG_IGN);
	far.response = OK;
	far.ctx = SSL_CTX_new(TLS_server_method());
	CHECK(SSL_CTX_use_certificate_chain_file(far.ctx, "server.pem"));
	CHECK(SSL_CTX_use_PrivateKey_file(far.ctx, "server.pem", SSL_FILETYPE_PEM));
	SSL_CTX_set_max_proto_version(far.ctx, version);
	SSL_CTX_set_client_hello_cb(far.ctx, on_hello, NULL);
}

static inline void far_close(int index, bool reset)
{
	if (!far.ends[index])
		return;
	if (reset)
		peer_reset(SSL_get_fd(far.ends[index]));
	else
		close(SSL_get_fd(far.ends[index]));
	SSL_free(far.ends[index]);
	far.ends[index] = NULL;
}

static inline void far_close_all(void)
{
	for (int i = 0; i < far.accepted; i++)
		far_close(i, false);
}

static inline void far_step(int index)
{
	SSL *ssl = far.ends[index];
	int result = 1, error;

	ERR_clear_error();
	if (!SSL_is_init_finished(ssl)) {
		result = SSL_accept(ssl);
		far.handshakes += result == 1;
		far.resumptions += result == 1 && SSL_session_reused(ssl);
	}
	if (result == 1 && SSL_session_reused(ssl) && far.fault == TICKET_CLOSE_AFTER_HANDSHAKE) {
		far_close(index, false);
		return;
	}
	if (result == 1)
		result = SSL_read(ssl, received_text, sizeof(received_text));
	error = SSL_get_error(ssl, result);
	if (result > 0) {
		far.requests++;
		SSL_write(ssl, far.response, strlen(far.response));
	} else if (error == SSL_ERROR_WANT_CLIENT_HELLO_CB) {
		if (far.fault == TICKET_HANG && tcp_state(SSL_get_fd(ssl)) == TCP_ESTABLISHED)
			far.hanging++;
		else
			far_close(index, far.fault == TICKET_RESET);
	} else if (error != SSL_ERROR_WANT_READ) {
		far_close(index, false);
	}
}

static inline void far_serve(void)
{
	while (is_readable(backend)) {
		int fd = MUST(accept4(backend, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

		CHECK(far.accepted < (int)COUNT(far.ends));
		far.ends[far.accepted] = SSL_new(far.ctx);
		SSL_set_fd(far.ends[far.accepted++], fd);
	}
	far.hanging = 0;
	for (int i = 0; i < far.accepted; i++) {
		if (far.ends[i])
			far_step(i);
	}
	/* Time passes only while all that the client waits for is a timeout. */
	if (far.hanging && far.hanging == stats().connecting)
		advance_clock(FIN_MS(100));
}

#define SERVE_UNTIL(cond) POLL_UNTIL((far_serve(), (cond)))

/* Make @count requests at once. Returns how many succeeded. */
static inline int far_fetch(int count, const char *method)
{
	struct answer answers[16] = { 0 };
	int succeeded = 0;

	for (int i = 0; i < count; i++)
		MUST(fin_http_send(client, FIN_OPTS(fin_http_request, .url = url, .method = method),
				   note_result, &answers[i]));
	for (int i = 0; i < count; i++) {
		SERVE_UNTIL(answers[i].calls);
		succeeded += answers[i].status == 200;
	}
	answer = answers[0];
	return succeeded;
}

#endif
