// SPDX-License-Identifier: GPL-2.0
/* A worker that started before its loop's thread confined itself does nothing for it afterwards. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include <kselftest_harness.h>

#include "confine.h"
#include "rig.h"

static ssize_t read_no_new_privs(void *ctx)
{
	return prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
}

static void start_workers(void)
{
	rig_setup();
	file_write("file", "text", 4);
	MUST(AWAIT(fin_fs_chmod(loop, "file", 0600, record, &waited)));
	MUST(AWAIT(fin_work(loop, NULL, record, &waited)));
}

RIG_FIXTURE_WITH(confined, start_workers);

/* An open for writing is never inline, nor on the ring. */
static ssize_t open_on_worker(void)
{
	ssize_t fd = AWAIT(fin_fs_open(loop, "file", O_WRONLY, 0, record, &waited));

	return fd < 0 ? fd : close((int)fd);
}

TEST_F(confined, work_runs_with_no_new_privs)
{
	forbid_new_privileges();
	EXPECT_EQ(1, AWAIT(fin_work(loop, read_no_new_privs, record, &waited)));
}

TEST_F(confined, workers_with_fixed_rights_change_only_at_a_renewal)
{
	if (read_no_new_privs(NULL))
		SKIP(return, "needs to start without no_new_privs");
	rig_reopen(FIN_OPTS(fin_loop_opts, .flags = FIN_LOOP_FIXED_RIGHTS, .cpu_workers = 1));
	MUST(AWAIT(fin_work(loop, NULL, record, &waited)));
	forbid_new_privileges();
	EXPECT_EQ(0, AWAIT(fin_work(loop, read_no_new_privs, record, &waited)));
	MUST(fin_loop_renew_workers(loop));
	EXPECT_EQ(1, AWAIT(fin_work(loop, read_no_new_privs, record, &waited)));
}

TEST_F(confined, file_calls_obey_landlock)
{
	if (!has_landlock() || read_no_new_privs(NULL))
		SKIP(return, "needs Landlock, and to start without no_new_privs");
	forbid_new_privileges();
	forbid_by_landlock(LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR);
	EXPECT_EQ(-EACCES, open_on_worker());
	EXPECT_EQ(-EACCES, AWAIT(fin_fs_mkdir(loop, "new", 0700, record, &waited)));
	EXPECT_EQ(-EACCES, AWAIT(fin_fs_write_file(loop, "file", "x", 1, 0600, record, &waited)));
}

TEST_F(confined, file_calls_lose_the_capabilities_that_were_dropped)
{
	if (chown("file", 1234, 1234))
		SKIP(return, "needs root");
	EXPECT_EQ(0, open_on_worker());
	drop_capabilities();
	EXPECT_EQ(-EACCES, open_on_worker());
	EXPECT_EQ(-EPERM, AWAIT(fin_fs_chown(loop, "file", 0, 0, record, &waited)));
}

TEST_F(confined, a_filter_that_refuses_capget_does_not_hide_the_drop)
{
	if (chown("file", 1234, 1234))
		SKIP(return, "needs root");
	refuse_syscall(SYS_acct, EPERM);
	EXPECT_EQ(0, open_on_worker());
	drop_capabilities();
	refuse_syscall(SYS_capget, EPERM);
	EXPECT_EQ(-EACCES, open_on_worker());
}

TEST_F(confined, a_worker_from_a_privileged_moment_does_not_keep_the_privilege)
{
	int fd = own(open("file", O_WRONLY));

	if (chown("file", 1234, 1234))
		SKIP(return, "needs root");
	setfsuid(4321);
	rig_reopen(FIN_OPTS(fin_loop_opts, .flags = FIN_LOOP_FILES_ON_WORKERS));
	setfsuid(0);
	MUST(AWAIT(fin_fs_fsync(loop, fd, record, &waited)));
	setfsuid(4321);
	EXPECT_EQ(-EACCES, open_on_worker());
	setfsuid(0);
}

/* This is how a sandbox begins: a root directory for the thread alone, and then no capabilities. */
static void *make_directories_in_jail(void *unused)
{
	struct fin_loop *own_loop, *later_loop;

	MUST(fin_loop_new(&own_loop, NULL));
	MUST(fin_fs_mkdir(own_loop, "jail", 0777, NULL, NULL));
	MUST(fin_loop_run(own_loop, FIN_RUN_DEFAULT));
	MUST(unshare(CLONE_FS));
	MUST(chroot("jail"));
	MUST(chdir("/"));
	drop_capabilities();
	MUST(fin_loop_new(&later_loop, NULL));
	MUST(fin_fs_mkdir(later_loop, "later", 0777, NULL, NULL));
	MUST(fin_loop_run(later_loop, FIN_RUN_DEFAULT));
	MUST(fin_fs_mkdir(own_loop, "new", 0777, NULL, NULL));
	MUST(fin_loop_run(own_loop, FIN_RUN_DEFAULT));
	MUST(fin_loop_close(later_loop));
	MUST(fin_loop_close(own_loop));
	return NULL;
}

