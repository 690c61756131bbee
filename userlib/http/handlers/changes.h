/* SPDX-License-Identifier: MIT */
/* Knowing, with one system call for any number of paths, that nothing on their way has changed. */
#ifndef HTTP_HANDLERS_CHANGES_H
#define HTTP_HANDLERS_CHANGES_H

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

/* One thread's view of the process's changes. */
struct watcher {
	struct changes *changes; /* It is NULL if the kernel gives no reports. */
	int mounts_fd;
};

/* A path whose directories, links and file are all watched. */
struct path_watch {
	struct list link; /* For its owner. */
	struct changes *changes;
	uint64_t since; /* No change up to this one concerns it. */
	size_t nr_steps;
	struct watched_step {
		int wd;
		uint32_t name_slot;
	} steps[];
};

void watcher_open(struct watcher *watcher);
void watcher_poll(struct watcher *watcher);
void watcher_close(struct watcher *watcher);

struct path_watch *path_watch_new(const struct watcher *watcher, int dirfd, const char *path);
bool path_watch_is_intact(struct path_watch *watch);
void path_watch_free(struct path_watch *watch);

#endif
