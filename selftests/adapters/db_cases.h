/* SPDX-License-Identifier: GPL-2.0 */
/* What has to hold of pooled queries, whatever the database. Each of the two programs runs these. */
#ifndef SELFTESTS_DB_CASES_H
#define SELFTESTS_DB_CASES_H

#include <pthread.h>

#include "db_rig.h"
#include "frozen_clock.h"

/* Queries and their connections. */

TEST_F(pooled, a_parameter_stays_data_and_is_copied_at_the_call)
{
	const char *original = "'); x --\r\nPING %s $2";
	struct reply reply = { 0 };
	char *text = strdup(original);

	MUST(echo(db, &reply, text));
	memset(text, 'x', strlen(text));
	free(text);
	ASSERT_EQ(0, await_reply(&reply));
	EXPECT_STREQ(original, reply.text);
}

TEST_F(pooled, a_request_and_its_answer_may_exceed_the_socket_buffers)
{
	static char text[(8 << 20) + 1];

	memset(text, 'x', sizeof(text) - 1);
	ASSERT_EQ(0, ASK(echo(db, &last, text)));
	EXPECT_EQ(sizeof(text) - 1, last.len);
	EXPECT_EQ(1, stats().available);
}

TEST_F(pooled, an_error_from_the_server_keeps_the_connection)
{
	long connection = connection_of(db);

	EXPECT_EQ(-EREMOTEIO, ASK(be_rejected(db, &last)));
	EXPECT_EQ(FIN_DB_ANSWERED, last.fate);
	EXPECT_NE(NULL, strstr(last.message, REJECTION));
	EXPECT_EQ(connection, connection_of(db));
	run_to_end();
}

TEST_F(pooled, the_deadline_covers_the_wait_for_a_connection)
{
	struct reply reply = { 0 };

	reopen_db(POOL_OPTS(.max_per_route = 1), 0);
	connection_of(new_session());
	fin_op_deadline(loop, MUST(count(db, &reply, 1)), FIN_MS(1));
	EXPECT_EQ(-ETIME, await_reply(&reply));
	EXPECT_EQ(FIN_DB_NOT_SENT, reply.fate);
	EXPECT_NE(NULL, strstr(reply.message, "while waiting for a connection"));
	EXPECT_EQ(1, stats().timed_out);
}

TEST_F(pooled, each_query_starts_with_the_timeout_of_the_options)
{
	db = open_db(loop, FIN_OPTS(fin_db_opts, .timeout_ns = FIN_MS(5)));
	EXPECT_EQ(-ETIME, ASK(wait_at_gate(new_session(), &last)));
}

TEST_F(pooled, a_long_deadline_lets_a_query_wait_as_long_for_a_connection)
{
	struct reply reply = { 0 };
	struct fin_db *session;

	reopen_db(POOL_OPTS(.max_per_route = 1), 0);
	session = new_session();
	connection_of(session);
	fin_op_deadline(loop, MUST(count(db, &reply, 1)), FIN_SEC(1000));
	skew_ns += FIN_SEC(40);
	run_iterations(3);
	fin_close(session);
	EXPECT_EQ(0, await_reply(&reply));
}

/* A request that meets a closed connection. */

static void break_socket(int fd)
{
	MUST(shutdown(fd, SHUT_WR));
}

static void have_server_close(int fd)
{
	kill_connections();
	CHECK(await_state(fd, TCP_CLOSE_WAIT));
}

/* The write fails with EPIPE, so this also shows that there is no SIGPIPE. */
TEST_F(pooled, a_query_that_was_not_sent_goes_on_another_connection)
{
	signal(SIGPIPE, SIG_DFL);
	connection_of(db);
	before_next_send = break_socket;
	EXPECT_EQ(0, ASK(count(db, &last, 1)));
	EXPECT_EQ(2, stats().opened);
	EXPECT_EQ(1, runs_of(1));
}

/* This spares the sends of a login. libpq's farewell may come here with a socket that is broken. */
static void break_socket_if_leased(int fd)
{
	if (stats().leased)
		shutdown(fd, SHUT_WR);
	before_next_send = break_socket_if_leased;
}

