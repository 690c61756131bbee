// SPDX-License-Identifier: MIT
/*
 * The names below a monitored directory. A node is kept for each, so that a name which both a
 * listing and an event tell of is reported once, and so that a listing can make up for lost events.
 *
 * Events describe the past, while a lookup sees the present. Two rules reconcile them. A directory
 * is watched before it is listed, so the last event for each name always has the last word. And
 * each time that an event gives a name to a directory, that name is checked: it is looked up in the
 * very inode that the parent's watch is on, and if it is not the directory that was watched, that
 * is replaced.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "monitor/tree.h"

#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/* A name in a watched directory, or the directory itself, as the reports so far describe it. */
struct node {
	struct hash_node by_name;
	struct tree *tree;
	struct node *parent; /* NULL for the root. */
	struct list sibling;
	struct list children;
	struct list unchecked; /* On tree->unchecked or forest->blocked, or on neither. */
	struct list on_watch;
	struct watch *watch; /* NULL for a file, and for a directory that is not watched. */
	char *name;
	uint64_t overwrote_from; /* If its last rename replaced a name, the hash of its old one. */
	bool is_dir;
	bool is_vacated; /* It was renamed away, and is kept only to check that the name is free. */
	bool needs_listing;
	bool is_listed;	     /* True if the listing that is under way has found it. */
	bool has_taken_move; /* True if the rename being handled has put a node in this directory. */
};

/* The size of the node's path from the root, with its NUL. */
static size_t node_path_size(const struct node *node)
{
	size_t size = 0;

	for (; node && node->parent; node = node->parent)
		size += strlen(node->name) + 1;
	return size ?: 1;
}

static void node_path_write(const struct node *node, char *path, size_t size)
{
	char *at = path + size - 1;

	*at = '\0';
	for (; node && node->parent; node = node->parent) {
		size_t len = strlen(node->name);

		at -= len;
		memcpy(at, node->name, len);
		if (at > path)
			*--at = '/';
	}
}

/* @old has the old name of a rename, or is NULL. Returns the change as report_path() does. */
static struct fin_change *report_nodes(const struct node *node, const struct node *old,
				       enum fin_change_kind kind)
{
	struct subject *subject = node->tree->subject;
	size_t size, old_size;
	struct report *report;

	if (!subject_wants(subject, kind))
		return NULL;
	size = node_path_size(node);
	old_size = node_path_size(old);
	report = report_add(subject, kind, node->is_dir, size + old_size);
	if (!report)
		return NULL;
	node_path_write(node, report->names, size);
	node_path_write(old, report->names + size, old_size);
	return &report->change;
}

static struct fin_change *report_node(const struct node *node, enum fin_change_kind kind)
{
	return report_nodes(node, NULL, kind);
}

static struct node *find(const struct node *parent, const char *name)
{
	const uint64_t hash = hash_name_in(parent, name);
	struct hash_node *entry;

	hash_for_each_possible(&parent->tree->nodes, entry, hash) {
		struct node *node = container_of(entry, struct node, by_name);

		if (node->parent == parent && !strcmp(node->name, name))
			return node;
	}
	return NULL;
}

static struct node *find_present(const struct node *parent, const char *name)
{
	struct node *node = find(parent, name);

	return node && !node->is_vacated ? node : NULL;
}

static struct node *node_new(struct tree *tree, struct node *parent, const char *name)
{
	struct node *node = calloc(1, sizeof(*node));
	size_t size = strlen(name) + 1;
	char *copy = malloc(size);

	if (!node || !copy ||
	    hash_table_add(&tree->nodes, &node->by_name, hash_name_in(parent, name))) {
		free(node);
		free(copy);
		subject_fail(tree->subject, -ENOMEM);
		return NULL;
	}
	node->name = memcpy(copy, name, size);
	node->tree = tree;
	node->parent = parent;
	list_init(&node->sibling);
	list_init(&node->children);
	list_init(&node->unchecked);
	list_init(&node->on_watch);
	if (parent)
		list_append(&parent->children, &node->sibling);
	return node;
}

static void set_watch(struct node *node, struct watch *watch)
{
	struct tree *tree = node->tree;

	if (tree->move_target == node)
		tree->move_target = NULL;
	node->has_taken_move = false;
	list_remove(&node->on_watch);
	if (node->watch)
		watch_put(tree->forest->watches, node->watch);
	node->watch = watch;
	if (!watch)
		return;
	watch_hold(watch);
	list_append(&watch->listeners, &node->on_watch);
	node->needs_listing = true;
}

