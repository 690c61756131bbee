// SPDX-License-Identifier: GPL-2.0
/* What fin_fs_write_file() does with each kind of destination. */
#include <limits.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <kselftest_harness.h>

#include "files.h"
#include "rig.h"
#include "whole_sync.h"

RIG_FIXTURE(write_file);

#define NOBODY 65534

static ssize_t write_new(const char *path, mode_t mode)
{
	return AWAIT(fin_fs_write_file(loop, path, "new", 3, mode, record, &waited));
}

static mode_t mode_after(mode_t old, mode_t mode)
{
	file_make("file", "old", old);
	MUST(write_new("file", mode));
	CHECK(file_holds("file", "new"));
	return file_mode("file");
}

TEST_F(write_file, group_and_others_gain_no_access)
{
	umask(0);
	EXPECT_EQ(0600, mode_after(0600, 0666));
	EXPECT_EQ(0740, mode_after(0641, 0776));
}

TEST_F(write_file, the_mode_and_the_umask_still_narrow)
{
	umask(027);
	EXPECT_EQ(0600, mode_after(0666, 0600));
	EXPECT_EQ(0640, mode_after(0666, 0666));
}

TEST_F(write_file, set_user_id_is_kept_but_never_gained)
{
	umask(0);
	EXPECT_EQ(0755, mode_after(0755, 06755));
	EXPECT_EQ(04755, mode_after(04755, 04755));
	EXPECT_EQ(0755, mode_after(04755, 0755));
}

TEST_F(write_file, owner_and_group_are_kept_without_set_id_bits)
{
	umask(0);
	file_make("file", "old", 0600);
	if (chown("file", 1234, 4321))
		SKIP(return, "needs root");
	MUST(chmod("file", 06750));
	EXPECT_EQ(0, write_new("file", 06750));
	EXPECT_EQ(1234, file_lstat("file").st_uid);
	EXPECT_EQ(4321, file_lstat("file").st_gid);
	EXPECT_EQ(0750, file_mode("file"));
}

TEST_F(write_file, the_access_of_a_group_does_not_pass_to_another)
{
	umask(0);
	file_make("allowed", "old", 0664);
	file_make("denied", "old", 0604);
	if (chown("allowed", NOBODY, 4321))
		SKIP(return, "needs root");
	MUST(chown("denied", NOBODY, 4321));
	MUST(chown(".", NOBODY, NOBODY));
	become_nobody();
	EXPECT_EQ(0, write_new("allowed", 0666));
	EXPECT_EQ(0644, file_mode("allowed"));
	EXPECT_EQ(0, write_new("denied", 0666));
	EXPECT_EQ(0600, file_mode("denied"));
}

TEST_F(write_file, an_acl_is_kept_so_that_its_mask_does_not_go_to_the_group)
{
	char before[64], after[64];
	ssize_t len;

	umask(0);
	file_make("file", "old", 0600);
	if (!file_set_acl("file", ACCESS_ACL, 0660, 6))
		SKIP(return, "the file system of /tmp has no ACLs");
	len = MUST(getxattr("file", ACCESS_ACL, before, sizeof(before)));
	EXPECT_EQ(0, write_new("file", 0666));
	ASSERT_EQ(len, getxattr("file", ACCESS_ACL, after, sizeof(after)));
	EXPECT_EQ(0, memcmp(before, after, len));
}

TEST_F(write_file, a_user_whom_an_acl_shuts_out_does_not_become_one_of_the_others)
{
	umask(0);
	file_make("file", "old", 0600);
	if (!file_set_acl("file", ACCESS_ACL, 0644, 0))
		SKIP(return, "the file system of /tmp has no ACLs");
	EXPECT_EQ(0, write_new("file", 0604));
	EXPECT_EQ(0600, file_mode("file"));
}

TEST_F(write_file, a_default_acl_applies_only_to_a_new_file)
{
	file_make("file", "old", 0640);
	if (!file_set_acl(".", DEFAULT_ACL, 0770, 6))
		SKIP(return, "the file system of /tmp has no ACLs");
	EXPECT_EQ(0, write_new("file", 0666));
	EXPECT_FALSE(file_has_acl("file"));
	EXPECT_EQ(0, write_new("fresh", 0666));
	EXPECT_TRUE(file_has_acl("fresh"));
}

TEST_F(write_file, a_link_to_a_file_is_replaced_by_one_as_private)
{
	file_make("secret", "old", 0600);
	MUST(symlink("secret", "link"));
	EXPECT_EQ(0, write_new("link", 0666));
	EXPECT_EQ(S_IFREG | 0600, file_lstat("link").st_mode);
	EXPECT_TRUE(file_holds("link", "new"));
	EXPECT_TRUE(file_holds("secret", "old"));
}

