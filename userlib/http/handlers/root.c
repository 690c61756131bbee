// SPDX-License-Identifier: MIT
/*
 * The directory that files are served from. A deploy may switch a link to it or make it anew, so its path
 * is looked up again when its descriptor is old, and whenever a file is missing.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <finloop/attr.h>

#include "http/handlers/files.h"

#define MAX_AGE_NS FIN_MS(500)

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

bool root_is_fresh(const struct root *root)
{
	return fin_now() < root->expires_ns;
}

/* The close waits for the opens that are beneath it. */
void root_close(struct files *files)
{
	if (files->root.fd >= 0)
		close_file(files->loop, files->root.fd);
	files->root.fd = -ENOENT;
}

static void look(struct files *files);

static void end_look(struct files *files)
{
	struct root *root = &files->root;
	struct file_waiter *waiter = root->waiting;
	struct router *router = files->router;

	root->is_looking = false;
	root->waiting = NULL;
	root->expires_ns = root->fd < 0 ? 0 : fin_now() + MAX_AGE_NS;
	router->refs++;
	if (root->later)
		look(files);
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

	if (!error && files->root.fd >= 0 && is_same_inode(status, &files->root.status)) {
		end_look(files);
		return;
	}
	op = fin_fs_open(files->loop, files->root.path, OPEN_FLAGS, 0, opened, files);
	if (op < 0)
		opened(files, op);
}

static void look(struct files *files)
{
	struct root *root = &files->root;
	fin_op op;

	root->is_looking = true;
	root->waiting = root->later;
	root->later = NULL;
	op = fin_fs_stat(files->loop, root->path, looked, files);
	if (op < 0)
		looked(files, NULL, (int)op);
}

/* Wake @waiter after a look at the path that begins no earlier than this call. */
void root_refresh(struct files *files, struct file_waiter *waiter)
{
	waiter->next = files->root.later;
	files->root.later = waiter;
	if (!files->root.is_looking)
		look(files);
}