TEST_F(confined, file_calls_stay_under_the_threads_own_root)
{
	pthread_t thread;

	if (chroot("/"))
		SKIP(return, "needs root");
	ASSERT_EQ(0, pthread_create(&thread, NULL, make_directories_in_jail, NULL));
	pthread_join(thread, NULL);
	EXPECT_EQ(0, access("jail/later", F_OK));
	EXPECT_EQ(0, access("jail/new", F_OK));
}

TEST_F(confined, file_calls_pass_through_a_seccomp_filter)
{
	if (prctl(PR_GET_SECCOMP))
		SKIP(return, "needs to start without a filter");
	refuse_syscall(SYS_fchownat, EXDEV);
	EXPECT_EQ(-EXDEV, AWAIT(fin_fs_chown(loop, "file", -1, -1, record, &waited)));
}

TEST_F(confined, a_renewal_applies_what_the_kernel_does_not_show)
{
	if (!has_landlock())
		SKIP(return, "needs Landlock");
	forbid_new_privileges();
	EXPECT_EQ(0, open_on_worker());
	forbid_by_landlock(LANDLOCK_ACCESS_FS_WRITE_FILE);
	EXPECT_EQ(0, fin_loop_renew_workers(loop));
	EXPECT_EQ(-EACCES, open_on_worker());
}

TEST_F(confined, a_renewal_ends_the_idle_workers)
{
	MUST(fin_loop_renew_workers(loop));
	POLL_UNTIL(!count_threads("finloop-"));
}

static sem_t may_return;
static _Atomic int nr_running, most_running, nr_begun;

/* Returns its place in the order of starts. */
static ssize_t wait_for_leave(void *ctx)
{
	int running = ++nr_running, place = nr_begun++;

	if (running > most_running)
		most_running = running;
	MUST(sem_wait(&may_return));
	nr_running--;
	return place;
}

TEST_F(confined, renewals_lose_no_work_and_keep_its_order_and_its_limit)
{
	struct outcome jobs[20] = { 0 };

	rig_reopen(FIN_OPTS(fin_loop_opts, .cpu_workers = 1));
	sem_init(&may_return, 0, 0);
	for (int i = 0; i < 20; i++) {
		MUST(fin_work(loop, wait_for_leave, record, &jobs[i]));
		POLL_UNTIL(nr_begun);
		MUST(fin_loop_renew_workers(loop));
	}
	for (int i = 0; i < 20; i++) {
		sem_post(&may_return);
		MUST(fin_loop_renew_workers(loop));
		RUN_UNTIL(jobs[i].calls);
		EXPECT_EQ(i, jobs[i].result);
	}
	EXPECT_EQ(1, (int)most_running);
}

static uint32_t loop_flags;

/* The filter is on a thread of its own, since the leak check needs clone() too. */
static void *confine_without_threads(void *outcomes)
{
	struct outcome *early = outcomes, *queued = early + 1, *late = early + 2;
	struct fin_loop *own_loop;

	MUST(fin_loop_new(&own_loop,
			  FIN_OPTS(fin_loop_opts, .flags = loop_flags, .cpu_workers = 1)));
	MUST(fin_work(own_loop, wait_for_leave, record, early));
	MUST(fin_work(own_loop, wait_for_leave, record, queued));
	refuse_syscall(SYS_clone3, ENOSYS);
	refuse_syscall(SYS_clone, EAGAIN);
	CHECK(fin_loop_renew_workers(own_loop) == -EAGAIN);
	MUST(fin_work(own_loop, NULL, record, late));
	sem_post(&may_return);
	sem_post(&may_return);
	MUST(fin_loop_run(own_loop, FIN_RUN_DEFAULT));
	MUST(fin_loop_close(own_loop));
	return NULL;
}

static void check_work_without_threads(struct __test_metadata *_metadata)
{
	struct outcome outcomes[3] = { 0 };
	pthread_t thread;

	sem_init(&may_return, 0, 0);
	ASSERT_EQ(0, pthread_create(&thread, NULL, confine_without_threads, outcomes));
	pthread_join(thread, NULL);
	EXPECT_EQ(0, outcomes[0].result);
	EXPECT_EQ(1, outcomes[1].result);
	EXPECT_EQ(-EAGAIN, outcomes[2].result);
}

TEST_F(confined, without_a_new_worker_old_work_finishes_and_new_work_fails)
{
	check_work_without_threads(_metadata);
}

/* The kernel does not show a second filter, and in a container every filter is one. */
TEST_F(confined, a_renewal_that_has_failed_is_still_owed_after_a_change_that_does_not_show)
{
	refuse_syscall(SYS_acct, EPERM);
	check_work_without_threads(_metadata);
}

TEST_F(confined, a_renewal_that_has_failed_is_still_owed_with_fixed_rights)
{
	loop_flags = FIN_LOOP_FIXED_RIGHTS;
	check_work_without_threads(_metadata);
}

TEST_HARNESS_MAIN
