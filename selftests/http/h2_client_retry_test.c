// SPDX-License-Identifier: GPL-2.0
/* Which requests the client repeats in HTTP/2, and what it reports of the others. */
#include "h2_client.h"

static void go_away_before(struct seen *seen)
{
	put_goaway(seen->end, seen->id > 1 ? seen->id - 2 : 0);
}

static void hang_up(struct seen *seen)
{
	end_close(seen->end);
}

static void reset(struct seen *seen)
{
	put_reset(seen, NGHTTP2_INTERNAL_ERROR);
}

/* Returns the body's length in the repeat of a request whose first attempt has just been seen. */
static size_t answer_repeat(struct caller *caller)
{
	struct seen *seen = next_whole();

	put_ok(seen);
	MUST(error_of(caller));
	CHECK(caller->answer.result.retried);
	return seen->body_len;
}

static void once(void (*fault)(struct seen *seen))
{
	far.on_head = fault;
	next_seen();
	far.on_head = NULL;
}

TEST_F(h2, a_refused_post_is_repeated_with_any_body)
{
	static const size_t lens[] = { 0, 10, 64 << 10, 300000 };

	for (int i = 0; i < 6 * COUNT(lens); i++) {
		size_t len = lens[i / 6];
		struct caller *caller = i % 3 == 0 ? SEND(POST(len)) :
					i % 3 == 1 ? SEND(STREAMED(len)) :
						     SEND(STREAMED(FIN_HTTP_UNKNOWN));

		caller->to_write = len;
		once(i % 2 ? refuse : go_away_before);
		EXPECT_EQ(len, answer_repeat(caller));
	}
}

TEST_F(h2, a_large_streamed_body_survives_several_refusals)
{
	struct caller *caller = SEND(STREAMED(sizeof(pattern)));

	far.window = sizeof(pattern);
	for (int i = 0; i < 3; i++)
		once(go_away_before);
	EXPECT_EQ(sizeof(pattern), answer_repeat(caller));
}

TEST_F(h2, a_large_streamed_body_that_is_refused_after_it_was_taken_is_not_repeated)
{
	struct caller *caller = SEND(STREAMED(300000));

	refuse(next_whole());
	EXPECT_EQ(-FIN_EREFUSED, error_of(caller));
	EXPECT_EQ(FIN_HTTP_NOT_SENT, caller->answer.result.fate);
}

TEST_F(h2, what_is_written_between_two_attempts_joins_the_body)
{
	struct caller *caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));

	caller->to_write = 10;
	caller->stays_open = true;
	once(go_away_before);
	POLL_UNTIL(stats().connecting);
	EXPECT_EQ(FIN_HTTP_FULL, fin_http_write(client, caller->op, pattern + 10, 5));
	EXPECT_EQ(0, fin_http_end_with(client, caller->op, FIN_HEADERS({ "Sum", "1" })));
	EXPECT_EQ(15, answer_repeat(caller));
	EXPECT_HAS(far.seen[1].text, "\nsum: 1\n");
}

TEST_F(h2, a_goaway_lets_the_streams_that_it_accepts_finish)
{
	struct end *end = make_idle_end();
	struct caller *accepted = SEND(POST(1)), *refused = SEND(POST(2));
	struct seen *first = next_whole();

	go_away_before(next_whole());
	EXPECT_EQ(2, answer_repeat(refused));
	put_ok(first);
	EXPECT_EQ(0, error_of(accepted));
	EXPECT_FALSE(accepted->answer.result.retried);
	SERVE_UNTIL(end->fd < 0);
	EXPECT_EQ(2, far.nr_ends);
}

TEST_F(h2, a_goaway_is_read_although_a_write_has_failed_first)
{
	struct caller *caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));
	struct seen *seen;

	caller->stays_open = true;
	round_trip((seen = next_seen())->end);
	MUST(fin_http_write(client, caller->op, pattern, 10));
	MUST(fin_http_end(client, caller->op));
	go_away_before(seen);
	set_option(seen->end->fd, IPPROTO_TCP, TCP_LINGER2, -1);
	end_close(seen->end);
	EXPECT_EQ(10, answer_repeat(caller));
}

TEST_F(h2, a_refusal_keeps_the_connection)
{
	struct caller *caller = SEND(POST(1));

	once(refuse);
	answer_repeat(caller);
	EXPECT_EQ(1, far.nr_ends);
}

TEST_F(h2, a_request_that_forbids_repeats_is_reported_as_not_sent)
{
	for (int i = 0; i < 2; i++) {
		struct caller *caller = SEND(POST(1), .flags = FIN_HTTP_NO_RETRY);

		once(i ? refuse : go_away_before);
		EXPECT_EQ(-FIN_EREFUSED, error_of(caller));
		EXPECT_EQ(FIN_HTTP_NOT_SENT, caller->answer.result.fate);
	}
	EXPECT_EQ(2, far.nr_seen);
}

TEST_F(h2, a_server_that_refuses_for_ever_is_given_up)
{
	for (int i = 0; i < 2; i++) {
		struct caller *caller = SEND(POST(1));
		uint64_t began_ns = frozen_ns;

		far.on_head = i ? refuse : go_away_before;
		FAST_FORWARD_UNTIL((far_serve(), caller->answer.calls));
		EXPECT_LT(FIN_SEC(4), frozen_ns - began_ns);
		EXPECT_EQ(-FIN_EREFUSED, error_of(caller));
		EXPECT_EQ(FIN_HTTP_NOT_SENT, caller->answer.result.fate);
		EXPECT_EQ(16 * (i + 1), far.nr_seen);
	}
}

