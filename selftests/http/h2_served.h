/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The server's fixture for HTTP/2, and a client that can send any frame. They meet on a Unix socket, which
 * delivers at once and is full at once. The client's frames leave together, when the test next waits.
 *
 * Fields are written as "name=value|name=value", in which "\1" stands for a NUL.
 */
#ifndef SELFTESTS_HTTP_H2_SERVED_H
#define SELFTESTS_HTTP_H2_SERVED_H

#include <nghttp2/nghttp2.h>

#include "served.h"

#define HEAD_OF(method, path) ":method=" method "|:scheme=http|:authority=a|:path=" path
#define H2_GET(path)	      HEAD_OF("GET", path)
#define H2_POST(path)	      HEAD_OF("POST", path)

#define END	   NGHTTP2_FLAG_END_STREAM
#define MAX_FRAME  16384
#define WINDOW	   NGHTTP2_INITIAL_WINDOW_SIZE
#define MAX_WINDOW NGHTTP2_MAX_WINDOW_SIZE

extern _Atomic ptrdiff_t bytes_in_blocks;

/* What has arrived on a stream. */
struct reply {
	int32_t id;
	int status;
	int interim;	  /* The status of the latest. */
	char fields[384]; /* Of all its heads and trailers. */
	char body[64];
	size_t len;
	bool is_garbled; /* The body is not the pattern. */
	bool has_data;
	bool has_ended;
	bool is_reset;
	uint32_t code;
	bool is_stalled; /* The test sets this, and the stream's window is no longer opened. */
	int64_t window;	 /* For the request's body. */
	size_t sent;
};

struct peer {
	int fd;
	nghttp2_hd_deflater *deflater;
	nghttp2_hd_inflater *inflater;
	bool is_deaf; /* It reads nothing. */
	bool is_mute; /* It acknowledges no settings. */
	bool is_closed;
	int pongs;
	int goaways;
	uint32_t goaway_code;
	int32_t last_id;
	size_t in_len;
	size_t out_len;
	int nr_streams;
	uint8_t in[4 * MAX_FRAME];
	uint8_t out[1 << 19];
	struct reply replies[2500];
};

static struct peer *peers[48];
static int nr_peers;

static inline void put_bytes(struct peer *peer, const void *data, size_t len)
{
	CHECK(peer->out_len + len <= sizeof(peer->out));
	if (len)
		memcpy(peer->out + peer->out_len, data, len);
	peer->out_len += len;
}

static inline void put_frame(struct peer *peer, int type, int flags, int32_t id, const void *data,
			     size_t len)
{
	put_bytes(peer, (uint8_t[]){ len >> 16, len >> 8, len, type, flags }, 5);
	put_bytes(peer, &(uint32_t){ htonl(id) }, 4);
	put_bytes(peer, data, len);
}

static inline void put_word(struct peer *peer, int type, int32_t id, uint32_t word)
{
	put_frame(peer, type, 0, id, &(uint32_t){ htonl(word) }, 4);
}

static inline void put_ping(struct peer *peer)
{
	put_frame(peer, NGHTTP2_PING, 0, 0, "12345678", 8);
}

static inline void put_reset(struct peer *peer, const struct reply *reply)
{
	put_word(peer, NGHTTP2_RST_STREAM, reply->id, NGHTTP2_CANCEL);
}

static inline void put_text(struct peer *peer, const struct reply *reply, int flags,
			    const char *text)
{
	put_frame(peer, NGHTTP2_DATA, flags, reply->id, text, strlen(text));
}

/* Send the pattern up to @total, as far as the window allows. Returns whether all of it has gone. */
static inline bool put_pattern(struct peer *peer, struct reply *reply, size_t total)
{
	while (reply->sent < total && reply->window > 0 && peer->out_len < sizeof(peer->out) / 2) {
		size_t len = total - reply->sent < MAX_FRAME ? total - reply->sent : MAX_FRAME;
		char piece[MAX_FRAME];

		len = len < reply->window ? len : reply->window;
		pattern_fill(piece, len, reply->sent);
		reply->sent += len;
		reply->window -= len;
		put_frame(peer, NGHTTP2_DATA, reply->sent == total, reply->id, piece, len);
	}
	return reply->sent == total;
}

