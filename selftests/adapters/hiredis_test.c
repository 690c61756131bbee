// SPDX-License-Identifier: GPL-2.0
/* The adapter for hiredis, against a real Redis. */
#include <kselftest_harness.h>

#include <finloop/adapters/hiredis.h>

#include "server.h"

static int port;
static struct outcome connected, disconnected;
static char last_error[128];

struct replies {
	int count, missing;
	long long integer;
	size_t len;
	bool has_pattern;
};

static bool start_redis(void)
{
	char text[8];

	signal(SIGPIPE, SIG_IGN);
	port = reserve_port();
	snprintf(text, sizeof(text), "%d", port);
	return server_start(port, (char *[]){ "redis-server", "--bind", SERVER_HOST, "--port", text,
					      "--save", "", "--logfile", "log", "--protected-mode",
					      "no", NULL });
}

SERVER_FIXTURE(hiredis, start_redis, "redis-server");

static void on_connect(const redisAsyncContext *redis, int status)
{
	record(&connected, status);
	snprintf(last_error, sizeof(last_error), "%s", redis->errstr);
}

static void on_disconnect(const redisAsyncContext *redis, int status)
{
	record(&disconnected, status);
	snprintf(last_error, sizeof(last_error), "%s", redis->errstr);
}

static void on_reply(redisAsyncContext *redis, void *data, void *ctx)
{
	struct replies *replies = ctx;
	const redisReply *reply = data;

	if (!reply) {
		replies->missing++;
		return;
	}
	replies->count++;
	replies->integer = reply->integer;
	replies->len = reply->len;
	replies->has_pattern = pattern_matches(reply->str, reply->len, 0);
}

static redisAsyncContext *attach_to(const char *host, int to_port, redisConnectCallback *cb)
{
	redisAsyncContext *redis = redisAsyncConnect(host, to_port);

	MUST(fin_hiredis_attach(loop, redis));
	MUST(redisAsyncSetConnectCallback(redis, cb));
	MUST(redisAsyncSetDisconnectCallback(redis, on_disconnect));
	return redis;
}

static redisAsyncContext *attach(void)
{
	return attach_to(SERVER_HOST, port, on_connect);
}

TEST_F(hiredis, a_pipeline_is_answered_and_then_the_loop_ends)
{
	redisAsyncContext *redis = attach();
	struct replies replies = { 0 };

	for (int round = 1; round <= 2; round++) {
		for (int i = 0; i < 5000; i++)
			MUST(redisAsyncCommand(redis, on_reply, &replies, "INCR n"));
		run_to_end();
		EXPECT_EQ(5000 * round, replies.count);
		EXPECT_EQ(5000 * round, replies.integer);
	}
	EXPECT_EQ(1, connected.calls);
	EXPECT_LT(iterations_during(FIN_MS(20)), 10);
	redisAsyncDisconnect(redis);
	EXPECT_EQ(1, disconnected.calls);
	EXPECT_EQ(REDIS_OK, disconnected.result);
}

TEST_F(hiredis, a_value_larger_than_the_socket_buffers_goes_both_ways)
{
	static char value[8 << 20];
	redisAsyncContext *redis = attach();
	struct replies replies = { 0 };

	pattern_fill(value, sizeof(value), 0);
	MUST(redisAsyncCommand(redis, NULL, NULL, "SET k %b", value, sizeof(value)));
	MUST(redisAsyncCommand(redis, on_reply, &replies, "GET k"));
	run_to_end();
	EXPECT_EQ(sizeof(value), replies.len);
	EXPECT_TRUE(replies.has_pattern);
	redisAsyncFree(redis);
}

TEST_F(hiredis, what_was_asked_before_attaching_is_done)
{
	redisAsyncContext *redis = redisAsyncConnect(SERVER_HOST, port);
	struct replies replies = { 0 };

	MUST(redisAsyncSetConnectCallback(redis, on_connect));
	MUST(redisAsyncCommand(redis, on_reply, &replies, "PING"));
	ASSERT_EQ(0, fin_hiredis_attach(loop, redis));
	run_to_end();
	EXPECT_EQ(1, connected.calls);
	EXPECT_EQ(1, replies.count);
	redisAsyncFree(redis);
}

