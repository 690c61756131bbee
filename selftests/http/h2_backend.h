/* SPDX-License-Identifier: GPL-2.0 */
/*
 * An HTTP/2 backend that the test plays, frame by frame. By itself it only records requests, answers
 * settings and opens windows. It answers HTTP/1 too. Every body is the pattern.
 */
#ifndef SELFTESTS_HTTP_H2_BACKEND_H
#define SELFTESTS_HTTP_H2_BACKEND_H

#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "wire.h"

#define FRAME_HEAD 9
#define MAX_FRAME  (16 << 10)

/* The backend's end of a connection. */
struct end {
	int fd;	      /* It is -1 after a close. */
	int listener; /* Its index in far.listeners. */
	SSL *ssl;
	nghttp2_hd_inflater *inflater;
	enum {
		END_NEW,
		END_HTTP1,
		END_HTTP2
	} speaks;
	bool is_hung;  /* It reads nothing. */
	int32_t limit; /* The last stream that its GOAWAY has accepted, or INT32_MAX. */
	int pings_answered, settings_answered;
	uint8_t input[2 * MAX_FRAME];
	size_t input_len;
	char *output;
	size_t output_len;
};

struct seen {
	struct end *end;
	int32_t id;	/* It is 0 in HTTP/1. */
	char text[256]; /* The fields of its head and its trailers, a line each. */
	size_t body_len, sent;
	int64_t window; /* For the response. */
	bool has_ended, was_reset;
	uint32_t reset_code;
};

static struct {
	int listeners[2], nr_listeners;
	SSL_CTX *tls;
	uint32_t max_streams;
	uint32_t window;    /* A stream's first, or 0 for the default. */
	bool keeps_windows; /* It lets no stream's window grow. */
	const char *http1;  /* The response to every request in HTTP/1. */
	void (*on_head)(struct seen *seen);
	void (*on_end)(struct seen *seen);
	struct end *ends[2048];
	int nr_ends, nr_open;
	struct seen seen[1 << 16];
	int nr_seen, nr_awaited;
} far;

/* Output. It is queued until the next far_serve(). */

static inline void put_bytes(struct end *end, const void *data, size_t len)
{
	if (end->fd < 0 || !len)
		return;
	CHECK((end->output = realloc(end->output, end->output_len + len)));
	memcpy(end->output + end->output_len, data, len);
	end->output_len += len;
}

static inline void put_frame(struct end *end, int type, int flags, int32_t id, const void *payload,
			     size_t len)
{
	put_bytes(end, (uint8_t[]){ len >> 16, len >> 8, len, type, flags }, 5);
	put_bytes(end, &(uint32_t){ htonl(id) }, 4);
	put_bytes(end, payload, len);
}

static inline void put_setting(struct end *end, int name, uint32_t value)
{
	uint8_t payload[] = { 0, name, value >> 24, value >> 16, value >> 8, value };

	put_frame(end, NGHTTP2_SETTINGS, 0, 0, payload, sizeof(payload));
}

static inline void put_window(struct end *end, int32_t id, uint32_t len)
{
	put_frame(end, NGHTTP2_WINDOW_UPDATE, 0, id, &(uint32_t){ htonl(len) }, 4);
}

static inline void put_goaway(struct end *end, int32_t last_id)
{
	end->limit = last_id;
	put_frame(end, NGHTTP2_GOAWAY, 0, 0, (uint32_t[]){ htonl(last_id), 0 }, 8);
}

static inline void put_reset(struct seen *seen, uint32_t code)
{
	put_frame(seen->end, NGHTTP2_RST_STREAM, 0, seen->id, &(uint32_t){ htonl(code) }, 4);
}

/* A string of HPACK, without compression. */
static inline uint8_t *encode_string(uint8_t *out, const char *text)
{
	size_t len = strlen(text), rest = len - 127;

	*out++ = len < 127 ? len : 127;
	for (; len >= 127 && rest >= 128; rest >>= 7)
		*out++ = rest | 128;
	if (len >= 127)
		*out++ = rest;
	return mempcpy(out, text, len);
}

static inline void put_fields(struct seen *seen, bool is_last, const char *const *texts)
{
	uint8_t block[MAX_FRAME], *out = block;

	for (; *texts; texts += 2) {
		*out++ = 0;
		out = encode_string(encode_string(out, texts[0]), texts[1]);
	}
	put_frame(seen->end, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS | is_last, seen->id, block,
		  out - block);
}

/* The arguments after @is_last are names and values. */
#define PUT_FIELDS(seen, is_last, ...) \
	put_fields(seen, is_last, (const char *const[]){ __VA_ARGS__, NULL })

