// SPDX-License-Identifier: GPL-2.0
/* Logs on outputs other than regular files. */
#include <sys/ioctl.h>
#include <termios.h>

#include <kselftest_harness.h>

#include "mounts.h"
#include "rig.h"

FILE_FIXTURE(output);

static char pattern[256 << 10];

static struct fin_log *adopt(int fd)
{
	struct fin_log *log;

	MUST(fin_log_new(loop, &log, NULL));
	MUST(fin_log_adopt(log, MUST(fd)));
	return log;
}

static const char *path_of(const char *dir, int fd)
{
	static char path[64];

	snprintf(path, sizeof(path), "%s/%d", dir, fd);
	return path;
}

static int flush(struct fin_log *log)
{
	return (int)AWAIT(fin_log_flush(log, true, record, &waited));
}

/* Open @path, and log one line there. */
static int log_line(const char *path)
{
	struct fin_log *log;
	int err;

	MUST(fin_log_new(loop, &log, NULL));
	err = (int)AWAIT(fin_log_open(log, path, record, &waited));
	MUST(fin_log_write(log, "line\n", 5));
	return err ?: flush(log);
}

static bool reads(int fd, const char *text)
{
	char buf[64];

	return is_readable(fd) && read(fd, buf, sizeof(buf)) == strlen(text) &&
	       !memcmp(buf, text, strlen(text));
}

static size_t read_pattern(int fd, size_t *offset)
{
	char buf[4096];
	ssize_t len = is_readable(fd) ? MUST(read(fd, buf, sizeof(buf))) : 0;

	CHECK(pattern_matches(buf, len, *offset));
	return *offset += len;
}

/* Returns false on a machine without pseudoterminals. */
static bool open_terminal(int *master, int *slave)
{
	struct termios modes;

	*master = posix_openpt(O_RDWR | O_NOCTTY);
	if (*master < 0)
		return false;
	MUST(unlockpt(own(*master)));
	*slave = own(ioctl(*master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
	MUST(tcgetattr(*slave, &modes));
	cfmakeraw(&modes);
	MUST(tcsetattr(*slave, TCSANOW, &modes));
	return true;
}

static bool is_writable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, 0) > 0;
}

/* While the reader stalls, the loop sleeps and makes file calls. Afterwards all bytes arrive. */
static void stall_and_resume(int writer, int reader, bool stopped)
{
	int flags = fcntl(writer, F_GETFL);
	struct outcome flushed = { 0 };
	struct fin_log *log;
	size_t offset = 0;

	rig_reopen(FIN_OPTS(fin_loop_opts, .file_workers = 1, .kernel_workers = 1));
	log = adopt(dup(writer));
	pattern_fill(pattern, sizeof(pattern), 0);
	for (size_t at = 0; at < sizeof(pattern); at += 1024)
		MUST(fin_log_write(log, pattern + at, 1024));
	fin_log_flush(log, true, record, &flushed);
	POLL_UNTIL(!is_writable(writer));
	CHECK(iterations_during(FIN_MS(20)) < 100);
	MUST(AWAIT(fin_fs_chmod(loop, ".", 0755, record, &waited)));
	CHECK(!flushed.calls);
	CHECK(fcntl(writer, F_GETFL) == flags);

	if (stopped)
		MUST(tcflow(writer, TCOON));
	POLL_UNTIL(read_pattern(reader, &offset) == sizeof(pattern));
	RUN_UNTIL(flushed.calls);
	CHECK(!flushed.result);
}

TEST_F(output, an_unread_terminal_does_not_block_the_loop)
{
	int master, slave;

	if (!open_terminal(&master, &slave))
		SKIP(return, "no pseudoterminals");
	stall_and_resume(slave, master, false);
}

TEST_F(output, a_stopped_terminal_does_not_block_the_loop)
{
	int master, slave;

	if (!open_terminal(&master, &slave))
		SKIP(return, "no pseudoterminals");
	MUST(tcflow(slave, TCOOFF));
	stall_and_resume(slave, master, true);
}

TEST_F(output, a_full_pipe_does_not_block_the_loop)
{
	int fds[2];

	MUST(pipe(fds));
	MUST(fcntl(fds[1], F_SETPIPE_SZ, 4096));
	stall_and_resume(own(fds[1]), own(fds[0]), false);
}

TEST_F(output, a_full_nonblocking_socket_is_waited_for)
{
	int fds[2];

	MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
	MUST(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){ 8192 }, sizeof(int)));
	stall_and_resume(own(fds[1]), own(fds[0]), false);
}

