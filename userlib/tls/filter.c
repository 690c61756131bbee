// SPDX-License-Identifier: MIT
/* TLS on one stream: a filter above OpenSSL, and a BIO below it. */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#include <finloop/filter.h>
#include <finloop/socket.h>

#include "tls/tls.h"
#include "util/macros.h"

#define MAX_NAME 255

struct channel {
	SSL *ssl;
	struct tls_conn conn;
	struct fin_filter *filter;
	fin_result_cb cb; /* The user's callback for the handshake. */
	void *ctx;
	char protocol[ALPN_MAX_NAME + 1]; /* What fin_tls_alpn() returns. */
	int error; /* The first error, from the layer below or from OpenSSL. */
	bool established;
	/*
	 * True from offering a ticket until data arrives. The client's side of a resumed handshake
	 * ends first, so the server can still reject it after that.
	 */
	bool ticket_unproven;
	bool mid_record; /* True if only part of a record has arrived. */
	char peer[];	 /* A client has the text of conn.peer here. */
};

static struct channel *channel_of(BIO *bio)
{
	return container_of(BIO_get_data(bio), struct channel, conn);
}

static int bio_read(BIO *bio, char *buf, int len)
{
	struct channel *channel = channel_of(bio);
	ssize_t result = fin_filter_read(channel->filter, buf, len);

	/* OpenSSL does not read ahead, so between records it asks for exactly a header. */
	channel->mid_record = result == -EAGAIN && (len != SSL3_RT_HEADER_LENGTH ||
						    !strcmp(SSL_rstate_string(channel->ssl), "RB"));
	BIO_clear_retry_flags(bio);
	if (result == -EAGAIN)
		BIO_set_retry_read(bio);
	else if (result <= 0)
		channel->error = (int)result		      ?:
					 channel->established ? -FIN_ETRUNCATED :
								-FIN_EHANGUP;
	return result > 0 ? (int)result : -1;
}

static int bio_write(BIO *bio, const char *data, int len)
{
	struct channel *channel = channel_of(bio);
	ssize_t result = fin_filter_write(channel->filter, data, len);

	BIO_clear_retry_flags(bio);
	if (result == -EAGAIN)
		BIO_set_retry_write(bio);
	else if (result < 0)
		channel->error = (int)result;
	return result < 0 ? -1 : (int)result;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *bio_method;

static void make_bio_method(void)
{
	bio_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "finloop");
	if (!bio_method)
		return;
	BIO_meth_set_read(bio_method, bio_read);
	BIO_meth_set_write(bio_method, bio_write);
	BIO_meth_set_ctrl(bio_method, bio_control);
}

static int explain(const SSL *ssl, int reason)
{
	if (ERR_GET_REASON(ERR_peek_error()) == ERR_R_MALLOC_FAILURE)
		return -ENOMEM;
	if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
		return -FIN_EUNTRUSTED;
	if (reason == SSL_R_NO_APPLICATION_PROTOCOL)
		return -FIN_EALPN;
	if (reason != SSL_R_CERTIFICATE_VERIFY_FAILED)
		return reason >= SSL_AD_REASON_OFFSET && reason < SSL_AD_REASON_OFFSET + 256 ?
			       -FIN_EALERT :
			       -FIN_ETLS;
	switch (SSL_get_verify_result(ssl)) {
	case X509_V_ERR_HOSTNAME_MISMATCH:
	case X509_V_ERR_IP_ADDRESS_MISMATCH:
		return -FIN_EWRONGNAME;
	case X509_V_ERR_CERT_HAS_EXPIRED:
	case X509_V_ERR_CERT_NOT_YET_VALID:
		return -FIN_EEXPIRED;
	default:
		return -FIN_EUNTRUSTED;
	}
}

static void drop_unproven_ticket(struct channel *channel)
{
	if (channel->ticket_unproven)
		session_failed(channel->conn.tls, channel->peer);
	channel->ticket_unproven = false;
}

/*
 * Classify a failed call into OpenSSL. Returns -EAGAIN, 0 after the peer's close_notify, or an
 * error.
 */
static int failure(struct channel *channel, int result)
{
	int kind = SSL_get_error(channel->ssl, result);

	if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE)
		return -EAGAIN;
	if (kind == SSL_ERROR_ZERO_RETURN && !channel->error)
		return 0;
	channel->error = channel->error ?:
				 explain(channel->ssl, ERR_GET_REASON(ERR_peek_last_error()));
	ERR_clear_error();
	drop_unproven_ticket(channel);
	return channel->error;
}

/* Call this before each call into OpenSSL. Returns 0 once the handshake is done. */
static int get_ready(struct channel *channel, struct fin_filter *filter)
{
	int result;

	channel->filter = filter;
	/* Clearing an empty queue takes many times as long as a look. */
	if (ERR_peek_error())
		ERR_clear_error();
	if (channel->established || channel->error)
		return channel->error;
	result = SSL_do_handshake(channel->ssl);
	channel->established = result == 1;
	return channel->established ? 0 : failure(channel, result) ?: -FIN_EHANGUP;
}

static ssize_t tls_read(void *ctx, struct fin_filter *filter, void *buf, size_t len)
{
	struct channel *channel = ctx;
	int err = get_ready(channel, filter);

	if (err)
		return err;
	if (!SSL_read_ex(channel->ssl, buf, len, &len))
		return failure(channel, 0);
	channel->ticket_unproven = false;
	return (ssize_t)len;
}

