/* SPDX-License-Identifier: MIT */
/* Learning a peer's idle timeout from when it closes. The caller supplies all times. */
#ifndef POOL_ESTIMATE_H
#define POOL_ESTIMATE_H

#include <finloop/base.h>

#define ESTIMATE_SAMPLES 8

/* A count of idle periods, in which those that overlap count once. */
struct tally {
	uint64_t count;
	uint64_t last_ns; /* When it last rose. */
};

/* What speaks against an estimate. Any close by the peer wipes it out. */
struct doubt {
	struct tally survivals; /* Periods that came near the estimate, and that the pool ended. */
	struct tally outlivals; /* Those of them that lasted beyond it. */
	uint64_t cleared_ns;	/* A connection that has been idle for less than this is safe. */
};

struct estimate {
	/* How long the latest connections were idle until the peer closed them, or FIN_NEVER. */
	uint64_t ages_ns[ESTIMATE_SAMPLES];
	struct tally samples;
	uint32_t weight;     /* How many samples support it, up to ESTIMATE_SAMPLES. */
	uint64_t timeout_ns; /* The estimate, or FIN_NEVER while there is none. */
	struct doubt doubt;
	uint64_t changed_ns; /* When any of the above last changed. */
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
void estimate_note_discard(struct estimate *estimate, const struct idle_period *period,
			   uint64_t leased_ns);
uint64_t estimate_probe_time(const struct estimate *estimate, const struct idle_period *period,
			     uint64_t now_ns);
bool estimate_is_outlived(const struct estimate *estimate, const struct idle_period *period,
			  uint64_t now_ns);
bool estimate_forbids(struct estimate *estimate, struct idle_period *period, uint64_t now_ns,
		      uint64_t *until_ns);
uint64_t period_risky_from(const struct idle_period *period, uint64_t timeout_ns);

static inline bool estimate_is_doubted(const struct estimate *estimate)
{
	return estimate->doubt.survivals.count;
}

#endif
