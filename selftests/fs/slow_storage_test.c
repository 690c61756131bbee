// SPDX-License-Identifier: GPL-2.0
/*
 * The loop never waits for storage. During a call, each request to the storage is held until a
 * timer of the loop has fired. A call that makes the loop wait for one is therefore a deadlock,
 * which the FUSE server ends and reports.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "file_calls.h"
#include "gate.h"
#include "kselftest_harness.h"

#define FILE_SIZE (2 * PAGE)
/* More than an ext4 inode has room for, so that the list is in a block of its own. */
#define EXTENTS 8
/* How often a call is fast before it is slow, for a library that learns from what it sees. */
#define FAST_CALLS 20
#define WORKERS	   4
/* Every file is opened as this number, after close(2) of the last one. */
#define FD 100

typedef void (*call_fn)(void);

/* Where the call under test finds its files, and whether it first drops them from the cache. */
static const char *dir;
static bool dropping;

static const char *path_of(const char *name)
{
	static char path[64];

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	return path;
}

/* Under relatime, reading a file leaves an access time that is in the future alone. */
static void set_access_time(const char *name, time_t seconds)
{
	struct timespec times[] = { { .tv_sec = seconds }, { .tv_nsec = UTIME_OMIT } };

	MUST(utimensat(AT_FDCWD, path_of(name), times, AT_SYMLINK_NOFOLLOW));
}

static void fill_dir(const char *path)
{
	int fd;

	dir = path;
	MUST(mkdir(dir, 0755));
	pattern_fill(got, FILE_SIZE, 0);
	file_write(path_of("file"), got, FILE_SIZE);
	MUST(symlink("file", path_of("link")));
	fd = MUST(creat(path_of("fragmented"), 0644));
	for (off_t i = 0; i < EXTENTS; i++)
		CHECK(pwrite(fd, got, PAGE, 2 * i * PAGE) == PAGE);
	close(fd);
	set_access_time("file", time(NULL) + 3600);
	set_access_time("link", time(NULL) + 3600);
	set_access_time("fragmented", time(NULL) + 3600);
}

FIXTURE(slow){};

FIXTURE_VARIANT(slow)
{
	enum slow_kind kind;
};

FIXTURE_VARIANT_ADD(slow, fuse){ SLOW_FUSE };
FIXTURE_VARIANT_ADD(slow, ext4){ SLOW_EXT4 };
FIXTURE_VARIANT_ADD(slow, overlay){ SLOW_OVERLAY };

FIXTURE_SETUP(slow)
{
	SLOW_SETUP(variant->kind);
	fill_dir("tree/used");
	fill_dir("tree/unused");
	slow_fs_mount(variant->kind);
	MUST(mkdir("tmpfs", 0755));
	MUST(mount("tmpfs", "tmpfs", "tmpfs", 0, NULL));
	fill_dir("tmpfs/fast");
	fill_dir("fast");
	rig_reopen(&(struct fin_loop_opts){ .size = sizeof(struct fin_loop_opts),
					    .file_workers = WORKERS });
}

FIXTURE_TEARDOWN(slow)
{
	MUST(umount2("tmpfs", MNT_DETACH));
	unmount_and_tear_down();
}

static void drop_if_asked(int fd)
{
	if (!dropping)
		return;
	MUST(fsync(fd));
	drop_pages(fd);
	slow_fs_drop_metadata();
}

static int open_file(const char *name, int flags)
{
	int fd = MUST(open(path_of(name), flags | O_CLOEXEC, 0644));

	CHECK(fcntl(fd, F_DUPFD_CLOEXEC, FD) == FD);
	close(fd);
	drop_if_asked(FD);
	return FD;
}

/* It looks the file up only to drop it, so that otherwise the name may be new to the kernel. */
static const char *file_path(const char *name)
{
	if (dropping)
		close(open_file("file", O_RDONLY));
	return path_of(name);
}

/* Returns false, after saying when, if the loop has waited. */
static bool repeat(call_fn call, int count, const char *where, bool drop)
{
	dir = where;
	dropping = drop;
	/* The loop trusts what it knows of a descriptor for this long, even after a close(2). */
	usleep(100);
	while (count-- && !gate->timed_out)
		call();
	if (gate->timed_out)
		fprintf(stderr, "# The loop waited for FUSE opcode %u, in %s%s.\n", gate->timed_out,
			where, drop ? " with its pages dropped" : "");
	return !gate->timed_out;
}

