// SPDX-License-Identifier: GPL-2.0
/* File operations that are more than one system call. */
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

FILE_FIXTURE(compound);

#define DONE record, &waited

static char pattern[3 << 20], contents[sizeof(pattern) + 1], temp_path[64];

static bool has_pattern(const char *path, size_t len)
{
	return file_read(path, contents, sizeof(contents)) == len &&
	       pattern_matches(contents, len, 0);
}

static mode_t mode_of(const char *path)
{
	struct stat st;

	MUST(stat(path, &st));
	return st.st_mode & 07777;
}

static int open_beneath(int dir, const char *path, int flags)
{
	int fd = AWAIT(fin_fs_open_beneath(loop, dir, path, flags, 0600, DONE));

	return fd < 0 ? fd : close(fd);
}

TEST_F(compound, open_beneath_never_leaves_its_directory)
{
	int root;

	MUST(mkdir("root", 0755));
	MUST(mkdir("root/sub", 0755));
	file_write("root/inside", "", 0);
	file_write("outside", "", 0);
	MUST(symlink("sub/../inside", "root/good"));
	MUST(symlink("../outside", "root/up"));
	MUST(symlink("/dev/null", "root/absolute"));
	root = own(open("root", O_PATH));

	EXPECT_EQ(0, open_beneath(root, "good", O_RDONLY));
	EXPECT_EQ(0, open_beneath(root, "sub/", O_PATH));
	EXPECT_EQ(0, open_beneath(root, "sub/new", O_WRONLY | O_CREAT));
	EXPECT_EQ(0600, mode_of("root/sub/new"));
	EXPECT_EQ(-ENOENT, open_beneath(root, "outside", O_RDONLY));
	EXPECT_EQ(-EXDEV, open_beneath(root, "../outside", O_RDONLY));
	EXPECT_EQ(-EXDEV, open_beneath(root, "/dev/null", O_RDONLY));
	EXPECT_EQ(-EXDEV, open_beneath(root, "up", O_WRONLY | O_CREAT));
	EXPECT_EQ(-EXDEV, open_beneath(root, "absolute", O_RDONLY));
}

static void keep_path(void *outcome, const char *path, ssize_t result)
{
	snprintf(temp_path, sizeof(temp_path), "%s", path ?: "");
	record(outcome, result);
}

TEST_F(compound, temporary_names_are_new_and_private)
{
	for (int i = 0; i < 20; i++) {
		EXPECT_EQ(1,
			  write(own(AWAIT(fin_fs_mkstemp(loop, "./f-XXXXXX", keep_path, &waited))),
				"x", 1));
		EXPECT_EQ(0600, mode_of(temp_path));
		EXPECT_EQ(0, AWAIT(fin_fs_mkdtemp(loop, "XXXXXX", keep_path, &waited)));
		EXPECT_EQ(0700, mode_of(temp_path));
	}
	EXPECT_EQ(40, count_entries("."));
	EXPECT_EQ(-EINVAL, fin_fs_mkstemp(loop, "XXXXXX.txt", keep_path, &waited));
	EXPECT_EQ(-EINVAL, fin_fs_mkdtemp(loop, "XXXXX", keep_path, &waited));
	EXPECT_EQ(-ENOENT, AWAIT(fin_fs_mkstemp(loop, "missing/XXXXXX", keep_path, &waited)));
}

/* Their names alone take twice the memory that a listing may use. */
#define NR_ENTRIES   4000
#define LONGEST_NAME 200

static uint8_t seen[NR_ENTRIES];

static void note_entries(void *outcome, const struct fin_dirent *entries, ssize_t count)
{
	for (ssize_t i = 0; i < count; i++) {
		long number = strtol(entries[i].name, NULL, 10);

		CHECK(entries[i].type == (number == 0 ? S_IFDIR : number == 1 ? S_IFLNK : S_IFREG));
		seen[number]++;
	}
	record(outcome, count);
}

TEST_F(compound, a_large_directory_is_listed_once_in_constant_memory)
{
	int dir = own(open(".", O_RDONLY));
	size_t heap = heap_in_use();
	char name[LONGEST_NAME + 1];

	MUST(mkdir("0", 0755));
	MUST(symlink("0", "1"));
	file_write("2", "", 0);
	for (int i = 3; i < NR_ENTRIES; i++) {
		snprintf(name, sizeof(name), "%0*d", 1 + i % LONGEST_NAME, i);
		MUST(link("2", name));
	}
	while (MUST(AWAIT(fin_fs_read_dir(loop, dir, note_entries, &waited))))
		CHECK(heap_in_use() < heap + (200 << 10));
	for (int i = 0; i < NR_ENTRIES; i++) {
		ASSERT_EQ(1, seen[i]);
	}
	EXPECT_EQ(0, AWAIT(fin_fs_read_dir(loop, own(open("0", O_RDONLY)), note_entries, &waited)));
	EXPECT_EQ(-ENOTDIR,
		  AWAIT(fin_fs_read_dir(loop, own(open("2", O_RDONLY)), note_entries, &waited)));
}

