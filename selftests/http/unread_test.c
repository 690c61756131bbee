// SPDX-License-Identifier: GPL-2.0
/* Requests that cross the server's close, on a link with real delay. */
#define WITH_FINWATCH
#include "link.h"
#include "tls_backend.h"

#define POST .method = "POST", .body = "body", .body_len = 4

static fin_op op;
static int peer;

FIXTURE(crossing){};

FIXTURE_VARIANT(crossing)
{
	const char *watcher;
};

FIXTURE_VARIANT_ADD(crossing, poll){ "poll" };
FIXTURE_VARIANT_ADD(crossing, finwatch){ "finwatch" };

FIXTURE_SETUP(crossing)
{
	if (!link_start(FIN_MS(2)))
		SKIP(return, "needs a network namespace and /dev/net/tun");
	setenv("FINLOOP_WATCHER", variant->watcher, 1);
	freeze_clock();
	rig_setup();
	backend = own(peer_listen(&backend_addr, "0.0.0.0:0"));
	set_url("http://" LINK_FAR);
	REOPEN_CLIENT(0);
}

FIXTURE_TEARDOWN(crossing)
{
	thaw_clock();
	rig_teardown();
}

/* The link must be held, and the request started. Its bytes leave in the iterations after its lease. */
static void await_send(void)
{
	POLL_UNTIL(stats().leased);
	run_iterations(4);
}

/* Start a request on an idle connection, and keep it on the link. */
#define START_HELD(...)                        \
	do {                                   \
		peer = make_idle(OK);          \
		link_hold();                   \
		op = MUST(START(__VA_ARGS__)); \
		await_send();                  \
	} while (0)

static void find_check(void *found, const struct fin_alive *alive)
{
	*(bool *)found |= !strcmp(alive->name, "fin_pool_check_unread");
}

static bool is_checking(void)
{
	bool found = false;

	fin_loop_list_alive(loop, find_check, &found);
	return found;
}

/* The server has closed. Its FIN arrives first, and its reset once the client is waiting for it. */
static void start_check(void)
{
	link_advance();
	POLL_UNTIL(answer.calls || is_checking());
	link_release();
}

/* The link is left held, so that a repeat of the request stays in its connect. */
static void deliver_close_and_hold(void)
{
	start_check();
	link_hold();
	FAST_FORWARD_UNTIL(!is_checking());
}

static void deliver_close(void)
{
	deliver_close_and_hold();
	link_release();
}

static void cross(void)
{
	close(peer);
	deliver_close();
}

static void count_writable(void *ctx)
{
	answer.writables++;
}

TEST_F(crossing, a_post_keeps_its_error_and_fate_and_is_reported_as_unread)
{
	START_HELD(POST);
	cross();
	EXPECT_EQ(-FIN_EHANGUP, await_answer());
	EXPECT_EQ(FIN_HTTP_POSSIBLY_PROCESSED, answer.result.fate);
	EXPECT_TRUE(answer.result.unread);
	EXPECT_FALSE(answer.result.retried);
	EXPECT_HAS(answer.message, "(possibly processed); the server had closed before");
	EXPECT_EQ(1, stats().unread);
	EXPECT_EQ(0, stats().leased + stats().reported);
}

TEST_F(crossing, the_requests_flag_repeats_it)
{
	START_HELD(POST, .flags = FIN_HTTP_RETRY_UNREAD);
	cross();
	EXPECT_HAS(receive_until(peer = own(backend_accept()), "body"), "POST / ");
	send_text(peer, OK);
	EXPECT_EQ(0, await_answer());
	EXPECT_TRUE(answer.result.retried);
	EXPECT_FALSE(answer.result.unread);
}

TEST_F(crossing, the_clients_flag_repeats_it_unless_the_request_forbids_that)
{
	REOPEN_CLIENT(.flags = FIN_HTTP_RETRY_UNREAD);
	START_HELD(POST, .flags = FIN_HTTP_NO_RETRY);
	cross();
	EXPECT_EQ(-FIN_EHANGUP, await_answer());
	EXPECT_TRUE(answer.result.unread);
	START_HELD(POST);
	cross();
	own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
}

TEST_F(crossing, flags_that_make_no_sense_are_refused)
{
	struct fin_http_client *other;

	EXPECT_EQ(-EINVAL, START(.flags = FIN_HTTP_NO_RETRY | FIN_HTTP_RETRY_UNREAD));
	EXPECT_EQ(-EINVAL, fin_http_client_new(
				   loop, &other,
				   FIN_OPTS(fin_http_client_opts, .flags = FIN_HTTP_IDEMPOTENT)));
}

TEST_F(crossing, a_post_that_was_read_is_not_repeated)
{
	for (int aborts = 0; aborts < 2; aborts++) {
		peer = make_idle(OK);
		MUST(START(POST, .flags = FIN_HTTP_RETRY_UNREAD));
		receive_until(peer, "body");
		if (aborts)
			peer_reset(peer);
		else
			close(peer);
		EXPECT_EQ(aborts ? -ECONNRESET : -FIN_EHANGUP, await_answer());
		EXPECT_FALSE(answer.result.unread || answer.result.retried);
	}
}

TEST_F(crossing, a_repeat_that_was_read_is_the_last_and_is_not_called_unread)
{
	START_HELD(POST, .flags = FIN_HTTP_RETRY_UNREAD);
	cross();
	receive_until(peer = backend_accept(), "body");
	close(peer);
	EXPECT_EQ(-FIN_EHANGUP, await_answer());
	EXPECT_TRUE(answer.result.retried);
	EXPECT_FALSE(answer.result.unread);
}

