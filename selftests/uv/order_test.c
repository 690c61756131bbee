// SPDX-License-Identifier: GPL-2.0
/* No call overtakes one that it would have followed in the queue of libuv. */
#include "confine.h"
#include "fixture.h"

static const uv_buf_t longer = { "new and longer", 14 };

static void check_calls_follow_write(void (*free_thread)(void), int nr_calls)
{
	int same = MUST(open("file", O_RDONLY));
	uv_fs_t write, read, stat, fstat, other;

	make_unrelated_file("other");
	MUST(uv_fs_write(&loop, &write, file, &longer, 1, 0, clean_up));
	MUST(uv_fs_stat(&loop, &other, "other", clean_up));
	CHECK(calls_by(WAY_INLINE) == 1);
	MUST(uv_fs_read(&loop, &read, same, &buf, 1, 0, clean_up));
	MUST(uv_fs_stat(&loop, &stat, "file", clean_up));
	MUST(uv_fs_fstat(&loop, &fstat, same, clean_up));
	free_thread();
	run_until(nr_calls);
	drain_pools();
	CHECK(!strcmp(bytes, longer.base));
	CHECK(stat.statbuf.st_size == longer.len && fstat.statbuf.st_size == longer.len);
	close(same);
}

TEST_F(preload, calls_on_a_file_follow_a_write_on_the_workers_and_others_do_not)
{
	fill_finloops_pool();
	check_calls_follow_write(free_worker, 5);
	EXPECT_EQ(0, calls_by(WAY_LIBUV));
}

TEST_F(preload, calls_on_a_file_follow_a_write_in_libuv_and_others_do_not)
{
	uv_fs_t req;

	fill_libuvs_pool();
	MUST(uv_fs_realpath(&loop, &req, ".", clean_up));
	check_calls_follow_write(free_libuv_thread, 6);
	EXPECT_EQ(0, calls_by(WAY_WORKER));
}

TEST_F(preload, a_stat_follows_a_write_in_a_burst)
{
	uv_fs_t fstats[8], write, stat;

	fill_finloops_pool();
	for (size_t i = 0; i < ARRAY_SIZE(fstats); i++)
		MUST(uv_fs_fstat(&loop, &fstats[i], file, clean_up));
	MUST(uv_fs_write(&loop, &write, file, &longer, 1, 0, clean_up));
	uv_sleep(20);
	uv_update_time(&loop);
	MUST(uv_fs_stat(&loop, &stat, "file", clean_up));
	free_worker();
	run_until(ARRAY_SIZE(fstats) + 2);
	EXPECT_EQ(longer.len, stat.statbuf.st_size);
	drain_pools();
}

TEST_F(preload, writes_at_the_position_keep_their_order_from_one_queue_to_the_other)
{
	int fd = MUST(open("log", O_WRONLY | O_CREAT | O_APPEND, 0600));
	uv_fs_t writes[4], sync, closing;

	fill_finloops_pool();
	fill_libuvs_pool();
	for (int i = 0; i < 4; i++) {
		if (i == 2)
			MUST(uv_fs_fsync(&loop, &sync, fd, clean_up));
		MUST(uv_fs_write(&loop, &writes[i], fd, &(uv_buf_t){ &"abcd"[i], 1 }, 1, -1,
				 clean_up));
	}
	MUST(uv_fs_close(&loop, &closing, fd, clean_up));
	free_libuv_thread();
	run_until(4);
	MUST(file_read("log", bytes, sizeof(bytes)));
	EXPECT_STREQ("abcd", bytes);
	drain_pools();
	EXPECT_EQ(2, calls_by(WAY_WORKER) - POOL_SIZE);
	EXPECT_EQ(4, file_read("log", bytes, sizeof(bytes)));
}

TEST_F(preload, a_close_follows_a_write_on_the_workers)
{
	int fd = MUST(open("file", O_RDONLY));
	uv_fs_t write, closing;

	/* This write is refused, but a descriptor that may write is never closed inline. */
	fill_finloops_pool();
	MUST(uv_fs_write(&loop, &write, fd, &longer, 1, 0, clean_up));
	MUST(uv_fs_close(&loop, &closing, fd, clean_up));
	EXPECT_LE(0, fcntl(fd, F_GETFD));
	free_worker();
	run_until(2);
	EXPECT_EQ(2, (intptr_t)closing.data);
	drain_pools();
}

