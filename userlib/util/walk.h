/* SPDX-License-Identifier: MIT */
/*
 * Resolving a path one name at a time, for a caller that watches each directory before a name is looked
 * up in it. Whatever changes the path's meaning later then causes an event. All of this blocks.
 */
#ifndef UTIL_WALK_H
#define UTIL_WALK_H

#include <limits.h>

struct walk {
	int fd; /* How far it has come, or -1. The caller closes it in the end. */
	int nr_links;
	char name[NAME_MAX + 1];
	char *rest; /* What remains. It is at the end of @buf, so a link's text can go before it. */
	char buf[2 * PATH_MAX];
};

int walk_begin(struct walk *walk, int dirfd, const char *path);
int walk_next(struct walk *walk);
int walk_look_up(struct walk *walk);
int walk_move_to(struct walk *walk, int fd);

#endif
