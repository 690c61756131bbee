// SPDX-License-Identifier: GPL-2.0
/* Open, read, write, fsync and close. */
#include <limits.h>
#include <sys/stat.h>

#include <kselftest_harness.h>

#include "rig.h"

FILE_FIXTURE(file);

static bool files_are_on_workers(void)
{
	return rig_loop_flags || !strcmp(fin_loop_engine(loop), "epoll");
}

static int open_file(const char *path, int flags)
{
	return AWAIT(fin_fs_open(loop, path, flags, 0640, record, &waited));
}

static ssize_t read_at(int fd, void *buf, size_t len, int64_t offset)
{
	return AWAIT(fin_fs_read(loop, fd, buf, len, offset, record, &waited));
}

static ssize_t write_at(int fd, const char *text, int64_t offset)
{
	return AWAIT(fin_fs_write(loop, fd, text, strlen(text), offset, record, &waited));
}

TEST_F(file, what_is_written_can_be_read_back)
{
	int fd = open_file("new", O_RDWR | O_CREAT | O_EXCL);
	char buf[16] = { 0 };
	struct stat st;

	ASSERT_EQ(0, fstat(fd, &st));
	EXPECT_EQ(0640 & ~umask(0), st.st_mode & 0777);
	EXPECT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
	EXPECT_EQ(5, write_at(fd, "hello", FIN_POSITION));
	EXPECT_EQ(6, write_at(fd, " world", FIN_POSITION));
	EXPECT_EQ(1, write_at(fd, "W", 6));
	EXPECT_EQ(0, AWAIT(fin_fs_fsync(loop, fd, record, &waited)));
	EXPECT_EQ(0, read_at(fd, buf, sizeof(buf), FIN_POSITION));
	EXPECT_EQ(10, read_at(fd, buf, sizeof(buf), 1));
	EXPECT_STREQ("ello World", buf);
	EXPECT_EQ(0, AWAIT(fin_fs_close(loop, fd, record, &waited)));
}

TEST_F(file, errors_are_those_of_the_system_calls)
{
	static char long_path[PATH_MAX + 1];
	int dir = own(open_file(".", O_RDONLY));
	char byte;

	memset(long_path, 'x', PATH_MAX);
	EXPECT_EQ(-ENOENT, open_file("missing", O_RDONLY));
	EXPECT_EQ(-ENOENT, open_file("", O_RDONLY));
	EXPECT_EQ(-ENAMETOOLONG, open_file(long_path, O_RDONLY));
	EXPECT_EQ(-EISDIR, read_at(dir, &byte, 1, 0));
	EXPECT_EQ(-EBADF, write_at(dir, "x", 0));
	EXPECT_EQ(-EBADF, read_at(-1, &byte, 1, 0));
	EXPECT_EQ(-EBADF, read_at(INT_MAX, &byte, 1, 0));
	EXPECT_EQ(-EBADF, AWAIT(fin_fs_close(loop, -1, record, &waited)));
	EXPECT_EQ(-ENOSPC, write_at(own(open_file("/dev/full", O_WRONLY)), "x", FIN_POSITION));
}

TEST_F(file, the_path_is_copied)
{
	char path[] = "/dev/null";
	fin_op op = fin_fs_open(loop, path, O_RDONLY, 0, record, &waited);

	path[1] = 'X';
	EXPECT_GE(own(AWAIT(op)), 0);
}

TEST_F(file, appends_go_to_the_end)
{
	char buf[16];
	int fd;

	file_write("log", "one ", 4);
	fd = own(open_file("log", O_WRONLY | O_APPEND));
	EXPECT_EQ(3, write_at(fd, "two", FIN_POSITION));
	file_read("log", buf, sizeof(buf));
	EXPECT_STREQ("one two", buf);
}

static void drain_pipe(int fd, size_t *offset)
{
	char buf[4096];
	ssize_t len = is_readable(fd) ? read(fd, buf, sizeof(buf)) : 0;

	CHECK(pattern_matches(buf, len, *offset));
	*offset += len;
}

