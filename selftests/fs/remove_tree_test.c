// SPDX-License-Identifier: GPL-2.0
/* Removing a tree, and nothing but that tree. */
#include <sys/mount.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "files.h"
#include "ordinary_user.h"
#include "worker_trap.h"

RIG_FIXTURE(tree);

static int chosen_step, nr_steps;

static ssize_t remove_tree(const char *path)
{
	return AWAIT(fin_fs_remove_tree(loop, AT_FDCWD, path, record, &waited));
}

static void make_trees(void)
{
	MUST(mkdir("tree", 0755));
	MUST(mkdir("tree/a", 0755));
	MUST(mkdir("tree/a/b", 0755));
	file_make("tree/a/b/file", "", 0644);
	MUST(mkdir("outside", 0755));
	file_make("outside/file", "kept", 0644);
}

TEST_F(tree, links_are_removed_and_not_followed)
{
	make_trees();
	MUST(symlink("../../outside", "tree/a/link"));
	MUST(symlink("outside", "link"));
	EXPECT_EQ(-ENOTDIR, remove_tree("link/"));
	EXPECT_EQ(0, remove_tree("link"));
	EXPECT_EQ(0, remove_tree("tree//"));
	EXPECT_EQ(1, count_entries("."));
	EXPECT_TRUE(file_holds("outside/file", "kept"));
}

TEST_F(tree, a_path_that_ends_in_dots_is_refused)
{
	int dir;

	make_trees();
	dir = own(open("tree/a/b", O_PATH));
	EXPECT_EQ(-EINVAL, AWAIT(fin_fs_remove_tree(loop, dir, ".", record, &waited)));
	EXPECT_EQ(-EINVAL, AWAIT(fin_fs_remove_tree(loop, dir, "../", record, &waited)));
	EXPECT_EQ(-ENOENT, AWAIT(fin_fs_remove_tree(loop, dir, "", record, &waited)));
	EXPECT_EQ(-EINVAL, remove_tree("tree/a/.."));
	EXPECT_EQ(-ENOENT, remove_tree("missing"));
	EXPECT_EQ(1, count_entries("tree/a/b"));
}

/* The root is a directory of the test's own, so a broken guard can do no harm. */
TEST_F(tree, the_root_is_refused)
{
	pid_t child;
	int status;

	make_trees();
	rig_close_loop();
	child = MUST(fork());
	if (!child) {
		if (!enter_namespace(CLONE_NEWNS) || chroot("outside") || chdir("/"))
			syscall(SYS_exit_group, KSFT_SKIP);
		rig_reopen(NULL);
		syscall(SYS_exit_group,
			remove_tree("/") != -EINVAL || remove_tree("///") != -EINVAL);
	}
	status = exit_status(child);
	if (status == KSFT_SKIP)
		SKIP(return, "cannot change the root");
	EXPECT_EQ(0, status);
	EXPECT_TRUE(file_holds("outside/file", "kept"));
}

TEST_F(tree, a_mount_is_not_entered)
{
	make_trees();
	if (!file_bind("outside", "tree/a/b"))
		SKIP(return, "cannot mount");
	EXPECT_EQ(-EBUSY, remove_tree("tree"));
	EXPECT_EQ(-EBUSY, remove_tree("tree/a/b"));
	EXPECT_TRUE(file_holds("outside/file", "kept"));
	MUST(umount("tree/a/b"));
}

TEST_F(tree, a_deep_tree_needs_three_descriptors)
{
	int top = own(open(".", O_PATH));

	for (int i = 0; i < 300 + rounds(3000); i++) {
		MUST(mkdir("a-directory-in-a-directory", 0700));
		MUST(chdir("a-directory-in-a-directory"));
	}
	MUST(fchdir(top));
	limit_fds(3);
	EXPECT_EQ(0, remove_tree("a-directory-in-a-directory"));
	limit_fds(-1);
	EXPECT_EQ(0, count_entries("."));
}

TEST_F(tree, a_wide_tree_is_removed)
{
	char path[32];

	make_trees();
	for (int i = 0; i < 600; i++) {
		snprintf(path, sizeof(path), "tree/%d", i);
		MUST(mkdir(path, 0700));
		snprintf(path, sizeof(path), "tree/%d/fifo", i);
		MUST(i % 3 ? mkfifo(path, 0600) : 0);
	}
	EXPECT_EQ(0, remove_tree("tree"));
	EXPECT_EQ(1, count_entries("."));
}