static inline void put_body(struct seen *seen, size_t len, bool is_last)
{
	do {
		char piece[MAX_FRAME];
		size_t piece_len = len < MAX_FRAME ? len : MAX_FRAME;

		pattern_fill(piece, piece_len, seen->sent);
		len -= piece_len;
		seen->sent += piece_len;
		seen->window -= piece_len;
		put_frame(seen->end, NGHTTP2_DATA, is_last && !len, seen->id, piece, piece_len);
	} while (len);
}

static inline void put_ok(struct seen *seen)
{
	PUT_FIELDS(seen, true, ":status", "200");
}

static inline void end_flush(struct end *end)
{
	ssize_t len;

	if (end->fd < 0 || !end->output_len)
		return;
	len = end->ssl ? SSL_write(end->ssl, end->output, end->output_len) :
			 write(end->fd, end->output, end->output_len);
	if (len > 0)
		memmove(end->output, end->output + len, end->output_len -= len);
}

/* What is queued is sent first, as far as the socket takes it. */
static inline void end_close(struct end *end)
{
	if (end->fd < 0)
		return;
	end_flush(end);
	close(end->fd);
	end->fd = -1;
	far.nr_open--;
}

/* Input. */

static inline uint32_t number_at(const uint8_t *bytes)
{
	return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

static inline struct seen *add_seen(struct end *end, int32_t id)
{
	CHECK(far.nr_seen < COUNT(far.seen));
	far.seen[far.nr_seen] = (struct seen){ end, id, .window = NGHTTP2_INITIAL_WINDOW_SIZE };
	return &far.seen[far.nr_seen++];
}

static inline struct seen *find_seen(const struct end *end, int32_t id)
{
	for (int i = far.nr_seen; id && i--;) {
		if (far.seen[i].end == end && far.seen[i].id <= id)
			return far.seen[i].id == id ? &far.seen[i] : NULL;
	}
	return NULL;
}

static inline void take_fields(struct seen *seen, const uint8_t *block, size_t len)
{
	for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
		size_t at = strlen(seen->text), used;
		nghttp2_nv field;

		used = MUST(nghttp2_hd_inflate_hd2(seen->end->inflater, &field, &flags, block, len,
						   true));
		block += used;
		len -= used;
		if (flags & NGHTTP2_HD_INFLATE_EMIT)
			snprintf(seen->text + at, sizeof(seen->text) - at, "%s: %s\n", field.name,
				 field.value);
	}
	nghttp2_hd_inflate_end_headers(seen->end->inflater);
}

static inline void take_data(struct seen *seen, const uint8_t *data, size_t len)
{
	CHECK(pattern_matches(data, len, seen->body_len));
	seen->body_len += len;
	if (len && !far.keeps_windows)
		put_window(seen->end, seen->id, len);
}

static inline void take_frame(struct end *end, int type, int flags, int32_t id,
			      const uint8_t *payload, size_t len)
{
	struct seen *seen = find_seen(end, id);
	bool is_new = !seen && type == NGHTTP2_HEADERS;

	if (type == NGHTTP2_SETTINGS && !flags)
		put_frame(end, type, NGHTTP2_FLAG_ACK, 0, NULL, 0);
	end->settings_answered += type == NGHTTP2_SETTINGS && flags;
	end->pings_answered += type == NGHTTP2_PING;
	if (is_new)
		seen = add_seen(end, id);
	if (!seen)
		return;
	if (type == NGHTTP2_WINDOW_UPDATE)
		seen->window += number_at(payload);
	if (type == NGHTTP2_RST_STREAM) {
		seen->was_reset = true;
		seen->reset_code = number_at(payload);
	}
	if (type != NGHTTP2_HEADERS && type != NGHTTP2_DATA)
		return;
	(type == NGHTTP2_DATA ? take_data : take_fields)(seen, payload, len);
	seen->has_ended = flags & NGHTTP2_FLAG_END_STREAM;
	if (is_new && far.on_head && id <= end->limit)
		far.on_head(seen);
	if (seen->has_ended && far.on_end && id <= end->limit)
		far.on_end(seen);
}

/* The three that follow return how much of the input they have taken. */
static inline size_t take_preface(struct end *end)
{
	if (end->input_len < NGHTTP2_CLIENT_MAGIC_LEN)
		return 0;
	if (memcmp(end->input, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN)) {
		end->speaks = END_HTTP1;
		return 0;
	}
	end->speaks = END_HTTP2;
	put_setting(end, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, far.max_streams);
	if (far.window)
		put_setting(end, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, far.window);
	put_window(end, 0, 1 << 30);
	return NGHTTP2_CLIENT_MAGIC_LEN;
}

