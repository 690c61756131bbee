// SPDX-License-Identifier: GPL-2.0
/* Connections that another library opens, reads and closes. */
#include "backend.h"
#include "library.h"

static struct fin_conn *leased;
static int peer;

#define USE_POOL(...)                                                                          \
	reopen_pool(FIN_OPTS(fin_pool_opts, .conn_hooks = CLIENT_HOOKS(.input = client_input), \
			     __VA_ARGS__))

static void record_conn(void *outcome, struct fin_conn *conn, int error)
{
	CHECK(!conn == !!error);
	leased = conn;
	record(outcome, error);
}

static ssize_t try_lease(void)
{
	return AWAIT(fin_conn_acquire(route, NULL, record_conn, &waited));
}

static struct fin_conn *lease(void)
{
	MUST(try_lease());
	return leased;
}

/* Its far end is in peer. */
static struct fin_conn *leave_idle(void)
{
	struct fin_conn *conn = lease();

	peer = backend_accept();
	fin_conn_release(conn);
	run_iterations(1);
	return conn;
}

TEST_F(pool, a_connection_is_reused_and_an_idle_one_keeps_no_loop_alive)
{
	struct fin_conn *conn;

	USE_POOL();
	conn = leave_idle();
	own(peer);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(conn, lease());
	EXPECT_TRUE(fin_conn_was_idle(conn));
	EXPECT_EQ(route, fin_conn_route(conn));
	EXPECT_STREQ(target, fin_conn_target(conn));
	EXPECT_EQ(1, library.opens);
}

TEST_F(pool, the_two_kinds_of_pool_do_not_mix)
{
	struct fin_pool *refused;

	EXPECT_EQ(-EINVAL, try_lease());
	USE_POOL();
	EXPECT_EQ(-EINVAL, start_acquire(route, &waited));
	EXPECT_EQ(-EINVAL, fin_pool_new(loop, &refused,
					FIN_OPTS(fin_pool_opts,
						 .conn_hooks = FIN_OPTS(fin_conn_hooks,
									.open = client_open))));
}

TEST_F(pool, a_fin_closes_it_and_the_owner_is_not_asked)
{
	USE_POOL();
	leave_idle();
	close(peer);
	RUN_UNTIL(library.closes);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_FIN));
	EXPECT_EQ(0, library.inputs);
}

TEST_F(pool, a_fin_that_the_loop_has_not_seen_keeps_it_from_being_leased)
{
	int fd;

	USE_POOL();
	fd = fd_of(leave_idle());
	close(peer);
	ASSERT_TRUE(await_readable(fd));
	EXPECT_FALSE(fin_conn_was_idle(lease()));
}

TEST_F(pool, the_kernel_reaps_it_while_the_process_is_stalled)
{
	int fd;

	USE_POOL();
	fd = fd_of(leave_idle());
	close(peer);
	EXPECT_TRUE(await_state(fd, strcmp(variant->watcher, "poll") ? TCP_CLOSE : TCP_CLOSE_WAIT));
}

TEST_F(pool, the_owner_judges_bytes_that_arrive_while_it_is_idle)
{
	struct fin_conn *conn;

	USE_POOL();
	conn = leave_idle();
	MUST(write(peer, "half a", 6));
	RUN_UNTIL(library.inputs == 1);
	EXPECT_EQ(1, stats().held_back);
	MUST(write(peer, " notice\n", 8));
	RUN_UNTIL(stats().available);

	MUST(write(peer, "just before a lease\n", 20));
	ASSERT_TRUE(await_readable(fd_of(conn)));
	RUN_UNTIL(library.inputs == 3);
	ASSERT_EQ(conn, lease());
	fin_conn_release(conn);

	MUST(write(own(peer), "goodbye!", 8));
	RUN_UNTIL(library.closes);
	EXPECT_EQ(1, closed_for(FIN_CLOSED_STRAY));
}

TEST_F(pool, a_fin_in_the_middle_of_a_message_closes_it)
{
	USE_POOL();
	leave_idle();
	MUST(write(peer, "half a", 6));
	RUN_UNTIL(library.inputs);
	close(peer);
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN));
}

static enum fin_verdict ignore_input(void *ctx, struct fin_conn *conn)
{
	return FIN_VERDICT_KEEP;
}

TEST_F(pool, bytes_that_no_hook_reads_evict_it)
{
	for (uint64_t has_hook = 0; has_hook < 2; has_hook++) {
		reopen_pool(FIN_OPTS(
			fin_pool_opts,
			.conn_hooks = CLIENT_HOOKS(.input = has_hook ? ignore_input : NULL)));
		leave_idle();
		MUST(write(own(peer), "?", 1));
		RUN_UNTIL(closed_for(FIN_CLOSED_STRAY));
	}
}

