// SPDX-License-Identifier: GPL-2.0
/*
 * Large bodies through the proxy, while the client or the backend stalls, resets or half-closes. The
 * test plays both, and checks each byte that arrives. Every body has a stretch of the pattern of its
 * own, so a byte that strays from another is noticed.
 */
#include <netinet/tcp.h>
#include <signal.h>

#include "routed.h"
#include "util/macros.h"

/* The first is more than the sockets hold, even with a pipe of 1 MiB between them. */
#define LARGE	 1900013
#define MODERATE 400009
#define SMALL	 70001

#define MIDDLE	   150001
#define MAX_OFFSET 65521
#define NO_LIMIT   SIZE_MAX

/* With loopback's own segments of 64 KiB, a small buffer would make TCP wait for its timers. */
#define SEGMENT 16000

#define UPGRADE "Connection: upgrade\r\nUpgrade: websocket\r\n"

enum framing {
	NO_BODY,
	LENGTH,
	CHUNKS,
	UNTIL_CLOSE
};
enum fault {
	STALL,
	RESET,
	HALF_CLOSE,
	HALF_CLOSE_AND_RESET
};

enum stage {
	BEFORE_HEAD,
	IN_HEAD,
	AFTER_HEAD,
	IN_BODY,      /* Both ends stop there, so the proxy holds nothing. */
	BUFFERS_FULL, /* The receiver stops there, and the sender when it can send no more. */
	BEFORE_LAST_BYTE,
	AFTER_END,
	NEVER,
};

static const char *const fault_names[] = { "stalls", "resets", "half-closes",
					   "half-closes and resets" };
static const char *const stage_names[] = { "before the head",	"in the head",
					   "after the head",	"in the body",
					   "with full buffers", "before the last byte",
					   "after the end" };

/* A message as it is sent. */
struct sender {
	enum framing framing;
	char head[256];
	char chunk_lines[3][24];
	struct iovec pieces[10];
	int nr_pieces;
	size_t head_len;
	size_t len; /* All of it, with the head and the framing. */
	size_t sent;
	enum stage stops;
	bool has_shut_down;
};

/* The same message as it arrives, where it may have another framing. */
struct receiver {
	enum {
		READ_HEAD,
		READ_CHUNK_SIZE,
		READ_DATA,
		READ_CHUNK_END,
		READ_TRAILERS,
		WHOLE
	} state;
	enum framing framing;
	char text[1024];
	size_t text_len;
	int status;
	size_t left; /* Of the body or the chunk. */
	size_t got;
	enum stage stops;
};

struct message {
	size_t offset; /* In the pattern. */
	size_t size;
	struct sender out;
	struct receiver in;
};

/* The client or the backend. */
struct peer {
	int fd; /* This is -1 before the connection, and after a reset. */
	bool has_seen_end;
	bool was_reset;
	struct message *sends;
	struct message *receives;
};

struct kind {
	enum framing request;
	enum framing response;
	bool is_upload; /* Whether it is the request that is large, and meets the faults. */
	bool is_tunnel;
	bool is_http_1_0;
};

struct transfer {
	struct kind kind;
	struct message request, response;
	struct peer client, far;
	bool holds_response; /* Whether the answer to an upload, or a tunnel's small body, waits. */
};

static const struct kind download = { .response = LENGTH };
static const struct kind upload = { LENGTH, LENGTH, .is_upload = true };

static char pattern[MAX_OFFSET + LARGE], scenario[128];
static struct fin_http_summary tunnel_summary;
static int tunnel_summaries;
static size_t progress; /* It grows with each byte that the test sends or receives. */

/* Sending. */

static void add_piece(struct sender *out, const char *data, size_t len)
{
	out->pieces[out->nr_pieces++] = (struct iovec){ (void *)data, len };
	out->len += len;
}

static void add_chunks(struct sender *out, const char *body, size_t size)
{
	const size_t lens[] = { size / 7, 1, size - size / 7 - 1 };

	for (size_t i = 0; i < COUNT(lens); body += lens[i++]) {
		add_piece(out, out->chunk_lines[i],
			  sprintf(out->chunk_lines[i], "%s%zx\r\n", i ? "\r\n" : "", lens[i]));
		add_piece(out, body, lens[i]);
	}
	add_piece(out, "\r\n0\r\n\r\n", 7);
}