TEST_F(file, a_pipe_behaves_the_same_blocking_or_not)
{
	static char large[1 << 20];

	pattern_fill(large, sizeof(large), 0);
	for (int flags = 0; flags <= O_NONBLOCK; flags += O_NONBLOCK) {
		size_t drained = 0;
		char buf[16];
		int fds[2];
		fin_op op;

		MUST(pipe2(fds, flags));
		op = fin_fs_read(loop, own(fds[0]), buf, sizeof(buf), FIN_POSITION, record,
				 &waited);
		run_iterations(3);
		ASSERT_EQ(0, waited.calls);
		ASSERT_EQ(2, write(own(fds[1]), "ab", 2));
		EXPECT_EQ(2, AWAIT(op));

		fin_fs_write(loop, fds[1], large, sizeof(large), FIN_POSITION, record, &waited);
		POLL_UNTIL(
			(drain_pipe(fds[0], &drained), waited.calls && drained == sizeof(large)));
		EXPECT_EQ(sizeof(large), waited.result);
		waited.calls = 0;
	}
}

TEST_F(file, a_write_to_a_closed_pipe_gives_epipe_and_no_signal)
{
	static char large[1 << 20];
	int fds[2];
	fin_op op;

	MUST(pipe(fds));
	op = fin_fs_write(loop, own(fds[1]), large, sizeof(large), FIN_POSITION, record, &waited);
	POLL_UNTIL(is_readable(fds[0]));
	close(fds[0]);
	EXPECT_GT(AWAIT(op), 0);
	EXPECT_LT(waited.result, sizeof(large));
	EXPECT_EQ(-EPIPE, write_at(fds[1], "x", FIN_POSITION));
}

TEST_F(file, a_fifo_is_read_as_cat_reads_it_when_the_writer_comes_late)
{
	char buf[8] = { 0 };
	int fd, writer;
	fin_op op;

	MUST(mkfifo("fifo", 0600));
	fd = own(open_file("fifo", O_RDONLY));
	op = fin_fs_read(loop, fd, buf, sizeof(buf), FIN_POSITION, record, &waited);
	run_for(FIN_MS(20));
	ASSERT_EQ(0, waited.calls);
	writer = MUST(open("fifo", O_WRONLY));
	ASSERT_EQ(4, write(writer, "late", 4));
	close(writer);
	EXPECT_EQ(4, AWAIT(op));
	EXPECT_EQ(0, read_at(fd, buf, sizeof(buf), FIN_POSITION));
}

TEST_F(file, a_close_waits_for_operations_that_name_the_descriptor)
{
	struct outcome read = { 0 }, closed = { 0 };
	int fds[2];
	char byte;

	MUST(pipe(fds));
	fin_fs_read(loop, fds[0], &byte, 1, FIN_POSITION, record, &read);
	fin_op_cancel(loop, fin_fs_close(loop, fds[0], record, &closed));
	run_iterations(3);
	EXPECT_EQ(0, fcntl(fds[0], F_GETFD));
	EXPECT_EQ(-EBADF, fin_fs_read(loop, fds[0], &byte, 1, FIN_POSITION, NULL, NULL));
	EXPECT_EQ(-EBADF, fin_fs_close(loop, fds[0], NULL, NULL));

	ASSERT_EQ(1, write(own(fds[1]), "x", 1));
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(1, read.result);
	EXPECT_EQ(0, closed.result);
}

static void close_if_opened(void *outcome, ssize_t fd)
{
	if (fd >= 0)
		MUST(fin_fs_close(loop, (int)fd, NULL, NULL));
	else
		CHECK(fd == -ECANCELED);
	count_call((struct outcome *)outcome + (fd >= 0));
}

TEST_F(file, cancels_that_race_opens_lose_no_descriptor)
{
	struct outcome outcomes[2] = { 0 };
	int fds = count_fds(), i;

	for (i = 0; i < rounds(10000) || !outcomes[0].calls || !outcomes[1].calls; i++) {
		/* Creating goes to a kernel worker, so the race is a real one. */
		fin_op op = MUST(fin_fs_open(loop, "raced", O_RDONLY | O_CREAT, 0600,
					     close_if_opened, outcomes));

		run_iterations(random_below(3));
		if (i % 100 == 0)
			fin_loop_run(loop, FIN_RUN_DEFAULT);
		else if (i % 10 == 0)
			usleep(random_below(100));
		fin_op_cancel(loop, op);
	}
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(i, outcomes[0].calls + outcomes[1].calls);
	EXPECT_EQ(fds, count_fds());
}

TEST_F(file, an_open_that_completes_during_shutdown_can_still_be_closed)
{
	struct outcome outcomes[2] = { 0 };

	/* More than one iteration dispatches. */
	for (int i = 0; i < 1100; i++)
		MUST(fin_fs_open(loop, ".", O_RDONLY, 0, close_if_opened, outcomes));
	run_iterations(1);
	rig_close_loop();
	EXPECT_EQ(1100, outcomes[0].calls + outcomes[1].calls);
}

