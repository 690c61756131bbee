// SPDX-License-Identifier: MIT
/*
 * Following a path. It is walked to set the watches, and again after any event on its way. What the path
 * names is then left to the kernel, which alone knows which links may be followed.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "monitor/path.h"
#include "util/walk.h"

/* A name in a watched directory that paths lead through. The empty name is the inode itself. */
struct watched_name {
	struct hash_node by_name;
	struct watch *watch;
	struct list interests;
	char name[];
};

struct interest {
	struct watched_name *name;
	struct path *path;
	struct list on_name;
	struct list on_path; /* On path->steps, if it is a step. */
};

static struct watched_name *name_find(struct path_table *table, const struct watch *watch,
				      const char *text)
{
	const uint64_t hash = hash_name_in(watch, text);
	struct hash_node *node;

	hash_for_each_possible(&table->names, node, hash) {
		struct watched_name *name = container_of(node, struct watched_name, by_name);

		if (name->watch == watch && !strcmp(name->name, text))
			return name;
	}
	return NULL;
}

static struct watched_name *name_new(struct path_table *table, struct watch *watch,
				     const char *text)
{
	size_t size = strlen(text) + 1;
	struct watched_name *name = malloc(sizeof(*name) + size);

	if (!name || hash_table_add(&table->names, &name->by_name, hash_name_in(watch, text))) {
		free(name);
		return NULL;
	}
	memcpy(name->name, text, size);
	list_init(&name->interests);
	name->watch = watch;
	watch_hold(watch);
	return name;
}

static struct interest *interest_new(struct path *path, struct watch *watch, const char *text)
{
	struct path_table *table = path->table;
	struct interest *interest = malloc(sizeof(*interest));

	if (!interest)
		return NULL;
	interest->name = name_find(table, watch, text) ?: name_new(table, watch, text);
	if (!interest->name) {
		free(interest);
		return NULL;
	}
	interest->path = path;
	list_append(&interest->name->interests, &interest->on_name);
	return interest;
}

static void interest_free(struct interest *interest)
{
	struct watched_name *name;
	struct path_table *table;

	if (!interest)
		return;
	name = interest->name;
	table = interest->path->table;
	list_remove(&interest->on_name);
	free(interest);
	if (!list_empty(&name->interests))
		return;
	hash_table_remove(&table->names, &name->by_name);
	watch_put(table->watches, name->watch);
	free(name);
}

static struct watch *watch_of(const struct interest *interest)
{
	return interest ? interest->name->watch : NULL;
}

static int add_step(struct path *path, struct watch *watch, const char *name)
{
	struct interest *interest = interest_new(path, watch, name);

	if (!interest)
		return -ENOMEM;
	list_append(&path->steps, &interest->on_path);
	return 0;
}

static void forget_steps(struct path *path)
{
	while (!list_empty(&path->steps))
		interest_free(container_of(list_pop(&path->steps), struct interest, on_path));
}

static int take_step(struct path *path, struct walk *walk)
{
	struct watch *watch = NULL;
	int err = watch_add(path->table->watches, walk->fd, EVENTS_OF_NAMES, &watch);

	/*
	 * A directory that may only be searched cannot be watched, which matters if the name is
	 * absent.
	 */
	if (err == -EACCES)
		return walk_look_up(walk) ? err : 0;
	err = err ?: add_step(path, watch, "");
	err = err ?: add_step(path, watch, walk->name);
	return err ?: walk_look_up(walk);
}

static bool is_absent(int err)
{
	return err == -ENOENT || err == -ENOTDIR;
}

static int watch_steps(struct path *path, struct walk *walk)
{
	int err = walk_begin(walk, AT_FDCWD, path->subject->path);

	while (!err && (err = walk_next(walk)) > 0)
		err = take_step(path, walk);
	return is_absent(err) ? 0 : err;
}

/* Watch what the path names, and leave it open as walk->fd. *@watch stays NULL if it is absent. */
static int watch_target(struct path *path, struct walk *walk, struct watch **watch)
{
	int err = walk_move_to(walk, open(path->subject->path, O_PATH | O_CLOEXEC));

	if (!err)
		err = watch_add(path->table->watches, walk->fd,
				EVENTS_OF_NAMES | EVENTS_OF_CONTENTS, watch);
	return is_absent(err) ? 0 : err;
}

