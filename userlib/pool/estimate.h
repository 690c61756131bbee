/* SPDX-License-Identifier: MIT */
/* Learning a peer's idle timeout from when it closes. The caller supplies all times. */
#ifndef POOL_ESTIMATE_H
#define POOL_ESTIMATE_H

#include <finloop/base.h>

#define ESTIMATE_SAMPLES 8

struct estimate {
	/* How long the latest connections were idle until the peer closed them, or FIN_NEVER. */
	uint64_t ages_ns[ESTIMATE_SAMPLES];
	uint64_t count;	     /* How many samples there have been. */
	uint64_t sampled_ns; /* When the last was taken. */
	uint64_t timeout_ns; /* The estimate, or FIN_NEVER while there is none. */
};

/* The time for which one connection has been idle since its last lease. */
struct idle_period {
	uint64_t since_ns;
	uint64_t rtt_ns;
	bool outlived; /* True once it has lasted twice the estimate, which then does not apply. */
};

void estimate_init(struct estimate *estimate);
void estimate_note_close(struct estimate *estimate, const struct idle_period *period,
			 uint64_t now_ns);
void estimate_note_survival(struct estimate *estimate, const struct idle_period *period,
			    uint64_t now_ns);
bool estimate_forbids(struct estimate *estimate, struct idle_period *period, uint64_t now_ns,
		      uint64_t *until_ns);
uint64_t period_risky_from(const struct idle_period *period, uint64_t timeout_ns);

#endif
