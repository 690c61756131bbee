// SPDX-License-Identifier: GPL-2.0
/* A child has the restrictions that its caller has during the call, whatever threads ran before. */
#include <sys/resource.h>

#include <kselftest_harness.h>

#include "children.h"
#include "confine.h"

static struct child child;

static void start_every_kind_of_thread(void)
{
	rig_setup();
	run(&child, OPTS(SHELL(":")));
	MUST(AWAIT(fin_fs_chmod(loop, ".", 0777, record, &waited)));
}

RIG_FIXTURE_WITH(confined, start_every_kind_of_thread);

static bool child_status_has(const char *text)
{
	bool found;

	start(&child, OPTS(WAITING));
	await_ready(&child);
	found = status_has(&child, text);
	await_end(&child);
	return found;
}

TEST_F(confined, no_new_privs_is_inherited)
{
	forbid_new_privileges();
	EXPECT_TRUE(child_status_has("NoNewPrivs:\t1\n"));
}

TEST_F(confined, a_capability_that_was_dropped_stays_dropped)
{
	if (prctl(PR_CAPBSET_DROP, CAP_CHOWN, 0, 0, 0))
		SKIP(return, "needs root");
	run(&child, OPTS(SHELL("touch file && ! chown 1234 file")));
	EXPECT_EQ(0, child.end.status);
}

TEST_F(confined, a_seccomp_filter_is_inherited)
{
	refuse_syscall(SYS_chdir, EXDEV);
	run(&child, OPTS(SHELL(":"), .folder = "/"));
	EXPECT_TRUE(failed_at(&child, "chdir", -EXDEV));
}

/* The second ruleset changes nothing that a program could ask the kernel about. */
TEST_F(confined, every_landlock_ruleset_is_inherited)
{
	if (!has_landlock())
		SKIP(return, "needs Landlock");
	forbid_new_privileges();
	forbid_by_landlock(LANDLOCK_ACCESS_FS_MAKE_FIFO);
	EXPECT_STREQ("made\n", run(&child, OPTS(SHELL("mkdir first && echo made"))));
	forbid_by_landlock(LANDLOCK_ACCESS_FS_MAKE_DIR);
	EXPECT_STREQ("refused\n", run(&child, OPTS(SHELL("mkdir second || echo refused"))));
}

TEST_F(confined, a_namespace_is_inherited)
{
	if (unshare(CLONE_NEWUTS))
		SKIP(return, "needs root");
	MUST(sethostname("inner", 5));
	EXPECT_STREQ("inner\n", run(&child, OPTS(SHELL("cat /proc/sys/kernel/hostname"))));
}

TEST_F(confined, what_is_set_only_around_the_call_is_inherited)
{
	struct rlimit before;

	MUST(getrlimit(RLIMIT_NOFILE, &before));
	for (int i = 0; i < 10; i++) {
		mode_t mask = umask(0077);

		MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 99, before.rlim_max }));
		start(&child, OPTS(SHELL("echo $(umask) $(ulimit -n)")));
		umask(mask);
		MUST(setrlimit(RLIMIT_NOFILE, &before));
		await_end(&child);
		ASSERT_STREQ("0077 99\n", child.said.text);
	}
}

TEST_HARNESS_MAIN
