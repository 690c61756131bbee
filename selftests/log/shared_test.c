// SPDX-License-Identifier: GPL-2.0
/* A log on a full disk, while others append to its file. */
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "mounts.h"
#include "rig.h"
#include "worker_trap.h"

#define RECORD_LEN 3500 /* TRAP_SHORTEN always cuts a write of this length. */
#define DISK_SIZE  (256 << 10)

RIG_FIXTURE(shared);

static char ours[RECORD_LEN], theirs[RECORD_LEN], contents[DISK_SIZE + 1];
static const char *path = "log";
static int chosen_step, nr_steps, nr_writes, later_writes, nr_theirs;
static struct fin_log *other_log;

static void make_records(bool is_text)
{
	memset(ours, 'o', RECORD_LEN);
	memset(theirs, 't', RECORD_LEN);
	if (is_text)
		ours[RECORD_LEN - 1] = theirs[RECORD_LEN - 1] = '\n';
}

static struct fin_log *open_log(struct fin_loop *on)
{
	struct fin_log *log;

	MUST(fin_log_new(on, &log, NULL));
	MUST(fin_log_open(log, path, NULL, NULL));
	return log;
}

static fin_op commit_ours(struct fin_loop *on, fin_result_cb cb, void *ctx)
{
	struct fin_log *log = open_log(on);

	MUST(fin_log_write(log, ours, RECORD_LEN));
	return fin_log_flush(log, false, cb, ctx);
}

static ssize_t commit_theirs(void)
{
	MUST(fin_log_write(other_log, theirs, RECORD_LEN));
	return AWAIT(fin_log_flush(other_log, false, record, &waited));
}

static void append_theirs(void)
{
	int fd = MUST(open(path, O_WRONLY | O_APPEND | O_CREAT, 0644));

	CHECK(write(fd, theirs, RECORD_LEN) == RECORD_LEN);
	close(fd);
}

/* A line counts only if it starts one. */
static bool file_has(const char *bytes)
{
	size_t len = MUST(file_read(path, contents, sizeof(contents)));
	const char *at = memmem(contents, len, bytes, RECORD_LEN);

	return at && (bytes[RECORD_LEN - 1] != '\n' || at == contents || at[-1] == '\n');
}

static int cut_and_append(int step, const struct seccomp_data *call)
{
	if (nr_steps++ == chosen_step)
		append_theirs();
	if (call->nr != SYS_write)
		return TRAP_PASS;
	return nr_writes++ ? later_writes : TRAP_SHORTEN;
}

/* The log's first write is cut, and a plain appender writes before each of its calls in turn. */
static void append_at_each_step(bool is_text, int verdict)
{
	make_records(is_text);
	later_writes = verdict;
	for (chosen_step = 0;; chosen_step++) {
		ssize_t flushed;

		unlink(path);
		nr_steps = nr_writes = 0;
		flushed = run_trapped(commit_ours, cut_and_append);
		if (chosen_step >= nr_steps)
			break;
		CHECK(file_has(theirs));
		CHECK(flushed || file_has(ours));
	}
	CHECK(chosen_step > 3);
}

TEST_F(shared, mending_a_record_spares_another_writers)
{
	append_at_each_step(false, -ENOSPC);
}

TEST_F(shared, mending_a_line_spares_another_writers)
{
	append_at_each_step(true, -ENOSPC);
}

TEST_F(shared, a_record_that_is_split_is_not_acknowledged)
{
	append_at_each_step(false, TRAP_PASS);
}

TEST_F(shared, a_line_that_is_split_is_not_acknowledged)
{
	append_at_each_step(true, TRAP_PASS);
}

static bool make_small_disk(void)
{
	path = "disk/log";
	make_records(false);
	return mount_tmpfs("disk", 0, "size=256k");
}

static void fill_disk(void)
{
	ssize_t flushed;

	while (!(flushed = commit_theirs()))
		nr_theirs++;
	CHECK(flushed == -ENOSPC);
}

static int fill_disk_before_write(int step, const struct seccomp_data *call)
{
	if (call->nr == SYS_write && !nr_writes++) {
		append_theirs();
		nr_theirs++;
		fill_disk();
	}
	return TRAP_PASS;
}

TEST_F(shared, a_stopped_writer_holds_up_nobody_and_still_has_room)
{
	if (!make_small_disk())
		SKIP(return, "cannot mount");
	other_log = open_log(loop);
	MUST(commit_theirs());
	nr_theirs = 1;
	EXPECT_EQ(0, run_trapped(commit_ours, fill_disk_before_write));
	EXPECT_TRUE(file_has(ours));
	EXPECT_EQ((nr_theirs + 1) * RECORD_LEN, file_lstat(path).st_size);
	EXPECT_GT(nr_theirs * RECORD_LEN, DISK_SIZE * 3 / 4);
	unmount("disk");
}

TEST_F(shared, a_lone_writer_fills_the_disk_with_whole_records_after_a_truncation_too)
{
	if (!make_small_disk())
		SKIP(return, "cannot mount");
	refuse_syscall(SYS_ftruncate, EPERM);
	other_log = open_log(loop);
	for (int i = 0; i < 2 * DISK_SIZE / RECORD_LEN; i++)
		MUST(fin_log_write(other_log, theirs, RECORD_LEN));
	EXPECT_EQ(-ENOSPC, commit_theirs());
	EXPECT_EQ(DISK_SIZE / RECORD_LEN * RECORD_LEN, file_lstat(path).st_size);

	MUST(truncate(path, 0));
	file_write("disk/copy", contents, DISK_SIZE / 2);
	fill_disk();
	EXPECT_EQ(nr_theirs * RECORD_LEN, file_lstat(path).st_size);
	unmount("disk");
}

TEST_HARNESS_MAIN
