// SPDX-License-Identifier: GPL-2.0
/* A ring that is refused: an error that names the cause if it was asked for, and else epoll. */
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(ring);

static int try_engine(enum fin_engine engine, uint32_t entries)
{
	struct outcome read = { 0 };
	struct fin_loop *other;
	int fd, err = fin_loop_new(
			&other, FIN_OPTS(fin_loop_opts, .engine = engine, .ring_entries = entries));
	char byte;

	if (err)
		return err;
	err = fin_loop_ring_error(other);
	CHECK(!strcmp(fin_loop_engine(other), err ? "epoll" : "uring"));
	fd = MUST(open("/dev/zero", O_RDONLY));
	MUST(fin_fs_read(other, fd, &byte, 1, 0, record, &read));
	MUST(fin_loop_run(other, FIN_RUN_DEFAULT));
	MUST(fin_loop_close(other));
	close(fd);
	CHECK(read.result == 1 && (!err || engine == FIN_ENGINE_AUTO));
	return err;
}

/* Why the ring is refused, which both ways of asking must agree on. */
static int refusal(void)
{
	int err = try_engine(FIN_ENGINE_URING, 0);

	unsetenv("FINLOOP_ENGINE");
	CHECK(try_engine(FIN_ENGINE_AUTO, 0) == err);
	return err;
}

TEST_F(ring, a_seccomp_filter_is_named)
{
	EXPECT_EQ(0, refusal());
	refuse_syscall(__NR_io_uring_setup, EPERM);
	EXPECT_EQ(-FIN_ESECCOMP, refusal());
	refuse_syscall(__NR_io_uring_setup, ENOSYS);
	EXPECT_EQ(-FIN_ESECCOMP, refusal());
	EXPECT_NE(NULL, strstr(fin_strerror(-FIN_ESECCOMP), "seccomp"));
}

TEST_F(ring, so_is_one_that_allows_only_the_set_up)
{
	rig_close_loop();
	refuse_syscall(__NR_io_uring_enter, EPERM);
	EXPECT_EQ(-FIN_ESECCOMP, refusal());
}

TEST_F(ring, a_kernel_that_rejects_the_flags_is_called_too_old)
{
	refuse_syscall(__NR_io_uring_setup, EINVAL);
	EXPECT_EQ(-FIN_EKERNEL, refusal());
}

TEST_F(ring, a_passing_shortage_is_no_reason_to_fall_back)
{
	struct fin_loop *other;

	unsetenv("FINLOOP_ENGINE");
	refuse_syscall(__NR_io_uring_setup, ENFILE);
	EXPECT_EQ(-ENFILE, fin_loop_new(&other, NULL));
}

TEST_F(ring, the_sysctl_is_named)
{
	const char *sysctl = "/proc/sys/kernel/io_uring_disabled";
	int err;

	if (!in_test_vm() || access(sysctl, W_OK))
		SKIP(return, "changes a sysctl of Linux 6.6, so runs only in such a VM");
	file_write(sysctl, "2", 1);
	err = refusal();
	file_write(sysctl, "0", 1);
	EXPECT_EQ(-FIN_ESYSCTL, err);
}

static bool kernel_is_before(const char *release)
{
	struct utsname name;

	uname(&name);
	return strverscmp(name.release, release) < 0;
}

/*
 * Only some kernels charge a ring to the limit, and they count the user's other programs too. So the
 * limit is merely finite, and a filter does the refusing.
 */
TEST_F(ring, a_low_locked_memory_limit_gives_a_smaller_ring_or_is_named)
{
	struct rlimit limit;

	MUST(getrlimit(RLIMIT_MEMLOCK, &limit));
	if (limit.rlim_cur == RLIM_INFINITY)
		limit.rlim_cur = 1 << 30;
	MUST(setrlimit(RLIMIT_MEMLOCK, &limit));
	refuse_syscall_from(__NR_io_uring_setup, 9, ENOMEM);
	EXPECT_EQ(0, try_engine(FIN_ENGINE_URING, 16384));
	refuse_syscall(__NR_io_uring_setup, ENOMEM);
	EXPECT_EQ(-FIN_EMEMLOCK, refusal());
}

/* IORING_ENTER_NO_IOWAIT, which is newer than the oldest headers that we build with. */
#define ENTER_NO_IOWAIT (1U << 7)

/* Returns the flags of the io_uring_enter() in which the main thread waits for a completion. */
static ssize_t flags_of_the_wait(void *ctx)
{
	for (; !fin_work_is_cancelled(); usleep(100)) {
		unsigned long args[4];
		char text[256], *rest;

		MUST(file_read("/proc/self/syscall", text, sizeof(text)));
		if (strtol(text, &rest, 10) != __NR_io_uring_enter)
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(args); i++)
			args[i] = strtoul(rest, &rest, 16);
		if (args[2])
			return (ssize_t)args[3];
	}
	return -ECANCELED;
}

/* The kernel shows iowait only for the whole machine, so this looks at what the loop asks for. */
TEST_F(ring, an_idle_loop_is_not_counted_as_waiting_for_io)
{
	if (kernel_is_before("6.15"))
		SKIP(return, "staying out of iowait needs Linux 6.15");
	rig_is_embedded = false;
	rig_reopen(FIN_OPTS(fin_loop_opts, .engine = FIN_ENGINE_URING));
	EXPECT_TRUE(MUST(AWAIT(fin_work(loop, flags_of_the_wait, record, &waited))) &
		    ENTER_NO_IOWAIT);
}

TEST_HARNESS_MAIN
