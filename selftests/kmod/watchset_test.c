// SPDX-License-Identifier: GPL-2.0
/* The events of a set from fin_watchset_new(), with the module and on epoll. */
#include <pthread.h>

#include "module.h"

#define SLOTS 4

static struct fin_watchset *set;

struct conn {
	struct fin_watch watch;
	int peer;
};

FIXTURE(watchset){};

FIXTURE_VARIANT(watchset)
{
	uint32_t flags;
};

FIXTURE_VARIANT_ADD(watchset, epoll){ FIN_WATCHSET_EPOLL };
FIXTURE_VARIANT_ADD(watchset, finwatch){ 0 };

FIXTURE_SETUP(watchset)
{
	MUST(fin_watchset_new(&set, SLOTS, variant->flags));
	ASSERT_EQ(variant->flags ? -FIN_ENOMODULE : 0, fin_watchset_module_error(set));
}

FIXTURE_TEARDOWN(watchset)
{
	fin_watchset_close(set);
}

static int add(struct conn *conn, uint64_t cookie)
{
	int fds[2];

	peer_pair(fds, "127.0.0.1:0");
	conn->peer = fds[1];
	return fin_watch_add(set, &conn->watch, fds[0], 0, cookie);
}

static struct fin_watch_event next_event(void)
{
	struct fin_watch_event event;

	CHECK(await_readable(fin_watchset_fd(set)));
	CHECK(fin_watchset_read(set, &event, 1) == 1);
	return event;
}

TEST_F(watchset, a_fin_has_one_event)
{
	uint64_t before_ns = fin_now();
	struct fin_watch_event event;
	struct conn quiet, conn;

	MUST(add(&quiet, 1));
	MUST(add(&conn, UINT64_MAX));
	EXPECT_EQ(0, fin_watch_idle(&conn.watch));
	EXPECT_EQ(0, fin_watchset_read(set, &event, 1));
	close(conn.peer);
	event = next_event();
	EXPECT_EQ(UINT64_MAX, event.cookie);
	EXPECT_EQ(FIN_WATCH_FIN, event.flags);
	EXPECT_TRUE(event.slot == conn.watch.slot && event.generation == conn.watch.generation);
	EXPECT_TRUE(event.time_ns >= before_ns && event.time_ns <= fin_now());
	EXPECT_FALSE(is_readable(fin_watchset_fd(set)));
	EXPECT_EQ(FIN_WATCH_FIN, fin_watch_lease(&conn.watch));
}

TEST_F(watchset, a_reset_has_an_event_and_is_left_for_the_sockets_user)
{
	struct conn conn;
	char byte;

	MUST(add(&conn, 1));
	peer_reset(conn.peer);
	EXPECT_EQ(FIN_WATCH_ERROR, next_event().flags);
	EXPECT_TRUE(read(conn.watch.fd, &byte, 1) < 0 && errno == ECONNRESET);
}

TEST_F(watchset, a_reply_during_a_lease_has_no_event)
{
	struct conn conn;

	MUST(add(&conn, 1));
	ASSERT_EQ(1, write(conn.peer, "x", 1));
	ASSERT_TRUE(await_readable(conn.watch.fd));
	EXPECT_FALSE(is_readable(fin_watchset_fd(set)));
}

TEST_F(watchset, removing_a_watch_drops_its_event)
{
	struct conn conn;

	MUST(add(&conn, 1));
	close(conn.peer);
	ASSERT_TRUE(await_readable(fin_watchset_fd(set)));
	fin_watch_remove(set, &conn.watch);
	EXPECT_FALSE(is_readable(fin_watchset_fd(set)));
}

TEST_F(watchset, a_full_set_has_room_again_for_each_watch_that_is_removed)
{
	struct conn conns[SLOTS], extra[3];

	for (int i = 0; i < SLOTS; i++)
		MUST(add(&conns[i], i));
	EXPECT_EQ(-ENOSPC, add(&extra[0], 9));
	fin_watch_remove(set, &extra[0].watch);
	fin_watch_remove(set, &conns[1].watch);
	fin_watch_remove(set, &conns[2].watch);
	EXPECT_EQ(0, add(&extra[0], 10));
	EXPECT_EQ(0, add(&extra[1], 11));
	fin_watch_remove(set, &conns[1].watch);
	EXPECT_EQ(-ENOSPC, add(&extra[2], 12));
	close(extra[1].peer);
	EXPECT_EQ(11, next_event().cookie);
	close(conns[0].peer);
	EXPECT_EQ(0, next_event().cookie);
}

TEST_F(watchset, bad_arguments_are_refused)
{
	struct fin_watchset *other;
	struct fin_watch_event event;
	struct fin_watch watch;

	EXPECT_EQ(-EINVAL, fin_watchset_new(&other, 0, variant->flags));
	EXPECT_EQ(-EINVAL, fin_watchset_new(&other, UINT32_MAX, variant->flags));
	EXPECT_EQ(-EINVAL, fin_watchset_new(&other, 1, 2));
	EXPECT_EQ(-EINVAL, fin_watchset_read(set, &event, 0));
	EXPECT_EQ(-EINVAL, fin_watchset_read(NULL, &event, 1));
	EXPECT_EQ(-EBADF, fin_watch_add(set, &watch, -1, 0, 0));
	EXPECT_EQ(-EINVAL, fin_watch_add(set, &watch, -1, 2, 0));
}

TEST_F(watchset, a_child_of_fork_can_close_the_set_without_harm)
{
	struct conn conn;
	pid_t pid;

	MUST(add(&conn, 7));
	pid = MUST(fork());
	if (!pid) {
		fin_watchset_close(set);
		_exit(0);
	}
	EXPECT_EQ(0, exit_status(pid));
	close(conn.peer);
	EXPECT_EQ(7, next_event().cookie);
}

static int events_seen[SLOTS];

/* Any thread may read the event that this one waits for. */
static void *add_and_read(void *arg)
{
	int *seen = arg;

	for (int i = 0; i < 50; i++) {
		struct fin_watch_event events[SLOTS];
		struct conn conn;

		MUST(add(&conn, seen - events_seen));
		close(conn.peer);
		while (__atomic_load_n(seen, __ATOMIC_RELAXED) == i) {
			for (int n = MUST(fin_watchset_read(set, events, SLOTS)); n--;)
				__atomic_add_fetch(&events_seen[events[n].cookie], 1,
						   __ATOMIC_RELAXED);
			usleep(10);
		}
		fin_watch_remove(set, &conn.watch);
		close(conn.watch.fd);
	}
	return NULL;
}

TEST_F(watchset, threads_that_share_a_set_get_each_event_once)
{
	pthread_t threads[SLOTS];

	for (int i = 0; i < SLOTS; i++)
		CHECK(!pthread_create(&threads[i], NULL, add_and_read, &events_seen[i]));
	/* Any thread may still add to any count, until the last has ended. */
	for (int i = 0; i < SLOTS; i++)
		pthread_join(threads[i], NULL);
	for (int i = 0; i < SLOTS; i++) {
		EXPECT_EQ(50, events_seen[i]);
	}
}

TEST(a_new_set_uses_the_module_exactly_where_that_can_be_opened)
{
	int err = fin_watchset_open(&set, 1);

	EXPECT_EQ(!err, !!set);
	fin_watchset_close(set);
	ASSERT_EQ(0, fin_watchset_new(&set, 1, 0));
	EXPECT_EQ(err, fin_watchset_module_error(set));
	fin_watchset_close(set);
}

TEST_HARNESS_MAIN
