// SPDX-License-Identifier: GPL-2.0
/* What the two copy calls do with each kind of source and destination. */
#include <limits.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <kselftest_harness.h>

#include "files.h"
#include "rig.h"
#include "worker_trap.h"

RIG_FIXTURE(copy);

#define NOBODY 65534
#define SIZE   100001

static char data[SIZE], got[SIZE + 2];
/* For the functions that run_trapped() calls. */
static int verdict, at_step, from_fd, to_fd;
static unsigned int flags;
static bool reached;

static ssize_t copy_to(const char *path)
{
	return AWAIT(fin_fs_copy(loop, "from", path, 0, record, &waited));
}

static ssize_t copy_range(int from, int64_t from_offset, int to, int64_t to_offset, size_t len)
{
	return AWAIT(
		fin_fs_copy_range(loop, from, from_offset, to, to_offset, len, record, &waited));
}

static void make_source(void)
{
	pattern_fill(data, SIZE, 0);
	file_write("from", data, SIZE);
}

static bool holds_data(const char *path, ssize_t len)
{
	return file_read(path, got, sizeof(got)) == len && !memcmp(got, data, len);
}

/* Has data in its first and last 5000 bytes, and a hole between them. */
static void make_sparse_source(void)
{
	int fd;

	pattern_fill(data, 5000, 0);
	pattern_fill(data + SIZE - 5000, 5000, 1);
	file_write("from", data, 5000);
	fd = MUST(open("from", O_WRONLY));
	MUST(pwrite(fd, data + SIZE - 5000, 5000, SIZE - 5000));
	close(fd);
}

static fin_op start_copy(struct fin_loop *on, fin_result_cb cb, void *ctx)
{
	return fin_fs_copy(on, "from", "to", flags, cb, ctx);
}

static fin_op start_range(struct fin_loop *on, fin_result_cb cb, void *ctx)
{
	return fin_fs_copy_range(on, from_fd, 0, to_fd, 0, SIZE_MAX, cb, ctx);
}

static int refuse_shortcuts(int step, const struct seccomp_data *call)
{
	if (call->nr == SYS_ioctl)
		return -EOPNOTSUPP;
	return call->nr == SYS_copy_file_range || call->nr == SYS_lseek ? verdict : TRAP_PASS;
}

TEST_F(copy, both_calls_fall_back_after_any_refusal)
{
	static const int verdicts[] = { -ENOSYS,     -EPERM, -EINVAL,  -EXDEV,
					-EOPNOTSUPP, -EBADF, TRAP_ZERO };

	make_sparse_source();
	from_fd = own(open("from", O_RDONLY));
	to_fd = own(open("range", O_WRONLY | O_CREAT, 0600));
	for (size_t i = 0; i < ARRAY_SIZE(verdicts); i++) {
		verdict = verdicts[i];
		file_make("to", "old", 0600);
		EXPECT_EQ(SIZE, run_trapped(start_copy, refuse_shortcuts));
		EXPECT_TRUE(holds_data("to", SIZE));
		MUST(ftruncate(to_fd, 0));
		EXPECT_EQ(SIZE, run_trapped(start_range, refuse_shortcuts));
		EXPECT_TRUE(holds_data("range", SIZE));
	}
}

TEST_F(copy, a_file_system_without_modes_takes_a_copy)
{
	file_make("from", "new", 0644);
	refuse_syscall(SYS_fchmod, EPERM);
	EXPECT_EQ(3, copy_to("to"));
	EXPECT_EQ(3, copy_to("to"));
	EXPECT_TRUE(file_holds("to", "new"));
}

static int truncate_source(int step, const struct seccomp_data *call)
{
	if (step == at_step)
		reached = !MUST(truncate("from", 3000));
	return TRAP_PASS;
}

TEST_F_TIMEOUT(copy, a_source_that_shrinks_at_any_step_gives_no_false_zeros, 300)
{
	do {
		ssize_t len;

		make_sparse_source();
		reached = false;
		len = run_trapped(start_copy, truncate_source);
		ASSERT_TRUE(len == 3000 || len == SIZE);
		ASSERT_TRUE(holds_data("to", len));
		MUST(unlink("to"));
		at_step++;
	} while (reached);
}

static int take_the_name(int step, const struct seccomp_data *call)
{
	if (step == at_step)
		reached = !mknod("to", S_IFREG | 0600, 0);
	return call->nr == SYS_renameat2 && call->args[4] ? verdict : TRAP_PASS;
}

