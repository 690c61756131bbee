// SPDX-License-Identifier: GPL-2.0
/* Copy and write_file, with each of their system calls in turn failed, cut short or cancelled. */
#include <dirent.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include <kselftest_harness.h>

#include "files.h"
#include "rig.h"
#include "worker_trap.h"

#define SIZE	 100000
#define OLD_MODE 0660
#define NEW_MODE 0640

struct scenario {
	bool copies; /* True for fin_fs_copy(), false for fin_fs_write_file(). */
	unsigned int flags;
	bool exists;
	bool linked; /* The destination is named through a symbolic link. */
	bool attrs;  /* It has an ACL, an extended attribute and, for root, another owner. */
	bool sparse;
	int refused; /* A system call that always fails with ENOSYS, or 0. */
};

FIXTURE(replace){};

FIXTURE_VARIANT(replace)
{
	struct scenario is;
};

#define SCENARIO(name, ...)                \
	FIXTURE_VARIANT_ADD(replace, name) \
	{                                  \
		{                          \
			__VA_ARGS__        \
		}                          \
	}

SCENARIO(write_new, .exists = false);
SCENARIO(write_over, .exists = true);
SCENARIO(write_over_link, .exists = true, .linked = true);
SCENARIO(write_over_attrs, .exists = true, .attrs = true);
SCENARIO(copy_new, .copies = true);
SCENARIO(copy_excl, .copies = true, .flags = FIN_COPY_EXCL);
SCENARIO(copy_excl_by_claim, .copies = true, .flags = FIN_COPY_EXCL, .refused = SYS_renameat2);
SCENARIO(copy_over, .copies = true, .exists = true);
SCENARIO(copy_over_link, .copies = true, .exists = true, .linked = true);
SCENARIO(copy_over_attrs, .copies = true, .exists = true, .attrs = true);
SCENARIO(copy_sparse, .copies = true, .exists = true, .sparse = true);
SCENARIO(copy_by_buffer, .copies = true, .exists = true, .refused = SYS_copy_file_range);

static struct scenario scenario;
static char data[SIZE];
static struct stat old;
static bool old_has_acl;

/* What to do at which step, and what the run has shown. */
static struct run {
	int step, verdict;
	bool reached;
	int call;     /* The system call at that step. */
	bool renamed; /* True if the rename was let through before that step. */
} run;

FIXTURE_SETUP(replace)
{
	int fd;

	rig_setup();
	umask(022);
	scenario = variant->is;
	pattern_fill(data, scenario.sparse ? 5000 : SIZE, 0);
	fd = own(open("source", O_WRONLY | O_CREAT, NEW_MODE));
	MUST(write(fd, data, scenario.sparse ? 5000 : SIZE));
	if (scenario.sparse) {
		pattern_fill(data + 60000, 5000, 60000);
		MUST(pwrite(fd, data + 60000, 5000, 60000));
		MUST(ftruncate(fd, SIZE));
	}
	MUST(mkdir("directory", 0755));
}

FIXTURE_TEARDOWN(replace)
{
	rig_teardown();
}

static void make_destination(void)
{
	const char *file = scenario.linked ? "target" : "directory/to";

	unlink("directory/to");
	unlink(file);
	if (!scenario.exists)
		return;
	file_make(file, "old", OLD_MODE);
	if (scenario.linked)
		MUST(symlink("../target", "directory/to"));
	/* Each of these is left out where the user or the file system does not allow it. */
	if (scenario.attrs) {
		old_has_acl = file_set_acl(file, ACCESS_ACL, OLD_MODE, 6);
		setxattr(file, "user.note", "kept", 4, 0);
		CHECK(!chown(file, 1234, 4321) || errno == EPERM || errno == EINVAL);
	}
	old = file_lstat(file);
}

static fin_op start(struct fin_loop *on, fin_result_cb cb, void *ctx)
{
	if (scenario.copies)
		return fin_fs_copy(on, "source", "directory/to", scenario.flags, cb, ctx);
	return fin_fs_write_file(on, "directory/to", data, SIZE, NEW_MODE, cb, ctx);
}

static void check_access(const char *path)
{
	struct stat st;

	MUST(stat(path, &st));
	CHECK(!(st.st_mode & 07777 & ~NEW_MODE));
	if (scenario.exists && st.st_size && (st.st_mode & S_IRWXG))
		CHECK(st.st_gid == old.st_gid && file_has_acl(path) == old_has_acl);
}

static void check_staged_files(const char *dir_path)
{
	DIR *dir = opendir(dir_path);
	struct dirent *entry;
	char path[300];

	CHECK(dir);
	while ((entry = readdir(dir))) {
		snprintf(path, sizeof(path), "%s/%s", dir_path, entry->d_name);
		if (entry->d_name[0] == '.' && S_ISREG(file_lstat(path).st_mode))
			check_access(path);
	}
	closedir(dir);
}

