// SPDX-License-Identifier: GPL-2.0
/*
 * Calls that miss the cache. The ring takes them, and needs no worker of the library's. Without the
 * ring they go to workers, and have the same results.
 */
#include <signal.h>
#include <sys/file.h>

#include <kselftest_harness.h>

#include "cached_lookup.h"
#include "file_calls.h"
#include "gate.h"
#include "tiers.h"

#define LARGE (sizeof(got) - PAGE)

/* Whether some call has left the loop's thread, and each that did went where it should. */
static bool took_engine_tier(void)
{
	if (!is_on_ring())
		return statistics().file_calls_on_workers && !statistics().file_calls_on_ring;
	return statistics().file_calls_on_ring && !count_threads("finloop-file");
}

FIXTURE(miss){};

FIXTURE_VARIANT(miss)
{
	bool is_cold;
	size_t size;
};

/* A fresh file has dirty pages, and its first read has to store an access time. */
FIXTURE_VARIANT_ADD(miss, small_and_fresh){ false, PAGE };
FIXTURE_VARIANT_ADD(miss, large_and_fresh){ false, LARGE };
FIXTURE_VARIANT_ADD(miss, small_and_cold){ true, PAGE };
FIXTURE_VARIANT_ADD(miss, large_and_cold){ true, LARGE };

FIXTURE_SETUP(miss)
{
	SLOW_SETUP(SLOW_EXT4);
	pattern_fill(wanted, variant->size, 0);
	if (variant->is_cold)
		file_write("tree/file", wanted, variant->size);
	slow_fs_mount(SLOW_EXT4);
	if (!variant->is_cold)
		file_write("slow/file", wanted, variant->size);
}

FIXTURE_TEARDOWN(miss)
{
	unmount_and_tear_down();
}

TEST_F(miss, an_open_reads_and_a_close_need_no_worker_on_the_ring)
{
	int fd = MUST(AWAIT(fin_fs_open(loop, "slow/file", O_RDONLY, 0, record, &waited)));

	EXPECT_EQ(variant->size, read_at(fd, sizeof(got), FIN_POSITION));
	EXPECT_TRUE(pattern_matches(got, variant->size, 0));
	EXPECT_EQ(0, read_at(fd, PAGE, FIN_POSITION));
	EXPECT_EQ(0, AWAIT(fin_fs_close(loop, fd, record, &waited)));
	EXPECT_TRUE(took_engine_tier());
}

TEST_F(miss, a_whole_file_needs_no_worker_on_the_ring)
{
	EXPECT_EQ(variant->size,
		  AWAIT(fin_fs_read_file(loop, "slow/file", 0, record_contents, &waited)));
	EXPECT_TRUE(pattern_matches(got, variant->size, 0));
	EXPECT_TRUE(took_engine_tier());
}

TEST_F(miss, a_read_beneath_needs_no_worker_on_the_ring)
{
	int root = own(open("slow", O_PATH));

	EXPECT_EQ(variant->size,
		  AWAIT(fin_fs_read_beneath(loop, root, "file", 0, record_file, &waited)));
	EXPECT_TRUE(pattern_matches(got, variant->size, 0));
	EXPECT_EQ(variant->size, got_stat.stx_size);
	EXPECT_TRUE(took_engine_tier());
}

static void set_up_uncached(void)
{
	rig_setup();
	pattern_fill(wanted, LARGE, 0);
	file_write("file", wanted, LARGE);
	cached_lookup_tries = 0;
}

RIG_FIXTURE_WITH(uncached, set_up_uncached);

static fin_op start_open(const char *path, int flags)
{
	return fin_fs_open(loop, path, flags, 0, record, &waited);
}

TEST_F(uncached, an_open_leaves_the_flags_that_were_asked_for)
{
	static const int flags[] = { 0, O_NONBLOCK, O_NOATIME, O_NOFOLLOW | O_NOCTTY,
				     O_NOATIME | O_NONBLOCK };

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		int fd = own(AWAIT(start_open("file", flags[i])));

		EXPECT_EQ(fcntl(own(open("file", flags[i])), F_GETFL), fcntl(fd, F_GETFL));
		EXPECT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
	}
	EXPECT_TRUE(took_engine_tier());
}

