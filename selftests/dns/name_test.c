// SPDX-License-Identifier: GPL-2.0
/* Looking up names, and connecting by them. */
#include <poll.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "dns/resolve.h"
#include "frozen_clock.h"
#include "rig.h"

/* A slow lookup goes through stages, so time passes only where a test says so. */
static void set_up(void)
{
	rig_setup();
	freeze_clock();
}

RIG_FIXTURE_WITH(name, set_up);

/* The steps are shorter than any stage. If @cond never comes true, the harness ends the test. */
#define PASS_TIME_UNTIL(cond)                      \
	do {                                       \
		while (!(cond)) {                  \
			advance_clock(FIN_MS(20)); \
			usleep(100);               \
		}                                  \
	} while (0)

/* As AWAIT(), for an operation that only a timer can bring to its end. */
static ssize_t await_as_time_passes(fin_op op)
{
	MUST(op);
	PASS_TIME_UNTIL(waited.calls);
	waited.calls = 0;
	return waited.result;
}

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
	EXPECT_EQ(-ETIME, await_as_time_passes(op));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	stall_resolver(false);
}

TEST_F(name, closing_the_loop_does_not_wait_for_a_stalled_resolver)
{
	struct outcome waiting = { 0 };
	fin_op given_up;

	set_test_name("127.0.0.1");
	stall_resolver(true);
	given_up = MUST(fin_resolve(loop, "first.test", NULL, NULL));
	MUST(fin_connect_name(loop, "second.test:1", record_stream, &waiting));
	PASS_TIME_UNTIL(test_lookups() == 2 && test_family_lookups() == 4);
	MUST(fin_op_cancel(loop, given_up));
	run_iterations(2);
	rig_reopen(NULL);
	EXPECT_EQ(1, waiting.calls);
	EXPECT_EQ(-ECANCELED, waiting.result);
	stall_resolver(false);
	POLL_UNTIL(!count_threads("finloop-resolve"));
}

TEST_F(name, lookups_that_race_the_close_of_their_loop_leak_nothing)
{
	set_test_name("127.0.0.1");
	for (int round = 0; round < rounds(400); round++) {
		MUST(fin_resolve(loop, "first.test", NULL, NULL));
		MUST(fin_resolve(loop, "second.test", NULL, NULL));
		for (int i = random_below(4); i--;)
			sched_yield();
		rig_reopen(NULL);
	}
	POLL_UNTIL(!count_threads("finloop-resolve"));
}

/* Listeners on one port of several loopback addresses. The other addresses refuse. */
static uint16_t port;

static int listen_on(const char *host, bool silent)
{
	struct fin_addr addr;
	char where[64];
	int fd;

	if (!port) {
		own(reserve_tcp_port(&addr));
		port = fin_addr_port(&addr);
	}
	snprintf(where, sizeof(where), "%s:%u", host, port);
	fd = own(peer_listen(&addr, where));
	if (silent) {
		MUST(listen(fd, 0));
		own(peer_connect(&addr));
		CHECK(await_readable(fd));
	}
	return fd;
}

static fin_op start_connect(void)
{
	char target[32];

	snprintf(target, sizeof(target), "app.test:%u", port);
	return fin_connect_name(loop, target, record_stream, &waited);
}

/* Return when the connect has its addresses, by sharing its lookup. */
static fin_op start_attempts(void)
{
	fin_op op = MUST(start_connect());

	MUST(resolve("app.test:1"));
	return op;
}

