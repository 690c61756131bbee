/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The server's fixture. It answers "/" and "/echo" itself, and leaves other requests to the test.
 * The clock is frozen.
 */
#ifndef SELFTESTS_HTTP_SERVED_H
#define SELFTESTS_HTTP_SERVED_H

#include "fast_forward.h"
#include "private_port.h"
#include "wire.h"

#define GET(target)  "GET " target " HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST(target) "POST " target " HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED	     "Transfer-Encoding: chunked\r\n\r\n"

static struct fin_http_server *server;
static struct fin_addr addr;
static struct fin_exchange *held;
static const struct fin_http_head *held_head;
static struct fin_http_summary summary;
static int requests, summaries;
/* versions.h replaces this to have a client speak HTTP/2. */
static int (*dial_server)(const struct fin_addr *addr) = peer_connect;

static inline void echo(void *exchange, const char *body, ssize_t len)
{
	fin_exchange_respond(
		exchange, FIN_OPTS(fin_http_response, .body = body, .body_len = len > 0 ? len : 0));
}

static inline void on_request(void *ctx, struct fin_exchange *exchange,
			      const struct fin_http_head *head)
{
	requests++;
	if (!strcmp(head->target, "/")) {
		MUST(fin_exchange_reply(exchange, 200, "hello"));
	} else if (!strcmp(head->target, "/echo")) {
		MUST(fin_exchange_read_all(exchange, echo, exchange));
	} else {
		held = exchange;
		held_head = head;
	}
}

static inline void on_done(void *ctx, const struct fin_http_summary *done)
{
	summaries++;
	summary = *done;
}

static inline void reopen_server(struct fin_http_server_opts opts)
{
	opts.size = sizeof(opts);
	opts.on_request = opts.on_request ?: on_request;
	opts.on_done = on_done;
	fin_close(server);
	MUST(fin_addr_parse(&addr, private_address("127.0.0.1")));
	MUST(fin_http_listen(loop, &server, &addr, &opts));
	fin_http_server_addr(server, &addr);
}

#define REOPEN_SERVER(...) reopen_server((struct fin_http_server_opts){ __VA_ARGS__ })

static inline void set_up_server(void)
{
	freeze_clock();
	rig_setup();
	REOPEN_SERVER(0);
}

FIXTURE(server){};

FIXTURE_SETUP(server)
{
	set_up_server();
}

FIXTURE_TEARDOWN(server)
{
	thaw_clock();
	rig_teardown();
}

/* Send @request on a new connection, and return that connection. */
static inline int ask(const char *request)
{
	int fd = own(dial_server(&addr));

	send_text(fd, request);
	return fd;
}

static inline struct fin_exchange *await_held(void)
{
	struct fin_exchange *exchange;

	RUN_UNTIL(held);
	exchange = held;
	held = NULL;
	return exchange;
}

/* As fast_forward(), in steps that are too short for the server to take them for a stall of its own. */
static inline void pass_time(uint64_t span_ns)
{
	for (uint64_t end_ns = frozen_ns + span_ns; frozen_ns < end_ns;)
		advance_clock(FIN_MS(50));
}

/* The result of a drain. Its connections linger until the kernel has an ACK, which takes real time. */
static inline ssize_t await_stop(void)
{
	thaw_clock();
	RUN_UNTIL(waited.calls);
	return waited.result;
}

#endif
