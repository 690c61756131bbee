/* SPDX-License-Identifier: MIT */
/* The lookup of one name, shared by all on a loop who want it while it is in progress. */
#ifndef NET_LOOKUP_H
#define NET_LOOKUP_H

#include "loop/op.h"
#include "util/target.h"

/* A lookup only moves down this list, and can go to LOOKUP_DONE from any stage. */
enum lookup_stage {
	LOOKUP_ASKING,	/* One query asks for both families. */
	LOOKUP_SPLIT,	/* That one is slow, so there is a query for each family besides. */
	LOOKUP_DELAY,	/* A family has addresses, and RFC 8305's resolution delay is running. */
	LOOKUP_PARTIAL, /* Those addresses are for callers that take the rest later. */
	LOOKUP_OVERDUE, /* They are also for callers that take only one answer. */
	LOOKUP_DONE,
};

struct lookup;

struct lookup_waiter {
	struct list link;
	struct lookup *lookup;
	struct task *task; /* It is queued at each stage from LOOKUP_PARTIAL on. */
};

int lookup_join(struct fin_loop *loop, const struct target *target, struct lookup_waiter *waiter);
void lookup_leave(struct lookup_waiter *waiter);
void lookup_put(struct lookup *lookup);
enum lookup_stage lookup_stage(const struct lookup *lookup);
int lookup_result(const struct lookup *lookup, struct fin_addr **addrs);

#endif
