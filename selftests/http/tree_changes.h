/* SPDX-License-Identifier: GPL-2.0 */
/* For tree_test.c: each way in which a tree can change. */
#ifndef TREE_CHANGES_H
#define TREE_CHANGES_H

#include <limits.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "tree_oracle.h"

/* The means of change. */

static void aim_at(const char *name)
{
	snprintf(subtree->target, sizeof(subtree->target), "%d/%s", (int)(subtree - subtrees),
		 name);
}

/* It returns bytes that no file has had yet. */
static const char *new_bytes(size_t len)
{
	static char bytes[MAX_FILE];
	static unsigned int count;

	pattern_fill(bytes, len, ++count * 1009UL);
	snprintf(bytes, 12, "%u", count);
	return bytes;
}

static size_t random_size(void)
{
	if (subtree->is_large)
		return MAX_SMALL + 1 + random_below(10000);
	return 100 + random_below(random_below(4) ? 4000 : MAX_SMALL - 100);
}

static int set_mtime(const char *path, time_t seconds)
{
	return utimensat(AT_FDCWD, path, (struct timespec[]){ { seconds, 0 }, { seconds, 0 } }, 0);
}

/* All have one mtime, which therefore tells none from another. Missing directories are made too. */
static int make_sized(const char *path, size_t size)
{
	char dir[128];

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		sprintf(dir, "%.*s", (int)(slash - path), path);
		mkdir(dir, 0755);
	}
	file_write(path, new_bytes(size), size);
	return set_mtime(path, FIRST_MTIME);
}

static int make(const char *path)
{
	return make_sized(path, random_size());
}

static off_t size_of(const char *path)
{
	return file_lstat(path).st_size;
}

/* The descriptor stays open, because its close would be an event that gives the change away. */
static int writer(const char *path, int flags)
{
	return own(MUST(open(path, O_RDWR | flags)));
}

static int overwrite(const char *path)
{
	return pwrite(writer(path, 0), new_bytes(16), 16, random_below(size_of(path) - 16));
}

static int point(const char *link_path, const char *to)
{
	char next[64];

	sprintf(next, "%s.next", link_path);
	MUST(symlink(to, next));
	return rename(next, link_path);
}

static int exchange(const char *a, const char *b)
{
	int result = renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE);

	if (result && errno == EINVAL)
		errno = EOPNOTSUPP;
	return result;
}

/* A path outside the root, for this subtree alone. */
static const char *outside(void)
{
	static char path[64];

	sprintf(path, OUTSIDE "%d", (int)(subtree - subtrees));
	return path;
}

/* Changes of contents. */

static void write_in_place(void)
{
	CHANGE(overwrite(PAGE));
}

static void write_and_set_times_back(void)
{
	CHANGE(overwrite(PAGE) < 0 ? -1 : set_mtime(PAGE, FIRST_MTIME));
}

static void append(void)
{
	size_t len = random_below(2) ? 1 : MAX_SMALL;

	CHANGE(write(writer(PAGE, O_APPEND), new_bytes(len), len));
}

static void shorten(void)
{
	CHANGE(truncate(PAGE, 1 + random_below(size_of(PAGE) - 1)));
	CHANGE(writer(PAGE, O_TRUNC));
}

static void write_through_a_link_outside(void)
{
	MUST(link(PAGE, outside()));
	CHANGE(overwrite(outside()));
}

static void write_through_a_new_link_outside(void)
{
	CHANGE(link(PAGE, outside()) ? -1 : overwrite(outside()));
}

static void copy_a_range(void)
{
	CHANGE(copy_file_range(own(open(TWIN, O_RDONLY)), NULL, writer(PAGE, 0), NULL, 64, 0));
}

static void allocate(void)
{
	CHANGE(fallocate(writer(PAGE, 0), 0, size_of(PAGE), 1));
}

static void punch_a_hole(void)
{
	CHANGE(fallocate(writer(PAGE, 0), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 64));
}

/* Changes of names and rights. */

static void rename_over(void)
{
	MUST(make_sized(outside(), size_of(PAGE)));
	CHANGE(rename(outside(), PAGE));
	CHANGE(overwrite(PAGE));
}

static void rename_away(void)
{
	CHANGE(rename(PAGE, outside()));
	CHANGE(rename(outside(), PAGE));
}

static void exchange_files(void)
{
	CHANGE(exchange(PAGE, TWIN));
}

static void unlink_and_create(void)
{
	CHANGE(unlink(PAGE));
	CHANGE(make(PAGE));
}

static void replace_by_a_directory(void)
{
	CHANGE(exchange(PAGE, "twin"));
}

