// SPDX-License-Identifier: GPL-2.0
/*
 * Seeded steps on a pool, with its counts checked against a model after each. Some routes have one
 * backend, and others a list or a name, of which some addresses refuse. A connection may carry
 * several leases, and how many may change at any time.
 */
#include "pool/pool.h"
#include "pool/stream_conn.h"

#include "backend.h"
#include "library.h"

#define ROUTES	4
#define CALLERS 40

static struct caller {
	int route;
	fin_op op; /* It is set while the client waits. */
	bool cancelled;
	bool wants_new;
	void *lease;	 /* A stream or a foreign connection, while the client holds one. */
	uint64_t number; /* From fin_pool_lease(). */
} callers[CALLERS];

static struct fin_route *routes[ROUTES];
static uint64_t leases, reuses, made, destroyed, ceiling;
static int peers[4096], nr_peers, listeners[2];
static uint64_t shared_leases;
static bool is_foreign, is_shared;

static void count_destroyed(void *ctx)
{
	destroyed++;
	free(ctx);
}

/* A stream's state is the maximum that it was last given. */
static uint32_t *max_leases_of(const struct fin_stream *stream)
{
	return fin_pool_state(stream);
}

static void set_max_leases(struct fin_stream *stream, uint32_t max)
{
	*max_leases_of(stream) = max;
	fin_pool_set_max_leases(stream, max);
}

/* How many of the callers before @end hold @lease. */
static uint32_t count_holders(const void *lease, const struct caller *end)
{
	uint32_t count = 0;

	for (const struct caller *caller = callers; caller < end; caller++)
		count += caller->lease == lease;
	return count;
}

static uint32_t nr_holders(const void *lease)
{
	return count_holders(lease, callers + CALLERS);
}

static void prepare(void *ctx, struct fin_stream *stream)
{
	made++;
	fin_pool_set_state(stream, calloc(1, sizeof(uint32_t)), count_destroyed);
	*max_leases_of(stream) = 1;
	if (is_shared)
		set_max_leases(stream, 1 + random_below(4));
	fin_pool_prepared(stream, random_below(10) ? 0 : -EACCES);
}

static uint64_t total_of(const struct fin_pool_stats *statistics)
{
	return statistics->leased + statistics->available + statistics->held_back +
	       statistics->connecting;
}

static void check_backends(int index, const struct fin_pool_stats *statistics)
{
	struct fin_pool_stats part = { .size = sizeof(part) }, sum = { 0 };

	for (size_t i = 0; !fin_route_get_backend(routes[index], i, NULL, &part); i++) {
		sum.leased += part.leased;
		sum.available += part.available;
		sum.held_back += part.held_back;
		sum.connecting += part.connecting;
		sum.opened += part.opened;
		sum.reported += part.reported;
	}
	CHECK(sum.leased == statistics->leased && sum.available == statistics->available);
	CHECK(sum.held_back == statistics->held_back && sum.connecting <= statistics->connecting);
	CHECK(sum.opened == statistics->opened && sum.reported == statistics->reported);
}

/* What the balance of backends and the choice of a connection go by. */
static void check_sharing(int index, uint64_t extra_leases)
{
	const struct conn_group *group = &routes[index]->group;
	uint32_t nr_with_room = 0;
	struct list *pos;

	for_each_backend(group, each) {
		extra_leases -= each->slots.extra_leases;
		nr_with_room += each->slots.nr_with_room;
	}
	CHECK(!extra_leases && nr_with_room == group->slots.nr_with_room);
	list_for_each(pos, &group->slots.conns[CONN_LEASED]) {
		const struct conn *conn = conn_in_group(pos);
		const struct fin_stream *stream = to_stream_conn(conn)->stream;

		CHECK(conn->nr_leases == nr_holders(stream));
		nr_with_room -= conn->nr_leases < *max_leases_of(stream) && !conn->is_winding_down;
	}
	CHECK(!nr_with_room);
}

static void check_route(int index, struct fin_pool_stats *sum)
{
	struct fin_pool_stats statistics = { .size = sizeof(statistics) };
	uint64_t held = 0, leased = 0, pending = 0, closed = 0;

	fin_route_get_stats(routes[index], &statistics);
	for (struct caller *caller = callers; caller < callers + CALLERS; caller++) {
		bool holds = caller->route == index && caller->lease;

		held += holds;
		leased += holds && !count_holders(caller->lease, caller);
		pending += caller->route == index && caller->op && !caller->cancelled;
	}
	for (int reason = 0; reason < FIN_CLOSE_REASONS; reason++)
		closed += statistics.closed[reason];
	CHECK(statistics.leased == leased);
	check_backends(index, &statistics);
	if (is_shared)
		check_sharing(index, held - leased);
	/* A failure can take all from the queue if the route is down. Their callbacks are on the way. */
	CHECK(statistics.pending == pending || (statistics.pending < pending && statistics.failed));
	CHECK(statistics.opened - closed == total_of(&statistics) - statistics.connecting);
	/* A lower limit closes idle connections at once, but lets a probe run its few milliseconds. */
	CHECK(total_of(&statistics) <= statistics.max ||
	      statistics.available + statistics.held_back ==
		      routes[index]->group.slots.count[CONN_PROBING]);
	sum->leased += statistics.leased;
	sum->available += statistics.available;
	sum->held_back += statistics.held_back;
	sum->connecting += statistics.connecting;
	sum->pending += statistics.pending;
	sum->opened += statistics.opened;
}

