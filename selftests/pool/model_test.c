// SPDX-License-Identifier: GPL-2.0
/* Seeded steps on a pool, with its counts checked against a model after each. */
#include "backend.h"

#define ROUTES	4
#define CALLERS 40

static struct caller {
	int route;
	fin_op op; /* It is set while the client waits. */
	bool cancelled;
	struct fin_stream *stream; /* It is set while the client holds a lease. */
} callers[CALLERS];

static struct fin_route *routes[ROUTES];
static uint64_t leases, reuses, made, destroyed, ceiling;
static int peers[4096], nr_peers;

static void count_destroyed(void *ctx)
{
	destroyed++;
}

static void prepare(void *ctx, struct fin_stream *stream)
{
	made++;
	fin_pool_set_state(stream, NULL, count_destroyed);
	fin_pool_prepared(stream, random_below(10) ? 0 : -EACCES);
}

static uint64_t total_of(const struct fin_pool_stats *figures)
{
	return figures->leased + figures->available + figures->held_back + figures->connecting;
}

static void check_route(int index, struct fin_pool_stats *sum)
{
	struct fin_pool_stats figures = { .size = sizeof(figures) };
	uint64_t leased = 0, pending = 0, closed = 0;

	fin_route_get_stats(routes[index], &figures);
	for (struct caller *caller = callers; caller < callers + CALLERS; caller++) {
		leased += caller->route == index && caller->stream;
		pending += caller->route == index && caller->op && !caller->cancelled;
	}
	for (int reason = 0; reason < FIN_CLOSE_REASONS; reason++)
		closed += figures.closed[reason];
	CHECK(figures.leased == leased);
	/* One whose connection has failed has left the queue, and its callback is on the way. */
	CHECK(figures.pending <= pending && pending - figures.pending <= figures.failed);
	CHECK(figures.opened - closed == total_of(&figures) - figures.connecting);
	CHECK(total_of(&figures) <= figures.max || !(figures.available + figures.held_back));
	sum->leased += figures.leased;
	sum->available += figures.available;
	sum->held_back += figures.held_back;
	sum->connecting += figures.connecting;
	sum->pending += figures.pending;
	sum->opened += figures.opened;
}

static void check_counts(void)
{
	struct fin_pool_stats figures = stats(), sum = { 0 };

	for (int i = 0; i < ROUTES; i++)
		check_route(i, &sum);
	CHECK(figures.leased == sum.leased && figures.available == sum.available);
	CHECK(figures.held_back == sum.held_back && figures.connecting == sum.connecting);
	CHECK(figures.pending == sum.pending && figures.opened == sum.opened);
	CHECK(figures.acquire_wait.count == leases && figures.reused == reuses);
	/* Over a limit that was lowered, it may only shrink. */
	CHECK(total_of(&figures) <= (ceiling > figures.max ? ceiling : figures.max));
	ceiling = total_of(&figures);
}

/* With nothing in flight the counts are exact, and nobody waits who could be served. */
static void check_at_rest(void)
{
	struct fin_pool_stats all;
	uint64_t waiting = 0;

	do {
		run_iterations(4);
		all = stats();
	} while (all.connecting || made - destroyed != total_of(&all));
	run_iterations(1);
	all = stats();
	for (int i = 0; i < CALLERS; i++)
		waiting += !!callers[i].op;
	if (all.connecting)
		return;
	CHECK(all.pending == waiting);
	for (int i = 0; i < ROUTES; i++) {
		struct fin_pool_stats figures = { .size = sizeof(figures) };

		fin_route_get_stats(routes[i], &figures);
		CHECK(!figures.pending || figures.leased >= figures.max || all.leased >= all.max);
	}
}

static void served(void *ctx, struct fin_stream *stream, int error)
{
	struct caller *caller = ctx;

	CHECK(!stream ||
	      (!caller->cancelled && fin_pool_route_of(stream) == routes[caller->route]));
	*caller = (struct caller){ .route = caller->route, .stream = stream };
	leases += !!stream;
	reuses += stream && fin_pool_was_idle(stream);
	check_counts();
}

static void move(struct caller *caller)
{
	struct fin_stream *stream = caller->stream;
	uint32_t choice = random_below(10);

	caller->stream = NULL;
	if (stream && choice < 2) {
		fin_pool_discard(stream);
	} else if (stream) {
		fin_pool_release_for(stream, choice < 4 ? random_below(FIN_MS(3)) : FIN_NEVER);
	} else if (!caller->op) {
		caller->route = random_below(ROUTES);
		caller->op = MUST(fin_pool_acquire(
			routes[caller->route],
			FIN_OPTS(fin_acquire_opts, .flags = choice ? 0 : FIN_ACQUIRE_NEW), served,
			caller));
	} else if (choice < 3) {
		fin_op_cancel(loop, caller->op);
		caller->cancelled = true;
	}
}

static void disturb_a_peer(void)
{
	int at;

	while (nr_peers < 4096 && is_readable(backend))
		peers[nr_peers++] = backend_accept();
	while (nr_peers > 30)
		peer_reset(peers[--nr_peers]);
	if (!nr_peers)
		return;
	at = random_below(nr_peers);
	if (random_below(2))
		send(peers[at], "?", 1, MSG_NOSIGNAL);
	close(peers[at]);
	peers[at] = peers[--nr_peers];
}

TEST_F_TIMEOUT(pool, the_counts_are_right_after_every_step, 200)
{
	learning = true;
	reopen_pool(FIN_OPTS(fin_pool_opts, .max_total = 10, .max_per_route = 4, .prepare = prepare,
			     .idle_timeout_ns = FIN_MS(5), .lifetime_ns = FIN_MS(50),
			     .acquire_timeout_ns = FIN_NEVER));
	for (int i = 0; i < ROUTES; i++)
		routes[i] = route_with_key((char[]){ 'a' + i, '\0' });

	for (int step = 0; step < rounds(40000); step++) {
		uint32_t choice = random_below(100);

		if (choice < 65)
			move(&callers[random_below(step / 500 % 2 ? CALLERS : 8)]);
		else if (choice < 90)
			run_iterations(1);
		else if (choice < 95)
			disturb_a_peer();
		else if (choice < 96)
			fin_pool_set_limits(pool, 4 + random_below(30), 1 + random_below(10));
		else if (choice < 97)
			fin_route_set_limits(routes[random_below(ROUTES)], random_below(5), 0);
		else
			check_at_rest();
		check_counts();
	}
	EXPECT_GT(reuses, rounds(1000));
	EXPECT_GT(closed_for(FIN_CLOSED_ROOM), 0);
	for (int i = 0; i < CALLERS; i++) {
		fin_op_cancel(loop, callers[i].op);
		callers[i].cancelled = true;
	}
	run_iterations(1);
	while (nr_peers)
		close(peers[--nr_peers]);
}

TEST_HARNESS_MAIN
