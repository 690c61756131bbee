// SPDX-License-Identifier: GPL-2.0
/* Pooled commands, against a real Redis. */
#include <kselftest_harness.h>

#include <finloop/adapters/hiredis_pool.h>

#define REJECTION "unknown command"
#define GOODBYE	  "closed the connection"

#include "db_cases.h"

static redisContext *admin_link;
static char target[32];

/* Returns the reply as a number. For INFO, that is how many clients are blocked. */
static long long admin(const char *format, ...)
{
	redisReply *reply;
	long long number;
	va_list values;

	va_start(values, format);
	reply = redisvCommand(admin_link, format, values);
	va_end(values);
	CHECK(reply && reply->type != REDIS_REPLY_ERROR);
	number = reply->integer;
	if (reply->type == REDIS_REPLY_STRING) {
		const char *blocked = strstr(reply->str, "blocked_clients:");

		number = strtoll(blocked ? strchr(blocked, ':') + 1 : reply->str, NULL, 10);
	}
	freeReplyObject(reply);
	return number;
}

/* With a @load_delay_us for each key, the server is left loading what it has saved. */
static bool start_redis(char *load_delay_us)
{
	snprintf(target, sizeof(target), SERVER_HOST ":%d", port);
	if (!server_start(port, (char *[]){ "redis-server",
					    "--bind",
					    SERVER_HOST,
					    "--port",
					    strchr(target, ':') + 1,
					    "--unixsocket",
					    "socket",
					    "--save",
					    "",
					    "--logfile",
					    "log",
					    "--protected-mode",
					    "no",
					    "--hz",
					    "500",
					    "--key-load-delay",
					    load_delay_us,
					    "--loading-process-events-interval-bytes",
					    "1024",
					    "--rdbcompression",
					    "no",
					    NULL }))
		return false;
	admin_link = redisConnect(SERVER_HOST, port);
	return true;
}

static bool is_loaded(void)
{
	redisReply *reply = redisCommand(admin_link, "PING");
	bool result = reply && reply->type == REDIS_REPLY_STATUS;

	freeReplyObject(reply);
	return result;
}

static bool start_server(void)
{
	if (!start_redis("0"))
		return false;
	POLL_UNTIL(is_loaded());
	return true;
}

static void stop_server(void)
{
	if (!server)
		return;
	freeReplyObject(redisCommand(admin_link, "SHUTDOWN SAVE"));
	redisFree(admin_link);
	server_kill();
}

static void kill_connections(void)
{
	admin("CLIENT KILL TYPE normal");
}

static int list_processes(pid_t *pids)
{
	pids[0] = server;
	return 1;
}

static struct fin_db *open_db(struct fin_loop *on, const struct fin_db_opts *opts)
{
	struct fin_db *result = NULL;

	MUST(fin_hiredis_pool_new(on, &result, target, NULL, opts));
	return result;
}

static void on_reply(void *ctx, const redisReply *reply, const struct fin_db_error *error)
{
	char number[24];

	CHECK(!reply == (error && error->fate != FIN_DB_ANSWERED));
	if (reply && reply->type == REDIS_REPLY_INTEGER)
		note_reply(ctx, number, sprintf(number, "%lld", reply->integer), error);
	else if (reply && reply->str)
		note_reply(ctx, reply->str, reply->len, error);
	else
		note_reply(ctx, "", 0, error);
}

#define command(on, reply, ...) fin_hiredis_command(on, on_reply, reply, __VA_ARGS__)

static fin_op echo(struct fin_db *on, struct reply *reply, const char *text)
{
	return command(on, reply, "ECHO %s", text);
}

static fin_op identify(struct fin_db *on, struct reply *reply)
{
	return command(on, reply, "CLIENT ID");
}

static fin_op answer_after_25_ms(struct fin_db *on, struct reply *reply)
{
	return command(on, reply, "BLPOP nothing 0.025");
}

static fin_op be_rejected(struct fin_db *on, struct reply *reply)
{
	return command(on, reply, "NONSENSE");
}

static fin_op be_malformed(struct fin_db *on)
{
	return command(on, NULL, " ");
}

static fin_op begin(struct fin_db *on, struct reply *reply)
{
	return command(on, reply, "MULTI");
}

static fin_op commit(struct fin_db *on, struct reply *reply)
{
	return command(on, reply, "EXEC");
}

static fin_op count(struct fin_db *on, struct reply *reply, int number)
{
	return command(on, reply, "INCR runs:%d", number);
}

static int runs_of(int number)
{
	return (int)admin("GET runs:%d", number);
}