TEST_F(preload, a_truncation_follows_a_write)
{
	uv_fs_t write, truncation;

	fill_finloops_pool();
	fill_libuvs_pool();
	MUST(uv_fs_write(&loop, &write, file, &longer, 1, 0, clean_up));
	MUST(uv_fs_ftruncate(&loop, &truncation, file, 3, clean_up));
	free_libuv_thread();
	run_until(1);
	drain_pools();
	MUST(file_read("file", bytes, sizeof(bytes)));
	EXPECT_STREQ("new", bytes);
}

TEST_F(preload, calls_follow_a_read_and_a_write_of_another_loop_that_is_not_running)
{
	uv_fs_t before, write, append, after;
	char old[16] = "";
	uv_loop_t other;

	MUST(uv_loop_init(&other));
	fill_finloops_pool();
	fill_libuvs_pool();
	MUST(uv_fs_read(&loop, &before, file, (uv_buf_t[]){ { old, 4 }, { old + 4, 4 } }, 2, 0,
			clean_up));
	MUST(uv_fs_write(&loop, &write, file, &longer, 1, -1, clean_up));
	MUST(uv_fs_write(&other, &append, file, &(uv_buf_t){ "!", 1 }, 1, -1, clean_up));
	MUST(uv_fs_read(&other, &after, file, &buf, 1, 0, clean_up));
	free_libuv_thread();
	uv_run(&other, UV_RUN_DEFAULT);
	MUST(uv_loop_close(&other));
	EXPECT_STREQ("new and longer!", bytes);
	drain_pools();
	EXPECT_STREQ("contents", old);
	EXPECT_EQ(longer.len, write.result);
}

TEST_F(preload, a_loop_can_close_while_libuv_runs_a_call_that_was_ahead_of_its_own)
{
	uv_fs_t opening, sync;
	uv_loop_t other;

	MUST(mkfifo("fifo", 0600));
	MUST(uv_loop_init(&other));
	fill_finloops_pool();
	MUST(uv_fs_open(&loop, &opening, "fifo", O_RDONLY, 0, close_result));
	MUST(uv_fs_fsync(&other, &sync, file, clean_up));
	await_waiting_opens(POOL_SIZE + 1);
	while (!nr_done)
		uv_run(&other, UV_RUN_ONCE);
	MUST(uv_loop_close(&other));
	close(MUST(open("fifo", O_WRONLY)));
	drain_pools();
	EXPECT_EQ(1, calls_by(WAY_LIBUV));
}

static void *write_without_threads(void *req)
{
	refuse_syscall(SYS_clone3, EAGAIN);
	refuse_syscall(SYS_clone, EAGAIN);
	MUST(uv_fs_write(&loop, req, file, &(uv_buf_t){ "a", 1 }, 1, -1, clean_up));
	while (!calls_by(WAY_LIBUV))
		uv_run(&loop, UV_RUN_NOWAIT);
	return NULL;
}

TEST_F(preload, a_write_follows_one_that_went_to_libuv_for_lack_of_a_worker)
{
	uv_fs_t first, second;
	pthread_t thread;

	fill_libuvs_pool();
	ASSERT_EQ(0, pthread_create(&thread, NULL, write_without_threads, &first));
	pthread_join(thread, NULL);
	MUST(uv_fs_write(&loop, &second, file, &(uv_buf_t){ "b", 1 }, 1, -1, clean_up));
	EXPECT_EQ(2, calls_by(WAY_LIBUV));
	free_libuv_thread();
	run_until(2);
	drain_pools();
	MUST(file_read("file", bytes, sizeof(bytes)));
	EXPECT_STREQ("abntents", bytes);
}

