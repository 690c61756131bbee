// SPDX-License-Identifier: GPL-2.0
/* Listening and connecting. */
#include <netinet/tcp.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(tcp);

static struct fin_listener *listener;
static struct fin_addr addr;

static void listen_at(const char *where, uint32_t flags, fin_stream_cb cb, void *ctx)
{
	MUST(fin_addr_parse(&addr, where));
	MUST(fin_listen(loop, &listener, &addr, FIN_OPTS(fin_listen_opts, .flags = flags), cb,
			ctx));
	MUST(fin_listener_addr(listener, &addr));
}

static int connect_to(const struct fin_addr *to)
{
	return AWAIT(fin_connect(loop, to, record_stream, &waited));
}

TEST_F(tcp, bytes_pass_over_ipv4_and_ipv6)
{
	static const char *const places[] = { "127.0.0.1:0", "[::1]:0" };

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		struct outcome accepted = { 0 };
		struct sink sink = { 0 };

		listen_at(places[i], 0, record_stream, &accepted);
		ASSERT_EQ(0, connect_to(&addr));
		fin_stream_write(waited.stream, "hello", 5, NULL, NULL);
		fin_stream_end(waited.stream);
		RUN_UNTIL(accepted.calls);
		fin_stream_read(accepted.stream, collect, &sink);
		RUN_UNTIL(sink.ends);
		EXPECT_STREQ("hello", sink.text);
	}
}

TEST_F(tcp, failures_name_their_cause)
{
	struct fin_listener *second;

	own(reserve_tcp_port(&addr));
	MUST(fin_listen(loop, &listener, &addr, NULL, NULL, NULL));
	EXPECT_EQ(-EADDRINUSE, fin_listen(loop, &second, &addr, NULL, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_listen(loop, &second, &addr, FIN_OPTS(fin_listen_opts, .flags = ~0U),
				      NULL, NULL));
	run_iterations(1);
	fin_close(listener);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(-ECONNREFUSED, connect_to(&addr));
}

TEST_F(tcp, an_ipv6_listener_takes_ipv4_unless_told_not_to)
{
	struct fin_listener *refused;
	struct outcome accepted = { 0 };
	struct fin_addr ipv4;

	listen_at("[::ffff:127.0.0.1]:0", 0, record_stream, &accepted);
	MUST(fin_addr_parse(&ipv4, "127.0.0.1:0"));
	ipv4.in.sin_port = addr.in6.sin6_port;
	EXPECT_EQ(0, connect_to(&ipv4));
	RUN_UNTIL(accepted.calls);

	addr.in6.sin6_port = 0;
	EXPECT_EQ(-EINVAL,
		  fin_listen(loop, &refused, &addr,
			     FIN_OPTS(fin_listen_opts, .flags = FIN_BIND_IPV6_ONLY), NULL, NULL));
}

TEST_F(tcp, a_deadline_ends_a_connect_that_gets_no_answer)
{
	int fd = own(peer_listen(&addr, "127.0.0.1:0"));
	fin_op op;

	/* A full backlog drops the SYN. */
	MUST(listen(fd, 0));
	own(peer_connect(&addr));
	ASSERT_TRUE(await_readable(fd));
	op = fin_connect(loop, &addr, record_stream, &waited);
	fin_op_deadline(loop, op, FIN_MS(20));
	EXPECT_EQ(-ETIME, AWAIT(op));
}

/* A reset leaves no TIME_WAIT behind, to use up the ports that all programs share. */
static void reset_stream(void *outcome, struct fin_stream *stream, int error)
{
	CHECK(stream || error == -ECANCELED || error == -ECONNREFUSED || error == -ECONNRESET);
	if (stream)
		fin_stream_reset(stream);
	count_call(outcome);
}

TEST_F_TIMEOUT(tcp, cancels_that_race_accept_and_connect_lose_no_descriptor, 200)
{
	struct outcome accepts = { 0 }, connects = { 0 };
	int fds, round;

	own(reserve_tcp_port(&addr));
	fds = count_fds();
	for (round = 0; round < rounds(10000) || !accepts.calls; round++) {
		fin_op op;

		MUST(fin_listen(loop, &listener, &addr, NULL, reset_stream, &accepts));
		run_iterations(random_below(2));
		peer_reset(peer_connect(&addr));
		op = MUST(fin_connect(loop, &addr, reset_stream, &connects));
		run_iterations(random_below(2));
		fin_op_cancel(loop, op);
		fin_close(listener);
		ASSERT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	}
	EXPECT_EQ(round, connects.calls);
	EXPECT_EQ(fds, count_fds());
}

static struct fin_stream *streams[200];
static struct outcome errors;
static int nr_streams;

static void keep(void *ctx, struct fin_stream *stream, int error)
{
	if (stream)
		streams[nr_streams++] = stream;
	else
		record(&errors, error);
}

TEST_F(tcp, out_of_descriptors_a_listener_backs_off_and_resumes_by_itself)
{
	struct outcome iterations = { 0 };
	struct fin_hook *hook;
	uint64_t start_ns;

	listen_at("127.0.0.1:0", 0, keep, NULL);
	for (int i = 0; i < 200; i++)
		own(peer_connect(&addr));
	limit_fds(64);
	RUN_UNTIL(errors.calls);
	EXPECT_EQ(-EMFILE, errors.result);

	MUST(fin_hook_new(loop, &hook, FIN_PHASE_PREPARE, count_call, &iterations));
	fin_hook_start(hook);
	start_ns = fin_now();
	run_for(FIN_MS(200));
	EXPECT_LE(iterations.calls, (fin_now() - start_ns) / FIN_MS(5));
	EXPECT_EQ(64, nr_streams);
	EXPECT_EQ(1, errors.calls);

	for (int i = 0; i < 200; i++) {
		RUN_UNTIL(nr_streams > i);
		fin_close(streams[i]);
	}
}

TEST_F(tcp, out_of_memory_a_listener_keeps_the_connection_for_later)
{
	struct sink sink = { 0 };

	listen_at("127.0.0.1:0", 0, keep, NULL);
	ASSERT_EQ(5, write(own(peer_connect(&addr)), "hello", 5));
	fail_allocations(1);
	RUN_UNTIL(errors.calls);
	EXPECT_EQ(-ENOMEM, errors.result);
	fail_allocations(0);
	RUN_UNTIL(nr_streams);
	fin_stream_read(streams[0], collect, &sink);
	RUN_UNTIL(sink.len == 5);
}

TEST_F(tcp, a_paused_listener_leaves_connections_in_the_backlog)
{
	listen_at("127.0.0.1:0", 0, keep, NULL);
	run_iterations(1);
	fin_listener_pause(listener);
	own(peer_connect(&addr));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, nr_streams);
	fin_listener_resume(listener);
	RUN_UNTIL(nr_streams);
}