static inline void put_fields(struct peer *peer, int32_t id, int flags, const char *fields)
{
	static uint8_t block[1 << 17];
	char *copy = strdup(fields), *rest = copy;
	size_t count = 0, len, at = 0;
	nghttp2_nv list[256];

	while (rest) {
		char *value = strsep(&rest, "|"), *name = strsep(&value, "=");

		list[count++] = (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name),
					      strlen(value), NGHTTP2_NV_FLAG_NONE };
	}
	for (size_t i = 0; fields[i]; i++)
		copy[i] = copy[i] == '\1' ? '\0' : copy[i];
	len = MUST(nghttp2_hd_deflate_hd(peer->deflater, block, sizeof(block), list, count));
	free(copy);
	for (int type = NGHTTP2_HEADERS; at < len; type = NGHTTP2_CONTINUATION, flags = 0) {
		size_t part = len - at < MAX_FRAME ? len - at : MAX_FRAME;

		put_frame(peer, type, flags | (at + part == len ? NGHTTP2_FLAG_END_HEADERS : 0), id,
			  block + at, part);
		at += part;
	}
}

static inline struct reply *new_stream(struct peer *peer)
{
	struct reply *reply = &peer->replies[peer->nr_streams];

	CHECK(peer->nr_streams < COUNT(peer->replies));
	*reply = (struct reply){ .id = 2 * peer->nr_streams++ + 1, .window = WINDOW };
	return reply;
}

static inline struct reply *put_request(struct peer *peer, int flags, const char *fields)
{
	struct reply *reply = new_stream(peer);

	put_fields(peer, reply->id, flags, fields);
	return reply;
}