TEST_F_TIMEOUT(copy, excl_spares_a_file_that_appears_at_any_step, 300)
{
	file_make("from", "new", 0644);
	flags = FIN_COPY_EXCL;
	for (int with_noreplace = 0; with_noreplace < 2; with_noreplace++) {
		verdict = with_noreplace ? TRAP_PASS : -EINVAL;
		at_step = 0;
		do {
			ssize_t result = run_trapped(start_copy, take_the_name);

			ASSERT_EQ(reached ? -EEXIST : 3, result);
			ASSERT_TRUE(file_holds("to", reached ? "" : "new"));
			ASSERT_EQ(2, count_entries("."));
			MUST(unlink("to"));
			at_step++;
		} while (reached);
	}
}

static int note_sync_before_rename(int step, const struct seccomp_data *call)
{
	reached |= call->nr == SYS_fsync && file_holds("to", "old");
	return TRAP_PASS;
}

TEST_F(copy, the_new_file_is_synced_before_it_replaces_the_old)
{
	file_make("from", "new", 0644);
	file_make("to", "old", 0644);
	EXPECT_EQ(3, run_trapped(start_copy, note_sync_before_rename));
	EXPECT_TRUE(reached);
}

TEST_F(copy, a_chain_of_relative_links_is_followed)
{
	file_make("from", "new", 0644);
	MUST(mkdir("a", 0755));
	MUST(mkdir("a/b", 0755));
	file_make("a/file", "old", 0644);
	MUST(symlink("../file", "a/b/second"));
	MUST(symlink("a/b/second", "first"));
	EXPECT_EQ(3, copy_to("first"));
	EXPECT_TRUE(file_holds("a/file", "new"));
	EXPECT_TRUE(S_ISLNK(file_lstat("first").st_mode));
	EXPECT_TRUE(S_ISLNK(file_lstat("a/b/second").st_mode));
}

TEST_F(copy, a_link_that_leads_nowhere_is_refused)
{
	file_make("from", "new", 0644);
	MUST(symlink("missing", "dangling"));
	MUST(symlink("cycle", "cycle"));
	EXPECT_EQ(-ENOENT, copy_to("dangling"));
	EXPECT_EQ(-ELOOP, copy_to("cycle"));
	EXPECT_EQ(3, count_entries("."));
}

TEST_F(copy, every_hard_link_gets_the_new_contents)
{
	file_make("from", "new", 0644);
	file_make("to", "longer", 0600);
	MUST(link("to", "other"));
	EXPECT_EQ(3, copy_to("to"));
	EXPECT_TRUE(file_holds("other", "new"));
	EXPECT_EQ(0644, file_mode("other"));
}

TEST_F(copy, a_refused_clone_spares_a_file_that_is_written_in_place)
{
	file_make("to", "old", 0600);
	MUST(link("to", "other"));
	EXPECT_EQ(-EXDEV, AWAIT(fin_fs_copy(loop, "/proc/version", "to", FIN_COPY_CLONE_ONLY,
					    record, &waited)));
	EXPECT_TRUE(file_holds("to", "old"));
	EXPECT_EQ(0600, file_mode("to"));
}

TEST_F(copy, a_mounted_file_is_written_in_place)
{
	file_make("from", "new", 0644);
	file_make("file", "old", 0644);
	file_make("mounted", "", 0644);
	if (!file_bind("file", "mounted"))
		SKIP(return, "needs a mount namespace");
	EXPECT_EQ(3, copy_to("mounted"));
	EXPECT_TRUE(file_holds("file", "new"));
	EXPECT_EQ(3, count_entries("."));
	MUST(umount("mounted"));
}

TEST_F(copy, another_users_file_is_written_in_place)
{
	file_make("from", "new", 0644);
	file_make("to", "old", 0666);
	if (chown(".", NOBODY, NOBODY) || chown("to", 1234, NOBODY))
		SKIP(return, "needs root");
	become_nobody();
	EXPECT_EQ(3, copy_to("to"));
	EXPECT_TRUE(file_holds("to", "new"));
	EXPECT_EQ(1234, file_lstat("to").st_uid);
	EXPECT_EQ(2, count_entries("."));
}

static void drop_root_and_keep_the_directory(void)
{
	if (!geteuid())
		MUST(chown(".", NOBODY, NOBODY));
	become_nobody();
}

