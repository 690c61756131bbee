// SPDX-License-Identifier: GPL-2.0
/* libuv's loop runs, sleeps and ends as it would have, with a loop of finloop's in it. */
#include "fixture.h"

static void count_handle(uv_handle_t *handle, void *count)
{
	++*(int *)count;
}

TEST_F(preload, a_walk_finds_no_handle_and_a_request_keeps_the_loop_open)
{
	int handles = 0;
	uv_fs_t req;

	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	uv_walk(&loop, count_handle, &handles);
	EXPECT_EQ(0, handles);
	EXPECT_EQ(UV_EBUSY, uv_loop_close(&loop));
	EXPECT_EQ(0, uv_run(&loop, UV_RUN_DEFAULT));
	EXPECT_EQ(1, bypassed());
}

TEST_F(preload, an_idle_loop_sleeps)
{
	uv_fs_t req;

	for (int on_worker = 0; on_worker < 2; on_worker++) {
		MUST(uv_fs_stat(&loop, &req, on_worker ? "/proc/version" : "file", clean_up));
		uv_run(&loop, UV_RUN_DEFAULT);
		for (int n = 0; is_readable(uv_backend_fd(&loop)); n++) {
			ASSERT_LT(n, 3);
			loop.active_reqs.count++;
			uv_run(&loop, UV_RUN_NOWAIT);
			loop.active_reqs.count--;
		}
	}
}

TEST_F(preload, deleting_a_loop_closes_the_preloads_descriptors)
{
	uv_loop_t *other = uv_loop_new();
	uv_fs_t req;

	MUST(uv_fs_stat(other, &req, "file", clean_up));
	uv_run(other, UV_RUN_DEFAULT);
	uv_loop_delete(other);
	EXPECT_EQ(1, bypassed());
}

TEST_F(preload, a_call_starts_although_the_loop_is_not_running)
{
	uv_fs_t req;
	int writer;

	MUST(mkfifo("fifo", 0600));
	MUST(uv_fs_open(&loop, &req, "fifo", O_RDONLY, 0, close_result));
	writer = open("fifo", O_WRONLY);
	EXPECT_EQ(0, close(writer));
	uv_run(&loop, UV_RUN_DEFAULT);
}

static void never(uv_timer_t *timer)
{
	abort();
}

/* A program that runs libuv inside another loop sleeps on libuv's descriptor between runs. */
TEST_F(preload, the_first_call_wakes_a_program_that_sleeps_on_the_backend)
{
	uv_timer_t timer;
	uv_fs_t req;

	MUST(uv_timer_init(&loop, &timer));
	MUST(uv_timer_start(&timer, never, 3600000, 0));
	uv_run(&loop, UV_RUN_NOWAIT);
	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	while (!nr_done && await_readable(uv_backend_fd(&loop)))
		uv_run(&loop, UV_RUN_NOWAIT);
	EXPECT_EQ(1, nr_done);
	uv_close((uv_handle_t *)&timer, NULL);
	uv_run(&loop, UV_RUN_DEFAULT);
}

TEST_F(preload, the_first_call_causes_no_idle_iteration)
{
	struct pollfd backend = { .fd = uv_backend_fd(&loop), .events = POLLIN };

	uv_run(&loop, UV_RUN_NOWAIT);
	fill_finloops_pool();
	EXPECT_EQ(0, poll(&backend, 1, 0));
	drain_pools();
}

static void run_nested(uv_fs_t *outer)
{
	uv_fs_t reqs[2];

	MUST(uv_fs_stat(&loop, &reqs[0], "file", clean_up));
	MUST(uv_fs_stat(&loop, &reqs[1], "/proc/version", clean_up));
	run_until(2);
	clean_up(outer);
}

TEST_F(preload, a_callback_can_run_the_loop)
{
	uv_fs_t req;

	MUST(uv_fs_stat(&loop, &req, "file", run_nested));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(3, nr_done);
}

static void run_loop(void *arg)
{
	uv_run(&loop, UV_RUN_DEFAULT);
}

TEST_F(preload, threads_can_take_turns_at_a_loop)
{
	uv_thread_t thread;
	uv_fs_t req;

	for (int i = 0; i < 3; i++) {
		MUST(uv_fs_stat(&loop, &req, "/proc/version", clean_up));
		MUST(uv_thread_create(&thread, run_loop, NULL));
		MUST(uv_thread_join(&thread));
		MUST(uv_fs_stat(&loop, &req, "/proc/version", clean_up));
		run_loop(NULL);
	}
	EXPECT_EQ(6, bypassed());
}

TEST_F(preload, calls_go_to_libuv_if_there_is_no_descriptor_for_a_loop)
{
	uv_fs_t req;

	MUST(uv_fs_fsync(&loop, &req, file, clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	limit_fds(3);
	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	limit_fds(-1);
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(8, req.statbuf.st_size);
	EXPECT_EQ(0, bypassed());
}

TEST_F(preload, an_open_gets_the_number_of_a_closed_standard_descriptor)
{
	uv_fs_t req;

	close(STDIN_FILENO);
	MUST(uv_fs_open(&loop, &req, "file", O_RDONLY, 0, clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(STDIN_FILENO, req.result);
	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(1, bypassed());
}

TEST_HARNESS_MAIN