static void check_counts(void)
{
	struct fin_pool_stats statistics = stats(), sum = { 0 };

	for (int i = 0; i < ROUTES; i++)
		check_route(i, &sum);
	CHECK(statistics.leased == sum.leased && statistics.available == sum.available);
	CHECK(statistics.held_back == sum.held_back && statistics.connecting == sum.connecting);
	CHECK(statistics.pending == sum.pending && statistics.opened == sum.opened);
	CHECK(statistics.acquire_wait.count == leases && statistics.reused == reuses);
	/* Over a limit that was lowered, it may only shrink. */
	CHECK(total_of(&statistics) <= (ceiling > statistics.max ? ceiling : statistics.max));
	ceiling = total_of(&statistics);
}

static uint64_t nr_objects(void)
{
	return is_foreign ? library.opens - library.closes : made - destroyed;
}

/* Whether the route's oldest waiter would take a connection that has room. */
static bool could_share(int index)
{
	const struct conn_group *group = &routes[index]->group;

	return group->slots.nr_with_room && !wait_queue_first(&group->waiters)->wants_new;
}

/* At the total limit, a waiter may have to wait a moment for another route's idle connection. */
static bool is_at_rest(void)
{
	struct fin_pool_stats all = stats();
	uint64_t waiting = 0;

	for (int i = 0; i < CALLERS; i++)
		waiting += !!callers[i].op;
	if (all.connecting || nr_objects() != total_of(&all) || all.pending != waiting)
		return false;
	for (int i = 0; i < ROUTES; i++) {
		struct fin_pool_stats statistics = { .size = sizeof(statistics) };

		fin_route_get_stats(routes[i], &statistics);
		if (statistics.pending && all.leased < all.max &&
		    (statistics.leased < statistics.max || could_share(i)))
			return false;
	}
	return true;
}

static void come_to_rest(void)
{
	while (!is_at_rest()) {
		advance_clock(FIN_MS(1));
		await_connects();
	}
}

static void record_lease(struct caller *caller, void *lease, int error)
{
	/* Every route has a backend that accepts. Only a stream's login is a later stage than that. */
	CHECK(is_foreign || error != -ECONNREFUSED);
	CHECK(!lease || !caller->cancelled);
	*caller = (struct caller){ .route = caller->route, .lease = lease };
	leases += !!lease;
	check_counts();
}

static void served(void *ctx, struct fin_stream *stream, int error)
{
	CHECK(!stream || fin_pool_route_of(stream) == routes[((struct caller *)ctx)->route]);
	if (stream) {
		CHECK(nr_holders(stream) < *max_leases_of(stream));
		CHECK(!nr_holders(stream) || !((struct caller *)ctx)->wants_new);
		shared_leases += !!nr_holders(stream);
		reuses += nr_holders(stream) || fin_pool_was_idle(stream);
	}
	record_lease(ctx, stream, error);
	((struct caller *)ctx)->number = stream ? fin_pool_lease(stream) : 0;
}

static void served_foreign(void *ctx, struct fin_conn *conn, int error)
{
	CHECK(!conn || fin_conn_route(conn) == routes[((struct caller *)ctx)->route]);
	reuses += conn && fin_conn_was_idle(conn);
	record_lease(ctx, conn, error);
}

static void end_stream_lease(struct fin_stream *stream, uint32_t choice, uint64_t timeout_ns)
{
	if (choice >= 2) {
		fin_pool_release_for(stream, timeout_ns);
		return;
	}
	for (struct caller *caller = callers; caller < callers + CALLERS; caller++) {
		if (caller->lease == stream)
			caller->lease = NULL;
	}
	(choice ? fin_pool_discard : fin_pool_fail)(stream);
}

/* What a holder may say just before its lease ends. */
static void report_on_shared(const struct caller *caller)
{
	uint32_t choice = random_below(10);

	if (choice == 0)
		set_max_leases(caller->lease, random_below(6));
	else if (choice == 1)
		fin_pool_lease_unanswered(caller->lease, caller->number);
	else if (choice < 6)
		fin_pool_answered(caller->lease);
}

static void end_foreign_lease(struct fin_conn *conn, uint32_t choice, uint64_t timeout_ns)
{
	if (!random_below(20))
		fin_conn_lost(conn);
	if (choice < 2)
		(choice ? fin_conn_discard : fin_conn_fail)(conn);
	else
		fin_conn_release_for(conn, timeout_ns);
}