TEST_F(hiredis, a_command_wakes_the_host_of_an_embedded_loop)
{
	redisAsyncContext *redis = attach();
	struct replies replies = { 0 };

	run_embedded();
	MUST(redisAsyncCommand(redis, on_reply, &replies, "PING"));
	run_embedded();
	EXPECT_EQ(1, replies.count);
	redisAsyncFree(redis);
}

TEST_F(hiredis, a_subscription_keeps_the_loop_alive_until_it_ends)
{
	redisAsyncContext *subscriber = attach(), *publisher = attach();
	struct replies replies = { 0 };

	MUST(redisAsyncCommand(subscriber, on_reply, &replies, "SUBSCRIBE news"));
	RUN_UNTIL(replies.count == 1);
	MUST(redisAsyncCommand(publisher, NULL, NULL, "PUBLISH news hello"));
	redisAsyncDisconnect(publisher);
	RUN_UNTIL(replies.count == 2 && disconnected.calls);
	run_iterations(2);
	EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_NOWAIT));
	MUST(redisAsyncCommand(subscriber, NULL, NULL, "UNSUBSCRIBE news"));
	run_to_end();
	EXPECT_EQ(3, replies.count);
	redisAsyncFree(subscriber);
}

TEST_F(hiredis, a_refused_connection_fails_its_commands)
{
	struct replies replies = { 0 };

	MUST(redisAsyncCommand(attach_to(SERVER_HOST, reserve_port(), on_connect), on_reply,
			       &replies, "PING"));
	run_to_end();
	EXPECT_EQ(REDIS_ERR, connected.result);
	EXPECT_STREQ("Connection refused", last_error);
	EXPECT_EQ(1, replies.missing);
}

TEST_F(hiredis, a_server_that_dies_fails_the_command_that_waits)
{
	redisAsyncContext *redis = attach();
	struct replies replies = { 0 };

	run_to_end();
	MUST(redisAsyncCommand(redis, on_reply, &replies, "BLPOP list 0"));
	run_iterations(2);
	server_kill();
	run_to_end();
	EXPECT_EQ(1, replies.missing);
	EXPECT_EQ(REDIS_ERR, disconnected.result);
}

static void free_on_reply(redisAsyncContext *redis, void *reply, void *ctx)
{
	redisAsyncFree(redis);
}

TEST_F(hiredis, a_reply_callback_may_free_the_context)
{
	redisAsyncContext *redis = attach();
	struct replies replies = { 0 };

	MUST(redisAsyncCommand(redis, free_on_reply, NULL, "PING"));
	MUST(redisAsyncCommand(redis, on_reply, &replies, "PING"));
	run_to_end();
	EXPECT_EQ(1, replies.missing);
	EXPECT_EQ(1, disconnected.calls);
}

static void free_on_connect(const redisAsyncContext *redis, int status)
{
	redisAsyncFree((redisAsyncContext *)redis);
}

static void disconnect_on_connect(const redisAsyncContext *redis, int status)
{
	redisAsyncDisconnect((redisAsyncContext *)redis);
}

TEST_F(hiredis, the_connect_callback_may_end_the_context)
{
	attach_to(SERVER_HOST, port, free_on_connect);
	attach_to(SERVER_HOST, port, disconnect_on_connect);
	attach_to(SERVER_HOST, reserve_port(), free_on_connect);
	run_to_end();
	EXPECT_EQ(2, disconnected.calls);
}

TEST_F(hiredis, a_context_outlives_its_loop_and_can_go_on_with_another)
{
	redisAsyncContext *moved = attach(), *left = attach();
	struct replies replies = { 0 };

	run_to_end();
	MUST(redisAsyncCommand(left, on_reply, &replies, "BLPOP list 0"));
	run_iterations(2);
	rig_reopen(NULL);
	MUST(redisAsyncCommand(left, on_reply, &replies, "PING"));
	redisAsyncFree(left);
	EXPECT_EQ(2, replies.missing);
	ASSERT_EQ(0, fin_hiredis_attach(loop, moved));
	MUST(redisAsyncCommand(moved, on_reply, &replies, "PING"));
	run_to_end();
	EXPECT_EQ(1, replies.count);
	redisAsyncFree(moved);
}

