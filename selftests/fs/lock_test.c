// SPDX-License-Identifier: GPL-2.0
/* Locks of open file descriptions. */
#include <assert.h>
#include <sys/file.h>

#include <kselftest_harness.h>

#include "rig.h"

static void set_up(void)
{
	rig_setup();
	rig_reopen(FIN_OPTS(fin_loop_opts, .file_workers = 1));
}

RIG_FIXTURE_WITH(lock, set_up);

static struct outcome waiter;

static int open_file(int flags)
{
	return MUST(open("file", flags | O_CREAT, 0600));
}

static ssize_t lock(int fd, int64_t offset, int64_t len, unsigned int flags)
{
	return AWAIT(fin_fs_lock(loop, fd, offset, len, flags, record, &waited));
}

static int hold(void)
{
	int fd = own(open_file(O_RDWR));

	MUST(lock(fd, 0, 0, 0));
	return fd;
}

/* By the time that this returns, the lock has been tried and refused. */
static fin_op start_waiting(int fd)
{
	fin_op op = MUST(fin_fs_lock(loop, fd, 0, 0, 0, record, &waiter));

	/* The only worker takes its jobs in order. */
	MUST(AWAIT(fin_fs_chmod(loop, ".", 0755, record, &waited)));
	CHECK(!waiter.calls);
	return op;
}

TEST_F(lock, a_try_agrees_with_the_system_call)
{
	const int fds[] = { own(open_file(O_RDWR)), own(open_file(O_RDONLY)),
			    own(open_file(O_WRONLY)) };
	int holder = own(open_file(O_RDWR));

	MUST(lock(holder, 2, 2, 0));
	MUST(lock(holder, 6, 2, FIN_LOCK_SHARED));
	for (int i = 0; i < 200; i++) {
		int fd = fds[random_below(3)], shared = (int)random_below(2);
		struct flock range = { .l_type = shared ? F_RDLCK : F_WRLCK,
				       .l_start = (int)random_below(10) - 1,
				       .l_len = (int)random_below(5) - 1 };
		ssize_t result = lock(fd, range.l_start, range.l_len,
				      FIN_LOCK_TRY | (shared ? FIN_LOCK_SHARED : 0));

		EXPECT_EQ(fcntl(fd, F_OFD_SETLK, &range) ? -errno : 0, result);
		MUST(AWAIT(fin_fs_unlock(loop, fd, 0, 0, record, &waited)));
	}
}

TEST_F(lock, only_shared_locks_can_overlap)
{
	int fd = own(open_file(O_RDWR)), other = own(open_file(O_RDWR));

	MUST(lock(fd, 0, 10, FIN_LOCK_SHARED));
	EXPECT_EQ(0, lock(other, 0, 10, FIN_LOCK_SHARED));
	EXPECT_EQ(-EAGAIN, lock(other, 9, 1, FIN_LOCK_TRY));
	EXPECT_EQ(0, lock(other, 10, 0, FIN_LOCK_TRY));
	EXPECT_EQ(-EINVAL, fin_fs_lock(loop, fd, 0, 0, 0x80, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_fs_lock(loop, fd, 0, 0, LOCK_SH | LOCK_EX, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_fs_lock(loop, fd, 0, 0, LOCK_UN, NULL, NULL));
}

TEST_F(lock, a_waiter_leaves_the_only_worker_free_for_the_unlock)
{
	int holder = hold();

	start_waiting(own(open_file(O_RDWR)));
	EXPECT_EQ(0, AWAIT(fin_fs_unlock(loop, holder, 0, 0, record, &waited)));
	RUN_UNTIL(waiter.calls);
	EXPECT_EQ(0, waiter.result);
	EXPECT_EQ(-EAGAIN, lock(holder, 0, 0, FIN_LOCK_TRY));
}

TEST_F(lock, a_cancel_ends_the_wait)
{
	hold();
	MUST(fin_op_cancel(loop, start_waiting(own(open_file(O_RDWR)))));
	RUN_UNTIL(waiter.calls);
	EXPECT_EQ(-ECANCELED, waiter.result);
}

TEST_F(lock, a_deadline_ends_the_wait_at_any_moment)
{
	int fd = own(open_file(O_RDWR));

	hold();
	for (int i = 0; i < 30; i++) {
		fin_op op = fin_fs_lock(loop, fd, 0, 0, 0, record, &waited);

		MUST(fin_op_deadline(loop, op, random_below(FIN_MS(2))));
		EXPECT_EQ(-ETIME, AWAIT(op));
	}
}

TEST_F(lock, a_close_ends_the_wait)
{
	int fd = open_file(O_RDWR);

	hold();
	start_waiting(fd);
	EXPECT_EQ(0, AWAIT(fin_fs_close(loop, fd, record, &waited)));
	EXPECT_EQ(-ECANCELED, waiter.result);
}

TEST_F(lock, closing_the_loop_ends_the_wait)
{
	hold();
	start_waiting(own(open_file(O_RDWR)));
	rig_close_loop();
	EXPECT_EQ(-ECANCELED, waiter.result);
}

static_assert(FIN_LOCK_SHARED == LOCK_SH && FIN_LOCK_EXCLUSIVE == LOCK_EX &&
		      FIN_LOCK_TRY == LOCK_NB,
	      "the flags of flock() must mean the same");

TEST_HARNESS_MAIN
