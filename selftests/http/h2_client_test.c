// SPDX-License-Identifier: GPL-2.0
/* The client's HTTP/2: choosing the version, messages, flow control, and timeouts. */
#include "h2_client.h"

#define STALL_NS FIN_SEC(2)

/* The version. */

TEST_F(h2, a_request_is_sent_without_what_manages_a_connection)
{
	struct caller *caller = SEND(POST(10), .target = "/a b",
				     .headers = FIN_HEADERS({ "Host", "a.test" }, { "X-One", "1" },
							    { "Keep-Alive", "timeout=5" }));
	struct seen *seen = next_whole();

	EXPECT_HAS(seen->text, variant->is_secure ? ":scheme: https\n" : ":scheme: http\n");
	EXPECT_HAS(seen->text, ":authority: a.test\n:path: /a%20b\nx-one: 1\ncontent-length: 10\n");
	EXPECT_EQ(10, seen->body_len);
	put_ok(seen);
	EXPECT_EQ(0, error_of(caller));
	EXPECT_EQ(2, caller->version);
}

TEST_F(h2, an_origin_gets_http1_unless_alpn_or_the_flag_says_otherwise)
{
	struct fin_tls *old;

	MUST(fin_tls_new(&old,
			 FIN_OPTS(fin_tls_opts, .flags = FIN_TLS_INSECURE, .alpn = "http/1.1")));
	fetch();
	MUST(START(.tls = old));
	fin_tls_free(old);
	EXPECT_EQ(END_HTTP1, next_seen()->end->speaks);
	EXPECT_EQ(0, await_answer());
}

TEST_F(h2, an_upgrade_gets_http1_whether_or_not_the_origin_is_known_to_have_http2)
{
	far.http1 = "HTTP/1.1 101 -\r\nConnection: upgrade\r\nUpgrade: chat\r\n\r\n";
	for (int i = 0; i < 2; i++) {
		struct caller *caller = SEND(.upgrade = "chat");

		EXPECT_HAS(next_seen()->text, "Upgrade: chat\r\n");
		EXPECT_EQ(0, error_of(caller));
		EXPECT_EQ(101, caller->answer.status);
		EXPECT_EQ(END_HTTP2, fetch()->speaks);
	}
}

TEST_F(h2, a_login_gets_http1_and_keeps_its_connection)
{
	const struct fin_http_header *credentials = FIN_HEADERS({ "Authorization", "NTLM abc=" });
	struct fin_http_login *login;
	struct end *end;

	MUST(fin_http_login_new(&login));
	far.http1 = "HTTP/1.1 401 -\r\nWWW-Authenticate: NTLM def=\r\nContent-Length: 0\r\n\r\n";
	EXPECT_EQ(0, error_of(SEND(.login = login, .headers = credentials)));
	end = next_seen()->end;
	EXPECT_EQ(END_HTTP1, end->speaks);
	far.http1 = OK;
	EXPECT_EQ(0, error_of(SEND(.login = login, .headers = credentials)));
	EXPECT_EQ(end, next_seen()->end);
	EXPECT_EQ(0, error_of(SEND(.login = login)));
	EXPECT_EQ(end, next_seen()->end);
	EXPECT_EQ(END_HTTP2, fetch()->speaks);
	fin_http_login_free(login);
}

TEST_F(h2, a_request_for_which_the_server_requires_http1_is_repeated_in_it)
{
	struct caller *caller = SEND(STREAMED(8000));

	put_reset(next_whole(), NGHTTP2_HTTP_1_1_REQUIRED);
	EXPECT_EQ(8000, next_seen()->body_len);
	EXPECT_EQ(0, error_of(caller));
	EXPECT_EQ(1, caller->version);
}