static bool is_rename(int nr)
{
#ifdef SYS_renameat
	if (nr == SYS_renameat)
		return true;
#endif
	return nr == SYS_renameat2;
}

static int decide(int step, const struct seccomp_data *call)
{
	bool refused = scenario.refused && call->nr == scenario.refused;

	/* Where renameat() is the same system call, only its flags tell it apart. */
	if (call->nr == SYS_renameat2 && !call->args[4])
		refused = false;
	/* The steps before this run's have been checked by earlier runs. */
	if (step >= run.step)
		check_staged_files(scenario.copies && scenario.linked ? "." : "directory");
	if (step == run.step) {
		run.reached = true;
		run.call = call->nr;
		return run.verdict;
	}
	if (refused)
		return -ENOSYS;
	run.renamed |= step < run.step && is_rename(call->nr);
	/* Each of hundreds of runs would wait for the disk, and nothing here can see a sync. */
	return call->nr == SYS_fsync ? TRAP_ZERO : TRAP_PASS;
}

static bool holds_new(void)
{
	static char got[SIZE + 2];

	return file_read("directory/to", got, sizeof(got)) == SIZE && !memcmp(got, data, SIZE);
}

static bool is_as_it_was(void)
{
	struct stat st;

	if (stat("directory/to", &st))
		return !scenario.exists;
	return scenario.exists && file_holds("directory/to", "old") && st.st_ino == old.st_ino &&
	       st.st_mode == old.st_mode;
}

/* Runs the operation with @verdict at @step, and checks what holds whatever happens. */
static ssize_t run_with(int step, int verdict)
{
	int fds = count_fds();
	ssize_t result;
	bool replaced;

	make_destination();
	run = (struct run){ .step = step, .verdict = verdict };
	result = run_trapped(start, decide);

	/* Only a failed sync of write_file's directory gives an error and the new contents. */
	replaced = result >= 0 || (run.renamed && !scenario.copies && verdict < 0);
	if (replaced ? !holds_new() : !is_as_it_was())
		fprintf(stderr, "# step %d, verdict %d, result %zd\n", step, verdict, result);
	CHECK(replaced ? holds_new() : is_as_it_was());
	CHECK(result < 0 || result == (scenario.copies ? SIZE : 0));
	CHECK(result >= 0 || run.reached);
	CHECK(count_entries("directory") == (replaced || scenario.exists));
	CHECK(count_entries(".") == 2 + scenario.linked);
	CHECK(count_fds() == fds);
	return result;
}

TEST_F_TIMEOUT(replace, a_failure_at_any_step_is_reported_or_overcome, 300)
{
	static const int errors[] = { -EIO, -ENOSPC, -EDQUOT, -ENOMEM, -EMFILE };
	int step = 0, failures = 0;

	do {
		int error = errors[random_below(ARRAY_SIZE(errors))];
		ssize_t result = run_with(step++, error);

		ASSERT_TRUE(result >= 0 || result == error);
		if (result >= 0)
			check_access("directory/to");
		failures += result < 0;
	} while (run.reached);
	EXPECT_GE(failures, 5);
}

TEST_F_TIMEOUT(replace, a_refusal_at_any_step_loses_nothing, 300)
{
	static const int errors[] = { -EPERM, -ENOSYS, -EROFS };
	int step = 0;

	do
		run_with(step++, errors[random_below(ARRAY_SIZE(errors))]);
	while (run.reached);
	EXPECT_GE(step, 5);
}

TEST_F_TIMEOUT(replace, a_cancel_at_any_step_before_the_rename_leaves_the_old, 300)
{
	int step = 0;

	while (run_with(step, TRAP_CANCEL) == -ECANCELED)
		step++;
	ASSERT_TRUE(run.reached && is_rename(run.call));
	do {
		ASSERT_LE(0, run_with(step++, TRAP_CANCEL));
	} while (run.reached);
}

static int shorten_all(int step, const struct seccomp_data *call)
{
	return call->nr == SYS_copy_file_range && scenario.refused ? -ENOSYS : TRAP_SHORTEN;
}

TEST_F_TIMEOUT(replace, short_reads_and_writes_are_continued, 300)
{
	make_destination();
	EXPECT_EQ(scenario.copies ? SIZE : 0, run_trapped(start, shorten_all));
	EXPECT_TRUE(holds_new());
	EXPECT_EQ(NEW_MODE,
		  file_mode(scenario.copies && scenario.linked ? "target" : "directory/to"));
}

TEST_HARNESS_MAIN
