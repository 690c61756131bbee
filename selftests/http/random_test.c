// SPDX-License-Identifier: GPL-2.0
/* Client and server together, in both versions, plain and under TLS, with random calls at both ends. */
#include "certs.h"
#include "fast_forward.h"
#include "wire.h"

#define SLOTS 8

/* One end of an exchange. Each body is the pattern. */
struct endpoint {
	bool busy;
	fin_op op;
	struct fin_exchange *exchange;
	bool begun;
	size_t total, sent, received;
};

static struct endpoint callers[SLOTS], handlers[4 * SLOTS];
static struct fin_http_client *client;
static struct fin_http_server *server;
static char pattern[200000], url[FIN_ADDR_TEXT_MAX + 16];
static int succeeded, failed, unsettling, version;

static bool seldom(void)
{
	return !random_below(unsettling);
}

static size_t next_piece(const struct endpoint *endpoint)
{
	size_t len = 1 + random_below(60000);

	return len < endpoint->total - endpoint->sent ? len : endpoint->total - endpoint->sent;
}

static void take(struct endpoint *endpoint, const void *data, size_t len)
{
	CHECK(endpoint->busy && pattern_matches(data, len, endpoint->received));
	endpoint->received += len;
}

static void stir_caller(void *ctx)
{
	struct endpoint *caller = ctx;
	size_t len = next_piece(caller);

	CHECK(caller->busy);
	if (seldom())
		fin_op_cancel(loop, caller->op);
	else if (random_below(2))
		(random_below(3) ? fin_http_resume : fin_http_pause)(client, caller->op);
	else if (!len)
		fin_http_end(client, caller->op);
	else if (fin_http_write(client, caller->op, pattern + caller->sent, len) >= 0)
		caller->sent += len;
}

static void caller_got(void *caller, const void *data, size_t len)
{
	take(caller, data, len);
	stir_caller(caller);
}

static void caller_done(void *ctx, const struct fin_http_result *result)
{
	struct endpoint *caller = ctx;

	CHECK(caller->busy);
	CHECK(result->error != -FIN_EHTTP && (result->error || result->head->status != 400));
	if (!result->error && result->head->status == 200) {
		CHECK(caller->received ==
		      strtoul(fin_http_find_header(result->head, "Total"), NULL, 10));
		succeeded++;
	}
	failed += result->error != 0;
	caller->busy = false;
}

static void caller_got_head(void *ctx, const struct fin_http_head *head)
{
	CHECK(head->major_version == version);
	if (head->status != 200)
		fin_op_cancel(loop, ((struct endpoint *)ctx)->op);
}

static void call(struct endpoint *caller)
{
	bool streamed = random_below(2);

	*caller = (struct endpoint){ .total = random_below(1 << random_below(18)) };
	caller->op = fin_http_send(
		client,
		FIN_OPTS(fin_http_request, .method = "PUT", .url = url,
			 .flags = version == 2 ? FIN_HTTP_H2C : 0,
			 .body = streamed ? NULL : pattern,
			 .body_len = streamed && random_below(2) ? FIN_HTTP_UNKNOWN : caller->total,
			 .on_writable = streamed ? stir_caller : NULL, .on_head = caller_got_head,
			 .on_body = caller_got),
		caller_done, caller);
	caller->busy = caller->op > 0;
}

static void handler_got(void *handler, const void *data, ssize_t len);

static void respond(struct endpoint *handler)
{
	char total[32];
	struct fin_http_response response = { sizeof(response),
					      .headers = FIN_HEADERS({ "Total", total }),
					      .body = pattern, .body_len = handler->total };
	int how = random_below(4);

	sprintf(total, "%zu", handler->total);
	handler->busy = how >= 2;
	if (how == 3)
		response.body_len = FIN_HTTP_UNKNOWN;
	if (how == 0)
		fin_exchange_respond(handler->exchange, &response);
	else if (how == 1)
		fin_exchange_respond_file(handler->exchange, &response,
					  MUST(open("file", O_RDONLY)), 0);
	else
		fin_exchange_begin(handler->exchange, &response);
	handler->begun = true;
}

static void finish(struct endpoint *handler, void (*end)(struct fin_exchange *exchange))
{
	handler->busy = false;
	end(handler->exchange);
}

static void stir_handler(void *ctx)
{
	struct endpoint *handler = ctx;
	size_t len = next_piece(handler);

	CHECK(handler->busy);
	if (seldom())
		finish(handler, fin_exchange_abort);
	else if (!random_below(3))
		fin_exchange_read(handler->exchange, handler_got, handler);
	else if (random_below(2))
		(random_below(3) ? fin_exchange_resume : fin_exchange_pause)(handler->exchange);
	else if (!handler->begun)
		respond(handler);
	else if (!len || fin_exchange_write(handler->exchange, pattern + handler->sent, len) < 0)
		finish(handler, fin_exchange_end);
	else
		handler->sent += len;
}

static void handler_got(void *handler, const void *data, ssize_t len)
{
	take(handler, data, len > 0 ? len : 0);
	stir_handler(handler);
}

static void handler_failed(void *handler, ssize_t error)
{
	stir_handler(handler);
}