static void start_acquire_for(struct caller *caller, uint64_t flags)
{
	const struct fin_acquire_opts *opts = FIN_OPTS(fin_acquire_opts, .flags = flags);

	caller->route = random_below(ROUTES);
	caller->wants_new = flags & FIN_ACQUIRE_NEW;
	caller->op = MUST(
		is_foreign ? fin_conn_acquire(routes[caller->route], opts, served_foreign, caller) :
			     fin_pool_acquire(routes[caller->route], opts, served, caller));
}

static void move(struct caller *caller)
{
	uint32_t choice = random_below(10);
	uint64_t timeout_ns = choice < 4 ? random_below(FIN_MS(3)) : FIN_NEVER;
	void *lease = caller->lease;

	if (lease && is_shared)
		report_on_shared(caller);
	caller->lease = NULL;
	if (lease && is_foreign) {
		end_foreign_lease(lease, choice, timeout_ns);
	} else if (lease) {
		end_stream_lease(lease, choice, timeout_ns);
	} else if (!caller->op) {
		start_acquire_for(caller, choice ? 0 : FIN_ACQUIRE_NEW);
	} else if (choice < 3) {
		fin_op_cancel(loop, caller->op);
		caller->cancelled = true;
	}
}

static void disturb_a_peer(void)
{
	int at;

	/* To a stream that is still connecting, a reset would be a refusal. */
	for (int i = 0; i < 2 && (is_foreign || !stats().connecting); i++) {
		while (nr_peers < 4096 && is_readable(listeners[i]))
			peers[nr_peers++] = MUST(accept(listeners[i], NULL, NULL));
	}
	while (nr_peers > 30)
		peer_reset(peers[--nr_peers]);
	if (!nr_peers)
		return;
	at = random_below(nr_peers);
	if (random_below(2))
		send(peers[at], &"?\n!"[random_below(3)], 1, MSG_NOSIGNAL);
	if (is_foreign && random_below(2))
		return;
	close(peers[at]);
	peers[at] = peers[--nr_peers];
}

/* 127.0.0.1 and 127.0.0.2 accept, and 127.0.0.3 refuses. */
static void make_routes(void)
{
	static const char *const targets[ROUTES] = {
		"127.0.0.1:%1$u",
		"127.0.0.1:%1$u,127.0.0.2:%1$u",
		"127.0.0.3:%1$u,127.0.0.2:%1$u",
		"app.test:%1$u",
	};
	struct fin_addr addr;
	char text[128];

	snprintf(text, sizeof(text), "127.0.0.2:%u", fin_addr_port(&backend_addr));
	listeners[0] = backend;
	listeners[1] = own(peer_listen(&addr, text));
	set_test_name("127.0.0.3 127.0.0.1 127.0.0.2");
	for (int i = 0; i < ROUTES; i++) {
		snprintf(text, sizeof(text), targets[i], fin_addr_port(&backend_addr));
		MUST(fin_pool_route(pool, &routes[i], text, NULL));
	}
}

static bool has_covered_enough(void)
{
	return reuses > rounds(1000) && closed_for(FIN_CLOSED_ROOM) && stats().reported &&
	       (!is_shared || shared_leases > rounds(1000));
}

static void run_model(struct fin_pool_opts *opts)
{
	opts->max_total = 10;
	opts->max_per_route = 4;
	opts->idle_timeout_ns = FIN_MS(5);
	opts->lifetime_ns = FIN_MS(50);
	opts->acquire_timeout_ns = opts->lease_timeout_ns = FIN_NEVER;
	learning = true;
	reopen_pool(opts);
	make_routes();

	for (int step = 0; step < rounds(is_shared ? 20000 : 40000) || !has_covered_enough();
	     step++) {
		uint32_t choice = random_below(100);

		skip_time(FIN_US(10));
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
			come_to_rest();
		check_counts();
	}
	for (int i = 0; i < CALLERS; i++) {
		fin_op_cancel(loop, callers[i].op);
		callers[i].cancelled = true;
	}
	run_iterations(1);
	while (nr_peers)
		close(peers[--nr_peers]);
}

TEST_F_TIMEOUT(pool, the_counts_of_streams_are_right_after_every_step, 200)
{
	run_model(FIN_OPTS(fin_pool_opts, .prepare = prepare));
}

TEST_F_TIMEOUT(pool, the_counts_of_shared_leases_are_right_after_every_step, 200)
{
	is_shared = true;
	run_model(FIN_OPTS(fin_pool_opts, .prepare = prepare));
}

TEST_F_TIMEOUT(pool, the_counts_of_foreign_connections_are_right_after_every_step, 200)
{
	is_foreign = true;
	library.refuses_one_in = 10;
	run_model(FIN_OPTS(fin_pool_opts, .conn_hooks = CLIENT_HOOKS(.input = client_input)));
	rig_close_loop();
	EXPECT_EQ(library.opens, library.closes);
}

TEST_HARNESS_MAIN
