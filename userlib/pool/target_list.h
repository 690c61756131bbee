/* SPDX-License-Identifier: MIT */
/* A route's target as a user typed it: one target, or several with commas between them. */
#ifndef POOL_TARGET_LIST_H
#define POOL_TARGET_LIST_H

#include "net/socket.h"

#define MAX_ENDPOINTS 64
#define MAX_ENDPOINT_LEN \
	(sizeof(((struct target *)0)->host) + sizeof(((struct target *)0)->service))

struct target_list {
	size_t count;
	size_t size; /* Of the entries together. */
	/* The plain form of each, with its NUL. */
	char entries[MAX_ENDPOINTS * MAX_ENDPOINT_LEN];
};

int target_list_parse(struct target_list *list, const char *text);
void target_list_join(const struct target_list *list, char *text);

#endif
