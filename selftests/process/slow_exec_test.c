// SPDX-License-Identifier: GPL-2.0
/* A child whose program is on a mount that answers only when the test lets it. */
#include <kselftest_harness.h>

#include "children.h"
#include "files.h"
#include "slow_fs.h"

FIXTURE(slow){};

FIXTURE_SETUP(slow)
{
	const char *obstacle = slow_fs_obstacle(SLOW_FUSE);

	if (obstacle)
		SKIP(return, "%s", obstacle);
	rig_setup();
	MUST(mkdir("tree", 0755));
	file_make("tree/tool", "#!/bin/sh\necho slow", 0755);
	slow_fs_mount(SLOW_FUSE);
}

FIXTURE_TEARDOWN(slow)
{
	slow_fs_unmount();
	rig_teardown();
	slow_fs_await_server();
}

TEST_F(slow, an_exec_holds_up_neither_the_loop_nor_a_close_nor_another_child)
{
	static struct child slow, quick;
	int ends[2];

	MUST(pipe2(ends, O_CLOEXEC));
	gate->shut = true;
	start(&slow, OPTS(.args = STRINGS("slow/tool")));
	POLL_UNTIL(gate->held);
	close(ends[1]);
	EXPECT_TRUE(is_readable(own(ends[0])));
	EXPECT_STREQ("quick\n", run(&quick, OPTS(SHELL("echo quick"))));
	EXPECT_EQ(0, slow.pid);
	gate->shut = false;
	gate->passes++;
	await_end(&slow);
	EXPECT_STREQ("slow\n", slow.said.text);
	EXPECT_TRUE(!gate->timed_out);
}

TEST_F(slow, an_exec_does_not_hold_up_the_close_of_the_loop)
{
	static struct child slow;

	gate->shut = true;
	start(&slow, OPTS(.args = STRINGS("slow/tool")));
	POLL_UNTIL(gate->held);
	rig_reopen(NULL);
	EXPECT_TRUE(!gate->timed_out);
	gate->shut = false;
	gate->passes++;
	POLL_UNTIL(!count_threads("finloop-child"));
}

TEST_F(slow, a_kill_after_a_stop_does_not_hold_up_the_close_either)
{
	static struct child slow;

	gate->shut = true;
	start(&slow, OPTS(.args = STRINGS("slow/tool")));
	POLL_UNTIL(gate->held);
	MUST(fin_process_kill(slow.process, SIGSTOP));
	MUST(fin_process_kill(slow.process, SIGKILL));
	rig_reopen(NULL);
	EXPECT_TRUE(!gate->timed_out);
	gate->shut = false;
	gate->passes++;
	POLL_UNTIL(!count_threads("finloop-child"));
}

TEST_HARNESS_MAIN
