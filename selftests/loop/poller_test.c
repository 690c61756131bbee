// SPDX-License-Identifier: GPL-2.0
#include <sys/socket.h>

#include <kselftest_harness.h>

#include "rig.h"

static struct fin_poller *poller;
static struct outcome seen;
static int ours, theirs;

static void open_pair(void)
{
	int fds[2];

	peer_pair(fds, "127.0.0.1:0");
	ours = fds[0];
	theirs = own(fds[1]);
}

FIXTURE(poller){};

FIXTURE_SETUP(poller)
{
	rig_setup();
	open_pair();
	MUST(fin_poller_new(loop, &poller, record, &seen));
}

FIXTURE_TEARDOWN(poller)
{
	rig_close_loop();
	close(ours);
	rig_teardown();
}

static ssize_t next_events(void)
{
	seen.calls = 0;
	RUN_UNTIL(seen.calls);
	return seen.result;
}

static bool stays_quiet(void)
{
	seen.calls = 0;
	return iterations_during(FIN_MS(20)) < 20 && !seen.calls;
}

TEST_F(poller, reports_for_as_long_as_the_descriptor_is_ready)
{
	char byte;

	MUST(fin_poller_start(poller, ours, POLLIN));
	EXPECT_TRUE(stays_quiet());
	for (int round = 0; round < 2; round++) {
		MUST(write(theirs, "x", 1));
		EXPECT_EQ(POLLIN, next_events());
		EXPECT_EQ(POLLIN, next_events());
		MUST(read(ours, &byte, 1));
		EXPECT_TRUE(stays_quiet());
	}
	EXPECT_FALSE(fcntl(ours, F_GETFL) & O_NONBLOCK);
}

TEST_F(poller, a_new_mask_takes_effect_at_once)
{
	MUST(fin_poller_start(poller, ours, POLLIN));
	run_iterations(2);
	MUST(fin_poller_start(poller, ours, POLLIN | POLLOUT));
	EXPECT_EQ(POLLOUT, next_events());
	MUST(fin_poller_start(poller, ours, POLLIN));
	EXPECT_TRUE(stays_quiet());
	MUST(write(theirs, "x", 1));
	EXPECT_EQ(POLLIN, next_events());
	MUST(fin_poller_start(poller, ours, 0));
	EXPECT_TRUE(stays_quiet());
}

static void flip_mask(void *ctx)
{
	static unsigned int other;

	MUST(fin_poller_start(poller, ours, POLLIN | (other ^= POLLPRI)));
}

TEST_F(poller, a_mask_that_changes_in_every_iteration_still_reports)
{
	struct fin_hook *hook;

	MUST(fin_hook_new(loop, &hook, FIN_PHASE_IDLE, flip_mask, NULL));
	fin_hook_start(hook);
	run_iterations(3);
	MUST(write(theirs, "x", 1));
	EXPECT_EQ(POLLIN, next_events());
}

TEST_F(poller, a_half_close_is_reported_only_if_asked_for)
{
	MUST(fin_poller_start(poller, ours, POLLPRI));
	MUST(shutdown(theirs, SHUT_WR));
	EXPECT_TRUE(stays_quiet());
	MUST(fin_poller_start(poller, ours, POLLRDHUP));
	EXPECT_EQ(POLLRDHUP, next_events());
	EXPECT_EQ(POLLRDHUP, next_events());
}

TEST_F(poller, the_peer_sees_a_close_right_after_the_stop)
{
	for (int closes_handle = 0; closes_handle < 2; closes_handle++) {
		MUST(fin_poller_start(poller, ours, POLLIN));
		run_iterations(2);
		if (closes_handle)
			fin_close(poller);
		else
			fin_poller_stop(poller);
		close(ours);
		EXPECT_TRUE(await_readable(theirs));
		open_pair();
	}
}

TEST_F(poller, the_next_owner_of_a_number_gets_no_event_of_the_last)
{
	int number = ours;

	MUST(fin_poller_start(poller, ours, POLLIN));
	run_iterations(2);
	MUST(write(theirs, "x", 1));
	fin_poller_stop(poller);
	own(dup(ours));
	open_pair();
	MUST(dup2(ours, number));
	MUST(fin_poller_start(poller, own(number), POLLIN));
	EXPECT_TRUE(stays_quiet());
	MUST(write(theirs, "x", 1));
	EXPECT_EQ(POLLIN, next_events());
}

static struct fin_poller *rivals[2];

static void stop_both(void *ctx, ssize_t events)
{
	seen.calls++;
	fin_poller_stop(rivals[0]);
	fin_poller_stop(rivals[1]);
}

TEST_F(poller, a_stop_drops_an_event_of_the_same_iteration)
{
	for (int i = 0; i < 2; i++) {
		MUST(fin_poller_new(loop, &rivals[i], stop_both, NULL));
		MUST(fin_poller_start(rivals[i], i ? ours : theirs, POLLOUT));
	}
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, seen.calls);
}

TEST_F(poller, it_keeps_the_loop_alive_only_while_started_and_referenced)
{
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_NOWAIT));
	MUST(fin_poller_start(poller, ours, POLLIN));
	EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_NOWAIT));
	fin_unref(poller);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
}

TEST_F(poller, a_regular_file_is_always_ready)
{
	MUST(fin_poller_start(poller, own(open("file", O_RDWR | O_CREAT, 0600)), POLLIN));
	EXPECT_EQ(POLLIN, next_events());
	EXPECT_EQ(POLLIN, next_events());
}

TEST_F(poller, a_bad_descriptor_is_reported_once)
{
	int closed = MUST(dup(ours));

	EXPECT_EQ(-EBADF, fin_poller_start(poller, -1, POLLIN));
	MUST(fin_poller_start(poller, ours, POLLIN));
	close(closed);
	MUST(fin_poller_start(poller, closed, POLLIN));
	EXPECT_EQ(-EBADF, next_events());
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, seen.calls);
}

TEST_F(poller, a_refused_start_changes_nothing)
{
	struct fin_poller *other;

	MUST(fin_poller_new(loop, &other, NULL, NULL));
	MUST(fin_poller_start(other, theirs, POLLIN));
	MUST(fin_poller_start(poller, ours, POLLOUT));
	EXPECT_EQ(-EEXIST, fin_poller_start(poller, theirs, POLLIN));
	EXPECT_EQ(-EINVAL, fin_poller_start(poller, ours, POLLNVAL));
	EXPECT_EQ(POLLOUT, next_events());
	fin_close(poller);
	EXPECT_EQ(-FIN_ECLOSED, fin_poller_start(poller, ours, POLLIN));
}

TEST_F(poller, closing_a_stream_stops_a_poller_of_its_descriptor)
{
	struct fin_stream *stream;
	int fd = MUST(dup(ours));

	MUST(fin_stream_adopt(loop, &stream, fd));
	MUST(fin_poller_start(poller, fd, POLLIN));
	run_iterations(2);
	fin_close(stream);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(-1, fcntl(fd, F_GETFD));
}

TEST_HARNESS_MAIN
