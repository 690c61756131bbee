// SPDX-License-Identifier: GPL-2.0
/*
 * The handler for files, while its tree changes. A file is asked for until any cache would have it, and
 * is then changed. The very next answer must be what the disk says, though the loop has not run and the
 * clock has not moved.
 *
 * FINLOOP_TEST_SEED sets the seed. It fixes the order of the changes, the sizes and the requests.
 */
#include <signal.h>

#include "confine.h"
#include "tree_changes.h"

enum file_system {
	DISK,
	TMPFS,
	OVERLAY
};

FIXTURE(tree){};

FIXTURE_VARIANT(tree)
{
	enum file_system fs;
	bool lacks_inotify;
	const char *max_watches;
};

FIXTURE_VARIANT_ADD(tree, disk){ .fs = DISK };
FIXTURE_VARIANT_ADD(tree, tmpfs){ .fs = TMPFS };
FIXTURE_VARIANT_ADD(tree, overlay){ .fs = OVERLAY };
FIXTURE_VARIANT_ADD(tree, no_inotify){ .fs = DISK, .lacks_inotify = true };
FIXTURE_VARIANT_ADD(tree, no_watches){ .fs = TMPFS, .max_watches = "0" };
/* These are enough for the root's path, and run out in the middle of a later one. */
FIXTURE_VARIANT_ADD(tree, few_watches){ .fs = TMPFS, .max_watches = "14" };

static bool set_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool is_set = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return is_set;
}

/* The limit is that of the new user namespace, so no other process is affected. */
static bool limit_watches(const char *max)
{
	char uid_map[32], gid_map[32];

	sprintf(uid_map, "0 %u 1", geteuid());
	sprintf(gid_map, "0 %u 1", getegid());
	return !unshare(CLONE_NEWUSER) && set_text("/proc/self/setgroups", "deny") &&
	       set_text("/proc/self/uid_map", uid_map) && set_text("/proc/self/gid_map", gid_map) &&
	       set_text("/proc/sys/user/max_inotify_watches", max);
}

/* The test keeps the right to mount. */
static void obey_permissions(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[_LINUX_CAPABILITY_U32S_3];

	MUST(syscall(SYS_capget, &header, caps));
	caps[0].effective &= ~(CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_DAC_READ_SEARCH));
	MUST(syscall(SYS_capset, &header, caps));
}

static void print_context(int signal)
{
	if (write(STDERR_FILENO, context, strlen(context)) < 0)
		_exit(1);
}

FIXTURE_SETUP(tree)
{
	if (variant->max_watches && !limit_watches(variant->max_watches))
		SKIP(return, "no user namespace in which to limit inotify's watches");
	can_mount = enter_namespace(CLONE_NEWNS);
	if (variant->fs != DISK && !can_mount)
		SKIP(return, "no mount namespace");
	/* This fails on the initial RAM disk, which shares its mounts with nobody. */
	if (can_mount)
		mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
	if (variant->lacks_inotify)
		refuse_syscall(SYS_inotify_init1, EMFILE);
	seed = strtol(getenv("FINLOOP_TEST_SEED") ?: "1", NULL, 10);
	TH_LOG("Seed %ld", seed);
	/* Each variant draws other numbers. */
	random_state = (seed * 16 + variant->fs * 4L + variant->lacks_inotify +
			(variant->max_watches ? strlen(variant->max_watches) : 0)) *
		       0x9e3779b97f4a7c15;
	signal(SIGABRT, print_context);
	freeze_clock();
	rig_setup();
	CHECK(getcwd(scratch, sizeof(scratch)));
}

FIXTURE_TEARDOWN(tree)
{
	if (client >= 0)
		close(client);
	MUST(chdir(scratch));
	if (has_mounted)
		MUST(umount2("mnt", MNT_DETACH));
	thaw_clock();
	rig_teardown();
}

/* Make the tree in @dir, which is relative to the scratch directory. */
static void make_tree(const char *dir, size_t nr_subtrees)
{
	char path[64];

	sprintf(top, "%s/%s/top", scratch, dir);
	MUST(mkdir(top, 0755));
	MUST(chdir(top));
	for (subtree = subtrees; subtree < subtrees + nr_subtrees; subtree++) {
		sprintf(path, "above/site/%d/" PAGE, (int)(subtree - subtrees));
		MUST(make(path));
		sprintf(path, "above/site/%d/" TWIN, (int)(subtree - subtrees));
		MUST(make(path));
	}
	MUST(mkdir("outside", 0755));
	MUST(symlink("above", "entry"));
	MUST(symlink("site", "above/current"));
	MUST(chdir(scratch));
}

/*
 * The tree starts in the lower layer, so that a change copies a file up. Its directories can be renamed
 * only with redirect_dir, which a user namespace does not allow. There it starts in the upper layer.
 */
static bool make_tree_on_overlay(size_t nr_subtrees)
{
	static const char *const dirs[] = { "mnt/lower", "mnt/empty", "mnt/upper", "mnt/work",
					    "mnt/merged" };

	for (size_t i = 0; i < COUNT(dirs); i++)
		MUST(mkdir(dirs[i], 0755));
	make_tree("mnt/lower", nr_subtrees);
	sprintf(top, "%s/mnt/merged/top", scratch);
	if (!mount("overlay", "mnt/merged", "overlay", 0,
		   "lowerdir=mnt/lower,upperdir=mnt/upper,workdir=mnt/work,redirect_dir=on"))
		return true;
	if (mount("overlay", "mnt/merged", "overlay", 0,
		  "lowerdir=mnt/empty,upperdir=mnt/upper,workdir=mnt/work,userxattr"))
		return false;
	make_tree("mnt/merged", nr_subtrees);
	return true;
}

