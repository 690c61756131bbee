// SPDX-License-Identifier: GPL-2.0
/* What flushes report, and what is left in the file, when a log cannot write or sync. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

FILE_FIXTURE(loss);

static struct fin_log *open_log(void)
{
	struct fin_log *log;

	MUST(fin_log_new(loop, &log, NULL));
	MUST(AWAIT(fin_log_open(log, "log", record, &waited)));
	return log;
}

static void put(struct fin_log *log, const char *text)
{
	MUST(fin_log_write(log, text, strlen(text)));
}

static int flush(struct fin_log *log, bool durably)
{
	return (int)AWAIT(fin_log_flush(log, durably, record, &waited));
}

/* The limit applies to the test's own output too, so lift it before any expectation. */
static void limit_size(rlim_t size)
{
	struct rlimit limit;

	signal(SIGXFSZ, SIG_IGN);
	MUST(getrlimit(RLIMIT_FSIZE, &limit));
	limit.rlim_cur = size < limit.rlim_max ? size : limit.rlim_max;
	MUST(setrlimit(RLIMIT_FSIZE, &limit));
}

static _Atomic bool limit_is_hidden, cuts_next_write;

/* The library's calls come here. */
ssize_t write(int fd, const void *data, size_t len)
{
	if (cuts_next_write && (fcntl(fd, F_GETFL) & O_APPEND)) {
		cuts_next_write = false;
		len--;
	}
	return syscall(SYS_write, fd, data, len);
}

/* So do these, and those of a sanitizer that has yet to set itself up. */
__attribute__((no_sanitize("address", "thread", "undefined"))) int getrlimit(
	__rlimit_resource_t resource, struct rlimit *limit)
{
	int err = (int)syscall(SYS_prlimit64, 0, resource, NULL, limit);

	if (!err && limit_is_hidden && resource == RLIMIT_FSIZE)
		limit->rlim_cur = limit->rlim_max;
	return err;
}

/* The limit then acts as a full disk does on a file system that cannot reserve space. */
static void let_records_be_cut(void)
{
	limit_is_hidden = true;
	refuse_syscall(SYS_fallocate, EOPNOTSUPP);
}

static int flush_with_limit(struct fin_log *log, rlim_t size)
{
	int result;

	limit_size(size);
	result = flush(log, false);
	limit_size(RLIM_INFINITY);
	return result;
}

static const char *contents(void)
{
	static char text[256];

	MUST(file_read("log", text, sizeof(text)));
	return text;
}

/* Only a worker makes the system call, and workers inherit the filter. */
static struct fin_log *open_log_that_cannot_sync(void)
{
	rig_reopen(FIN_OPTS(fin_loop_opts, .flags = FIN_LOOP_FILES_ON_WORKERS));
	refuse_syscall(SYS_fdatasync, EIO);
	return open_log();
}

TEST_F(loss, every_waiting_flush_gets_the_error)
{
	struct fin_log *log = open_log();
	struct outcome flushed[4] = { 0 };
	fin_op ops[4];

	put(log, "lost\n");
	for (int i = 0; i < 4; i++)
		ops[i] = fin_log_flush(log, i % 2, record, &flushed[i]);
	fin_op_cancel(loop, ops[0]);
	EXPECT_EQ(-EFBIG, flush_with_limit(log, 0));
	EXPECT_EQ(-ECANCELED, flushed[0].result);
	for (int i = 1; i < 4; i++)
		EXPECT_EQ(-EFBIG, flushed[i].result);
}

static void flush_again(void *log, ssize_t result)
{
	limit_size(RLIM_INFINITY);
	CHECK(result == -EFBIG);
	put(log, "kept\n");
	MUST(fin_log_flush(log, true, record, &waited));
}

TEST_F(loss, a_flush_requested_after_the_report_succeeds)
{
	struct fin_log *log = open_log();

	limit_size(0);
	put(log, "lost\n");
	fin_log_flush(log, false, flush_again, log);
	fin_log_flush(log, false, NULL, NULL);
	RUN_UNTIL(waited.calls);
	EXPECT_EQ(0, waited.result);
	EXPECT_STREQ("kept\n", contents());
}

TEST_F(loss, a_flush_without_a_callback_reports_nothing)
{
	struct fin_log *log = open_log();

	limit_size(0);
	put(log, "lost\n");
	fin_log_flush(log, false, NULL, NULL);
	MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));
	limit_size(RLIM_INFINITY);
	EXPECT_EQ(-EFBIG, flush(log, false));
}