static void on_request(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	struct endpoint *handler = handlers;

	while (handler < handlers + COUNT(handlers) - 1 && handler->busy)
		handler++;
	if (handler->busy)
		finish(handler, fin_exchange_abort);
	*handler = (struct endpoint){ true, .exchange = exchange,
				      .total = random_below(1 << random_below(18)) };
	if (random_below(2))
		fin_exchange_watch(exchange, stir_handler, handler_failed, handler);
	stir_handler(handler);
}

static void abort_all(void *ctx)
{
	for (size_t i = 0; i < COUNT(handlers); i++) {
		if (handlers[i].busy)
			finish(&handlers[i], fin_exchange_abort);
	}
}

static void open_both(struct fin_tls *client_tls, struct fin_tls *server_tls)
{
	struct fin_addr addr;
	char text[FIN_ADDR_TEXT_MAX];

	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(fin_http_listen(loop, &server, &addr,
			     FIN_OPTS(fin_http_server_opts, .on_request = on_request,
				      .tls = server_tls, .max_requests = 20,
				      .head_timeout_ns = FIN_NEVER)));
	fin_on_close(server, abort_all, NULL);
	fin_http_server_addr(server, &addr);
	sprintf(url, "http%s://%s", server_tls ? "s" : "", fin_addr_format(&addr, text));
	MUST(fin_http_client_new(
		loop, &client,
		FIN_OPTS(fin_http_client_opts, .tls = client_tls,
			 .pool = FIN_OPTS(fin_pool_opts, .max_total = SLOTS - 2))));
}

static void step(void)
{
	for (size_t i = 0; i < COUNT(callers); i++) {
		if (callers[i].busy)
			stir_caller(&callers[i]);
		else
			call(&callers[i]);
	}
	for (size_t i = 0; i < COUNT(handlers); i++) {
		if (handlers[i].busy)
			stir_handler(&handlers[i]);
	}
	run_iterations(1);
}

static bool has_covered_enough(int effort)
{
	return succeeded > 10 + rounds(10 * effort) && failed > 10 + rounds(10 * effort);
}

FIXTURE(stirred){};

FIXTURE_VARIANT(stirred)
{
	int version;
	bool is_secure;
};

FIXTURE_VARIANT_ADD(stirred, http1){ 1, false };
FIXTURE_VARIANT_ADD(stirred, http1_tls){ 1, true };
FIXTURE_VARIANT_ADD(stirred, http2){ 2, false };
FIXTURE_VARIANT_ADD(stirred, http2_tls){ 2, true };

FIXTURE_SETUP(stirred)
{
	version = variant->version;
	rig_setup();
}

FIXTURE_TEARDOWN(stirred)
{
	rig_teardown();
}

TEST_F_TIMEOUT(stirred, bodies_arrive_whole_or_fail_and_nothing_is_left_behind, 300)
{
	const int effort = variant->is_secure ? 1 : 30; /* Handshakes take most of the time. */
	struct fin_tls *client_tls, *server_tls;

	make_certs();
	MUST(fin_tls_new(&client_tls, FIN_OPTS(fin_tls_opts, .ca_file = "ca.pem",
					       .alpn = version == 1 ? "http/1.1" : NULL)));
	MUST(fin_tls_new(&server_tls, FIN_OPTS(fin_tls_opts, .cert_file = "server.pem",
					       .flags = FIN_TLS_SERVER)));
	pattern_fill(pattern, sizeof(pattern), 0);
	file_write("file", pattern, sizeof(pattern));
	for (int seed = 1; seed <= 5 + rounds(effort) || !has_covered_enough(effort); seed++) {
		random_state = seed;
		unsettling = 20 * (1 + seed % 4);
		open_both(client_tls, variant->is_secure ? server_tls : NULL);
		fail_allocations(seed % 2 ? 0 : 20);
		for (int i = 0; i < 300; i++)
			step();
		fail_allocations(0);
		if (seed % 5 == 0)
			MUST(fin_http_server_drain(server, NULL, NULL));
		rig_reopen(NULL);
		for (size_t i = 0; i < COUNT(callers); i++) {
			ASSERT_FALSE(callers[i].busy);
		}
	}
	fin_tls_free(client_tls);
	fin_tls_free(server_tls);
}

RIG_FIXTURE(random);

static void greet(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	fin_exchange_reply(exchange, 200, "hello");
}

static size_t allocations_in_100_requests(void)
{
	size_t before = allocations;

	for (int i = 0; i < 100; i++) {
		struct answer answer = { 0 };

		MUST(fin_http_get(client, url, note_result, &answer));
		RUN_UNTIL(answer.calls);
		CHECK(!strcmp(answer.body, "hello"));
	}
	return allocations - before;
}

TEST_F(random, in_the_steady_state_a_request_allocates_nothing)
{
	struct fin_addr addr;
	size_t count;

	freeze_clock();
	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(fin_http_listen(loop, &server, &addr,
			     FIN_OPTS(fin_http_server_opts, .on_request = greet)));
	fin_http_server_addr(server, &addr);
	sprintf(url, "http://127.0.0.1:%u", fin_addr_port(&addr));
	MUST(fin_http_client_new(loop, &client, NULL));
	count = allocations_in_100_requests();
	ASSERT_GT(count, 0);
	/* The caches grow to the peak of what is in use, and a rare order of events can raise that. */
	for (int round = 0; round < 5 && count; round++)
		count = allocations_in_100_requests();
	EXPECT_EQ(0, count);
	thaw_clock();
}

TEST_HARNESS_MAIN
