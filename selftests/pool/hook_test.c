// SPDX-License-Identifier: GPL-2.0
/* Preparing new connections, and judging bytes on idle ones. */
#include "backend.h"
#include "framing.h"

static struct outcome preparing, abandoned;

static void check_welcome(void *stream, const void *data, ssize_t len)
{
	fin_pool_prepared(stream, len == 2 && !memcmp(data, "OK", 2) ? 0 : -EACCES);
}

static void log_in(void *ctx, struct fin_stream *stream)
{
	record_stream(&preparing, stream, 0);
	fin_on_close(stream, count_call, &abandoned);
	fin_stream_write(stream, "LOGIN", 5, NULL, NULL);
	fin_stream_read(stream, check_welcome, stream);
}

static int await_login(void)
{
	int peer, before = preparing.calls;

	RUN_UNTIL(preparing.calls > before);
	peer = own(backend_accept());
	CHECK(peer_receives(peer, "LOGIN"));
	return peer;
}

TEST_F(pool, a_connection_is_prepared_once_before_anyone_gets_it)
{
	fin_op op;
	int peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = log_in));
	op = start_acquire(route, &waited);
	peer = await_login();
	EXPECT_TRUE(!waited.calls && stats().connecting == 1 && !stats().opened);
	ASSERT_EQ(2, write(peer, "OK", 2));
	EXPECT_EQ(0, AWAIT(op));
	fin_pool_release(waited.stream);
	fin_pool_discard(acquire(route));
	run_iterations(3);
	EXPECT_TRUE(preparing.calls == 1 && !abandoned.calls);
}

TEST_F(pool, with_a_limit_of_one_every_way_for_preparing_to_fail_leaves_room_for_the_next)
{
	static const int errors[] = { -EACCES, -ECONNABORTED, -ETIMEDOUT };

	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = log_in, .max_total = 1,
			     .connect_timeout_ns = FIN_MS(500)));
	for (int way = 0; way < 3; way++) {
		fin_op op = start_acquire(route, &waited);
		int peer = await_login();

		if (way == 0)
			CHECK(write(peer, "NO", 2) == 2);
		else if (way == 1)
			fin_close(preparing.stream);
		EXPECT_EQ(errors[way], way < 2 ? AWAIT(op) : fast_forward_to_end(op));
		RUN_UNTIL(abandoned.calls == way);
	}
	EXPECT_TRUE(stats().failed == 3 && !stats().opened && !stats().connecting);
}

TEST_F(pool, preparing_outlives_a_cancelled_acquire_and_not_the_pool)
{
	fin_op op;
	int peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = log_in));
	op = start_acquire(route, &waited);
	peer = await_login();
	fin_op_cancel(loop, op);
	EXPECT_EQ(-ECANCELED, AWAIT(op));
	ASSERT_EQ(2, write(peer, "OK", 2));
	RUN_UNTIL(stats().available);

	op = start_acquire(route_with_key("other"), &waited);
	await_login();
	fin_close(pool);
	EXPECT_EQ(-ECANCELED, AWAIT(op));
	RUN_UNTIL(abandoned.calls);
}

static int judged;

/* Lines of "PING" are harmless. */
static enum fin_verdict allow_pings(void *ctx, struct fin_stream *stream, const void *data,
				    size_t len)
{
	judged++;
	for (size_t i = 0; i < len; i++) {
		if (((const char *)data)[i] != "PING\n"[i % 5])
			return FIN_VERDICT_EVICT;
	}
	return len % 5 ? FIN_VERDICT_NEED_MORE : FIN_VERDICT_KEEP;
}

static void say(int peer, const char *text)
{
	int before = judged;

	CHECK(write(peer, text, strlen(text)) > 0);
	RUN_UNTIL(judged > before);
}

TEST_F(pool, the_judge_keeps_waits_for_more_or_evicts)
{
	int fd, peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .judge = allow_pings));
	make_idle(1, &fd, &peer);
	say(own(peer), "PING\nPING\n");
	EXPECT_EQ(1, stats().available);

	say(peer, "PI");
	EXPECT_TRUE(!stats().available && stats().held_back == 1);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	fin_pool_discard(acquire(route));
	EXPECT_EQ(0, stats().reused);
	say(peer, "NG\n");
	EXPECT_EQ(1, stats().available);

	say(peer, "BYE");
	EXPECT_EQ(1, closed_for(FIN_CLOSED_STRAY));
}

TEST_F(pool, an_acquire_waits_for_the_verdict_on_bytes_that_the_loop_has_not_seen)
{
	int fd, peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .judge = allow_pings));
	make_idle(1, &fd, &peer);
	ASSERT_EQ(5, write(own(peer), "PING\n", 5));
	ASSERT_TRUE(await_readable(fd));
	EXPECT_EQ(fd, fin_stream_fd(acquire(route)));
	EXPECT_FALSE(is_readable(fd));
	EXPECT_TRUE(judged == 1 && stats().opened == 1 && !stats().connecting);
}

static enum fin_verdict never_satisfied(void *ctx, struct fin_stream *stream, const void *data,
					size_t len)
{
	judged++;
	return FIN_VERDICT_NEED_MORE;
}

TEST_F(pool, a_message_that_never_ends_is_cut_off_by_its_size_or_by_a_fin)
{
	static char flood[20000];
	int fds[2], peers[2];

	reopen_pool(FIN_OPTS(fin_pool_opts, .judge = never_satisfied));
	make_idle(2, fds, peers);
	say(peers[0], "?");
	close(peers[0]);
	ASSERT_EQ(sizeof(flood), write(own(peers[1]), flood, sizeof(flood)));
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN) && closed_for(FIN_CLOSED_STRAY));
}