/* The kernel looks for writers before it looks at the format, so there is no need to fork. */
TEST_F_TIMEOUT(file, a_program_can_be_executed_as_soon_as_it_is_closed, 200)
{
	char *const argv[] = { "./program", NULL };

	for (int i = 0; i < rounds(10000); i++) {
		int fd = AWAIT(
			fin_fs_open(loop, argv[0], O_WRONLY | O_CREAT, 0700, record, &waited));

		MUST(fin_fs_write(loop, fd, "no format", 9, 0, NULL, NULL));
		MUST(AWAIT(fin_fs_close(loop, fd, record, &waited)));
		execv(argv[0], argv);
		ASSERT_EQ(ENOEXEC, errno);
	}
}

TEST_F(file, dropped_privileges_hold_for_the_ring_and_its_workers)
{
	pid_t pid;

	file_write("secret", "x", 1);
	MUST(chmod("secret", 0));
	pid = MUST(fork());
	if (!pid) {
		static struct fin_loop *volatile parents;

		parents = loop;
		loop = NULL;
		rig_reopen(NULL);
		/* Starts a kernel worker, while we may still be root. */
		MUST(open_file("public", O_RDONLY | O_CREAT));
		become_nobody();
		CHECK(open_file("secret", O_RDONLY) == -EACCES);
		CHECK(open_file("secret", O_WRONLY | O_TRUNC) == -EACCES);
		rig_close_loop();
		_exit(!parents);
	}
	EXPECT_EQ(0, exit_status(pid));
}

TEST_F(file, a_storm_of_writes_and_syncs_keeps_to_the_cap_on_kernel_workers)
{
	struct outcome done = { 0 };
	static char page[4096];
	int most = 0;

	rig_reopen(FIN_OPTS(fin_loop_opts, .kernel_workers = 2, .file_workers = 2));
	for (int i = 0; i < 100; i++) {
		char name[16];
		int fd;

		snprintf(name, sizeof(name), "%d", i);
		fd = own(open(name, O_WRONLY | O_CREAT, 0600));
		fin_fs_write(loop, fd, page, sizeof(page), 0, record, &done);
		fin_fs_fsync(loop, fd, record, &done);
	}
	while (done.calls < 200) {
		int workers;

		fin_loop_run(loop, FIN_RUN_ONCE);
		workers = count_threads(files_are_on_workers() ? "finloop-file" : "iou-wrk");
		most = workers > most ? workers : most;
	}
	EXPECT_GE(most, 1);
	EXPECT_LE(most, 2);
}

TEST_F(file, a_write_to_a_blocking_descriptor_stays_one_message)
{
	static char large[10000];
	const struct iovec iov[] = { { "ab", 2 }, { "cde", 3 } };
	int fds[2], fifo;

	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds));
	EXPECT_EQ(5,
		  AWAIT(fin_fs_writev(loop, own(fds[0]), iov, 2, FIN_POSITION, record, &waited)));
	EXPECT_EQ(5, read(own(fds[1]), large, sizeof(large)));
	MUST(AWAIT(
		fin_fs_write(loop, fds[0], large, sizeof(large), FIN_POSITION, record, &waited)));
	EXPECT_EQ(sizeof(large), read(fds[1], large, sizeof(large)));

	MUST(mkfifo("fifo", 0600));
	fifo = own(open("fifo", O_RDWR));
	for (int i = 0; i < 2; i++)
		fin_fs_writev(loop, fifo, iov, 2, FIN_POSITION, NULL, NULL);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(10, read(fifo, large, sizeof(large)));
	EXPECT_STREQ("abcdeabcde", large);
}

TEST_F(file, a_vector_goes_on_after_a_short_write)
{
	static char pattern[300000];
	const struct iovec iov[] = { { pattern, 100001 }, { pattern + 100001, 199999 } };
	struct sink sink = { .pattern = true };
	struct fin_stream *reader;
	int fds[2];

	pattern_fill(pattern, sizeof(pattern), 0);
	MUST(pipe2(fds, O_NONBLOCK));
	MUST(fin_stream_adopt(loop, &reader, fds[0]));
	MUST(fin_stream_read(reader, collect, &sink));
	EXPECT_EQ(sizeof(pattern),
		  AWAIT(fin_fs_writev(loop, own(fds[1]), iov, 2, FIN_POSITION, record, &waited)));
	RUN_UNTIL(sink.len == sizeof(pattern));
}

TEST_HARNESS_MAIN