TEST_F(preload, calls_follow_a_change_that_another_loop_made)
{
	uv_fs_t rename, access;
	uv_loop_t other;

	MUST(uv_loop_init(&other));
	fill_libuvs_pool();
	MUST(uv_fs_rename(&other, &rename, "file", "renamed", clean_up));
	MUST(uv_fs_access(&loop, &access, "renamed", F_OK, clean_up));
	free_libuv_thread();
	run_until(1);
	drain_pools();
	EXPECT_EQ(0, access.result);
	uv_run(&other, UV_RUN_DEFAULT);
	MUST(uv_loop_close(&other));

	MUST(uv_fs_access(&loop, &access, "renamed", F_OK, clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(1, bypassed());
}

TEST_F(preload, a_close_and_a_read_at_the_position_follow_a_read_that_libuv_has)
{
	int fd = MUST(open("file", O_RDONLY));
	uv_fs_t sync, first, second, closing;

	fill_libuvs_pool();
	MUST(uv_fs_fsync(&loop, &sync, fd, clean_up));
	MUST(uv_fs_read(&loop, &first, fd, &(uv_buf_t){ bytes, 2 }, 1, -1, clean_up));
	MUST(uv_fs_read(&loop, &second, fd, &(uv_buf_t){ bytes + 2, 6 }, 1, -1, clean_up));
	MUST(uv_fs_close(&loop, &closing, fd, clean_up));
	EXPECT_EQ(4, calls_by(WAY_LIBUV));
	free_libuv_thread();
	run_until(4);
	drain_pools();
	EXPECT_STREQ("contents", bytes);
	EXPECT_EQ(0, closing.result);
}

/* Until a loop hears that its close has ended, the number may still mean the old file. */
TEST_F(preload, a_read_at_the_position_follows_the_close_of_its_number_on_another_loop)
{
	int fd = MUST(open("file", O_WRONLY));
	uv_fs_t closing, read;
	uv_loop_t other;

	MUST(uv_fs_access(&loop, &read, "file", F_OK, clean_up));
	run_until(1);
	MUST(uv_loop_init(&other));
	MUST(uv_fs_close(&other, &closing, fd, clean_up));
	while (fcntl(fd, F_GETFD) >= 0)
		uv_sleep(1);
	MUST(dup2(file, fd));
	MUST(uv_fs_read(&loop, &read, fd, &buf, 1, -1, clean_up));
	EXPECT_EQ(1, calls_by(WAY_LIBUV));
	run_until(2);
	EXPECT_STREQ("contents", bytes);
	uv_run(&other, UV_RUN_DEFAULT);
	MUST(uv_loop_close(&other));

	MUST(uv_fs_read(&loop, &read, fd, &buf, 1, -1, clean_up));
	run_until(4);
	EXPECT_EQ(1, calls_by(WAY_LIBUV));
	close(fd);
}

TEST_F(preload, a_change_does_not_overtake_a_call_that_waits_for_a_worker)
{
	uv_fs_t open, rmdir;

	MUST(mkdir("directory", 0700));
	fill_finloops_pool();
	fill_libuvs_pool();
	MUST(uv_fs_open(&loop, &open, "directory", O_RDONLY, 0, clean_up));
	MUST(uv_fs_rmdir(&loop, &rmdir, "directory", clean_up));
	free_libuv_thread();
	run_until(1);
	drain_pools();
	EXPECT_EQ(0, close(open.result));
	EXPECT_EQ(0, rmdir.result);
}

TEST_F(preload, with_a_pool_of_one_a_write_follows_the_end_of_the_call_before_it)
{
	uv_fs_t opening, write;

	setenv("UV_THREADPOOL_SIZE", "1", 1);
	MUST(mkfifo("fifo", 0600));
	MUST(uv_fs_open(&loop, &opening, "fifo", O_RDONLY, 0, close_result));
	await_waiting_opens(1);
	MUST(uv_fs_write(&loop, &write, file, &longer, 1, 0, clean_up));
	for (uint64_t until_ns = fin_now() + FIN_MS(30); fin_now() < until_ns;)
		uv_run(&loop, UV_RUN_NOWAIT);
	EXPECT_EQ(0, nr_done);
	close(MUST(open("fifo", O_WRONLY)));
	drain_pools();
	EXPECT_EQ(1, nr_done);
	EXPECT_EQ(0, bypassed());
}

TEST_HARNESS_MAIN