TEST_F(name, a_connect_gets_past_addresses_that_refuse_or_are_silent)
{
	int good = listen_on("127.0.0.4", false), fds;

	listen_on("127.0.0.3", true);
	set_test_name("127.0.0.2 127.0.0.3 127.0.0.4");
	fds = count_fds();
	start_attempts();
	/* Each attempt has a head start of at most this. */
	for (int i = 0; i < 2; i++)
		advance_clock(FIN_MS(250));
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(0, waited.result);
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
	op = start_attempts();
	fin_op_deadline(loop, op, FIN_MS(350));
	EXPECT_EQ(-ETIME, await_as_time_passes(op));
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

TEST_F(name, a_name_server_that_is_down_is_not_a_missing_name)
{
	set_test_name("127.0.0.1");
	fail_lookups(true);
	EXPECT_EQ(-FIN_ERESOLVER, resolve("app.test:1"));
	fail_lookups(false);
	EXPECT_EQ(1, resolve("app.test:1"));
}

TEST_F(name, a_quick_lookup_makes_one_call)
{
	struct fin_loop_stats stats = { .size = sizeof(stats) };

	set_test_name("::1 127.0.0.1");
	EXPECT_EQ(2, resolve("app.test:1"));
	advance_clock(FIN_SEC(10));
	/* A further call would either be on its way or have been counted. */
	fin_loop_get_stats(loop, &stats);
	EXPECT_EQ(0, stats.ops_in_flight);
	EXPECT_EQ(1, test_lookups());
	EXPECT_EQ(0, test_family_lookups());
}

static void record_port(void *outcome, const struct fin_addr *addrs, ssize_t count)
{
	CHECK(count < 0 || fin_addr_port(&addrs[0]) == fin_addr_port(&addrs[count - 1]));
	record(outcome, count < 0 ? count : fin_addr_port(&addrs[0]));
}

TEST_F(name, callers_share_a_lookup_and_keep_their_own_ports_and_cancels)
{
	struct outcome callers[20] = { 0 };
	fin_op ops[20];
	char target[32];

	set_test_name("::1 127.0.0.1");
	stall_resolver(true);
	for (int i = 0; i < 20; i++) {
		snprintf(target, sizeof(target), "app.test:%d", 19 - i);
		ops[i] = MUST(fin_resolve(loop, target, record_port, &callers[i]));
	}
	fin_op_cancel(loop, ops[0]);
	RUN_UNTIL(callers[0].calls);
	stall_resolver(false);
	RUN_UNTIL(callers[19].calls);
	for (int i = 0; i < 20; i++) {
		EXPECT_EQ(1, callers[i].calls);
		EXPECT_EQ(i ? 19 - i : -ECANCELED, callers[i].result);
	}
	EXPECT_EQ(1, test_lookups());
}

TEST_F(name, callers_who_give_up_and_ask_again_take_no_more_threads)
{
	fin_op op;

	set_test_name("127.0.0.1");
	stall_resolver(true);
	for (int i = 0; i < 20; i++) {
		op = fin_resolve(loop, "app.test:1", count_addrs, &waited);
		POLL_UNTIL(test_lookups());
		fin_op_cancel(loop, op);
		EXPECT_EQ(-ECANCELED, AWAIT(op));
	}
	op = fin_resolve(loop, "app.test:1", count_addrs, &waited);
	stall_resolver(false);
	EXPECT_EQ(1, AWAIT(op));
	EXPECT_EQ(1, test_lookups());
}

static void ask_again(void *outcome, const struct fin_addr *addrs, ssize_t count)
{
	MUST(fin_resolve(loop, "app.test:1", count_addrs, outcome));
	stall_resolver(false);
}

TEST_F(name, a_caller_does_not_inherit_the_cancel_of_a_queued_lookup)
{
	fin_op op;

	rig_reopen(FIN_OPTS(fin_loop_opts, .resolver_workers = 1));
	set_test_name("127.0.0.1");
	stall_resolver(true);
	MUST(fin_resolve(loop, "hung.test:1", NULL, NULL));
	op = MUST(fin_resolve(loop, "app.test:1", ask_again, &waited));
	fin_op_cancel(loop, op);
	EXPECT_EQ(1, AWAIT(op));
}

static void hang_names(int count, struct outcome *outcome)
{
	char target[32];

	stall_lookups("hung", EVERY_FAMILY);
	for (int i = 0; i < count; i++) {
		snprintf(target, sizeof(target), "hung%d.test:1", i);
		MUST(fin_resolve(loop, target, count_addrs, outcome));
	}
}

TEST_F(name, fifty_hung_names_do_not_hold_up_a_new_one)
{
	struct outcome hung = { 0 };

	set_test_name("127.0.0.1");
	hang_names(50, &hung);
	PASS_TIME_UNTIL(test_lookups() == 50 && test_family_lookups() == 14);
	EXPECT_EQ(1, resolve("app.test:1"));
	EXPECT_EQ(0, hung.calls);
	stall_resolver(false);
	RUN_UNTIL(hung.calls == 50);
}

TEST_F(name, no_number_of_hung_names_holds_up_one_that_was_healthy)
{
	struct outcome hung = { 0 };
	uint64_t started_ns;
	int earlier;

	rig_reopen(FIN_OPTS(fin_loop_opts, .resolver_workers = 8));
	set_test_name("127.0.0.1");
	/* A healthy name is one that took a worker less than a second, by the real clock. */
	do {
		started_ns = real_now();
		ASSERT_EQ(1, resolve("app.test:1"));
	} while (real_now() - started_ns >= FIN_SEC(1));
	earlier = test_lookups();
	hang_names(300, &hung);
	POLL_UNTIL(test_lookups() == earlier + 6);
	EXPECT_EQ(1, resolve("app.test:2"));
	EXPECT_EQ(0, hung.calls);
	EXPECT_LE(count_threads("finloop-resolve"), 8);
	stall_resolver(false);
	RUN_UNTIL(hung.calls == 300);
}

TEST_F(name, a_slow_lookup_keeps_the_resolvers_order)
{
	fin_op op;

	set_test_name("127.0.0.2 ::1 127.0.0.1");
	stall_resolver(true);
	op = fin_resolve(loop, "app.test:1", keep_addrs, &waited);
	PASS_TIME_UNTIL(test_family_lookups() == 2);
	stall_resolver(false);
	EXPECT_EQ(3, AWAIT(op));
	EXPECT_STREQ("127.0.0.2:1 [::1]:1 127.0.0.1:1 ", found);
}

static void keep_early(void *outcomes, const struct fin_addr *addrs, ssize_t count)
{
	keep_addrs((struct outcome *)outcomes + 1, addrs, count);
}

TEST_F(name, one_family_comes_early_and_once_and_then_all_addresses)
{
	struct outcome calls[2] = { 0 }, *final = &calls[0], *early = &calls[1];

	set_test_name("127.0.0.1 ::1");
	stall_lookups("", AF_INET);
	MUST(resolve_with_early(loop, "app.test:1", keep_early, keep_addrs, calls));
	PASS_TIME_UNTIL(early->calls);
	EXPECT_STREQ("[::1]:1 ", found);
	/* A caller that takes one answer does without the silent family. */
	EXPECT_EQ(1, await_as_time_passes(fin_resolve(loop, "app.test:2", keep_addrs, &waited)));
	EXPECT_STREQ("[::1]:2 ", found);
	EXPECT_EQ(0, final->calls);
	stall_resolver(false);
	RUN_UNTIL(final->calls);
	EXPECT_EQ(2, final->result);
	EXPECT_EQ(1, early->calls);
}

TEST_F(name, a_family_that_has_answered_outweighs_a_later_failure)
{
	struct outcome calls[2] = { 0 };

	set_test_name("::1 127.0.0.1");
	stall_lookups("", AF_INET6);
	MUST(resolve_with_early(loop, "app.test:1", keep_early, keep_addrs, calls));
	PASS_TIME_UNTIL(calls[1].calls);
	fail_lookups(true);
	stall_resolver(false);
	RUN_UNTIL(calls[0].calls);
	EXPECT_EQ(1, calls[0].result);
}

TEST_F(name, an_answer_for_each_family_replaces_a_lost_one_for_both)
{
	struct outcome calls[2] = { 0 };

	set_test_name("::1 127.0.0.1");
	stall_lookups("", AF_UNSPEC);
	MUST(resolve_with_early(loop, "app.test:1", keep_early, keep_addrs, calls));
	PASS_TIME_UNTIL(calls[0].calls);
	EXPECT_STREQ("[::1]:1 127.0.0.1:1 ", found);
	stall_resolver(false);
}

TEST_F(name, a_connect_goes_on_with_the_family_that_has_answered)
{
	listen_on("127.0.0.1", false);
	set_test_name("::1 127.0.0.1");
	stall_lookups("", AF_INET6);
	EXPECT_EQ(0, await_as_time_passes(start_connect()));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	stall_resolver(false);
}

TEST_F(name, a_connect_adds_the_late_family_to_attempts_that_failed_or_still_run)
{
	int ipv6 = listen_on("[::1]", false);

	listen_on("127.0.0.3", true);
	for (int i = 0; i < 2; i++) {
		struct outcome calls[2] = { 0 }, connected = { 0 };
		char target[32];

		snprintf(target, sizeof(target), "app%d.test:%u", i, port);
		set_test_name(i ? "127.0.0.3 ::1" : "127.0.0.2 ::1");
		stall_lookups("", AF_INET6);
		MUST(fin_connect_name(loop, target, record_stream, &connected));
		MUST(resolve_with_early(loop, target, keep_early, keep_addrs, calls));
		PASS_TIME_UNTIL(calls[1].calls);
		run_iterations(10);
		EXPECT_EQ(0, connected.calls);
		stall_resolver(false);
		PASS_TIME_UNTIL(connected.calls && calls[0].calls);
		ASSERT_EQ(0, connected.result);
		own(accept(ipv6, NULL, NULL));
	}
}

/* A name server at which every name has the address 127.0.0.1. It keeps AAAA queries unanswered. */
static int name_server, nr_unanswered;
static struct dns_query {
	struct fin_addr from;
	unsigned char bytes[512];
	size_t len;
} unanswered[8];

static void reply(struct dns_query *query, bool with_address)
{
	/* The name is a pointer to the question's. Type, class, lifetime and address follow. */
	static const unsigned char a[] = { 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1 };

	query->bytes[2] = 0x81; /* It is a response, and recursion was asked for. */
	query->bytes[3] = 0x80; /* Recursion is available, and there is no error. */
	query->bytes[7] = with_address;
	memcpy(query->bytes + query->len, a, sizeof(a));
	MUST(sendto(name_server, query->bytes, query->len + (with_address ? sizeof(a) : 0), 0,
		    &query->from.sa, query->from.len));
}

static void serve_query(void *ctx, ssize_t events)
{
	struct dns_query *query = &unanswered[nr_unanswered];

	if (events < 0)
		return;
	query->from.len = sizeof(query->from.storage);
	query->len = MUST(
		recvfrom(name_server, query->bytes, 256, 0, &query->from.sa, &query->from.len));
	if (query->bytes[query->len - 3] == 1)
		reply(query, true);
	else
		CHECK(++nr_unanswered < ARRAY_SIZE(unanswered));
	MUST(fin_poll(loop, name_server, POLLIN, serve_query, NULL));
}

static void write_text(const char *path, const char *text)
{
	file_write(path, text, strlen(text));
}

/* The resolver's timeout is longer than a test waits for anything. */
static bool start_name_server(void)
{
	struct fin_addr addr;

	if (!enter_namespace(CLONE_NEWNET) || !enter_namespace(CLONE_NEWNS) ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) ||
	    mount("none", "/etc", "tmpfs", 0, NULL))
		return false;
	if (!access("/var/run/nscd", F_OK))
		MUST(mount("none", "/var/run/nscd", "tmpfs", 0, NULL));
	write_text("/etc/nsswitch.conf", "hosts: files dns\n");
	write_text("/etc/hosts", "127.0.0.9 listed.test\n");
	write_text("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30\n");
	MUST(fin_addr_parse(&addr, "127.0.0.1:53"));
	name_server = own(socket(AF_INET, SOCK_DGRAM, 0));
	MUST(bind(name_server, &addr.sa, addr.len));
	MUST(fin_poll(loop, name_server, POLLIN, serve_query, NULL));
	use_real_resolver();
	return true;
}

