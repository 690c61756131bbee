/* SPDX-License-Identifier: MIT */
/* The ration of connections that are closed at the total limit, to make room for another route. */
#ifndef POOL_EVICTION_H
#define POOL_EVICTION_H

#include <finloop/base.h>

/* A connection that has been idle for this long is not in demand. */
#define UNWANTED_AFTER_NS FIN_MS(100)

/* Two token buckets, each kept as the time when it will be full again. Zeroed ones are full. */
struct eviction_budget {
	/* Every eviction takes from this, and time and reuses refill it. */
	uint64_t full_ns;
	/* One with no wait takes from this too, and only time refills it. */
	uint64_t prompt_full_ns;
	uint64_t reuses; /* How many there have been since the last request. */
};

uint64_t eviction_request(struct eviction_budget *budget, uint64_t idle_since_ns,
			  uint64_t waiting_since_ns, bool expects_release);

#endif
