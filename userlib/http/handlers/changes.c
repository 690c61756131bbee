// SPDX-License-Identifier: MIT
/*
 * The kernel queues an inotify event before the call that causes it returns. So after watcher_poll(), a
 * watch that is still intact has seen no change that had returned before that poll.
 *
 * Nothing records who depends on what. Events are numbered, and each leaves its number in a slot that
 * is found by its inode, or by its directory and name. A watch is intact if none of its slots has a
 * newer number than it. Two names may share a slot, which only costs one of them a needless look.
 *
 * A user has few instances of inotify, so all of a process's loops share one.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "http/handlers/changes.h"
#include "http/output.h"
#include "util/hash_table.h"
#include "util/walk.h"

#define SLOTS	  8192
#define MAX_STEPS 64

/* The process takes no more than this, nor than this share of what its user may have. */
#define MAX_WATCHES 16384
#define USER_SHARE  4

/* Reading a longer queue would keep the loop, so everything then counts as changed. */
#define MAX_READS 16

#define DIR_EVENTS  (IN_ATTRIB | IN_MOVE_SELF | IN_CREATE | IN_DELETE | IN_MOVE)
#define FILE_EVENTS (IN_ATTRIB | IN_MOVE_SELF | IN_MODIFY | IN_CLOSE_WRITE)

#define ZFS_MAGIC      0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

struct watched_inode {
	struct hash_node node; /* Its hash is the watch descriptor. */
	size_t refs;
};

struct changes {
	int fd;
	size_t max_watches;
	struct hash_table inodes; /* Guarded by inodes_lock. */
	size_t refs;		  /* Guarded by the lock, as is any write to what follows. */
	atomic_bool is_reading;	  /* Events may have left the kernel that have no number yet. */
	_Atomic uint64_t latest;
	_Atomic uint64_t of_all;
	_Atomic uint64_t of_inode[SLOTS];
	_Atomic uint64_t of_name[SLOTS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct changes *shared;

/* Its holder can wait in the kernel while another thread adds a watch, so polling must not need it. */
static pthread_mutex_t inodes_lock = PTHREAD_MUTEX_INITIALIZER;

/* A child that read its parent's instance would take its parent's events. */
static void forget_parents_instance(void)
{
	pthread_mutex_init(&lock, NULL);
	pthread_mutex_init(&inodes_lock, NULL);
	shared = NULL;
}

static __attribute__((constructor)) void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents_instance);
}

/* Returns a reference, or NULL. */
static struct changes *changes_get(void)
{
	struct changes *changes;

	pthread_mutex_lock(&lock);
	changes = shared ?: calloc(1, sizeof(*changes));
	if (changes && !changes->refs++) {
		changes->max_watches =
			min_size(read_limit("/proc/sys/fs/inotify/max_user_watches") / USER_SHARE,
				 MAX_WATCHES);
		changes->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	}
	if (changes && changes->fd < 0) {
		free(changes);
		changes = NULL;
	}
	shared = changes;
	pthread_mutex_unlock(&lock);
	return changes;
}

static void changes_put(struct changes *changes)
{
	bool is_last;

	pthread_mutex_lock(&lock);
	is_last = !--changes->refs;
	if (is_last && shared == changes)
		shared = NULL;
	pthread_mutex_unlock(&lock);
	if (!is_last)
		return;
	close(changes->fd);
	hash_table_free(&changes->inodes);
	free(changes);
}

/* Events. */

/* A directory may ignore letter case. */
static uint32_t name_slot(int wd, const char *name)
{
	uint64_t hash = HASH_START ^ (unsigned int)wd;

	for (; *name; name++)
		hash = (hash ^ (unsigned char)(*name | 0x20)) * UINT64_C(0x100000001b3);
	return hash_index(hash, SLOTS);
}

/* The slot comes first, so whoever has read a number also sees every change up to it. */
static void note_change(struct changes *changes, _Atomic uint64_t *slot)
{
	*slot = changes->latest + 1;
	changes->latest++;
}