static fin_op wait_at_gate(struct fin_db *on, struct reply *reply)
{
	return command(on, reply, "BLPOP gate 0");
}

static int count_at_gate(void)
{
	return (int)admin("INFO clients");
}

static void open_gate(size_t len)
{
	static const char zeros[2 * FINLOOP_MAX_LATE_BYTES];

	admin("RPUSH gate %b", zeros, len);
}

#define log_in(to, ...) \
	MUST(fin_hiredis_pool_new(loop, &db, to, FIN_OPTS(fin_hiredis_login, __VA_ARGS__), NULL))

static bool is_refused_with(const char *words)
{
	return ASK(command(db, &last, "GET key")) == -ECONNREFUSED &&
	       last.fate == FIN_DB_NOT_SENT && strstr(last.message, words);
}

TEST_F(pooled, a_login_has_a_user_a_password_and_a_database)
{
	admin("ACL SETUSER app on %s ~* +@all -ping", ">two words");
	admin("CONFIG SET requirepass secret");
	log_in(target, .user = "app", .password = "two words", .database = 3);
	EXPECT_EQ(0, ASK(count(db, &last, 1)));
	EXPECT_STREQ("app/3", fin_route_key(fin_db_route(db)));
	log_in("unix:socket", .password = "secret");
	EXPECT_EQ(0, ASK(count(db, &last, 2)));
	EXPECT_EQ(1, runs_of(2));
	admin("SELECT 3");
	EXPECT_EQ(1, runs_of(1));
}

static __attribute__((format(printf, 1, 2))) const char *key_through(const char *format, ...)
{
	char text[256];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	MUST(fin_hiredis_pool_new(loop, &db, text, NULL, NULL));
	MUST(ASK(command(db, &last, "GET key")));
	return fin_route_key(fin_db_route(db));
}

static const char *target_of(const char *text)
{
	MUST(fin_hiredis_pool_new(loop, &db, text, NULL, NULL));
	return fin_route_target(fin_db_route(db));
}

TEST_F(pooled, a_target_may_be_a_uri_or_lack_its_port)
{
	EXPECT_STREQ("default/0", key_through("redis://%s/", target));
	admin("ACL SETUSER app on %s ~* +@all", ">a@b /c");
	admin("CONFIG SET requirepass secret");
	EXPECT_STREQ("app/3", key_through(" REDIS://app:a@b%%20%%2fc@%s/3/ \n", target));
	EXPECT_STREQ("default/0", key_through("redis://:secret@%s", target));
	EXPECT_STREQ("default/1", key_through("redis://secret@%s/1", target));
	EXPECT_STREQ("cache:6379", target_of("cache"));
	EXPECT_STREQ("[::1]:6379", target_of("redis://[::1]/0"));
	EXPECT_STREQ("unix:/run/redis.sock", target_of("/run/redis.sock"));
}

static bool is_explained(const char *text, const char *words)
{
	char message[FIN_MESSAGE_MAX];

	return fin_hiredis_pool_new(loop, &db, text, NULL,
				    FIN_OPTS(fin_db_opts, .message = message)) < 0 &&
	       strstr(message, words) && !strstr(message, "secret");
}

TEST_F(pooled, a_bad_target_is_explained_without_its_password)
{
	EXPECT_TRUE(is_explained("rediss://:secret@cache", "TLS"));
	EXPECT_TRUE(is_explained("http://:secret@cache", "redis://"));
	EXPECT_TRUE(is_explained("redis://:secret@cache/one", "number"));
	EXPECT_TRUE(is_explained("redis://:secret@cache/0?timeout=1", "number"));
	EXPECT_TRUE(is_explained("redis://:secret%2@cache", "%"));
	EXPECT_TRUE(is_explained("redis://:secret@cache:99999", "cache:99999"));
	EXPECT_TRUE(is_explained("app:secret@cache:6379", "cache:6379"));
}

TEST_F(pooled, a_transaction_that_a_watched_key_stops_is_an_error)
{
	struct fin_db *session = new_session();

	MUST(ASK(command(session, &last, "WATCH key")));
	admin("SET key 1");
	MUST(ASK(begin(session, &last)));
	EXPECT_EQ(-EREMOTEIO, ASK(commit(session, &last)));
	EXPECT_NE(NULL, strstr(last.message, "watched"));
	EXPECT_EQ(0, ASK(command(session, &last, "GET absent")));
}

TEST_F(pooled, a_refused_login_has_the_words_of_the_server)
{
	log_in(target, .database = 1000);
	EXPECT_TRUE(is_refused_with("DB index is out of range"));
	admin("CONFIG SET requirepass secret");
	log_in(target, .password = "wrong", .database = 1);
	EXPECT_TRUE(is_refused_with("WRONGPASS"));
	log_in(target, .password = "");
	EXPECT_TRUE(is_refused_with("NOAUTH"));
}