/* Each slow call comes right after fast ones, which had the same descriptor number. */
static bool never_waits(call_fn call)
{
	return repeat(call, FAST_CALLS, "tmpfs/fast", false) &&
	       repeat(call, 1, "slow/used", true) && repeat(call, FAST_CALLS, "fast", false) &&
	       repeat(call, 1, "slow/used", true) && repeat(call, FAST_CALLS, "slow/used", false) &&
	       repeat(call, 1, "slow/used", true) && repeat(call, FAST_CALLS, "slow/used", false) &&
	       repeat(call, 1, "slow/unused", false);
}

/*
 * The body is one call, with its preparation and the check of its result. Every call reaches the
 * FUSE server. With @reaches_disk it must do so through ext4 too, or the test would show nothing.
 */
#define TEST_CALL(name, reaches_disk)                             \
	static void call_##name(void);                            \
	TEST_F(slow, name##_delays_no_timer)                      \
	{                                                         \
		ASSERT_TRUE(never_waits(call_##name));            \
		if ((reaches_disk) || variant->kind == SLOW_FUSE) \
			EXPECT_TRUE(gate->held > 0);              \
	}                                                         \
	static void call_##name(void)

static void record_size(void *outcome, const struct statx *st, int error)
{
	record(outcome, error ?: (ssize_t)st->stx_size);
}

/* Also spoils the buffer, so that the next call has to fill it again. */
static bool has_read(ssize_t result, size_t len)
{
	bool matches = result == (ssize_t)len && pattern_matches(got, len, 0);

	memset(got, 0, FILE_SIZE);
	return matches;
}

TEST_CALL(open, true)
{
	const char *path = file_path("file");

	close(MUST(GATED(fin_fs_open(loop, path, O_RDONLY, 0, record, &waited))));
}

TEST_CALL(open_for_writing, true)
{
	const char *path = file_path("file");

	close(MUST(GATED(fin_fs_open(loop, path, O_RDWR, 0, record, &waited))));
}

TEST_CALL(open_beneath, true)
{
	const char *path = file_path("link");
	int top = MUST(open(".", O_PATH | O_CLOEXEC));

	close(MUST(GATED(fin_fs_open_beneath(loop, top, path, O_RDONLY, 0, record, &waited))));
	close(top);
}

TEST_CALL(close, false)
{
	int fd = open_file("file", O_RDONLY);

	CHECK(!GATED(fin_fs_close(loop, fd, record, &waited)));
}

/*
 * The descriptor is read-only, so its flags give no hint that closing it frees blocks. A kernel
 * worker releases a file after it has reported the close, so the gate may see nothing of that.
 */
TEST_CALL(last_close_of_a_deleted_file, false)
{
	int fd;

	file_write(path_of("deleted"), got, FILE_SIZE);
	fd = open_file("deleted", O_RDONLY);
	MUST(unlink(path_of("deleted")));
	drop_if_asked(fd);
	CHECK(!GATED(fin_fs_close(loop, fd, record, &waited)));
}

/* ext4 allocates the blocks of a file that was truncated and written when it is closed. */
TEST_CALL(last_close_of_a_written_file, false)
{
	int fd = open_file("file", O_WRONLY);

	MUST(ftruncate(fd, 0));
	if (dropping)
		slow_fs_drop_metadata();
	CHECK(write(fd, got, FILE_SIZE) == FILE_SIZE);
	CHECK(!GATED(fin_fs_close(loop, fd, record, &waited)));
}

TEST_CALL(read, true)
{
	int fd = open_file("file", O_RDONLY);

	CHECK(has_read(GATED(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited)), PAGE));
	close(fd);
}

/* The pages are cached, but to store the time ext4 has to read the inode's block. */
TEST_CALL(read_that_updates_the_access_time, false)
{
	int fd = open_file("file", O_RDONLY);

	CHECK(has_read(pread(fd, got, PAGE, 0), PAGE));
	set_access_time("file", 1);
	if (dropping)
		slow_fs_drop_metadata();
	CHECK(has_read(GATED(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited)), PAGE));
	close(fd);
}

/* To start reading the data, ext4 first has to read the list of extents. */
TEST_CALL(read_of_a_fragmented_file, true)
{
	int fd = open_file("fragmented", O_RDONLY);

	CHECK(has_read(GATED(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited)), PAGE));
	close(fd);
}

