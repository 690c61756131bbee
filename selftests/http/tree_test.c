// SPDX-License-Identifier: GPL-2.0
/*
 * The handler for files, while its tree changes. A file is asked for until any cache would have it, and
 * is then changed. The very next answer must be what the disk says, though the loop has not run and the
 * clock has not moved.
 *
 * FINLOOP_TEST_SEED sets the seed. It fixes the order of the changes, the sizes and the requests.
 */
#include <limits.h>
#include <linux/openat2.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>

#include "confine.h"
#include "files.h"
#include "routed.h"

/*
 * The tree, from its top. Each change has a plot of its own, and runs with that as the current directory.
 *
 *	entry -> above
 *	above/current -> site
 *	above/site/PLOT/dir/page.txt
 *	above/site/PLOT/twin/page.txt
 *	outside/
 */
#define ROOT	"entry/current"
#define PAGE	"dir/page.txt"
#define TWIN	"twin/page.txt"
#define TOP	"../../../"
#define OUTSIDE TOP "outside/"

#define MAX_SMALL (128 << 10)
#define MAX_FILE  (3 * MAX_SMALL)
#define MAX_PLOTS 128
#define PLANTED	  1000 /* The mtime that pages start with. */

typedef void (*change_fn)(void);

struct reply {
	int status;
	char coding[8];
	char etag[64];
	size_t len;
	char body[MAX_FILE];
};

struct plot {
	change_fn change;
	bool is_large;
	bool takes_copies;
	char target[64];
};

static char scratch[64], top[96], root[128], private_paths[2][192], story[512];
static struct plot plots[MAX_PLOTS], *plot;
static struct reply served, on_disk, before;
static struct timespec changed_at; /* The ctime of the file that the oracle read last. */
static bool can_mount, has_mounted, is_hurried;
static int client = -1;
static long seed;

/* The oracle, which reads the disk anew each time. */

static bool is_private(const struct stat *file)
{
	struct stat st;

	for (size_t i = 0; i < COUNT(private_paths); i++) {
		if (!stat(private_paths[i], &st) && st.st_dev == file->st_dev &&
		    st.st_ino == file->st_ino)
			return true;
	}
	return false;
}

/* Returns a descriptor, or the status of the answer, negated. */
static int open_served(const char *name, const char *suffix, struct stat *st)
{
	struct open_how how = { .flags = O_RDONLY, .resolve = RESOLVE_BENEATH };
	int dir = open(root, O_PATH), fd = dir, error;
	char path[128];

	snprintf(path, sizeof(path), "%s%s", name, suffix);
	/* A rename anywhere on the machine can disturb a lookup of "..". */
	while (dir >= 0 && (fd = syscall(SYS_openat2, dir, path, &how, sizeof(how))) < 0 &&
	       errno == EAGAIN)
		continue;
	error = errno;
	if (dir >= 0)
		close(dir);
	if (fd < 0)
		return error == EACCES ? -403 : -404;
	MUST(fstat(fd, st));
	if (S_ISREG(st->st_mode) && !is_private(st))
		return fd;
	close(fd);
	return S_ISDIR(st->st_mode) ? -301 : -404;
}

