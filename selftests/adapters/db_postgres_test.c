// SPDX-License-Identifier: GPL-2.0
/* Pooled queries, against a real PostgreSQL. The tests take turns at one cluster. */
#include <ftw.h>
#include <kselftest_harness.h>
#include <limits.h>
#include <openssl/ssl.h>

#include <finloop/adapters/libpq.h>

#define REJECTION "division by zero"
#define GOODBYE	  "terminating connection due to administrator command"

#include "certs.h"
#include "db_cases.h"

#define POOLED "from pg_stat_activity where application_name = 'pooled'"

static char home[] = "/tmp/finloop-postgres-XXXXXX", script[PATH_MAX], conninfo[128];
static bool has_cluster;
static PGconn *admin_link;

static const char *in_cluster(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/data/%s", home, name);
	return path;
}

static PGresult *admin_query(const char *sql)
{
	PGresult *result = PQexec(admin_link, sql);

	must(PQresultStatus(result) == PGRES_FATAL_ERROR ? -1 : 0, PQerrorMessage(admin_link), sql,
	     0);
	return result;
}

/* Returns the first value as a number. */
static __attribute__((format(printf, 1, 2))) int admin(const char *format, ...)
{
	char sql[512];
	PGresult *result;
	va_list values;
	int number;

	va_start(values, format);
	vsnprintf(sql, sizeof(sql), format, values);
	va_end(values);
	result = admin_query(sql);
	number = PQntuples(result) ? (int)strtol(PQgetvalue(result, 0, 0), NULL, 10) : 0;
	PQclear(result);
	return number;
}

static void start_postgres(char *setting)
{
	char text[8];

	snprintf(text, sizeof(text), "%d", port);
	snprintf(conninfo, sizeof(conninfo), "host=" SERVER_HOST " port=%d application_name=pooled",
		 port);
	CHECK(server_start(port,
			   (char *[]){ script, "run", home, "-h", SERVER_HOST, "-p", text, "-c",
				       "log_min_messages=panic", "-c", setting, NULL }));
}

static bool connect_admin(void)
{
	PQfinish(admin_link);
	admin_link = PQconnectdbParams((const char *[]){ "dbname", "application_name", NULL },
				       (const char *[]){ conninfo, "admin" }, 1);
	return PQstatus(admin_link) == CONNECTION_OK;
}

static bool start_server(void)
{
	static bool is_restart;

	if (!has_cluster)
		return false;
	start_postgres("autovacuum=off");
	POLL_UNTIL(connect_admin());
	if (!is_restart)
		admin("set client_min_messages = error; create table if not exists runs (number int);"
		      "delete from runs; create sequence if not exists gate");
	is_restart = true;
	admin("select pg_advisory_lock(1)");
	return true;
}

static void stop_server(void)
{
	PQfinish(admin_link);
	admin_link = NULL;
	if (!server)
		return;
	MUST(kill(server, SIGINT));
	/* The server waits for a client that has connected to begin its login, or to close. */
	if (loop)
		POLL_UNTIL(waitpid(server, NULL, WNOHANG) == server);
	else
		exit_status(server);
	server = 0;
}

static void kill_connections(void)
{
	admin("select pg_terminate_backend(pid) " POOLED);
}

static int list_processes(pid_t *pids)
{
	pids[0] = server;
	pids[1] = admin("select pid " POOLED);
	CHECK(pids[1] > 0 && admin("select count(*) " POOLED) == 1);
	return 2;
}

static struct fin_db *open_db(struct fin_loop *on, const struct fin_db_opts *opts)
{
	struct fin_db *result = NULL;

	MUST(fin_libpq_new(on, &result, conninfo, opts));
	return result;
}

static void on_result(void *ctx, const PGresult *result, const struct fin_db_error *error)
{
	CHECK(!result == (error && error->fate != FIN_DB_ANSWERED));
	if (PQntuples(result))
		note_reply(ctx, PQgetvalue(result, 0, 0), PQgetlength(result, 0, 0), error);
	else
		note_reply(ctx, "", 0, error);
}

static fin_op run(struct fin_db *on, struct reply *reply, const char *sql)
{
	return fin_libpq_query(on, sql, 0, NULL, on_result, reply);
}

static fin_op echo(struct fin_db *on, struct reply *reply, const char *text)
{
	return fin_libpq_query(on, "select $1::text", 1, &text, on_result, reply);
}

static fin_op identify(struct fin_db *on, struct reply *reply)
{
	return run(on, reply, "select pg_backend_pid()");
}

