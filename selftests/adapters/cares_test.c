// SPDX-License-Identifier: GPL-2.0
/* The adapter for c-ares, against a real dnsmasq. */
#include <kselftest_harness.h>

#include <finloop/adapters/cares.h>

#include "server.h"

#define ANSWER	   "127.1.2.3"
#define PATIENT_MS 60000
#define QUICK_MS   50

struct lookup {
	int calls, status;
	bool is_right;
	void (*then)(struct lookup *lookup);
};

static struct fin_cares *cares;
static ares_channel channel;
static int port;

static bool start_dnsmasq(void)
{
	static char address[] = "--address=/found.test/" ANSWER;
	char text[8];

	port = reserve_port();
	snprintf(text, sizeof(text), "%d", port);
	/* The shell keeps its greeting out of the test results. */
	return server_start(port, (char *[]){ "sh", "-c", "exec /usr/sbin/dnsmasq \"$@\" 2>log",
					      "sh", "--no-daemon", "--conf-file=/dev/null",
					      "--no-resolv", "--no-hosts", "--bind-interfaces",
					      "--listen-address", SERVER_HOST, "--port", text,
					      "--local=/test/", address, NULL });
}

SERVER_FIXTURE(cares, start_dnsmasq, "dnsmasq");

/* The channel asks only the test's server, whatever the system's configuration says. */
static int open_channel(int flags, int timeout_ms, int tries)
{
	const struct ares_options options = { .flags = flags | ARES_FLAG_NOSEARCH,
					      .timeout = timeout_ms,
					      .tries = tries,
					      .lookups = "b" };
	int err = fin_cares_new(loop, &cares, &channel, &options,
				ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
					ARES_OPT_LOOKUPS | ARES_OPT_DOMAINS);
	char address[32];

	snprintf(address, sizeof(address), "%s:%d", SERVER_HOST, port);
	CHECK(err || ares_set_servers_ports_csv(channel, address) == ARES_SUCCESS);
	return err;
}

static void on_answer(void *ctx, int status, int timeouts, struct ares_addrinfo *info)
{
	struct lookup *lookup = ctx;

	lookup->calls++;
	lookup->status = status;
	lookup->is_right = !status &&
			   ((struct sockaddr_in *)info->nodes->ai_addr)->sin_addr.s_addr ==
				   inet_addr(ANSWER);
	if (info)
		ares_freeaddrinfo(info);
	if (lookup->then)
		lookup->then(lookup);
}

/* Every name is new, so that no cache answers. */
static void look_up(struct lookup *lookup, const char *domain)
{
	const struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT,
						   .ai_family = AF_INET };
	static int number;
	char name[64];

	snprintf(name, sizeof(name), "host%d.%s.test", number++, domain);
	ares_getaddrinfo(channel, name, NULL, &hints, on_answer, lookup);
}

static bool has_ended(const struct lookup *lookup, int status)
{
	return lookup->calls == 1 && lookup->status == status && lookup->is_right == !status;
}

static bool fifty_are_answered(void)
{
	struct lookup lookups[50] = { 0 };
	int right = 0;

	for (int i = 0; i < 50; i++)
		look_up(&lookups[i], i % 2 ? "found" : "absent");
	run_to_end();
	for (int i = 0; i < 50; i++)
		right += has_ended(&lookups[i], i % 2 ? ARES_SUCCESS : ARES_ENOTFOUND);
	return right == 50;
}

TEST_F(cares, queries_are_answered_over_udp)
{
	MUST(open_channel(0, PATIENT_MS, 1));
	EXPECT_TRUE(fifty_are_answered());
	EXPECT_TRUE(fifty_are_answered());
}

TEST_F(cares, queries_are_answered_over_tcp)
{
	MUST(open_channel(ARES_FLAG_USEVC, PATIENT_MS, 1));
	EXPECT_TRUE(fifty_are_answered());
	EXPECT_TRUE(fifty_are_answered());
}

TEST_F(cares, an_idle_channel_lets_the_loop_end_and_sleep)
{
	MUST(open_channel(ARES_FLAG_STAYOPEN, PATIENT_MS, 1));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_NOWAIT));
	EXPECT_TRUE(fifty_are_answered());
	EXPECT_LT(iterations_during(FIN_MS(20)), 10);
	EXPECT_TRUE(fifty_are_answered());
}

TEST_F(cares, a_silent_server_times_out_over_udp_and_tcp)
{
	struct lookup udp = { 0 }, tcp = { 0 };

	server_freeze();
	MUST(open_channel(0, QUICK_MS, 2));
	look_up(&udp, "found");
	MUST(open_channel(ARES_FLAG_USEVC, QUICK_MS, 1));
	look_up(&tcp, "found");
	run_to_end();
	EXPECT_TRUE(has_ended(&udp, ARES_ETIMEOUT));
	EXPECT_TRUE(has_ended(&tcp, ARES_ETIMEOUT));
}

/* With the flag, c-ares would send the second query on the socket of the first, and not tell. */
TEST_F(cares, a_query_on_an_idle_channel_times_out_in_an_embedded_loop)
{
	server_freeze();
	MUST(open_channel(ARES_FLAG_STAYOPEN, QUICK_MS, 1));
	for (int i = 0; i < 2; i++) {
		struct lookup lookup = { 0 };

		look_up(&lookup, "found");
		run_embedded();
		ASSERT_TRUE(has_ended(&lookup, ARES_ETIMEOUT));
	}
}

