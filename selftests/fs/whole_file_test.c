// SPDX-License-Identifier: GPL-2.0
/* A whole file is read by one of several routes, and may change route midway. None may show. */
#include <limits.h>

#include <kselftest_harness.h>

#include "cached_lookup.h"
#include "file_calls.h"
#include "mounts.h"

#define LARGE (sizeof(got) - PAGE)

FIXTURE(whole){};

FIXTURE_VARIANT(whole)
{
	int lookup_tries;
};

FIXTURE_VARIANT_ADD(whole, cached_names){ 1 };
FIXTURE_VARIANT_ADD(whole, uncached_names){ 0 };

FIXTURE_SETUP(whole)
{
	rig_setup();
	cached_lookup_tries = variant->lookup_tries;
	pattern_fill(wanted, LARGE, 0);
}

FIXTURE_TEARDOWN(whole)
{
	rig_teardown();
}

static fin_op read_file(const char *path)
{
	return fin_fs_read_file(loop, path, 0, record_contents, &waited);
}

static fin_op read_beneath(const char *path, size_t max_len)
{
	return fin_fs_read_beneath(loop, AT_FDCWD, path, max_len, record_file, &waited);
}

static fin_op start_fresh(void)
{
	file_write("file", wanted, PAGE);
	return read_file("file");
}

static fin_op start_cold(void)
{
	int fd = MUST(open("large", O_RDONLY));

	MUST(fsync(fd));
	drop_pages(fd);
	close(fd);
	return read_beneath("large", 0);
}

static fin_op start_too_large(void)
{
	return read_beneath("large", PAGE);
}

static fin_op start_directory(void)
{
	return read_file(".");
}

static fin_op start_missing(void)
{
	return read_file("missing");
}

static int pipe_number;

/* The pipe has all its bytes and no writer, so no step waits for ever. */
static fin_op start_pipe(void)
{
	char path[32];
	int ends[2];

	MUST(pipe(ends));
	CHECK(write(ends[1], wanted, PAGE) == PAGE);
	MUST(dup2(ends[0], pipe_number));
	close(ends[0]);
	close(ends[1]);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", pipe_number);
	return read_file(path);
}

static const struct read_case {
	fin_op (*start)(void);
	ssize_t result;
} cases[] = {
	{ start_fresh, PAGE },	      { start_cold, LARGE },	  { start_too_large, -EFBIG },
	{ start_directory, -EISDIR }, { start_missing, -ENOENT }, { start_pipe, PAGE },
};

/*
 * An iteration that sleeps ends one call of the chain, and one that does not starts the next. Returns
 * whether the read was still going after @steps such halves.
 */
static bool interrupt_after(const struct read_case *read, int steps, bool cancels)
{
	int fds = count_fds();
	bool was_going;
	fin_op op;

	rig_reopen(NULL);
	waited.calls = 0;
	op = MUST(read->start());
	for (; steps && !waited.calls; steps -= steps > 1 ? 2 : 1)
		MUST(fin_loop_run(loop, steps > 1 ? FIN_RUN_ONCE : FIN_RUN_NOWAIT));
	was_going = !waited.calls;
	if (cancels && was_going) {
		MUST(fin_op_cancel(loop, op));
		RUN_UNTIL(waited.calls);
	}
	rig_close_loop();
	CHECK(waited.calls == 1 && await_fd_count(fds));
	CHECK(waited.result == read->result || (was_going && waited.result == -ECANCELED));
	CHECK(waited.result < 0 || pattern_matches(got, waited.result, 0));
	return was_going;
}

static void interrupt_at_every_step(bool cancels)
{
	pipe_number = own(open("/dev/null", O_RDONLY));
	file_write("large", wanted, LARGE);
	rig_close_loop();
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (int steps = 0; interrupt_after(&cases[i], steps, cancels); steps++)
			continue;
	}
}

TEST_F(whole, a_cancel_at_any_step_calls_back_once_and_leaks_nothing)
{
	interrupt_at_every_step(true);
}