static void exchange_parents(void)
{
	CHANGE(exchange("dir", "twin"));
	CHANGE(overwrite(PAGE));
}

static void move_parent_away(void)
{
	CHANGE(rename("dir", outside()));
	CHANGE(rename("twin", "dir"));
}

static void remake_parent(void)
{
	CHANGE(unlink(PAGE) || rmdir("dir") ? -1 : make(PAGE));
	CHANGE(unlink(PAGE));
}

static void forbid_file(void)
{
	CHANGE(chmod(PAGE, 0200));
	CHANGE(chmod(PAGE, 0644));
}

static void forbid_file_through_a_link_outside(void)
{
	MUST(link(PAGE, outside()));
	CHANGE(chmod(outside(), 0200));
}

static void forbid_parent(void)
{
	CHANGE(chmod("dir", 0600));
	CHANGE(chmod("dir", 0755));
}

/* A directory that cannot be read cannot be watched, but its files can be served. */
static void change_in_an_unreadable_parent(void)
{
	MUST(chmod("dir", 0300));
	CHANGE(exchange(PAGE, TWIN));
	MUST(chmod("dir", 0755));
}

static void forbid_root(void)
{
	int fd = own(open(root, O_RDONLY));

	CHANGE(fchmod(fd, 0600));
	CHANGE(fchmod(fd, 0755));
}

/* Symbolic links. */

static void swap_link_to_file(void)
{
	MUST(symlink(PAGE, "link.txt"));
	aim_at("link.txt");
	CHANGE(point("link.txt", TWIN));
	CHANGE(unlink(TWIN));
}

static void swap_link_to_directory(void)
{
	MUST(symlink("dir", "link"));
	aim_at("link/page.txt");
	CHANGE(point("link", "twin"));
	CHANGE(exchange("dir", "twin"));
}

static void swap_links_in_a_chain(void)
{
	MUST(mkdir("hops", 0755));
	MUST(symlink("hops/second", "link.txt"));
	MUST(symlink("third/page.txt", "hops/second"));
	MUST(symlink("../dir", "hops/third"));
	aim_at("link.txt");
	CHANGE(point("hops/third", "../twin"));
	CHANGE(point("hops/second", "../" PAGE));
	CHANGE(point("hops/second", "../link.txt"));
}

/* The lookup passes through a directory that is no part of the file's own path. */
static void change_what_dot_dot_leaves(void)
{
	MUST(mkdir("dir/sub", 0755));
	MUST(mkdir("twin/sub", 0755));
	MUST(symlink("dir/sub", "way"));
	MUST(symlink("way/../page.txt", "link.txt"));
	aim_at("link.txt");
	CHANGE(point("way", "twin/sub"));
	CHANGE(chmod("twin/sub", 0600));
	CHANGE(chmod("twin/sub", 0755));
	CHANGE(rmdir("twin/sub"));
}

static void lead_a_link_outside(void)
{
	char absolute[PATH_MAX];

	MUST(link(PAGE, outside()));
	CHECK(realpath(PAGE, absolute));
	MUST(symlink(PAGE, "link.txt"));
	aim_at("link.txt");
	CHANGE(point("link.txt", outside()));
	CHANGE(point("link.txt", TWIN));
	CHANGE(point("link.txt", absolute));
}

/* Files that stand in for others. */

static void add_and_remove_copies(void)
{
	subtree->takes_copies = true;
	CHANGE(make(PAGE ".gz"));
	CHANGE(rename(TWIN, PAGE ".br"));
	CHANGE(unlink(PAGE ".br"));
	CHANGE(unlink(PAGE));
}

static void age_a_copy(void)
{
	subtree->takes_copies = true;
	MUST(make(PAGE ".gz"));
	MUST(link(PAGE ".gz", outside()));
	CHANGE(set_mtime(outside(), FIRST_MTIME - 1));
	CHANGE(set_mtime(outside(), FIRST_MTIME));
	CHANGE(set_mtime(PAGE, FIRST_MTIME + 1));
}

static void fill_an_empty_copy(void)
{
	subtree->takes_copies = true;
	file_write(PAGE ".br", "", 0);
	CHANGE(write(writer(PAGE ".br", 0), new_bytes(64), 64));
}

static void add_and_remove_index(void)
{
	aim_at("dir/");
	CHANGE(make("dir/index.html"));
	CHANGE(rename(TWIN, "dir/index.html"));
	CHANGE(unlink("dir/index.html"));
}

/* One private path lies outside the root, and the other inside. */
static void rename_onto_a_private_path(void)
{
	MUST(link(PAGE, outside()));
	CHANGE(rename(outside(), private_paths[0]));
	CHANGE(rename(TWIN, PAGE));
	MUST(link(PAGE, "alias.txt"));
	CHANGE(rename("alias.txt", private_paths[1]));
	/* The oracle does not know what has once been private, so the page is not asked for again. */
	aim_at(TWIN);
}

