/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A translator between HTTP/1.1 text and HTTP/2, so that a test that speaks text can face either. It is
 * built on nghttp2 alone, and runs whenever the rig's loop does.
 *
 * A link is an HTTP/2 connection with the library. A leg is a socket with the test, and carries one stream
 * at a time. Closing a leg resets its stream, a reset closes its leg, and not reading a leg closes the
 * stream's window. The text that a leg reads and writes is dealt with in translator_text.h.
 */
#ifndef SELFTESTS_HTTP_TRANSLATOR_H
#define SELFTESTS_HTTP_TRANSLATOR_H

#include <poll.h>
#include <sys/epoll.h>

#include "private_port.h"
#include "translator_text.h"

/* A leg is not read while this much of its text is waiting for a window. */
#define LEG_INPUT (64 << 10)

/* What the library has done on one side of the translator. */
struct tally {
	int links;
	int heads; /* These are HEADERS frames, so trailers count too. */
	int data_frames;
	int resets;
};

static struct translator {
	struct fin_poller *poller;
	int epoll;
	int listener;		      /* The library connects here to reach the backend, */
	struct fin_addr backend_addr; /* which gets a connection for each stream. */
	struct link *links;
	struct leg *legs;
	struct tally front, back;
	bool has_moved;
} translator;

static inline void watch_socket(int fd)
{
	MUST(fcntl(fd, F_SETFL, O_NONBLOCK));
	MUST(epoll_ctl(
		translator.epoll, EPOLL_CTL_ADD, fd,
		&(struct epoll_event){ .events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET }));
}

static inline struct leg *add_leg(struct link *link, int fd)
{
	struct leg *leg = calloc(1, sizeof(*leg));

	*leg = (struct leg){ .next = translator.legs, .link = link, .fd = fd };
	translator.legs = leg;
	watch_socket(fd);
	return leg;
}

static inline struct tally *tally_of(const struct link *link)
{
	return link->is_front ? &translator.front : &translator.back;
}

/* What nghttp2 reports. */

static inline int on_begin(nghttp2_session *session, const nghttp2_frame *frame, void *ctx)
{
	struct leg *leg;

	if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
		return 0;
	leg = add_leg(ctx, peer_connect(&translator.backend_addr));
	leg->id = frame->hd.stream_id;
	return nghttp2_session_set_stream_user_data(session, leg->id, leg);
}

static inline int on_field(nghttp2_session *session, const nghttp2_frame *frame,
			   const uint8_t *name, size_t name_len, const uint8_t *value,
			   size_t value_len, uint8_t flags, void *ctx)
{
	struct leg *leg = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);

	if (leg)
		write_field(leg, (const char *)name, (const char *)value);
	return 0;
}

static inline int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
			  size_t len, void *ctx)
{
	struct leg *leg = nghttp2_session_get_stream_user_data(session, id);

	if (leg)
		write_data(leg, data, len);
	return nghttp2_session_consume_connection(session, len);
}

static inline int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *link)
{
	struct leg *leg = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
	bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

	tally_of(link)->heads += frame->hd.type == NGHTTP2_HEADERS;
	tally_of(link)->data_frames += frame->hd.type == NGHTTP2_DATA;
	tally_of(link)->resets += frame->hd.type == NGHTTP2_RST_STREAM;
	if (leg && frame->hd.type == NGHTTP2_HEADERS && !leg->has_written_head)
		write_head(leg, ends);
	else if (leg && ends &&
		 (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA))
		write_end(leg);
	return 0;
}

/* nghttp2 would reset the stream, and a test could take that for the library's doing. */
static inline int on_invalid(nghttp2_session *session, const nghttp2_frame *frame, int error,
			     void *ctx)
{
	return (int)must(error, nghttp2_strerror(error), __FILE__, __LINE__);
}

static inline int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *ctx)
{
	struct leg *leg = nghttp2_session_get_stream_user_data(session, id);

	if (!leg)
		return 0;
	leg->id = 0;
	leg->is_last |= !leg->link->is_front || !leg->has_written_end;
	return 0;
}

static inline ssize_t on_send(nghttp2_session *session, const uint8_t *data, size_t len, int flags,
			      void *ctx)
{
	struct link *link = ctx;

	if (link->output.len > LEG_INPUT)
		return NGHTTP2_ERR_WOULDBLOCK;
	bytes_add(&link->output, data, len);
	translator.has_moved = true;
	return len;
}

static inline struct link *add_link(int fd, bool is_front)
{
	const nghttp2_settings_entry streams = { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 100 };
	struct link *link = calloc(1, sizeof(*link));
	nghttp2_session_callbacks *callbacks;
	nghttp2_option *option;

	*link = (struct link){ .next = translator.links, .fd = fd, .is_front = is_front };
	translator.links = link;
	tally_of(link)->links++;
	watch_socket(fd);

	MUST(nghttp2_session_callbacks_new(&callbacks));
	nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
	nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
	nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid);
	nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
	nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
	MUST(nghttp2_option_new(&option));
	nghttp2_option_set_no_auto_window_update(option, 1);
	MUST((is_front ? nghttp2_session_client_new2 :
			 nghttp2_session_server_new2)(&link->session, callbacks, link, option));
	nghttp2_option_del(option);
	nghttp2_session_callbacks_del(callbacks);
	MUST(nghttp2_submit_settings(link->session, 0, &streams, 1));
	return link;
}

/* Moving bytes. */

