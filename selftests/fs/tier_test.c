// SPDX-License-Identifier: GPL-2.0
/* Which tier a file call takes, and the limits on inline calls. */
#include <sys/mman.h>
#include <sys/resource.h>

#include <kselftest_harness.h>

#include "cached_lookup.h"
#include "file_calls.h"
#include "tiers.h"

RIG_FIXTURE(tier);

static uint64_t inline_before;

/* Whether exactly one call has been made inline since the last time that this was asked. */
static bool was_inline(void)
{
	uint64_t count = statistics().file_calls_inline - inline_before;

	inline_before += count;
	return count == 1;
}

/* A new file is closed inline on any kernel if it has been read since it was written. */
static int make_used_file(const char *path, size_t len)
{
	int fd = make_file(path, len);
	struct stat st;

	do {
		const struct timespec times[] = { { .tv_sec = time(NULL) + 1 },
						  { .tv_nsec = UTIME_OMIT } };

		MUST(futimens(fd, times));
		MUST(fstat(fd, &st));
	} while (st.st_atime <= st.st_ctime);
	return fd;
}

TEST_F(tier, calls_on_a_cached_file_are_inline_and_start_no_thread)
{
	int fd;

	if (!is_on_disk() && fs_type() != TMPFS_MAGIC)
		SKIP(return, "needs ext4, XFS or tmpfs");
	make_used_file("file", PAGE);
	MUST(symlink("file", "link"));
	settle_times("link");
	fd = AWAIT(fin_fs_open(loop, "file", O_RDONLY, 0, record, &waited));
	EXPECT_TRUE(fd >= 0 && was_inline());
	EXPECT_TRUE(read_at(fd, PAGE, 0) == PAGE && was_inline());
	EXPECT_TRUE(read_at(fd, 2 * PAGE, FIN_POSITION) == PAGE && was_inline());
	EXPECT_TRUE(read_at(fd, PAGE, FIN_POSITION) == 0 && was_inline());
	EXPECT_TRUE(!AWAIT(fin_fs_fstat(loop, fd, record_stat, &waited)) && was_inline());
	EXPECT_TRUE(!AWAIT(fin_fs_close(loop, fd, record, &waited)) && was_inline());
	EXPECT_TRUE(!AWAIT(fin_fs_stat(loop, "link", record_stat, &waited)) && was_inline());
	EXPECT_TRUE(!AWAIT(fin_fs_lstat(loop, "link", record_stat, &waited)) && was_inline());
	EXPECT_TRUE(!AWAIT(fin_fs_access(loop, "file", R_OK, record, &waited)) && was_inline());
	EXPECT_EQ(4, AWAIT(fin_fs_readlink(loop, "link", record_contents, &waited)));
	EXPECT_TRUE(was_inline());
	EXPECT_EQ(PAGE, AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	EXPECT_TRUE(was_inline());
	EXPECT_EQ(0, count_threads("finloop") + count_threads("iou-wrk"));
}

TEST_F(tier, a_mount_that_was_met_with_no_descriptor_to_spare_is_inline_later)
{
	if (!is_on_disk() && fs_type() != TMPFS_MAGIC)
		SKIP(return, "needs ext4, XFS or tmpfs");
	make_file("file", PAGE);
	limit_fds(1);
	EXPECT_EQ(0, AWAIT(fin_fs_stat(loop, "file", record_stat, &waited)));
	limit_fds(-1);
	EXPECT_FALSE(was_inline());
	EXPECT_TRUE(!AWAIT(fin_fs_stat(loop, "file", record_stat, &waited)) && was_inline());
}

TEST_F(tier, not_even_a_write_to_memory_is_inline)
{
	int fd = own(MUST(memfd_create("file", 0)));

	EXPECT_EQ(4, AWAIT(fin_fs_write(loop, fd, "text", 4, 0, record, &waited)));
	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 30, RLIM_INFINITY }));
	EXPECT_EQ(-EFBIG, AWAIT(fin_fs_write(loop, fd, "text", 4, 1 << 30, record, &waited)));
	EXPECT_EQ(2, statistics().file_calls_on_workers);
	EXPECT_EQ(2, calls_placed());
}

