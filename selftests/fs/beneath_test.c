// SPDX-License-Identifier: GPL-2.0
/* fin_fs_open_beneath() where openat2() is refused. */
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "mounts.h"
#include "rig.h"

RIG_FIXTURE(beneath);

#define PATHS 2000

struct trial {
	char path[96];
	int flags;
	int64_t expected; /* The inode that the kernel opens, or its error. */
};

static int make_tree(void)
{
	static const char *const links[][2] = {
		{ "file", "root/link" },      { "a/b", "root/deep" },
		{ "../..", "root/a/b/top" },  { "..", "root/up" },
		{ "../secret", "root/out" },  { "/", "root/a/absolute" },
		{ "loop", "root/loop" },      { "absent", "root/dangling" },
		{ "../file", "root/a/link" },
	};

	MUST(mkdir("root", 0700));
	MUST(mkdir("root/a", 0700));
	MUST(mkdir("root/a/b", 0700));
	file_write("secret", "", 0);
	file_write("root/file", "", 0);
	file_write("root/a/b/file", "", 0);
	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		MUST(symlink(links[i][0], links[i][1]));
	return own(open("root", O_PATH));
}

static int64_t inode_of(int64_t fd)
{
	struct stat st;

	if (fd < 0)
		return fd;
	MUST(fstat((int)fd, &st));
	close((int)fd);
	return (int64_t)st.st_ino;
}

static void make_trial(struct trial *trial, int root)
{
	static const char *const names[] = { "a",    "a",    "b",	 "..",	".",	    "",
					     "file", "link", "deep",	 "top", "absolute", "loop",
					     "up",   "out",  "dangling", "root" };
	static const int flags[] = { O_RDONLY, O_NOFOLLOW, O_PATH, O_PATH | O_NOFOLLOW,
				     O_DIRECTORY };
	char *end = trial->path;
	long fd;

	for (int n = 1 + (int)random_below(4); n--;)
		end = stpcpy(stpcpy(end, names[random_below(ARRAY_SIZE(names))]), n ? "/" : "");
	trial->flags = flags[random_below(ARRAY_SIZE(flags))];
	do {
		struct open_how how = { .flags = trial->flags, .resolve = RESOLVE_BENEATH };

		fd = syscall(SYS_openat2, root, trial->path, &how, sizeof(how));
	} while (fd < 0 && errno == EAGAIN);
	trial->expected = inode_of(fd < 0 ? -errno : fd);
}

static ssize_t open_beneath(int root, const char *path, int flags)
{
	return AWAIT(fin_fs_open_beneath(loop, root, path, flags, 0600, record, &waited));
}

TEST_F(beneath, random_paths_lead_where_the_kernel_leads_them)
{
	static struct trial trials[PATHS];
	int root = make_tree(), count = 0, opened = 0;

	/* Most random paths lead nowhere. */
	while (count < rounds(PATHS) || opened < 20) {
		ASSERT_LT(count, PATHS);
		make_trial(&trials[count], root);
		opened += trials[count++].expected >= 0;
	}
	refuse_syscall(SYS_openat2, ENOSYS);
	for (struct trial *trial = trials; trial < trials + count; trial++) {
		EXPECT_EQ(trial->expected, inode_of(open_beneath(root, trial->path, trial->flags)))
		TH_LOG("%s with flags %o", trial->path, trial->flags);
	}
}

/* The kernel says so of a ".." whenever anything on the machine is renamed during the lookup. */
TEST_F(beneath, a_lookup_that_the_kernel_keeps_giving_up_on_succeeds)
{
	int root = make_tree();

	refuse_syscall(SYS_openat2, EAGAIN);
	EXPECT_GT(inode_of(open_beneath(root, "a/link", O_RDONLY)), 0);
}

TEST_F(beneath, files_are_created_inside_and_not_outside)
{
	int root = make_tree();

	MUST(symlink("../new", "root/escape"));
	refuse_syscall(SYS_openat2, EPERM);
	EXPECT_EQ(-EEXIST, open_beneath(root, "dangling", O_WRONLY | O_CREAT | O_EXCL));
	EXPECT_GT(inode_of(open_beneath(root, "dangling", O_WRONLY | O_CREAT)), 0);
	EXPECT_EQ(0, access("root/absent", F_OK));
	EXPECT_EQ(-EXDEV, open_beneath(root, "escape", O_WRONLY | O_CREAT));
	EXPECT_EQ(-1, access("new", F_OK));
}

TEST_F(beneath, odd_flags_and_trailing_slashes_work_as_with_open)
{
	static const struct trial trials[] = {
		{ .path = "file", .flags = O_PATH | O_RDWR | O_NONBLOCK },
		{ .path = "file", .flags = 1 << 30 },
		{ .path = "absent/", .flags = O_CREAT },
		{ .path = "file/", .flags = O_CREAT },
		{ .path = "a//", .flags = O_CREAT | O_EXCL },
	};
	int root = make_tree();

	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
			int fd = openat(root, trials[i].path, trials[i].flags, 0600);

			EXPECT_EQ(inode_of(fd < 0 ? -errno : fd),
				  inode_of(open_beneath(root, trials[i].path, trials[i].flags)));
		}
		/* A worker keeps the filter that it started with. */
		refuse_syscall(SYS_openat2, ENOSYS);
		rig_reopen(NULL);
	}
}

TEST_F(beneath, a_mount_can_forbid_links)
{
	int root;

	if (!mount_tmpfs("root", MS_NOSYMFOLLOW, NULL))
		SKIP(return, "cannot mount");
	file_write("root/file", "", 0);
	MUST(symlink(".", "root/link"));
	root = own(open("root", O_PATH));
	refuse_syscall(SYS_openat2, ENOSYS);
	EXPECT_EQ(-ELOOP, inode_of(open_beneath(root, "link/file", O_RDONLY)));
	unmount("root");
}

TEST_F(beneath, only_the_plain_links_in_proc_are_followed)
{
	int root = own(open("/proc", O_PATH));

	refuse_syscall(SYS_openat2, ENOSYS);
	EXPECT_GT(inode_of(open_beneath(root, "self/status", O_RDONLY)), 0);
	EXPECT_EQ(-ELOOP, open_beneath(root, "self/cwd", O_RDONLY));
	EXPECT_EQ(-ELOOP, open_beneath(root, "self/ns/mnt", O_RDONLY));
}

/* The setting is the whole machine's, so the test mounts a file of its own over it. */
TEST_F(beneath, a_strangers_link_in_a_sticky_directory_obeys_protected_symlinks)
{
	int root = make_tree();

	MUST(chmod("root", 01777));
	file_write("setting", "1\n", 2);
	if (lchown("root/link", 1, 1) || lchown("root/deep", 1, 1) ||
	    !file_bind("setting", "/proc/sys/fs/protected_symlinks"))
		SKIP(return, "needs root");
	MUST(symlink("file", "root/ours"));
	refuse_syscall(SYS_openat2, ENOSYS);
	EXPECT_EQ(-EACCES, inode_of(open_beneath(root, "link", O_RDONLY)));
	EXPECT_EQ(-EACCES, inode_of(open_beneath(root, "deep/", O_RDONLY)));
	EXPECT_GT(inode_of(open_beneath(root, "deep/file", O_RDONLY)), 0);
	EXPECT_GT(inode_of(open_beneath(root, "ours", O_RDONLY)), 0);
	file_write("setting", "0\n", 2);
	EXPECT_GT(inode_of(open_beneath(root, "link", O_RDONLY)), 0);
}

TEST_HARNESS_MAIN
