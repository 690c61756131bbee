// SPDX-License-Identifier: MIT
/*
 * The directory that files are served from. A deploy may switch a link to it or make it anew, so a
 * worker opens it again for the first request that finds its descriptor too old.
 */
#include "cli/serve/files.h"

#define MAX_AGE_NS FIN_MS(500)

static _Thread_local struct {
	int fd; /* The descriptor, or the error from opening the directory. */
	uint64_t expires_ns;
	struct lookup *waiting; /* These wait for the open that is in flight. */
} root = { .fd = -ENOENT };

int root_fd(void)
{
	return root.fd;
}

/* The close waits for the opens that are beneath it. */
void root_close(void)
{
	if (root.fd >= 0)
		close_file(root.fd);
	root.fd = -ENOENT;
}

/* A shortage says nothing about the directory, so the old descriptor serves until the next try. */
static void reopened(void *ctx, ssize_t result)
{
	struct lookup *waiting = root.waiting;

	if (root.fd < 0 || !is_shortage((int)result)) {
		root_close();
		root.fd = (int)result;
	}
	if (result < 0)
		root.expires_ns = 0;
	root.waiting = NULL;
	for (struct lookup *next; waiting; waiting = next) {
		next = waiting->next;
		waiting->next = NULL;
		lookup_open(waiting);
	}
}

/* Call lookup_open(), now or as soon as root_fd() is fresh. */
void root_await(struct lookup *lookup)
{
	uint64_t now_ns = fin_now();
	fin_op op;

	if (!root.waiting && now_ns < root.expires_ns) {
		lookup_open(lookup);
		return;
	}
	lookup->next = root.waiting;
	root.waiting = lookup;
	if (lookup->next)
		return;
	root.expires_ns = now_ns + MAX_AGE_NS;
	op = fin_fs_open(worker.loop, config.root_path, O_PATH | O_DIRECTORY, 0, reopened, NULL);
	if (op < 0)
		reopened(NULL, op);
}