TEST_F(h2, a_goaway_can_require_http1_too)
{
	const uint32_t goaway[] = { 0, htonl(NGHTTP2_HTTP_1_1_REQUIRED) };
	struct caller *caller = SEND(POST(10));

	put_frame(next_whole()->end, NGHTTP2_GOAWAY, 0, 0, goaway, sizeof(goaway));
	EXPECT_EQ(10, next_seen()->body_len);
	EXPECT_EQ(0, error_of(caller));
	EXPECT_EQ(1, caller->version);
}

FIXTURE(alpn){};

FIXTURE_SETUP(alpn)
{
	open_h2_rig(true);
}

FIXTURE_TEARDOWN(alpn)
{
	close_h2_rig();
}

TEST_F(alpn, an_origin_that_no_longer_has_http2_needs_no_second_route_for_an_upgrade)
{
	struct end *end;

	put_goaway(make_idle_end(), 1);
	SERVE_UNTIL(!stats().available);
	SSL_CTX_set_alpn_select_cb(far.tls, NULL, NULL);
	far.http1 = OK;
	EXPECT_EQ(0, error_of(SEND(0)));
	end = next_seen()->end;
	EXPECT_EQ(END_HTTP1, end->speaks);
	EXPECT_EQ(0, error_of(SEND(.upgrade = "chat")));
	EXPECT_EQ(end, next_seen()->end);
}

/* Messages. */

TEST_F(h2, bodies_larger_than_any_window_arrive_whole)
{
	for (int streams = 0; streams < 2; streams++) {
		struct caller *caller = streams ? SEND(STREAMED(sizeof(pattern))) :
						  SEND(POST(sizeof(pattern)));
		struct seen *seen = next_whole();

		EXPECT_EQ(sizeof(pattern), seen->body_len);
		PUT_FIELDS(seen, false, ":status", "200");
		while (seen->sent < sizeof(pattern)) {
			SERVE_UNTIL(seen->window > 0);
			put_body(seen, seen->window, false);
		}
		put_body(seen, 0, true);
		EXPECT_EQ(0, error_of(caller));
		EXPECT_EQ(seen->sent, caller->answer.result.body_len);
	}
}

TEST_F(h2, a_streamed_body_ends_with_its_last_byte_even_if_it_has_none)
{
	for (int len = 1; len >= 0; len--) {
		struct caller *caller = SEND(STREAMED(len));

		caller->stays_open = true;
		put_ok(next_whole());
		EXPECT_EQ(0, error_of(caller));
		EXPECT_EQ(1, caller->answer.writables);
	}
}

TEST_F(h2, a_streamed_body_that_is_short_fails_and_is_reset)
{
	struct caller *caller = SEND(STREAMED(10));
	struct seen *seen;

	caller->to_write = 5;
	caller->stays_open = true;
	seen = next_seen();
	EXPECT_EQ(-EMSGSIZE, fin_http_write(client, caller->op, pattern, 6));
	EXPECT_EQ(-EPIPE, fin_http_end(client, caller->op));
	EXPECT_EQ(-ENODATA, error_of(caller));
	SERVE_UNTIL(seen->was_reset);
	EXPECT_FALSE(seen->has_ended);
}

TEST_F(h2, trailers_go_both_ways)
{
	struct caller *caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));
	struct seen *seen;

	caller->stays_open = true;
	seen = next_seen();
	MUST(fin_http_end_with(client, caller->op, FIN_HEADERS({ "Sum", "1" })));
	SERVE_UNTIL(seen->has_ended);
	EXPECT_HAS(seen->text, "\nsum: 1\n");
	PUT_FIELDS(seen, false, ":status", "200");
	PUT_FIELDS(seen, true, "grpc-status", "5");
	EXPECT_EQ(0, error_of(caller));
	EXPECT_STREQ("grpc-status: 5", caller->trailer);
}

static void note_interim(void *caller, const struct fin_http_head *head)
{
	((struct caller *)caller)->answer.interims += head->status;
}

