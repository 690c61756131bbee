// SPDX-License-Identifier: GPL-2.0
/* Closed connections: reaped at once, and never handed out. */
#include <sys/syscall.h>

#include "backend.h"
#include "framing.h"

TEST_F(pool, it_names_its_watcher)
{
	EXPECT_STREQ(variant->watcher, fin_pool_watcher(pool));
}

TEST_F(pool, the_watcher_is_chosen_by_option_then_variable_then_the_device)
{
	bool device = !access("/dev/finwatch", R_OK | W_OK);
	struct fin_pool *other;

	reopen_pool(FIN_OPTS(fin_pool_opts, .watcher = FIN_WATCHER_POLL));
	EXPECT_STREQ("poll", fin_pool_watcher(pool));
	setenv("FINLOOP_WATCHER", " Auto ", 1);
	reopen_pool(NULL);
	EXPECT_STREQ(device ? "finwatch" : "poll", fin_pool_watcher(pool));
	setenv("FINLOOP_WATCHER", "finwatch", 1);
	EXPECT_EQ(device, !fin_pool_new(loop, &other, NULL));
	setenv("FINLOOP_WATCHER", "sweep", 1);
	EXPECT_EQ(-FIN_EWATCHER, fin_pool_new(loop, &other, NULL));
}

TEST_F(pool, a_hundred_closed_by_the_peer_all_go_with_no_further_request)
{
	int fds[100], peers[100], before = count_fds();

	use_real_clock();
	make_idle(100, fds, peers);
	EXPECT_EQ(100, stats().available);
	for (int i = 0; i < 100; i++)
		close(peers[i]);
	RUN_UNTIL(!stats().available);
	EXPECT_EQ(before, count_fds());
	EXPECT_EQ(100, closed_for(FIN_CLOSED_FIN));
	EXPECT_EQ(100, stats().fin_to_close.count);
}

TEST_F(pool, a_reset_or_stray_bytes_evict_at_once)
{
	int fds[2], peers[2];

	make_idle(2, fds, peers);
	peer_reset(peers[0]);
	RUN_UNTIL(stats().available == 1);
	ASSERT_EQ(3, write(own(peers[1]), "408", 3));
	RUN_UNTIL(stats().available == 0);
	EXPECT_TRUE(closed_for(FIN_CLOSED_RESET) == 1 && closed_for(FIN_CLOSED_STRAY) == 1);
}

TEST_F(pool, a_connection_is_still_watched_after_an_exchange)
{
	int fd, peer;

	make_idle(1, &fd, &peer);
	for (int i = 0; i < 3; i++) {
		struct fin_stream *stream = acquire(route);
		struct sink sink = { 0 };

		fin_stream_read(stream, collect, &sink);
		ASSERT_EQ(2, write(peer, "ok", 2));
		RUN_UNTIL(sink.len);
		fin_pool_release(stream);
		run_iterations(i);
	}
	EXPECT_EQ(1, stats().opened);
	close(peer);
	RUN_UNTIL(!stats().available);
}

/* The loop does not run in here, as if a callback were blocking it. */
static void break_while_blocked(int way, int fd, int peer)
{
	if (way == 0)
		close(peer);
	else if (way == 1)
		peer_reset(peer);
	else
		CHECK(write(own(peer), "?", 1) == 1);
	CHECK(await_readable(fd));
	/* Takes the socket's lock, so TCP has finished with the segment. */
	tcp_state(fd);
}

TEST_F(pool, what_arrived_while_the_loop_was_blocked_is_never_handed_out)
{
	for (int way = 0; way < 3; way++) {
		struct fin_stream *stream;
		int fd, peer;

		make_idle(1, &fd, &peer);
		break_while_blocked(way, fd, peer);
		stream = acquire(route);
		EXPECT_EQ(0, stats().reused);
		fin_stream_write(stream, "POST", 4, NULL, NULL);
		EXPECT_TRUE(peer_receives(own(backend_accept()), "POST"));
		fin_pool_discard(stream);
	}
}

