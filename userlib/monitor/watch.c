// SPDX-License-Identifier: MIT
/* The kernel's watches, counted so that monitors can share them. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "monitor/watch.h"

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

/* @table starts out zeroed. */
void watches_init(struct watch_table *table)
{
	table->fd = -1;
	list_init(&table->unused);
}

int watches_open(struct watch_table *table)
{
	table->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	return table->fd < 0 ? -errno : 0;
}

struct watch *watch_find(const struct watch_table *table, int wd)
{
	const uint64_t hash = (uint64_t)wd;
	struct hash_node *node;

	hash_for_each_possible(&table->by_wd, node, hash) {
		if (node->hash == hash)
			return container_of(node, struct watch, by_wd);
	}
	return NULL;
}

static struct watch *watch_new(struct watch_table *table, int wd, const struct stat *st)
{
	struct watch *watch = calloc(1, sizeof(*watch));

	if (!watch || hash_table_add(&table->by_wd, &watch->by_wd, (uint64_t)wd)) {
		inotify_rm_watch(table->fd, wd);
		free(watch);
		return NULL;
	}
	watch->wd = wd;
	watch->dev = st->st_dev;
	watch->ino = st->st_ino;
	watch->is_dir = S_ISDIR(st->st_mode);
	list_init(&watch->listeners);
	list_append(&table->unused, &watch->unused);
	return watch;
}

/* Watch the inode of @fd. Unless someone holds the watch, watches_remove_unused() ends it. */
int watch_add(struct watch_table *table, int fd, uint32_t mask, struct watch **watch)
{
	char path[PROC_PATH_SIZE];
	struct stat st;
	int wd;

	if (fstat(fd, &st))
		return -errno;
	if (S_ISDIR(st.st_mode))
		mask |= IN_EXCL_UNLINK;
	wd = inotify_add_watch(table->fd, proc_path(path, fd), mask | IN_MASK_ADD);
	if (wd < 0)
		return errno == ENOENT ? -EOPNOTSUPP : -errno;
	*watch = watch_find(table, wd) ?: watch_new(table, wd, &st);
	return *watch ? 0 : -ENOMEM;
}

void watch_hold(struct watch *watch)
{
	watch->users++;
	list_remove(&watch->unused);
}

void watch_put(struct watch_table *table, struct watch *watch)
{
	if (!--watch->users)
		list_append(&table->unused, &watch->unused);
}

/* The kernel may have removed a watch already. That is harmless, as it does not reuse the number. */
void watches_remove_unused(struct watch_table *table)
{
	while (!list_empty(&table->unused)) {
		struct watch *watch = container_of(list_pop(&table->unused), struct watch, unused);

		inotify_rm_watch(table->fd, watch->wd);
		hash_table_remove(&table->by_wd, &watch->by_wd);
		free(watch);
	}
}

/* No watch may be left. The table can be opened again. */
void watches_close(struct watch_table *table)
{
	close(table->fd);
	table->fd = -1;
}

void watches_free(struct watch_table *table)
{
	hash_table_free(&table->by_wd);
}