static ssize_t tls_write(void *ctx, struct fin_filter *filter, const void *data, size_t len)
{
	struct channel *channel = ctx;
	int err = get_ready(channel, filter);

	if (err || !len)
		return err;
	return SSL_write_ex(channel->ssl, data, len, &len) ? (ssize_t)len :
	       failure(channel, 0)			   ?:
							     -EPIPE;
}

static int tls_shutdown(void *ctx, struct fin_filter *filter)
{
	struct channel *channel = ctx;
	int err = get_ready(channel, filter);

	return err ?: SSL_shutdown(channel->ssl) < 0 ? failure(channel, -1) : 0;
}

static bool tls_has_input(void *ctx)
{
	const struct channel *channel = ctx;

	return SSL_pending(channel->ssl) || channel->mid_record;
}

static void tls_close(void *ctx)
{
	struct channel *channel = ctx;

	SSL_free(channel->ssl);
	fin_tls_free(channel->conn.tls);
	free(channel);
}

static const struct fin_filter_ops tls_ops = {
	.size = sizeof(tls_ops),
	.read = tls_read,
	.write = tls_write,
	.shutdown = tls_shutdown,
	.has_input = tls_has_input,
	.close = tls_close,
	.flags = FIN_FILTER_MOVABLE,
};

/* An address is never sent as SNI, and a name goes without its final dot (RFC 6066). */
static int become_client(struct channel *channel, struct fin_stream *stream, const char *name)
{
	size_t len = strlen(name);
	struct fin_addr addr = { 0 };
	SSL *ssl = channel->ssl;

	len -= name[len - 1] == '.';
	memcpy(channel->peer, name, len);
	if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), channel->peer) &&
	    (!X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), channel->peer, len) ||
	     !SSL_set_tlsext_host_name(ssl, channel->peer)))
		return -ENOMEM;
	if (channel->conn.alpn &&
	    SSL_set_alpn_protos(ssl, (const unsigned char *)channel->conn.alpn,
				strlen(channel->conn.alpn)))
		return -ENOMEM;
	/* A common name does not identify a server (RFC 9110, 4.3.4). */
	SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
				       X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
	channel->peer[len] = ' ';
	fin_stream_peer_addr(stream, &addr);
	fin_addr_format(&addr, channel->peer + len + 1);
	SSL_set_connect_state(ssl);
	channel->ticket_unproven = session_offer(channel->conn.tls, channel->peer, ssl);
	return 0;
}

static int set_up(struct channel *channel, struct fin_stream *stream, const char *name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	BIO *bio;

	pthread_once(&once, make_bio_method);
	channel->ssl = SSL_new(channel->conn.tls->ctx);
	bio = channel->ssl && bio_method ? BIO_new(bio_method) : NULL;
	if (!bio)
		return -ENOMEM;
	BIO_set_data(bio, &channel->conn);
	SSL_set_bio(channel->ssl, bio, bio);
	if (name)
		return become_client(channel, stream, name);
	SSL_set_accept_state(channel->ssl);
	return 0;
}

/* OpenSSL takes a name with a leading dot for a whole domain, and an empty one for any. */
static bool is_name(const char *name)
{
	return name && name[0] && name[0] != '.' && strlen(name) <= MAX_NAME;
}

/* This also runs if a timeout, a cancel or a close ends the handshake. */
static void handshake_ended(void *ctx, ssize_t result)
{
	struct channel *channel = ctx;

	if (result < 0)
		drop_unproven_ticket(channel);
	if (channel->cb)
		channel->cb(channel->ctx, result);
}

/* @alpn is a constant ALPN list, or NULL. It applies if the settings have none, or if it @overrides. */
fin_op tls_start(struct fin_stream *stream, struct fin_tls *tls, const char *name, const char *alpn,
		 bool overrides, fin_result_cb cb, void *ctx)
{
	struct channel *channel;
	int err;

	if (tls->flags & FIN_TLS_SERVER ? name != NULL : !is_name(name))
		return -EINVAL;
	channel = calloc(1, sizeof(*channel) + (name ? strlen(name) + 1 + FIN_ADDR_TEXT_MAX : 0));
	if (!channel)
		return -ENOMEM;
	channel->conn.tls = tls_hold_current(tls);
	channel->conn.alpn = overrides ? alpn : channel->conn.tls->alpn ?: alpn;
	channel->conn.peer = channel->peer;
	err = set_up(channel, stream, name) ?: fin_filter_push(stream, &tls_ops, channel);
	if (err) {
		tls_close(channel);
		return err;
	}
	channel->cb = cb;
	channel->ctx = ctx;
	return fin_stream_write(stream, NULL, 0, handshake_ended, channel);
}

fin_op fin_tls_start(struct fin_stream *stream, struct fin_tls *tls, const char *name,
		     fin_result_cb cb, void *ctx)
{
	return tls_start(stream, tls, name, NULL, false, cb, ctx);
}

const char *fin_tls_alpn(const struct fin_stream *stream)
{
	struct channel *channel = fin_filter_find(stream, &tls_ops);
	const unsigned char *name;
	unsigned int len = 0;

	if (channel && channel->established)
		SSL_get0_alpn_selected(channel->ssl, &name, &len);
	return len ? memcpy(channel->protocol, name, len) : NULL;
}

/* @stream must have TLS. */
bool tls_ticket_is_unproven(const struct fin_stream *stream)
{
	const struct channel *channel = fin_filter_find(stream, &tls_ops);

	return channel->ticket_unproven;
}

SSL *fin_tls_openssl(const struct fin_stream *stream)
{
	const struct channel *channel = fin_filter_find(stream, &tls_ops);

	return channel ? channel->ssl : NULL;
}