/* This does not recurse, since renames can make a tree as deep as they like. */
static void free_nodes(struct list *siblings)
{
	while (!list_empty(siblings)) {
		struct node *node = container_of(list_pop(siblings), struct node, sibling);

		list_prepend_all(siblings, &node->children);
		set_watch(node, NULL);
		list_remove(&node->unchecked);
		hash_table_remove(&node->tree->nodes, &node->by_name);
		free(node->name);
		free(node);
	}
}

static void node_free(struct node *node)
{
	struct list alone;

	list_init(&alone);
	list_move_to_end(&alone, &node->sibling);
	free_nodes(&alone);
}

static void empty(struct node *node)
{
	free_nodes(&node->children);
	set_watch(node, NULL);
}

static void check_later(struct node *node)
{
	list_move_to_end(&node->tree->unchecked, &node->unchecked);
	subject_wake(node->tree->subject);
}

static bool wants_watch(const struct node *node)
{
	return node->is_dir && (node->tree->subject->flags & FIN_MONITOR_TREE);
}

/* @name has been given to a file or directory that is new to the tree. */
static struct node *arrive(struct node *parent, const char *name, bool is_dir)
{
	struct node *node = find(parent, name);
	bool replaces = node && !node->is_vacated;

	node = node ?: node_new(parent->tree, parent, name);
	if (!node)
		return NULL;
	empty(node);
	list_remove(&node->unchecked);
	node->is_vacated = false;
	node->is_dir = is_dir;
	report_node(node, replaces ? FIN_CHANGE_REPLACED : FIN_CHANGE_CREATED);
	if (wants_watch(node))
		check_later(node);
	return node;
}

/* @name exists, which may be known already. */
static struct node *notice(struct node *parent, const char *name, bool is_dir)
{
	struct node *node = find_present(parent, name);

	return node && node->is_dir == is_dir ? node : arrive(parent, name, is_dir);
}

/* RENAME_EXCHANGE looks like two renames, the second of which leaves its old name in use. */
static void vacate(struct node *node)
{
	empty(node);
	node->is_vacated = true;
	check_later(node);
}

static void leave(struct node *node)
{
	report_node(node, FIN_CHANGE_DELETED);
	vacate(node);
}

static void remove_node(struct node *node)
{
	if (!node->is_vacated)
		report_node(node, FIN_CHANGE_DELETED);
	node_free(node);
}

static void put_in_place(struct node *node, struct node *parent, char *name)
{
	node->parent = parent;
	node->name = name;
	list_move_to_end(&parent->children, &node->sibling);
	/* The table has just lost an entry, so it has room. */
	hash_table_remove(&node->tree->nodes, &node->by_name);
	hash_table_add(&node->tree->nodes, &node->by_name, hash_name_in(parent, name));
}

static bool contains(const struct node *dir, const struct node *node)
{
	while (node && node != dir)
		node = node->parent;
	return node;
}

/* Returns false if the move makes no sense, because a listing has run ahead of the events. */
static bool move(struct node *node, struct node *parent, const char *name)
{
	struct node *other = find(parent, name), *old_parent = node->parent;
	bool returns = node->overwrote_from == hash_name_in(parent, name);
	char *old_name = node->name;

	if (contains(node, parent) || (other && contains(other, node)))
		return false;
	node->overwrote_from = other && !other->is_vacated ? node->by_name.hash : 0;
	other = other ?: node_new(node->tree, parent, name);
	if (!other)
		return false;
	put_in_place(node, parent, other->name);
	put_in_place(other, old_parent, old_name);
	report_nodes(node, other, FIN_CHANGE_RENAMED);
	vacate(other);
	/* This may be the second half of an exchange, and then it is the other file that has moved. */
	if (returns)
		arrive(parent, name, node->is_dir);
	else if (wants_watch(node))
		check_later(node);
	return true;
}

