/* SPDX-License-Identifier: MIT */
/*
 * What the files of the monitor share. All monitors of a loop use one tracker, which has the inotify
 * instance. Adding or removing a watch can wait for storage, so the tracker works in rounds on a
 * worker, and the loop delivers the reports of one round before it starts the next. Everything here
 * belongs to the worker during a round and to the loop in between, so there is no lock.
 *
 * Each file calls only those below it:
 *
 *   monitor.c         the handle, and the loop's side of a round
 *   monitor_round.c   the worker's side: reading events and pairing renames
 *   monitor_path.c    following a path to its file or folder
 *   monitor_tree.c    the names below a folder
 *   monitor_watch.c   the kernel's watches, which monitors share
 *   monitor_report.c  the reports of a round
 */
#ifndef FS_MONITOR_H
#define FS_MONITOR_H

#include <sys/inotify.h>
#include <sys/stat.h>

#include <finloop/monitor.h>

#include "util/hash_table.h"
#include "util/list.h"

#define EVENTS_OF_NAMES	   (IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_MOVE_SELF)
#define EVENTS_OF_CONTENTS (IN_MODIFY | IN_CLOSE_WRITE)

#define EVENT_BUFFER_SIZE (32 << 10)

/* The kernel has one watch for an inode, however many monitors want it. */
struct watch {
	struct hash_node by_wd;
	struct list unused; /* It is on the tracker's list while it has no users. */
	struct list nodes;  /* The folders of trees that are this inode. */
	size_t users;
	dev_t dev;
	ino_t ino;
	int wd;
	bool is_folder;
};

/* A name in a watched folder, or the folder itself, as the reports so far describe it. */
struct node {
	struct hash_node by_name;
	struct subject *subject;
	struct node *parent; /* NULL for the root. */
	struct list sibling;
	struct list children;
	struct list unchecked; /* On subject->unchecked or tracker->blocked, or on neither. */
	struct list on_watch;
	struct watch *watch; /* NULL for a file, and for a folder that is not watched. */
	char *name;
	uint64_t overwrote_from; /* If its last rename replaced a name, the hash of its old one. */
	bool is_folder;
	bool is_vacated; /* It was renamed away, and is kept only to check that the name is free. */
	bool needs_listing;
	bool is_listed;	     /* True if the listing that is under way has found it. */
	bool has_taken_move; /* True if the rename being handled has put a node in this folder. */
};

/* The tracker's part of one monitor. */
struct subject {
	struct tracker *tracker;
	const char *path; /* It is absolute. */
	unsigned int flags;
	struct list link; /* On the tracker's joining, subjects or failed. */
	struct list busy;
	struct list leaving;
	int error; /* Once this is set, nothing more is reported. */
	bool is_ready;

	struct list steps;	 /* The interests in the folders and links on the way. */
	struct interest *target; /* The interest in what the path names, or NULL. */
	struct interest *rotated;
	int path_error; /* Why the path could not be followed last time, or 0. */
	bool needs_resolving;
	bool attributes_changed;

	struct node *root; /* NULL unless the target is a folder. */
	struct hash_table nodes;
	struct list unchecked;
	struct node *move_target; /* The folder that the rename being handled leads to. */
};

/* A change in the tracker's buffer. Its names follow it, and their pointers are not set yet. */
struct report {
	struct subject *subject;
	size_t size;
	struct fin_change change;
	char names[];
};

struct tracker {
	int fd; /* The inotify instance, or -1. */
	struct hash_table watches;
	struct hash_table watched_names;
	struct list unused_watches;
	struct list subjects;
	struct list busy;    /* The subjects that have work to do, which take turns. */
	struct list blocked; /* Nodes that cannot be checked until a rename has been read. */

	/* The loop fills these in before a round. */
	struct list joining;
	struct list leaving;

	/* These are the results of a round. */
	struct list failed;
	char *reports;
	size_t reports_len;
	size_t reports_capacity;

	size_t events_start;
	size_t events_end;
	_Alignas(struct inotify_event) char events[EVENT_BUFFER_SIZE];
};

static inline void subject_wake(struct subject *subject)
{
	if (list_empty(&subject->busy))
		list_append(&subject->tracker->busy, &subject->busy);
}

/* The subject is taken apart in its next turn, so the caller can go on using it. */
static inline void subject_fail(struct subject *subject, int error)
{
	subject->error = subject->error ?: error;
	subject_wake(subject);
}

static inline uint64_t hash_name_in(const void *folder, const char *name)
{
	return hash_add(hash_add(HASH_START, name) ^ (uintptr_t)folder, "");
}

/* monitor_round.c */
void tracker_init(struct tracker *tracker);
void subject_init(struct subject *subject, struct tracker *tracker, const char *path,
		  unsigned int flags);
void tracker_run_round(struct tracker *tracker);
void tracker_refuse_round(struct tracker *tracker, int error);
bool tracker_has_work(const struct tracker *tracker);
void tracker_free(struct tracker *tracker);

/* monitor_path.c */
void path_resolve(struct subject *subject);
void paths_handle_event(struct tracker *tracker, struct watch *watch, uint32_t mask,
			const char *name);
void path_forget(struct subject *subject);

/* monitor_tree.c */
void tree_start(struct subject *subject, struct watch *watch);
void tree_check_next(struct subject *subject);
void tree_list_again(struct subject *subject);
void tree_forget(struct subject *subject);
void trees_handle_event(struct watch *watch, uint32_t mask, const char *name);
void trees_handle_rename(struct watch *from, const char *old_name, struct watch *to,
			 const char *name, bool is_folder);
void trees_await_renames(struct watch *watch);
void trees_unblock(struct tracker *tracker);

/* monitor_watch.c */
int watch_add(struct tracker *tracker, int fd, uint32_t mask, struct watch **watch);
struct watch *watch_find(const struct tracker *tracker, int wd);
void watch_hold(struct watch *watch);
void watch_put(struct tracker *tracker, struct watch *watch);
void watches_remove_unused(struct tracker *tracker);
int reopen_for_reading(int fd);

/* monitor_report.c */
struct fin_change *report_path(struct subject *subject, enum fin_change_kind kind, bool is_folder);
struct fin_change *report_node(const struct node *node, enum fin_change_kind kind);
void report_rename(const struct node *node, const struct node *old);
size_t node_path_size(const struct node *node);
void node_path_write(const struct node *node, char *path, size_t size);
struct report *report_at(struct tracker *tracker, size_t offset);
void reports_clear(struct tracker *tracker);

#endif