TEST_F(tree, an_ordinary_user_is_stopped_by_a_read_only_directory)
{
	become_ordinary_user();
	make_trees();
	MUST(chmod("tree/a/b", 0500));
	EXPECT_EQ(-EACCES, remove_tree("tree"));
	MUST(chmod("tree/a/b", 0700));
	EXPECT_EQ(0, remove_tree("tree"));
}

static fin_op start(struct fin_loop *trapped, fin_result_cb cb, void *ctx)
{
	return fin_fs_remove_tree(trapped, AT_FDCWD, "tree", cb, ctx);
}

static int cancel_on_listing(int step, const struct seccomp_data *call)
{
	return call->nr == SYS_getdents64 ? TRAP_CANCEL : TRAP_PASS;
}

TEST_F(tree, a_cancel_stops_the_removal)
{
	make_trees();
	EXPECT_EQ(-ECANCELED, run_trapped(start, cancel_on_listing));
	EXPECT_EQ(1, count_entries("tree/a/b"));
}

static int move_once_emptied(int step, const struct seccomp_data *call)
{
	if (access("tree/a/b/file", F_OK))
		rename("tree/a/b", "outside/b");
	return TRAP_PASS;
}

TEST_F(tree, a_directory_that_is_moved_does_not_lead_outside)
{
	make_trees();
	EXPECT_EQ(-ESTALE, run_trapped(start, move_once_emptied));
	EXPECT_EQ(2, count_entries("outside"));
}

static int fail_chosen_step(int step, const struct seccomp_data *call)
{
	/* The calls before the first open are those of a worker that is starting. */
	if (!nr_steps && call->nr != SYS_openat)
		return TRAP_PASS;
	return nr_steps++ == chosen_step ? -EIO : TRAP_PASS;
}

TEST_F(tree, a_failure_at_any_step_is_reported_and_leaks_nothing)
{
	int fds = count_fds();

	do {
		ssize_t result;

		make_trees();
		nr_steps = 0;
		result = run_trapped(start, fail_chosen_step);
		EXPECT_EQ(access("tree", F_OK) ? 0 : -EIO, result);
		EXPECT_EQ(fds, count_fds());
		remove_tree("tree");
		MUST(remove_tree("outside"));
	} while (chosen_step++ < nr_steps);
}

static bool is_top(int fd)
{
	struct stat st;

	return !fstat(fd, &st) && st.st_ino == file_lstat("tree").st_ino;
}

static int count_listings(int step, const struct seccomp_data *call)
{
	nr_steps += call->nr == SYS_getdents64 && is_top((int)call->args[0]);
	return TRAP_PASS;
}

/* An overlay builds a directory's whole listing for each descriptor that reads from it. */
TEST_F(tree, a_directory_is_listed_once_however_many_it_holds)
{
	char path[32];

	MUST(mkdir("tree", 0755));
	for (int i = 0; i < 20; i++) {
		snprintf(path, sizeof(path), "tree/%d", i);
		MUST(mkdir(path, 0700));
		snprintf(path, sizeof(path), "tree/%d/fifo", i);
		MUST(mkfifo(path, 0600));
	}
	EXPECT_EQ(0, run_trapped(start, count_listings));
	EXPECT_EQ(2, nr_steps);
	EXPECT_EQ(0, count_entries("."));
}

static int swap_for_link(int step, const struct seccomp_data *call)
{
	if (call->nr == SYS_getdents64)
		nr_steps++;
	if (nr_steps && call->nr == SYS_openat && !rename("tree/a", "moved"))
		MUST(symlink("../outside", "tree/a"));
	return TRAP_PASS;
}

TEST_F(tree, a_directory_that_becomes_a_link_after_the_listing_is_not_entered)
{
	make_trees();
	EXPECT_EQ(-ENOTDIR, run_trapped(start, swap_for_link));
	EXPECT_TRUE(file_holds("outside/file", "kept"));
}

TEST_HARNESS_MAIN