static fin_op answer_after_25_ms(struct fin_db *on, struct reply *reply)
{
	return run(on, reply, "select pg_sleep(0.025)");
}

static fin_op be_rejected(struct fin_db *on, struct reply *reply)
{
	return run(on, reply, "select 1 / 0");
}

static fin_op be_malformed(struct fin_db *on)
{
	return fin_libpq_query(on, "select $1", 1, NULL, NULL, NULL);
}

static fin_op begin(struct fin_db *on, struct reply *reply)
{
	return run(on, reply, "begin");
}

static fin_op commit(struct fin_db *on, struct reply *reply)
{
	return run(on, reply, "commit");
}

static fin_op count(struct fin_db *on, struct reply *reply, int number)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", number);
	return fin_libpq_query(on, "insert into runs values ($1)", 1, (const char *[]){ text },
			       on_result, reply);
}

static int runs_of(int number)
{
	return admin("select count(*) from runs where number = %d", number);
}

static fin_op wait_at_gate(struct fin_db *on, struct reply *reply)
{
	return run(on, reply,
		   "select repeat('x', nextval('gate')::int) from pg_advisory_xact_lock_shared(1)");
}

static int count_at_gate(void)
{
	return admin("select count(*) from pg_locks where not granted");
}

static void open_gate(size_t len)
{
	admin("select setval('gate', %zu, false); select pg_advisory_unlock(1)", len);
}

static __attribute__((format(printf, 1, 2))) int ask_through(const char *format, ...)
{
	char text[256];
	va_list values;

	va_start(values, format);
	vsnprintf(text, sizeof(text), format, values);
	va_end(values);
	MUST(fin_libpq_new(loop, &db, text, NULL));
	return ASK(run(db, &last, "select current_user"));
}

TEST_F(pooled, a_conninfo_may_take_any_of_its_forms)
{
	char text[8];

	EXPECT_EQ(0, ask_through(" postgresql://tester@" SERVER_HOST ":%d/postgres", port));
	EXPECT_EQ(0, ask_through("POSTGRES://" SERVER_HOST ":%d/postgres/ \n", port));
	EXPECT_EQ(0, ask_through("host=%s port=%d", home, port));
	EXPECT_EQ(0, ask_through("host=unknown.test hostaddr=" SERVER_HOST " port=%d", port));
	EXPECT_EQ(0, ask_through("host='%s/absent, %s' port=1,%d", home, home, port));
	set_test_name(SERVER_HOST);
	EXPECT_EQ(0, ask_through("host=%s/absent,db.test port=%d", home, port));
	snprintf(text, sizeof(text), "%d", port);
	setenv("PGPORT", text, 1);
	setenv("PGHOST", "db.test", 1);
	EXPECT_EQ(0, ask_through(" "));
	MUST(fin_libpq_new(loop, &db, "postgresql://[::1]:1,[::2]:2", NULL));
	EXPECT_NE(NULL, strstr(fin_route_target(fin_db_route(db)), "[::2]:2"));
}

static bool is_explained(const char *text, const char *words)
{
	char message[FIN_MESSAGE_MAX];

	return fin_libpq_new(loop, &db, text, FIN_OPTS(fin_db_opts, .message = message)) < 0 &&
	       strstr(message, words);
}

TEST_F(pooled, a_bad_conninfo_is_explained)
{
	EXPECT_TRUE(is_explained("hots=db", "\"hots\""));
	EXPECT_TRUE(is_explained("host=a,b port=1,2,3", "one port"));
	EXPECT_TRUE(is_explained("service=ads", "PGSERVICE"));
	EXPECT_TRUE(is_explained("host=a port=99999", "from 1 to 65535"));
	EXPECT_TRUE(is_explained("host=a:5432", "port="));
}

TEST_F(pooled, no_explanation_shows_a_password)
{
	static const char *const texts[] = {
		"postgresql+psycopg2://app:secret@db/ads",
		"postgres://app:secret%zz@db/ads",
		"postgres://app:secret/x@db/ads",
		"postgres://app:x@secret@db/ads",
		"host=db password=two secret",
		"postgres://app:\"secret@[db/ads",
	};

	for (int i = 0; i < ARRAY_SIZE(texts); i++)
		EXPECT_TRUE(is_explained(texts[i], "") && !is_explained(texts[i], "secret"));
}

static const char *key_of(const char *text)
{
	MUST(fin_libpq_new(loop, &db, text, NULL));
	return fin_route_key(fin_db_route(db));
}