/* The teardown counts descriptors, and the resolver has one for each query. */
static void let_resolver_go(void)
{
	while (nr_unanswered)
		reply(&unanswered[--nr_unanswered], false);
	rig_reopen(NULL);
	POLL_UNTIL(!count_threads("finloop-resolve"));
}

TEST_F(name, glibc_and_a_name_server_that_never_answers_for_ipv6)
{
	fin_op op;

	if (!start_name_server())
		SKIP(return, "needs a network and a mount namespace");
	EXPECT_EQ(1, resolve("listed.test:1"));
	EXPECT_STREQ("127.0.0.9:1 ", found);

	listen_on("127.0.0.1", false);
	op = start_connect();
	/* The query for both families hangs, and then the one for IPv6 alone. */
	RUN_UNTIL(nr_unanswered);
	advance_clock(FIN_MS(200));
	RUN_UNTIL(nr_unanswered >= 2);
	EXPECT_EQ(0, await_as_time_passes(op));
	EXPECT_EQ(1, await_as_time_passes(fin_resolve(loop, "app.test:1", keep_addrs, &waited)));
	EXPECT_STREQ("127.0.0.1:1 ", found);
	let_resolver_go();
}

TEST_F(name, closing_the_loop_does_not_wait_for_the_name_of_an_address)
{
	struct fin_addr addr;

	if (!start_name_server())
		SKIP(return, "needs a network and a mount namespace");
	MUST(fin_addr_parse(&addr, "127.0.0.77:1"));
	MUST(fin_resolve_addr(loop, &addr, NULL, NULL));
	RUN_UNTIL(nr_unanswered);
	rig_reopen(NULL);
	EXPECT_EQ(1, count_threads("finloop-resolve"));
	let_resolver_go();
}

TEST_HARNESS_MAIN