TEST_F(hiredis, a_failed_or_attached_context_is_refused)
{
	redisAsyncContext *failed = redisAsyncConnectUnix("absent"), *attached = attach();

	EXPECT_EQ(-ENOTCONN, fin_hiredis_attach(loop, failed));
	EXPECT_EQ(-EEXIST, fin_hiredis_attach(loop, attached));
	EXPECT_EQ(-ENOMEM, fin_hiredis_attach(loop, NULL));
	redisAsyncFree(failed);
	redisAsyncFree(attached);
}

TEST_F(hiredis, only_attaching_can_run_out_of_memory)
{
	struct replies replies = { 0 };
	int failures = 0, err;

	for (int i = 0; i < 20; i++) {
		redisAsyncContext *redis = redisAsyncConnect(SERVER_HOST, port);

		fail_allocations(2);
		while ((err = fin_hiredis_attach(loop, redis)) == -ENOMEM)
			failures++;
		ASSERT_EQ(0, err);
		MUST(redisAsyncCommand(redis, on_reply, &replies, "PING"));
		redisAsyncDisconnect(redis);
	}
	fail_allocations(1);
	RUN_UNTIL(replies.count == 20);
	EXPECT_GT(failures, 0);
}

TEST_F(hiredis, a_socket_that_cannot_be_watched_ends_the_connection)
{
	struct replies replies = { 0 };

	server_freeze();
	exhaust_watches();
	MUST(redisAsyncCommand(attach(), on_reply, &replies, "PING"));
	run_to_end();
	EXPECT_EQ(REDIS_ERR, disconnected.result);
	EXPECT_STREQ(fin_strerror(-ENOSPC), last_error);
	MUST(redisAsyncCommand(attach_to("127.0.0.1", full_port(), on_connect), on_reply, &replies,
			       "PING"));
	run_to_end();
	EXPECT_EQ(REDIS_ERR, connected.result);
	EXPECT_EQ(2, replies.missing);
}

#if HIREDIS_MAJOR >= 1

TEST_F(hiredis, a_command_times_out_and_the_timer_alone_keeps_no_loop_alive)
{
	redisAsyncContext *redis = attach();
	struct replies replies = { 0 };
	uint64_t start_ns;

	run_to_end();
	MUST(redisAsyncSetTimeout(redis, (struct timeval){ .tv_sec = 1000 }));
	MUST(redisAsyncCommand(redis, on_reply, &replies, "PING"));
	run_to_end();
	MUST(redisAsyncSetTimeout(redis, (struct timeval){ .tv_usec = 30000 }));
	start_ns = fin_now();
	MUST(redisAsyncCommand(redis, on_reply, &replies, "BLPOP list 0"));
	run_to_end();
	EXPECT_GE(fin_now() - start_ns, FIN_MS(30));
	EXPECT_EQ(1, replies.count);
	EXPECT_EQ(1, replies.missing);
	EXPECT_STREQ("Timeout", last_error);
}

TEST_F(hiredis, a_connect_times_out)
{
	redisOptions options = { .connect_timeout = &(struct timeval){ .tv_usec = 30000 } };
	redisAsyncContext *redis;

	REDIS_OPTIONS_SET_TCP(&options, "127.0.0.1", full_port());
	redis = redisAsyncConnectWithOptions(&options);
	MUST(redisAsyncSetConnectCallback(redis, on_connect));
	ASSERT_EQ(0, fin_hiredis_attach(loop, redis));
	run_to_end();
	EXPECT_EQ(REDIS_ERR, connected.result);
	EXPECT_STREQ("Timeout", last_error);
}

#endif

TEST_HARNESS_MAIN
