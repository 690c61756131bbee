// SPDX-License-Identifier: GPL-2.0
/* Logins that take longer than any acquire waits, or never end, under a steady load. */
#include "nodes.h"

#define DEADLINE_NS FIN_MS(30)

static struct login {
	void *conn; /* NULL once it has ended. */
	uint64_t due_ns;
} logins[512];

static int nr_logins, nr_served;
static uint64_t login_ns;

static void begin_login(void *conn)
{
	CHECK(nr_logins < ARRAY_SIZE(logins));
	logins[nr_logins++] = (struct login){ conn, fin_now() + login_ns };
}

static void forget_login(void *conn)
{
	for (int i = 0; i < nr_logins; i++) {
		if (logins[i].conn == conn)
			logins[i].conn = NULL;
	}
}

static void prepare(void *ctx, struct fin_stream *stream)
{
	fin_on_close(stream, forget_login, stream);
	begin_login(stream);
}

static void open_slowly(void *ctx, struct fin_conn *conn, const struct fin_addr *addr)
{
	int *fd = malloc(sizeof(*fd));

	*fd = peer_connect(addr);
	fin_conn_set_object(conn, fd);
	begin_login(conn);
}

static void close_slow(void *ctx, struct fin_conn *conn)
{
	forget_login(conn);
	close_socket(ctx, conn);
}

static void end_logins(void)
{
	for (int i = 0; i < nr_logins; i++) {
		void *conn = logins[i].conn;

		if (!conn || logins[i].due_ns > fin_now())
			continue;
		logins[i].conn = NULL;
		if (kind == STREAMS)
			fin_pool_prepared(conn, 0);
		else
			fin_conn_opened(conn, *(int *)fin_conn_object(conn));
	}
}

/* With several loops, the limit is a share's. */
static void open_pools(int count, uint32_t limit)
{
	const struct fin_conn_hooks *hooks =
		FIN_OPTS(fin_conn_hooks, .open = open_slowly, .close = close_slow,
			 .flags = kind == MOVABLE ? FIN_CONN_MOVABLE : 0);

	if (count > 1)
		MUST(fin_pool_share_new(&share, 0, limit));
	for (int i = 0; i < count; i++) {
		open_node(&nodes[i], (struct fin_pool_opts){
					     .max_per_route = share ? 0 : limit,
					     .acquire_timeout_ns = DEADLINE_NS,
					     .prepare = kind == STREAMS ? prepare : NULL,
					     .conn_hooks = kind == STREAMS ? NULL : hooks,
				     });
	}
}

/* Acquire once in each @period_ns, on each of @nr_nodes loops in turn, and release at once. */
static void load(int nr_nodes, uint64_t period_ns, uint64_t span_ns)
{
	static struct caller callers[32];
	static unsigned int turn;

	for (nr_served = 0; span_ns >= period_ns; span_ns -= period_ns, turn++) {
		CHECK(!callers[turn % ARRAY_SIZE(callers)].op);
		start(&callers[turn % ARRAY_SIZE(callers)], (int)turn % nr_nodes, 0);
		pass_time(period_ns);
		count_peers();
		end_logins();
		for (int i = 0; i < ARRAY_SIZE(callers); i++) {
			nr_served += !!callers[i].lease;
			if (callers[i].lease)
				release(&callers[i]);
		}
	}
}

TEST_F(pool, a_login_that_outlasts_its_acquire_serves_the_next_ones)
{
	login_ns = FIN_MS(60);
	open_pools(1, 8);
	load(1, FIN_MS(5), FIN_MS(500));
	EXPECT_LE(85, nr_served);
	EXPECT_GE(8, nr_logins);
}

TEST_F(pool, acquires_that_give_up_open_no_more_connections_than_wait_at_once)
{
	login_ns = FIN_MS(200);
	open_pools(1, 100);
	load(1, FIN_MS(5), FIN_MS(500));
	EXPECT_LE(55, nr_served);
	EXPECT_GE(8, nr_logins);
}

TEST_F(pool, a_login_of_seconds_ends_although_its_slot_is_the_only_one)
{
	login_ns = FIN_MS(1500);
	open_pools(1, 1);
	load(1, FIN_MS(50), FIN_SEC(5));
	EXPECT_LE(10, nr_served);
	EXPECT_GE(6, nr_logins);
}

TEST_F(pool, a_slow_login_ends_under_a_limit_that_loops_share)
{
	login_ns = FIN_MS(600);
	open_pools(3, 2);
	load(3, FIN_MS(20), FIN_SEC(4));
	/* A connection that cannot move needs a new login on each loop that takes its slot. */
	EXPECT_LE(kind == FIXED ? 1 : 100, nr_served);
}

TEST_F(pool, a_slow_login_ends_on_a_route_of_several_backends)
{
	snprintf(target, sizeof(target), "unix:backend,unix:./backend");
	login_ns = FIN_MS(1500);
	open_pools(1, 2);
	load(1, FIN_MS(50), FIN_SEC(8));
	EXPECT_LE(10, nr_served);
}

TEST_F(pool, a_frozen_backend_gets_few_connects_and_serves_as_soon_as_it_thaws)
{
	login_ns = FIN_SEC(100);
	open_pools(1, 4);
	load(1, FIN_MS(10), FIN_SEC(3));
	EXPECT_GE(20, nr_logins);
	for (int i = 0; i < nr_logins; i++)
		logins[i].due_ns = 0;
	load(1, FIN_MS(10), FIN_MS(100));
	EXPECT_LE(9, nr_served);
}

TEST_HARNESS_MAIN
