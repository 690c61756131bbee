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
static struct sink sink;
static int peer;

static struct fin_stream *lease(uint64_t keepalive_ns)
{
	struct fin_stream *stream;

	reopen_pool(FIN_OPTS(fin_pool_opts, .keepalive_ns = keepalive_ns));
	stream = acquire(route);
	peer = own(backend_accept());
	shrink_buffers(fin_stream_fd(stream), peer);
	MUST(fin_stream_read(stream, collect, &sink));
	return stream;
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

#define VANISH()                                                                                  \
	do {                                                                                      \
		if (!drop_all_packets(peer))                                                      \
			SKIP(return, "on this kernel a filter on a TCP socket needs privileges"); \
	} while (0)

static bool is_backing_off(const struct fin_stream *stream)
{
	struct tcp_info info;

	MUST(getsockopt(fin_stream_fd(stream), IPPROTO_TCP, TCP_INFO, &info,
			&(socklen_t){ sizeof(info) }));
	return info.tcpi_backoff;
}

TEST_F(pool, an_unacknowledged_request_times_out_and_not_before_twice_the_keepalive)
{
	uint64_t start_ns = fin_now();
	struct fin_stream *stream = lease(KEEPALIVE_NS);

	VANISH();
	MUST(fin_stream_write(stream, "request", 7, NULL, NULL));
	RUN_UNTIL(sink.ends);
	EXPECT_EQ(-ETIMEDOUT, sink.end);
	EXPECT_GE(fin_now() - start_ns, 2 * KEEPALIVE_NS - FIN_MS(20));
	fin_pool_release(stream);
	EXPECT_EQ(0, stats().available);
}

TEST_F(pool, a_peer_that_vanishes_with_its_window_shut_times_out)
{
	struct fin_stream *stream = lease(KEEPALIVE_NS);
	struct outcome written = { 0 };

	MUST(fin_stream_write(stream, data, TOO_MUCH, record, &written));
	POLL_UNTIL(is_backing_off(stream));
	VANISH();
	RUN_UNTIL(sink.ends && written.calls);
	EXPECT_EQ(-ETIMEDOUT, sink.end);
	EXPECT_EQ(-ETIMEDOUT, written.result);
}

TEST_F(pool, a_live_peer_that_reads_nothing_for_long_is_not_cut_off)
{
	struct fin_stream *stream = lease(KEEPALIVE_NS);
	size_t received = 0;

	pattern_fill(data, TOO_MUCH, 0);
	MUST(fin_stream_write(stream, data, TOO_MUCH, NULL, NULL));
	run_for(4 * KEEPALIVE_NS);
	ASSERT_EQ(0, sink.ends);
	MUST(setsockopt(fin_stream_fd(stream), SOL_SOCKET, SO_SNDBUF, &(int){ TOO_MUCH },
			sizeof(int)));
	POLL_UNTIL(!peer_drain(peer, &received) || received == TOO_MUCH);
	EXPECT_EQ(TOO_MUCH, received);
}

TEST_F(pool, an_idle_connection_with_an_unacknowledged_write_is_closed)
{
	struct fin_stream *stream = lease(FIN_MS(1));

	VANISH();
	MUST(AWAIT(fin_stream_write(stream, "request", 7, record, &waited)));
	fin_pool_release(stream);
	EXPECT_EQ(1, stats().available);
	RUN_UNTIL(closed_for(FIN_CLOSED_RESET));
}

TEST_F(pool, a_released_connection_with_an_unsent_write_gives_up_its_slot)
{
	struct fin_stream *stream = lease(KEEPALIVE_NS);
	fin_op op;

	VANISH();
	op = fin_stream_write(stream, data, TOO_MUCH, record, &waited);
	fin_pool_release(stream);
	EXPECT_EQ(-ETIMEDOUT, AWAIT(op));
	EXPECT_EQ(0, stats().leased + stats().available);
}

TEST_F(pool, without_a_keepalive_a_silent_peer_is_left_to_the_kernel)
{
	struct fin_stream *stream = lease(FIN_NEVER);
	int on;

	VANISH();
	MUST(fin_stream_write(stream, "request", 7, NULL, NULL));
	run_for(FIN_MS(300));
	EXPECT_EQ(0, sink.ends);
	MUST(getsockopt(fin_stream_fd(stream), SOL_SOCKET, SO_KEEPALIVE, &on,
			&(socklen_t){ sizeof(on) }));
	EXPECT_EQ(0, on);
}

TEST_HARNESS_MAIN