/* Open the inode that the node watches. -ESTALE means that its path has changed. */
static int open_dir(const struct node *node)
{
	size_t size = node_path_size(node);
	char path[PATH_MAX];
	struct stat st;
	int fd, err;

	if (size > sizeof(path))
		return -ENAMETOOLONG;
	fd = open(node->tree->subject->path, DIR_FLAGS);
	err = errno;
	if (fd >= 0 && node->parent) {
		int root = fd;

		node_path_write(node, path, size);
		fd = openat(root, path, DIR_FLAGS);
		err = errno;
		close(root);
	}
	if (fd < 0)
		return err == ENOENT || err == ENOTDIR || err == ELOOP ? -ESTALE : -err;
	if (!fstat(fd, &st) && st.st_dev == node->watch->dev && st.st_ino == node->watch->ino)
		return fd;
	close(fd);
	return -ESTALE;
}

static void list_entry(struct node *dir, int fd, const struct dirent64 *entry)
{
	bool is_dir = entry->d_type == DT_DIR;
	struct node *node;
	struct stat st;

	if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
		return;
	/* Some file systems keep no type in the directory. */
	if (entry->d_type == DT_UNKNOWN && !fstatat(fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW))
		is_dir = S_ISDIR(st.st_mode);
	node = notice(dir, entry->d_name, is_dir);
	if (!node)
		return;
	node->is_listed = true;
	if (wants_watch(node)) {
		node->needs_listing = true;
		check_later(node);
	}
}

/* Report how the directory differs from its nodes. */
static int list_dir(struct node *dir, int fd)
{
	_Alignas(struct dirent64) char buf[32 << 10];
	ssize_t len;
	int err;

	while ((len = getdents64(fd, buf, sizeof(buf))) > 0) {
		for (ssize_t at = 0; at < len; at += ((struct dirent64 *)(buf + at))->d_reclen)
			list_entry(dir, fd, (struct dirent64 *)(buf + at));
	}
	err = len < 0 ? -errno : 0;
	for (struct list *link = dir->children.next; link != &dir->children;) {
		struct node *node = container_of(link, struct node, sibling);

		link = link->next;
		if (node->is_listed || err)
			node->is_listed = false;
		else
			remove_node(node);
	}
	dir->needs_listing = err;
	return err;
}

static int check_dir(struct node *node, int parent_fd)
{
	int err, fd = openat(parent_fd, node->name, DIR_FLAGS | O_NOFOLLOW);
	struct watch *watch = NULL;

	if (fd < 0)
		return -errno;
	err = watch_add(node->tree->forest->watches, fd, EVENTS_OF_NAMES | EVENTS_OF_CONTENTS,
			&watch);
	if (!err && watch != node->watch) {
		if (node->watch)
			report_node(node, FIN_CHANGE_REPLACED);
		empty(node);
		set_watch(node, watch);
	}
	if (!err && node->needs_listing)
		err = list_dir(node, fd);
	close(fd);
	return err;
}

static void check_vacated(struct node *node, int parent_fd)
{
	struct stat st;

	if (fstatat(parent_fd, node->name, &st, AT_SYMLINK_NOFOLLOW))
		node_free(node);
	else
		arrive(node->parent, node->name, S_ISDIR(st.st_mode));
}

static void note_check_error(struct node *node, int err)
{
	struct fin_change *change;

	/* The name has changed again, and an event will say how. */
	if (!err || err == -ENOENT || err == -ENOTDIR || err == -ELOOP)
		return;
	if (err == -ESTALE) {
		list_move_to_end(&node->tree->forest->blocked, &node->unchecked);
	} else if (err == -ENOMEM) {
		subject_fail(node->tree->subject, err);
	} else if (node->is_vacated) {
		node_free(node);
	} else {
		change = report_node(node, FIN_CHANGE_UNWATCHED);
		if (change)
			change->error = err;
	}
}

void tree_check_next(struct tree *tree)
{
	struct node *node = container_of(list_pop(&tree->unchecked), struct node, unchecked);
	int fd = open_dir(node->parent ?: node);

	if (fd < 0) {
		note_check_error(node, fd);
		return;
	}
	if (!node->parent)
		note_check_error(node, list_dir(node, fd));
	else if (node->is_vacated)
		check_vacated(node, fd);
	else
		note_check_error(node, check_dir(node, fd));
	close(fd);
}

void forest_init(struct forest *forest, struct watch_table *watches)
{
	forest->watches = watches;
	list_init(&forest->blocked);
}

void forest_unblock(struct forest *forest)
{
	while (!list_empty(&forest->blocked))
		check_later(container_of(forest->blocked.next, struct node, unchecked));
}

