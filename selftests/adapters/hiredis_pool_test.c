// SPDX-License-Identifier: GPL-2.0
/* A pool of hiredis's asynchronous connections, against a real Redis. */
#include <kselftest_harness.h>

#include <finloop/adapters/hiredis.h>

#include "server.h"

#define CONNS 4

static int port;
static struct fin_pool *pool;
static struct fin_route *route;
static int opens, closes;

struct lease {
	struct fin_conn *conn;
	int error;
	int replies, missing;
	/* If it is set, the reply's callback ends the lease with it. */
	void (*end)(struct fin_conn *conn);
};

/* hiredis closes the socket and frees the context when this returns. */
static void on_disconnect(const redisAsyncContext *redis, int status)
{
	fin_conn_set_object(redis->data, NULL);
	fin_conn_lost(redis->data);
}

static void on_connect(const redisAsyncContext *redis, int status)
{
	if (status != REDIS_OK)
		fin_conn_set_object(redis->data, NULL);
	fin_conn_opened(redis->data, status == REDIS_OK ? redis->c.fd : -ECONNREFUSED);
}

static void open_redis(void *ctx, struct fin_conn *conn, const struct fin_addr *addr)
{
	redisAsyncContext *redis = redisAsyncConnect(inet_ntoa(addr->in.sin_addr),
						     fin_addr_port(addr));

	opens++;
	fin_conn_set_object(conn, redis);
	if (fin_hiredis_attach(loop, redis)) {
		fin_conn_opened(conn, -ECONNREFUSED);
		return;
	}
	redis->data = conn;
	MUST(redisAsyncSetConnectCallback(redis, on_connect));
	MUST(redisAsyncSetDisconnectCallback(redis, on_disconnect));
}

static void close_redis(void *ctx, struct fin_conn *conn)
{
	closes++;
	if (fin_conn_object(conn))
		redisAsyncFree(fin_conn_object(conn));
	fin_conn_closed(conn);
}

static bool start_redis(void)
{
	char text[8];

	snprintf(text, sizeof(text), "%d", port);
	return server_start(port, (char *[]){ "redis-server", "--bind", SERVER_HOST, "--port", text,
					      "--save", "", "--logfile", "log", "--protected-mode",
					      "no", "--hz", "100", NULL });
}

static struct fin_route *route_to(const char *host, int to_port)
{
	struct fin_route *result;
	char target[32];

	snprintf(target, sizeof(target), "%s:%d", host, to_port);
	MUST(fin_pool_route(pool, &result, target, NULL));
	return result;
}

static bool start_pool(void)
{
	const struct fin_conn_hooks *hooks = FIN_OPTS(fin_conn_hooks, .open = open_redis,
						      .close = close_redis);

	signal(SIGPIPE, SIG_IGN);
	port = reserve_port();
	/* A learned timeout would hold idle connections back, and then no check would be tested. */
	MUST(fin_pool_new(loop, &pool,
			  FIN_OPTS(fin_pool_opts, .max_per_route = CONNS,
				   .flags = FIN_POOL_NO_LEARNING, .conn_hooks = hooks)));
	route = route_to(SERVER_HOST, port);
	return start_redis();
}

SERVER_FIXTURE(pooled, start_pool, "redis-server");

static struct fin_pool_stats stats(void)
{
	struct fin_pool_stats result = { .size = sizeof(result) };

	fin_pool_get_stats(pool, &result);
	return result;
}

/*
 * Run a command on a blocking connection, so that the loop stands still. A server that has an idle
 * timeout may close that connection before the command is sent.
 */
static long long admin(const char *command)
{
	redisReply *reply;
	long long integer;

	do {
		redisContext *redis = redisConnect(SERVER_HOST, port);

		CHECK(!redis->err);
		reply = redisCommand(redis, command);
		redisFree(redis);
	} while (!reply);
	CHECK(reply->type != REDIS_REPLY_ERROR);
	integer = reply->integer;
	freeReplyObject(reply);
	return integer;
}

static void on_acquired(void *ctx, struct fin_conn *conn, int error)
{
	struct lease *lease = ctx;

	lease->conn = conn;
	lease->error = error;
}

static void on_reply(redisAsyncContext *redis, void *reply, void *ctx)
{
	struct lease *lease = ctx;

	lease->replies += !!reply;
	lease->missing += !reply;
	if (lease->end)
		lease->end(lease->conn);
}

static void acquire(struct lease *lease)
{
	MUST(fin_conn_acquire(route, NULL, on_acquired, lease));
	RUN_UNTIL(lease->conn || lease->error);
}

static void send_command(struct lease *lease, const char *command)
{
	MUST(redisAsyncCommand(fin_conn_object(lease->conn), on_reply, lease, command));
}

static int socket_of(const struct lease *lease)
{
	return ((redisAsyncContext *)fin_conn_object(lease->conn))->c.fd;
}

/* Get a reply on each of CONNS connections at once, and leave them idle. @fds gets their sockets. */
static void use_all(int fds[CONNS])
{
	struct lease leases[CONNS] = { 0 };

	for (int i = 0; i < CONNS; i++) {
		acquire(&leases[i]);
		MUST(leases[i].error);
		fds[i] = socket_of(&leases[i]);
	}
	for (int i = 0; i < CONNS; i++) {
		leases[i].end = fin_conn_release;
		send_command(&leases[i], "INCR n");
	}
	for (int i = 0; i < CONNS; i++) {
		RUN_UNTIL(leases[i].replies || leases[i].missing);
		CHECK(leases[i].replies == 1);
	}
	CHECK(stats().available == CONNS);
}