static void compose(struct message *message, const char *start, enum framing framing, size_t size)
{
	static size_t offset;
	struct sender *out = &message->out;
	char length[48];

	offset = (offset + 1009) % MAX_OFFSET;
	*message = (struct message){ offset, framing ? size : 0, .in.stops = NEVER };
	*out = (struct sender){ framing, .stops = NEVER };
	sprintf(length, "Content-Length: %zu\r\n\r\n", size);
	out->head_len = sprintf(out->head, "%s%s", start,
				framing == LENGTH ? length :
				framing == CHUNKS ? CHUNKED :
						    "\r\n");
	add_piece(out, out->head, out->head_len);
	if (framing == CHUNKS)
		add_chunks(out, pattern + offset, size);
	else
		add_piece(out, pattern + offset, message->size);
}

static size_t send_limit(const struct sender *out)
{
	const size_t limits[] = {
		[IN_HEAD] = out->head_len / 2,
		[AFTER_HEAD] = out->head_len,
		[IN_BODY] = out->head_len + MIDDLE,
		[BUFFERS_FULL] = out->len,
		[BEFORE_LAST_BYTE] = out->len - 1,
		[AFTER_END] = out->len,
		[NEVER] = out->len,
	};

	return limits[out->stops];
}

/* Send what the socket takes, up to @limit and to where the sender stops. */
static void send_more(struct peer *peer, size_t limit)
{
	struct sender *out = &peer->sends->out;
	size_t start = 0;

	if (peer->fd < 0 || out->has_shut_down)
		return;
	limit = min_size(limit, send_limit(out));
	for (int i = 0; i < out->nr_pieces; start += out->pieces[i++].iov_len) {
		size_t end = min_size(start + out->pieces[i].iov_len, limit);

		while (out->sent < end) {
			ssize_t len = send(peer->fd,
					   (char *)out->pieces[i].iov_base + (out->sent - start),
					   end - out->sent, MSG_DONTWAIT | MSG_NOSIGNAL);

			if (len < 0) {
				peer->was_reset |= errno != EAGAIN;
				return;
			}
			out->sent += len;
			progress += len;
		}
	}
	if (out->framing == UNTIL_CLOSE && out->sent == out->len) {
		shutdown(peer->fd, SHUT_WR);
		out->has_shut_down = true;
	}
}

/* Receiving. It never reads past the end of a message. */

static void parse_head(struct receiver *in)
{
	const char *length = strcasestr(in->text, "\r\nContent-Length:");

	in->status = strncmp(in->text, "HTTP/1.", 7) ? 0 : status_of(in->text);
	CHECK(in->status || !strncmp(in->text, "GET / ", 6) || !strncmp(in->text, "POST / ", 7));
	if (length) {
		in->framing = LENGTH;
		in->left = strtoul(strchr(length, ':') + 1, NULL, 10);
	} else if (strcasestr(in->text, "\r\nTransfer-Encoding: chunked")) {
		in->framing = CHUNKS;
	} else if (in->status || strcasestr(in->text, "\r\nUpgrade: websocket")) {
		in->framing = UNTIL_CLOSE;
		in->left = NO_LIMIT;
	}
	in->state = in->framing == CHUNKS ? READ_CHUNK_SIZE : in->left ? READ_DATA : WHOLE;
}

static void take_text(struct receiver *in, char byte)
{
	char *end;

	CHECK(byte && in->text_len < sizeof(in->text) - 1);
	in->text[in->text_len++] = byte;
	in->text[in->text_len] = '\0';
	if (byte != '\n' || (in->state == READ_HEAD && !strstr(in->text, "\r\n\r\n")))
		return;
	in->text_len = 0;
	if (in->state == READ_HEAD) {
		parse_head(in);
	} else if (in->state == READ_CHUNK_SIZE) {
		in->left = strtoul(in->text, &end, 16);
		CHECK(end > in->text && !strcmp(end, "\r\n"));
		in->state = in->left ? READ_DATA : READ_TRAILERS;
	} else {
		CHECK(!strcmp(in->text, "\r\n"));
		in->state = in->state == READ_CHUNK_END ? READ_CHUNK_SIZE : WHOLE;
	}
}

static void take_data(struct message *message, const char *data, size_t len)
{
	struct receiver *in = &message->in;

	/* The proxy's own answers have a text of their own. */
	if (in->status < 400) {
		CHECK(in->got + len <= message->size);
		CHECK(!memcmp(data, pattern + message->offset + in->got, len));
	}
	in->got += len;
	in->left -= len;
	if (!in->left)
		in->state = in->framing == CHUNKS ? READ_CHUNK_END : WHOLE;
}