TEST_F(pooled, the_key_of_the_route_tells_settings_apart_and_hides_the_password)
{
	EXPECT_STRNE(key_of("user=a"), key_of("user=b"));
	EXPECT_STRNE(key_of("user=a"), key_of("user=a options=-csearch_path=other"));
	EXPECT_STREQ(key_of("user=a password=one"), key_of("user=a password=two"));
}

TEST_F(pooled, a_refused_login_has_the_words_of_the_server)
{
	admin("create user app password 'two words'");
	EXPECT_EQ(0, ask_through("%s user=app password='two words'", conninfo));
	EXPECT_STREQ("app", last.text);
	EXPECT_EQ(-ECONNREFUSED, ask_through("%s user=app password=wrong", conninfo));
	EXPECT_NE(NULL, strstr(last.message, "password authentication failed"));
}

/* A standby that takes no queries and has no primary never gets further than starting. */
TEST_F(pooled, a_server_that_is_starting_refuses_and_says_so)
{
	stop_server();
	file_write(in_cluster("standby.signal"), "", 0);
	start_postgres("hot_standby=off");
	EXPECT_EQ(-ECONNREFUSED, ASK(echo(db, &last, "early")));
	EXPECT_NE(NULL, strstr(last.message, "FATAL: the database system is "));
	MUST(unlink(in_cluster("standby.signal")));
}

/* Having found no standby, libpq closes its socket and starts again with a new one. */
TEST_F(pooled, libpq_may_change_its_socket_while_it_connects)
{
	EXPECT_EQ(0, ask_through("%s target_session_attrs=prefer-standby", conninfo));
}

TEST_F(pooled, a_parameter_may_be_null)
{
	EXPECT_EQ(0, ASK(fin_libpq_query(db, "select coalesce($1, $2)", 2,
					 (const char *[]){ NULL, "second" }, on_result, &last)));
	EXPECT_STREQ("second", last.text);
}

TEST_F(pooled, a_commit_that_fails_after_its_statement_is_an_error)
{
	admin("create table once (number int unique deferrable initially deferred)");
	EXPECT_EQ(-EREMOTEIO, ASK(run(db, &last, "insert into once values (1), (1) returning 1")));
	EXPECT_NE(NULL, strstr(last.message, "duplicate key"));
}

TEST_F(pooled, a_long_message_is_cut_between_characters)
{
	EXPECT_EQ(-EREMOTEIO,
		  ASK(run(db, &last, "do $$ begin raise '%', repeat('é', 200); end $$")));
	EXPECT_EQ(FIN_MESSAGE_MAX - 2, strlen(last.message));
}

static bool is_reused_after(const char *sql)
{
	struct fin_db *session = new_session();
	long connection = connection_of(session);

	ASK(run(session, &last, sql));
	fin_close(session);
	return connection == connection_of(db);
}

TEST_F(pooled, a_connection_is_reused_only_as_it_was_found)
{
	EXPECT_FALSE(is_reused_after("copy runs to stdout"));
	EXPECT_FALSE(is_reused_after("copy runs from stdin"));
	EXPECT_FALSE(is_reused_after("-- why\n/* a /* nested */ note */ SET\trole tester"));
	EXPECT_FALSE(is_reused_after("set localx.y = 1"));
	EXPECT_FALSE(is_reused_after("listen news"));
	EXPECT_FALSE(is_reused_after("Create Temp Table t ()"));
	EXPECT_TRUE(is_reused_after("set local work_mem = 64"));
	EXPECT_TRUE(is_reused_after("set nonsense = 1"));
	EXPECT_TRUE(is_reused_after("-- nothing"));
	EXPECT_EQ(-EINVAL, ASK(run(db, &last, "set work_mem = 64")));
	EXPECT_EQ(-EOPNOTSUPP, ASK(run(db, &last, "copy runs to stdout")));
}

/* The answer and the goodbye are read at once, and a lock on a temporary table delays the close. */
TEST_F(pooled, a_goodbye_that_follows_an_answer_keeps_the_connection_from_reuse)
{
	struct reply reply = { 0 };

	MUST(ASK(run(db, &last, "do $$ begin create temp table t (); end $$")));
	MUST(ASK(run(db, &last, "select pg_my_temp_schema()::regnamespace || '.t'")));
	send_to_gate(db, &reply);
	open_gate(1);
	while (!admin("select count(*) " POOLED " and state = 'idle'"))
		usleep(1000);
	admin("begin; lock %s", last.text);
	kill_connections();
	while (!count_at_gate())
		usleep(1000);
	EXPECT_EQ(0, await_reply(&reply));
	EXPECT_EQ(1, stats().closed[FIN_CLOSED_DISCARD]);
}

