// SPDX-License-Identifier: GPL-2.0
/* A loop that a host runs through fin_loop_fd(). random_test.c has more. */
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include <kselftest_harness.h>

#include "rig.h"

static struct outcome seen;
static int fd;

/* Run until the descriptor shows no work, which it has to do after a few iterations. */
static void settle(void)
{
	for (int n = 0; run_as_host(loop, 0); n++)
		CHECK(n < 10);
}

FIXTURE(embed){};

FIXTURE_SETUP(embed)
{
	rig_is_embedded = true;
	rig_setup();
	fd = MUST(fin_loop_fd(loop));
	settle();
}

FIXTURE_TEARDOWN(embed)
{
	rig_teardown();
}

/* The ring may signal once more, some milliseconds after an event that has been handled. */
static bool comes_to_rest(void)
{
	int wake_ups = 0;

	while (run_as_host(loop, FIN_MS(30)) && wake_ups < 10)
		wake_ups++;
	return wake_ups < 10;
}

TEST_F(embed, the_descriptor_stays_the_same_and_is_not_inherited)
{
	EXPECT_EQ(fd, fin_loop_fd(loop));
	EXPECT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
}

TEST_F(embed, work_from_before_the_first_call_is_shown)
{
	struct fin_loop *other;

	MUST(fin_loop_new(&other, NULL));
	MUST(fin_loop_run(other, FIN_RUN_NOWAIT));
	MUST(fin_immediate(other, record, &seen));
	EXPECT_TRUE(run_as_host(other, 0));
	EXPECT_EQ(1, seen.calls);
	MUST(fin_loop_close(other));
}

TEST_F(embed, whatever_is_started_outside_a_callback_makes_it_readable)
{
	struct fin_hook *hook;

	MUST(fin_hook_new(loop, &hook, FIN_PHASE_IDLE, NULL, NULL));
	for (int what = 0; what < 6; what++) {
		ASSERT_FALSE(is_readable(fd));
		if (what == 0)
			MUST(fin_immediate(loop, NULL, NULL));
		else if (what == 1)
			MUST(fin_next_tick(loop, NULL, NULL));
		else if (what == 2)
			MUST(fin_microtask(loop, NULL, NULL));
		else if (what == 3)
			MUST(fin_poll(loop, own(eventfd(0, 0)), POLLOUT, NULL, NULL));
		else if (what == 4)
			fin_hook_start(hook);
		else
			fin_close(hook);
		EXPECT_TRUE(is_readable(fd));
		if (what == 4)
			fin_hook_stop(hook);
		settle();
	}
}

TEST_F(embed, a_timer_wakes_the_host_when_it_is_due_and_not_before)
{
	struct fin_timer *near, *far;
	uint64_t started_ns = fin_now();
	int wake_ups = 0;

	MUST(fin_timer_new(loop, &near, count_call, &seen));
	MUST(fin_timer_new(loop, &far, NULL, NULL));
	fin_timer_start(far, FIN_SEC(3600), 0);
	settle();
	fin_timer_start(near, FIN_MS(50), 0);
	while (!seen.calls && run_as_host(loop, WAIT_LIMIT_NS))
		wake_ups++;
	EXPECT_EQ(1, seen.calls);
	EXPECT_GE(fin_now() - started_ns, FIN_MS(50));
	EXPECT_LE(wake_ups, 2);
	EXPECT_FALSE(is_readable(fd));
}

/* A host that ends when it is idle learns of that only from fin_loop_run(). */
TEST_F(embed, it_becomes_readable_when_nothing_keeps_the_loop_alive_any_more)
{
	int ends[2];
	struct fin_timer *timer;
	fin_op op = 0;

	MUST(pipe(ends));
	own(ends[1]);
	MUST(fin_timer_new(loop, &timer, NULL, NULL));
	for (int what = 0; what < 4; what++) {
		if (what < 2)
			fin_timer_start(timer, FIN_SEC(3600), 0);
		else if (what == 2)
			fin_loop_ref(loop);
		else
			op = MUST(fin_poll(loop, own(ends[0]), POLLIN, NULL, NULL));
		EXPECT_EQ(1, fin_loop_run(loop, FIN_RUN_NOWAIT));
		settle();
		if (what == 0)
			fin_timer_stop(timer);
		else if (what == 1)
			fin_unref(timer);
		else if (what == 2)
			fin_loop_unref(loop);
		else
			MUST(fin_op_unref(loop, op));
		EXPECT_TRUE(is_readable(fd));
		EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_NOWAIT));
	}
}

static void *post(void *ctx)
{
	MUST(fin_post(loop, count_call, &seen));
	return NULL;
}

static void on_other_thread(void *(*fn)(void *))
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, fn, NULL));
	CHECK(!pthread_join(thread, NULL));
}

TEST_F(embed, a_post_makes_it_readable_before_the_post_returns)
{
	for (int i = 1; i <= 20; i++) {
		on_other_thread(post);
		ASSERT_TRUE(is_readable(fd));
		RUN_UNTIL(seen.calls == i);
		settle();
	}
	EXPECT_TRUE(comes_to_rest());
}

TEST_F(embed, a_pollers_eventfd_makes_it_readable_before_the_write_returns)
{
	int event = own(eventfd(0, 0));
	struct fin_poller *poller;

	MUST(fin_poller_new(loop, &poller, record, &seen));
	MUST(fin_poller_start(poller, event, POLLIN));
	settle();
	MUST(eventfd_write(event, 1));
	EXPECT_TRUE(is_readable(fd));
	RUN_UNTIL(seen.calls);
	fin_poller_stop(poller);
	EXPECT_TRUE(comes_to_rest());
}