/* How many bytes to read next. It is 0 where the receiver stops. */
static size_t wanted(const struct message *message)
{
	const struct receiver *in = &message->in;
	const size_t limits[] = {
		[IN_BODY] = MIDDLE / 2,
		[BUFFERS_FULL] = MIDDLE,
		[BEFORE_LAST_BYTE] = message->size - 1,
		[AFTER_END] = NO_LIMIT,
		[NEVER] = NO_LIMIT,
	};

	if (in->state == READ_HEAD)
		return in->stops > IN_HEAD || (in->stops == IN_HEAD && in->text_len < 10);
	if (in->state == WHOLE)
		return 0;
	return min_size(in->state == READ_DATA ? in->left : 1, limits[in->stops] - in->got);
}

static void receive_more(struct peer *peer)
{
	static char buf[1 << 16];
	struct receiver *in = &peer->receives->in;

	while (peer->fd >= 0 && !peer->has_seen_end && wanted(peer->receives)) {
		ssize_t len = recv(peer->fd, buf, min_size(wanted(peer->receives), sizeof(buf)),
				   MSG_DONTWAIT);

		if (len < 0 && errno == EAGAIN)
			return;
		progress += len > 0 ? len : 1;
		if (len <= 0) {
			peer->has_seen_end = true;
			peer->was_reset |= len < 0;
			if (in->framing == UNTIL_CLOSE && !peer->was_reset)
				in->state = WHOLE;
		} else if (in->state == READ_DATA) {
			take_data(peer->receives, buf, len);
		} else {
			take_text(in, buf[0]);
		}
	}
}

/* Connections. */

/* Left to itself, the kernel would let each buffer grow to several MiB. */
static void narrow(int fd)
{
	set_option(fd, SOL_SOCKET, SO_SNDBUF, 32 << 10);
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 64 << 10);
}

static void narrow_client_side(void *ctx, struct fin_exchange *exchange,
			       const struct fin_http_head *head)
{
	narrow(fin_stream_fd(fin_exchange_stream(exchange)));
	fin_exchange_pass(exchange);
}

/* No call gives the proxy's socket to the backend, so it is found by its address. */
static void narrow_backend_side(int far)
{
	int fd = other_end_of(far);

	if (fd >= 0)
		narrow(fd);
}

static int connect_client(void)
{
	int fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));

	narrow(fd);
	set_option(fd, IPPROTO_TCP, TCP_MAXSEG, SEGMENT);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	MUST(connect(fd, &addr.sa, addr.len));
	return fd;
}

static void accept_far(struct transfer *t)
{
	if (t->far.fd >= 0 || t->far.was_reset || !is_readable(backend))
		return;
	t->far.fd = MUST(accept4(backend, NULL, NULL, SOCK_CLOEXEC));
	narrow_backend_side(t->far.fd);
}

/* Whether the proxy has closed the connection. No byte may come before that. */
static bool is_closed(const struct peer *peer)
{
	char byte;
	ssize_t len;

	if (peer->fd < 0 || peer->has_seen_end)
		return true;
	if (peer->receives->in.state != WHOLE)
		return false;
	len = recv(peer->fd, &byte, 1, MSG_DONTWAIT);
	CHECK(len <= 0);
	return !len || errno != EAGAIN;
}

static void hang_up(struct peer *peer)
{
	if (peer->fd >= 0)
		peer_reset(peer->fd);
	peer->fd = -1;
	peer->was_reset = true;
}

/* Transfers. */

/* @client and @far are connections to use again, or -1. */
static void begin(struct transfer *t, struct kind kind, size_t size, int client, int far)
{
	const char *request = kind.is_tunnel   ? "GET / HTTP/1.1\r\nHost: a\r\n" UPGRADE :
			      kind.is_http_1_0 ? "GET / HTTP/1.0\r\n" :
			      kind.is_upload   ? POST("/") :
						 "GET / HTTP/1.1\r\nHost: a\r\n";
	const char *response = kind.is_tunnel ? "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE :
						"HTTP/1.1 200 OK\r\n";

	*t = (struct transfer){
		.kind = kind,
		.client = { client < 0 ? connect_client() : client, .sends = &t->request,
			    .receives = &t->response },
		.far = { far, .sends = &t->response, .receives = &t->request },
	};
	compose(&t->request, request, kind.request, kind.is_upload ? size : SMALL);
	compose(&t->response, response, kind.response, kind.is_upload ? SMALL : size);
}