TEST_F(pooled, a_server_that_is_loading_refuses_and_says_so)
{
	admin("EVAL %s 0", "for i = 1, 4000 do redis.call('SETRANGE', i, 1024, 'x') end");
	stop_server();
	ASSERT_TRUE(start_redis("20000"));
	EXPECT_TRUE(is_refused_with("LOADING"));
	redisFree(admin_link);
	server_kill();
}

TEST_F(pooled, arguments_may_be_binary)
{
	const char *const argv[] = { "ECHO", "a\0b" };

	EXPECT_EQ(0,
		  ASK(fin_hiredis_command_argv(db, on_reply, &last, 2, argv, (size_t[]){ 4, 3 })));
	EXPECT_EQ(3, last.len);
	EXPECT_EQ(0, ASK(command(db, &last, "ECHO %b", argv[1], (size_t)3)));
	EXPECT_EQ(3, last.len);
}

TEST_F(pooled, bad_commands_and_those_without_one_reply_are_refused)
{
	EXPECT_EQ(-EOPNOTSUPP, command(db, &last, "Subscribe news"));
	EXPECT_EQ(-EOPNOTSUPP, command(db, &last, "  monitor"));
	EXPECT_EQ(-EOPNOTSUPP, command(db, &last, "QUIT"));
	EXPECT_EQ(-EOPNOTSUPP, command(new_session(), &last, "CLIENT %s OFF", "reply"));
	EXPECT_EQ(-EINVAL, command(db, &last, "GET %y"));
	EXPECT_EQ(-EINVAL, fin_hiredis_command_argv(db, on_reply, &last, 0, NULL, NULL));
	EXPECT_EQ(-FIN_EADDRESS, fin_hiredis_pool_new(loop, &db, "no port", NULL, NULL));
}

/* Whether a session's connection is reused after these commands. */
static bool is_reused_after(const char *const *commands)
{
	struct fin_db *session = new_session();
	long connection = connection_of(session);

	for (; *commands; commands++)
		ASK(command(session, &last, *commands));
	fin_close(session);
	RUN_UNTIL(!stats().leased);
	return connection == connection_of(db);
}

#define IS_REUSED_AFTER(...) is_reused_after((const char *[]){ __VA_ARGS__, NULL })

TEST_F(pooled, a_connection_is_reused_only_as_it_was_found)
{
	EXPECT_TRUE(IS_REUSED_AFTER("WATCH key"));
	EXPECT_TRUE(IS_REUSED_AFTER("WATCH key", "EXEC"));
	EXPECT_TRUE(IS_REUSED_AFTER("MULTI", "UNWATCH"));
	EXPECT_TRUE(IS_REUSED_AFTER("MULTI", "DISCARD wrongly"));
	EXPECT_EQ(4, stats().late);
	EXPECT_FALSE(IS_REUSED_AFTER("MULTI", "select 1", "EXEC"));
	EXPECT_FALSE(IS_REUSED_AFTER("CLIENT SETNAME mine"));
	EXPECT_TRUE(IS_REUSED_AFTER("WATCH key", "UNWATCH"));
	EXPECT_TRUE(IS_REUSED_AFTER("WATCH key", "MULTI", "DISCARD"));
	EXPECT_TRUE(IS_REUSED_AFTER("MULTI", "NONSENSE", "EXEC"));
	EXPECT_TRUE(IS_REUSED_AFTER("SELECT 1000"));
	EXPECT_EQ(-EINVAL, ASK(command(db, &last, "SELECT 1")));
	EXPECT_EQ(0, stats().available);
}

/* The server gets two commands at once, and so sends both replies at once. */
static void slip_in_command(int fd)
{
	MUST(send(fd, "ECHO stray\r\n", 12, MSG_MORE));
}

TEST_F(pooled, a_surplus_reply_reaches_no_later_command)
{
	struct fin_db *session = new_session();

	connection_of(session);
	freeze_server();
	before_next_send = slip_in_command;
	last = (struct reply){ 0 };
	MUST(echo(session, &last, "surplus"));
	thaw_server();
	ASSERT_EQ(0, await_reply(&last));
	EXPECT_EQ(-EPROTO, ASK(echo(session, &last, "own")));
	EXPECT_EQ(FIN_DB_NOT_SENT, last.fate);
	EXPECT_EQ(1, stats().closed[FIN_CLOSED_DISCARD]);
}

TEST_HARNESS_MAIN
