// SPDX-License-Identifier: GPL-2.0
/* What a child starts with, and how a failed start is reported. */
#include <grp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "children.h"
#include "files.h"
#include "signals.h"

#define BOTH_IDS (FIN_PROCESS_SET_USER | FIN_PROCESS_SET_GROUP)

RIG_FIXTURE(spawn);

static struct child child;

/* A shell changes its own signals, so this program is the child that is asked about them. */
static __attribute__((constructor)) void wait_if_child(void)
{
	char byte;

	if (!strcmp(program_invocation_name, "waiting"))
		syscall(SYS_exit_group, write(1, "r", 1) + read(0, &byte, 1));
}

TEST_F(spawn, arguments_arrive_unchanged_and_are_copied)
{
	char word[] = "two words";

	start(&child, OPTS(.program = "sh",
			   .args = STRINGS("sh", "-c", "echo \"$0|$1|$2|$#\"", "zero", word, "")));
	word[0] = 'X';
	await_end(&child);
	EXPECT_STREQ("zero|two words||2\n", child.said.text);
}

TEST_F(spawn, the_environment_is_inherited_or_replaced)
{
	setenv("OURS", "a", 1);
	EXPECT_STREQ("a,\n", run(&child, OPTS(SHELL("echo $OURS,$THEIRS"))));
	EXPECT_STREQ(",b\n",
		     run(&child, OPTS(SHELL("echo $OURS,$THEIRS"), .env = STRINGS("THEIRS=b"))));
}

TEST_F(spawn, the_childs_path_is_searched_from_its_directory)
{
	const char **args = STRINGS("tool");

	MUST(mkdir("denied", 0755));
	MUST(mkdir("bin", 0755));
	file_make("denied/tool", "#!/bin/sh\necho denied", 0644);
	file_make("bin/tool", "#!/bin/sh\necho found", 0755);
	EXPECT_STREQ(
		"found\n",
		run(&child, OPTS(.args = args, .env = STRINGS("PATH=absent:bin/tool:denied:bin"))));
	EXPECT_STREQ("found\n", run(&child, OPTS(.args = args, .env = STRINGS("PATH=absent:"),
						 .folder = "bin")));
	run(&child, OPTS(.args = args, .env = STRINGS("PATH=denied:absent")));
	EXPECT_TRUE(failed_at(&child, "exec", -EACCES));
	run(&child, OPTS(.args = args, .env = STRINGS("A=b"), .folder = "bin"));
	EXPECT_TRUE(failed_at(&child, "exec", -ENOENT));
}

TEST_F(spawn, a_failed_step_is_named_and_leaves_no_child)
{
	file_make("text", "echo no", 0755);
	run(&child, OPTS(.args = STRINGS("./text")));
	EXPECT_TRUE(failed_at(&child, "exec", -ENOEXEC));
	run(&child, OPTS(.args = STRINGS("")));
	EXPECT_TRUE(failed_at(&child, "exec", -ENOENT));
	run(&child, OPTS(SHELL(":"), .folder = "text"));
	EXPECT_TRUE(failed_at(&child, "chdir", -ENOTDIR));
	run(&child,
	    OPTS(SHELL(":"), .fds = &(struct fin_child_fd){ INT32_MAX, FIN_CHILD_IGNORE, NULL, 0 },
		 .nr_fds = 1));
	EXPECT_TRUE(failed_at(&child, "dup", -EBADF));
	EXPECT_EQ(-ESRCH, fin_process_kill(child.process, SIGTERM));
	EXPECT_FALSE(has_children());
}

/* The filter is on a thread of its own, since the leak check needs clone() too. */
static void *spawn_without_clone(void *arg)
{
	struct fin_loop *own_loop;

	refuse_syscall(SYS_clone, EAGAIN);
	MUST(fin_loop_new(&own_loop, NULL));
	MUST(fin_process_spawn(own_loop, &child.process, OPTS(SHELL(":")), child_ended, &child));
	MUST(fin_loop_run(own_loop, FIN_RUN_DEFAULT));
	MUST(fin_loop_close(own_loop));
	return NULL;
}

TEST_F(spawn, a_refused_clone_is_reported)
{
	pthread_t thread;

	ASSERT_EQ(0, pthread_create(&thread, NULL, spawn_without_clone, NULL));
	pthread_join(thread, NULL);
	EXPECT_TRUE(failed_at(&child, "clone", -EAGAIN));
}

static int try_fd(struct fin_child_fd first, struct fin_child_fd second)
{
	return try_start(&child, OPTS(SHELL(":"), .fds = (struct fin_child_fd[]){ first, second },
				      .nr_fds = 2));
}

