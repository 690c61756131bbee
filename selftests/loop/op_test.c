// SPDX-License-Identifier: GPL-2.0
/* One callback for each operation: under cancel, deadline, full queues and shutdown. */
#include <sys/mman.h>
#include <sys/resource.h>

#include <kselftest_harness.h>

#include "frozen_clock.h"
#include "rig.h"

RIG_FIXTURE(op);

static int pipe_fds[2];
static char byte;

static fin_op read_pipe(struct outcome *outcome)
{
	if (!pipe_fds[0]) {
		MUST(pipe(pipe_fds));
		own(pipe_fds[0]);
		own(pipe_fds[1]);
	}
	return MUST(fin_fs_read(loop, pipe_fds[0], &byte, 1, FIN_POSITION, record, outcome));
}

TEST_F(op, a_cancel_before_the_kernel_has_it_calls_back_later)
{
	fin_op op = read_pipe(&waited);

	EXPECT_EQ(0, fin_op_cancel(loop, op));
	EXPECT_EQ(0, fin_op_cancel(loop, op));
	EXPECT_EQ(0, waited.calls);
	EXPECT_EQ(-ECANCELED, AWAIT(op));
}

TEST_F(op, a_cancel_of_a_waiting_read_takes_no_byte)
{
	fin_op op = read_pipe(&waited);

	run_iterations(1);
	fin_op_cancel(loop, op);
	EXPECT_EQ(-ECANCELED, AWAIT(op));
	ASSERT_EQ(1, write(pipe_fds[1], "x", 1));
	EXPECT_EQ(1, AWAIT(read_pipe(&waited)));
}

static fin_op victim;

static void cancel_victim(void *ctx, ssize_t result)
{
	CHECK(fin_op_cancel(loop, victim) == 0);
}

TEST_F(op, a_cancel_that_comes_too_late_reports_the_real_result)
{
	int file = own(memfd_create("file", 0));

	MUST(ftruncate(file, 1));
	fin_fs_read(loop, file, &byte, 1, 0, cancel_victim, NULL);
	victim = fin_fs_read(loop, file, &byte, 1, 0, record, &waited);
	EXPECT_EQ(1, AWAIT(victim));
}

TEST_F(op, the_number_of_an_ended_operation_does_not_reach_its_successor)
{
	fin_op old = fin_immediate(loop, record, &waited), successor;

	EXPECT_EQ(0, AWAIT(old));
	successor = fin_immediate(loop, record, &waited);
	EXPECT_EQ(-ENOENT, fin_op_cancel(loop, old));
	EXPECT_EQ(-ENOENT, fin_op_deadline(loop, old, 0));
	EXPECT_EQ(-ENOENT, fin_op_cancel(loop, -EBADF));
	EXPECT_EQ(-ENOENT, fin_op_cancel(loop, INT64_MAX));
	EXPECT_EQ(0, AWAIT(successor));
}

TEST_F(op, a_deadline_gives_etime_and_not_early)
{
	uint64_t start_ns = fin_now();
	fin_op op = read_pipe(&waited);

	EXPECT_EQ(0, fin_op_deadline(loop, op, FIN_MS(10)));
	EXPECT_EQ(-ETIME, AWAIT(op));
	EXPECT_GE(fin_now() - start_ns, FIN_MS(10));
}

TEST_F(op, a_deadline_can_be_removed_and_ends_with_its_operation)
{
	fin_op op = fin_immediate(loop, record, &waited);

	freeze_clock();
	fin_op_deadline(loop, op, FIN_SEC(1));
	EXPECT_EQ(0, AWAIT(op));
	op = read_pipe(&waited);
	advance_clock(FIN_SEC(2));
	fin_op_deadline(loop, op, FIN_SEC(1));
	fin_op_deadline(loop, op, FIN_NEVER);
	advance_clock(FIN_SEC(2));
	ASSERT_EQ(1, write(pipe_fds[1], "x", 1));
	EXPECT_EQ(1, AWAIT(op));
}

