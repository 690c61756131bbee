// SPDX-License-Identifier: GPL-2.0
/*
 * bursts swept|unlearning|finloop TIMEOUT_MS BURST - a pool against a backend's idle timeout. Each
 * line of the input is a pause in microseconds, after which a burst of requests goes out. None is
 * repeated. It prints the backend's port, and at the end its figures.
 *
 * The backend does not announce its timeout. It goes deaf then, and closes 1 ms later, which stands
 * for a FIN that is on its way.
 */
#include "lib/bench.h"

#define FLIGHT_NS FIN_MS(1)
#define MAX_BURST 100

struct backend_conn {
	struct fin_stream *stream;
	struct fin_timer *timer;
	bool deaf;
};

static uint64_t timeout_ns;
static struct fin_addr addr;

static void backend_timed_out(void *ctx)
{
	struct backend_conn *conn = ctx;

	if (conn->deaf) {
		fin_close(conn->stream);
		return;
	}
	conn->deaf = true;
	fin_stream_pause(conn->stream);
	fin_timer_start(conn->timer, FLIGHT_NS, 0);
}

static void backend_read(void *ctx, const void *data, ssize_t len)
{
	struct backend_conn *conn = ctx;

	if (len <= 0) {
		fin_close(conn->stream);
		return;
	}
	must(fin_stream_write(conn->stream, "!", 1, NULL, NULL));
	fin_timer_start(conn->timer, timeout_ns, 0);
}

static void backend_free(void *conn)
{
	fin_close(((struct backend_conn *)conn)->timer);
	free(conn);
}

static void backend_accept(void *loop, struct fin_stream *stream, int error)
{
	struct backend_conn *conn = must_have(calloc(1, sizeof(*conn)));

	conn->stream = stream;
	must(error ?: fin_timer_new(loop, &conn->timer, backend_timed_out, conn));
	fin_on_close(stream, backend_free, conn);
	must(fin_stream_read(stream, backend_read, conn));
}

static int start_backend(void *ctx, struct fin_loop *loop, unsigned int index)
{
	struct fin_listener *listener;

	must(fin_listener_adopt(loop, &listener, listen_and_announce(), backend_accept, loop));
	return fin_listener_addr(listener, &addr);
}

static struct fin_loop *loop;
static struct fin_route *route; /* If this is NULL, the stack is used. */
static struct fin_stream *stack[MAX_BURST];
static struct fin_timer *pace;
static long burst, stacked, unanswered, requests, reused, failed;
static uint64_t burst_ns;

static void sweep(void *ctx)
{
	long kept = 0;
	char byte;

	for (long i = 0; i < stacked; i++) {
		if (recv(fin_stream_fd(stack[i]), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 &&
		    errno == EAGAIN)
			stack[kept++] = stack[i];
		else
			fin_close(stack[i]);
	}
	stacked = kept;
}

static void pause_then_burst(void)
{
	char line[32];

	if (fgets(line, sizeof(line), stdin))
		fin_timer_start(pace, FIN_US(number(line)), 0);
	else
		fin_loop_stop(loop);
}

static void on_response(void *stream, const void *data, ssize_t len)
{
	failed += len <= 0;
	if (len > 0)
		meter_latency(fin_now() - burst_ns);
	fin_stream_pause(stream);
	if (route)
		fin_pool_release(stream);
	else if (len > 0)
		stack[stacked++] = stream;
	else
		fin_close(stream);
	if (!--unanswered)
		pause_then_burst();
}

static void on_response_of_reused(void *stream, const void *data, ssize_t len)
{
	reused += len > 0;
	on_response(stream, data, len);
}

static void send_request(void *was_stacked, struct fin_stream *stream, int error)
{
	bool was_idle = route && stream ? fin_pool_was_idle(stream) : was_stacked != NULL;

	must(error ?: fin_stream_write(stream, "?", 1, NULL, NULL));
	must(fin_stream_read(stream, was_idle ? on_response_of_reused : on_response, stream));
}

static void send_burst(void *ctx)
{
	burst_ns = fin_now();
	requests += unanswered = burst;
	for (long i = 0; i < burst; i++) {
		if (route)
			must(fin_pool_acquire(route, NULL, send_request, NULL));
		else if (stacked)
			send_request(stack, stack[--stacked], 0);
		else
			must(fin_connect(loop, &addr, send_request, NULL));
	}
}

int main(int argc, char **argv)
{
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_timer *sweeper;
	struct fin_group *backend;
	struct fin_pool *pool;

	need_arguments(argc, 3, "swept|unlearning|finloop TIMEOUT_MS BURST");
	timeout_ns = FIN_MS(number(argv[2]));
	burst = must(number(argv[3]) <= MAX_BURST ? number(argv[3]) : -EINVAL);
	loop = new_loop();
	must(fin_group_start(&backend, FIN_OPTS(fin_group_opts, .start = start_backend, .loops = 1),
			     NULL));
	if (!strcmp(argv[1], "swept")) {
		must(fin_timer_new(loop, &sweeper, sweep, NULL));
		fin_timer_start(sweeper, FIN_SEC(1), FIN_SEC(1));
	} else {
		must(fin_pool_new(loop, &pool,
				  FIN_OPTS(fin_pool_opts, .flags = strcmp(argv[1], "finloop") ?
									   FIN_POOL_NO_LEARNING :
									   0)));
		must(fin_pool_route(pool, &route, fin_addr_format(&addr, text), NULL));
	}
	must(fin_timer_new(loop, &pace, send_burst, NULL));
	pause_then_burst();
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
	printf("{\"requests\": %ld, \"reused_percent\": %f, \"failed_percent\": %f, \"p50_us\": %f, \"p99_us\": %f}\n",
	       requests, 100.0 * (double)reused / (double)requests,
	       100.0 * (double)failed / (double)requests, (double)meter_percentile_ns(50) / 1e3,
	       (double)meter_percentile_ns(99) / 1e3);
	return 0;
}