TEST_F(h2, interim_heads_are_passed_on_before_the_final_one)
{
	struct caller *caller = SEND(.on_interim = note_interim);
	struct seen *seen = next_seen();

	PUT_FIELDS(seen, false, ":status", "100");
	PUT_FIELDS(seen, false, ":status", "103", "link", "</a>");
	put_ok(seen);
	EXPECT_EQ(0, error_of(caller));
	EXPECT_EQ(100 + 103, caller->answer.interims);
	EXPECT_EQ(200, caller->answer.status);
}

TEST_F(h2, the_answer_to_head_has_a_length_and_no_body_however_it_ends)
{
	for (int is_last = 0; is_last < 2; is_last++) {
		struct caller *caller = SEND(.method = "HEAD");
		struct seen *seen = next_seen();

		PUT_FIELDS(seen, is_last, ":status", "200", "content-length", "99999999999");
		if (!is_last)
			put_body(seen, 0, true);
		EXPECT_EQ(0, error_of(caller));
	}
}

TEST_F(h2, an_early_success_waits_for_the_rest_of_the_request)
{
	struct caller *caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));
	struct seen *seen;

	caller->stays_open = true;
	put_ok(seen = next_seen());
	round_trip(seen->end);
	EXPECT_EQ(0, caller->answer.calls);
	MUST(fin_http_end(client, caller->op));
	EXPECT_EQ(0, error_of(caller));
	SERVE_UNTIL(seen->has_ended);
}

static void find_write(void *found, const struct fin_alive *alive)
{
	*(bool *)found |= strstr(alive->name, "fin_stream_write") != NULL;
}

/* Write to a server that does not read, until the kernel takes no more. */
static void fill_socket(struct caller *caller)
{
	for (int times_stuck = 0; times_stuck < 8;) {
		bool is_stuck = false;
		char piece[8000];

		pattern_fill(piece, sizeof(piece), caller->written);
		MUST(fin_http_write(client, caller->op, piece, sizeof(piece)));
		caller->written += sizeof(piece);
		run_iterations(5);
		fin_loop_list_alive(loop, find_write, &is_stuck);
		times_stuck = is_stuck ? times_stuck + 1 : 0;
	}
}

TEST_F(h2, after_an_early_success_closing_the_loop_loses_none_of_the_request)
{
	struct caller *caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));
	struct seen *seen;

	far.window = 1 << 30;
	far.keeps_windows = true;
	caller->stays_open = true;
	put_ok(seen = next_seen());
	round_trip(seen->end);
	seen->end->is_hung = true;
	fill_socket(caller);
	MUST(fin_http_end(client, caller->op));
	run_iterations(5);
	seen->end->is_hung = false;
	EXPECT_EQ(0, error_of(caller));
	rig_reopen(NULL);
	SERVE_UNTIL(!far.nr_open);
	EXPECT_TRUE(seen->has_ended);
}

TEST_F(h2, an_early_error_or_a_reset_after_the_response_ends_the_upload)
{
	far.keeps_windows = true;
	for (int resets = 0; resets < 2; resets++) {
		struct caller *caller = SEND(POST(sizeof(pattern)));
		struct seen *seen = next_seen();

		PUT_FIELDS(seen, true, ":status", resets ? "200" : "413");
		if (resets)
			put_reset(seen, NGHTTP2_NO_ERROR);
		EXPECT_EQ(0, error_of(caller));
		SERVE_UNTIL(resets || seen->was_reset);
	}
	EXPECT_EQ(1, far.nr_ends);
}

TEST_F(h2, a_malformed_response_fails_only_its_own_request)
{
	static const char *const heads[][5] = {
		{ "server", "no status" },
		{ ":status", "20" },
		{ ":status", "101" },
		{ ":status", "103" },
		{ ":status", "200", "Upper", "case" },
		{ ":status", "200", "a", "b\r\nc: d" },
		{ ":status", "200", "transfer-encoding", "chunked" },
		{ ":status", "200", "content-length", "1" },
	};
	struct caller *bystander = SEND(0);
	struct seen *waiting = next_seen();

	for (size_t i = 0; i < COUNT(heads); i++) {
		struct caller *caller = SEND(0);

		put_fields(next_seen(), true, heads[i]);
		EXPECT_EQ(-FIN_EHTTP, error_of(caller)) TH_LOG("head %zu", i);
	}
	put_ok(waiting);
	EXPECT_EQ(0, error_of(bystander));
}

