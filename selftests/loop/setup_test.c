// SPDX-License-Identifier: GPL-2.0
/* Making a loop: options, refusals, and whose it is. */
#include <pthread.h>
#include <sys/syscall.h>

#include <finloop/http.h>
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(setup);

static int try_loop(const struct fin_loop_opts *opts)
{
	struct fin_loop *other;
	int err = fin_loop_new(&other, opts);

	if (err)
		return err;
	MUST(fin_immediate(other, NULL, NULL));
	MUST(fin_loop_run(other, FIN_RUN_DEFAULT));
	return fin_loop_close(other);
}

TEST_F(setup, options_out_of_range_are_refused)
{
	EXPECT_EQ(-EINVAL, try_loop(&(struct fin_loop_opts){ .ring_entries = 8 }));
	EXPECT_EQ(-EINVAL, try_loop(FIN_OPTS(fin_loop_opts, .ring_entries = 16385)));
	EXPECT_EQ(-EINVAL, try_loop(FIN_OPTS(fin_loop_opts, .buffer_count = 3)));
	EXPECT_EQ(-EINVAL, try_loop(FIN_OPTS(fin_loop_opts, .buffer_size = 2 << 20)));
	EXPECT_EQ(0, try_loop(FIN_OPTS(fin_loop_opts, .ring_entries = 1, .buffer_count = 1)));
}

TEST_F(setup, options_of_older_and_newer_programs_work)
{
	struct {
		struct fin_loop_opts known;
		uint64_t unknown;
	} newer = { .known.size = sizeof(newer) };

	EXPECT_EQ(0, try_loop(&newer.known));
	newer.unknown = 1;
	EXPECT_EQ(-E2BIG, try_loop(&newer.known));
	EXPECT_EQ(0,
		  try_loop(&(struct fin_loop_opts){ .size = sizeof(size_t), .buffer_count = 3 }));
}

TEST_F(setup, the_engine_variable_is_read_as_people_type_it)
{
	setenv("FINLOOP_ENGINE", " EPoll\n", 1);
	rig_reopen(NULL);
	EXPECT_STREQ("epoll", fin_loop_engine(loop));
	EXPECT_EQ(0, fin_loop_ring_error(loop));
	EXPECT_EQ(-EINVAL, try_loop(FIN_OPTS(fin_loop_opts, .engine = 3)));
	setenv("FINLOOP_ENGINE", "", 1);
	EXPECT_EQ(0, try_loop(NULL));
	setenv("FINLOOP_ENGINE", "kqueue", 1);
	EXPECT_EQ(-FIN_EENGINE, try_loop(NULL));
	EXPECT_NE(NULL, strstr(fin_strerror(-FIN_EENGINE), "FINLOOP_ENGINE"));
	setenv("FINLOOP_WATCHER", "sweep", 1);
	EXPECT_EQ(-FIN_EWATCHER, try_loop(NULL));
}

TEST_F(setup, a_child_of_fork_gets_a_clear_error_and_the_parent_goes_on)
{
	int fds[2];
	char byte;
	fin_op op;
	pid_t pid;

	MUST(pipe(fds));
	op = fin_fs_read(loop, own(fds[0]), &byte, 1, FIN_POSITION, record, &waited);
	run_iterations(1);
	pid = MUST(fork());
	if (!pid) {
		CHECK(fin_immediate(loop, NULL, NULL) == -FIN_EFORKED);
		fin_op_cancel(loop, op);
		CHECK(fin_loop_run(loop, FIN_RUN_DEFAULT) == -FIN_EFORKED);
		CHECK(fin_loop_close(loop) == -FIN_EFORKED);
		_exit(try_loop(NULL) != 0);
	}
	EXPECT_EQ(0, exit_status(pid));
	ASSERT_EQ(1, write(own(fds[1]), "x", 1));
	EXPECT_EQ(1, AWAIT(op));
}

static void fork_now(void *pid, ssize_t result)
{
	*(pid_t *)pid = MUST(fork());
}