TEST_F(copy, a_file_in_a_read_only_directory_is_written_in_place)
{
	drop_root_and_keep_the_directory();
	file_make("from", "new", 0644);
	file_make("to", "old", 0644);
	MUST(chmod(".", 0555));
	EXPECT_EQ(3, copy_to("to"));
	EXPECT_TRUE(file_holds("to", "new"));
	MUST(chmod(".", 0755));
}

TEST_F(copy, a_read_only_file_is_refused_in_a_directory_of_ours)
{
	drop_root_and_keep_the_directory();
	file_make("from", "new", 0644);
	file_make("to", "old", 0444);
	EXPECT_EQ(-EACCES, copy_to("to"));
	EXPECT_TRUE(file_holds("to", "old"));
}

TEST_F(copy, the_destination_keeps_its_acl_and_extended_attributes)
{
	char note[8] = "";

	file_make("from", "new", 0640);
	file_make("to", "old", 0600);
	if (!file_set_acl("to", ACCESS_ACL, 0666, 6) || setxattr("to", "user.note", "kept", 4, 0))
		SKIP(return, "the file system of /tmp lacks ACLs or user attributes");
	EXPECT_EQ(3, copy_to("to"));
	EXPECT_TRUE(file_has_acl("to"));
	EXPECT_EQ(0640, file_mode("to"));
	EXPECT_EQ(4, getxattr("to", "user.note", note, sizeof(note)));
	EXPECT_STREQ("kept", note);
}

TEST_F(copy, a_fifo_takes_the_bytes_and_stays)
{
	int reader;

	file_make("from", "new", 0644);
	MUST(mkfifo("fifo", 0600));
	reader = own(open("fifo", O_RDONLY | O_NONBLOCK));
	EXPECT_EQ(3, copy_to("fifo"));
	EXPECT_EQ(3, read(reader, got, sizeof(got)));
	EXPECT_EQ(S_IFIFO | 0600, file_lstat("fifo").st_mode);
}

TEST_F(copy, the_longest_name_works)
{
	char name[NAME_MAX + 1] = "";

	file_make("from", "new", 0644);
	file_make(memset(name, 'n', NAME_MAX), "old", 0600);
	EXPECT_EQ(3, copy_to(name));
	EXPECT_TRUE(file_holds(name, "new"));
}

TEST_F(copy, a_range_can_be_appended)
{
	file_make("from", "new", 0644);
	file_make("to", "old", 0644);
	EXPECT_EQ(3, copy_range(own(open("from", O_RDONLY)), 0,
				own(open("to", O_WRONLY | O_APPEND)), FIN_POSITION, 100));
	EXPECT_TRUE(file_holds("to", "oldnew"));
}

TEST_F(copy, a_file_appended_to_itself_is_copied_once)
{
	int fd;

	file_make("file", "abc", 0644);
	fd = own(open("file", O_RDWR | O_APPEND));
	EXPECT_EQ(3, copy_range(fd, 0, fd, FIN_POSITION, 100));
	EXPECT_TRUE(file_holds("file", "abcabc"));
}

TEST_F(copy, ranges_that_overlap_are_refused_however_far_apart_they_start)
{
	int fd, other;

	make_source();
	fd = own(open("from", O_RDWR));
	other = own(open("from", O_RDWR));
	EXPECT_EQ(-EINVAL, copy_range(fd, 0, other, 10, SIZE));
	EXPECT_EQ(-EINVAL, copy_range(fd, 10, other, FIN_POSITION, SIZE));
	EXPECT_TRUE(holds_data("from", SIZE));
	MUST(ftruncate(fd, 10 << 20));
	EXPECT_EQ(-EINVAL, copy_range(fd, 0, fd, 9 << 20, 10 << 20));
}

TEST_F(copy, a_range_of_direct_files_need_not_be_aligned)
{
	int from, to;

	make_source();
	from = open("from", O_RDONLY | O_DIRECT);
	if (from < 0)
		SKIP(return, "the file system of /tmp has no O_DIRECT");
	to = own(open("to", O_WRONLY | O_CREAT | O_DIRECT, 0600));
	EXPECT_EQ(7, copy_range(own(from), FIN_POSITION, to, FIN_POSITION, 7));
	EXPECT_EQ(SIZE - 7, copy_range(from, FIN_POSITION, to, FIN_POSITION, SIZE));
	EXPECT_TRUE(holds_data("to", SIZE));
	EXPECT_TRUE(fcntl(from, F_GETFL) & fcntl(to, F_GETFL) & O_DIRECT);
}

