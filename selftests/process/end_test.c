// SPDX-License-Identifier: GPL-2.0
/* How a child's end is reported, and that no zombie is left whatever is closed first. */
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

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

TEST_F(end, a_stop_and_a_continue_before_the_start_keep_their_order)
{
	start(&child, OPTS(WAITING));
	MUST(fin_process_kill(child.process, SIGSTOP));
	MUST(fin_process_kill(child.process, SIGCONT));
	await_ready(&child);
	await_end(&child);
	EXPECT_EQ(7, child.end.status);

	start(&child, OPTS(WAITING));
	MUST(fin_process_kill(child.process, SIGCONT));
	MUST(fin_process_kill(child.process, SIGSTOP));
	RUN_UNTIL(child.pid);
	POLL_UNTIL(status_has(&child, "State:\tT"));
	MUST(fin_process_kill(child.process, SIGKILL));
	await_end(&child);
}

TEST_F(end, the_first_fatal_signal_before_the_start_is_the_one_that_counts)
{
	start(&child, OPTS(WAITING));
	MUST(fin_process_kill(child.process, SIGTERM));
	MUST(fin_process_kill(child.process, SIGHUP));
	RUN_UNTIL(child.ends);
	await_end(&child);
	EXPECT_EQ(SIGTERM, child.end.signal);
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

TEST_F(end, a_starting_child_has_none_of_our_descriptors_once_its_loop_has_closed)
{
	for (int round = 0; round < rounds(200); round++) {
		int ends[2];

		MUST(pipe(ends));
		MUST(fin_process_spawn(loop, &child.process, OPTS(SHELL(":")), NULL, NULL));
		rig_close_loop();
		close(ends[1]);
		ASSERT_TRUE(is_readable(ends[0]));
		close(ends[0]);
		rig_reopen(NULL);
	}
	await_no_children();
}

TEST_F(end, a_child_that_is_stopped_and_closed_at_once_stops_in_its_own_program)
{
	for (int round = 0; round < 10; round++) {
		siginfo_t info;

		MUST(fin_process_spawn(loop, &child.process, OPTS(.args = STRINGS("sleep", "60")),
				       NULL, NULL));
		MUST(fin_process_kill(child.process, SIGSTOP));
		rig_reopen(NULL);
		MUST(waitid(P_ALL, 0, &info, WSTOPPED));
		child.pid = info.si_pid;
		EXPECT_TRUE(status_has(&child, "Name:\tsleep\n"));
		MUST(kill(child.pid, SIGKILL));
		await_no_children();
	}
}

TEST_F(end, a_close_without_a_spare_descriptor_leaves_no_zombie)
{
	struct outcome closed = { 0 };

	start(&child, OPTS(WAITING));
	await_ready(&child);
	limit_fds(0);
	fin_on_close(child.process, count_call, &closed);
	fin_close(child.process);
	RUN_UNTIL(closed.calls);
	limit_fds(-1);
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

/* From Linux 6.15 a pidfd keeps the status of a process that has been waited for. */
static bool kernel_keeps_status(void)
{
	struct utsname system;

	MUST(uname(&system));
	return strverscmp(system.release, "6.15") >= 0;
}

static bool ended_with(int status, int signo)
{
	if (!kernel_keeps_status() && child.end.error == -ECHILD)
		return !strcmp(child.end.step, "wait") && child.end.status == -1;
	return !child.end.error && child.end.status == status && child.end.signal == signo;
}

TEST_F(end, the_status_is_reported_with_sigchld_ignored)
{
	signal(SIGCHLD, SIG_IGN);
	for (int i = 0; i < 20; i++) {
		run(&child, OPTS(WAITING));
		ASSERT_TRUE(ended_with(7, 0));
	}
	run(&child, OPTS(.args = STRINGS("/absent")));
	EXPECT_TRUE(failed_at(&child, "exec", -ENOENT));
}

TEST_F(end, the_signal_is_reported_with_sa_nocldwait)
{
	MUST(sigaction(SIGCHLD, &(struct sigaction){ .sa_flags = SA_NOCLDWAIT }, NULL));
	run(&child, OPTS(SHELL("kill -TERM $$")));
	EXPECT_TRUE(ended_with(-1, SIGTERM));
}

TEST_F(end, the_status_is_reported_after_someone_elses_wait)
{
	start(&child, OPTS(WAITING));
	await_ready(&child);
	MUST(kill(child.pid, SIGKILL));
	EXPECT_EQ(child.pid, wait(NULL));
	EXPECT_EQ(-ESRCH, fin_process_kill(child.process, SIGKILL));
	await_end(&child);
	EXPECT_TRUE(ended_with(-1, SIGKILL));
}

/* The kernel sends that signal when the thread that created the child ends. */
static __attribute__((constructor)) void ask_for_signal_if_child(void)
{
	char byte;

	if (strcmp(program_invocation_name, "dies-with-parent") != 0)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (write(0, "r", 1) == 1)
		syscall(SYS_exit_group, read(0, &byte, 1));
}

TEST_F(end, a_child_that_dies_with_its_parent_outlives_the_loop)
{
	struct fin_child_fd fd = { .kind = FIN_CHILD_INHERIT };
	int pair[2];
	char byte;

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	fd.fd = pair[1];
	start(&child, OPTS(.program = "/proc/self/exe", .args = STRINGS("dies-with-parent"),
			   .fds = &fd, .nr_fds = 1));
	close(pair[1]);
	RUN_UNTIL(child.pid);
	ASSERT_EQ(1, read(pair[0], &byte, 1));
	rig_reopen(NULL);
	POLL_UNTIL(!count_threads("finloop-file"));
	EXPECT_TRUE(status_has(&child, "ShdPnd:\t0000000000000000\n"));
	close(pair[0]);
	await_no_children();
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
	int count = rounds(MANY), release[2];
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
