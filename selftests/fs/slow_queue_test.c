// SPDX-License-Identifier: GPL-2.0
/*
 * The loop never waits for room in a disk's queue. Here the disk answers nothing until the loop has
 * placed every call and then fired a timer.
 */
#include <pthread.h>
#include <sys/sysmacros.h>

#include <kselftest_harness.h>

#include "file_calls.h"
#include "gate.h"
#include "ordinary_user.h"
#include "tiers.h"

/* A loop device queues 128 requests, or 256 if it has a scheduler. */
#define CALLS 400
/* The gaps keep the requests from being merged. */
#define STRIDE (2 * PAGE)

static char pages[CALLS][PAGE] __attribute__((aligned(PAGE)));
static struct outcome ended;
static uint64_t placed_before;

static const char *name_of(const char *dir, int number)
{
	static char path[32];

	snprintf(path, sizeof(path), "%s/%d", dir, number);
	return path;
}

static void make_tree(void)
{
	static char contents[CALLS * STRIDE];

	pattern_fill(contents, sizeof(contents), 0);
	file_write("tree/large", contents, sizeof(contents));
	file_write("tree/other", contents, sizeof(contents));
	settle_times("tree/large");
	for (int i = 0; i < CALLS; i++) {
		file_write(name_of("tree", i), contents + i * STRIDE, PAGE);
		settle_times(name_of("tree", i));
	}
}

FIXTURE(queue){};

FIXTURE_VARIANT(queue)
{
	uid_t user;
};

FIXTURE_VARIANT_ADD(queue, owner){ 0 };
/* The kernel does not tell a user who may only read a file which of its pages are cached. */
FIXTURE_VARIANT_ADD(queue, reader){ ORDINARY_USER };

static void mount_tree(void)
{
	make_tree();
	slow_fs_mount(SLOW_EXT4);
	/* The first open after a mount writes to the superblock. */
	close(MUST(open("slow/other", O_RDONLY)));
	slow_fs_drop_metadata();
}

FIXTURE_SETUP(queue)
{
	SLOW_SETUP(SLOW_EXT4);
	mount_tree();
	act_as(variant->user);
}

FIXTURE_TEARDOWN(queue)
{
	act_as(0);
	unmount_and_tear_down();
}

static int open_scattered(const char *path, int flags)
{
	int fd = own(open(path, flags));

	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM));
	return fd;
}

static void page_moved(void *page, ssize_t len)
{
	CHECK(len == PAGE && pattern_matches(page, PAGE, ((char(*)[PAGE])page - pages) * STRIDE));
	ended.calls++;
}

static void file_was_read(void *page, const char *data, ssize_t len)
{
	CHECK(len == PAGE);
	page_moved(memcpy(page, data, len), len);
}

static void start_reads(int fd, int count)
{
	for (int i = 0; i < count; i++)
		MUST(fin_fs_read(loop, fd, pages[i], PAGE, (off_t)i * STRIDE, page_moved,
				 pages[i]));
}

static void start_whole_files(int count)
{
	for (int i = 0; i < count; i++)
		MUST(fin_fs_read_file(loop, name_of("slow", i), 0, file_was_read, pages[i]));
}

/* For a library that learns about a file from its first read. */
static void read_first_gap(int fd)
{
	CHECK(read_at(fd, PAGE, PAGE) == PAGE);
	placed_before = calls_placed();
}

static void look_files_up(int count)
{
	for (int i = 0; i < count; i++)
		MUST(access(name_of("slow", i), R_OK));
}

/* Lets the calls end, and returns whether the loop had gone on while they were held. */
static bool loop_goes_on(int count)
{
	bool went_on;

	POLL_UNTIL(calls_placed() >= placed_before + count);
	went_on = loop_outruns_storage();
	RUN_UNTIL(ended.calls == count);
	return went_on;
}

