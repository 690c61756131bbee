// SPDX-License-Identifier: GPL-2.0
/* Pools on several loops that share their limits, and what they learn. */
#include <dlfcn.h>
#include <sys/wait.h>

#include "pool/pool.h"

#include "nodes.h"
#include "private_port.h"

#define LIMIT 32

static struct caller callers[2 * LIMIT];

static void take(struct caller *caller, int node, int route)
{
	start(caller, node, route);
	RUN_NODES_UNTIL(!caller->op);
	MUST(caller->error);
}

static int count_leases(void)
{
	int count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(callers); i++)
		count += !!callers[i].lease;
	return count;
}

static void release_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(callers); i++) {
		if (callers[i].lease)
			release(&callers[i]);
	}
	run_nodes(4);
}

static void leave_idle(int count, int node, int route)
{
	for (int i = 0; i < count; i++)
		take(&callers[i], node, route);
	release_all();
}

static void start_many(int count, int node, int route)
{
	for (int i = 0; i < count; i++)
		start(&callers[i], node, route);
}

/* Let time pass in steps, as it does for loops that wait. Returns how much it took. */
static uint64_t time_until_leases(int count)
{
	uint64_t span_ns = 0;

	for (run_nodes(200); count_leases() < count; span_ns += FIN_MS(1))
		pass_time(FIN_MS(1));
	return span_ns;
}

TEST_F(pool, any_loop_can_hold_the_whole_limit_and_all_together_no_more)
{
	OPEN_NODES(NR_NODES, 0, LIMIT);
	for (int i = 0; i < LIMIT; i++)
		take(&callers[i], i % NR_NODES, 0);
	for (int node = 0; node < NR_NODES; node++) {
		release_all();
		start_many(LIMIT, node, 0);
		RUN_NODES_UNTIL(count_leases() == LIMIT);
		start(&callers[LIMIT], (node + 1) % NR_NODES, 0);
		pass_time(FIN_MS(100));
		ASSERT_EQ(LIMIT, count_leases());
		ASSERT_EQ(LIMIT, count_peers());
		fin_op_cancel(callers[LIMIT].node->loop, callers[LIMIT].op);
	}
	EXPECT_EQ(kind == FIXED, nr_accepted > LIMIT);
	EXPECT_EQ(kind == FIXED, !SUM(moved));
}

static void check_echo(const struct caller *caller)
{
	struct sink sink = { 0 };

	if (kind != STREAMS) {
		MUST(write(caller->fd, "ping", 4));
		CHECK(peer_receives(peers[0], "ping"));
		return;
	}
	MUST(fin_stream_write(caller->lease, "ping", 4, NULL, NULL));
	MUST(fin_stream_read(caller->lease, collect, &sink));
	RUN_NODES_UNTIL(is_readable(peers[0]));
	CHECK(peer_receives(peers[0], "ping"));
	MUST(write(peers[0], "pong", 4));
	RUN_NODES_UNTIL(sink.len == 4);
	CHECK(!memcmp(sink.text, "pong", 4));
	fin_stream_pause(caller->lease);
}

TEST_F(pool, a_connection_works_on_each_loop_that_it_moves_to_and_is_reaped_there)
{
	close(listener);
	listen_on(private_address("127.0.0.1"));
	OPEN_NODES(3, 0, 1);
	for (int i = 0; i < 7; i++) {
		take(&callers[0], i % 3, 0);
		RUN_NODES_UNTIL(count_peers() == 1 && nr_accepted == (kind == FIXED ? i + 1 : 1));
		check_echo(&callers[0]);
		release_all();
	}
	close_node(&nodes[1]);
	close_node(&nodes[2]);
	close_peers();
	RUN_NODES_UNTIL(stats_of(0).closed[FIN_CLOSED_FIN]);
}

TEST_F(pool, a_release_or_a_discard_on_one_loop_serves_the_oldest_waiter_of_the_others)
{
	OPEN_NODES(4, 0, 1);
	take(&callers[0], 0, 0);
	for (int i = 1; i < 4; i++) {
		start(&callers[i], 4 - i, 0);
		run_nodes(4);
	}
	for (int i = 1; i < 4; i++) {
		(i % 2 ? release : discard)(&callers[i - 1]);
		RUN_NODES_UNTIL(count_leases());
		ASSERT_NE(NULL, callers[i].lease);
	}
}

TEST_F(pool, a_discard_serves_the_older_waiter_of_a_loop_that_holds_the_whole_limit)
{
	OPEN_NODES(2, 0, 1);
	take(&callers[0], 0, 0);
	start(&callers[1], 0, 0);
	pass_time(FIN_MS(50));
	start(&callers[2], 1, 0);
	run_nodes(4);
	discard(&callers[0]);
	RUN_NODES_UNTIL(count_leases());
	EXPECT_NE(NULL, callers[1].lease);
}

