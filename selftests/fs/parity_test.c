// SPDX-License-Identifier: GPL-2.0
/* A file call gives the result of the plain system call, whichever tier it takes. */
#include <limits.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "file_calls.h"

#define FILE_LEN (16 * PAGE + 100)

FILE_FIXTURE(parity);

static ssize_t plain(ssize_t result)
{
	return result < 0 ? -errno : result;
}

/* Its pages can be dropped, and no writeback changes its count of blocks between two looks. */
static int make_clean_file(const char *path, size_t len)
{
	int fd = make_file(path, len);

	MUST(fsync(fd));
	return fd;
}

static const char *const paths[] = {
	"file",	     "empty",	"dir",	"link",	 "long-link", "dangling",
	"loop",	     "missing", "",	"file/", "file/x",    "dir/../file",
	"private/x", "secret",	"fifo", ".",	 "/dev/null", "/proc/version",
};

static void make_tree(void)
{
	make_clean_file("file", FILE_LEN);
	make_file("empty", 0);
	make_clean_file("secret", 1);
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
	result = fin_fs_try_close(loop, fd);
	CHECK(result == -EAGAIN ? !close(fd) : !result && fcntl(fd, F_GETFD) < 0);
}

/* Each path gets a new loop, so that what the last one needed does not decide its tier. */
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
	int fd = make_clean_file("file", FILE_LEN);

	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
	for (int i = 0; i < rounds(300); i++) {
		size_t unit = random_below(2) ? 512 : 1;
		size_t offset = unit * random_below((FILE_LEN + PAGE) / unit);
		size_t len = unit * random_below(FILE_LEN / unit);
		ssize_t left = offset < FILE_LEN ? FILE_LEN - offset : 0;
		ssize_t expected = left < len ? left : len;
		const struct iovec iov[] = { { got, len / 3 }, { got + len / 3, len - len / 3 } };
		int64_t at = random_below(2) ? (int64_t)offset : FIN_POSITION;

		drop_pages(fd);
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
	int fd = make_clean_file("file", FILE_LEN);

	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
	for (int pages = 17; pages >= 0; pages--) {
		rig_reopen(FIN_OPTS(fin_loop_opts, .flags = rig_loop_flags));
		drop_pages(fd);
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

TEST_HARNESS_MAIN
