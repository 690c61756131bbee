// SPDX-License-Identifier: GPL-2.0
/* Datagrams. */
#include <net/if.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE_WITH(udp, rig_setup_for_udp);

static struct fin_addr sender;
static char pattern[70000];

static struct fin_udp *bound(const char *where, struct fin_addr *addr)
{
	struct fin_udp *udp;

	MUST(fin_addr_parse(addr, where));
	MUST(fin_udp_new(loop, &udp, addr, 0));
	MUST(fin_udp_addr(udp, addr));
	pattern_fill(pattern, sizeof(pattern), 0);
	return udp;
}

static void note(void *outcome, const void *data, ssize_t len, const struct fin_addr *from)
{
	CHECK(len < 0 ? !data && !from : pattern_matches(data, len, 0));
	if (from)
		sender = *from;
	record(outcome, len);
}

TEST_F(udp, datagrams_of_any_size_arrive_whole_with_their_sender)
{
	static const size_t sizes[] = { 0, 1, 1500, 65507 };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		const char *where = i % 2 ? "127.0.0.1:0" : "[::1]:0";
		struct outcome got = { 0 };
		struct fin_addr to, from;
		struct fin_udp *source = bound(where, &from);

		fin_udp_receive(bound(where, &to), note, &got);
		EXPECT_EQ(sizes[i / 2],
			  AWAIT(fin_udp_send(source, &to, pattern, sizes[i / 2], record, &waited)));
		RUN_UNTIL(got.calls);
		EXPECT_EQ(sizes[i / 2], got.result);
		EXPECT_EQ(fin_addr_port(&from), fin_addr_port(&sender));
		EXPECT_EQ(-EMSGSIZE, AWAIT(fin_udp_send(source, &to, pattern, sizeof(pattern),
							record, &waited)));
	}
}

static struct fin_udp *receiver;

static void note_and_stop(void *outcome, const void *data, ssize_t len, const struct fin_addr *from)
{
	note(outcome, data, len, from);
	fin_udp_receive(receiver, NULL, NULL);
}

TEST_F(udp, stopping_is_immediate_and_loses_nothing)
{
	struct outcome got = { 0 };
	struct fin_addr addr;

	receiver = bound("127.0.0.1:0", &addr);
	for (int len = 1; len <= 100; len++)
		fin_udp_send(receiver, &addr, pattern, len, NULL, NULL);
	for (int len = 1; len <= 100; len++) {
		fin_udp_receive(receiver, note_and_stop, &got);
		ASSERT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
		ASSERT_TRUE(got.calls == len && got.result == len);
	}
}

TEST_F(udp, a_connected_socket_hears_of_a_closed_port_and_goes_on)
{
	struct outcome got = { 0 };
	struct fin_addr ours, closed;
	struct fin_udp *udp = bound("127.0.0.1:0", &ours);

	own(reserve_udp_port(&closed));
	EXPECT_EQ(-EDESTADDRREQ, AWAIT(fin_udp_send(udp, NULL, "", 0, record, &waited)));
	MUST(fin_udp_connect(udp, &closed));
	fin_udp_receive(udp, note, &got);
	fin_udp_send(udp, NULL, "", 0, NULL, NULL);
	RUN_UNTIL(got.calls);
	EXPECT_EQ(-ECONNREFUSED, got.result);

	MUST(fin_udp_connect(udp, &ours));
	fin_udp_send(udp, NULL, pattern, 5, NULL, NULL);
	RUN_UNTIL(got.result == 5);
}

TEST_F(udp, a_port_is_shared_only_on_request_and_a_close_cancels_sends)
{
	struct fin_udp *udp, *second;
	struct fin_addr addr;
	fin_op op;

	own(reserve_udp_port(&addr));
	MUST(fin_udp_new(loop, &udp, &addr, 0));
	EXPECT_EQ(-EADDRINUSE, fin_udp_new(loop, &second, &addr, FIN_BIND_REUSE_PORT));
	op = fin_udp_send(udp, &addr, "", 0, record, &waited);
	fin_close(udp);
	EXPECT_EQ(-ECANCELED, AWAIT(op));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, fin_udp_new(loop, &udp, &addr, FIN_BIND_REUSE_PORT));
	EXPECT_EQ(0, fin_udp_new(loop, &second, &addr, FIN_BIND_REUSE_PORT));
}

TEST_F(udp, a_group_can_be_joined_and_left_once)
{
	struct fin_addr addr, group;
	struct fin_udp *udp;

	if (!enter_namespace(CLONE_NEWNET))
		SKIP(return, "needs a network namespace: %s", strerror(errno));
	udp = bound("127.0.0.1:0", &addr);
	MUST(fin_addr_parse(&group, "239.1.2.3:0"));
	EXPECT_EQ(0, fin_udp_set_membership(udp, &group, if_nametoindex("lo"), true));
	EXPECT_EQ(-EADDRINUSE, fin_udp_set_membership(udp, &group, if_nametoindex("lo"), true));
	EXPECT_EQ(0, fin_udp_set_membership(udp, &group, if_nametoindex("lo"), false));
	EXPECT_EQ(-EADDRNOTAVAIL, fin_udp_set_membership(udp, &group, if_nametoindex("lo"), false));
}