TEST_F(setup, a_child_forked_in_a_callback_runs_no_more_of_them)
{
	struct outcome next = { 0 };
	pid_t pid;
	int result;

	fin_immediate(loop, fork_now, &pid);
	fin_immediate(loop, record, &next);
	result = fin_loop_run(loop, FIN_RUN_DEFAULT);
	if (!pid)
		_exit(result != -FIN_EFORKED || next.calls);
	EXPECT_EQ(0, exit_status(pid));
	EXPECT_EQ(1, next.calls);
}

static void *run_elsewhere(void *outcome)
{
	record(outcome, fin_loop_run(loop, FIN_RUN_DEFAULT));
	if (!((struct outcome *)outcome)->result)
		rig_close_loop();
	return NULL;
}

static ssize_t run_on_another_thread(void)
{
	struct outcome outcome = { 0 };
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, run_elsewhere, &outcome));
	CHECK(!pthread_join(thread, NULL));
	return outcome.result;
}

TEST_F(setup, a_loop_belongs_to_the_thread_that_first_runs_it)
{
	struct outcome read = { 0 };
	char byte;

	fin_fs_read(loop, own(open("/dev/zero", O_RDONLY)), &byte, 1, 0, record, &read);
	EXPECT_EQ(0, run_on_another_thread());
	EXPECT_EQ(1, read.result);

	rig_reopen(NULL);
	run_iterations(1);
	EXPECT_EQ(-FIN_ETHREAD, run_on_another_thread());
}

static void run_idle_server(uint64_t duration_ns)
{
	struct fin_listener *listener;
	struct fin_addr addr;

	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(fin_listen(loop, &listener, &addr, NULL, NULL, NULL));
	run_for(duration_ns);
}

TEST_F(setup, an_idle_server_does_not_wake_up)
{
	struct outcome iterations = { 0 };
	struct fin_hook *hook;

	MUST(fin_hook_new(loop, &hook, FIN_PHASE_PREPARE, count_call, &iterations));
	fin_hook_start(hook);
	run_idle_server(FIN_MS(300));
	EXPECT_LE(iterations.calls, 2);
}

TEST_F(setup, timers_are_not_early_where_epoll_pwait2_is_refused_too)
{
	uint64_t start_ns = fin_now();

	refuse_syscall(SYS_epoll_pwait2, EPERM);
	run_for(FIN_US(1500));
	EXPECT_GE(fin_now() - start_ns, FIN_US(1500));
}

TEST(every_error_has_a_description_of_its_own)
{
	for (int error = FIN_ECLOSED; error <= FIN_EREFUSED; error++) {
		ASSERT_NE(NULL, fin_strerror(-error));
		EXPECT_STRNE("Unknown error", fin_strerror(-error));
	}
	EXPECT_STREQ("Unknown error", fin_strerror(-FIN_EREFUSED - 1));
	EXPECT_STREQ(strerror(EPIPE), fin_strerror(-EPIPE));
	EXPECT_STREQ("Unknown error", fin_strerror(-(INT64_C(1) << 32) - EPIPE));
}

TEST(a_full_http_body_is_not_described_as_an_errno)
{
	EXPECT_NE(NULL, strstr(fin_strerror(FIN_HTTP_FULL), "on_writable"));
	EXPECT_STREQ(strerror(EPERM), fin_strerror(-EPERM));
}

RIG_FIXTURE(shortage);

TEST_F(shortage, a_loop_that_cannot_be_made_says_why_and_leaves_nothing)
{
	int refused = 0;

	for (int i = 0; i < 60; i++) {
		struct fin_loop *another = NULL;
		int err;

		limit_fds(i < 3 ? i : -1);
		fail_allocations(i < 3 ? 0 : 3);
		err = fin_loop_new(&another, NULL);
		fail_allocations(0);
		EXPECT_TRUE(!err || err == (i < 3 ? -EMFILE : -ENOMEM));
		refused += err != 0;
		MUST(fin_loop_close(another));
	}
	EXPECT_GT(refused, 10);
}

TEST_HARNESS_MAIN