TEST_F(output, a_socket_is_opened_by_any_name_of_its_descriptor)
{
	int fds[2];

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	MUST(symlink(path_of("/proc/self/fd", own(fds[1])), "link"));
	MUST(symlink("link", "access.log"));
	EXPECT_EQ(0, log_line(path_of("/proc/self/fd", fds[1])));
	EXPECT_EQ(0, log_line(path_of("/dev/fd", fds[1])));
	EXPECT_EQ(0, log_line("./access.log"));
	EXPECT_TRUE(reads(own(fds[0]), "line\nline\nline\n"));
}

TEST_F(output, a_pipe_that_may_not_be_reopened_is_used_as_it_is)
{
	int fds[2];

	rig_close_loop();
	MUST(pipe(fds));
	MUST(fchmod(own(fds[1]), 0));
	if (!MUST(fork())) {
		become_nobody();
		rig_reopen(NULL);
		CHECK(log_line(path_of("/proc/self/fd", fds[0])) == -EACCES);
		MUST(log_line(path_of("/proc/self/fd", fds[1])));
		rig_close_loop();
		_exit(0);
	}
	EXPECT_EQ(0, exit_status(-1));
	EXPECT_TRUE(reads(own(fds[0]), "line\n"));
}

TEST_F(output, each_record_is_a_datagram_and_one_too_large_is_lost_alone)
{
	struct fin_log *log;
	int fds[2];

	MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
	MUST(setsockopt(fds[1], SOL_SOCKET, SO_SNDBUF, &(int){ 8192 }, sizeof(int)));
	log = adopt(fds[1]);
	MUST(fin_log_write(log, "one", 3));
	MUST(fin_log_write(log, pattern, 30000));
	MUST(fin_log_write(log, "two", 3));
	EXPECT_EQ(-EMSGSIZE, flush(log));
	EXPECT_TRUE(reads(own(fds[0]), "one"));
	EXPECT_TRUE(reads(fds[0], "two"));
}

TEST_F(output, a_socket_without_a_peer_gives_an_error_and_no_signal)
{
	int fds[2];

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	close(fds[0]);
	EXPECT_EQ(-EPIPE, log_line(path_of("/dev/fd", own(fds[1]))));
}

TEST_F(output, a_device_takes_records_or_gives_its_error)
{
	EXPECT_EQ(0, log_line("/dev/null"));
	EXPECT_EQ(-ENOSPC, log_line("/dev/full"));
}

TEST_F(output, the_next_reader_of_a_fifo_gets_the_rest_of_a_torn_record)
{
	struct fin_log *log;
	size_t offset = 0;
	int reader;

	MUST(mkfifo("fifo", 0600));
	reader = MUST(open("fifo", O_RDONLY | O_NONBLOCK));
	MUST(fcntl(reader, F_SETPIPE_SZ, 4096));
	log = adopt(open("fifo", O_WRONLY));
	pattern_fill(pattern, sizeof(pattern), 0);
	MUST(fin_log_write(log, pattern, sizeof(pattern) - 10));
	POLL_UNTIL(is_readable(reader));
	close(reader);
	EXPECT_EQ(-EPIPE, flush(log));

	reader = own(open("fifo", O_RDONLY | O_NONBLOCK));
	MUST(fin_log_write(log, pattern + sizeof(pattern) - 10, 10));
	POLL_UNTIL(read_pattern(reader, &offset) == sizeof(pattern));
	EXPECT_EQ(0, flush(log));
}

TEST_F(output, a_regular_file_is_left_without_o_nonblock)
{
	int next_fd = MUST(dup(STDERR_FILENO));

	close(next_fd);
	MUST(log_line("log"));
	EXPECT_EQ(O_APPEND, fcntl(next_fd, F_GETFL) & (O_APPEND | O_NONBLOCK));
}

TEST_F(output, a_link_that_the_kernel_will_not_follow_names_no_descriptor)
{
	if (!mount_tmpfs("disk", MS_NOSYMFOLLOW, NULL))
		SKIP(return, "cannot mount");
	MUST(symlink(path_of("/proc/self/fd", own(creat("private", 0600))), "disk/log"));
	EXPECT_EQ(-ELOOP, log_line("disk/log"));
	EXPECT_TRUE(file_holds("private", ""));
	unmount("disk");
}

TEST_HARNESS_MAIN
