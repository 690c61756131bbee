/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A fixture of several loops whose pools may have one share. They all run on the test's thread and on a
 * frozen clock, so the test decides which of them runs, and which has stalled.
 */
#ifndef SELFTESTS_POOL_NODES_H
#define SELFTESTS_POOL_NODES_H

#include <kselftest_harness.h>

#include "frozen_clock.h"

#define NR_NODES  8
#define NR_ROUTES 3

enum kind {
	STREAMS,
	MOVABLE,
	FIXED, /* Foreign connections that cannot move. */
};

static struct node {
	struct fin_loop *loop; /* NULL once it has been closed. */
	struct fin_pool *pool;
	struct fin_route *routes[NR_ROUTES];
	bool is_stalled;
} nodes[NR_NODES];

/* One acquire, and then its lease. */
struct caller {
	struct node *node;
	fin_op op;
	void *lease;
	int error;
	int fd;
	int route;
};

static struct fin_pool_share *share;
static enum kind kind;
static char target[FIN_ADDR_TEXT_MAX];
static int listener, peers[1024], nr_peers, nr_accepted;

/* If this is set, the next connection hangs as it opens. Pools of streams need it from their start. */
static bool next_hangs;
static void *hung;

static inline bool hangs(void *conn)
{
	if (!next_hangs)
		return false;
	next_hangs = false;
	hung = conn;
	return true;
}

static inline void finish_hung(void)
{
	if (kind == STREAMS)
		fin_pool_prepared(hung, 0);
	else
		fin_conn_opened(hung, *(int *)fin_conn_object(hung));
}

static inline void prepare_stream(void *ctx, struct fin_stream *stream)
{
	if (!hangs(stream))
		fin_pool_prepared(stream, 0);
}

