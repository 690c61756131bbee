// SPDX-License-Identifier: GPL-2.0
/* A group of eight loops on their own threads, whose pools share a limit of 32. */
#include <kselftest_harness.h>
#include <stdatomic.h>

#include "rig.h"

#define NR_LOOPS 8
#define LIMIT	 32
#define TARGET	 "unix:backend"

static struct worker {
	struct fin_pool *pool;
	struct fin_route *routes[2];
	unsigned int seed;
	struct fin_stream *held[LIMIT];
	int nr_held;
} workers[NR_LOOPS];

static struct fin_pool_share *share;
static struct fin_group *group;
static atomic_int leases, exchanges, clients, stalls;
static atomic_bool is_over;

static void echo(void *stream, const void *data, ssize_t len)
{
	if (len <= 0)
		fin_close(stream);
	else
		fin_stream_write(stream, "x", 1, NULL, NULL);
}

static void accepted(void *ctx, struct fin_stream *stream, int error)
{
	MUST(error);
	MUST(fin_stream_read(stream, echo, stream));
}

static int start_worker(void *ctx, struct fin_loop *own, unsigned int index)
{
	struct worker *worker = &workers[index];

	*worker = (struct worker){ .seed = index };
	MUST(fin_pool_new(
		own, &worker->pool,
		FIN_OPTS(fin_pool_opts, .share = share, .acquire_timeout_ns = FIN_NEVER)));
	MUST(fin_pool_route(worker->pool, &worker->routes[0], TARGET, "a"));
	return fin_pool_route(worker->pool, &worker->routes[1], TARGET, "b");
}

static void set_up(void)
{
	struct fin_listener *listener;
	struct fin_addr addr;

	rig_setup();
	MUST(fin_addr_parse(&addr, TARGET));
	MUST(fin_listen(loop, &listener, &addr, NULL, accepted, NULL));
	MUST(fin_pool_share_new(&share, LIMIT, 0));
	MUST(fin_group_start(&group,
			     FIN_OPTS(fin_group_opts, .start = start_worker, .loops = NR_LOOPS,
				      .loop = FIN_OPTS(fin_loop_opts, .buffer_count = 64)),
			     NULL));
	fin_pool_share_free(share);
}

RIG_FIXTURE_WITH(share, set_up);

static void end_group(void)
{
	fin_group_stop(group);
	MUST(fin_group_join(group));
}

/* A client leases a connection, has a byte echoed, and begins again. */
struct client {
	struct worker *worker;
	struct fin_stream *stream;
};

static void next_exchange(void *ctx);

static void answered(void *ctx, const void *data, ssize_t len)
{
	struct client *client = ctx;
	int choice = rand_r(&client->worker->seed) % 400;

	CHECK(len == 1);
	leases--;
	exchanges++;
	if (choice < 8)
		fin_pool_discard(client->stream);
	else
		fin_pool_release(client->stream);
	/* The loop stalls with an idle connection, for longer than the others wait. */
	if (choice == 8) {
		usleep(25000);
		stalls++;
	}
	/* Clients move from loop to loop, so that the demand keeps shifting. */
	if (choice > 200)
		client->worker = &workers[choice % NR_LOOPS];
	MUST(fin_group_post(group, client->worker - workers, next_exchange, client));
}

static void leased(void *ctx, struct fin_stream *stream, int error)
{
	struct client *client = ctx;

	MUST(error);
	CHECK(++leases <= LIMIT);
	client->stream = stream;
	MUST(fin_stream_write(stream, "x", 1, NULL, NULL));
	MUST(fin_stream_read(stream, answered, client));
}

static void next_exchange(void *ctx)
{
	struct client *client = ctx;
	struct worker *worker = client->worker;

	if (is_over)
		clients--;
	else
		MUST(fin_pool_acquire(worker->routes[!(rand_r(&worker->seed) % 8)], NULL, leased,
				      client));
}

static void run_clients(void)
{
	static struct client all[48];

	clients = ARRAY_SIZE(all);
	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		all[i].worker = &workers[i % NR_LOOPS];
		MUST(fin_group_post(group, i % NR_LOOPS, next_exchange, &all[i]));
	}
	for (int goal = 0; goal < rounds(8000) || stalls < 2; goal += 20)
		POLL_UNTIL(exchanges > goal);
	is_over = true;
	POLL_UNTIL(!clients);
}

static void keep(void *ctx, struct fin_stream *stream, int error)
{
	struct worker *worker = ctx;

	if (!stream)
		return;
	CHECK(++leases <= LIMIT);
	worker->held[worker->nr_held++] = stream;
}

static void take_one(void *ctx)
{
	struct worker *worker = ctx;

	MUST(fin_pool_acquire(worker->routes[0], NULL, keep, worker));
}

static void release_held(void *ctx)
{
	struct worker *worker = ctx;

	for (; worker->nr_held; leases--)
		fin_pool_release(worker->held[--worker->nr_held]);
}

TEST_F_TIMEOUT(share, loops_that_race_and_stall_never_hold_33_and_any_can_then_hold_32, 200)
{
	run_clients();
	for (int spread = 1; spread <= NR_LOOPS; spread *= 2) {
		for (int i = 0; i < LIMIT; i++) {
			int index = (spread + i % spread) % NR_LOOPS;

			MUST(fin_group_post(group, index, take_one, &workers[index]));
		}
		POLL_UNTIL(leases == LIMIT);
		for (int i = 0; i < NR_LOOPS; i++)
			MUST(fin_group_post(group, i, release_held, &workers[i]));
		POLL_UNTIL(!leases);
	}
	/* The loops then close with leases and moves in progress. */
	for (int i = 0; i < LIMIT; i++)
		MUST(fin_group_post(group, i % 3, take_one, &workers[i % 3]));
	end_group();
}

TEST_HARNESS_MAIN