TEST_F(pool, a_busy_loop_does_not_keep_its_connection_from_an_older_waiter)
{
	int leases = 0;

	OPEN_NODES(2, 0, 1);
	take(&callers[0], 0, 0);
	start(&callers[1], 1, 0);
	for (; callers[0].lease; leases++) {
		pass_time(FIN_MS(1));
		release(&callers[0]);
		start(&callers[0], 0, 0);
		RUN_NODES_UNTIL(count_leases());
	}
	EXPECT_GE(6, leases);
	/* It keeps it for a while, or every lease would be a move. */
	EXPECT_LE(4, leases);
}

TEST_F(pool, the_total_limit_closes_another_routes_connection_on_another_loop)
{
	OPEN_NODES(2, LIMIT, 0);
	leave_idle(LIMIT, 0, 0);
	start_many(LIMIT + 1, 1, 1);
	EXPECT_GE(FIN_MS(120), time_until_leases(LIMIT));
	pass_time(FIN_MS(200));
	EXPECT_EQ(LIMIT, count_leases());
	EXPECT_EQ(LIMIT, count_peers());
	EXPECT_EQ(LIMIT, stats_of(0).closed[FIN_CLOSED_ROOM]);
}

TEST_F(pool, busy_routes_at_the_total_limit_mostly_reuse_and_none_starves)
{
	int served[2] = { 0 };

	OPEN_NODES(2, 1, 0);
	for (int step = 0; step < 2000; step++) {
		for (int i = 0; i < 2; i++) {
			served[i] += !!callers[i].lease;
			if (callers[i].lease)
				release(&callers[i]);
			if (!callers[i].op)
				start(&callers[i], i, i);
		}
		pass_time(FIN_US(500));
		count_peers();
	}
	EXPECT_LT(400, served[0]);
	EXPECT_LT(400, served[1]);
	EXPECT_GT(100, nr_accepted);
}

TEST_F(pool, a_stalled_loop_loses_its_idle_connections_and_learns_nothing_from_that)
{
	OPEN_NODES(2, 0, LIMIT);
	for (int round = 0; round < 4; round++) {
		leave_idle(LIMIT, 0, 0);
		nodes[0].is_stalled = true;
		start_many(LIMIT + 1, 1, 0);
		EXPECT_GE(FIN_MS(12), time_until_leases(LIMIT));
		EXPECT_EQ(LIMIT, count_peers());
		fin_op_cancel(nodes[1].loop, callers[LIMIT].op);

		nodes[0].is_stalled = false;
		start(&callers[LIMIT + 1], 0, 0);
		pass_time(FIN_MS(50));
		ASSERT_EQ(LIMIT, count_leases());
		fin_op_cancel(nodes[0].loop, callers[LIMIT + 1].op);
		run_nodes(2);
		release_all();
	}
	EXPECT_EQ(0, SUM(closed[FIN_CLOSED_FIN]));
	EXPECT_EQ(FIN_NEVER, stats_of(0).learned_timeout_ns);
}

TEST_F(pool, a_socket_that_has_taken_over_the_number_of_a_stalled_loops_is_not_shut_down)
{
	int pair[2];

	if (kind == STREAMS)
		return;
	OPEN_NODES(2, 0, 1);
	leave_idle(1, 0, 0);
	nodes[0].is_stalled = true;
	MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair));
	MUST(dup3(own(pair[0]), callers[0].fd, O_CLOEXEC));
	start(&callers[1], 1, 0);
	time_until_leases(1);
	EXPECT_FALSE(is_readable(own(pair[1])));
}

/* The first loop has the only slot, for a connection that hangs and that nobody waits for. */
static void leave_hung(void)
{
	next_hangs = true;
	OPEN_NODES(2, 0, 1);
	start(&callers[0], 0, 0);
	RUN_NODES_UNTIL(hung);
	fin_op_cancel(nodes[0].loop, callers[0].op);
	pass_time(FIN_MS(300));
}

TEST_F(pool, a_connect_that_hangs_makes_way_for_another_loop_once_its_own_has_closed_it)
{
	leave_hung();
	nodes[0].is_stalled = true;
	start(&callers[1], 1, 0);
	for (int i = 0; i < 5; i++)
		pass_time(FIN_MS(10));
	ASSERT_EQ(1, count_peers());
	nodes[0].is_stalled = false;
	RUN_NODES_UNTIL(callers[1].lease);
}

