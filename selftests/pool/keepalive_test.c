// SPDX-License-Identifier: GPL-2.0
/*
 * Peers that vanish, and peers that only look as if they had. Left to itself the kernel would take
 * many minutes over each of these, far longer than a test waits.
 */
#include <linux/filter.h>

#include "backend.h"

#define KEEPALIVE_NS FIN_SEC(1)
#define TOO_MUCH     (1 << 20) /* This is more than the buffers of both ends hold. */

static char data[TOO_MUCH];

/* A leased connection, on a route of its own. */
struct flow {
	struct fin_route *route;
	struct fin_stream *stream;
	struct sink sink;
	struct outcome written;
	int peer;
};

static void open_flow(struct flow *flow, const char *name)
{
	flow->route = route_with_key(name);
	flow->stream = acquire(flow->route);
	flow->peer = own(backend_accept());
	shrink_buffers(fin_stream_fd(flow->stream), flow->peer);
	MUST(fin_stream_read(flow->stream, collect, &flow->sink));
}

static void send_data(struct flow *flow, size_t len)
{
	MUST(fin_stream_write(flow->stream, data, len, record, &flow->written));
}

static struct fin_pool_stats stats_of(const struct flow *flow)
{
	struct fin_pool_stats result = { .size = sizeof(result) };

	fin_route_get_stats(flow->route, &result);
	return result;
}

/* In a network namespace of its own, an ordinary user may filter a TCP socket. */
static void seek_privileges(void)
{
	if (!geteuid() || !enter_namespace(CLONE_NEWNET))
		return;
	close(backend);
	backend = peer_listen(&backend_addr, target);
}

static bool drop_all_packets(int fd)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	const struct sock_fprog program = { 1, &drop };

	if (!setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)))
		return true;
	CHECK(errno == EPERM);
	return false;
}

static void vanish(const struct flow *flow)
{
	CHECK(drop_all_packets(flow->peer));
}

static void check_survival(struct flow *flow, uint64_t until_ns)
{
	size_t received = 0;

	while (fin_now() < until_ns)
		run_for(FIN_MS(100));
	CHECK(!flow->sink.ends);
	set_option(fin_stream_fd(flow->stream), SOL_SOCKET, SO_SNDBUF, TOO_MUCH);
	POLL_UNTIL(!peer_drain(flow->peer, &received) || received == TOO_MUCH);
	CHECK(received == TOO_MUCH);
}

static bool is_backing_off(const struct fin_stream *stream)
{
	struct tcp_info info;

	MUST(getsockopt(fin_stream_fd(stream), IPPROTO_TCP, TCP_INFO, &info,
			&(socklen_t){ sizeof(info) }));
	return info.tcpi_backoff;
}

static bool has_keepalive(const struct fin_stream *stream)
{
	int on;

	MUST(getsockopt(fin_stream_fd(stream), SOL_SOCKET, SO_KEEPALIVE, &on,
			&(socklen_t){ sizeof(on) }));
	return on;
}

/* The kernel measures the silence, so this takes real seconds. All the cases share them. */
TEST_F(pool, a_peer_that_vanishes_times_out_in_every_state_and_one_that_reads_nothing_does_not)
{
	static struct flow alive, window_shut, idle, idle_unacknowledged, unsent, request;
	uint64_t alive_ns, request_ns;

	seek_privileges();
	use_real_clock();
	pattern_fill(data, TOO_MUCH, 0);
	/* The pool rounds this up to KEEPALIVE_NS. */
	reopen_pool(FIN_OPTS(fin_pool_opts, .keepalive_ns = FIN_MS(1)));

	open_flow(&alive, "alive");
	send_data(&alive, TOO_MUCH);
	alive_ns = fin_now();
	if (!drop_all_packets(own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)))) {
		check_survival(&alive, alive_ns + 4 * KEEPALIVE_NS);
		SKIP(return, "on this kernel a filter on a TCP socket needs privileges");
	}

	open_flow(&window_shut, "window shut");
	send_data(&window_shut, TOO_MUCH);
	while (!is_backing_off(window_shut.stream))
		run_for(FIN_MS(20));
	vanish(&window_shut);

	open_flow(&idle, "idle");
	vanish(&idle);
	fin_pool_release(idle.stream);

	open_flow(&idle_unacknowledged, "idle and unacknowledged");
	vanish(&idle_unacknowledged);
	send_data(&idle_unacknowledged, 7);
	RUN_UNTIL(idle_unacknowledged.written.calls);
	fin_pool_release(idle_unacknowledged.stream);
	EXPECT_EQ(1, stats_of(&idle_unacknowledged).available +
			     stats_of(&idle_unacknowledged).closed[FIN_CLOSED_RESET]);

	open_flow(&unsent, "unsent");
	vanish(&unsent);
	send_data(&unsent, TOO_MUCH);
	fin_pool_release(unsent.stream);

	request_ns = fin_now();
	open_flow(&request, "request");
	vanish(&request);
	send_data(&request, 7);

	RUN_UNTIL(request.sink.ends);
	EXPECT_EQ(-ETIMEDOUT, request.sink.end);
	EXPECT_GE(fin_now() - request_ns, 2 * KEEPALIVE_NS - FIN_MS(20));
	fin_pool_release(request.stream);
	EXPECT_EQ(0, stats_of(&request).available);

	RUN_UNTIL(window_shut.sink.ends && window_shut.written.calls);
	EXPECT_EQ(-ETIMEDOUT, window_shut.sink.end);
	EXPECT_EQ(-ETIMEDOUT, window_shut.written.result);

	RUN_UNTIL(stats_of(&idle).closed[FIN_CLOSED_RESET]);
	RUN_UNTIL(stats_of(&idle_unacknowledged).closed[FIN_CLOSED_RESET]);

	RUN_UNTIL(unsent.written.calls);
	EXPECT_EQ(-ETIMEDOUT, unsent.written.result);
	EXPECT_EQ(0, stats_of(&unsent).leased + stats_of(&unsent).available);

	check_survival(&alive, alive_ns + 4 * KEEPALIVE_NS);
}

TEST_F(pool, keepalive_is_on_by_default)
{
	EXPECT_TRUE(has_keepalive(acquire(route)));
}

TEST_F(pool, keepalive_can_be_turned_off)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .keepalive_ns = FIN_NEVER));
	EXPECT_FALSE(has_keepalive(acquire(route)));
}

TEST_HARNESS_MAIN
