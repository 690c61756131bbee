// SPDX-License-Identifier: GPL-2.0
/* Datagrams. */
#include <net/if.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(udp);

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

	fin_close(bound("127.0.0.1:0", &closed));
	run_iterations(1);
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

	udp = bound("127.0.0.1:0", &addr);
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

TEST_HARNESS_MAIN