TEST_F(pool, a_connection_that_is_asked_for_as_it_opens_is_not_leased)
{
	leave_hung();
	nodes[0].is_stalled = true;
	start(&callers[1], 1, 0);
	run_nodes(4);
	frozen_ns += FIN_MS(1);
	finish_hung();
	start(&callers[0], 0, 0);
	nodes[0].is_stalled = false;
	RUN_NODES_UNTIL(callers[1].lease);
	EXPECT_EQ(1, count_leases());
}

/* What reaches it is a free slot after a discard, and a connection after a release. */
TEST_F(pool, a_loop_that_stalls_while_it_waits_strands_nothing_and_is_served_later)
{
	OPEN_NODES(3, 0, 1);
	for (int i = 0; i < 2; i++) {
		take(&callers[0], 0, 0);
		start(&callers[1], 1, 0);
		run_nodes(4);
		nodes[1].is_stalled = true;
		(i ? release : discard)(&callers[0]);
		run_nodes(8);
		start(&callers[2], 2, 0);
		EXPECT_GE(FIN_MS(50), time_until_leases(1));
		ASSERT_NE(NULL, callers[2].lease);

		nodes[1].is_stalled = false;
		pass_time(FIN_MS(1));
		ASSERT_EQ(1, count_leases());
		release(&callers[2]);
		RUN_NODES_UNTIL(callers[1].lease);
		release_all();
	}
}

TEST_F(pool, a_loop_with_long_iterations_is_served_among_quick_ones)
{
	int step;

	OPEN_NODES(2, 0, 1);
	take(&callers[0], 0, 0);
	start(&callers[1], 1, 0);
	for (step = 0; callers[1].op && step < 2000; step++) {
		nodes[1].is_stalled = step % 50;
		if (callers[0].lease) {
			release(&callers[0]);
			start(&callers[0], 0, 0);
		}
		pass_time(FIN_MS(1));
	}
	EXPECT_NE(NULL, callers[1].lease);
}

TEST_F(pool, a_loop_that_closes_at_any_step_of_a_move_strands_nothing)
{
	OPEN_NODES(3, 0, 1);
	for (int steps = 0; steps < 12; steps++) {
		int leaver = steps % 2;

		leave_idle(1, 0, 0);
		start(&callers[1], 1, 0);
		for (int i = 0; i < steps / 2; i++)
			MUST(fin_loop_run(nodes[!(i % 2)].loop, FIN_RUN_NOWAIT));
		close_node(&nodes[leaver]);
		if (leaver)
			callers[1].lease = NULL;
		RUN_NODES_UNTIL(!callers[1].op);
		release_all();
		leave_idle(1, 2, 0);
		ASSERT_EQ(1, count_peers());
		open_node(&nodes[leaver], (struct fin_pool_opts){ 0 });
	}
}

TEST_F(pool, a_lease_that_outlasts_its_pool_keeps_its_slot)
{
	OPEN_NODES(2, 0, 1);
	take(&callers[0], 0, 0);
	fin_close(nodes[0].pool);
	nodes[0].pool = NULL;
	start(&callers[1], 1, 0);
	pass_time(FIN_MS(100));
	ASSERT_EQ(NULL, callers[1].lease);
	release(&callers[0]);
	RUN_NODES_UNTIL(callers[1].lease);
}

TEST_F(pool, a_lease_that_outlasts_its_pool_gives_its_slot_up_when_it_is_detached_or_lost)
{
	OPEN_NODES(2, 0, 1);
	take(&callers[0], 0, 0);
	fin_close(nodes[0].pool);
	nodes[0].pool = NULL;
	if (kind == STREAMS)
		fin_pool_detach(callers[0].lease);
	else
		fin_conn_lost(callers[0].lease);
	take(&callers[1], 1, 0);
}

TEST_F(pool, a_limit_that_one_loop_changes_holds_for_all)
{
	OPEN_NODES(3, 0, 2);
	start_many(7, 1, 0);
	RUN_NODES_UNTIL(count_leases() == 2);
	fin_pool_set_limits(nodes[0].pool, 0, 4);
	RUN_NODES_UNTIL(count_leases() == 4);
	fin_route_set_limits(nodes[2].routes[0], 7, 0);
	RUN_NODES_UNTIL(count_leases() == 7);

	for (int i = 0; i < 3; i++)
		release(&callers[i]);
	fin_route_set_limits(nodes[0].routes[0], 3, 0);
	RUN_NODES_UNTIL(count_peers() == 4);
	release_all();
	RUN_NODES_UNTIL(count_peers() == 3);
	fin_pool_set_limits(nodes[2].pool, 1, 0);
	RUN_NODES_UNTIL(count_peers() == 1);
	EXPECT_EQ(1, stats_of(0).max);
}