TEST_F(loss, a_plain_flush_leaves_a_sync_error_for_a_durable_one)
{
	struct fin_log *log = open_log_that_cannot_sync();

	put(log, "doubtful\n");
	fin_log_open(log, "other", NULL, NULL);
	EXPECT_EQ(-EIO, flush(log, false));
	EXPECT_EQ(0, flush(log, false));
	EXPECT_EQ(-EIO, flush(log, true));
	EXPECT_EQ(0, flush(log, true));
}

TEST_F(loss, a_record_that_does_not_fit_is_not_begun)
{
	struct fin_log *log = open_log();

	put(log, "\3one");
	put(log, "\5t\nwo.");
	EXPECT_EQ(-EFBIG, flush_with_limit(log, 8));
	put(log, "\5three");
	EXPECT_EQ(0, flush(log, true));
	EXPECT_STREQ("\3one\5three", contents());
}

TEST_F(loss, a_torn_record_does_not_outlast_its_log)
{
	struct fin_log *log = open_log();

	put(log, "one\n");
	put(log, "two\n");
	limit_size(6);
	rig_reopen(NULL);
	limit_size(RLIM_INFINITY);
	put(open_log(), "three\n");
	rig_close_loop();
	EXPECT_STREQ("one\nthree\n", contents());
}

TEST_F(loss, a_torn_line_in_a_shared_file_is_ended_and_not_truncated)
{
	struct fin_log *log, *other;

	let_records_be_cut();
	log = open_log();
	other = open_log();
	put(other, "theirs\n");
	MUST(flush(other, false));
	put(log, "cut short\n");
	EXPECT_EQ(-EFBIG, flush_with_limit(log, 11));
	put(other, "theirs\n");
	MUST(flush(other, false));
	put(log, "ours\n");
	EXPECT_EQ(0, flush(log, false));
	EXPECT_STREQ("theirs\ncut\ntheirs\nours\n", contents());
}

TEST_F(loss, a_line_that_lacked_only_its_newline_is_not_written_twice)
{
	struct fin_log *log;

	refuse_syscall(SYS_pwrite64, EPERM);
	log = open_log();
	file_write("log", "theirs\n", 7);
	cuts_next_write = true;
	put(log, "ours\n");
	EXPECT_EQ(-EIO, flush(log, false));
	EXPECT_STREQ("theirs\nours\n", contents());
}

TEST_F(loss, a_fragment_is_completed_after_a_reopen)
{
	struct fin_log *log;

	let_records_be_cut();
	log = open_log();
	put(log, "<first>");
	fin_log_open(log, "log", NULL, NULL);
	put(log, "<lost>");
	EXPECT_EQ(-EFBIG, flush_with_limit(log, 3));
	put(log, "<second>");
	EXPECT_EQ(0, flush(log, false));
	EXPECT_STREQ("<first><second>", contents());
}

TEST_F(loss, a_fragment_is_not_completed_behind_the_record_of_another_writer)
{
	struct fin_log *log, *other;

	let_records_be_cut();
	log = open_log();
	other = open_log();
	put(log, "<first>");
	EXPECT_EQ(-EFBIG, flush_with_limit(log, 3));
	put(other, "<theirs>");
	MUST(flush(other, false));
	put(log, "<second>");
	EXPECT_EQ(0, flush(log, false));
	EXPECT_STREQ("<fi<theirs><second>", contents());
}

static void add_lost(void *total, ssize_t nr_records)
{
	*(ssize_t *)total += nr_records;
}

TEST_F(loss, each_lost_record_is_counted_once)
{
	struct fin_log *log;
	ssize_t lost = 0;

	refuse_syscall(SYS_fdatasync, EIO);
	MUST(fin_log_new(loop, &log, FIN_OPTS(fin_log_opts, .on_lost = add_lost, .ctx = &lost)));
	MUST(fin_log_open(log, "log", NULL, NULL));
	for (int i = 0; i < 10; i++)
		put(log, "one\n");
	EXPECT_EQ(-EFBIG, flush_with_limit(log, 14));
	EXPECT_EQ(7, lost);
	EXPECT_EQ(-EIO, flush(log, true));
	EXPECT_EQ(10, lost);
	put(log, "one\n");
	EXPECT_EQ(-EIO, flush(log, true));
	EXPECT_EQ(11, lost);
}

TEST_HARNESS_MAIN
