/* SPDX-License-Identifier: MIT */
/*
 * Rationing evictions at the total limit. If the oldest waiter always got the next free slot, busy
 * routes would close one another's connections for nearly every lease. So after a burst, a connection
 * that is in demand is closed only once in 50 reuses, plus four times a second. Meanwhile later
 * waiters take their own routes' connections, and those two figures bound how far they overtake.
 */
#ifndef POOL_EVICTION_H
#define POOL_EVICTION_H

#include "pool/conn.h"

/* A token bucket, kept as a time. A zeroed one is full. */
struct eviction_budget {
	uint64_t full_ns; /* When it will be full again, without any more reuses. */
};

uint64_t eviction_request(struct eviction_budget *budget, const struct conn *victim,
			  const struct conn_group *group);
void eviction_note_reuse(struct eviction_budget *budget);

#endif
