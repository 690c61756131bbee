// SPDX-License-Identifier: GPL-2.0
/* The client's HTTP/2 connections: sharing them, keeping them, and giving them up. */
#define WITH_FINWATCH
#include "h2_client.h"

#define PROBE_NS FIN_SEC(5)

static struct caller *send_many(int count)
{
	struct caller *first = SEND(POST(1));

	while (--count)
		SEND(POST(1));
	return first;
}

static int count_successes(struct caller *callers, int count)
{
	int successes = 0;

	while (count--)
		successes += !error_of(callers++);
	return successes;
}

static int streams_on(const struct end *end, int from)
{
	int count = 0;

	for (int i = from; i < far.nr_seen; i++)
		count += far.seen[i].end == end;
	return count;
}

/* Sharing. */

TEST_F(h2, requests_share_a_connection_and_end_in_any_order)
{
	struct caller *callers;

	make_idle_end();
	callers = send_many(100);
	SERVE_UNTIL(far.nr_seen == 101 && far.seen[100].has_ended);
	EXPECT_EQ(1, far.nr_ends);
	for (int i = 100; i; i--) {
		put_ok(&far.seen[i]);
		EXPECT_EQ(0, error_of(&callers[i - 1]));
	}
	SERVE_UNTIL(stats().available == 1 && !stats().leased);
}

TEST_F(h2, a_burst_opens_one_connection_once_the_version_is_known)
{
	if (variant->is_secure) {
		end_close(make_idle_end());
		SERVE_UNTIL(!stats().available);
	}
	send_many(20);
	SERVE_UNTIL(far.nr_seen == 20 + variant->is_secure);
	EXPECT_EQ(1 + variant->is_secure, far.nr_ends);
}

TEST_F(h2, more_connections_open_at_the_servers_limit)
{
	far.max_streams = 4;
	make_idle_end();
	send_many(12);
	SERVE_UNTIL(far.nr_seen == 13);
	ASSERT_EQ(3, far.nr_ends);
	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(4, streams_on(far.ends[i], 1));
	}
}

TEST_F(h2, at_the_pools_limit_a_request_waits_for_a_stream)
{
	REOPEN_POOL(.max_total = 1);
	far.max_streams = 2;
	make_idle_end();
	send_many(3);
	round_trip(next_seen()->end);
	EXPECT_EQ(1, stats().pending);
	put_ok(next_whole());
	EXPECT_EQ(far.ends[0], next_seen()->end);
}

static struct seen *accepted[20];
static int nr_accepted;

static void accept_only_the_first(struct seen *seen)
{
	for (int i = 0; i < nr_accepted; i++) {
		if (accepted[i]->end == seen->end) {
			refuse(seen);
			return;
		}
	}
	accepted[nr_accepted++] = seen;
}

TEST_F(h2, a_limit_of_one_that_is_learnt_late_holds_up_no_request)
{
	struct caller *callers;

	put_goaway(make_idle_end(), 1);
	SERVE_UNTIL(!far.nr_open);
	callers = send_many(COUNT(accepted));
	far.max_streams = 1;
	far.on_end = accept_only_the_first;
	SERVE_UNTIL(nr_accepted == COUNT(accepted));
	for (int i = 0; i < nr_accepted; i++)
		put_ok(accepted[i]);
	EXPECT_EQ(nr_accepted, count_successes(callers, nr_accepted));
	EXPECT_TRUE(callers[1].answer.result.retried);
}

TEST_F(h2, a_limit_that_rises_lets_a_waiting_request_in)
{
	REOPEN_POOL(.max_total = 1);
	far.max_streams = 1;
	make_idle_end();
	send_many(2);
	put_setting(next_seen()->end, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 2);
	EXPECT_EQ(far.ends[0], next_seen()->end);
}

TEST_F(h2, a_limit_that_falls_before_a_head_has_left_holds_up_no_request)
{
	struct end *end = make_idle_end();
	struct caller *slow = SEND(0), *caller;

	round_trip(next_seen()->end);
	caller = SEND(POST(1), .flags = FIN_HTTP_NO_RETRY);
	put_setting(end, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 1);
	end_flush(end);
	await_sent_packets();
	far.on_end = put_ok;
	EXPECT_EQ(0, error_of(caller));
	EXPECT_EQ(0, slow->answer.calls);
}

TEST_F(h2, a_request_to_close_ends_the_connection_after_its_streams)
{
	struct end *end = make_idle_end();
	struct caller *caller = SEND(.headers = FIN_HEADERS({ "Connection", "close" }));
	struct seen *seen = next_seen();

	EXPECT_NE(end, fetch());
	put_ok(seen);
	EXPECT_EQ(0, error_of(caller));
	SERVE_UNTIL(end->fd < 0);
}