TEST_CALL(readv, true)
{
	struct iovec iov[] = { { got, PAGE }, { got + PAGE, PAGE } };
	int fd = open_file("file", O_RDONLY);

	CHECK(has_read(GATED(fin_fs_readv(loop, fd, iov, 2, FIN_POSITION, record, &waited)),
		       FILE_SIZE));
	close(fd);
}

/* Even with its pages cached, it goes to the disk. tmpfs refuses the flag before Linux 6.6. */
static int open_direct(const char *name)
{
	int fd = open_file(name, O_RDWR);

	CHECK(has_read(pread(fd, got, PAGE, 0), PAGE));
	if (dropping)
		slow_fs_drop_metadata();
	CHECK(!fcntl(fd, F_SETFL, O_DIRECT) || strncmp(dir, "slow", 4) != 0);
	return fd;
}

TEST_CALL(direct_read, true)
{
	int fd = open_direct("fragmented");

	CHECK(has_read(GATED(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited)), PAGE));
	CHECK(has_read(GATED(fin_fs_read(loop, fd, got, PAGE, FIN_POSITION, record, &waited)),
		       PAGE));
	close(fd);
}

TEST_CALL(direct_write, true)
{
	int fd = open_direct("fragmented");

	pattern_fill(got, PAGE, 0);
	CHECK(GATED(fin_fs_write(loop, fd, got, PAGE, 0, record, &waited)) == PAGE);
	CHECK(GATED(fin_fs_write(loop, fd, got, PAGE, FIN_POSITION, record, &waited)) == PAGE);
	close(fd);
}

/* Writing part of a page that is not cached has to read the rest of it. */
TEST_CALL(write, true)
{
	int fd = open_file("file", O_RDWR);

	CHECK(GATED(fin_fs_write(loop, fd, "new", 3, 1, record, &waited)) == 3);
	close(fd);
}

TEST_CALL(fsync, true)
{
	int fd = open_file("file", O_RDWR);

	CHECK(write(fd, got, PAGE) == PAGE);
	CHECK(!GATED(fin_fs_fsync(loop, fd, record, &waited)));
	close(fd);
}

TEST_CALL(stat, true)
{
	const char *path = file_path("file");

	CHECK(GATED(fin_fs_stat(loop, path, record_size, &waited)) == FILE_SIZE);
}

TEST_CALL(lstat, true)
{
	const char *path = file_path("link");

	CHECK(GATED(fin_fs_lstat(loop, path, record_size, &waited)) == strlen("file"));
}

TEST_CALL(fstat, false)
{
	int fd = open_file("file", O_RDONLY);

	CHECK(GATED(fin_fs_fstat(loop, fd, record_size, &waited)) == FILE_SIZE);
	close(fd);
}

TEST_CALL(access, true)
{
	const char *path = file_path("file");

	CHECK(!GATED(fin_fs_access(loop, path, R_OK, record, &waited)));
}

TEST_CALL(readlink, true)
{
	const char *path = file_path("link");

	CHECK(GATED(fin_fs_readlink(loop, path, record_contents, &waited)) == strlen("file"));
	CHECK(!memcmp(got, "file", strlen("file")));
}

TEST_CALL(read_file, true)
{
	const char *path = file_path("file");

	CHECK(has_read(GATED(fin_fs_read_file(loop, path, 0, record_contents, &waited)),
		       FILE_SIZE));
}

TEST_CALL(read_beneath, true)
{
	const char *path = file_path("file");

	CHECK(has_read(GATED(fin_fs_read_beneath(loop, AT_FDCWD, path, 0, record_file, &waited)),
		       FILE_SIZE));
}

