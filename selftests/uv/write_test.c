// SPDX-License-Identifier: GPL-2.0
/* A write on a worker has the effects that it would have had on libuv's threads. */
#include <sys/resource.h>

#include "fixture.h"

TEST_F(preload, a_write_takes_more_buffers_than_a_system_call_and_copies_their_list)
{
	static char data[3000], found[sizeof(data) + 1];
	static uv_buf_t bufs[sizeof(data)];
	uv_fs_t req;

	pattern_fill(data, sizeof(data), 0);
	for (size_t i = 0; i < sizeof(data); i++)
		bufs[i] = (uv_buf_t){ &data[i], 1 };
	fill_finloops_pool();
	MUST(uv_fs_write(&loop, &req, file, bufs, ARRAY_SIZE(bufs), -1, clean_up));
	memset(bufs, 0, sizeof(bufs));
	drain_pools();
	EXPECT_EQ(sizeof(data), req.result);
	EXPECT_EQ(sizeof(data), file_read("file", found, sizeof(found)));
	EXPECT_TRUE(pattern_matches(found, sizeof(data), 0));
	EXPECT_EQ(0, calls_by(WAY_LIBUV));
}

TEST_F(preload, a_write_to_a_pipe_is_left_to_libuv)
{
	uv_fs_t req;
	int fds[2];

	MUST(pipe(fds));
	MUST(uv_fs_write(&loop, &req, fds[1], &buf, 1, -1, clean_up));
	drain_pools();
	EXPECT_EQ(sizeof(bytes), req.result);
	EXPECT_EQ(0, bypassed());
	close(fds[0]);
	close(fds[1]);
}

TEST_F(preload, a_number_that_a_worker_has_closed_can_be_a_pipe_before_the_loop_hears_of_it)
{
	int fd = MUST(open("file", O_WRONLY)), fds[2];
	uv_fs_t first, closing, second;

	MUST(pipe(fds));
	MUST(uv_fs_write(&loop, &first, fd, &(uv_buf_t){ "!", 1 }, 1, 0, clean_up));
	while (bytes[0] != '!')
		MUST(pread(file, bytes, 1, 0));
	MUST(uv_fs_close(&loop, &closing, fd, clean_up));
	while (fcntl(fd, F_GETFD) >= 0)
		usleep(100);
	MUST(dup2(fds[1], fd));
	MUST(uv_fs_write(&loop, &second, fd, &buf, 1, -1, clean_up));
	EXPECT_EQ(1, calls_by(WAY_LIBUV));
	drain_pools();
	close(fd);
	close(fds[0]);
	close(fds[1]);
}

TEST_F(preload, a_burst_of_writes_that_a_sync_has_followed_leaves_little_memory_behind)
{
	static uv_fs_t writes[5000];
	size_t before, during;
	uv_fs_t sync;

	fill_finloops_pool();
	before = heap_in_use();
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		MUST(uv_fs_write(&loop, &writes[i], file, &buf, 1, 0, clean_up));
	during = heap_in_use();
	MUST(uv_fs_fsync(&loop, &sync, file, clean_up));
	drain_pools();
	EXPECT_LE(heap_in_use(), before + (during - before) / 2);
}

static atomic_int nr_signals;

static void count_signal(int number)
{
	nr_signals++;
}

/* The limit is for a moment only, since the test's output may be a file. */
static void write_past_the_limit(void)
{
	struct rlimit limit;
	uv_fs_t req;

	signal(SIGXFSZ, count_signal);
	MUST(getrlimit(RLIMIT_FSIZE, &limit));
	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 20, limit.rlim_max }));
	MUST(uv_fs_write(&loop, &req, file, &buf, 1, 1 << 20, clean_up));
	drain_pools();
	MUST(setrlimit(RLIMIT_FSIZE, &limit));
	CHECK(req.result == UV_EFBIG && calls_by(WAY_WORKER) == 1);
}

TEST_F(preload, a_write_past_the_limit_raises_sigxfsz)
{
	write_past_the_limit();
	EXPECT_EQ(1, (int)nr_signals);
}

TEST_F(preload, sigxfsz_stays_blocked_if_the_program_blocks_it)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	write_past_the_limit();
	EXPECT_EQ(0, (int)nr_signals);
}

/* It waits for a worker. */
static void start_append(void)
{
	static uv_fs_t req;

	fill_finloops_pool();
	MUST(lseek(file, 0, SEEK_END));
	MUST(uv_fs_write(&loop, &req, file, &(uv_buf_t){ "!", 1 }, 1, -1, clean_up));
}

static void check_append_survives(void (*end_process)(int status))
{
	pid_t pid = MUST(fork());

	if (!pid) {
		MUST(uv_loop_fork(&loop));
		start_append();
		end_process(0);
	}
	CHECK(!exit_status(pid));
	MUST(file_read("file", bytes, sizeof(bytes)));
	CHECK(!strcmp(bytes, "contents!"));
}

TEST_F(preload, an_exit_finishes_the_writes_in_flight)
{
	check_append_survives(exit);
}

static void shut_down_and_end(int status)
{
	uv_library_shutdown();
	_exit(status);
}

TEST_F(preload, a_shutdown_of_libuv_finishes_the_writes_in_flight)
{
	check_append_survives(shut_down_and_end);
}

TEST_F(preload, a_child_does_not_repeat_its_parents_writes)
{
	pid_t pid;

	start_append();
	pid = MUST(fork());
	if (!pid)
		shut_down_and_end(0);
	EXPECT_EQ(0, exit_status(pid));
	drain_pools();
	MUST(file_read("file", bytes, sizeof(bytes)));
	EXPECT_STREQ("contents!", bytes);
}

TEST_HARNESS_MAIN