/* Returns false if the socket has failed. */
static inline bool flush_bytes(int fd, struct bytes *bytes)
{
	ssize_t sent = bytes->len ? send(fd, bytes->at, bytes->len, MSG_NOSIGNAL) : 0;

	if (sent > 0) {
		bytes_drop(bytes, sent);
		translator.has_moved = true;
	}
	return sent >= 0 || errno == EAGAIN;
}

static inline void end_link(struct link *link)
{
	for (struct leg *leg = translator.legs; leg; leg = leg->next) {
		if (leg->link == link) {
			leg->id = 0;
			leg->is_last = true;
		}
	}
	nghttp2_session_del(link->session);
	link->session = NULL;
	close(link->fd);
	translator.has_moved = true;
}

static inline void move_link(struct link *link)
{
	static uint8_t data[1 << 16];
	ssize_t len = recv(link->fd, data, sizeof(data), 0);

	if (!len || (len < 0 && errno != EAGAIN)) {
		end_link(link);
		return;
	}
	if (len > 0) {
		MUST(nghttp2_session_mem_recv(link->session, data, len));
		translator.has_moved = true;
	}
	MUST(nghttp2_session_send(link->session));
	flush_bytes(link->fd, &link->output);
}

static inline void fill_leg(struct leg *leg)
{
	static char data[LEG_INPUT];
	ssize_t len;

	if (leg->has_ended || leg->input.len >= LEG_INPUT)
		return;
	len = recv(leg->fd, data, sizeof(data), 0);
	if (len < 0 && errno == EAGAIN)
		return;
	if (len > 0)
		bytes_add(&leg->input, data, len);
	leg->has_ended = len <= 0;
	translator.has_moved = true;
}

/* A client that closes has left. A backend that does may have sent its whole response before. */
static inline bool has_left(const struct leg *leg)
{
	struct pollfd state = { .fd = leg->fd, .events = leg->link->is_front ? POLLRDHUP : 0 };

	if (leg->has_ended && leg->reading == READING_HEAD && !has_section(leg))
		return true;
	return poll(&state, 1, 0) > 0;
}

static inline void free_leg(struct leg *leg)
{
	close(leg->fd);
	free(leg->input.at);
	free(leg->output.at);
	free(leg->fields.at);
	free(leg);
}

/* Returns false once the leg is over. */
static inline bool move_leg(struct leg *leg)
{
	nghttp2_session *session = leg->link->session;

	fill_leg(leg);
	if (!flush_bytes(leg->fd, &leg->output) || has_left(leg)) {
		if (leg->id) {
			MUST(nghttp2_session_set_stream_user_data(session, leg->id, NULL));
			MUST(nghttp2_submit_rst_stream(session, 0, leg->id, NGHTTP2_CANCEL));
		}
		return false;
	}
	if (leg->id && leg->unconsumed && !leg->output.len) {
		MUST(nghttp2_session_consume_stream(session, leg->id, leg->unconsumed));
		leg->unconsumed = 0;
	}
	if (!leg->id && leg->is_last)
		return leg->output.len;
	translator.has_moved |= read_text(leg);
	return true;
}

static inline void move_all(void)
{
	int fd = accept4(translator.listener, NULL, NULL, SOCK_CLOEXEC);

	if (fd >= 0) {
		add_link(fd, false);
		translator.has_moved = true;
	}
	for (struct leg **pos = &translator.legs, *leg; (leg = *pos);) {
		if (move_leg(leg)) {
			pos = &leg->next;
			continue;
		}
		*pos = leg->next;
		free_leg(leg);
		translator.has_moved = true;
	}
	for (struct link *link = translator.links; link; link = link->next) {
		if (link->session)
			move_link(link);
	}
}

/* The sockets are watched for edges, so this goes on until nothing can move. */
static inline void translate(void *ctx, ssize_t ready)
{
	struct epoll_event events[64];

	while (epoll_wait(translator.epoll, events, COUNT(events), 0) == COUNT(events))
		continue;
	do {
		translator.has_moved = false;
		move_all();
	} while (translator.has_moved);
}

/* What fixtures call. */

static inline void translator_start(void)
{
	translator.epoll = own(epoll_create1(EPOLL_CLOEXEC));
	translator.listener = -1;
	MUST(fin_poller_new(loop, &translator.poller, translate, NULL));
	MUST(fin_poller_start(translator.poller, translator.epoll, POLLIN));
}

/* The loop must not run after this, except to close. */
static inline void translator_stop(void)
{
	for (struct link *link; (link = translator.links); free(link)) {
		translator.links = link->next;
		if (link->session)
			end_link(link);
		free(link->output.at);
	}
	for (struct leg *leg; (leg = translator.legs); free_leg(leg))
		translator.legs = leg->next;
}

/* As peer_connect(), to an HTTP/2 server. Like a browser, it shares the connection that it has. */
static inline int connect_translated(const struct fin_addr *to)
{
	struct link *link = translator.links;
	int fds[2];

	while (link && !(link->is_front && link->session && link->addr.len == to->len &&
			 !memcmp(&link->addr.sa, &to->sa, to->len) &&
			 nghttp2_session_check_request_allowed(link->session)))
		link = link->next;
	if (!link) {
		link = add_link(peer_connect(to), true);
		link->addr = *to;
	}
	MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
	set_option(fds[1], SOL_SOCKET, SO_SNDBUF, 16 << 10);
	add_leg(link, fds[1]);
	return fds[0];
}

/* Put an HTTP/2 server in front of the backend at *where, and set *where to that server. */
static inline void translate_for_backend(struct fin_addr *where)
{
	translator.backend_addr = *where;
	translator.listener = own(peer_listen(where, private_address("127.0.0.1")));
	watch_socket(translator.listener);
}

#endif
