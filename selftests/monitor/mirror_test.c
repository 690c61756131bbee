// SPDX-License-Identifier: GPL-2.0
/* A tree changes at random while the monitor works, and a mirror is kept from the reports alone. */
#include <ftw.h>
#include <limits.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(mirror);

static int counts[FIN_CHANGE_FAILED + 1];

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *ftw)
{
	return remove(path);
}

static int remove_all(const char *path)
{
	return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void create(const char *path, bool is_dir)
{
	MUST(is_dir ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0));
}

/* Each report has to make sense for the mirror as it is: nothing is created or deleted twice. */
static void apply(void *ctx, const struct fin_change *change)
{
	char path[PATH_MAX], old[PATH_MAX];

	CHECK(!change->error);
	counts[change->kind]++;
	snprintf(path, sizeof(path), "mirror/%s", change->name);
	if (change->kind == FIN_CHANGE_DELETED || change->kind == FIN_CHANGE_REPLACED)
		MUST(remove_all(path));
	if (change->kind == FIN_CHANGE_CREATED || change->kind == FIN_CHANGE_REPLACED)
		create(path, change->is_folder);
	if (change->kind == FIN_CHANGE_RENAMED) {
		snprintf(old, sizeof(old), "mirror/%s", change->old_name);
		remove_all(path);
		MUST(rename(old, path));
	}
}

/* The comparison runs both ways: each entry of one tree has to be in the other. */
static const char *other_root;

static int is_missing(const char *path, const struct stat *st, int type, struct FTW *ftw)
{
	char other[PATH_MAX];
	struct stat found;

	snprintf(other, sizeof(other), "%s%s", other_root, strchrnul(path, '/'));
	return lstat(other, &found) || S_ISDIR(found.st_mode) != S_ISDIR(st->st_mode);
}

static bool is_within(const char *root, const char *other)
{
	other_root = other;
	return !nftw(root, is_missing, 16, FTW_PHYS);
}

static bool is_mirrored(void)
{
	return is_within("tree", "mirror") && is_within("mirror", "tree");
}

/* There are few names, so that they are used again while their events are still queued. */
static void pick(char path[static 32])
{
	char *end = stpcpy(path, random_below(8) ? "tree" : "outside");

	for (int depth = 1 + (int)random_below(4); depth && !access(path, X_OK); depth--)
		end += sprintf(end, "/%c", 'a' + random_below(3));
}

/* Many of these calls fail, which does no harm. */
static void change_something(void)
{
	uint32_t choice = random_below(200);
	char path[32], other[32];

	pick(path);
	pick(other);
	if (choice < 70) {
		mkdir(path, 0755);
	} else if (choice < 90) {
		mknod(path, S_IFREG | 0644, 0);
	} else if (choice < 150) {
		rename(path, other);
	} else if (choice < 170) {
		renameat2(AT_FDCWD, path, AT_FDCWD, other, RENAME_EXCHANGE);
	} else if (choice < 190) {
		remove(path);
	} else if (choice < 199) {
		remove_all(path);
	} else {
		MUST(renameat2(AT_FDCWD, "tree", AT_FDCWD, "outside", RENAME_EXCHANGE));
	}
}

static char probe[16];

static int add_probe(const char *path, const struct stat *st, int type, struct FTW *ftw)
{
	char file[PATH_MAX];

	snprintf(file, sizeof(file), "%s/%s", path, probe);
	if (type == FTW_D)
		create(file, false);
	return 0;
}

static void run_seed(int seed)
{
	struct fin_monitor *monitor;
	uint32_t burst;

	random_state = seed;
	burst = 1 << random_below(8);
	create("tree", true);
	create("outside", true);
	MUST(fin_monitor_new(loop, &monitor, "tree", FIN_MONITOR_TREE | FIN_MONITOR_EXISTING, apply,
			     NULL));
	for (int pass = 0; pass < 3; pass++) {
		for (int n = 0; n < 200; n++) {
			change_something();
			if (!random_below(burst))
				run_iterations(3);
		}
		RUN_UNTIL(is_mirrored());
		/* A new file in every directory shows that each is watched under its present name. */
		snprintf(probe, sizeof(probe), "probe%d", pass);
		MUST(nftw("tree", add_probe, 16, FTW_PHYS));
		RUN_UNTIL(is_mirrored());
	}
	fin_close(monitor);
	MUST(remove_all("tree"));
	MUST(remove_all("outside"));
	MUST(remove_all("mirror"));
}

TEST_F_TIMEOUT(mirror, the_reports_alone_rebuild_the_tree, 300)
{
	int seed = 0;

	/* Which kind of report a change gets depends on how far behind the monitor is. */
	while (seed < 5 + rounds(35) || !counts[FIN_CHANGE_RENAMED] || !counts[FIN_CHANGE_REPLACED])
		run_seed(++seed);
}

TEST_HARNESS_MAIN