/* Changes to the root's own path. Each is undone, since all subtrees share it. */

/* Make another root, with this subtree's page alone. */
static void make_root(const char *path)
{
	char page[128];

	MUST(chdir(top));
	sprintf(page, "%s/%s", path, subtree->target);
	MUST(make(page));
}

static void swap_link_to_root(void)
{
	make_root("above/next");
	CHANGE(point("above/current", "next"));
	CHANGE(point("above/current", "site"));
}

static void swap_link_above_root(void)
{
	make_root("elsewhere/current");
	CHANGE(point("entry", "elsewhere"));
	CHANGE(point("entry", "above"));
}

static void exchange_root(void)
{
	make_root("above/next");
	CHANGE(exchange("above/site", "above/next"));
	CHANGE(exchange("above/site", "above/next"));
}

static void exchange_above_root(void)
{
	make_root("elsewhere/current");
	CHANGE(exchange("above", "elsewhere"));
	CHANGE(exchange("above", "elsewhere"));
}

static void move_root_away(void)
{
	MUST(chdir(top));
	CHANGE(rename("above/site", "above/gone"));
	CHANGE(rename("above/gone", "above/site"));
}

static void forbid_above_root(void)
{
	MUST(chdir(top));
	CHANGE(chmod("above", 0600));
	CHANGE(chmod("above", 0755));
}

/* Mounts. They are detached, since a file that is still open would make them busy. */

static int bind_mount(const char *from, const char *to)
{
	return mount(from, to, NULL, MS_BIND, NULL);
}

static void mount_on_parent(void)
{
	CHANGE(mount("tmpfs", "dir", "tmpfs", 0, NULL));
	CHANGE(make(PAGE));
	CHANGE(umount2("dir", MNT_DETACH));
}

static void bind_on_parent(void)
{
	CHANGE(bind_mount("twin", "dir"));
	CHANGE(umount2("dir", MNT_DETACH));
}

static void bind_on_file(void)
{
	CHANGE(bind_mount(TWIN, PAGE));
	CHANGE(overwrite(PAGE));
	CHANGE(umount2(PAGE, MNT_DETACH));
}

static void bind_on_root(void)
{
	make_root("above/next");
	CHANGE(bind_mount("above/next", "above/site"));
	CHANGE(umount2("above/site", MNT_DETACH));
}

static void bind_above_root(void)
{
	make_root("elsewhere/current");
	CHANGE(bind_mount("elsewhere", "above"));
	CHANGE(umount2("above", MNT_DETACH));
}

/* Changes of which no event tells. */

static long queue_limit(void)
{
	char text[32];

	if (file_read("/proc/sys/fs/inotify/max_queued_events", text, sizeof(text)) <= 0)
		return 16384;
	return strtol(text, NULL, 10);
}

/* The kernel merges an event with the last if they are alike, so two files take turns. */
static void flood(const int fds[2])
{
	for (long left = queue_limit() + 16; left; left--)
		MUST(futimens(fds[left % 2], NULL));
}

/* The burst is in another directory, so only the overflow says that the page may have changed. */
static void change_after_a_burst(void)
{
	static const char *const names[] = { "noise/a", "noise/b" };
	int fds[2];

	for (size_t i = 0; i < COUNT(names); i++) {
		MUST(make_sized(names[i], 100));
		fds[i] = writer(names[i], 0);
		aim_at(names[i]);
		warm_up(subtree);
	}
	aim_at(PAGE);
	CHANGE((flood(fds), rename(TWIN, PAGE)));
	CHANGE(overwrite(PAGE));
}

/* Only the first write to a page faults, so the later ones change no time, and no ETag either. */
static void write_through_a_mapping(void)
{
	char *map = mmap(NULL, 16, PROT_WRITE, MAP_SHARED, writer(PAGE, 0), 0);

	CHECK(map != MAP_FAILED);
	for (int i = 0; i < 3; i++) {
		begin_change(__func__, i ? "a further write" : "the first write");
		memcpy(map, new_bytes(16), 16);
		/* Neither a request meanwhile nor a loop that has not run may prolong the second. */
		if (i < 2) {
			pass_time(FIN_MS(500));
			request(subtree, "", &served);
			pass_time(FIN_MS(500));
		} else {
			skip_time(FIN_SEC(1));
		}
		check_answer(subtree, i ? "" : before.etag);
		CHECK(!is_same(&on_disk, &before));
	}
	MUST(munmap(map, 16));
}

#endif