TEST_F(h2, a_body_of_another_length_than_announced_fails)
{
	for (int len = 4; len <= 6; len += 2) {
		struct caller *caller = SEND(0);
		struct seen *seen = next_seen();

		PUT_FIELDS(seen, false, ":status", "200", "content-length", "5");
		put_body(seen, len, true);
		EXPECT_EQ(-FIN_EHTTP, error_of(caller));
	}
}

TEST_F(h2, a_malformed_frame_fails_every_request_and_closes_the_connection)
{
	struct end *end = make_idle_end();
	struct caller *callers[] = { SEND(0), SEND(0) };

	SERVE_UNTIL(far.nr_seen == 3);
	put_frame(end, NGHTTP2_DATA, 0, 0, "x", 1);
	EXPECT_EQ(-FIN_EHTTP, error_of(callers[0]));
	EXPECT_EQ(-FIN_EHTTP, error_of(callers[1]));
	SERVE_UNTIL(!far.nr_open);
}

TEST_F(h2, a_head_over_the_limit_is_too_large_however_far_over)
{
	REOPEN_CLIENT(.max_head = 1000);
	for (int len = 1000; len <= 8000; len *= 8) {
		struct caller *caller = SEND(0);
		char value[8001] = "";

		PUT_FIELDS(next_seen(), true, ":status", "200", "a", memset(value, 'a', len));
		EXPECT_EQ(-EMSGSIZE, error_of(caller));
	}
	EXPECT_EQ(far.ends[0], fetch());
}

TEST_F(h2, interim_heads_count_towards_the_limit_together)
{
	struct caller *caller;
	struct seen *seen;

	REOPEN_CLIENT(.max_head = 1000);
	caller = SEND(0);
	seen = next_seen();
	for (int i = 0; i < 100; i++)
		PUT_FIELDS(seen, false, ":status", "103");
	EXPECT_EQ(-EMSGSIZE, error_of(caller));
}

TEST_F(h2, a_body_over_the_limit_fails_and_is_reset)
{
	struct caller *caller;
	struct seen *seen;

	REOPEN_CLIENT(.max_body = 1000);
	caller = SEND(0);
	PUT_FIELDS(seen = next_seen(), false, ":status", "200");
	put_body(seen, 1001, false);
	EXPECT_EQ(-EMSGSIZE, error_of(caller));
	SERVE_UNTIL(seen->was_reset);
}

/* Flow control. */

/* Start a request, pause it, and fill its window. */
static struct seen *fill_paused(struct caller **caller)
{
	struct seen *seen;

	*caller = SEND(.on_body = take_body);
	fin_http_pause(client, (*caller)->op);
	PUT_FIELDS(seen = next_seen(), false, ":status", "200");
	put_body(seen, seen->window, false);
	round_trip(seen->end);
	return seen;
}

TEST_F(h2, a_paused_response_gets_no_window_and_holds_up_no_other)
{
	struct caller *caller;
	struct seen *seen = fill_paused(&caller);

	EXPECT_EQ(seen->end, fetch());
	EXPECT_EQ(0, seen->window);
	EXPECT_EQ(0, caller->received);
	fin_http_resume(client, caller->op);
	SERVE_UNTIL(seen->window > 0);
	put_body(seen, 1, true);
	EXPECT_EQ(0, error_of(caller));
	EXPECT_EQ(seen->sent, caller->received);
}