TEST_F(queue, hundreds_of_cold_reads_delay_no_timer)
{
	int fd = open_scattered("slow/large", O_RDONLY);

	read_first_gap(fd);
	gate->shut = true;
	start_reads(fd, CALLS);
	EXPECT_TRUE(loop_goes_on(CALLS));
}

TEST_F(queue, hundreds_of_whole_files_with_cold_pages_delay_no_timer)
{
	look_files_up(CALLS);
	gate->shut = true;
	start_whole_files(CALLS);
	EXPECT_TRUE(loop_goes_on(CALLS));
}

TEST_F(queue, hundreds_of_whole_files_with_cold_names_delay_no_timer)
{
	gate->shut = true;
	start_whole_files(CALLS);
	EXPECT_TRUE(loop_goes_on(CALLS));
}

FIXTURE(full){};

FIXTURE_SETUP(full)
{
	SLOW_SETUP(SLOW_EXT4);
	mount_tree();
}

static pthread_t filler;

FIXTURE_TEARDOWN(full)
{
	gate->shut = false;
	if (filler)
		pthread_join(filler, NULL);
	unmount_and_tear_down();
}

static void *read_ahead(void *fd)
{
	for (off_t i = 0; i < CALLS; i++)
		MUST(readahead(*(int *)fd, i * STRIDE, PAGE));
	return NULL;
}

static long disk_number(dev_t disk, const char *name)
{
	char path[64], text[64];

	snprintf(path, sizeof(path), "/sys/dev/block/%u:%u/%s", major(disk), minor(disk), name);
	MUST(file_read(path, text, sizeof(text)));
	return strtol(text, NULL, 10);
}

/* Shuts the gate, and has another thread take every place in the queue. */
static void fill_queue(void)
{
	static int fd;
	struct stat st;

	fd = open_scattered("slow/other", O_RDONLY);
	MUST(fstat(fd, &st));
	gate->shut = true;
	CHECK(!pthread_create(&filler, NULL, read_ahead, &fd));
	POLL_UNTIL(disk_number(st.st_dev, "inflight") >= disk_number(st.st_dev, "mq/0/nr_tags"));
}

TEST_F(full, a_cold_read_delays_no_timer)
{
	int fd = open_scattered("slow/large", O_RDONLY);

	if (!has_cachestat())
		SKIP(return, "needs cachestat()");
	read_first_gap(fd);
	fill_queue();
	start_reads(fd, 1);
	EXPECT_TRUE(loop_goes_on(1));
}

TEST_F(full, a_cold_whole_file_delays_no_timer)
{
	if (!has_cachestat())
		SKIP(return, "needs cachestat()");
	look_files_up(1);
	fill_queue();
	start_whole_files(1);
	EXPECT_TRUE(loop_goes_on(1));
}

TEST_F(full, a_cached_read_ends)
{
	int fd = open_scattered("slow/large", O_RDONLY);

	ASSERT_EQ(PAGE, pread(fd, got, PAGE, 0));
	fill_queue();
	EXPECT_EQ(PAGE, read_at(fd, PAGE, 0));
	EXPECT_TRUE(loop_outruns_storage());
}

TEST_F(full, direct_reads_delay_no_timer)
{
	int fd = open_scattered("slow/large", O_RDONLY | O_DIRECT);

	fill_queue();
	start_reads(fd, CALLS);
	EXPECT_TRUE(loop_goes_on(CALLS));
}

TEST_F(full, direct_writes_delay_no_timer)
{
	int fd = open_scattered("slow/large", O_WRONLY | O_DIRECT);

	fill_queue();
	for (int i = 0; i < CALLS; i++) {
		pattern_fill(pages[i], PAGE, i * STRIDE);
		MUST(fin_fs_write(loop, fd, pages[i], PAGE, (off_t)i * STRIDE, page_moved,
				  pages[i]));
	}
	EXPECT_TRUE(loop_goes_on(CALLS));
}

TEST_HARNESS_MAIN
