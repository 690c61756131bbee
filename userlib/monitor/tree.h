/* SPDX-License-Identifier: MIT */
/* The names below a monitored directory. */
#ifndef MONITOR_TREE_H
#define MONITOR_TREE_H

#include "monitor/subject.h"
#include "monitor/watch.h"

struct node;

/* What the trees of a loop share. They are the only listeners of its watches. */
struct forest {
	struct watch_table *watches;
	struct list blocked; /* Nodes that cannot be checked until a rename has been read. */
};

struct tree {
	struct forest *forest;
	struct subject *subject;
	struct node *root; /* NULL unless the subject's path names a directory. */
	struct hash_table nodes;
	struct list unchecked;
	struct node *move_target; /* The directory that the rename being handled leads to. */
};

void tree_init(struct tree *tree, struct forest *forest, struct subject *subject);
void tree_start(struct tree *tree, struct watch *watch);
void tree_check_next(struct tree *tree);
void tree_list_again(struct tree *tree);
void tree_forget(struct tree *tree);

void forest_init(struct forest *forest, struct watch_table *watches);
void forest_unblock(struct forest *forest);

/* These act on every tree that has the directory of a watch. */
void trees_handle_event(struct watch *watch, uint32_t mask, const char *name);
void trees_handle_rename(struct watch *from, const char *old_name, struct watch *to,
			 const char *name, bool is_dir);
void trees_await_renames(struct watch *watch);

#endif