TEST_F(tier, a_read_that_would_update_the_access_time_is_not_inline)
{
	const struct timespec old[] = { { .tv_sec = 1 }, { .tv_nsec = UTIME_OMIT } };
	int fd = make_used_file("file", PAGE);
	struct stat st;

	MUST(futimens(fd, old));
	EXPECT_EQ(PAGE, read_at(fd, PAGE, 0));
	MUST(fstat(fd, &st));
	if (!is_on_disk() || st.st_atime == 1)
		SKIP(return, "needs a disk that keeps access times");
	EXPECT_FALSE(was_inline());
	MUST(futimens(fd, old));
	EXPECT_EQ(PAGE, AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	EXPECT_GE(calls_placed() - statistics().file_calls_inline, 2);
}

TEST_F(tier, direct_io_is_never_inline_even_on_a_number_that_just_was)
{
	int cached = make_file("file", PAGE), number = own(dup(cached)), direct;

	if (!is_on_disk())
		SKIP(return, "needs a disk");
	direct = own(MUST(open("file", O_RDONLY | O_DIRECT)));
	MUST(fsync(cached));
	EXPECT_TRUE(read_at(number, PAGE, 0) == PAGE && was_inline());
	MUST(dup2(direct, number));
	EXPECT_TRUE(read_at(number, PAGE, 0) == PAGE && !was_inline());
	EXPECT_TRUE(read_at(number, PAGE, FIN_POSITION) == PAGE && !was_inline());
}

TEST_F(tier, a_read_of_pages_that_are_not_cached_is_not_inline)
{
	int fd = make_file("file", PAGE);

	if (!is_on_disk())
		SKIP(return, "needs a disk");
	MUST(fsync(fd));
	drop_pages(fd);
	EXPECT_TRUE(read_at(fd, PAGE, 0) == PAGE && !was_inline());
	EXPECT_TRUE(read_at(fd, PAGE, 0) == PAGE && was_inline());
}

TEST_F(tier, closing_a_deleted_file_is_not_inline)
{
	int fd;

	make_file("file", PAGE);
	fd = MUST(open("file", O_RDONLY));
	MUST(unlink("file"));
	EXPECT_EQ(0, AWAIT(fin_fs_close(loop, fd, record, &waited)));
	EXPECT_FALSE(was_inline());
}

/* On the ring its steps are a read and a close. */
TEST_F(tier, a_large_whole_file_takes_one_trip_to_a_worker_or_none)
{
	bool takes_ring = is_on_ring() && is_on_disk();

	make_file("file", sizeof(wanted) - 1);
	EXPECT_EQ(sizeof(wanted) - 1,
		  AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(takes_ring ? 2 : 0, statistics().file_calls_on_ring);
	EXPECT_EQ(takes_ring ? 0 : 1, statistics().file_calls_on_workers);
	EXPECT_EQ(0, statistics().file_calls_inline);
}

/* There are too few of them to be a batch. */
TEST_F(tier, an_iteration_copies_no_more_than_its_budget_inline)
{
	int fd = own(MUST(memfd_create("file", 0)));
	struct outcome reads = { 0 };

	MUST(ftruncate(fd, 256 << 10));
	for (int i = 0; i < 12; i++)
		MUST(fin_fs_read(loop, fd, got, 256 << 10, 0, record, &reads));
	run_iterations(1);
	EXPECT_EQ(4, reads.calls);
	RUN_UNTIL(reads.calls == 12);
	EXPECT_EQ(12, statistics().file_calls_inline);
}

static bool chain_stops;

static void read_again(void *fd, ssize_t result)
{
	if (!chain_stops)
		MUST(fin_fs_read(loop, *(int *)fd, got, 1, 0, read_again, fd));
}

TEST_F(tier, an_endless_chain_of_inline_reads_starves_no_socket)
{
	int fd = own(MUST(memfd_create("file", 0))), peer;
	struct fin_stream *stream = stream_pair(&peer, "127.0.0.1:0");
	struct sink sink = { 0 };

	MUST(fin_stream_read(stream, collect, &sink));
	read_again(&fd, 0);
	run_iterations(10);
	MUST(write(own(peer), "x", 1));
	RUN_UNTIL(sink.len);
	chain_stops = true;
	rig_close_loop();
}

TEST_F(tier, an_inline_call_can_be_cancelled_until_the_poll_and_never_calls_back_early)
{
	int fd = own(MUST(memfd_create("file", 0)));
	fin_op op;

	MUST(ftruncate(fd, PAGE));
	op = fin_fs_read(loop, fd, got, PAGE, FIN_POSITION, record, &waited);
	EXPECT_EQ(0, fin_op_cancel(loop, op));
	EXPECT_EQ(0, waited.calls);
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(-ECANCELED, waited.result);
	EXPECT_EQ(0, lseek(fd, 0, SEEK_CUR));
}

TEST_F(tier, a_read_beneath_of_a_cached_file_is_inline_even_in_a_batch)
{
	struct outcome reads = { 0 };

	if (!is_on_disk() && fs_type() != TMPFS_MAGIC)
		SKIP(return, "needs a disk or a tmpfs");
	make_used_file("file", PAGE);
	for (int i = 0; i < 64; i++)
		MUST(fin_fs_read_beneath(loop, AT_FDCWD, "file", 0, record_file, &reads));
	RUN_UNTIL(reads.calls == 64);
	EXPECT_EQ(PAGE, reads.result);
	EXPECT_EQ(64, statistics().file_calls_inline);
}

TEST_F(tier, a_read_beneath_does_not_leave_its_directory)
{
	struct outcome closed = { 0 };
	int root;

	make_file("secret", 10);
	MUST(mkdir("root", 0755));
	MUST(symlink("../secret", "root/link"));
	root = MUST(open("root", O_PATH));
	MUST(access("root/link", R_OK));
	EXPECT_EQ(-EXDEV,
		  AWAIT(fin_fs_read_beneath(loop, root, "../secret", 0, record_file, &waited)));
	MUST(fin_fs_read_beneath(loop, root, "link", 0, record_file, &waited));
	MUST(fin_fs_close(loop, root, record, &closed));
	RUN_UNTIL(closed.calls);
	EXPECT_EQ(1, waited.calls);
	EXPECT_EQ(-EXDEV, waited.result);
}

TEST_F(tier, a_try_leaves_pipes_and_descriptors_in_use_alone)
{
	int fd = make_used_file("file", PAGE), ends[2];

	MUST(pipe(ends));
	MUST(write(own(ends[1]), "x", 1));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, own(ends[0]), got, 1, FIN_POSITION));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, ends[0], got, 1, 0));
	EXPECT_TRUE(is_readable(ends[0]));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, -1, got, 1, 0));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, fd, got, (size_t)1 << 32 | 1, 0));

	fd = MUST(AWAIT(fin_fs_open(loop, "file", O_RDONLY, 0, record, &waited)));
	MUST(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited));
	EXPECT_EQ(-EAGAIN, fin_fs_try_close(loop, fd));
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(PAGE, waited.result);
	EXPECT_EQ(0, fin_fs_try_close(loop, fd));
}

