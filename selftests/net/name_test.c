// SPDX-License-Identifier: GPL-2.0
/* Looking up names, and connecting by them. */
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(name);

static char found[256];

static void keep_addrs(void *outcome, const struct fin_addr *addrs, ssize_t count)
{
	char text[FIN_ADDR_TEXT_MAX];
	int len = 0;

	CHECK(!addrs == (count < 0));
	for (ssize_t i = 0; i < count; i++)
		len += snprintf(found + len, sizeof(found) - len, "%s ",
				fin_addr_format(&addrs[i], text));
	record(outcome, count);
}

static ssize_t resolve(const char *target)
{
	return AWAIT(fin_resolve(loop, target, keep_addrs, &waited));
}

static void keep_name(void *outcome, const char *name, ssize_t len)
{
	snprintf(found, sizeof(found), "%s", name ?: "");
	record(outcome, len);
}

TEST_F(name, the_systems_resolver_answers_both_ways)
{
	struct fin_addr addr;

	if (system("grep -qsw localhost /etc/hosts"))
		SKIP(return, "/etc/hosts has no localhost");
	EXPECT_GE(resolve(" LocalHost:80/ "), 1);
	EXPECT_NE(NULL, strstr(found, "127.0.0.1:80 "));
	EXPECT_EQ(-FIN_EADDRESS, resolve("localhost:no-such-service"));
	MUST(fin_addr_parse(&addr, "127.0.0.1:80"));
	EXPECT_GT(AWAIT(fin_resolve_addr(loop, &addr, keep_name, &waited)), 0);
	EXPECT_NE(NULL, strstr(found, "localhost"));
}

TEST_F(name, all_addresses_come_in_order_or_the_reason_for_none)
{
	EXPECT_EQ(-FIN_ENONAME, resolve("app.test:1"));
	set_test_name("::1 127.0.0.2 127.0.0.1");
	EXPECT_EQ(3, resolve("app.test"));
	EXPECT_EQ(-FIN_EADDRESS, fin_connect_name(loop, "app.test", NULL, NULL));
	EXPECT_EQ(3, resolve("APP.Test:1"));
	EXPECT_STREQ("[::1]:1 127.0.0.2:1 127.0.0.1:1 ", found);
}

TEST_F(name, an_address_or_nonsense_needs_no_thread)
{
	static const char *const bad[] = { "",		 "app.test:", "app.test:65536",
					   "a b.test:1", "1.2.3:1",   ":1" };

	EXPECT_EQ(1, resolve("[::1]:7"));
	EXPECT_STREQ("[::1]:7 ", found);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		EXPECT_EQ(-FIN_EADDRESS, resolve(bad[i]));
	}
	EXPECT_EQ(0, count_threads("finloop"));
}

TEST_F(name, a_deadline_does_not_wait_for_a_stalled_resolver)
{
	fin_op op;

	set_test_name("127.0.0.1");
	stall_resolver(true);
	op = fin_connect_name(loop, "app.test:1", record_stream, &waited);
	POLL_UNTIL(test_lookups());
	fin_op_deadline(loop, op, FIN_MS(1));
	EXPECT_EQ(-ETIME, AWAIT(op));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	stall_resolver(false);
}

/* Listeners on one port of several loopback addresses. */
static uint16_t port;

static int listen_on(const char *host, bool silent)
{
	struct fin_addr addr;
	char where[64];
	int fd;

	snprintf(where, sizeof(where), "%s:%u", host, port);
	fd = own(peer_listen(&addr, where));
	port = fin_addr_port(&addr);
	if (silent) {
		MUST(listen(fd, 0));
		own(peer_connect(&addr));
	}
	return fd;
}

static fin_op start_connect(void)
{
	char target[32];

	snprintf(target, sizeof(target), "app.test:%u", port);
	return fin_connect_name(loop, target, record_stream, &waited);
}

TEST_F(name, a_connect_gets_past_addresses_that_refuse_or_are_silent)
{
	int good = listen_on("127.0.0.4", false), fds;

	listen_on("127.0.0.3", true);
	set_test_name("127.0.0.2 127.0.0.3 127.0.0.4");
	fds = count_fds();
	EXPECT_EQ(0, AWAIT(start_connect()));
	EXPECT_TRUE(await_readable(good));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(fds + 1, count_fds());
}

TEST_F(name, the_other_family_gets_the_second_turn)
{
	int ipv6 = listen_on("[::1]", false), ipv4 = listen_on("127.0.0.3", false);

	set_test_name("127.0.0.2 127.0.0.3 ::1");
	EXPECT_EQ(0, AWAIT(start_connect()));
	EXPECT_TRUE(await_readable(ipv6));
	EXPECT_FALSE(is_readable(ipv4));
}

TEST_F(name, a_connect_that_fails_everywhere_says_why)
{
	fin_op op;

	listen_on("127.0.0.4", true);
	EXPECT_EQ(-FIN_ENONAME, AWAIT(start_connect()));
	set_test_name("127.0.0.2 127.0.0.3");
	EXPECT_EQ(-ECONNREFUSED, AWAIT(start_connect()));
	set_test_name("127.0.0.4 127.0.0.2 127.0.0.4");
	op = start_connect();
	fin_op_deadline(loop, op, FIN_MS(350));
	EXPECT_EQ(-ETIME, AWAIT(op));
}

static void count_addrs(void *outcome, const struct fin_addr *addrs, ssize_t count)
{
	record(outcome, count);
}

static void count_letters(void *outcome, const char *name, ssize_t len)
{
	record(outcome, len);
}

TEST_F(name, a_lookup_with_no_descriptor_left_says_so)
{
	struct fin_addr addr;

	MUST(fin_addr_parse(&addr, "127.0.0.1:80"));
	limit_fds(0);
	EXPECT_EQ(-EMFILE, AWAIT(fin_resolve(loop, "localhost:80", count_addrs, &waited)));
	EXPECT_EQ(-EMFILE, AWAIT(fin_resolve(loop, "localhost:http", count_addrs, &waited)));
	EXPECT_EQ(-EMFILE, AWAIT(fin_resolve(loop, "absent.test:80", count_addrs, &waited)));
	EXPECT_EQ(-EMFILE, AWAIT(fin_resolve_addr(loop, &addr, count_letters, &waited)));
}

TEST_F(name, a_missing_name_is_reported_as_such_where_eventfd_is_forbidden)
{
	refuse_syscall(SYS_eventfd2, EPERM);
	EXPECT_EQ(-FIN_ENONAME, resolve("absent.test:80"));
}

TEST_HARNESS_MAIN
