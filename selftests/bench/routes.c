// SPDX-License-Identifier: GPL-2.0
/* routes PORT ROUTES - acquire, echo 64 bytes and release, on each route in turn, 64 at a time. */
#include "lib/bench.h"

#define DEPTH 64

static const char message[64] = "to an echo server";
static struct fin_route **routes;
static long nr_routes;
static uint64_t started, done, deadline_ns;

static void ask(void);

static void answered(void *stream, const void *data, ssize_t len)
{
	must(must(len) != sizeof(message) || memcmp(data, message, len) != 0 ? -EBADMSG : 0);
	fin_pool_release(stream);
	done++;
	if (fin_now() < deadline_ns || started < (uint64_t)nr_routes)
		ask();
}

static void acquired(void *ctx, struct fin_stream *stream, int error)
{
	must(error ?: fin_stream_write(stream, message, sizeof(message), NULL, NULL));
	must(fin_stream_read(stream, answered, stream));
}

static void ask(void)
{
	must(fin_pool_acquire(routes[started++ % nr_routes], NULL, acquired, NULL));
}

static void run_for(struct fin_loop *loop, uint64_t duration_ns)
{
	done = 0;
	deadline_ns = fin_now() + duration_ns;
	for (int i = 0; i < DEPTH; i++)
		ask();
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
}

int main(int argc, char **argv)
{
	struct fin_loop *loop = new_loop();
	char target[32], key[32];
	struct fin_pool *pool;

	need_arguments(argc, 2, "PORT ROUTES");
	nr_routes = number(argv[2]);
	routes = must_have(calloc(nr_routes, sizeof(void *)));
	snprintf(target, sizeof(target), "127.0.0.1:%s", argv[1]);
	must(fin_pool_new(loop, &pool,
			  FIN_OPTS(fin_pool_opts, .max_total = nr_routes, .max_per_route = 1)));
	for (long i = 0; i < nr_routes; i++) {
		snprintf(key, sizeof(key), "%ld", i);
		must(fin_pool_route(pool, &routes[i], target, key));
	}
	run_for(loop, round_ns() / 8);
	meter_begin(0);
	run_for(loop, round_ns());
	meter_end(done);
	return 0;
}