TEST_F(copy, a_range_from_a_silent_pipe_ends_at_a_cancel)
{
	int ends[2], to = own(open("to", O_WRONLY | O_CREAT, 0600));
	fin_op op;

	MUST(pipe(ends));
	MUST(write(own(ends[1]), "new", 3));
	op = fin_fs_copy_range(loop, own(ends[0]), 0, to, 0, 100, record, &waited);
	POLL_UNTIL(file_holds("to", "new") || waited.calls);
	ASSERT_EQ(0, fin_op_cancel(loop, op));
	EXPECT_EQ(3, AWAIT(op));
}

static int cancel_at_read(int step, const struct seccomp_data *call)
{
	return call->nr == SYS_read && (int)call->args[0] == from_fd ? TRAP_CANCEL : TRAP_PASS;
}

TEST_F(copy, bytes_read_from_a_pipe_just_before_a_cancel_are_written)
{
	int ends[2];

	MUST(pipe(ends));
	MUST(write(own(ends[1]), "new", 3));
	from_fd = own(ends[0]);
	/* O_APPEND rules out a splice. */
	to_fd = own(open("to", O_WRONLY | O_CREAT | O_APPEND, 0600));
	EXPECT_EQ(3, run_trapped(start_range, cancel_at_read));
	EXPECT_TRUE(file_holds("to", "new"));
}

TEST_F(copy, bytes_that_a_full_pipe_cannot_take_stay_in_the_source_pipe)
{
	int from[2], to[2], room, left;
	fin_op op;

	MUST(pipe(from));
	MUST(pipe(to));
	room = MUST(fcntl(own(to[1]), F_SETPIPE_SZ, PIPE_BUF));
	MUST(fcntl(own(from[1]), F_SETPIPE_SZ, 2 * room));
	for (int i = 0; i < 2 * room / PIPE_BUF; i++)
		MUST(write(from[1], data, PIPE_BUF));
	op = fin_fs_copy_range(loop, own(from[0]), 0, to[1], 0, SIZE_MAX, record, &waited);
	POLL_UNTIL(is_readable(to[0]));
	ASSERT_EQ(0, fin_op_cancel(loop, op));
	own(to[0]);
	left = 2 * room - (int)AWAIT(op);
	EXPECT_EQ(left, read(from[0], got, is_readable(from[0]) ? sizeof(got) : 0));
}

TEST_F(copy, bytes_that_the_disk_refuses_stay_in_the_source_pipe)
{
	const struct rlimit small = { 1000, RLIM_INFINITY };
	int ends[2], to = own(open("to", O_WRONLY | O_CREAT, 0600));
	struct rlimit before;
	ssize_t copied;

	MUST(pipe2(ends, O_NONBLOCK));
	MUST(write(own(ends[1]), data, 4000));
	MUST(getrlimit(RLIMIT_FSIZE, &before));
	MUST(setrlimit(RLIMIT_FSIZE, &small));
	copied = copy_range(own(ends[0]), FIN_POSITION, to, 0, 4000);
	MUST(setrlimit(RLIMIT_FSIZE, &before));
	EXPECT_EQ(1000, copied);
	EXPECT_EQ(3000, read(ends[0], got, sizeof(got)));
}

TEST_F(copy, copies_that_wait_for_pipes_hold_up_no_other_call)
{
	int ends[2], to = own(open("to", O_WRONLY | O_CREAT, 0600));

	rig_reopen(FIN_OPTS(fin_loop_opts, .file_workers = 1));
	MUST(pipe(ends));
	own(ends[0]);
	own(ends[1]);
	for (int i = 0; i < 3; i++)
		MUST(fin_fs_copy_range(loop, ends[0], FIN_POSITION, to, 0, 1, NULL, NULL));
	EXPECT_EQ(0, AWAIT(fin_fs_write_file(loop, "other", "", 0, 0600, record, &waited)));
}

TEST_F(copy, the_mask_of_the_sources_acl_does_not_go_to_the_copys_group)
{
	make_source();
	if (!file_set_acl("from", ACCESS_ACL, 0660, 6))
		SKIP(return, "the file system of /tmp has no ACLs");
	MUST(copy_to("to"));
	EXPECT_EQ(0600, file_mode("to"));
}

TEST_HARNESS_MAIN