static void hand_over(struct subject *subject, struct fin_change *change, int path_fd)
{
	struct stat st;
	int fd;

	if (fstat(path_fd, &st) || !S_ISREG(st.st_mode))
		return;
	fd = reopen_for_reading(path_fd);
	if (fd < 0) {
		subject_fail(subject, fd);
		return;
	}
	change->fd = fd;
	change->size = st.st_size;
}

static void drop_target(struct path *path)
{
	struct interest *dropped = path->target;

	tree_forget(path->tree);
	if (path->subject->flags & FIN_MONITOR_OPEN) {
		dropped = path->rotated;
		path->rotated = path->target;
	}
	path->target = NULL;
	interest_free(dropped);
}

/* The path now names @watch, which is open as @fd, or nothing if that is NULL. */
static void change_target(struct path *path, struct watch *watch, int fd)
{
	struct watch *old = watch_of(path->target);
	struct fin_change *change;

	if (old)
		drop_target(path);
	if (!watch) {
		report_path(path->subject, FIN_CHANGE_DELETED, old->is_dir);
		return;
	}
	path->target = interest_new(path, watch, "");
	if (!path->target) {
		subject_fail(path->subject, -ENOMEM);
		return;
	}
	change = report_path(path->subject, old ? FIN_CHANGE_REPLACED : FIN_CHANGE_CREATED,
			     watch->is_dir);
	if (watch->is_dir)
		tree_start(path->tree, watch);
	else if (change && (path->subject->flags & FIN_MONITOR_OPEN) &&
		 watch != watch_of(path->rotated))
		hand_over(path->subject, change, fd);
}

static void note_path_error(struct path *path, int err)
{
	struct fin_change *change = NULL;

	if (err && err != path->error)
		change = report_path(path->subject, FIN_CHANGE_UNWATCHED, false);
	if (change)
		change->error = err;
	path->error = err;
}

/* @path starts out zeroed. It is first followed in the subject's first turn. */
void path_init(struct path *path, struct path_table *table, struct subject *subject,
	       struct tree *tree)
{
	path->table = table;
	path->subject = subject;
	path->tree = tree;
	path->needs_resolving = true;
	list_init(&path->steps);
}

void path_follow(struct path *path)
{
	struct watch *watch = NULL;
	struct walk walk;
	int err;

	forget_steps(path);
	err = watch_steps(path, &walk) ?: watch_target(path, &walk, &watch);
	/* After these errors the steps so far will tell of a repair. After others, nothing would. */
	if (err && err != -EACCES && err != -ELOOP && err != -ENAMETOOLONG)
		subject_fail(path->subject, err);
	else if (watch != watch_of(path->target))
		change_target(path, watch, walk.fd);
	else if (watch && path->attributes_changed)
		report_path(path->subject, FIN_CHANGE_ATTRIBUTES, watch->is_dir);
	note_path_error(path, err);
	path->needs_resolving = false;
	path->attributes_changed = false;
	if (walk.fd >= 0)
		close(walk.fd);
}

void path_follow_later(struct path *path)
{
	path->needs_resolving = true;
	subject_wake(path->subject);
}

void path_forget(struct path *path)
{
	tree_forget(path->tree);
	forget_steps(path);
	interest_free(path->target);
	interest_free(path->rotated);
	path->target = NULL;
	path->rotated = NULL;
}

/* @table starts out zeroed. */
void paths_init(struct path_table *table, struct watch_table *watches)
{
	table->watches = watches;
}

static void handle_event(struct interest *interest, uint32_t mask)
{
	struct path *path = interest->path;
	bool is_target = interest == path->target;

	if (!(mask & EVENTS_OF_CONTENTS)) {
		/* An unlink changes the count of links, so first see if the file is still there. */
		path->attributes_changed |= is_target && (mask & IN_ATTRIB);
		path_follow_later(path);
	} else if (is_target || interest == path->rotated) {
		report_path(path->subject,
			    mask & IN_MODIFY ? FIN_CHANGE_MODIFIED : FIN_CHANGE_CLOSED, false);
	}
}

void paths_handle_event(struct path_table *table, struct watch *watch, uint32_t mask,
			const char *text)
{
	struct watched_name *name = name_find(table, watch, text);
	struct list *link;

	if (!name)
		return;
	list_for_each(link, &name->interests)
		handle_event(container_of(link, struct interest, on_name), mask);
}

void paths_free(struct path_table *table)
{
	hash_table_free(&table->names);
}
