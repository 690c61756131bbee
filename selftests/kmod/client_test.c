// SPDX-License-Identifier: GPL-2.0
/* The client library, with the module and with a peek in its place. */
#include <netinet/tcp.h>

#include "module.h"

static struct fin_watchset *set;
static struct fin_watch watch;
static int sock, peer;

FIXTURE(client){};

FIXTURE_VARIANT(client)
{
	bool module;
};

FIXTURE_VARIANT_ADD(client, peek){ false };
FIXTURE_VARIANT_ADD(client, finwatch){ true };

FIXTURE_SETUP(client)
{
	int fds[2];

	if (variant->module)
		MUST(fin_watchset_open(&set, 1));
	peer_pair(fds, "127.0.0.1:0");
	sock = fds[0];
	peer = fds[1];
	ASSERT_EQ(set ? 0 : -FIN_ENOMODULE, fin_watch_add(set, &watch, sock, FIN_WATCH_REAP, 77));
}

FIXTURE_TEARDOWN(client)
{
	fin_watch_remove(set, &watch);
	fin_watchset_close(set);
}

static void await_arrival(void)
{
	CHECK(await_readable(sock));
	tcp_state(sock);
}

/* The pause is for a reap that should not come. */
static bool survives_a_fin(void)
{
	shutdown(peer, SHUT_WR);
	await_arrival();
	usleep(50000);
	return tcp_state(sock) == TCP_CLOSE_WAIT;
}

TEST_F(client, a_lease_succeeds_until_the_peer_closes)
{
	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(0, fin_watch_idle(&watch));
		EXPECT_EQ(0, fin_watch_lease(&watch));
	}
	EXPECT_EQ(0, fin_watch_idle(&watch));
	close(peer);
	await_arrival();
	EXPECT_EQ(FIN_WATCH_FIN, fin_watch_lease(&watch) & ~FIN_WATCH_REAPED);
	EXPECT_EQ(FIN_WATCH_FIN, fin_watch_claim(&watch) & ~FIN_WATCH_REAPED);
}

TEST_F(client, a_check_leaves_a_reset_for_the_sockets_user)
{
	char byte;

	peer_reset(peer);
	await_arrival();
	EXPECT_EQ(FIN_WATCH_ERROR, fin_watch_check(&watch));
	EXPECT_EQ(FIN_WATCH_ERROR, fin_watch_idle(&watch));
	EXPECT_TRUE(read(sock, &byte, 1) < 0 && errno == ECONNRESET);
}

TEST_F(client, with_unread_bytes_it_stays_leased_and_so_is_not_reaped)
{
	char byte;

	ASSERT_EQ(1, write(peer, "x", 1));
	await_arrival();
	EXPECT_EQ(FIN_WATCH_DATA, fin_watch_idle(&watch));
	EXPECT_EQ(FIN_WATCH_DATA, fin_watch_lease(&watch));
	ASSERT_EQ(1, read(sock, &byte, 1));
	EXPECT_TRUE(survives_a_fin());
}

TEST_F(client, bytes_can_be_claimed_and_read_again_and_again)
{
	char byte;

	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(0, fin_watch_idle(&watch));
		ASSERT_EQ(1, write(peer, "x", 1));
		await_arrival();
		EXPECT_EQ(FIN_WATCH_DATA, fin_watch_lease(&watch));
		EXPECT_EQ(0, fin_watch_claim(&watch));
		ASSERT_EQ(1, read(sock, &byte, 1));
	}
}

TEST_F(client, a_watch_that_the_module_does_not_take_still_works)
{
	struct fin_watch second;

	EXPECT_EQ(set ? -ENOSPC : -FIN_ENOMODULE, fin_watch_add(set, &second, peer, 0, 0));
	EXPECT_EQ(0, fin_watch_idle(&second));
	ASSERT_EQ(1, write(sock, "x", 1));
	shutdown(sock, SHUT_WR);
	ASSERT_TRUE(await_state(peer, TCP_CLOSE_WAIT));
	EXPECT_EQ(FIN_WATCH_FIN | FIN_WATCH_DATA, fin_watch_lease(&second));
	fin_watch_remove(set, &second);
}

TEST_F(client, events_come_only_from_the_module)
{
	struct fin_watch_event event = { 0 };

	close(peer);
	await_arrival();
	EXPECT_EQ(set ? sizeof(event) : -1, read(fin_watchset_fd(set), &event, sizeof(event)));
	EXPECT_TRUE(!set || (event.cookie == 77 && event.flags == FIN_WATCH_FIN &&
			     event.generation == watch.generation));
}

TEST_F(client, a_child_of_fork_can_close_the_set_without_harm)
{
	pid_t pid = MUST(fork());

	if (!pid) {
		char *there = mmap(watch.word, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
				   0);

		fin_watchset_close(set);
		*there = 1;
		_exit(0);
	}
	EXPECT_EQ(0, exit_status(pid));
	EXPECT_EQ(0, fin_watch_idle(&watch));
}

TEST_F(client, closing_the_set_ends_its_watches_though_a_child_has_the_descriptor)
{
	pid_t pid = MUST(fork());

	if (!pid)
		pause();
	EXPECT_EQ(0, fin_watch_idle(&watch));
	fin_watchset_close(set);
	set = NULL;
	watch.word = NULL;
	EXPECT_TRUE(survives_a_fin());
	kill(pid, SIGKILL);
	EXPECT_EQ(128 + SIGKILL, exit_status(pid));
}

TEST_HARNESS_MAIN