/* With no acquire to prompt it, the pool must count the server's closes and close its own ends. */
static void await_reaping(const int fds[CONNS])
{
	RUN_UNTIL(closes == CONNS);
	CHECK(stats().available == 0 && stats().closed[FIN_CLOSED_FIN] == CONNS);
	for (int i = 0; i < CONNS; i++)
		CHECK(fcntl(fds[i], F_GETFD) < 0);
}

TEST_F(pooled, connections_are_reused_and_keep_no_loop_alive)
{
	int fds[CONNS];

	use_all(fds);
	use_all(fds);
	EXPECT_EQ(CONNS, opens);
	EXPECT_EQ(CONNS, stats().reused);
	run_to_end();
	EXPECT_EQ(0, closes);
}

TEST_F(pooled, it_survives_client_kill)
{
	int fds[CONNS];

	use_all(fds);
	ASSERT_EQ(CONNS, admin("CLIENT KILL TYPE normal"));
	await_reaping(fds);
	EXPECT_EQ(CONNS, stats().fin_to_close.count);
	use_all(fds);
	EXPECT_EQ(2 * CONNS, admin("INCRBY n 0"));
}

TEST_F(pooled, it_survives_the_idle_timeout_of_the_server)
{
	int fds[CONNS];

	use_all(fds);
	admin("CONFIG SET timeout 1");
	await_reaping(fds);
	admin("CONFIG SET timeout 0");
	use_all(fds);
}

TEST_F(pooled, it_survives_a_restart)
{
	struct lease refused = { 0 };
	int fds[CONNS];

	use_all(fds);
	server_kill();
	await_reaping(fds);
	acquire(&refused);
	EXPECT_EQ(-ECONNREFUSED, refused.error);
	ASSERT_TRUE(start_redis());
	use_all(fds);
	EXPECT_EQ(opens - CONNS, closes);
}

TEST_F(pooled, a_close_that_arrives_while_the_loop_is_blocked_fails_no_command)
{
	int fds[CONNS];

	use_all(fds);
	for (int round = 1; round <= 10; round++) {
		ASSERT_EQ(CONNS, admin("CLIENT KILL TYPE normal"));
		for (int i = 0; i < CONNS; i++)
			CHECK(await_readable(fds[i]));
		use_all(fds);
		EXPECT_EQ(round * CONNS, stats().closed[FIN_CLOSED_FIN]);
	}
	EXPECT_EQ(0, stats().reused);
}

TEST_F(pooled, a_lease_that_is_lost_gives_its_slot_to_a_waiter_and_stays_valid)
{
	struct lease leases[CONNS] = { 0 }, waiter = { .end = fin_conn_release };

	for (int i = 0; i < CONNS; i++) {
		acquire(&leases[i]);
		send_command(&leases[i], "PING");
		RUN_UNTIL(leases[i].replies);
	}
	MUST(fin_conn_acquire(route, NULL, on_acquired, &waiter));
	ASSERT_EQ(CONNS, admin("CLIENT KILL TYPE normal"));
	RUN_UNTIL(waiter.conn && stats().closed[FIN_CLOSED_FIN] == CONNS);
	send_command(&waiter, "PING");
	RUN_UNTIL(waiter.replies);

	EXPECT_EQ(0, closes);
	for (int i = 0; i < CONNS; i++) {
		EXPECT_EQ(NULL, fin_conn_object(leases[i].conn));
		fin_conn_release(leases[i].conn);
	}
	RUN_UNTIL(closes == CONNS);
	EXPECT_EQ(1, stats().available);
}

/* hiredis tells the command before it tells of the disconnect, so these leases end first. */
TEST_F(pooled, a_loss_during_a_command_may_end_the_lease_in_any_way)
{
	struct lease leases[] = { { .end = fin_conn_release },
				  { .end = fin_conn_discard },
				  { .end = fin_conn_fail } };
	int fds[CONNS];

	for (int i = 0; i < 3; i++) {
		acquire(&leases[i]);
		send_command(&leases[i], "BLPOP nothing 0");
	}
	server_kill();
	RUN_UNTIL(closes == 3);
	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(1, leases[i].missing);
	}
	EXPECT_EQ(0, stats().available + stats().leased);
	ASSERT_TRUE(start_redis());
	use_all(fds);
}

TEST_F(pooled, closing_the_loop_frees_connections_that_are_idle_leased_or_opening)
{
	struct lease silent = { 0 }, waiting = { .end = fin_conn_release }, opening = { 0 };
	int fds[CONNS];

	use_all(fds);
	acquire(&silent);
	acquire(&waiting);
	send_command(&waiting, "BLPOP nothing 0");
	MUST(fin_conn_acquire(route_to("127.0.0.1", full_port()), NULL, on_acquired, &opening));
	RUN_UNTIL(opens == CONNS + 1);
	ASSERT_EQ(1, stats().connecting);
	ASSERT_EQ(2, stats().available);

	rig_close_loop();
	EXPECT_EQ(CONNS + 1, closes);
	EXPECT_EQ(1, waiting.missing);
	EXPECT_EQ(-ECANCELED, opening.error);
}

TEST_HARNESS_MAIN
