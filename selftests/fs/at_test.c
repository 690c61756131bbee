// SPDX-License-Identifier: GPL-2.0
/* Calls relative to a directory. Each is made in one directory, and its system call in a twin of it. */
#include <kselftest_harness.h>

#include "files.h"
#include "ordinary_user.h"

#define NR_PATHS	(sizeof(paths) / sizeof(paths[0]))
#define CALL(name, ...) AWAIT(fin_fs_##name(loop, __VA_ARGS__, record, &waited))

FILE_FIXTURE(at);

static const char *const paths[] = { "file",	    "empty",	  "full",   "link",
				     "dangling",    "missing",	  "file/x", "file/",
				     "sealed/file", "sealed/new", "" };
static int ours, theirs, untouched;
static struct statx seen;
static char text[16];

static long plain(long value)
{
	return value < 0 ? -errno : value;
}

static int make_dir(const char *name)
{
	MUST(mkdir(name, 0755));
	MUST(chdir(name));
	file_make("file", "text", 0644);
	MUST(mkdir("empty", 0755));
	MUST(mkdir("full", 0755));
	file_make("full/file", "", 0644);
	MUST(mkdir("sealed", 0555));
	MUST(symlink("file", "link"));
	MUST(symlink("nowhere", "dangling"));
	MUST(chdir(".."));
	return MUST(open(name, O_PATH));
}

static bool are_alike(int first, int second)
{
	for (size_t i = 0; i < NR_PATHS; i++) {
		struct stat a = { 0 }, b = { 0 };

		fstatat(first, paths[i], &a, AT_SYMLINK_NOFOLLOW);
		fstatat(second, paths[i], &b, AT_SYMLINK_NOFOLLOW);
		if (a.st_mode != b.st_mode || a.st_nlink != b.st_nlink || a.st_uid != b.st_uid ||
		    a.st_size != b.st_size || (a.st_mtime == 1) != (b.st_mtime == 1))
			return false;
	}
	return true;
}

static void make_twins(void)
{
	ours = make_dir("ours");
	theirs = make_dir("theirs");
}

static void remove_twins(void)
{
	close(ours);
	close(theirs);
	MUST(CALL(remove_tree, AT_FDCWD, "ours"));
	MUST(CALL(remove_tree, AT_FDCWD, "theirs"));
}

static bool twins_have_changed(void)
{
	return !are_alike(theirs, untouched) ||
	       count_entries("theirs") != count_entries("untouched");
}

/* Runs @agrees on twins that are as new, for each path, with and without @flag. */
static bool always(bool (*agrees)(const char *path, int flags), int flag)
{
	bool alike = true;

	for (size_t i = 0; alike && i < 2 * NR_PATHS; i++) {
		alike = agrees(paths[i / 2], i % 2 ? flag : 0) && are_alike(ours, theirs);
		if (!alike)
			printf("# differs for \"%s\" with flags %#x\n", paths[i / 2],
			       i % 2 ? flag : 0);
		if (!alike || twins_have_changed()) {
			remove_twins();
			make_twins();
		}
	}
	return alike;
}

static long closed(long fd)
{
	return fd < 0 ? fd : close((int)fd);
}

static bool open_agrees(const char *path, int flags)
{
	return closed(CALL(openat, ours, path, flags, 0640)) ==
	       closed(plain(openat(theirs, path, flags, 0640)));
}

static void keep_stat(void *ctx, const struct statx *st, int error)
{
	seen = st ? *st : (struct statx){ 0 };
	record(ctx, error);
}

static bool stat_agrees(const char *path, int flags)
{
	struct stat st = { 0 };

	return AWAIT(fin_fs_statat(loop, ours, path, flags, keep_stat, &waited)) ==
		       plain(fstatat(ours, path, &st, flags)) &&
	       seen.stx_ino == st.st_ino;
}

static void keep_text(void *ctx, const char *data, ssize_t len)
{
	snprintf(text, sizeof(text), "%s", data ?: "");
	record(ctx, len);
}

static bool readlink_agrees(const char *path, int flags)
{
	char target[sizeof(text)] = "";

	return AWAIT(fin_fs_readlinkat(loop, ours, path, keep_text, &waited)) ==
		       plain(readlinkat(theirs, path, target, sizeof(target))) &&
	       !strcmp(text, target);
}

