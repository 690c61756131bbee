// SPDX-License-Identifier: GPL-2.0
/* Posting to a loop, signals, and groups of loops. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(group);

#define POSTERS 4

static intptr_t next_post[POSTERS];
static int posters_done;

static void take_post(void *ctx)
{
	intptr_t poster = (intptr_t)ctx % POSTERS;

	CHECK((intptr_t)ctx / POSTERS == next_post[poster]++);
	if (next_post[poster] == rounds(20000) && ++posters_done == POSTERS)
		fin_loop_unref(loop);
}

static void *post_many(void *poster)
{
	for (intptr_t i = 0; i < rounds(20000); i++)
		MUST(fin_post(loop, take_post, (void *)(i * POSTERS + (intptr_t)poster)));
	return NULL;
}

TEST_F(group, posts_from_many_threads_wake_the_loop_and_keep_their_order)
{
	pthread_t threads[POSTERS];

	fin_loop_ref(loop);
	for (intptr_t i = 0; i < POSTERS; i++)
		CHECK(!pthread_create(&threads[i], NULL, post_many, (void *)i));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(POSTERS, posters_done);
	for (int i = 0; i < POSTERS; i++)
		pthread_join(threads[i], NULL);
}

static void post_again(void *outcome)
{
	record(outcome, fin_post(loop, post_again, outcome));
}

TEST_F(group, a_shutdown_runs_the_posts_it_has_and_refuses_more)
{
	struct outcome outcome = { 0 };

	MUST(fin_post(loop, post_again, &outcome));
	rig_close_loop();
	EXPECT_TRUE(outcome.calls == 1 && outcome.result == -FIN_ECLOSED);
}

static void note_signal(void *outcome, int signo)
{
	record(outcome, signo);
}

TEST_F(group, a_signal_reaches_every_handle_and_the_last_gives_it_back)
{
	struct outcome outcomes[2] = { 0 };
	struct fin_signal *signals[2];

	signal(SIGUSR1, SIG_IGN);
	for (int i = 0; i < 2; i++)
		MUST(fin_signal_new(loop, &signals[i], SIGUSR1, note_signal, &outcomes[i]));
	raise(SIGUSR1);
	EXPECT_EQ(0, outcomes[0].calls);
	RUN_UNTIL(outcomes[0].calls && outcomes[1].calls);
	EXPECT_EQ(SIGUSR1, outcomes[0].result);

	fin_close(signals[0]);
	raise(SIGUSR1);
	RUN_UNTIL(outcomes[1].calls == 2);
	fin_close(signals[1]);
	EXPECT_EQ(1, outcomes[0].calls);
	EXPECT_EQ(SIG_IGN, signal(SIGUSR1, SIG_DFL));
	EXPECT_EQ(-EINVAL, fin_signal_new(loop, &signals[0], SIGKILL, NULL, NULL));
	EXPECT_EQ(-EINVAL, fin_signal_new(loop, &signals[0], 1000, NULL, NULL));
}

TEST_F(group, a_childs_signal_is_the_childs_own)
{
	struct outcome outcome = { 0 };
	struct fin_signal *handle;
	pid_t pid;

	MUST(fin_signal_new(loop, &handle, SIGTERM, note_signal, &outcome));
	pid = MUST(fork());
	if (!pid)
		_exit(raise(SIGTERM));
	EXPECT_EQ(128 + SIGTERM, exit_status(pid));
	run_iterations(3);
	EXPECT_EQ(0, outcome.calls);
}

static atomic_bool storm_over;

static void *raise_storm(void *arg)
{
	while (!storm_over)
		raise(SIGUSR1);
	return NULL;
}

TEST_F(group, handles_come_and_go_under_a_storm_of_signals)
{
	struct outcome outcome = { 0 };
	pthread_t thread;

	signal(SIGUSR1, SIG_IGN);
	CHECK(!pthread_create(&thread, NULL, raise_storm, NULL));
	for (int i = 0; i < rounds(1000); i++) {
		struct fin_signal *handle;

		MUST(fin_signal_new(loop, &handle, SIGUSR1, note_signal, &outcome));
		RUN_UNTIL(outcome.calls > i);
		fin_close(handle);
	}
	storm_over = true;
	pthread_join(thread, NULL);
	EXPECT_GE(outcome.calls, rounds(1000));
}

static struct fin_group *group;
static atomic_int started, stopped, closed, hops;
static _Thread_local unsigned int own_index;
static _Thread_local struct fin_timer *farewell;

static void count_atomically(void *counter)
{
	++*(atomic_int *)counter;
}

static int start(void *failing_index, struct fin_loop *own_loop, unsigned int index)
{
	CHECK(started++ == (int)index);
	own_index = index;
	MUST(fin_timer_new(own_loop, &farewell, count_atomically, &stopped));
	fin_on_close(farewell, count_atomically, &closed);
	return index + 1 == (uintptr_t)failing_index ? -EADDRINUSE : 0;
}

static void stop(void *ctx, struct fin_loop *own_loop, unsigned int index)
{
	CHECK(index == own_index);
	fin_timer_start(farewell, FIN_MS(5), 0);
}

static void hop(void *index)
{
	uintptr_t next = (own_index + 1) % fin_group_size(group);

	CHECK((uintptr_t)index == own_index);
	if (++hops == 1000)
		fin_group_stop(group);
	else
		MUST(fin_group_post(group, next, hop, (void *)next));
}

TEST_F(group, loops_pass_posts_around_and_any_can_stop_them_all_gracefully)
{
	MUST(fin_group_start(
		&group, FIN_OPTS(fin_group_opts, .start = start, .stop = stop, .loops = 3), NULL));
	EXPECT_EQ(3, (int)started);
	EXPECT_EQ(-EINVAL, fin_group_post(group, 3, hop, NULL));
	MUST(fin_group_post(group, 0, hop, NULL));
	POLL_UNTIL(closed == 3);
	EXPECT_EQ(-FIN_ECLOSED, fin_group_post(group, 0, hop, NULL));
	fin_group_stop(group);
	EXPECT_EQ(0, fin_group_join(group));
	EXPECT_TRUE(hops == 1000 && stopped == 3);
}

static int start_three(uint64_t flags, int (*start_loop)(void *, struct fin_loop *, unsigned int))
{
	return fin_group_start(&group,
			       FIN_OPTS(fin_group_opts, .start = start_loop, .stop = stop,
					.loops = 3, .flags = flags),
			       NULL);
}

TEST_F(group, either_signal_stops_it_gracefully_and_then_has_its_disposition_back)
{
	const int signals[] = { SIGTERM, SIGINT };

	for (int i = 0; i < 2; i++) {
		started = stopped = 0;
		signal(signals[i], SIG_DFL);
		MUST(start_three(FIN_GROUP_STOP_ON_SIGNAL, start));
		MUST(kill(getpid(), signals[i]));
		EXPECT_EQ(0, fin_group_join(group));
		EXPECT_EQ(3, (int)stopped);
		EXPECT_EQ(SIG_DFL, signal(signals[i], SIG_DFL));
	}
}

static int signal_and_start(void *ctx, struct fin_loop *own_loop, unsigned int index)
{
	if (!index)
		MUST(kill(getpid(), SIGTERM));
	return start(ctx, own_loop, index);
}

TEST_F(group, a_signal_during_the_start_stops_the_loops_that_start_later_too)
{
	MUST(start_three(FIN_GROUP_STOP_ON_SIGNAL, signal_and_start));
	EXPECT_EQ(0, fin_group_join(group));
	EXPECT_EQ(3, (int)stopped);
}

static void stop_loop(void *own_loop)
{
	fin_loop_stop(own_loop);
}

static int start_and_end_the_first(void *ctx, struct fin_loop *own_loop, unsigned int index)
{
	if (!index)
		MUST(fin_post(own_loop, stop_loop, own_loop));
	return start(ctx, own_loop, index);
}

TEST_F(group, a_signal_stops_the_rest_after_one_loop_has_ended)
{
	MUST(start_three(FIN_GROUP_STOP_ON_SIGNAL, start_and_end_the_first));
	POLL_UNTIL(closed == 1);
	MUST(kill(getpid(), SIGTERM));
	EXPECT_EQ(0, fin_group_join(group));
	EXPECT_EQ(2, (int)stopped);
}

TEST_F(group, an_unknown_flag_is_refused)
{
	EXPECT_EQ(-EINVAL, start_three(1ULL << 40, start));
}

TEST_F(group, there_is_a_loop_for_each_core_that_we_may_use)
{
	cpu_set_t cores;

	MUST(sched_getaffinity(0, sizeof(cores), &cores));
	MUST(fin_group_start(&group, FIN_OPTS(fin_group_opts, .start = start), NULL));
	EXPECT_EQ(CPU_COUNT(&cores), fin_group_size(group));
	fin_group_stop(group);
	EXPECT_EQ(0, fin_group_join(group));
	EXPECT_EQ(CPU_COUNT(&cores), (int)closed);
}

TEST_F(group, a_failed_start_stops_those_before_it)
{
	EXPECT_EQ(-EADDRINUSE, fin_group_start(&group,
					       FIN_OPTS(fin_group_opts, .start = start,
							.stop = stop, .loops = 4),
					       (void *)3));
	EXPECT_TRUE(started == 3 && stopped == 2 && closed == 3);
}

/* Relaxed, so that TSan sees no order between the threads. */
static void *run_a_loop_in_order(void *position)
{
	static atomic_long loops_closed;
	struct fin_loop *its_loop;
	struct outcome opened = { 0 };

	while (atomic_load_explicit(&loops_closed, memory_order_relaxed) != (long)position)
		usleep(100);
	MUST(fin_loop_new(&its_loop, NULL));
	MUST(fin_fs_open(its_loop, "absent", O_RDONLY, 0, record, &opened));
	MUST(fin_loop_run(its_loop, FIN_RUN_DEFAULT));
	MUST(fin_loop_close(its_loop));
	atomic_fetch_add_explicit(&loops_closed, 1, memory_order_relaxed);
	return (void *)opened.result;
}

TEST_F(group, a_loop_shares_nothing_with_one_that_another_thread_has_closed)
{
	pthread_t threads[4];
	void *result;

	for (intptr_t i = 0; i < 4; i++)
		CHECK(!pthread_create(&threads[i], NULL, run_a_loop_in_order, (void *)i));
	for (int i = 0; i < 4; i++) {
		pthread_join(threads[i], &result);
		EXPECT_EQ(-ENOENT, (intptr_t)result);
	}
}

TEST_HARNESS_MAIN