TEST_F(h2, a_paused_response_that_is_complete_outlasts_its_connection)
{
	struct caller *caller;
	struct seen *seen = fill_paused(&caller);

	put_body(seen, 0, true);
	end_close(seen->end);
	EXPECT_NE(seen->end, (await_sent_packets(), run_iterations(3), fetch()));
	fin_http_resume(client, caller->op);
	EXPECT_EQ(0, error_of(caller));
	EXPECT_EQ(seen->sent, caller->received);
}

TEST_F(h2, an_upload_without_a_window_is_told_to_wait_and_holds_up_no_other)
{
	struct caller *caller = SEND(STREAMED(sizeof(pattern)));
	struct seen *seen;

	far.keeps_windows = true;
	seen = next_seen();
	EXPECT_EQ(seen->end, fetch());
	round_trip(seen->end);
	EXPECT_GT(128 << 10, caller->written);
	put_window(seen->end, seen->id, sizeof(pattern));
	SERVE_UNTIL(seen->has_ended);
}

/* Stalls. */

static bool outlasts(struct caller *caller, uint64_t span_ns)
{
	fast_forward(span_ns);
	return !caller->answer.calls;
}

TEST_F(h2, a_stream_that_stalls_times_out_although_another_moves)
{
	struct caller *stalled, *moving;
	struct seen *seen;

	REOPEN_CLIENT(.stall_timeout_ns = STALL_NS);
	make_idle_end();
	stalled = SEND(0);
	moving = SEND(0);
	next_seen();
	PUT_FIELDS(seen = next_seen(), false, ":status", "200");
	for (int i = 0; i < 3; i++) {
		put_body(seen, 1, false);
		round_trip(seen->end);
		EXPECT_EQ(i == 0, outlasts(stalled, STALL_NS * 3 / 4));
	}
	EXPECT_EQ(-ETIME, error_of(stalled));
	EXPECT_EQ(0, moving->answer.calls);
	EXPECT_FALSE(outlasts(moving, STALL_NS));
}

TEST_F(h2, an_upload_that_gets_no_window_times_out)
{
	struct caller *caller;

	REOPEN_CLIENT(.stall_timeout_ns = STALL_NS);
	far.keeps_windows = true;
	caller = SEND(STREAMED(sizeof(pattern)));
	round_trip(next_seen()->end);
	ASSERT_FALSE(outlasts(caller, 3 * STALL_NS));
	EXPECT_EQ(-ETIME, error_of(caller));
}

TEST_F(h2, an_upload_that_waits_for_a_hung_server_to_accept_it_times_out)
{
	struct caller *caller;

	REOPEN_CLIENT(.stall_timeout_ns = STALL_NS);
	far.window = 1 << 20;
	make_idle_end()->is_hung = true;
	caller = SEND(STREAMED(sizeof(pattern)));
	ASSERT_FALSE(outlasts(caller, 3 * STALL_NS));
	EXPECT_EQ(-ETIME, error_of(caller));
}

TEST_F(h2, the_time_that_a_caller_takes_to_end_its_body_is_no_stall)
{
	struct caller *caller;
	struct seen *seen;

	REOPEN_CLIENT(.stall_timeout_ns = STALL_NS);
	caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));
	caller->stays_open = true;
	seen = next_seen();
	EXPECT_TRUE(outlasts(caller, 3 * STALL_NS));
	MUST(fin_http_end(client, caller->op));
	SERVE_UNTIL(seen->has_ended);
	EXPECT_TRUE(outlasts(caller, STALL_NS / 2));
	EXPECT_FALSE(outlasts(caller, STALL_NS));
}

TEST_F(h2, a_pause_is_no_stall)
{
	struct caller *caller;

	REOPEN_CLIENT(.stall_timeout_ns = STALL_NS);
	fill_paused(&caller);
	EXPECT_TRUE(outlasts(caller, 3 * STALL_NS));
	fin_http_resume(client, caller->op);
	EXPECT_TRUE(outlasts(caller, STALL_NS / 2));
	EXPECT_FALSE(outlasts(caller, STALL_NS));
}

TEST_HARNESS_MAIN
