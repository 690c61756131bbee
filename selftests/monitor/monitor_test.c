// SPDX-License-Identifier: GPL-2.0
/* What a monitor reports, and what it does at its limits. */
#include <dirent.h>
#include <limits.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "mounts.h"
#include "rig.h"

RIG_FIXTURE(monitor);

#define NR_KINDS (FIN_CHANGE_FAILED + 1)

/* The text has a line for each report, but for those in the mask @ignored. */
static struct journal {
	char text[1024];
	unsigned int ignored;
	int counts[NR_KINDS];
	int error;
	int fd;
	int64_t size;
} journal;

#define ALL_KINDS (~0U)
#define CONTENTS  (1 << FIN_CHANGE_MODIFIED | 1 << FIN_CHANGE_CLOSED)

static void note(void *ctx, const struct fin_change *change)
{
	static const char *const kinds[] = { "ready",	 "created",   "deleted", "replaced",
					     "renamed",	 "modified",  "closed",	 "attributes",
					     "overflow", "unwatched", "failed" };
	struct journal *to = ctx;
	size_t len = strlen(to->text);

	to->counts[change->kind]++;
	to->error = change->error ?: to->error;
	if (change->fd >= 0) {
		to->fd = own(change->fd);
		to->size = change->size;
	}
	if (!(to->ignored & 1 << change->kind) && change->kind != FIN_CHANGE_READY)
		snprintf(to->text + len, sizeof(to->text) - len, "%s %s%s%s%s;",
			 kinds[change->kind], change->old_name ?: "", change->old_name ? ">" : "",
			 change->name, change->is_folder ? "/" : "");
}

static struct fin_monitor *start_for(struct journal *to, const char *path, unsigned int flags)
{
	int ready = to->counts[FIN_CHANGE_READY];
	struct fin_monitor *monitor;

	MUST(fin_monitor_new(loop, &monitor, path, flags, note, to));
	RUN_UNTIL(to->counts[FIN_CHANGE_READY] > ready || to->counts[FIN_CHANGE_FAILED]);
	return monitor;
}

static struct fin_monitor *start(const char *path, unsigned int flags, unsigned int ignored)
{
	journal.ignored = ignored;
	return start_for(&journal, path, flags);
}

static void stop(struct fin_monitor *monitor)
{
	struct outcome closed = { 0 };

	fin_on_close(monitor, count_call, &closed);
	fin_close(monitor);
	RUN_UNTIL(closed.calls);
}

static bool hears_in(struct journal *from, const char *text)
{
	bool matches;

	RUN_UNTIL(strlen(from->text) >= strlen(text) ||
		  strncmp(from->text, text, strlen(from->text)) != 0);
	matches = !strcmp(from->text, text);
	if (!matches)
		fprintf(stderr, "# Heard \"%s\".\n", from->text);
	from->text[0] = '\0';
	return matches;
}

#define HEARS(text) ASSERT_TRUE(hears_in(&journal, text))

static void touch(const char *path)
{
	MUST(mknod(path, S_IFREG | 0644, 0));
}

static void append(const char *path)
{
	int fd = MUST(open(path, O_WRONLY | O_APPEND));

	CHECK(write(fd, "x", 1) == 1);
	close(fd);
}

static const char *numbered(const char *prefix, int number)
{
	static char path[64];

	snprintf(path, sizeof(path), "%s%d", prefix, number);
	return path;
}

/* The watches that the kernel has for this process. */
static int count_watches(void)
{
	char line[512];
	int count = 0;

	for (int fd = 0; fd < 64; fd++) {
		FILE *info = fopen(numbered("/proc/self/fdinfo/", fd), "r");

		while (info && fgets(line, sizeof(line), info))
			count += !strncmp(line, "inotify wd:", 11);
		if (info)
			fclose(info);
	}
	return count;
}