TEST_F(compound, copy_replaces_the_contents_and_the_permissions)
{
	pattern_fill(pattern, sizeof(pattern), 0);
	file_write("long", pattern, sizeof(pattern));
	file_write("short", pattern, 10);
	MUST(chmod("short", 04751));

	EXPECT_EQ(sizeof(pattern), AWAIT(fin_fs_copy(loop, "long", "copy", FIN_COPY_EXCL, DONE)));
	EXPECT_TRUE(has_pattern("copy", sizeof(pattern)));
	EXPECT_EQ(10, AWAIT(fin_fs_copy(loop, "short", "copy", 0, DONE)));
	EXPECT_TRUE(has_pattern("copy", 10));
	EXPECT_EQ(0751, mode_of("copy"));
}

TEST_F(compound, copy_reads_files_that_misstate_their_size_as_cat_does)
{
	static const char *const paths[] = { "/proc/version", "/sys/devices/system/cpu/online" };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		ssize_t len = MUST(file_read(paths[i], pattern, sizeof(pattern)));

		EXPECT_EQ(len, AWAIT(fin_fs_copy(loop, paths[i], "copy", 0, DONE)));
		file_read("copy", contents, sizeof(contents));
		EXPECT_STREQ(pattern, contents);
		MUST(unlink("copy"));
	}
}

TEST_F(compound, a_copy_that_is_refused_destroys_nothing)
{
	pattern_fill(pattern, 10, 0);
	file_write("file", pattern, 10);
	MUST(symlink("file", "link"));
	MUST(mkfifo("fifo", 0600));

	EXPECT_EQ(-EINVAL, AWAIT(fin_fs_copy(loop, "link", "file", 0, DONE)));
	EXPECT_EQ(-EEXIST, AWAIT(fin_fs_copy(loop, "/proc/version", "file", FIN_COPY_EXCL, DONE)));
	EXPECT_EQ(-EXDEV,
		  AWAIT(fin_fs_copy(loop, "/proc/version", "file", FIN_COPY_CLONE_ONLY, DONE)));
	EXPECT_EQ(-ENOENT, AWAIT(fin_fs_copy(loop, "missing", "file", 0, DONE)));
	EXPECT_EQ(-EISDIR, AWAIT(fin_fs_copy(loop, ".", "file", 0, DONE)));
	EXPECT_EQ(-EINVAL, AWAIT(fin_fs_copy(loop, "fifo", "file", 0, DONE)));
	EXPECT_EQ(-EINVAL, fin_fs_copy(loop, "file", "new", 4, DONE));
	EXPECT_TRUE(has_pattern("file", 10));
}

TEST_F(compound, write_file_replaces_a_file_whole_and_readers_keep_the_old)
{
	char old[4] = { 0 };
	int reader;

	pattern_fill(pattern, sizeof(pattern), 0);
	MUST(mkdir("directory", 0755));
	EXPECT_EQ(0, AWAIT(fin_fs_write_file(loop, "directory/file", "old", 3, 0644, DONE)));
	reader = own(open("directory/file", O_RDONLY));
	EXPECT_EQ(0, AWAIT(fin_fs_write_file(loop, "directory/file", pattern, sizeof(pattern), 0640,
					     DONE)));
	EXPECT_TRUE(has_pattern("directory/file", sizeof(pattern)));
	EXPECT_EQ(0640 & ~umask(0), mode_of("directory/file"));
	EXPECT_EQ(3, read(reader, old, 3));
	EXPECT_STREQ("old", old);

	EXPECT_EQ(0, AWAIT(fin_fs_write_file(loop, "empty", NULL, 0, 0600, DONE)));
	EXPECT_EQ(-EISDIR, AWAIT(fin_fs_write_file(loop, "directory", "x", 1, 0600, DONE)));
	EXPECT_EQ(-EISDIR, AWAIT(fin_fs_write_file(loop, "directory/", "x", 1, 0600, DONE)));
	EXPECT_EQ(-ENOENT, AWAIT(fin_fs_write_file(loop, "missing/x", "x", 1, 0600, DONE)));
	EXPECT_EQ(2, count_entries("."));
}

TEST_F(compound, write_file_cut_off_by_its_loops_close_leaves_the_old_or_the_new)
{
	pattern_fill(pattern, 1000, 0);
	for (int iterations = 0; iterations < 10; iterations++) {
		struct outcome outcome = { 0 };

		file_write("file", pattern, 10);
		fin_fs_write_file(loop, "file", pattern, 1000, 0600, record, &outcome);
		run_iterations(iterations);
		rig_reopen(NULL);
		ASSERT_EQ(1, outcome.calls);
		ASSERT_TRUE(has_pattern("file", outcome.result ? 10 : 1000));
		ASSERT_EQ(1, count_entries("."));
	}
}

TEST_F(compound, write_file_fails_and_keeps_the_old_if_it_cannot_sync)
{
	/* The worker starts later, and so inherits the filter. */
	refuse_syscall(SYS_fsync, EIO);
	EXPECT_EQ(-EIO, AWAIT(fin_fs_write_file(loop, "file", "new", 3, 0600, DONE)));
	EXPECT_EQ(0, count_entries("."));
}

TEST_F(compound, a_copy_keeps_a_hole_at_the_end)
{
	struct stat st;

	file_write("from", "a", 1);
	MUST(truncate("from", 1 << 20));
	EXPECT_EQ(1 << 20, AWAIT(fin_fs_copy(loop, "from", "to", 0, record, &waited)));
	MUST(stat("to", &st));
	EXPECT_EQ(1 << 20, st.st_size);
}

TEST_HARNESS_MAIN