/* In a tunnel the small body follows the end of the large one, and so crosses a half-closed one. */
static size_t request_limit(const struct transfer *t)
{
	if (!t->kind.is_tunnel)
		return NO_LIMIT;
	if (t->response.in.status == 101 &&
	    (t->kind.is_upload || (t->response.in.state == WHOLE && !t->holds_response)))
		return NO_LIMIT;
	return t->request.out.head_len;
}

static size_t response_limit(const struct transfer *t)
{
	if (t->request.in.state == READ_HEAD)
		return 0;
	if (!t->kind.is_upload || (t->request.in.state == WHOLE && !t->holds_response))
		return NO_LIMIT;
	return t->kind.is_tunnel ? t->response.out.head_len : 0;
}

/* Let both peers do what they can. It returns true, to be the start of a condition. */
static bool play(struct transfer *t)
{
	accept_far(t);
	receive_more(&t->client);
	receive_more(&t->far);
	send_more(&t->client, request_limit(t));
	send_more(&t->far, response_limit(t));
	return true;
}

/* Play until nothing moves. If that ends early, a fault only comes at another moment. */
static void settle(struct transfer *t)
{
	for (int quiet = 0; quiet < 4; quiet++) {
		size_t before = progress;

		play(t);
		await_sent_packets();
		run_iterations(1);
		if (progress != before)
			quiet = 0;
	}
}

static bool is_over(const struct peer *peer)
{
	return peer->receives->in.state == WHOLE || peer->has_seen_end;
}

static void check_whole(const struct message *message)
{
	CHECK(message->in.state == WHOLE);
	CHECK(message->in.got == message->size);
}

static void await_whole(struct transfer *t)
{
	POLL_UNTIL(play(t) && is_over(&t->client) &&
		   (t->response.in.status >= 400 || is_over(&t->far)));
	CHECK(t->response.in.status == (t->kind.is_tunnel ? 101 : 200));
	check_whole(&t->request);
	check_whole(&t->response);
}

static const struct fin_http_summary *await_summary(bool of_tunnel)
{
	POLL_UNTIL(of_tunnel ? tunnel_summaries : summaries);
	tunnel_summaries = summaries = 0;
	return of_tunnel ? &tunnel_summary : &summary;
}

static void complete(struct transfer *t)
{
	const struct fin_http_summary *done;

	await_whole(t);
	done = await_summary(t->kind.is_tunnel);
	CHECK(!done->error);
	CHECK(done->body_bytes == t->response.size);
}

/* Keep the connection of @peer for the next transfer if @is_kept, and otherwise return -1. */
static int keep_if(bool is_kept, struct peer *peer)
{
	if (!is_kept)
		hang_up(peer);
	return peer->fd;
}

/*
 * Check that an upload and its answer pass unharmed after @last, on those of its connections that are
 * kept. No connection is left, so the next scenario starts afresh.
 */
static void follow_up(struct transfer *last, bool keeps_client, bool keeps_far)
{
	int client = keep_if(keeps_client, &last->client), far = keep_if(keeps_far, &last->far);
	struct transfer t;

	settle(last);
	summaries = 0;
	begin(&t, upload, MIDDLE, client, far);
	complete(&t);
	hang_up(&t.client);
	hang_up(&t.far);
	settle(&t);
	CHECK(!summaries && !is_readable(backend));
}

static void complete_and_follow_up(struct transfer *t)
{
	complete(t);
	follow_up(t, !t->kind.is_tunnel && !t->kind.is_http_1_0, t->kind.response != UNTIL_CLOSE);
}

/* Faults. */