TEST_F(op, ten_thousand_on_a_ring_of_eight_each_complete_once)
{
	static struct outcome outcomes[10000];
	static char bytes[10000];
	int fd;

	pattern_fill(bytes, sizeof(bytes), 0);
	file_write("file", bytes, sizeof(bytes));
	memset(bytes, 0, sizeof(bytes));
	fd = own(open("file", O_RDONLY));
	rig_reopen(FIN_OPTS(fin_loop_opts, .ring_entries = 8));

	for (int i = 0; i < 10000; i++)
		MUST(fin_fs_read(loop, fd, &bytes[i], 1, i, record, &outcomes[i]));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	for (int i = 0; i < 10000; i++) {
		ASSERT_TRUE(outcomes[i].calls == 1 && outcomes[i].result == 1);
	}
	EXPECT_TRUE(pattern_matches(bytes, sizeof(bytes), 0));
}

TEST_F(op, completions_that_overflow_their_queue_all_arrive)
{
	struct outcome reads = { 0 };
	char bytes[500] = { 0 };
	int fds[2];

	rig_reopen(FIN_OPTS(fin_loop_opts, .ring_entries = 8));
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	for (int i = 0; i < 500; i++)
		MUST(fin_fs_read(loop, fds[0], &bytes[i], 1, FIN_POSITION, record, &reads));
	run_iterations(1);
	/* Wakes all of them at once, with 32 entries to complete into. */
	close(fds[1]);
	RUN_UNTIL(reads.calls == 500);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	close(fds[0]);
}

TEST_F(op, without_memory_an_operation_is_refused_and_gets_no_callback)
{
	struct outcome outcome = { 0 };

	fail_allocations(1);
	EXPECT_EQ(-ENOMEM, fin_immediate(loop, record, &outcome));
	EXPECT_EQ(-ENOMEM, fin_next_tick(loop, count_call, &outcome));
	fail_allocations(0);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, outcome.calls);
}

static struct fin_timer *timers[2];

static void during_shutdown(void *outcome)
{
	struct fin_timer *timer;

	CHECK(fin_immediate(loop, NULL, NULL) == -FIN_ECLOSED);
	CHECK(fin_timer_new(loop, &timer, NULL, NULL) == -FIN_ECLOSED);
	/* One of these has had its close callback. */
	fin_close(timers[0]);
	fin_close(timers[1]);
	count_call(outcome);
}

TEST_F(op, shutdown_calls_everything_back_once)
{
	struct outcome running = { 0 }, queued = { 0 }, immediate = { 0 }, write = { 0 };
	struct outcome tick = { 0 }, closed = { 0 };
	static char large[8 << 20];
	struct sink sink = { 0 };
	int peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");

	shrink_buffers(fin_stream_fd(stream), own(peer));
	fin_stream_read(stream, collect, &sink);
	fin_stream_write(stream, large, sizeof(large), record, &write);
	fin_on_close(stream, count_call, &closed);
	read_pipe(&running);
	run_iterations(3);
	read_pipe(&queued);
	fin_immediate(loop, record, &immediate);
	fin_next_tick(loop, count_call, &tick);
	for (int i = 0; i < 2; i++) {
		MUST(fin_timer_new(loop, &timers[i], NULL, NULL));
		fin_timer_start(timers[i], 0, 0);
		fin_on_close(timers[i], during_shutdown, &closed);
	}

	rig_close_loop();
	EXPECT_TRUE(running.calls == 1 && running.result == -ECANCELED);
	EXPECT_TRUE(queued.calls == 1 && queued.result == -ECANCELED);
	EXPECT_TRUE(immediate.calls == 1 && immediate.result == -ECANCELED);
	EXPECT_TRUE(write.calls == 1 && write.result == -ECANCELED);
	EXPECT_EQ(1, tick.calls);
	EXPECT_EQ(3, closed.calls);
	EXPECT_EQ(0, sink.ends);
}

TEST_HARNESS_MAIN