/* Files that are written in one tick of the kernel have the same time. They stay open and dirty. */
static void write_two_at_one_time(void)
{
	struct stat a, b;

	do {
		int fds[2];

		unlink("a");
		unlink("b");
		fds[0] = own(creat("a", 0600));
		fds[1] = own(creat("b", 0600));
		CHECK(write(fds[0], "a", 1) == 1 && write(fds[1], "b", 1) == 1);
		CHECK(!fstat(fds[0], &a) && !fstat(fds[1], &b));
	} while (memcmp(&a.st_ctim, &b.st_ctim, sizeof(a.st_ctim)) != 0);
}

static bool is_clean(int fd)
{
	uint64_t range[2] = { 0 };
	struct {
		uint64_t cached, dirty, others[3];
	} pages;

	return !syscall(SYS_cachestat, fd, range, &pages, 0) && !pages.dirty;
}

TEST_F(tier, that_one_file_closes_at_once_says_nothing_of_another_with_its_number_and_its_time)
{
	int fd, other, result;

	if (!is_on_disk())
		SKIP(return, "needs ext4 or XFS");
	write_two_at_one_time();
	run_for(FIN_MS(25));
	MUST(file_read("a", got, PAGE));
	fd = MUST(AWAIT(fin_fs_open(loop, "a", O_RDONLY, 0, record, &waited)));
	other = own(open("b", O_RDONLY));
	MUST(dup2(other, fd));
	result = fin_fs_try_close(loop, fd);
	if (result)
		close(fd);
	/* A sync by any other process makes the close safe. */
	EXPECT_TRUE(result == -EAGAIN || is_clean(other));
}

TEST_HARNESS_MAIN
