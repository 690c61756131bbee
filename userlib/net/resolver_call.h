/* SPDX-License-Identifier: MIT */
/* The calls of the system's resolver. They block, so they are for workers. */
#ifndef NET_RESOLVER_CALL_H
#define NET_RESOLVER_CALL_H

#include "net/socket.h"

int resolver_find_addrs(const struct target *target, int family, struct fin_addr **addrs);
int resolver_find_name(const struct fin_addr *addr, char name[NI_MAXHOST]);

#endif