static void handshake_done(void *stream, ssize_t result)
{
	fin_pool_prepared(stream, (int)result);
}

static void shake_hands(void *ctx, struct fin_stream *stream)
{
	MUST(framing_push(stream));
	MUST(fin_stream_write(stream, "", 0, handshake_done, stream));
}

TEST_F(pool, what_a_filter_consumes_is_harmless_and_its_end_evicts)
{
	fin_op op;
	int peer, fd;

	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = shake_hands));
	op = start_acquire(route, &waited);
	POLL_UNTIL(is_readable(backend));
	peer = own(backend_accept());
	ASSERT_EQ(2, write(peer, "H\xff", 2));
	MUST(AWAIT(op));
	fd = fin_stream_fd(waited.stream);

	for (int i = 0; i < 3; i++) {
		fin_pool_release(waited.stream);
		ASSERT_EQ(1, write(peer, "\xff", 1));
		ASSERT_TRUE(await_readable(fd));
		run_iterations(i * 3);
		EXPECT_EQ(fd, fin_stream_fd(acquire(route)));
	}
	EXPECT_TRUE(stats().opened == 1 && !stats().connecting);
	fin_pool_release(waited.stream);
	ASSERT_EQ(1, write(peer, "", 1));
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN));
}

TEST_F(pool, a_login_that_hangs_holds_up_only_the_acquire_that_caused_it)
{
	fin_op op;
	int hung;

	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = log_in, .connect_timeout_ns = FIN_NEVER));
	op = start_acquire(route, &waited);
	hung = await_login();
	fin_op_deadline(loop, op, 0);
	EXPECT_EQ(-ETIME, AWAIT(op));

	op = start_acquire(route, &waited);
	ASSERT_EQ(2, write(await_login(), "OK", 2));
	EXPECT_EQ(0, AWAIT(op));
	ASSERT_EQ(2, write(hung, "OK", 2));
	RUN_UNTIL(stats().available);
}

TEST_F(pool, a_failed_login_does_not_fail_an_acquire_that_an_idle_connection_can_serve)
{
	struct fin_stream *first;
	fin_op op;

	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = log_in));
	op = start_acquire(route, &waited);
	ASSERT_EQ(2, write(await_login(), "OK", 2));
	MUST(AWAIT(op));
	first = waited.stream;

	op = start_acquire(route, &waited);
	await_login();
	fin_pool_release(first);
	fin_pool_prepared(preparing.stream, -EACCES);
	EXPECT_EQ(0, AWAIT(op));
}

static void pause_at_once(void *stream, const void *data, ssize_t len)
{
	fin_stream_pause(stream);
	count_call(&preparing);
}

TEST_F(pool, a_ticket_that_came_with_the_response_is_harmless_too)
{
	struct fin_stream *stream = acquire(route);

	MUST(framing_push(stream));
	ASSERT_EQ(4, write(own(backend_accept()), "H\1x\xff", 4));
	fin_stream_read(stream, pause_at_once, stream);
	RUN_UNTIL(preparing.calls);
	fin_pool_release(stream);
	RUN_UNTIL(stats().available);
	EXPECT_EQ(stream, acquire(route));
}

static enum fin_verdict keep_and_provoke(void *peer, struct fin_stream *stream, const void *data,
					 size_t len)
{
	CHECK(write(*(int *)peer, "x", 1) == 1 && await_readable(fin_stream_fd(stream)));
	return FIN_VERDICT_KEEP;
}

TEST_F(pool, a_peer_that_never_stops_talking_starves_no_acquire)
{
	static int peer;
	int fd;

	reopen_pool(FIN_OPTS(fin_pool_opts, .judge = keep_and_provoke, .ctx = &peer));
	make_idle(1, &fd, &peer);
	ASSERT_EQ(1, write(own(peer), "x", 1));
	ASSERT_TRUE(await_readable(fd));
	thaw_clock();
	EXPECT_FALSE(fin_pool_was_idle(acquire(route)));
}

static enum fin_verdict say_goodbye(void *ctx, struct fin_stream *stream, const void *data,
				    size_t len)
{
	judged++;
	fin_stream_write(stream, "QUIT", 4, NULL, NULL);
	fin_stream_end(stream);
	return FIN_VERDICT_KEEP;
}

TEST_F(pool, a_stream_that_the_judge_has_ended_leaves_the_pool)
{
	int fd, peer;

	reopen_pool(FIN_OPTS(fin_pool_opts, .judge = say_goodbye));
	make_idle(1, &fd, &peer);
	say(own(peer), "PING\n");
	EXPECT_EQ(0, stats().available);
	EXPECT_TRUE(peer_receives(peer, "QUIT"));
	ASSERT_EQ(0, shutdown(peer, SHUT_WR));
	RUN_UNTIL(fcntl(fd, F_GETFD) < 0);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_DISCARD));
}

static void end_at_once(void *ctx, struct fin_stream *stream)
{
	fin_stream_end(stream);
	fin_pool_prepared(stream, 0);
}

TEST_F(pool, a_stream_that_the_prepare_hook_has_ended_fails_the_acquire)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = end_at_once));
	EXPECT_EQ(-ECONNABORTED, AWAIT(start_acquire(route, &waited)));
}

TEST_HARNESS_MAIN
