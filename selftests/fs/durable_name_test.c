// SPDX-License-Identifier: GPL-2.0
/* What is durable has a durable name. The library's calls of fsync() come here. */
#include <stdatomic.h>

#include <kselftest_harness.h>

#include "mounts.h"
#include "ordinary_user.h"
#include "whole_sync.h"

static _Atomic int nr_directory_syncs, nr_failures_due;
static _Atomic ino_t synced[8];
static struct fin_log *journal;

int fsync(int fd)
{
	struct stat st;

	MUST(fstat(fd, &st));
	if (!S_ISDIR(st.st_mode))
		return 0;
	if (nr_failures_due) {
		nr_failures_due--;
		errno = EIO;
		return -1;
	}
	CHECK(nr_directory_syncs < ARRAY_SIZE(synced));
	synced[nr_directory_syncs++] = st.st_ino;
	return 0;
}

static int syncs_of(const char *directory)
{
	int count = 0;

	for (int i = 0; i < nr_directory_syncs; i++)
		count += synced[i] == file_lstat(directory).st_ino;
	return count;
}

static void set_up(void)
{
	rig_setup();
	MUST(fin_log_new(loop, &journal, NULL));
}

RIG_FIXTURE_WITH(name, set_up);

static void open_in(const char *directory)
{
	char path[32];

	MUST(mkdir(directory, 0755));
	snprintf(path, sizeof(path), "%s/log", directory);
	MUST(fin_log_open(journal, path, NULL, NULL));
}

static ssize_t commit(bool durably)
{
	MUST(fin_log_write(journal, "record\n", 7));
	return AWAIT(fin_log_flush(journal, durably, record, &waited));
}

TEST_F(name, only_the_first_durable_flush_syncs_the_directory)
{
	open_in("a");
	EXPECT_EQ(0, commit(false));
	EXPECT_EQ(0, syncs_of("a"));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, syncs_of("a"));
	EXPECT_EQ(0, (int)nr_whole_syncs);
}

TEST_F(name, a_log_without_records_gets_its_name)
{
	open_in("a");
	EXPECT_EQ(0, AWAIT(fin_log_flush(journal, true, record, &waited)));
	EXPECT_EQ(1, syncs_of("a"));
}

TEST_F(name, a_flush_covers_the_files_before_and_after_a_rotation)
{
	open_in("a");
	MUST(commit(false));
	MUST(mkdir("old", 0755));
	MUST(rename("a/log", "old/log.1"));
	MUST(fin_log_open(journal, "a/log", NULL, NULL));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, syncs_of("old"));
	EXPECT_EQ(1, syncs_of("a"));
}

TEST_F(name, a_link_leads_to_the_directory_that_has_the_file)
{
	MUST(mkdir("a", 0755));
	MUST(symlink("a/log", "link"));
	MUST(fin_log_open(journal, "link", NULL, NULL));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, syncs_of("a"));
}

TEST_F(name, a_file_that_another_has_created_is_covered)
{
	MUST(fin_log_adopt(journal, creat("adopted", 0644)));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, syncs_of("."));
	file_make("log", "", 0644);
	MUST(fin_log_open(journal, "log", NULL, NULL));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(2, syncs_of("."));
}

TEST_F(name, an_unreadable_directory_is_synced_with_its_file_system)
{
	become_ordinary_user();
	open_in("a");
	MUST(chmod("a", 0300));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, (int)nr_whole_syncs);
	MUST(chmod("a", 0700));
}

TEST_F(name, a_rotation_leaves_a_sync_of_the_file_system_to_a_durable_flush)
{
	become_ordinary_user();
	open_in("a");
	MUST(chmod("a", 0300));
	MUST(commit(false));
	open_in("b");
	MUST(commit(false));
	EXPECT_EQ(0, (int)nr_whole_syncs);
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, (int)nr_whole_syncs);
	MUST(chmod("a", 0700));
}

TEST_F(name, a_directory_that_fails_to_sync_in_a_rotation_loses_no_record)
{
	open_in("a");
	MUST(commit(false));
	nr_failures_due = 1;
	open_in("b");
	EXPECT_EQ(0, commit(false));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, (int)nr_whole_syncs);
}

TEST_F(name, a_mounted_file_is_synced_with_its_file_system)
{
	file_make("real", "", 0644);
	file_make("log", "", 0644);
	if (!file_bind("real", "log"))
		SKIP(return, "cannot mount");
	MUST(fin_log_open(journal, "log", NULL, NULL));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, (int)nr_whole_syncs);
	unmount("log");
}

TEST_F(name, a_failed_sync_fails_the_flush_and_is_made_again)
{
	open_in("a");
	nr_failures_due = 1;
	EXPECT_EQ(-EIO, commit(true));
	EXPECT_EQ(0, commit(true));
	EXPECT_EQ(1, syncs_of("a"));
}

TEST_F(name, a_file_that_is_written_through_its_descriptor_is_covered)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", own(creat("file", 0644)));
	EXPECT_EQ(0, AWAIT(fin_fs_write_file(loop, path, "new", 3, 0644, record, &waited)));
	EXPECT_EQ(1, syncs_of("."));
}

TEST_HARNESS_MAIN
