/* SPDX-License-Identifier: MIT */
/* Blocks of addresses. */
#ifndef HTTP_HANDLERS_CIDR_H
#define HTTP_HANDLERS_CIDR_H

#include <netinet/in.h>

#include <finloop/base.h>

struct network {
	struct in6_addr addr;
	unsigned int prefix_len;
	bool is_unix; /* It stands for the clients of a Unix socket. */
};

struct networks {
	struct network *at;
	size_t count;
};

bool network_parse(struct network *network, const char *text, size_t len);
bool network_contains(const struct network *network, const char *peer);
int networks_parse(struct networks *networks, const char *text);
bool networks_contain(const struct networks *networks, const char *peer);

#endif