TEST_F(pooled, a_query_is_tried_on_two_connections_at_most)
{
	connection_of(db);
	before_next_send = break_socket_if_leased;
	EXPECT_EQ(-FIN_EHANGUP, ASK(count(db, &last, 1)));
	before_next_send = NULL;
	EXPECT_EQ(FIN_DB_NOT_SENT, last.fate);
	EXPECT_EQ(2, stats().opened);
}

TEST_F(pooled, an_unread_query_is_reported_and_not_repeated)
{
	connection_of(db);
	before_next_send = have_server_close;
	EXPECT_EQ(-FIN_EHANGUP, ASK(count(db, &last, 1)));
	EXPECT_EQ(FIN_DB_UNREAD, last.fate);
	EXPECT_EQ(1, stats().unread);
	EXPECT_EQ(0, runs_of(1));
}

TEST_F(pooled, an_unread_query_is_repeated_if_it_or_its_pool_asks)
{
	connection_of(db);
	before_next_send = have_server_close;
	EXPECT_EQ(0, ASK(fin_db_retry_unread(db, count(db, &last, 1))));
	EXPECT_EQ(1, stats().unread);

	reopen_db(USUAL_POOL, FIN_DB_RETRY_UNREAD);
	connection_of(db);
	before_next_send = have_server_close;
	EXPECT_EQ(0, ASK(count(db, &last, 2)));
	EXPECT_EQ(1, stats().unread);
	EXPECT_EQ(1, runs_of(1));
	EXPECT_EQ(1, runs_of(2));
}

TEST_F(pooled, a_close_while_idle_fails_no_query_and_leaves_no_close_wait)
{
	connection_of(db);
	kill_connections();
	while (!count_close_waits())
		usleep(1000);
	EXPECT_EQ(0, ASK(count(db, &last, 1)));
	EXPECT_EQ(0, stats().reused);
	kill_connections();
	RUN_UNTIL(!stats().available);
	POLL_UNTIL(!count_close_waits());
}

static fin_op send_to_gate(struct fin_db *on, struct reply *reply)
{
	int before = count_at_gate();
	fin_op op = MUST(wait_at_gate(on, reply));

	POLL_UNTIL(count_at_gate() > before);
	return op;
}

TEST_F(pooled, a_query_that_the_server_has_read_is_never_repeated)
{
	struct reply reply = { 0 };

	reopen_db(USUAL_POOL, FIN_DB_RETRY_UNREAD);
	send_to_gate(db, &reply);
	kill_connections();
	EXPECT_EQ(-FIN_EHANGUP, await_reply(&reply));
	EXPECT_EQ(FIN_DB_UNKNOWN, reply.fate);
	EXPECT_NE(NULL, strstr(reply.message, GOODBYE));
	EXPECT_EQ(1, stats().opened);
}

TEST_F(pooled, a_kernel_that_counts_no_bytes_gets_no_query_repeated)
{
	struct reply reply = { 0 };

	hides_byte_counts = true;
	send_to_gate(db, &reply);
	kill_connections();
	RUN_UNTIL(reply.calls || stats().opened > 1);
	EXPECT_EQ(FIN_DB_UNKNOWN, reply.fate);
	rig_close_loop();
}

/* Deadlines and cancels. */

static void miss_deadline(void)
{
	struct reply reply = { 0 };

	fin_op_deadline(loop, send_to_gate(db, &reply), 0);
	CHECK(await_reply(&reply) == -ETIME && reply.fate == FIN_DB_UNKNOWN);
}

TEST_F(pooled, a_late_answer_keeps_its_connection_and_no_loop_alive)
{
	long connection = connection_of(db);

	miss_deadline();
	run_to_end();
	EXPECT_EQ(1, stats().leased);
	open_gate(1000);
	RUN_UNTIL(stats().available == 1);
	EXPECT_EQ(connection, connection_of(db));
}

TEST_F(pooled, a_long_late_answer_closes_its_connection)
{
	miss_deadline();
	open_gate(FINLOOP_MAX_LATE_BYTES + 1);
	/* libpq could otherwise take it in one call, as it arrives. */
	while (count_unread_bytes() < FINLOOP_MAX_LATE_BYTES * 2 / 3)
		usleep(1000);
	RUN_UNTIL(!stats().leased);
	EXPECT_EQ(1, stats().closed[FIN_CLOSED_DISCARD]);
}