TEST_F(pool, acquires_that_wait_together_each_pass_over_a_closed_connection)
{
	struct outcome got[3] = { 0 };
	int fds[6], peers[6];

	make_idle(6, fds, peers);
	run_iterations(2);
	for (int i = 0; i < 3; i++)
		start_acquire(route, &got[i]);
	for (int i = 0; i < 6; i += 2) {
		break_while_blocked(i / 2, fds[i], peers[i]);
		own(peers[i + 1]);
	}
	RUN_UNTIL(got[2].calls);
	EXPECT_EQ(3, stats().reused);
	for (int i = 0; i < 3; i++)
		EXPECT_FALSE(is_readable(fin_stream_fd(got[i].stream)));
}

static int idle_fds[3], idle_peers[3];

/* Close the other idle connections. */
static void close_others(void *ctx, struct fin_stream *stream, int error)
{
	for (int i = 0; i < 3; i++) {
		if (idle_fds[i] == fin_stream_fd(stream))
			own(idle_peers[i]);
		else
			break_while_blocked(0, idle_fds[i], idle_peers[i]);
	}
}

TEST_F(pool, a_close_during_the_callback_of_another_acquire_is_seen)
{
	struct outcome got = { 0 };

	make_idle(3, idle_fds, idle_peers);
	MUST(fin_pool_acquire(route, NULL, close_others, NULL));
	start_acquire(route, &got);
	RUN_UNTIL(got.calls);
	EXPECT_EQ(1, stats().reused);
	EXPECT_FALSE(is_readable(fin_stream_fd(got.stream)));
}

static void release_on_input(void *stream, const void *data, ssize_t len)
{
	fin_pool_release(stream);
}

/* A poll that fails counts as an error of the connection. */
TEST_F(pool, on_a_quiet_ring_an_exchange_needs_no_system_call_for_its_checks)
{
	int fd, peer;

	unsetenv("FINLOOP_ENGINE");
	rig_reopen(NULL);
	if (fin_loop_ring_error(loop))
		SKIP(return, "needs io_uring");
	pool = NULL;
	reopen_pool(FIN_OPTS(fin_pool_opts, .watcher = FIN_WATCHER_POLL));
	make_idle(1, &fd, &peer);
	own(peer);
	refuse_syscall(SYS_ppoll, EPERM);
#ifdef SYS_poll
	refuse_syscall(SYS_poll, EPERM);
#endif
	for (int i = 0; i < 3; i++) {
		struct fin_stream *stream;

		run_iterations(2);
		stream = acquire(route);
		fin_stream_read(stream, release_on_input, stream);
		ASSERT_EQ(2, write(peer, "ok", 2));
		RUN_UNTIL(!stats().leased);
	}
	EXPECT_TRUE(stats().reused == 3 && stats().available == 1);
}

TEST_F(pool, after_a_stall_before_the_first_write_it_is_checked_again)
{
	for (int way = 0; way < 3; way++) {
		struct fin_stream *stream;
		struct sink sink = { 0 };
		int fd, peer;

		make_idle(1, &fd, &peer);
		stream = acquire(route);
		break_while_blocked(way, fd, peer);
		skip_time(FIN_MS(1));
		fin_stream_read(stream, collect, &sink);
		EXPECT_EQ(-FIN_ENOTSENT,
			  AWAIT(fin_stream_write(stream, "POST", 4, record, &waited)));
		RUN_UNTIL(sink.ends);
		EXPECT_EQ(-FIN_ENOTSENT, sink.end);
		EXPECT_TRUE(way < 2 || !is_readable(peer));
		fin_pool_release(stream);
		EXPECT_EQ(0, stats().available);
	}
}

TEST_F(pool, a_stall_alone_does_not_fail_the_write)
{
	struct fin_stream *stream;
	int fd, peer;

	make_idle(1, &fd, &peer);
	stream = acquire(route);
	skip_time(FIN_MS(1));
	fin_stream_write(stream, "POST", 4, NULL, NULL);
	EXPECT_TRUE(peer_receives(own(peer), "POST"));
}

TEST_F(pool, a_greeting_on_a_new_connection_is_not_stray)
{
	struct fin_stream *stream = acquire(route);
	struct sink sink = { 0 };
	int peer = own(backend_accept());

	ASSERT_EQ(3, write(peer, "220", 3));
	skip_time(FIN_MS(1));
	EXPECT_EQ(4, AWAIT(fin_stream_write(stream, "HELO", 4, record, &waited)));
	fin_stream_read(stream, collect, &sink);
	RUN_UNTIL(sink.len);
	EXPECT_STREQ("220", sink.text);
}