TEST_F(uncached, an_open_does_not_wait_for_the_writer_of_a_fifo)
{
	MUST(mkfifo("fifo", 0600));
	EXPECT_FALSE(fcntl(own(AWAIT(start_open("fifo", O_RDONLY))), F_GETFL) & O_NONBLOCK);
	EXPECT_TRUE(took_engine_tier());
}

static int take_lease(void)
{
	int fd = own(open("file", O_RDONLY));

	signal(SIGIO, SIG_IGN);
	MUST(fcntl(fd, F_SETLEASE, F_WRLCK));
	return fd;
}

/* Only a worker can wait for the lease. */
static ssize_t await_after_lease(int holder, fin_op op)
{
	POLL_UNTIL(waited.calls || statistics().file_calls_on_workers);
	run_for(FIN_MS(10));
	CHECK(!waited.calls);
	MUST(fcntl(holder, F_SETLEASE, F_UNLCK));
	return AWAIT(op);
}

TEST_F(uncached, an_open_waits_for_a_lease_unless_it_must_not_block)
{
	int holder = take_lease();
	int fd = own(await_after_lease(holder, start_open("file", O_RDONLY)));

	EXPECT_FALSE(fcntl(fd, F_GETFL) & O_NONBLOCK);
	MUST(unlink("file"));
	file_write("file", "", 0);
	take_lease();
	EXPECT_EQ(-EAGAIN, AWAIT(start_open("file", O_RDONLY | O_NONBLOCK)));
}

TEST_F(uncached, a_whole_file_waits_for_a_lease)
{
	int holder = take_lease();

	EXPECT_EQ(LARGE, await_after_lease(holder, fin_fs_read_file(loop, "file", 0,
								    record_contents, &waited)));
}

static ssize_t open_beneath(int root, const char *path)
{
	return AWAIT(fin_fs_open_beneath(loop, root, path, O_RDONLY, 0, record, &waited));
}

TEST_F(uncached, an_open_stays_beneath_its_directory)
{
	static const char *const escapes[] = { "../file", "up", "absolute", "/proc/version" };
	int root;

	MUST(mkdir("root", 0755));
	file_write("root/inside", "text", 4);
	MUST(symlink("inside", "root/link"));
	MUST(symlink("../file", "root/up"));
	MUST(symlink("/proc/version", "root/absolute"));
	root = own(open("root", O_PATH));
	EXPECT_EQ(4, read(own(open_beneath(root, "link")), got, PAGE));
	EXPECT_TRUE(took_engine_tier());
	for (size_t i = 0; i < ARRAY_SIZE(escapes); i++) {
		EXPECT_EQ(-EXDEV, open_beneath(root, escapes[i]));
		EXPECT_EQ(-EXDEV, AWAIT(fin_fs_read_beneath(loop, root, escapes[i], 0, record_file,
							    &waited)));
	}
	EXPECT_EQ(-ELOOP, open_beneath(own(open("/proc/self", O_PATH)), "cwd/file"));
}

static void try_lock(void *fd, ssize_t result)
{
	record(&waited, result ?: flock(*(int *)fd, LOCK_EX | LOCK_NB));
}

/* The file is large and new, so its close is not inline. */
TEST_F(uncached, a_close_has_released_its_flock_by_the_callback)
{
	int other = own(open("file", O_RDONLY));

	if (!is_on_disk())
		SKIP(return, "needs a disk");
	for (int i = 0; i < rounds(1000); i++) {
		int fd = MUST(open("file", O_RDONLY));

		MUST(futimens(fd, NULL));
		MUST(flock(fd, LOCK_EX | LOCK_NB));
		ASSERT_EQ(0, AWAIT(fin_fs_close(loop, fd, try_lock, &other)));
		MUST(flock(other, LOCK_UN));
	}
	EXPECT_EQ(0, statistics().file_calls_inline);
}

static void count_whole_page(void *outcome, const char *data, ssize_t len)
{
	CHECK(len == PAGE);
	count_call(outcome);
}

RIG_FIXTURE(many);

TEST_F(many, whole_files_do_not_use_up_the_descriptors)
{
	struct outcome reads = { 0 };
	char path[16];

	for (int i = 0; i < 200; i++) {
		snprintf(path, sizeof(path), "file%d", i);
		file_write(path, wanted, PAGE);
		MUST(fin_fs_read_file(loop, path, 0, count_whole_page, &reads));
	}
	limit_fds(40);
	RUN_UNTIL(reads.calls == 200);
	limit_fds(-1);
}

TEST_HARNESS_MAIN