static bool has_reached(const struct transfer *t, const struct peer *peer, bool is_sender)
{
	const struct message *message = is_sender ? peer->sends : peer->receives;
	char byte;

	if (peer->fd < 0)
		return false;
	if (!is_sender && message->in.stops == BEFORE_HEAD)
		return recv(peer->fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
	if (!is_sender)
		return !wanted(message);
	if (peer == &t->far && t->request.in.state == READ_HEAD)
		return false;
	if (message->out.stops == BUFFERS_FULL || message->out.stops == AFTER_END)
		return !wanted(message);
	return message->out.sent == send_limit(&message->out);
}

/* Bring the large message to @stage at the end that is @peer, and leave it there. */
static void run_to(struct transfer *t, struct peer *peer, enum stage stage)
{
	struct message *large = t->kind.is_upload ? &t->request : &t->response;
	bool is_sender = peer->sends == large, both = stage == IN_BODY || stage == BUFFERS_FULL;

	if (is_sender || both)
		large->out.stops = stage;
	if (!is_sender || stage == BUFFERS_FULL)
		large->in.stops = stage;
	t->holds_response = true;
	POLL_UNTIL(play(t) && has_reached(t, peer, is_sender));
	settle(t);
	/* The proxy must not take a body faster than it can pass it on. */
	if (large->in.stops <= BUFFERS_FULL)
		CHECK(large->out.sent < large->out.len);
}

static void release(struct transfer *t)
{
	t->request.in.stops = t->request.out.stops = NEVER;
	t->response.in.stops = t->response.out.stops = NEVER;
	t->holds_response = false;
}

/* To the other end, a FIN is the proper end of a body that has no other. */
static void half_close(struct peer *peer)
{
	struct sender *out = &peer->sends->out;

	shutdown(peer->fd, SHUT_WR);
	out->has_shut_down = true;
	if (out->framing == UNTIL_CLOSE && out->sent >= out->head_len)
		peer->sends->size = out->sent - out->head_len;
}

/* A GET of which no answer has come is sent again. */
static void expect_retry(struct transfer *t)
{
	POLL_UNTIL(is_readable(backend));
	hang_up(&t->far);
	t->far = (struct peer){ -1, .sends = &t->response, .receives = &t->request };
	t->request.in = (struct receiver){ .stops = NEVER };
	t->response.out.has_shut_down = false;
	complete_and_follow_up(t);
}

static void expect_bad_gateway(struct transfer *t)
{
	POLL_UNTIL(play(t) && is_over(&t->client) && is_closed(&t->far));
	CHECK(t->response.in.status == 502 && t->response.in.state == WHOLE);
	CHECK(await_summary(false)->status == 502);
	follow_up(t, false, false);
}

/* A tunnel has no framing but the peers' own, so all that it can do is to close the other end. */
static void expect_closed_tunnel(struct transfer *t)
{
	const struct fin_http_summary *done;

	POLL_UNTIL(play(t) && is_closed(&t->client) && is_closed(&t->far));
	POLL_UNTIL(play(t) && tunnel_summaries);
	done = await_summary(true);
	CHECK(done->body_bytes >= t->response.in.got);
	CHECK(done->body_bytes <= t->response.out.sent - t->response.out.head_len);
	follow_up(t, false, false);
}

/* The receiver of a message that was cut short must be able to tell. */
static void expect_cut(struct transfer *t)
{
	bool has_begun = t->request.out.sent >= t->request.out.head_len;
	bool is_request_cut = t->request.out.sent < t->request.out.len && !t->kind.is_tunnel;

	/* A backend that has a whole upload must be told to stop while it is still at work. */
	t->holds_response = true;
	POLL_UNTIL(play(t) && is_closed(&t->client) && is_closed(&t->far) &&
		   (summaries || !has_begun));
	CHECK(t->response.in.state != WHOLE || t->response.in.status >= 400);
	CHECK(!is_request_cut || t->request.in.state != WHOLE);
	if (summaries && summary.status == 200) {
		CHECK(summary.error);
		CHECK(summary.body_bytes >= t->response.in.got);
		CHECK(summary.body_bytes <= t->response.out.sent - t->response.out.head_len);
	}
	follow_up(t, false, false);
}

/* The proxy has passed all of the response on, so a fault harms only the connection that has it. */
static void expect_no_harm(struct transfer *t, const struct peer *faulty)
{
	if (t->client.fd >= 0)
		await_whole(t);
	CHECK(await_summary(false)->body_bytes == t->response.size);
	follow_up(t, faulty != &t->client && !t->kind.is_http_1_0,
		  faulty != &t->far && t->kind.response != UNTIL_CLOSE);
}

static void run_scenario(struct kind kind, bool at_client, enum fault fault, enum stage stage)
{
	struct transfer transfer, *t = &transfer;
	struct peer *peer = at_client ? &t->client : &t->far;
	bool is_late = !kind.is_upload && !kind.is_tunnel &&
		       stage >= (at_client ? BEFORE_LAST_BYTE : AFTER_END);
	bool has_answered, is_proper_end;

	snprintf(scenario, sizeof(scenario), "# The %s %s %s\n", at_client ? "client" : "backend",
		 fault_names[fault], stage_names[stage]);
	begin(t, kind, LARGE, -1, -1);
	run_to(t, peer, stage);
	if (is_late)
		POLL_UNTIL(play(t) && summaries);
	has_answered = t->response.out.sent >= t->response.out.head_len;
	is_proper_end = fault == HALF_CLOSE && peer->sends->out.framing == UNTIL_CLOSE;
	if (fault == STALL)
		pass_time(FIN_SEC(1));
	if (fault == HALF_CLOSE || fault == HALF_CLOSE_AND_RESET)
		half_close(peer);
	if (fault == RESET || fault == HALF_CLOSE_AND_RESET)
		hang_up(peer);
	release(t);

	if (fault == STALL || (has_answered && is_proper_end))
		complete_and_follow_up(t);
	else if (is_late)
		expect_no_harm(t, peer);
	else if (!at_client && !t->response.out.sent && (kind.is_tunnel || !kind.is_upload))
		expect_retry(t);
	else if (!at_client && !has_answered)
		expect_bad_gateway(t);
	else if (has_answered && kind.is_tunnel)
		expect_closed_tunnel(t);
	else
		expect_cut(t);
}

static void run_stages(struct kind kind, bool at_client, enum fault fault)
{
	for (enum stage stage = BEFORE_HEAD; stage < NEVER; stage++)
		run_scenario(kind, at_client, fault, stage);
}

/* The fixtures. */

static void tell_scenario(int signal)
{
	if (write(STDERR_FILENO, scenario, strlen(scenario)) < 0)
		_exit(1);
}

static void note_tunnel(void *ctx, const struct fin_http_summary *done)
{
	tunnel_summaries++;
	tunnel_summary = *done;
}

static void set_up(void)
{
	struct fin_addr backend_addr;

	/* Whatever started the test may have left SIGPIPE ignored. */
	signal(SIGPIPE, SIG_DFL);
	signal(SIGABRT, tell_scenario);
	pattern_fill(pattern, sizeof(pattern), 0);
	freeze_clock();
	rig_setup();
	backend = own(peer_listen(&backend_addr, private_address("127.0.0.1")));
	narrow(backend);
	set_option(backend, IPPROTO_TCP, TCP_MAXSEG, SEGMENT);
	sprintf(backend_url, "http://127.0.0.1:%u", fin_addr_port(&backend_addr));
	REOPEN_ROUTER(0);
	MUST(fin_http_route(router, NULL, "/", narrow_client_side, NULL));
	MUST(fin_http_route_proxy(router, "/", backend_url,
				  FIN_OPTS(fin_http_proxy_opts, .on_websocket_done = note_tunnel)));
}

/* The rig checks that no descriptor is left. */
static void tear_down(void)
{
	thaw_clock();
	rig_teardown();
	CHECK(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}

FIXTURE(relay){};

FIXTURE_VARIANT(relay)
{
	struct kind kind;
};

FIXTURE_VARIANT_ADD(relay, download){ { .response = LENGTH } };
FIXTURE_VARIANT_ADD(relay, download_chunked){ { .response = CHUNKS } };
FIXTURE_VARIANT_ADD(relay, download_until_close){ { .response = UNTIL_CLOSE } };
FIXTURE_VARIANT_ADD(relay, download_http_1_0){ { .response = UNTIL_CLOSE, .is_http_1_0 = true } };
FIXTURE_VARIANT_ADD(relay, upload){ { LENGTH, LENGTH, .is_upload = true } };
FIXTURE_VARIANT_ADD(relay, upload_chunked){ { CHUNKS, LENGTH, .is_upload = true } };
FIXTURE_VARIANT_ADD(relay, tunnel_down){ { UNTIL_CLOSE, UNTIL_CLOSE, .is_tunnel = true } };
FIXTURE_VARIANT_ADD(relay, tunnel_up){ { UNTIL_CLOSE, UNTIL_CLOSE, .is_upload = true,
					 .is_tunnel = true } };

FIXTURE_SETUP(relay)
{
	set_up();
}

FIXTURE_TEARDOWN(relay)
{
	tear_down();
}

TEST_F(relay, the_whole_body_arrives_after_a_stall)
{
	run_stages(variant->kind, true, STALL);
	run_stages(variant->kind, false, STALL);
}

TEST_F(relay, a_reset_ends_the_transfer_and_harms_no_other)
{
	run_stages(variant->kind, true, RESET);
	run_stages(variant->kind, false, RESET);
}

TEST_F(relay, a_half_close_is_passed_on_or_ends_the_transfer)
{
	run_stages(variant->kind, true, HALF_CLOSE);
	run_stages(variant->kind, false, HALF_CLOSE);
}

/* After a FIN and a reset, even the first write to a socket fails with EPIPE. */
TEST_F(relay, a_receiver_that_has_gone_raises_no_sigpipe)
{
	run_scenario(variant->kind, !variant->kind.is_upload, HALF_CLOSE_AND_RESET, IN_BODY);
	run_scenario(variant->kind, !variant->kind.is_upload, HALF_CLOSE_AND_RESET, BUFFERS_FULL);
}

TEST_F(relay, a_body_passes_while_the_process_has_no_descriptor_to_spare)
{
	struct transfer t;

	begin(&t, variant->kind, LARGE, -1, -1);
	/* This is enough of an upload for the proxy to connect, and leaves the bulk for later. */
	send_more(&t.client, min_size(request_limit(&t), t.request.out.head_len + (17 << 10)));
	POLL_UNTIL(is_readable(backend));
	accept_far(&t);
	/* This takes the last number. A limit of 0 would also make poll() fail. */
	limit_fds(1);
	own(dup(backend));
	ASSERT_EQ(-1, dup(backend));
	run_to(&t, t.kind.is_upload ? &t.far : &t.client, BUFFERS_FULL);
	release(&t);
	await_whole(&t);
	limit_fds(-1);
	complete_and_follow_up(&t);
}

FIXTURE(bodies){};

FIXTURE_SETUP(bodies)
{
	set_up();
}

FIXTURE_TEARDOWN(bodies)
{
	tear_down();
}

/* These lie on both sides of the likely sizes of reads and pipes. */
static const size_t sizes[] = { 9, 16383, 16385, 65535, 65537, 131073, 262145, MODERATE, 1048577 };

TEST_F(bodies, a_request_right_behind_an_upload_is_not_taken_for_its_body)
{
	struct transfer first, second;

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		struct kind kind = { i % 2 ? CHUNKS : LENGTH, LENGTH, .is_upload = true };

		sprintf(scenario, "# An upload of %zu bytes\n", sizes[i / 2]);
		begin(&first, kind, sizes[i / 2], -1, -1);
		begin(&second, download, MIDDLE, first.client.fd, -1);
		add_piece(&first.request.out, second.request.out.head, second.request.out.len);
		second.request.out.sent = second.request.out.len;
		complete(&first);
		CHECK(first.request.out.sent == first.request.out.len);
		second.far.fd = first.far.fd;
		complete_and_follow_up(&second);
	}
}

TEST_F(bodies, what_a_backend_sends_beyond_its_length_never_reaches_the_client)
{
	struct transfer t;

	for (size_t i = 0; i < COUNT(sizes); i++) {
		sprintf(scenario, "# A download of %zu bytes\n", sizes[i]);
		begin(&t, download, sizes[i], -1, -1);
		add_piece(&t.response.out, OK, strlen(OK));
		complete(&t);
		POLL_UNTIL(play(&t) && is_closed(&t.far));
		CHECK(!is_closed(&t.client));
		follow_up(&t, true, false);
	}
}

TEST_F(bodies, many_stalled_downloads_hold_up_no_other_and_all_complete)
{
	static struct transfer stalled[100];
	struct transfer t;

	for (size_t i = 0; i < COUNT(stalled); i++) {
		begin(&stalled[i], download, MODERATE + i, -1, -1);
		stalled[i].response.in.stops = AFTER_HEAD;
		POLL_UNTIL(play(&stalled[i]) && !wanted(&stalled[i].response));
		settle(&stalled[i]);
	}
	begin(&t, download, LARGE, -1, -1);
	complete(&t);
	/* 37 has no factor in common with their number, so this takes each once, in another order. */
	for (size_t i = 0; i < COUNT(stalled); i++) {
		struct transfer *next = &stalled[i * 37 % COUNT(stalled)];

		release(next);
		complete(next);
		hang_up(&next->client);
		hang_up(&next->far);
	}
	follow_up(&t, true, true);
}

TEST_HARNESS_MAIN
