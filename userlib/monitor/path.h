/* SPDX-License-Identifier: MIT */
/* Following a subject's path to the file or directory that it names. */
#ifndef MONITOR_PATH_H
#define MONITOR_PATH_H

#include "monitor/tree.h"

struct interest;

/* The names that the paths of a loop lead through. */
struct path_table {
	struct watch_table *watches;
	struct hash_table names;
};

struct path {
	struct path_table *table;
	struct subject *subject;
	struct tree *tree;	 /* It is started for as long as the target is a directory. */
	struct list steps;	 /* The interests in the directories and links on the way. */
	struct interest *target; /* The interest in what the path names, or NULL. */
	struct interest *rotated;
	int error; /* Why the path could not be followed last time, or 0. */
	bool needs_resolving;
	bool attributes_changed;
};

void path_init(struct path *path, struct path_table *table, struct subject *subject,
	       struct tree *tree);
void path_follow(struct path *path);
void path_follow_later(struct path *path);
void path_forget(struct path *path);

void paths_init(struct path_table *table, struct watch_table *watches);
void paths_handle_event(struct path_table *table, struct watch *watch, uint32_t mask,
			const char *name);
void paths_free(struct path_table *table);

#endif