TEST_F(pool, every_open_is_followed_by_one_close_even_if_it_fails_or_is_given_up)
{
	USE_POOL(.connect_timeout_ns = FIN_SEC(1));
	library.refuses_one_in = 1;
	EXPECT_EQ(-EACCES, try_lease());
	close(backend_accept());
	backend_go_silent();
	EXPECT_EQ(-ETIMEDOUT,
		  fast_forward_to_end(fin_conn_acquire(route, NULL, record_conn, &waited)));
	RUN_UNTIL(library.closes == 2);
	MUST(fin_conn_acquire(route, NULL, NULL, NULL));
	RUN_UNTIL(library.opens == 3);
	rig_close_loop();
	EXPECT_EQ(3, library.closes);
}

TEST_F(pool, a_lease_outlasts_its_pool_and_ends_with_the_loop)
{
	struct fin_conn *released;

	USE_POOL();
	released = lease();
	lease();
	fin_close(pool);
	run_iterations(3);
	EXPECT_EQ(0, library.closes);
	EXPECT_EQ(NULL, fin_conn_route(released));
	fin_conn_release(released);
	RUN_UNTIL(library.closes);
	rig_close_loop();
	EXPECT_EQ(2, library.closes);
}

/* The library closes its socket, and a connection of someone else's gets the number. */
static int lose_socket(struct fin_conn *conn, int pair[2])
{
	struct client *client = fin_conn_object(conn);
	int number = client->fd;

	peer_pair(pair, "127.0.0.1:0");
	MUST(dup2(own(pair[0]), number));
	client->fd = -1;
	own(pair[1]);
	return own(number);
}

TEST_F(pool, a_socket_that_was_closed_during_a_lease_is_not_kept)
{
	int pair[2];

	USE_POOL();
	lose_socket(lease(), pair);
	fin_conn_release(leased);
	EXPECT_EQ(0, stats().available);
	RUN_UNTIL(library.closes);
}

TEST_F(pool, the_next_owner_of_an_overdue_leases_number_is_not_shut_down)
{
	int pair[2], number;

	USE_POOL(.lease_timeout_ns = FIN_MS(50));
	number = lose_socket(lease(), pair);
	MUST(shutdown(pair[1], SHUT_WR));
	FAST_FORWARD_UNTIL(stats().reclaimed);
	EXPECT_EQ(1, send(number, "x", 1, MSG_NOSIGNAL));
}

static void note_overdue(void *ctx, struct fin_conn *conn, const char *label)
{
	CHECK(conn == leased && !strcmp(label, "report"));
	count_call(ctx);
}

TEST_F(pool, a_leaked_lease_gives_up_its_slot_and_keeps_its_bytes)
{
	struct outcome overdue = { 0 };
	struct fin_conn *leak;
	char bytes[8];

	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 1, .lease_timeout_ns = FIN_MS(5),
			     .ctx = &overdue, .conn_hooks = CLIENT_HOOKS(.overdue = note_overdue)));
	MUST(AWAIT(fin_conn_acquire(route, FIN_OPTS(fin_acquire_opts, .label = "report"),
				    record_conn, &waited)));
	leak = leased;
	peer = backend_accept();
	MUST(write(peer, "rows", 4));
	close(peer);
	ASSERT_TRUE(await_state(fd_of(leak), TCP_CLOSE_WAIT));
	advance_clock(FIN_MS(5));
	fin_conn_release(lease());
	EXPECT_EQ(1, overdue.calls);
	EXPECT_TRUE(await_state(fd_of(leak), TCP_CLOSE));
	EXPECT_EQ(4, read(fd_of(leak), bytes, sizeof(bytes)));
	EXPECT_EQ(0, library.closes);
	fin_conn_release(leak);
	RUN_UNTIL(library.closes);
}

TEST_F(pool, a_lost_connection_frees_its_slot_and_stays_its_holders)
{
	struct fin_conn *lost;

	USE_POOL(.max_total = 1);
	lost = lease();
	own(backend_accept());
	fin_conn_lost(lost);
	fin_conn_lost(leave_idle());
	own(peer);
	RUN_UNTIL(library.closes == 1);
	fin_conn_release(lost);
	RUN_UNTIL(library.closes == 2);
	EXPECT_EQ(2, closed_for(FIN_CLOSED_DISCARD));
}

TEST_F(pool, the_library_can_have_a_poller_of_its_own_on_the_socket)
{
	struct fin_poller *poller;
	struct outcome seen = { 0 };

	USE_POOL();
	MUST(fin_poller_new(loop, &poller, record, &seen));
	MUST(fin_poller_start(poller, fd_of(leave_idle()), POLLIN));
	run_iterations(1);
	MUST(write(peer, "half a", 6));
	RUN_UNTIL(library.inputs);
	fin_close(poller);
	close(peer);
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN));
}

TEST_F(pool, the_peers_timeout_is_learned)
{
	learning = true;
	USE_POOL();
	for (int i = 0; i < 3; i++) {
		leave_idle();
		time_out_idle(peer, FIN_MS(5));
	}
	EXPECT_NE(FIN_NEVER, stats().learned_timeout_ns);
}

TEST_HARNESS_MAIN
