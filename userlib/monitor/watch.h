/* SPDX-License-Identifier: MIT */
/* An inotify instance and its watches, which monitors share. */
#ifndef MONITOR_WATCH_H
#define MONITOR_WATCH_H

#include <sys/inotify.h>
#include <sys/types.h>

#include "util/hash_table.h"
#include "util/list.h"

#define EVENTS_OF_NAMES	   (IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_MOVE_SELF)
#define EVENTS_OF_CONTENTS (IN_MODIFY | IN_CLOSE_WRITE)

struct watch_table {
	int fd; /* The inotify instance, or -1. */
	struct hash_table by_wd;
	struct list unused;
};

/* The kernel has one watch for an inode, however many monitors want it. */
struct watch {
	struct hash_node by_wd;
	struct list unused;    /* It is on the table's list while it has no users. */
	struct list listeners; /* Users that want all of its events link themselves here. */
	size_t users;
	dev_t dev;
	ino_t ino;
	int wd;
	bool is_dir;
};

/* An event names a file by its directory and its name there, so that is how tables find one. */
static inline uint64_t hash_name_in(const void *dir, const char *name)
{
	return hash_add(hash_add(HASH_START, name) ^ (uintptr_t)dir, "");
}

void watches_init(struct watch_table *table);
int watches_open(struct watch_table *table);
void watches_remove_unused(struct watch_table *table);
void watches_close(struct watch_table *table);
void watches_free(struct watch_table *table);

int watch_add(struct watch_table *table, int fd, uint32_t mask, struct watch **watch);
struct watch *watch_find(const struct watch_table *table, int wd);
void watch_hold(struct watch *watch);
void watch_put(struct watch_table *table, struct watch *watch);

int reopen_for_reading(int fd);

#endif
