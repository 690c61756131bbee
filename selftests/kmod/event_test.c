// SPDX-License-Identifier: GPL-2.0
/* What the module reports, and what it reaps. */
#include <signal.h>

#include "device.h"

TEST_F(finwatch, a_fin_is_reported_with_the_cookie_and_the_kernels_time)
{
	struct finwatch_add watch = add_idle(sock, 0);
	uint64_t before_ns = fin_now(), after_ns;
	struct finwatch_event event;

	EXPECT_FALSE(is_readable(dev));
	close(peer);
	await_arrival(sock);
	after_ns = fin_now();
	allow_time_to_reap();

	event = next_event();
	EXPECT_EQ(FINWATCH_FIN, event.flags);
	EXPECT_EQ(watch.cookie, event.cookie);
	EXPECT_TRUE(event.slot == watch.slot && event.generation == watch.generation);
	EXPECT_TRUE(before_ns <= event.time_ns && event.time_ns <= after_ns);
	EXPECT_EQ(FINWATCH_IDLE | FINWATCH_FIN, word(watch));
	EXPECT_EQ(TCP_CLOSE_WAIT, tcp_state(sock));
}

TEST_F(finwatch, a_reset_is_reported_and_left_for_the_socket_too)
{
	struct finwatch_event event;
	char byte;

	add_idle(sock, FINWATCH_ADD_REAP);
	peer_reset(peer);
	event = next_event();
	EXPECT_EQ(FINWATCH_ERROR, event.flags);
	EXPECT_EQ(ECONNRESET, event.error);
	EXPECT_EQ(-1, read(sock, &byte, 1));
	EXPECT_EQ(ECONNRESET, errno);
}

TEST_F(finwatch, a_fin_from_before_the_watch_is_reported)
{
	close(peer);
	await_arrival(sock);
	EXPECT_EQ(FINWATCH_FIN, word(add(sock, 0)));
	EXPECT_EQ(FINWATCH_FIN, next_event().flags);
}

TEST_F(finwatch, a_local_shutdown_is_no_fin)
{
	struct finwatch_add watch = add_idle(sock, FINWATCH_ADD_REAP);

	shutdown(sock, SHUT_RDWR);
	EXPECT_EQ(FINWATCH_IDLE, word(watch));
}

TEST_F(finwatch, data_is_flagged_again_after_the_flag_is_cleared)
{
	struct finwatch_add watch = add_idle(sock, 0);
	char byte;

	for (int i = 0; i < 3; i++) {
		ASSERT_EQ(1, write(peer, "x", 1));
		EXPECT_EQ(FINWATCH_DATA, next_event().flags);
		ASSERT_EQ(1, read(sock, &byte, 1));
		EXPECT_TRUE(swap(watch, FINWATCH_IDLE | FINWATCH_DATA, FINWATCH_IDLE));
	}
}

TEST_F(finwatch, data_on_a_leased_socket_sets_the_flag_and_wakes_nobody)
{
	struct finwatch_add watch = add(sock, 0);

	ASSERT_EQ(1, write(peer, "x", 1));
	await_arrival(sock);
	EXPECT_EQ(FINWATCH_DATA, word(watch));
	EXPECT_FALSE(is_readable(dev));
}

TEST_F(finwatch, an_idle_socket_is_reaped_and_its_unread_bytes_stay)
{
	struct finwatch_add watch = add_idle(sock, FINWATCH_ADD_REAP);
	char buf[8];

	ASSERT_EQ(4, write(peer, "last", 4));
	shutdown(peer, SHUT_WR);
	ASSERT_TRUE(await_state(sock, TCP_CLOSE));
	EXPECT_EQ(0, read(peer, buf, sizeof(buf)));
	EXPECT_EQ(4, read(sock, buf, sizeof(buf)));

	EXPECT_EQ(FINWATCH_DATA | FINWATCH_FIN | FINWATCH_REAPED, next_event().flags);
	EXPECT_FALSE(is_readable(dev));
	EXPECT_TRUE(word(watch) & FINWATCH_REAPED);
	EXPECT_TRUE(counter("fins") == 1 && counter("reaped") == 1 && counter("watches") == 1);
}

TEST_F(finwatch, a_leased_socket_is_never_reaped)
{
	struct finwatch_add watch = add_idle(sock, FINWATCH_ADD_REAP);

	ASSERT_TRUE(swap(watch, FINWATCH_IDLE, 0));
	shutdown(peer, SHUT_WR);
	EXPECT_EQ(FINWATCH_FIN, next_event().flags);
	allow_time_to_reap();
	EXPECT_EQ(TCP_CLOSE_WAIT, tcp_state(sock));
	EXPECT_EQ(1, write(sock, "x", 1));
}

TEST_F(finwatch, a_watch_does_not_keep_a_closed_socket_open)
{
	struct finwatch_add watch = add(sock, 0);

	close(sock);
	EXPECT_TRUE(await_state(peer, TCP_CLOSE_WAIT));
	EXPECT_EQ(0, remove_watch(watch));
}

TEST_F(finwatch, removing_a_watch_drops_its_event_and_stops_the_reaping)
{
	struct finwatch_add watch = add_idle(sock, FINWATCH_ADD_REAP);

	ASSERT_EQ(1, write(peer, "x", 1));
	ASSERT_TRUE(await_readable(dev));
	EXPECT_EQ(0, remove_watch(watch));
	close(peer);
	ASSERT_TRUE(await_state(sock, TCP_CLOSE_WAIT));
	allow_time_to_reap();
	EXPECT_FALSE(is_readable(dev));
	EXPECT_EQ(TCP_CLOSE_WAIT, tcp_state(sock));
}

TEST_F(finwatch, a_stopped_process_has_its_sockets_reaped_over_ipv4_and_ipv6)
{
	int socks[200], peers[200], status;
	pid_t pid;

	for (int i = 0; i < 200; i++) {
		connect_pair(i % 2 ? "127.0.0.1:0" : "[::1]:0");
		socks[i] = sock;
		peers[i] = peer;
	}
	pid = MUST(fork());
	if (!pid) {
		open_device();
		for (int i = 0; i < 200; i++)
			add_idle(socks[i], FINWATCH_ADD_REAP);
		raise(SIGSTOP);
	}
	ASSERT_EQ(pid, waitpid(pid, &status, WUNTRACED));
	for (int i = 0; i < 200; i++)
		shutdown(peers[i], SHUT_WR);
	for (int i = 0; i < 200; i++) {
		ASSERT_TRUE(await_state(socks[i], TCP_CLOSE));
	}
	kill(pid, SIGKILL);
	EXPECT_EQ(128 + SIGKILL, exit_status(pid));
}

TEST_F(finwatch, garbage_in_the_table_does_not_reach_events_or_other_sockets)
{
	struct finwatch_add watch = add(sock, 0);
	struct finwatch_event event;

	memset(table, 0xff, SLOTS * sizeof(*table));
	close(peer);
	event = next_event();
	EXPECT_TRUE(event.flags == FINWATCH_FIN && event.cookie == watch.cookie);
	allow_time_to_reap();
	EXPECT_EQ(TCP_CLOSE_WAIT, tcp_state(sock));

	connect_pair("127.0.0.1:0");
	EXPECT_EQ(0, word(add(sock, 0)));
}

TEST_HARNESS_MAIN
