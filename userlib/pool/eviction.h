/* SPDX-License-Identifier: MIT */
/*
 * Rationing evictions at the total limit. If the oldest waiter always got the next free slot, busy
 * routes would close one another's connections for nearly every lease. So after a burst, a waiter
 * first waits 20 ms for a release on its own route. Then a connection that is in demand is closed
 * only once in 50 reuses, plus four times a second. Meanwhile later waiters take their own routes'
 * connections, and those figures bound how far they overtake.
 */
#ifndef POOL_EVICTION_H
#define POOL_EVICTION_H

#include "pool/conn.h"

/* Two token buckets, each kept as the time when it will be full again. Zeroed ones are full. */
struct eviction_budget {
	uint64_t full_ns; /* Every eviction takes from this, and time and reuses refill it. */
	uint64_t
		prompt_full_ns; /* One with no wait takes from this too, and only time refills it. */
};

struct conn *eviction_victim(const struct conn_group *group);
uint64_t eviction_request(struct eviction_budget *budget, const struct conn *victim,
			  const struct conn_group *group, const struct waiter *waiter);
void eviction_note_reuse(struct eviction_budget *budget);

#endif
