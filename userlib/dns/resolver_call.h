/* SPDX-License-Identifier: MIT */
/*
 * The calls of the system's resolver, for jobs on workers. They cannot be interrupted, so a loop that
 * closes abandons them. They then return -ECANCELED, and the job must not touch its memory again.
 */
#ifndef DNS_RESOLVER_CALL_H
#define DNS_RESOLVER_CALL_H

#include <netdb.h>

#include "loop/op.h"
#include "util/target.h"

/* The type of an operation that makes such a call. No user has it, so only a shutdown aborts it. */
extern const struct op_type resolver_call_type;

int resolver_find_addrs(const struct target *target, int family, struct fin_addr **addrs);
int resolver_find_name(const struct fin_addr *addr, char name[NI_MAXHOST]);

#endif
