// SPDX-License-Identifier: GPL-2.0
/* Which tier a file call takes, and that each gives the result of the plain system call. */
#include <limits.h>
#include <linux/magic.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <kselftest_harness.h>

#include "rig.h"

#define PAGE	 4096
#define FILE_LEN (16 * PAGE + 100)

FILE_FIXTURE(parity);
RIG_FIXTURE(tier);

static char wanted[1 << 20], got[1 << 20] __attribute__((aligned(PAGE)));
static struct statx got_stat;

static void record_stat(void *outcome, const struct statx *st, int error)
{
	if (st)
		got_stat = *st;
	record(outcome, error);
}

static void record_contents(void *outcome, const char *data, ssize_t len)
{
	if (data)
		memcpy(got, data, len + 1);
	record(outcome, len);
}

static void record_file(void *outcome, const struct statx *st, const char *data, ssize_t len)
{
	CHECK(!st == (len < 0));
	if (st)
		got_stat = *st;
	record_contents(outcome, data, len);
}

static ssize_t plain(ssize_t result)
{
	return result < 0 ? -errno : result;
}

static struct fin_loop_stats figures(void)
{
	struct fin_loop_stats stats = { .size = sizeof(stats) };

	fin_loop_get_stats(loop, &stats);
	return stats;
}

static uint64_t inline_before;

/* Whether exactly one call has been made inline since the last time that this was asked. */
static bool was_inline(void)
{
	uint64_t count = figures().file_calls_inline - inline_before;

	inline_before += count;
	return count == 1;
}

static long fs_type(void)
{
	struct statfs fs;

	MUST(statfs(".", &fs));
	return fs.f_type;
}

static bool is_on_disk(void)
{
	return fs_type() == EXT4_SUPER_MAGIC || fs_type() == XFS_SUPER_MAGIC;
}

/* Give it an access time that no read will change. */
static void settle_times(const char *path)
{
	const struct timespec times[] = { { .tv_sec = time(NULL) + 3600 },
					  { .tv_nsec = UTIME_OMIT } };

	MUST(utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW));
}

static int make_file(const char *path, size_t len)
{
	pattern_fill(wanted, len, 0);
	file_write(path, wanted, len);
	settle_times(path);
	return own(MUST(open(path, O_RDWR)));
}

static void drop_pages(int fd, off_t from)
{
	MUST(fsync(fd));
	CHECK(!posix_fadvise(fd, from, 0, POSIX_FADV_DONTNEED));
}

static ssize_t read_at(int fd, size_t len, int64_t offset)
{
	return AWAIT(fin_fs_read(loop, fd, got, len, offset, record, &waited));
}

static const char *const paths[] = {
	"file",	     "empty",	"dir",	"link",	 "long-link", "dangling",
	"loop",	     "missing", "",	"file/", "file/x",    "dir/../file",
	"private/x", "secret",	"fifo", ".",	 "/dev/null", "/proc/version",
};

static void make_tree(void)
{
	make_file("file", FILE_LEN);
	make_file("empty", 0);
	make_file("secret", 1);
	MUST(chmod("secret", 0));
	MUST(mkdir("dir", 0755));
	MUST(mkdir("private", 0));
	MUST(mkfifo("fifo", 0644));
	MUST(symlink("file", "link"));
	MUST(symlink("./././././././././././././././././././././././././././././././././file",
		     "long-link"));
	MUST(symlink("missing", "dangling"));
	MUST(symlink("loop", "loop"));
	settle_times("link");
	settle_times("long-link");
	settle_times("dangling");
	settle_times("loop");
}

static void check_stat(const char *path, int flags)
{
	struct statx st;
	int result = plain(statx(AT_FDCWD, path, flags, STATX_BASIC_STATS | STATX_BTIME, &st));

	CHECK(result ==
	      AWAIT((flags ? fin_fs_lstat : fin_fs_stat)(loop, path, record_stat, &waited)));
	CHECK(result || path[0] == '/' || !memcmp(&st, &got_stat, sizeof(st)));
}

static void check_open(const char *path, int flags)
{
	int fd = plain(open(path, flags | O_NONBLOCK));
	int ours = AWAIT(fin_fs_open(loop, path, flags, 0, record, &waited));

	CHECK(fd < 0 ? ours == fd : ours >= 0);
	if (fd < 0)
		return;
	CHECK(fcntl(ours, F_GETFL) == (fcntl(fd, F_GETFL) & (flags | ~O_NONBLOCK)));
	CHECK(fcntl(ours, F_GETFD) == FD_CLOEXEC);
	CHECK(!AWAIT(fin_fs_close(loop, ours, record, &waited)));
	CHECK(fcntl(ours, F_GETFD) < 0);
	close(fd);
}