TEST_F(pooled, the_server_gives_up_a_query_that_stays_late)
{
	reopen_db(POOL_OPTS(.late_timeout_ns = FIN_MS(5)), 0);
	miss_deadline();
	RUN_UNTIL(stats().closed[FIN_CLOSED_DISCARD]);
	POLL_UNTIL(!count_at_gate());
}

TEST_F(pooled, a_cancel_closes_the_connection_and_the_server_gives_up)
{
	struct reply reply = { 0 };

	fin_op_cancel(loop, send_to_gate(db, &reply));
	EXPECT_EQ(-ECANCELED, await_reply(&reply));
	EXPECT_EQ(1, stats().closed[FIN_CLOSED_DISCARD]);
	POLL_UNTIL(!count_at_gate());
}

TEST_F(pooled, with_one_answer_in_five_late_by_20_ms_nearly_all_leases_reuse)
{
	while (stats().late < 50) {
		for (int i = 0; i < 4; i++) {
			ASSERT_EQ(0, ASK(echo(db, &last, "prompt")));
			ASSERT_STREQ("prompt", last.text);
		}
		/* A stalled server would otherwise use up the share for late answers. */
		RUN_UNTIL(stats().leased < LIMIT / 2);
		ASK(fin_op_deadline(loop, answer_after_25_ms(db, &last), FIN_MS(5)));
	}
	TH_LOG("%lu leases reused a connection, and %lu were opened", stats().reused,
	       stats().opened);
	EXPECT_GE(stats().reused * 100, (stats().reused + stats().opened) * 95);
}

TEST_F(pooled, a_backend_is_left_out_for_missed_deadlines_until_it_answers)
{
	miss_deadline();
	EXPECT_EQ(0, ASK(echo(db, &last, "in time")));
	miss_deadline();
	EXPECT_EQ(0, stats().reported);
	miss_deadline();
	EXPECT_EQ(1, stats().reported);
	EXPECT_EQ(0, ASK(echo(db, &last, "in time")));
	EXPECT_EQ(0, stats().failing);
}

/* Sessions. */

TEST_F(pooled, a_transaction_keeps_its_lease_and_then_frees_it_for_reuse)
{
	struct fin_db *session = new_session();
	long connection = connection_of(session);
	struct reply replies[2] = { 0 };

	MUST(begin(session, &replies[0]));
	MUST(count(session, &replies[1], 1));
	ASSERT_EQ(0, await_reply(&replies[1]));
	EXPECT_NE(connection, connection_of(db));
	EXPECT_EQ(0, runs_of(1));
	EXPECT_EQ(0, ASK(commit(session, &last)));
	EXPECT_EQ(1, runs_of(1));
	fin_close(session);
	EXPECT_EQ(connection, connection_of(db));
}

/* The one connection that was opened takes a query outside any transaction. */
static void check_rolled_back(void)
{
	RUN_UNTIL(!stats().leased);
	MUST(ASK(count(db, &last, 2)));
	CHECK(runs_of(2) == 1 && runs_of(1) == 0 && stats().opened == 1);
}

TEST_F(pooled, a_transaction_that_its_session_leaves_open_is_rolled_back)
{
	struct fin_db *session = new_session();

	MUST(ASK(begin(session, &last)));
	MUST(ASK(count(session, &last, 1)));
	fin_close(session);
	EXPECT_EQ(0, stats().available);
	check_rolled_back();
}

TEST_F(pooled, a_transaction_needs_a_session)
{
	EXPECT_EQ(-EINVAL, ASK(begin(db, &last)));
	EXPECT_NE(NULL, strstr(last.message, "needs a session"));
	check_rolled_back();
}

TEST_F(pooled, with_no_time_to_roll_back_a_transaction_closes_its_connection)
{
	reopen_db(POOL_OPTS(.late_timeout_ns = FIN_NEVER), 0);
	EXPECT_EQ(-EINVAL, ASK(begin(db, &last)));
	EXPECT_EQ(1, stats().closed[FIN_CLOSED_DISCARD]);
}