TEST_F(cares, a_query_that_opens_no_socket_times_out)
{
	struct lookup first = { 0 }, second = { 0 };
	int fds;

	server_freeze();
	MUST(open_channel(0, QUICK_MS, 1));
	look_up(&first, "found");
	run_iterations(1);
	fds = count_fds();
	look_up(&second, "found");
	EXPECT_TRUE(first.calls || count_fds() == fds);
	run_to_end();
	EXPECT_TRUE(has_ended(&first, ARES_ETIMEOUT));
	EXPECT_TRUE(has_ended(&second, ARES_ETIMEOUT));
}

/* A query that c-ares does not announce may be due long before the one that the timer knows. */
TEST_F(cares, the_timer_keeps_looking_for_new_queries_during_a_long_timeout)
{
	uint64_t until_ns = fin_now() + FIN_MS(150);
	struct lookup lookup = { 0 };

	server_freeze();
	MUST(open_channel(0, PATIENT_MS, 1));
	look_up(&lookup, "found");
	while (fin_now() < until_ns) {
		EXPECT_TRUE(await_readable(MUST(fin_loop_fd(loop))));
		run_iterations(1);
	}
	rig_close_loop();
	EXPECT_TRUE(has_ended(&lookup, ARES_EDESTRUCTION));
}

TEST_F(cares, a_closed_port_is_reported_without_a_timeout)
{
	struct lookup udp = { 0 }, tcp = { 0 };

	server_kill();
	MUST(open_channel(0, PATIENT_MS, 1));
	look_up(&udp, "found");
	MUST(open_channel(ARES_FLAG_USEVC, PATIENT_MS, 1));
	look_up(&tcp, "found");
	run_to_end();
	EXPECT_TRUE(has_ended(&udp, ARES_ECONNREFUSED));
	EXPECT_TRUE(has_ended(&tcp, ARES_ECONNREFUSED));
}

static void look_up_again(struct lookup *lookup)
{
	if (lookup->is_right && lookup->calls < 20)
		look_up(lookup, "found");
}

TEST_F(cares, a_callback_may_start_the_next_query)
{
	struct lookup lookup = { .then = look_up_again };

	MUST(open_channel(0, PATIENT_MS, 1));
	look_up(&lookup, "found");
	run_to_end();
	EXPECT_EQ(20, lookup.calls);
}

TEST_F(cares, a_cancel_lets_the_loop_end)
{
	struct lookup lookup = { 0 };

	server_freeze();
	MUST(open_channel(0, PATIENT_MS, 1));
	look_up(&lookup, "found");
	EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_NOWAIT));
	ares_cancel(channel);
	run_to_end();
	EXPECT_TRUE(has_ended(&lookup, ARES_ECANCELLED));
}

static void ask_and_close(struct lookup *lookup)
{
	server_freeze();
	look_up(lookup + 1, "found");
	fin_close(cares);
}

TEST_F(cares, a_callback_may_close_the_handle)
{
	struct lookup lookups[2] = { { .then = ask_and_close } };
	struct outcome closed = { 0 };

	MUST(open_channel(0, PATIENT_MS, 1));
	fin_on_close(cares, count_call, &closed);
	look_up(&lookups[0], "found");
	run_to_end();
	EXPECT_TRUE(has_ended(&lookups[0], ARES_SUCCESS));
	EXPECT_TRUE(has_ended(&lookups[1], ARES_EDESTRUCTION));
	EXPECT_EQ(1, closed.calls);
}

TEST_F(cares, closing_the_loop_ends_every_query)
{
	struct lookup lookup = { 0 };

	server_freeze();
	MUST(open_channel(0, PATIENT_MS, 1));
	look_up(&lookup, "found");
	run_iterations(2);
	rig_close_loop();
	EXPECT_TRUE(has_ended(&lookup, ARES_EDESTRUCTION));
}

TEST_F(cares, options_may_be_absent_but_may_not_name_another_loop)
{
	const struct ares_options options = { 0 };

	EXPECT_EQ(0, fin_cares_new(loop, &cares, &channel, NULL, 0));
	EXPECT_EQ(-EINVAL, fin_cares_new(loop, &cares, &channel, NULL, ARES_OPT_FLAGS));
	EXPECT_EQ(-EINVAL, fin_cares_new(loop, &cares, &channel, &options, ARES_OPT_SOCK_STATE_CB));
#ifdef ARES_OPT_EVENT_THREAD
	EXPECT_EQ(-EINVAL, fin_cares_new(loop, &cares, &channel, &options, ARES_OPT_EVENT_THREAD));
#endif
}

TEST_F(cares, every_query_ends_without_a_timeout_when_memory_runs_out)
{
	int failed = 0, succeeded = 0;

	while (failed + succeeded < 100 || !failed || !succeeded) {
		struct lookup lookup = { 0 };

		fail_allocations(4);
		while (open_channel(0, PATIENT_MS, 1) == -ENOMEM)
			continue;
		look_up(&lookup, "found");
		RUN_UNTIL(lookup.calls);
		ASSERT_TRUE(has_ended(&lookup, ARES_ECONNREFUSED) ||
			    has_ended(&lookup, ARES_SUCCESS));
		failed += !lookup.is_right;
		succeeded += lookup.is_right;
		fin_close(cares);
	}
}

TEST_F(cares, a_socket_that_cannot_be_watched_times_out)
{
	struct lookup lookup = { 0 };

	server_freeze();
	exhaust_watches();
	MUST(open_channel(0, QUICK_MS, 1));
	look_up(&lookup, "found");
	run_to_end();
	EXPECT_TRUE(has_ended(&lookup, ARES_ETIMEOUT));
}

TEST_HARNESS_MAIN