/* Pass one request on, and its whole answer back in records of the greatest size. */
static bool relay_exchange(SSL *ssl, int fd)
{
	static const char ready[] = "Z\0\0\0\5I";
	static char text[65536];
	int len = SSL_read(ssl, text, sizeof(text));

	if (len <= 0 || text[0] == 'X')
		return false;
	CHECK(write(fd, text, len) == len);
	for (len = 0; len < 6 || memcmp(text + len - 6, ready, 6) != 0;) {
		ssize_t got = read(fd, text + len, sizeof(text) - len);

		CHECK(got > 0);
		len += (int)got;
	}
	return SSL_write(ssl, text, len) == len;
}

/* A proxy that ends TLS in front of the server, for one connection. */
static void *relay_tls(void *listener)
{
	SSL_CTX *ctx = SSL_CTX_new(TLS_server_method());
	struct fin_addr addr;
	char text[32];
	int from, to;
	SSL *ssl;

	CHECK(SSL_CTX_use_certificate_chain_file(ctx, "server.pem"));
	CHECK(SSL_CTX_use_PrivateKey_file(ctx, "server.pem", SSL_FILETYPE_PEM));
	snprintf(text, sizeof(text), SERVER_HOST ":%d", port);
	MUST(fin_addr_parse(&addr, text));
	to = MUST(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	MUST(connect(to, &addr.sa, addr.len));
	CHECK(await_readable(*(int *)listener));
	from = MUST(accept(*(int *)listener, NULL, NULL));
	CHECK(recv(from, text, 8, MSG_WAITALL) == 8 && write(from, "S", 1) == 1);
	ssl = SSL_new(ctx);
	CHECK(SSL_set_fd(ssl, from) && SSL_accept(ssl) == 1);
	while (relay_exchange(ssl, to))
		continue;
	SSL_free(ssl);
	SSL_CTX_free(ctx);
	close(from);
	close(to);
	return NULL;
}

/* libpq has part of a row in its buffer, and so no room for all of the second and last record. */
TEST_F(pooled, the_end_of_an_answer_is_not_left_inside_tls)
{
	struct fin_addr addr;
	int listener = own(peer_listen(&addr, "127.0.0.1:0"));
	pthread_t thread;

	signal(SIGPIPE, SIG_IGN);
	make_certs();
	CHECK(!pthread_create(&thread, NULL, relay_tls, &listener));
	EXPECT_EQ(0, ask_through("host=localhost hostaddr=127.0.0.1 port=%d sslmode=verify-full "
				 "sslrootcert=ca.pem",
				 port_of(listener)));
	EXPECT_EQ(0, ASK(run(db, &last, "select repeat('x', 6400) from generate_series(1, 5)")));
	rig_close_loop();
	CHECK(!pthread_join(thread, NULL));
}

static void create_cluster(void)
{
	static const char rules[] = "local all tester trust\n"
				    "host all tester 127.0.0.0/8 trust\n"
				    "host all all 127.0.0.0/8 scram-sha-256\n";
	pid_t pid = MUST(fork());
	int status;

	if (!pid) {
		execl(script, script, "create", home, NULL);
		syscall(SYS_exit_group, 1);
	}
	status = exit_status(pid);
	CHECK(!status || status == NOT_FOUND);
	has_cluster = !status;
	if (has_cluster)
		file_write(in_cluster("pg_hba.conf"), rules, strlen(rules));
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	return remove(path);
}

static pid_t harness;

static void remove_cluster(void)
{
	if (getpid() == harness)
		MUST(nftw(home, remove_entry, 16, FTW_DEPTH | FTW_PHYS));
}

int main(int argc, char **argv)
{
	for (char **at = environ; *at;) {
		if (!strncmp(*at, "PG", 2))
			unsetenv(strndupa(*at, strcspn(*at, "=")));
		else
			at++;
	}
	setenv("PGUSER", "tester", 1);
	setenv("PGPASSWORD", "unused", 1);
	setenv("PGDATABASE", "postgres", 1);
	CHECK(realpath("postgres.sh", script) && mkdtemp(home));
	harness = getpid();
	atexit(remove_cluster);
	create_cluster();
	return test_harness_run(argc, argv);
}