/* Returns whether the queue is now empty. */
static bool read_events(struct changes *changes)
{
	char buf[16 << 10] __attribute__((aligned(__alignof__(struct inotify_event))));
	ssize_t len = read(changes->fd, buf, sizeof(buf));
	const struct inotify_event *event;

	for (ssize_t at = 0; at < len; at += (ssize_t)sizeof(*event) + event->len) {
		event = (const void *)(buf + at);
		if (event->mask & IN_Q_OVERFLOW)
			note_change(changes, &changes->of_all);
		else if (event->len)
			note_change(changes, &changes->of_name[name_slot(event->wd, event->name)]);
		else
			note_change(changes, &changes->of_inode[event->wd % SLOTS]);
	}
	return len < 0 ? errno == EAGAIN :
			 (size_t)len + sizeof(*event) + NAME_MAX + 1 <= sizeof(buf);
}

/* The mount table reports a change once to each open file, so every watcher has its own. */
void watcher_open(struct watcher *watcher)
{
	watcher->mounts_fd = open("/proc/thread-self/mountinfo", O_RDONLY | O_CLOEXEC);
	watcher->changes = watcher->mounts_fd < 0 ? NULL : changes_get();
	if (watcher->mounts_fd >= 0 && !watcher->changes)
		close(watcher->mounts_fd);
}

/* If another thread has emptied the queue, this waits until that has numbered what it took. */
void watcher_poll(struct watcher *watcher)
{
	struct changes *changes = watcher->changes;
	struct pollfd fds[] = { { changes->fd, POLLIN, 0 }, { watcher->mounts_fd, POLLPRI, 0 } };
	int nr_ready = poll(fds, ARRAY_SIZE(fds), 0);
	bool is_empty = !fds[0].revents;

	if (!nr_ready && !changes->is_reading)
		return;
	pthread_mutex_lock(&lock);
	changes->is_reading = true;
	for (int n = 0; !is_empty && n < MAX_READS; n++)
		is_empty = read_events(changes);
	if (nr_ready < 0 || !is_empty || fds[1].revents)
		note_change(changes, &changes->of_all);
	changes->is_reading = false;
	pthread_mutex_unlock(&lock);
}

/* A zeroed watcher can be closed. */
void watcher_close(struct watcher *watcher)
{
	if (!watcher->changes)
		return;
	close(watcher->mounts_fd);
	changes_put(watcher->changes);
}

/* Watches. */

/* The caller holds inodes_lock. */
static struct watched_inode *find_inode(const struct changes *changes, uint64_t wd)
{
	struct hash_node *node;

	hash_for_each_possible(&changes->inodes, node, wd) {
		if (node->hash == wd)
			return container_of(node, struct watched_inode, node);
	}
	return NULL;
}

/* If another thread has just removed this watch, the kernel reports that as an event of the inode. */
static bool hold_inode(struct changes *changes, int wd)
{
	struct watched_inode *inode;

	pthread_mutex_lock(&inodes_lock);
	inode = find_inode(changes, wd);
	if (!inode && changes->inodes.count < changes->max_watches) {
		inode = calloc(1, sizeof(*inode));
		if (inode && hash_table_add(&changes->inodes, &inode->node, wd)) {
			free(inode);
			inode = NULL;
		}
	}
	if (inode)
		inode->refs++;
	else
		inotify_rm_watch(changes->fd, wd);
	pthread_mutex_unlock(&inodes_lock);
	return inode;
}

static void put_inode(struct changes *changes, int wd)
{
	struct watched_inode *inode;

	pthread_mutex_lock(&inodes_lock);
	inode = find_inode(changes, wd);
	if (!--inode->refs) {
		hash_table_remove(&changes->inodes, &inode->node);
		inotify_rm_watch(changes->fd, wd);
		free(inode);
	}
	pthread_mutex_unlock(&inodes_lock);
}