static void check_read_file(const char *path)
{
	int fd = plain(open(path, O_RDONLY));
	ssize_t len = fd < 0 ? fd : plain(read(fd, wanted, sizeof(wanted)));

	CHECK(len == AWAIT(fin_fs_read_file(loop, path, 0, record_contents, &waited)));
	CHECK(len < 0 || (!memcmp(wanted, got, len) && !got[len]));
	if (fd >= 0)
		close(fd);
}

static ssize_t read_beneath(const char *path, size_t max_len)
{
	return AWAIT(fin_fs_read_beneath(loop, AT_FDCWD, path, max_len, record_file, &waited));
}

static void check_read_beneath(const char *path)
{
	struct statx st;
	ssize_t len = path[0] == '/' ? -EXDEV :
				       plain(statx(AT_FDCWD, path, 0, STATX_BASIC_STATS, &st));

	if (!len && !S_ISREG(st.stx_mode))
		len = S_ISDIR(st.stx_mode) ? -EISDIR : -ENXIO;
	if (len) {
		CHECK(len == read_beneath(path, 0));
		return;
	}
	CHECK(st.stx_size < 2 || read_beneath(path, st.stx_size - 1) == -EFBIG);
	len = plain(access(path, R_OK)) ?: (ssize_t)st.stx_size;
	CHECK(len == read_beneath(path, st.stx_size));
	CHECK(len < 0 || (pattern_matches(got, len, 0) && !got[len]));
	CHECK(len < 0 || (got_stat.stx_ino == st.stx_ino && got_stat.stx_size == st.stx_size));
}

static int tries_made;

static bool agrees(ssize_t tried, ssize_t result)
{
	tries_made += tried != -EAGAIN;
	return tried == -EAGAIN || tried == plain(result);
}

static void check_tries(const char *path)
{
	char target[PATH_MAX];
	struct statx st;
	int fd, result;

	result = fin_fs_try_stat(loop, AT_FDCWD, path, 0, &got_stat);
	CHECK(agrees(result, statx(AT_FDCWD, path, 0, STATX_BASIC_STATS | STATX_BTIME, &st)));
	CHECK(result || path[0] == '/' || !memcmp(&st, &got_stat, sizeof(st)));
	result = fin_fs_try_access(loop, AT_FDCWD, path, R_OK);
	CHECK(agrees(result, access(path, R_OK)));
	result = fin_fs_try_readlink(loop, AT_FDCWD, path, got);
	CHECK(agrees(result, readlink(path, target, sizeof(target))));
	CHECK(result < 0 || (!memcmp(got, target, result) && !got[result]));
	fd = fin_fs_try_open(loop, AT_FDCWD, path, O_RDONLY);
	CHECK(agrees(fd < 0 ? fd : 0, access(path, R_OK)));
	if (fd < 0)
		return;
	result = fin_fs_try_read(loop, fd, got, 2 * FILE_LEN, FIN_POSITION);
	CHECK(agrees(result, st.stx_size) && (result < 0 || pattern_matches(got, result, 0)));
	CHECK(lseek(fd, 0, SEEK_CUR) == (result < 0 ? 0 : result));
	CHECK(!fin_fs_try_close(loop, fd) && fcntl(fd, F_GETFD) < 0);
}

/* Each path gets a new loop, so that failed inline tries on the last do not put this one off. */
static void check_path(const char *path)
{
	char target[PATH_MAX];
	ssize_t len = plain(readlink(path, target, sizeof(target)));

	rig_reopen(FIN_OPTS(fin_loop_opts, .flags = rig_loop_flags));
	check_stat(path, 0);
	check_stat(path, AT_SYMLINK_NOFOLLOW);
	for (int mode = 0; mode < 8; mode++)
		CHECK(plain(access(path, mode)) ==
		      AWAIT(fin_fs_access(loop, path, mode, record, &waited)));
	CHECK(len == AWAIT(fin_fs_readlink(loop, path, record_contents, &waited)));
	CHECK(len < 0 || !memcmp(target, got, len));
	check_open(path, O_RDONLY);
	check_open(path, O_RDONLY | O_NONBLOCK);
	check_open(path, O_RDONLY | O_NOFOLLOW);
	check_open(path, O_RDONLY | O_NOATIME);
	check_open(path, O_RDONLY | O_DIRECTORY);
	check_open(path, O_RDWR);
	if (strcmp(path, "fifo") != 0)
		check_read_file(path);
	check_read_beneath(path);
	rig_reopen(FIN_OPTS(fin_loop_opts, .flags = rig_loop_flags));
	check_tries(path);
}