/* The loop does not run during the tries, so none may reach the storage at all. */
TEST_CALL(tries, true)
{
	const char *path = file_path("file");
	int fd = open_file("file", O_RDONLY), opened;
	struct statx st;
	ssize_t len;

	shut_gate();
	fin_fs_try_stat(loop, AT_FDCWD, path, 0, &st);
	fin_fs_try_access(loop, AT_FDCWD, path, R_OK);
	opened = fin_fs_try_open(loop, AT_FDCWD, path, O_RDONLY);
	len = fin_fs_try_read(loop, fd, got, PAGE, 0);
	if (len == -EAGAIN)
		len = AWAIT(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited));
	CHECK(has_read(len, PAGE));
	if (open_gate(fin_fs_try_close(loop, fd)) == -EAGAIN)
		close(fd);
	if (opened >= 0)
		close(opened);
}

static void close_stream(struct fin_stream *stream)
{
	struct outcome closed = { 0 };

	fin_on_close(stream, count_call, &closed);
	fin_close(stream);
	RUN_UNTIL(closed.calls);
	POLL_UNTIL(fcntl(FD, F_GETFD) < 0);
}

TEST_CALL(reading_a_stream_on_a_file, true)
{
	int fd = open_file("file", O_RDONLY);
	struct sink sink = { .pattern = true };
	struct fin_stream *stream;

	shut_gate();
	MUST(fin_stream_adopt(loop, &stream, fd));
	MUST(fin_stream_read(stream, collect, &sink));
	RUN_UNTIL(sink.ends);
	close_stream(stream);
	open_gate(0);
	CHECK(!sink.end && sink.len == FILE_SIZE);
}

TEST_CALL(writing_a_stream_on_a_file, true)
{
	int fd = open_file("file", O_WRONLY);
	struct fin_stream *stream;

	shut_gate();
	MUST(fin_stream_adopt(loop, &stream, fd));
	CHECK(AWAIT(fin_stream_write(stream, "new", 3, record, &waited)) == 3);
	close_stream(stream);
	open_gate(0);
}

TEST_CALL(send_file, true)
{
	int fd = open_file("file", O_RDONLY), peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");

	CHECK(GATED(fin_stream_send_file(stream, fd, 0, FILE_SIZE, record, &waited)) == FILE_SIZE);
	CHECK(has_read(recv(peer, got, FILE_SIZE, MSG_WAITALL), FILE_SIZE));
	close(fd);
	close_stream(stream);
	close(peer);
}

/* The FUSE server cannot list a directory, though it holds that request like any other. */
static void count_ready(void *outcome, const struct fin_change *change)
{
	CHECK(!change->error || change->error == -ENOSYS);
	if (change->kind == FIN_CHANGE_READY)
		count_call(outcome);
}

TEST_F(slow, monitoring_a_tree_never_waits)
{
	struct outcome ready = { 0 }, closed = { 0 };
	struct fin_monitor *monitor;

	slow_fs_drop_metadata();
	shut_gate();
	MUST(fin_monitor_new(loop, &monitor, "slow", FIN_MONITOR_TREE, count_ready, &ready));
	RUN_UNTIL(ready.calls);
	fin_on_close(monitor, count_call, &closed);
	fin_close(monitor);
	RUN_UNTIL(closed.calls);
	open_gate(0);
	EXPECT_TRUE(gate->held && !gate->timed_out);
}

/* Nothing lets them pass, so the copies are held until the read has ended. */
TEST_F(slow, a_small_read_ends_while_as_many_copies_as_workers_are_held)
{
	struct outcome copied = { 0 };
	char to[16];
	int fd;

	dir = "fast";
	dropping = true;
	fd = own(open_file("file", O_RDONLY));
	gate->shut = true;
	for (int i = 0; i < WORKERS; i++) {
		snprintf(to, sizeof(to), "copy-%d", i);
		MUST(fin_fs_copy(loop, "slow/unused/file", to, 0, record, &copied));
	}
	POLL_UNTIL(gate->held);
	EXPECT_TRUE(has_read(AWAIT(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited)), PAGE));
	EXPECT_TRUE(!gate->timed_out);
	EXPECT_EQ(0, copied.calls);
	gate->shut = false;
	RUN_UNTIL(copied.calls == WORKERS);
	EXPECT_EQ(FILE_SIZE, copied.result);
}

TEST_HARNESS_MAIN