TEST_F(write_file, a_link_to_nothing_or_to_a_directory_is_replaced)
{
	static const char *const targets[] = { "missing", "missing/x", "link", ".", "./" };

	for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
		MUST(symlink(targets[i], "link"));
		EXPECT_EQ(0, write_new("link", 0600));
		EXPECT_EQ(S_IFREG | 0600, file_lstat("link").st_mode);
		MUST(unlink("link"));
	}
}

TEST_F(write_file, a_fifo_is_written_into_even_through_a_link)
{
	char got[8] = "";
	int reader;

	MUST(mkfifo("fifo", 0600));
	MUST(symlink("fifo", "link"));
	reader = own(open("fifo", O_RDONLY | O_NONBLOCK));
	EXPECT_EQ(0, write_new("fifo", 0644));
	EXPECT_EQ(0, write_new("link", 0644));
	EXPECT_EQ(6, read(reader, got, sizeof(got)));
	EXPECT_STREQ("newnew", got);
	EXPECT_EQ(S_IFIFO | 0600, file_lstat("fifo").st_mode);
	EXPECT_TRUE(S_ISLNK(file_lstat("link").st_mode));
}

TEST_F(write_file, a_socket_or_a_fifo_with_no_reader_is_refused)
{
	MUST(mkfifo("fifo", 0600));
	MUST(mknod("socket", S_IFSOCK | 0600, 0));
	EXPECT_EQ(-ENXIO, write_new("fifo", 0644));
	EXPECT_EQ(-ENXIO, write_new("socket", 0644));
	EXPECT_TRUE(S_ISFIFO(file_lstat("fifo").st_mode));
	EXPECT_TRUE(S_ISSOCK(file_lstat("socket").st_mode));
}

TEST_F(write_file, a_cancel_ends_the_wait_for_a_fifos_reader)
{
	static const char large[2 << 20];
	int reader;
	fin_op op;

	MUST(mkfifo("fifo", 0600));
	reader = own(open("fifo", O_RDONLY | O_NONBLOCK));
	op = fin_fs_write_file(loop, "fifo", large, sizeof(large), 0600, record, &waited);
	POLL_UNTIL(is_readable(reader) || waited.calls);
	ASSERT_EQ(0, fin_op_cancel(loop, op));
	EXPECT_EQ(-ECANCELED, AWAIT(op));
}

TEST_F(write_file, a_device_stays_a_device)
{
	ssize_t expected;

	if (mknod("null", S_IFCHR | 0600, makedev(1, 3)))
		SKIP(return, "needs root");
	/* A file system that is mounted with nodev refuses to open it. */
	expected = file_holds("null", "") ? 0 : -EACCES;
	EXPECT_EQ(expected, write_new("null", 0644));
	EXPECT_EQ(S_IFCHR | 0600, file_lstat("null").st_mode);
}

TEST_F(write_file, a_link_to_a_descriptor_is_never_replaced)
{
	char path[32];
	int fd;

	file_make("output", "longer", 0600);
	fd = MUST(fcntl(own(open("output", O_WRONLY)), F_DUPFD, 100));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	MUST(symlink(path, "stdout"));
	EXPECT_EQ(0, write_new("stdout", 0644));
	EXPECT_TRUE(file_holds("output", "new"));
	close(fd);
	EXPECT_EQ(-ENOENT, write_new("stdout", 0644));
	EXPECT_TRUE(S_ISLNK(file_lstat("stdout").st_mode));
}

TEST_F(write_file, a_mounted_file_is_refused_and_kept)
{
	file_make("file", "old", 0600);
	file_make("mounted", "", 0600);
	if (!file_bind("file", "mounted"))
		SKIP(return, "needs a mount namespace");
	EXPECT_EQ(-EBUSY, write_new("mounted", 0600));
	EXPECT_TRUE(file_holds("mounted", "old"));
	EXPECT_EQ(2, count_entries("."));
	MUST(umount("mounted"));
}

TEST_F(write_file, the_longest_name_works)
{
	char name[NAME_MAX + 2] = "";

	file_make(memset(name, 'n', NAME_MAX), "old", 0600);
	EXPECT_EQ(0, write_new(name, 0600));
	EXPECT_TRUE(file_holds(name, "new"));
	EXPECT_EQ(-ENAMETOOLONG, write_new(memset(name, 'n', NAME_MAX + 1), 0600));
	EXPECT_EQ(1, count_entries("."));
}

TEST_F(write_file, a_directory_that_we_may_write_but_not_list_takes_a_file)
{
	if (!geteuid())
		MUST(chown(".", NOBODY, NOBODY));
	become_nobody();
	MUST(mkdir("drop", 0300));
	EXPECT_EQ(0, write_new("drop/file", 0600));
	EXPECT_EQ(0600, file_mode("drop/file"));
	EXPECT_EQ(1, (int)nr_whole_syncs);
	MUST(chmod("drop", 0700));
}

TEST_HARNESS_MAIN
