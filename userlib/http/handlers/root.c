// SPDX-License-Identifier: MIT
/*
 * The directory that files are served from. A deploy may switch a link to it or make it anew, so its path
 * is watched. While that shows a change, or if it cannot be watched, requests wait for a look at the path.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <finloop/attr.h>
#include <finloop/thread.h>

#include "http/handlers/files.h"

#define OPEN_FLAGS (O_PATH | O_DIRECTORY | O_CLOEXEC)

static int open_now(struct root *root)
{
	root->fd = open(root->path, OPEN_FLAGS);
	if (root->fd < 0)
		return -errno;
	/* Looking "." up needs the right to enter. */
	if (!statx(root->fd, ".", 0, STATX_INO, &root->status))
		return 0;
	close(root->fd);
	root->fd = -errno;
	return root->fd;
}

/*
 * A relative name is joined to the shell's name for the current directory, if that leads there, so that a
 * switch of a link on the way is noticed. This blocks. The caller frees root->path in any case.
 */
int root_open(struct root *root, const char *name)
{
	char *current = name[0] == '/' ? NULL : get_current_dir_name();

	root->fd = -ENOENT;
	if (current && asprintf(&root->path, "%s/%s", current, name) < 0)
		root->path = NULL;
	free(current);
	if (root->path && name[0] && !open_now(root))
		return 0;
	free(root->path);
	root->path = strdup(name);
	return root->path ? open_now(root) : -ENOMEM;
}

/* The close waits for the opens that are beneath it. */
void root_close(struct files *files)
{
	if (files->root.fd >= 0)
		close_file(files->loop, files->root.fd);
	files->root.fd = -ENOENT;
}

static void queue_check(struct files *files);

static void end_look(struct files *files)
{
	struct root *root = &files->root;
	struct file_waiter *waiter = root->waiting;
	struct router *router = files->router;

	root->is_looking = false;
	root->waiting = NULL;
	router->refs++;
	if (root->later)
		queue_check(files);
	for (struct file_waiter *next; waiter; waiter = next) {
		next = waiter->next;
		waiter->wake(waiter);
	}
	router_put(router);
}

/* @fd may be an error. A shortage says nothing about the directory, so the old one serves on. */
static void replace(struct files *files, int fd)
{
	struct root *root = &files->root;

	if (root->fd < 0 || !is_shortage(fd)) {
		root->generation += root->fd >= 0 || fd >= 0;
		root_close(files);
		root->fd = fd;
	}
	if (fd < 0)
		root->expires_ns = 0;
	if (files->router->is_closed)
		root_close(files);
	end_look(files);
}

static void examined(void *ctx, const struct statx *status, int error)
{
	struct files *files = ctx;

	if (error)
		close_file(files->loop, files->root.opening);
	else
		files->root.status = *status;
	replace(files, error ?: files->root.opening);
}

static void opened(void *ctx, ssize_t fd)
{
	struct files *files = ctx;
	fin_op op;

	if (fd < 0) {
		replace(files, (int)fd);
		return;
	}
	files->root.opening = (int)fd;
	op = fin_fs_fstat(files->loop, (int)fd, examined, files);
	if (op < 0)
		examined(files, NULL, (int)op);
}

/* The descriptor keeps the old directory's number from being given to a new one. */
static void looked(void *ctx, const struct statx *status, int error)
{
	struct files *files = ctx;
	fin_op op;

	if (!error && files->root.fd >= 0 && is_same_inode(status, &files->root.status) &&
	    status->stx_mnt_id == files->root.status.stx_mnt_id) {
		end_look(files);
		return;
	}
	op = fin_fs_open(files->loop, files->root.path, OPEN_FLAGS, 0, opened, files);
	if (op < 0)
		opened(files, op);
}

static ssize_t set_watch(void *ctx)
{
	struct files *files = ctx;
	struct path_watch *old = files->root.watch;

	files->root.watch = path_watch_new(&files->watcher, AT_FDCWD, files->root.path);
	path_watch_free(old);
	return 0;
}

static void watch_was_set(void *ctx, ssize_t result)
{
	struct files *files = ctx;

	files->root.is_being_watched = false;
	if (result < 0 || !files->root.watch)
		files->root.next_watch_ns = fin_loop_now(files->loop) + KEPT_NS;
	router_put(files->router);
}

/* Returns whether the path's watch is intact. If it is not, this has a worker set another. */
static bool is_watched(struct files *files)
{
	struct root *root = &files->root;
	fin_op op;

	if (root->is_being_watched || !files->watcher.changes)
		return false;
	if (path_watch_is_intact(root->watch))
		return true;
	if (fin_loop_now(files->loop) < root->next_watch_ns)
		return false;
	root->is_being_watched = true;
	files->router->refs++;
	op = fin_work(files->loop, set_watch, watch_was_set, files);
	if (op < 0)
		watch_was_set(files, op);
	return false;
}

static void check(void *ctx, ssize_t unused)
{
	struct files *files = ctx;
	struct root *root = &files->root;
	uint64_t now_ns = fin_loop_now(files->loop);
	fin_op op;

	root->waiting = root->later;
	root->later = NULL;
	if (files->watcher.changes)
		watcher_poll(&files->watcher);
	if (!is_watched(files)) {
		root->expires_ns = 0;
	} else if (now_ns < root->expires_ns) {
		end_look(files);
		return;
	} else {
		root->expires_ns = now_ns + KEPT_NS;
	}
	op = fin_fs_stat(files->loop, root->path, looked, files);
	if (op < 0)
		looked(files, NULL, (int)op);
}

/* It comes after the callbacks that are ready now, so that all the requests of a poll share it. */
static void queue_check(struct files *files)
{
	static const struct fin_op_type check_type = {
		.size = sizeof(check_type),
		.name = "fin_http_route_files",
		.done = check,
	};
	fin_op op = fin_op_new(files->loop, &check_type, files);

	files->root.is_looking = true;
	if (op < 0)
		check(files, op);
	else
		fin_op_finish(files->loop, op, 0);
}

/* Wake @waiter once the root and the cache show every change that has returned before this call. */
void root_refresh(struct files *files, struct file_waiter *waiter)
{
	waiter->next = files->root.later;
	files->root.later = waiter;
	if (!files->root.is_looking)
		queue_check(files);
}
