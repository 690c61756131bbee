/* SPDX-License-Identifier: GPL-2.0 */
/* The fixture of the client's HTTP/2: the backend of h2_backend.h, with and without TLS, and a frozen clock. */
#ifndef SELFTESTS_HTTP_H2_CLIENT_H
#define SELFTESTS_HTTP_H2_CLIENT_H

#include "certs.h"
#include "h2_backend.h"
#include "scripted.h"

static struct fin_tls *trusting;
static char pattern[1 << 20];

#define POST(len)     .method = "POST", .body = pattern, .body_len = (len)
#define STREAMED(len) .method = "POST", .body_len = (len), .on_writable = write_more

/* A request, and what its callbacks have seen. */
struct caller {
	struct answer answer;
	fin_op op;
	int version;
	char trailer[64];
	size_t written, to_write; /* Of a streamed body. */
	bool stays_open;	  /* The body is not ended when it has been written. */
	size_t received;
};

static inline void write_more(void *ctx)
{
	struct caller *caller = ctx;
	int result = 0;

	caller->answer.writables++;
	while (!result && caller->written < caller->to_write) {
		size_t left = caller->to_write - caller->written, len = left < 5000 ? left : 5000;

		result = MUST(fin_http_write(client, caller->op, pattern + caller->written, len));
		caller->written += len;
	}
	if (!result && !caller->stays_open)
		MUST(fin_http_end(client, caller->op));
}

static inline void take_body(void *ctx, const void *data, size_t len)
{
	struct caller *caller = ctx;

	CHECK(pattern_matches(data, len, caller->received));
	caller->received += len;
}

static inline void caller_done(void *ctx, const struct fin_http_result *result)
{
	struct caller *caller = ctx;

	note_result(&caller->answer, result);
	caller->version = result->head ? result->head->major_version : 0;
	if (result->trailers && result->trailers->name)
		snprintf(caller->trailer, sizeof(caller->trailer), "%s: %s", result->trailers->name,
			 result->trailers->value);
	fin_close(result->stream);
}

static inline struct caller *send_request(struct fin_http_request request)
{
	static struct caller callers[512];
	static int count;
	struct caller *caller = &callers[count++];

	CHECK(count <= COUNT(callers));
	request.size = sizeof(request);
	request.url = url;
	request.tls = trusting;
	request.flags |= trusting ? 0 : FIN_HTTP_H2C;
	caller->to_write = request.body_len == FIN_HTTP_UNKNOWN ? 0 : request.body_len;
	caller->op = MUST(fin_http_send(client, &request, caller_done, caller));
	return caller;
}

/* Successive calls return successive elements of an array. */
#define SEND(...) send_request((struct fin_http_request){ __VA_ARGS__ })

static inline int error_of(struct caller *caller)
{
	SERVE_UNTIL(caller->answer.calls);
	CHECK(caller->answer.calls == 1);
	return caller->answer.result.error;
}

/* Make a request that succeeds, and return its connection. */
static inline struct end *fetch(void)
{
	struct caller *caller = SEND(0);
	struct seen *seen = next_seen();

	put_ok(seen);
	MUST(error_of(caller));
	return seen->end;
}

static inline struct end *make_idle_end(void)
{
	struct end *end = fetch();

	SERVE_UNTIL(!stats().leased && stats().available);
	return end;
}

static inline void refuse(struct seen *seen)
{
	put_reset(seen, NGHTTP2_REFUSED_STREAM);
}

static inline void open_h2_rig(bool is_secure)
{
	freeze_clock();
	rig_setup();
	pattern_fill(pattern, sizeof(pattern), 0);
	if (is_secure) {
		make_certs();
		MUST(fin_tls_new(&trusting, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem")));
	}
	backend = own(peer_listen(&backend_addr, private_address("127.0.0.1")));
	far_start(backend, is_secure);
	set_url(is_secure ? "https://127.0.0.1" : "http://127.0.0.1");
	REOPEN_CLIENT(0);
}

static inline void close_h2_rig(void)
{
	thaw_clock();
	far_close_all();
	rig_teardown();
	fin_tls_free(trusting);
}

FIXTURE(h2){};

FIXTURE_VARIANT(h2)
{
	const char *watcher;
	bool is_secure;
};

FIXTURE_VARIANT_ADD(h2, clear){ "poll", false };
FIXTURE_VARIANT_ADD(h2, tls){ "poll", true };
#ifdef WITH_FINWATCH
FIXTURE_VARIANT_ADD(h2, finwatch){ "finwatch", false };
#endif

FIXTURE_SETUP(h2)
{
	setenv("FINLOOP_WATCHER", variant->watcher, 1);
	open_h2_rig(variant->is_secure);
}

FIXTURE_TEARDOWN(h2)
{
	close_h2_rig();
}

#endif