TEST_F(pooled, a_commit_after_an_error_is_an_error)
{
	struct fin_db *session = new_session();

	MUST(ASK(begin(session, &last)));
	MUST(ASK(count(session, &last, 1)));
	EXPECT_EQ(-EREMOTEIO, ASK(be_rejected(session, &last)));
	EXPECT_EQ(-EREMOTEIO, ASK(commit(session, &last)));
	fin_close(session);
	check_rolled_back();
}

static void check_order(struct reply *reply)
{
	CHECK(reply[-1].calls);
}

TEST_F(pooled, a_deadline_on_the_last_query_of_a_session_ends_them_all_in_order)
{
	for (int is_running = 0; is_running < 2; is_running++) {
		struct reply replies[3] = { [1].then = check_order, [2].then = check_order };
		struct fin_db *session = new_session();

		if (is_running)
			send_to_gate(session, &replies[0]);
		else
			MUST(wait_at_gate(session, &replies[0]));
		MUST(count(session, &replies[1], 1));
		fin_op_deadline(loop, MUST(count(session, &replies[2], 1)), 0);
		EXPECT_EQ(-ETIME, await_reply(&replies[2]));
		EXPECT_EQ(-ETIME, replies[0].code);
		EXPECT_EQ(FIN_DB_NOT_SENT, replies[1].fate);
	}
}

/* The server stands still from before the query is sent until after its deadline. */
static void miss_deadline_with(fin_op (*ask)(struct fin_db *on, struct reply *reply),
			       struct fin_db *on)
{
	struct reply reply = { 0 };
	fin_op op;

	freeze_server();
	op = MUST(ask(on, &reply));
	RUN_UNTIL(stats().leased);
	fin_op_deadline(loop, op, 0);
	CHECK(await_reply(&reply) == -ETIME && reply.fate == FIN_DB_UNKNOWN);
	thaw_server();
	RUN_UNTIL(!stats().leased);
}

TEST_F(pooled, a_transaction_that_a_late_answer_opens_is_rolled_back)
{
	connection_of(db);
	miss_deadline_with(begin, db);
	EXPECT_EQ(1, stats().late);
	check_rolled_back();
}

TEST_F(pooled, a_missed_deadline_within_a_transaction_keeps_the_connection)
{
	struct fin_db *session = new_session();

	MUST(ASK(begin(session, &last)));
	MUST(ASK(count(session, &last, 1)));
	miss_deadline_with(identify, session);
	EXPECT_EQ(-ENOTCONN, commit(session, &last));
	check_rolled_back();
}

static fin_op echo_much(struct fin_db *on, struct reply *reply)
{
	static char text[16 << 20];

	return echo(on, reply, memset(text, 'x', sizeof(text) - 1));
}

/* The rest of the request is freed with its query. */
TEST_F(pooled, no_late_answer_is_awaited_for_a_request_that_is_partly_sent)
{
	connection_of(db);
	miss_deadline_with(echo_much, db);
	EXPECT_EQ(0, stats().late);
	EXPECT_EQ(1, stats().closed[FIN_CLOSED_DISCARD]);
}

static struct fin_db *retrying;

static void count_two(struct reply *reply)
{
	MUST(count(retrying, reply + 2, 2));
}

TEST_F(pooled, an_error_in_a_session_skips_the_queries_that_wait_but_not_later_ones)
{
	struct reply replies[3] = { { .then = count_two } };

	retrying = new_session();
	MUST(be_rejected(retrying, &replies[0]));
	MUST(count(retrying, &replies[1], 1));
	EXPECT_EQ(0, await_reply(&replies[2]));
	EXPECT_EQ(-ECANCELED, replies[1].code);
	EXPECT_EQ(FIN_DB_NOT_SENT, replies[1].fate);
	EXPECT_EQ(0, runs_of(1));
	EXPECT_EQ(1, runs_of(2));
}

TEST_F(pooled, a_session_never_moves_to_another_connection)
{
	struct fin_db *session = new_session();

	MUST(ASK(begin(session, &last)));
	before_next_send = break_socket;
	EXPECT_EQ(-FIN_EHANGUP, ASK(count(session, &last, 1)));
	EXPECT_EQ(FIN_DB_NOT_SENT, last.fate);
	EXPECT_EQ(-ENOTCONN, commit(session, &last));
	EXPECT_EQ(1, stats().opened);
}

