// SPDX-License-Identifier: GPL-2.0
/* Any callback may be NULL. The teardown checks that no descriptor is left open. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(null_callback);

static void run_out(void)
{
	CHECK(!fin_loop_run(loop, FIN_RUN_DEFAULT));
}

TEST_F(null_callback, file_calls_run_and_their_results_are_dropped)
{
	int dir = own(open(".", O_RDONLY | O_DIRECTORY));

	file_write("file", "text", 4);
	MUST(symlink("file", "link"));
	MUST(fin_fs_stat(loop, "file", NULL, NULL));
	MUST(fin_fs_lstat(loop, "absent", NULL, NULL));
	MUST(fin_fs_fstat(loop, dir, NULL, NULL));
	MUST(fin_fs_statfs(loop, ".", NULL, NULL));
	MUST(fin_fs_readlink(loop, "link", NULL, NULL));
	MUST(fin_fs_realpath(loop, "link", NULL, NULL));
	MUST(fin_fs_read_dir(loop, dir, NULL, NULL));
	MUST(fin_fs_read_file(loop, "file", 0, NULL, NULL));
	MUST(fin_fs_mkdtemp(loop, "directory-XXXXXX", NULL, NULL));
	run_out();
	EXPECT_EQ(3, count_entries("."));
}

TEST_F(null_callback, a_descriptor_that_nobody_gets_is_closed)
{
	int before = count_fds();

	MUST(fin_fs_open(loop, "one", O_WRONLY | O_CREAT, 0600, NULL, NULL));
	MUST(fin_fs_open_beneath(loop, AT_FDCWD, "two", O_WRONLY | O_CREAT, 0600, NULL, NULL));
	MUST(fin_fs_mkstemp(loop, "three-XXXXXX", NULL, NULL));
	run_out();
	EXPECT_EQ(3, count_entries("."));
	EXPECT_EQ(before, count_fds());
}

static bool is_closed_by_us(int peer)
{
	POLL_UNTIL(is_readable(peer));
	return !recv(own(peer), &(char){ 0 }, 1, 0);
}

TEST_F(null_callback, a_stream_that_nobody_gets_is_closed)
{
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_listener *listener;
	struct fin_addr addr;
	int fd = peer_listen(&addr, "127.0.0.1:0");

	MUST(fin_connect(loop, &addr, NULL, NULL));
	MUST(fin_connect_name(loop, fin_addr_format(&addr, text), NULL, NULL));
	run_out();
	EXPECT_TRUE(is_closed_by_us(MUST(accept(fd, NULL, NULL))));
	EXPECT_TRUE(is_closed_by_us(MUST(accept(fd, NULL, NULL))));
	MUST(fin_listener_adopt(loop, &listener, fd, NULL, NULL));
	EXPECT_TRUE(is_closed_by_us(peer_connect(&addr)));
}

TEST_F(null_callback, input_is_discarded_to_its_end)
{
	int peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");

	MUST(fin_stream_read(stream, NULL, NULL));
	MUST(send(peer, "text", 4, 0));
	close(peer);
	run_out();
	EXPECT_EQ(0, recv(fin_stream_fd(stream), &(char){ 0 }, 1, 0));
}

TEST_F(null_callback, events_are_dropped)
{
	struct fin_signal *signal;
	struct fin_timer *timer;
	struct fin_hook *hook;

	MUST(fin_timer_new(loop, &timer, NULL, NULL));
	MUST(fin_hook_new(loop, &hook, FIN_PHASE_CHECK, NULL, NULL));
	MUST(fin_signal_new(loop, &signal, SIGUSR1, NULL, NULL));
	MUST(fin_next_tick(loop, NULL, NULL));
	MUST(fin_microtask(loop, NULL, NULL));
	MUST(fin_post(loop, NULL, NULL));
	MUST(fin_resolve(loop, "127.0.0.1:80", NULL, NULL));
	fin_loop_list_alive(loop, NULL, NULL);
	fin_timer_start(timer, 0, 0);
	fin_hook_start(hook);
	raise(SIGUSR1);
	run_iterations(3);
	EXPECT_EQ(FIN_NEVER, fin_timer_due(timer));
}

TEST_F(null_callback, work_with_no_function_gives_zero)
{
	EXPECT_EQ(0, AWAIT(fin_work(loop, NULL, record, &waited)));
}

TEST_HARNESS_MAIN
