// SPDX-License-Identifier: GPL-2.0
/* A group of two backends behind the proxy, under load, while one of them comes and goes. */
#include <netinet/tcp.h>

#include "posts.h"

#define USERS  16
#define WINDOW 1000

FIXTURE(group){};

FIXTURE_SETUP(group)
{
	posts_setup();
}

FIXTURE_TEARDOWN(group)
{
	rig_teardown();
}

static bool is_in_flight_before(int number)
{
	for (int i = 0; i < USERS; i++) {
		if (users[i].number >= 0 && users[i].number < number)
			return true;
	}
	return false;
}

/* Run until WINDOW more POSTs and all older ones have ended. Returns how many b has answered. */
static int run_window(void)
{
	int end = posts.started + WINDOW, before = posts.answered_by['b'];

	RUN_UNTIL(posts.started >= end && !is_in_flight_before(end));
	return posts.answered_by['b'] - before;
}

/* The kernel's table of sockets is long, so this looks at it only now and then. */
static bool is_connecting_to(const struct fin_addr *addr)
{
	char line[256], wanted[32];
	bool found = false;
	FILE *table;

	run_for(FIN_MS(20));
	table = fopen("/proc/net/tcp", "r");
	CHECK(table);
	snprintf(wanted, sizeof(wanted), "%08X:%04X %02X ",
		 ((const struct sockaddr_in *)&addr->sa)->sin_addr.s_addr, fin_addr_port(addr),
		 TCP_SYN_SENT);
	while (!found && fgets(line, sizeof(line), table))
		found = strstr(line, wanted);
	fclose(table);
	return found;
}

TEST_F(group, only_what_is_in_flight_on_a_backend_fails_and_it_gets_its_share_back)
{
	char where[FIN_ADDR_TEXT_MAX], flags[2][32 + FIN_ADDR_TEXT_MAX];
	int started_by_death, hole, filler, answered;
	struct fin_addr addr;
	uint64_t start_ns;
	pid_t pids[2];

	for (int i = 0; i < 2; i++) {
		pids[i] = start_backend(peer_listen(&addr, "127.0.0.2:0"),
					(struct backend_opts){ .name = "ab"[i] });
		snprintf(flags[i], sizeof(flags[i]), "--proxy=/=http://%s",
			 fin_addr_format(&addr, where));
	}
	start_proxy((char *[]){ flags[0], flags[1], "--connect-timeout=1s", NULL });
	posts.limit = MAX_POSTS;
	posts.most_pause_ms = 2;
	start_users(USERS);
	EXPECT_GT(run_window(), WINDOW / 4);
	EXPECT_EQ(0, posts.failed);

	/* The backend is stopped first, so that it is sure to die with a request in flight. */
	MUST(kill(pids[1], SIGSTOP));
	MUST(waitpid(pids[1], NULL, WUNTRACED));
	RUN_UNTIL(is_in_flight_before(posts.started - WINDOW / 4));
	kill_backend(pids[1]);
	started_by_death = posts.started;
	run_window();

	/* A listener whose backlog is full drops every SYN. */
	hole = peer_listen(&addr, where);
	MUST(listen(hole, 0));
	filler = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
	CHECK(connect(filler, &addr.sa, addr.len) && errno == EINPROGRESS);
	for (start_ns = fin_now(); !is_connecting_to(&addr);)
		ASSERT_LT(fin_now() - start_ns, WAIT_LIMIT_NS);
	EXPECT_EQ(0, run_window());
	close(filler);
	close(hole);

	answered = posts.answered_by['b'];
	pids[1] = start_backend(peer_listen(&addr, where), (struct backend_opts){ .name = 'b' });
	RUN_UNTIL(posts.answered_by['b'] > answered + USERS);
	answered = run_window();
	EXPECT_GT(answered, WINDOW / 4);

	posts.limit = 0;
	RUN_UNTIL(posts.ended == posts.started);
	ksft_print_msg("%d of %d POSTs failed, and then the backend answered %d of %d\n",
		       posts.failed, posts.started, answered, WINDOW);
	EXPECT_GT(posts.failed, 0);
	EXPECT_LE(posts.failed, USERS);
	EXPECT_LT(posts.last_failed, started_by_death);
	EXPECT_EQ(0, count_processed_twice());
	EXPECT_EQ(0, stop_proxy());
	kill_backend(pids[0]);
	kill_backend(pids[1]);
}

TEST_HARNESS_MAIN
