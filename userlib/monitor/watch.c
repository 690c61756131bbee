// SPDX-License-Identifier: MIT
/* The kernel's watches, counted so that monitors can share them. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "monitor/monitor.h"

#define PROC_PATH_SIZE 40

/* inotify takes only paths, and this one names the same inode whatever is renamed meanwhile. */
static const char *proc_path(char path[PROC_PATH_SIZE], int fd)
{
	snprintf(path, PROC_PATH_SIZE, "/proc/thread-self/fd/%d", fd);
	return path;
}

int reopen_for_reading(int fd)
{
	char path[PROC_PATH_SIZE];

	fd = open(proc_path(path, fd), O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

struct watch *watch_find(const struct tracker *tracker, int wd)
{
	const uint64_t hash = (uint64_t)wd;
	struct hash_node *node;

	hash_for_each_possible(&tracker->watches, node, hash) {
		if (node->hash == hash)
			return container_of(node, struct watch, by_wd);
	}
	return NULL;
}

static struct watch *watch_new(struct tracker *tracker, int wd, const struct stat *st)
{
	struct watch *watch = calloc(1, sizeof(*watch));

	if (!watch || hash_table_add(&tracker->watches, &watch->by_wd, (uint64_t)wd)) {
		inotify_rm_watch(tracker->fd, wd);
		free(watch);
		return NULL;
	}
	watch->wd = wd;
	watch->dev = st->st_dev;
	watch->ino = st->st_ino;
	watch->is_folder = S_ISDIR(st->st_mode);
	list_init(&watch->nodes);
	list_append(&tracker->unused_watches, &watch->unused);
	return watch;
}

/* Watch the inode of @fd. Unless someone holds the watch, it lasts until the end of the round. */
int watch_add(struct tracker *tracker, int fd, uint32_t mask, struct watch **watch)
{
	char path[PROC_PATH_SIZE];
	struct stat st;
	int wd;

	if (fstat(fd, &st))
		return -errno;
	if (S_ISDIR(st.st_mode))
		mask |= IN_EXCL_UNLINK;
	wd = inotify_add_watch(tracker->fd, proc_path(path, fd), mask | IN_MASK_ADD);
	if (wd < 0)
		return errno == ENOENT ? -EOPNOTSUPP : -errno;
	*watch = watch_find(tracker, wd) ?: watch_new(tracker, wd, &st);
	return *watch ? 0 : -ENOMEM;
}

void watch_hold(struct watch *watch)
{
	watch->users++;
	list_remove(&watch->unused);
}

void watch_put(struct tracker *tracker, struct watch *watch)
{
	if (!--watch->users)
		list_append(&tracker->unused_watches, &watch->unused);
}

/* The kernel may have removed a watch already. That is harmless, as it does not reuse the number. */
void watches_remove_unused(struct tracker *tracker)
{
	while (!list_empty(&tracker->unused_watches)) {
		struct watch *watch = container_of(list_pop(&tracker->unused_watches), struct watch,
						   unused);

		inotify_rm_watch(tracker->fd, watch->wd);
		hash_table_remove(&tracker->watches, &watch->by_wd);
		free(watch);
	}
}