static inline void open_socket(void *ctx, struct fin_conn *conn, const struct fin_addr *addr)
{
	int *fd = malloc(sizeof(*fd));

	*fd = MUST(socket(addr->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
	fin_conn_set_object(conn, fd);
	if (connect(*fd, &addr->sa, addr->len))
		fin_conn_refused(conn, -errno, "not today");
	else if (!hangs(conn))
		fin_conn_opened(conn, *fd);
}

static inline void close_socket(void *ctx, struct fin_conn *conn)
{
	int *fd = fin_conn_object(conn);

	MUST(close(*fd));
	free(fd);
	fin_conn_closed(conn);
}

static inline void open_pool_on(struct node *node, struct fin_pool_opts opts)
{
	const struct fin_conn_hooks *hooks =
		FIN_OPTS(fin_conn_hooks, .open = open_socket, .close = close_socket,
			 .flags = kind == MOVABLE ? FIN_CONN_MOVABLE : 0);

	opts.size = sizeof(opts);
	opts.share = share;
	if (kind != STREAMS && !opts.conn_hooks)
		opts.conn_hooks = hooks;
	if (kind == STREAMS && next_hangs)
		opts.prepare = prepare_stream;
	MUST(fin_pool_new(node->loop, &node->pool, &opts));
	for (int i = 0; i < NR_ROUTES; i++)
		MUST(fin_pool_route(node->pool, &node->routes[i], target, (char[]){ 'a' + i, 0 }));
}

static inline void open_node(struct node *node, struct fin_pool_opts opts)
{
	MUST(fin_loop_new(&node->loop, FIN_OPTS(fin_loop_opts, .buffer_count = 8)));
	open_pool_on(node, opts);
}

static inline void close_node(struct node *node)
{
	MUST(fin_loop_close(node->loop));
	*node = (struct node){ 0 };
}

static inline void listen_on(const char *where)
{
	struct fin_addr addr;

	listener = peer_listen(&addr, where);
	fin_addr_format(&addr, target);
}

/* Open @count loops, with these limits for them all. */
#define OPEN_NODES(count, max_total, max_per_route, ...)                                   \
	do {                                                                               \
		MUST(fin_pool_share_new(&share, max_total, max_per_route));                \
		for (int node = 0; node < (count); node++)                                 \
			open_node(&nodes[node], (struct fin_pool_opts){ 0, __VA_ARGS__ }); \
	} while (0)

static inline void run_nodes(int iterations)
{
	while (iterations--) {
		for (struct node *node = nodes; node < nodes + NR_NODES; node++) {
			if (node->loop && !node->is_stalled)
				MUST(fin_loop_run(node->loop, FIN_RUN_NOWAIT));
		}
	}
}

/* If @cond never comes true, the harness's timeout ends the test. The clock stands still. */
#define RUN_NODES_UNTIL(cond)                                \
	do {                                                 \
		for (uint64_t spins = 0; !(cond); spins++) { \
			if (spins > 16)                      \
				usleep(10);                  \
			run_nodes(1);                        \
		}                                            \
	} while (0)

static inline void pass_time(uint64_t span_ns)
{
	run_nodes(4);
	await_sent_packets();
	frozen_ns += span_ns;
	run_nodes(4);
}

static inline void got_stream(void *ctx, struct fin_stream *stream, int error)
{
	struct caller *caller = ctx;

	caller->op = 0;
	caller->lease = stream;
	caller->error = error;
	caller->fd = stream ? fin_stream_fd(stream) : -1;
}

static inline void got_conn(void *ctx, struct fin_conn *conn, int error)
{
	struct caller *caller = ctx;

	caller->op = 0;
	caller->lease = conn;
	caller->error = error;
	caller->fd = conn ? *(int *)fin_conn_object(conn) : -1;
}

static inline void start_with(struct caller *caller, int node, int route,
			      const struct fin_acquire_opts *opts)
{
	struct fin_route *on = nodes[node].routes[route];

	*caller = (struct caller){ .node = &nodes[node], .route = route };
	caller->op = MUST(kind == STREAMS ? fin_pool_acquire(on, opts, got_stream, caller) :
					    fin_conn_acquire(on, opts, got_conn, caller));
}

static inline void start(struct caller *caller, int node, int route)
{
	start_with(caller, node, route, NULL);
}

static inline void release(struct caller *caller)
{
	if (kind == STREAMS)
		fin_pool_release(caller->lease);
	else
		fin_conn_release(caller->lease);
	caller->lease = NULL;
}

static inline void discard(struct caller *caller)
{
	fin_close(caller->lease);
	caller->lease = NULL;
}

static inline uint64_t await_late(const struct caller *caller)
{
	return kind == STREAMS ? fin_pool_await_late(caller->lease) :
				 fin_conn_await_late(caller->lease);
}

static inline struct fin_pool_stats stats_of(int node)
{
	struct fin_pool_stats stats = { .size = sizeof(stats) };

	if (nodes[node].pool)
		fin_pool_get_stats(nodes[node].pool, &stats);
	return stats;
}

static inline uint64_t sum_at(size_t offset)
{
	uint64_t sum = 0;

	for (int node = 0; node < NR_NODES; node++) {
		struct fin_pool_stats stats = stats_of(node);

		sum += *(uint64_t *)((char *)&stats + offset);
	}
	return sum;
}

#define SUM(member) sum_at(offsetof(struct fin_pool_stats, member))

/* How many connections the backend has. It accepts the new ones, and closes those that have ended. */
static inline int count_peers(void)
{
	char byte;

	for (; is_readable(listener); nr_accepted++) {
		CHECK(nr_peers < ARRAY_SIZE(peers));
		peers[nr_peers++] = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	}
	for (int i = nr_peers; i--;) {
		ssize_t len = recv(peers[i], &byte, 1, MSG_PEEK | MSG_DONTWAIT);

		if (len > 0 || (len < 0 && errno == EAGAIN))
			continue;
		close(peers[i]);
		peers[i] = peers[--nr_peers];
	}
	return nr_peers;
}

static inline void close_peers(void)
{
	count_peers();
	while (nr_peers)
		close(peers[--nr_peers]);
}

FIXTURE(pool){};

FIXTURE_VARIANT(pool)
{
	enum kind kind;
};

FIXTURE_VARIANT_ADD(pool, streams){ STREAMS };
FIXTURE_VARIANT_ADD(pool, movable){ MOVABLE };
FIXTURE_VARIANT_ADD(pool, fixed){ FIXED };

/* A Unix socket has no round trip, and delivers a close at once. */
FIXTURE_SETUP(pool)
{
	kind = variant->kind;
	freeze_clock();
	rig_setup();
	listen_on("unix:backend");
}

FIXTURE_TEARDOWN(pool)
{
	fin_pool_share_free(share);
	for (int node = 0; node < NR_NODES; node++)
		close_node(&nodes[node]);
	close_peers();
	close(listener);
	thaw_clock();
	rig_teardown();
}

#endif
