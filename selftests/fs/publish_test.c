// SPDX-License-Identifier: GPL-2.0
/* Giving a name to an O_TMPFILE. */
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "files.h"
#include "ordinary_user.h"
#include "whole_sync.h"
#include "worker_trap.h"

RIG_FIXTURE(publish);

static int unnamed, flags_given, faulty_step, fault, nr_steps;
static char trace[16];

static int open_unnamed(void)
{
	int fd = MUST(open(".", O_TMPFILE | O_WRONLY, 0640));

	CHECK(write(fd, "new", 3) == 3);
	return fd;
}

static ssize_t publish(int fd, const char *path, unsigned int flags)
{
	return AWAIT(fin_fs_publish(loop, fd, AT_FDCWD, path, flags, record, &waited));
}

TEST_F(publish, an_ordinary_user_names_a_file_in_a_directory)
{
	int dir;

	become_ordinary_user();
	MUST(mkdir("directory", 0700));
	dir = own(open("directory", O_PATH));
	EXPECT_EQ(0, AWAIT(fin_fs_publish(loop, own(open_unnamed()), dir, "file", 0, record,
					  &waited)));
	EXPECT_TRUE(file_holds("directory/file", "new"));
}

TEST_F(publish, a_directory_that_cannot_be_read_will_do)
{
	become_ordinary_user();
	MUST(mkdir("directory", 0300));
	EXPECT_EQ(0, publish(own(open_unnamed()), "directory/file", 0));
	EXPECT_EQ(1, (int)nr_whole_syncs);
	MUST(chmod("directory", 0700));
	EXPECT_TRUE(file_holds("directory/file", "new"));
}

TEST_F(publish, a_link_is_replaced_and_not_followed)
{
	file_make("target", "old", 0644);
	MUST(symlink("target", "link"));
	EXPECT_EQ(0, publish(own(open_unnamed()), "link", 0));
	EXPECT_TRUE(file_holds("link", "new"));
	EXPECT_TRUE(file_holds("target", "old"));
}

TEST_F(publish, a_refusal_changes_nothing_and_another_name_can_be_tried)
{
	int fd = own(open_unnamed());

	file_make("file", "old", 0644);
	MUST(mkdir("directory", 0700));
	EXPECT_EQ(-EEXIST, publish(fd, "file", FIN_PUBLISH_NOREPLACE));
	EXPECT_EQ(-EISDIR, publish(fd, "directory", 0));
	EXPECT_EQ(-ENOENT, publish(fd, "missing/file", 0));
	EXPECT_EQ(-EINVAL, fin_fs_publish(loop, fd, AT_FDCWD, "file", 0x80, NULL, NULL));
	EXPECT_TRUE(file_holds("file", "old"));
	EXPECT_EQ(2, count_entries("."));
	EXPECT_EQ(0, publish(fd, "other", FIN_PUBLISH_NOREPLACE));
}

TEST_F(publish, publishing_twice_leaves_one_name)
{
	int fd = own(open_unnamed());

	EXPECT_EQ(0, publish(fd, "file", 0));
	EXPECT_EQ(0, publish(fd, "file", 0));
	EXPECT_EQ(1, count_entries("."));
}

static fin_op start(struct fin_loop *trapped, fin_result_cb cb, void *ctx)
{
	return fin_fs_publish(trapped, unnamed, AT_FDCWD, "file", flags_given, cb, ctx);
}

/* In the trace, F and D are syncs of the file and of the directory, and R is the rename. */
static int judge(int step, const struct seccomp_data *call)
{
	/* The calls before the first open are those of a worker that is starting. */
	if (!nr_steps && call->nr != SYS_openat)
		return TRAP_PASS;
	step = nr_steps++;
	if (call->nr == SYS_fsync)
		trace[strlen(trace)] = (int)call->args[0] == unnamed ? 'F' : 'D';
	else if (!strchr(trace, 'R') && file_holds("file", "new"))
		trace[strlen(trace)] = 'R';
	/* Linux 6.1 gives an ordinary user this answer. */
	if (call->nr == SYS_linkat && (call->args[4] & AT_EMPTY_PATH))
		return -ENOENT;
	return step == faulty_step ? fault : TRAP_PASS;
}

static ssize_t replace_trapped(int flags, int step, int verdict)
{
	ssize_t result;

	file_make("file", "old", 0644);
	memset(trace, 0, sizeof(trace));
	unnamed = open_unnamed();
	flags_given = flags;
	nr_steps = 0;
	faulty_step = step;
	fault = verdict;
	result = run_trapped(start, judge);
	close(unnamed);
	return result;
}

TEST_F(publish, the_file_is_synced_before_the_rename_and_the_directory_after)
{
	EXPECT_EQ(0, replace_trapped(0, -1, 0));
	EXPECT_STREQ("FRFD", trace);
}

TEST_F(publish, the_syncs_can_be_left_out)
{
	EXPECT_EQ(0, replace_trapped(FIN_PUBLISH_NO_SYNC, -1, 0));
	EXPECT_STREQ("R", trace);
}

TEST_F(publish, a_failure_or_a_cancel_at_any_step_leaves_one_whole_file)
{
	int fds = count_fds(), steps;

	MUST(replace_trapped(0, -1, 0));
	steps = nr_steps;
	for (int i = 0; i < 2 * steps; i++) {
		ssize_t result = replace_trapped(0, i / 2, i % 2 ? TRAP_CANCEL : -EIO);

		EXPECT_TRUE(!result || result == (i % 2 ? -ECANCELED : -EIO));
		EXPECT_TRUE(file_holds("file", !result || strstr(trace, "RF") ? "new" : "old"));
		EXPECT_EQ(1, count_entries("."));
		EXPECT_EQ(fds, count_fds());
	}
}

TEST_HARNESS_MAIN