TEST_F(pooled, a_session_does_not_commit_without_a_query_that_was_cancelled_or_refused)
{
	struct fin_db *session = new_session();
	struct reply replies[3] = { 0 };

	MUST(begin(session, &replies[0]));
	fin_op_cancel(loop, MUST(count(session, &replies[1], 1)));
	MUST(commit(session, &replies[2]));
	EXPECT_EQ(-ECANCELED, await_reply(&replies[0]));
	EXPECT_EQ(-ECANCELED, await_reply(&replies[2]));

	session = new_session();
	EXPECT_EQ(-EINVAL, be_malformed(session));
	EXPECT_EQ(-ENOTCONN, commit(session, &last));
}

/* A server in trouble. Each query has a number, which is its index here. */

#define MAX_COUNTED 4096

static struct reply counted[MAX_COUNTED];
static int nr_counted, nr_ended, nr_served;
static int load_left; /* How many more queries their callbacks may start. */

static void check_counts(void)
{
	for (int i = 0; i < nr_counted; i++) {
		int runs = runs_of(i);

		CHECK(counted[i].calls == 1 && runs <= 1);
		if (counted[i].fate != FIN_DB_UNKNOWN)
			CHECK(runs == !counted[i].code);
	}
	POLL_UNTIL(!count_close_waits());
}

static void count_next(void);

static void keep_loading(struct reply *reply)
{
	nr_ended++;
	nr_served += !reply->code;
	if (!reply->code && load_left-- > 0)
		count_next();
}

static void count_next(void)
{
	CHECK(nr_counted < MAX_COUNTED);
	counted[nr_counted].then = keep_loading;
	MUST(count(db, &counted[nr_counted], nr_counted));
	nr_counted++;
}

/* Keep more queries in flight than there are connections, until @more have been served. */
static void load_for(int more)
{
	int goal = nr_served + more;

	load_left = 2 * more;
	while (nr_served < goal) {
		while (nr_counted - nr_ended < 2 * LIMIT)
			count_next();
		RUN_UNTIL(nr_served >= goal || nr_ended == nr_counted);
	}
}

static void end_load(void)
{
	load_left = 0;
	RUN_UNTIL(nr_ended == nr_counted);
}

/* Until the pool's next trial, a query may fail at once with an earlier refusal. NULL is success. */
static void ask_until(const char *words)
{
	uint64_t deadline_ns = fin_now() + WAIT_LIMIT_NS;

	for (;;) {
		ASK(echo(db, &last, "again"));
		if (words ? !!strstr(last.message, words) : !last.code)
			return;
		CHECK(fin_now() < deadline_ns);
		run_for(FIN_MS(5));
	}
}

TEST_F(pooled, it_survives_connections_that_are_killed_under_load)
{
	reopen_db(USUAL_POOL, FIN_DB_RETRY_UNREAD);
	for (int round = 0; round < 4 || nr_served == nr_ended; round++) {
		load_for(40);
		kill_connections();
		end_load();
		ask_until(NULL);
	}
	check_counts();
}

TEST_F(pooled, it_survives_a_restart_under_load)
{
	load_for(40);
	stop_server();
	end_load();
	RUN_UNTIL(!stats().available && !stats().connecting);
	POLL_UNTIL(!count_close_waits());
	ask_until("Connection refused");
	EXPECT_EQ(-ECONNREFUSED, last.code);
	EXPECT_EQ(FIN_DB_NOT_SENT, last.fate);
	ASSERT_TRUE(start_server());
	ask_until(NULL);
	load_for(40);
	end_load();
	check_counts();
}

TEST_F(pooled, it_survives_a_frozen_server)
{
	struct reply *sent = &counted[0], *connecting = &counted[1];
	fin_op ops[2];

	reopen_db(POOL_OPTS(.late_timeout_ns = FIN_MS(5)), FIN_DB_RETRY_UNREAD);
	connection_of(db);
	freeze_server();
	for (; nr_counted < 2; nr_counted++)
		ops[nr_counted] = MUST(count(db, &counted[nr_counted], nr_counted));
	RUN_UNTIL(stats().leased && stats().connecting);
	for (int i = 0; i < 2; i++)
		fin_op_deadline(loop, ops[i], FIN_MS(10));
	EXPECT_EQ(-ETIME, await_reply(sent));
	EXPECT_EQ(FIN_DB_UNKNOWN, sent->fate);
	EXPECT_EQ(-ETIME, await_reply(connecting));
	EXPECT_EQ(FIN_DB_NOT_SENT, connecting->fate);
	run_to_end();
	RUN_UNTIL(!stats().leased);
	thaw_server();
	ask_until(NULL);
	check_counts();
}