static void check_paths(void)
{
	for (size_t i = 0; i < sizeof(paths) / sizeof(paths[0]); i++)
		check_path(paths[i]);
}

TEST_F(parity, calls_on_paths_match_the_system_calls)
{
	make_tree();
	check_paths();
	EXPECT_EQ(!rig_loop_flags, tries_made > 0);
}

TEST_F(parity, calls_on_paths_match_them_for_a_user_who_owns_nothing)
{
	pid_t child;

	make_tree();
	rig_close_loop();
	child = MUST(fork());
	if (!child) {
		become_nobody();
		check_paths();
		rig_close_loop();
		_exit(0);
	}
	EXPECT_EQ(0, exit_status(child));
}

TEST_F(parity, calls_on_paths_match_them_where_openat2_is_refused)
{
	make_tree();
	refuse_syscall(SYS_openat2, EPERM);
	check_paths();
}

TEST_F(parity, stat_works_when_no_descriptor_is_left)
{
	make_file("file", 10);
	limit_fds(0);
	EXPECT_EQ(0, AWAIT(fin_fs_stat(loop, "file", record_stat, &waited)));
	EXPECT_EQ(-EMFILE, AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	limit_fds(1);
	EXPECT_EQ(10, AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	limit_fds(-1);
}

TEST_F(parity, a_read_of_a_partly_cached_file_is_short_only_at_its_end)
{
	int fd = make_file("file", FILE_LEN);

	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
	for (int i = 0; i < rounds(300); i++) {
		size_t unit = random_below(2) ? 512 : 1;
		size_t offset = unit * random_below((FILE_LEN + PAGE) / unit);
		size_t len = unit * random_below(FILE_LEN / unit);
		ssize_t left = offset < FILE_LEN ? FILE_LEN - offset : 0;
		ssize_t expected = left < len ? left : len;
		const struct iovec iov[] = { { got, len / 3 }, { got + len / 3, len - len / 3 } };
		int64_t at = random_below(2) ? (int64_t)offset : FIN_POSITION;

		drop_pages(fd, 0);
		MUST(pread(fd, got, PAGE * random_below(17), 0));
		memset(got, 0, len);
		MUST(lseek(fd, offset, SEEK_SET));
		ASSERT_EQ(expected, random_below(2) ? read_at(fd, len, at) :
						      AWAIT(fin_fs_readv(loop, fd, iov, 2, at,
									 record, &waited)));
		ASSERT_TRUE(pattern_matches(got, expected, offset));
		ASSERT_EQ(offset + (at == FIN_POSITION ? expected : 0), lseek(fd, 0, SEEK_CUR));
	}
}

TEST_F(parity, a_whole_file_is_whole_however_much_of_it_is_cached)
{
	int fd = make_file("file", FILE_LEN);

	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
	for (int pages = 17; pages >= 0; pages--) {
		rig_reopen(FIN_OPTS(fin_loop_opts, .flags = rig_loop_flags));
		drop_pages(fd, 0);
		MUST(pread(fd, got, PAGE * pages, 0));
		ASSERT_EQ(FILE_LEN,
			  AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
		ASSERT_TRUE(pattern_matches(got, FILE_LEN, 0));
	}
}

TEST_F(parity, errors_of_reads_and_writes_match_the_system_calls)
{
	void *unmapped = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int fd = make_file("file", FILE_LEN);

	EXPECT_EQ(-EFAULT, AWAIT(fin_fs_read(loop, fd, unmapped, PAGE, 0, record, &waited)));
	EXPECT_EQ(-EFAULT,
		  AWAIT(fin_fs_read(loop, fd, unmapped, PAGE, FILE_LEN - 1, record, &waited)));
	EXPECT_EQ(-EINVAL, read_at(fd, PAGE, -2));
	EXPECT_EQ(-EBADF, read_at(own(open("file", O_WRONLY)), PAGE, 0));
	EXPECT_EQ(-EBADF, read_at(own(open("file", O_PATH)), PAGE, 0));
	EXPECT_EQ(-EISDIR, read_at(own(open(".", O_RDONLY)), PAGE, 0));
	EXPECT_EQ(-EBADF, AWAIT(fin_fs_write(loop, own(open("file", O_RDONLY)), "x", 1, 0, record,
					     &waited)));
	munmap(unmapped, PAGE);
}

/* The ring refuses such a write when it is submitted, and never starts it. */
TEST_F(parity, a_write_from_outside_the_address_space_fails)
{
	const struct iovec iov[] = { { got, 1 }, { (void *)-PAGE, PAGE } };
	int fd = make_file("file", PAGE);

	EXPECT_EQ(-EFAULT,
		  AWAIT(fin_fs_write(loop, fd, iov[1].iov_base, PAGE, 0, record, &waited)));
	EXPECT_EQ(-EFAULT, AWAIT(fin_fs_writev(loop, fd, iov, 2, 0, record, &waited)));
}

/* The number is given to one kind of file after another, behind the loop's back. */
TEST_F(parity, a_reused_number_is_read_as_what_it_is_now)
{
	int fds[] = { make_file("file", PAGE), own(memfd_create("file", 0)), -1, -1 };
	int number = own(dup(fds[0])), ends[2];

	MUST(write(fds[1], wanted, PAGE));
	MUST(pipe(ends));
	fds[2] = own(ends[0]);
	own(ends[1]);
	fds[3] = open("file", O_RDONLY | O_DIRECT);
	fds[3] = fds[3] < 0 ? fds[0] : own(fds[3]);
	for (int i = 0; i < rounds(500); i++) {
		int which = random_below(4);

		MUST(dup2(fds[which], number));
		memset(got, 0, PAGE);
		waited.calls = 0;
		MUST(fin_fs_read(loop, number, got, PAGE, 0, record, &waited));
		if (which == 2) {
			run_iterations(1);
			ASSERT_EQ(0, waited.calls);
			MUST(write(ends[1], wanted, PAGE));
		}
		RUN_UNTIL(waited.calls);
		ASSERT_EQ(PAGE, waited.result);
		ASSERT_TRUE(pattern_matches(got, PAGE, 0));
	}
}

TEST_F(parity, looking_at_a_file_keeps_its_posix_locks)
{
	struct flock lock = { .l_type = F_WRLCK };
	int fd = make_file("file", 10);

	MUST(fcntl(fd, F_SETLK, &lock));
	EXPECT_EQ(0, AWAIT(fin_fs_stat(loop, "file", record_stat, &waited)));
	EXPECT_EQ(0, AWAIT(fin_fs_access(loop, "file", R_OK, record, &waited)));
	MUST(fcntl(fd, F_OFD_GETLK, &lock));
	EXPECT_EQ(F_WRLCK, lock.l_type);
}

TEST_F(parity, a_close_has_released_its_locks_by_its_callback)
{
	int other = make_file("file", 10);

	for (int i = 0; i < rounds(200); i++) {
		int fd = MUST(open("file", i % 2 ? O_RDWR : O_RDONLY));

		MUST(flock(fd, LOCK_EX | LOCK_NB));
		ASSERT_EQ(0, AWAIT(fin_fs_close(loop, fd, record, &waited)));
		ASSERT_EQ(0, flock(other, LOCK_EX | LOCK_NB));
		MUST(flock(other, LOCK_UN));
	}
}

TEST_F(parity, an_open_waits_for_a_lease_while_the_loop_runs)
{
	int holder;

	file_write("file", "text", 4);
	settle_times("file");
	holder = own(MUST(open("file", O_RDWR)));
	signal(SIGIO, SIG_IGN);
	MUST(fcntl(holder, F_SETLEASE, F_WRLCK));
	MUST(fin_fs_read_file(loop, "file", 0, record_contents, &waited));
	POLL_UNTIL(fcntl(holder, F_GETLEASE) != F_WRLCK);
	EXPECT_EQ(0, waited.calls);
	MUST(fcntl(holder, F_SETLEASE, F_UNLCK));
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(4, waited.result);
}

TEST_F(tier, calls_on_a_cached_file_are_inline_and_start_no_thread)
{
	int fd;

	if (!is_on_disk() && fs_type() != TMPFS_MAGIC)
		SKIP(return, "needs ext4, XFS or tmpfs");
	make_file("file", PAGE);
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

TEST_F(tier, a_write_to_memory_is_inline_unless_it_could_raise_a_signal)
{
	int fd = own(MUST(memfd_create("file", 0)));

	EXPECT_TRUE(AWAIT(fin_fs_write(loop, fd, "text", 4, 0, record, &waited)) == 4 &&
		    was_inline());
	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 30, RLIM_INFINITY }));
	EXPECT_EQ(-EFBIG, AWAIT(fin_fs_write(loop, fd, "text", 4, 1 << 30, record, &waited)));
	EXPECT_FALSE(was_inline());
}

TEST_F(tier, a_read_that_would_update_the_access_time_is_not_inline)
{
	const struct timespec old[] = { { .tv_sec = 1 }, { .tv_nsec = UTIME_OMIT } };
	int fd = make_file("file", PAGE);
	struct stat st;

	MUST(futimens(fd, old));
	EXPECT_EQ(PAGE, read_at(fd, PAGE, 0));
	MUST(fstat(fd, &st));
	if (!is_on_disk() || st.st_atime == 1)
		SKIP(return, "needs a disk that keeps access times");
	EXPECT_FALSE(was_inline());
	MUST(futimens(fd, old));
	EXPECT_EQ(PAGE, AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	EXPECT_FALSE(was_inline());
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

TEST_F(tier, closing_a_deleted_file_is_not_inline)
{
	int fd;

	make_file("file", PAGE);
	fd = MUST(open("file", O_RDONLY));
	MUST(unlink("file"));
	EXPECT_EQ(0, AWAIT(fin_fs_close(loop, fd, record, &waited)));
	EXPECT_FALSE(was_inline());
}

TEST_F(tier, a_whole_file_that_is_not_inline_takes_one_trip)
{
	make_file("file", sizeof(wanted) - 1);
	EXPECT_EQ(sizeof(wanted) - 1,
		  AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, figures().file_calls_on_workers);
	EXPECT_EQ(0, figures().file_calls_inline + figures().file_calls_on_ring);
}

TEST_F(tier, an_iteration_copies_no_more_than_its_budget_inline)
{
	int fd = own(MUST(memfd_create("file", 0)));
	struct outcome reads = { 0 };

	MUST(ftruncate(fd, 256 << 10));
	for (int i = 0; i < 20; i++)
		MUST(fin_fs_read(loop, fd, got, 256 << 10, 0, record, &reads));
	run_iterations(1);
	EXPECT_EQ(4, reads.calls);
	RUN_UNTIL(reads.calls == 20);
	EXPECT_EQ(20, figures().file_calls_inline);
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
	fin_op op = fin_fs_write(loop, fd, "text", 4, FIN_POSITION, record, &waited);

	EXPECT_EQ(0, fin_op_cancel(loop, op));
	EXPECT_EQ(0, waited.calls);
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(-ECANCELED, waited.result);
	EXPECT_EQ(0, lseek(fd, 0, SEEK_END));
}

TEST_F(tier, a_read_beneath_of_a_cached_file_is_inline_even_in_a_batch)
{
	struct outcome reads = { 0 };

	if (!is_on_disk() && fs_type() != TMPFS_MAGIC)
		SKIP(return, "needs a disk or a tmpfs");
	make_file("file", PAGE);
	for (int i = 0; i < 64; i++)
		MUST(fin_fs_read_beneath(loop, AT_FDCWD, "file", 0, record_file, &reads));
	RUN_UNTIL(reads.calls == 64);
	EXPECT_EQ(PAGE, reads.result);
	EXPECT_EQ(64, figures().file_calls_inline);
}

TEST_F(tier, a_read_beneath_does_not_leave_its_folder)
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
	int fd = make_file("file", PAGE), ends[2];

	MUST(pipe(ends));
	MUST(write(own(ends[1]), "x", 1));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, own(ends[0]), got, 1, FIN_POSITION));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, ends[0], got, 1, 0));
	EXPECT_TRUE(is_readable(ends[0]));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, -1, got, 1, 0));
	EXPECT_EQ(-EAGAIN, fin_fs_try_read(loop, fd, got, (size_t)1 << 32 | 1, 0));

	fd = MUST(open("file", O_RDONLY));
	MUST(fin_fs_read(loop, fd, got, PAGE, 0, record, &waited));
	EXPECT_EQ(-EAGAIN, fin_fs_try_close(loop, fd));
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(PAGE, waited.result);
	EXPECT_EQ(0, fin_fs_try_close(loop, fd));
}

TEST_HARNESS_MAIN
