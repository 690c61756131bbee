// SPDX-License-Identifier: GPL-2.0
/* How a child's end is reported, and that no zombie is left whatever is closed first. */
#include <pthread.h>

#include <kselftest_harness.h>

#include "children.h"

#define MANY 1000

RIG_FIXTURE(end);

static struct child child;

TEST_F(end, the_status_and_the_use_of_resources_are_reported)
{
	struct sigaction action;

	run(&child, OPTS(SHELL("exit 42")));
	EXPECT_EQ(0, child.end.error);
	EXPECT_EQ(NULL, child.end.step);
	EXPECT_EQ(42, child.end.status);
	EXPECT_EQ(0, child.end.signal);
	EXPECT_GT(child.end.usage.ru_minflt, 0);
	EXPECT_FALSE(has_children());
	MUST(sigaction(SIGCHLD, NULL, &action));
	EXPECT_EQ(SIG_DFL, action.sa_handler);
}

TEST_F(end, a_kill_is_reported_and_reaches_nobody_afterwards)
{
	start(&child, OPTS(WAITING));
	await_ready(&child);
	EXPECT_EQ(0, fin_process_kill(child.process, 0));
	EXPECT_EQ(-EINVAL, fin_process_kill(child.process, NSIG));
	EXPECT_EQ(0, fin_process_kill(child.process, SIGKILL));
	await_end(&child);
	EXPECT_EQ(SIGKILL, child.end.signal);
	EXPECT_EQ(-1, child.end.status);
	EXPECT_EQ(-ESRCH, fin_process_kill(child.process, SIGKILL));
	fin_close(child.process);
	EXPECT_EQ(-FIN_ECLOSED, fin_process_kill(child.process, SIGKILL));
}

TEST_F(end, a_kill_before_the_start_is_delivered_even_after_a_close)
{
	start(&child, OPTS(WAITING));
	MUST(fin_process_kill(child.process, SIGKILL));
	fin_close(child.process);
	RUN_UNTIL(child.said.ends);
	await_no_children();
	EXPECT_EQ(0, child.pid + child.ends);
}

TEST_F(end, a_stopped_child_has_not_ended)
{
	start(&child, OPTS(WAITING));
	await_ready(&child);
	MUST(fin_process_kill(child.process, SIGSTOP));
	POLL_UNTIL(status_has(&child, "State:\tT"));
	run_iterations(3);
	EXPECT_EQ(0, child.ends);
	MUST(fin_process_kill(child.process, SIGCONT));
	await_end(&child);
	EXPECT_EQ(7, child.end.status);
}

TEST_F(end, a_child_keeps_the_loop_alive_unless_it_is_unreferenced)
{
	start(&child, OPTS(WAITING));
	fin_unref(child.output);
	fin_unref(child.process);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_TRUE(child.pid && !child.ends);
	fin_ref(child.process);
	fin_close(child.input);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, child.ends);
}

TEST_F(end, a_child_outlives_its_handle_and_leaves_no_zombie)
{
	struct outcome closed = { 0 };

	start(&child, OPTS(SHELL("echo ready; read line; echo alive")));
	await_ready(&child);
	fin_on_close(child.process, count_call, &closed);
	fin_close(child.process);
	RUN_UNTIL(closed.calls);
	fin_close(child.input);
	RUN_UNTIL(child.said.ends);
	await_no_children();
	EXPECT_STREQ("ready\nalive\n", child.said.text);
	EXPECT_EQ(0, child.ends);
}

TEST_F(end, a_close_without_a_spare_descriptor_leaves_no_zombie)
{
	struct outcome closed = { 0 };

	start(&child, OPTS(WAITING));
	await_ready(&child);
	limit_fds(0);
	fin_on_close(child.process, count_call, &closed);
	fin_close(child.process);
	run_for(FIN_MS(50));
	EXPECT_EQ(0, closed.calls);
	limit_fds(-1);
	RUN_UNTIL(closed.calls);
	fin_close(child.input);
	await_no_children();
}

