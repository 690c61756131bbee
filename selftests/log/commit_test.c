// SPDX-License-Identifier: GPL-2.0
/* Durable flushes share syncs. The library's calls of fdatasync() come to this file. */
#include <stdatomic.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

#define COMMITTERS 100
#define COMMITS	   20

RIG_FIXTURE(commit);

static struct fin_log *journal;
static _Atomic int nr_syncs, nr_failures_due;
static _Atomic off_t synced_size; /* The file had this size when the latest good sync began. */
static off_t logged_size;
static int nr_commits;

struct committer {
	off_t end; /* Its latest record ends here. */
	int commits;
};

int fdatasync(int fd)
{
	struct stat st;

	MUST(fstat(fd, &st));
	nr_syncs++;
	if (nr_failures_due) {
		nr_failures_due--;
		errno = EIO;
		return -1;
	}
	synced_size = st.st_size;
	return 0;
}

static void open_journal(void)
{
	MUST(fin_log_new(loop, &journal, NULL));
	MUST(AWAIT(fin_log_open(journal, "log", record, &waited)));
}

static fin_op commit(fin_result_cb cb, void *ctx)
{
	MUST(fin_log_write(journal, "record\n", 7));
	logged_size += 7;
	return MUST(fin_log_flush(journal, true, cb, ctx));
}

static void committed(void *ctx, ssize_t result)
{
	struct committer *committer = ctx;

	CHECK(!result && synced_size >= committer->end);
	nr_commits += committer->commits > 0;
	if (committer->commits++ == COMMITS)
		return;
	commit(committed, committer);
	committer->end = logged_size;
}

TEST_F(commit, committers_share_syncs_that_cover_their_records)
{
	static struct committer committers[COMMITTERS];

	open_journal();
	for (int i = 0; i < COMMITTERS; i++)
		committed(&committers[i], 0);
	for (int round = 1; round <= COMMITS; round++)
		RUN_UNTIL(nr_commits >= round * COMMITTERS);
	EXPECT_EQ(COMMITS, (int)nr_syncs);
}

TEST_F(commit, later_flushes_do_not_put_the_sync_off)
{
	struct outcome first = { 0 };

	open_journal();
	commit(record, &first);
	commit(NULL, NULL);
	while (!first.calls) {
		off_t size = logged_size;
		struct stat st;

		commit(NULL, NULL);
		commit(NULL, NULL);
		POLL_UNTIL(first.calls || (!stat("log", &st) && st.st_size > size / 4));
		ASSERT_GT(1 << 20, logged_size);
	}
	EXPECT_EQ(0, first.result);
}

TEST_F(commit, a_failed_sync_fails_every_flush_that_shares_it)
{
	struct outcome flushed[3] = { 0 };

	open_journal();
	nr_failures_due = 1;
	for (int i = 0; i < 3; i++)
		commit(record, &flushed[i]);
	RUN_UNTIL(flushed[2].calls);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(-EIO, flushed[i].result);
	EXPECT_EQ(0, AWAIT(commit(record, &waited)));
}

TEST_F(commit, a_flush_does_not_use_up_the_loss_of_later_records)
{
	struct outcome first = { 0 };

	open_journal();
	nr_failures_due = 1;
	commit(record, &first);
	commit(NULL, NULL);
	RUN_UNTIL(first.calls);
	EXPECT_EQ(-EIO, first.result);
	EXPECT_EQ(-EIO, AWAIT(fin_log_flush(journal, true, record, &waited)));
}

TEST_HARNESS_MAIN
