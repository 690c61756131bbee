/* SPDX-License-Identifier: MIT */
/* TLS 1.2 and 1.3 by OpenSSL, as a filter on a stream. Part of libfinloop-http. */
#ifndef FINLOOP_TLS_H
#define FINLOOP_TLS_H

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_tls;
struct ssl_ctx_st;
struct ssl_st;

/**
 * struct fin_tls_opts - Options of fin_tls_new(). The files are in PEM.
 * @size: see FIN_OPTS()
 * @ca_file: the authorities to trust. For a client they replace the system's. A server that has any
 *	demands a certificate of every client.
 * @cert_file: our certificate, followed by its chain. A server needs one.
 * @key_file: its key, not encrypted (in @cert_file)
 * @flags: FIN_TLS_SERVER, FIN_TLS_INSECURE and FIN_TLS_NO_RESUMPTION
 * @alpn: application protocols, the best first, such as "h2,http/1.1"; copied. A client offers them.
 *	A server selects the first that is offered, refuses with -FIN_EALPN a client that offers
 *	only others, and accepts one that offers none. (None; but HTTP/2 and HTTP/1 for an HTTP
 *	client or server.)
 */
struct fin_tls_opts {
	size_t size;
	const char *ca_file;
	const char *cert_file;
	const char *key_file;
	uint64_t flags;
	const char *alpn;
};

#define FIN_TLS_SERVER	      0x1U /* accept handshakes, instead of starting them */
#define FIN_TLS_INSECURE      0x2U /* verify neither the peer's chain nor its name */
#define FIN_TLS_NO_RESUMPTION 0x4U /* make every handshake a full one */

/**
 * fin_tls_new() - Load TLS settings, which any number of loops can share. It reads files, and
 *	blocks.
 * @tls: receives them
 * @opts: options, or NULL for a client that trusts the system's authorities
 *
 * Return: 0, -FIN_ECAFILE, -FIN_ECERTFILE, -FIN_EKEYFILE, -EINVAL or -ENOMEM.
 */
int fin_tls_new(struct fin_tls **tls, const struct fin_tls_opts *opts);

/**
 * fin_tls_free() - Give up TLS settings. Streams, clients and servers that use them go on.
 * @tls: the settings, or NULL
 */
void fin_tls_free(struct fin_tls *tls);

/**
 * fin_tls_replace() - From any thread, have new handshakes use other settings, as after a renewal.
 * @tls: the settings that servers and clients were given. They can be replaced again and again.
 * @replacement: newly loaded settings. @tls takes a reference, so they can be freed at once.
 *
 * Connections that are open go on as they are, and no earlier session is resumed.
 *
 * Return: 0; or -EINVAL if only one of the two is a server's, or if @replacement is @tls or has
 * been replaced itself.
 */
int fin_tls_replace(struct fin_tls *tls, struct fin_tls *replacement);

/**
 * fin_tls_start() - Speak TLS on an open stream from now on, through the ordinary stream calls.
 * @stream: the stream. Writes made before go out in the clear; later ones wait for the handshake.
 * @tls: the settings
 * @name: for a client, the host name or address that the certificate must have among its subject
 *	alternative names; for a server, NULL
 * @cb: gets 0 when the handshake is done, or the error that has failed the stream; may be NULL
 * @ctx: its argument
 *
 * A shutdown or fin_stream_end() sends close_notify. A reader gets 0 at the peer's close_notify,
 * and -FIN_ETRUNCATED if the connection ends without one. A client resumes its last session with
 * the same name and address. If that handshake does not complete, or the connection fails before
 * any data has come, the session is dropped and handshakes with that peer are full ones for 60 s.
 * Neither side resumes a session once a certificate of the peer's verified chain has expired.
 *
 * Return: the operation; -EINVAL if a client has no @name; or an error of fin_filter_push() or
 * fin_stream_write().
 */
fin_op fin_tls_start(struct fin_stream *stream, struct fin_tls *tls, const char *name,
		     fin_result_cb cb, void *ctx);

/**
 * fin_tls_alpn() - Get the application protocol that a stream's handshake has selected.
 * @stream: the stream
 *
 * Return: its name, valid until the stream is closed; or NULL if none was selected, the handshake is
 * not done, or the stream has no TLS.
 */
const char *fin_tls_alpn(const struct fin_stream *stream);

/**
 * fin_tls_openssl_ctx() - Get OpenSSL's SSL_CTX, to set what the options do not, before any use.
 * @tls: the settings, which keep it
 *
 * Sessions end with their certificates by means of SSL_CTX_set_cert_verify_callback(),
 * SSL_CTX_set_session_ticket_cb() and a ticket's application data. Whoever replaces one of those
 * takes that duty over. The callback of SSL_CTX_set_verify() is free.
 *
 * Return: the SSL_CTX.
 */
struct ssl_ctx_st *fin_tls_openssl_ctx(const struct fin_tls *tls);

/**
 * fin_tls_openssl() - Get OpenSSL's SSL of a stream, to ask for the peer's certificate and the
 *	like.
 * @stream: the stream, which keeps it: do not read or write through it
 *
 * Return: the SSL, or NULL if the stream has no TLS.
 */
struct ssl_st *fin_tls_openssl(const struct fin_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