TEST_F(crossing, a_repeat_that_cannot_connect_is_still_unread)
{
	START_HELD(POST, .flags = FIN_HTTP_RETRY_UNREAD);
	MUST(shutdown(backend, SHUT_RD));
	cross();
	EXPECT_EQ(-ECONNREFUSED, await_answer());
	EXPECT_TRUE(answer.result.unread);
}

TEST_F(crossing, idle_closes_of_connections_that_were_never_used_are_not_held_against_the_backend)
{
	struct answer answers[2] = { 0 };
	struct fin_route *route;
	int peers[2];

	MUST(fin_http_client_route(client, &route, FIN_OPTS(fin_http_request, .url = url)));
	fin_route_set_limits(route, 2, 2);
	RUN_UNTIL(stats().available == 2);
	for (int i = 0; i < 2; i++)
		peers[i] = backend_accept();
	link_hold();
	for (int i = 0; i < 2; i++)
		MUST(fin_http_send(client, FIN_OPTS(fin_http_request, .url = url, POST),
				   note_result, &answers[i]));
	await_send();
	close(peers[0]);
	close(peers[1]);
	deliver_close();
	RUN_UNTIL(answers[0].calls && answers[1].calls);
	EXPECT_EQ(2, stats().unread);
	EXPECT_EQ(0, stats().reported);
}

TEST_F(crossing, a_get_is_repeated_without_the_flag_and_is_counted)
{
	START_HELD(0);
	cross();
	own(answer_with(OK));
	EXPECT_EQ(0, await_answer());
	POLL_UNTIL(!stats().leased);
	EXPECT_EQ(1, stats().unread);
}

TEST_F(crossing, a_deadline_during_the_check_leaves_the_error_as_it_was)
{
	peer = make_idle(OK);
	link_hold();
	op = MUST(START(POST));
	await_send();
	/* The peer acknowledges late and sends no reset, so the check stays undecided. */
	MUST(shutdown(own(peer), SHUT_WR));
	start_check();
	fin_op_deadline(loop, op, 0);
	EXPECT_EQ(-FIN_EHANGUP, await_answer());
}

TEST_F(crossing, a_streamed_body_is_repeated_and_goes_on_whenever_it_was_written)
{
	START_HELD(.method = "POST", .body_len = FIN_HTTP_UNKNOWN, .on_writable = count_writable,
		   .flags = FIN_HTTP_RETRY_UNREAD);
	RUN_UNTIL(answer.writables);
	EXPECT_EQ(0, fin_http_write(client, op, "one ", 4));
	close(peer);
	deliver_close_and_hold();
	POLL_UNTIL(stats().connecting);
	EXPECT_EQ(FIN_HTTP_FULL, fin_http_write(client, op, "two ", 4));
	link_release();
	RUN_UNTIL(answer.writables == 2);
	EXPECT_EQ(0, fin_http_write(client, op, "three", 5));
	EXPECT_EQ(0, fin_http_end(client, op));
	receive_head(peer = own(backend_accept()));
	EXPECT_STREQ("8\r\none two \r\n5\r\nthree\r\n0\r\n\r\n", receive_until(peer, "0\r\n\r\n"));
	send_text(peer, OK);
	EXPECT_EQ(0, await_answer());
}

TEST_F(crossing, a_streamed_body_can_end_between_the_two_connections)
{
	START_HELD(.method = "POST", .body_len = 7, .on_writable = count_writable,
		   .flags = FIN_HTTP_RETRY_UNREAD);
	RUN_UNTIL(answer.writables);
	MUST(fin_http_write(client, op, "one ", 4));
	close(peer);
	deliver_close_and_hold();
	POLL_UNTIL(stats().connecting);
	EXPECT_EQ(-EMSGSIZE, fin_http_write(client, op, "four", 4));
	MUST(fin_http_write(client, op, "two", 3));
	EXPECT_EQ(0, fin_http_end(client, op));
	EXPECT_EQ(-EINVAL, fin_http_end(client, op));
	link_release();
	receive_until(peer = own(backend_accept()), "\r\n\r\none two");
	send_text(peer, OK);
	EXPECT_EQ(0, await_answer());
	EXPECT_EQ(1, answer.writables);
}

TEST_F(crossing, a_streamed_body_beyond_the_bound_is_reported_and_not_repeated)
{
	static char piece[(64 << 10) + 1];

	START_HELD(.method = "POST", .body_len = FIN_HTTP_UNKNOWN, .on_writable = count_writable,
		   .flags = FIN_HTTP_RETRY_UNREAD);
	RUN_UNTIL(answer.writables);
	MUST(fin_http_write(client, op, piece, sizeof(piece)));
	cross();
	EXPECT_GT(0, await_answer());
	EXPECT_TRUE(answer.result.unread);
	EXPECT_FALSE(answer.result.retried);
}

TEST_F(crossing, under_tls_it_is_repeated_with_or_without_a_close_notify)
{
	char where[32];

	far_start(TLS1_3_VERSION, (struct fin_pool_opts){ 0 });
	set_url("https://backend.test");
	snprintf(where, sizeof(where), LINK_FAR ":%u", fin_addr_port(&backend_addr));
	MUST(START(.connect_to = where));
	SERVE_UNTIL(answer.calls);
	for (int notifies = 0; notifies < 2; notifies++) {
		link_hold();
		MUST(START(.method = "POST", .connect_to = where, .flags = FIN_HTTP_RETRY_UNREAD));
		await_send();
		if (notifies)
			SSL_shutdown(far.ends[far.accepted - 1]);
		far_close_all();
		deliver_close();
		SERVE_UNTIL(answer.calls);
		EXPECT_EQ(200, answer.status);
		EXPECT_EQ(1 + notifies, stats().unread);
	}
	EXPECT_EQ(3, far.requests);
	far_close_all();
}

TEST_HARNESS_MAIN