static bool access_agrees(const char *path, int flags)
{
	return CALL(accessat, ours, path, X_OK, flags) ==
	       plain(faccessat(theirs, path, X_OK, flags));
}

static bool mkdir_agrees(const char *path, int mode)
{
	return CALL(mkdirat, ours, path, 0700 | mode) == plain(mkdirat(theirs, path, 0700 | mode));
}

static bool unlink_agrees(const char *path, int flags)
{
	return CALL(unlinkat, ours, path, flags) == plain(unlinkat(theirs, path, flags));
}

static bool rename_agrees(const char *path, int flags)
{
	return CALL(renameat, ours, "link", ours, path, flags) ==
	       plain(renameat2(theirs, "link", theirs, path, flags));
}

static bool link_agrees(const char *path, int flags)
{
	return CALL(linkat, ours, path, ours, "missing", flags) ==
	       plain(linkat(theirs, path, theirs, "missing", flags));
}

static bool symlink_agrees(const char *path, int flags)
{
	return CALL(symlinkat, "target", ours, path) == plain(symlinkat("target", theirs, path));
}

static bool chmod_agrees(const char *path, int flags)
{
	return CALL(chmodat, ours, path, 0710, flags) == plain(fchmodat(theirs, path, 0710, flags));
}

static bool chown_agrees(const char *path, int flags)
{
	return CALL(chownat, ours, path, 1, -1, flags) ==
	       plain(fchownat(theirs, path, 1, -1, flags));
}

static bool utime_agrees(const char *path, int flags)
{
	const struct timespec times[2] = { { .tv_sec = 1 }, { .tv_sec = 1 } };

	return CALL(utimeat, ours, path, times, flags) ==
	       plain(utimensat(theirs, path, times, flags));
}

static void expect_all_to_agree(struct __test_metadata *_metadata)
{
	untouched = own(make_dir("untouched"));
	make_twins();
	EXPECT_TRUE(always(open_agrees, O_WRONLY | O_CREAT));
	EXPECT_TRUE(always(stat_agrees, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH));
	EXPECT_TRUE(always(readlink_agrees, 0));
	EXPECT_TRUE(always(access_agrees, AT_SYMLINK_NOFOLLOW));
	EXPECT_TRUE(always(mkdir_agrees, 0050));
	EXPECT_TRUE(always(unlink_agrees, AT_REMOVEDIR));
	EXPECT_TRUE(always(rename_agrees, FIN_RENAME_NOREPLACE));
	EXPECT_TRUE(always(rename_agrees, FIN_RENAME_EXCHANGE));
	EXPECT_TRUE(always(link_agrees, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH));
	EXPECT_TRUE(always(symlink_agrees, 0));
	EXPECT_TRUE(always(chmod_agrees, AT_SYMLINK_NOFOLLOW));
	EXPECT_TRUE(always(chown_agrees, AT_SYMLINK_NOFOLLOW));
	EXPECT_TRUE(always(utime_agrees, AT_SYMLINK_NOFOLLOW));
	remove_twins();
}

TEST_F(at, each_call_does_what_its_system_call_does)
{
	expect_all_to_agree(_metadata);
}

TEST_F(at, each_call_does_the_same_for_an_ordinary_user)
{
	become_ordinary_user();
	expect_all_to_agree(_metadata);
}

TEST_F(at, an_exchange_swaps_names_in_two_directories)
{
	int dir = own(make_dir("directory"));

	file_make("other", "other", 0644);
	EXPECT_EQ(0, CALL(renameat, AT_FDCWD, "other", dir, "file", FIN_RENAME_EXCHANGE));
	EXPECT_TRUE(file_holds("other", "text"));
	EXPECT_TRUE(file_holds("directory/file", "other"));
}

TEST_F(at, closing_a_directory_waits_for_a_call_in_it)
{
	int dir = make_dir("directory");
	struct outcome renamed = { 0 };

	MUST(fin_fs_renameat(loop, AT_FDCWD, "directory/file", dir, "new", 0, record, &renamed));
	EXPECT_EQ(0, CALL(close, dir));
	EXPECT_EQ(1, renamed.calls);
	EXPECT_TRUE(file_holds("directory/new", "text"));
}

TEST_HARNESS_MAIN