static struct fin_udp *with_error_queue(struct fin_addr *closed)
{
	struct fin_addr ours;
	struct fin_udp *udp = bound("127.0.0.1:0", &ours);

	own(reserve_udp_port(closed));
	MUST(setsockopt(fin_udp_fd(udp), IPPROTO_IP, IP_RECVERR, &(int){ 1 }, sizeof(int)));
	return udp;
}

static bool has_queued_error(const struct fin_udp *udp)
{
	return poll(&(struct pollfd){ .fd = fin_udp_fd(udp) }, 1, 0);
}

TEST_F(udp, with_an_error_queue_each_error_is_reported_once_and_the_loop_sleeps)
{
	struct outcome got = { 0 };
	struct fin_addr closed;
	struct fin_udp *udp = with_error_queue(&closed);

	fin_udp_receive(udp, note, &got);
	for (int errors = 1; errors <= 3; errors++) {
		MUST(AWAIT(fin_udp_send(udp, &closed, "", 0, record, &waited)));
		RUN_UNTIL(got.calls == errors && !has_queued_error(udp));
		EXPECT_EQ(-ECONNREFUSED, got.result);
	}
	EXPECT_LT(iterations_during(FIN_MS(50)), 10);
	EXPECT_EQ(3, got.calls);
}

static void read_error_queue(void *outcome, const void *data, ssize_t len,
			     const struct fin_addr *from)
{
	char sent[8];

	record(outcome, recv(fin_udp_fd(receiver), sent, sizeof(sent), MSG_ERRQUEUE));
}

TEST_F(udp, the_callback_can_read_the_details_of_an_error)
{
	struct outcome got = { 0 };
	struct fin_addr closed;

	receiver = with_error_queue(&closed);
	fin_udp_receive(receiver, read_error_queue, &got);
	fin_udp_send(receiver, &closed, "abc", 3, NULL, NULL);
	RUN_UNTIL(got.calls);
	EXPECT_EQ(3, got.result);
}

#define IN_ORDER 2000

static int next_number;

static void sent_in_order(void *number, ssize_t result)
{
	CHECK(result == sizeof(int) && *(int *)number == next_number++);
}

/*
 * Loopback frees a datagram's memory at once, so it never fills a send buffer. A Unix socket does,
 * and it is put in the place of the handle's own.
 */
static struct fin_udp *with_slow_link(int *far_end)
{
	struct fin_addr addr;
	struct fin_udp *udp = bound("127.0.0.1:0", &addr);
	int pair[2];

	MUST(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair));
	MUST(setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &(int){ 16 << 10 }, sizeof(int)));
	MUST(dup2(pair[0], fin_udp_fd(udp)));
	close(pair[0]);
	*far_end = own(pair[1]);
	return udp;
}

TEST_F(udp, datagrams_leave_in_order_through_a_full_send_buffer)
{
	static int numbers[IN_ORDER];
	int far_end, got, queued = 0;
	struct fin_udp *udp = with_slow_link(&far_end);

	for (int arrived = 0; arrived < IN_ORDER; arrived++) {
		/* New sends keep coming while old ones wait. */
		for (; queued < IN_ORDER && queued < 100 + 2 * arrived; queued++) {
			numbers[queued] = queued;
			MUST(fin_udp_send(udp, NULL, &numbers[queued], sizeof(int), sent_in_order,
					  &numbers[queued]));
		}
		run_iterations(1);
		POLL_UNTIL(is_readable(far_end));
		MUST(recv(far_end, &got, sizeof(got), 0));
		ASSERT_EQ(arrived, got);
	}
	RUN_UNTIL(next_number == IN_ORDER);
}

TEST_F(udp, a_send_that_waits_for_room_can_be_cancelled_and_the_rest_go_on)
{
	struct outcome cancelled = { 0 }, last = { 0 };
	int far_end;
	struct fin_udp *udp = with_slow_link(&far_end);
	ssize_t len = 0;
	fin_op op;

	while (send(fin_udp_fd(udp), "", 0, 0) == 0)
		continue;
	op = fin_udp_send(udp, NULL, pattern, 1, record, &cancelled);
	fin_udp_send(udp, NULL, pattern, 2, record, &last);
	run_iterations(2);
	fin_op_cancel(loop, op);
	RUN_UNTIL(cancelled.calls);
	EXPECT_EQ(-ECANCELED, cancelled.result);
	EXPECT_EQ(0, last.calls);
	POLL_UNTIL(len > 0 || (len = recv(far_end, NULL, 0, MSG_TRUNC)) > 0);
	EXPECT_EQ(2, len);
	RUN_UNTIL(last.calls);
}

TEST_F(udp, a_send_that_fails_takes_no_other_with_it)
{
	struct outcome sends[3] = { 0 }, got = { 0 };
	struct fin_addr addr;
	struct fin_udp *udp = bound("127.0.0.1:0", &addr);

	fin_udp_receive(udp, note, &got);
	for (int i = 0; i < 3; i++)
		fin_udp_send(udp, &addr, pattern, i == 1 ? sizeof(pattern) : i, record, &sends[i]);
	RUN_UNTIL(got.calls == 2 && sends[2].calls);
	EXPECT_EQ(0, sends[0].result);
	EXPECT_EQ(-EMSGSIZE, sends[1].result);
	EXPECT_EQ(2, sends[2].result);
}

TEST_HARNESS_MAIN