static void *spawn_and_close_loop(void *socket)
{
	const struct fin_child_fd fds[] = {
		{ .number = 0, .kind = FIN_CHILD_INHERIT, .fd = *(int *)socket },
		{ .number = 1, .kind = FIN_CHILD_INHERIT, .fd = *(int *)socket },
	};
	struct fin_process *process;
	struct fin_loop *own_loop;

	MUST(fin_loop_new(&own_loop, NULL));
	for (int i = 0; i < 3; i++)
		MUST(fin_process_spawn(
			own_loop, &process,
			OPTS(SHELL("read line; echo alive"), .fds = fds, .nr_fds = 2), NULL, NULL));
	MUST(fin_loop_close(own_loop));
	return NULL;
}

TEST_F(end, children_outlive_their_loop_and_its_thread_and_leave_no_zombies)
{
	pthread_t thread;
	int pair[2];

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	ASSERT_EQ(0, pthread_create(&thread, NULL, spawn_and_close_loop, &pair[1]));
	pthread_join(thread, NULL);
	close(pair[1]);
	MUST(shutdown(own(pair[0]), SHUT_WR));
	EXPECT_TRUE(peer_receives(pair[0], "alive\nalive\nalive\n"));
	await_no_children();
}

TEST_F(end, with_sigchld_ignored_only_the_status_is_lost)
{
	signal(SIGCHLD, SIG_IGN);
	run(&child, OPTS(WAITING));
	EXPECT_EQ(-ECHILD, child.end.error);
	EXPECT_STREQ("wait", child.end.step);
	EXPECT_EQ(-1, child.end.status);
	run(&child, OPTS(.args = STRINGS("/absent")));
	EXPECT_TRUE(failed_at(&child, "exec", -ENOENT));
}

TEST_F(end, someone_elses_wait_loses_only_the_status)
{
	start(&child, OPTS(WAITING));
	await_ready(&child);
	MUST(kill(child.pid, SIGKILL));
	EXPECT_EQ(child.pid, wait(NULL));
	EXPECT_EQ(-ESRCH, fin_process_kill(child.process, SIGKILL));
	await_end(&child);
	EXPECT_EQ(-ECHILD, child.end.error);
}

TEST_F(end, other_children_are_left_to_their_owner)
{
	pid_t other = MUST(fork());
	siginfo_t info;

	if (!other)
		_exit(5);
	MUST(waitid(P_PID, other, &info, WEXITED | WNOWAIT));
	run(&child, OPTS(WAITING));
	EXPECT_EQ(7, child.end.status);
	EXPECT_EQ(5, exit_status(other));
}

/* All of them wait on one pipe, so all are alive at the same moment. */
TEST_F_TIMEOUT(end, a_thousand_children_at_once_all_report, 300)
{
	static struct child children[MANY];
	int count = in_test_vm() ? MANY / 20 : MANY, release[2];
	char text[64];

	MUST(pipe(release));
	for (int i = 0; i < count; i++) {
		const struct fin_child_fd fds[] = {
			{ .number = 0, .kind = FIN_CHILD_INHERIT, .fd = release[0] },
			{ .number = 1, .kind = FIN_CHILD_OUTPUT, .stream = &children[i].output },
		};

		snprintf(text, sizeof(text), "read line; echo $$; exit %d", i % 100);
		start(&children[i], OPTS(SHELL(text), .fds = fds, .nr_fds = 2));
	}
	for (int i = 0; i < count; i++)
		RUN_UNTIL(children[i].pid);
	close(release[0]);
	close(release[1]);
	for (int i = 0; i < count; i++) {
		await_end(&children[i]);
		snprintf(text, sizeof(text), "%d\n", children[i].pid);
		ASSERT_STREQ(text, children[i].said.text);
		ASSERT_EQ(i % 100, children[i].end.status);
	}
	EXPECT_FALSE(has_children());
}

TEST_HARNESS_MAIN