/* Requests that are given up. */

TEST_F(h2, a_deadline_or_a_cancel_resets_the_stream_and_keeps_the_connection)
{
	for (int cancels = 0; cancels < 2; cancels++) {
		struct caller *caller = SEND(0);
		struct seen *seen = next_seen();

		if (cancels)
			fin_op_cancel(loop, caller->op);
		else
			fin_op_deadline(loop, caller->op, 0);
		PUT_FIELDS(seen, false, ":status", "200");
		put_body(seen, 60000, false);
		EXPECT_EQ(cancels ? -ECANCELED : -ETIME, error_of(caller));
		SERVE_UNTIL(seen->was_reset && stats().available);
		EXPECT_EQ(NGHTTP2_CANCEL, seen->reset_code);
		fast_forward(2 * PROBE_NS);
		EXPECT_EQ(far.ends[0], fetch());
	}
}

static void answer_too_large(struct seen *seen)
{
	PUT_FIELDS(seen, true, ":status", "413");
}

TEST_F(h2, a_connection_is_replaced_after_100_uploads_that_were_answered_early)
{
	struct end *end = make_idle_end();

	far.on_head = answer_too_large;
	for (int i = 0; i < 100; i++) {
		struct caller *caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));
		struct seen *seen;

		caller->stays_open = true;
		ASSERT_EQ(end, (seen = next_seen())->end);
		ASSERT_EQ(0, error_of(caller));
		SERVE_UNTIL(seen->was_reset || end->fd < 0);
	}
	far.on_head = NULL;
	EXPECT_NE(end, fetch());
}

static struct end *give_up_on_hung_end(void)
{
	struct end *end = make_idle_end();
	struct caller *caller = SEND(0);

	next_seen();
	end->is_hung = true;
	fin_op_deadline(loop, caller->op, 0);
	CHECK(error_of(caller) == -ETIME);
	return end;
}

TEST_F(h2, a_connection_that_does_not_answer_after_a_reset_is_closed)
{
	struct end *end = give_up_on_hung_end();

	fast_forward(PROBE_NS + FIN_MS(100));
	EXPECT_EQ(0, stats().leased + stats().available);
	EXPECT_NE(end, fetch());
}

TEST_F(h2, a_connection_that_does_not_answer_keeps_its_streams_and_gets_no_more)
{
	struct end *end = give_up_on_hung_end();
	struct caller *caller = SEND(0);

	fast_forward(PROBE_NS + FIN_MS(100));
	EXPECT_NE(end, fetch());
	end->is_hung = false;
	put_ok(next_seen());
	EXPECT_EQ(0, error_of(caller));
	SERVE_UNTIL(end->fd < 0);
}

/* Idle connections. */

TEST_F(h2, an_idle_connection_answers_pings_and_settings_and_stays)
{
	struct end *end = make_idle_end();

	round_trip(end);
	put_setting(end, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 1);
	SERVE_UNTIL(end->settings_answered == 2 && stats().available);
	send_many(2);
	EXPECT_EQ(end, next_seen()->end);
	EXPECT_NE(end, next_seen()->end);
}

TEST_F(h2, an_idle_connection_is_closed_at_a_goaway_or_a_malformed_frame)
{
	put_goaway(make_idle_end(), 1);
	SERVE_UNTIL(!far.nr_open);
	put_frame(make_idle_end(), NGHTTP2_DATA, 0, 0, "x", 1);
	SERVE_UNTIL(!far.nr_open);
}

TEST_F(h2, a_goaway_that_the_loop_has_not_seen_keeps_a_request_off_the_connection)
{
	struct end *end = make_idle_end();

	put_goaway(end, 1);
	end_flush(end);
	skip_time(FIN_MS(2));
	far.on_end = put_ok;
	EXPECT_EQ(0, error_of(SEND(POST(1), .flags = FIN_HTTP_NO_RETRY)));
}

TEST_F(h2, goaways_on_idle_connections_teach_the_timeout)
{
	if (!strcmp(variant->watcher, "finwatch"))
		use_real_clock();
	fin_close(client);
	MUST(fin_http_client_new(loop, &client, NULL));
	for (int i = 0; i < 8 && !stats().learned_timeout_ns; i++) {
		struct end *end = make_idle_end();

		(frozen_ns ? fast_forward : run_for)(FIN_MS(200));
		put_goaway(end, 1);
		SERVE_UNTIL(end->fd < 0);
	}
	EXPECT_LE(FIN_MS(100), stats().learned_timeout_ns);
}

/* Health. */

