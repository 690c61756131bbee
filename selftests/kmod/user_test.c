// SPDX-License-Identifier: GPL-2.0
/* Users without privileges: who gets in, their limit, and whose memory it is. */
#include <grp.h>
#include <sys/stat.h>

#include "device.h"

#define GROUP 4242

static bool is_member_let_in(bool member)
{
	pid_t pid = MUST(fork());

	if (!pid) {
		MUST(setgroups(member, &(gid_t){ GROUP }));
		become_nobody();
		if (access(FINWATCH_DEVICE, R_OK | W_OK))
			_exit(1);
		open_device();
		add_idle(sock, FINWATCH_ADD_REAP);
		shutdown(peer, SHUT_WR);
		_exit(!await_state(sock, TCP_CLOSE));
	}
	return !exit_status(pid);
}

TEST_F(finwatch, a_user_gets_in_by_the_devices_group_alone)
{
	if (!in_test_vm())
		SKIP(return, "changes /dev/finwatch, so runs only in the VM");
	/* Set the group as the udev rule does. */
	MUST(chown(FINWATCH_DEVICE, 0, GROUP));
	EXPECT_FALSE(is_member_let_in(false));
	EXPECT_TRUE(is_member_let_in(true));
	MUST(chown(FINWATCH_DEVICE, 0, 0));
}

TEST_F(finwatch, a_users_tables_share_one_limit_and_give_it_back)
{
	int second = MUST(open(FINWATCH_DEVICE, O_RDWR)),
	    third = MUST(open(FINWATCH_DEVICE, O_RDWR));

	if (!in_test_vm())
		SKIP(return, "uses up the user's finwatch slots, so runs only in the VM");
	EXPECT_EQ(-EDQUOT, set_up(second, FINWATCH_MAX_SLOTS - SLOTS + 1));
	EXPECT_EQ(0, set_up(second, FINWATCH_MAX_SLOTS - SLOTS));
	EXPECT_EQ(-EDQUOT, set_up(third, 1));

	/* Another user, who may open it by the file system's rules. */
	MUST(setresuid(1, 0, 0));
	EXPECT_EQ(0, set_up(MUST(open(FINWATCH_DEVICE, O_RDWR)), 1));
	close(second);
	EXPECT_EQ(0, set_up(third, 1));
}

static long charged_bytes(void)
{
	char text[32];

	MUST(file_read("/sys/fs/cgroup/finwatch-test/memory.current", text, sizeof(text)));
	return strtol(text, NULL, 10);
}

TEST_F(finwatch, the_table_is_charged_to_the_callers_cgroup)
{
	long before;

	if (!in_test_vm())
		SKIP(return, "makes a cgroup for finwatch, so runs only in the VM");
	file_write("/sys/fs/cgroup/cgroup.subtree_control", "+memory", 7);
	MUST(mkdir("/sys/fs/cgroup/finwatch-test", 0755));
	file_write("/sys/fs/cgroup/finwatch-test/cgroup.procs", "0", 1);
	before = charged_bytes();
	MUST(set_up(MUST(open(FINWATCH_DEVICE, O_RDWR)), FINWATCH_MAX_SLOTS / 2));
	EXPECT_GT(charged_bytes() - before, 3 << 19);
	file_write("/sys/fs/cgroup/cgroup.procs", "0", 1);
	MUST(rmdir("/sys/fs/cgroup/finwatch-test"));
}

TEST_HARNESS_MAIN