TEST_F(tcp, a_listening_socket_can_be_adopted_and_no_other)
{
	int fd = peer_listen(&addr, "127.0.0.1:0"), client = own(peer_connect(&addr));
	struct fin_stream *stream;

	EXPECT_EQ(-EINVAL, fin_listener_adopt(loop, &listener, client, keep, NULL));
	EXPECT_EQ(-EPROTOTYPE, fin_stream_adopt(loop, &stream, fd));
	ASSERT_EQ(0, fin_listener_adopt(loop, &listener, fd, keep, NULL));
	RUN_UNTIL(nr_streams);
}

TEST_F(tcp, both_ends_know_their_addresses)
{
	char ours[FIN_ADDR_TEXT_MAX], theirs[FIN_ADDR_TEXT_MAX];
	struct fin_addr local, seen;

	listen_at("127.0.0.1:0", 0, keep, NULL);
	MUST(fin_addr_parse(&local, "127.0.0.7:0"));
	ASSERT_EQ(0, AWAIT(fin_connect_from(loop, &local, &addr, record_stream, &waited)));
	RUN_UNTIL(nr_streams);
	MUST(fin_stream_local_addr(waited.stream, &local));
	MUST(fin_stream_peer_addr(streams[0], &seen));
	EXPECT_STREQ(fin_addr_format(&local, ours), fin_addr_format(&seen, theirs));
	EXPECT_EQ(0, strncmp(ours, "127.0.0.7:", 10));
}

static int option(struct fin_stream *stream, int level, int name)
{
	int value;

	MUST(getsockopt(fin_stream_fd(stream), level, name, &value, &(socklen_t){ sizeof(value) }));
	return value;
}

TEST_F(tcp, options_reach_the_socket)
{
	listen_at("127.0.0.1:0", 0, keep, NULL);
	own(peer_connect(&addr));
	RUN_UNTIL(nr_streams);
	EXPECT_EQ(1, option(streams[0], IPPROTO_TCP, TCP_NODELAY));
	EXPECT_EQ(0, fin_stream_set_nodelay(streams[0], false));
	EXPECT_EQ(0, option(streams[0], IPPROTO_TCP, TCP_NODELAY));

	EXPECT_EQ(0, fin_stream_set_keepalive(streams[0], FIN_SEC(30), FIN_MS(1500), 4));
	EXPECT_EQ(1, option(streams[0], SOL_SOCKET, SO_KEEPALIVE));
	EXPECT_EQ(30, option(streams[0], IPPROTO_TCP, TCP_KEEPIDLE));
	EXPECT_EQ(2, option(streams[0], IPPROTO_TCP, TCP_KEEPINTVL));
	EXPECT_EQ(4, option(streams[0], IPPROTO_TCP, TCP_KEEPCNT));
	EXPECT_EQ(-EINVAL, fin_stream_set_keepalive(streams[0], FIN_SEC(100000), 0, 0));
	EXPECT_EQ(0, fin_stream_set_keepalive(streams[0], FIN_NEVER, 0, 0));
	EXPECT_EQ(0, option(streams[0], SOL_SOCKET, SO_KEEPALIVE));

	EXPECT_EQ(0, fin_stream_set_user_timeout(streams[0], FIN_US(2500)));
	EXPECT_EQ(3, option(streams[0], IPPROTO_TCP, TCP_USER_TIMEOUT));
}

TEST_HARNESS_MAIN