TEST_F(spawn, bad_options_are_refused)
{
	const struct fin_child_fd good = { .number = 1,
					   .kind = FIN_CHILD_OUTPUT,
					   .stream = &child.output };
	int closed = MUST(dup(1));

	close(closed);
	EXPECT_EQ(-EINVAL, fin_process_spawn(loop, &child.process, NULL, NULL, NULL));
	EXPECT_EQ(-EINVAL, try_start(&child, OPTS(.args = STRINGS(NULL))));
	EXPECT_EQ(-EINVAL, try_start(&child, OPTS(SHELL(":"), .flags = 0x100)));
	EXPECT_EQ(-EINVAL, try_start(&child, OPTS(SHELL(":"), .uid = 1)));
	EXPECT_EQ(-EINVAL, try_start(&child, OPTS(SHELL(":"), .flags = FIN_PROCESS_SET_USER)));
	EXPECT_EQ(-EINVAL, try_start(&child, OPTS(SHELL(":"), .flags = BOTH_IDS, .uid = -1)));
	EXPECT_EQ(-EINVAL, try_fd(good, good));
	EXPECT_EQ(-EINVAL, try_fd(good, (struct fin_child_fd){ .number = -1 }));
	EXPECT_EQ(-EINVAL, try_fd(good, (struct fin_child_fd){ .kind = FIN_CHILD_INPUT }));
	EXPECT_EQ(-EBADF,
		  try_fd(good, (struct fin_child_fd){ .kind = FIN_CHILD_INHERIT, .fd = closed }));
	EXPECT_EQ(NULL, child.output);
}

TEST_F(spawn, a_lack_of_descriptors_is_an_error_at_each_step)
{
	int refusals = 0;

	for (int spare = 0; !child.pid; spare++) {
		ASSERT_LT(spare, 10);
		run_iterations(3);
		limit_fds(spare);
		if (try_start(&child, OPTS(SHELL(":"))) == -EMFILE) {
			ASSERT_TRUE(!child.input && !child.output);
			refusals++;
		} else {
			await_end(&child);
			ASSERT_TRUE(child.pid || child.end.error == -EMFILE);
		}
		limit_fds(-1);
	}
	EXPECT_EQ(5, refusals);
}

TEST_F(spawn, pipes_carry_input_and_output)
{
	start(&child, OPTS(SHELL("read line; echo got $line; read line || echo end")));
	MUST(fin_stream_write(child.input, "this\n", 5, NULL, NULL));
	await_end(&child);
	EXPECT_STREQ("got this\nend\n", child.said.text);
}

TEST_F(spawn, a_socket_carries_both_and_the_rest_is_dev_null)
{
	struct fin_child_fd fd = { .number = 5, .kind = FIN_CHILD_SOCKET, .stream = &child.output };

	start(&child,
	      OPTS(SHELL("read line <&5; for n in 0 1 2; do [ /proc/$$/fd/$n -ef /dev/null ] "
			 "|| exit; done; echo got $line >&5"),
		   .fds = &fd, .nr_fds = 1));
	MUST(fin_stream_write(child.output, "this\n", 5, NULL, NULL));
	await_end(&child);
	EXPECT_STREQ("got this\n", child.said.text);
}

TEST_F(spawn, one_descriptor_can_have_several_numbers_and_keeps_its_locks)
{
	struct flock lock = { .l_type = F_WRLCK };
	int fd = own(open("file", O_CREAT | O_RDWR | O_APPEND, 0600));
	const struct fin_child_fd fds[] = { { .number = 1, .kind = FIN_CHILD_INHERIT, .fd = fd },
					    { .number = 2, .kind = FIN_CHILD_INHERIT, .fd = fd } };
	char text[8] = "";

	MUST(fcntl(fd, F_SETLK, &lock));
	run(&child, OPTS(SHELL("echo a; echo b >&2"), .fds = fds, .nr_fds = 2));
	MUST(pread(fd, text, sizeof(text) - 1, 0));
	EXPECT_STREQ("a\nb\n", text);
	MUST(fcntl(fd, F_OFD_GETLK, &lock));
	EXPECT_EQ(F_WRLCK, lock.l_type);
}