TEST_F(pool, bytes_left_unread_by_a_lease_spoil_the_connection)
{
	struct fin_stream *stream = acquire(route);

	break_while_blocked(2, fin_stream_fd(stream), backend_accept());
	fin_pool_release(stream);
	RUN_UNTIL(reaped());
	EXPECT_EQ(0, stats().available);
}

static void release_and_acquire(void *stream, ssize_t result)
{
	fin_pool_release(stream);
	start_acquire(route, &waited);
}

TEST_F(pool, bytes_that_a_receive_has_taken_from_the_socket_spoil_it_too)
{
	struct fin_stream *stream = acquire(route);
	struct sink sink = { 0 };
	char byte;

	break_while_blocked(2, fin_stream_fd(stream), backend_accept());
	/* Both complete in one poll, and the inline read calls back first. */
	fin_fs_read(loop, own(memfd_create("empty", 0)), &byte, 1, 0, release_and_acquire, stream);
	fin_stream_read(stream, collect, &sink);
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(0, sink.len);
	EXPECT_EQ(0, stats().reused);
	EXPECT_EQ(2, stats().opened);
}

TEST_F(pool, a_leased_connection_is_left_alone_when_the_peer_half_closes)
{
	struct fin_stream *stream;
	int fd, peer;

	use_real_clock();
	make_idle(1, &fd, &peer);
	stream = acquire(route);
	EXPECT_EQ(1, AWAIT(fin_stream_write(stream, "a", 1, record, &waited)));
	shutdown(own(peer), SHUT_WR);
	ASSERT_TRUE(await_readable(fd));
	run_for(FIN_MS(30));
	EXPECT_EQ(TCP_CLOSE_WAIT, tcp_state(fd));
	fin_stream_write(stream, "b", 1, NULL, NULL);
	EXPECT_TRUE(peer_receives(peer, "ab"));

	fin_pool_release(stream);
	RUN_UNTIL(reaped());
}

TEST_F(pool, only_the_module_reaps_while_the_loop_is_stalled)
{
	int fd, peer;

	make_idle(1, &fd, &peer);
	close(peer);
	if (!strcmp(variant->watcher, "finwatch")) {
		EXPECT_TRUE(await_state(fd, TCP_CLOSE));
	} else {
		EXPECT_TRUE(await_state(fd, TCP_CLOSE_WAIT));
	}
	EXPECT_EQ(0, count_threads("iou-wrk"));
}

TEST_F(pool, a_connection_whose_filter_has_seen_the_end_is_not_kept)
{
	struct fin_stream *stream = acquire(route);
	struct sink sink = { 0 };

	MUST(framing_push(stream));
	ASSERT_EQ(2, write(own(backend_accept()), "H", 2));
	fin_stream_read(stream, collect, &sink);
	RUN_UNTIL(sink.ends);
	fin_pool_release(stream);
	RUN_UNTIL(!stats().leased);
	EXPECT_EQ(0, stats().available);
}

#define CLIENTS 16

/* far_end[] maps our descriptor to the far end, or to -1 once its FIN or reset has arrived. */
static int far_end[4096], fds_in_use[4096], nr_fds, acquires, dead_on_arrival;
static struct fin_stream *held[CLIENTS];

static void close_one_at_random(void)
{
	int at = random_below(nr_fds), fd = fds_in_use[at];

	if (random_below(4))
		close(far_end[fd]);
	else
		peer_reset(far_end[fd]);
	far_end[fd] = -1;
	fds_in_use[at] = fds_in_use[--nr_fds];
	CHECK(await_readable(fd));
	tcp_state(fd);
}

static void pair_up(void *ctx, struct fin_stream *stream)
{
	static int by_port[65536];
	struct fin_addr ours, theirs = { .len = sizeof(theirs.storage) };
	int fd = fin_stream_fd(stream);

	/* Connects need not complete in the order that they are accepted. */
	MUST(fin_stream_local_addr(stream, &ours));
	while (!by_port[fin_addr_port(&ours)]) {
		int peer = MUST(accept4(backend, &theirs.sa, &theirs.len, SOCK_CLOEXEC));

		by_port[fin_addr_port(&theirs)] = peer;
	}
	far_end[fd] = by_port[fin_addr_port(&ours)];
	by_port[fin_addr_port(&ours)] = 0;
	fds_in_use[nr_fds++] = fd;
	fin_pool_prepared(stream, 0);
}