TEST_F(pool, an_acquire_of_a_new_connection_gets_one_at_the_limit)
{
	OPEN_NODES(2, 0, 1);
	leave_idle(1, 0, 0);
	start_with(&callers[0], 1, 0, FIN_OPTS(fin_acquire_opts, .flags = FIN_ACQUIRE_NEW));
	RUN_NODES_UNTIL(callers[0].lease);
	EXPECT_EQ(1, count_peers());
	EXPECT_EQ(2, nr_accepted);
}

TEST_F(pool, late_leases_get_half_of_the_limit_on_all_loops_and_a_stalled_loop_loses_them)
{
	OPEN_NODES(4, 0, 4);
	for (int i = 0; i < 4; i++) {
		take(&callers[i], i, 0);
		EXPECT_EQ(i < 2 ? FIN_MS(250) : 0, await_late(&callers[i]));
	}
	nodes[0].is_stalled = true;
	release(&callers[1]);
	take(&callers[1], 1, 0);
	start(&callers[4], 1, 0);
	EXPECT_LE(FIN_MS(250), time_until_leases(5));
	EXPECT_EQ(4, count_peers());
	nodes[0].is_stalled = false;
	release(&callers[0]);
	run_nodes(4);
	EXPECT_EQ(0, stats_of(0).available);
}

TEST_F(pool, a_late_lease_that_is_reserved_leaves_room_for_another)
{
	if (kind != STREAMS)
		return;
	OPEN_NODES(1, 0, 2);
	for (int i = 0; i < 3; i++) {
		take(&callers[0], 0, 0);
		ASSERT_NE(0, await_late(&callers[0]));
		fin_pool_reserve(callers[0].lease, FIN_NEVER);
	}
}

TEST_F(pool, the_timeout_that_one_loop_learns_is_known_to_all)
{
	OPEN_NODES(4, 0, 0);
	for (int i = 0; i < 3; i++) {
		leave_idle(1, i, 0);
		pass_time(FIN_SEC(1));
		close_peers();
		RUN_NODES_UNTIL(!SUM(available));
	}
	leave_idle(1, 3, 0);
	pass_time(FIN_MS(900));
	EXPECT_EQ(1, stats_of(3).held_back);
	for (int i = 0; i < 4; i++)
		EXPECT_EQ(1000, stats_of(i).learned_timeout_ns / FIN_MS(1));
}

TEST_F(pool, a_backend_that_is_down_for_one_loop_is_so_for_all_and_returns_for_all)
{
	char message[FIN_MESSAGE_MAX];

	OPEN_NODES(2, 0, 0);
	close(listener);
	for (int i = 0; i < 3; i++) {
		start(&callers[0], 0, 0);
		RUN_NODES_UNTIL(callers[0].error);
	}
	run_nodes(2);
	start_with(&callers[0], 1, 0, FIN_OPTS(fin_acquire_opts, .message = message));
	RUN_NODES_UNTIL(callers[0].error);
	EXPECT_EQ(-ECONNREFUSED, callers[0].error);
	EXPECT_STREQ(kind == STREAMS ? "" : "not today", message);
	EXPECT_EQ(0, stats_of(1).failed);

	MUST(unlink("backend"));
	listen_on("unix:backend");
	pass_time(FIN_MS(100));
	/* Neither fails for the other's trial being in progress. */
	start(&callers[0], 0, 0);
	start(&callers[1], 1, 0);
	RUN_NODES_UNTIL(!callers[0].op && !callers[1].op);
	EXPECT_EQ(2, count_leases());
	EXPECT_EQ(0, SUM(failing));
}

TEST_F(pool, a_connection_moves_to_a_loop_that_has_never_looked_its_name_up)
{
	close(listener);
	listen_on(private_address("127.0.0.1"));
	set_test_name("127.0.0.1");
	sprintf(target, "db.test:%d", atoi(strrchr(target, ':') + 1));
	OPEN_NODES(2, 0, 1);
	leave_idle(1, 0, 0);
	take(&callers[0], 1, 0);
	EXPECT_EQ(kind != FIXED, stats_of(1).moved);
	discard(&callers[0]);
	take(&callers[0], 1, 0);
}

static int host_of(const struct caller *caller)
{
	struct sockaddr_in peer;

	MUST(getpeername(caller->fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }));
	return (int)(ntohl(peer.sin_addr.s_addr) & 0xff);
}