static inline uint32_t word_at(const uint8_t *at)
{
	return (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

static inline void take_fields(struct peer *peer, struct reply *reply, const uint8_t *at,
			       size_t len)
{
	for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
		size_t used = strlen(reply->fields), taken;
		nghttp2_nv field;

		taken = MUST(nghttp2_hd_inflate_hd2(peer->inflater, &field, &flags, at, len, 1));
		at += taken;
		len -= taken;
		if (!(flags & NGHTTP2_HD_INFLATE_EMIT))
			continue;
		snprintf(reply->fields + used, sizeof(reply->fields) - used, "%s=%s|", field.name,
			 field.value);
		if (!strcmp((char *)field.name, ":status"))
			*(field.value[0] == '1' ? &reply->interim :
						  &reply->status) = atoi((char *)field.value);
	}
	nghttp2_hd_inflate_end_headers(peer->inflater);
}

static inline void take_data(struct peer *peer, struct reply *reply, const uint8_t *at, size_t len)
{
	if (reply->len + len < sizeof(reply->body))
		memcpy(reply->body + reply->len, at, len);
	reply->is_garbled |= !pattern_matches(at, len, reply->len);
	reply->has_data = true;
	reply->len += len;
	if (len && !reply->is_stalled)
		put_word(peer, NGHTTP2_WINDOW_UPDATE, reply->id, len);
}

static inline void take_frame(struct peer *peer, const uint8_t *frame, size_t len)
{
	int type = frame[3], flags = frame[4], id = word_at(frame + 5);
	struct reply *reply = &peer->replies[id / 2];
	const uint8_t *payload = frame + 9;

	if (type == NGHTTP2_HEADERS)
		take_fields(peer, reply, payload, len);
	if (type == NGHTTP2_DATA)
		take_data(peer, reply, payload, len);
	if (type == NGHTTP2_HEADERS || type == NGHTTP2_DATA)
		reply->has_ended = flags & END;
	if (type == NGHTTP2_RST_STREAM && !reply->is_reset) {
		reply->is_reset = true;
		reply->code = word_at(payload);
	}
	if (type == NGHTTP2_WINDOW_UPDATE && id)
		reply->window += word_at(payload);
	if (type == NGHTTP2_SETTINGS && !(flags & NGHTTP2_FLAG_ACK) && !peer->is_mute)
		put_frame(peer, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NULL, 0);
	if (type == NGHTTP2_GOAWAY) {
		peer->goaways++;
		peer->last_id = word_at(payload);
		peer->goaway_code = word_at(payload + 4);
	}
	peer->pongs += type == NGHTTP2_PING;
}

static inline void take_input(struct peer *peer)
{
	ssize_t got = recv(peer->fd, peer->in + peer->in_len, sizeof(peer->in) - peer->in_len,
			   MSG_DONTWAIT);
	size_t at = 0, len;

	peer->is_closed = !got || (got < 0 && errno != EAGAIN);
	if (peer->is_closed)
		shutdown(peer->fd, SHUT_WR);
	peer->in_len += got > 0 ? got : 0;
	for (; at + 9 + (len = at + 9 <= peer->in_len ? word_at(peer->in + at) >> 8 : 0) <=
	       peer->in_len;
	     at += 9 + len)
		take_frame(peer, peer->in + at, len);
	memmove(peer->in, peer->in + at, peer->in_len -= at);
}

static inline void send_output(struct peer *peer)
{
	ssize_t sent = send(peer->fd, peer->out, peer->out_len, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0)
		sent = errno == EAGAIN ? 0 : peer->out_len;
	memmove(peer->out, peer->out + sent, peer->out_len -= sent);
}

static inline void run_peers(void)
{
	for (int i = 0; i < nr_peers; i++) {
		if (!peers[i]->is_deaf && !peers[i]->is_closed)
			take_input(peers[i]);
		if (peers[i]->out_len)
			send_output(peers[i]);
	}
}

#define TALK_UNTIL(cond) POLL_UNTIL((run_peers(), (cond)))

/* Give both sides the time to say what they have to, so as to show that something does not happen. */
static inline void talk(void)
{
	for (int i = 0; i < 4; i++) {
		run_peers();
		run_iterations(3);
	}
	run_peers();
}

static inline void talk_for(uint64_t span_ns)
{
	talk();
	for (uint64_t end_ns = frozen_ns + span_ns; frozen_ns < end_ns; run_peers())
		advance_clock(FIN_MS(100));
	talk();
}

/* A client on @fd that has yet to send its preface. Only its streams' windows hold the server back. */
static inline struct peer *peer_on(int fd)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	CHECK(peer && nr_peers < COUNT(peers));
	peer->fd = fd;
	MUST(nghttp2_hd_deflate_new(&peer->deflater, 4096));
	MUST(nghttp2_hd_inflate_new(&peer->inflater));
	put_bytes(peer, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
	put_frame(peer, NGHTTP2_SETTINGS, 0, 0, NULL, 0);
	put_word(peer, NGHTTP2_WINDOW_UPDATE, 0, MAX_WINDOW - WINDOW);
	return peers[nr_peers++] = peer;
}

static inline struct peer *new_peer(void)
{
	return peer_on(peer_connect(&addr));
}

static inline void hang_up(struct peer *peer)
{
	close(peer->fd);
	peer->fd = -1;
	peer->is_closed = true;
}

static inline void free_peers(void)
{
	while (nr_peers) {
		struct peer *peer = peers[--nr_peers];

		hang_up(peer);
		nghttp2_hd_deflate_del(peer->deflater);
		nghttp2_hd_inflate_del(peer->inflater);
		free(peer);
	}
}

static inline struct reply *await_reply(struct reply *reply)
{
	TALK_UNTIL(reply->has_ended || reply->is_reset);
	return reply;
}

static inline struct reply *fetch(struct peer *peer, const char *fields)
{
	return await_reply(put_request(peer, END, fields));
}

/* Returns the code of the stream's reset. */
static inline uint32_t await_reset(const struct reply *reply)
{
	TALK_UNTIL(reply->is_reset);
	return reply->code;
}

/* Returns the code of the last GOAWAY. */
static inline uint32_t await_close(const struct peer *peer)
{
	TALK_UNTIL(peer->is_closed);
	CHECK(peer->goaways);
	return peer->goaway_code;
}

static inline struct fin_exchange *take_held(void)
{
	TALK_UNTIL(held);
	return await_held();
}

#define BEGIN(exchange, len) \
	MUST(fin_exchange_begin(exchange, FIN_OPTS(fin_http_response, .body_len = (len))))

/* Answer with a file that has @len bytes of the pattern. */
static inline void respond_with_pattern(struct fin_exchange *exchange, size_t len)
{
	static char pattern[4 << 20];

	if (access("pattern", F_OK)) {
		pattern_fill(pattern, sizeof(pattern), 0);
		file_write("pattern", pattern, sizeof(pattern));
	}
	fin_exchange_respond_file(exchange, FIN_OPTS(fin_http_response, .body_len = len),
				  MUST(open("pattern", O_RDONLY)), 0);
}

/* Fill the socket and the server's queue behind it, so that no further frame can be made. */
static inline void block_output(struct peer *peer)
{
	static char body[2 << 20];
	struct reply *reply = put_request(peer, END, H2_GET("/x"));

	put_word(peer, NGHTTP2_WINDOW_UPDATE, reply->id, 1 << 30);
	TALK_UNTIL(held);
	talk();
	peer->is_deaf = true;
	MUST(fin_exchange_respond(
		take_held(), FIN_OPTS(fin_http_response, .body = body, .body_len = sizeof(body))));
	talk();
	talk();
}

static inline void open_server(struct fin_http_server_opts opts)
{
	static int count;
	char name[32];

	reopen_server(opts);
	snprintf(name, sizeof(name), "unix:socket%d", count++);
	MUST(fin_addr_parse(&addr, name));
	MUST(fin_http_server_listen(server, &addr, opts.tls));
}

#define OPEN_SERVER(...) open_server((struct fin_http_server_opts){ __VA_ARGS__ })

FIXTURE(h2){};

FIXTURE_SETUP(h2)
{
	freeze_clock();
	rig_setup();
	OPEN_SERVER(0);
}

FIXTURE_TEARDOWN(h2)
{
	thaw_clock();
	free_peers();
	rig_teardown();
}

#endif