/* @tree starts out zeroed. */
void tree_init(struct tree *tree, struct forest *forest, struct subject *subject)
{
	tree->forest = forest;
	tree->subject = subject;
	list_init(&tree->unchecked);
}

void tree_start(struct tree *tree, struct watch *watch)
{
	tree->root = node_new(tree, NULL, "");
	if (!tree->root)
		return;
	tree->root->is_dir = true;
	set_watch(tree->root, watch);
	check_later(tree->root);
}

void tree_list_again(struct tree *tree)
{
	if (tree->root)
		check_later(tree->root);
}

void tree_forget(struct tree *tree)
{
	if (tree->root)
		node_free(tree->root);
	tree->root = NULL;
	hash_table_free(&tree->nodes);
	tree->nodes = (struct hash_table){ 0 };
}

struct tree_event {
	uint32_t mask;
	const char *name;
	const char *old_name; /* Only a rename has one. */
};

/* @fn may free any node, or take it off the watch. */
static void for_each_dir(struct watch *watch, const struct tree_event *event,
			 void (*fn)(struct node *dir, const struct tree_event *event))
{
	struct list remaining;

	list_init(&remaining);
	list_append_all(&remaining, &watch->listeners);
	while (!list_empty(&remaining)) {
		struct list *link = list_pop(&remaining);

		list_append(&watch->listeners, link);
		fn(container_of(link, struct node, on_watch), event);
	}
}

static void handle_event(struct node *dir, const struct tree_event *event)
{
	struct node *node = find_present(dir, event->name);
	uint32_t mask = event->mask;

	if (mask & IN_UNMOUNT)
		check_later(dir);
	else if (mask & IN_CREATE)
		notice(dir, event->name, mask & IN_ISDIR);
	else if (mask & IN_MOVED_TO)
		arrive(dir, event->name, mask & IN_ISDIR);
	if (!node)
		return;
	if (mask & IN_DELETE)
		remove_node(node);
	else if (mask & IN_MOVED_FROM)
		leave(node);
	else if (mask & IN_MODIFY)
		report_node(node, FIN_CHANGE_MODIFIED);
	else if (mask & IN_CLOSE_WRITE)
		report_node(node, FIN_CHANGE_CLOSED);
	else if (mask & IN_ATTRIB)
		report_node(node, FIN_CHANGE_ATTRIBUTES);
	if ((mask & IN_ATTRIB) && wants_watch(node) && !node->watch)
		check_later(node);
}

void trees_handle_event(struct watch *watch, uint32_t mask, const char *name)
{
	for_each_dir(watch, &(struct tree_event){ .mask = mask, .name = name }, handle_event);
}

static void offer_target(struct node *dir, const struct tree_event *event)
{
	dir->tree->move_target = dir;
}

static void move_out(struct node *dir, const struct tree_event *event)
{
	struct node *node = find_present(dir, event->old_name);
	struct node *target = dir->tree->move_target;

	if (!node)
		return;
	if (target && node->is_dir == !!(event->mask & IN_ISDIR) &&
	    move(node, target, event->name)) {
		dir->tree->move_target = NULL;
		target->has_taken_move = true;
	} else {
		leave(node);
	}
}

static void move_in(struct node *dir, const struct tree_event *event)
{
	dir->tree->move_target = NULL;
	if (!dir->has_taken_move)
		arrive(dir, event->name, event->mask & IN_ISDIR);
	dir->has_taken_move = false;
}

/* It is a rename for a tree that has both directories, and a deletion or a creation for any other. */
void trees_handle_rename(struct watch *from, const char *old_name, struct watch *to,
			 const char *name, bool is_dir)
{
	const struct tree_event event = { is_dir ? IN_ISDIR : 0, name, old_name };

	for_each_dir(to, &event, offer_target);
	for_each_dir(from, &event, move_out);
	for_each_dir(to, &event, move_in);
}

/*
 * A rename queues its two events while it holds the directory's lock, which a listing needs too. So
 * after this, a rename that has queued its first event has also queued its second.
 */
void trees_await_renames(struct watch *watch)
{
	int fd = open_dir(container_of(watch->listeners.next, struct node, on_watch));
	struct dirent64 entry;

	if (fd < 0)
		return;
	getdents64(fd, &entry, sizeof(entry));
	close(fd);
}