static void churn(void *slot, struct fin_stream *stream, int error)
{
	struct fin_stream **mine = slot;

	CHECK(stream || error == -ECONNRESET);
	acquires += !!stream;
	dead_on_arrival += stream && far_end[fin_stream_fd(stream)] < 0;
	if (*mine)
		fin_pool_release(*mine);
	*mine = stream;
	/* In here the loop is blocked, and the next acquire may be served before it polls again. */
	if (nr_fds && !random_below(10))
		close_one_at_random();
	if (acquires < rounds(100000))
		MUST(fin_pool_acquire(route, NULL, churn, slot));
}

TEST_F_TIMEOUT(pool, of_100000_acquires_none_gets_a_connection_whose_fin_had_arrived, 200)
{
	reopen_pool(FIN_OPTS(fin_pool_opts, .prepare = pair_up, .flags = FIN_POOL_OLDEST_FIRST));
	for (int i = 0; i < CLIENTS; i++)
		MUST(fin_pool_acquire(route, NULL, churn, &held[i]));
	while (MUST(fin_loop_run(loop, FIN_RUN_ONCE))) {
		if (nr_fds && random_below(2))
			close_one_at_random();
	}
	EXPECT_EQ(0, dead_on_arrival);
	EXPECT_GE(acquires, rounds(100000));
	EXPECT_GT(reaped(), rounds(100000) / 20);
	EXPECT_GT(stats().reused, rounds(100000) / 2);
	while (nr_fds)
		close(far_end[fds_in_use[--nr_fds]]);
}

static void release_on_reading(void *stream, const void *data, ssize_t len)
{
	fin_pool_release(stream);
	record(&waited, len);
}

TEST_F(pool, a_release_from_the_read_callback_misses_no_fin_before_or_after_it)
{
	for (int before = 0; before < 2; before++) {
		struct fin_stream *stream = acquire(route);
		int peer = own(backend_accept());

		MUST(fin_stream_read(stream, release_on_reading, stream));
		run_iterations(1);
		MUST(write(peer, "x", 1));
		if (before) {
			shutdown(peer, SHUT_WR);
			ASSERT_TRUE(await_state(fin_stream_fd(stream), TCP_CLOSE_WAIT));
		}
		EXPECT_EQ(1, AWAIT(1));
		EXPECT_EQ(!before, stats().available);
		shutdown(peer, SHUT_WR);
		RUN_UNTIL(closed_for(FIN_CLOSED_FIN) == 1 + before);
	}
}

TEST_F(pool, watching_takes_nothing_from_a_holder_who_reads_into_a_buffer)
{
	struct fin_stream *stream;
	int fd, peer;
	char byte;

	make_idle(1, &fd, &peer);
	stream = acquire(route);
	MUST(fin_stream_read_into(stream, &byte, 1, record, &waited));
	run_iterations(3);
	MUST(write(own(peer), "ab", 2));
	EXPECT_EQ(1, AWAIT(1));
	EXPECT_TRUE(is_readable(fd));
}

TEST_F(pool, last_words_with_a_fin_behind_them_count_as_the_fin)
{
	int fd, peer;

	make_idle(1, &fd, &peer);
	MUST(send(peer, "408", 3, MSG_MORE));
	close(peer);
	RUN_UNTIL(reaped());
	EXPECT_EQ(1, closed_for(FIN_CLOSED_FIN));
}

static void finish_and_release(void *stream, const void *data, ssize_t len)
{
	int fd = fin_stream_fd(stream);

	close((int)waited.result);
	CHECK(await_state(fd, TCP_CLOSE_WAIT));
	fin_pool_release(stream);
	usleep(3000);
	count_call(&waited);
}

TEST_F(pool, a_fin_that_comes_during_the_read_callback_teaches_it_nothing)
{
	use_real_clock();
	learning = true;
	reopen_pool(NULL);
	for (int i = 1; i <= 4; i++) {
		struct fin_stream *stream = acquire(route);

		waited.result = backend_accept();
		MUST(fin_stream_read(stream, finish_and_release, stream));
		MUST(write((int)waited.result, "x", 1));
		AWAIT(1);
		RUN_UNTIL(reaped() == i);
	}
	EXPECT_EQ(FIN_NEVER, stats().learned_timeout_ns);
}

TEST_HARNESS_MAIN
