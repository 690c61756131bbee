// SPDX-License-Identifier: GPL-2.0
/*
 * The loop never waits for an inode's lock. Another thread holds it by writing to the file from a
 * mapping of slow storage, whose page it faults in with the lock held.
 */
#include <pthread.h>
#include <sys/mman.h>

#include <kselftest_harness.h>

#include "file_calls.h"
#include "gate.h"
#include "mounts.h"
#include "tiers.h"

static const char *path;
static void *slow_page;
static pthread_t holder;
static int fd;

static void *write_slowly(void *unused)
{
	CHECK(pwrite(fd, slow_page, PAGE, PAGE) == PAGE);
	return NULL;
}

FIXTURE(locked){};

FIXTURE_VARIANT(locked)
{
	const char *path;
};

FIXTURE_VARIANT_ADD(locked, tmpfs){ "tmpfs/file" };
FIXTURE_VARIANT_ADD(locked, scratch){ "file" };

FIXTURE_SETUP(locked)
{
	SLOW_SETUP(SLOW_FUSE);
	make_file("tree/source", PAGE);
	slow_fs_mount(SLOW_FUSE);
	CHECK(mount_tmpfs("tmpfs", 0, NULL));
	path = variant->path;
	fd = make_file(path, PAGE);
	MUST(fsync(fd));
	slow_page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, own(open("slow/source", O_RDONLY)), 0);
	CHECK(slow_page != MAP_FAILED);
	gate->shut = true;
	CHECK(!pthread_create(&holder, NULL, write_slowly, NULL));
	POLL_UNTIL(gate->held);
}

FIXTURE_TEARDOWN(locked)
{
	gate->shut = false;
	pthread_join(holder, NULL);
	MUST(munmap(slow_page, PAGE));
	unmount("tmpfs");
	unmount_and_tear_down();
}

TEST_F(locked, a_write_delays_no_timer)
{
	fin_op op = fin_fs_write(loop, fd, "new", 3, 0, record, &waited);

	POLL_UNTIL(calls_placed());
	EXPECT_TRUE(loop_outruns_storage());
	EXPECT_EQ(3, AWAIT(op));
}

/* Some of them take the lock on some file systems, so they need not end while it is held. */
TEST_F(locked, calls_that_can_be_inline_delay_no_timer)
{
	static char page[PAGE];
	struct outcome calls[7] = { 0 };

	MUST(fin_fs_read(loop, fd, page, PAGE, 0, record, &calls[0]));
	MUST(fin_fs_read_file(loop, path, 0, record_contents, &calls[1]));
	MUST(fin_fs_fstat(loop, fd, record_stat, &calls[2]));
	MUST(fin_fs_stat(loop, path, record_stat, &calls[3]));
	MUST(fin_fs_access(loop, path, R_OK, record, &calls[4]));
	MUST(fin_fs_close(loop, MUST(open(path, O_RDONLY)), record, &calls[5]));
	MUST(fin_fs_open(loop, path, O_RDONLY, 0, record, &calls[6]));
	POLL_UNTIL(calls_placed() >= ARRAY_SIZE(calls));
	EXPECT_TRUE(loop_outruns_storage());
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
		RUN_UNTIL(calls[i].calls);
		EXPECT_GE(calls[i].result, 0);
	}
	own((int)calls[6].result);
}

TEST_HARNESS_MAIN