static void note_signal(void *ctx, int signo)
{
	seen.calls++;
}

TEST_F(embed, a_signal_wakes_the_host)
{
	struct fin_signal *handle;

	MUST(fin_signal_new(loop, &handle, SIGUSR1, note_signal, NULL));
	settle();
	raise(SIGUSR1);
	RUN_UNTIL(seen.calls);
	EXPECT_TRUE(comes_to_rest());
}

static void pause_listener(void *ctx, struct fin_stream *stream, int error)
{
	fin_listener_pause(*(struct fin_listener **)ctx);
	fin_close(stream);
	seen.calls++;
}

TEST_F(embed, what_nobody_wants_does_not_keep_it_readable)
{
	struct fin_listener *listener;
	struct sink sink = { 0 };
	struct fin_stream *stream;
	struct fin_addr addr;
	int peer;

	stream = stream_pair(&peer, "127.0.0.1:0");
	fin_stream_read(stream, collect, &sink);
	settle();
	fin_stream_pause(stream);
	MUST(write(own(peer), "x", 1));
	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(fin_listen(loop, &listener, &addr, NULL, pause_listener, &listener));
	MUST(fin_listener_addr(listener, &addr));
	own(peer_connect(&addr));
	RUN_UNTIL(seen.calls);
	own(peer_connect(&addr));
	EXPECT_TRUE(comes_to_rest());

	fin_stream_resume(stream);
	RUN_UNTIL(sink.len);
	fin_listener_resume(listener);
	RUN_UNTIL(seen.calls == 2);
}

/* The kernel runs only some of its deferred work in one call. */
TEST_F(embed, no_completion_of_a_burst_is_left_behind)
{
	int ends[2];

	MUST(pipe(ends));
	own(ends[0]);
	for (int i = 0; i < 3000; i++)
		MUST(fin_poll(loop, ends[0], POLLIN, record, &seen));
	settle();
	MUST(write(own(ends[1]), "x", 1));
	RUN_UNTIL(seen.calls == 3000);
	EXPECT_TRUE(comes_to_rest());
}

TEST_F(embed, a_child_cannot_make_its_parents_descriptor_readable)
{
	struct fin_hook *hook;
	pid_t child;

	MUST(fin_hook_new(loop, &hook, FIN_PHASE_IDLE, NULL, NULL));
	child = MUST(fork());
	if (!child) {
		fin_hook_start(hook);
		_exit(fin_loop_fd(loop) != -FIN_EFORKED);
	}
	EXPECT_EQ(0, exit_status(child));
	EXPECT_FALSE(is_readable(fd));
}

TEST_F(embed, it_works_after_running_out_of_descriptors)
{
	int result = -EMFILE, failures = 0;

	rig_is_embedded = false;
	rig_reopen(NULL);
	for (int spare = 0; result == -EMFILE; spare++) {
		limit_fds(spare);
		result = fin_loop_fd(loop);
		limit_fds(-1);
		failures += result < 0;
	}
	EXPECT_GE(failures, 3);
	ASSERT_GE(result, 0);
	rig_is_embedded = true;
	EXPECT_EQ(0, AWAIT(fin_work(loop, NULL, record, &waited)));
}

TEST_F(embed, the_hosts_time_is_neither_lag_nor_work)
{
	struct fin_loop_stats stats = { .size = sizeof(stats) };
	uint64_t began_ns, away_ns;

	rig_reopen(NULL);
	began_ns = fin_now();
	run_iterations(1);
	away_ns = fin_now();
	usleep(50000);
	away_ns = fin_now() - away_ns;
	run_iterations(1);
	fin_loop_get_stats(loop, &stats);
	EXPECT_LE(stats.max_lag_ns, fin_now() - began_ns - away_ns);
	EXPECT_GE(stats.idle_ns, away_ns);
}

static void *run_work(void *ctx)
{
	seen.result = AWAIT(fin_work(loop, NULL, record, &waited));
	seen.calls++;
	return NULL;
}

TEST_F(embed, threads_can_take_turns_at_a_loop_that_allows_it)
{
	struct fin_loop *refused;

	EXPECT_EQ(-EINVAL,
		  fin_loop_new(&refused, FIN_OPTS(fin_loop_opts, .engine = FIN_ENGINE_URING,
						  .flags = FIN_LOOP_ANY_THREAD)));
	rig_reopen(FIN_OPTS(fin_loop_opts, .flags = FIN_LOOP_ANY_THREAD));
	run_work(NULL);
	on_other_thread(run_work);
	run_work(NULL);
	EXPECT_EQ(3, seen.calls);
	EXPECT_EQ(0, seen.result);
}

static size_t mapped_kib(void)
{
	char text[128];

	MUST(file_read("/proc/self/statm", text, sizeof(text)));
	return strtoul(text, NULL, 10) * (getpagesize() >> 10);
}

TEST_F(embed, a_loop_has_no_receive_buffers_until_its_first_stream)
{
	const size_t buffers_kib = 256 << 10;
	size_t before_kib = mapped_kib();
	int peer;

	rig_reopen(FIN_OPTS(fin_loop_opts, .buffer_count = 256, .buffer_size = 1 << 20));
	EXPECT_EQ(-ENOENT, AWAIT(fin_fs_open(loop, "missing", O_RDONLY, 0, record, &waited)));
	EXPECT_LT(mapped_kib(), before_kib + buffers_kib / 2);
	stream_pair(&peer, "127.0.0.1:0");
	own(peer);
	EXPECT_GT(mapped_kib(), before_kib + buffers_kib / 2);
}

TEST_HARNESS_MAIN