TEST_F(h2, a_deadline_ends_the_pause_after_a_refusal)
{
	struct caller *caller = SEND(POST(1));

	far.on_head = refuse;
	FAST_FORWARD_UNTIL((far_serve(), far.nr_seen == 13));
	SERVE_UNTIL(!stats().leased);
	fin_op_deadline(loop, caller->op, FIN_MS(10));
	FAST_FORWARD_UNTIL((far_serve(), caller->answer.calls));
	EXPECT_EQ(-ETIME, error_of(caller));
	EXPECT_EQ(FIN_HTTP_ROOM, caller->answer.result.stage);
	EXPECT_EQ(13, far.nr_seen);
}

TEST_F(h2, a_refusal_after_a_loss_leaves_the_request_possibly_processed)
{
	struct caller *caller = SEND(0);

	once(reset);
	far.on_head = refuse;
	FAST_FORWARD_UNTIL((far_serve(), caller->answer.calls));
	EXPECT_EQ(-FIN_EREFUSED, error_of(caller));
	EXPECT_EQ(FIN_HTTP_POSSIBLY_PROCESSED, caller->answer.result.fate);
}

TEST_F(h2, a_demand_for_http1_leaves_the_request_possibly_processed)
{
	struct caller *caller = SEND(POST(1));
	struct seen *seen = next_whole();

	MUST(shutdown(backend, SHUT_RD));
	far.nr_listeners = 0;
	put_reset(seen, NGHTTP2_HTTP_1_1_REQUIRED);
	EXPECT_EQ(-ECONNREFUSED, error_of(caller));
	EXPECT_EQ(FIN_HTTP_POSSIBLY_PROCESSED, caller->answer.result.fate);
}

TEST_F(h2, a_refusal_after_part_of_a_response_is_not_believed)
{
	struct caller *caller = SEND(POST(1));
	struct seen *seen = next_whole();

	PUT_FIELDS(seen, false, ":status", "200");
	refuse(seen);
	EXPECT_EQ(-ECONNRESET, error_of(caller));
	EXPECT_EQ(FIN_HTTP_RESPONSE_BEGUN, caller->answer.result.fate);
}

/* The check for an unread request may need time. */
static int error_after_check(struct caller *caller)
{
	FAST_FORWARD_UNTIL((far_serve(), caller->answer.calls));
	return error_of(caller);
}

TEST_F(h2, a_post_that_is_reset_or_lost_is_not_repeated)
{
	for (int i = 0; i < 2; i++) {
		struct caller *caller = SEND(POST(1));

		(i ? hang_up : reset)(next_whole());
		EXPECT_GT(0, error_after_check(caller));
		EXPECT_EQ(FIN_HTTP_POSSIBLY_PROCESSED, caller->answer.result.fate);
		EXPECT_FALSE(caller->answer.result.retried || caller->answer.result.unread);
	}
}

TEST_F(h2, a_post_that_a_goaway_has_accepted_is_not_repeated_when_it_is_lost)
{
	struct caller *caller = SEND(POST(1));
	struct seen *seen = next_whole();

	put_goaway(seen->end, seen->id);
	hang_up(seen);
	EXPECT_GT(0, error_after_check(caller));
	EXPECT_EQ(FIN_HTTP_POSSIBLY_PROCESSED, caller->answer.result.fate);
	EXPECT_EQ(1, far.nr_seen);
}

TEST_F(h2, a_get_that_is_reset_or_lost_is_repeated_once)
{
	for (int i = 0; i < 2; i++) {
		struct caller *caller = SEND(0);

		far.on_head = i ? hang_up : reset;
		EXPECT_GT(0, error_after_check(caller));
		EXPECT_EQ(2 * (i + 1), far.nr_seen);
	}
}

TEST_F(h2, the_gets_of_a_lost_connection_share_the_next)
{
	struct caller *callers;

	make_idle_end();
	callers = SEND(0);
	for (int i = 1; i < 20; i++)
		SEND(0);
	SERVE_UNTIL(far.nr_seen == 21);
	far_close_all();
	far.on_end = put_ok;
	for (int i = 0; i < 20; i++) {
		EXPECT_EQ(0, error_of(&callers[i]));
	}
	EXPECT_EQ(1, far.nr_open);
}

/* The server closes after a request has got its connection, and before its first write. */
static void close_before_write(void *ctx)
{
	struct caller *caller = ctx;

	write_more(caller);
	if (caller->answer.writables > 1)
		return;
	far_close_all();
	skip_time(FIN_MS(2));
}

TEST_F(h2, a_body_of_which_there_is_no_copy_is_not_repeated_in_part)
{
	struct caller *caller;

	make_idle_end();
	far.on_end = put_ok;
	caller = SEND(.method = "POST", .body_len = FIN_HTTP_UNKNOWN, .flags = FIN_HTTP_NO_RETRY,
		      .on_writable = close_before_write);
	caller->to_write = 10;
	EXPECT_EQ(-FIN_EREFUSED, error_of(caller));
	EXPECT_EQ(FIN_HTTP_NOT_SENT, caller->answer.result.fate);
}

TEST_F(h2, a_post_that_was_never_written_is_repeated)
{
	struct caller *caller;

	make_idle_end();
	caller = SEND(.method = "POST", .body_len = 10, .on_writable = close_before_write);
	EXPECT_EQ(10, answer_repeat(caller));
}

TEST_HARNESS_MAIN