/* The numbers are drawn from those that the files, their duplicates and the pipes have here. */
TEST_F(spawn, any_arrangement_of_numbers_works)
{
	enum {
		FILES = 8,
		NUMBERS = 32
	};
	struct fin_child_fd fds[FILES + 2] = {
		[FILES] = { .number = 0, .kind = FIN_CHILD_INPUT, .stream = &child.input },
		{ .number = 1, .kind = FIN_CHILD_OUTPUT, .stream = &child.output },
	};
	struct stat wanted[FILES], found;
	char name[16];

	for (int round = 0; round < rounds(100) + 3; round++) {
		bool is_taken[NUMBERS] = { true, true };

		for (int i = 0; i < FILES; i++) {
			snprintf(name, sizeof(name), "file%d", i);
			fds[i].kind = random_below(5) ? FIN_CHILD_INHERIT : FIN_CHILD_IGNORE;
			fds[i].fd = MUST(open(fds[i].kind ? name : "/dev/null",
					      O_CREAT | O_RDWR | O_CLOEXEC, 0600));
			MUST(fstat(fds[i].fd, &wanted[i]));
			do
				fds[i].number = random_below(NUMBERS);
			while (is_taken[fds[i].number]);
			is_taken[fds[i].number] = true;
		}
		start(&child, OPTS(WAITING, .fds = fds, .nr_fds = FILES + 2));
		for (int i = 0; i < FILES; i++)
			close(fds[i].fd);
		await_ready(&child);
		for (int i = 0; i < FILES; i++) {
			snprintf(name, sizeof(name), "fd/%d", fds[i].number);
			MUST(stat(proc_path(&child, name), &found));
			ASSERT_EQ(wanted[i].st_ino, found.st_ino);
		}
		ASSERT_EQ(FILES + 2 + !is_taken[2], count_entries(proc_path(&child, "fd")));
		await_end(&child);
	}
}

static int fds_of_a_child(void)
{
	int count;

	for (int i = 0; i < 300; i++)
		own(open("/dev/null", O_RDONLY));
	start(&child, OPTS(WAITING));
	await_ready(&child);
	count = count_entries(proc_path(&child, "fd"));
	await_end(&child);
	return count;
}

TEST_F(spawn, no_stray_descriptor_is_inherited)
{
	EXPECT_EQ(3, fds_of_a_child());
}

TEST_F(spawn, it_works_where_clone3_and_close_range_are_refused)
{
	refuse_syscall(SYS_clone3, ENOSYS);
	refuse_syscall(SYS_close_range, EPERM);
	EXPECT_EQ(3, fds_of_a_child());
}

TEST_F(spawn, no_signal_is_blocked_ignored_or_caught)
{
	struct fin_signal *caught;

	block_signal(SIGUSR1);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGRTMAX, SIG_IGN);
	MUST(fin_signal_new(loop, &caught, SIGTERM, NULL, NULL));
	start(&child, OPTS(.program = "/proc/self/exe", .args = STRINGS("waiting")));
	await_ready(&child);
	EXPECT_TRUE(status_has(&child, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"));
	MUST(fin_process_kill(child.process, SIGTERM));
	await_end(&child);
	EXPECT_EQ(SIGTERM, child.end.signal);
	EXPECT_TRUE(signal_is_blocked(SIGUSR1));
	EXPECT_EQ(SIG_IGN, signal(SIGPIPE, SIG_DFL));
}

TEST_F(spawn, a_new_session_is_only_on_request)
{
	for (int flags = 0; flags <= FIN_PROCESS_NEW_SESSION; flags++) {
		start(&child, OPTS(WAITING, .flags = flags));
		await_ready(&child);
		EXPECT_EQ(flags ? child.pid : getsid(0), getsid(child.pid));
		await_end(&child);
	}
}

TEST_F(spawn, the_ids_change_in_the_child_alone)
{
	if (setgroups(2, (gid_t[]){ 5, 6 }))
		SKIP(return, "needs root");
	start(&child, OPTS(WAITING, .flags = BOTH_IDS, .uid = 1234, .gid = 4321, .folder = "/"));
	await_ready(&child);
	EXPECT_TRUE(
		status_has(&child, "Uid:\t1234\t1234\t1234\t1234\nGid:\t4321\t4321\t4321\t4321\n"));
	EXPECT_TRUE(status_has(&child, "Groups:\t \n"));
	EXPECT_TRUE(status_has(&child, "CapPrm:\t0000000000000000\n"));
	await_end(&child);
	EXPECT_EQ(0, geteuid());
	EXPECT_EQ(2, getgroups(0, NULL));
	EXPECT_EQ(1, prctl(PR_GET_DUMPABLE));

	MUST(mkdir("private", 0700));
	run(&child,
	    OPTS(WAITING, .flags = BOTH_IDS, .uid = 1234, .gid = 4321, .folder = "private"));
	EXPECT_TRUE(failed_at(&child, "chdir", -EACCES));
}

TEST_F(spawn, a_child_that_cannot_change_its_user_does_not_run)
{
	refuse_syscall(SYS_setresuid, EPERM);
	run(&child, OPTS(SHELL("echo ran"), .flags = BOTH_IDS, .uid = 1234, .gid = getgid()));
	EXPECT_TRUE(failed_at(&child, geteuid() && getgroups(0, NULL) ? "setgroups" : "setuid",
			      -EPERM));
	EXPECT_EQ(0, child.said.len);
}

TEST_HARNESS_MAIN