static bool make_tree_on(enum file_system fs, size_t nr_subtrees)
{
	MUST(mkdir("mnt", 0755));
	has_mounted = fs != DISK && !mount("tmpfs", "mnt", "tmpfs", 0, NULL);
	if (fs != DISK && !has_mounted)
		return false;
	if (fs == OVERLAY)
		return make_tree_on_overlay(nr_subtrees);
	make_tree("mnt", nr_subtrees);
	return true;
}

static void serve_tree(bool has_private_files)
{
	struct fin_http_private_files *files = NULL;

	sprintf(root, "%s/" ROOT, top);
	if (has_private_files) {
		sprintf(private_paths[0], "%s/outside/key.pem", top);
		sprintf(private_paths[1], "%s/access.log", root);
		MUST(fin_http_private_files_new(
			&files, (const char *[]){ private_paths[0], private_paths[1], NULL }));
	}
	/* A loop's threads have the rights that it was made with. */
	obey_permissions();
	rig_reopen(NULL);
	REOPEN_ROUTER(0);
	MUST(fin_http_route_files(router, "/", root,
				  FIN_OPTS(fin_http_files_opts, .private_files = files)));
	fin_http_private_files_free(files);
}

/* Give each change a subtree, or one with small files and one with large, in a random order. */
static size_t lay_out(const change_fn *changes, size_t count, bool has_both_sizes)
{
	size_t nr_subtrees = has_both_sizes ? 2 * count : count;

	CHECK(nr_subtrees <= MAX_SUBTREES);
	for (size_t i = 0; i < nr_subtrees; i++) {
		size_t place = random_below(i + 1);

		subtrees[i] = subtrees[place];
		subtrees[place] = (struct subtree){
			.change = changes[i % count],
			.is_large = has_both_sizes ? i >= count : random_below(2),
			.takes_copies = random_below(2),
		};
	}
	return nr_subtrees;
}

static void run_changes(struct __test_metadata *_metadata, const FIXTURE_VARIANT(tree) * variant,
			const change_fn *changes, size_t count)
{
	/* To save time, a long list gets both sizes only on the disk and the overlay, outside the VM. */
	bool is_thorough = variant->fs != TMPFS && !variant->lacks_inotify && rounds(4);
	size_t nr_subtrees = lay_out(changes, count, count <= 3 || is_thorough);
	char path[192];

	if (!make_tree_on(variant->fs, nr_subtrees))
		SKIP(return, "cannot mount %s", has_mounted ? "an overlay" : "a tmpfs");
	serve_tree(changes[0] == rename_onto_a_private_path);
	for (subtree = subtrees; subtree < subtrees + nr_subtrees; subtree++) {
		sprintf(path, "%s/%d", root, (int)(subtree - subtrees));
		MUST(chdir(path));
		aim_at(PAGE);
		subtree->change();
	}
}

#define RUN_CHANGES(...)                                                  \
	do {                                                              \
		static const change_fn changes[] = { __VA_ARGS__ };       \
		run_changes(_metadata, variant, changes, COUNT(changes)); \
	} while (0)

#define BENEATH_THE_ROOT                                                                         \
	write_in_place, write_and_set_times_back, append, shorten, write_through_a_link_outside, \
		write_through_a_new_link_outside, copy_a_range, allocate, punch_a_hole,          \
		rename_over, rename_away, exchange_files, unlink_and_create,                     \
		replace_by_a_directory, exchange_parents, move_parent_away, remake_parent,       \
		forbid_file, forbid_file_through_a_link_outside, forbid_parent,                  \
		change_in_an_unreadable_parent, forbid_root, swap_link_to_file,                  \
		swap_link_to_directory, swap_links_in_a_chain, change_what_dot_dot_leaves,       \
		lead_a_link_outside, add_and_remove_copies, age_a_copy, fill_an_empty_copy,      \
		add_and_remove_index

#define TO_THE_ROOTS_PATH                                                            \
	swap_link_to_root, swap_link_above_root, exchange_root, exchange_above_root, \
		move_root_away, forbid_above_root

TEST_F(tree, the_next_request_sees_a_change_beneath_the_root)
{
	RUN_CHANGES(BENEATH_THE_ROOT);
}

TEST_F(tree, the_next_request_sees_a_change_to_the_path_of_the_root)
{
	RUN_CHANGES(TO_THE_ROOTS_PATH);
}

TEST_F(tree, the_next_request_sees_each_of_many_changes_in_quick_succession)
{
	is_hurried = true;
	RUN_CHANGES(BENEATH_THE_ROOT, TO_THE_ROOTS_PATH);
}

TEST_F(tree, the_next_request_sees_a_mount_beneath_the_root)
{
	if (!can_mount)
		SKIP(return, "no mount namespace");
	RUN_CHANGES(mount_on_parent, bind_on_parent, bind_on_file);
}

TEST_F(tree, the_next_request_sees_a_mount_on_the_path_of_the_root)
{
	if (!can_mount)
		SKIP(return, "no mount namespace");
	RUN_CHANGES(bind_on_root, bind_above_root);
}

TEST_F(tree, the_next_request_sees_that_a_file_has_become_private)
{
	RUN_CHANGES(rename_onto_a_private_path);
}

TEST_F(tree, the_next_request_sees_a_change_whose_event_was_lost)
{
	if (queue_limit() > 1 << 17)
		SKIP(return, "inotify's queue is too long to fill");
	RUN_CHANGES(change_after_a_burst);
}

TEST_F(tree, a_write_through_a_shared_mapping_is_seen_after_a_second)
{
	RUN_CHANGES(write_through_a_mapping);
}

TEST_HARNESS_MAIN