/* An interruption at every step of a query, and of a transaction beside it. */

static fin_op started[4];

static void cancel_all(void)
{
	for (int i = 0; i < 4; i++)
		fin_op_cancel(loop, started[i]);
}

static void time_all_out(void)
{
	for (int i = 0; i < 4; i++)
		fin_op_deadline(loop, started[i], 0);
}

static void close_db(void)
{
	fin_close(db);
	db = NULL;
}

static void close_pool(void)
{
	fin_close(fin_db_pool(db));
	db = NULL;
}

static void close_loop(void)
{
	rig_reopen(NULL);
	db = NULL;
}

/* Returns false once the interruption comes too late for both. */
static bool interrupt_after(int steps, void (*interrupt)(void))
{
	struct reply *plain = &counted[nr_counted], *committed = plain + 1, others[2] = { 0 };
	struct fin_db *session;
	bool is_in_time;

	reopen_db(USUAL_POOL, FIN_DB_RETRY_UNREAD);
	session = new_session();
	started[0] = MUST(count(db, plain, nr_counted++));
	started[1] = MUST(begin(session, &others[0]));
	started[2] = MUST(count(session, &others[1], nr_counted++));
	started[3] = MUST(commit(session, committed));
	RUN_UNTIL(!steps-- || (plain->calls && committed->calls));
	is_in_time = !plain->calls || !committed->calls;
	interrupt();
	RUN_UNTIL(plain->calls && others[0].calls && others[1].calls && committed->calls);
	if (db) {
		MUST(ASK(echo(db, &last, "unharmed")));
		CHECK(!strcmp(last.text, "unharmed"));
	}
	return is_in_time;
}

static void interrupt_at_every_step(void (*interrupt)(void))
{
	for (int steps = 0; interrupt_after(steps, interrupt); steps++)
		continue;
	CHECK(counted[0].code && !counted[nr_counted - 1].code);
	check_counts();
}

TEST_F(pooled, it_survives_a_cancel_at_every_step)
{
	interrupt_at_every_step(cancel_all);
}

TEST_F(pooled, it_survives_a_deadline_at_every_step)
{
	interrupt_at_every_step(time_all_out);
}

TEST_F(pooled, the_database_may_be_closed_at_every_step)
{
	interrupt_at_every_step(close_db);
}

TEST_F(pooled, the_pool_may_be_closed_at_every_step)
{
	interrupt_at_every_step(close_pool);
}

TEST_F(pooled, the_loop_may_be_closed_at_every_step)
{
	interrupt_at_every_step(close_loop);
}

TEST_F(pooled, the_loop_may_be_closed_at_every_step_after_a_loss)
{
	bool is_in_time = true;

	for (int steps = 0; is_in_time; steps++) {
		struct reply *reply = &counted[nr_counted];
		int left = steps;

		reopen_db(USUAL_POOL, FIN_DB_RETRY_UNREAD);
		connection_of(db);
		before_next_send = have_server_close;
		MUST(count(db, reply, nr_counted++));
		RUN_UNTIL(!before_next_send);
		RUN_UNTIL(!left-- || reply->calls);
		is_in_time = !reply->calls;
		close_loop();
	}
	check_counts();
}

TEST_F(pooled, a_late_answer_may_outlast_its_database_and_its_loop)
{
	miss_deadline();
	close_db();
	run_to_end();
	open_gate(1);
	close_loop();
}

TEST_F(pooled, a_drain_lets_queries_end_and_closes_the_database)
{
	struct outcome closed = { 0 };
	struct reply reply = { 0 };

	fin_on_close(db, count_call, &closed);
	MUST(count(db, &reply, 1));
	MUST(fin_pool_drain(fin_db_pool(db), NULL, NULL));
	EXPECT_EQ(-FIN_ECLOSED, ASK(count(db, &last, 2)));
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(1, reply.calls);
	EXPECT_EQ(0, reply.code);
}

