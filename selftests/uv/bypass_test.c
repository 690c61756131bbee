// SPDX-License-Identifier: GPL-2.0
/* Which calls run inline, which on workers, and which in libuv. */
#include <sys/syscall.h>

#include "fixture.h"

/* These are in uv/bypass.c. */
#define MIN_BURST  8
#define MAX_MISSES 16

TEST_F(preload, reads_do_not_wait_for_work_that_fills_libuvs_pool)
{
	int slow = MUST(open("/proc/version", O_RDONLY));
	uv_fs_t reqs[2];

	fill_libuvs_pool();
	MUST(uv_fs_read(&loop, &reqs[0], slow, &buf, 1, 0, clean_up));
	MUST(uv_fs_stat(&loop, &reqs[1], "file", clean_up));
	run_until(2);
	EXPECT_EQ(sizeof(bytes), reqs[0].result);
	drain_pools();
	close(slow);
}

TEST_F(preload, cached_reads_of_a_large_file_are_inline)
{
	static char data[(1 << 20) + 1];
	uv_buf_t part = { data, 64 << 10 };
	uv_fs_t req;
	int fd;

	memset(data, 'x', sizeof(data) - 1);
	write_file("large", data);
	fd = MUST(open("large", O_RDONLY));
	for (int i = 0; i < 16; i++) {
		MUST(uv_fs_read(&loop, &req, fd, &part, 1, i % 2 ? -1 : i * (int)part.len,
				clean_up));
		run_until(i + 1);
		EXPECT_EQ(part.len, req.result);
	}
	EXPECT_EQ(16, calls_by(WAY_INLINE));
	close(fd);
}

/* On one CPU there are no bursts, so every read would be tried. */
TEST_F(preload, no_read_is_tried_inline_while_many_misses_are_in_flight)
{
	int slow = MUST(open("/proc/version", O_RDONLY));
	uv_fs_t misses[MAX_MISSES], cached[2];

	stay_on_this_cpu();
	fill_finloops_pool();
	for (int i = 0; i < MAX_MISSES; i++) {
		MUST(uv_fs_read(&loop, &cached[0], file, &buf, 1, 0, clean_up));
		ASSERT_EQ(i + 1, calls_by(WAY_INLINE));
		run_until(i + 1);
		MUST(uv_fs_read(&loop, &misses[i], slow, &buf, 1, 0, clean_up));
	}
	MUST(uv_fs_read(&loop, &cached[1], file, &buf, 1, 0, clean_up));
	EXPECT_EQ(MAX_MISSES, calls_by(WAY_INLINE));
	free_worker();
	run_until(2 * MAX_MISSES + 1);
	drain_pools();

	MUST(uv_fs_read(&loop, &cached[0], file, &buf, 1, 0, clean_up));
	EXPECT_EQ(MAX_MISSES + 1, calls_by(WAY_INLINE));
	drain_pools();
	close(slow);
}

static void stat_in_a_burst(void)
{
	uv_fs_t reqs[20];

	for (int i = 0; i < 20; i++)
		MUST(uv_fs_fstat(&loop, &reqs[i], file, clean_up));
	run_until(20);
	for (int i = 0; i < 20; i++)
		CHECK(reqs[i].statbuf.st_size == strlen("contents"));
}

TEST_F(preload, the_rest_of_a_burst_goes_to_workers)
{
	cpu_set_t cpus;

	MUST(sched_getaffinity(0, sizeof(cpus), &cpus));
	if (CPU_COUNT(&cpus) < 2)
		SKIP(return, "needs two CPUs");
	stat_in_a_burst();
	EXPECT_EQ(MIN_BURST, calls_by(WAY_INLINE));
	EXPECT_EQ(20 - MIN_BURST, calls_by(WAY_WORKER));
}

TEST_F(preload, on_one_cpu_a_burst_stays_inline)
{
	stay_on_this_cpu();
	stat_in_a_burst();
	EXPECT_EQ(20, calls_by(WAY_INLINE));
}

TEST_F(preload, a_read_of_a_pipe_is_left_to_libuv)
{
	uv_fs_t req;
	int fds[2];

	MUST(pipe(fds));
	MUST(uv_fs_read(&loop, &req, fds[0], &buf, 1, -1, clean_up));
	close(fds[1]);
	drain_pools();
	EXPECT_EQ(0, req.result);
	EXPECT_EQ(0, bypassed());
	close(fds[0]);
}

TEST_F(preload, a_job_is_counted_before_it_ends)
{
	fill_finloops_pool();
	EXPECT_EQ(POOL_SIZE, calls_by(WAY_WORKER));
	drain_pools();
}

TEST_F(preload, a_burst_stays_inline_while_the_workers_hang)
{
	fill_finloops_pool();
	uv_sleep(20);
	uv_update_time(&loop);
	stat_in_a_burst();
	EXPECT_EQ(20, calls_by(WAY_INLINE));
	drain_pools();
}

/* The filter binds this thread alone, so a sanitizer can still start its own at exit. */
static void write_without_new_threads(void *arg)
{
	uv_fs_t req;

	refuse_syscall(SYS_clone3, EAGAIN);
	refuse_syscall(SYS_clone, EAGAIN);
	for (int i = 0; i < 2; i++) {
		MUST(uv_fs_write(&loop, &req, file, &buf, 1, -1, clean_up));
		drain_pools();
		CHECK(req.result == sizeof(bytes));
	}
}

TEST_F(preload, libuv_makes_the_calls_if_no_worker_can_be_started)
{
	uv_thread_t thread;
	uv_fs_t req;

	MUST(uv_fs_fsync(&loop, &req, file, clean_up));
	run_until(1);
	MUST(uv_thread_create(&thread, write_without_new_threads, NULL));
	MUST(uv_thread_join(&thread));
	EXPECT_EQ(3, calls_by(WAY_LIBUV));
}

TEST_HARNESS_MAIN
