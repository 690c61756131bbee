/* SPDX-License-Identifier: MIT */
/* A target is where to connect or listen, as a user types it: "host:port" or "unix:path". */
#ifndef UTIL_TARGET_H
#define UTIL_TARGET_H

#include <finloop/addr.h>

#define UNIX_PREFIX "unix:"

struct target {
	struct fin_addr addr; /* Its len is 0 if the host is a name, which needs a lookup. */
	char host[256];	      /* It is in lower case. */
	char service[32];
};

int target_parse(struct target *target, const char *input);
int target_parse_host(struct target *target, const char *input);
bool addr_equal(const struct fin_addr *a, const struct fin_addr *b);

#endif
