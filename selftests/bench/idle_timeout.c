// SPDX-License-Identifier: GPL-2.0
/*
 * idle_timeout - requests that race a backend's idle timeout, with and without learning it.
 *
 * Requests are 10 to 30 ms apart, and never repeated. The backend stops reading a connection after
 * 20 ms of idleness and closes it 1 ms later, which stands for a FIN that is on its way.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/bench.h"

#define REQUESTS  1100
#define WARM_UP	  100
#define IDLE_NS	  FIN_MS(20)
#define FLIGHT_NS FIN_MS(1)

struct visitor {
	struct fin_stream *stream;
	struct fin_timer *timer;
	bool deaf;
};

static struct fin_addr addr;
static struct fin_route *route;
static struct fin_timer *pace;
static int ended, failed_early, failed;

static void visitor_timed_out(void *ctx)
{
	struct visitor *visitor = ctx;

	if (visitor->deaf) {
		fin_close(visitor->stream);
		return;
	}
	visitor->deaf = true;
	fin_stream_pause(visitor->stream);
	fin_timer_start(visitor->timer, FLIGHT_NS, 0);
}

static void visitor_read(void *ctx, const void *data, ssize_t len)
{
	struct visitor *visitor = ctx;

	if (len <= 0) {
		fin_close(visitor->stream);
		return;
	}
	must(fin_stream_write(visitor->stream, "!", 1, NULL, NULL));
	fin_timer_start(visitor->timer, IDLE_NS, 0);
}

static void visitor_free(void *visitor)
{
	fin_close(((struct visitor *)visitor)->timer);
	free(visitor);
}

static void visitor_accept(void *loop, struct fin_stream *stream, int error)
{
	struct visitor *visitor = calloc(1, sizeof(*visitor));

	must(error);
	if (!visitor)
		abort();
	visitor->stream = stream;
	must(fin_timer_new(loop, &visitor->timer, visitor_timed_out, visitor));
	fin_on_close(stream, visitor_free, visitor);
	must(fin_stream_read(stream, visitor_read, visitor));
}

static int start_backend(void *ctx, struct fin_loop *loop, unsigned int index)
{
	struct fin_listener *listener;

	must(fin_addr_parse(&addr, "127.0.0.1:0"));
	must(fin_listen(loop, &listener, &addr, NULL, visitor_accept, loop));
	return fin_listener_addr(listener, &addr);
}

static void on_response(void *stream, const void *data, ssize_t len)
{
	if (len <= 0)
		++*(ended < WARM_UP ? &failed_early : &failed);
	fin_pool_release(stream);
	if (++ended < REQUESTS)
		fin_timer_start(pace, FIN_MS(10) + (uint64_t)(drand48() * FIN_MS(20)), 0);
}

static void send_request(void *ctx, struct fin_stream *stream, int error)
{
	must(error);
	must(fin_stream_write(stream, "?", 1, NULL, NULL));
	must(fin_stream_read(stream, on_response, stream));
}

static void next_request(void *ctx)
{
	must(fin_pool_acquire(route, NULL, send_request, NULL));
}

static void run(const char *name, uint16_t flags)
{
	struct fin_pool_stats stats = { .size = sizeof(stats) };
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_loop *loop;
	struct fin_pool *pool;

	srand48(1);
	ended = failed_early = failed = 0;
	must(fin_loop_new(&loop, NULL));
	must(fin_pool_new(loop, &pool, FIN_OPTS(fin_pool_opts, .flags = flags)));
	must(fin_pool_route(pool, &route, fin_addr_format(&addr, text), NULL));
	must(fin_timer_new(loop, &pace, next_request, NULL));
	next_request(NULL);
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));

	fin_pool_get_stats(pool, &stats);
	printf("%-14s %20d %19d %12d", name, failed_early, failed, (int)stats.opened);
	if (stats.learned_timeout_ns != FIN_NEVER)
		printf(" %8.1f ms", (double)stats.learned_timeout_ns / 1e6);
	printf("\n");
	fflush(stdout);
	must(fin_loop_close(loop));
}

int main(void)
{
	struct fin_group *backend;

	must(fin_group_start(&backend, FIN_OPTS(fin_group_opts, .start = start_backend, .loops = 1),
			     NULL));
	printf("%d requests 10 to 30 ms apart; the backend goes deaf at 20 ms and closes at 21\n\n",
	       REQUESTS);
	printf("%-14s %20s %19s %12s %11s\n", "pool", "failed of first 100", "of the other 1000",
	       "connections", "learned");
	fflush(stdout);
	run("not learning", FIN_POOL_NO_LEARNING);
	run("learning", 0);
	fin_group_stop(backend);
	return fin_group_join(backend) != 0;
}