TEST_F(pooled, any_allocation_may_fail)
{
	bool has_failed = true;

	for (size_t nth = 1; has_failed; nth++) {
		struct reply reply = { 0 };
		fin_op op;

		reopen_db(USUAL_POOL, 0);
		failing_allocation = allocations + nth;
		op = echo(db, &reply, "text");
		if (op > 0)
			op = await_reply(&reply);
		has_failed = allocations >= failing_allocation;
		failing_allocation = 0;
		EXPECT_TRUE(!op || (has_failed && op == -ENOMEM));
		EXPECT_EQ(0, ASK(echo(db, &last, "text")));
	}
}

/* Several loops, each on a thread of its own, with one share. */

#define LOOPS	     4
#define SHARED_LIMIT 2
#define TURNS	     50

struct worker {
	struct reply reply;
	struct fin_pool_share *share;
	struct fin_db *db;
	long connections[TURNS];
	int turn;
	uint64_t moved;
};

static int nr_finished;

static void take_turn(struct reply *reply)
{
	struct worker *worker = (struct worker *)reply;

	MUST(reply->code);
	if (reply->calls)
		worker->connections[worker->turn++] = strtol(reply->text, NULL, 10);
	reply->calls = 0;
	if (worker->turn < TURNS)
		MUST(identify(worker->db, reply));
	else
		__atomic_add_fetch(&nr_finished, 1, __ATOMIC_SEQ_CST);
}

/* A loop runs on after its own queries, to hand its connections over. */
static void *work(void *ctx)
{
	struct fin_pool_stats own_stats = { .size = sizeof(own_stats) };
	struct worker *worker = ctx;
	struct fin_timer *tick;
	struct fin_loop *own_loop;

	MUST(fin_loop_new(&own_loop, NULL));
	MUST(fin_timer_new(own_loop, &tick, NULL, NULL));
	fin_timer_start(tick, 0, FIN_MS(5));
	worker->db = open_db(own_loop,
			     FIN_OPTS(fin_db_opts, .pool = POOL_OPTS(.share = worker->share)));
	worker->reply.then = take_turn;
	take_turn(&worker->reply);
	while (__atomic_load_n(&nr_finished, __ATOMIC_SEQ_CST) < LOOPS)
		MUST(fin_loop_run(own_loop, FIN_RUN_ONCE));
	fin_pool_get_stats(fin_db_pool(worker->db), &own_stats);
	worker->moved = own_stats.moved;
	MUST(fin_loop_close(own_loop));
	return NULL;
}

/* Add the worker's connections to those that are known, and return how many there are then. */
static int note_connections(const struct worker *worker, long *known, int nr_known)
{
	for (int turn = 0; turn < TURNS; turn++) {
		int at = 0;

		while (at < nr_known && known[at] != worker->connections[turn])
			at++;
		known[at] = worker->connections[turn];
		nr_known += at == nr_known;
	}
	return nr_known;
}

/* Returns whether the same few connections have served all the loops. */
static bool passes_connections_around(void)
{
	struct worker workers[LOOPS] = { 0 };
	struct fin_pool_share *share;
	long known[LOOPS * TURNS];
	pthread_t threads[LOOPS];
	uint64_t moved = 0;
	int nr_known = 0;

	nr_finished = 0;
	MUST(fin_pool_share_new(&share, 0, SHARED_LIMIT));
	for (int i = 0; i < LOOPS; i++) {
		workers[i].share = share;
		CHECK(!pthread_create(&threads[i], NULL, work, &workers[i]));
	}
	for (int i = 0; i < LOOPS; i++) {
		CHECK(!pthread_join(threads[i], NULL));
		nr_known = note_connections(&workers[i], known, nr_known);
		moved += workers[i].moved;
	}
	fin_pool_share_free(share);
	return nr_known <= SHARED_LIMIT && moved >= LOOPS - SHARED_LIMIT;
}

/* If the scheduler stalls a loop for 10 ms, the others rightly replace its idle connections. */
TEST_F(pooled, loops_that_share_a_limit_pass_their_connections_around)
{
	int tries = 20;

	while (tries && !passes_connections_around())
		tries--;
	EXPECT_NE(0, tries);
}

#endif