/* Two loops take turns, for a second each. Returns the last lease's N, of 127.0.0.N. */
static int take_turns(int seconds)
{
	int host = 0;

	while (seconds--) {
		struct node *node = &nodes[seconds % 2];

		take(&callers[0], node - nodes, 0);
		host = host_of(&callers[0]);
		release_all();
		frozen_ns += FIN_SEC(1);
		run_nodes(4);
		RUN_NODES_UNTIL(!node->routes[0]->endpoints[0].lookup);
		count_peers();
	}
	return host;
}

TEST_F(pool, a_connection_that_keeps_moving_leaves_an_address_that_its_name_has_lost)
{
	uint16_t port = private_port();
	struct fin_addr addr;

	close(listener);
	sprintf(target, "127.0.0.3:%u", port);
	own(peer_listen(&addr, target));
	sprintf(target, "127.0.0.2:%u", port);
	listener = peer_listen(&addr, target);
	sprintf(target, "db.test:%u", port);
	set_test_name("127.0.0.2");
	OPEN_NODES(2, 0, 1);
	ASSERT_EQ(2, take_turns(10));
	set_test_name("127.0.0.3");
	EXPECT_EQ(kind == FIXED ? 3 : 2, take_turns(10));
	EXPECT_EQ(3, take_turns(22));
}

/* The child is forked with the lock held, as it may be by another thread. Returns its status. */
static int run_in_child(void (*fn)(void))
{
	int status;
	pid_t pid;

	pthread_mutex_lock(&share->lock);
	pid = MUST(fork());
	if (!pid) {
		fn();
		_exit(0);
	}
	pthread_mutex_unlock(&share->lock);
	MUST(waitpid(pid, &status, 0));
	return status;
}

static void end_parents_leases(void)
{
	if (kind == STREAMS)
		fin_pool_reserve(callers[0].lease, FIN_NEVER);
	CHECK(!await_late(&callers[1]));
	release(&callers[1]);
	discard(&callers[2]);
}

TEST_F(pool, a_child_that_ends_its_parents_leases_leaves_the_share_alone)
{
	OPEN_NODES(1, 0, 0);
	start_many(3, 0, 0);
	RUN_NODES_UNTIL(count_leases() == 3);
	EXPECT_EQ(0, run_in_child(end_parents_leases));
}

static void join_parents_share(void)
{
	struct fin_loop *own_loop;
	struct fin_pool *pool;

	MUST(fin_loop_new(&own_loop, FIN_OPTS(fin_loop_opts, .buffer_count = 8)));
	CHECK(fin_pool_new(own_loop, &pool, FIN_OPTS(fin_pool_opts, .share = share)) ==
	      -FIN_EFORKED);
}

/* It would take its parent's loops for stalled, and shut their sockets down. */
TEST_F(pool, a_child_cannot_join_its_parents_share)
{
	OPEN_NODES(1, 0, 0);
	EXPECT_EQ(0, run_in_child(join_parents_share));
}

static _Thread_local int locks;

/* A sanitizer that is linked statically has to see each lock too, and RTLD_NEXT would skip it. */
int sanitized_lock(pthread_mutex_t *mutex) __asm__("__interceptor_pthread_mutex_lock")
	__attribute__((weak));

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	static int (*real)(pthread_mutex_t * mutex);

	if (!real)
		real = (void *)sanitized_lock ?: dlsym(RTLD_NEXT, "pthread_mutex_lock");
	locks++;
	return real(mutex);
}

TEST_F(pool, a_lease_of_a_loops_own_idle_connection_takes_no_lock)
{
	OPEN_NODES(2, 0, 2);
	leave_idle(2, 1, 0);
	leave_idle(1, 0, 0);
	pass_time(FIN_MS(50));
	ASSERT_NE(0, locks);
	locks = 0;
	for (int i = 0; i < 20; i++)
		leave_idle(1, i % 2, 0);
	EXPECT_EQ(0, locks);
}

TEST_F(pool, a_pool_with_limits_of_its_own_or_of_the_other_kind_is_refused)
{
	const struct fin_conn_hooks *hooks = FIN_OPTS(fin_conn_hooks, .open = open_socket,
						      .close = close_socket);
	struct fin_pool *pool;

	OPEN_NODES(1, 0, 0);
	EXPECT_EQ(-EINVAL, fin_pool_new(loop, &pool,
					FIN_OPTS(fin_pool_opts, .share = share, .max_total = 1,
						 .conn_hooks = kind == STREAMS ? NULL : hooks)));
	EXPECT_EQ(-EINVAL, fin_pool_new(loop, &pool,
					FIN_OPTS(fin_pool_opts, .share = share,
						 .conn_hooks = kind == STREAMS ? hooks : NULL)));
}

TEST_HARNESS_MAIN