static char list[2 * FIN_ADDR_TEXT_MAX];

static void listen_twice(void)
{
	char names[2][FIN_ADDR_TEXT_MAX];
	struct fin_addr addr;

	far.listeners[far.nr_listeners++] = own(peer_listen(&addr, "127.0.0.2:0"));
	snprintf(list, sizeof(list), "%s,%s", fin_addr_format(&backend_addr, names[0]),
		 fin_addr_format(&addr, names[1]));
}

/* Make requests until the second backend gets one, and let the first answer until then. */
static struct seen *reach_second(struct caller **caller)
{
	for (;;) {
		struct seen *seen;

		*caller = SEND(.method = "POST", .connect_to = list);
		seen = next_seen();
		if (seen->end->listener)
			return seen;
		put_ok(seen);
		MUST(error_of(*caller));
		SERVE_UNTIL(!stats().connecting);
		advance_clock(FIN_MS(100));
	}
}

static void time_out_on_second(void)
{
	struct caller *caller;

	round_trip(reach_second(&caller)->end);
	fin_op_deadline(loop, caller->op, 0);
	CHECK(error_of(caller) == -ETIME);
	SERVE_UNTIL(!stats().leased);
}

TEST_F(h2, a_backend_that_lets_requests_time_out_is_failing_until_it_answers_one)
{
	struct caller *caller;

	listen_twice();
	for (int i = 0; i < 4; i++) {
		time_out_on_second();
		EXPECT_EQ(i > 0, stats().failing);
	}
	put_ok(reach_second(&caller));
	EXPECT_EQ(0, error_of(caller));
	SERVE_UNTIL(!stats().failing);
}

TEST_F(h2, a_cancel_does_not_show_that_a_failing_backend_works)
{
	struct caller *caller;

	listen_twice();
	time_out_on_second();
	time_out_on_second();
	reach_second(&caller);
	fin_op_cancel(loop, caller->op);
	SERVE_UNTIL(caller->answer.calls && !stats().leased);
	EXPECT_EQ(1, stats().failing);
}

/* Leave several requests unanswered on a new connection to the second backend, and return one of them. */
static struct seen *crowd_second(struct caller **callers, int count)
{
	struct seen *on_second = NULL;
	struct caller *first;

	listen_twice();
	reach_second(&first);
	*callers = SEND(.method = "POST", .connect_to = list);
	for (int i = 1; i < count; i++)
		SEND(.method = "POST", .connect_to = list);
	for (int i = 0; i < count; i++) {
		struct seen *seen = next_seen();

		if (seen->end->listener)
			on_second = seen;
		else
			put_ok(seen);
	}
	CHECK(on_second);
	return on_second;
}

TEST_F(h2, one_lost_connection_does_not_make_its_backend_failing)
{
	struct caller *callers;

	end_close(crowd_second(&callers, 10)->end);
	FAST_FORWARD_UNTIL((far_serve(), !stats().leased));
	EXPECT_GT(9, count_successes(callers, 10));
	EXPECT_EQ(0, stats().failing);
}

TEST_F(h2, resets_do_not_make_a_backend_failing)
{
	listen_twice();
	for (int i = 0; i < 3; i++) {
		struct caller *caller;
		struct seen *seen = reach_second(&caller);

		put_reset(seen, NGHTTP2_INTERNAL_ERROR);
		FAST_FORWARD_UNTIL((far_serve(), caller->answer.calls));
		EXPECT_EQ(-ECONNRESET, error_of(caller));
		SERVE_UNTIL(!stats().leased);
		ASSERT_EQ(0, stats().failing);
	}
}

TEST_F(h2, requests_at_once_are_spread_over_the_backends)
{
	int on_second = 0;

	listen_twice();
	time_out_on_second();
	for (int i = 0; i < 20; i++)
		SEND(.connect_to = list);
	for (int i = 0; i < 20; i++)
		on_second += next_seen()->end->listener;
	EXPECT_EQ(10, on_second);
}

static void refuse_on_second(struct seen *seen)
{
	(seen->end->listener ? refuse : put_ok)(seen);
}

TEST_F(h2, what_one_backend_refuses_goes_to_another)
{
	struct caller *callers;

	listen_twice();
	time_out_on_second();
	far.on_end = refuse_on_second;
	callers = SEND(POST(1), .connect_to = list);
	for (int i = 1; i < 50; i++)
		SEND(POST(1), .connect_to = list);
	for (int i = 0; i < 50; i++)
		FAST_FORWARD_UNTIL((far_serve(), callers[i].answer.calls));
	EXPECT_EQ(50, count_successes(callers, 50));
}

/* Closing. */