/* Whether this kernel makes every change to the file, and reports it for this inode. */
static bool is_reported(int fd, const struct stat *st)
{
	struct statfs fs;

	if (fstatfs(fd, &fs))
		return false;
	switch ((uint32_t)fs.f_type) {
	case OVERLAYFS_SUPER_MAGIC:
		/* Each name of a file in a lower layer can have an inode of its own. */
		return S_ISDIR(st->st_mode) || st->st_nlink == 1;
	case BCACHEFS_MAGIC:
	case BTRFS_SUPER_MAGIC:
	case EROFS_SUPER_MAGIC_V1:
	case EXT4_SUPER_MAGIC:
	case F2FS_SUPER_MAGIC:
	case RAMFS_MAGIC:
	case SQUASHFS_MAGIC:
	case TMPFS_MAGIC:
	case XFS_SUPER_MAGIC:
	case ZFS_MAGIC:
		return true;
	default:
		return false;
	}
}

/* Watch what the walk has reached, and walk->name in it. */
static bool add_step(struct path_watch *watch, const struct walk *walk)
{
	char path[sizeof("/proc/thread-self/fd/2147483647")];
	struct stat st;
	int wd;

	if (watch->nr_steps == MAX_STEPS || fstat(walk->fd, &st) || !is_reported(walk->fd, &st))
		return false;
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", walk->fd);
	wd = inotify_add_watch(watch->changes->fd, path,
			       IN_MASK_ADD | (S_ISDIR(st.st_mode) ? DIR_EVENTS : FILE_EVENTS));
	if (wd < 0 || !hold_inode(watch->changes, wd))
		return false;
	watch->steps[watch->nr_steps++] = (struct watched_step){ wd, name_slot(wd, walk->name) };
	return true;
}

static bool add_steps(struct path_watch *watch, struct walk *walk)
{
	for (;;) {
		int has_name = walk_next(walk), err;

		if (has_name < 0 || !add_step(watch, walk))
			return false;
		if (!has_name)
			return true;
		err = walk_look_up(walk);
		if (err)
			return err == -ENOENT || err == -ENOTDIR;
	}
}

/*
 * Watch a path, which need not exist. This blocks, and any thread can call it. Returns NULL if some
 * change would go unreported. What the path names has to be looked up afterwards.
 */
struct path_watch *path_watch_new(const struct watcher *watcher, int dirfd, const char *path)
{
	struct path_watch *watch = malloc(sizeof(*watch) + MAX_STEPS * sizeof(watch->steps[0]));
	struct changes *changes = watcher->changes;
	struct walk walk;

	if (!watch)
		return NULL;
	*watch = (struct path_watch){ .changes = changes, .since = changes->latest };
	pthread_mutex_lock(&lock);
	changes->refs++;
	pthread_mutex_unlock(&lock);
	if (walk_begin(&walk, dirfd, path) || !add_steps(watch, &walk)) {
		path_watch_free(watch);
		watch = NULL;
	}
	if (walk.fd >= 0)
		close(walk.fd);
	return watch;
}

/* @watch may be NULL. */
bool path_watch_is_intact(struct path_watch *watch)
{
	const struct changes *changes = watch ? watch->changes : NULL;
	uint64_t latest;

	if (!watch)
		return false;
	latest = changes->latest;
	if (watch->since == latest)
		return true;
	if (changes->of_all > watch->since)
		return false;
	for (size_t i = 0; i < watch->nr_steps; i++) {
		if (changes->of_inode[watch->steps[i].wd % SLOTS] > watch->since ||
		    changes->of_name[watch->steps[i].name_slot] > watch->since)
			return false;
	}
	watch->since = latest;
	return true;
}

/* Any thread can call this, also after the watcher has closed. @watch may be NULL. */
void path_watch_free(struct path_watch *watch)
{
	if (!watch)
		return;
	for (size_t i = 0; i < watch->nr_steps; i++)
		put_inode(watch->changes, watch->steps[i].wd);
	changes_put(watch->changes);
	free(watch);
}