TEST_F(whole, closing_the_loop_at_any_step_calls_back_once_and_leaks_nothing)
{
	interrupt_at_every_step(false);
}

static bool reads_as_cat_does(const char *path)
{
	ssize_t result = AWAIT(read_file(path)), len = -EISDIR;
	struct stat st;

	if (stat(path, &st))
		len = -errno;
	else if (!S_ISDIR(st.st_mode))
		len = MUST(file_read(path, wanted, sizeof(wanted)));
	if (result == len && (len < 0 || !memcmp(wanted, got, len + 1)))
		return true;
	fprintf(stderr, "# %s gave %zd, and cat %zd\n", path, result, len);
	return false;
}

/* The library guesses from one path whether the next will cross a mount, so each follows each. */
static bool all_pairs_read_as_cat_does(void)
{
	static const char *const names[] = {
		"file",	       "large",	      "link",	 "loop",     "missing",
		"file/below",  ".",	      "mnt",	 "mnt/file", "mnt/link",
		"mnt/missing", "mnt/../file", "../file", "to_proc",
	};
	static char paths[2 * ARRAY_SIZE(names) + 3][PATH_MAX] = { "", "/proc/version",
								   "/dev/null" };
	char cwd[256];
	bool agrees = true;

	CHECK(getcwd(cwd, sizeof(cwd)));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		snprintf(paths[3 + 2 * i], PATH_MAX, "%s", names[i]);
		snprintf(paths[4 + 2 * i], PATH_MAX, "%s/%s", cwd, names[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(paths); j++)
			agrees &= reads_as_cat_does(paths[i]) && reads_as_cat_does(paths[j]);
	}
	return agrees;
}

TEST_F(whole, paths_read_as_cat_reads_them_whether_or_not_they_cross_a_mount)
{
	MUST(mkdir("top", 0755));
	if (!mount_tmpfs("top/mnt", 0, NULL))
		SKIP(return, "needs a mount namespace");
	file_write("file", "above", 5);
	MUST(chdir("top"));
	file_write("file", "outside the mount", 17);
	file_write("large", wanted, 300 << 10);
	file_write("mnt/file", "inside", 6);
	MUST(symlink("mnt/file", "link"));
	MUST(symlink("../file", "mnt/link"));
	MUST(symlink("loop", "loop"));
	MUST(symlink("/proc/version", "to_proc"));
	EXPECT_TRUE(all_pairs_read_as_cat_does());
	MUST(chdir("mnt"));
	EXPECT_TRUE(all_pairs_read_as_cat_does());
	MUST(chdir(".."));
	unmount("mnt");
}

TEST_F(whole, a_fifo_is_read_from_a_writer_that_comes_late)
{
	int writer;
	fin_op op;

	MUST(mkfifo("fifo", 0600));
	op = read_file("fifo");
	POLL_UNTIL((writer = open("fifo", O_WRONLY | O_NONBLOCK)) >= 0);
	ASSERT_EQ(PAGE, write(writer, wanted, PAGE));
	close(writer);
	EXPECT_EQ(PAGE, AWAIT(op));
	EXPECT_TRUE(pattern_matches(got, PAGE, 0));
}

TEST_F(whole, a_read_beneath_refuses_all_but_regular_files_and_takes_no_byte)
{
	int fifo;

	MUST(mkfifo("fifo", 0600));
	fifo = own(open("fifo", O_RDWR));
	ASSERT_EQ(1, write(fifo, "x", 1));
	EXPECT_EQ(-ENXIO, AWAIT(read_beneath("fifo", 0)));
	EXPECT_TRUE(is_readable(fifo));
	EXPECT_EQ(-EISDIR, AWAIT(read_beneath(".", 0)));
	EXPECT_EQ(-ENXIO, AWAIT(fin_fs_read_beneath(loop, own(open("/dev", O_PATH)), "null", 0,
						    record_file, &waited)));
}

TEST_HARNESS_MAIN