TEST_F(h2, neither_an_idle_connection_nor_a_probe_keeps_the_loop_alive)
{
	make_idle_end();
	MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));
	give_up_on_hung_end();
	MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, stats().leased);
}

TEST_F(h2, a_write_that_a_hung_server_does_not_take_ends_with_the_probe)
{
	struct caller *uploads[8];

	far.window = 1 << 30;
	make_idle_end()->is_hung = true;
	for (size_t i = 0; i < COUNT(uploads); i++)
		uploads[i] = SEND(POST(sizeof(pattern)));
	run_iterations(200);
	for (size_t i = 0; i < COUNT(uploads); i++)
		fin_op_cancel(loop, uploads[i]->op);
	fast_forward(PROBE_NS + FIN_MS(100));
	MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));
}

static void close_client(void *ctx)
{
	fin_close(client);
	client = NULL;
}

static void close_at_head(void *ctx, const struct fin_http_head *head)
{
	close_client(ctx);
}

static void close_at_body(void *ctx, const void *data, size_t len)
{
	close_client(ctx);
}

static void answer_in_full(struct seen *seen)
{
	PUT_FIELDS(seen, false, ":status", "103");
	PUT_FIELDS(seen, false, ":status", "200");
	put_body(seen, 40000, true);
}

TEST_F(h2, any_callback_may_close_the_client)
{
	static const struct fin_http_request requests[] = {
		{ .on_writable = close_client, .body_len = 1 },
		{ .on_interim = close_at_head },
		{ .on_head = close_at_head },
		{ .on_body = close_at_body },
	};

	for (size_t i = 0; i < COUNT(requests); i++) {
		struct caller *closer, *other;

		far.on_end = answer_in_full;
		MUST(error_of(SEND(0)));
		closer = send_request(requests[i]);
		other = SEND(0);
		EXPECT_EQ(-ECANCELED, error_of(closer));
		error_of(other);
		SERVE_UNTIL(!far.nr_open);
		REOPEN_CLIENT(0);
	}
}

static void answer_or_refuse(struct seen *seen)
{
	if (far.nr_seen % 5 == 0)
		put_goaway(seen->end, seen->id - 1);
	else
		(far.nr_seen % 5 == 1 ? refuse : answer_in_full)(seen);
}

TEST_F(h2, the_client_or_the_loop_can_close_after_any_iteration)
{
	far.on_end = answer_or_refuse;
	for (int i = 0; i < 40; i++) {
		struct caller *callers[] = { SEND(0), SEND(POST(100000)), SEND(STREAMED(9000)),
					     SEND(0) };

		for (int step = 0; step < i / 2; step++) {
			run_iterations(1);
			far_serve();
			if (step == 6)
				fin_op_cancel(loop, callers[3]->op);
		}
		if (i % 2)
			rig_reopen(NULL);
		else
			fin_close(client);
		client = NULL;
		for (size_t j = 0; j < COUNT(callers); j++)
			error_of(callers[j]);
		SERVE_UNTIL(!far.nr_open);
		REOPEN_CLIENT(0);
	}
}

TEST_F(h2, a_request_ends_whichever_allocation_fails)
{
	far.on_end = answer_in_full;
	for (size_t nth = 1, count = 1; nth <= count; nth++) {
		struct caller *caller;
		size_t before;

		REOPEN_CLIENT(0);
		MUST(error_of(SEND(0)));
		caller = SEND(STREAMED(FIN_HTTP_UNKNOWN));
		caller->stays_open = true;
		SERVE_UNTIL(caller->answer.writables);
		round_trip(far.ends[far.nr_ends - 1]);
		before = allocations;
		failing_allocation = before + nth;
		fin_http_end(client, caller->op);
		if (error_of(caller)) {
			EXPECT_EQ(-ENOMEM, caller->answer.result.error);
		}
		failing_allocation = 0;
		count = allocations - before > count ? allocations - before : count;
	}
}

static void do_nothing(void *ctx, ssize_t result)
{
}

TEST_F(h2, requests_fail_if_there_is_no_memory_to_run_their_connection)
{
	struct end *end = make_idle_end();
	struct caller *callers = send_many(2);

	round_trip(end);
	fin_http_pause(client, callers->op);
	fail_allocations(1);
	while (fin_immediate(loop, do_nothing, NULL) > 0)
		continue;
	fin_http_resume(client, callers->op);
	fail_allocations(0);
	EXPECT_EQ(-ENOMEM, error_of(&callers[0]));
	EXPECT_EQ(-ENOMEM, error_of(&callers[1]));
	EXPECT_EQ(0, stats().leased);
}

TEST_HARNESS_MAIN