/* A request's head and its body, which must have a length, are taken together. */
static inline size_t take_http1(struct end *end)
{
	char *text = (char *)end->input, *blank = memmem(text, end->input_len, "\r\n\r\n", 4);
	size_t head_len = blank ? blank + 4 - text : 0;
	char *length = memmem(text, head_len, "Length: ", 8);
	size_t body_len = length ? atoi(length + 8) : 0;
	struct seen *seen;

	if (!blank || end->input_len < head_len + body_len)
		return 0;
	seen = add_seen(end, 0);
	snprintf(seen->text, sizeof(seen->text), "%.*s", (int)head_len, text);
	CHECK(pattern_matches(text + head_len, body_len, 0));
	seen->body_len = body_len;
	put_bytes(end, far.http1, strlen(far.http1));
	return head_len + body_len;
}

static inline size_t take_http2(struct end *end)
{
	const uint8_t *frame = end->input;
	size_t len = number_at(frame) >> 8;

	if (end->input_len < FRAME_HEAD + len)
		return 0;
	take_frame(end, frame[3], frame[4], number_at(frame + 5), frame + FRAME_HEAD, len);
	return FRAME_HEAD + len;
}

static inline void take_input(struct end *end)
{
	size_t len = end->speaks == END_NEW ? take_preface(end) : 0;

	do {
		memmove(end->input, end->input + len, end->input_len -= len);
		len = end->speaks == END_HTTP2 ? take_http2(end) : take_http1(end);
	} while (len && end->fd >= 0);
}

static inline void end_read(struct end *end)
{
	while (end->fd >= 0 && !end->is_hung) {
		uint8_t *room = end->input + end->input_len;
		int size = sizeof(end->input) - end->input_len, len;

		ERR_clear_error();
		errno = 0;
		len = end->ssl ? SSL_read(end->ssl, room, size) : read(end->fd, room, size);
		if (len <= 0 && errno != EAGAIN)
			end_close(end);
		if (len <= 0)
			return;
		end->input_len += len;
		take_input(end);
	}
}

static inline void far_accept(int listener)
{
	struct end *end = calloc(1, sizeof(*end));

	CHECK(end && far.nr_ends < COUNT(far.ends));
	end->fd = MUST(accept4(far.listeners[listener], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
	set_option(end->fd, IPPROTO_TCP, TCP_NODELAY, 1);
	end->listener = listener;
	end->limit = INT32_MAX;
	MUST(nghttp2_hd_inflate_new(&end->inflater));
	far.ends[far.nr_ends++] = end;
	far.nr_open++;
	if (!far.tls)
		return;
	end->ssl = SSL_new(far.tls);
	SSL_set_fd(end->ssl, end->fd);
	SSL_set_accept_state(end->ssl);
}

static inline void far_serve(void)
{
	for (int i = 0; i < far.nr_listeners; i++) {
		while (is_readable(far.listeners[i]))
			far_accept(i);
	}
	for (int i = 0; i < far.nr_ends; i++) {
		end_read(far.ends[i]);
		end_flush(far.ends[i]);
	}
}

#define SERVE_UNTIL(cond) POLL_UNTIL((far_serve(), (cond)))

/* For the tests. */

static inline int select_protocol(SSL *ssl, const uint8_t **selected, uint8_t *selected_len,
				  const uint8_t *offered, unsigned int offered_len, void *ctx)
{
	*selected = offered + 1;
	*selected_len = offered[0];
	return SSL_TLSEXT_ERR_OK;
}

/* With @is_secure it needs the files of make_certs(), and selects the first protocol that is offered. */
static inline void far_start(int listener, bool is_secure)
{
	signal(SIGPIPE, SIG_IGN);
	far.listeners[far.nr_listeners++] = listener;
	far.max_streams = 100;
	far.http1 = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
	if (!is_secure)
		return;
	far.tls = SSL_CTX_new(TLS_server_method());
	CHECK(SSL_CTX_use_certificate_chain_file(far.tls, "server.pem"));
	CHECK(SSL_CTX_use_PrivateKey_file(far.tls, "server.pem", SSL_FILETYPE_PEM));
	SSL_CTX_set_mode(far.tls, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	SSL_CTX_set_alpn_select_cb(far.tls, select_protocol, NULL);
}

static inline void far_close_all(void)
{
	for (int i = 0; i < far.nr_ends; i++)
		end_close(far.ends[i]);
}

/* Wait for the head of the next request that has not been waited for. */
static inline struct seen *next_seen(void)
{
	SERVE_UNTIL(far.nr_seen > far.nr_awaited);
	return &far.seen[far.nr_awaited++];
}

/* The same, and for its end. */
static inline struct seen *next_whole(void)
{
	struct seen *seen = next_seen();

	SERVE_UNTIL(seen->has_ended);
	return seen;
}

/* Wait until the client has read all that was put, and the backend all that it has sent in reply. */
static inline void round_trip(struct end *end)
{
	/* An answer to a ping overtakes the frames that are queued with it. */
	for (int i = 0; i < 2; i++) {
		int before = end->pings_answered;

		put_frame(end, NGHTTP2_PING, 0, 0, "12345678", 8);
		SERVE_UNTIL(end->pings_answered > before);
	}
}

#endif