static bool is_before(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

static void consult_disk(const struct plot *asked, struct reply *reply)
{
	static const char *const copies[][2] = { { ".br", "br" }, { ".gz", "gzip" } };
	struct stat file, copy;
	char name[96];
	int fd;

	sprintf(name, "%s%s", asked->target, strrchr(asked->target, '/')[1] ? "" : "index.html");
	fd = open_served(name, "", &file);
	reply->status = fd < 0 ? -fd : 200;
	reply->coding[0] = '\0';
	reply->len = 0;
	if (fd < 0)
		return;
	changed_at = file.st_ctim;
	for (size_t i = 0; i < COUNT(copies) && asked->takes_copies && !reply->coding[0]; i++) {
		int other = open_served(name, copies[i][0], &copy);

		if (other < 0)
			continue;
		if (is_before(changed_at, copy.st_ctim))
			changed_at = copy.st_ctim;
		if (copy.st_size && !is_before(copy.st_mtim, file.st_mtim)) {
			MUST(dup2(other, fd));
			strcpy(reply->coding, copies[i][1]);
		}
		close(other);
	}
	reply->len = MUST(read(fd, reply->body, sizeof(reply->body)));
	close(fd);
}

/* Requests. */

static void copy_header(char *value, size_t size, const char *name)
{
	const char *line = strstr(received_text, name);

	line = line ? line + strlen(name) : "";
	snprintf(value, size, "%.*s", (int)strcspn(line, "\r"), line);
}

static bool has_body(struct reply *reply, size_t len)
{
	ssize_t got = 1;

	while (reply->len < len &&
	       (got = recv(client, reply->body + reply->len, len - reply->len, MSG_DONTWAIT)) > 0)
		reply->len += got;
	CHECK(got > 0 || (got < 0 && errno == EAGAIN));
	return reply->len == len;
}

/* Most requests use the last one's connection, on which they need no iteration for an accept. */
static void request(const struct plot *asked, const char *etag, struct reply *reply)
{
	char text[256], length[24];
	size_t len;

	if (client >= 0 && !random_below(16)) {
		close(client);
		client = -1;
	}
	if (client < 0)
		client = peer_connect(&addr);
	snprintf(text, sizeof(text), "GET /%s HTTP/1.1\r\nHost: a\r\n%s%s%s%s\r\n", asked->target,
		 asked->takes_copies ? "Accept-Encoding: gzip, br\r\n" : "",
		 *etag ? "If-None-Match: " : "", etag, *etag ? "\r\n" : "");
	send_text(client, text);
	reply->status = status_of(receive_head(client));
	copy_header(reply->coding, sizeof(reply->coding), "\r\nContent-Encoding: ");
	copy_header(reply->etag, sizeof(reply->etag), "\r\nETag: ");
	copy_header(length, sizeof(length), "\r\nContent-Length: ");
	len = reply->status == 304 ? 0 : strtoul(length, NULL, 10);
	CHECK(len < MAX_FILE);
	reply->len = 0;
	POLL_UNTIL(has_body(reply, len));
}

static bool is_same(const struct reply *a, const struct reply *b)
{
	if (a->status != 200 || b->status != 200)
		return a->status == b->status;
	return a->len == b->len && !memcmp(a->body, b->body, a->len) &&
	       !strcmp(a->coding, b->coding);
}

static void check_served(const struct plot *asked, const struct reply *expected)
{
	if (is_same(&served, expected))
		return;
	fprintf(stderr, "# /%s got %d with %zu bytes%s, but the disk says %d with %zu bytes\n",
		asked->target, served.status, served.len,
		is_same(&served, &before) ? " as before" : "", expected->status, expected->len);
	abort();
}

/* The oracle comes second, so that nothing lies between a change and the request. */
static void check_answer(const struct plot *asked, const char *etag)
{
	request(asked, etag, &served);
	consult_disk(asked, &on_disk);
	check_served(asked, &on_disk);
}

/* A cache may leave out a file that has changed in the present tick of the kernel's clock. */
static void await_later_tick(void)
{
	struct timespec now;

	while (!clock_gettime(CLOCK_REALTIME_COARSE, &now) && !is_before(changed_at, now))
		usleep(500);
}

/* In a hurry, the change may come while the file is still on its way into a cache. */
static void warm_up(const struct plot *asked)
{
	consult_disk(asked, &before);
	if (!is_hurried)
		await_later_tick();
	for (int left = is_hurried ? 1 + random_below(4) : 4; left; left--) {
		request(asked, "", &served);
		check_served(asked, &before);
		/* No event says that a cache is filled, and its workers share the test's one CPU. */
		if (!is_hurried && left == 2)
			usleep(50);
	}
	strcpy(before.etag, served.etag);
}

/* It is printed if the test aborts. */
static void write_story(const char *when, const char *function, const char *what)
{
	snprintf(story, sizeof(story), "# Seed %ld, %s file: %s %s in %s()\n", seed,
		 plot->is_large ? "large" : "small", when, what, function);
}

static void begin_change(const char *function, const char *what)
{
	write_story("before", function, what);
	warm_up(plot);
	write_story("after", function, what);
}

static void end_change(long result)
{
	bool etag_first = random_below(2);

	if (result < 0 && errno == EOPNOTSUPP) {
		fprintf(stderr, "%s# The file system cannot do that, so it is skipped\n", story);
		return;
	}
	MUST(result);
	check_answer(plot, etag_first ? before.etag : "");
	/* Otherwise the step would prove nothing. */
	CHECK(!is_same(&on_disk, &before));
	check_answer(plot, etag_first ? "" : before.etag);
	check_answer(&plots[random_below(plot - plots + 1)], "");
}

/* @call must alter the answer for the plot's target. It fails as a system call does. */
#define CHANGE(call)                           \
	do {                                   \
		begin_change(__func__, #call); \
		end_change(call);              \
	} while (0)

/* The means of change. */

static void aim_at(const char *name)
{
	snprintf(plot->target, sizeof(plot->target), "%d/%s", (int)(plot - plots), name);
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
	if (plot->is_large)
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
	return set_mtime(path, PLANTED);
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

/* A path outside the root, for this plot alone. */
static const char *outside(void)
{
	static char path[64];

	sprintf(path, OUTSIDE "%d", (int)(plot - plots));
	return path;
}

/* Changes of contents. */

static void write_in_place(void)
{
	CHANGE(overwrite(PAGE));
}

static void write_and_set_times_back(void)
{
	CHANGE(overwrite(PAGE) < 0 ? -1 : set_mtime(PAGE, PLANTED));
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
	plot->takes_copies = true;
	CHANGE(make(PAGE ".gz"));
	CHANGE(rename(TWIN, PAGE ".br"));
	CHANGE(unlink(PAGE ".br"));
	CHANGE(unlink(PAGE));
}

static void age_a_copy(void)
{
	plot->takes_copies = true;
	MUST(make(PAGE ".gz"));
	MUST(link(PAGE ".gz", outside()));
	CHANGE(set_mtime(outside(), PLANTED - 1));
	CHANGE(set_mtime(outside(), PLANTED));
	CHANGE(set_mtime(PAGE, PLANTED + 1));
}

static void fill_an_empty_copy(void)
{
	plot->takes_copies = true;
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

/* Changes to the root's own path. Each is undone, since all plots share it. */

/* Make another root, with this plot's page alone. */
static void make_root(const char *path)
{
	char page[128];

	MUST(chdir(top));
	sprintf(page, "%s/%s", path, plot->target);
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
		warm_up(plot);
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
			request(plot, "", &served);
			pass_time(FIN_MS(500));
		} else {
			skip_time(FIN_SEC(1));
		}
		check_answer(plot, i ? "" : before.etag);
		CHECK(!is_same(&on_disk, &before));
	}
	MUST(munmap(map, 16));
}

/* The fixture. */

enum ground {
	DISK,
	TMPFS,
	OVERLAY
};

FIXTURE(tree){};

FIXTURE_VARIANT(tree)
{
	enum ground ground;
	bool lacks_inotify;
	const char *max_watches;
};

FIXTURE_VARIANT_ADD(tree, disk){ .ground = DISK };
FIXTURE_VARIANT_ADD(tree, tmpfs){ .ground = TMPFS };
FIXTURE_VARIANT_ADD(tree, overlay){ .ground = OVERLAY };
FIXTURE_VARIANT_ADD(tree, no_inotify){ .ground = DISK, .lacks_inotify = true };
FIXTURE_VARIANT_ADD(tree, no_watches){ .ground = TMPFS, .max_watches = "0" };
/* These are enough for the root's path, and run out in the middle of a later one. */
FIXTURE_VARIANT_ADD(tree, few_watches){ .ground = TMPFS, .max_watches = "14" };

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

static void tell_story(int signal)
{
	if (write(STDERR_FILENO, story, strlen(story)) < 0)
		_exit(1);
}

FIXTURE_SETUP(tree)
{
	if (variant->max_watches && !limit_watches(variant->max_watches))
		SKIP(return, "no user namespace in which to limit inotify's watches");
	can_mount = enter_namespace(CLONE_NEWNS);
	if (variant->ground != DISK && !can_mount)
		SKIP(return, "no mount namespace");
	/* This fails on the initial RAM disk, which shares its mounts with nobody. */
	if (can_mount)
		mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
	if (variant->lacks_inotify)
		refuse_syscall(SYS_inotify_init1, EMFILE);
	seed = strtol(getenv("FINLOOP_TEST_SEED") ?: "1", NULL, 10);
	TH_LOG("Seed %ld", seed);
	/* Each variant draws other numbers. */
	random_state = (seed * 16 + variant->ground * 4L + variant->lacks_inotify +
			(variant->max_watches ? strlen(variant->max_watches) : 0)) *
		       0x9e3779b97f4a7c15;
	signal(SIGABRT, tell_story);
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
		MUST(umount2("ground", MNT_DETACH));
	thaw_clock();
	rig_teardown();
}

/* Make the tree in @dir, which is relative to the scratch directory. */
static void plant(const char *dir, size_t nr_plots)
{
	char path[64];

	sprintf(top, "%s/%s/top", scratch, dir);
	MUST(mkdir(top, 0755));
	MUST(chdir(top));
	for (plot = plots; plot < plots + nr_plots; plot++) {
		sprintf(path, "above/site/%d/" PAGE, (int)(plot - plots));
		MUST(make(path));
		sprintf(path, "above/site/%d/" TWIN, (int)(plot - plots));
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
static bool plant_on_overlay(size_t nr_plots)
{
	static const char *const dirs[] = { "ground/lower", "ground/empty", "ground/upper",
					    "ground/work", "ground/merged" };

	for (size_t i = 0; i < COUNT(dirs); i++)
		MUST(mkdir(dirs[i], 0755));
	plant("ground/lower", nr_plots);
	sprintf(top, "%s/ground/merged/top", scratch);
	if (!mount("overlay", "ground/merged", "overlay", 0,
		   "lowerdir=ground/lower,upperdir=ground/upper,workdir=ground/work,redirect_dir=on"))
		return true;
	if (mount("overlay", "ground/merged", "overlay", 0,
		  "lowerdir=ground/empty,upperdir=ground/upper,workdir=ground/work,userxattr"))
		return false;
	plant("ground/merged", nr_plots);
	return true;
}

static bool plant_on(enum ground ground, size_t nr_plots)
{
	MUST(mkdir("ground", 0755));
	has_mounted = ground != DISK && !mount("tmpfs", "ground", "tmpfs", 0, NULL);
	if (ground != DISK && !has_mounted)
		return false;
	if (ground == OVERLAY)
		return plant_on_overlay(nr_plots);
	plant("ground", nr_plots);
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

/* Give each change a plot, or one with small files and one with large, in a random order. */
static size_t lay_out(const change_fn *changes, size_t count, bool has_both_sizes)
{
	size_t nr_plots = has_both_sizes ? 2 * count : count;

	CHECK(nr_plots <= MAX_PLOTS);
	for (size_t i = 0; i < nr_plots; i++) {
		size_t place = random_below(i + 1);

		plots[i] = plots[place];
		plots[place] = (struct plot){
			.change = changes[i % count],
			.is_large = has_both_sizes ? i >= count : random_below(2),
			.takes_copies = random_below(2),
		};
	}
	return nr_plots;
}

static void run_changes(struct __test_metadata *_metadata, const FIXTURE_VARIANT(tree) * variant,
			const change_fn *changes, size_t count)
{
	/* To save time, a long list gets both sizes only on the disk and the overlay, outside the VM. */
	bool is_thorough = variant->ground != TMPFS && !variant->lacks_inotify && rounds(4);
	size_t nr_plots = lay_out(changes, count, count <= 3 || is_thorough);
	char path[192];

	if (!plant_on(variant->ground, nr_plots))
		SKIP(return, "cannot mount %s", has_mounted ? "an overlay" : "a tmpfs");
	serve_tree(changes[0] == rename_onto_a_private_path);
	for (plot = plots; plot < plots + nr_plots; plot++) {
		sprintf(path, "%s/%d", root, (int)(plot - plots));
		MUST(chdir(path));
		aim_at(PAGE);
		plot->change();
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
