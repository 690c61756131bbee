// SPDX-License-Identifier: GPL-2.0
/* The work pool, and that the three kinds of worker do not delay each other. */
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(work);

static sem_t entered, gate;

static __attribute__((constructor)) void make_semaphores(void)
{
	sem_init(&entered, 0, 0);
	sem_init(&gate, 0, 0);
}

static ssize_t wait_at_gate(void *ctx)
{
	sem_post(&entered);
	sem_wait(&gate);
	return (ssize_t)1 << 40;
}

static void occupy(int threads, int jobs, struct outcome *outcome)
{
	for (int i = 0; i < jobs; i++)
		MUST(fin_work(loop, wait_at_gate, record, outcome));
	for (int i = 0; i < threads; i++)
		sem_wait(&entered);
}

static void open_gate(int jobs, struct outcome *outcome)
{
	for (int i = 0; i < jobs; i++)
		sem_post(&gate);
	RUN_UNTIL(outcome->calls == jobs);
	while (!sem_trywait(&entered))
		continue;
}

static int size_of_pool(int expected)
{
	struct outcome done = { 0 };
	int threads;

	occupy(expected, 20, &done);
	threads = count_threads("finloop-cpu");
	open_gate(20, &done);
	CHECK(done.result == (ssize_t)1 << 40);
	return threads;
}

TEST_F(work, the_pool_starts_on_first_use_and_is_sized_by_option_or_variable)
{
	struct fin_loop *refused;

	run_iterations(1);
	EXPECT_EQ(0, count_threads("finloop"));
	EXPECT_EQ(4, size_of_pool(4));
	setenv("FINLOOP_THREADPOOL_SIZE", " 7 ", 1);
	rig_reopen(NULL);
	POLL_UNTIL(!count_threads("finloop"));
	EXPECT_EQ(7, size_of_pool(7));
	rig_reopen(FIN_OPTS(fin_loop_opts, .cpu_workers = 2));
	POLL_UNTIL(!count_threads("finloop"));
	EXPECT_EQ(2, size_of_pool(2));

	for (const char *const *bad = (const char *[]){ "0", "1025", "-1", "four", NULL }; *bad;
	     bad++) {
		setenv("FINLOOP_THREADPOOL_SIZE", *bad, 1);
		EXPECT_EQ(-FIN_EPOOLSIZE, fin_loop_new(&refused, NULL));
	}
}

TEST_F(work, work_that_has_not_begun_is_cancelled_and_never_runs)
{
	struct outcome busy = { 0 };
	fin_op op;

	occupy(4, 4, &busy);
	op = fin_work(loop, NULL, record, &waited);
	fin_op_deadline(loop, op, FIN_MS(1));
	EXPECT_EQ(-ETIME, AWAIT(op));
	open_gate(4, &busy);
}

static ssize_t until_cancelled(void *ctx)
{
	sem_post(&entered);
	while (!fin_work_is_cancelled())
		usleep(100);
	return -ECANCELED;
}

TEST_F(work, running_work_can_notice_a_deadline_or_a_shutdown)
{
	struct outcome at_shutdown = { 0 };
	fin_op op = fin_work(loop, until_cancelled, record, &waited);

	fin_work(loop, until_cancelled, record, &at_shutdown);
	sem_wait(&entered);
	sem_wait(&entered);
	fin_op_deadline(loop, op, 0);
	EXPECT_EQ(-ETIME, AWAIT(op));
	rig_close_loop();
	EXPECT_EQ(-ECANCELED, at_shutdown.result);
}

static ssize_t signals_are_blocked(void *ctx)
{
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	return sigismember(&blocked, SIGTERM) && !sigismember(&blocked, SIGSEGV);
}

TEST_F(work, workers_take_no_signals_but_their_own_faults)
{
	EXPECT_EQ(1, AWAIT(fin_work(loop, signals_are_blocked, record, &waited)));
}

static void count_addrs(void *outcome, const struct fin_addr *addrs, ssize_t count)
{
	record(outcome, count);
}

TEST_F(work, busy_cpu_workers_and_a_stalled_resolver_delay_no_file_call_nor_each_other)
{
	struct outcome busy = { 0 }, lookups = { 0 };

	occupy(4, 10, &busy);
	EXPECT_EQ(-FIN_ENONAME, AWAIT(fin_resolve(loop, "app.test:1", count_addrs, &waited)));
	stall_resolver(true);
	for (char name[] = "a.test"; name[0] < 'a' + 20; name[0]++)
		MUST(fin_resolve(loop, name, count_addrs, &lookups));
	POLL_UNTIL(test_lookups() == 1 + 20);

	EXPECT_EQ(0, AWAIT(fin_fs_mkdir(loop, "directory", 0755, record, &waited)));
	EXPECT_EQ(0, AWAIT(fin_fs_chmod(loop, "directory", 0700, record, &waited)));
	open_gate(10, &busy);
	EXPECT_EQ(0, lookups.calls);
	stall_resolver(false);
	RUN_UNTIL(lookups.calls == 20);
}

static ssize_t nothing(void *ctx)
{
	return 0;
}

TEST_F(work, cancels_that_race_the_workers_leave_one_callback_each)
{
	static struct outcome outcomes[10000];

	for (int i = 0; i < rounds(10000); i++) {
		fin_op op = MUST(fin_work(loop, nothing, record, &outcomes[i]));

		run_iterations(random_below(2));
		fin_op_cancel(loop, op);
	}
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	for (int i = 0; i < rounds(10000); i++) {
		ASSERT_EQ(1, outcomes[i].calls);
	}
}

static ssize_t post_progress(void *outcome)
{
	MUST(fin_post(loop, count_call, outcome));
	sem_post(&entered);
	return 0;
}

static void note_posts(void *outcome, ssize_t result)
{
	record(&waited, ((struct outcome *)outcome)->calls);
}

TEST_F(work, a_jobs_posts_come_before_its_callback)
{
	struct outcome posts = { 0 };
	fin_op op = fin_work(loop, post_progress, note_posts, &posts);

	sem_wait(&entered);
	usleep(10000);
	EXPECT_EQ(1, AWAIT(op));
}

static void post_from_callback(void *outcome, ssize_t result)
{
	MUST(fin_post(loop, count_call, outcome));
}

TEST_F(work, a_post_from_the_last_callback_is_run)
{
	fin_immediate(loop, post_from_callback, &waited);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, waited.calls);
}

static ssize_t take_a_moment(void *ctx)
{
	return usleep(100);
}

TEST_F(work, waking_an_embedded_loop_starts_no_kernel_worker)
{
	struct pollfd host = { .fd = MUST(fin_loop_fd(loop)), .events = POLLIN };
	struct outcome worked = { 0 };

	for (int i = 0; i < 300; i++) {
		MUST(fin_work(loop, take_a_moment, record, &worked));
		while (worked.calls == i && poll(&host, 1, -1))
			MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
	}
	EXPECT_EQ(0, count_threads("iou-wrk"));
}

TEST_HARNESS_MAIN