TEST_F(monitor, bad_arguments_are_refused)
{
	struct fin_monitor *monitor;
	char path[PATH_MAX + 1] = "";

	EXPECT_EQ(-EINVAL, fin_monitor_new(loop, &monitor, "", 0, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_monitor_new(loop, &monitor, ".", 8, NULL, NULL));
	memset(path, '/', PATH_MAX);
	EXPECT_EQ(-ENAMETOOLONG, fin_monitor_new(loop, &monitor, path, 0, NULL, NULL));
}

TEST_F(monitor, a_file_is_followed_through_replacement_rotation_and_deletion)
{
	touch("file");
	start("file", 0, 0);
	append("file");
	HEARS("modified ;closed ;");
	MUST(chmod("file", 0600));
	HEARS("attributes ;");
	touch("new");
	MUST(rename("new", "file"));
	HEARS("replaced ;");
	MUST(rename("file", "old"));
	HEARS("deleted ;");
	append("old");
	touch("file");
	HEARS("created ;");
	MUST(link("file", "alias"));
	HEARS("attributes ;");
	append("alias");
	HEARS("modified ;closed ;");
	MUST(unlink("file"));
	HEARS("deleted ;");
}

TEST_F(monitor, a_path_is_followed_while_its_directories_come_and_go)
{
	start("a/b/../b/file", 0, 0);
	MUST(mkdir("a", 0755));
	MUST(mkdir("a/b", 0755));
	touch("a/b/file");
	HEARS("created ;");
	MUST(rename("a", "z"));
	HEARS("deleted ;");
	MUST(rename("z", "a"));
	HEARS("created ;");
}

TEST_F(monitor, a_link_that_is_switched_as_by_kubernetes_is_one_replacement)
{
	MUST(mkdir("..1", 0755));
	touch("..1/config");
	MUST(symlink("..1", "..data"));
	MUST(symlink("..data/config", "config"));
	start("config", 0, 0);
	MUST(mkdir("..2", 0755));
	touch("..2/config");
	MUST(symlink("..2", "..data_tmp"));
	MUST(rename("..data_tmp", "..data"));
	MUST(unlink("..1/config"));
	MUST(rmdir("..1"));
	HEARS("replaced ;");
	append("..2/config");
	HEARS("modified ;closed ;");
}

TEST_F(monitor, a_circle_of_links_is_reported_and_can_be_repaired)
{
	MUST(symlink("a", "b"));
	MUST(symlink("b", "a"));
	start("a", 0, 0);
	HEARS("unwatched ;");
	EXPECT_EQ(-ELOOP, journal.error);
	touch("file");
	MUST(rename("file", "b"));
	HEARS("created ;");
}

TEST_F(monitor, each_file_of_a_log_is_handed_over_once)
{
	int first;

	file_make("log", "one", 0644);
	start("log", FIN_MONITOR_OPEN, 1 << FIN_CHANGE_CLOSED);
	HEARS("created ;");
	EXPECT_EQ(3, journal.size);
	first = journal.fd;
	MUST(rename("log", "log.1"));
	HEARS("deleted ;");
	MUST(rename("log.1", "log"));
	HEARS("created ;");
	EXPECT_EQ(first, journal.fd);
	MUST(rename("log", "log.1"));
	file_make("log", "second", 0644);
	HEARS("replaced ;");
	EXPECT_TRUE(file_holds(numbered("/proc/self/fd/", journal.fd), "second"));
	append("log.1");
	HEARS("modified ;");
}

TEST_F(monitor, a_directory_reports_its_own_entries_and_pairs_renames)
{
	MUST(mkdir("top", 0755));
	start("top", 0, 0);
	MUST(mkdir("top/sub", 0755));
	touch("top/sub/unseen");
	touch("top/a");
	append("top/a");
	MUST(rename("top/a", "top/b"));
	MUST(rename("top/b", "outside"));
	HEARS("created sub/;created a;modified a;closed a;renamed a>b;deleted b;");
	MUST(rename("outside", "top/c"));
	HEARS("created c;");
	MUST(rename("top/sub/unseen", "top/c"));
	HEARS("replaced c;");
}

TEST_F(monitor, a_tree_picks_up_new_and_moved_directories)
{
	MUST(mkdir("top", 0755));
	start("top", FIN_MONITOR_TREE, 1 << FIN_CHANGE_CLOSED);
	MUST(mkdir("top/a", 0755));
	MUST(mkdir("top/a/b", 0755));
	touch("top/a/b/file");
	HEARS("created a/;created a/b/;created a/b/file;");
	MUST(rename("top/a/b", "top/c"));
	append("top/c/file");
	HEARS("renamed a/b>c/;modified c/file;");
	MUST(rename("top/c", "outside"));
	append("outside/file");
	HEARS("deleted c/;");
	MUST(rename("outside", "top/d"));
	HEARS("created d/;created d/file;");
}

TEST_F(monitor, an_exchange_reports_new_contents_for_both_names)
{
	touch("a");
	touch("b");
	start(".", 0, 0);
	MUST(renameat2(AT_FDCWD, "a", AT_FDCWD, "b", RENAME_EXCHANGE));
	HEARS("renamed a>b;renamed b>a;replaced a;created b;");
}

TEST_F(monitor, overlapping_monitors_each_get_their_own_view)
{
	static struct journal inner;
	struct fin_monitor *outer;

	MUST(mkdir("sub", 0755));
	touch("file");
	outer = start(".", FIN_MONITOR_TREE, 0);
	start_for(&inner, "sub", 0);
	MUST(rename("file", "sub/file"));
	HEARS("renamed file>sub/file;");
	EXPECT_TRUE(hears_in(&inner, "created file;"));
	stop(outer);
	MUST(unlink("sub/file"));
	EXPECT_TRUE(hears_in(&inner, "deleted file;"));
}

TEST_F(monitor, a_thousand_monitors_share_one_descriptor_and_give_back_their_watches)
{
	static struct fin_monitor *monitors[1000];
	static struct journal journals[1000];
	int fds = count_fds(), watches;

	start("absent", 0, 0);
	watches = count_watches();
	for (int i = 0; i < 1000; i++) {
		touch(numbered("f", i));
		MUST(fin_monitor_new(loop, &monitors[i], numbered("f", i), 0, note, &journals[i]));
	}
	for (int i = 0; i < 1000; i++) {
		RUN_UNTIL(journals[i].counts[FIN_CHANGE_READY]);
		append(numbered("f", i));
	}
	for (int i = 0; i < 1000; i++) {
		ASSERT_TRUE(hears_in(&journals[i], "modified ;closed ;"));
	}
	EXPECT_EQ(watches + 1000, count_watches());
	for (int i = 1; i < 1000; i++)
		fin_close(monitors[i]);
	stop(monitors[0]);
	EXPECT_EQ(watches, count_watches());
	POLL_UNTIL(count_fds() == fds + 1);
}

TEST_F(monitor, memory_is_in_proportion_to_the_tree)
{
	const int count = 2000;
	size_t before;

	stop(start(".", 0, 0));
	for (int i = 0; i < count; i++)
		MUST(mkdir(numbered("d", i), 0755));
	before = heap_in_use();
	start(".", FIN_MONITOR_TREE | FIN_MONITOR_EXISTING, ALL_KINDS);
	EXPECT_EQ(count + 1, journal.counts[FIN_CHANGE_CREATED]);
	EXPECT_LT(heap_in_use() - before, 500 * count);
}

TEST_F(monitor, overflow_is_reported_and_the_names_are_made_up_for)
{
	char text[16] = "";
	int limit, fds[2];

	file_read("/proc/sys/fs/inotify/max_queued_events", text, sizeof(text) - 1);
	limit = (int)strtol(text, NULL, 10);
	if (limit > 1 << 17)
		SKIP(return, "the kernel's queue is too long to fill");
	MUST(mkdir("top", 0755));
	MUST(mkdir("top/sub", 0755));
	touch("top/sub/gone");
	fds[0] = own(creat("top/a", 0644));
	fds[1] = own(creat("top/b", 0644));
	start("top", FIN_MONITOR_TREE, CONTENTS);
	for (int i = 0; i <= limit + 8192; i++)
		CHECK(pwrite(fds[i % 2], "x", 1, 0) == 1);
	MUST(unlink("top/sub/gone"));
	MUST(mkdir("top/sub/new", 0755));
	touch("top/sub/new/file");
	HEARS("overflow /;created sub/new/;deleted sub/gone;created sub/new/file;");
}

/* A user namespace has limits of its own. It cannot be entered once a worker has started. */
static bool set_limit(const char *name, int value)
{
	int fd;

	rig_close_loop();
	/* The kernel still counts a thread for a moment after it has been joined. */
	while (count_threads("finloop"))
		usleep(1000);
	fd = unshare(CLONE_NEWUSER) ? -1 : open(name, O_WRONLY);
	rig_reopen(NULL);
	return fd >= 0 && dprintf(own(fd), "%d", value) > 0;
}

TEST_F(monitor, running_out_of_watches_is_reported_for_each_directory)
{
	struct fin_monitor *monitor = start(".", 0, ALL_KINDS);
	int for_the_path = count_watches();

	stop(monitor);
	for (int i = 0; i < 5; i++)
		MUST(mkdir(numbered("d", i), 0755));
	touch("file");
	if (!set_limit("/proc/sys/user/max_inotify_watches", for_the_path + 2))
		SKIP(return, "needs a user namespace");
	start(".", FIN_MONITOR_TREE, ALL_KINDS);
	EXPECT_EQ(3, journal.counts[FIN_CHANGE_UNWATCHED]);
	EXPECT_EQ(-ENOSPC, journal.error);
	append("file");
	RUN_UNTIL(journal.counts[FIN_CHANGE_MODIFIED]);

	journal.error = 0;
	start("file", 0, ALL_KINDS);
	EXPECT_EQ(1, journal.counts[FIN_CHANGE_FAILED]);
	EXPECT_EQ(-ENOSPC, journal.error);
}

TEST_F(monitor, without_an_instance_it_fails_and_lets_the_loop_end)
{
	limit_fds(0);
	start(".", 0, 0);
	HEARS("failed ;");
	EXPECT_EQ(-EMFILE, journal.error);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
}

TEST_F(monitor, a_directory_that_may_not_be_read_is_watched_once_it_may)
{
	if (!geteuid())
		MUST(chown(".", 65534, 65534));
	become_nobody();
	MUST(mkdir("top", 0755));
	MUST(mkdir("top/private", 0300));
	touch("top/private/file");
	start("top", FIN_MONITOR_TREE, 0);
	HEARS("unwatched private/;");
	EXPECT_EQ(-EACCES, journal.error);
	MUST(chmod("top/private", 0700));
	HEARS("attributes private/;created private/file;");
}

TEST_F(monitor, each_failed_allocation_is_reported_and_leaks_nothing)
{
	struct fin_monitor *monitor;
	int failures = 0;
	bool is_reached;

	MUST(mkdir("top", 0755));
	MUST(mkdir("top/sub", 0755));
	touch("top/sub/file");
	do {
		journal = (struct journal){ .ignored = ALL_KINDS };
		failing_allocation = allocations + ++failures;
		if (fin_monitor_new(loop, &monitor, "top", FIN_MONITOR_TREE | FIN_MONITOR_EXISTING,
				    note, &journal) == -ENOMEM) {
			is_reached = true;
			continue;
		}
		RUN_UNTIL(journal.counts[FIN_CHANGE_READY] || journal.counts[FIN_CHANGE_FAILED]);
		stop(monitor);
		is_reached = allocations >= failing_allocation;
		ASSERT_TRUE(journal.error == -ENOMEM || journal.counts[FIN_CHANGE_CREATED] == 3);
		ASSERT_EQ(0, count_watches());
	} while (is_reached);
	failing_allocation = 0;
	EXPECT_GT(failures, 20);
}

TEST_F(monitor, a_descriptor_in_proc_is_followed_to_its_file_and_not_its_name)
{
	int fd;

	file_make("log", "open", 0644);
	fd = own(open("log", O_RDONLY));
	MUST(unlink("log"));
	file_make("log (deleted)", "named", 0644);
	start(numbered("/proc/self/fd/", fd), FIN_MONITOR_OPEN, 0);
	HEARS("created ;");
	EXPECT_TRUE(file_holds(numbered("/proc/self/fd/", journal.fd), "open"));
}

TEST_F(monitor, names_behind_a_link_in_proc_are_watched)
{
	char path[64];

	if (!mount_tmpfs("other", 0, NULL))
		SKIP(return, "cannot mount");
	/* The link's text is now "/", as is that of another namespace's root. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d/log", own(open("other", O_PATH)));
	unmount("other");
	start(path, 0, 0);
	touch(path);
	HEARS("created ;");
}

TEST_F(monitor, a_link_that_the_kernel_will_not_follow_is_not_followed)
{
	if (!mount_tmpfs("disk", MS_NOSYMFOLLOW, NULL))
		SKIP(return, "cannot mount");
	touch("disk/file");
	MUST(symlink("file", "disk/link"));
	start("disk/link", FIN_MONITOR_OPEN, 0);
	HEARS("unwatched ;");
	EXPECT_EQ(-ELOOP, journal.error);
	MUST(rename("disk/file", "disk/link"));
	HEARS("created ;");
	unmount("disk");
}

static _Atomic int nr_listings;

/* The library's calls come here. */
ssize_t getdents64(int fd, void *buf, size_t size)
{
	nr_listings++;
	return syscall(SYS_getdents64, fd, buf, size);
}

/* An overlay builds a directory's whole listing for each descriptor that reads from it. */
TEST_F(monitor, a_burst_of_moves_out_does_not_list_the_directory_for_each)
{
	MUST(mkdir("top", 0755));
	for (int i = 0; i < 100; i++)
		touch(numbered("top/", i));
	start("top", 0, ALL_KINDS);
	nr_listings = 0;
	for (int i = 0; i < 100; i++)
		MUST(rename(numbered("top/", i), "outside"));
	RUN_UNTIL(journal.counts[FIN_CHANGE_DELETED] == 100);
	EXPECT_LT((int)nr_listings, 50);
}

TEST_HARNESS_MAIN
