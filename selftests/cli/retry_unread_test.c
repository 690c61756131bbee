// SPDX-License-Identifier: GPL-2.0
/* POSTs to a backend whose idle timeout is random, over a round trip of 4 ms. */
#include "link.h"
#include "posts.h"

#define POSTS 1000

FIXTURE(random_timeout){};

FIXTURE_SETUP(random_timeout)
{
	if (!link_start(FIN_MS(4)))
		SKIP(return, "needs a network namespace and /dev/net/tun");
	posts_setup();
}

FIXTURE_TEARDOWN(random_timeout)
{
	rig_teardown();
}

/* Each user has a route of its own, so that it finds the connection that it left. */
static void post_all(char *flag)
{
	char routes[MAX_USERS][64], *flags[MAX_USERS + 2] = { [MAX_USERS] = flag };
	struct fin_addr addr;
	pid_t backend = start_backend(peer_listen(&addr, "0.0.0.0:0"),
				      (struct backend_opts){ 'a', .least_ms = 10, .most_ms = 50 });

	for (int i = 0; i < MAX_USERS; i++) {
		flags[i] = routes[i];
		snprintf(routes[i], sizeof(routes[i]), "--proxy=/%d=http://" LINK_FAR_NET "%d:%u",
			 i, 2 + i, fin_addr_port(&addr));
	}
	start_proxy(flags);
	posts.limit = POSTS;
	posts.least_pause_ms = 15;
	posts.most_pause_ms = 40;
	start_users(MAX_USERS);
	RUN_UNTIL(posts.ended == POSTS);
	kill_backend(backend);
	ksft_print_msg("%d of %d POSTs failed\n", posts.failed, POSTS);
}

TEST_F(random_timeout, with_the_flag_hardly_any_post_fails_and_none_is_processed_twice)
{
	post_all("--retry-unread");
	EXPECT_LE(posts.failed, 5);
	EXPECT_EQ(0, count_processed_twice());
	EXPECT_EQ(0, stop_proxy());
}

TEST_F(random_timeout, without_it_the_posts_that_cross_a_close_fail)
{
	post_all(NULL);
	EXPECT_GT(posts.failed, 5);
	EXPECT_EQ(0, count_processed_twice());
	EXPECT_EQ(0, stop_proxy());
}

TEST_HARNESS_MAIN
